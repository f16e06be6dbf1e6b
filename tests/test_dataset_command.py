import json
import subprocess
import sys

import pytest
from PIL import Image

from coevo_jax import cli, dataset
from coevo_jax.data.datasets import read_dataset

CAT, DOG, BEAR, BED = 1, 2, 3, 4
BOX = [10, 10, 50.5, 50]
CATS = ["A cat.", "Two cats?", "The Cat sleeps.", "A pet.", "A room."]
# One photo for each filter, then three that pass.
PHOTOS = {
    1: ([(CAT, BOX), (CAT, BOX)], CATS),
    2: ([(CAT, BOX, 1)], CATS),
    3: ([(CAT, [0, 0, 30, 33])], CATS),
    4: ([(CAT, [0, 0, 100, 51])], CATS),
    5: ([(CAT, BOX), (DOG, [0, 0, 2, 2])], CATS),
    6: ([(CAT, BOX)], ["A cat.", "A cat.", "A vacation.", "Cattle."]),
    7: ([(CAT, BOX)], [*CATS, "A cat and two dogs."]),
    8: ([(CAT, BOX)], CATS),
    9: ([(BEAR, BOX)], CATS),
    10: ([(CAT, BOX)], [*CATS, "A cat eats a hot dog."]),
    11: ([(CAT, [0, 0, 100, 50]), (BED, BOX)], CATS),
    12: ([(CAT, [90.2, 0, 10, 100])], CATS),
}


@pytest.fixture
def coco(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    images = [{"id": id, "file_name": f"COCO_{id}.jpg", "width": 100, "height": 100} for id in PHOTOS]
    for id in PHOTOS.keys() - {8}:
        Image.new("RGB", (100, 100), (id * 20, 0, 0)).save(f"photos/COCO_{id}.jpg")
    instances = [
        {"image_id": id, "category_id": category, "bbox": box, "iscrowd": sum(crowd), "segmentation": "unread"}
        for id, (objects, _) in PHOTOS.items()
        for category, box, *crowd in objects
    ]
    categories = [{"id": id, "name": name} for id, name in enumerate(["cat", "dog", "bear", "bed"], 1)]
    captions = [{"image_id": id, "caption": text} for id, (_, texts) in PHOTOS.items() for text in texts]
    (tmp_path / "i.json").write_text(json.dumps({"images": images, "annotations": instances, "categories": categories}))
    (tmp_path / "c.json").write_text(json.dumps({"images": images, "annotations": captions}))
    (tmp_path / "pairs.csv").write_text("Source;Target\nCat;dog\ncat;dog\n")
    return tmp_path


USUAL = "--instances i.json --captions c.json --images photos --pairs pairs.csv --out set"


def build(more=""):
    with pytest.raises(SystemExit) as caught:
        cli.main(dataset.Arguments, dataset.command, f"{USUAL} {more}".split())
    return caught.value.code


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_filter_is_counted_and_the_set_reads_back(coco):
    result = subprocess.run([sys.executable, "-m", "coevo_jax.dataset", *USUAL.split()], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert [line.strip() for line in result.stdout.splitlines()] == [
        "11 candidates (an image, and a pair whose source it shows)",
        "2 removed: source is not the only one of its category",
        "2 removed: box covers less than 10% or more than 50%",
        "1 removed: target is annotated in the image",
        "1 removed: source is named in fewer than 3 captions",
        "1 removed: target is named in a caption",
        "1 removed: image is missing, unreadable or does not fit its annotation",
        "0 removed: image already used for another pair",
        "3 kept",
        "3 cat > dog",
        "Wrote 3 samples to set",
    ]
    samples = read_dataset("set").samples
    assert [sample.id for sample in samples] == ["000000000010", "000000000011", "000000000012"]
    assert (list(samples[0].box), samples[0].source, samples[0].target) == (BOX, "cat", "dog")
    assert samples[0].image.read_bytes() == (coco / "photos" / "COCO_10.jpg").read_bytes()


def test_pairs_share_the_photos(coco):
    (coco / "pairs.csv").write_text("source,target\ncat,dog\ncat,bear\n")
    assert build("--max-objects 1") == 0
    chosen = [(int(sample.id), sample.target) for sample in read_dataset("set").samples]
    assert chosen == [(7, "bear"), (10, "dog"), (12, "bear")]


def test_a_cut_short_build_is_finished_and_another_set_is_left_alone(coco, capsys):
    assert build("--limit 2") == 0
    whole = files(coco / "set")
    assert len(whole) == 4
    max(whole).unlink()
    assert build("--limit 2") == 0 and files(coco / "set") == whole
    (coco / "pairs.csv").write_text("source,target\ncat,bear\n")
    assert build() == 2 and files(coco / "set") == whole
    assert "not of this set" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("more", "written", "cause"),
    [
        ("", {"pairs.csv": "source,target\ncat,dgo\n"}, "did you mean 'dog'"),
        ("", {"pairs.csv": "source,target\ncat,dog\ncat,CAT\n"}, "line 3: the source 'cat'"),
        ("", {"pairs.csv": "cat,dog\n"}, "names the columns source,target"),
        ("", {"pairs.csv": "source,target\ndog,bed\n"}, "no sample is left"),
        ("", {"i.json": '{"images": ['}, "i.json is not valid JSON"),
        ("", {"c.json": '{"annotations": []}'}, "no caption for any image"),
        ("--captions i.json", {}, "i.json has no annotations.0.caption"),
        ("--instances c.json", {}, "c.json has no categories"),
        ("--images gone", {}, "is not a folder"),
        ("--out pairs.csv/set", {}, "a file is in its way"),
        ("--min-area 10", {}, "from 0 to 1"),
        ("--max-area nan", {}, "from 0 to 1"),
        ("--limit 0", {}, "1 or more"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(coco, capsys, more, written, cause):
    for name, text in written.items():
        (coco / name).write_text(text)
    assert build(more) == 2
    assert cause in capsys.readouterr().err
    assert not (coco / "set").exists()
