"""Searches by local passes: what they report, and when `--recompute auto` gives them up."""

import json

import jax
import numpy as np
import pytest

from coevo_jax import attack, methods
from coevo_jax.engine import watch
from coevo_jax.engine.watch import Watch
from coevo_jax.errors import InputError
from coevo_jax.runs.records import Recomputed
from coevo_jax.search import Batching, Bounds, Objective, Strategy, initial_state, pytree
from coevo_jax.search.rounds import Rounds, run_round
from coevo_jax.settings import Settings
from tests import commands
from tests.searches import PHOTO, change_of, outside, sample


@pytest.mark.parametrize(
    ("settings", "mode"),
    [
        ({}, "auto"),
        ({"method": "pgd-box"}, "auto"),
        ({"protocol": "crossvlad"}, "all"),
        ({"protocol": "crossvlad", "recompute": "auto"}, "auto"),
        ({"region": "whole", "recompute": "box"}, "all"),
        ({"method": "joint"}, "all"),
        ({"method": "joint", "recompute": "box"}, "box"),
        ({"passes": 135}, "all"),
    ],
)
def test_the_default_depends_on_the_protocol_and_the_method(settings, mode):
    checked = Settings(**settings).checked()
    assert methods.build(checked).recompute(checked) == mode


@pytree
class Flattering(Objective):
    """Its cheaper form points the wrong way, and promises much."""

    sign: float = 1.0

    def __call__(self, delta, state):
        fitness = self.sign * delta.sum() + 5 * (1 - self.sign)
        return -fitness, fitness

    def refresh(self, delta, state):
        return self.fitness(delta, state), Flattering(-1.0)


def test_only_an_exact_fitness_makes_a_candidate_the_best():
    bounds, strategy, key = Bounds.around(np.full(4, 0.5, np.float32), 0.1), Strategy(4), jax.random.key(0)
    rounds = first = Rounds.of(initial_state(key, Flattering(), bounds, strategy))
    for _ in range(3):
        rounds = jax.jit(run_round, static_argnums=7)(key, Flattering(), bounds, strategy, Batching(), rounds, 9, 1)
    assert rounds.promised > 10
    assert rounds.measured < rounds.state.best_fitness == pytest.approx(first.anchor.sum())
    assert np.array_equal(rounds.state.best_delta, first.anchor)


@pytest.fixture(scope="module")
def exact(executor):
    return executor(recompute="all").search(sample(), PHOTO)


def test_a_local_search_keeps_its_limits_counts_its_work_and_gains_about_as_much(executor, exact):
    changed, log = executor(recompute="box").search(sample(), PHOTO)
    assert change_of(changed, PHOTO).max() <= 32
    assert not outside(change_of(changed, PHOTO), sample().box).any()
    local, refreshes = 9 * (3 * 6 + 1), 8
    assert (log.recomputed.local_generations, log.recomputed.share, log.recomputed.comparisons) == (6, 25 / 64, [])
    assert (log.passes, log.work) == (local + refreshes + 2, local * 25 / 64 + refreshes + 2)
    assert exact[1].passes == exact[1].work == local + 2
    assert len(log.curve) == len(exact[1].curve)
    assert log.curve == sorted(log.curve)
    assert log.fitness - log.clean_fitness > 0.9 * (exact[1].fitness - log.clean_fitness)


def test_a_search_whose_first_local_step_falls_behind_gives_the_image_of_whole_passes(executor, exact, monkeypatch):
    one = executor(recompute="auto")
    monkeypatch.setattr(one, "step_gains", lambda *_: (0.01, 0.1))
    changed, log = one.search(sample(), PHOTO)
    assert np.array_equal(changed, exact[0])
    assert (log.recomputed.reason, log.recomputed.local_generations) == (watch.BEHIND, 0)
    assert exact[1].passes < log.passes <= one.method.cost.most(6, "auto")


def test_whole_passes_take_over_where_local_ones_fell_behind(executor, monkeypatch):
    one = executor(steps=14, recompute="auto")
    measure = one.step_gains
    monkeypatch.setattr(one, "step_gains", lambda *given: (-1.0, 1.0) if given[2] >= 10 else measure(*given))
    _, log = one.search(sample(), PHOTO)
    first = log.recomputed.comparisons[0]
    assert 0 < 0.7 * first.whole_gain < first.local_gain != first.whole_gain
    assert (log.recomputed.reason, log.recomputed.local_generations, len(log.curve)) == (watch.BEHIND, 11, 14)
    assert log.curve == sorted(log.curve)
    assert log.curve[-1] > log.curve[10]


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("method", ["text-ec", "craft", "coevo-de", "coevo-pso", "coevo-lora", "tlm-od"])
def test_other_methods_take_local_passes_and_can_hand_over_to_whole_ones(executor, method, monkeypatch):
    one = executor(method=method, region="box", recompute="auto", population=4, steps=20)
    measure = one.step_gains
    monkeypatch.setattr(one, "step_gains", lambda *given: (-1.0, 1.0) if given[2] else (max(measure(*given)),) * 2)
    changed, log = one.search(sample(), PHOTO)
    assert 0 < log.recomputed.local_generations < len(log.curve) == 20
    assert log.work < log.passes <= one.method.cost.most(20, "auto")
    assert log.fitness > log.clean_fitness
    assert not outside(change_of(changed, PHOTO), sample().box).any()


def test_a_large_box_takes_whole_passes_and_says_so(executor):
    _, log = executor(recompute="auto").search(sample((2, 2, 85, 55)), PHOTO)
    assert (log.recomputed.local_generations, log.work) == (0, log.passes)
    assert "too large" in log.recomputed.reason


def test_a_trajectory_that_falls_behind_in_its_last_round_keeps_what_that_found(executor, monkeypatch):
    one = executor(method="pgd-box", steps=14, recompute="auto")
    monkeypatch.setattr(one, "step_gains", lambda *given: (-1.0, 1.0) if given[2] >= 10 else (1.0, 1.0))
    unchecked = executor(method="pgd-box", steps=14, recompute="box").search(sample(), PHOTO)
    assert np.array_equal(one.search(sample(), PHOTO)[0], unchecked[0])


def test_joint_by_local_passes_keeps_its_allowance_and_measures_its_last_round(executor):
    _, log = executor(method="joint", recompute="box", epsilon="1/255", passes=30).search(sample(), PHOTO)
    assert log.work < log.passes <= 30
    assert log.clean_fitness < log.fitness == pytest.approx(log.curve[-1], abs=1e-3)


def test_the_watch_asks_for_a_comparison_after_an_empty_promise_and_ends_a_stall():
    one = Watch(100)
    one.refreshed(0, 0.0, 0.0)
    assert one.wants_comparison(0)
    one.compared(0, 0.09, 0.1)
    one.refreshed(1, 0.11, 0.1)
    assert not one.wants_comparison(1)
    one.refreshed(2, 0.3, 0.11)
    assert one.wants_comparison(2)
    one.compared(2, 0.1, 0.1)
    for generation in range(3, 18):
        assert one.reason is None
        one.refreshed(generation, *[0.11 + 1e-6 * generation] * 2)
    assert one.reason == watch.STALLED


@pytest.mark.parametrize(
    ("generation", "gains", "trusted"),
    [(0, (np.nan, 0.1), False), (0, (0.06, 0.1), False), (20, (0.0, 0.009), False), (20, (-0.003, -0.001), True)],
)
def test_the_watch_trusts_no_step_that_gains_clearly_less(generation, gains, trusted):
    one = Watch(100)
    one.refreshed(0, 0.0, 0.0)
    one.refreshed(generation, *[0.025 * generation] * 2)
    one.compared(generation, *gains)
    assert one.reason == (None if trusted else watch.BEHIND)
    assert Recomputed.model_validate_json(Recomputed(comparisons=one.comparisons).model_dump_json()).comparisons


@pytest.mark.slow
@pytest.mark.ci
def test_a_run_stores_its_mode_goes_on_with_it_and_is_compared_with_an_exact_one(tiny_owlvit, tmp_path):
    def run(name, **more):
        settings = {"model": tiny_owlvit, "steps": 3, "quiet": True} | more
        return attack(PHOTO, sample().box, "cat", "dog", out=tmp_path / name, **settings)

    assert run("all", recompute="all").summary.local_searches == 0
    assert run("all").folder.info.settings["recompute"] == "all"
    with pytest.raises(InputError, match="--recompute was all, now auto"):
        run("all", recompute="auto")
    local = run("auto")
    summary = json.loads((tmp_path / "auto" / "summary.json").read_text())
    assert summary["work"] == local.record.search.work < summary["passes"]
    assert "Local passes, an approximation" in (tmp_path / "auto" / "report.html").read_text()
    printed = commands.command("benchmark.quality", tmp_path / "all", tmp_path / "auto").stdout
    assert f"{local.record.search.fitness - local.record.search.clean_fitness:10.6g}" in printed
