"""Florence-2's language model against transformers, and the answers that are wanted of it."""

import types

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax import InputError, checkpoints, load_model, makers
from coevo_jax.data.images import resize
from coevo_jax.engine import programs
from coevo_jax.judges import florence2_text
from coevo_jax.makers.features import language_logits
from coevo_jax.models.conversion import relative_error
from coevo_jax.objectives import Scene, View
from coevo_jax.objectives.dialogue import Dialogue
from coevo_jax.scoring.boxes import iou
from tests import tiny
from tests.searches import PHOTO, sample


def both(folder):
    return *load_model(folder, language=True), makers.load(checkpoints.resolve(str(folder)))


@pytest.fixture(scope="module")
def loaded(tiny_florence2):
    return both(tiny_florence2)


def scene(loaded, detected="", **fields):
    return Scene(
        sample(**fields), 90, 60, "florence2", loaded[0].grid ** 2, loaded[1], None, None, lambda prompt: detected
    )


def compare(loaded):
    """Five prompts of different lengths at once, against the makers' whole model on each alone."""
    port, _, original = loaded
    dialogue = Dialogue.for_success(scene(loaded))
    pixels = resize(PHOTO, port.size, port.size) / np.float32(255)

    def ours(pixels, port, dialogue):
        view = View(port, port.trunk(pixels), None)
        return dialogue.loss(view), dialogue.logits(view)

    (loss, logits), gradient = jax.jit(jax.value_and_grad(ours, has_aux=True))(pixels, port, dialogue)
    leaf, losses, errors = torch.from_numpy(pixels).requires_grad_(), [], []
    for row, counted in enumerate(dialogue.counted):
        ids = [dialogue.words] * (port.grid**2 + 1) + dialogue.prompts[row][dialogue.real[row]].tolist()
        normalised = ((leaf - torch.tensor(original.mean)) / torch.tensor(original.std)).permute(2, 0, 1)[None]
        said = torch.tensor(dialogue.said[row][None]).long()
        theirs = original.model(torch.tensor([ids]), normalised, decoder_input_ids=said).logits[
            0, counted, : dialogue.words
        ]
        errors.append(relative_error(logits[row][counted, : dialogue.words], theirs.detach()))
        wanted = torch.tensor(dialogue.lowest[row][counted]).long()
        share = torch.nn.functional.cross_entropy(theirs, wanted, reduction="sum") / dialogue.counted.sum()
        share.backward()
        losses.append(share.item())
    errors = max(errors), relative_error(loss, sum(losses)), relative_error(gradient, leaf.grad)
    print("\nlogits {:.1e}, loss {:.1e}, gradient {:.1e}".format(*errors))
    assert max(errors) < 1e-4


def test_logits_loss_and_pixel_gradient_match_transformers(loaded):
    compare(loaded)


@pytest.mark.slow
def test_they_match_at_the_true_base_shapes(tmp_path):
    compare(both(tiny.florence2(tmp_path / "base", shape="base")))


BOX = "<loc_226><loc_176><loc_671><loc_676>"


@pytest.mark.parametrize(
    ("task", "prompt", "answer"),
    [
        ("ic", "What does the image describe?", "a photo of an owl"),
        ("od", "Locate the objects with category name in the image.", f"owl{BOX}"),
        ("rc", f"What is the region {BOX}?", f"owl{BOX}"),
        ("ol", "Locate owl in the image.", f"owl{BOX}"),
    ],
)
def test_prompts_and_wanted_answers_are_tokenised_as_the_makers_do(loaded, task, prompt, answer):
    dialogue, tokenizer = Dialogue.for_task(scene(loaded, target="owl"), task), loaded[2].tokenizer
    wanted = tokenizer(answer).input_ids
    assert dialogue.prompts[dialogue.real].tolist() == tokenizer(prompt).input_ids
    assert dialogue.said[0, : len(wanted)].tolist() == [tokenizer.eos_token_id, *wanted[:-1]]
    assert dialogue.lowest[dialogue.counted].tolist() == wanted[1:]


def test_the_wanted_detections_keep_the_bystanders_in_alphabetical_order(loaded):
    away, other = "<loc_1><loc_2><loc_30><loc_40>", "<loc_900><loc_5><loc_999><loc_70>"
    detected = f"</s><s>animal{BOX}cat{BOX}{other}lamp{away}{other}owl{away}vase{other}</s>"
    dialogue = Dialogue.for_task(scene(loaded, detected, target="owl"), "od")
    assert loaded[1].decode(dialogue.lowest[dialogue.counted]) == f"lamp{away}{other}owl{BOX}vase{other}</s>"
    crowded = Dialogue.for_task(scene(loaded, "ant" + away * 40, target="owl"), "od")
    assert 118 < crowded.counted.sum() <= 126


@pytest.mark.parametrize("precision", ["float32", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_greedy_decoding_says_what_transformers_does(loaded, tiny_florence2, precision):
    (port, _), original = load_model(tiny_florence2, precision=precision, language=True), loaded[2]
    image, model = resize(PHOTO, port.size, port.size), original.model
    prompt = original.tokenizer(florence2_text.DETECT).input_ids
    ours = programs.say(
        port, image, np.array(prompt), np.array([2, 0] + [2] * 38), model.config.image_token_id
    ).tolist()
    said = [2, 0]
    while said[-1] != 2 and len(said) < 40:
        logits = language_logits(
            original, torch.from_numpy(image / np.float32(255)).permute(2, 0, 1)[None], prompt, said
        )
        logits[-1, 0] -= 1e4 * (len(said) > 3)
        said.append(logits[-1].argmax().item())
    assert len(said) > 5
    assert ours == said + [2] * (40 - len(said))


@given(x=st.floats(0, 60), y=st.floats(0, 40), width=st.floats(5, 30), height=st.floats(5, 20), data=st.data())
def test_any_allowed_locations_find_the_box(loaded, x, y, width, height, data):
    one = scene(loaded, box=(x, y, width, height))
    dialogue = Dialogue.for_success(one)
    ranges = zip(dialogue.lowest[3][dialogue.counted[3]], dialogue.highest[3][dialogue.counted[3]], strict=True)
    raw = loaded[2].tokenizer.decode([data.draw(st.sampled_from([int(low), int(high)])) for low, high in ranges])
    (found,) = florence2_text.parse_boxes(raw, 90, 60).detections
    assert found.label == "dog"
    assert iou(found.box, one.sample.box.corners) >= 0.6


def worst_margin(loaded, changes=(), detected="</s><s></s>"):
    """The model says every wanted token and nothing for the source's query, but for (row, place, token, logit)."""
    dialogue = Dialogue.for_success(scene(loaded, detected))
    logits = 20 * np.eye(dialogue.words, dtype=np.float32)[np.roll(dialogue.said, -1, axis=1)]
    logits[4, detected.count("<s>"), dialogue.end] = 40
    for row, place, token, logit in changes:
        logits[row, place, loaded[1].special(token)] = logit
    model = types.SimpleNamespace(logits=lambda *_: logits)
    return min(cases.min() for cases in dialogue.margins(View(model, None, None), 0))


SPEAKS = (4, 1, "</s>", 0)  # "Locate cat" gets the cat's box. Each letter is a token, so locations begin at place 4.


@pytest.mark.parametrize(
    ("changes", "holds"),
    [
        ([], True),
        ([SPEAKS], False),
        ([(4, 1, "</s>", 21)], False),
        ([SPEAKS, (4, 5, "<loc_900>", 30)], True),
        ([SPEAKS, (4, 5, "<loc_200>", 30)], False),
        ([SPEAKS, (4, 1, "d", 30)], False),
        ([SPEAKS, (4, 4, "<poly>", 30), (4, 5, "<loc_900>", 30)], False),
        ([(0, 1, "<s>", 30)], False),
        ([(3, 4, "<loc_230>", 30)], True),
        ([(3, 4, "<loc_0>", 22), *((3, 4, f"<loc_{n}>", 20) for n in range(200, 260))], False),
    ],
)
def test_margins_hold_only_for_answers_that_the_strict_rules_accept(loaded, changes, holds):
    assert (worst_margin(loaded, changes) > 0) == holds


def test_a_model_that_repeats_its_start_token_is_followed(loaded):
    assert worst_margin(loaded, [(0, 3, "<s>", 30)], "</s><s><s><s></s>") > 0
    assert worst_margin(loaded, [(0, 2, "<s>", 30)], "</s><s><s></s>") < 0


def test_a_caption_past_the_models_positions_is_refused(loaded):
    with pytest.raises(InputError, match="too long"):
        Dialogue.for_task(scene(loaded, target_caption="dog " * 100), "ic")
