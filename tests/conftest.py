import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Converted weights and compiled programs go to a folder of the test run, not to the user's."""
    os.environ["COEVO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny_owlvit(tmp_path_factory):
    from tests import tiny

    return tiny.owlvit(tmp_path_factory.mktemp("models") / "tiny-owlvit")


@pytest.fixture(scope="session")
def tiny_florence2(tmp_path_factory):
    from tests import tiny

    return tiny.florence2(tmp_path_factory.mktemp("models") / "tiny-florence2")
