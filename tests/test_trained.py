"""The Florence-2 path on a model that has learnt something: see `tests.shapes`."""

import numpy as np
import pytest

from coevo_jax.checkpoints import resolve
from coevo_jax.data.datasets import read_dataset
from coevo_jax.judges.protocol import Judge, Question, Request
from coevo_jax.scoring.boxes import iou
from coevo_jax.scoring.rules import MIN_IOU, TASKS, score
from tests import shapes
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


@pytest.mark.parametrize("task", TASKS)
def test_clean_scenes_do_not_count_as_successes(clean, task):
    assert np.mean([score(answers, sample, "strict", clean=True)[task] for sample, _, answers in clean]) <= 0.05
