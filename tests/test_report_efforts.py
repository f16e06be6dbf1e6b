"""Success against budget and passes, and the smallest budgets."""

import bisect
import csv
import json

import pytest

from coevo_jax.reports import publish
from coevo_jax.reports.charts import efforts, lines
from coevo_jax.reports.latex import as_latex
from coevo_jax.reports.results import gather, gather_all
from coevo_jax.reports.run_tables import tables
from coevo_jax.reports.spreadsheets import as_csv
from coevo_jax.reports.terminal import print_summary
from coevo_jax.runs.records import Attempt
from coevo_jax.scoring.rates import median_cost
from coevo_jax.scoring.summary import Summary
from tests.made_up import ALL, record, records, run, sample
from tests.reporting import outputs


def searched(name, passed, levels, passes, **options):
    one = record(sample(name), passed, **options)
    attempts = [Attempt(levels=levels, passes=passes, held=True)]
    one.search = one.search.model_copy(update={"passes": passes, "attempts": attempts, "smallest_levels": levels})
    one.audit = one.audit.model_copy(update={"largest_change": levels})
    return one


@pytest.fixture
def smallest(tmp_path):
    finished = [
        searched("clean", ALL, 0, 1),
        searched("easy", ALL, 2, 30),
        searched("hard", ALL, 5, 20),
        searched("unconfirmed", "ic od rc", 1, 4),
        record(sample("failed"), status="failed"),
        record(sample("unreadable"), status="unreadable"),
        searched("unjudged", ALL, 1, 6, judges=()),
    ]
    return run(tmp_path / "smallest", finished, settings={"smallest_epsilon": True})


def test_only_what_the_judge_confirms_counts_and_all_scored_samples_divide(smallest):
    publish(smallest)
    summary = json.loads((smallest.path / "summary.json").read_text())
    judge = summary["judges"]["model"]
    assert {cost: rate["value"] for cost, rate in judge["success_by_budget"].items()} == {"0": 0.2, "2": 0.4, "5": 0.6}
    assert {cost: rate["value"] for cost, rate in judge["success_by_passes"].items()} == {
        "1": 0.2,
        "20": 0.4,
        "30": 0.6,
    }
    assert judge["success_by_budget"]["5"] == pytest.approx(judge["rates"]["strict"]["changed"]["all_tasks"])
    assert judge["smallest_budgets"] == {"clean": 0, "easy": 2, "hard": 5, "unconfirmed": None, "failed": None}
    assert (judge["median_smallest_budget"], summary["mean_passes"]) == (5, 12.2)


@pytest.mark.parametrize(
    ("costs", "median"), [([], None), ([0], 0), ([3, 1, 2], 2), ([4, 1, None, None], 4), ([1, None, None], None)]
)
def test_the_median_is_where_half_succeed(costs, median):
    assert median_cost(costs) == median


def test_terminal_page_and_csv_give_the_figures(smallest, capsys):
    print_summary(smallest, publish(smallest))
    terminal, page = capsys.readouterr().out, (smallest.path / "report.html").read_text()
    for text in (terminal, page):
        assert "median 5 grey levels; 3 of 5 succeed, at 0 to 5" in text and "mean of 12.2 passes" in text
    assert ["none", "unconfirmed,", "failed"] in [line.split() for line in terminal.splitlines()]
    for text in ("Smallest budget: 2 grey levels.", "none that the judge confirms", "2 (held, 30 passes)"):
        assert text in page
    found = tables([gather(smallest)]).values()
    values = {(r["table"], r["group"], r["measure"]): r["value"] for r in csv.DictReader(as_csv(found).splitlines())}
    assert values["by_budget", "2", "all_tasks"] == values["by_passes", "20", "all_tasks"] == "0.4"
    assert [values["smallest", name, "smallest_budget"] for name in ("clean", "unconfirmed")] == ["0", ""]
    assert [values["audit", "", name] for name in ("median_smallest_budget", "passes")] == ["5", "12.2"]
    assert "unconfirmed" not in as_latex(found)


def test_a_run_at_one_budget_claims_no_smallest(tmp_path):
    judge = publish(run(tmp_path, records(ALL, ALL))).judges["model"]
    assert (judge.smallest_budgets, judge.median_smallest_budget, list(judge.success_by_budget)) == ({}, None, [8])
    assert "mallest budget" not in (tmp_path / "report.html").read_text()


def test_runs_share_the_axes(smallest, tmp_path):
    imported = records(ALL, "")
    for one in imported:
        one.search = None
    others = {"imported": imported, "none": records("", ""), "unjudged": records(ALL, judges=())}
    runs = gather_all([smallest, *(run(tmp_path / name, done) for name, done in others.items())])
    budget, passes = ([one for one in axes.patches if not one.get_fill()] for axes in efforts(lines(runs)).values())

    def height(line, cost):
        values, edges, _ = line.get_data()
        assert list(edges) == sorted(edges) and (edges[0], edges[-1]) == line.axes.get_xlim()
        return values[bisect.bisect(edges, cost) - 1]

    assert (len(budget), len(passes)) == (3, 2)
    assert [height(budget[0], levels) for levels in (0, 1, 2, 4, 5)] == [0.2, 0.2, 0.4, 0.4, 0.6]
    assert [height(budget[1], 7), height(budget[1], 8), height(budget[2], 8)] == [0, 0.5, 0]
    assert [height(passes[0], cost) for cost in (1, 10, 20, 50)] == [0.2, 0.2, 0.4, 0.6]
    assert passes[1].get_edgecolor() == budget[2].get_edgecolor() != budget[0].get_edgecolor()


def test_an_l2_run_is_measured_in_lengths(tmp_path, capsys):
    finished = [searched(name, ALL, 90, 10) for name in "abc"]
    for one, length in zip(finished, (0.12345, 1.5, 1.9996), strict=True):
        one.audit = one.audit.model_copy(update={"l2": length})
        one.search.attempts[:] = [Attempt(levels=510, passes=10, held=True)]
    folder = run(tmp_path / "l2", finished, settings={"norm": "l2", "epsilon": 2.0, "smallest_epsilon": True})
    summary = publish(folder)
    judge = summary.judges["model"]
    assert Summary.model_validate_json((folder.path / "summary.json").read_text()) == summary
    assert (list(judge.success_by_budget), judge.smallest_budgets["a"]) == ([0.124, 1.5, 2], 0.12345)
    assert (summary.budget.grey_levels, summary.audit.largest_l2) == (None, 1.9996)
    (terminal, page, latex), rows = outputs(tmp_path, capsys, folder)
    assert all("Budget: an L2 length of 2 with pixels in [0, 1]" in text for text in (terminal, page, latex))
    assert all("median L2 length 1.5; 3 of 3 succeed, at 0.123 to 2" in text for text in (terminal, page))
    assert "2 (held, 10 passes)" in page and "510/255" not in page
    assert {(row["budget_l2"], row["budget_grey_levels"]) for row in rows} == {("2.0", "")}
    charts = efforts(lines(gather_all([folder, run(tmp_path / "linf", records(ALL))])))
    assert [round(axes.get_xlim()[1], 2) for title, axes in charts.items() if "budget" in title] == [9, 2.25]
