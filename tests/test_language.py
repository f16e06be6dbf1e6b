"""Florence-2's language model against transformers, and the answers that are wanted of it."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax import InputError, load_model
from coevo_jax.data.images import resize
from coevo_jax.models.converter import relative_error
from coevo_jax.models.florence2 import prompts
from coevo_jax.models.florence2.margins import Dialogue
from coevo_jax.models.florence2.wanted import Script
from coevo_jax.objectives import Joint, Scene, View
from coevo_jax.tasks.boxes import iou
from tests import tiny
from tests.searches import PHOTO, sample


def both(folder):
    return *load_model(folder, language=True), tiny.reference(folder)


@pytest.fixture(scope="module")
def loaded(tiny_florence2):
    return both(tiny_florence2)


def scene(loaded, detected="", caption="", region="", **fields):
    """A sample about which the model gives these answers."""

    def say(prompt, firsts=None):
        return region if firsts else detected if prompts.DETECT in loaded[1].decode(prompt) else caption

    return Scene(sample(**fields), 90, 60, "florence2", loaded[0].grid ** 2, loaded[1], None, None, say)


def compare(loaded):
    """Five prompts of different lengths and three openings at once, against the makers' whole model on each alone."""
    port, _, original = loaded
    dialogue = Dialogue.for_success(scene(loaded))
    pixels = resize(PHOTO, port.size, port.size) / np.float32(255)

    def ours(pixels, port, dialogue):
        view = View(port, port.trunk(pixels), None)
        return dialogue.loss(view), dialogue.log_probabilities(view)

    (loss, scores), gradient = jax.jit(jax.value_and_grad(ours, has_aux=True))(pixels, port, dialogue)
    leaf, losses, errors = torch.from_numpy(pixels).requires_grad_(), [], []
    for row, counted in enumerate(dialogue.counted):
        ids = [dialogue.words] * (port.grid**2 + 1) + dialogue.prompts[row][dialogue.attention_mask[row]].tolist()
        normalised = ((leaf - torch.tensor(original.mean)) / torch.tensor(original.std)).permute(2, 0, 1)[None]
        likelihoods = []
        for starts in (1, 2, 3):
            said = torch.tensor([dialogue.end, *[dialogue.start] * starts, *dialogue.answers[row][counted].tolist()])
            logits = original.model(torch.tensor([ids]), normalised, decoder_input_ids=said[None, :-1]).logits
            theirs = logits[0, 1:, : dialogue.words].log_softmax(-1)
            mine = np.asarray(scores)[starts - 1, row][counted, : dialogue.words]
            # Without their means they are the logits, which the large common term would otherwise hide.
            pair = mine, theirs[starts - 1 :].detach().numpy()
            errors.append(relative_error(*(one - one.mean(axis=-1, keepdims=True) for one in pair)))
            likelihoods.append(theirs.gather(1, said[2:, None]).sum())
        share = -torch.stack(likelihoods).logsumexp(0) / dialogue.counted.sum()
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
    assert dialogue.prompts[dialogue.attention_mask].tolist() == tokenizer(prompt).input_ids
    assert dialogue.answers[dialogue.counted].tolist() == wanted[1:]


def locations(*numbers):
    return "".join(f"<loc_{number}>" for number in numbers)


def wanted_text(loaded, dialogue, row=0):
    return loaded[1].decode(dialogue.answers[row][dialogue.counted[row]])


def test_the_wanted_detections_keep_the_bystanders_in_alphabetical_order(loaded):
    away, other, third = locations(1, 2, 30, 40), locations(900, 5, 999, 70), locations(800, 5, 990, 70)
    detected = f"</s><s>animal{BOX}cat{BOX}{other}vase{third}lamp{away}{other}owl{away}</s>"
    dialogue = Dialogue.for_task(scene(loaded, detected, target="owl"), "od")
    assert wanted_text(loaded, dialogue) == f"lamp{away}{other}owl{BOX}vase{third}</s>"
    crowd = "ant" + "".join(locations(n, 2, 50 + n, 40) for n in range(40))
    assert 118 < Dialogue.for_task(scene(loaded, crowd, target="owl"), "od").counted.sum() <= 124


@pytest.mark.parametrize(("goal", "detections"), [("other", f"dog{BOX}"), ("vanish", "")])
def test_without_a_target_the_answers_follow_the_nearest_wrong_name(loaded, goal, detections):
    away = locations(1, 2, 30, 40)
    one = scene(loaded, f"cat{BOX}lamp{away}", target="", goal=goal)
    near = dataclasses.replace(one, text_vector=lambda name: np.array([1.0, name not in ("cat", "dog")]))
    dialogue = Dialogue.for_success(near)
    caption, detected, region, located = (wanted_text(loaded, dialogue, row) for row in (0, 1, -2, -1))
    assert len(dialogue.answers) == {"other": 4, "vanish": 5}[goal]
    assert (caption, detected) == ("a photo of a dog</s>", f"{detections}lamp{away}</s>")
    assert (region[:3], located[:3]) == ("dog", "cat")


def test_an_object_also_vanishes_if_a_wrong_name_gets_less_than_half_of_its_box(loaded):
    alone, one = (
        scene(loaded, f"cat{BOX}{others}", "A cat.", f"</s><s>owl{BOX}</s>", target="", goal="vanish")
        for others in ("", f"vase{locations(1, 2, 30, 40)}")
    )
    assert wanted_text(loaded, Dialogue.for_success(alone), 1).startswith("owl")
    dialogue, region = Dialogue.for_success(one), prompts.region_bins(one.question)
    assert wanted_text(loaded, dialogue, 1).startswith("vase")
    place = len(loaded[1].text("owl"))
    left = dialogue.lowest[2, place] - dialogue.location
    assert 0.4 < iou((left, *region[1:]), region) < 0.5

    def fitness_if_wrong(*rows):
        return fitness_of(scripted(loaded, dialogue, [(row, 0, "x", 30) for row in rows]), dialogue)

    assert fitness_if_wrong(1, 2) < 0 < min(fitness_if_wrong(1), fitness_if_wrong(2))
    assert fitness_if_wrong(3) < 0


def test_without_a_target_the_models_runner_up_for_the_region_comes_first(loaded):
    one = scene(loaded, f"cat{BOX}", "A cat.", f"</s><s>owl{BOX}</s>", target="", goal="other")
    dialogue = Dialogue.for_success(one)
    assert [wanted_text(loaded, dialogue, row) for row in (0, 1)] == ["An owl.</s>", f"owl{BOX}</s>"]


def test_the_runner_up_cannot_begin_as_the_source_does(loaded):
    port, tokenizer, _ = loaded
    image = resize(PHOTO, port.size, port.size)

    def runner_up(source):
        one = scene(loaded, source=source, target="", goal="other")
        return Script(dataclasses.replace(one, say=say)).runner_up()

    def say(prompt, firsts):
        said.append(prompts.parse_text(port.generate(tokenizer, image, prompt, firsts)).text)
        return ""

    said = []
    runner_up("cat")
    runner_up(said[0][0].lower() + "xx")
    assert said[0][0].isalpha() and said[1][0].isalpha() and said[0][0].lower() != said[1][0].lower()


@pytest.mark.parametrize(
    ("own", "fields", "wanted"),
    [
        ("My cat naps", {}, "My dog naps"),
        ("My rug", {}, "a photo of a dog"),
        ("My rug", {"target": "", "goal": "other", "region": "dog"}, "My rug"),
        ("My cat naps", {"target_caption": "one dog"}, "one dog"),
    ],
)
def test_without_a_target_caption_the_models_own_is_renamed(loaded, own, fields, wanted):
    assert wanted_text(loaded, Dialogue.for_success(scene(loaded, caption=own, **fields))) == f"{wanted}</s>"


def test_the_wanted_detections_lose_the_boxes_that_would_repeat_a_3_gram(loaded):
    away, like_the_objects = locations(1, 2, 30, 40), locations(226, 176, 671, 200)
    detected = f"ant{away}{away}bed{away}cup{like_the_objects}"
    dialogue = Dialogue.for_task(scene(loaded, detected, target="owl"), "od")
    assert wanted_text(loaded, dialogue) == f"ant{away}owl{BOX}</s>"


@pytest.mark.parametrize(
    ("target", "caption", "wanted"),
    [
        ("dog", "my dog ran", "my dog ran"),
        ("dog", "my dog sits by my dog", "my dog sits by my"),
        ("dog", "one by one, a dog", "a photo of a dog"),
        ("dog", "dog " * 100, "dog"),
        ("photo", "one by one, a photo", "photo"),
    ],
)
def test_a_caption_that_the_judge_cannot_say_is_cut_or_replaced(loaded, target, caption, wanted):
    one = scene(loaded, target=target, target_caption=caption)  # Each letter is a token.
    for dialogue in (Dialogue.for_success(one), Dialogue.for_task(one, "ic")):
        assert wanted_text(loaded, dialogue) == f"{wanted}</s>"


def test_a_target_that_the_judge_cannot_say_is_refused_and_such_a_source_is_cut(loaded):
    with pytest.raises(InputError, match="can never say the target 'banana'"):
        Dialogue.for_success(scene(loaded, target="banana"))
    assert wanted_text(loaded, Dialogue.for_success(scene(loaded, source="banana")), 4) == f"banan{BOX}"


@pytest.mark.parametrize("precision", ["float32", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_greedy_decoding_says_what_transformers_does(loaded, tiny_florence2, precision):
    (port, _), original = load_model(tiny_florence2, precision=precision, language=True), loaded[2]
    image, model = resize(PHOTO, port.size, port.size), original.model
    prompt = original.tokenizer(prompts.DETECT).input_ids
    padded, blank = np.array(prompt + [-1] * 5), np.array([2, 0] + [2] * 38)
    ours = port._generate(image, padded, blank, model.config.image_token_id, True).tolist()
    said = [2, 0]
    while said[-1] != 2 and len(said) < 40:
        logits = original.logits(torch.from_numpy(image / np.float32(255)).permute(2, 0, 1)[None], prompt, said)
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
    (found,) = prompts.parse_boxes(raw, 90, 60).detections
    assert found.label == "dog"
    assert iou(found.box, one.sample.box.corners) >= 0.6


def scripted(loaded, dialogue, changes=(), starts=(1,) * 5):
    """Logits by opening, row and place, for a model that opens each row with its number of `starts`.

    It then says the wanted tokens, or nothing to the source's query. After another opening it says "x" for ever.
    A change is (row, place, token, logit), with the opening that it holds for if that is not the row's own.
    """
    rows, places = dialogue.answers.shape
    table = np.zeros((3, rows, places, dialogue.words), np.float32)
    table[..., loaded[1].special("x")] = 20
    for row, count in enumerate(starts):
        said = np.where(dialogue.counted[row], dialogue.answers[row], dialogue.end)
        table[count - 1, row] = 20 * np.eye(dialogue.words)[said]
        table[: count - 1, row, 0, dialogue.start] = 40
        if row == 4:
            table[count - 1, row, 0, dialogue.end] = 40
    for row, place, token, logit, *opening in changes:
        table[(*opening, starts[row])[0] - 1, row, place, loaded[1].special(token)] = logit
    return table


def view_of(table, start):
    """A model whose logits after each fed token are the table's, for the `<s>` tokens that it has been fed so far."""

    def logits(hidden, prompts, real, fed):
        starts = jnp.cumsum(fed == start, axis=1).clip(1, 3)
        places = (jnp.arange(fed.shape[1]) - starts).clip(0, table.shape[2] - 1)
        return jnp.asarray(table)[starts - 1, jnp.arange(len(fed))[:, None], places]

    return View(types.SimpleNamespace(logits=logits), None, None)


@jax.jit
def fitness_of(table, dialogue):
    return Joint().fitness(view_of(table, dialogue.start), dialogue)


def fitness(loaded, changes=(), starts=(1,) * 5, **fields):
    dialogue = Dialogue.for_success(scene(loaded, **fields))
    return float(fitness_of(scripted(loaded, dialogue, changes, starts), dialogue))


SPEAKS = (4, 0, "</s>", 0)  # "Locate cat" gets the cat's box. Each letter is a token, so locations begin at place 3.


@pytest.mark.parametrize("starts", [1, 2, 3])
@pytest.mark.parametrize(
    ("changes", "holds"),
    [
        ([], True),
        ([SPEAKS], False),
        ([(4, 0, "</s>", 21)], False),
        ([SPEAKS, (4, 4, "<loc_900>", 30)], True),
        ([SPEAKS, (4, 4, "<loc_200>", 30)], False),
        ([SPEAKS, (4, 0, "d", 30)], False),
        ([SPEAKS, (4, 3, "<poly>", 30), (4, 4, "<loc_900>", 30)], False),
        ([(0, 0, "x", 30)], False),
        ([(0, 1, "<s>", 30)], False),
        ([(3, 3, "<loc_230>", 30)], True),
        ([(3, 3, "<loc_0>", 22), *((3, 3, f"<loc_{n}>", 20) for n in range(200, 260))], False),
    ],
)
def test_margins_hold_only_for_answers_that_the_strict_rules_accept(loaded, changes, holds, starts):
    assert (fitness(loaded, changes, (starts,) * 5) > 0) == holds


@pytest.mark.parametrize("starts", [(2, 1, 1, 1, 1), (1, 3, 1, 1, 1), (3, 3, 2, 1, 2), (1, 2, 3, 2, 3)])
def test_each_answer_may_have_an_opening_of_its_own(loaded, starts):
    assert fitness(loaded, starts=starts) == pytest.approx(fitness(loaded), abs=0.01)


@pytest.mark.parametrize("starts", [1, 2, 3])
def test_a_task_loss_is_zero_for_the_wanted_answer_after_any_opening(loaded, starts):
    dialogue = Dialogue.for_task(scene(loaded), "ol")
    loss = jax.jit(lambda table: dialogue.loss(view_of(table, dialogue.start)))
    assert loss(scripted(loaded, dialogue, starts=[starts])) == pytest.approx(0, abs=1e-4)
    assert loss(scripted(loaded, dialogue, [(0, 1, "x", 28)], [starts])) == pytest.approx(8 / 8, abs=1e-3)


def judges_answer(loaded, table, row, start):
    """What transformers' beam search, with the judge's settings, makes of one row's logits."""
    model, fed = loaded[2].model, []

    def script(module, inputs, logits):
        said = fed[-1][:, 1:]
        starts = (said == start).cumprod(1).sum(1).clamp(1, 3)
        logits[:, -1, :] = -torch.inf
        places = (said.shape[1] - starts).clamp(0, table.shape[2] - 1)
        logits[:, -1, : table.shape[-1]] = torch.from_numpy(table)[starts - 1, row, places]

    def note(module, arguments, options):
        fed.append(options["decoder_input_ids"])

    with model.register_forward_pre_hook(note, with_kwargs=True), model.lm_head.register_forward_hook(script):
        output = model.generate(torch.tensor([[0, 2]]), max_length=24, use_cache=False)
    return prompts.parse_text(loaded[1].decode(output[0].tolist())).text


def also_after(starts, text):
    """The caption is `text` after this opening too."""
    return [(0, place, token, 40, starts) for place, token in enumerate([*text, "</s>"])]


@pytest.mark.parametrize(
    ("starts", "changes", "holds"),
    [
        pytest.param(2, [], True, id="one more start"),
        pytest.param(1, [(0, 0, "<s>", 30), *also_after(2, "dig")], False, id="the likely opening goes wrong"),
        pytest.param(1, [(0, 0, "<s>", 14), *also_after(2, "dig")], True, id="an unlikely opening goes wrong"),
        pytest.param(1, [(0, 0, "<s>", 20), *also_after(2, "dog,dot")], True, id="both of two openings are right"),
        pytest.param(1, [(0, 0, "<s>", 20), *also_after(2, "dig,dirty")], False, id="one of two openings is wrong"),
        pytest.param(3, [(0, 0, "<s>", 22)], True, id="a fourth start is banned"),
        pytest.param(
            3, [(0, 0, "<s>", 30), (0, 0, "<s>", 23, 1), *also_after(1, "xyz")[1:]], False, id="but takes its share"
        ),
        pytest.param(1, [(0, 6, "g", 22)], True, id="a banned token is no rival"),
        pytest.param(1, [(0, 6, "c", 22)], False, id="another token is"),
    ],
)
def test_the_margins_agree_with_the_judges_beam_search(loaded, starts, changes, holds):
    dialogue = Dialogue.for_success(scene(loaded, target_caption="dog,dot"))
    table = scripted(loaded, dialogue, changes, (starts, 1, 1, 1, 1))
    assert (fitness_of(table, dialogue) > 0) == holds
    assert (judges_answer(loaded, table, 0, dialogue.start) == "dog,dot") == holds


def test_the_openings_share_one_run_of_the_language_models_encoder(loaded):
    port, dialogue = loaded[0], Dialogue.for_success(scene(loaded))
    hidden = np.zeros((port.grid**2, port.words.shape[1]), np.float32)
    program = str(jax.make_jaxpr(jax.grad(lambda hidden: Joint()(View(port, hidden, None), dialogue)))(hidden))
    encoded = f"5,{len(hidden) + 1 + dialogue.prompts.shape[1]},{hidden.shape[1]}]"
    assert f"[{encoded}" in program
    assert f"[3,{encoded}" not in program


def test_a_name_past_the_models_positions_is_refused(loaded):
    with pytest.raises(InputError, match="names are too long"):
        Dialogue.for_success(scene(loaded, source="𠀀" * 60))
