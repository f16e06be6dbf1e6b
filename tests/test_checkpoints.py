import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from coevo_jax.errors import InputError
from coevo_jax.models import pretrained
from coevo_jax.models.checkpoints import resolve
from coevo_jax.support.files import _hash

COMMIT = "a" * 40
FILES = {
    "config.json": json.dumps({"model_type": "florence2"}),
    "preprocessor_config.json": "{}",
    "tokenizer.json": "{}",
    "model.safetensors": "weights",
    "pytorch_model.bin": "the same weights",
    "modeling_florence2.py": "",
}


def hub_error(kind, status=404):
    return kind(f"HTTP {status}", response=mock.Mock(status_code=status, headers={}))


class Hub:
    """Stands in for the download, and fills a private cache in the real cache's layout."""

    def __init__(self, cache):
        self.cache, self.files, self.asked, self.failures = cache, dict(FILES), [], {}

    def download(self, repo, name, revision=None):
        self.asked.append(name)
        if name in self.failures:
            raise self.failures[name]
        if name not in self.files:
            raise hub_error(errors.RemoteEntryNotFoundError)
        root = self.cache / f"models--{repo.replace('/', '--')}"
        written = {root / "snapshots" / COMMIT / name: self.files[name], root / "refs" / "main": COMMIT}
        for path, text in written.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return str(root / "snapshots" / COMMIT / name)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    return hub


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "best", FILES)
    return tmp_path / "best"


def test_only_needed_files_are_downloaded_and_only_once(hub):
    first = resolve("florence2-base")
    assert (first.name, first.family.name, first.revision) == ("florence2-base", "florence2", COMMIT)
    assert {path.name for path in first.folder.iterdir()} == FILES.keys() - {
        "pytorch_model.bin",
        "modeling_florence2.py",
    }
    hub.asked.clear()
    assert resolve("Florence2-Base") == resolve(first.source, first.revision) == first
    assert hub.asked == []


def test_a_hub_id_with_only_a_pickle(hub):
    del hub.files["model.safetensors"]
    checkpoint = resolve("microsoft/Florence-2-large")
    assert checkpoint.name == "microsoft/Florence-2-large"
    assert pretrained.weight_file(checkpoint.folder).name == "pytorch_model.bin"


def test_a_mirrors_plain_404_means_that_the_file_does_not_exist(hub):
    hub.failures["vocab.json"] = errors.LocalEntryNotFoundError("cannot find the file")
    with pytest.raises(InputError, match="cannot download"):
        resolve("florence2-base")
    hub.failures["vocab.json"].__cause__ = hub_error(errors.HfHubHTTPError)
    assert resolve("florence2-base").revision == COMMIT


@pytest.mark.parametrize("failure", [OSError("No space left on device"), hub_error(errors.HfHubHTTPError, 503)])
def test_a_broken_download_goes_on(hub, failure):
    hub.failures["model.safetensors"] = failure
    with pytest.raises(InputError, match=str(failure)):
        resolve("florence2-base")
    hub.failures.clear()
    assert (resolve("florence2-base").folder / "model.safetensors").exists()


def test_another_kind_of_model_is_refused_before_its_weights_come(hub):
    hub.files["config.json"] = '{"model_type": "bert"}'
    with pytest.raises(InputError, match="type 'bert'"):
        resolve("someone/bert")
    assert hub.asked == ["config.json"]


def sharded(*names):
    index = json.dumps({"weight_map": {f"tensor{number}": name for number, name in enumerate(names)}})
    return {"model.safetensors.index.json": index} | {name: name for name in names}


SAVED = {
    "config.json": FILES["config.json"],
    "processor_config.json": '{"image_processor": {"size": 8}}',
    "tokenizer.json": "{}",
} | sharded("a.safetensors", "b.safetensors")
ADAPTER = {"adapter_config.json": '{"peft_type": "LORA"}', "adapter_model.safetensors": ""}


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return str(folder)


def test_shards_and_a_processors_file_come_from_the_hub_even_after_a_break(hub):
    hub.files, hub.failures = SAVED | {"optimizer.pt": ""}, {"b.safetensors": TimeoutError()}
    with pytest.raises(InputError, match="cannot download"):
        resolve("someone/tuned")
    hub.failures.clear()
    assert {path.name for path in resolve("someone/tuned").folder.iterdir()} == SAVED.keys()


@pytest.mark.parametrize("base", [{}, FILES, {"config.json": FILES["config.json"]}])
def test_an_adapter_is_refused_before_any_weights_come(hub, tmp_path, base):
    hub.files = base | ADAPTER
    for model in ("someone/lora", "someone/lora", write(tmp_path / "lora", hub.files)):
        with pytest.raises(InputError, match=r"(?s)holds a LORA adapter.*merge_and_unload"):
            resolve(model)
    assert "model.safetensors" not in hub.asked


@pytest.mark.parametrize("name", SAVED)
def test_the_revision_covers_each_shard_and_the_processors_file(tmp_path, name):
    first = resolve(write(tmp_path, SAVED)).revision
    assert resolve(write(tmp_path, {name: SAVED[name] + " "})).revision != first


def test_stored_revisions_stay_valid(folder):
    stored = "e1940ca0c97709facbc69507ee7b27c34bc06971"  # From release 0.2.2.
    images = {"size": [8, 8], "image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 3}
    same = images | {"size": {"height": 8, "width": 8}, "do_resize": True, "image_processor_type": "Other"}
    for files in (
        {"preprocessor_config.json": json.dumps(images)},
        {"generation_config.json": "{}", "training_args.bin": "", "processor_config.json": '{"processor_class": "P"}'},
        {"processor_config.json": json.dumps({"image_processor": same})},
        sharded("a.safetensors"),
    ):
        assert resolve(write(folder, files)).revision == stored
    for change in ({"image_mean": [0.4] * 3}, {"size": {"height": 4, "width": 4}}, {"resample": 2}):
        files = {"processor_config.json": json.dumps({"image_processor": same | change})}
        assert resolve(write(folder, files)).revision != stored


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config.json", {"model_type": "florence2", "transformers_weights": "other"}),
        ("tokenizer_config.json", {"fast_tokenizer_files": ["other"]}),
    ],
)
def test_the_revision_covers_a_file_that_another_names(folder, file, settings):
    first = resolve(write(folder, {file: json.dumps(settings), "other": "1"})).revision
    assert resolve(write(folder, {"other": "22"})).revision != first


@pytest.mark.parametrize(
    ("gone", "added", "message"),
    [
        ("b.safetensors", {}, "lacks the shard b.safetensors"),
        ("processor_config.json", {"training_args.bin": ""}, r"lacks an image processor.*processor\.save_pretrained"),
        ("processor_config.json", {"processor_config.json": "{}"}, "lacks an image processor"),
        ("a.safetensors", {"model.safetensors.index.json": "{}"}, "has no weight_map"),
        ("a.safetensors", {"model.safetensors.index.json": '{"weight_map": {"w": "../x"}}'}, "not a file of its"),
        ("model.safetensors.index.json", {"model.a.safetensors": "", "model.b.safetensors": ""}, "several variants"),
    ],
)
def test_a_part_that_is_missing_or_ambiguous_is_named(tmp_path, gone, added, message):
    with pytest.raises(InputError, match=message):
        resolve(write(tmp_path, {name: text for name, text in SAVED.items() if name != gone} | added))


def test_the_folder_above_a_checkpoint_names_it(folder):
    with pytest.raises(InputError, match="one of the folders in it, such as best"):
        resolve(str(folder.parent))


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (hub_error(errors.GatedRepoError), "is gated"),
        (hub_error(errors.RepositoryNotFoundError), "check the spelling"),
        (hub_error(errors.RevisionNotFoundError), "has no revision v2"),
        (hub_error(errors.RemoteEntryNotFoundError), "has no config.json"),
        (errors.LocalEntryNotFoundError("offline"), "hf download florence-community/Florence-2-large --local-dir"),
        (TimeoutError(), "cannot download .*TimeoutError"),
    ],
)
def test_hub_failures_say_what_to_do(hub, failure, advice):
    hub.failures["config.json"] = failure
    with pytest.raises(InputError, match=advice):
        resolve("florence2-large", "v2")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("florence-2-large", "did you mean florence2-large"),
        ("", "one of florence2-large"),
        ("./gone/x", "nor a folder"),
    ],
)
def test_unknown_names(hub, name, advice):
    with pytest.raises(InputError, match=advice):
        resolve(name)
    assert hub.asked == []


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json", "tokenizer.json"])
def test_a_folder_that_is_no_checkpoint(folder, name):
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"not a checkpoint: it lacks.*{name}"):
        resolve(str(folder))


def test_a_weight_file_or_a_damaged_config(folder):
    with pytest.raises(InputError, match="give the folder"):
        resolve(str(folder / "model.safetensors"))
    (folder / "config.json").write_text('{"model_type": ')
    with pytest.raises(InputError, match=r"config\.json is damaged"):
        resolve(str(folder))


@pytest.mark.parametrize("name", ["model.safetensors", "preprocessor_config.json", "config.json"])
def test_a_folders_revision_follows_its_content(folder, tmp_path, name):
    first = resolve(str(folder)).revision
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copy)
    (copy / "README.md").write_text("notes")
    assert resolve(str(copy), first).revision == first
    before = (folder / name).stat()
    (copy / name).write_text(FILES[name] + " " if name.endswith("json") else FILES[name].upper())
    os.utime(copy / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    (copy / name).replace(folder / name)
    assert resolve(str(folder)).revision != first
    with pytest.raises(InputError, match=f"not {first}"):
        resolve(str(folder), first)


def test_a_second_start_does_not_read_the_weights(folder, monkeypatch):
    first, read = resolve(str(folder)), []
    monkeypatch.setattr("coevo_jax.support.files._hash", lambda path, key: read.append(path.name) or _hash(path, key))
    assert resolve(str(folder)) == first
    assert "config.json" in read and "model.safetensors" not in read


def test_a_damaged_note_of_a_digest_is_not_believed(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("COEVO_CACHE", str(tmp_path / "cache"))
    first = resolve(str(folder))
    (note,) = (tmp_path / "cache" / "digests").iterdir()
    note.write_bytes(bytes(64))
    assert resolve(str(folder)) == first


def test_the_parent_side_imports_no_framework():
    code = "import sys, coevo_jax.evaluate; print({'torch', 'jax', 'transformers'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def anything(family):
    pass


@pytest.mark.parametrize(
    ("name", "repo", "files"),
    [
        (
            "ofa-large",
            "OFA-Sys/ofa-large",
            {"config.json": '{"model_type": "ofa"}', "vocab.json": "", "merges.txt": ""},
        ),
        ("unifiedio2-large", "allenai/uio2-large", {"config.json": '{"t5_config": {}}'}),
    ],
)
def test_the_bridged_models_only_judge(hub, name, repo, files):
    hub.files = files | {"pytorch_model.bin": "weights"}
    for model in (name, repo):
        with pytest.raises(InputError, match="can only judge"):
            resolve(model)
    assert hub.asked == ["config.json"]
    found = resolve(name.upper(), accept=anything)
    assert (found.name, found.family.name, found.source) == (name, name.removesuffix("-large"), repo)
    hub.asked.clear()
    assert resolve(repo, accept=anything) == found and hub.asked == []
    for model in (repo, str(found.folder), f"{name}={found.folder}"):
        with pytest.raises(InputError, match="can only judge"):
            resolve(model)


def test_a_folder_may_stand_for_a_name_of_its_family(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.parent))
    named, plain = resolve("Florence2-base=~/best"), resolve(str(folder))
    assert (named.name, named.source, named.revision) == ("florence2-base", plain.source, plain.revision)
    with pytest.raises(InputError, match="cannot stand for ofa-large"):
        resolve(f"ofa-large={folder}", accept=anything)
    with pytest.raises(InputError, match="'' is not a folder"):
        resolve("owlvit=")
    assert resolve(str(folder.rename(folder.with_name("lr=0.1")))).name == "lr=0.1"
