"""Boxes and points, as tools and people save them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from box_files import CLASSES, SET, WRITERS, coco_document, photo, photos, voc, voc_text, yolo_text
from listings import as_given, listing, write
from PIL import Image, ImageDraw, ImageOps

from elastic_keras import ElasticError, ElasticWarning
from elastic_keras.common.crop import Crop
from elastic_keras.data import sources
from elastic_keras.data.known import KnownImages
from elastic_keras.errors import recording_warnings
from elastic_keras.runs.images import write_images
from elastic_keras.tasks.detection import boxes

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
EXPECTED = {name: (split, sorted(its_boxes)) for name, split, its_boxes in SET}


def read(name, **options):
    """Each image's split, and its boxes in its own pixels."""
    found = listing(name, **options)
    assert found.task == "detection"
    images = {}
    for entry in found.entries:
        size = ImageOps.exif_transpose(Image.open(entry.path)).size
        rows = [
            (label, *(np.array(edges) * np.tile(size, len(edges) // 2)).round(2).tolist())
            for label, listed in json.loads(entry.label).items()
            for edges in listed
        ]
        images[entry.path.name] = entry.split, sorted(rows)
    assert len(images) == len(found.entries)
    return images


def boxes_of(name, **options):
    return {file: rows for file, (_, rows) in read(name, **options).items()}


@pytest.mark.parametrize("writer", WRITERS)
def test_one_set_gives_the_same_boxes_in_each_format(writer):
    for name in writer():
        assert read(name) == read(name, task="detection") == EXPECTED, name
        with pytest.raises(ElasticError, match="holds bounding boxes"):
            listing(name, task="multiclass")


def test_an_archive_and_a_runs_own_table_give_the_same_labels():
    voc()
    data = as_given(shutil.make_archive("export", "zip", "d"))
    assert (data.task, data.class_names) == ("detection", sorted(CLASSES))
    Path("run").mkdir()
    write_images(KnownImages.of(data), data.task, data.class_names, Path("run"))
    assert read("run/splits.csv") == EXPECTED
    assert np.array_equal(as_given("run/splits.csv").whole().labels, data.whole().labels)
    with pytest.raises(ElasticError, match="Leave out --crop"):
        as_given("d", crop=Crop(0, 0, 0.5, 0.5))


def test_labels_may_lie_apart_from_their_images():
    photos("elsewhere")
    for name, _, its_boxes in SET:
        write(f"voc/{name[:-4]}.xml", voc_text(its_boxes))
        write(f"yolo/{name[:-4]}.txt", yolo_text(its_boxes))
    write("yolo/classes.txt", "\n".join(CLASSES))
    write("coco/all.json", coco_document([(name, its_boxes) for name, _, its_boxes in SET]))
    for name in ("voc", "yolo", "coco/all.json"):
        assert boxes_of(name, data_dir="elsewhere") == {name: sorted(rows) for name, _, rows in SET}
        with pytest.raises(ElasticError, match=r"are not there.*--data_dir"):
            listing(name)


def test_a_box_that_slips_out_of_the_frame_does_not_turn_corners_into_centres():
    Path("d").mkdir()
    for name in "ab":
        Image.new("RGB", (200, 100)).save(f"d/{name}.png")
    write("d/boxes.csv", "path,class,x,y,width,height\na.png,nut,50,40,30,20\nb.png,nut,143,40,60,20\n")
    assert boxes_of("d/boxes.csv") == {
        "a.png": [("nut", 50, 40, 80, 60)],
        "b.png": [("nut", 143, 40, 200, 60)],
    }


def test_points_are_labels():
    photo("d/a.png")
    photo("d/b.png")
    spots = [
        {"from_name": "k", "value": {"x": x / 0.6, "y": 50, "width": 1, "keypointlabels": ["ant"]}}
        for x in (6, 9)
    ]
    tasks = [{"data": {"image": "a.png"}, "annotations": [{"result": spots}]}, {"data": {"image": "b.png"}}]
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [x, 20, 0, 0]} for x in (6, 9)],
        "categories": [{"id": 1, "name": "ant"}],
    }
    points = '<image name="a.png"><points label="ant" points="6,20;9,20"/></image>'
    for file in [
        write("d/t.csv", "image,x,y,label\na.png,6,20,ant\na.png,9,20,ant"),
        write("d/studio.json", tasks),
        write("d/coco.json", document),
        write("d/annotations.xml", f"<annotations>{points}</annotations>"),
    ]:
        assert boxes_of(file) == {"a.png": [("ant", 6, 20), ("ant", 9, 20)]}, file
    table = write("d/t.csv", "image,x,y,label\na.png,6,20,ant\nb.png,9,20,bee")
    assert listing(table).class_names == ["ant", "bee"]
    assert boxes_of(table, task="detection")["b.png"] == [("bee", 9, 20)]


def test_faulty_boxes_are_mended_or_left_out_and_named():
    good = ("cat", 10, 10, 20, 20)
    faults = {
        "empty": ("cat", 5, 5, 5, 5),
        "inverted": ("cat", 30, 5, 25, 9),
        "outside": ("cat", 70, 5, 80, 9),
        "out of the frame": ("cat", 50, -5, 61, 9),
        "without a class": ("", 1, 1, 5, 5),
    }
    for name, its_boxes in [
        *((name, [good, box]) for name, box in faults.items()),
        ("only", [faults["empty"]]),
    ]:
        photo(f"d/{name}.png")
        write(f"d/{name}.xml", voc_text(its_boxes, (0, 0)))
    with recording_warnings() as warnings:
        found = boxes_of("d")
    assert found == {f"{name}.png": [good] for name in faults} | {
        "inverted.png": [good, ("cat", 25, 5, 30, 9)],
        "out of the frame.png": [good, ("cat", 50, 0, 60, 9)],
    }
    for name in faults:
        assert sum(name in text.partition("d/")[0] and f"d/{name}.xml" in text for text in warnings) == 1, (
            name
        )
    assert any("without a label: d/only.png" in text for text in warnings)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("t.csv", "file,xmin,ymin,xmax,ymax\n" + "a.png,30,30,5,5\n" * 6, "6 of the 6 boxes are inverted"),
        ("t.csv", "file,xmin,ymin,xmax,ymax\na.png,1,1,5,5\na.png,1,1,5,", "Line 3 of d/t.csv has no box"),
        ("t.csv", "file,bbox,city\na.png,1 1 5 5,Rome\nb.png,1 1 5 5,Oslo", "candidates: 'city'"),
        (
            "t.csv",
            "file,x,y\n" + "".join(f"a.png,{n / 100},2\n" for n in range(3001)),
            "a.png has 3001 boxes",
        ),
        ("a.txt", "0 0.5 0.5 0.1 0.1\n0 0.5 nan 0.1 0.1", "Line 2 of d/a.txt is not"),
        ("a.txt", "0 0.5 0.5 0.1 0.1\n1 0.5 0.5 0.1 0.1", "the class 1, which d/classes.txt lacks"),
        ("a.xml", voc_text([("cat", 1, 1, 5, 5)])[:-9], "d/a.xml is not a whole Pascal VOC file"),
        ("a.xml", voc_text([("cat", 1, 1, 1, 5)]), "no usable box"),
        ("c.json", {"images": [], "annotations": [{"image_id": 1, "bbox": [1]}]}, "not a whole COCO file"),
        ("notes.md", "", "Found no boxes or points in d"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_cannot_be_read_is_refused_with_its_cause(file, content, message):
    photo("d/a.png")
    photo("d/b.png")
    write("d/classes.txt", "cat")
    write(f"d/{file}", content)
    with pytest.raises(ElasticError, match=message):
        listing("d", task="detection")


@pytest.mark.parametrize(
    "way", ["upright", "stored", "upright with the stored size", "stored without a size"]
)
def test_boxes_follow_exif(way):
    """Each box must lie on the white patch of the picture that the model is given."""
    Path("d").mkdir()
    for orientation in range(1, 9):
        image = Image.new("L", (60, 40))
        ImageDraw.Draw(image).rectangle((5, 8, 49 if orientation == 6 else 19, 15), 255)
        exif = Image.Exif()
        exif[0x0112] = orientation
        image.save(f"d/{orientation}.png", exif=exif)
        shown = ImageOps.exif_transpose(Image.open(f"d/{orientation}.png")) if "upright" in way else image
        size = (0, 0) if "without" in way else image.size if "with" in way else shown.size
        write(f"d/{orientation}.xml", voc_text([("patch", *shown.getbbox())], size))
    train = as_given("d", 120).train
    assert len(train) == 8
    for loader, [[_, *edges]] in zip(train.loaders, train.labels, strict=True):
        patch = Image.fromarray(loader()[..., 0] > 127).getbbox()
        assert 120 * np.array(edges) == pytest.approx(patch, abs=1)


def test_a_stated_size_that_is_wrong_does_not_move_the_boxes():
    box = ("cat", 30, 10, 58, 30)
    for name, size in {"swapped": (40, 60), "small": (30, 20), "none": (0, 0)}.items():
        photo(f"d/{name}.png")
        write(f"d/{name}.xml", voc_text([box], size))
    assert list(boxes_of("d").values()) == [[box]] * 3
    write("d/swapped.xml", voc_text([("cat", 10, 30, 30, 58)], (40, 60)))
    with pytest.warns(ElasticWarning, match="turned after they were labelled: d/swapped.png"):
        assert set(boxes_of("d")) == {"small.png", "none.png"}


def test_a_few_images_without_a_record_are_background_and_many_are_unlabelled():
    for number in range(6):
        photo(f"d/{number}.png")
    for number in range(4):
        write(f"d/{number}.xml", voc_text([("cat", 1, 1, 9, 9)]))
    photo("d/later/new.png")
    with pytest.warns(ElasticWarning, match="count as background: d/4.png, d/5.png"):
        assert [len(rows) for rows in boxes_of("d").values()] == [1, 1, 1, 1, 0, 0]
    Path("d/3.xml").unlink()
    with pytest.warns(ElasticWarning, match="too many to take them for background"):
        assert len(boxes_of("d")) == 3


def test_a_crowd_is_no_object_unless_every_mask_is_called_one():
    photos()
    document = coco_document([(name, its_boxes) for name, _, its_boxes in SET])
    objects = len(document["annotations"])
    for crowds, expected in [(1, objects - 1), (objects, objects)]:
        for row in document["annotations"][:crowds]:
            row["iscrowd"] = 1
        labels = as_given(write("d/all.json", document)).train.labels
        assert (boxes.tally(labels, 2).sum(), (labels[..., 0] != -1).sum()) == (expected, objects)


def test_a_made_test_split_keeps_groups_together():
    for number in range(40):
        photo(f"d/images/{number}.png")
        write(f"d/labels/{number}.txt", f"0 0.5 0.5 0.1 0.{number + 10}")
    write(
        "d/groups.csv", "file,group\n" + "\n".join(f"{number}.png,tray {number // 2}" for number in range(40))
    )
    data = sources.load("d", None, 8)
    trained, tested = ({int(Path(name).stem) // 2 for name in part.names} for part in (data.train, data.test))
    assert data.task == "detection" and len(tested) >= 2 and not trained & tested


def test_numbers_of_boxes_are_not_taken_for_the_names_of_images():
    for number in range(1, 50):
        photo(f"d/{number}.png")
    rows = [f"{1 + number % 3}.png,{number},1,{number + 9},9" for number in range(1, 40)]
    table = write("d/t.csv", "\n".join(["file,xmin,ymin,xmax,ymax", *rows]))
    assert {name: len(rows) for name, rows in boxes_of(table).items()} == {f"{n}.png": 13 for n in (1, 2, 3)}


def test_classes_outrank_boxes_unless_boxes_are_asked_for():
    for name in ("good/a", "bad/b"):
        photo(f"d/{name}.png")
        write(f"d/{name}.xml", voc_text([("cat", 1, 1, 9, 9)]))
    with pytest.warns(ElasticWarning, match="--task detection"):
        assert listing("d").class_names == ["bad", "good"]
    assert boxes_of("d", task="detection") == {name: [("cat", 1, 1, 9, 9)] for name in ("a.png", "b.png")}


@pytest.mark.parametrize(
    ("name", "sizes", "objects"),
    [
        ("blood_cells", [205, 87, 72], {"Platelets": 361, "RBC": 4153, "WBC": 372}),
        ("raccoon", [160, 40], {"raccoon": 217}),
    ],
)
def test_real_boxes(shared_data, name, sizes, objects):
    data = as_given(shared_data / name)
    assert [len(part) for part in data.splits.values()] == sizes
    counts = boxes.tally(data.whole().labels, len(objects)).sum(axis=0)
    assert dict(zip(data.class_names, counts, strict=True)) == objects
