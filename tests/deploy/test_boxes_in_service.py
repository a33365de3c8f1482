"""What predict, evaluate and the report make of finds, with a stand-in that finds patches of pure colour."""

import base64
import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image, ImageDraw
from scipy import ndimage

from elastic_keras import cli
from elastic_keras.cli.summary import summarise
from elastic_keras.common.geometry import Size
from elastic_keras.data import sources
from elastic_keras.deploy import models
from elastic_keras.deploy.about import About
from elastic_keras.deploy.evaluate import evaluate
from elastic_keras.deploy.predictor import Predictor
from elastic_keras.records.scores import Scorecard
from elastic_keras.runs.results import Run, write_result

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
NAMES = ["<red>", "=green"]
RED = [20, 10, 60, 40]
GREEN = [100, 50, 180, 90]


def serve(x):
    finds = np.zeros((len(x), 6, 6), np.float32)
    for rows, pixels in zip(finds, x, strict=True):
        found = [
            [
                number,
                0.9 - number / 10,
                across.start / 100,
                down.start / 50,
                across.stop / 100,
                down.stop / 50,
            ]
            for number in (0, 1)
            for down, across in ndimage.find_objects(ndimage.label(pixels[..., number] > 128)[0])
        ]
        rows[: len(found) + 1] = [*found, [0, 0.1, 0.8, 0, 1, 0.2]]
    return {"finds": finds}


@pytest.fixture
def model(monkeypatch):
    found = models.Deployed(About(NAMES, "detection", [0.5, 0.5]), Size(50, 100), serve, 4)
    monkeypatch.setattr(models, "open_deployed", lambda _: found)
    monkeypatch.setattr(type(found.task), "from_outputs", lambda _, outputs: outputs["finds"])
    return found


def picture(**patches):
    image = Image.new("RGB", (200, 100))
    for colour, (left, top, right, bottom) in patches.items():
        ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), colour)
    return image


@pytest.fixture
def photos():
    """The first is stored on its side."""
    Path("d").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(red=RED, lime=GREEN).rotate(90, expand=True).save("d/both.png", exif=exif)
    picture(red=RED).save("d/red.png")
    picture().save("d/void.png")


def printed(capsys, *words):
    capsys.readouterr()
    cli.main(list(words))
    return capsys.readouterr().out


def test_predict_gives_objects_in_each_images_own_pixels(model, photos, capsys):
    both, _, void = json.loads(printed(capsys, "predict", "run", "d", "--format", "json"))["predictions"]
    assert both["objects"] == [
        {"class": "<red>", "probability": pytest.approx(0.9), "box": RED},
        {"class": "=green", "probability": pytest.approx(0.8), "box": GREEN},
    ]
    assert both["counts"] == {"<red>": 1, "=green": 1}
    assert (void["objects"], void["counts"]) == ([], {"<red>": 0, "=green": 0})
    lines = printed(capsys, "predict", "run", "d").splitlines()
    assert [line.split(maxsplit=1)[1].strip() for line in lines] == [
        "1 <red>, 1 =green",
        "1 <red>",
        "nothing",
    ]

    large = np.asarray(picture(red=RED, lime=GREEN).resize((600, 200), Image.Resampling.NEAREST))
    answers = Predictor(Path("run"), model).predict([Image.open("d/both.png"), large])
    assert [answer["objects"][0]["box"] for answer in answers] == [RED, [60, 20, 180, 80]]


def test_maps_have_each_box_drawn_on_the_upright_image(model, photos, capsys):
    out = printed(capsys, "predict", "run", "d", "--format", "json", "--maps", "maps")
    both, _, void = (
        np.asarray(Image.open(row["map"]).convert("L")) for row in json.loads(out)["predictions"]
    )
    plain = np.asarray(picture(red=RED, lime=GREEN).convert("L"), int)
    changes = np.abs(both - plain)
    for left, top, _, bottom in (RED, GREEN):
        assert changes[top + 3 : bottom - 3, left - 1 : left + 1].max(axis=1).min() > 50
    assert changes[60:80, 110:170].max() < 20 and void.max() < 20


def test_predicts_table_is_a_data_set(model, photos, capsys):
    Path("tables").mkdir()
    table = Path("tables/answers.csv")
    table.write_text(printed(capsys, "predict", "run", "d", "--format", "csv"))
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["class"] for row in rows] == ["<red>", "'=green", "<red>", ""]
    data = sources.load(str(table), None, 8, split="as given")
    assert data.class_names == NAMES and len(data.train) == 3
    assert data.train.labels[0, :, 1:] * [200, 100, 200, 100] == pytest.approx(np.array([RED, GREEN]))


@pytest.fixture
def card(model, photos):
    rows = [("both", "<red>", RED), ("both", "blue", RED), ("red", "<red>", RED), ("void", "<red>", GREEN)]
    lines = [f"{file}.png,{name},{','.join(map(str, box))}" for file, name, box in rows]
    Path("d/boxes.csv").write_text("\n".join(["file,class,xmin,ymin,xmax,ymax", *lines]))
    return evaluate(model, "d").test


def test_evaluate_scores_each_class_and_draws_the_mistakes(card, capsys):
    assert card.metrics["f1"] == pytest.approx(2 * 2 / (3 + 3))
    assert card.metrics["map50"] == pytest.approx(67 / 101)
    assert card.metrics["count_error"] == pytest.approx(2 / 3)
    assert Scorecard.from_fields(json.loads(json.dumps(card.as_fields()))) == card

    false, missed = card.mistakes
    assert (false.description, missed.description) == ("Falsely found 1 =green.", "Missed 1 <red>.")
    for mistake, channel in ((false, 0), (missed, 2)):
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(mistake.thumbnail))), int)
        top_edge = pixels[79:81, 170:280].mean(axis=(0, 1))
        assert top_edge[channel] > 80 and top_edge[channel] - top_edge[2 - channel] > 50

    out = " ".join(printed(capsys, "evaluate", "run", "--dataset", "d").split())
    assert "<red> 2 of 3 0 0.800 0.663 0.33 =green 0 of 0 1 0.33 F1 0.667 (95% interval" in out
    page = Path("evaluation.html").read_text("utf-8")
    assert "<red>" not in page and "Missed 1 &lt;red&gt;." in page and "misses 1 of 3 objects" in page


def test_a_runs_summary_and_report_give_the_scores(card, capsys):
    earlier = Run.open(Path(__file__).parents[1] / "fixtures" / "run_v5").result
    Path("run").mkdir()
    write_result(
        Path("run"),
        replace(earlier, task="detection", class_names=NAMES, test=card, doubted=card.mistakes).as_fields(),
    )
    assert json.loads(Path("run/result.json").read_text())["test_map50"] == card.metrics["map50"]
    capsys.readouterr()
    summarise(Run.open("run"))
    assert re.search(r"F1 0.667 .*; mAP50 0.663 .*; count error 0.667 .*on 3 images", capsys.readouterr().out)
    cli.main(["report", "run"])
    page = Path("run/report.html").read_text("utf-8")
    assert "F1 is 0.667" in page and "Falsely found 1 =green." in page and "Confusion" not in page
