"""Which of the files that `save_pretrained` writes make the model. Imports neither PyTorch nor transformers."""

import json
from pathlib import Path
from typing import Any

from coevo_jax.errors import InputError
from coevo_jax.models.family import Family

# The first that exists is the one used. An index names the shards that hold the weights.
WEIGHTS = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json", "pytorch_model.bin.index.json")
_VARIANTS = ("model.*.safetensors", "model.safetensors.index.*.json")  # As from `variant="fp16"`.
# A folder's revision depends on this list and on its order.
SMALL_FILES = (
    "config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
)
PROCESSOR = "processor_config.json"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")
# Merged as it is, an adapter on a tied lm_head would change the word embeddings too.
MERGE_RECIPE = """\
  for name, layer in model.named_modules():
      if name.endswith('lm_head.base_layer'):
          layer.weight = torch.nn.Parameter(layer.weight.clone())  # Untie it.
  model.merge_and_unload().save_pretrained('merged')
  processor.save_pretrained('merged')"""
_IMAGE_NUMBERS = ("size", "image_mean", "image_std")
# Loading accepts one value for each of these, so leaving one unsaid cannot give another model.
_IMAGE_STEPS = ("do_resize", "resample", "do_center_crop", "do_rescale", "rescale_factor", "do_normalize")


def read_config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """One of the checkpoint's JSON files. An absent one holds nothing."""
    path = folder / name
    try:
        config = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a model's configuration")
    return config


def weight_names(folder: Path) -> tuple[str, ...]:
    """The names under which the weights may be, best first."""
    named = read_config(folder).get("transformers_weights")
    return (_inside(folder, named, "config.json"),) if named else WEIGHTS


def _weight_files(folder: Path) -> list[Path]:
    if plain := [folder / name for name in weight_names(folder) if (folder / name).is_file()]:
        return plain
    variants = sorted(path for pattern in _VARIANTS for path in folder.glob(pattern) if "-of-" not in path.name)
    if len(variants) > 1:
        names = ", ".join(path.name for path in variants)
        raise InputError(f"{folder} holds several variants of the weights ({names}): keep the one to be measured")
    return variants


def weight_file(folder: Path) -> Path:
    """The file that holds the weights, or the index of their shards."""
    if found := _weight_files(folder):
        return found[0]
    raise InputError(f"{folder} has no {' or '.join(weight_names(folder))}")


def shards(path: Path) -> list[Path]:
    """The files that an index names. Any other weight file has none."""
    if path.suffix != ".json":
        return []
    places = read_config(path.parent, path.name).get("weight_map")
    if not (places and isinstance(places, dict)):
        raise InputError(f"{path} is damaged: it has no weight_map")
    return sorted({path.parent / _inside(path.parent, name, path.name) for name in places.values()})


def other_shards(folder: Path) -> list[Path]:
    """The indexes of whole sets of shards that lie beside the weights. Saving shards leaves an older file in place."""
    return [path for path in _weight_files(folder)[1:] if shards(path) and all(map(Path.is_file, shards(path)))]


def _inside(folder: Path, name: Any, named_in: str) -> str:
    if not isinstance(name, str) or Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"{folder / named_in} names {name!r}, which is not a file of its folder")
    return name


def image_settings_file(folder: Path) -> Path:
    """The file that transformers takes the image processor from."""
    return folder / (PROCESSOR if read_config(folder, PROCESSOR).get("image_processor") else "preprocessor_config.json")


def small_files(folder: Path, family: Family) -> list[str]:
    """The files that decide the model's answers, beside its weights."""
    versioned = read_config(folder, "tokenizer_config.json").get("fast_tokenizer_files") or ()
    names = [*SMALL_FILES, *(_inside(folder, name, "tokenizer_config.json") for name in versioned)]
    if image_settings_file(folder).name == PROCESSOR and not _repeats_preprocessor(folder):
        names.append(PROCESSOR)
    return [name for name in dict.fromkeys([*names, *family.more_files]) if (folder / name).is_file()]


def _repeats_preprocessor(folder: Path) -> bool:
    """Whether processor_config.json prepares images just as preprocessor_config.json does."""

    def number(settings: dict[str, Any], key: str) -> Any:
        value = settings.get(key)
        if key == "size" and value and isinstance(value, int | list):
            sides = value if isinstance(value, list) else [value]
            return {"height": sides[0], "width": sides[-1]}
        return value

    new, old = read_config(folder, PROCESSOR)["image_processor"], read_config(folder, "preprocessor_config.json")
    return (
        bool(old)
        and isinstance(new, dict)
        and all(number(new, key) == number(old, key) for key in _IMAGE_NUMBERS)
        and all(new[key] == old[key] for key in _IMAGE_STEPS if key in new and key in old)
    )


def lacking(folder: Path, family: Family | None) -> list[str]:
    """What the folder needs to be a whole checkpoint."""

    def has(*names: str) -> bool:
        return all((folder / name).is_file() for name in names)

    weights = _weight_files(folder)
    needs = {"config.json": has("config.json"), f"weights ({', '.join(weight_names(folder))})": bool(weights)}
    if weights:
        needs |= {f"the shard {path.name}": path.is_file() for path in shards(weights[0])}
    if family and family.files is not None:
        needs |= {name: has(name) for name in family.files}
        return [need for need, met in needs.items() if not met]
    needs[f"an image processor ({PROCESSOR} or preprocessor_config.json)"] = image_settings_file(folder).is_file()
    if family and family.claims:  # Their tokenizers come in many forms, and a detector may have none.
        needs["a tokenizer"] = has("tokenizer_config.json") or "text_config" not in read_config(folder)
    else:
        tokenizer = has("tokenizer.json") or has("vocab.json", "merges.txt")
        needs["a tokenizer (tokenizer.json, or vocab.json and merges.txt)"] = tokenizer
    return [need for need, met in needs.items() if not met]


def require_complete(folder: Path, family: Family | None, source: str) -> None:
    """Refuse an adapter, or a folder that lacks a part of the model."""
    refuse_adapter(folder, source)
    if not (missing := lacking(folder, family)):
        return
    advice = "Give the model as its makers publish it, or as save_pretrained of the model and its processor writes it"
    if (folder / "config.json").is_file():
        if (folder / "training_args.bin").is_file():
            advice = (
                "A Trainer saves the processor only if that is its processing_class: "
                f"add it with processor.save_pretrained({str(folder)!r})"
            )
    elif inner := sorted(
        {path.parent.name for name in ("", "adapter_") for path in folder.glob(f"*/{name}config.json")}
    ):
        advice = f"Give one of the folders in it, such as {', '.join(inner[:5])}"
    raise InputError(f"{source} is not a checkpoint: it lacks {', '.join(missing)}. {advice}")


def refuse_adapter(folder: Path, source: str) -> None:
    """Refuse a PEFT adapter, alone or beside base weights: without it, the base model would be measured."""
    if found := [name for name in ADAPTER_FILES if (folder / name).is_file()]:
        config = read_config(folder, ADAPTER_FILES[0])
        raise InputError(
            f"{source} holds a {config.get('peft_type') or 'PEFT'} adapter ({found[0]}), which must be merged first. "
            f"Load `base` and `processor` from {config.get('base_model_name_or_path') or 'the base model'} as you did "
            "for training, without the adapter. Then run this, and give the new folder:\n"
            f"  model = peft.PeftModel.from_pretrained(base, {source!r})\n{MERGE_RECIPE}"
        )
