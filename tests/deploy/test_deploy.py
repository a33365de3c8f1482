"""predict, export and report, on one finished run with awkward names."""

import csv
import io
import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from helpers import fails, train, weights_of, write_model
from PIL import Image

from elastic_keras import cli
from elastic_keras.deploy.conversion import Conversion
from elastic_keras.runs.results import read_result

NAMES = ["<img src=x onerror=alert(1)>", "=1+1 $\\oops$", "猫\nline"]


@pytest.fixture
def files(small):
    for old, new in zip("abc", NAMES, strict=True):
        (small[1] / old).rename(small[1] / new)
    (small[1] / NAMES[0] / os.fsdecode(b"<b>\xff.jpg")).touch()
    train(*small, "--rho", 0.001, "--out", "<run>", "--watts", 5)
    return sorted(map(str, small[1].glob("*/*.png")))


def stock_logits(files):
    x = np.stack([Image.open(file) for file in files]).astype("float32")
    return x, keras.models.load_model("<run>/model.keras")(x).numpy()


def test_predictions_equal_stock_keras_in_every_format(files, capsys):
    def printed(*flags):
        capsys.readouterr()
        cli.main(["predict", "<run>", *files[::13], *flags])
        return capsys.readouterr().out

    expected = tf.nn.softmax(stock_logits(files[::13])[1]).numpy()
    for row, wanted in zip(json.loads(printed("--format", "json"))["predictions"], expected, strict=True):
        assert [guess["class"] for guess in row["top"]] == [NAMES[i] for i in np.argsort(-wanted)]
        assert [guess["probability"] for guess in row["top"]] == pytest.approx(sorted(wanted)[::-1], abs=1e-5)
    cells = list(csv.DictReader(io.StringIO(printed("--format", "csv", "--top", "9"))))
    assert {row["class"] for row in cells} == {NAMES[0], f"'{NAMES[1]}", "猫\\nline"} and len(cells) == 30
    assert len(printed("--top", "1").splitlines()) == 10

    with pytest.raises(SystemExit, match="1"):
        cli.main(["predict", "<run>", "absent.jpg", files[0]])
    out, error = capsys.readouterr()
    assert files[0] in out and "absent.jpg: there is no such file" in error
    assert "not a finished run" in fails(capsys, cli.main, "predict", "nowhere", files[0])


def test_exports_agree_with_stock_keras(files, capsys, monkeypatch):
    x, expected = stock_logits(files[::7])
    for flags, tolerance in (([], 1e-3), (["--quantize", "float16"], 0.1)):
        out = Path("out", f"{len(flags)}.tflite")
        cli.main(["export", "<run>", "--format", "litert", "--out", str(out), *flags])
        runner = Interpreter(str(out)).get_signature_runner()
        found = [logits for image in x for logits in runner(pixels=image[None]).values()]
        np.testing.assert_allclose(np.concatenate(found), expected, atol=tolerance)
    assert Path("out/0.labels.txt").read_text().splitlines() == [*NAMES[:2], "猫\\nline"]
    assert "already exists" in fails(capsys, cli.main, "export", "<run>", "--out", out)

    shutil.move("stripes", "moved")
    flags = ["export", "<run>", "--format", "savedmodel", "--out", "saved"]
    assert "--images" in fails(capsys, cli.main, *flags)
    cli.main([*flags, "--images", "moved"])
    loaded = tf.saved_model.load("saved")
    np.testing.assert_allclose(loaded.serve(x), expected, atol=1e-3)

    monkeypatch.setattr(Conversion, "forward", lambda self: lambda x: {"logits": self.model(x / 255)})
    flags = ["export", "<run>", "--out", "wrong/model.tflite", "--images", "moved"]
    assert "does not match" in fails(capsys, cli.main, *flags) and not os.listdir("wrong")
    cli.main([*flags, "--force"])
    assert "does not match" in capsys.readouterr().err and Path("wrong/model.tflite").exists()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data.strip())


@pytest.mark.slow
def test_the_report_is_self_contained_and_keeps_names_as_text(files, small, capsys):
    result = read_result(Path("<run>"))
    right = sum(count for label, predicted, count in result["confusion"] if label == predicted)
    assert right / result["test_examples"] == pytest.approx(result["test_accuracy"])
    assert len(result["mistakes"]) == result["test_examples"] - right > 0
    for mistake in result["mistakes"]:
        assert Path(mistake["file"]).parent.name == NAMES[mistake["label"]]
        assert stock_logits([mistake["file"]])[1].argmax() == mistake["predicted"]

    train(*small, "--recipe", "paper", "--num_epochs", 2, "--out", "_$other^$")
    cli.main(["report", "<run>", "_$other^$"])
    for page in (Page("<run>/report.html"), Page("report.html")):
        assert all(a["src"].startswith("data:image/") for _, a in page.tags if "src" in a)
        assert not {tag for tag, _ in page.tags} & {"script", "link", "a", "run"}
        assert {f"1. {NAMES[0]}", f"2. {NAMES[1]}", "3. 猫\\nline"} <= set(page.text)
        assert "not measured" in " ".join(page.text) and "Wh (stated)" in " ".join(page.text)
    assert "2. _$other^$" in page.text

    content = Path("<run>/result.json").read_text()
    for damage in (content[:900], content.replace('"confusion": [[0', '"confusion": [[7'), "[" * 10**6):
        Path("<run>/result.json").write_text(damage)
        assert "<run>/result.json is damaged" in fails(capsys, cli.main, "report", "<run>", "_$other^$")


def test_a_mixed_precision_model_exports_and_a_full_disk_is_named(small, capsys, monkeypatch):
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        write_model(small[3])
    finally:
        keras.mixed_precision.set_global_policy("float32")
    train(*small, "--out", "run")
    cli.main(["export", "run", "--out", "m.tflite"])
    assert "100.0% of 13 images" in capsys.readouterr().out
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    assert "has 1MB free" in fails(capsys, cli.main, "export", "run", "--out", "n.tflite")


def test_a_legacy_h5_model_is_loaded_and_bare_weights_say_what_to_do(small, capsys):
    keras.models.load_model(small[3]).save("old.h5")
    keras.models.load_model(small[3]).save_weights("bare.weights.h5")
    train(*small, "--out", "new")
    train(*small, "--model", "old.h5", "--out", "old")
    assert weights_of("old") == weights_of("new")
    assert "load_weights" in fails(capsys, lambda argv: train(*argv), *small, "--model", "bare.weights.h5")
