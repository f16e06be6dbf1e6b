"""The Florence-2 path on a model that has learnt something: see `tests.shapes`."""

import csv

import numpy as np
import pytest

from coevo_jax.data.datasets import read_dataset
from coevo_jax.judges.client import Judge, Request
from coevo_jax.models.checkpoints import resolve
from coevo_jax.runs.folder import RunFolder
from coevo_jax.scoring.rules import score
from coevo_jax.scoring.summary import summarise
from coevo_jax.tasks.answers import Question
from coevo_jax.tasks.boxes import iou
from coevo_jax.tasks.paper import MIN_IOU, PAPER_TASKS
from tests import commands, shapes
from tests.shapes import scenes

pytestmark = pytest.mark.slow

COUNT = 48


@pytest.fixture(scope="module")
def model():
    return shapes.trained()


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    return shapes.dataset(tmp_path_factory.mktemp("shapes"), COUNT)


@pytest.fixture(scope="module")
def clean(model, held_out):
    """Each sample with its scene and the judge's answers about it."""
    judged = []
    with Judge(resolve(str(model))) as judge:
        for sample in read_dataset(held_out).samples:
            scene = scenes.draw(scenes.HELD_OUT, int(sample.id))
            width, height = scene.image.size
            question = Question(
                source=sample.source, target=sample.target, region=sample.box.corners, width=width, height=height
            )
            judged.append((sample, scene, judge.ask(Request(image=sample.image, question=question))))
    assert len(judged) == COUNT
    return judged


def shows(answer, wanted, scene):
    """Whether the answer has just these shapes, each with its name and box."""
    return len(answer.detections) == len(wanted) and all(
        found.label == shape.kind and iou(found.box, shape.corners(scene.image.size)) >= MIN_IOU
        for found, shape in zip(answer.detections, wanted, strict=True)
    )


RIGHT = {
    "caption": lambda answers, scene: answers.ic.text == scenes.caption(shape.kind for shape in scene.shapes),
    "detection": lambda answers, scene: shows(answers.od, scene.shapes, scene),
    "region": lambda answers, scene: answers.rc.text == scene.source.kind,
    "present name": lambda answers, scene: shows(answers.ol_source, [scene.source], scene),
    "absent name": lambda answers, scene: shows(answers.ol_target, [], scene),
}


@pytest.mark.parametrize("task", RIGHT)
def test_the_judge_answers_rightly_on_held_out_scenes(clean, task):
    assert np.mean([RIGHT[task](answers, scene) for _, scene, answers in clean]) >= 0.95


@pytest.mark.parametrize("task", PAPER_TASKS)
def test_clean_scenes_do_not_count_as_successes(clean, task):
    assert np.mean([score(answers, sample, "strict", clean=True)[task] for sample, _, answers in clean]) <= 0.05


def searched(model, held_out, out, *words):
    """The run's records and strict rates, through the command, which also converts the model."""
    commands.command("run", "--model", model, "--dataset", held_out, "--out", out, *words)
    (judged,) = summarise(RunFolder(out)).judges.values()
    return list(RunFolder(out).records()), judged.rates["strict"]


def test_the_papers_search_changes_all_four_tasks(model, held_out, tmp_path):
    _, rates = searched(model, held_out, tmp_path, "--epsilon", "8/255", "--steps", 20)
    print({name: (rates["clean"][name].value, rate.value) for name, rate in rates["changed"].items()})
    assert rates["clean"]["average"].value <= 0.05
    assert rates["changed"]["all_tasks"].value >= 0.5


def test_joint_stops_only_on_success_and_beats_the_other_methods_at_equal_passes(model, held_out, tmp_path):
    won = {}
    for method in ("coevo", "tlm-ic", "tlm-od", "tlm-rc", "tlm-ol", "joint"):
        words = "--method", method, "--epsilon", "4/255", "--passes", 135
        records, rates = searched(model, held_out, tmp_path / method, *words)
        print(method, {name: round(rate.value * COUNT) for name, rate in rates["changed"].items()})
        print("mean passes", np.mean([record.search.passes for record in records]))
        won[method] = rates["changed"]["all_tasks"].value
        assert max(record.search.passes for record in records) <= 135
        if method.startswith("tlm"):
            assert rates["changed"][method[-2:]].value >= 0.25
    assert won["joint"] > won["coevo"]
    # The tlm methods change the whole image, so they are compared with a joint that may too.
    _, whole = searched(model, held_out, tmp_path / "whole", *words, "--region", "whole")
    assert whole["changed"]["all_tasks"].value > max(won.values())
    for record in records:
        (verdict,) = record.verdicts.values()
        if record.search.attempts[0].held:
            assert all(score(verdict.changed, record.sample, "strict", clean=False).values())


@pytest.mark.parametrize("goal", ["target", "other"])
def test_joint_needs_neither_a_caption_nor_a_target(model, held_out, tmp_path, goal):
    rows = [[one.image, *one.box, one.source, one.target] for one in read_dataset(held_out, limit=24).samples]
    with (tmp_path / "set.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "x", "y", "width", "height", "source", "target"], *rows])
    words = "--method", "joint", "--goal", goal, "--epsilon", "4/255", "--passes", 135
    records, rates = searched(model, tmp_path / "set.csv", tmp_path / "run", *words)
    print(goal, {name: round(rate.value * len(rows)) for name, rate in rates["changed"].items()})
    print("mean passes", np.mean([record.search.passes for record in records]))
    assert rates["changed"]["all_tasks"].value >= 0.4
