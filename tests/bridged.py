"""What the tests of the two real bridges share."""

import dataclasses
import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from coevo_jax import demo
from coevo_jax.bridges import environments
from coevo_jax.data.images import load_image, resize, save_png
from coevo_jax.errors import InputError
from coevo_jax.evaluate import evaluate_images
from coevo_jax.models.pretrained import read_config, weight_file
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import ModelInfo
from coevo_jax.support.parent import Child
from coevo_jax.tasks.paper import PAPER_TASKS
from tests.commands import command

FOREIGN = Path(__file__).parent / "foreign"


def users_environment(family):
    """Call it on import, before the tests get their own cache. A Python that is named and is wrong skips nothing."""
    try:
        return environments.find(family)
    except InputError as error:
        if os.environ.get(f"COEVO_{family.upper()}_PYTHON"):
            raise
        pytest.skip(str(error), allow_module_level=True)


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    """A tiny checkpoint, once `probe` has written it. These fixtures use the test module's ENVIRONMENT."""
    return tmp_path_factory.mktemp(request.module.ENVIRONMENT.family)


@pytest.fixture(scope="module")
def probe(request, folder):
    """Meanwhile children get one thread: on a busy machine, a tiny model's threads mostly wait for each other."""
    environment = request.module.ENVIRONMENT
    paths = [FOREIGN, *environment.paths]
    target = f"{environment.family}_probe:Probe"
    with (
        mock.patch.dict(os.environ, OMP_NUM_THREADS="1"),
        Child(target, {"folder": str(folder)}, title="the probe", python=environment.python, paths=paths) as child,
    ):
        yield child


@pytest.fixture(scope="module")
def model(request, folder, probe):
    environment = request.module.ENVIRONMENT
    if environment.tokenizer:
        environment = dataclasses.replace(environment, tokenizer=folder / "tokenizer.model")
    with environment.load(read_config(folder), weight_file(folder), "the judge", 600) as child:
        yield child


def photograph(width, height):
    return resize(load_image(demo.PHOTOGRAPH), width, height)


def evaluate(work, name, model, **variables):
    """Judge one image with the command, and check what all bridges must give. Returns the verdict."""
    pixels = photograph(160, 120)
    save_png(work / "a.png", pixels)
    save_png(work / "theirs" / "a.png", resize(np.invert(pixels), 224, 224))
    (work / "set.csv").write_text("image,x,y,width,height,source,target\na.png,16,12,64,48,cat,hot dog\n")
    evaluate_images(
        work / "theirs", work / "set.csv", work / "run", "none", epsilon="255/255", region="whole", quiet=True
    )
    folder = RunFolder(work / "run")
    folder.info.model = ModelInfo(name="owlvit", source="searched", revision="0")
    folder.save_info()
    done = command("evaluate", work / "run", "--judge", f"{name}={model}", **variables)
    assert f"{name} (transfer from owlvit)" in done.stdout
    assert f"{name} (transfer from owlvit)" in (work / "run" / "report.html").read_text()
    assert json.loads((work / "run" / "summary.json").read_text())["judges"][name]["tasks"] == list(PAPER_TASKS)
    verdict = RunFolder(work / "run").record("a").verdicts[name]
    assert all(answer.raw for answers in (verdict.clean, verdict.changed) for _, answer in answers)
    assert verdict.clean != verdict.changed
    return verdict
