"""The joint loss, stopping early, batches of samples and the smallest budget, on the tiny OWL-ViT."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coevo_jax.data.images import resize
from coevo_jax.engine import programs, scheduler
from coevo_jax.engine.problem import make_problem
from coevo_jax.engine.protocols import Crossvlad, Pixels, apply_change
from coevo_jax.engine.sample_search import search_sample
from coevo_jax.models.owlvit.judge import OwlVitJudge, read_answers
from coevo_jax.models.owlvit.margins import Queries
from coevo_jax.models.preprocessing import Region, Stretch
from coevo_jax.objectives import Joint, Scene, View
from coevo_jax.scoring.rules import score
from coevo_jax.search import Batching, Bounds, LevelStep, Minimise, Population, SignStep, Strategy, search
from tests import tiny
from tests.searches import PHOTO, change_of, even_grid, outside, sample

TARGETS = ["parking meter", "motorcycle", "sheep", "bear"]
SAMPLES = [sample((5 + 3 * n, 4 + n, 42, 36), str(n), target=name) for n, name in enumerate(TARGETS)]


def scene(one):
    return Scene(one, 90, 60, "owlvit", 64, None, lambda name: np.zeros(1), None, None)


@jax.jit
def fitness_of_heads(logits, boxes, queries):
    heads = types.SimpleNamespace(logits=lambda *_: logits, boxes=lambda _: boxes)
    return Joint().fitness(View(heads, None, None), queries)


def made_up_heads(seed, one):
    """A few tokens with boxes near the region, which score for the two names, a synonym and a bystander."""
    random, names = np.random.default_rng(seed), scene(one).categories
    scores = {
        name: random.normal(mean, 1.5, 4)
        for name, mean in ((one.source, -4), (one.target, -1), ("tv", -3), ("bus", -3))
    }
    logits = np.stack([scores.get(name, np.full(4, -9.0)) for name in names], axis=1).astype(np.float32)
    return logits, (scene(one).region + random.normal(0, 0.07, (4, 4))).astype(np.float32)


@settings(max_examples=10)
@given(seed=st.integers(0, 2**20), target=st.sampled_from(["dog", "television"]))
def test_a_fitness_above_zero_means_that_the_strict_rules_pass(seed, target):
    one, outcomes = sample(target=target), []
    queries = Queries.for_success(scene(one))
    for number in range(60):
        logits, boxes = made_up_heads(seed + number, one)
        answers = read_answers(
            1 / (1 + np.exp(-logits)), boxes * ([90, 60] * 2), scene(one).categories, scene(one).question
        )
        outcomes.append(
            (fitness_of_heads(logits, boxes, queries) > 0, all(score(answers, one, "strict", clean=False).values()))
        )
    held, passed = np.array(outcomes).T
    assert not (held & ~passed).any()
    assert held.sum() >= 0.7 * passed.sum() > 0


@pytest.mark.parametrize("protocol", [Pixels(8 / 255, ()), Crossvlad(0.1, (0.2, 0.2, 0.3))])
@pytest.mark.parametrize("size", [(90, 60), (40, 50), (64, 200)])
def test_the_search_sees_the_bytes_that_the_makers_resize_makes_of_the_saved_image(executor, protocol, size):
    one = executor(method="joint")
    frame = protocol.frame(resize(PHOTO, *size), sample((7, 9, 30, 33)).box, 64, even_grid(8))
    problem = make_problem(frame, frame.edges, protocol, one.model, one.method)
    bounds = problem.bounds()
    delta = np.asarray(bounds.project(np.random.default_rng(0).normal(0, 0.02, bounds.radius.shape).astype(np.float32)))
    saved = resize(apply_change(protocol, frame.image, frame.edges, delta), 64, 64)
    difference = change_of(np.rint(problem.preprocessor(delta, None) * 255), saved)
    assert difference.max() <= 1
    assert difference.mean() < 0.005  # Pillow's weights have 22 bits, so a near tie may fall the other way.


@settings(max_examples=5)
@given(seed=st.integers(0, 2**20), level=st.sampled_from([1, 2]))
def test_a_faint_changes_gradient_is_each_pixels_slope_through_pillows_roundings(seed, level):
    random, image = np.random.default_rng(seed), resize(PHOTO, 50, 40).clip(4, 251)
    stretch = Stretch.of(Region(image, (7, 9, 30, 33), (0, 0), True, faint=True), 64, rounded=True)
    levels, cotangent = random.integers(-level, level + 1, (24, 23, 3)), random.normal(size=(64, 64, 3))

    def worth(place, value):
        changed = image.astype(int)
        changed[9:33, 7:30] += levels
        changed[9:33, 7:30][place] += value - levels[place]
        return (resize(changed.astype(np.uint8), 64, 64) * cotangent).sum()

    gradient = pulled_back(stretch, levels / 255, cotangent)
    places = list(zip(*(random.integers(0, side, 30) for side in levels.shape), strict=True))
    centres = levels - np.sign(levels)
    slopes = [(worth(place, centres[place] + 1) - worth(place, centres[place] - 1)) / 2 for place in places]
    # Pillow's weights have 22 bits, so a near tie may fall the other way.
    assert np.isclose([gradient[place] for place in places], slopes, atol=1e-4).sum() >= 28


@jax.jit
def pulled_back(stretch, delta, cotangent):
    return jax.grad(lambda delta: (stretch(delta, None) * cotangent).sum())(delta)


@pytest.mark.parametrize(("size", "level"), [((50, 40), 0), ((50, 40), 3), ((90, 60), 1)])
def test_other_changes_and_shrunk_images_get_the_smooth_gradient(size, level):
    region = Region(resize(PHOTO, *size).clip(40, 215), (7, 9, 30, 33), (0, 0), True, faint=True)
    inputs = np.full((24, 23, 3), level / 255), np.random.default_rng(0).normal(size=(64, 64, 3))
    rounded, smooth = (pulled_back(Stretch.of(region, 64, rounded=flag), *inputs) for flag in (True, False))
    np.testing.assert_allclose(rounded, smooth, atol=1e-5)


def test_a_tenth_of_a_level_moves_a_tenth_of_the_pixels_and_whole_levels_stay(executor):
    one, protocol = executor(method="joint"), Pixels(1 / 255, ())
    frame = protocol.frame(PHOTO, sample((7, 9, 30, 33)).box, 64, even_grid(8))
    problem = make_problem(frame, frame.edges, protocol, one.model, one.method)
    for level in (-1, -0.9, 0, 0.1, 1):
        saved = 255 * programs.as_saved(problem, np.full(problem.patch.shape, level / 255, np.float32))
        assert set(np.unique(saved.round(3))) == {np.floor(level), np.ceil(level)}
        assert saved.mean() == pytest.approx(level, abs=0.02)


def test_each_condition_pulls_by_its_shortfall_and_far_past_success_the_gradient_is_finite():
    def pulls(*margins):
        goal = lambda values: types.SimpleNamespace(margins=lambda *_: list(values[:, None, None]))  # noqa: E731
        return -jax.grad(lambda values: Joint(aim=0)(None, goal(values)))(np.float32(margins))

    hard, easy, held = pulls(-6, -2, 3)
    assert hard / easy == pytest.approx(3, rel=0.01)
    assert 0 <= held < 1e-6
    assert pulls(12, 13, 1e4)[0] > 0
    assert np.isfinite(pulls(1e4, 1e4)).all()


@pytest.mark.parametrize(
    ("loss", "margin", "given_up"),
    [
        (Joint(), lambda step: -2.0, True),
        (Joint(), lambda step: -4 + step / 8, False),
        (Joint(), lambda step: -0.5, False),
        (Joint(), lambda step: -2.0 if step == 20 else -0.5, False),
        (Joint(patience=0), lambda step: -2.0, False),
    ],
    ids=["stalled", "improving", "near success", "one bad step", "no patience"],
)
def test_an_anchor_is_given_up_once_it_has_stalled_far_from_success(loss, margin, given_up):
    model, favoured = types.SimpleNamespace(grid=2), []
    state = loss.init(None, model, None)
    for step in range(23):
        pulls, for_state = anchor_gradients(np.float32([margin(step), -7, -9]), state, loss)
        favoured.append(int(pulls.argmin()))
        state = loss.update(state, for_state)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))  # Random draws multiply it by 0.
    assert favoured == [0] * 21 + [int(given_up)] * 2


def test_half_steps_find_a_success_that_whole_steps_zigzag_across():
    def best(near):
        strategy = Strategy(1, SignStep(0.8, momentum=0.0, final=1.0), None, 0.0, near)
        narrow = Minimise(lambda delta: jnp.abs(delta - 0.2).sum() - 0.05)
        return search(jax.random.key(0), narrow, Bounds.around(np.float32([0.5]), 0.5), strategy, steps=4).fitness

    assert best(0.0) < 0 < best(0.25)


@pytest.mark.parametrize(
    ("budget", "first", "levels"),
    [(1, 3, [1, 0.3, 0.06]), (8, 3, [3, 0.5, 0.108]), (40, 3, [4, 2, 0.4]), (2, 0.25, [0.25, 0.125, 0.025])],
)
def test_level_steps_shrink_to_a_floor_that_falls_to_nothing(budget, first, levels):
    rule, bounds, zero = LevelStep(100, first), Bounds.around(np.float32([0.5]), budget / 255), np.zeros(1)
    steps = [-255 * rule(Population(zero, zero), zero + 1, progress, bounds).delta[0] for progress in (0, 0.5, 0.9)]
    assert steps == pytest.approx(levels, rel=0.01)


def test_the_loss_falls_as_the_margins_rise():
    def loss(margin):
        return Joint()(None, types.SimpleNamespace(margins=lambda *_: [margin.reshape(1, 1)]))

    assert (np.diff(jax.vmap(loss)(np.linspace(-1, 1, 50, dtype=np.float32))) < 0).all()


@pytest.mark.parametrize(
    ("given", "secants"),
    [({"epsilon": "2/255"}, True), ({"epsilon": "3/255"}, False), ({"smallest_epsilon": True}, True)],
)
def test_only_a_search_that_can_end_faint_carries_the_secants(executor, given, secants):
    prepared = executor(method="joint", **given).prepare(SAMPLES[0], resize(PHOTO, 60, 50))
    assert prepared.inputs.problem.preprocessor.secants == secants


@jax.jit
def anchor_gradients(margins, state, loss):
    def of(margins, state):
        goal = types.SimpleNamespace(margins=lambda *_: [margins[:, None]])
        return loss._banning(state.bans)(None, goal)

    return jax.grad(of, argnums=(0, 1))(margins, state)


@pytest.fixture(scope="module")
def joint(executor):
    return executor(method="joint", passes=135)


@pytest.fixture(scope="module")
def alone(joint):
    return [joint.search(one, PHOTO) for one in SAMPLES]


@pytest.fixture(scope="module")
def passes_judge(tiny_owlvit):
    judge = OwlVitJudge(tiny.reference(tiny_owlvit))
    return lambda one, image: all(score(judge.answer(image, scene(one).question), one, "strict", clean=False).values())


def test_it_stops_once_the_judge_agrees_and_counts_every_pass(alone, passes_judge):
    held = [(one, *result) for one, result in zip(SAMPLES, alone, strict=True) if result[1].attempts[0].held]
    assert len(held) >= 3
    for one, changed, log in held:
        assert not passes_judge(one, PHOTO)
        assert passes_judge(one, changed)
        assert not outside(change_of(changed, PHOTO), one.box).any()
        # Two passes for each step, one that finds the margins holding, and the check.
        assert log.passes == 2 * len(log.curve) + 2 < 135
        assert log.clean_fitness < 0 < log.fitness


def test_a_check_that_fails_is_counted_and_the_search_goes_on(joint, alone, monkeypatch):
    def doubting(one, original):
        job = prepare(one, original)
        return dataclasses.replace(job, fitness_of=lambda image: checks.append(1) or job.fitness_of(image) - doubt)

    prepare, checks, doubt = joint.prepare, [], alone[1][1].fitness + 0.01
    monkeypatch.setattr(joint, "prepare", doubting)
    _, log = joint.search(SAMPLES[1], PHOTO)
    assert len(checks) == 2
    assert log.attempts[0].held
    assert log.passes == 2 * len(log.curve) + 2 > alone[1][1].passes


def test_a_search_that_fails_keeps_to_its_passes(executor):
    changed, log = executor(method="joint", epsilon="1/255", passes=21).search(SAMPLES[1], PHOTO)
    assert (log.passes, log.attempts[0].held) == (20, False)
    assert change_of(changed, PHOTO).max() == 1


def test_under_bfloat16_the_float32_port_decides(executor, joint):
    changed, log = executor("bfloat16", method="joint", passes=135).search(SAMPLES[1], PHOTO)
    assert log.fitness == joint.prepare(SAMPLES[1], PHOTO).fitness_of(changed) > 0


def test_finished_samples_give_up_their_lanes_and_company_changes_nothing(executor, monkeypatch):
    def searches(samples, results):
        for one in samples:
            yield (lambda one=one: results.update({one.id: (yield from search_sample(batched, one, PHOTO))}))()

    batched, answer, sizes = executor(method="joint", passes=135, chunk=2, samples=4), scheduler.answer, []
    monkeypatch.setattr(
        scheduler, "answer", lambda executor, calls: sizes.append(len(calls)) or answer(executor, calls)
    )
    forwards, backwards = {}, {}
    scheduler.run_all(batched, searches(SAMPLES, forwards))
    assert len({len(log.curve) for _, log in forwards.values()}) > 1
    assert sizes == sorted(sizes, reverse=True) and sizes[0] == 2  # No lane idles while a sample waits.
    assert 2 * sum(sizes) + len(SAMPLES) == sum(log.passes for _, log in forwards.values())
    scheduler.run_all(batched, searches(SAMPLES[::-1], backwards))
    assert all(np.array_equal(forwards[id][0], backwards[id][0]) for id in forwards)


def test_lanes_share_one_copy_of_the_weights(joint):
    job = joint.prepare(SAMPLES[0], PHOTO)
    weights, layers = jax.tree.flatten(joint.model)
    text = programs.evolve.lower(
        [job.blank] * 7, weights, [job.inputs] * 7, layers=layers, batching=Batching(1), length=1
    ).as_text()
    kernel = "{}x{}xf32>".format(*joint.model.patches.linear.kernel.shape)
    assert f"tensor<{kernel}" in text
    assert f"tensor<7x{kernel}" not in text


def test_the_smallest_budget_holds_and_one_level_less_was_tried_in_vain(executor, passes_judge):
    changed, log = executor(method="joint", passes=135, smallest_epsilon=True).search(SAMPLES[1], PHOTO)
    assert change_of(changed, PHOTO).max() == log.smallest_levels < 32
    assert passes_judge(SAMPLES[1], changed)
    assert max(attempt.levels for attempt in log.attempts if not attempt.held) == log.smallest_levels - 1
    assert log.passes == sum(attempt.passes for attempt in log.attempts)
