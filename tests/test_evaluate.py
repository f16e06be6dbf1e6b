"""Judging run folders and other tools' images. One test starts a real judge; the others keep it in this process."""

import functools
import shutil

import numpy as np
import pytest
from PIL import Image

from coevo_jax import evaluate
from coevo_jax.data.images import load_image, resize
from coevo_jax.data.samples import make_sample
from coevo_jax.errors import CallError, InputError, KilledError
from coevo_jax.evaluate import evaluate_images, evaluate_run
from coevo_jax.judges.client import Judge
from coevo_jax.judges.server import JudgeServer
from coevo_jax.models.checkpoints import resolve
from coevo_jax.pipeline import judging
from coevo_jax.pipeline.importing import match
from coevo_jax.runs.folder import RunFolder, lock
from coevo_jax.support import cli
from coevo_jax.tasks.answers import Answers
from tests import tiny

IDS = ("a", "b", "c", "d")


class Judges:
    """Takes the place of `Judge`: the same service, without a process of its own, and with a log."""

    def __init__(self):
        self.loads, self.asked, self.failure, self.fail_from = 0, [], None, 0

    def __call__(self, checkpoint, head_start=None):
        self.loads += 1
        self.service = service(checkpoint)
        return self

    def ask(self, request):
        if self.failure and len(self.asked) >= self.fail_from:
            raise self.failure
        self.asked.append(request)
        return Answers(**self.service.answer(**request.model_dump(mode="json")))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


@functools.cache
def service(checkpoint):
    return JudgeServer(checkpoint.family.name, checkpoint.folder)


@pytest.fixture(autouse=True)
def judges(monkeypatch):
    monkeypatch.setattr(judging, "Judge", judges := Judges())
    return judges


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.owlvit(tmp_path_factory.mktemp("models") / "best")


@pytest.fixture
def work(tmp_path):
    """Four photographs with their table, and another tool's images: each 5 grey levels brighter in the box."""
    (tmp_path / "theirs").mkdir()
    for seed, name in enumerate(IDS):
        pixels = np.random.default_rng(seed).integers(0, 250, (48, 80, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
        pixels[8:40, 10:50] += 5
        Image.fromarray(pixels).save(tmp_path / "theirs" / f"{name}.png")
    rows = [f"{name}.png,10,8,40,32,cat,dog" for name in IDS]
    (tmp_path / "set.csv").write_text("\n".join(["image,x,y,width,height,source,target", *rows]))
    return tmp_path


def bring(work, judge="none", **options):
    return evaluate_images(work / "theirs", work / "set.csv", work / "run", str(judge), quiet=True, **options)


@pytest.fixture
def run(work, model):
    """As a search with `model` leaves it before any judge."""
    bring(work)
    folder = RunFolder(work / "run")
    folder.info.model = resolve(str(model)).info
    folder.save_info()
    return folder.path


def verdicts(run):
    return {record.sample.id: record.verdicts for record in RunFolder(run).records()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def status(*arguments):
    with pytest.raises(SystemExit) as exit:
        cli.main(evaluate.Arguments, evaluate.command, list(map(str, arguments)))
    return exit.value.code


def other_weights(model, folder):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors").write_bytes(weights)
    return str(folder)


def test_the_command_with_a_real_child_and_the_runs_own_model(run, work, monkeypatch, capsys):
    evaluate_run(shutil.copytree(run, work / "twin"), defences=["jpeg:75", "blur:1.5", "rescale:0.5"], quiet=True)
    monkeypatch.setattr(judging, "Judge", Judge)
    assert status(run, "--defence", "JPEG:75", "blur:1.5", "--defence", "rescale:.5") == 0
    assert verdicts(run) == verdicts(work / "twin")
    assert list(verdicts(run)["a"]) == ["best", "best+jpeg:75", "best+blur:1.5", "best+rescale:0.5"]
    assert len({str(answers) for verdict in verdicts(run)["a"].values() for _, answers in verdict}) == 8
    printed = capsys.readouterr()
    assert "best+jpeg:75" in printed.out and "4/4, undefended: OD " in printed.err
    assert "all tasks surviving jpeg:75 " in printed.err
    assert (run / "report.html").exists()


def test_judging_resumes_and_loads_nothing_when_nothing_is_left(run, work, judges):
    evaluate_run(shutil.copytree(run, work / "twin"), quiet=True)
    judges.asked, judges.failure, judges.fail_from = [], KeyboardInterrupt(), 5
    assert status(run) == cli.INTERRUPTED
    assert [bool(stored) for stored in verdicts(run).values()] == [True, True, False, False]
    judges.asked, judges.failure, judges.loads = [], None, 0
    assert evaluate_run(run).complete and evaluate_run(run).complete
    assert (judges.loads, [request.image.stem for request in judges.asked]) == (1, ["c", "c", "d", "d"])
    assert verdicts(run) == verdicts(work / "twin")


def test_one_damaged_png_does_not_stop_the_others(run, capsys):
    (run / "adv_images" / "b.png").write_bytes(b"")
    assert status(run) == cli.SOME_SAMPLES_FAILED
    assert "b was not judged" in capsys.readouterr().err
    assert [bool(stored) for stored in verdicts(run).values()] == [True, False, True, True]


def test_a_judge_that_always_fails_ends_the_command(run, judges):
    judges.failure = CallError("CUDA out of memory")
    with pytest.raises(CallError, match="3 samples in a row: CUDA out of memory"):
        evaluate_run(run)


def test_a_changed_original_is_refused_before_the_model_loads(run, work, judges):
    shutil.copy(work / "a.png", work / "d.png")
    with pytest.raises(InputError, match=r"d\.png has changed"):
        evaluate_run(run)
    assert judges.loads == 0


def test_one_name_never_stands_for_two_sets_of_weights(run, work, model, judges):
    namesake = other_weights(model, work / "elsewhere" / "best")
    key = f"best@{resolve(namesake).revision[:8]}"
    evaluate_run(run, namesake)
    summary = evaluate_run(run, [str(model), namesake, str(shutil.copytree(model, work / "copy" / "best"))])
    assert {name: judge.transfer_from for name, judge in summary.judges.items()} == {key: "best", "best": None}
    assert judges.loads == 2
    before = contents(run)
    with (work / "elsewhere" / "best" / "config.json").open("a") as config:
        config.write("\n")
    with pytest.raises(InputError, match="has answers from revision"):
        evaluate_run(run, namesake)
    assert contents(run) == before


def test_the_default_judge_is_the_revision_that_was_searched(run, work, model):
    folder = RunFolder(run)
    folder.info.model = resolve(str(shutil.copytree(model, work / "mine"))).info
    folder.save_info()
    other_weights(model, work / "mine")
    with pytest.raises(InputError, match=f"--judge.*not {folder.info.model.revision}"):
        evaluate_run(run)


def test_others_images_as_they_come(work, model):
    theirs = work / "theirs"
    (theirs / "a.png").unlink()
    Image.fromarray(resize(load_image(work / "a.png"), 768, 768)).save(theirs / "A.BMP")
    (theirs / "c.png").unlink()
    (work / "d.png").write_bytes(b"no image")
    before = contents(theirs)
    summary = bring(work, model, defences="blur:9")
    a, b, c, d = RunFolder(work / "run").records()
    assert (a.audit.largest_change, b.audit.largest_change, b.audit.pixels_changed_outside) == (0, 5, 0)
    assert a.verdicts["best+blur:9"].clean == a.verdicts["best+blur:9"].changed != a.verdicts["best"].changed
    assert max(found.box[2] for found in a.verdicts["best"].changed.od.detections) < 2 * 80
    assert c.verdicts["best"].changed is None and c.verdicts["best"].clean.od.detections and not d.verdicts
    assert [(problem.id, problem.status) for problem in summary.problems] == [("c", "failed"), ("d", "unreadable")]
    assert contents(theirs) == before and RunFolder(work / "run").info.model is None
    assert status(work / "run") == cli.SOME_SAMPLES_FAILED


def test_importing_resumes_takes_late_images_and_refuses_changed_ones(work, judges):
    late = (work / "theirs" / "c.png").rename(work / "late.png")
    (work / "theirs" / "b.png").write_bytes((work / "a.png").read_bytes()[:500])
    assert ["cut off" in problem.reason for problem in bring(work).problems] == [True, False]
    kept = (work / "run" / "adv_images" / "a.png").stat().st_ino
    (work / "run" / "samples" / "d.json").unlink()
    late.rename(work / "theirs" / "c.png")
    shutil.copy(work / "b.png", work / "theirs")
    options = ["--images", work / "theirs", "--dataset", work / "set.csv", "--out", work / "run", "--judge", "none"]
    assert status(*options) == 0
    assert (work / "run" / "adv_images" / "a.png").stat().st_ino == kept and judges.loads == 0
    before = contents(work / "run")
    shutil.copy(work / "a.png", work / "theirs")
    with pytest.raises(InputError, match=r"theirs.a\.png has changed"):
        bring(work)
    assert contents(work / "run") == before


def test_files_are_matched_by_id_then_by_an_unambiguous_stem(tmp_path):
    originals = {"000000000139": "000000000139", "one": "photo", "twin": "twin", "twin__2": "twin", "x": "one"}
    samples = [make_sample(id, f"{stem}.jpg", (0, 0, 9, 9), "cat", "dog") for id, stem in originals.items()]
    for name in ("139.png", "photo.webp", "twin.png", "twin.json"):
        (tmp_path / name).touch()
    found = {id: path.name for id, path in match(tmp_path, samples).items()}
    assert found == {"000000000139": "139.png", "one": "photo.webp", "twin": "twin.png"}
    (tmp_path / "one.png").touch()
    assert match(tmp_path, samples)["one"].name == "one.png" and "x" not in match(tmp_path, samples)
    (tmp_path / "twin.jpg").touch()
    with pytest.raises(InputError, match=r"twin\.jpg and twin\.png"):
        match(tmp_path, samples)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give either a run folder"),
        ("theirs", "not a run folder"),
        ("theirs --images theirs", "give either a run folder"),
        ("--images theirs --dataset set.csv --out run", "needs --judge"),
        ("--images gone --dataset set.csv --out run --judge none", "is not a folder"),
        ("--images empty --dataset set.csv --out run --judge none", "no image directly in"),
        ("--images theirs --dataset set.csv --out theirs/run --judge none", "must lie outside"),
        ("--images theirs --dataset set.csv --out run --judge owl", "neither a known model"),
        ("--images theirs --dataset set.csv --out run --judge none owlvit", "judges nothing"),
        ("--images theirs --dataset set.csv --out run --judge a b --revision main", "belongs to one model"),
        ("--images theirs --dataset set.csv --out run --judge a --defence jpeg", "as jpeg:75"),
    ],
)
def test_bad_input_writes_nothing(work, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(work)
    (work / "empty").mkdir()
    before = set(work.rglob("*"))
    assert status(*arguments.split()) == cli.BAD_INPUT
    assert message in capsys.readouterr().err and set(work.rglob("*")) == before


def test_a_busy_run_is_refused(run):
    with lock(run), pytest.raises(InputError, match="another process"):
        evaluate_run(run)


def test_an_image_outside_the_budget_or_the_region_is_a_failed_attack(work, model):
    shutil.copy(work / "d.png", work / "theirs" / "a.png")
    Image.fromarray(load_image(work / "b.png") + 1).save(work / "theirs" / "b.png")
    Image.fromarray(resize(load_image(work / "c.png"), 96, 96) | 1).save(work / "theirs" / "c.png")

    def failed(**limits):
        return {problem.id: problem.reason for problem in bring(work, model, **limits).problems}

    found = failed()
    assert found.keys() == {"a", "b"} and "allows 32" in found["a"] and "outside the box" in found["b"]
    assert [bool(stored["best"].changed) for stored in verdicts(work / "run").values()] == [False, False, True, True]
    assert failed(region="whole").keys() == {"a"} and verdicts(work / "run")["b"]["best"].changed
    assert failed(epsilon="4/255").keys() == failed().keys() == {"a", "d"}
    assert RunFolder(work / "run").info.settings.items() >= {"epsilon": 4 / 255, "region": "whole"}.items()


def test_a_name_that_the_judge_would_cut_short_is_refused(work, model, capsys):
    long = "large striped domestic shorthaired pet"
    table = (work / "set.csv").read_text()
    (work / "set.csv").write_text(table.replace("cat,dog", f"{long} cat,{long} dog", 1))
    assert not evaluate_images(work / "theirs", work / "set.csv", work / "run", str(model)).complete
    assert "a was not judged: the name 'large striped" in capsys.readouterr().err
    assert [bool(stored) for stored in verdicts(work / "run").values()] == [False, True, True, True]


def test_a_missing_original_waits_and_a_moved_data_set_is_found_again(run, work, capsys):
    (work / "moved").mkdir()
    for name in ("set.csv", "b.png"):
        (work / name).rename(work / "moved" / name)
    assert status(run) == cli.SOME_SAMPLES_FAILED
    assert "b was not judged" in capsys.readouterr().err
    assert [bool(stored) for stored in verdicts(run).values()] == [True, False, True, True]
    assert status(run, "--dataset", work / "moved" / "set.csv") == 0
    assert status(run, "--defence", "jpeg:75") == 0


def test_a_replaced_png_is_never_judged(run):
    shutil.copy(run / "adv_images" / "a.png", run / "adv_images" / "b.png")
    assert not evaluate_run(run).complete
    assert [bool(stored) for stored in verdicts(run).values()] == [True, False, True, True]


def test_samples_that_kill_the_judge_hold_up_no_other(work, model, judges, monkeypatch, capsys):
    def ask(request):
        if request.image.stem in "bcd":
            raise KilledError("out of memory")
        return real(request)

    real = judges.ask
    monkeypatch.setattr(judges, "ask", ask)
    for folder in (work, work / "theirs"):
        shutil.copy(folder / "a.png", folder / "e.png")
    with (work / "set.csv").open("a") as table:
        table.write("\ne.png,10,8,40,32,cat,dog")
    evaluate_images(work / "theirs", work / "set.csv", work / "run", str(model))
    assert [bool(stored) for stored in verdicts(work / "run").values()] == [True, False, False, False, True]
    assert "c was not judged: out of memory" in capsys.readouterr().err


def test_a_shrunken_image_fails_and_stays_failed_without_its_original(work):
    Image.fromarray(resize(load_image(work / "a.png"), 4, 3)).save(work / "theirs" / "a.png")
    (work / "theirs" / "b.png").unlink()
    summary = bring(work)
    assert "shrunk to 4 x 3" in summary.problems[0].reason and summary.audit.images_resized == 1
    (work / "b.png").unlink()
    assert bring(work).failed == summary.failed == 2


def test_a_lost_copy_is_read_again_and_keeps_its_answers(work, model):
    bring(work, model)
    before = verdicts(work / "run")
    shutil.rmtree(work / "run" / "adv_images")
    (work / "b.png").unlink()
    assert bring(work, epsilon="1/255").failed == 4
    assert verdicts(work / "run") == before and len(list((work / "run" / "adv_images").iterdir())) == 3
