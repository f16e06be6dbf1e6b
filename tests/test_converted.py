"""Converted weights are checked at each start."""

import json
import os
import shutil

import pytest

from coevo_jax.models import weight_cache
from coevo_jax.models.checkpoints import resolve
from coevo_jax.models.converter import Converter
from coevo_jax.models.weight_cache import ensure_converted, read_manifest


def zero_tensors(folder):
    path = max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(4096))


def replacing(name, old, new):
    def damage(folder):
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new, 1))

    return damage


DAMAGE = {
    "zeroed tensors": zero_tensors,
    "no tensors": lambda folder: shutil.rmtree(folder / "tensors"),
    "another token": replacing("tokenizer.json", '"a</w>"', '"aa</w>"'),
    "empty tokenizer": lambda folder: (folder / "tokenizer.json").write_text(""),
    "another mean": replacing("model.json", "0.48145466", "0.58145466"),
    "lost setting": replacing("model.json", '"patch_size"', '"patch_sizf"'),
    "another revision": replacing("model.json", '"revision": "', '"revision": "0'),
    "zeroed manifest": lambda folder: (folder / "model.json").write_bytes(bytes(4096)),
}


@pytest.fixture(scope="module")
def whole(tiny_owlvit):
    return ensure_converted(resolve(str(tiny_owlvit))), Converter(str(tiny_owlvit))


@pytest.fixture(params=["checksums", "no checksums"])
def stored(request, whole, tmp_path, monkeypatch):
    """A private copy, its checkpoint, and the calls that would have started a child. Converting copies it anew."""
    (original, converter), calls = whole, []
    monkeypatch.setenv("COEVO_CACHE", str(tmp_path))
    folder = shutil.copytree(original, tmp_path / "weights" / original.name)
    if request.param == "no checksums":
        manifest = read_manifest(folder).model_dump(exclude={"checksums"})
        manifest["config"]["text_config"] |= {"transformers_version": "5.0", "since_dropped": 1}
        (folder / "model.json").write_text(json.dumps(manifest))

    def ask(checkpoint, method, folder):
        calls.append(method)
        if method == "matches":
            return converter.matches(str(folder))
        shutil.copytree(original, folder, dirs_exist_ok=True)
        return 0.0

    monkeypatch.setattr(weight_cache, "_ask_converter", ask)
    return folder, converter.checkpoint, calls


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_noticed_even_after_a_good_start(stored, damage):
    (folder, checkpoint, calls), said = stored, []
    (folder / ".DS_Store").touch()
    assert ensure_converted(checkpoint) == ensure_converted(checkpoint, pytest.fail) == folder
    assert calls == ([] if read_manifest(folder).checksums else ["matches"])
    DAMAGE[damage](folder)
    assert ensure_converted(checkpoint, said.append) == folder
    assert calls[-1] == "convert" and "are damaged" in said[-2]


def test_read_only_folders_stop_only_a_conversion(stored, monkeypatch):
    def denied(*_):
        raise PermissionError

    folder, checkpoint, _ = stored
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not bind root.
    monkeypatch.setattr(weight_cache, "write_text", denied)
    assert ensure_converted(checkpoint) == folder
    assert list(folder.parent.iterdir()) == [folder]
    zero_tensors(folder)
    monkeypatch.setattr(weight_cache, "_ask_converter", lambda *arguments: asked.append(arguments[1:]) or 0)
    asked, said = [], []
    elsewhere = ensure_converted(checkpoint, said.append)
    assert asked[-1] == ("convert", elsewhere) and not elsewhere.is_relative_to(folder.parent)
    assert any("cannot be written" in line for line in said)


def test_converting_again_replaces_the_damaged_folder(whole, tmp_path):
    original, converter = whole
    folder = shutil.copytree(original, tmp_path / "model")
    zero_tensors(folder)
    # As in a run, each call gets a new converter: the parity check leaves padding set on its tokenizer.
    Converter(converter.checkpoint.source).convert(str(folder))
    assert converter.matches(str(folder)) and list(tmp_path.iterdir()) == [folder]
