import numpy as np
import pytest
from PIL import Image
from transformers import OwlViTProcessor

from coevo_jax.errors import InputError
from coevo_jax.models.owlvit.judge import OwlVitJudge, read_answers
from coevo_jax.tasks.answers import KEPT, Question
from coevo_jax.tasks.vocabulary import COCO_NAMES
from tests import tiny

QUESTION = Question(source="cat", target="lynx", region=(0, 0, 100, 100), width=300, height=200)
PIXELS = np.random.default_rng(0).integers(0, 256, (77, 77, 3), np.uint8)  # Not the original's size.


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny.reference(tiny.owlvit(tmp_path_factory.mktemp("owlvit")))


def test_detections_are_those_of_transformers_own_pipeline(original):
    processor = OwlViTProcessor(original.image_processor, original.tokenizer)
    answers = OwlVitJudge(original).answer(PIXELS, QUESTION)
    for answer, names in [
        (answers.od, [*COCO_NAMES, "lynx"]),
        (answers.ol_target, ["lynx"]),
        (answers.ol_source, ["cat"]),
    ]:
        texts = [f"a photo of a {name}" for name in names]
        inputs = processor(text=texts, images=Image.fromarray(PIXELS), padding=True, return_tensors="pt")
        [found] = processor.post_process_grounded_object_detection(original.model(**inputs), 0.1, [(200, 300)])
        order, ours = found["scores"].argsort(descending=True)[:KEPT], answer.detections[:KEPT]
        assert ours and [one.label for one in ours] == [names[index] for index in found["labels"][order]]
        np.testing.assert_allclose([one.box for one in ours], found["boxes"][order], atol=0.006)
        np.testing.assert_allclose([one.score for one in ours], found["scores"][order], atol=6e-5)
    assert answers.ic is None


def test_one_vision_pass_an_image_and_one_text_pass_a_new_name(original):
    judge, towers, passes = OwlVitJudge(original), original.model.owlvit, []
    with (
        towers.vision_model.register_forward_hook(lambda *_: passes.append("vision")),
        towers.text_model.register_forward_hook(lambda *_: passes.append("text")),
    ):
        assert judge.answer(PIXELS, QUESTION) == judge.answer(PIXELS, QUESTION)
    assert passes == ["text", "vision", "vision"]


def test_a_name_that_does_not_fit_is_refused_and_not_cut_short(original):
    judge = OwlVitJudge(original)
    assert judge.answer(PIXELS, QUESTION.model_copy(update={"target": "lynx" * 5})).ol_target.detections
    with pytest.raises(InputError, match="too long: 33 tokens, where the model takes 32"):
        judge.answer(PIXELS, QUESTION.model_copy(update={"target": "lynx" * 5 + "es"}))


def test_the_rules():
    boxes = np.array([[200, 0, 300, 100], [0, 0, 100, 49], [0, 0, 100, 50], [0, 0, 100, 100]], float)
    scores = np.array([[0.1, 0.9, 0.2], [0.0, 0.3, 0.5], [0.05, 0.0, 0.08], [0.07, 0.0, 0.0]])
    answers = read_answers(scores, boxes, ["cat", "dog", "lynx"], QUESTION)
    assert [(one.label, one.score) for one in answers.od.detections] == [("dog", 0.9), ("lynx", 0.5)]
    assert (answers.rc.text, answers.rc.detections[0].box) == ("lynx", (0, 0, 100, 50))
    assert [one.score for one in answers.ol_target.detections] == [0.5, 0.2]
    assert [one.score for one in answers.ol_source.detections] == [0.1]
    assert read_answers(scores[:2], boxes[:2], ["cat", "dog", "lynx"], QUESTION).rc.text == ""


def test_a_flood_of_boxes_is_not_stored_but_hides_no_label():
    scores = np.tile([0.0, 0.9], (576, 1))
    scores[-1] = 0.11, 0
    answers = read_answers(scores, np.tile([0.0, 0, 9, 9], (576, 1)), ["cat", "lynx"], QUESTION)
    assert [one.label for one in answers.od.detections] == ["lynx"] * KEPT + ["cat"]
    assert len(answers.ol_target.detections) == KEPT
