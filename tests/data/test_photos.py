"""A user's own photos and labels, as people really keep them."""

import shutil
import struct
import sys
import unicodedata
import zlib
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pillow_heif
import pytest
from helpers import train, write_images, write_model
from PIL import Image, ImageFile
from results import read_result

from elastic_keras import ElasticError, ElasticWarning
from elastic_keras.data import decode, sources
from elastic_keras.data.spool import Spool

pillow_heif.register_heif_opener()
NAMES = ["=1+1 <b>$x^$", "café, 猫", 'it\'s "odd"']


def turned(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return image.transpose(Image.Transpose.ROTATE_90), {"format": "JPEG", "quality": 97, "exif": exif}


def see_through(image):
    """Its white corner becomes transparent black."""
    pixels = np.array(image.convert("RGBA"))
    pixels[:8, :8] = 0
    return Image.fromarray(pixels), {"format": "PNG"}


COLOUR_FORMS = [
    lambda x: (x, {"format": "JPEG", "quality": 97, "progressive": True}),
    lambda x: (x, {"format": "WEBP", "quality": 97}),
    lambda x: (x, {"format": "BMP"}),
    lambda x: (x, {"format": "AVIF", "quality": 95}),
    lambda x: (x, {"format": "JPEG2000"}),
    lambda x: (x, {"format": "GIF"}),
    lambda x: (x, {"format": "TIFF", "compression": "tiff_lzw"}),
    lambda x: (x, {"format": "HEIF", "quality": 95}),
    lambda x: (x.quantize(), {"format": "PNG"}),
    lambda x: (x.convert("CMYK"), {"format": "JPEG", "quality": 97}),
    lambda x: (x.resize((1400, 900), Image.Resampling.NEAREST), {"format": "JPEG", "quality": 97}),
    see_through,
    turned,
]
GREY_FORMS = [
    lambda x: (x.convert("L"), {"format": "JPEG", "quality": 97}),
    lambda x: (x.convert("LA"), {"format": "PNG"}),
    lambda x: (Image.fromarray(np.asarray(x)[..., 0].astype("uint16") * 257), {"format": "PNG"}),
    lambda x: (Image.fromarray(np.asarray(x)[..., 0].astype("uint16") * 257), {"format": "TIFF"}),
]


def pixels_and_labels(data):
    parts = [
        (x, part.labels[i]) for part in data.splits.values() for i, x in part.batches(range(len(part)), 64)
    ]
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def test_a_folder_of_every_form_trains_like_its_clean_twin(tmp_path, instant_profile):
    rng = np.random.default_rng(0)
    for split, spelling in (("train", "TRAIN"), ("validation", "Valid"), ("test", "Test")):
        for label, name in enumerate(NAMES):
            clean = tmp_path / "clean" / split / name
            messy = (
                tmp_path
                / "messy"
                / spelling
                / unicodedata.normalize("NFD" if split == "test" else "NFC", name)
            )
            clean.mkdir(parents=True)
            (messy / ".thumbnails").mkdir(parents=True)
            for number, form in enumerate(COLOUR_FORMS + GREY_FORMS):
                corners = rng.integers(0, 60, (2, 2, 3)) + 70 * label + [[[0], [40]], [[0], [0]]]
                image = Image.fromarray(corners.astype("uint8")).resize((64, 64))
                image.paste("white", (0, 0, 8, 8))
                image = image.convert("L").convert("RGB") if form in GREY_FORMS else image
                image.save(clean / f"{number:02}.png")
                image, options = form(image)
                image.save(messy / f"{number:02}{['.jpg', ' é.PNG', '', '.dat'][number % 4]}", **options)
            for clutter in ("._00.jpg", ".DS_Store", "Thumbs.db", "notes.txt", ".thumbnails/a.jpg"):
                (messy / clutter).write_bytes(b"\0\5\26\7")
    (messy / "empty.jpg").touch()

    clean, messy = (sources.load(name, None, 16) for name in ("./clean", "./messy"))
    (x, y), (other_x, other_y) = pixels_and_labels(clean), pixels_and_labels(messy)
    assert messy.class_names == clean.class_names == sorted(NAMES) and np.array_equal(y, other_y)
    assert np.abs(x - other_x.astype(int)).mean(axis=(1, 2, 3)).max() < 2.5

    train("--dataset", "messy", "--model", write_model(tmp_path / "m.keras"), "--rho", 0.001, "--out", "run")
    result = read_result(Path("run"))
    assert [result[f"{split}_examples"] for split in ("train", "validation", "test")] == [51] * 3
    assert result["test_accuracy"] > 0.9 and [Path(f).name for f in result["skipped_files"]] == ["empty.jpg"]


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_picture_that_lies_in_the_alpha_channel_stays_visible(mode, ink):
    alpha = np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8)
    Image.fromarray(np.dstack([np.full_like(alpha, ink)] * 3 + [alpha])).convert(mode).save("drawing.png")
    np.testing.assert_allclose(
        decode.decode(Path("drawing.png"), 8)[..., 0], alpha if ink else 255 - alpha, atol=1
    )


def test_heic_without_its_extra_names_it(tmp_path, monkeypatch):
    Image.new("RGB", (64, 64)).save(write_images(tmp_path / "photos", 2) / "red" / "IMG_1", format="HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF")
    monkeypatch.setattr(decode, "_formats", decode._formats.__wrapped__)
    with pytest.raises(ElasticError, match=r"IMG_1 \(HEIC needs .*elastic-keras\[heic\]"):
        sources.load("./photos", None, 8)


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, monkeypatch, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    with pytest.raises(decode.UnreadableImageError, match="more than 250 megapixels"):
        decode.decode(path, 8)


def test_a_large_photo_is_decoded_once_and_at_reduced_size(tmp_path, monkeypatch):
    root = write_images(tmp_path / "photos", 1)
    Image.linear_gradient("L").resize((4000, 3000)).save(root / "red" / "0.png", format="JPEG")
    sizes, resize = [], decode.resize
    monkeypatch.setattr(
        decode, "resize", lambda image, size: (sizes.append(image.size), resize(image, size))[1]
    )
    with pytest.warns(ElasticWarning, match="tiny"):
        read = sources.load(str(root), None, 224).train.loaders[1]
    assert np.array_equal(read(), read()) and sizes == [(32, 32), (1000, 750)]


@pytest.mark.parametrize(("free", "kept"), [(10**9, 6), (10 * 4 * 16 * 16 * 3, 4), (0, 0)])
def test_photos_that_are_read_often_are_decoded_once_within_a_tenth_of_the_free_space(
    tmp_path, monkeypatch, free, kept
):
    examples = sources.load(str(write_images(tmp_path / "photos", 20)), None, 16).train.subset(np.arange(6))
    resize = Mock(wraps=decode.resize)
    monkeypatch.setattr(decode, "resize", resize)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: Mock(free=free))
    examples.expect_many_reads()
    for read in 3 * list(examples.loaders):
        np.testing.assert_array_equal(
            read(), Image.open(read.path).resize((16, 16), Image.Resampling.BILINEAR)
        )
    assert resize.call_count == kept + 3 * (6 - kept)


def test_a_large_deep_photo_follows_a_change_of_its_range(tmp_path):
    Image.fromarray(np.full((1000, 1000), 2000, np.uint16)).save(tmp_path / "deep.png")
    read = decode.ImageFile(tmp_path / "deep.png", 8, Spool(), {"integer": [0, 4000]})
    assert read().mean() == pytest.approx(127.5, abs=1)
    read.ranges["integer"] = [0, 8000]
    assert read().mean() == pytest.approx(63.75, abs=1)


def test_what_would_mislead_is_warned_of(tmp_path):
    write_images(tmp_path / "train", 40)
    write_images(tmp_path / "train" / "more", 3, ["rare"], size=9)
    write_images(tmp_path / "test", 3, size=10)
    shutil.copy("train/red/0.png", "test/red/copy.png")
    shutil.copy("train/red/1.png", "train/blue/copy.png")
    shutil.copy("train/red/2.png", "train/loose.png")
    with pytest.warns(ElasticWarning) as caught:
        sources.load(".", None, 8)
    expected = ["loose.png", "missing from the test split", "tiny", "imbalanced", "one split", "one label"]
    assert len(caught) == len(expected)
    assert all(text in str(warning.message) for text, warning in zip(expected, caught, strict=True))
