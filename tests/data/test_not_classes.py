"""Masks are not photos, folders of untagged images are not classes, and boxes are not classes."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import put
from listings import listing, rows, write
from PIL import Image, ImageDraw

from elastic_keras import ElasticError, ElasticWarning

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
PHOTOS = [(label, f"{label[0]}{number}") for label in ("good", "scratched") for number in range(4)]
EXPECTED = {("train", f"{stem}.jpg", label) for label, stem in PHOTOS}


def save(image, file):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    image.save(file)


def photo(file):
    save(Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)), file)


def mask(file, mode="L", fill=255):
    image = Image.new(mode, (48, 48))
    ImageDraw.Draw(image).ellipse((5, 9, 25, 22), fill=fill)
    save(image, file)


@pytest.mark.parametrize(
    ("photos", "masks", "style"),
    [
        ("{label}/{stem}.jpg", "mask/{stem}.png", {}),
        ("{label}/{stem}.jpg", "Masks/m{stem}.jpg", {}),
        ("{label}/{stem}.jpg", "Wahrheit/{stem}.png", {"fill": 1}),
        ("{label}/{stem}.jpg", "{label}/{stem}.png", {"mode": "P", "fill": 3}),
        ("{label}/{stem}.jpg", "{label}/{stem}_label.bmp", {"mode": "1", "fill": 1}),
        ("{label}/images/{stem}.jpg", "{label}/masks/{stem}.png", {"mode": "RGB", "fill": "red"}),
        ("images/{label}/{stem}.jpg", "SegmentationClass/{label}/{stem}.png", {"mode": "I;16", "fill": 300}),
        ("train/{label}/{stem}.jpg", "ground_truth/{label}/{stem}_mask.png", {}),
    ],
)
def test_masks_are_left_out(photos, masks, style):
    for label, stem in PHOTOS:
        photo("d/" + photos.format(label=label, stem=stem))
        mask("d/" + masks.format(label=label, stem=stem), **style)
    with pytest.warns(ElasticWarning, match="Left out 8 mask"):
        assert rows("d") == EXPECTED


@pytest.mark.parametrize("draw", [photo, mask])
def test_a_class_may_be_called_mask_and_may_be_drawn(draw):
    for label in ("mask", "no_mask"):
        for number in range(4):
            draw(f"d/{label}/{number}.png")
    assert len(rows("d")) == 8


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("mask,image,label", "masks/{stem}.png,all/{stem}.jpg,{label}"),
        ("id,label", "{stem},{label}"),
        ("path,label", "all/{stem}.jpg,{label}\nmasks/{stem}.png,{label}"),
    ],
)
def test_a_table_never_gives_masks_for_photos(header, line):
    for _, stem in PHOTOS:
        photo(f"d/all/{stem}.jpg")
        mask(f"d/masks/{stem}.png")
    table = write(
        "d/t.csv", "\n".join([header, *(line.format(label=label, stem=stem) for label, stem in PHOTOS)])
    )
    assert rows(table) == rows("d") == EXPECTED


def test_photos_with_masks_and_no_classes_are_refused_as_such():
    for _, stem in PHOTOS:
        photo(f"d/JPEGImages/{stem[1]}.jpg")
        mask(f"d/SegmentationClass/{stem[1]}.png", "P", 2)
    with pytest.raises(ElasticError, match="photos with masks"):
        rows("d")
    write(
        "d/t.csv",
        "image,label\n" + "\n".join(f"JPEGImages/{n}.jpg,SegmentationClass/{n}.png" for n in range(4)),
    )
    with pytest.raises(ElasticError, match="Masks give a photo no class"):
        rows("d")


@pytest.mark.parametrize(
    ("classes", "rest"), [("", "no_label"), ("train", "train/Unlabeled"), ("labelled", "unlabelled")]
)
def test_a_folder_of_untagged_images_is_no_class(classes, rest):
    for label, stem in PHOTOS:
        put(Path("d", classes, label, f"{stem}.jpg"))
    put(f"d/{rest}/new.jpg")
    assert rows("d") == EXPECTED


def test_bottles_with_and_without_a_label_are_two_classes():
    put("d/label/1.png")
    put("d/no_label/2.png")
    assert listing("d").class_names == ["label", "no_label"]


VOC = "<annotation><object><name>cat</name><bndbox><xmin>1</xmin></bndbox></object></annotation>"
COCO = {"images": [{"id": 1, "file_name": "g0.jpg"}], "annotations": [{"bbox": [0, 0, 1, 1]}]}
CREATE_ML = [{"image": "g0.jpg", "annotations": [{"label": "cat", "coordinates": {"x": 1}}]}]


@pytest.mark.parametrize(
    ("images", "file", "content"),
    [
        ("JPEGImages", "Annotations/g0.xml", VOC),
        ("{}/JPEGImages", "good/Annotations/g0.xml", VOC),
        ("images/train", "labels/train/g0.txt", "0 0.5 0.5 0.25 0.125"),
        ("train2017", "annotations/instances_train2017.json", COCO),
        (".", "annotations.json", CREATE_ML),
        (
            "images",
            "t.csv",
            "filename,class,xmin,ymin,xmax,ymax\nimages/g0.jpg,cat,1,2,3,4\nimages/g1.jpg,dog,1,2,3,4",
        ),
        ("images", "t.csv", "id,bbox,source\ng0,[1 2 3 4],a\ng0,[1 2 3 5],a\ng1,[1 2 3 4],b"),
        ("images", "t.csv", "images/g0.jpg,8,2,3,4,cat\nimages/g1.jpg,1,2,3,4,dog"),
        ("train", "train/metadata.jsonl", '{"file_name": "g0.jpg", "objects": {"bbox": [[1, 2, 3, 4]]}}'),
    ],
)
def test_boxes_are_never_read_as_classes(images, file, content):
    for label, stem in PHOTOS:
        put(Path("d", images.format(label), f"{stem}.jpg"))
    for given in ("d", write(f"d/{file}", content)):
        with pytest.raises(ElasticError, match="holds bounding boxes"):
            rows(given, task="multiclass")
        with suppress(ElasticError):  # most of these are cut short
            assert listing(given).task == "detection"


def test_classes_that_come_with_boxes_are_read():
    for label, stem in PHOTOS:
        put(f"d/{label}/{stem}.jpg")
        write(f"d/{label}/{stem}.xml", VOC)
    table = write(
        "d/t.csv", "file,x1,y1,x2,y2,kind\n" + "\n".join(f"{c}/{s}.jpg,1,2,3,4,{c}" for c, s in PHOTOS)
    )
    assert rows("d") == rows(table, label="kind") == EXPECTED


@pytest.mark.parametrize("name", ["blood_cells", "raccoon", "raccoon/boxes.csv"])
def test_real_boxes(shared_data, name):
    with pytest.raises(ElasticError, match="holds bounding boxes"):
        rows(shared_data / name, task="multiclass")
