"""Folders and archives as public data sets lay them out. The right answer is what was put into them."""

import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from helpers import listed, put
from listings import as_given

from elastic_keras import ElasticError, ElasticWarning
from elastic_keras.data.readers import cache, packed

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
TRUTH = {
    (split, f"{split[:2]}{label[0]}{number}.png", label)
    for split in ("train", "test")
    for label in ("cat", "dog")
    for number in range(3)
}
UNSPLIT = {("train", name, label) for _, name, label in TRUTH}
TRAINING = {row for row in TRUTH if row[0] == "train"}


def lay_out(train, test=None):
    for split, name, label in TRUTH:
        put(Path("d", (test if split == "test" and test else train).format(label, Label=label.title()), name))


def table(file, header, line, rows=TRUTH):
    lines = [
        line.format(split=s, name=n, id=n[:-4], label=c, cat=int(c == "cat"), dog=int(c == "dog"))
        for s, n, c in sorted(rows)
    ]
    Path("d", file).write_text("\n".join([header, *lines]))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training/{}", "Testing/{}"),
        ("train_images/{}", "test_images/{}"),
        ("TrainSet/{}", "Test Data/{Label}"),
        ("1-train2017/{}", "2-evaluation/{} "),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("archive/pets/train/{}", "archive/pets/test/{}"),
        ("train/images/{}/day 1", "test/images/{}/day 2"),
        ("{}/train", "{}/Testing"),
        ("{}", "test/{}"),
        ("train_cropped/{}", "test_raw/{}"),
        ("all/all/train/{}", "all/all/test/{}"),
    ],
)
def test_splits_as_people_name_them(train, test):
    lay_out(train, test)
    put("d/preview.png")
    if "all" in train:
        put("d/samples/1.png")
    assert listed("d") == TRUTH


@pytest.mark.parametrize("test", ["test", "test/test", "test/unknown", "seg_pred/seg_pred"])
def test_test_images_without_classes_are_left_out_with_a_warning(test):
    lay_out("train/{}", test)
    with pytest.warns(ElasticWarning, match="without a label|outside the class folders"):
        assert listed("d") == TRAINING


def test_a_split_with_one_class_is_not_taken_for_a_wrapper():
    lay_out("train/{}", "test/{}/batch")
    shutil.rmtree("d/test/dog")
    assert listed("d") == {row for row in TRUTH if (row[0], row[2]) != ("test", "dog")}


@pytest.mark.parametrize("classes", [["bus", "train"], ["bullet_train/a", "test_tube/b"], ["test", "valid"]])
def test_classes_that_sound_like_splits_stay_classes(classes):
    for name in classes:
        put(f"d/{name}/1.png")
    assert listed("d") == {("train", "1.png", name.split("/")[0]) for name in classes}


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("{}_train", "{}_test")])
def test_splits_are_never_taken_for_classes(train, test):
    lay_out(train, test)
    with pytest.raises(ElasticError, match="have no labels"):
        listed("d")


def test_loose_images_are_of_one_class():
    lay_out(".", ".")
    assert {label for _, _, label in listed("d")} == {"d"}


@pytest.mark.parametrize(
    ("file", "header", "line"),
    [
        ("metadata.csv", "file_name,label", "{name},{label}"),
        ("_classes.csv", "filename, Unlabeled, cat, dog", "{name}, 0, {cat}, {dog}"),
        ("metadata.jsonl", "", '{{"file_name": "{name}", "text": "a, \\"{id}\\"", "label": "{label}"}}'),
    ],
)
def test_a_table_in_each_split(file, header, line):
    lay_out("train", "test")
    table(f"train/{file}", header, line, TRAINING)
    table(f"test/{file}", header, line, TRUTH - TRAINING)
    assert listed("d") == TRUTH


def test_a_kaggle_competition():
    for split, name, _ in TRUTH:  # both folders use the same ids
        put(f"d/{split}_images/{name[2:]}")
    short = [(split, name[2:], label) for split, name, label in TRAINING]
    table("train.csv", "id,animal", "{id},{label}", short)
    table("test.csv", "id,camera", "{id},{cat}", short)
    table("sample_submission.csv", "id,animal", "{id},cat", short)
    with pytest.warns(ElasticWarning, match=r"Left out 6 image\(s\) without a label"):
        data = as_given("d")
    assert listed("d") == listed("d/train.csv") == set(short)
    assert all("train_images" in name for name in data.train.names)
    table("test.csv", "id,animal", "{id},{label}", short)
    assert all("test_images" in name for name in as_given("d").test.names)


def test_a_table_labels_folders_that_are_only_parts():
    for _, name, _ in TRUTH:
        put(f"d/part_{name[3]}/{name}")
    table("info.csv", "image_id,dx", "{id},{label}")
    assert listed("d") == UNSPLIT


def test_class_folders_outrank_a_table_that_agrees_with_them_or_is_about_something_else():
    lay_out("{}")
    table("labels.csv", "path,label", "{label}/{name},{cat}")
    table("sizes.csv", "path,width,height", "{label}/{name},4,4")
    table("answers.csv", "path,class", "{label}/{name},cat", TRAINING)
    with Path("d/answers.csv").open("a") as answers:
        answers.write("\ncat/tec0.png,dog\ndog/ted0.png,dog")
    with pytest.warns(ElasticWarning, match="labels.csv is not used"):
        assert listed("d") == UNSPLIT


def test_a_table_adds_splits_and_groups_to_class_folders():
    lay_out("{}")
    table("splits.csv", "path,split", "{label}/{name},{split}")
    table("groups.csv", "path,group", "{label}/{name},{id}")
    assert listed("d") == TRUTH
    assert as_given("d").train.ledger.groups["d/cat/trc0.png"] == "trc0"


def test_a_copy_of_the_classes_or_images_to_predict_are_not_a_class():
    lay_out("{}")
    lay_out("cell_images/{}")
    assert listed("d") == UNSPLIT
    shutil.rmtree("d")
    lay_out("seg_train/{}", "seg_pred")
    assert listed("d") == TRAINING


def test_one_stray_image_does_not_undo_the_splits():
    lay_out("{}/train", "{}/test")
    put("d/cat/preview.png")
    with pytest.warns(ElasticWarning, match="in no split's folder"):
        assert listed("d") == TRUTH | {("train", "preview.png", "cat")}


@pytest.mark.parametrize("splits", [["train", "test"], [""]])
def test_only_folders_between_a_table_and_a_class_give_splits(splits):
    truth = {(split or "train", f"{split}{c}.png", c) for split in splits for c in ("valid", "train", "bus")}
    files = [put(Path("dev", s * (len(splits) > 1), c, name)).relative_to("dev") for s, name, c in truth]
    Path("dev/l.csv").write_text("\n".join(f"{file},{file.parent.name}" for file in files))
    assert listed("dev/l.csv") == listed(Path("dev/l.csv").absolute()) == truth


def test_overlapping_tables_hold_images_out_and_disputes_are_warned_of():
    lay_out("images")
    table("labels.csv", "path,label", "{name},{label}")
    table("labels (old).csv", "path,label", "{name},cat")
    table("test.csv", "path,label", "{name},{label}", TRUTH - TRAINING)
    with pytest.warns(ElasticWarning, match=r"6 label\(s\) in d/labels \(old\).csv"):
        assert listed("d") == TRUTH


def test_each_file_is_read_once_where_it_really_lies():
    lay_out("{}")
    for link, target in [
        ("cat/more", "../dog"),
        ("dog/more", "../cat"),
        ("cat/up", ".."),
        ("best", "cat"),
        ("same", "."),
    ]:
        Path("d", link).symlink_to(target)
    Path("d/cat/a.png").symlink_to("../dog/trd0.png")
    Path("d/dog/elsewhere").symlink_to(put(Path("outside/x.png").absolute()).parent)
    data = as_given("d")
    assert listed("d") == UNSPLIT | {("train", "x.png", "dog")} and len(data.train) == 13


@pytest.mark.parametrize("name", ["", " "])
def test_an_empty_name_is_not_the_current_folder(name):
    lay_out("../{}")
    with pytest.raises(ElasticError, match="name is empty"):
        listed(name)


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_as_it_was_downloaded(form):
    lay_out("pets/train/{}", "pets/test/{}")
    put("d/__MACOSX/pets/train/cat/x.png")
    archive = Path(shutil.make_archive("pets", form, "d"))
    assert listed(archive) == TRUTH
    archive.write_bytes(archive.read_bytes()[:300])
    with pytest.raises(ElasticError, match="Could not unpack"):
        listed(archive)


def test_nothing_is_unpacked_outside_the_archives_folder(tmp_path):
    with zipfile.ZipFile("up.zip", "w") as archive:
        archive.writestr("a\\..\\..\\x.png", "x")
    with pytest.raises(ElasticError, match="points outside"):
        packed.unpacked(Path("up.zip"))
    with tarfile.open("links.tar", "w") as archive:
        link = tarfile.TarInfo("out")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        for name in ("out/x.png", f"{tmp_path}/y.png"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    assert len(list(packed.unpacked(Path("links.tar")).rglob("*.png"))) == 2 and not list(
        tmp_path.glob("*.png")
    )


@pytest.mark.parametrize("form", ["zip", "gztar"])
@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 5), ("MAX_BYTES", 200)])
def test_an_archive_past_a_limit_is_refused_and_leaves_nothing(monkeypatch, tmp_path, form, limit, value):
    lay_out("{}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, limit, value)
    with pytest.raises(ElasticError, match="holds more than"):
        listed(shutil.make_archive("pets", form, "d"))
    assert not list(tmp_path.glob("cache/*/unpacked/*"))


def test_files_that_are_no_images_are_counted_as_such():
    lay_out("{}")
    Path("d/cat/trc0.json").write_text(json.dumps({}))
    data = as_given("d")
    assert (
        not data.train.ledger.skipped
        and "1 file(s) that are not images: .json" in data.train.ledger.notes[-1]
    )
