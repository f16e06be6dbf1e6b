import csv
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from coevo_jax.data import datasets
from coevo_jax.data.datasets import read_dataset
from coevo_jax.data.samples import Dataset
from coevo_jax.errors import InputError

HEADER = "image,x,y,width,height,source,target\n"
ROWS = "in/a.jpg,1200.5,2,30.25,40,cat,hot dog\nin/b.png,5,6,70,80,café table,bed\n"
CLEAN = HEADER + ROWS
SEMICOLONS = CLEAN.replace(",", ";")
LABEL = {
    "image_id": 7,
    "source_object_category": "cat",
    "target_object_category": "dog",
    "source_object_boxes": [[1.5, 2, 30, 40], [9, 9, 9, 9]],
}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """The images are empty files, which only a run reports."""
    folder = tmp_path_factory.mktemp("table").resolve()
    (folder / "in").mkdir()
    for name in ("a.jpg", "a.png", "A.webp", "a__2.jpg", "b.png"):
        (folder / "in" / name).touch()
    return folder


def read(place, text, limit=None, encoding="utf-8"):
    (place / "set.csv").write_bytes(text.encode(encoding))
    return read_dataset(place / "set.csv", limit)


def test_a_clean_table(place):
    first, second = read(place, CLEAN).samples
    assert (first.id, first.image, first.box) == ("a", place / "in" / "a.jpg", (1200.5, 2, 30.25, 40))
    assert (first.source, first.target, second.id, second.source) == ("cat", "hot dog", "b", "café table")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        SEMICOLONS.replace(".5", ",5").replace(".25", ",25"),
        SEMICOLONS.replace("1200.5", "1.200,5").replace(".25", ",25"),
        SEMICOLONS.replace("1200.5", "1\u202f200,5"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        CLEAN.replace("1200.5", '"1200,5"'),
        CLEAN.replace("1200.5", "1.2005E+03").replace(",70,", ",\uff17\uff10,"),
        "sep=;\n" + SEMICOLONS,
        "sep=:\n" + CLEAN.replace(",", ":"),
        '"Cats, dogs; and more\n,,,\n\n' + CLEAN,
        HEADER + ",,,,,,\n\n" + ROWS + " \n" + HEADER,
        " Image,X,Y,Width (px),HEIGHT,Source,Target \n" + ROWS.replace("cat", "Cat"),
        CLEAN.replace("in/", ".\\in\\"),
        CLEAN.replace("\n", ",,\n"),
        ",target,source,notes,image,height,width,y,x\n"
        '0,hot dog,cat,"two\nlines, ""quoted""",in/a.jpg,40,30.25,2,1200.5\n'
        "1,bed,café table,,in/b.png,80,70,6,5",
    ],
)
def test_a_table_as_people_save_it_reads_the_same(place, text):
    assert read(place, text) == read(place, CLEAN)


@pytest.mark.parametrize(
    ("separator", "x", "y", "expected"),
    [
        (",", "1.234", "2", 1.234),
        (";", "1.234", "2,5", 1234),
        (";", "1,234", "2,5", 1.234),
        (",", '"1,234"', "2.5", 1234),
    ],
)
def test_other_numbers_tell_decimals_from_thousands(place, separator, x, y, expected):
    text = HEADER.replace(",", separator) + separator.join(["in/a.jpg", x, y, "3", "4", "cat", "dog"])
    assert read(place, text).samples[0].box.x == expected


@pytest.mark.parametrize(
    "text", [HEADER + 'in/a.jpg,"1,234",2,3,4,a,b', HEADER.replace(",", ";") + "in/a.jpg;1.234;2;3;4;a;b"]
)
def test_a_number_with_two_readings_is_not_guessed(place, text):
    with pytest.raises(InputError, match=r"line 2: x is 1.234, which may have decimals or thousands"):
        read(place, text)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("in/a.png,one,2,3,4,cat,dog", "x is 'one', not a number"),
        ("in/a.png,1,nan,3,4,cat,dog", "y is 'nan', not a number"),
        ("in/a.png,1,2,1e999,4,cat,dog", "not finite"),
        ("in/a.png,1,2,0,4,cat,dog", "no area"),
        ("in/a.png,10%,2,3,4,cat,dog", "x is '10%', in percent"),
        (",,,,,,,note", "more cells than the header"),
        ("in/a.png,1,2", "width is empty"),
        ("in/a.png,1,5,2,5,3,4,cat,dog", "more cells than the header"),
        ('in/a.png,1,2,3,4,"cat,dog', "not closed"),
        ("in/a.png,1,2,3,4,cat,Cat", "same name"),
        (",1,2,3,4,cat,dog", "image is empty"),
        ("in/gone.png,1,2,3,4,cat,dog", "no image file 'in/gone.png'"),
        ("a" * 5000 + ",1,2,3,4,cat,dog", "no image file"),
    ],
)
def test_a_bad_row_is_rejected_and_the_rest_goes_on(place, row, cause):
    dataset = read(place, f"Title\n{HEADER}{row}\n{ROWS}")
    (rejected,) = dataset.rejected
    assert "set.csv line 3: " in rejected.reason and cause in rejected.reason
    assert [sample.source for sample in dataset.samples] == ["cat", "café table"]


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        *((CLEAN, encoding, 'Save As, "CSV UTF-8"') for encoding in ("cp1252", "utf-16")),
        (HEADER, "utf-16-le", 'Save As, "CSV UTF-8"'),
        (CLEAN.replace("width", "x2"), "utf-8", "line 1 has no column width"),
        (CLEAN.replace("target\n", "target,X\n"), "utf-8", "two columns called x"),
        (CLEAN.replace(",width", ",width (%)"), "utf-8", "is in percent"),
        (CLEAN.replace(",x,y", ",x_center,y_center"), "utf-8", "no column x, y.*in pixels"),
        (HEADER + ",%,%,%,%,,\n" + ROWS, "utf-8", "column x is in percent"),
        (ROWS, "utf-8", "no header"),
        ("\ufeff", "utf-8", "no header"),
        (HEADER, "utf-8", "no usable sample"),
        (CLEAN.replace("in/", ""), "utf-8", "all 2 entries are rejected.*line 2"),
    ],
)
def test_an_unusable_table_is_refused(place, text, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read(place, text, encoding=encoding)


@pytest.mark.parametrize(
    ("header", "rows", "named"),
    [
        ("{},note", ["{},big", '{},"', '{},"', "{},y"], [3, 4]),
        ("{},note", ['{},"', "{}", "{},y", '{},"'], [2, 5]),
        ("note,{}", ['",{}', '",{}', "y,{}"], [2, 3]),
        ("{},note", ['{},"big', '{},12"'], [2]),
        ("{},note", ["{},y", ",,,,,,,only a note"], [3]),
        ("note,{}", ['"two\nlines",{}', '"a, b, c, d, e, f, g\n1, 2, 3, 4",{}'], []),
    ],
)
def test_every_row_is_a_sample_or_is_named(place, header, rows, named):
    lines = [header.format(HEADER.strip()), *(row.format("in/a.jpg,1,2,3,4,cat,dog") for row in rows)]
    dataset = read(place, "\n".join(lines))
    assert [one.reason.split(": ")[0] for one in dataset.rejected] == [f"{place}/set.csv line {n}" for n in named]
    assert len(dataset.samples) == len(rows) - len(named)


def test_rows_above_the_header_and_all_lines_of_a_bad_row_are_named(place):
    above, long = read(place, f'in/a.jpg,1,2,3,4,cat,dog\n{CLEAN}"a\nb",1,2,3,4,cat,dog').rejected
    assert "line 1: it is not below the header" in above.reason and "lines 5 to 6" in long.reason


def boxes_as(folder, form, count=30):
    """A table of large objects, as in CrossVLAD, on a photograph of 640 x 480."""
    Image.new("L", (640, 480)).save(folder / "p.png")
    draw, text = random.Random(0), HEADER
    for _ in range(count):
        width, height = draw.randint(150, 400), draw.randint(150, 300)
        box = form(draw.randint(0, 640 - width), draw.randint(0, 480 - height), width, height)
        text += f"p.png,{','.join(map(str, box))},cat,dog\n"
    return text


@pytest.mark.parametrize("limit", [1, None])
@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda x, y, w, h: (x, y, x + w, y + h), r"two corners \(left"),
        (lambda x, y, w, h: (x + w / 2, y + h / 2, w, h), "a centre and a size"),
        (lambda x, y, w, h: (y, x, h, w), "y, x, height, width"),
        (lambda x, y, w, h: (x / 6.4, y / 4.8, w / 6.4, h / 4.8), "percent"),
        (lambda x, y, w, h: (x / 0.64, y / 0.48, w / 0.64, h / 0.48), "other units"),
        (lambda x, y, w, h: (x / 640, y / 480, w / 640, h / 480), "fractions"),
    ],
)
def test_a_set_in_other_units_is_refused_whole(tmp_path, form, cause, limit):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, boxes_as(tmp_path, form), limit)


@pytest.mark.parametrize("count", [0, 1, 30])
def test_one_bad_box_leaves_the_set_alone(tmp_path, count):
    text = boxes_as(tmp_path, lambda *box: box, count) + 2 * "p.png,300,200,600,400,cat,dog\n"
    assert len(read(tmp_path, text).samples) == count + 2


def test_a_stated_image_size_must_be_the_images(tmp_path):
    sizes = {"a": (640, 480), "b": (1280, 960), "c": (480, 640), "d": (320, None)}
    labels = {f"{name}.json": LABEL | {"image_width": w, "image_height": h} for name, (w, h) in sizes.items()}
    Image.new("L", (640, 480)).save(crossvlad(tmp_path, labels) / "images" / "000000000007.jpg")
    rows = "".join(f"images/000000000007.jpg,1,2,30,40,cat,dog,{w},{h or ''}\n" for w, h in sizes.values())
    for dataset in (read_dataset(tmp_path), read(tmp_path, f"{HEADER.strip()},Image width,Image height\n{rows}")):
        assert [sample.id for sample in dataset.samples] == ["000000000007"]
        assert ["is 640 x 480 when upright" in one.reason for one in dataset.rejected] == [True] * 3


def test_a_label_without_its_image_keeps_its_id(tmp_path):
    labels = {"a.json": LABEL | {"image_id": 8}, "b.json": LABEL | {"image_id": "tom.v2"}, "c.json": LABEL}
    assert [one.id for one in read_dataset(crossvlad(tmp_path, labels)).rejected] == ["000000000008", "tom.v2"]


def test_ids_are_distinct_and_stable(place):
    text = HEADER + "".join(
        f"in/{name},1,2,3,4,cat,dog\n" for name in ["a.jpg", "a.jpg", "a.png", "A.webp", "a__2.jpg"]
    )
    whole = read(place, text).samples
    assert [sample.id for sample in whole] == ["a", "a__2", "a__3", "A__4", "a__2__2"]
    assert read(place, text, limit=3).samples == whole[:3]
    assert read(place, text.replace("cat", "", 1)).samples == whole[1:]
    with pytest.raises(InputError, match="--limit must be 1 or more"):
        read(place, text, limit=0)


@given(
    st.tuples(*[st.integers(200, 900_000)] * 4), st.sampled_from(",;\t"), st.sampled_from(".,"), st.text("ab ,;\"'\n")
)
def test_what_a_csv_writer_wrote_is_read_back(place, hundredths, separator, mark, caption):
    box = tuple(number / 100 for number in hundredths)
    with (place / "set.csv").open("w", newline="") as file:
        row = ["in/a.jpg", *(str(number).replace(".", mark) for number in box), "cat", "dog", caption]
        csv.writer(file, delimiter=separator).writerows([[*HEADER.strip().split(","), "Target caption"], row])
    (sample,) = read_dataset(place / "set.csv").samples
    assert (sample.box, sample.target_caption) == (box, " ".join(caption.split()) or None)


@given(st.lists(st.sampled_from([",", ",", '"', "\n", "1", ".", "-", "in/a.jpg", "~", "cat", "..", "\x1b", " "])))
def test_no_rows_disturb_those_before_them(place, pieces):
    dataset = read(place, CLEAN + "".join(pieces))
    assert dataset.samples[:2] == read(place, CLEAN).samples
    ids = [entry.id.casefold() for entry in (*dataset.samples, *dataset.rejected)]
    assert len(set(ids)) == len(ids)


def crossvlad(folder, labels, images=("000000000007.jpg",)):
    for part in ("images", "labels"):
        (folder / part).mkdir(exist_ok=True)
    for name in images:
        (folder / "images" / name).touch()
    for name, label in labels.items():
        (folder / "labels" / name).write_bytes(label if isinstance(label, bytes) else json.dumps(label).encode())
    return folder.resolve()


@pytest.mark.parametrize(
    "label",
    [
        LABEL,
        LABEL | {"image_id": "000000000007", "caption_label": None, "captions": ["A cat."], "more": {}},
        LABEL | {"image_id": 7.0, "source_object_boxes": ["1.5", 2, 30, 40], "source_object_category": "Cat "},
        {key.upper(): value for key, value in LABEL.items()},
        json.dumps(LABEL).encode("utf-8-sig"),
    ],
)
def test_a_label_needs_four_keys_and_hidden_files_do_not_count(tmp_path, label):
    folder = crossvlad(tmp_path, {"x.json": label, "._x.json": b"\0\5", "notes.txt": b"text"})
    expected = {"id": "000000000007", "image": folder / "images" / "000000000007.jpg", "box": (1.5, 2, 30, 40)}
    assert read_dataset(folder) == Dataset(samples=[expected | {"source": "cat", "target": "dog"}], path=folder)


def test_a_label_finds_images_of_other_names_and_gives_the_caption(tmp_path):
    labels = {"a.json": LABEL | {"caption_label": "A dog."}, "b.json": LABEL | {"image_id": "tom"}, "c.json": LABEL}
    samples = read_dataset(crossvlad(tmp_path, labels, ["7.png", "tom.JPG"])).samples
    assert [(sample.id, sample.image.name, sample.target_caption) for sample in samples] == [
        ("000000000007", "7.png", "A dog."),
        ("tom", "tom.JPG", None),
        ("000000000007__2", "7.png", None),
    ]


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (b"", "is empty"),
        (b'{"image_id": 7,', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b" " * 4_000_001, "the limit"),
        (json.dumps(LABEL).encode("utf-16"), "save it again as UTF-8"),
        ([LABEL], "one JSON object"),
        ({"image_id": 7}, "has no source_object_category"),
        (LABEL | {"source_object_boxes": []}, "wrong source_object_boxes"),
        (LABEL | {"source_object_boxes": [[1, 2, 3]]}, "four numbers"),
        (LABEL | {"source_object_boxes": [[1, 2, 3, float("nan")]]}, "not finite"),
        (LABEL | {"image_id": 8}, "has no image '000000000008.jpg'"),
        (LABEL | {"image_id": "../labels/b.json"}, "has no image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_label_is_rejected_and_the_rest_goes_on(tmp_path, label, cause):
    dataset = read_dataset(
        crossvlad(tmp_path, {"a.json": label, "b.json": LABEL | {"image_id": 9}}, ["7.jpg", "9.jpg"])
    )
    (rejected,) = dataset.rejected
    assert "a.json" in rejected.reason and cause in rejected.reason
    assert [sample.id for sample in dataset.samples] == ["000000000009"]


JSON = st.recursive(st.none() | st.booleans() | st.floats() | st.integers() | st.text("a7/\udcff\0"), st.lists)


@given(st.sampled_from([*LABEL, "caption_label"]), JSON)
def test_any_value_in_a_label_gives_an_entry_that_can_be_stored(place, key, value):
    dataset = read_dataset(crossvlad(place, {"a.json": LABEL, "b.json": LABEL | {key: value}}))
    assert len(dataset.samples) + len(dataset.rejected) == 2
    assert Dataset.model_validate_json(dataset.model_dump_json()) == dataset.model_copy(update={"path": None})


def test_a_limit_reads_no_label_past_those_checked_together(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "BOXES_CHECKED", 3)
    seen, read_json = [], datasets.read_json
    monkeypatch.setattr(datasets, "read_json", lambda path, *rest: seen.append(path.name) or read_json(path, *rest))
    dataset = read_dataset(crossvlad(tmp_path, {"0.json": b"?"} | {f"{n}.json": LABEL for n in range(1, 9)}), limit=2)
    assert (len(dataset.samples), seen) == (2, ["0.json", "1.json", "2.json", "3.json"])


def test_a_place_without_a_data_set_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_dataset(tmp_path / "gone")
    with pytest.raises(InputError, match="has no labels/"):
        read_dataset(tmp_path)
    with pytest.raises(InputError, match=r"holds no \.json file"):
        read_dataset(crossvlad(tmp_path, {}))
