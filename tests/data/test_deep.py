"""Images of more than 8 bits must give the pixels of their 8-bit twins."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import train, write_model
from listings import as_given
from PIL import Image

from elastic_keras import ElasticWarning, cli
from elastic_keras.data import decode

GREYS = np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8)
GREYS[1] //= 16  # a dark one, which must stay dark


def read(folder):
    examples = as_given(folder).train
    return next(examples.batches(range(len(examples)), 99))[1]


def save(images, suffix, write=lambda values, path: Image.fromarray(values).save(path)):
    for number, values in enumerate(images):
        Path("d", "ab"[number // 6]).mkdir(parents=True, exist_ok=True)
        write(values, Path("d", "ab"[number // 6], f"{number:02}{suffix}"))


@pytest.mark.parametrize(
    ("suffix", "kind", "gain", "offset"),
    [
        (".png", "uint16", 4, 0),
        (".png", "uint16", 16, 0),
        (".tif", "uint16", 64, 0),
        (".jp2", "uint16", 16, 0),
        (".pgm", "uint16", 257, 0),
        (".tif", "int32", 1, 0),
        (".tif", "float32", 1 / 255, 0),
        (".tif", "float32", 1, 0),
        (".png", "uint16", 8, 29000),  # hundredths of a kelvin
        (".tif", "float32", 0.1, -5),  # degrees Celsius
    ],
)
def test_deep_grey(suffix, kind, gain, offset):
    save((GREYS.astype(float) * gain + offset).astype(kind), suffix)
    np.testing.assert_allclose(read("d"), np.stack([GREYS] * 3, axis=-1), atol=1)


def write_png(values, path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    parts = (
        (b"IHDR", struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0)),
        (b"IDAT", zlib.compress(rows)),
        (b"IEND", b""),
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts))


def write_tiff(values, path, deflate):
    data = (zlib.compress if deflate else bytes)(values.astype("<u2").tobytes())
    tags = {
        256: 8,
        257: 8,
        258: 16,
        259: 8 if deflate else 1,
        262: 2,
        273: 122,
        277: 3,
        278: 8,
        279: len(data),
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    path.write_bytes(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data)


@pytest.mark.parametrize(
    "write", [write_png, lambda *a: write_tiff(*a, False), lambda *a: write_tiff(*a, True)]
)
def test_twelve_bits_of_colour(write):
    colours = np.stack([GREYS, GREYS[:, ::-1], 255 - GREYS], axis=-1)
    save(colours.astype("uint16") * 16, ".png", write)
    np.testing.assert_allclose(read("d"), colours, atol=1)


def test_a_stuck_pixel_does_not_set_the_scale():
    values = np.kron(GREYS, np.ones((8, 8))).astype("uint16") * 16
    values[:, 0, 0] = 65535
    save(values, ".png")
    assert as_given("d").train.ledger.ranges == {"integer": [0, 4095]}


def test_one_hot_image_does_not_flatten_a_thermal_set():
    values = GREYS.astype("uint16") * 8 + 29000
    values[5, :3, :3] = 60000
    save(values, ".png")
    np.testing.assert_allclose(read("d")[6:, ..., 0], GREYS[6:], atol=1)


@pytest.mark.parametrize("mark", [-9999, -3.4e38, 1e20, 65535, -500])
def test_a_mark_for_no_data_does_not_set_the_scale(mark):
    values = GREYS.astype("float32") / 127.5 - 1
    values[:, :, :2] = mark
    save(values, ".tif")
    np.testing.assert_allclose(read("d")[:, :, 2:, 0], GREYS[:, :, 2:], atol=1)


def test_without_a_scale_a_dark_image_stays_dark_and_is_warned_of():
    Image.fromarray(np.full((8, 8), 200, "uint16")).save("dark.pgm")
    with pytest.warns(ElasticWarning, match="nearly black"):
        assert decode.decode(Path("dark.pgm"), 8).max() == 1


def test_predict_applies_the_runs_scale(tmp_path, capsys):
    save(GREYS.astype("uint16") * 16, ".png")
    train("--dataset", "d", "--model", write_model(tmp_path / "m.keras"), "--out", "run")
    assert json.loads(Path("run/result.json").read_text())["pixel_ranges"] == {"integer": [0, 4095]}
    Image.fromarray(GREYS[1]).save("twin.png")
    capsys.readouterr()
    cli.main(["predict", "run", "d/a/01.png", "twin.png", "--format", "json"])
    deep, twin = (row["top"][0] for row in json.loads(capsys.readouterr().out)["predictions"])
    assert deep == {**twin, "probability": pytest.approx(twin["probability"], abs=1e-4)}
