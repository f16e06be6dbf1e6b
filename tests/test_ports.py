"""The ports against transformers: features, and the gradient with respect to the pixels."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from coevo_jax import load_model
from coevo_jax.benchmark.parity import parity
from coevo_jax.errors import InputError
from coevo_jax.models import checkpoints, converter, ops, ports, pretrained
from coevo_jax.models.converter import relative_error
from coevo_jax.models.weight_cache import ensure_converted, read_manifest, weights_dir
from tests import tiny


def compare(model):
    """Require 1e-4 in float32, and return how the bfloat16 gradient compares with that one."""
    found = parity(checkpoints.resolve(str(model)))
    print(f"\n{model}:", ", ".join(f"{name} {value:.3g}" for name, value in found.items()))
    assert found["features"] < 1e-4 and found["gradient"] < 1e-4 < found["bfloat16_gradient"]
    return found["bfloat16_gradient"], found["bfloat16_same_sign"]


@pytest.mark.parametrize("model", ["tiny_florence2", "tiny_owlvit"])
def test_tiny_models_match_transformers(model, request):
    assert compare(request.getfixturevalue(model))[0] < 0.1


@pytest.mark.slow
@pytest.mark.ci
def test_real_owlvit_matches_transformers():
    error, signs = compare("owlvit")
    assert error < 0.3 and signs > 0.96


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["base", "large"])
def test_the_true_florence2_shapes_match_transformers(shape, tmp_path):
    assert compare(tiny.florence2(tmp_path / shape, shape=shape))[0] < 0.1


@pytest.mark.parametrize("model", ["tiny_florence2", "tiny_owlvit"])
def test_converted_weights_give_the_makers_text_vectors_and_any_subset_of_cells(model, request):
    folder = request.getfixturevalue(model)
    (port, tokenizer), original = load_model(folder), tiny.reference(folder)
    names = ["cat", "traffic light", "café"]
    for name, vector in zip(names, jax.jit(jax.vmap(port.embed))(*tokenizer(names)), strict=True):
        assert relative_error(vector, original.text_vector(name)) < 1e-4
    pixels, cells = np.random.default_rng(0).random((port.size, port.size, 3), np.float32), np.array([1, 4, 5])
    theirs = original.image_features(torch.from_numpy(pixels).permute(2, 0, 1)[None])[0]
    assert relative_error(jax.jit(lambda port: port(pixels, cells))(port), theirs[cells]) < 1e-4


def test_both_layouts_convert_to_the_same_tensors_once(tiny_florence2, tmp_path):
    microsoft = checkpoints.resolve(str(tiny.florence2(tmp_path / "microsoft", layout="microsoft")))
    folders = [ensure_converted(one) for one in (checkpoints.resolve(str(tiny_florence2)), microsoft)]
    native, renamed = map(ports.load_tensors, folders)
    assert native.keys() == renamed.keys()
    assert all(np.array_equal(native[name], renamed[name]) for name in native)
    assert 0 < read_manifest(folders[1]).parity < 1e-4
    assert ensure_converted(microsoft, inform=pytest.fail) == folders[1]


@pytest.mark.parametrize(("layout", "declared"), [("native", True), ("microsoft", False)])
def test_untied_word_tables_reach_the_judge_and_the_port(tmp_path, layout, declared):
    folder = tiny.florence2(tmp_path / "model", layout)
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    (shared,) = (name for name in tensors if name.endswith("shared.weight"))
    names = [shared.replace("shared", f"{stack}.embed_tokens") for stack in ("encoder", "decoder")]
    names.append("lm_head.weight" if layout == "native" else "language_model.lm_head.weight")
    tensors |= {name: tensors[shared].roll(shift, 1) for shift, name in enumerate(names, 1)}
    save_file(tensors, folder / "model.safetensors")
    if declared:
        config, untied = pretrained.read_config(folder), {"tie_word_embeddings": False}
        (folder / "config.json").write_text(
            json.dumps(config | untied | {"text_config": config["text_config"] | untied})
        )
    loaded = converter.Converter(str(folder))
    model, rows = loaded.reference.model, len(tensors[shared])
    assert torch.equal(model.lm_head.weight[:rows], tensors[names[2]].float())
    assert torch.equal(model.model.language_model.decoder.embed_tokens.weight[:rows], tensors[names[1]].float())
    assert loaded.convert(str(tmp_path / "converted")) < 1e-4
    if declared:  # Greedy decoding reads the tables by itself.
        port, pixels = ports.load(tmp_path / "converted", "float32", language=True)[0], np.full((96, 96, 3), 128, "B")
        prompt = np.array([0, 70, 2])
        said = port._generate(pixels, prompt, np.array([2, 0, 2, 2, 2]), 261, True)
        batch = torch.from_numpy(pixels / np.float32(255)).permute(2, 0, 1)[None]
        logits = loaded.reference.logits(batch, prompt.tolist(), said.tolist())
        assert said[2:].tolist() == logits[1:-1, :261].argmax(1).tolist()


def test_a_missing_and_an_unexpected_tensor_are_refused_by_name(tiny_owlvit, tmp_path):
    folder = shutil.copytree(tiny_owlvit, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors["stray.bias"] = tensors.pop("layer_norm.bias")
    save_file(tensors, folder / "model.safetensors")
    checkpoint = checkpoints.resolve(str(folder))
    with pytest.raises(InputError, match=r"missing \(layer_norm.bias\).*unexpected \(stray.bias\)"):
        ensure_converted(checkpoint)
    assert not (weights_dir() / f"owlvit-{checkpoint.revision}").exists()


def test_a_port_that_differs_stores_nothing(tiny_owlvit, tmp_path, monkeypatch):
    monkeypatch.setitem(ops.ACTIVATIONS, "quick_gelu", ops.gelu)
    with pytest.raises(InputError, match="differs from PyTorch"):
        converter.Converter(str(tiny_owlvit)).convert(str(tmp_path / "out"))
    assert not list(tmp_path.iterdir())


def test_damaged_converted_weights_are_named(tiny_owlvit, tmp_path):
    folder = shutil.copytree(ensure_converted(checkpoints.resolve(str(tiny_owlvit))), tmp_path / "copy")
    shutil.rmtree(folder / "tensors")
    with pytest.raises(InputError, match="delete that folder"):
        ports.load(folder, "float32")


def test_the_scripts_convert_their_own_family(tiny_owlvit):
    scripts = Path(__file__).parents[1] / "convert"
    right, wrong = (
        subprocess.run([sys.executable, scripts / name, tiny_owlvit], capture_output=True, text=True)
        for name in ("owlvit.py", "florence2.py")
    )
    assert read_manifest(Path(right.stdout.strip())).family == "owlvit"
    assert (wrong.returncode, wrong.stdout) == (2, "")
