"""What a rate is of: recognised objects, searches through a defence and other goals, in each output and sample."""

import statistics

import pytest

from coevo_jax.data.samples import Rejected
from coevo_jax.reports import gallery, publish
from coevo_jax.reports.terminal import print_summary
from coevo_jax.scoring.summary import summarise
from coevo_jax.tasks.answers import Verdict
from tests.made_up import ALL, answers, chat_answers, record, records, run, run_with_images, sample
from tests.reporting import outputs, rows_of

JPEG = "model+jpeg:75"


def unseen(name, passed, missed):
    """A record whose clean image gives neither name on the `missed` tasks."""
    one = record(sample(name), passed)
    clean = answers(sample(name, goal="other"), missed)
    clean = clean.model_copy(update={"ol_target": clean.ol_target.model_copy(update={"detections": []})})
    one.verdicts["model"] = Verdict(clean=clean, changed=one.verdicts["model"].changed)
    return one


def rate(summary, key):
    return summary.judges[key].rates["strict"]["changed"]["all_tasks"].value


def test_success_is_also_given_among_the_objects_that_were_recognised(tmp_path, capsys):
    failed = record(sample("failed"), status="failed")
    folder = run(tmp_path / "a", [*records(ALL), failed, unseen("absent", ALL, ALL), unseen("small", "ic", "od")])
    judge = summarise(folder).judges["model"]
    named = {task: judge.source_named[task].value for task in ("ic", "od", "all_tasks")}
    among = {task: (rate.value, rate.samples) for task, rate in judge.success_if_source_named["strict"].items()}
    assert (named, judge.never_named) == ({"ic": 0.75, "od": 0.5, "all_tasks": 0.5}, 1)
    assert among == {"ic": (2 / 3, 3), "od": (0.5, 2), "rc": (1 / 3, 3), "ol": (1 / 3, 3), "all_tasks": (0.5, 2)}
    texts, rows = outputs(tmp_path, capsys, folder)
    for text in texts:
        assert "Source named on the" in text and "Success where the source" in text and "Success without any" in text
        assert "Not recognised in any task before the change: 1 image by model." in text
    assert "On 2 of 4 clean images every task names the source. Among those, 1 of 2 succeed." in texts[1]
    strict = [row for row in rows if (row["table"], row["scoring"], row["measure"]) == ("rates", "strict", "od")]
    assert [(row["image"], row["meaning"], row["value"], row["samples"]) for row in strict] == [
        ("changed", "model: Success after the change", "0.5", "4"),
        ("source_named", "model: Source named on the clean image", "0.5", "4"),
        ("changed_if_source_named", "model: Success where the source was named", "0.5", "2"),
        ("clean", "model: Success without any change", "0.0", "4"),
    ]


def test_one_object_that_is_not_there_is_flagged(tmp_path, capsys):
    folder = run_with_images(tmp_path / "a", [unseen("absent", ALL, ALL)])
    (terminal, page, _), _ = outputs(tmp_path, capsys, folder)
    assert "Not recognised in any task" in terminal and terminal.count("no no > yes no > yes") == 4
    assert "Before the change, 0 of 4 name the source." in page and page.count("source not named") == 4


def test_a_defences_rate_is_that_of_the_search_through_it(tmp_path, capsys):
    defended = records(ALL, ALL, judges=[JPEG])
    defended[0].search = defended[0].search.model_copy(update={"passes": 50})
    defended[0].audit = defended[0].audit.model_copy(update={"largest_change": 9})
    undefended = records(ALL, ALL)
    for one in undefended:
        one.verdicts |= record(one.sample, judges=[JPEG]).verdicts
    folder = run(tmp_path / "a", undefended, through={"jpeg:75": defended})
    summary = publish(folder)
    assert [
        (key, rate(summary, key), j.defence, j.searched_through, j.mean_passes) for key, j in summary.judges.items()
    ] == [
        ("model", 1, None, False, 10),
        (JPEG, 1, "jpeg:75", True, 30),
        (f"{JPEG} (survival)", 0, "jpeg:75", False, 10),
    ]
    assert (summary.complete, summary.audit.largest_change, summary.audit.images, summary.passes) == (True, 9, 4, 20)
    texts, rows = outputs(tmp_path, capsys, folder)
    for text in texts:
        assert f"{JPEG} (searched through)" in text and f"{JPEG} (survival)" in text and "real rate" not in text
    assert "defended/jpeg-75/s0.png" in texts[1]
    audits = {row["run"]: row["value"] for row in rows if (row["table"], row["measure"]) == ("audit", "largest_change")}
    assert audits == {"a": "8", "a through jpeg:75": "9"}
    first = [row for row in rows_of(folder.path / "samples.csv") if (row["id"], row["scoring"]) == ("s0", "strict")]
    assert [(row["judge"], row["all_tasks"], row["searched_through"], row["passes"]) for row in first] == [
        ("model", "1", "0", "10"),
        (JPEG, "1", "1", "50"),
        (f"{JPEG} (survival)", "0", "0", "10"),
    ]


@pytest.mark.parametrize("defence", ["jpeg:75", "rescale:0.5+jpeg:75", "mine:smooth"])
def test_mere_survival_keeps_its_key_and_says_how_to_get_the_real_rate(tmp_path, capsys, defence):
    folder = run(tmp_path / "a", records(ALL, "", judges=("model", key := f"model+{defence}")))
    summary = publish(folder)
    assert (list(summary.judges), rate(summary, key), summary.judges[key].defence) == (["model", key], 0.5, defence)
    texts, rows = outputs(tmp_path, capsys, folder)
    own = next(row for row in rows if (row["table"], row["judge"]) == ("rates", key))
    for text in (*texts, own["meaning"] + own["note"]):
        assert f"{key} (survival)" in text and f"give --defence {defence} to python -m coevo_jax.run" in text
    assert {row["judge"] for row in rows_of(folder.path / "samples.csv")} == {"model", f"{key} (survival)"}


@pytest.mark.parametrize(
    ("defended", "problems", "said"),
    [
        ([], [], "Through jpeg:75: 1 not run yet"),
        (records(ALL, judges=()), [], f"1 image not yet judged by {JPEG}"),
        (records("", status="failed", judges=[JPEG]), [("failed", "jpeg:75")], "s0 through jpeg:75 (failed)"),
        (records(ALL, judges=[JPEG]), [("damaged", "jpeg:75")], "s0 through jpeg:75 (damaged)"),
    ],
)
def test_a_gap_in_a_defended_search_makes_the_run_incomplete(tmp_path, capsys, defended, problems, said):
    folder = run(tmp_path, records(ALL, judges=("model", JPEG)), through={"jpeg:75": defended})
    if "damaged" in said:
        folder.through("jpeg:75").image_path("s0").unlink()
    print_summary(folder, summary := publish(folder))
    assert not summary.complete and [(one.status, one.defence) for one in summary.problems] == problems
    assert said in " ".join(capsys.readouterr().out.split())


def test_a_sample_that_every_search_leaves_out_is_one_problem(tmp_path):
    finished = records("", status="unreadable")
    assert len(summarise(run(tmp_path, finished, through={"jpeg:75": finished})).problems) == 1


@pytest.mark.parametrize("samples", [1, 2])
@pytest.mark.parametrize(
    ("goal", "pair", "words"),
    [
        ("other", "cat → any other name", "gives the object another name"),
        ("vanish", "cat → not reported", "no such object"),
    ],
)
def test_other_goals_speak_of_no_target_and_of_one_scoring(tmp_path, capsys, goal, pair, words, samples):
    finished = [record(sample(f"s{number}", goal=goal), ALL) for number in range(samples)]
    folder = run(tmp_path / "a", finished, settings={"goal": goal})
    texts, rows = outputs(tmp_path, capsys, folder)
    assert all(words in text and "the target" not in text and "Target" not in text for text in texts)
    assert pair in texts[1] and {(row["scoring"], row["goal"]) for row in rows} == {("strict", goal), ("", goal)}


def test_ctsr3_is_left_out_where_it_repeats_all_tasks(tmp_path, capsys):
    for name, captions in (("three", False), ("four", True)):
        texts, rows = outputs(tmp_path, capsys, run(tmp_path / name, records(ALL, "od", captions=captions)))
        found = ["CTSR" in text for text in texts] + [any(row["measure"] == "ctsr3" for row in rows)]
        assert found == [captions] * 4


def test_the_means_of_samples_csv_are_the_rates(tmp_path):
    finished = [*records(ALL, "od", "ic rc"), unseen("=absent", ALL, ALL), record(sample("f"), status="failed")]
    for one in finished[:2]:
        one.verdicts["other"] = Verdict(clean=chat_answers(one.sample, "cat"), changed=chat_answers(one.sample, "dog"))
    gaps = {"pending": [sample("later")], "rejected": [Rejected(id="r", reason="no box")]}
    summary = publish(run(tmp_path, [*finished, record(sample("u"), status="unreadable")], **gaps))
    rows = rows_of(tmp_path / "samples.csv")
    assert len(rows) == summary.samples * 2 * 2 and rows[0]["scoring"] == "strict" and rows[6]["id"] == "'=absent"
    assert {row["status"] for row in rows} == {"done", "failed", "unjudged", "unreadable", "unfinished", "rejected"}
    for key, judge in summary.judges.items():
        for scoring, by_image in judge.rates.items():
            own = [row for row in rows if (row["judge"], row["scoring"]) == (key, scoring)]
            columns = {
                "": by_image["changed"],
                "success_unchanged_": by_image["clean"],
                "source_named_": judge.source_named,
            }
            for prefix, rates in columns.items():
                for name in (*judge.tasks, "all_tasks"):
                    values = [int(row[prefix + name]) for row in own if row[prefix + name]]
                    assert (statistics.fmean(values), len(values)) == (rates[name].value, rates[name].samples)
    assert {row["presence"] for row in rows if row["judge"] == "model"} == {""}


def test_a_report_replaces_and_removes_only_its_own_files(tmp_path, capsys, monkeypatch):
    folder = run(tmp_path, records(*[ALL] * 14))
    (tmp_path / "samples.csv").write_text("id,image\n")
    with monkeypatch.context() as patch:
        patch.setattr(gallery, "LISTED_IN_PAGE", 1)
        publish(folder)
    (further,) = (tmp_path / "report-samples").iterdir()
    (mine := further.with_name("view1-all-1.html")).write_text("my page")
    publish(folder)
    assert list(further.parent.iterdir()) == [mine]
    assert (tmp_path / "samples.csv").read_text() == "id,image\n" and "left as it is" in capsys.readouterr().err
