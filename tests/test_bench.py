"""The benchmark's plumbing and the peer's fairness. Speed itself is not tested."""

import dataclasses
import json
from unittest import mock

import jax
import numpy as np
import psutil
import pytest
import torch

from coevo_jax import bench, load_model
from coevo_jax.benchmark import baseline
from coevo_jax.benchmark.baseline import Baseline
from coevo_jax.benchmark.sample import SAMPLE, photograph
from coevo_jax.engine import programs
from coevo_jax.errors import InputError
from coevo_jax.methods import METHODS
from coevo_jax.models import checkpoints
from coevo_jax.models.converter import Converter, relative_error
from coevo_jax.models.owlvit import random_weights
from coevo_jax.settings import Settings
from tests import commands
from tests.searches import Executor


@pytest.mark.slow
@pytest.mark.ci
def test_figures_sweep_and_plot(tiny_owlvit, tmp_path):
    words = ("--model", tiny_owlvit, "--peer", "eager", "--devices", 2, "--populations", 4)
    files = ("--json", tmp_path / "b.json", "--plot", tmp_path / "b.png")
    done = commands.command("bench", *words, *files, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    results = json.loads((tmp_path / "b.json").read_text())
    assert (results["population"], results["devices"], results["random_weights"]) == (9, 1, False)
    assert results["seconds_per_generation"] == min(results["timings"])
    assert len(results["timings"]) == len(results["peer"]["timings"]) == 3
    assert results["speedup"] == results["peer"]["seconds_per_generation"] / results["seconds_per_generation"]
    assert [(point["population"], point["devices"]) for point in results["sweep"]] == [(4, 2)]
    assert {probe["attention"] for probe in results["peer"]["probes"]} == {"sdpa", "plain"}
    assert results["versions"]["jax"] == jax.__version__
    assert "Speed-up" in done.stdout
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="never overwritten"):
        bench.command(bench.Arguments(json=tmp_path / "b.json"))


@pytest.mark.slow
def test_on_a_model_that_takes_tiles_a_step_of_joint_is_timed(tiny_smolvlm, tmp_path):
    done = commands.command("bench", "--model", tiny_smolvlm, "--longest-edge", 64, "--json", tmp_path / "b.json")
    results = json.loads((tmp_path / "b.json").read_text())
    assert (results["recompute"], results["exact"]["recompute"], results["tokens"]) == ("box", "all", 5 * 16)
    assert results["peer"]["timings"].keys() == {"recomputed", "kept"}
    assert results["speedup"] == results["peer"]["seconds_per_step"] / min(results["timings"])
    assert "A step of joint" in done.stdout
    with pytest.raises(InputError, match="one trajectory"):
        bench.measure(bench.Arguments(model=str(tiny_smolvlm), populations=(4,)))


def test_the_random_stand_in_for_owlvit_converts_with_its_true_text_length(tmp_path):
    shape = random_weights.BASE._replace(side=64, width=64, text_width=64, layers=1)
    folder = random_weights.make(shape).save(tmp_path / "random")
    assert Converter(str(folder)).convert(str(tmp_path / "converted")) < 1e-4


def test_the_peer_computes_what_we_do(tiny_owlvit):
    settings, checkpoint = Settings(method="image-ec").checked(), checkpoints.resolve(str(tiny_owlvit))
    peer = Baseline(checkpoint.source, checkpoint.revision, dataclasses.asdict(settings), "cpu", "float32")
    executor = Executor(*load_model(tiny_owlvit), settings, jax.devices()[:1])
    job = executor.prepare(SAMPLE, photograph())
    delta = np.zeros_like(job.blank.best_delta)
    delta[:240, :320] = np.random.default_rng(0).uniform(-0.1, 0.1, (240, 320, 3))
    differentiate = jax.jit(
        jax.value_and_grad(lambda objective, delta: objective(delta, objective.init())[0], argnums=1)
    )
    loss, gradient = differentiate(programs.OnSample(executor.model, job.inputs), delta)
    theirs = peer.gradient(torch.from_numpy(delta[:240, :320]).permute(2, 0, 1)[None], ("eager", "plain", 1))
    assert loss.item() == pytest.approx(theirs[0].item(), abs=1e-5)
    assert relative_error(gradient[:240, :320], theirs[1][0].permute(1, 2, 0)) < 1e-4

    peer.generations(("eager", "plain", 9), ("eager", "sdpa", 3), 4)
    assert peer.best_loss.item() < loss
    assert peer.delta.shape == (9, 3, 240, 320)
    assert peer.delta.abs().max() <= 32 / 255 + 1e-7


@pytest.mark.parametrize("model", ["tiny_florence2", "tiny_owlvit"])
def test_the_peer_switches_its_attention_from_one_call_to_the_next(model, request):
    checkpoint = checkpoints.resolve(str(request.getfixturevalue(model)))
    peer = Baseline(checkpoint.source, checkpoint.revision, dataclasses.asdict(Settings().checked()), "cpu", "float32")
    sdpa = torch.nn.functional.scaled_dot_product_attention
    for attention in ("plain", "sdpa", "plain"):
        with mock.patch("torch.nn.functional.scaled_dot_product_attention", wraps=sdpa) as watched:
            peer.probe("measure", "eager", attention, 1, 1)
        assert watched.called == (attention == "sdpa")


@pytest.mark.parametrize("phase", ["measure", "gradient"])
def test_the_peer_skips_a_batch_that_would_get_it_killed(phase, tiny_owlvit, monkeypatch):
    checkpoint = checkpoints.resolve(str(tiny_owlvit))
    peer = Baseline(checkpoint.source, checkpoint.revision, dataclasses.asdict(Settings().checked()), "cpu", "float32")
    quarter = psutil.virtual_memory().available // 4
    monkeypatch.setattr(baseline, "peak_resident_bytes", lambda: psutil.Process().memory_info().rss + quarter)
    assert [peer.probe(phase, "eager", "plain", batch, 1) is not None for batch in (1, 2, 9)] == [True, True, False]


def test_the_peer_compiles_more_variants_than_dynamo_would_by_default(tiny_owlvit):
    """A GPU takes 24: two each of modes, phases and kinds of attention, and three batches."""
    checkpoint, graphs = checkpoints.resolve(str(tiny_owlvit)), []
    Baseline(checkpoint.source, checkpoint.revision, dataclasses.asdict(Settings().checked()), "cpu", "float32")
    doubled = torch.compile(lambda x: 2 * x, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph)
    for size in range(1, 25):
        doubled(torch.ones(size))
    assert len(graphs) == 24


@pytest.mark.slow
def test_every_method_that_the_model_can_run_is_timed(tiny_owlvit):
    _, *lines = commands.command("benchmark.methods", "--model", tiny_owlvit).stdout.splitlines()
    timed = {name: float(seconds) for name, seconds, _ in map(str.split, lines)}
    assert timed.keys() == METHODS.keys() - {"tlm-ic", "attack-bard"}
    assert min(timed.values()) > 0
