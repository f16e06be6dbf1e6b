import json
import shutil
import textwrap

import numpy as np
import peft
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from coevo_jax.errors import InputError
from coevo_jax.models.checkpoints import resolve
from coevo_jax.support.tensors import load_weights
from tests import tiny


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    florence = {layout: tiny.florence2(root / layout, layout) for layout in ("native", "microsoft")}
    return florence | {"owlvit": tiny.owlvit(root / "owlvit")}


@pytest.fixture
def copy(folders, tmp_path):
    return lambda kind: shutil.copytree(folders[kind], tmp_path / kind)


def load(folder):
    return tiny.reference(folder)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    (folder / "model.safetensors").unlink()
    save_file(tensors, folder / "model.safetensors")


def assert_same_weights(one, other):
    torch.testing.assert_close(one.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)


def test_both_layouts_give_the_same_model(folders):
    native, microsoft = load(folders["native"]), load(folders["microsoft"])
    assert_same_weights(native, microsoft)
    assert native.tokenizer.get_vocab() == microsoft.tokenizer.get_vocab()
    assert microsoft.model.lm_head.weight is microsoft.model.get_input_embeddings().weight


@pytest.mark.parametrize(("kind", "size"), [("native", 96), ("microsoft", 96), ("owlvit", 64)])
def test_models_are_frozen_float32_and_stretch_with_pillow(folders, kind, size):
    original = load(folders[kind])
    assert not original.model.training
    assert {(weight.dtype, weight.requires_grad) for weight in original.model.parameters()} == {(torch.float32, False)}
    pixels = np.random.default_rng(0).integers(0, 256, (3, 50, 3), np.uint8)  # Three rows look like three channels.
    stretched = np.array(Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC)) / 255
    wanted = (stretched - original.mean) / original.std
    np.testing.assert_allclose(original.pixel_values(pixels)[0].permute(1, 2, 0), wanted, atol=1e-6)
    assert original.size == size


@pytest.mark.parametrize("layout", ["native", "microsoft"])
def test_decoding_settings_are_explicit_and_padding_rows_cannot_be_written(folders, layout):
    model = load(folders[layout]).model
    settings = model.generation_config
    assert (settings.num_beams, settings.forced_bos_token_id, settings.no_repeat_ngram_size) == (3, 0, 3)
    possible = model.lm_head(torch.ones(32)).isfinite()
    assert possible[: model.config.image_token_id].all() and not possible[model.config.image_token_id :].any()


@pytest.mark.parametrize("kind", ["native", "microsoft", "owlvit"])
def test_wrong_tensors_are_named(copy, kind):
    def spoil(tensors):
        del tensors[min(name for name in tensors if name.endswith("fc1.bias"))]
        tensors[min(name for name in tensors if name.endswith("fc2.bias"))] = torch.zeros(5)
        tensors["stray.weight"] = torch.zeros(1)

    folder = copy(kind)
    edit_tensors(folder, spoil)
    named = r"1 missing \(.*fc1.bias\), 1 unexpected \(stray.weight\), 1 mismatched \(.*fc2.bias is \[5\], not"
    with pytest.raises(InputError, match=named):
        load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors["language_model.final_logits_bias"].add_(1), "final_logits_bias is not zero"),
        (lambda tensors: tensors["image_proj_norm.bias"].fill_(torch.nan), "non-finite.*image_proj_norm.bias"),
        (lambda tensors: tensors.pop("language_model.model.shared.weight"), "missing.*shared.weight"),
    ],
)
def test_unusable_weights(copy, change, message):
    folder = copy("microsoft")
    edit_tensors(folder, change)
    with pytest.raises(InputError, match=message):
        load(folder)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "preprocessor_config.json"])
def test_a_cut_off_file(copy, name):
    path = copy("native") / name
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=f"{name.split('.')[0]}.* is damaged"):
        load(path.parent)


def test_a_pickle_gives_tensors_but_never_runs(copy, folders, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder = copy("microsoft")
    tensors = load_file(folders["microsoft"] / "model.safetensors")
    for tied in ("model.encoder.embed_tokens", "model.decoder.embed_tokens", "lm_head"):
        tensors[f"language_model.{tied}.weight"] = tensors["language_model.model.shared.weight"]
    (folder / "model.safetensors").unlink()
    torch.save(tensors, folder / "pytorch_model.bin")
    assert_same_weights(load(folder), load(folders["native"]))
    torch.save(tensors | {"extra": Toucher()}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="more than named tensors"):
        load(folder)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoints_code_is_ignored(copy, tmp_path):
    folder = copy("microsoft")
    (folder / "modeling_florence2.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", attn_implementation="flex_attention")
    model = load(folder).model
    assert type(model).__module__.startswith("transformers.models.") and model.config._attn_implementation == "sdpa"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("kind", "file", "changes", "message"),
    [
        ("native", "preprocessor_config.json", {"do_center_crop": True}, "no crop"),
        ("native", "preprocessor_config.json", {"resample": 2}, "bicubic"),
        ("native", "config.json", {"image_token_id": 7}, "tokenizer is not this model's"),
        ("microsoft", "config.json", {"vision_config": {}}, "config.json is damaged"),
        ("owlvit", "preprocessor_config.json", {"size": [32, 32]}, "32 px.*64 px"),
    ],
)
def test_files_that_do_not_belong_together(copy, kind, file, changes, message):
    folder = copy(kind)
    edit_json(folder / file, **changes)
    with pytest.raises(InputError, match=message):
        load(folder)


def as_people_load_it(folder):
    """The model and its processor, by transformers alone."""
    original = load(folder)
    if original.model.config.model_type == "owlvit":
        processor = transformers.OwlViTProcessor(original.image_processor, original.tokenizer)
    else:
        original.image_processor.image_seq_length = 10
        original.tokenizer.image_token = "<image>"
        original.tokenizer.image_token_id = original.model.config.image_token_id
        processor = transformers.Florence2Processor(original.image_processor, original.tokenizer)
    return type(original.model).from_pretrained(folder, dtype=torch.float32), processor


def assert_holds(folder, model):
    wanted = {name: tensor.float() for name, tensor in model.state_dict().items()}
    torch.testing.assert_close(load(folder).model.state_dict(), wanted, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["native", "owlvit"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {}),
        (torch.bfloat16, {"max_shard_size": "40KB"}),
        (torch.float16, {"variant": "fp16"}),
        (torch.float16, {"variant": "fp16", "max_shard_size": "40KB"}),
    ],
)
def test_what_save_pretrained_writes_loads(folders, tmp_path, kind, dtype, options):
    model, processor = as_people_load_it(folders[kind])
    model.to(dtype).save_pretrained(tmp_path, **options)
    processor.save_pretrained(tmp_path)
    assert not (tmp_path / "preprocessor_config.json").exists()
    assert any(tmp_path.glob("*.index*.json")) == ("max_shard_size" in options)
    assert_holds(tmp_path, model)
    saved, first = load(tmp_path), load(folders[kind])
    assert (saved.size, saved.mean, saved.std) == (first.size, first.mean, first.std)
    assert saved.tokenizer("A café <loc_3>").input_ids == first.tokenizer("A café <loc_3>").input_ids


def test_a_trainers_checkpoint_loads_and_is_decoded_as_any_other(folders, tmp_path):
    model, processor = as_people_load_it(folders["native"])
    model.generation_config.update(num_beams=1, do_sample=True, repetition_penalty=2.0)
    arguments = transformers.TrainingArguments(tmp_path, max_steps=1, use_cpu=True, disable_tqdm=True)
    rows = [{"input_ids": [0, 9, 2], "labels": [0, 8, 2]}]
    collate = transformers.default_data_collator
    transformers.Trainer(model, arguments, collate, rows, processing_class=processor).train()
    assert_holds(tmp_path / "checkpoint-1", model)
    assert load(tmp_path / "checkpoint-1").model.generation_config == load(folders["native"]).model.generation_config


def test_saving_over_an_older_checkpoint(folders, copy):
    folder, (model, processor) = copy("owlvit"), as_people_load_it(folders["owlvit"])
    first = resolve(str(folder)).revision
    processor.image_processor.image_mean = (0.5, 0.5, 0.5)
    processor.to_json_file(folder / "processor_config.json")
    assert load(folder).mean == (0.5, 0.5, 0.5) and resolve(str(folder)).revision != first
    model.save_pretrained(folder, max_shard_size="40KB")
    assert_holds(folder, model)
    model.layer_norm.bias.data += 1
    model.save_pretrained(folder, max_shard_size="40KB")
    with pytest.raises(InputError, match="two different sets of weights"):
        load(folder)


def test_the_processors_file_beside_an_equal_older_one_keeps_the_revision(folders, copy):
    for kind in ("native", "owlvit"):
        folder, (_, processor) = copy(kind), as_people_load_it(folders[kind])
        processor.to_json_file(folder / "processor_config.json")
        assert resolve(str(folder)).revision == resolve(str(folders[kind])).revision


@torch.no_grad()
def logits(model):
    ids = torch.tensor([[1, 9, 20]])
    if model.config.model_type == "owlvit":
        return model(ids, torch.linspace(-1, 1, 3 * 64 * 64).view(1, 3, 64, 64)).logits
    return model(ids, decoder_input_ids=ids).logits[..., :261]


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("kind", ["native", "owlvit"])
@pytest.mark.parametrize("where", ["alone", "beside", "inside"])
def test_an_adapter_is_refused_with_a_recipe_that_works(folders, copy, tmp_path, monkeypatch, kind, where):
    (base, processor), (trained, _) = as_people_load_it(folders[kind]), as_people_load_it(folders[kind])
    targets = ["q_proj", "lm_head"] if kind == "native" else ["q_proj"]
    lora = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False)
    model = peft.get_peft_model(trained, lora)
    wanted = logits(trained)
    assert not torch.allclose(wanted, logits(base), atol=0.01)
    folder = tmp_path / "adapter" if where == "alone" else copy(kind)
    if where == "inside":
        save_file({name: tensor.clone() for name, tensor in model.state_dict().items()}, folder / "model.safetensors")
    else:
        model.save_pretrained(folder)
    with pytest.raises(InputError, match=r"(?i)lora.*must be merged") as refusal:
        load(folder)
    monkeypatch.chdir(tmp_path)
    names = {"peft": peft, "torch": torch, "processor": processor}
    names |= {"model": model} if where == "inside" else {"base": base}
    exec(textwrap.dedent(str(refusal.value).partition("\n")[2]), names)
    torch.testing.assert_close(logits(load(tmp_path / "merged").model), wanted, rtol=1e-4, atol=1e-4)


def test_a_bridges_model_does_not_pass_over_an_adapter(tmp_path):
    model = torch.nn.Linear(2, 2)
    save_file(model.state_dict() | {"lora_A": torch.ones(1, 2)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"1 unmerged-adapter \(lora_A\)"):
        load_weights(model, tmp_path / "model.safetensors")


def test_a_prompt_table_under_the_encoders_name_is_not_taken_from_an_untied_head(copy, folders):
    def rename(tensors):
        table = tensors.pop("language_model.model.shared.weight")
        tensors["language_model.model.encoder.embed_tokens.weight"] = table
        tensors["language_model.lm_head.weight"] = -table

    folder = copy("microsoft")
    edit_tensors(folder, rename)
    model, table = load(folder).model, load(folders["microsoft"]).model.lm_head.weight
    assert torch.equal(model.get_input_embeddings().weight, table) and torch.equal(model.lm_head.weight, -table)


@pytest.mark.slow
def test_the_true_vocabulary_and_shapes(tmp_path):
    original = load(tiny.florence2(tmp_path, "microsoft", "base"))
    assert len(load_file(tmp_path / "model.safetensors")) == 666  # As in microsoft/Florence-2-base.
    ids = original.tokenizer.convert_tokens_to_ids(["<loc_0>", "<sep>", "<poly>", "<and>", "<image>"])
    assert ids == [50269, 51279, 51286, 51288, 51289]
    assert original.model.lm_head.weight.shape == (51328, 768)
