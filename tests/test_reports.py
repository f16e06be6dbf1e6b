import csv
import dataclasses
import subprocess
import sys
from collections import Counter

import matplotlib
import numpy as np
import pytest
from PIL import Image

from coevo_jax.data.samples import Box, Rejected
from coevo_jax.models.registry import TASKS
from coevo_jax.reports import publish
from coevo_jax.reports.charts import fitness
from coevo_jax.reports.gallery import BOX_COLOURS
from coevo_jax.reports.latex import as_latex
from coevo_jax.reports.results import gather, gather_all
from coevo_jax.reports.run_tables import MOST_PAIRS, tables
from coevo_jax.reports.spreadsheets import as_csv
from coevo_jax.reports.terminal import print_summary
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import SearchLog
from coevo_jax.scoring.summary import Summary, summarise
from coevo_jax.tasks.answers import Answer, Answers, Verdict
from tests.made_up import ALL, FIFTH, record, records, run, run_with_images, sample
from tests.reporting import command, compile_latex

AWKWARD = ["=1+1", " @SUM(A1)", "a;-2", r"\input{x} 5% & $a_b^c$ #~", "[x]*<|>"]


def awkward_tables(tmp_path, more=0):
    names = AWKWARD + [f"name {index}" for index in range(more)]
    finished = [record(sample(f"s{index}", source=name), ALL) for index, name in enumerate(names)]
    return tables(gather_all([run(tmp_path / "=run_1", finished), run(tmp_path / "[b]", finished)])).values()


def test_publish_reads_each_record_once(tmp_path, monkeypatch):
    folder, reads, read = run(tmp_path, records(ALL, "od", "")), Counter(), RunFolder.record
    expected = summarise(folder)
    monkeypatch.setattr(RunFolder, "record", lambda self, name: reads.update([name]) or read(self, name))
    assert publish(folder) == expected == Summary.model_validate_json((tmp_path / "summary.json").read_text())
    assert reads == {"s0": 1, "s1": 1, "s2": 1}
    assert not (tmp_path / "comparison.png").exists()


@pytest.mark.parametrize(
    ("finished", "options", "expected"),
    [
        ([], {"pending": [sample()]}, "1 not run yet"),
        ([], {"pending": [sample()]}, "no changed image yet. Unless it is still going, repeat its command"),
        (records("", status="skipped"), {}, "no changed image. Mend what"),
        (records("", "", judges=()), {"model": None, "settings": {"images": "x"}}, "No judge has"),
        (records("", status="failed"), {}, "no gradient"),
        (records("", status="unreadable"), {}, "cut off"),
        (records(ALL), {"rejected": [Rejected(id="r", reason="no box given")]}, "no box given"),
        ([*records(ALL), record(sample(), judges=())], {}, "1 image not yet judged by model"),
        (records(ALL, "", judges=("other",)), {}, "other (transfer from model)"),
    ],
)
def test_page_and_terminal_say_what_is_unusual(tmp_path, capsys, finished, options, expected):
    folder = run(tmp_path, finished, **options)
    print_summary(folder, publish(folder))
    assert expected in " ".join(capsys.readouterr().out.split())
    assert expected in (tmp_path / "report.html").read_text()


def test_only_the_same_samples_are_paired(tmp_path):
    second = [
        record(sample("s0"), ALL),
        record(sample("s1"), status="failed"),
        record(sample("s2"), ALL),
        record(sample("s3"), ALL, sha256="another photograph"),
        record(sample("s4", box=Box(0, 0, 9, 9)), ALL),
        record(sample("s5", target="bird"), ALL),
        record(sample("s6"), ALL, judges=()),
        record(sample("new"), ALL),
    ]
    folders = [run(tmp_path / "a/run", records(*[""] * 7)), run(tmp_path / "b/run", second)]
    row = tables(gather_all(folders))["differences"].rows[0]
    assert (row.labels["run"], row.samples, row.cells["all_tasks"].value) == ("b/run", 3, 2 / 3)


def test_rates_by_pair_and_size(tmp_path):
    small = record(sample("small", "car", "bus", Box(0, 0, 8, 6)))
    found = tables([gather(run(tmp_path, [*records(ALL, ""), small]))])
    strict = {
        row.labels["group"]: (row.samples, row.cells["od"].value)
        for row in found["pairs"].rows + found["sizes"].rows
        if row.labels["scoring"] == "strict"
    }
    assert strict == {"cat → dog": (2, 0.5), "car → bus": (1, 0), "25% to 50%": (2, 0.5), "under 5%": (1, 0)}


def test_rare_pairs_share_a_row(tmp_path):
    finished = [record(sample(f"s{index}", f"name {index}")) for index in range(MOST_PAIRS + 3)]
    last = tables([gather(run(tmp_path, finished))])["pairs"].rows[-1]
    assert (last.labels["group"], last.samples) == ("all other pairs", 3)


@pytest.mark.parametrize("curves", [[[0.5]], [[0, 0, 0]], [[0.1], [0.1, 0.2, 0.9]]])
def test_short_flat_and_uneven_curves_are_drawn(tmp_path, curves):
    finished = records(*[""] * len(curves))
    for one, curve in zip(finished, curves, strict=True):
        one.search = SearchLog(clean_fitness=0, fitness=curve[-1], curve=curve, passes=1, seconds=1)
    axes = fitness(gather(run(tmp_path, finished)).scored)
    (bottom, top), median = axes.get_ylim(), axes.lines[0].get_ydata()
    assert median[[0, -1]] == pytest.approx([np.median([curve[end] for curve in curves]) for end in (0, -1)])
    assert bottom < 0 <= median[0] <= median[-1] < top


def test_the_page_is_the_same_each_time_whatever_the_users_matplotlib_settings(tmp_path):
    folder = run(tmp_path, records(ALL, "od"))
    publish(folder)
    first = (tmp_path / "report.html").read_text()
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        publish(folder)
    assert (tmp_path / "report.html").read_text() == first and first.count("<svg") == 3


def test_a_page_without_charts_does_not_import_matplotlib(tmp_path):
    run(tmp_path, records("", "", status="unreadable"))
    script = "import sys; from coevo_jax import report; report.command(report.Arguments([sys.argv[1]]))"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'matplotlib' not in sys.modules", tmp_path], check=True)


@pytest.mark.parametrize("samples", [1, 2])
def test_a_judge_may_have_only_a_task_of_its_own(tmp_path, monkeypatch, capsys, samples):
    monkeypatch.setitem(TASKS, FIFTH.name, FIFTH)
    finished = records(*[""] * samples)
    for one in finished:
        before, after = (Answers(quiz_1=Answer(text=text)) for text in ("one cat", "one dog"))
        one.verdicts["model"] = Verdict(clean=before, changed=after)
    folder = run_with_images(tmp_path / "run", finished)
    print_summary(folder, summary := publish(folder))
    changed = summary.judges["model"].rates["crossvlad"]["changed"]
    assert {name: rate.value for name, rate in changed.items()} == {"quiz_1": 1, "average": 1, "all_tasks": 1}
    page = (folder.path / "report.html").read_text()
    assert "Quiz (QUIZ_1)" in page and page.count("one dog") == 2 * samples and "QUIZ_1" in capsys.readouterr().out
    assert (folder.path / "comparison.png").exists() == (samples == 1)
    assert r"QUIZ\_1" in as_latex(tables([gather(folder)]).values())


def test_csv_holds_no_formula_and_keeps_numbers(tmp_path):
    rows = list(csv.DictReader(as_csv(awkward_tables(tmp_path)).splitlines()))
    assert {row["run"] for row in rows} == {"'=run_1", "[b]"}
    assert {"'=1+1 → dog", "'@SUM(A1) → dog", "a;'-2 → dog"} < {row["group"] for row in rows}
    assert all(float(row["low"]) < 0 == float(row["value"]) for row in rows if row["table"] == "differences")


def test_latex_escapes_names(tmp_path):
    text = as_latex(awkward_tables(tmp_path))
    assert r"\textbackslash{}input\{x\} 5\% \& \$a\_b\textasciicircum{}c\$\\[-2pt]\#\textasciitilde{}" in text
    assert "\n" + r"{[}x{]}{*}\textless{}\textbar{}\textgreater{} $\rightarrow$ dog & 1 & \coevorate{100.0}" in text


def test_latex_compiles(tmp_path):
    first, *others = awkward_tables(tmp_path, more=10)
    wordy = dataclasses.replace(
        first, notes=[f"Note {number} is one of very many, 100% of them." for number in range(200)]
    )
    compile_latex(tmp_path, as_latex([first, wordy, *others]))


def test_command_writes_and_rewrites_its_own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        run(tmp_path / name, records(ALL, ""))
    for _ in range(2):
        assert command("a", "b", "--csv", "new/t.csv", "--latex", "t.tex") == command("a") == 0
    assert "2 runs compared" in (tmp_path / "runs.html").read_text()
    assert "differences,b,model,strict" in (tmp_path / "new/t.csv").read_text()
    assert "Paired differences from a" in (tmp_path / "t.tex").read_text()
    assert (tmp_path / "a/summary.json").exists() and not (tmp_path / "b/summary.json").exists()


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["a", "--out", "mine.html"], "not an earlier report"),
        (["a", "--csv", "a/run.json"], "not an earlier report"),
        (["a", "--latex", "mine.html"], "not an earlier report"),
        (["a", "--csv", "a/samples.csv"], "the run's own files"),
        (["a", "--out", "a"], "not a file"),
        (["a", "--out", "mine.html/page.html"], "in the way"),
        (["a", "--out", "x", "--csv", "./x"], "a file of their own"),
        (["a", "a/"], "named twice"),
        (["a", "missing"], "not a run folder"),
        ([], "at least one"),
    ],
)
def test_command_refuses_and_writes_nothing(tmp_path, monkeypatch, capsys, argv, cause):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    monkeypatch.chdir(tmp_path)
    run(tmp_path / "a", records(ALL))
    (tmp_path / "mine.html").write_text("<!doctype html>\n<p>My own page</p>")
    before = contents()
    assert command(*argv) == 2
    assert cause in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("samples", [1, 3])
def test_terminal_fits_80_columns(tmp_path, capsys, monkeypatch, samples):
    monkeypatch.setenv("COLUMNS", "80")
    finished = [record(sample(f"s{index}", "[red]:cat:\x1b[2J", "dog " * 30), ALL) for index in range(samples)]
    folder = run(tmp_path, finished)
    print_summary(folder, summarise(folder))
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 80 and "…" not in text and "\x1b" not in text
    if samples == 1:
        assert r"[red]:cat:\x1b[2J" in text and text.count("no > yes") == 8
    else:
        assert (text.count("100.0"), text.count("44-100")) == (2 * 8 + 8 + 5,) * 2


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("judges", [("model",), ()])
def test_picture_shows_the_boxes_and_takes_names_as_text(tmp_path, judges):
    folder = run_with_images(tmp_path / "run", [record(sample("s", r"$\nonsense{$", "猫"), ALL, judges=judges)])
    publish(folder)
    picture = folder.path / "comparison.png"
    panels = np.array_split(np.asarray(Image.open(picture).convert("RGB")), 3, axis=1)
    shown = [
        {name for name in ("source", "target") if (panel == list(bytes.fromhex(BOX_COLOURS[name][1:]))).all(-1).any()}
        for panel in panels
    ]
    assert shown == ([{"source"}, {"target"}, set()] if judges else [set()] * 3)
    assert [(panel == level).all(-1).mean() > 0.05 for panel, level in zip(panels, (100, 108, 128), strict=True)] == [
        True
    ] * 3
    before = picture.read_bytes()
    folder.dataset.samples[0].image.unlink()
    publish(folder)
    assert picture.read_bytes() == before
