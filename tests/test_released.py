"""What users stored with a release opens whole and resumes.

`released/0.2.2.tar.xz` was written by that release, in a folder that no longer exists. It holds a tiny random
OWL-ViT, its converted weights, four photographs and three runs:

    run --dataset data --model model --steps 2 --protocol crossvlad --defence jpeg:75 --out coevo
    run --dataset data --model model --method joint --passes 12 --epsilon 8/255 --limit 2 --out joint
    evaluate --images joint/adv_images --dataset data --limit 2 --judge model --out imported

The record of `coevo`'s last sample was then deleted, as if the run had been stopped. Its second box has no cell.
"""

import json
import tarfile
from pathlib import Path

import pytest

import coevo_jax
from coevo_jax.models import checkpoints
from coevo_jax.models.weight_cache import ensure_converted
from coevo_jax.runs.folder import RunFolder
from coevo_jax.scoring.summary import summarise
from tests import commands


@pytest.fixture
def study(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "released" / "0.2.2.tar.xz") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COEVO_CACHE", str(tmp_path / "cache"))
    return tmp_path


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return new == old


@pytest.mark.parametrize("run", ["joint", "imported"])
def test_every_stored_value_and_rate_is_read_back(study, run):
    folder = RunFolder(run)
    for record in folder.records():
        assert holds(record.model_dump(mode="json"), json.loads(folder.record_path(record.sample.id).read_text()))
    then, now = json.loads((study / run / "summary.json").read_text()), summarise(folder)
    assert now.complete and now.done == then["done"] == 2
    for scoring, images in then["judges"]["model"]["rates"].items():
        for measure, rate in images["changed"].items():
            assert now.judges["model"].rates[scoring]["changed"][measure].model_dump() == pytest.approx(rate)


def test_a_run_resumes_on_its_converted_weights_and_says_which_version_went_on(study, capsys):
    (stored,) = (path for path in (study / "cache" / "weights").iterdir() if path.is_dir())
    before, old = commands.images(study / "coevo"), list(RunFolder("coevo").records())
    assert [record.status for record in old] == ["done", "skipped", "done"]
    settings = {"model": "model", "steps": 2, "protocol": "crossvlad", "defences": "jpeg:75"}
    run = coevo_jax.attack_dataset("data", out="coevo", **settings)
    assert "Converting" not in capsys.readouterr().err
    assert ensure_converted(checkpoints.resolve("model")) == stored
    first, skipped, third, last = run.folder.records()
    assert (first.verdicts, third.verdicts, skipped.status) == (old[0].verdicts, old[2].verdicts, "skipped")
    del before["000000000004.png"]
    assert commands.images(study / "coevo").items() > before.items()
    assert (first.search.versions, last.search.versions["coevo-jax"]) == ({}, coevo_jax.__version__)
    assert last.verdicts.keys() == {"model", "model+jpeg:75"}
    assert coevo_jax.__version__ in (study / "coevo" / "report.html").read_text()


def test_imported_images_resume_and_are_then_held_against_a_budget(study):
    arguments = ("joint/adv_images", "data", "imported", "none")
    assert coevo_jax.evaluate_images(*arguments, limit=2).complete
    assert coevo_jax.evaluate_images(*arguments, limit=2, epsilon="1/255").failed == 1  # The other image is unchanged.
    assert coevo_jax.evaluate_images(*arguments, limit=2, epsilon="8/255").judges["model"].judged == 2


def test_a_replaced_image_is_noticed_though_its_record_has_no_hash(study):
    first, second = sorted((study / "joint" / "adv_images").iterdir())
    right = second.read_bytes()
    second.write_bytes(first.read_bytes())
    assert [problem.status for problem in coevo_jax.evaluate_run("joint", "none", dataset="data").problems] == [
        "damaged"
    ]
    second.write_bytes(right)
    assert coevo_jax.evaluate_run("joint", "none").complete
