import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    # The models are tiny: their time goes into compiling, and into threads that spin while the other worker runs.
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Converted weights and compiled programs go to a folder of the test run, not to the user's."""
    os.environ["COEVO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny_owlvit(tmp_path_factory):
    from tests import tiny

    return tiny.owlvit(tmp_path_factory.mktemp("models") / "tiny-owlvit")


@pytest.fixture(scope="session")
def executor(tiny_owlvit):
    """Makes a searcher of the tiny OWL-ViT from settings. Its passes are whole by default, which compiles less."""
    import jax

    from coevo_jax import Settings, load_model
    from coevo_jax.methods import through
    from tests.searches import Executor

    loaded = {precision: load_model(tiny_owlvit, precision=precision) for precision in ("float32", "bfloat16")}

    def make(precision="float32", samples=1, defence=None, **settings):
        checked, exact = Settings(**{"steps": 6, "recompute": "all"} | settings).checked(), loaded["float32"][0]
        options = {"exact": exact, "samples": samples, "defence": defence}
        return Executor(*loaded[precision], through(checked, defence), jax.devices()[:1], **options)

    return make


@pytest.fixture(scope="session")
def tiny_florence2(tmp_path_factory):
    from tests import tiny

    return tiny.florence2(tmp_path_factory.mktemp("models") / "tiny-florence2")


@pytest.fixture(scope="session")
def tiny_smolvlm(tmp_path_factory):
    from tests import tiny

    return tiny.smolvlm(tmp_path_factory.mktemp("models") / "tiny-smolvlm")
