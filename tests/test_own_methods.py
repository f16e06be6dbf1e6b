"""A user's own file as `--method MODULE:NAME`: one whole run, and the mistakes that a newcomer makes."""

import json
import sys

import pytest

from coevo_jax import InputError, Settings, evaluate_run, methods, run
from coevo_jax.engine import worker
from coevo_jax.engine.worker import Worker
from coevo_jax.pipeline import supervisor
from coevo_jax.runs.folder import RunFolder
from tests import commands

MINE = """\
import jax.numpy as jnp
import numpy as np

from coevo_jax import Method, OwnEncoder
from coevo_jax.methods import METHODS
from coevo_jax.objectives import Loss
from coevo_jax.search import Operator, Population, pytree, similarity


def tokens(weights, pixels):
    return (pixels.reshape(4, 4, 4, 4, 3).swapaxes(1, 2).reshape(16, 48) - 0.5) @ weights


def text(name):
    return np.random.default_rng(list(name.encode())).normal(size=8)


def encoder():
    return OwnEncoder(tokens, np.random.default_rng(0).normal(size=(48, 8)).astype("float32"), size=16, text=text)


@pytree
class Pull(Loss):
    def __call__(self, view, goal):
        return -similarity(view.pooled, goal.target)


@pytree
class Step:
    def __call__(self, candidate, gradient, progress, constraint):
        return Population(candidate.delta - jnp.sign(gradient) / 255, candidate.momentum)


@pytree
class Keep(Operator):
    def __call__(self, key, before, after, memory, constraint):
        return after.population, memory


def method(settings):
    return METHODS["coevo"](settings).replace(loss=Pull(), step=Step(), operator=Keep(), encoder=encoder)
"""


class WorkerHere:
    """The search's process, without the process."""

    def __init__(self, target, arguments, **options):
        self.worker = Worker(**json.loads(json.dumps(arguments)))

    def call(self, method, on_event=None):
        return getattr(self.worker, method)()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        return None


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes `mine.py` in the working folder, with one text replaced by another."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        assert not old or MINE.count(old) == 1
        (tmp_path / "mine.py").write_text(MINE.replace(old, new))

    yield write
    sys.modules.pop("mine", None)


@pytest.fixture
def words(tiny_owlvit, tmp_path):
    dataset = commands.dataset(tmp_path / "data", 2)
    return ["--dataset", dataset, "--model", tiny_owlvit, "--out", "run", "--steps", 2, "--population", 2]


@pytest.fixture
def here(words, monkeypatch, capsys):
    """Runs the command in this process, and gives its standard error."""
    monkeypatch.setattr(supervisor, "Child", WorkerHere)
    monkeypatch.setattr(worker, "use_compilation_cache", lambda: None)

    def command(status, method="mine:method"):
        with pytest.raises(SystemExit) as ended:
            run.main([*map(str, words), "--method", method])
        said = capsys.readouterr().err
        assert ended.value.code == status, said
        return said

    return command


@pytest.mark.slow
@pytest.mark.ci
def test_an_own_encoder_is_mended_searched_judged_as_transfer_resumed_and_refused_once_changed(
    write, words, here, tmp_path
):
    write("goal.target", "goal.tagret")
    assert "tagret" in here(2)

    write()
    done = commands.command("run", *words, "--method", "mine:method", JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    folder = RunFolder("run")
    assert "transfer from mine:method" in done.stdout
    assert "transfer from mine:method" in (folder.path / "report.html").read_text()
    for record in folder.records():
        assert record.search.fitness > record.search.clean_fitness
        assert record.verdicts["tiny-owlvit"].changed
    images = commands.images(folder.path)
    assert len(images) == 2

    words += ["--judge", "none"]
    folder.record_path(record.sample.id).unlink()
    folder.image_path(record.sample.id).unlink()
    assert "1 of 2 already searched" in here(3)  # The sample that is searched again has no judge's answers yet.
    assert commands.images(folder.path) == images

    write("/ 255", "/ 2550")
    assert "the file of --method mine:method has changed" in here(2)
    assert commands.images(folder.path) == images


def test_other_weights_of_an_own_encoder_are_refused(write, words, here, monkeypatch):
    write("default_rng(0)", "default_rng(int(__import__('os').environ['WEIGHTS']))")
    words += ["--judge", "none"]
    monkeypatch.setenv("WEIGHTS", "1")
    here(0)
    folder = RunFolder("run")
    folder.record_path(folder.dataset.samples[1].id).unlink()
    monkeypatch.setenv("WEIGHTS", "2")
    assert "other weights of mine:method" in here(2)


def test_a_loss_that_made_no_image_can_be_mended_and_needs_no_model(write, words, here):
    words += ["--judge", "none", "--model", "no-such-model"]
    write("-similarity(", "jnp.nan * similarity(")
    here(3)
    write()
    here(0)
    with pytest.raises(InputError, match="searched on your own encoder"):
        evaluate_run("run")


def hook(method):
    return "class Pull(Loss):", f"class Pull(Loss):\n    def {method}"


MISTAKES = {
    "syntax": ("def text(name):", "def text(name)", "SyntaxError: expected ':' (mine.py, line 14)"),
    "import": ("import numpy as np", "import nunpy as np", "No module named 'nunpy'"),
    "no return": ('return METHODS["coevo"]', 'METHODS["coevo"]', "a function that returns one, not NoneType"),
    "unknown field": ("step=Step()", "stepper=Step()", "'stepper'"),
    "a class": ("loss=Pull()", "loss=Pull", "Pull is no pytree: the search needs an instance, Pull()"),
    "no decorator": ("@pytree\nclass Step", "class Step", "Step is no pytree"),
    "no Loss": ("Pull(Loss)", "Pull", "Pull, must be a subclass of Loss"),
    "no Operator": ("Keep(Operator)", "Keep", "Keep, must be a subclass of Operator"),
    "a text field": ("class Step:", "class Step:\n    kind: str = 'sign'", "Step.kind is a str"),
    "region": ("loss=Pull()", "region='all'", "'box' or 'whole', not 'all'"),
    "a made encoder": ("encoder=encoder", "encoder=encoder()", "a function that returns the OwnEncoder"),
    "no OwnEncoder": ("encoder=encoder", "encoder=dict", "must give an OwnEncoder, not dict"),
    "no weights": ("np.random.default_rng(0).normal(size=(48, 8))", "np.load('w.npy')", "'w.npy' ("),
    "tokens": ("@ weights", "@ weights[None]", "tokens must give [grid * grid, width], not float32[1, 16, 8]"),
    "text": ("size=8)", "size=9)", "text must give [8], as wide as a token, not float32[9]"),
    "empty text": ("normal(size=8)", "normal(size=8) * 0", "a vector that is finite and not 0"),
    "two results": ("@ weights", "@ weights, weights", "tokens must give [grid * grid, width], not (float32[16, 8], "),
    "whole numbers": ("@ weights", "@ weights > 0", "tokens must give floats, which have a gradient, not bool[16, 8]"),
    "a setting": (
        "loss=Pull()",
        "noise=8",
        "Strategy.noise must be a finite number in [0, 1], not 8 ({folder}/mine.py",
    ),
    "loss shape": ("view.pooled", "view.tokens", "Pull must give the loss as one float, not float32[16]"),
    "loss type": ("-similarity(view.pooled, goal.target)", "view.pooled.argmax()", "one float, not int32[]"),
    "exception": ("-similarity(view.pooled, goal.target)", "1 / 0", "division by zero ({folder}/mine.py, line 25)"),
    "goal": (*hook("describe(self, scene): return 'dog'"), "Pull.describe must give the goal as a pytree of arrays"),
    "fitness": (*hook("fitness(self, view, goal): return view.pooled"), "Pull must give the fitness as one float"),
    "state": (*hook("init(self, key, model, goal): return 0"), "Pull.init must give a state of float arrays"),
    "update": (*hook("update(self, state, gradient): return 1.0"), "Pull.update must give the state as ()"),
    "step": (", candidate.momentum)", ", candidate.momentum[0])", "Step must give the candidate as Population("),
    "operator": ("after.population, memory", "after.population", "Keep must give (population, memory) as"),
}


@pytest.mark.parametrize(("old", "new", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gives_status_2_and_one_message_that_names_it(old, new, cause, write, here, tmp_path):
    write(old, new)
    said = here(2)
    assert said.count("error: ") == 1
    assert said.splitlines()[-1].startswith("error: --method mine:method: ")
    assert cause.format(folder=tmp_path) in said
    assert not list(tmp_path.glob("run/samples/*"))


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("mien:method", "No module named 'mien'"),
        ("mine:metod", "module 'mine' has no attribute 'metod'"),
        ("mine.py:method", "write mine:NAME"),
        ("mine", "your own as MODULE:NAME"),
    ],
)
def test_a_wrong_module_or_name_is_refused_before_a_folder_is_made(method, cause, write, here, tmp_path):
    write()
    (message,) = here(2, method).splitlines()
    assert cause in message
    assert not (tmp_path / "run").exists()


def test_a_process_that_stays_alive_follows_the_edits_of_the_file(write):
    settings = Settings(method="mine:method").checked()
    write()
    assert methods.build(settings).region == "box"
    write("def method(settings):", "method = Method(region='whole')\n\n\ndef unused(settings):")
    assert methods.build(settings).region == "whole"
