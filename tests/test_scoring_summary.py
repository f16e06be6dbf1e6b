import numpy as np
import pytest
from scipy.stats import binomtest

from coevo_jax.data.samples import Rejected
from coevo_jax.engine.protocols import PROTOCOLS
from coevo_jax.models.registry import TASKS
from coevo_jax.runs.records import RunInfo
from coevo_jax.scoring.budget import Budget
from coevo_jax.scoring.rates import rates
from coevo_jax.scoring.summary import summarise
from coevo_jax.tasks.paper import PAPER_TASKS
from tests.made_up import ALL, FIFTH, record, records, run, sample, with_fifth_task

WON = dict.fromkeys(PAPER_TASKS, True)


@pytest.mark.parametrize(("won", "samples"), [(0, 1), (0, 20), (7, 20), (20, 20), (1329, 3000)])
def test_intervals_are_wilsons_and_identical_tasks_count_once(won, samples):
    expected = binomtest(won, samples).proportion_ci(method="wilson")
    for rate in rates([WON] * won + [{}] * (samples - won), PAPER_TASKS).values():
        assert (rate.value, rate.low, rate.high) == pytest.approx((won / samples, expected.low, expected.high))


@pytest.mark.parametrize("shared", [0, 0.6, 1])
def test_the_averages_interval_covers_the_truth_however_correlated_the_tasks(shared):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        draws = np.where(random.random((60, 4)) < shared, random.random((60, 1)), random.random((60, 4)))
        rate = rates([dict(zip(PAPER_TASKS, row, strict=True)) for row in (draws < 0.4).tolist()], PAPER_TASKS)[
            "average"
        ]
        covered.append(rate.low <= 0.4 <= rate.high)
    assert 0.92 < np.mean(covered) < 0.98


def test_rates_and_costs(tmp_path):
    summary = summarise(run(tmp_path, records(ALL, "ic od rc", "rc", "")))
    strict = summary.judges["model"].rates["strict"]
    expected = {"ic": 2, "od": 2, "rc": 3, "ol": 1, "average": 2, "all_tasks": 1, "ctsr3": 2, "ctsr4": 1}
    assert {measure: rate.value * 4 for measure, rate in strict["changed"].items()} == expected
    assert {rate.value for rate in strict["clean"].values()} == {0}
    assert (summary.complete, summary.passes, summary.seconds, summary.audit.largest_change) == (True, 40, 8, 8)


def test_three_tasks_have_no_ctsr4(tmp_path):
    changed = summarise(run(tmp_path, records(ALL, "od", captions=False))).judges["model"].rates["strict"]["changed"]
    assert list(changed) == ["od", "rc", "ol", "average", "all_tasks", "ctsr3"]
    assert changed["average"].value == pytest.approx(4 / 6)


def test_a_fifth_task_keeps_ctsr4_and_does_not_count_in_it(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, FIFTH.name, FIFTH)
    finished = list(
        map(with_fifth_task, records(ALL, ALL, "ic od rc", "ic od"), ("dog", "cat", "dog", "dog"), strict=True)
    )
    changed = summarise(run(tmp_path, finished)).judges["model"].rates["strict"]["changed"]
    expected = {"quiz_1": 3, "average": 16 / 5, "all_tasks": 1, "ctsr3": 3, "ctsr4": 2}
    assert {measure: changed[measure].value * 4 for measure in expected} == pytest.approx(expected)


def test_only_failed_searches_count_against_the_attack(tmp_path):
    finished = [
        record(sample("won"), ALL),
        record(sample("failed"), status="failed"),
        record(sample("failed-unjudged"), status="failed", judges=()),
        record(sample("unreadable"), status="unreadable"),
        record(sample("unjudged"), judges=()),
        record(sample("skipped"), status="skipped"),
    ]
    summary = summarise(
        run(tmp_path, finished, pending=[sample("later")], rejected=[Rejected(id="r", reason="no box")])
    )
    judge = summary.judges["model"]
    for by_image in judge.rates.values():
        assert (by_image["changed"]["ctsr4"].value, by_image["changed"]["ctsr4"].samples) == (1 / 2, 2)
    counts = (summary.done, summary.failed, summary.unreadable, summary.skipped, summary.rejected, summary.unfinished)
    assert (counts, summary.samples, judge.judged, judge.unjudged) == ((2, 2, 1, 1, 1, 1), 8, 1, 2)
    assert [(problem.id, problem.reason) for problem in summary.problems[2:]] == [
        ("unreadable", "cut off"),
        ("skipped", "no cell"),
        ("r", "no box"),
    ]


@pytest.mark.parametrize("reached", [2, 4, 6, 8])
def test_a_half_judged_run_has_the_rate_that_it_will_end_with(tmp_path, reached):
    finished = [
        record(sample(f"s{n}"), ALL, status="failed" if n % 2 else "done", judges=["model"] * (n < reached))
        for n in range(8)
    ]
    judge = summarise(run(tmp_path, finished)).judges["model"]
    for rate in judge.rates["strict"]["changed"]["all_tasks"], judge.success_by_budget[8], judge.success_by_passes[10]:
        assert (rate.value, rate.samples, judge.unjudged) == (0.5, reached, 8 - reached)


@pytest.mark.parametrize(("protocol", "levels"), [("pixels", 32), ("crossvlad", 7.2)])
def test_the_budget_is_the_searchs_own_in_grey_levels(protocol, levels):
    stated = PROTOCOLS[protocol](32 / 255, (0.229, 0.224, 0.225)).budget()
    info = RunInfo(settings={"epsilon": 32 / 255, "protocol": protocol})
    assert Budget.of(info, 0.226).grey_levels == levels
    info.execution["budget"] = stated
    assert Budget.of(info, 1).grey_levels == levels


@pytest.mark.parametrize(
    ("extra", "options"),
    [
        ([record(sample(), status="failed")], {}),
        ([record(sample(), status="unreadable")], {}),
        ([record(sample(), status="skipped")], {}),
        ([record(sample(), judges=())], {}),
        ([], {"pending": [sample()]}),
        ([], {"rejected": [Rejected(id="r", reason="no box")]}),
    ],
)
def test_any_gap_makes_a_run_incomplete(tmp_path, extra, options):
    assert not summarise(run(tmp_path, records(ALL) + extra, **options)).complete


def test_a_run_without_a_judge_is_complete(tmp_path):
    summary = summarise(run(tmp_path, records("", "", judges=())))
    assert (summary.complete, summary.judges, summary.audit.images) == (True, {}, 2)


def test_other_weights_are_a_transfer(tmp_path):
    finished = records(ALL, judges=("model", "model+jpeg", "other"))
    assert [judge.transfer_from for judge in summarise(run(tmp_path / "a", finished)).judges.values()] == [
        None,
        None,
        "model",
    ]
    assert not any(
        judge.transfer_from for judge in summarise(run(tmp_path / "b", finished, model=None)).judges.values()
    )


def test_a_stored_pair_of_synonyms_is_left_out(tmp_path):
    pair = record(sample("old", "motorbike", "motorcycle"), ALL)
    summary = summarise(run(tmp_path / "run", [pair, *records("")]))
    rate = summary.judges["model"].rates["strict"]["changed"]["all_tasks"]
    assert (summary.skipped, rate.samples, rate.value) == (1, 1, 0)
