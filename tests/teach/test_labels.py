"""The table of labels: what it starts from, how it changes, and what `train` makes of it."""

import shutil
from pathlib import Path

import pytest
from clips import write_video
from helpers import listed
from pupils import contents_of, loose_photos, paint, saved_labels, saved_rows, sorted_photos

from elastic_keras import ElasticError, ElasticWarning, cli
from elastic_keras.cli import train
from elastic_keras.common.crop import Crop
from elastic_keras.data import sources
from elastic_keras.data.readers.formats.taught import CHOSEN, DRAWN, TABLE
from elastic_keras.teach import folder as folder_module
from elastic_keras.teach.folder import Folder, claimed
from elastic_keras.teach.notes import Notes

ODD_NAMES = ["=1+1", "NA", "1.0", "a, b; c", '"q"', "<b>x</b>", "unlabeled", "Bär 熊", "-", "'x"]


def opened(path):
    return Folder(path.resolve(), Notes.read(path))


def label(folder, names, name, **how):
    return folder.edit(lambda now: now.with_label(names, name, **how), names)


def read_by_train(dataset):
    return {(name, label) for _, name, label in listed(dataset)}


def test_it_starts_from_class_folders_and_leaves_the_photos_alone(tmp_path):
    sorted_photos(tmp_path, 3)
    paint(tmp_path / "unsorted" / "new.png", "red")
    before = contents_of(tmp_path)
    folder = opened(tmp_path)
    assert folder.contents[0].notes.classes == ["blue", "red"] and len(saved_labels(tmp_path)) == 6
    label(folder, ["red/red00.png", "unsorted/new.png"], "blue")
    label(folder, ["red/red01.png"], "")
    folder.edit(lambda now: now.with_renamed("red", "crimson"))
    expected = {(f"blue0{n}.png", "blue") for n in range(3)}
    expected |= {("red00.png", "blue"), ("new.png", "blue"), ("red02.png", "crimson")}
    assert read_by_train(tmp_path) == read_by_train(tmp_path / TABLE) == expected
    assert opened(tmp_path).contents[0].rows == folder.contents[0].rows
    assert contents_of(tmp_path) == before


def test_it_starts_from_a_table_with_its_splits_and_groups_and_does_not_touch_that(tmp_path):
    loose_photos(tmp_path, 3)
    own = "path,label,split,group\nIMG_0000.png,a,train,g1\nIMG_0001.png,a,test,g2\n"
    (tmp_path / "labels.csv").write_text(own)
    rows = opened(tmp_path).contents[0].rows.values()
    assert [row[1:4] for row in rows] == [("a", "", "g1"), ("a", "test", "g2"), ("", "", "")]
    assert (tmp_path / "labels.csv").read_text() == own


@pytest.mark.parametrize(
    ("place", "labels", "task"),
    [
        (".", 0, "multiclass"),
        ("images", 0, "multiclass"),
        ("cats", 3, "multiclass"),
        ("train/good", 3, "anomaly"),
    ],
)
def test_photos_in_one_folder_have_a_label_only_if_it_names_a_class(tmp_path, place, labels, task):
    loose_photos(tmp_path / place, 3)
    labelling = opened(tmp_path).contents[0]
    assert (len(labelling.rows), len(labelling.labelled), labelling.notes.task) == (3, labels, task)


def test_labels_of_another_kind_are_refused_and_not_outranked(tmp_path):
    loose_photos(tmp_path, 6)
    (tmp_path / "labels.csv").write_text(
        "path,a,b\n" + "".join(f"IMG_000{n}.png,1,{n % 2}\n" for n in range(6))
    )
    with pytest.raises(ElasticError, match="not one class"):
        opened(tmp_path)
    assert not (tmp_path / TABLE).exists()


@pytest.mark.parametrize("resaved", [False, True])
def test_odd_names_stay_text_and_come_back_the_same(tmp_path, resaved):
    files = [
        f"{start}{n}.png" for n, start in enumerate(["=", "+", "-", "@", " ", "a,b", "é", "x", "y", "z"])
    ]
    for file in files:
        paint(tmp_path / file, "red")
    folder = opened(tmp_path)
    for file, name in zip(files, ODD_NAMES, strict=True):
        folder.edit(lambda now, name=name: now.with_class(name))
        label(folder, [file], name)
    assert not any(
        cell.startswith(tuple("=+-@")) for row in saved_rows(tmp_path).values() for cell in row.values()
    )
    if resaved:  # as Excel saves "Unicode text"
        lines = [
            "path\tlabel",
            *(f"{path}\t{quoted(row['label'])}" for path, row in saved_rows(tmp_path).items()),
        ]
        (tmp_path / TABLE).write_text("\r\n".join(lines), "utf-16", newline="")
    assert read_by_train(tmp_path) == set(zip(files, ODD_NAMES, strict=True))
    assert {row.path: row.label for row in opened(tmp_path).contents[0].labelled} == dict(
        zip(files, ODD_NAMES, strict=True)
    )


def quoted(cell):
    return '"' + cell.replace('"', '""') + '"'


def test_merging_and_removing_can_be_undone(tmp_path):
    folder = opened(sorted_photos(tmp_path, 2, ["red", "green", "blue"]))
    first = folder.contents[0]
    merged = folder.edit(lambda now: now.with_renamed("green", "RED"))
    removed = folder.edit(lambda now: now.without_class("blue"))
    assert list(saved_labels(tmp_path).values()) == ["red"] * 4 and Notes.read(tmp_path).classes == ["red"]
    folder.undo([removed])
    folder.undo([merged])
    assert (folder.contents[0].rows, Notes.read(tmp_path)) == (first.rows, first.notes)
    with pytest.raises(ElasticError, match="no longer"):
        folder.undo([merged])


def test_an_undo_leaves_what_another_tab_has_done_since(tmp_path):
    folder = opened(loose_photos(tmp_path, 3))
    a, b, c = folder.contents[1].photos
    added = folder.edit(lambda now: now.with_class("x"))
    mine = label(folder, [a, b, c], "x")
    folder.edit(lambda now: now.with_class("y"))
    label(folder, [a], "y")
    label(folder, [b], "x")
    assert folder.undo([mine]) == 2
    folder.undo([added])
    assert saved_labels(tmp_path) == {a: "y", b: "x"} and set(Notes.read(tmp_path).classes) == {"x", "y"}


def test_a_label_that_cannot_be_saved_does_not_count(tmp_path, monkeypatch):
    folder = opened(sorted_photos(tmp_path, 1))

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(folder_module, "write_rows", full)
    with pytest.raises(OSError):
        label(folder, ["red/red00.png"], "blue")
    assert folder.contents[0].rows["red/red00.png"].label == "red"


def test_it_follows_what_the_user_does_to_the_folder_meanwhile(tmp_path):
    folder = opened(sorted_photos(tmp_path, 2))
    assert not folder.refresh()
    paint(tmp_path / "red" / "later.png", "red")
    paint(tmp_path / "green" / "first.png", "green")
    paint(tmp_path / "unsorted" / "kept.png", "red")
    (tmp_path / "blue" / "blue00.png").unlink()
    table = tmp_path / TABLE
    table.write_text(table.read_text("utf-8").replace("blue01.png,blue", "blue01.png,navy"), "utf-8")
    with pytest.warns(ElasticWarning, match="are gone"):
        before = read_by_train(tmp_path)
        assert folder.refresh() and read_by_train(tmp_path) == before
    assert {("later.png", "red"), ("first.png", "green"), ("blue01.png", "navy")} <= before
    assert saved_labels(tmp_path)["blue/blue00.png"] == "blue" and "unsorted/kept.png" not in saved_labels(
        tmp_path
    )


@pytest.mark.parametrize("splits", [{".": ""}, {"train": "", "test": "test"}])
def test_class_folders_that_are_copied_into_an_empty_folder_give_their_labels(tmp_path, splits):
    folder = opened(tmp_path)
    for place in splits:
        for colour in ("red", "blue"):
            sorted_photos(tmp_path / place, 1, [colour])
            folder.refresh()
    for place in ("unsorted", "images", "DCIM/100CANON"):
        paint(tmp_path / place / "loose.png", "red")
    folder.refresh()
    assert {(row.path, row.label, row.split) for row in folder.contents[0].labelled} == {
        (Path(place, colour, f"{colour}00.png").as_posix(), colour, split)
        for place, split in splits.items()
        for colour in ("red", "blue")
    }


def test_among_photos_labelled_by_hand_only_a_folder_of_a_class_gives_labels(tmp_path):
    folder = opened(loose_photos(tmp_path, 1))
    folder.edit(lambda now: now.with_class("red"))
    label(folder, ["IMG_0000.png"], "red")
    for place in ("monday", "red"):
        paint(tmp_path / place / "new.png", "red")
    folder.refresh()
    assert saved_labels(tmp_path) == {"IMG_0000.png": "red", "red/new.png": "red"}


def test_a_live_photo_is_one_photo_as_it_is_for_train(tmp_path):
    data = sorted_photos(tmp_path / "data", 2)
    write_video(data / "red" / "red00.mov", "r" * 12)
    folder = opened(data)
    assert len(folder.contents[1]) == len(saved_labels(data)) == 4
    label(folder, ["red/red00.png"], "")
    assert {name for name, _ in read_by_train(data)} == {"red01.png", "blue00.png", "blue01.png"}


def test_a_column_of_the_users_is_not_overwritten(tmp_path):
    folder = opened(sorted_photos(tmp_path, 1))
    (tmp_path / TABLE).write_text("path,label,remark\nred/red00.png,red,blurred\n")
    with pytest.raises(ElasticError, match="remove any others"):
        label(folder, ["red/red00.png"], "blue")
    assert "blurred" in (tmp_path / TABLE).read_text()


def test_a_video_in_a_class_stays_training_data(tmp_path):
    sorted_photos(tmp_path / "data", 1)
    write_video(tmp_path / "data" / "red" / "clip.mp4", "r" * 12)
    before = listed(tmp_path / "data")
    album = opened(tmp_path / "data").contents[1]
    assert len(album.photos["red/clip.mp4"].images()) == 12 and listed(tmp_path / "data") == before


def test_train_tests_on_no_photo_that_the_model_chose(tmp_path):
    folder = opened(loose_photos(tmp_path, 100))
    by_lot = folder.usable(folder.contents[1])
    for name in ("red", "blue"):
        folder.edit(lambda now, name=name: now.with_class(name))
    for names, origin in ((by_lot[:20], DRAWN), (by_lot[40:], CHOSEN)):
        for parity, name in enumerate(("red", "blue")):
            label(folder, [each for each in names if int(each[4:8]) % 2 == parity], name, origin=origin)
    with pytest.warns(ElasticWarning, match="errs low"):
        data = sources.load(str(tmp_path), None, 32)
    tested = {Path(name).name for name in data.test.names}
    assert len(tested) >= 8 and tested <= set(by_lot[:20]) and len(data.train) + len(tested) == 80


def test_a_second_teach_is_kept_out(tmp_path):
    with (
        claimed(tmp_path / "new"),
        pytest.raises(ElasticError, match="Another teach"),
        claimed(tmp_path / "new"),
    ):
        pass


def test_version_1_opens_and_gives_train_its_settings(tmp_path, monkeypatch):
    path = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "teach_v1", tmp_path / "old")
    for name in ("red/0.png", "red/1.png", "unsorted/0.png", "unsorted/1.png", "-2.png"):
        paint(path / name, "red")
    labelling = opened(path).contents[0]
    assert labelling.notes.classes == ["red", "=dark", "spare"] and labelling.has_chosen
    assert labelling.rows["red/1.png"][1:] == ("=dark", "test", "", "", "checked", "", "")
    assert not labelling.is_open("-2.png") and labelling.rows["unsorted/0.png"].is_hidden
    asked = []
    monkeypatch.setattr(train, "train_and_summarise", lambda settings, _: asked.append(settings))
    cli.main(["train", "--dataset", str(path)])
    cli.main(["train", "--dataset", str(path / TABLE), "--input_size", "96"])
    assert [(each.crop, each.input_size) for each in asked] == [
        (Crop(0, 0, 0.5, 1), side) for side in (64, 96)
    ]
