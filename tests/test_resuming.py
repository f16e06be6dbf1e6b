"""A run that is killed, interrupted or out of disk goes on to the very images of an unbroken one."""

import errno
import json
import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest

import coevo_jax
from coevo_jax.runs.folder import RunFolder, lock
from coevo_jax.support import cli, files
from tests import commands

COUNT = 12


@pytest.fixture(scope="module")
def settings(tiny_owlvit):
    return {"model": tiny_owlvit, "steps": 20}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return commands.dataset(tmp_path_factory.mktemp("data"), COUNT)


@pytest.fixture(scope="module")
def unbroken(data, settings, tmp_path_factory):
    return coevo_jax.attack_dataset(data, out=tmp_path_factory.mktemp("run"), quiet=True, **settings).folder.path


def words(data, out, settings):
    return [
        "--dataset",
        data,
        "--out",
        out,
        *(word for name, value in settings.items() for word in (f"--{name}", value)),
    ]


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@pytest.fixture
def interruptible():
    """A shell starts background jobs with Ctrl-C ignored, and their children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.slow
@pytest.mark.ci
def test_killed_and_interrupted_it_equals_an_unbroken_run(data, settings, unbroken, tmp_path, interruptible):
    out = tmp_path / "run"
    stops = (signal.SIGKILL, 2, -signal.SIGKILL), (signal.SIGINT, 4, cli.INTERRUPTED), (signal.SIGTERM, 6, 143)
    for how, finished, status in stops:
        line = commands.arguments("run", *words(data, out, settings))
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
            wait_for(lambda: len(list(out.glob("samples/*.json"))) >= finished, process)  # noqa: B023
            children = psutil.Process(process.pid).children()
            assert len(children) == 2, "the search, and the judge that waits for it"
            process.send_signal(how)
            assert process.wait() == status
            assert "Traceback" not in process.stderr.read()
        for child in children:
            with pytest.raises(psutil.NoSuchProcess):
                for _ in range(3000):
                    if child.status() == psutil.STATUS_ZOMBIE:
                        raise psutil.NoSuchProcess(child.pid)
                    time.sleep(0.01)
        assert RunFolder(out).pending()
        assert not list(out.glob("started/*")), "no sample is blamed for the stop"
    first = (out / "adv_images" / "000000000001.png").stat().st_mtime_ns
    commands.command("run", *words(data, out, settings))
    assert (out / "adv_images" / "000000000001.png").stat().st_mtime_ns == first
    assert len(commands.images(out)) == COUNT
    assert commands.images(out) == commands.images(unbroken)
    assert [one.verdicts for one in RunFolder(out).records()] == [one.verdicts for one in RunFolder(unbroken).records()]


def test_a_write_that_fails_stops_the_run_and_records_no_failure(data, settings, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    (out / "samples" / "000000000004.json").unlink()
    shutil.rmtree(out / "thumbnails")
    (out / "thumbnails").touch()
    assert "thumbnails" in commands.command("run", *words(data, out, settings), status=cli.FAILED).stderr
    assert [sample.id for sample in RunFolder(out).pending()] == ["000000000004"]
    (out / "thumbnails").unlink()
    commands.command("run", *words(data, out, settings), "--judge", "none", status=cli.SOME_SAMPLES_FAILED)
    assert commands.images(out) == commands.images(unbroken)


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    files.write_text(tmp_path / "a.json", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        files.write_text(tmp_path / "a.json", "new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.json", "old")]


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ({"steps": 21}, "--steps was 20, now 21"),
        ({"seed": 1}, "--seed was 0, now 1"),
        ({"limit": 3}, "lacks 9 of its finished samples"),
    ],
)
def test_other_settings_are_refused_with_the_difference(data, settings, unbroken, other, difference):
    with pytest.raises(coevo_jax.InputError, match=difference):
        coevo_jax.attack_dataset(data, out=unbroken, **settings | other)


def test_other_weights_are_refused(data, settings, unbroken, tiny_florence2):
    with pytest.raises(coevo_jax.InputError, match=r"tiny-owlvit.*tiny-florence2"):
        coevo_jax.attack_dataset(data, out=unbroken, **settings | {"model": tiny_florence2})


def test_a_second_process_is_refused(data, settings, unbroken):
    with lock(unbroken):
        assert "another process" in commands.command("run", *words(data, unbroken, settings), status=2).stderr


def test_a_photograph_that_changed_is_refused(data, settings, unbroken):
    photo = data / "images" / "000000000003.jpg"
    before = photo.read_bytes()
    try:
        commands.photograph(photo, (70, 70))
        with pytest.raises(coevo_jax.InputError, match="has changed"):
            coevo_jax.attack_dataset(data, out=unbroken, **settings)
    finally:
        photo.write_bytes(before)


def test_a_resumed_run_keeps_its_stored_chunk_and_precision(data, settings, unbroken, tmp_path):
    folder = RunFolder(shutil.copytree(unbroken, tmp_path / "run"))
    folder.info.execution |= {"chunk": 9, "precision": "bfloat16"}
    folder.save_info()
    folder.record_path("000000000001").unlink()
    done = commands.command("run", *words(data, folder.path, settings))
    assert "bfloat16" in done.stderr
    assert "9 at a time" in done.stderr


def test_a_resumed_run_takes_another_chunk(data, settings, unbroken, tmp_path):
    folder = RunFolder(shutil.copytree(unbroken, tmp_path / "run"))
    folder.info.execution |= {"chunk": 9}
    folder.save_info()
    folder.image_path("000000000001").unlink()
    resumed = coevo_jax.attack_dataset(data, out=folder.path, chunk=3, **settings).folder
    assert resumed.info.model_dump(exclude={"origin"}) == RunFolder(unbroken).info.model_dump(exclude={"origin"})
    assert commands.images(resumed.path) == commands.images(unbroken)


def test_a_newer_format_is_refused(unbroken, tmp_path):
    folder = RunFolder(shutil.copytree(unbroken, tmp_path / "run"))
    folder.info.format_version = 2
    folder.save_info()
    with pytest.raises(coevo_jax.InputError, match="upgrade"):
        RunFolder(folder.path)


FIRST_RELEASE = {
    "run": "format_version settings model judges versions hardware execution",
    "settings": "method protocol region epsilon step_size steps population text_population seed momentum stabiliser "
    "mutation negative_weight text_steps text_radius text_mutation beta precision chunk",
    "sample": "id image box source target target_caption",
    "search": "clean_fitness fitness curve passes seconds",
}


def as_first_released(value, kind):
    if isinstance(value, list):
        return [as_first_released(one, kind.removesuffix("s")) for one in value]
    if not isinstance(value, dict):
        return value
    kept = FIRST_RELEASE[kind].split() if kind in FIRST_RELEASE else value
    return {key: as_first_released(value[key], key) for key in kept}


def test_a_run_with_only_the_keys_of_the_first_release_opens_and_resumes(data, settings, tmp_path):
    """That release took only whole passes, and the run goes on with them unasked."""
    unbroken, settings = tmp_path / "unbroken", settings | {"steps": 2, "limit": 3}
    coevo_jax.attack_dataset(data, out=unbroken, quiet=True, judges="none", recompute="all", **settings)
    out = shutil.copytree(unbroken, tmp_path / "run")
    for path in [out / "run.json", out / "inputs.json", *out.glob("samples/*.json")]:
        path.write_text(json.dumps(as_first_released(json.loads(path.read_text()), path.stem)))
    assert list(RunFolder(out).records()) == list(RunFolder(unbroken).records())
    for path in out.glob("*/000000000003.*"):
        path.unlink()
    with pytest.raises(coevo_jax.InputError, match=r"--de-weight was 0\.5, now 1"):
        coevo_jax.attack_dataset(data, out=out, de_weight=1, **settings)
    coevo_jax.attack_dataset(data, out=out, quiet=True, judges="none", **settings)
    assert commands.images(out) == commands.images(unbroken)
