import json
import subprocess
import sys

import pytest
from PIL import Image

from coevo_jax import dataset
from coevo_jax.data.datasets import read_dataset
from coevo_jax.data.images import load_image
from coevo_jax.support import cli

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


def build(more="", usual=USUAL):
    with pytest.raises(SystemExit) as caught:
        cli.main(dataset.Arguments, dataset.command, f"{usual} {more}".split())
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
        "Left out 'COCO_8.jpg': photos/COCO_8.jpg does not exist",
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
        ("", {"pairs.csv": 'source,target,note\ncat,dog,"\ncat,bear,"\n'}, "line 2: a quotation mark"),
        ("", {"pairs.csv": "cat,dog\n"}, "names the columns source,target"),
        ("", {"pairs.csv": "source,target\ndog,bed\n"}, "no sample is left"),
        ("", {"i.json": '{"images": ['}, "i.json is not valid JSON"),
        ("", {"c.json": '{"annotations": []}'}, "no caption for any image"),
        ("--captions i.json", {}, "or leave out --captions"),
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


def export(folder, names, stored, key="file_name", change=lambda content: None):
    """Build from a labelling tool's file, without captions. The status, and the stored path that each id got."""
    for number, name in enumerate(stored):
        (path := folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (100, 100), number).save(path, "PNG")
    content = {
        "images": [{"id": id, key: name, "width": 100, "height": 100} for id, name in enumerate(names)],
        "annotations": [{"image_id": id, "category_id": CAT, "bbox": BOX} for id in range(len(names))],
        "categories": [{"id": CAT, "name": "cat"}, {"id": DOG, "name": "dog"}],
    }
    change(content)
    (folder / "i.json").write_text(json.dumps(content))
    if status := build(usual=USUAL.replace("--captions c.json", "")):
        return status, {}
    return 0, {int(sample.id): stored[load_image(sample.image)[0, 0, 0]] for sample in read_dataset("set").samples}


@pytest.mark.parametrize(
    ("names", "stored", "expected"),
    [
        (["f0.png", "day2/f0.png"], ["f0.png", "day2/f0.png"], {0: "f0.png", 1: "day2/f0.png"}),
        (["f1.png", "day2/f0.png"], ["f0.png", "f1.png"], {0: "f1.png"}),
        (["day2/f0.png", "day2/f1.png"], ["f0.png", "day2/f1.png"], {1: "day2/f1.png"}),
        (["photos/f0.png", "other/f0.png"], ["f0.png"], {0: "f0.png"}),
        (["f0.png", "f0.png", "f1.jfif"], ["f0.png", "f1.jfif"], {2: "f1.jfif"}),
        (["..\\..\\media\\upload\\4\\f0.png"], ["f0.png"], {0: "f0.png"}),
        (["C:\\work\\a\\f0.png", "C:\\work\\b\\f0.png"], ["a/f0.png", "b/f0.png"], {0: "a/f0.png", 1: "b/f0.png"}),
        (["../f0.png", "f1.png"], ["../f0.png", "f1.png"], {1: "f1.png"}),
    ],
)
def test_an_export_gets_the_right_photograph_or_names_the_path(coco, capsys, names, stored, expected):
    assert export(coco, names, stored) == (0, expected)
    said = capsys.readouterr().out
    assert all(f"Left out {name!r}" in said for id, name in enumerate(names) if id not in expected)


def test_lvis_names_its_images_by_url_and_says_where_it_is_not_exhaustive(coco):
    def change(content):
        content["categories"][1]["name"] = "teddy_bear"
        content["images"][2]["not_exhaustive_category_ids"] = [CAT]

    (coco / "pairs.csv").write_text("source,target\ncat,teddy bear\n")
    urls = [f"http://images.cocodataset.org/{name}" for name in ("val2017/1.jpg", "train2017/2.jpg", "val2017/3.jpg")]
    stored = ["1.jpg", "train2017/2.jpg", "3.jpg"]
    assert export(coco, urls, stored, "coco_url", change) == (0, {0: "1.jpg", 1: "train2017/2.jpg"})


def test_what_roboflow_label_studio_and_cvat_add_is_understood(coco):
    def change(content):
        content["categories"].append({"id": 0, "name": "Cat", "supercategory": "none"})
        content["images"] += [content["images"][0], {"id": 5, "file_name": "b.png", "width": None, "height": None}]
        content["annotations"][0] |= {"bbox": [20, 30, 60, 40], "attributes": {"rotation": 90.0}}

    assert export(coco, ["a.png"], ["a.png"], change=change) == (0, {0: "a.png"})
    assert read_dataset("set").samples[0].box == (30, 20, 40, 60)


def test_a_repeated_id_is_refused_with_both_paths(coco, capsys):
    names = ["a.png", "b.png"]
    assert export(coco, names, names, change=lambda content: content["images"][1].update(id=0))[0] == 2
    assert "the id 0 to both 'a.png' and 'b.png'" in capsys.readouterr().err


def test_corners_are_refused_before_the_filters_hide_them(coco, capsys):
    def change(content):
        for annotation, box in zip(
            content["annotations"], ([5, 5, 50, 50], [40, 9, 90, 60], [9, 50, 60, 95]), strict=True
        ):
            annotation["bbox"] = box

    names = ["a.png", "b.png", "c.png"]
    assert export(coco, names, names, change=change)[0] == 2
    assert "two corners" in capsys.readouterr().err
