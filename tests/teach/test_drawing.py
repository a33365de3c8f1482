"""Boxes: how they are kept and changed, and what is learnt from them."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scenes
from clips import write_video
from PIL import Image
from pupils import boxes_read_by_train, loose_photos, saved_rows, sorted_photos

from elastic_keras import ElasticError
from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.formats.taught import TABLE
from elastic_keras.features.passes import Pass
from elastic_keras.features.places import PlaceExtractor
from elastic_keras.tasks.detection.text import Box
from elastic_keras.teach import edits
from elastic_keras.teach.folder import Folder
from elastic_keras.teach.jobs import scores
from elastic_keras.teach.jobs.places import PlaceBackbone
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.studio import Studio

NUT = Box("nut", (0.1, 0.2, 0.5, 0.6))
BOLT = Box('=a,"b"', (0.5, 0.5, 0.75, 1))
VOC = (
    "<annotation><object><name>nut</name><bndbox><xmin>12</xmin><ymin>6</ymin><xmax>24</xmax><ymax>36</ymax>"
    "</bndbox></object></annotation>"
)


def opened(path):
    return Folder(Path(path).resolve(), Notes.read(Path(path)))


@pytest.fixture
def folder(tmp_path):
    folder = opened(loose_photos(tmp_path, 3))
    for edit in edits.SetTask("detection"), edits.AddClass(NUT.name), edits.AddClass(BOLT.name):
        edit.make(folder)
    return folder


def draw(folder, number, boxes, were=None, is_done=True):
    return edits.Draw(list(folder.contents[1].by_id)[number], boxes, were, is_done).make(folder)


def rows(*boxes):
    return [(each.name, *each.box) for each in boxes]


def test_train_reads_the_finished_photos_through_changes_of_classes(folder):
    draw(folder, 0, [NUT, BOLT])
    draw(folder, 1, [NUT], is_done=False)
    edits.NoObjects(list(folder.contents[1].by_id)[2:]).make(folder)
    drawn = {"IMG_0000.png": rows(BOLT, NUT), "IMG_0002.png": []}
    assert boxes_read_by_train(folder.path) == drawn
    assert opened(folder.path).contents[0].rows == folder.contents[0].rows

    removed = edits.RemoveClass(BOLT.name).make(folder)
    assert boxes_read_by_train(folder.path)["IMG_0000.png"] == rows(NUT)
    folder.undo([removed])
    merged = edits.RenameClass(NUT.name, BOLT.name).make(folder)
    assert {row[0] for row in boxes_read_by_train(folder.path)["IMG_0000.png"]} == {BOLT.name}
    assert "nut" not in saved_rows(folder.path)["IMG_0001.png"]["draft"]
    folder.undo([merged])
    assert boxes_read_by_train(folder.path) == drawn


def test_a_tab_cannot_overwrite_or_undo_the_boxes_of_another(folder):
    mine = draw(folder, 0, [NUT], is_done=False)
    draw(folder, 0, [NUT, BOLT], were=[NUT])
    with pytest.raises(ElasticError, match="another tab"):
        draw(folder, 0, [], were=[NUT])
    assert folder.undo([mine]) == 1
    assert boxes_read_by_train(folder.path) == {"IMG_0000.png": rows(BOLT, NUT)}


def test_what_no_table_could_give_back_is_refused(folder):
    crowded = [Box("nut", (n / 1e4, 0, 1, 1)) for n in range(3001)]
    for boxes, words in ([Box("nut", (0.5, 0, 0.1, 1))], "in that order"), (crowded, "may have 3000"):
        with pytest.raises(ElasticError, match=words):
            draw(folder, 0, boxes)
    draw(folder, 0, crowded[1:])
    assert len(boxes_read_by_train(folder.path)["IMG_0000.png"]) == 3000
    with pytest.raises(ElasticError, match="cannot end in"):
        edits.RenameClass("nut", "nut (crowd)").make(folder)
    write_video(folder.path / "clip.mp4", "rrr")
    folder.refresh()
    assert "clip.mp4" not in folder.usable(folder.contents[1])
    with pytest.raises(ElasticError, match="A video"):
        draw(folder, 3, [NUT])
    folder.edit(lambda now: now.with_notes(now.notes.changed(task="multiclass", crop=Crop(0, 0, 0.5, 1))))
    with pytest.raises(ElasticError, match="whole photos"):
        edits.SetTask("detection").make(folder)
    (folder.path / TABLE).write_text('path,label,boxes\nIMG_0001.png,,"{""nut"":[[1,2,30,40]]}"\n')
    with pytest.raises(ElasticError, match=r"IMG_0001\.png .* is damaged"):
        opened(folder.path)


def test_it_starts_from_boxes_and_takes_no_unmentioned_photo_for_empty(tmp_path):
    loose_photos(tmp_path, 5)
    for number in range(4):
        (tmp_path / f"IMG_000{number}.xml").write_text(VOC)
    opened(tmp_path)
    loose_photos(tmp_path / "monday", 1)
    labelling = opened(tmp_path).contents[0]
    assert labelling.notes.classes == ["nut"]
    assert labelling.has_boxes and labelling.is_open("IMG_0004.png")
    assert list(boxes_read_by_train(tmp_path).values()) == [[("nut", 0.25, 0.125, 0.5, 0.75)]] * 4


def test_photos_keep_both_their_classes_and_their_boxes(tmp_path):
    sorted_photos(tmp_path, 1)
    (tmp_path / "red" / "red00.xml").write_text(VOC)
    labelling = opened(tmp_path).contents[0]
    assert [row.label for row in labelling.labelled] == ["blue", "red"]
    assert list(boxes_read_by_train(tmp_path, Columns(task="detection"))) == ["red00.png"]


def test_version_1_opens_with_its_points_crowds_and_drafts(tmp_path):
    path = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "teach_v1_boxes", tmp_path / "old")
    labelling = opened(loose_photos(path, 3)).contents[0]
    assert labelling.notes.classes == ["nut", "ant"] and labelling.is_open("IMG_0002.png")
    assert boxes_read_by_train(path, Columns(**labelling.notes.flags())) == {
        "IMG_0000.png": [("ant", 0.3, 0.4, 0.3, 0.4), *rows(NUT), (None, 0.5, 0.5, 1, 1)],
        "IMG_0001.png": [],
    }


@pytest.fixture
def colours_for_features(monkeypatch):
    """The network gives the mean colour of each square of 8 pixels."""

    def means(images):
        squares = np.float32(images).reshape(len(images), 8, 8, 12, 8, 3).mean(axis=(2, 4))
        return squares.reshape(len(images), -1) / 64 - 1.8

    extractor = PlaceExtractor(SimpleNamespace(through=lambda: Pass(means, 16)), [(8, 12, 3)])
    monkeypatch.setattr(
        PlaceBackbone, "named", lambda _, *rest: PlaceBackbone(extractor, Size(64, 96), *rest)
    )


def test_it_learns_scores_and_guesses_and_follows_a_change_to_an_early_photo(colours_for_features):
    images, objects = scenes.scenes(81, 0)
    folder = opened(scenes.write("data", train=(images[:80], objects[:80])))
    Image.fromarray(images[80]).save("data/new.png")
    folder.refresh()
    studio = Studio(folder)
    studio.work()
    lesson = studio.progress.lesson
    assert lesson.score.value > 0.9 and "In 80 photos" in lesson.score.words
    assert sorted(each.name for each in lesson.guessed_boxes("new.png")) == sorted(o[0] for o in objects[80])

    name = next(f"train-{number:03}.png" for number in range(30, 80) if len(objects[number]) > 3)
    assert name not in lesson.doubts
    folder.edit(lambda now: now.with_boxes([name], [], is_done=True))
    studio.work()
    assert name in studio.progress.lesson.doubts and "In 80 photos" in studio.progress.lesson.score.words


def test_a_stated_test_split_is_scored_and_not_learnt(colours_for_features):
    images, objects = scenes.scenes(12, 2)
    swapped = [[({"bar": "tile", "tile": "bar"}[name], *box) for name, *box in found] for found in objects]
    studio = Studio(opened(scenes.write("data", train=scenes.scenes(20, 0), test=(images, swapped))))
    studio.work()
    score = studio.progress.lesson.score
    assert score.value < 0.1 and "your 12 test images" in score.words


def test_copies_of_a_few_photos_give_guesses_but_no_score(colours_for_features):
    images, objects = scenes.scenes(3, 1)
    studio = Studio(opened(scenes.write("data", train=(np.tile(images, (5, 1, 1, 1)), objects * 5))))
    studio.work()
    lesson = studio.progress.lesson
    assert lesson.reply and lesson.score.value is None and "differ more" in lesson.score.words


def test_the_score_takes_no_threshold_from_the_photos_that_it_judges():
    """Each photo has its own class, whose best threshold would give an F1 of 1. Those of the others fail."""
    labels = np.array([[[n, k / 5, 0, (k + 1) / 5, 0.2] for k in range(5)] for n in range(12)])
    right = np.insert(labels, 1, np.linspace(0.2, 0.9, 12)[:, None], axis=2)
    false = right - [0, 0.03, 0, -0.5, 0, -0.5]
    finds = np.concatenate([right, false], axis=1)
    own = list(right[:, 0, 1] - 0.01)
    names = list("abcdefghijkl")
    assert scores.objects_found(finds, labels, np.arange(12), names, own).value == 1
    assert scores.objects_found(finds, labels, np.arange(12), names, None).value < 0.7
