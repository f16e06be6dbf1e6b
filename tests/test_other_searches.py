"""Auto-PGD and Square against plain versions of their papers' algorithms, evosax's algorithms, and the L2 ball."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from evosax import algorithms
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from coevo_jax.search import (
    AutoStep,
    Batching,
    BoundedBall,
    Bounds,
    Evosax,
    Minimise,
    Square,
    Strategy,
    advance,
    initial_state,
    search,
)

KEY, SHAPE, EPSILON = jax.random.key(3), (12, 10, 3), 0.1
PIXELS = np.random.default_rng(0).uniform(0, 1, SHAPE)
MIXING = np.random.default_rng(1).normal(0, 1, (5, PIXELS.size))


def wavy(delta, xp=jnp):
    return xp.sin(MIXING @ delta.ravel() + xp.arange(5)).sum()


def wavy_gradient(delta):
    return (np.cos(MIXING @ delta.ravel() + np.arange(5)) @ MIXING).reshape(SHAPE)


def clipped(delta):
    return np.clip(delta, np.maximum(-EPSILON, -PIXELS), np.minimum(EPSILON, 1 - PIXELS))


def candidates(strategy, steps, bounds=None):
    """The first candidate at the start of each turn."""
    given = KEY, Minimise(wavy), bounds or Bounds.around(PIXELS, EPSILON), strategy
    turn = jax.jit(lambda state: advance(*given, Batching(), state, steps, 1)[0])
    states = itertools.accumulate(range(steps), lambda state, _: turn(state), initial=initial_state(*given))
    return [np.asarray(state.population.delta[0]) for state in states]


def auto_pgd(start, steps):
    """Algorithm 1 of Croce and Hein (2020), minimising. After a halving, the path goes on from the best point."""
    shares = [0, 22]
    while shares[-1] < 100:
        shares.append(shares[-1] + max(shares[-1] - shares[-2] - 3, 6))
    checkpoints = sorted({math.ceil(share * steps / 100) for share in shares})
    size, path, losses = 2 * EPSILON, [start], [wavy(start, np)]
    here = before = start
    then, halvings, went_from = (size, losses[0]), 0, []
    for k in range(steps):
        if k and k in checkpoints:
            last = checkpoints[checkpoints.index(k) - 1]
            gains = sum(losses[i + 1] < went_from[i] for i in range(last, k))
            stalled, then = gains < 0.75 * (k - last) or then == (size, min(losses)), (size, min(losses))
            if stalled:
                size, here, halvings = size / 2, path[np.argmin(losses)], halvings + 1
        went_from.append(wavy(here, np))
        plain = clipped(here - size * np.sign(wavy_gradient(here)))
        here, before = clipped(here + 0.75 * (plain - here) + 0.25 * (here - before)) if k else plain, here
        path.append(here)
        losses.append(wavy(here, np))
    assert halvings > 1
    return path


@pytest.mark.parametrize("steps", [9, 66])
def test_auto_pgd_equals_the_papers_algorithm(steps):
    with jax.enable_x64():
        ours = candidates(Strategy(1, AutoStep(), None), steps)
    np.testing.assert_allclose(ours, auto_pgd(ours[0], steps), atol=1e-12)


def test_square_equals_the_papers_algorithm():
    """Algorithms 1 and 2 of Andriushchenko et al. (2020), given the same random numbers."""
    steps, (height, width, channels) = 60, SHAPE
    with jax.enable_x64():
        ours = candidates(Strategy(1, None, Square(steps, area=0.8)), steps)
        stripes = jax.random.rademacher(jax.random.fold_in(KEY, 2**31), (1, width, channels), float)
        best = clipped(np.broadcast_to(EPSILON * np.asarray(stripes), SHAPE))
        path, sides = [best], set()
        for i in range(steps):
            halvings = sum(int(i / steps * 10000) > at for at in (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000))
            side = min(max(round(math.sqrt(0.8 / 2**halvings * height * width)), 1), width)
            place, signs = jax.random.split(jax.random.split(jax.random.fold_in(KEY, i + 1), 1)[0])
            top, left = jax.random.randint(place, (2,), 0, np.array([height, width]) - side + 1)
            change = np.zeros(SHAPE)
            change[top : top + side, left : left + side] = (
                2 * EPSILON * jax.random.rademacher(signs, (channels,), float)
            )
            path.append(clipped(best + change))
            if np.allclose(path[-1], best, rtol=0, atol=1e-12):
                path[-1] = clipped(best - change)
            best = path[-1] if wavy(path[-1], np) < wavy(best, np) else best
            sides.add(side)
    assert len(sides) > 2 and wavy(best, np) < wavy(path[0], np)
    np.testing.assert_allclose(ours, path, atol=1e-12)


def test_squares_fall_inside_the_region_wherever_that_is():
    mask = np.zeros(SHAPE)
    mask[7:, 4:8] = 1
    path = candidates(Strategy(1, None, Square(20)), 20, Bounds.around(np.full(SHAPE, 0.5), EPSILON, mask))
    np.testing.assert_allclose(np.abs(path), np.broadcast_to(EPSILON * mask, (21, *SHAPE)), atol=1e-7)
    assert all((one != path[0]).any() for one in path[1:3])


def on_host(delta):
    """A loss that JAX cannot differentiate."""
    return jax.pure_callback(lambda x: np.abs(x - 0.05).mean(), delta[0], delta, vmap_method="sequential")


@pytest.mark.parametrize(
    "operator", [Evosax(algorithms.Sep_CMA_ES, {"std_init": 0.3}), Evosax(algorithms.DifferentialEvolution)]
)
def test_evosax_searches_without_a_gradient(operator):
    strategy = Strategy(12, None, operator)
    result = search(KEY, Minimise(on_host), Bounds.around(jnp.full(4, 0.5), EPSILON), strategy, steps=60)
    assert strategy.passes(60) == 12 * 61 and result.responded
    assert -result.fitness < 0.002 < -result.curve[0]


def test_a_strategy_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="a step or an operator"):
        Strategy(step=None, operator=None)
    with pytest.raises(ValueError, match="operator=None"):
        Strategy(step=AutoStep())


def ball(random, radius, size):
    pixels = random.choice([0, 1, 128, 254, 255], size).astype(np.float32) / 255
    return BoundedBall(np.float32(radius) * (np.arange(size) > 0).astype(np.float32), -pixels, 1 - pixels)


@settings(max_examples=10)
@given(seed=st.integers(0, 2**20), radius=st.floats(0.05, 2))
def test_the_ball_projects_to_the_nearest_feasible_point(seed, radius):
    random = np.random.default_rng(seed)
    feasible, point = ball(random, radius, 6), random.normal(0, 0.7, 6).astype(np.float32)
    nearest = optimize.minimize(
        lambda x: np.square(x - point).sum(),
        np.zeros(6),
        bounds=[(0, 0), *zip(feasible.lower[1:], feasible.upper[1:], strict=True)],
        constraints={"type": "ineq", "fun": lambda x: radius**2 - x @ x},
        tol=1e-12,
    )
    np.testing.assert_allclose(jax.jit(BoundedBall.project)(feasible, point), nearest.x, atol=1e-4)


@given(seed=st.integers(0, 2**20), radius=st.floats(0.02, 30))
def test_rounding_stays_in_the_ball_and_keeps_a_thin_change(seed, radius):
    random = np.random.default_rng(seed)
    feasible = ball(random, radius, 5000)
    point = jax.jit(BoundedBall.project)(feasible, random.normal(0, 1, 5000).astype(np.float32))
    levels = 255 * np.asarray(jax.jit(BoundedBall.rounded)(feasible, point, 1 / 255), float)
    np.testing.assert_allclose(levels, np.rint(levels), atol=1e-3)
    assert 0.95 * 255 * radius < np.linalg.norm(np.rint(levels)) <= 255 * radius
    assert (np.rint(levels) >= np.rint(255 * feasible.lower)).all() and (
        np.rint(levels) <= np.rint(255 * feasible.upper)
    ).all()
