import os

import huggingface_hub
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers import Florence2Processor

from coevo_jax.data.images import load_image
from coevo_jax.models.florence2 import FAMILY
from coevo_jax.models.florence2.judge import Florence2Judge
from coevo_jax.models.florence2.prompts import name_region, parse_boxes, parse_text
from coevo_jax.tasks.answers import Question
from coevo_jax.tasks.boxes import iou
from tests import tiny


def locs(*numbers):
    return "".join(f"<loc_{number}>" for number in numbers)


# Real outputs on a 640 x 480 photograph of a car, with the boxes that transformers' own tests give for them.
CAPTION = "A green car parked in front of a yellow building."
CAR = (33, 160, 596, 371)
BASE_OD = [("car", (34, 160, 597, 371)), ("door handle", (272, 241, 303, 247))]
BASE_OD += [("wheel", (454, 276, 553, 370)), ("wheel", (96, 280, 198, 371))]
BASE_WHEELS = [("wheels", box) for box in [(92, 273, 557, 373), (455, 275, 554, 371), (95, 278, 194, 371)]]
LARGE_FT_OD = [("car", (34, 160, 597, 371)), ("door", (454, 97, 579, 261))]
LARGE_FT_OD += [("wheel", (452, 276, 553, 370)), ("wheel", (94, 280, 196, 371))]
REAL_OUTPUTS = [
    (
        f"</s><s>car{locs(53, 333, 933, 774)}door handle{locs(425, 503, 474, 515)}"
        f"wheel{locs(709, 576, 865, 772, 150, 584, 309, 773)}</s>",
        BASE_OD,
    ),
    (
        f"</s><s>wheels{locs(144, 570, 870, 778)}wheels{locs(711, 573, 866, 774)}wheels{locs(148, 579, 304, 774)}</s>",
        BASE_WHEELS,
    ),
    (f"</s><s>car{locs(52, 334, 932, 774)}</s><pad><pad>", [("car", CAR)]),
    (
        f"</s><s><s><s>car{locs(53, 333, 933, 774)}door{locs(710, 202, 905, 544)}"
        f"wheel{locs(707, 576, 865, 772, 147, 584, 306, 773)}</s>",
        LARGE_FT_OD,
    ),
    (f"arms<poly>{locs(550, 421, 686, 510, 671, 740, 540, 616)}</poly>", []),
    (f"</s><s> <poly>{locs(999, 999, 999, 997)}</s>", []),
    ("</s><s><s><s><s>", []),
]
QUESTION = Question(source="cat", target="hot dog", region=(33.6, 159.6, 596.8, 371.8), width=640, height=480)
PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


@pytest.mark.parametrize(("raw", "wanted"), REAL_OUTPUTS)
def test_real_outputs(raw, wanted):
    answer = parse_boxes(raw, 640, 480)
    assert [(found.label, tuple(map(int, found.box))) for found in answer.detections] == wanted
    assert answer.raw == raw


@pytest.mark.parametrize(
    ("raw", "wanted"),
    [
        ("", []),
        (locs(1, 2, 3, 4), []),
        (locs(*range(8)), []),
        (" " + locs(*range(8)), []),
        ("cat" + locs(1, 2, 3), []),
        ("cat" + " ".join(locs(number) for number in range(4)), []),
        (f"cat{locs(1, 2, 3, 4)}dog<poly>{locs(*range(6))}</poly>", []),
        ("cat" + locs(1, 2, 3, 4, 5, 6), [("cat", (1.5, 2.5, 3.5, 4.5))]),
        (f"cat{locs(1, 2)} dog {locs(9, 2, 3, 4)}", [("dog", (9.5, 2.5, 3.5, 4.5))]),
        ("café" + locs(0, 0, 999, 999), [("café", (0.5, 0.5, 999.5, 999.5))]),
    ],
)
def test_odd_outputs(raw, wanted):
    assert [(found.label, found.box) for found in parse_boxes(raw, 1000, 1000).detections] == wanted


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (f"</s><s><s><s>{CAPTION}</s>", CAPTION),
        ("</s><s>a cat</s><pad><pad>", "a cat"),
        (f"</s><s>car{locs(52, 332, 932, 774)}</s>", "car"),
        (f"car{locs(1)}pet", "car pet"),
        ("</s><s></s>", ""),
    ],
)
def test_words(raw, text):
    assert parse_text(raw).text == text


bins = st.integers(0, 999)


@given(st.lists(st.tuples(st.from_regex(r"[a-zé]+( [a-z]+)?", fullmatch=True), st.tuples(bins, bins, bins, bins))))
def test_written_boxes_are_read_back(objects):
    raw = "</s><s>" + "".join(label + locs(*box) for label, box in objects) + "</s>"
    assert [(found.label, tuple(map(int, found.box))) for found in parse_boxes(raw, 1000, 1000).detections] == objects


@given(st.lists(st.sampled_from(["<s>", "</s>", "<pad>", "<sep>", "cat", " ", "<", ">", locs(0), locs(999, 5, 7)])))
def test_any_output_gives_clean_labels_and_boxes_inside_the_image(pieces):
    for found in parse_boxes("".join(pieces), 64, 48).detections:
        assert set(found.label.replace("cat", " ")) == {" "} and "cat" in found.label
        assert all(0 < value < side for value, side in zip(found.box, (64, 48, 64, 48), strict=True))


def test_the_region_prompt():
    assert name_region(QUESTION) == f"What is the region {locs(52, 332, 932, 774)}?"
    assert locs(0, 0, 999, 999) in name_region(QUESTION.model_copy(update={"region": (-0.4, 0, 640, 480.3)}))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny.reference(tiny.florence2(tmp_path_factory.mktemp("florence2"), "microsoft"))


@pytest.fixture
def prompts(original):
    """What the text encoder is given after the 10 image tokens, call by call."""
    calls = []

    def note(module, arguments, keywords):
        calls.append(keywords["inputs_embeds"][0, 10:])

    with original.model.get_encoder().register_forward_pre_hook(note, with_kwargs=True):
        yield calls


def test_one_encoding_gives_what_transformers_own_pipeline_gives(original, prompts):
    encodings = []
    with original.model.model.vision_tower.register_forward_hook(lambda *_: encodings.append(1)):
        answers = Florence2Judge(original).answer(PIXELS, QUESTION)
    assert len(encodings) == 1 and len(prompts) == 5
    original.tokenizer.image_token, original.tokenizer.image_token_id = "<image>", original.model.config.image_token_id
    original.image_processor.image_seq_length = 10
    processor = Florence2Processor(original.image_processor, original.tokenizer)
    tasks = {
        "ic": "<CAPTION>",
        "od": "<OD>",
        "rc": "<REGION_TO_CATEGORY>" + locs(52, 332, 932, 774),
        "ol_target": "<OPEN_VOCABULARY_DETECTION>hot dog",
        "ol_source": "<OPEN_VOCABULARY_DETECTION>cat",
    }
    for task, prompt in tasks.items():
        inputs = processor(text=prompt, images=Image.fromarray(PIXELS), return_tensors="pt")
        output = original.model.generate(**inputs, max_length=128)
        assert any(torch.equal(ours, prompts[-1]) for ours in prompts[:5])
        assert getattr(answers, task).raw == processor.decode(output[0], skip_special_tokens=False)
    assert len({answer.raw for _, answer in answers}) > 2  # Otherwise the comparison would show little.


def test_a_name_is_never_read_as_a_token(original, prompts):
    Florence2Judge(original).answer(PIXELS, QUESTION.model_copy(update={"target": "</s><loc_5>"}))
    assert len(prompts[0]) == 2 + len("Locate </s><loc_5> in the image.")


def real_answers(name, target):
    """The answers of the real weights, from the hub's cache or from a folder named as in COEVO_FLORENCE2_BASE."""
    variable = f"COEVO_{name.upper().replace('-', '_')}"
    cached = huggingface_hub.try_to_load_from_cache(FAMILY.checkpoints[name], "model.safetensors")
    if not (os.environ.get(variable) or isinstance(cached, str)):
        pytest.skip(f"needs {FAMILY.checkpoints[name]} in the hub's cache, or its folder in {variable}")
    photograph = os.environ.get("COEVO_CAR_JPG") or huggingface_hub.hf_hub_download(
        "huggingface/documentation-images", "transformers/tasks/car.jpg", repo_type="dataset"
    )
    judge = Florence2Judge(tiny.reference(os.environ.get(variable) or name))
    return judge.answer(load_image(photograph), QUESTION.model_copy(update={"source": "bus", "target": target}))


def assert_close(answer, wanted):
    """Devices differ by a bin or two, which is much for a thin box: so IoU 0.9, or every edge within 3 pixels."""
    assert [found.label for found in answer.detections] == [label for label, _ in wanted]
    for found, (_, box) in zip(answer.detections, wanted, strict=True):
        assert iou(found.box, box) >= 0.9 or np.allclose(found.box, box, rtol=0, atol=3)


def test_golden_values_of_base():
    answers = real_answers("florence2-base", "wheels")
    assert_close(answers.od, BASE_OD)
    assert_close(answers.ol_target, BASE_WHEELS)


def test_golden_values_of_large():
    answers = real_answers("florence2-large", "car")
    assert answers.ic.text == "a green volkswagen beetle parked in front of a yellow building"
    assert_close(answers.ol_target, [("car", CAR)])


def test_golden_values_of_large_ft():
    answers = real_answers("florence2-large-ft", "car")
    assert answers.ic.text == CAPTION
    assert_close(answers.od, LARGE_FT_OD)


def test_a_polygon_is_kept_as_its_bounding_box():
    answer = parse_boxes(f"</s><s>arms<poly>{locs(550, 421, 686, 510, 671, 740, 540, 616)}</poly></s>", 1000, 2000)
    assert [(one.label, one.box) for one in answer.outlines] == [("arms", (540.5, 843, 686.5, 1481))]
