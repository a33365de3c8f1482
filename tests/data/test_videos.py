import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from clips import letter_of, plain, write_video
from PIL import Image

from elastic_keras import ElasticError
from elastic_keras.data import sources
from elastic_keras.errors import ElasticWarning


def scene(letter, seed, count):
    """A colour with a pattern of its own that drifts."""
    blots = np.random.default_rng(seed).integers(0, 50, (6, 8, 1), np.uint8).repeat(8, 0).repeat(8, 1)
    return [plain(letter) + np.roll(blots, step, axis=1) for step in range(count)]


def load(name="d", **options):
    return sources.load(name, None, 16, **options)


def test_a_videos_frames_are_of_its_class_and_stay_on_one_side():
    for letter in "rb":
        for take in range(4):
            write_video(f"d/{letter}/{take}.MP4", scene(letter, ord(letter) + take, 30))
    data = load()
    whole = data.whole()
    assert [letter_of(read()) for read in whole.loaders] == [data.class_names[c] for c in whole.labels]
    trained, tested = (Counter(map(whole.ledger.groups.get, part.names)) for part in (data.train, data.test))
    assert list((trained + tested).values()) == [12] * 8 and len(tested) == 2 and not trained & tested


@pytest.mark.parametrize(("count", "key_every", "taken"), [(5, 250, 5), (200, 250, 20), (900, 10, 60)])
def test_frames_are_spread_over_the_whole_video(count, key_every, taken):
    colours = "r" * (count // 2) + "b" * (count - count // 2)
    write_video("d/a/clip.mkv", colours, key_every=key_every)
    found = load(split="as given", needs_classes=False).train
    numbers = [int(Path(name).stem.rpartition("-")[2]) for name in found.names]
    assert [letter_of(read()) for read in found.loaders] == [colours[number] for number in numbers]
    assert len(numbers) == taken and np.diff([0, *numbers, count]).max() <= 2 * count / taken


def test_a_table_of_frames_opens_after_the_cache_has_lost_them():
    write_video("d/r/clip.mp4", "rrr")
    write_video("d/b/clip.mp4", "bb")
    first = load(split="as given")
    rows = zip(first.train.names, first.train.labels, strict=True)
    Path("t.csv").write_text("path,label\n" + "".join(f"{name},{'br'[label]}\n" for name, label in rows))
    for folder in {Path(name).parent for name in first.train.names}:
        shutil.rmtree(folder)
    assert sorted(load("t.csv", split="as given").train.digests) == sorted(first.train.digests)


def test_a_video_that_cannot_be_used_is_never_passed_over_in_silence(monkeypatch):
    write_video("d/r/clip.mp4", "rrr")
    write_video("d/b/live.mov", "bb")
    Image.fromarray(plain("b")).save("d/b/live.jpg")
    Path("d/b/broken.mp4").write_text("no")
    with pytest.warns(ElasticWarning, match="Left out d/b/broken.mp4: it is damaged"):
        data = load(split="as given")
    assert list(data.counts(data.train)) == [1, 3] and "belong to a photo" in str(data.train.ledger.notes)

    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ElasticError, match="nothing readable for r.*extra 'live'"):
        load()
    Image.fromarray(plain("r")).save("d/r/photo.jpg")
    with pytest.warns(ElasticWarning, match="clip.mp4.*extra 'live'"):
        load(split="as given")


def test_a_table_may_name_videos_and_their_groups():
    write_video("clips/a.mp4", "rrr")
    write_video("clips/b.mp4", "bb")
    Path("t.csv").write_text("path,label,group\nclips/a.mp4,red,monday\nclips/b.mp4,blue,\n")
    found = load("t.csv", split="as given").train
    groups = [found.ledger.groups[name].split()[0] for name in found.names]
    assert list(found.labels) == [1, 1, 1, 0, 0] and groups == ["monday"] * 3 + ["b.mp4"] * 2
