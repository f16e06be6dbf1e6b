"""The authors' UnifiedIO-2 code on a tiny random model. Needs COEVO_UNIFIEDIO2_PYTHON, but not Meta's tokenizer."""

import os
from unittest import mock

import numpy as np
import pytest

from coevo_jax.bridges import environments, unifiedio2_judge
from coevo_jax.bridges.pixels import pack
from coevo_jax.errors import InputError
from coevo_jax.tasks.answers import Question
from tests import bridged

pytestmark = pytest.mark.slow
with mock.patch.dict(os.environ, COEVO_UNIFIEDIO2_TOKENIZER=__file__):
    ENVIRONMENT = bridged.users_environment("unifiedio2")
folder, probe, model = bridged.folder, bridged.probe, bridged.model


def test_the_command_runs_all_four_tasks(tmp_path, folder, probe):
    tokenizer = str(folder / "tokenizer.model")
    verdict = bridged.evaluate(tmp_path, "unifiedio2-large", folder, COEVO_UNIFIEDIO2_TOKENIZER=tokenizer)
    assert verdict.clean.ic.text and verdict.clean.rc.text


def test_the_prompts_are_the_authors(probe):
    caption, detect, locate, region = probe.call("prompts")
    assert (caption, detect) == (unifiedio2_judge.CAPTION, unifiedio2_judge.DETECT)
    assert locate.replace("{}", "hot dog") == unifiedio2_judge.locate("hot dog")
    assert region.replace("{box}", "<extra_id_200> <extra_id_1199>") == unifiedio2_judge.name_region([0, 999])


@pytest.mark.parametrize("forced", [False, True])
def test_a_batch_gives_what_the_authors_runner_gives_for_each_prompt(probe, model, forced):
    image = pack(bridged.photograph(120, 70))
    threshold = probe.call("usual_share", {"image": image, "prompt": unifiedio2_judge.CAPTION}) if forced else None
    prompts, decoding = (
        [unifiedio2_judge.CAPTION, unifiedio2_judge.locate("cat")],
        {"max_tokens": 24, "threshold": threshold},
    )
    model.call("set_image", image)
    rows = model.call("generate", decoding | {"prompts": prompts})
    assert rows == [probe.call("alone", decoding | {"image": image, "prompt": prompt}) for prompt in prompts]
    assert rows[0] != rows[1]
    if forced:
        assert {token in unifiedio2_judge.VOCABULARY.bins for token in rows[0]} == {True, False}


def test_the_geometry_is_the_authors(probe):
    random = np.random.default_rng(0)
    for width, height in [(640, 480), (427, 640), (500, 333), (768, 768), *random.integers(20, 900, (36, 2)).tolist()]:
        box = (np.sort(random.uniform(size=(2, 2)), axis=0) * (width, height)).ravel().tolist()
        question = Question(source="cat", target="dog", region=box, width=width, height=height)
        canvas = unifiedio2_judge.Canvas(width, height, question)
        ids, read = probe.call("geometry", {"width": width, "height": height, "box": box})
        assert [unifiedio2_judge.VOCABULARY.bins[bin] for bin in canvas.region()] == ids
        assert canvas.to_box(canvas.region()) == pytest.approx(read, abs=1e-3)


def test_another_tokenizer_file_is_refused():
    with pytest.raises(InputError, match=r"not the tokenizer\.model of LLaMA 1 or 2"):
        environments.check(ENVIRONMENT)
