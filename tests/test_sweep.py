"""The sweep command, with made-up runs in place of the search, and once for real."""

import base64
import csv
import dataclasses
import shutil
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from coevo_jax import methods, pipeline, sweep
from coevo_jax.data.datasets import read_dataset
from coevo_jax.data.samples import Dataset
from coevo_jax.data.targets import with_target_pictures
from coevo_jax.engine.protocols import PROTOCOLS
from coevo_jax.errors import InputError
from coevo_jax.models import checkpoints
from coevo_jax.models.checkpoints import Checkpoint
from coevo_jax.models.registry import FAMILIES, TASKS
from coevo_jax.pipeline import checking
from coevo_jax.runs import resuming
from coevo_jax.runs.records import RunInfo
from coevo_jax.scoring.summary import summarise
from coevo_jax.settings import Settings
from coevo_jax.support import cli
from coevo_jax.support.files import hash_if_readable
from coevo_jax.sweeps import paper, plan, studies
from tests import commands
from tests.made_up import ALL, FIFTH, record, save, with_fifth_task
from tests.reporting import compile_latex

MODELS = {"florence2-large": "florence2", "owlvit": "owlvit", "ofa-large": "ofa", "unifiedio2-large": "unifiedio2"}


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys):
    """Two samples, and a search that wins the first and takes 2 s for its 10 passes."""
    lab = types.SimpleNamespace(out=tmp_path / "out", searched=[], models=dict(MODELS))
    lab.data = commands.dataset(tmp_path / "data", 2)
    lab.dataset = read_dataset(lab.data)
    lab.picture = commands.photograph(tmp_path / "dog.jpg")

    def resolve(name, revision=None):
        name = name.removeprefix("maker/")
        if name not in lab.models:
            raise InputError(f"{name} is not set up")
        return Checkpoint(name, FAMILIES[lab.models[name]], tmp_path, f"maker/{name}", revision or f"{name}-1")

    def execute(dataset, settings, out, judges=(), defences=(), quiet=False, verbose=False, known=None):
        model = resolve(settings.model, settings.revision).info
        if settings.method == "mf-ii":
            dataset = with_target_pictures(dataset, settings.target_image, print)
        info = RunInfo(settings=checking.stored_settings(settings, methods.build(settings)), model=model)
        with resuming.start(out, info, dataset) as folder:
            lab.searched += [settings] * bool(folder.pending() and not quiet)
        folder.info.execution["budget"] = PROTOCOLS[settings.protocol](settings.epsilon, [0.226] * 3).budget()
        folder.info.judges |= {one.name: one.info for one in judges_of(judges)} if judges else {model.name: model}
        folder.save_info()
        for one, passed in zip(folder.dataset.samples, (ALL, "od"), strict=False):
            options = {"captions": model.name != "owlvit", "sha256": hash_if_readable(one.image)}
            made = record(one, passed, judges=folder.info.judges, **options)
            save(folder, with_fifth_task(made, "cat") if FIFTH.name in TASKS else made)
        return pipeline.Run(folder, summarise(folder))

    def judges_of(names, *_):
        return [resolve(name) for name in ([names] if isinstance(names, str) else names) if name != "none"]

    def command(line, status=0):
        with pytest.raises(SystemExit) as stop:
            cli.main(sweep.Arguments, sweep.command, ["--dataset", str(lab.data), "--out", str(lab.out), *line.split()])
        text = capsys.readouterr()
        assert stop.value.code == status, text
        lab.lines = text.out.splitlines()
        return " ".join((text.out + text.err).split())

    def table(name, measure="all_tasks", scoring="crossvlad"):
        (path,) = (lab.out / "tables").glob(f"{name}-*.csv")
        rows = [row for row in csv.DictReader(path.read_text().splitlines()) if row["scoring"] == scoring]
        return {(row["judge"], row["group"], row["run"]): row["value"] for row in rows if row["measure"] == measure}

    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(checkpoints, "resolve", resolve)
    monkeypatch.setattr(plan, "resolve_judges", judges_of)
    monkeypatch.setattr(pipeline, "execute", execute)
    lab.command, lab.table, lab.execute = command, table, execute
    lab.methods = lambda: [settings.method for settings in lab.searched]
    return lab


def test_table_i_has_three_judges_and_shares_runs_with_s1(lab):
    text = lab.command(f"I S1 --target-image {lab.picture}")
    assert lab.methods() == ["mix-attack", "mf-it", "mf-ii", "tlm-ic", "craft", "coevo", "tlm-od", "tlm-rc", "tlm-ol"]
    assert {settings.protocol for settings in lab.searched} == {"crossvlad"}
    table, ofa = lab.table("table-I"), "ofa-large (transfer from florence2-large)"
    assert len(table) == 3 * 7 * 2
    assert (table[ofa, "CRAFT", "paper"], table[ofa, "CRAFT", "ours"]) == ("0.204", "0.5")
    assert table["florence2-large", "no attack", "ours"] == "0.0"
    assert {source for _, _, source in lab.table("table-I", scoring="strict")} == {"ours"}
    assert "ours 50.0 100.0 50.0 50.0 62.5 50.0 50.0 8 10.0 2.0 n=2 9-91" in text
    assert "30.8*" in text and "mean of its four tasks is 45.5%" in text
    assert max(len(line) for line in lab.lines if not line.startswith("Wrote")) <= 80 and "…" not in text


def test_the_clean_row_costs_no_search(lab):
    lab.command("I --rows 1 --step-size 1/255")
    assert [settings.epsilon for settings in lab.searched] == [0]
    assert lab.table("table-I")["florence2-large", "no attack", "ours"] == "0.0"
    shutil.rmtree(lab.out)
    assert "from any other row" in lab.command("I --rows 1 craft")
    assert lab.methods()[1:] == ["craft"]
    assert lab.table("table-I")["florence2-large", "no attack", "ours"] == "0.0"


def test_a_grid_keeps_its_protocol_beside_a_table_and_both_give_grey_levels(lab):
    line = "IV grid --vary seed 0 --rows 1"
    plan = lab.command(f"{line} --plan")
    assert "for PGD: about 7.2 of 255 grey levels (crossvlad's epsilon 32/255 of the normalised input), over" in plan
    assert "Our budget: 32 of 255 grey levels, inside the box." in plan
    lab.command(line)
    assert [(one.method, one.protocol) for one in lab.searched] == [("pgd", "crossvlad"), ("coevo", "pixels")]
    for measure, value in (("budget", "32.0"), ("largest_change", "8")):
        assert lab.table("grid", measure) == {("florence2-large", "seed 0", "ours"): value}
    assert "over four times the paper's budget" in lab.command("IV --protocol pixels --show")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--method joint --vary seed 0 1", "seed 1: the same search as seed 0, since joint does not use --seed"),
        ("--method pgd --vary population 6 9", "pgd does not use --population"),
        ("--passes 90 --vary steps 5 9", "coevo does not use --steps"),
        ("--vary de-weight 0.1 0.2", "coevo does not use --de-weight"),
        ("--region box --vary method pgd pgd-box", "method pgd-box: the same search as method pgd."),
        ("--vary passes 90 91", "passes 91: the same search as passes 90."),
        ("--vary epsilon 0.028 0.03", "epsilon 0.03: the same search as epsilon 0.028."),
    ],
)
def test_a_setting_that_changes_nothing_runs_once_and_is_said_to(lab, line, cause):
    assert cause in lab.command(f"grid {line} --plan")
    assert lab.command(f"grid {line}").count(cause) == 2  # In the plan, and under the table.
    assert len(lab.searched) == 1 and [source for _, _, source in lab.table("grid")] == ["ours", "ours, same run"]


def test_a_run_is_found_whatever_its_unused_settings_and_those_are_named(lab):
    lab.execute(lab.dataset, Settings(method="joint", seed=5, momentum=0.1).checked(), lab.out / "mine")
    text = lab.command("grid --vary method joint --population 4")
    assert "Nothing is left" in text and "uses it: --population." in text and "--population 4" not in text
    assert len(list(lab.out.glob("*/run.json"))) == 1
    lab.command("grid --vary seed 0 1")
    assert lab.methods() == ["joint", "coevo", "coevo"]


def test_a_sweep_goes_on_after_its_data_and_its_folder_have_moved(lab, tmp_path):
    lab.command("IV --rows pgd")
    lab.data, lab.out = lab.data.rename(tmp_path / "moved data"), lab.out.rename(tmp_path / "moved out")
    assert "Nothing is left" in lab.command("IV --rows pgd") and lab.methods() == ["pgd"]
    assert lab.table("table-IV")["florence2-large", "PGD", "ours"] == "0.5"


def test_more_samples_extend_a_run_and_fewer_never_show_its_rates(lab):
    def shown(line):
        shutil.rmtree(lab.out / "tables", ignore_errors=True)
        lab.command(f"grid --vary method pgd {line}")
        return [(source, value) for (_, _, source), value in lab.table("grid").items()]

    assert shown("--limit 1") == [("ours", "1.0")]
    assert shown("--show") == [("ours, unfinished", "1.0")]
    assert " 1/2 " in lab.command("grid --vary method pgd --plan")
    assert shown("") == [("ours", "0.5")] and len(list(lab.out.glob("*/run.json"))) == 1
    assert shown("--limit 1") == [("ours", "1.0")] and len(list(lab.out.glob("*/run.json"))) == 2
    assert shown("") == [("ours", "0.5")] and lab.methods() == ["pgd"] * 3


def test_a_missing_photograph_does_not_part_a_sweep_from_its_run(lab):
    lab.command("IV --rows pgd")
    lab.dataset.samples[0].image.unlink()
    assert "Nothing is left" in lab.command("IV --rows pgd --plan")


def test_other_photographs_under_the_same_names_are_another_run(lab):
    lab.command("IV --rows pgd")
    Image.open(photo := lab.dataset.samples[0].image).rotate(180).save(photo)
    assert "No run in" in lab.command("IV --show")


def test_a_grid_beside_a_table_may_vary_the_protocol(lab):
    lab.command("IV grid --vary protocol pixels --rows 1")
    assert [(one.method, one.protocol) for one in lab.searched] == [("pgd", "crossvlad"), ("coevo", "pixels")]


def test_rows_then_show_then_resume(lab):
    lab.command("II --rows pgd-box 6")
    assert lab.methods() == ["pgd-box", "coevo"]
    next(lab.out.glob("*-coevo-*/samples/*2.json")).unlink()
    assert "1 not run yet" in lab.command("II --show") and len(lab.searched) == 2
    sources = [source for _, _, source in lab.table("table-II") if source != "paper"]
    assert sources == ["not run", "ours", "not run", "not run", "not run", "ours, unfinished"]
    lab.command("V --rows RCGA")
    assert "Nothing is left to search" in lab.command("IV --rows coevo")
    assert lab.methods() == ["pgd-box", "coevo", "coevo"] and len(list(lab.out.glob("*/run.json"))) == 2


def test_a_run_is_found_by_its_settings_weights_and_samples(lab):
    ours = Settings(method="attack-bard", protocol="crossvlad")
    others = Dataset(samples=[one.model_copy(update={"target": "bird"}) for one in lab.dataset.samples])
    lab.execute(lab.dataset, dataclasses.replace(ours, seed=1).checked(), lab.out / "other seed")
    lab.execute(lab.dataset, dataclasses.replace(ours, revision="old").checked(), lab.out / "other weights")
    lab.execute(others, ours.checked(), lab.out / "other samples")
    assert "No run in" in lab.command("S1 --show") and not (lab.out / "tables").exists()
    lab.execute(lab.dataset, ours.checked(), lab.out / "any name")
    lab.searched.clear()
    lab.command("I S1 --rows tlm-ic attack-bard")
    assert lab.searched == [] and lab.table("table-S1")["florence2-large", "TLM-IC", "ours"] == "0.5"


def test_samples_without_a_picture_are_named_first_and_their_run_is_found_again(lab, tmp_path):
    label = tmp_path / "data/labels/000000000002.json"
    label.write_text(label.read_text().replace('"cat"', '"bird"').replace("dog", "cat"))
    assert "mf-ii: Left out 000000000001" in lab.command("I --plan")
    assert "1 rejected" in lab.command("I --rows mf-ii", status=3)
    assert "Nothing is left" in lab.command("I --rows mf-ii", status=3) and lab.methods() == ["mf-ii"]


def test_the_plan_uses_measured_seconds_and_runs_no_row(lab):
    text = lab.command("III --plan --steps 10")
    passes = 2 * sum(size * 31 + 2 for size in (6, 9, 12, 15, 9, 9, 9))
    assert "timing two generations" in text and "7 runs to search" in text and lab.searched == []
    assert f"at most {passes:,} passes" in text and f"about {passes * 0.2 / 60:.0f} min, at 0.2 s a pass" in text
    assert "timing two" not in lab.command("II --plan")
    lab.command("III --rows 1")
    shutil.rmtree(lab.out / ".timing")
    assert "timing two" not in lab.command("II --plan")


def test_what_the_model_cannot_run_is_shown_as_such(lab):
    text = lab.command("S1 --model owlvit --protocol pixels --passes 135")
    assert "tlm-ic" not in lab.methods() and ("owlvit", "TLM-IC", "cannot run") in lab.table("table-S1")
    assert "searched on owlvit, --protocol pixels, --passes 135" in text and "owlvit has only OD, RC, OL" in text
    assert "tlm-ic" in lab.command("S1 --model owlvit --rows 1", status=2)


def test_all_tasks_is_called_ctsr4_only_for_the_papers_four(lab, monkeypatch):
    assert "Avg CTSR-4 CTSR-3" in lab.command("IV --rows pgd")
    monkeypatch.setitem(TASKS, FIFTH.name, FIFTH)
    monkeypatch.setenv("COLUMNS", "100")
    text = lab.command("IV --rows pgd")
    assert "QUIZ_1 Avg tasks CTSR-3 CTSR-4" in text and "has IC, OD, RC, OL, QUIZ_1, so its average and all" in text
    ours = "florence2-large", "PGD", "ours"
    assert (lab.table("table-IV")[ours], lab.table("table-IV", "ctsr4")[ours]) == ("0.0", "0.5")


def test_strict_comes_first_except_beside_the_papers_figures(lab):
    for line, first in (("IV --rows pgd", "crossvlad"), ("grid --vary method pgd", "strict")):
        assert lab.command(line).partition("Scoring: ")[2].startswith(first)


def test_a_grid_of_seeds_gives_the_mean_and_what_was_recognised(lab):
    assert "over 2 seeds, strict success on all tasks has a mean of 50.0%" in lab.command("grid --vary seed 0 1")
    assert "Was the object recognised?" in " ".join(lab.lines)
    assert set(lab.table("grid", "source_named", "strict").values()) == {"1.0"}
    assert "over 2 seeds" not in lab.command("grid --method joint --vary seed 0 1")


def test_l2_budgets_under_a_grey_level_apart_are_two_runs(lab):
    lab.command("grid --method joint --goal vanish --norm l2 --vary epsilon 1 1.002")
    assert list(lab.table("grid", "budget_l2", "strict").values()) == ["1.0", "1.002"] and not lab.table("grid")


def test_the_page_explains_its_abbreviations_and_holds_its_latex(lab, tmp_path):
    lab.command("V --rows 1")
    (tex,) = lab.out.glob("tables/*.tex")
    page = tex.with_suffix(".html").read_text()
    assert all(words in page for words in ("Caption (IC)", "cross-task success rate", "particle swarm optimisation"))
    assert f'{base64.b64encode(tex.read_bytes()).decode()}" download="{tex.name}"' in page
    compile_latex(tmp_path, tex.read_text())


def test_a_missing_judge_stops_the_run_but_not_the_showing(lab):
    del lab.models["ofa-large"]
    assert "add --judge florence2-large" in lab.command("I", status=2) and not lab.out.exists()
    assert "transfer from" not in lab.command("I --judge florence2-large --rows craft").partition("Our rows")[0]
    shutil.rmtree(lab.out / "tables")
    lab.command("I --show")
    assert ("ofa-large (transfer from florence2-large)", "CRAFT", "not judged") in lab.table("table-I")
    assert ("florence2-large", "no attack", "ours") in lab.table("table-I")


def test_a_grid_and_other_settings_replace_no_table(lab):
    line = "grid --vary epsilon 4/255 8/255 --vary text-population 6 9"
    assert "Lin et al" not in lab.command(line)
    expected = [("pixels", levels / 255 / 4, size) for levels in (4, 8) for size in (6, 9)]
    assert [(one.protocol, one.step_size, one.text_population) for one in lab.searched] == expected
    lab.command(line)
    (first,) = lab.out.glob("tables/grid-*.csv")
    first.write_text("my edits")
    assert "not judged 8 10.0 2.0" in lab.command(f"{line} --seed 1 --judge none")
    assert "not an earlier report" in lab.command(line, status=2) and first.read_text() == "my edits"


def test_the_plots_are_drawn_with_gaps(lab):
    lab.command("fig1 fig4 --steps 8 --rows 1 5")
    assert [Image.open(path).width for path in lab.out.glob("tables/*.png")] == [1320] * 3
    assert [one.step_size * 255 for one in lab.searched[-2:]] == pytest.approx([1, 16])
    gradient, evolution = (one for one in lab.searched if one.passes)
    assert (gradient.method, evolution.method, gradient.passes) == ("pgd-box", "coevo", evolution.passes)
    assert methods.build(evolution).steps(evolution) == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("VI", "name a table"),
        ("grid", "go together"),
        ("II --vary seed 1", "go together"),
        ("II --plan --show", "one of them"),
        ("I", "--target-image"),
        ("II --rows 7", "PGD+Box"),
        ("II --method craft", "sets --method"),
        ("II --region box", "sets --region"),
        ("II grid --protocol crossvlad --vary protocol pixels", "sets --protocol"),
        ("S2 --epsilon 8/255", "sets --epsilon"),
        ("II --population 2", "row 'IMAGE+EC'"),
        ("grid --vary colour red", "text-population"),
        ("grid --vary seed=1,2", "--vary seed 0 1 2"),
        ("grid --vary seed 1 --vary seed 2", "twice"),
        ("grid --vary steps 1 many", "'many'"),
        ("grid --vary epsilon 8/255 8", "write 8/255"),
        ("grid --vary method coevo nonsense", "nonsense"),
        ("grid --vary model owlvit nonsense", "nonsense"),
        ("grid" + "".join(f" --vary {name} 3 4 5 6 7 8" for name in ("seed", "steps", "chunk", "beta")), "1,296"),
    ],
)
def test_every_row_is_checked_before_any_runs(lab, line, cause):
    assert cause in lab.command(line, status=2)
    assert not lab.out.exists()


def test_one_runs_folder_is_no_folder_of_runs(lab):
    lab.execute(lab.dataset, Settings().checked(), lab.out)
    assert "is one run" in lab.command("II", status=2)


@pytest.mark.parametrize("name", ["II", "ii", "2", "table2", "Table II", "table-ii"])
def test_names_as_people_type_them(name):
    assert [study.name for study in studies.choose([name], Settings(), ())] == ["table-II"]


@given(st.sampled_from([field.name for field in dataclasses.fields(Settings)]), st.text() | st.floats().map(str))
def test_any_grid_value_is_a_setting_or_a_message(name, text):
    try:
        (row,) = studies.choose(["grid"], Settings(), [(name, text)])[0].rows
        assert row.settings(Settings()).checked() == row.settings(Settings())
    except InputError as error:
        assert name.replace("_", "-") in str(error) or "rows" in str(error)


def test_the_starred_averages_are_those_that_the_tasks_contradict():
    found = [*paper.TABLE_I.values(), paper.TABLE_II, paper.TABLE_III, paper.TABLE_IV, paper.TABLE_V, paper.TABLE_S2]
    for row in (row for table in found for row in table.values()):
        mean = sum(row[task].value for task in ALL.split()) / 4
        assert row["average"].slip == (abs(mean - row["average"].value) > 0.001)


@pytest.mark.slow
def test_a_real_sweep_reuses_a_run(tiny_owlvit, tmp_path):
    common = ["--dataset", commands.dataset(tmp_path / "data", 2), "--model", tiny_owlvit, "--passes", 40]
    out = tmp_path / "out"
    assert "s a pass" in " ".join(commands.command("sweep", "II", *common, "--out", out, "--plan").stdout.split())
    commands.command("run", *common, "--method", "pgd-box", "--protocol", "crossvlad", "--out", out / "mine")
    before = commands.images(out / "mine")
    commands.command("sweep", "II", *common, "--out", out, "--rows", "pgd-box", "coevo")
    assert commands.images(out / "mine") == before and len(list(out.glob("*/run.json"))) == 2
    rows = list(csv.DictReader(next(out.glob("tables/*.csv")).read_text().splitlines()))
    passes = {row["group"]: float(row["value"]) for row in rows if row["measure"] == "passes"}
    assert passes.keys() == {"PGD+Box", "CoEvoAttack"} and max(passes.values()) <= 40
