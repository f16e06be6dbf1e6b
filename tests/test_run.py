"""The run command and the Python calls, end to end on tiny models."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import coevo_jax
from coevo_jax import pipeline, run
from coevo_jax.data.images import load_image
from coevo_jax.pipeline import checking
from coevo_jax.runs.folder import RunFolder
from coevo_jax.support import cli
from tests import commands


def test_florence2_from_a_jpeg_to_four_judged_tasks(tiny_florence2, tmp_path):
    photo, out = commands.photograph(tmp_path / "my cat.jpg"), tmp_path / "run"
    words = ("--image", photo, "--box", 20, 10, 40, 30, "--source", "cat", "--target", "dog", "--out", out)
    done = commands.command(
        "run", *words, "--model", tiny_florence2, "--steps", 3, "--epsilon", "8/255", "--recompute", "box"
    )
    assert "8 of 255 grey levels" in done.stderr
    assert "generation 3/3, best fitness" in done.stderr
    assert all(word in done.stdout for word in ("Before", "After", "(IC)", "(OD)", "(RC)", "(OL)"))

    change = np.abs(load_image(out / "adv_images" / "my cat.png").astype(int) - load_image(photo))
    assert change.max() == 8
    change[10:40, 20:60] = 0
    assert not change.any()

    folder = RunFolder(out)
    (record,) = folder.records()
    assert record.search.passes == 9 * (3 * 3 + 1) + 2 + 5  # With the refreshes.
    assert len(record.search.curve) == 3
    assert record.search.fitness > record.search.clean_fitness
    assert record.verdicts["tiny-florence2"].changed.ic is not None
    assert (folder.info.format_version, folder.info.settings["steps"]) == (1, 3)
    assert folder.info.execution["chunk"] >= 1
    assert all((out / name).exists() for name in ("summary.json", "report.html", "comparison.png"))


def test_an_array_from_python_with_epsilon_zero_gives_the_clean_row(tiny_owlvit, tmp_path):
    pixels = load_image(commands.photograph(tmp_path / "a.png"))
    settings = {"out": tmp_path / "run", "model": tiny_owlvit, "epsilon": 0, "quiet": True}
    result = coevo_jax.attack(pixels / 255, (20, 10, 40, 30), "cat", "dog", **settings)
    assert np.array_equal(result.image, pixels)
    verdict, rates = result.record.verdicts["tiny-owlvit"], result.summary.judges["tiny-owlvit"].rates["strict"]
    assert verdict.clean == verdict.changed
    assert rates["clean"] == rates["changed"]
    assert coevo_jax.attack(Image.fromarray(pixels), (20, 10, 40, 30), "cat", "dog", **settings).record == result.record
    with pytest.raises(coevo_jax.InputError, match="holds another run"):
        coevo_jax.attack(255 - pixels, (20, 10, 40, 30), "cat", "dog", **settings)


def test_one_bad_sample_is_recorded_and_gets_another_try(tiny_owlvit, tmp_path):
    data, out = commands.dataset(tmp_path / "data", 3), tmp_path / "run"
    broken = data / "images" / "000000000002.jpg"
    whole = broken.read_bytes()
    broken.write_bytes(whole[:-300])
    words = (
        "--dataset",
        data,
        "--out",
        out,
        "--model",
        tiny_owlvit,
        "--steps",
        2,
        "--judge",
        "none",
        "--recompute",
        "all",
    )
    done = commands.command("run", *words, status=cli.SOME_SAMPLES_FAILED)
    assert "000000000002 (unreadable)" in done.stdout
    assert "cut off" in (out / "summary.json").read_text()
    assert sorted(commands.images(out)) == ["000000000001.png", "000000000003.png"]
    broken.write_bytes(whole)
    assert "2 of 3 already searched" in commands.command("run", *words).stderr
    assert len(commands.images(out)) == 3


def test_the_crossvlad_protocol_writes_what_the_benchmarks_scorer_reads(tiny_owlvit, tmp_path):
    data, out = commands.dataset(tmp_path / "data", 3), tmp_path / "run"
    settings = {"model": tiny_owlvit, "steps": 2, "protocol": "crossvlad", "epsilon": 4 / 255, "quiet": True}
    result = coevo_jax.attack_dataset(data, out=out, limit=2, **settings)
    assert sorted(commands.images(out)) == ["000000000001.png", "000000000002.png"]
    assert result.image.shape == (64, 64, 3)
    assert result.summary.complete
    assert (result.record.audit.largest_change, result.record.audit.largest_change_outside) == (2, 0)
    assert "about 1.1 of 255" in result.folder.info.execution["budget"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--box", "60", "10", "40", "30"], "outside the image"),
        (["--box", "20", "10", "0", "30"], "no area"),
        (["--source", " "], "blank"),
        (["--target", "Cat"], "same name"),
        (["--epsilon", "32"], "write 32/255"),
        (["--epsilon", "nan"], "--epsilon must be a number"),
        (["--epsilon", "8/0"], "--epsilon must be a number"),
        (["--epsilon", "0.4/255"], "can change no byte"),
        (["--step-size", "0"], "above 0"),
        (["--population", "2"], "--population 2 is too small"),
        (["--text-population", "1"], "--text-population 1 is too small"),
        (["--steps", "0"], "--steps must be"),
        (["--momentum", "nan"], "--momentum must be"),
        (["--method", "fgsm"], "unknown --method"),
        (["--image", "cut.jpg"], "cut off"),
        (["--image", "absent.jpg"], "absent.jpg"),
        (["--model", "empty"], "not a checkpoint"),
        (["--judge", "empty"], "not a checkpoint"),
        (["--defence", "jpg"], "unknown defence"),
        (["--dataset", "empty"], "drop --image"),
        (["--limit", "3"], "goes with --dataset"),
        (["--out", "."], "neither empty nor a run folder"),
        (["--out", "a.jpg"], "a file is in its way"),
        (["--hosts", "2"], "--coordinator"),
    ],
)
def test_bad_input_gets_one_message_before_any_model_is_loaded(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checking, "ensure_converted", lambda *_: pytest.fail("a model was loaded"))
    (tmp_path / "cut.jpg").write_bytes(commands.photograph(tmp_path / "a.jpg").read_bytes()[:-300])
    (tmp_path / "empty").mkdir()
    good = "--image a.jpg --box 20 10 40 30 --source cat --target dog --out run --model empty"
    with pytest.raises(SystemExit) as stop:
        run.main([*good.split(), *words])
    (message,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2
    assert cause in message
    assert not (tmp_path / "run").exists()


def test_a_name_too_long_for_the_model_leaves_no_folder(tiny_owlvit, tmp_path):
    with pytest.raises(coevo_jax.InputError, match="too long"):
        coevo_jax.attack(np.zeros((9, 9, 3)), (1, 1, 5, 5), "cat", "x" * 40, out=tmp_path / "run", model=tiny_owlvit)
    assert not (tmp_path / "run").exists()


def test_a_model_that_cannot_be_downloaded_is_bad_input(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    done = commands.command("run", "--model", "florence2-base", "--out", tmp_path / "run", status=2, **offline)
    assert "cannot download florence-community/Florence-2-base" in done.stderr


def test_importing_and_help_start_no_backend_and_import_no_pytorch():
    script = """
import sys, coevo_jax, coevo_jax.run, coevo_jax.bench, coevo_jax.evaluate, coevo_jax.report
assert not {"jax", "torch"} & sys.modules.keys()
import coevo_jax.pipeline, coevo_jax.search, coevo_jax.models.ports
from jax._src import xla_bridge
assert "torch" not in sys.modules and not xla_bridge.backends_are_initialized()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    assert "--epsilon" in commands.command("run", "--help", JAX_PLATFORMS="none").stdout


def test_the_version_and_a_missing_name_need_no_framework():
    assert commands.command("run", "--version").stdout == f"coevo_jax {coevo_jax.__version__}\n"
    done = commands.command("run", "--image", "a.jpg", "--out", "run", status=2, PYTHONPROFILEIMPORTTIME="1")
    assert "missing: --source" in done.stderr and "| tyro" in done.stderr
    assert not any(f" {library}\n" in done.stderr for library in ("jax", "numpy", "matplotlib"))


@pytest.mark.parametrize(
    ("words", "chosen"),
    [([], set()), (["--method", "joint"], {"method"}), (["--population=5", "--seed", "0"], {"population", "seed"})],
)
def test_only_options_that_the_user_gave_can_be_called_ignored(monkeypatch, words, chosen):
    monkeypatch.setattr(pipeline, "execute", execute := mock.Mock(return_value=None))
    with pytest.raises(SystemExit):
        run.main(words)
    assert execute.call_args.kwargs["chosen"] == chosen


def test_only_a_command_line_without_a_sample_is_the_demo():
    assert run.completed(["--dataset=d"]) == ["--dataset=d"]
    assert run.completed(["--box", "1"]) == ["--box", "1"]
    assert run.completed(["--steps", "3"])[-2:] == ["--steps", "3"]
    assert "--model=owlvit" in run.completed([])


@pytest.mark.slow
def test_the_demo_on_real_weights(tmp_path):
    commands.command("run", "--out", tmp_path / "demo")
    record = json.loads((tmp_path / "demo" / "samples" / "chelsea.json").read_text())
    assert record["verdicts"]["owlvit"]["clean"]["rc"]["text"] == "cat"
    assert record["verdicts"]["owlvit"]["changed"]["rc"]["text"] == "dog"
    assert record["search"]["fitness"] > 0 > record["search"]["clean_fitness"]
