"""Runs against each other: the paired statistics, what is paired, and the mean over seeds."""

import math

import numpy as np
import pytest

from coevo_jax.reports.comparisons import Comparison
from coevo_jax.reports.latex import as_latex
from coevo_jax.reports.results import gather_all
from coevo_jax.reports.run_tables import tables
from coevo_jax.scoring.paired import differences, lower_limit, mcnemar
from coevo_jax.tasks.answers import Verdict
from coevo_jax.tasks.paper import PAPER_TASKS
from tests.made_up import ALL, MODEL, OTHER, chat_answers, record, records, run, sample
from tests.reporting import compile_latex, outputs

WON = dict.fromkeys(PAPER_TASKS, True)


def compared(*folders):
    table = Comparison.of(gather_all(folders)).differences
    strict = [row for row in table.rows if row.labels["scoring"] == "strict"]
    return {row.title("judge"): row.cells["all_tasks"].value for row in strict}, " ".join(table.notes)


@pytest.mark.parametrize(("up", "down"), [(0, 0), (0, 5), (1, 7), (6, 6), (16, 6), (700, 610)])
def test_the_p_value_is_twice_the_smaller_binomial_tail(up, down):
    tail = sum(math.comb(up + down, count) for count in range(min(up, down) + 1)) / 2 ** (up + down)
    assert mcnemar(up, down) == pytest.approx(min(2 * tail, 1))


def test_at_the_intervals_end_tangos_corrected_statistic_is_the_normal_quantile():
    """The likeliest share of pairs that go down is found here by brute force."""
    limit = lower_limit(1, 7, 21)
    down = np.linspace(-limit, (1 - limit) / 2, 200_001)[1:-1]
    likeliest = down[np.argmax(np.log(down + limit) + 7 * np.log(down) + 13 * np.log(1 - 2 * down - limit))]
    assert (1 - 7 - 1 - 21 * limit) / math.sqrt(21 * (2 * likeliest + limit * (1 - limit))) == pytest.approx(
        1.96, abs=1e-4
    )


@pytest.mark.parametrize("pairs", [1, 2, 3, 5, 12, 31])
def test_the_interval_covers_the_truth_95_times_in_100_whatever_that_is(pairs):
    counts = [(up, down, pairs - up - down) for up in range(pairs + 1) for down in range(pairs + 1 - up)]
    ways = np.array([math.comb(pairs, up) * math.comb(pairs - up, down) for up, down, _ in counts], float)
    low, high = np.transpose([(lower_limit(up, down, pairs), -lower_limit(down, up, pairs)) for up, down, _ in counts])
    truths = np.array([(up, down, 50 - up - down) for up in range(51) for down in range(51 - up)]) / 50
    chances, truth = ways * (truths[:, None] ** np.array(counts)).prod(-1), truths[:, :1] - truths[:, 1:2]
    assert (chances * ((low <= truth) & (truth <= high))).sum(1).min() >= 0.95


def test_the_averages_interval_covers_the_truth():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        draws = np.where(random.random((12, 2, 4)) < 0.7, random.random((12, 2, 1)), random.random((12, 2, 4)))
        won = (draws < np.array([[0.4], [0.7]])).tolist()
        found = differences([[dict(zip(WON, side, strict=True)) for side in pair] for pair in won], WON)["average"]
        covered.append(found.low <= 0.3 <= found.high)
    assert np.mean(covered) >= 0.95 and found.p_value is None


def test_differences_are_paired_and_two_ties_claim_little():
    found = differences([({}, WON)] * 20 + [(WON, {})] * 5 + [(WON, WON)] * 73, PAPER_TASKS)["all_tasks"]
    assert (found.value, found.first, found.second, found.p_value) == (15 / 98, 78, 93, mcnemar(20, 5))
    assert (found.low, found.high) == (lower_limit(20, 5, 98), -lower_limit(5, 20, 98)) and found.is_clear
    tied = differences([(WON, WON)] * 2, PAPER_TASKS)["od"]
    assert -tied.low == tied.high > 1 - math.sqrt(0.025) and not tied.is_clear


def test_two_models_are_compared_on_the_same_photographs_whatever_the_ids(tmp_path, capsys):
    def finished(prefix, wins, judge):
        return [record(sample(f"{prefix}{n}"), ALL * (n < wins), judges=[judge], sha256=str(n)) for n in range(10)]

    base = run(tmp_path / "base", finished("a", 9, "model"))
    tuned = run(tmp_path / "tuned", finished("b", 2, "other")[::-1], model=OTHER)
    texts, rows = outputs(tmp_path, capsys, base, tuned)
    for text in texts:
        assert (
            "other against model, the attack succeeds less often in tuned than in base: on all tasks 2 against 9"
            in text
        )
        assert "McNemar's exact test, p=0.016" in text
    row = next(row for row in rows if (row["table"], row["measure"]) == ("differences", "all_tasks"))
    assert (float(row["value"]), float(row["p_value"])) == pytest.approx((-0.7, 2 / 2**7))


def test_only_like_is_paired_with_like(tmp_path):
    both, defended = ("model", "model+jpeg:75"), records(ALL, judges=["model+jpeg:75"])
    survival = run(tmp_path / "survival", records("", judges=both))
    a, b = (run(tmp_path / name, records("", judges=both), through={"jpeg:75": defended}) for name in "ab")
    assert compared(survival, a)[0] == {"model": 0, "model+jpeg:75 (survival)": 0}
    assert list(compared(a, b)[0]) == ["model", "model+jpeg:75 (searched through)", "model+jpeg:75 (survival)"]

    vanish = run(tmp_path / "vanish", [record(sample(goal="vanish"))], settings={"goal": "vanish"})
    assert compared(a, vanish) == ({}, "vanish and a are not compared: their goals differ (vanish and target).")
    assert "no finished sample" in compared(a, run(tmp_path / "c", records("", sha256="another")))[1]
    assert "not judged on the same tasks" in compared(a, run(tmp_path / "d", records("", judges=())))[1]
    imported = run(tmp_path / "imported", records(ALL, judges=("other", "model")), model=None)
    assert compared(a, imported)[0] == {"model": 1}


def test_models_of_one_name_or_with_other_tasks_are_compared_on_what_they_share(tmp_path):
    (chat,) = records("")
    chat.verdicts["model"] = Verdict(clean=chat_answers(chat.sample, "cat"), changed=chat_answers(chat.sample, "dog"))
    second = run(tmp_path / "b", [chat])
    second.info.model = second.info.judges["model"] = MODEL.model_copy(update={"revision": "later"})
    found, notes = compared(run(tmp_path / "a", records("od")), second)
    assert found == {"model, with each run's own weights": 1} and "Only the tasks of both judges count: IC." in notes


def test_runs_that_differ_only_by_seed_give_a_mean_and_a_spread(tmp_path, capsys):
    def seeded(name, wins, unused=(), samples=4, **settings):
        folder = run(
            tmp_path / name, records(*[ALL] * wins, *[""] * (samples - wins)), settings={"method": "coevo"} | settings
        )
        folder.info.unused = list(unused)
        folder.save_info()
        return folder

    seeds = [seeded(f"s{seed}", wins, seed=seed) for seed, wins in enumerate((1, 2, 3))]
    others = [
        seeded("again", 4, seed=0),
        seeded("longer", 4, seed=3, steps=200),
        seeded("fewer", 2, samples=2, seed=4),
        *(seeded(f"joint{seed}", 4, ["seed"], method="joint", seed=seed) for seed in (0, 1)),
    ]
    texts, rows = outputs(tmp_path, capsys, *seeds, *others)
    for text in texts:
        assert "s0, s1, s2, judged by model: over 3 seeds, strict success on all tasks has a mean of 50.0%" in text
        assert "standard deviation of 25.0 points, from 25.0% to 75.0%" in text
    found = {(row["run"], row["value"], row["standard_deviation"]) for row in rows if row["table"] == "seeds"}
    assert found == {("s0, s1, s2", "0.5", "0.25")}
    compile_latex(tmp_path, (tmp_path / "t.tex").read_text())


def test_the_compact_table_has_a_line_for_each_method_and_fits_a_plain_page(tmp_path):
    folders = [
        run(tmp_path / f"run{number}", records(*passed), settings={"method": method, "seed": number})
        for number, (method, passed) in enumerate([("pgd", ("od", "")), ("square", (ALL, "")), ("square", (ALL, ALL))])
    ]
    for folder in folders:
        folder.info.unused = []
    text = as_latex([tables(gather_all(folders))["methods"]])
    assert "\npgd & 2 & 0.0 & 50.0 & 0.0 & 0.0 & 0.0 \\\\\nsquare, 2 seeds & 2 & $75.0 \\pm 35.4$ & " in text
    assert "Overfull" not in compile_latex(tmp_path, text, width="15cm")
