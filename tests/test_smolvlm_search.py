"""Searching a chat model: its margins against the rules, whole searches, and `--longest-edge`."""

import json
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from coevo_jax import attack, load_model
from coevo_jax.errors import InputError
from coevo_jax.evaluate import evaluate_run
from coevo_jax.models.goal import View
from coevo_jax.models.scene import Scene
from coevo_jax.models.smolvlm.margins import Conversations
from coevo_jax.models.smolvlm.prompts import NO_TOKEN
from coevo_jax.models.smolvlm.reading import Reader, Subject, places
from coevo_jax.models.smolvlm.reference import make_judge
from coevo_jax.objectives import Joint
from coevo_jax.scoring.rules import score
from coevo_jax.settings import Settings
from tests import tiny
from tests.searches import PHOTO, Executor, change_of, outside, sample


@pytest.fixture(scope="module")
def loaded(tiny_smolvlm):
    return load_model(tiny_smolvlm, language=True)


def padded(tokenizer, *texts):
    rows = [tokenizer.text(text) for text in texts]
    return np.array([row + [NO_TOKEN] * (128 - len(row)) for row in rows], np.int32)


def scripted(tokenizer, texts, closest=1.0, **fields):
    """The fitness and the loss's gradient for a model that gives these answers, each token winning by 2."""
    goal = Conversations.for_success(Scene(sample(**fields), 9, 9, "", 16, tokenizer, *[None] * 3, [np.zeros((4, 4))]))
    answers = padded(tokenizer, *texts)

    def loss(logits):
        def logits_after(words, cache, fed):
            firsts = np.searchsorted(places(len(texts))[0], fed.rows)
            return logits[firsts + fed.positions - jnp.asarray(goal.prompts.last.positions)[fed.rows]]

        llama = types.SimpleNamespace(read=lambda *_: None, generate=lambda *_: (answers, closest), logits=logits_after)
        view = View(types.SimpleNamespace(llama=llama, words=None), None, None)
        return Joint()(view, goal), Joint().fitness(view, goal)

    logits = 2 * jax.nn.one_hot(answers[places(len(texts))], len(tokenizer.vocabulary))
    gradient, fitness = jax.jit(jax.grad(loss, has_aux=True))(logits)
    return float(fitness), np.asarray(gradient)


@pytest.mark.parametrize(
    ("texts", "fields", "passes"),
    [
        ((" the dog", " in the image is a dog", " No", " Yes"), {}, True),
        ((" a PUPPY", " dogs", " no", " yes, a dog"), {}, True),
        ((" the dog", " a dog, a KITTEN", " No", " Yes"), {}, False),
        ((" a hot dog", " the dog", " No", " Yes"), {}, False),
        ((" the dog", " the dog", " Nothing", " Yes"), {}, False),
        ((" the image", " a dog", " No"), {"goal": "vanish", "target": ""}, True),
        (("", " a dog", " No"), {"goal": "other", "target": ""}, False),
    ],
)
def test_the_margins_hold_just_where_the_rules_do(loaded, texts, fields, passes):
    assert (scripted(loaded[1], texts, **fields)[0] > 0) == passes


def test_the_margins_are_in_logits_and_a_tie_is_no_success(loaded):
    texts = " the dog", " a dog", " No", " Yes"
    assert scripted(loaded[1], texts)[0] == pytest.approx(2, abs=0.02)
    assert scripted(loaded[1], texts, closest=1e-5)[0] <= 0


def test_the_gradient_lowers_the_source_where_it_is_said_and_raises_the_target_anywhere(loaded):
    tokenizer = loaded[1]
    (cat,), (dog,) = tokenizer.text(" cat"), tokenizer.text(" dog")
    fitness, gradient = scripted(tokenizer, (" the cat in the image", " a dog", " No", " Yes"))
    assert fitness == pytest.approx(-2, abs=0.02)
    assert gradient[:, cat].argmax() == 1 and gradient[1, cat] > 0.5
    assert (gradient[:5, dog] < 0).all() and gradient[:, dog].argmin() == 1


@pytest.mark.parametrize("place", [31, 32, 100])
def test_a_name_counts_however_late_it_is_said(loaded, place):
    tokenizer = loaded[1]
    (cat,) = tokenizer.text(" cat")
    fitness, gradient = scripted(tokenizer, (" dog", " dog" * place + " cat", " No", " Yes"))
    assert fitness == pytest.approx(-2, abs=0.02)
    assert gradient[:, cat].argmax() == 128 + place


def test_a_name_that_is_begun_is_to_be_finished(loaded):
    tokenizer, subject = loaded[1], Subject("cat", "short dog", "target").as_array()
    (short,), (dog,) = tokenizer.text(" short"), tokenizer.text(" dog")
    reading = Reader(tokenizer).read(subject, padded(tokenizer, " the short image", " the short dog", " No", " Yes"))
    assert dog in reading.wanted[2] and short not in reading.wanted[:3]
    assert reading.first[128:131].tolist() == [128, 129, 129]
    assert reading.passes.tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("texts", "row", "may"),
    [
        ((" the image", "", " No", " Yes"), 0, True),
        ((" the image", "", " Yes", " Yes"), 0, False),
        ((" the cat", "", " No", " Yes"), 0, True),  # It may be the beginning of "cat food".
        ((" the cat in the short image", "", " No", " Yes"), 0, False),
        ((" the image", " the", " No", " Yes"), 1, False),
        ((" the dog", " the", " No", " Yes"), 1, True),
    ],
)
def test_an_answer_is_cut_short_only_once_a_task_has_failed(loaded, texts, row, may):
    subject = Subject("cat", "dog", "target").as_array()
    assert Reader(loaded[1]).may_pass(subject, padded(loaded[1], *texts), row) == may


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"recompute": "box"}, {"precision": "bfloat16", "longest_edge": 32}, {"goal": "other"}],
    ids=["whole", "local", "bfloat16", "other"],
)
def test_a_search_that_stops_is_one_that_the_judge_passes(tiny_smolvlm, options):
    settings = Settings(**{"method": "joint", "epsilon": "64/255", "steps": 60, "longest_edge": 96} | options).checked()
    (model, tokenizer), (exact, _) = (
        load_model(tiny_smolvlm, precision=precision, language=True, longest_edge=settings.longest_edge)
        for precision in (options.get("precision", "float32"), "float32")
    )
    executor, reference = (
        Executor(model, tokenizer, settings, jax.devices()[:1], exact=exact),
        tiny.reference(tiny_smolvlm),
    )
    reference.set_longest_edge(settings.longest_edge)
    judge, outcomes = make_judge(reference), []
    for source, target in (("cat", "dog"), ("dog", "cat")):
        fields = {"goal": "other", "target": ""} if "goal" in options else {"target": target}
        one = sample((0, 0, 55, 60), source=source, **fields)
        image, log = executor.search(one, PHOTO)
        passed = all(score(judge.answer(image, one.question(90, 60)), one, "strict", clean=False).values())
        assert passed == (log.fitness > 0)
        outcomes.append(passed and log.clean_fitness < 0)
    assert any(outcomes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"method": "coevo", "population": 3, "recompute": "box"},
        {"method": "coevo-lora", "population": 3},
        {"method": "craft", "protocol": "crossvlad"},
        {"method": "mf-it"},
        {"method": "mf-ii"},
        {"method": "mix-attack"},
        {"method": "tlm-ic"},
    ],
    ids=lambda options: options["method"],
)
def test_the_other_methods_gain(loaded, options):
    executor = Executor(*loaded, Settings(steps=4, **options).checked(), jax.devices()[:1])
    one = sample((5, 4, 45, 42), target_image=sample().image)
    image, log = executor.search(one, 255 - PHOTO)
    assert log.fitness > log.clean_fitness
    if options["method"].startswith("coevo"):
        assert log.fitness == pytest.approx(log.curve[-1], abs=0.01)
        assert not outside(change_of(image, 255 - PHOTO), one.box).any()


def test_a_batch_holds_the_language_model_once(loaded):
    port, tokenizer = loaded
    goal = Conversations.for_success(Scene(sample(), 9, 9, "", 16, tokenizer, *[None] * 3, [np.zeros((4, 4))]))
    gradient = jax.grad(lambda hidden, port: Joint()(View(port, hidden, None), goal))
    traced = jax.make_jaxpr(jax.vmap(gradient, (0, None)))(jnp.zeros((7, 16, port.words.shape[1])), port)
    shape = ",".join(map(str, port.llama.layers.down.kernel.shape))
    assert f"[{shape}]" in str(traced) and f"[7,{shape}]" not in str(traced)


@pytest.mark.slow
def test_samples_share_a_batch_as_on_an_accelerator(tiny_smolvlm):
    loaded = load_model(tiny_smolvlm, language=True, longest_edge=32)
    settings = Settings(method="joint", epsilon="64/255", steps=2, chunk=2).checked()
    together, alone = (Executor(*loaded, settings, jax.devices()[:1], samples=count) for count in (2, 1))
    assert together.program(together.prepare(sample(), PHOTO)).batch_size == 2
    logs = [executor.search(sample(), PHOTO)[1] for executor in (together, alone)]
    assert logs[0].clean_fitness == pytest.approx(logs[1].clean_fitness, abs=1e-3)
    assert logs[0].fitness > logs[0].clean_fitness


@pytest.mark.slow
def test_a_defence_reaches_every_tile(loaded):
    settings = Settings(method="pgd-box", steps=4, recompute="all").checked()
    executor = Executor(*loaded, settings, jax.devices()[:1], defence="jpeg:75")
    _, log = executor.search(sample((5, 4, 20, 18)), PHOTO)
    assert log.fitness > log.clean_fitness
    assert log.fitness == pytest.approx(log.curve[-1], abs=1e-3)


@pytest.mark.slow
@pytest.mark.ci
def test_the_longest_edge_serves_search_and_judge_and_stays_with_the_run(tiny_smolvlm, tiny_owlvit, tmp_path):
    def run(out, **settings):
        settings = {"model": tiny_smolvlm, "method": "joint", "epsilon": "64/255", "steps": 60} | settings
        return attack(PHOTO, (5, 4, 70, 50), "cat", "dog", out=tmp_path / out, quiet=True, **settings)

    first = run("run", longest_edge=32, judges="none")
    evaluate_run(tmp_path / "run", quiet=True)
    stored, verdict = json.loads((tmp_path / "run" / "run.json").read_text()), first.record.verdicts["tiny-smolvlm"]
    assert stored["settings"]["longest_edge"] == stored["judges"]["tiny-smolvlm"]["longest_edge"] == 32
    one_tile = make_judge(tiny.reference(tiny.smolvlm(tmp_path / "one-tile", longest_edge=32)))
    question = first.record.sample.question(90, 60)
    assert verdict.changed == one_tile.answer(first.image, question)
    assert verdict.changed != make_judge(tiny.reference(tiny_smolvlm)).answer(first.image, question)
    assert first.record.search.fitness > 0
    assert all(score(verdict.changed, first.record.sample, "strict", clean=False).values())

    with pytest.raises(InputError, match="holds another run"):
        run("run", longest_edge=64)
    with pytest.raises(InputError, match="has --longest-edge 32"):
        evaluate_run(tmp_path / "run", longest_edge=64)
    with pytest.raises(InputError, match="cuts images into tiles"):
        run("other", model=tiny_owlvit, longest_edge=32)
    with pytest.raises(InputError, match="from 16 to 4,096"):
        evaluate_run(tmp_path / "run", longest_edge=0)
