"""Before and after a search: the model's own box, the plan, and repeating a run from its run.json."""

import json
import re

import pytest

from coevo_jax import run
from coevo_jax.errors import InputError
from coevo_jax.pipeline.locating import best_box
from coevo_jax.pipeline.timing import Wait
from coevo_jax.runs.folder import RunFolder
from coevo_jax.support import cli
from coevo_jax.tasks.answers import Answer, Answers, Detection, Question
from tests import commands

QUESTION = Question(source="cat", target="cat", region=(0, 0, 90, 60), width=90, height=60)


def status(*words):
    with pytest.raises(SystemExit) as end:
        run.main(list(map(str, words)))
    return end.value.code


@pytest.fixture(scope="module")
def first(tmp_path_factory, tiny_owlvit):
    folder = tmp_path_factory.mktemp("repeating")
    data = commands.dataset(folder / "data", 3)
    words = [
        "--dataset",
        data,
        "--limit",
        2,
        "--model",
        tiny_owlvit,
        "--method",
        "apgd",
        "--passes",
        21,
        "--epsilon",
        "16/255",
        "--seed",
        5,
    ]
    assert status(*words, "--judge", "none", "--out", folder / "run") == 0
    return folder / "run"


def repeated(config, *words):
    return cli.parse(run.Arguments, run.completed(["--config", str(config), *words]))


def test_a_run_stores_its_command_and_repeats_byte_for_byte(first, tmp_path):
    origin = RunFolder(first).info.origin
    assert origin.command[:4] == ["python", "-m", "coevo_jax.run", "--dataset"] and origin.limit == 2
    assert status("--config", first / "run.json", "--judge", "none", "--out", tmp_path / "again") == 0
    assert commands.images(tmp_path / "again") == commands.images(first) != {}
    assert RunFolder(tmp_path / "again").info.settings == RunFolder(first).info.settings


def test_an_option_overrides_the_stored_value_and_what_followed_from_it(first):
    other = repeated(first, "--method", "pgd", "--epsilon=4/255", "--steps", "3", "--model", "owlvit")
    assert (other.method, other.steps, other.passes, other.seed, other.limit) == ("pgd", 3, None, 5, 2)
    assert (other.region, other.recompute, other.revision, other.checked().step_size) == (None, None, None, 1 / 255)
    restated = repeated(first, "--norm", "linf", "--method", "apgd", "--judge", "none")
    assert (float(restated.epsilon), restated.region, restated.margin) == (16 / 255, "box", 0)
    alone = repeated(first, "--image", "a.png")
    assert (alone.dataset, alone.limit, alone.region) == (None, None, "box")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"settings": {"method": "evil:method"}}, "add --method evil:method"),
        ({"searched_through": ["jpeg:75", "evil:defence"]}, "add --defence jpeg:75 evil:defence"),
        ({"judges": {"a": {"name": "a", "source": "evil:Judge", "revision": "1"}}}, "add --judge evil:Judge"),
        ({"settings": {"method": "joint", "out": "elsewhere"}}, "no setting out"),
        ({"settings": {"images": "theirs"}}, "no search to repeat"),
        ({"origin": {}}, "add --dataset or --image"),
        ({"format_version": 2}, "upgrade"),
    ],
)
def test_a_file_that_cannot_be_repeated_as_it_is_says_why(first, tmp_path, change, words):
    (tmp_path / "run.json").write_text(json.dumps(json.loads((first / "run.json").read_text()) | change))
    with pytest.raises(InputError, match=words):
        repeated(tmp_path / "run.json")


def test_a_file_that_was_edited_on_windows_gives_the_same(first, tmp_path):
    (tmp_path / "run.json").write_text((first / "run.json").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert repeated(tmp_path / "run.json").checked() == repeated(first).checked()


def test_a_plan_goes_by_the_finished_samples_and_writes_nothing(first, capsys):
    before = {path: path.stat().st_mtime_ns for path in first.rglob("*")}
    assert status("--config", first, "--limit", 3, "--out", first, "--plan") == 0
    assert re.search(r"1 sample, at up to 21 passes each.*going by 2 finished samples", capsys.readouterr().out)
    assert {path: path.stat().st_mtime_ns for path in first.rglob("*")} == before


@pytest.mark.slow
@pytest.mark.ci
def test_a_plan_without_a_run_makes_a_trial(first, tmp_path, capsys):
    assert status("--config", first, "--defence", "blur:1", "--out", tmp_path / "new", "--plan") == 0
    assert re.search(
        r"To search: 2 samples.*short trial.*Through blur:1: 2.*In all", capsys.readouterr().out, re.DOTALL
    )
    assert not (tmp_path / "new").exists()


def test_the_expected_time_follows_the_passes_that_samples_took():
    assert str(Wait.of(3000, 203, 2.0, [6, 10])) == "about 13.3 h, and at most 14.1 days"
    assert str(Wait.of(1, 20, 2.0, []) + Wait.of(1, 20, 1.0, [20])) == "about 60 s"


def found(*entries):
    return Answer(detections=[Detection(label=label, box=box, score=score) for label, box, score in entries])


def test_the_best_box_is_the_first_of_that_name_within_the_image():
    seen = found(("dog", (0, 0, 9, 9), 0.9), ("kitten", (-3.2, 10.6, 95, 40), 0.5), ("cat", (1, 1, 9, 9), 0.4))
    assert best_box(Answers(od=seen), QUESTION, "m") == (0, 11, 90, 29)
    assert best_box(Answers(od=found(), ol_source=found(("cat", (1, 2, 9, 9), 0.2))), QUESTION, "m") == (1, 2, 8, 7)


def test_an_absent_source_gets_no_box_but_a_list_of_what_is_there():
    seen = found(("hot dog", (0, 0, 9, 9), None), ("hot dog", (5, 5, 9, 9), None), ("bus", (10, 20, 40, 60), None))
    with pytest.raises(InputError, match=r"finds no 'cat'.*\n  hot dog: --box 0 0 9 9\n  bus: --box 10 20 30 40$"):
        best_box(Answers(od=seen, ol_source=found(("cat", (1, 2, 9, 9), None))), QUESTION, "m")


def test_without_a_box_the_model_gives_one(tiny_owlvit, tmp_path, capsys):
    words = ["--image", commands.photograph(tmp_path / "a.png"), "--model", tiny_owlvit, "--out", tmp_path / "run"]
    words += ["--target", "dog", "--epsilon", 0, "--judge", "none"]
    assert status(*words, "--source", "giraffe") == 0
    (box,) = re.findall(r"finds the giraffe at --box (.*)", capsys.readouterr().err)
    assert str(RunFolder(tmp_path / "run").dataset.samples[0].box) == box
    again = repeated(tmp_path / "run", "--target", "bus")
    assert (again.box, again.source, again.target) == (tuple(map(float, box.split())), "giraffe", "bus")
