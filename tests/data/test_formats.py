"""Exports of labelling tools, each laid out as that tool's documentation or source says."""

import csv
import json
import shutil
import sys
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import put
from listings import listing, rows, write

from elastic_keras import ElasticError, ElasticWarning
from elastic_keras.data.readers import cache, formats
from elastic_keras.data.readers.formats import parquet
from elastic_keras.data.readers.listing import Entry, Listing

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
WORKBOOKS = Path(__file__).parents[1] / "fixtures" / "workbooks"
CLASSES = ["café", "dog, big"]
PHOTOS = [("test" if n > 7 else "train", f"IMG {n} (1).png", CLASSES[n % 2]) for n in range(10)]
UNSPLIT = {("train", name, label) for _, name, label in PHOTOS}
SEVERAL = [["a", "b"], ["a"], ["b", "c"], ["a", "c"], ["c"]] * 2


def edge_impulse(**more):
    everything = []
    for split in ("train", "test"):
        samples = []
        for name, label in [photo[1:] for photo in PHOTOS if photo[0] == split]:
            put(f"d/{split}ing/{name}")
            samples.append(
                {"path": name, "category": f"{split}ing", "label": {"type": "label", "label": label}}
            )
        samples.append(
            {"path": put(f"d/{split}ing/new.png")[2:].partition("/")[2], "label": {"type": "unlabeled"}}
        )
        write(f"d/{split}ing/info.labels", {"version": 1, "files": [sample | more for sample in samples]})
        everything += [sample | {"path": f"{split}ing/{sample['path']}"} for sample in samples]
    return write("d/info.labels", {"version": 1, "files": everything})


def test_edge_impulse():
    top = edge_impulse(boundingBoxes=[])
    assert rows("d") == rows(top) == rows(shutil.make_archive("export", "zip", "d")) == set(PHOTOS)
    assert "Edge Impulse" in listing("d").notes[0]
    top.unlink()
    assert rows("d") == set(PHOTOS)
    assert rows("d/testing") == {row for row in UNSPLIT if row[1] > "IMG 8"}
    edge_impulse(boundingBoxes=[{"label": "ear", "x": 1, "y": 1, "width": 2, "height": 2}])
    with pytest.raises(ElasticError, match="bounding boxes"):
        rows("d", task="multiclass")


def cvat(inside=lambda number, label: f'<tag label="{label}" source="manual"/>'):
    images = '<image id="99" name="new.png" subset="Train"></image>'
    put("d/images/Train/new.png")
    for number, (split, name, label) in enumerate(PHOTOS):
        put(f"d/images/{split.title()}/{name}")
        images += (
            f'<image id="{number}" name="{name}" subset="{split.title()}">{inside(number, label)}</image>'
        )
    meta = "<meta><project><labels><label><name>rare</name><type>tag</type></label></labels></project></meta>"
    return write("d/annotations.xml", f"<annotations><version>1.1</version>{meta}{images}</annotations>")


def test_cvat_for_images():
    assert rows(cvat()) == rows("d") == set(PHOTOS)
    cvat(lambda number, _: "".join(f'<tag label="{tag}"/>' for tag in SEVERAL[number]))
    found = listing("d")
    assert (found.task, found.mentioned) == ("multilabel", ("rare",))
    assert [json.loads(entry.label) for entry in sorted(found.entries, key=lambda e: e.path.name)] == SEVERAL
    cvat(lambda _, label: f'<box label="{label}" xtl="0" ytl="0" xbr="2" ybr="2"/>')
    with pytest.raises(ElasticError, match="bounding boxes"):
        rows("d", task="multiclass")


def test_cvats_imagenet_export_without_images():
    write("d/synsets.txt", "\n".join(CLASSES))
    for split in ("train", "test"):
        lines = [f'"{name}" {CLASSES.index(label)}\n' for its, name, label in PHOTOS if its == split]
        write(f"d/{split}.txt", "".join(lines))
    with pytest.raises(ElasticError, match="not there.*--data_dir"):
        rows("d")
    for _, name, _ in PHOTOS:
        put(f"photos/{name}")
    assert rows("d", "photos") == set(PHOTOS)


def upload(name):
    put(f"d/photos/{name}")
    return "/data/upload/3/0a1b2c3d-" + name.replace(" ", "_").replace("(", "").replace(")", "")


def local_file(name):
    put(f"d/photos/{name}")
    return "/data/local-files/?d=home/me/photos/" + name.replace(" ", "%20")


def signed_address(name):
    put(f"d/photos/{name}")
    return f"https://bucket.example/pets/{name.replace(' ', '%20')}?Expires=1&Signature=a.b"


def answer(*choices, question="choice", **more):
    region = {"type": "choices", "from_name": question, "to_name": "image", "value": {"choices": choices}}
    return {"result": [region], "was_cancelled": False, **more}


def label_studio(address=upload, annotations=lambda label: [answer(label)]):
    tasks = [
        {"annotations": annotations(label), "data": {"image": address(name)}} for _, name, label in PHOTOS
    ]
    tasks.append({"annotations": [], "predictions": [answer("café")], "data": {"image": address("new.png")}})
    return write("d/project-3-at-2025-03-04-10-00-0a1b2c3d.json", tasks)


def label_studio_table(cells, address=upload, file="d/export.csv"):
    records = [
        {
            "annotation_id": n,
            "annotator": 1,
            "choice": cell,
            "id": n,
            "image": address(name),
            "lead_time": n / 7,
        }
        for n, ((_, name, _), cell) in enumerate(zip(PHOTOS, cells, strict=True), 1)
    ]
    if file.endswith(".json"):
        return write(file, records)
    with open(file, "w", encoding="utf-8", newline="") as out:
        writer = csv.DictWriter(out, list(records[0]), delimiter="\t" if file.endswith(".tsv") else ",")
        writer.writeheader()
        writer.writerows(records)
    return Path(file)


@pytest.mark.parametrize("address", [upload, local_file, signed_address])
def test_label_studios_addresses(address):
    assert rows(label_studio(address)) == rows("d") == UNSPLIT


@pytest.mark.parametrize("file", ["d/export.csv", "d/export.tsv", "d/min.json"])
def test_label_studios_flat_exports(file):
    assert rows(label_studio_table([label for *_, label in PHOTOS], file=file)) == rows("d") == UNSPLIT
    cells = [{"choices": tags} if len(tags) > 1 else tags[0] for tags in SEVERAL]
    if "json" not in file:
        cells = [cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]
    found = listing(label_studio_table(cells, file=file))
    assert found.task == "multilabel" and [json.loads(entry.label) for entry in found.entries] == SEVERAL


@pytest.mark.parametrize(
    "annotations",
    [
        lambda label: [answer("skipped", was_cancelled=True), answer(label)],
        lambda label: [answer("slip"), answer(label), answer(label)],
        lambda label: [answer("slip"), answer("slip"), answer(label, ground_truth=True)],
    ],
)
def test_label_studios_annotators_are_outvoted(annotations):
    assert rows(label_studio(annotations=annotations)) == UNSPLIT


def test_what_is_unclear_in_label_studio_is_named():
    label_studio(annotations=lambda label: [answer(label), answer("café")])
    with pytest.warns(ElasticWarning, match="5 image.* evenly divided"):
        assert rows("d") == {row for row in UNSPLIT if row[2] == "café"}

    def two_questions(label):
        return [
            {"result": answer(label, question="kind")["result"] + answer("dim", question="light")["result"]}
        ]

    label_studio(annotations=two_questions)
    with pytest.raises(ElasticError, match="--label_column one of: kind, light"):
        rows("d")
    assert rows("d", label="kind") == UNSPLIT
    box = {"x": 1, "y": 2, "width": 3, "height": 4, "rectanglelabels": ["ear"]}
    for file in (
        label_studio(annotations=lambda _: [{"result": [{"from_name": "label", "value": box}]}]),
        label_studio_table([json.dumps([box])] * 10),
    ):
        with pytest.raises(ElasticError, match="bounding boxes"):
            rows(file, task="multiclass")


def teachable_machine():
    with zipfile.ZipFile("project.tm", "w") as project:
        project.writestr("manifest.json", '{"type": "image", "version": "2.4.7", "appdata": {}}')
        for number, label in enumerate(["Class 1", "on/off"] * 2):
            project.write(put(f"{number}.jpg"), f"{label}-!-{number}.jpg")
    return Path("project.tm")


def test_teachable_machine():
    found = sorted((name[-5], label) for _, name, label in rows(teachable_machine()))
    assert found == [("0", "Class 1"), ("1", "on/off"), ("2", "Class 1"), ("3", "on/off")]


def test_frigate():
    for _, name, label in PHOTOS:
        put(f"clips/door/dataset/{label}/{name}")
    put("clips/door/train/example_000.jpg")
    put("clips/door/dataset/temp/frame_0.jpg")
    assert rows("clips/door") == rows("clips") == UNSPLIT
    assert "Frigate" in listing("clips/door").notes[0]


def hugging_face(file="d/data/train-00000-of-00001.parquet", labels=(1, 0, 1, -1), feature=None, **more):
    images = [
        {"bytes": Path(put(f"{n}.png")).read_bytes(), "path": f"../{n}.png" if n else None} for n in range(4)
    ]
    features = {"image": {"_type": "Image"}, "kind": feature or {"names": CLASSES, "_type": "ClassLabel"}}
    table = pa.table({"id": list("abcd"), "image": images, "kind": list(labels), **more})
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), file
    )
    return Path(file)


@pytest.mark.parametrize("name", ["d/data/{}-00000-of-00001-0a1bdead.parquet", "d/default/{}/0000.parquet"])
def test_hugging_face_parquet(name):
    hugging_face(name.format("train"))
    hugging_face(name.format("validation"), labels=(0, -1, -1, -1))
    found = {(entry.split, entry.path.read_bytes(), entry.label) for entry in listing("d").entries}
    expected = [("train", 0, 1), ("train", 1, 0), ("train", 2, 1), ("validation", 0, 0)]
    assert found == {(split, Path(f"{n}.png").read_bytes(), CLASSES[label]) for split, n, label in expected}


def test_parquet_with_lists_or_boxes_or_without_its_extra(monkeypatch):
    feature = {"feature": {"names": ["a", "b", "c"], "_type": "ClassLabel"}, "_type": "Sequence"}
    found = listing(hugging_face(labels=[[0, 1], [], [1], [0]], feature=feature))
    assert [json.loads(entry.label) for entry in found.entries] == [["a", "b"], [], ["b"], ["a"]]
    assert (found.task, found.mentioned) == ("multilabel", ("a", "b", "c"))
    with pytest.raises(ElasticError, match="bounding boxes"):
        listing(hugging_face(labels=[{"bbox": [[0, 0, 1, 1]], "category": [0]}] * 4, feature={"id": None}))
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ElasticError, match=r"elastic-keras\[parquet\]"):
        listing("d")


@pytest.mark.parametrize(
    ("module", "limit"), [(cache, "MAX_FILES"), (cache, "MAX_BYTES"), (parquet, "MAX_GROUP_BYTES")]
)
def test_parquet_past_a_limit_is_refused_before_a_row_is_read(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", None)
    with pytest.raises(ElasticError, match="holds more than|smaller groups"):
        listing(hugging_face())


def test_parquet_that_repeats_one_image_past_the_limit_is_refused_after_a_few_rows(monkeypatch):
    images = pa.DictionaryArray.from_arrays(pa.array([0] * 100_000, pa.int32()), pa.array([bytes(10**6)]))
    pq.write_table(pa.table({"image": images, "label": [0] * 100_000}), "d.parquet", store_schema=False)
    few = iter(range(5))
    monkeypatch.setattr(cache.Room, "take", lambda *_: next(few))
    with pytest.raises(ElasticError, match="holds more than"):
        listing("d.parquet")


def workbook(name="pets.xlsx"):
    for number in range(11):
        put(f"d/photos/{number:03}.png")
    return Path(shutil.copy(WORKBOOKS / name, "d"))


@pytest.mark.parametrize("name", ["pets.xlsx", "pets.ods"])
def test_a_workbook(name):
    """The first has a sheet for each split, a hidden one, notes, a heading, and labels in merged cells."""
    labels = [0, 0, 0, 0, 1, 1, 1, 1, 0, 1]
    expected = {
        ("test" if n > 7 else "train", f"{n:03}.png", CLASSES[label]) for n, label in enumerate(labels)
    }
    write("json.py", "raise SystemExit('a script of the user has run')")
    assert rows(workbook(name)) == rows("d") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
def test_a_workbook_that_declares_millions_of_cells_is_refused():
    with pytest.raises(ElasticError, match="512 MB of memory"):
        rows(workbook("vast.xlsx"))


@pytest.mark.parametrize(
    "make",
    [
        edge_impulse,
        cvat,
        label_studio,
        lambda: label_studio_table(["café"] * 10),
        teachable_machine,
        hugging_face,
        workbook,
        lambda: workbook("pets.ods"),
    ],
)
def test_a_file_that_is_cut_off_gets_one_line(make):
    file = make()
    file.write_bytes(file.read_bytes()[:-40])
    for given in (file, file.parent) if file.parent.name else (file,):
        with pytest.raises(ElasticError, match=rf"{file.name}.*(not a whole|cut short)") as caught:
            rows(given)
        assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("pattern", "classes"),
    [
        ("train/{}.{}.jpg", ["cat", "dog"]),
        ("images/{}_{}.jpg", ["crazing", "rolled-in_scale"]),
        ("{} ({}).png", ["Class 1", "Class 2"]),
        ("{}{}.png", ["rain", "shine"]),
        ("{1}_{0}.png", ["bus", "train"]),
    ],
)
def test_classes_in_the_files_names(pattern, classes):
    files = [
        (put("d/" + pattern.format(label, number)), label) for label in classes for number in range(8, 13)
    ]
    assert rows("d") == {("train", Path(file).name, label) for file, label in files}


@pytest.mark.parametrize("prefixes", [["IMG_", "DSC"], ["train_", "test_"], ["cam1_", "cam2_"], ["", "cat"]])
def test_names_that_a_camera_gave_are_no_classes(prefixes):
    for prefix in prefixes:
        for number in range(6):
            put(f"d/{prefix}{number}.png")
    assert {label for _, _, label in rows("d")} == {"d"}


def test_a_lone_class_folder_stays_a_class_whatever_its_files_are_called():
    for number in range(10):
        put(f"d/cats/{['tabby', 'persian'][number % 2]}_{number}.png")
    assert listing("d").class_names == ["cats"]


def test_corrected_predictions_give_each_image_one_label():
    for name in "abcde":
        put(f"photos/{name}.png")
    lines = ["file,rank,class,probability,label", "photos/a.png,1,cat,0.7,", "photos/a.png,2,dog,0.3,"]
    lines += ["photos/b.png,2,dog,0.3,", "photos/b.png,3,'=x,0.1,"]  # the wrong row is deleted
    lines += ["photos/c.png,2,cat,0.7,", "photos/c.png,1,'=x,0.3,"]  # the ranks are swapped
    lines += ["photos/d.png,1,dog,0.7,", "photos/d.png,2,dog,0.3,"]  # the class is typed over
    lines += ["photos/e.png,1,cat,0.7,fox", "photos/e.png,2,dog,0.3,"]
    labels = ["cat", "dog", "=x", "dog", "fox"]
    expected = {("train", f"{name}.png", label) for name, label in zip("abcde", labels, strict=True)}
    assert rows(write("out/p.csv", "\n".join(lines))) == expected
    with pytest.raises(ElasticError, match="a.png several classes: cat, fox"):
        rows(write("p.csv", "\n".join([*lines, "photos/a.png,1,fox,,"])))


def test_corrected_predictions_of_several_labels_or_of_numbers():
    lines = [
        "file,rank,class,probability,present,unknown",
        f"{put('a.png')},1,x,0.9,1,0",
        "a.png,2,y,0.1,1,0",
    ]
    lines += [f"{put('b.png')},1,x,0.6,0,0", "b.png,2,z,0.1,0,0"]
    assert rows(write("p.csv", "\n".join(lines))) == {
        ("train", "a.png", '["x", "y"]'),
        ("train", "b.png", "[]"),
    }
    assert (listing("p.csv").task, listing("p.csv").mentioned) == ("multilabel", ("x", "y", "z"))
    write("p.csv", "file,value,unknown\na.png,1.5,0\nb.png,-2,1")
    assert rows("p.csv", task="regression") == {("train", "a.png", "1.5"), ("train", "b.png", "-2")}


@pytest.mark.parametrize("titles", ["file,class,probability", "file_name,class,rank", "file,label,lead_time"])
def test_an_ordinary_table_is_not_taken_for_a_tools(titles):
    write("t.csv", f"{titles},is_valid\n{put('a.png')},cat,1,no\n{put('b.png')},cat,1,yes")
    assert rows("t.csv") == {("train", "a.png", "cat"), ("validation", "b.png", "cat")}


def test_a_table_mentions_a_label_that_no_row_ticks():
    write("t.csv", f"path,rust,miner\n{put('a.png')},1,0\n{put('b.png')},0,0")
    assert listing("t.csv", task="multilabel").mentioned == ("miner", "rust")


def test_a_new_format_is_one_function_in_the_list(monkeypatch):
    def read(source):
        files = source.markers(".tag")
        return (
            Listing.of([Entry(file.with_suffix(".png"), file.read_text()) for file in files], [])
            if files
            else None
        )

    monkeypatch.setattr("elastic_keras.data.readers.entry.FORMATS", [read, *formats.FORMATS])
    write("d/a.tag", "cat")
    put("d/a.png")
    assert rows("d") == {("train", "a.png", "cat")}


@pytest.mark.parametrize("make", [cvat, label_studio])
@pytest.mark.parametrize("length", [0, 9])
def test_an_export_that_ends_before_its_marker_is_named(make, length):
    file = make()
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(ElasticError, match=f"{file.name} is not a whole"):
        rows("d")


def test_label_studios_tasks_without_an_image_file_are_counted():
    file = label_studio()
    tasks = json.loads(file.read_text("utf-8"))
    write(file, [*tasks, {"annotations": [answer("café")], "data": {"image": "/tasks/7/presign/"}}])
    with pytest.warns(ElasticWarning, match="1 annotation.*presign"):
        assert len(rows(file)) == len(PHOTOS)
