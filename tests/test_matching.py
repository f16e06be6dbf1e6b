"""A run knows its samples by content: it survives a move, takes more samples and notices a lost image."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coevo_jax.data.datasets import read_dataset
from coevo_jax.data.images import load_image, save_png
from coevo_jax.data.targets import with_target_pictures
from coevo_jax.errors import InputError
from coevo_jax.runs import kills, matching, resuming
from coevo_jax.runs.audit import finished_record
from coevo_jax.runs.folder import RunFolder
from coevo_jax.runs.records import Original, RunInfo

ROWS = [f"{name}.png,4,4,20,20,cat,dog" for name in "abcd"]


def write(folder, rows):
    for seed, name in enumerate("abcde"):
        if not (folder / "set.csv").exists():
            save_png(folder / f"{name}.png", np.random.default_rng(seed).integers(0, 240, (32, 32, 3), np.uint8))
    (folder / "set.csv").write_text("\n".join(["image,x,y,width,height,source,target", *rows]))
    return folder / "set.csv"


def go(run, table, limit=None, most=None, **stored):
    """Resume, 'search' what is pending and say which samples those were."""
    with resuming.start(run, RunInfo(settings=stored), read_dataset(table, limit)) as folder:
        searched = [sample for sample in folder.pending() if sample.image.exists()][:most]
        for sample in searched:
            pixels = load_image(sample.image)
            folder.save_record(finished_record(folder, sample, Original.of(sample.image, 32, 32), pixels, pixels + 3))
    return [sample.id for sample in searched]


def ids(run):
    return [sample.id for sample in RunFolder(run).dataset.samples]


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "data", ROWS)


@pytest.fixture
def run(tmp_path, table):
    assert go(tmp_path / "run", table, limit=3) == ["a", "b", "c"]
    return tmp_path / "run"


def test_moved_data_and_a_moved_run_go_on_with_a_larger_limit(run, table, tmp_path):
    data, run = table.parent.rename(tmp_path / "there"), run.rename(tmp_path / "here")
    assert go(run, data / "set.csv") == ["d"]
    assert [record.sample.image for record in RunFolder(run).records()] == [data / f"{n}.png" for n in "abcd"]


def test_a_renamed_photograph_keeps_its_sample(run, table):
    (table.parent / "a.png").rename(table.parent / "tom.png")
    assert go(run, write(table.parent, [ROWS[0].replace("a.png", "tom.png"), *ROWS[1:3]])) == []
    assert RunFolder(run).record("a").sample.image.name == "tom.png"


@settings(max_examples=15)
@given(rows=st.permutations([*ROWS, "a.png,1,1,9,9,cat,cow", "A.png,4,4,20,20,cat,dog", ROWS[1]]))
def test_rows_in_any_order_are_each_searched_once(tmp_path_factory, rows):
    place = tmp_path_factory.mktemp("order")
    go(place / "run", write(place, ROWS[:3]))
    shutil.copy(place / "e.png", place / "A.png")
    before = list(RunFolder(place / "run").records())
    assert len(go(place / "run", write(place, rows))) == 4
    assert go(place / "run", write(place, rows[::-1])) == []
    assert list(RunFolder(place / "run").records())[:3] == before
    assert len({id.casefold() for id in ids(place / "run")}) == 7


@pytest.mark.parametrize("finished", [3, 1])
def test_a_missing_original_affects_only_itself(table, tmp_path, finished):
    run = tmp_path / "run"
    go(run, table, limit=3, most=finished)
    away = (table.parent / "b.png").rename(tmp_path / "b.png")
    assert go(run, table, limit=3) == ["c"][: 3 - finished]
    assert ids(run) == ["a", "b", "c"] and not RunFolder(run).dataset.rejected
    away.rename(table.parent / "b.png")
    assert go(run, table, limit=3) == ["b"][: 3 - finished]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS[1:], "lacks 1 of its finished samples, such as a"),
        (["a.png,4,4,20,20,cat,cow"], "target was dog, now cow"),
    ],
)
def test_no_result_is_ever_dropped(run, table, rows, cause):
    with pytest.raises(InputError, match=cause):
        go(run, write(table.parent, rows))
    assert len(list(RunFolder(run).records())) == 3


def test_only_a_folder_without_a_result_takes_new_settings_and_hardware(run, table, tmp_path):
    go(tmp_path / "empty", table, most=0, steps=5)
    folder = RunFolder(tmp_path / "empty")
    folder.info.execution, folder.info.hardware = {"chunk": 1, "precision": "float32"}, {"platform": "cpu"}
    folder.save_info()
    assert go(folder.path, table, limit=1, steps=6) == ["a"]
    assert RunFolder(folder.path).info == RunInfo(settings={"steps": 6})
    with pytest.raises(InputError, match="--steps was 100, now 6"):
        go(run, table, steps=6)


@pytest.mark.parametrize("has_hash", [True, False])
def test_a_deleted_or_replaced_image_is_made_again_and_the_stranger_kept(run, table, has_hash):
    folder = RunFolder(run)
    for record in folder.records() if not has_hash else ():
        folder.save_record(record.model_copy(update={"saved": None}))
    folder.image_path("a").unlink()
    stranger = shutil.copy(table.parent / "e.png", folder.image_path("b")).read_bytes()
    folder.image_path("c").touch()
    assert [bool(folder.image_fault(record)) for record in folder.records()] == [True, has_hash, False]
    assert go(run, table, limit=3, most=0) == []
    assert [bool(folder.image_fault(record)) for record in folder.records()] == [True, True, False]
    assert go(run, table, limit=3) == ["a", "b"]
    assert [path.read_bytes() for path in (run / "replaced").iterdir()] == [stranger]
    assert all(record.saved and not folder.image_fault(record) for record in folder.records())


def test_relocating_follows_the_content_and_adds_nothing(run, table, tmp_path):
    data, folder = table.parent.rename(tmp_path / "there"), RunFolder(run)
    shutil.copy(data / "e.png", data / "b.png")
    matching.relocate(folder, read_dataset(data / "set.csv"))
    assert [sample.image.parent.name for sample in folder.dataset.samples] == ["there", "data", "there"]
    with pytest.raises(InputError, match="has none of the samples"):
        matching.relocate(folder, read_dataset(write(data, ROWS[3:])))


def test_images_that_were_out_of_sight_cost_no_result(run, table):
    before = list(RunFolder(run).records())
    away = (run / "adv_images").rename(run.parent / "away")
    go(run, table, limit=3, most=0)
    away.rename(run / "adv_images")
    assert go(run, table, limit=3) == [] and list(RunFolder(run).records()) == before


def test_a_finished_row_that_has_become_invalid_is_named(run, table):
    go(run, write(table.parent, [ROWS[0], "b.png,4,4,20,0,horse,cow", ROWS[2]]))
    assert ids(run) == ["a", "b", "c"] and "no area" in RunFolder(run).dataset.rejected[0].reason


def test_a_target_picture_counts_only_if_the_user_gave_it(table, tmp_path):
    def with_pictures(rows, given=None):
        return with_target_pictures(read_dataset(write(table.parent, rows)), given, print)

    rows = [ROWS[0], "b.png,4,4,20,20,dog,cat", "c.png,4,4,20,20,dog,cat"]
    with resuming.start(tmp_path / "run", RunInfo(settings={}), with_pictures(rows)) as folder:
        first = folder.dataset.samples[0]
        pixels = load_image(first.image)
        folder.save_record(finished_record(folder, first, Original.of(first.image, 32, 32), pixels, pixels))
    assert matching.merged(folder, with_pictures(rows[::-1])).samples[0] == first
    (tmp_path / "pictures").mkdir()
    shutil.copy(table.parent / "e.png", tmp_path / "pictures" / "dog.png")
    with pytest.raises(InputError, match=r"dog\.png has changed"):
        matching.merged(folder, with_pictures(rows, str(tmp_path / "pictures")))


def test_a_setting_that_changes_nothing_and_the_chunk_may_differ(run, table):
    folder = RunFolder(run)
    folder.info.unused, folder.info.execution = ["seed", "steps"], {"chunk": 1}
    folder.save_info()
    assert go(run, table, seed=3, chunk=8) == ["d"]
    assert RunFolder(run).info.execution == {}, "more samples choose their chunk again"
    with pytest.raises(InputError, match="--steps"):
        go(run, table, steps=7)


def test_kills_while_a_lost_image_is_made_again_keep_the_record(run):
    folder = RunFolder(run)
    folder.image_path("a").unlink()
    for _ in range(2):
        kills.Marks(run).add(folder.dataset.samples[0])
    assert [record.sample.id for record in kills.skip_killed_samples(folder)] == ["a"]
    assert folder.record("a").audit and not folder.pending()
