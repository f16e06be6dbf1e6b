import dataclasses
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coevo_jax.objectives import Alignment, Craft, Joint, Lora, Names, TaskLoss
from coevo_jax.search import (
    Ball,
    Batching,
    Bounds,
    De,
    LevelStep,
    Minimise,
    Objective,
    Operator,
    Population,
    Pso,
    Rcga,
    Scored,
    SignStep,
    Strategy,
    TextEvolution,
    advance,
    initial_state,
    pytree,
    search,
    similarity,
)
from tests import reference

SHAPE = (5, 6, 3)
KEY = jax.random.key(0)
step_by_step = jax.jit(advance, static_argnames="length")


def toy(seed, dtype=np.float32):
    """An image that touches 0 and 1, a two-layer encoder, and source and target vectors."""
    random = np.random.default_rng(seed)
    x = random.uniform(-0.1, 1.1, SHAPE).clip(0, 1).astype(dtype)
    weights = (random.normal(size=(16, x.size)).astype(dtype) / 5, random.normal(size=(8, 16)).astype(dtype))
    return x, weights, *random.normal(size=(2, 8)).astype(dtype)


def encode(x, weights):
    return weights[1] @ jnp.tanh(weights[0] @ x.ravel())


def seen(pooled):
    return types.SimpleNamespace(pooled=pooled)


def toy_loss(delta, x, weights, goal):
    return Alignment()(seen(encode(x + delta, weights)), goal)


def toy_objective(seed):
    x, weights, source, target = toy(seed)
    return x, Minimise(toy_loss, (x, weights, Alignment(text=None).prepare(KEY, Names(source, target), None)))


def box_mask(top=1, left=1, height=3, width=4):
    mask = np.zeros(SHAPE, np.float32)
    mask[top : top + height, left : left + width] = 1
    return mask


@pytest.mark.parametrize(("size", "chunk"), [(9, None), (9, 1), (3, None), (7, 3), (12, 4), (1, None)])
def test_the_compiled_search_equals_the_equations(size, chunk):
    with jax.enable_x64():
        x, weights, source, target = toy(size, np.float64)
        mask, epsilon, clean = box_mask().astype(np.float64), 32 / 255, np.asarray(encode(x, weights))
        text_key, image_key = jax.random.split(jax.random.key(size))
        loss = Alignment(0.2, TextEvolution(max(size, 3))).prepare(text_key, Names(source, target), seen(clean))
        strategy = Strategy(size, SignStep(), Rcga() if size > 1 else None)
        objective, bounds = Minimise(toy_loss, (x, weights, loss)), Bounds.around(x, epsilon, mask)
        result = search(image_key, objective, bounds, strategy, steps=12, batching=Batching(chunk))

        negatives = reference.text_side(text_key, source, target, clean, max(size, 3), 20, 0.05, 0.1, 0.1)

        def evaluate(image):
            return reference.loss_and_gradient(image, weights, target, negatives, 0.2)

        delta, curve = reference.image_side(
            image_key, x, mask, evaluate, size, 12, epsilon, 8 / 255, 0.9, 0.1, size > 1
        )
    np.testing.assert_allclose(loss.negatives, negatives, rtol=0, atol=1e-12)
    np.testing.assert_allclose(result.curve, curve, rtol=0, atol=1e-12)
    np.testing.assert_allclose(result.delta, delta, rtol=0, atol=1e-12)
    assert curve[-1] > curve[0]


@given(
    seed=st.integers(0, 2**31 - 1),
    box=st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(1, 5), st.integers(1, 6)),
    epsilon=st.floats(0, 1, width=32),
    step=st.floats(0, 4),
    mutation=st.floats(0, 2),
    operator=st.sampled_from([Rcga, De, Pso]),
)
def test_proposition_1_every_candidate_is_feasible_and_the_best_never_falls(
    seed, box, epsilon, step, mutation, operator
):
    (x, objective), mask, key = toy_objective(seed), box_mask(*box), jax.random.key(seed)
    bounds, strategy = Bounds.around(x, epsilon, mask), Strategy(7, SignStep(step), operator(mutation))
    state, curve = initial_state(key, objective, bounds, strategy), []
    for _ in range(6):
        for delta in np.asarray(state.population.delta), np.asarray(state.best_delta):
            assert np.abs(delta).max() <= epsilon
            assert not (delta * (1 - mask)).any()
            assert (x + delta).min() >= 0 and (x + delta).max() <= 1
        state, best = step_by_step(key, objective, bounds, strategy, Batching(), state, 4, length=1)
        curve.append(float(best[0]))
    assert curve == sorted(curve)
    assert objective(state.best_delta, ())[1] == pytest.approx(curve[-1], abs=1e-5)


@given(seed=st.integers(0, 2**31 - 1), radius=st.floats(0, 2, width=32))
def test_negatives_stay_in_their_ball(seed, radius):
    _, _, source, target = toy(seed)
    negatives = jax.jit(TextEvolution.__call__)(
        TextEvolution(radius=radius), jax.random.key(seed), source, target, -target
    )
    assert negatives.shape == (9, 8)
    assert np.linalg.norm(negatives - source, axis=1).max() <= radius + 1e-5


def measured(random, size):
    delta, momentum = random.uniform(-0.1, 0.1, (2, size, *SHAPE)) * box_mask()
    return Scored(Population(jnp.asarray(delta), jnp.asarray(momentum)), jnp.asarray(random.normal(size=size)))


@pytest.mark.parametrize(("size", "crossover"), [(4, 0.9), (9, 0.9), (5, 0.0)])
def test_a_generation_of_de_equals_the_reference(size, crossover):
    with jax.enable_x64():
        random, bounds = np.random.default_rng(size), Bounds.around(np.full(SHAPE, 0.5), 0.1, box_mask())
        parents, before, after = (measured(random, size) for _ in range(3))
        trials, survivors = De(0.5, crossover)(KEY, before, after, parents, bounds)
        wanted, fitness = reference.de_generation(KEY, parents, after, box_mask(), 0.5, crossover)
    np.testing.assert_allclose(np.stack([trials.delta, trials.momentum], axis=1), wanted, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(survivors.fitness, fitness)
    if not crossover:
        assert (np.asarray(trials.delta) != np.asarray(survivors.population.delta)).sum(axis=(1, 2, 3)).tolist() == [
            1
        ] * size


def test_generations_of_pso_equal_the_reference():
    with jax.enable_x64():
        random, swarm = np.random.default_rng(0), reference.Swarm(5, SHAPE, 0.7, 1.5)
        memory = Pso().init(measured(random, 5).population)
        for key in jax.random.split(KEY, 3):
            before, after = measured(random, 5), measured(random, 5)
            flown, memory = Pso()(key, before, after, memory, None)
            np.testing.assert_allclose(flown.delta, swarm.fly(key, before, after), rtol=0, atol=1e-12)
            np.testing.assert_array_equal(flown.momentum, after.population.momentum)


def test_pso_remembers_its_first_population():
    first, stepped = (measured(np.random.default_rng(seed), 3).population for seed in (0, 1))
    before, after = Scored(first, -jnp.array([100.0, 400, 0])), Scored(stepped, -jnp.array([50.0, 500, 30]))
    _, (_, bests) = Pso()(KEY, before, after, Pso().init(first), None)
    assert bests.fitness.tolist() == [-50, -400, 0]
    np.testing.assert_array_equal(bests.population.delta[2], first.delta[2])


def test_pieces_of_any_length_give_the_whole_search():
    x, objective = toy_objective(1)
    bounds = Bounds.around(x, 0.1, box_mask())
    whole, state = search(KEY, objective, bounds, steps=7), initial_state(KEY, objective, bounds, Strategy())
    for _ in range(3):  # Fifteen turns, seven of them past the end.
        state, _ = step_by_step(KEY, objective, bounds, Strategy(), Batching(), state, 7, length=5)
    assert state.generation == 8
    np.testing.assert_allclose(state.best_delta, whole.delta, atol=1e-6)


def poisoned(delta, poison, where):
    """A bowl, whose gradient or value is NaN at one candidate."""
    hit = jnp.all(delta == poison)
    bowl = jnp.square(delta - 0.05).sum()
    if where == "fitness":
        return bowl + jnp.where(hit, jnp.nan, 0)
    return bowl + 0 * jnp.sqrt(jnp.where(hit, jnp.square(delta - poison).sum(), 1))


@pytest.mark.parametrize("where", ["fitness", "gradient"])
def test_a_nan_reaches_no_elite_child_or_result(where):
    bounds, strategy = Bounds.around(np.full(SHAPE, 0.5, np.float32), 0.1), Strategy(step=SignStep(size=0.0))
    state = initial_state(KEY, Objective(), bounds, strategy)
    poison = state.population.delta[0]
    objective = Minimise(lambda delta, poison: poisoned(delta, poison, where), (poison,))
    assert any(np.isnan(part).any() for part in jax.value_and_grad(poisoned)(poison, poison, where))
    state, curve = step_by_step(KEY, objective, bounds, strategy, Batching(), state, 3, length=1)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, curve)))
    if where == "fitness":
        assert not any(np.array_equal(delta, poison) for delta in [*state.population.delta, state.best_delta])


def test_a_constant_objective_is_reported():
    x, objective = toy_objective(0)
    bounds = Bounds.around(x, 0.1)
    assert search(KEY, objective, bounds, steps=2).responded
    assert not search(KEY, Minimise(lambda delta: 0 * delta.sum()), bounds, steps=2).responded


@pytest.mark.parametrize("strategy", [Strategy(), Strategy(operator=De()), Strategy(population=1, operator=None)])
def test_the_passes_counted_are_the_passes_run(strategy):
    calls = []

    def count(name):
        jax.debug.callback(lambda: calls.append(name))

    @jax.custom_vjp
    def loss(delta):
        count("forward")
        return delta.sum()

    def backward(_, slope):
        count("backward")
        return (jnp.full(SHAPE, slope),)

    loss.defvjp(lambda delta: (loss(delta), None), backward)
    bounds = Bounds.around(toy(0)[0], 0.1)
    search(KEY, Minimise(lambda delta: loss(delta)), bounds, strategy, steps=4, batching=Batching(1))
    jax.effects_barrier()
    assert len(calls) == strategy.passes(4)
    assert calls.count("backward") == 4 * strategy.population


def test_it_runs_under_vmap():
    x, objective = toy_objective(2)
    keys, budgets = jax.random.split(KEY, 3), jnp.array([0.01, 0.05, 0.2])

    def one(key, epsilon):
        return search(key, objective, Bounds.around(x, epsilon), steps=5).fitness

    together = jax.jit(jax.vmap(one))(keys, budgets)
    np.testing.assert_allclose(together, list(map(one, keys, budgets, strict=True)), atol=1e-5)
    assert list(together) == sorted(together)


def test_an_objective_carries_state_and_is_ranked_by_its_fitness():
    @pytree
    class Weighted(Objective):
        def init(self):
            return jnp.zeros(())

        def __call__(self, delta, state):
            return 2 * state + delta.sum(), -delta.sum()

        def update(self, state, gradient):
            return state + gradient

    bounds = Bounds.around(np.full(SHAPE, 0.5, np.float32), 0.1)
    state = initial_state(KEY, Weighted(), bounds, Strategy())
    state, _ = step_by_step(KEY, Weighted(), bounds, Strategy(), Batching(), state, 3, length=4)
    assert state.objective_state == 6
    assert state.best_fitness == pytest.approx(-state.best_delta.sum().item(), abs=1e-5)


def test_an_operator_cannot_leave_the_feasible_set():
    @pytree
    class Wild(Operator):
        def __call__(self, key, before, after, memory, constraint):
            return dataclasses.replace(after.population, delta=after.population.delta + 9), memory

    bounds = Bounds.around(toy(0)[0], 0.1, box_mask())
    result = search(KEY, Minimise(lambda delta: -delta.sum()), bounds, Strategy(operator=Wild()), steps=2)
    np.testing.assert_array_equal(result.delta, bounds.upper)


def test_wrong_arguments_are_named():
    x, objective = toy_objective(0)
    with pytest.raises(ValueError, match="at least 3"):
        search(KEY, objective, Bounds.around(x, 0.1), Strategy(population=2))
    with pytest.raises(TypeError, match="divide bytes by 255"):
        Bounds.around(np.zeros(SHAPE, np.uint8), 0.1)
    with pytest.raises(ValueError, match=r"in \[0, 1\]"):
        Bounds.around(4.6 * x - 2, 0.1)
    with pytest.raises(ValueError, match="8/255"):
        Bounds.around(x, 8)


@pytest.mark.parametrize("mask", [1, box_mask()])
def test_a_ball_bounds_the_length_of_the_whole_candidate(mask):
    ball = Ball(jnp.full(SHAPE, 0.2) * mask)
    result = search(KEY, Minimise(lambda delta: -delta.sum()), ball, steps=3)
    free = np.broadcast_to(mask, SHAPE)
    assert np.linalg.norm(result.delta) == pytest.approx(0.2, rel=1e-5)
    assert not (result.delta * (1 - free)).any()
    np.testing.assert_allclose(ball.project(np.ones((2, *SHAPE))), [0.2 * free / np.sqrt(free.sum())] * 2, rtol=1e-5)


GREY = np.full(SHAPE, 0.5, np.float32)


def searched(**given):
    return search(KEY, **{"objective": Minimise(jnp.sum), "constraint": Bounds.around(GREY, 0.1), "steps": 1} | given)


WRONG = [
    (lambda: TaskLoss("RC"), "one of 'ic', 'od', 'rc', 'ol', 'list', 'presence', not 'RC'"),
    (lambda: Ball(0.2), r"jnp.full\(pixels.shape, 0.2\)"),
    (lambda: Ball(jnp.float32(0.2)), "over a candidate's shape"),
    (lambda: Ball(jnp.array([0.1, 0.2])), "repeat one number"),
    (lambda: Ball(-GREY), r"Ball.radius must be a finite number in \[0, inf\]"),
    (lambda: Ball(np.ones(3, int)), "a float array"),
    (lambda: Bounds(0.1, -0.1, 0.1), "Bounds.around"),
    (lambda: Bounds(GREY, GREY, -GREY), "lower must not be above"),
    (lambda: Bounds.around(GREY, -0.1), "epsilon must lie"),
    (lambda: Bounds.around(GREY, np.nan), "epsilon must lie"),
    (lambda: Bounds.around(GREY, 0.1, 255 * box_mask()), "only 0 and 1"),
    (lambda: Bounds.around(GREY, 0.1, -box_mask()), "only 0 and 1"),
    (lambda: Batching(0), "chunk must be at least 1"),
    (lambda: Batching(1.5), "chunk must be a whole number"),
    (lambda: Batching(mesh=2), "a Mesh or None"),
    (lambda: Strategy(population=0), "population must be at least 1"),
    (lambda: Strategy(population=True), "population must be a whole number"),
    (lambda: Strategy(noise=8), "Strategy.noise"),
    (lambda: Strategy().passes(-1), "steps must be at least 0"),
    (lambda: SignStep(-0.25), "SignStep.size"),
    (lambda: SignStep("1/4"), "size must be a number, not '1/4'"),
    (lambda: SignStep(momentum=np.nan), "SignStep.momentum"),
    (lambda: SignStep(stabiliser=0), "stabiliser must be above 0"),
    (lambda: LevelStep(0), "steps must be above 0"),
    (lambda: LevelStep(10, decay=-1), "LevelStep.decay"),
    (lambda: Rcga(None), "mutation must be a number"),
    (lambda: De(crossover=90), "De.crossover"),
    (lambda: Pso(own_pull=-1), "Pso.own_pull"),
    (lambda: TextEvolution(radius=-1), "TextEvolution.radius"),
    (lambda: TextEvolution(steps=-1), "steps must be at least 0"),
    (lambda: TextEvolution(population=2)(KEY, *np.ones((3, 8))), "population must be at least 3"),
    (lambda: TextEvolution()(KEY, *np.ones((3, 1, 8))), "shape"),
    (lambda: similarity(np.ones(8), np.ones((8, 1))), "shape"),
    (lambda: Minimise(jnp.sum, GREY), "arguments must be a tuple"),
    (lambda: Minimise(1.0), "must be a function"),
    (lambda: Alignment(-0.2), "Alignment.weight"),
    (lambda: Alignment(text=False), "a TextEvolution or None"),
    (lambda: Craft(-1), "Craft.margin"),
    (lambda: Joint(sharpness=0), "sharpness must be above 0"),
    (lambda: Joint(attention=35), "Joint.attention"),
    (lambda: Lora(weight=-1), "Lora.weight"),
    (lambda: Lora(share=81), "Lora.share"),
    (lambda: searched(steps=-1), "steps must be at least 0"),
    (lambda: searched(steps=2.5), "steps must be a whole number"),
    (lambda: searched(batching=4), "must be a Batching"),
    (lambda: searched(strategy=100), "must be a Strategy"),
    (lambda: searched(strategy=Strategy(step=0.1)), "must be a StepRule"),
    (lambda: searched(strategy=Strategy(operator=SignStep())), "must be an Operator or None"),
    (lambda: searched(constraint=0.1), "must be a Constraint"),
    (lambda: searched(objective=Craft()), "must be an Objective"),
]


@pytest.mark.parametrize(("use", "message"), WRONG)
def test_wrong_use_is_refused(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()


@pytest.mark.parametrize("leaf", [None, "text", -1, object()])
def test_jax_may_rebuild_a_checked_part_with_any_leaves(leaf):
    parts = Strategy(), Bounds.around(GREY, 0.1), Ball(GREY), Joint(), Lora()
    rebuilt = jax.tree.map(lambda _: leaf, parts)
    assert rebuilt[0].step.size is rebuilt[2].radius is rebuilt[4].text.beta is leaf


def test_settings_may_be_traced_and_changing_one_compiles_nothing():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def length(radius, step):
        strategy = Strategy(1, dataclasses.replace(step, momentum=radius), None, noise=0)
        return jnp.linalg.norm(searched(constraint=Ball(jnp.full(SHAPE, radius)), strategy=strategy).delta)

    assert float(length(0.1, SignStep(0.5))) == pytest.approx(0.1, rel=1e-5)
    assert float(length(0.3, SignStep(0.7))) == pytest.approx(0.3, rel=1e-5)


@pytree
class Shrinking(Operator):
    def __call__(self, key, before, after, memory, constraint):
        return jax.tree.map(lambda genes: genes[1:], after.population), memory


@pytree
class Halving(SignStep):
    def __call__(self, candidate, gradient, progress, constraint):
        return Population(candidate.delta.astype(jnp.float16), candidate.momentum)


@pytree
class Wordy(Rcga):
    mode: str = "fast"


@pytest.mark.parametrize(
    ("parts", "loss", "message"),
    [
        (
            {"operator": Shrinking()},
            jnp.sum,
            r"Shrinking must give .*float32\[9, 5, 6, 3\].*not .*float32\[8, 5, 6, 3\]",
        ),
        ({"step": Halving()}, jnp.sum, r"Halving must give the candidate .*not .*float16\[5, 6, 3\]"),
        ({"operator": Operator()}, jnp.sum, "Operator is no pytree.*@pytree"),
        ({"operator": Rcga}, jnp.sum, r"an instance, Rcga\(\)"),
        ({"operator": Wordy()}, jnp.sum, r"Wordy.mode is a str.*static\(\)"),
        ({}, jnp.ravel, r"ravel must give the loss as one float, not float32\[90\]"),
        ({}, jnp.argmax, r"argmax must give the loss as one float, not int32\[\]"),
    ],
)
def test_a_wrong_part_is_named_with_its_shape_or_type(parts, loss, message):
    with pytest.raises(TypeError, match=message):
        search(KEY, Minimise(loss), Bounds.around(toy(0)[0], 0.1), Strategy(**parts), steps=1)
