"""Splits that stay as they are, and that do not leak."""

import random
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import listed, put, train, write_images, write_model, write_stripes
from PIL import Image, ImageEnhance, ImageOps

import elastic_keras as ek
from elastic_keras import ElasticError, ElasticWarning
from elastic_keras.data import likeness, sources, survey, thumbnails
from elastic_keras.data.examples import Examples
from elastic_keras.data.families import group_numbers, related
from elastic_keras.data.splits import hold_out, judging_order
from elastic_keras.runs.results import read_result

ALTERATIONS = [
    lambda x: ImageEnhance.Brightness(x).enhance(1.15),
    ImageOps.mirror,
    lambda x: x.transpose(Image.Transpose.ROTATE_90),
    lambda x: x.crop((x.width // 16, x.height // 32, x.width, x.height * 31 // 32)),
]


def sides(name, **options):
    data = sources.load(str(name), None, 32, **options)
    return set(data.train.digests), set(data.test.digests)


def photos(shared_data, count):
    files = sorted((shared_data / "coffee_leaf" / "train").glob("*/*"))
    return [Image.open(file).convert("RGB") for file in random.Random(0).sample(files, count)]


def test_adding_and_renaming_files_moves_almost_nothing():
    root = write_images(Path("d"), 300)
    later = [path.rename(f"{path.parent.name}-{path.name}") for path in sorted(root.glob("*/*"))[::2]]
    trained, tested = sides(root)
    for path in later:
        path.rename(root / path.name.split("-")[0] / path.name)
    for number, path in enumerate(random.Random(0).sample(sorted(root.glob("*/*")), 600)):
        path.rename(path.with_name(f"new {number}.png"))
    now_trained, now_tested = sides(root)
    assert len(trained & now_tested) + len(tested & now_trained) <= 3 and 60 <= len(now_tested) <= 120


@pytest.mark.parametrize("leaf", [1024, 64])
def test_altered_copies_are_related_and_different_photos_are_not(shared_data, monkeypatch, leaf):
    monkeypatch.setattr(likeness, "_LEAF", leaf)
    originals = photos(shared_data, 120)
    copies = [ALTERATIONS[number % 4](photo) for number, photo in enumerate(originals)]
    pixels = np.stack([np.asarray(image.resize((48, 48))) for image in originals + copies])
    groups = related(Examples.from_arrays(pixels, np.arange(240) % 2))
    assert np.mean(groups[:120] == groups[120:]) > 0.9 and len(set(groups[:120])) > 110


def test_long_bursts_and_the_frames_of_a_pan_stay_on_one_side(shared_data):
    rng = np.random.default_rng(0)
    for number, photo in enumerate(photos(shared_data, 20)):
        (folder := Path("d", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        wide = np.asarray(photo.resize((96, 64)))
        for frame in range(30):
            pixels = wide[:, frame * (number < 10) :][:, :64] + rng.normal(0, 2, (64, 64, 3))
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(folder / f"{number}-{frame}.jpg")
    data = sources.load("d", None, 32)
    trained, tested = (
        {Path(name).name.split("-")[0] for name in part.names} for part in (data.train, data.test)
    )
    assert not trained & tested and set(data.test.labels) == {0, 1}


@pytest.mark.parametrize(("scenes", "frames"), [(30, 12), (12, 50)])
def test_noisy_and_shaken_bursts_of_any_size_are_found_even_without_texture(shared_data, scenes, frames):
    rng = np.random.default_rng(0)
    files = random.Random(0).sample(sorted(shared_data.glob("eurosat/train/[FHS]*/*")), scenes)

    def frame(file):
        left, top = rng.uniform(0, 3, 2)
        shaken = Image.open(file).resize((32, 32), box=(left, top, left + 61, top + 61))
        return np.asarray(shaken) + rng.normal(0, 2, (32, 32, 3))

    scene = np.repeat(np.arange(scenes), frames)
    examples = Examples.from_arrays(np.stack([frame(files[number]) for number in scene]), scene % 2)
    assert group_numbers(examples) is None
    groups = related(examples)
    assert len(set(groups)) == len(set(zip(groups, scene, strict=True))) == scenes
    assert np.array_equal(group_numbers(examples), groups)


def test_each_image_is_decoded_once_and_only_new_ones_are_compared(monkeypatch):
    pixels = np.random.default_rng(0).uniform(0, 255, (110, 16, 16, 3))
    everything = Examples.from_arrays(pixels, np.arange(110) % 2)
    related(everything.subset(np.arange(100)))
    compared = []
    distances = thumbnails.distances
    monkeypatch.setattr(
        thumbnails, "distances", lambda x, *rows: compared.extend(rows[0]) or distances(x, *rows)
    )
    everything.loaders[:100] = [None] * 100
    assert len(set(related(everything))) == 110 and compared == list(range(100, 110))


def test_a_class_that_is_one_burst_is_still_tested_with_a_warning(shared_data):
    for label, photo in enumerate(photos(shared_data, 8)):
        Path(f"d/{label}").mkdir(parents=True)
        for frame in range(10):
            ImageEnhance.Brightness(photo).enhance(0.9 + frame / 100).save(f"d/{label}/{frame}.png")
    with pytest.warns(ElasticWarning, match="cannot be kept in one split"):
        assert len(set(sources.load("d", None, 32).test.labels)) == 8


def test_near_duplicates_across_the_users_own_splits_are_warned_of(shared_data):
    for number, photo in enumerate(photos(shared_data, 60)):
        for split in ("train", "test"):
            Path("d", split, "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        photo.save(f"d/{'test' if number >= 50 else 'train'}/{'ab'[number % 2]}/{number}.png")
        if number < 3:
            ALTERATIONS[number](photo).save(f"d/test/{'ab'[number % 2]}/copy {number}.jpg")
    with pytest.warns(ElasticWarning, match="3 of the 13 test images nearly duplicate"):
        survey.warn_of_near_duplicates(sources.load("d", None, 32))


def test_stated_groups_stay_together_in_every_split():
    rows = [f"{put(f'd/{i}.png')},{'ab'[i % 2]},patient {i // 6}" for i in range(180)]
    Path("l.csv").write_text("\n".join(["path,kind,group", *rows]))
    data = sources.load("l.csv", None, 8)

    def groups(examples):
        return {int(Path(name).stem) // 6 for name in examples.names}

    kept, held = hold_out(data.train, 0.1, 0, related(data.train))
    assert len(groups(data.test)) * 6 == len(data.test) >= 18 and len(groups(held)) * 6 == len(held) >= 12
    assert not groups(kept) & groups(held)
    first = data.train.subset(judging_order(data.train, 0, 0.2, False)[: len(data.train) // 5])
    assert len(groups(first)) <= np.ceil(len(first) / 6) + 2  # one of each class leads


def test_splits_csv_is_the_same_data_set(tmp_path, monkeypatch):
    write_images(Path("d"), 10, ["=1+1", "NA", "1.0", 'a, "b"'], size=8)
    train("--dataset", "d", "--model", write_model(tmp_path / "m.keras"), "--out", "d/run")
    data = sources.load("d", None, 8)
    assert "'=1+1" in Path("d/run/splits.csv").read_text("utf-8")
    monkeypatch.chdir("d/run")
    assert listed("splits.csv") == {
        (split, Path(name).name, data.class_names[label])
        for split, part in data.splits.items()
        for name, label in zip(part.names, part.labels, strict=True)
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
def test_a_run_never_tests_on_what_its_ancestors_trained_on(tmp_path):
    def trained_and_tested(run):
        return sides(f"{run}/splits.csv")

    write_stripes(Path("all"), 150)
    shutil.copytree("all", "own/train", ignore=shutil.ignore_patterns("*[5-9].png"))
    shutil.copytree("all", "own/test", ignore=shutil.ignore_patterns("*[0-8].png"))
    shutil.copytree("all", "others", ignore=shutil.ignore_patterns("*[0-4].png"))
    train("--dataset", "own", "--model", write_model(tmp_path / "m.keras"), "--out", "first")
    train("--dataset", "others", "--model", "first", "--out", "second")
    train("--dataset", "all", "--model", "second", "--out", "third")
    learnt = trained_and_tested("first")[0] | trained_and_tested("second")[0]
    assert trained_and_tested("third")[1] and not trained_and_tested("third")[1] & learnt

    shutil.copytree("own/train/a", "own/test/a", dirs_exist_ok=True)
    train("--dataset", "own", "--model", "first", "--out", "fourth")
    assert trained_and_tested("fourth")[1] == trained_and_tested("first")[1]
    assert any("earlier run has used them" in text for text in read_result(Path("fourth"))["warnings"])
    for path in Path("all").glob("*/*"):
        Image.open(path).save(path.with_suffix(".bmp"))
        path.unlink()
    train("--dataset", "all", "--model", "first", "--out", "fifth")
    tested = {Path(name).stem for split, name, _ in listed("fifth/splits.csv") if split == "test"}
    assert tested and not tested & {path.stem for path in Path("own/train").glob("*/*")}


def test_a_validation_folder_that_lacks_a_class_keeps_the_training_numbers(tmp_path, instant_profile):
    colours = ["blue", "red", "reen"]
    write_images(Path("train"), 12, colours, 8)
    shutil.rmtree(write_images(Path("held out"), 6, colours, 8) / "blue")
    model = keras.models.load_model(write_model(tmp_path / "m.keras"))
    assert ek.finetune(model, "train", "held out", verbose=False).validation_accuracy == 1
    Path("v.csv").write_text("\n".join(f"{f},{f.parent.name},val" for f in Path("held out").glob("*/*")))
    assert ek.adapt(model, "train", "v.csv", verbose=False).validation_examples == 12
    with pytest.raises(ElasticError, match="numbers cannot be matched"):
        ek.finetune(model, (np.zeros((6, 8, 8, 3)), np.arange(6) % 3), "held out")
    with pytest.raises(ElasticError, match="classes that train lacks: blue"):
        ek.finetune(model, "held out", "train")
