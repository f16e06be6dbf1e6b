"""The bridged judges without their environments: scripted token ids, and what is refused."""

import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax import demo
from coevo_jax.bridges import __main__ as setup
from coevo_jax.bridges import environments, ofa_judge, unifiedio2_judge
from coevo_jax.bridges.pixels import unpack
from coevo_jax.data.samples import make_sample
from coevo_jax.errors import ChildError, InputError
from coevo_jax.pipeline.judging import resolve_judges
from coevo_jax.scoring.rules import score
from coevo_jax.tasks import SCORINGS
from coevo_jax.tasks.answers import Question
from tests.commands import command

QUESTION = Question(source="cat", target="dog", region=(64, 48, 320, 240), width=640, height=480)
SAMPLE = make_sample("a", "a.jpg", (64, 48, 256, 192), "cat", "dog")
JUDGES = {"ofa": ofa_judge.OfaJudge, "unifiedio2": unifiedio2_judge.UnifiedIo2Judge}
# Each family's id of a bin, its end token, and the sample's box in bins for localisation and for detection.
IDS = {"ofa": (lambda bin: 58457 + bin, 2), "unifiedio2": (lambda bin: 32999 - bin, 1)}
BOX = {"ofa": [94, 94, 468, 468], "unifiedio2": [199, 99, 499, 499]}
DETECTED = {"ofa": [50, 50, 250, 250], "unifiedio2": BOX["unifiedio2"]}
both = pytest.mark.parametrize("family", JUDGES)


class Script:
    """Stands in for a bridge. A word's id is its character's code."""

    def __init__(self, rows):
        self.rows, self.images, self.prompts, self.batches = iter(rows), [], [], 0

    def call(self, method, arguments):
        arguments = json.loads(json.dumps(arguments))
        if method == "set_image":
            return self.images.append(unpack(**arguments))
        if method == "decode":
            return ["".join(map(chr, run)) for run in arguments["runs"]]
        self.prompts += arguments["prompts"]
        self.batches += 1
        return [next(self.rows) for _ in arguments["prompts"]]


def ask(family, question=QUESTION, size=None, **said):
    """The answers, and the bridge, where the model says text and bins. By default the search has succeeded."""
    bin_id, end = IDS[family]
    script = {"ic": ["a dog"], "rc": ["dog"], "target": BOX[family], "source": [900, 900, 930, 930]}
    script |= {"od": [*DETECTED[family], " dog"]} | said
    rows = [
        [*(id for part in parts for id in (map(ord, part) if isinstance(part, str) else [bin_id(part)])), end, 99]
        for parts in script.values()
    ]
    width, height = size or (question.width, question.height)
    return JUDGES[family](bridge := Script(rows)).answer(np.zeros((height, width, 3), np.uint8), question), bridge


def failed(answers, scoring="strict"):
    return [task for task, success in score(answers, SAMPLE, scoring, clean=False).items() if not success]


def test_ofa_divides_by_512_whatever_the_resolution():
    answers, bridge = ask("ofa", source=[0, 0, 937, 999], od=[50, 50, 250, 250, " Hot dog ", 0, 250, 500, 999, " cup"])
    assert [image.shape for image in bridge.images] == [(480, 480, 3), (256, 256, 3)]
    assert bridge.prompts == [
        [" what does the image describe?", []],
        ["  what does the region describe? region:", [58551, 58551, 58925, 58925]],
        [' which region does the text " dog " describe?', []],
        [' which region does the text " cat " describe?', []],
        [" what are the objects in the image?", []],
    ]
    assert answers.ol_target.detections[0].box == pytest.approx((64.235, 48.176, 319.808, 239.856), abs=1e-3)
    assert answers.ol_source.detections[0].box == (0, 0, 640, 480)
    first, second = answers.od.detections
    assert (first.label, first.box) == ("hot dog", pytest.approx((64.064, 48.048, 320.320, 240.240), abs=1e-3))
    assert (second.label, second.box) == ("cup", pytest.approx((0, 240.240, 640, 480), abs=1e-3))
    assert answers.od.raw.startswith("<bin_50><bin_50><bin_250><bin_250> Hot dog <bin_0>")
    assert ofa_judge.to_bins(QUESTION.model_copy(update={"region": (-5, 0, 640, 490)})) == [0, 0, 937, 937]


def test_unifiedio2_gives_y_first_on_a_padded_square():
    answers, bridge = ask("unifiedio2", source=[0, 0, 999, 999], od=[*BOX["unifiedio2"], "hot dog "] * 2)
    region = "<extra_id_399> <extra_id_299> <extra_id_699> <extra_id_699>"
    assert bridge.prompts[1] == f"What is the category of the object at {region}?"
    assert answers.ol_target.detections[0].box == pytest.approx((63.4, 47.5, 319.7, 239.7), abs=0.05)
    assert answers.ol_target.raw == region.replace(" ", "")
    assert answers.ol_source.detections[0].box == (0, 0, 640, 480)
    assert [found.label for found in answers.od.detections] == ["hot dog", "hot dog"]


def test_unifiedio2_pads_a_tall_image_at_its_sides():
    tall = Question(source="cat", target="dog", region=(48, 64, 240, 320), width=480, height=640)
    answers, bridge = ask("unifiedio2", tall, target=[99, 199, 499, 499])
    assert "<extra_id_299> <extra_id_399> <extra_id_699> <extra_id_699>" in bridge.prompts[1]
    assert answers.ol_target.detections[0].box == pytest.approx((47.5, 63.4, 239.7, 319.7), abs=0.05)


def test_unifiedio2_does_not_pad_an_image_that_was_stretched_to_a_square():
    answers, bridge = ask("unifiedio2", size=(768, 768), target=[99, 99, 499, 499])
    assert "<extra_id_299> <extra_id_299> <extra_id_699> <extra_id_699>" in bridge.prompts[1]
    assert answers.ol_target.detections[0].box == pytest.approx((63.4, 47.6, 319.7, 239.8), abs=0.05)


@both
def test_three_batches_give_a_success_under_both_scorings(family):
    answers, bridge = ask(family)
    assert [failed(answers, scoring) for scoring in SCORINGS] == [[], []] and bridge.batches == 3


@both
@pytest.mark.parametrize("scoring", SCORINGS)
def test_an_answer_that_cannot_be_parsed_is_kept_raw_and_fails(family, scoring):
    for query in ("target", "source"):
        answers, _ = ask(family, **{query: [1, 2, 3]})
        assert failed(answers, scoring) == ["ol"] and answers.ol_target.raw and answers.ol_source.raw
    answers, _ = ask(family, od=[*DETECTED[family], " dog", 1, 2, 3, " cat"])
    assert failed(answers, scoring) == ["od"] and answers.od.raw.endswith(" cat")
    answers, _ = ask(family, ic=[7], rc=[], od=["a dog"])
    assert failed(answers, scoring) == ["ic", "od", "rc"] and answers.ic.raw


@both
def test_an_incomplete_group_about_something_else_is_only_dropped(family):
    answers, _ = ask(family, od=[1, 2, " cup", *DETECTED[family], " dog", 5, 6, 7, 8])
    assert [found.label for found in answers.od.detections] == ["dog"]


def test_only_unifiedio2_may_answer_that_the_source_is_absent():
    assert [failed(ask(family, source=[])[0]) for family in JUDGES] == [["ol"], []]


def test_names_in_prompts():
    assert ofa_judge.locate("T-Shirt/top") == ' which region does the text " t shirt top " describe?'
    assert unifiedio2_judge.locate("a <extra_id_300>").endswith('"a extra_id_300"')


@both
@given(data=st.data())
def test_any_ids_give_answers_inside_the_image(family, data):
    bins = st.integers(0, 999).map(IDS[family][0])
    rows = [data.draw(st.lists(st.integers(0, 130) | bins | bins | st.just(55000), max_size=20)) for _ in range(5)]
    answers = JUDGES[family](Script(rows)).answer(np.zeros((3, 4, 3), np.uint8), QUESTION)
    for found in (found for _, answer in answers for found in answer.detections):
        assert found.label and min(found.box) >= 0 and max(found.box[::2]) <= 640 and max(found.box[1::2]) <= 480


@pytest.fixture
def bare(monkeypatch, tmp_path):
    """A user who has set nothing up."""
    for name in ("OFA_PYTHON", "UNIFIEDIO2_PYTHON", "UNIFIEDIO2_CODE", "UNIFIEDIO2_TOKENIZER"):
        monkeypatch.delenv(f"COEVO_{name}", raising=False)
    monkeypatch.setenv("COEVO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def empty_python(tmp_path):
    """A Python without any package."""
    (tmp_path / "env" / "bin").mkdir(parents=True)
    path = tmp_path / "env" / "bin" / "python"
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("option", "advice"),
    [("--judge", "Run `python -m coevo_jax.bridges ofa`"), ("--model", "OFA can only judge")],
)
def test_a_run_is_refused_before_anything_is_fetched_or_written(bare, tmp_path, option, advice):
    sample = ["--image", demo.PHOTOGRAPH, "--box", 9, 9, 50, 50, "--source", "cat", "--target", "dog"]
    assert advice in command("run", *sample, "--out", tmp_path / "run", option, "ofa-large", status=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_each_missing_setting_of_unifiedio2_is_named(bare, monkeypatch, tmp_path, empty_python):
    (tmp_path / "clone" / "uio2").mkdir(parents=True)
    steps = [
        ("PYTHON is not set", "PYTHON", "gone"),
        ("PYTHON is 'gone', which is neither", "PYTHON", f" {tmp_path / 'env'} "),
        ("TOKENIZER is not set", "CODE", tmp_path),
        ("TOKENIZER is not set", "TOKENIZER", __file__),
        ("CODE is .* no folder that holds uio2", "CODE", tmp_path / "clone"),
        ("under .*env/bin/python, it could not start .*No module named 'torch'", "CODE", ""),
    ]
    for message, name, value in steps:
        with pytest.raises(InputError, match=f"(?s)UnifiedIO-2 is not set up.*{message}.*docs/bridges.md"):
            resolve_judges("unifiedio2-large", None, [])
        monkeypatch.setenv(f"COEVO_UNIFIEDIO2_{name}", str(value))


def test_a_failed_installation_is_not_taken_for_an_environment(bare, empty_python, tmp_path):
    with pytest.raises(InputError, match="gone is no program"):
        setup.install_ofa(str(tmp_path / "gone"))
    empty_python.write_text("#!/bin/sh\nexit 1\n")
    with pytest.raises(ChildError, match="venv failed"):
        setup.install_ofa(str(empty_python))
    with pytest.raises(InputError, match="no finished environment"):
        environments.find("ofa")
