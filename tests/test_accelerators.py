"""Trouble between a GPU and the libraries is named. No GPU is needed: its device file and packages are stand-ins."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from coevo_jax.support import accelerators, logs
from coevo_jax.support.parent import Child


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def set_up(*packages, gpu=True, **variables):
        monkeypatch.setattr(accelerators, "_DEVICE_FILES", [tmp_path] * gpu)
        monkeypatch.setattr(sys, "path", [str(tmp_path)])
        for name in packages:
            (tmp_path / f"{name.replace('-', '_')}-1.dist-info").mkdir()
        for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK"):
            monkeypatch.setenv(name, "")  # So that it is restored.
            monkeypatch.setenv(name, variables[name]) if name in variables else monkeypatch.delenv(name)

    return set_up


def test_two_cudas_are_named(machine):
    machine("nvidia-cudnn-cu13", "nvidia-nccl-cu13", "nvidia-nvshmem-cu12")
    assert accelerators.cuda_clash() is None
    machine("nvidia-cudnn-cu12")
    assert "nvidia-cudnn-cu12 and -cu13. " in accelerators.cuda_clash()


@pytest.mark.parametrize(
    ("packages", "variables", "cause"),
    [
        ([], {}, "installed without CUDA"),
        (["jax-cuda13-plugin"], {}, "plugin did not start"),
        (["jax-cuda13-plugin"], {"JAX_PLATFORMS": "cpu"}, "JAX_PLATFORMS is 'cpu'"),
        (["jax-cuda12-plugin"], {"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES is ''"),
    ],
)
def test_an_unused_gpu_is_named_with_the_cause(machine, packages, variables, cause):
    machine(*packages, **variables)
    assert cause in accelerators.unused_by_jax()
    machine(gpu=False)
    assert accelerators.unused_by_jax() is accelerators.unused_by_torch(None) is None


@pytest.mark.parametrize("gpu", [True, False])
def test_the_cuda_plugin_checks_its_libraries_only_where_there_is_a_driver(machine, gpu):
    machine(gpu=gpu)
    accelerators.guard_against_missing_driver()
    assert ("JAX_SKIP_CUDA_CONSTRAINTS_CHECK" in os.environ) != gpu
    assert "JAX_PLATFORMS" not in os.environ


def test_a_judge_on_the_cpu_beside_a_gpu_says_so(tmp_path, capsys):
    with logs.recording(quiet=False, verbose=False) as log:
        log.keep_in(tmp_path / "run.log")
        with Child("tests.services:Puppet", {}, title="", environment={"CUDA_VISIBLE_DEVICES": ""}) as child:
            assert child.call("judge_beside_a_gpu") == "cpu"
    assert "the judge runs on the CPU" in capsys.readouterr().err
    assert "the judge runs on the CPU" in log.path.read_text()


@pytest.mark.slow
@pytest.mark.ci
def test_the_check_of_a_device_passes_on_this_one(tmp_path):
    script = Path(__file__).parents[1] / "scripts" / "check-accelerator"
    variables = os.environ | {"PYTHON": os.environ.get("COEVO_IMAGE_PYTHON", sys.executable), "HF_HUB_OFFLINE": "1"}
    subprocess.run([script, "--json", tmp_path / "a.json"], env=variables, check=True)
    results = json.loads((tmp_path / "a.json").read_text())
    assert all(results[check]["passed"] for check in ("parity", "repeatability", "chunk", "batches", "bench"))
    assert (results["chunk"]["used"], results["batches"]["samples_at_once"]) == (9, 4)
    assert results["bench"]["speedup"] > 0
