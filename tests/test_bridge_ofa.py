"""The authors' real OFA code on a tiny random model. Needs `python -m coevo_jax.bridges ofa` or COEVO_OFA_PYTHON."""

import subprocess

import pytest

from coevo_jax.bridges import ofa_judge
from coevo_jax.bridges.pixels import pack
from coevo_jax.errors import InputError
from tests import bridged

pytestmark = pytest.mark.slow
ENVIRONMENT = bridged.users_environment("ofa")
folder, probe, model = bridged.folder, bridged.probe, bridged.model


def test_the_command_runs_all_four_tasks(tmp_path, folder, probe):
    verdict = bridged.evaluate(tmp_path, "ofa-large", folder, COEVO_OFA_PYTHON=str(ENVIRONMENT.python))
    assert verdict.clean.ic.text and verdict.clean.rc.text
    (found,) = verdict.changed.ol_target.detections
    assert found.label == "hot dog" and max(found.box[::2]) <= 160 and max(found.box[1::2]) <= 120


@pytest.mark.parametrize("decoding", [ofa_judge.WORDS, ofa_judge.ONE_BOX, ofa_judge.MANY_BOXES | {"max_len_b": 12}])
def test_a_batch_gives_what_the_authors_code_gives_for_each_prompt(probe, model, decoding):
    image = pack(bridged.photograph(96, 96))
    prompts = [(ofa_judge.locate("cat"), []), (ofa_judge.NAME_REGION, [58457, 58500, 59000, 59456])]
    model.call("set_image", image)
    rows = model.call("generate", {"prompts": prompts, "decoding": decoding})
    shared = {"image": image, "decoding": decoding}
    assert rows == [probe.call("alone", shared | {"text": text, "ids": ids}) for text, ids in prompts]
    assert rows[0] != rows[1]


def test_a_name_stays_text_and_bins_follow_without_spaces(model):
    text = ofa_judge.locate("</s> <bin_3> café")
    ids = model.call("encode", {"text": text, "ids": [58457, 59456]})
    assert ids[0] == 0 and ids[-3:] == [58457, 59456, 2]
    assert all(token in ofa_judge.VOCABULARY.words for token in ids[1:-3])
    assert model.call("decode", {"runs": [ids[1:-3]]}) == [text]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("missing", r"1 missing \(1\.weight\)"),
        ("deeper", r"1 unexpected \(3\.bias\)"),
        ("shape", r"1\.bias is \[3\], not \[2\]"),
        ("nan", "1 non-finite"),
        ("code", "more than named tensors"),
    ],
)
def test_faulty_weights_are_refused_by_name(probe, tmp_path, fault, message):
    with pytest.raises(InputError, match=message):
        probe.call("load_with", {"fault": fault, "path": str(tmp_path / "pytorch_model.bin")})


@pytest.mark.parametrize("harmless", ["tied", "other part"])
def test_tied_weights_stored_once_and_other_modalities_load(probe, tmp_path, harmless):
    assert probe.call("load_with", {"fault": harmless, "path": str(tmp_path / "model.safetensors")})


def test_that_python_has_neither_jax_nor_this_package():
    code = "from importlib.util import find_spec; print(find_spec('jax'), find_spec('coevo_jax'))"
    assert subprocess.check_output([ENVIRONMENT.python, "-I", "-c", code], text=True).split() == ["None", "None"]
