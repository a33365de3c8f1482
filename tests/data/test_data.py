import http.server
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import write_images
from listings import as_given
from PIL import Image
from scipy.io import savemat

from elastic_keras import ElasticError
from elastic_keras.data import sources
from elastic_keras.data.decode import decode
from elastic_keras.data.pipeline import flip, flip_and_rotate
from elastic_keras.data.readers import catalogue
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.splits import balanced_order, hold_out


def read_all(examples):
    return np.concatenate([x for _, x in examples.batches(range(len(examples)), 5)])


def load(name, data_dir=None, **options):
    return sources.load(str(name), data_dir and str(data_dir), 32, **options)


def test_pet_in_its_own_layout(shared_data):
    data = load("oxford_iiit_pet", shared_data / "oxford_iiit_pet")
    assert (len(data.class_names), len(data.train), len(data.test)) == (37, 3680, 3669)
    for name, label in zip(data.test.names, data.test.labels, strict=True):
        assert Path(name).stem.rpartition("_")[0] == data.class_names[label]
    assert len(load(shared_data / "oxford_iiit_pet", max_per_class=2).test) == 74


def test_split_folders(shared_data):
    data = load(shared_data / "eurosat")
    assert (len(data.class_names), len(data.train), len(data.test)) == (10, 1000, 2000)
    assert all(
        Path(n).parent.name == data.class_names[y]
        for n, y in zip(data.train.names, data.train.labels, strict=True)
    )


def test_class_folders_give_up_a_stratified_test_split_and_ignore_clutter(tmp_path):
    root = write_images(tmp_path / "photos", 20)
    write_images(root / "__MACOSX", 1)
    (root / "red" / "._0.png").write_bytes(b"resource fork")
    (root / "red" / "notes.txt").write_text("hello")
    (root / "red" / "0.png").rename(root / "red" / "no suffix é")
    data = load(root)
    assert data.class_names == ["blue", "red"]
    assert set(np.bincount(data.test.labels)) <= {2, 3, 4} and len(data.train) + len(data.test) == 40
    assert not set(data.train.names) & set(data.test.names)
    assert np.array_equal(read_all(data.train).mean(axis=(1, 2)).argmax(axis=1), 2 - 2 * data.train.labels)


def test_validation_is_stratified_and_seeded_and_spares_tiny_classes(tmp_path):
    write_images(tmp_path / "train", 30)
    write_images(tmp_path / "train", 2, classes=["tiny"])
    train = as_given(tmp_path, 32).train
    held = [hold_out(train, 0.1, seed)[1] for seed in (1, 1, 2)]
    assert np.bincount(held[0].labels, minlength=3).tolist() == [3, 3, 0]
    assert held[0].names == held[1].names != held[2].names


def test_any_beginning_of_the_balanced_order_holds_each_class_in_proportion():
    labels = np.repeat([0, 1, 2], [60, 30, 10])
    order = balanced_order(labels, 0)
    assert sorted(order) == list(range(100))
    for count in range(3, 100):
        assert np.abs(np.bincount(labels[order[:count]]) - count * np.array([0.6, 0.3, 0.1])).max() <= 1.5


def test_unreadable_images_are_skipped_up_to_a_tenth(tmp_path):
    root = write_images(tmp_path / "train", 10)
    (root / "red" / "1.png").write_bytes(b"")
    (root / "red" / "2.png").write_bytes((root / "red" / "2.png").read_bytes()[:200])
    data = load(tmp_path)
    assert len(read_all(data.train + data.test)) == 18
    assert sorted(Path(name).name for name in data.train.ledger.skipped) == ["1.png", "2.png"]
    (root / "red" / "3.png").unlink()
    (root / "red" / "3.png").write_text("<html>")
    data = as_given(tmp_path, 32)  # the truncated file shows only when it is decoded
    with pytest.raises(ElasticError, match="More than 10%"):
        read_all(data.train)


def test_image_forms_decode_to_the_same_pixels(tmp_path):
    grey = np.add.outer(np.arange(32) * 6, np.arange(32)).astype(np.uint8)
    image, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    forms = [
        (image, {"format": "GIF"}),
        (image.convert("RGBA"), {"format": "WEBP", "lossless": True}),
        (image.convert("CMYK"), {"format": "JPEG", "quality": 98}),
        (image.convert("P"), {"format": "BMP"}),
        (Image.fromarray(grey.astype(np.uint16) * 257), {"format": "PNG"}),
        (image.rotate(90), {"format": "JPEG", "quality": 98, "exif": exif}),
    ]
    for form, options in forms:
        form.save(tmp_path / "photo.jpg", **options)
        np.testing.assert_allclose(decode(tmp_path / "photo.jpg", 32), np.dstack([grey] * 3), atol=3)


def test_the_cub_archive(tmp_path):
    root = tmp_path / "CUB_200_2011"
    write_images(root / "images", 2, classes=["001.Auk", "002.Wren"])
    (root / "classes.txt").write_text("1 001.Auk\n2 002.Wren\n")
    (root / "images.txt").write_text("1 001.Auk/0.png\n2 001.Auk/1.png\n3 002.Wren/0.png\n4 002.Wren/1.png\n")
    (root / "image_class_labels.txt").write_text("4 2\n3 2\n2 1\n1 1\n")
    (root / "train_test_split.txt").write_text("1 1\r\n2 1\r\n3 0\r\n4 1\r\n\r\n")
    data = load("caltech_birds2011", tmp_path)
    assert (data.class_names, data.train.labels.tolist()) == (["001.Auk", "002.Wren"], [0, 0, 1])
    assert data.test.names == [str(root / "images/002.Wren/0.png")]
    (root / "classes.txt").unlink()
    with pytest.raises(ElasticError, match=r"classes\.txt.*Extract the archive again"):
        load("caltech_birds2011", root)


def test_the_dogs_archive(tmp_path):
    write_images(tmp_path / "Images", 2, classes=["n01-pug", "n02-husky"])
    for number, split in enumerate(("train", "test")):
        files = np.array([[f"n02-husky/{number}.png"], [f"n01-pug/{number}.png"]], dtype=object)
        savemat(tmp_path / f"{split}_list.mat", {"file_list": files, "labels": np.array([[2], [1]])})
    data = load("stanford_dogs", tmp_path)
    assert (data.class_names, data.test.labels.tolist()) == (["n01-pug", "n02-husky"], [1, 0])
    assert read_all(data.test).shape == (2, 32, 32, 3)


def test_a_real_tensorflow_datasets_directory(shared_data, tmp_path):
    tfds = catalogue._tfds()
    names = ["Forest", "River"]
    files = [
        (f, name) for name in names for f in sorted((shared_data / "eurosat/train" / name).iterdir())[:20]
    ]

    class LandUse(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "land_use"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "photo": tfds.features.Image(encoding_format="jpeg"),
                "use": tfds.features.ClassLabel(names=names),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), supervised_keys=("photo", "use")
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield from ((file.name, {"photo": file, "use": name}) for file, name in files)

    LandUse(data_dir=tmp_path / "tfds").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    data = load("land_use", tmp_path / "tfds")
    assert data.class_names == names and 4 <= len(data.test) == 40 - len(data.train) <= 8
    both = data.train + data.test
    found = {(x.tobytes(), names[y]) for x, y in zip(read_all(both), both.labels, strict=True)}
    assert found == {(decode(file, 32).tobytes(), name) for file, name in files}
    assert load("land_use", tmp_path / "tfds").test.names == data.test.names


def test_a_failed_download_points_to_the_archive(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("checksum mismatch")

    monkeypatch.setattr(catalogue._tfds().core.DatasetBuilder, "download_and_prepare", refuse)
    with pytest.raises(ElasticError, match=r"(?s)checksum mismatch.*--data_dir.*train_list\.mat"):
        load("stanford_dogs", tmp_path)


def test_a_failed_download_is_tried_once_and_names_its_address(tmp_path, monkeypatch):
    tfds, requests = catalogue._tfds(), []

    class Broken(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(503)

    class Unreachable(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "unreachable"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(num_classes=2)}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return manager.download(address)

        _generate_examples = None

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(catalogue, "_builder", lambda *_: Unreachable(data_dir=tmp_path / "tfds"))
    with http.server.HTTPServer(("127.0.0.1", 0), Broken) as server:
        address = f"http://127.0.0.1:{server.server_port}/photos.zip"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(ElasticError, match=rf"(?s)from {address}.*--data_dir"):
            load("unreachable")
        server.shutdown()
    assert requests == ["/photos.zip"]


def test_bad_sources(tmp_path):
    with pytest.raises(ElasticError, match="Did you mean 'oxford_iiit_pet'"):
        load("oxford_iit_pet", tmp_path)
    with pytest.raises(ElasticError, match="no folder"):
        load("./missing")
    with pytest.raises(ElasticError, match="no images"):
        load(tmp_path)
    shutil.rmtree(write_images(tmp_path / "photos", 2) / "red")
    with pytest.raises(ElasticError, match="a second class"):
        sources.load(str(tmp_path / "photos"), None, 8, columns=Columns(task="multiclass"))


def test_the_papers_augmentation_turns_about_the_centre_by_up_to_72_degrees():
    images = np.zeros((200, 33, 33, 1), "float32")
    images[:, 6, 16] = 1
    turned = flip_and_rotate(tf.constant(images), tf.constant([1, 2]))[..., 0].numpy()
    rows, columns = np.unravel_index(turned.reshape(200, -1).argmax(axis=1), (33, 33))
    np.testing.assert_allclose(np.hypot(rows - 16, columns - 16), 10, atol=0.8)
    assert 65 < np.degrees(np.abs(np.arctan2(columns - 16, 16 - rows))).max() < 76


def test_mirroring_alone_mirrors_about_half_of_the_images_and_changes_nothing_else():
    images = np.random.default_rng(0).random((200, 4, 5, 3), "float32")
    given = flip(tf.constant(images), tf.constant([1, 2])).numpy()
    is_mirrored = (given == images[:, :, ::-1]).all(axis=(1, 2, 3))
    assert 70 < is_mirrored.sum() < 130
    np.testing.assert_array_equal(given[~is_mirrored], images[~is_mirrored])
