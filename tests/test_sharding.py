"""Several devices and hosts, simulated on the CPU."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from coevo_jax.runs.folder import RunFolder
from tests import commands

ONE_GENERATION = """
import sys, jax, numpy as np
from coevo_jax import load_model
from coevo_jax.benchmark.sample import SAMPLE, photograph
from coevo_jax.engine import programs
from coevo_jax.search import Batching
from coevo_jax.settings import Settings
from tests.searches import Executor

loaded, results = load_model(sys.argv[1]), {}
for count in (1, 4):
    searcher = Executor(*loaded, Settings().checked(), jax.devices()[:count])
    job = searcher.prepare(SAMPLE, photograph())
    start = jax.jit(programs.start)(searcher.model, job.inputs).population.delta
    differentiate = jax.value_and_grad(lambda objective, delta: objective(delta, objective.init())[0], argnums=1)
    objective = programs.OnSample(searcher.model, job.inputs)
    loss, gradient = jax.jit(Batching(1, searcher.mesh).map, static_argnums=0)(differentiate, objective, start)
    state, best = next(searcher.turns(job))
    assert len(state.best_delta.sharding.device_set) == count
    results |= {f"start{count}": start, f"loss{count}": loss, f"gradient{count}": gradient, f"best{count}": best}
np.savez(sys.argv[2], **results)
"""


def cpus(count):
    return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}


@pytest.mark.slow
@pytest.mark.ci
def test_a_sharded_generation_equals_an_unsharded_one(tiny_owlvit, tmp_path):
    line = [sys.executable, "-c", ONE_GENERATION, tiny_owlvit, tmp_path / "out.npz"]
    subprocess.run(line, env=os.environ | cpus(4), check=True)
    results = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(results["start1"], results["start4"])
    for name in ("loss", "gradient", "best"):
        alone, shared = results[f"{name}1"], results[f"{name}4"]
        np.testing.assert_allclose(shared, alone, rtol=0, atol=1e-5 * np.abs(alone).max())


@pytest.fixture(scope="module")
def words(tiny_owlvit, tmp_path_factory):
    data = commands.dataset(tmp_path_factory.mktemp("data"), 5)
    return ["--dataset", data, "--model", tiny_owlvit, "--steps", 3, "--judge", "none"]


@pytest.fixture(scope="module")
def alone(words, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    commands.command("run", *words, "--out", out, **cpus(1))
    return out


def two_hosts(words, devices_each):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    line = commands.arguments("run", *words, "--hosts", 2, "--coordinator", address, "--host")
    options = {"env": os.environ | cpus(devices_each), "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*line, host], **options) for host in "10"]
    try:
        logs = [process.communicate(timeout=240)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], logs
    return logs


@pytest.mark.slow
@pytest.mark.ci
def test_samples_spread_over_hosts_and_devices_give_the_same_images(words, alone, tmp_path):
    second, first = two_hosts([*words, "--out", tmp_path], 2)
    assert "3/3 samples" in first
    assert "2/2 samples" in second
    assert RunFolder(tmp_path).info.hardware["devices"] == 4
    assert commands.images(tmp_path) == commands.images(alone)


@pytest.mark.slow
@pytest.mark.ci
def test_one_image_has_its_population_spread_over_hosts(words, alone, tmp_path):
    cache = Path(os.environ["COEVO_CACHE"]) / "compiled"
    programs = set(cache.iterdir())
    two_hosts([*words, "--limit", 1, "--out", tmp_path], 1)
    assert set(cache.iterdir()) == programs, "a second start would hang on a cached program that spans hosts"
    shared, single = (next(RunFolder(path).records()).search for path in (tmp_path, alone))
    assert shared.curve[0] == pytest.approx(single.curve[0], abs=1e-5)
    assert shared.fitness == pytest.approx(single.fitness, abs=1e-2)
