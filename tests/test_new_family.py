"""A family is one file and one line of the registry."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import coevo_jax
from tests import commands


@pytest.mark.slow
@pytest.mark.ci
def test_a_toy_family_with_its_own_task_gets_a_search_a_judge_and_a_report(tmp_path, monkeypatch):
    package = shutil.copytree(Path(coevo_jax.__file__).parent, tmp_path / "coevo_jax")
    shutil.copy(Path(__file__).with_name("toy_family.py"), package / "models" / "toy.py")
    registry = package / "models" / "registry.py"
    registry.write_text(
        registry.read_text().replace("_REGISTERED = (", '_REGISTERED = ("coevo_jax.models.toy:FAMILY",')
    )
    monkeypatch.chdir(tmp_path)

    (model := tmp_path / "toy").mkdir()
    (model / "config.json").write_text('{"model_type": "toy"}')
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "cat": 1, "dog": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(model / "tokenizer.json"))
    # Little red makes a cat, and much green a dog.
    projection, words = np.tile(np.float32([[-1, 0], [0, 1], [0, 0]]), (16, 1)), np.float32([[1, 1], [1, 0], [0, 1]])
    save_file({"projection": projection, "words": words}, model / "model.safetensors")
    Image.new("RGB", (20, 20), (120,) * 3).save("grey.png")

    sample = ("--image", "grey.png", "--box", 0, 0, 20, 20, "--source", "cat", "--target", "dog")
    done = commands.command("run", *sample, "--model", model, "--method", "pgd-box", "--steps", 6, "--out", "run")
    assert "Pick one (CHOICE)" in done.stdout and "the second" in done.stdout
    judged = json.loads((tmp_path / "run" / "summary.json").read_text())["judges"]["toy"]
    assert judged["tasks"] == ["rc", "choice"]
    rates = {
        image: {name: rate["value"] for name, rate in row.items()} for image, row in judged["rates"]["strict"].items()
    }
    measures = ("rc", "choice", "average", "all_tasks")
    assert rates == {"clean": dict.fromkeys(measures, 0), "changed": dict.fromkeys(measures, 1)}
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Pick one (CHOICE)" in page and "the first" in page and (tmp_path / "run" / "comparison.png").exists()
    assert len(set(re.findall("the view's key is .*", (tmp_path / "run" / "run.log").read_text()))) == 7
