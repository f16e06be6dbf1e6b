"""What a report must say beside its rates: the size of the change, the flags, and only the settings that applied."""

import dataclasses
import functools
import re
import subprocess
import sys

import pytest

from coevo_jax.reports import publish
from coevo_jax.reports.terminal import print_summary
from coevo_jax.settings import Settings
from tests import reporting
from tests.made_up import ALL, record, records, run, run_with_images, sample
from tests.reporting import command

BOXED = {"epsilon": 8 / 255, "region": "box"}


@pytest.fixture
def outputs(tmp_path, capsys):
    return functools.partial(reporting.outputs, tmp_path, capsys)


def logged(one, **fields):
    one.search = one.search.model_copy(update=fields)
    return one


def test_every_output_gives_the_budget_the_region_and_the_largest_change(tmp_path, outputs):
    texts, rows = outputs(run(tmp_path / "a", records(ALL, ""), settings={"epsilon": 16 / 255, "region": "box"}))
    for text in texts:
        assert "Budget: 16 of 255 grey levels, inside the box. Largest change: 8 grey levels, 0 outside" in text
    assert {tuple(row.values())[-5:] for row in rows} == {("16.0", "pixels", "box", "8", "")}


@pytest.mark.parametrize(
    ("extra", "remark"),
    [
        (record(sample("x"), status="skipped"), "1 skipped (never searched, left out)"),
        (logged(record(sample("x")), responded=False), "No usable gradient for 1 sample (x)"),
        (logged(record(sample("x")), versions={"jax": "9.9"}), "1 of 3 samples searched with jax 9.9"),
    ],
)
def test_every_output_gives_the_flags(tmp_path, outputs, extra, remark):
    texts, rows = outputs(run(tmp_path / "a", [*records(ALL, ""), extra], settings=BOXED))
    assert all(remark in text for text in [*texts, rows[0]["note"]])
    assert rows[0]["samples"] == ("2" if extra.status == "skipped" else "3")


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"images": "theirs", **BOXED}, ""),
        (BOXED | {"epsilon": 9 / 255}, "Not like for like. Budget of b: 9 of 255"),
        (BOXED | {"region": "whole"}, "Not like for like. Budget of b: 8 of 255 grey levels, over the whole image"),
        (BOXED | {"protocol": "crossvlad"}, "Not like for like. Budget of b: crossvlad's epsilon 8/255"),
        ({"images": "theirs"}, "Not known to be like for like. Budget of b: none was checked"),
    ],
)
def test_a_difference_between_other_limits_says_so(tmp_path, outputs, settings, warning):
    first = run(tmp_path / "a", records(ALL, ""), settings=BOXED)
    texts, rows = outputs(first, run(tmp_path / "b", records(ALL, ALL), settings=settings))
    for text in [*texts, next(row["note"] for row in rows if row["table"] == "differences")]:
        assert warning in text if warning else "like for like" not in text
    assert all(("No budget was checked" in text) == ("epsilon" not in settings) for text in texts)


def test_a_difference_pairs_no_failed_sample_that_the_judge_has_not_reached(tmp_path, outputs):
    second = [record(sample("s0"), ALL), record(sample("s1"), status="failed", judges=())]
    _, rows = outputs(run(tmp_path / "a", records(ALL, ALL)), run(tmp_path / "b", second))
    assert {(row["value"], row["samples"]) for row in rows if row["table"] == "differences"} == {("0.0", "1")}


def test_another_tools_image_beyond_the_budget_is_shown_and_is_no_success(tmp_path, outputs):
    finished = records(ALL, ALL)
    folder = run_with_images(tmp_path / "a", finished, model=None, settings={"images": "theirs", **BOXED})
    beyond = folder.record("s1")
    beyond.status, beyond.audit = "failed", beyond.audit.model_copy(update={"largest_change": 200})
    folder.save_record(beyond)
    texts, rows = outputs(folder)
    for text in texts:
        assert "Largest change: 200 grey levels" in text
        assert "1 image (counted as unsuccessful); the largest change in the others is 8." in text
    assert {row["value"] for row in rows if row["image"] == "changed"} == {"0.5"}
    assert "adv_images/s1.png" in texts[1] and texts[1].count("data:image/jpeg") == 2


def test_a_lost_image_keeps_its_answers_and_is_neither_shown_nor_linked(tmp_path, capsys):
    folder = run_with_images(tmp_path / "a", records(ALL))
    assert publish(folder).complete
    folder.image_path("s0").unlink()
    print_summary(folder, summary := publish(folder))
    assert not summary.complete and [(one.id, one.status) for one in summary.problems] == [("s0", "damaged")]
    assert summary.judges["model"].rates["strict"]["changed"]["all_tasks"].value == 1
    page, terminal = (folder.path / "report.html").read_text(), capsys.readouterr().out
    assert "data:image/jpeg" not in page and 'adv_images/s0.png"' not in page and "Picture" not in terminal
    assert "Missing or replaced" in page and "Missing or replaced" in terminal


def test_the_picture_is_drawn_from_a_moved_original_and_never_from_another(tmp_path):
    folder = run_with_images(tmp_path / "a", records(ALL))
    (tmp_path / "data.csv").write_text("id,image,x,y,width,height,source,target\ns0,moved.png,10,10,40,30,cat,dog\n")
    (tmp_path / "photo.png").rename(tmp_path / "moved.png")
    (tmp_path / "photo.png").write_bytes(folder.image_path("s0").read_bytes())
    assert command(folder.path) == 0 and not (folder.path / "comparison.png").exists()
    assert command(folder.path, "--dataset", tmp_path / "data.csv") == 0 and (folder.path / "comparison.png").exists()


def test_a_run_without_a_target_finds_its_moved_data_set(tmp_path):
    untargeted = sample("s0").model_copy(update={"target": "", "goal": "other"})
    folder = run_with_images(tmp_path / "a", [record(untargeted, ALL)])
    folder.info.settings["goal"] = "other"
    folder.save_info()
    (tmp_path / "data.csv").write_text("image,x,y,width,height,source\nmoved.png,10,10,40,30,cat\n")
    (tmp_path / "photo.png").rename(tmp_path / "moved.png")
    assert command(folder.path, "--dataset", tmp_path / "data.csv") == 0 and (folder.path / "comparison.png").exists()


def settings_shown(tmp_path, method, unused):
    stored = dataclasses.asdict(Settings(method=method, passes=60).checked())
    folder = run(tmp_path / "a", records(ALL, ""), settings=stored)
    folder.info.unused = unused
    folder.save_info()
    script = "import sys; from coevo_jax import report; report.command(report.Arguments([sys.argv[1]]))"
    script += "; print('jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, folder.path], capture_output=True, text=True, check=True)
    names = re.findall(r"<tr><th>([\w ]+)</th><td>", (folder.path / "report.html").read_text())
    return set(names), done.stdout.endswith("True\n")


@pytest.mark.parametrize(
    ("method", "unused", "hidden", "needs_jax"),
    [
        ("joint", ["seed", "momentum"], {"seed", "momentum"}, False),
        ("joint", None, {"seed", "momentum", "population", "steps", "de_weight"}, True),
        ("never_imported:method", None, set(), False),
    ],
)
def test_the_page_lists_only_the_settings_that_applied(tmp_path, method, unused, hidden, needs_jax):
    shown, imported = settings_shown(tmp_path, method, unused)
    assert {"seed", "momentum", "population", "steps", "de_weight", "passes", "epsilon"} - shown == hidden
    assert ("which applied" in shown, imported) == (":" in method, needs_jax)
