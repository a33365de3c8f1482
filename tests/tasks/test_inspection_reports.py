"""The pixel AUROC, and what the pages and the closing lines say of misses and false alarms."""

import base64
import io
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import train
from keras import layers
from PIL import Image
from sklearn.metrics import roc_auc_score
from spotter import GREY, SIZE, part, save, serve, spotter

import elastic_keras as ek
from elastic_keras import cli
from elastic_keras.common.crop import Crop
from elastic_keras.data.decode import decode
from elastic_keras.deploy import models
from elastic_keras.deploy.evaluate import evaluate
from elastic_keras.records.scores import Scorecard
from elastic_keras.runs.results import Run
from elastic_keras.tasks.anomaly.pixels import PixelCounts

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
SPOT = (125, 25, 175, 50)
MARKED = (100, 25, 150, 75)
RESIZE = (SIZE.width, SIZE.height)


@pytest.mark.parametrize("spread", [1e-2, 1, 1e3])
def test_counted_pixels_give_scikit_learns_auroc(spread):
    rng = np.random.default_rng(0)
    masks = rng.random((5, 40, 30)) < 0.1
    masks[0] = False
    scores = (spread * (rng.normal(size=masks.shape) + masks).round(1)).astype("float32") + 0
    counts = PixelCounts()
    counts.add(scores[0])
    assert counts.auroc() is None
    for each, mask in zip(scores[1:], masks[1:], strict=True):
        counts.add(each, mask)
    assert counts.auroc() == pytest.approx(roc_auc_score(masks.ravel(), scores.ravel()), abs=1e-4)


def mask(mode="L", mark=255):
    image = Image.new(mode, (200, 100))
    image.paste(mark, MARKED)
    return image


def expected_auroc(good, faulty, crop=None):
    """Pillow enlarges the maps here."""
    truth = mask().crop(crop) if crop else mask()
    truth = np.asarray(truth.resize(RESIZE, Image.Resampling.NEAREST)) > 0
    maps = serve(np.array([decode(Path(file), SIZE, crop=crop) for file in (good, faulty)], "float32"))["map"]
    scores = [np.asarray(Image.fromarray(each).resize(RESIZE, Image.Resampling.BILINEAR)) for each in maps]
    return roc_auc_score(np.ravel([np.zeros_like(truth), truth]), np.ravel(scores).round(4))


def textured(spot=None, shade=255, seed=0):
    """A photo must not be as flat as a mask."""
    noise = np.random.default_rng(seed).integers(-20, 21, (100, 200, 3))
    return Image.fromarray((np.asarray(part(spot, shade)) + noise).clip(0, 255).astype("uint8"))


MVTEC = ("test/good/0.png", "test/dent/0.png", "ground_truth/dent/0_mask.png")


@pytest.mark.parametrize(
    ("files", "marks", "crop", "on_its_side"),
    [
        (MVTEC, mask(), None, False),
        (MVTEC, mask(mark=1), Crop(50, 0, 200, 100), False),
        (MVTEC, mask("RGB", (128, 0, 0)).resize((400, 200), Image.Resampling.NEAREST), None, True),
        (MVTEC, mask("RGBA", (0, 0, 0, 255)).rotate(90, expand=True), None, True),
        (("normal/0.png", "abnormal/0.png", "mask/0.png"), mask("1", 1), None, False),
        (("normal/0.png", "abnormal/0.png", "mask/abnormal/0.jpg"), mask(), None, False),
        (("good/0.png", "dent/0.png", "dent/0_label.bmp"), mask().convert("P"), None, False),
    ],
)
def test_masks_are_found_and_read_as_people_save_them(files, marks, crop, on_its_side):
    good, faulty, mask_file = (f"d/{name}" for name in files)
    save(textured(), good)
    save(textured(SPOT, seed=1), faulty, on_its_side)
    save(textured(seed=2), faulty.replace("0.png", "1.png"))
    save(marks, mask_file)
    evaluation = evaluate(spotter(crop), "d")
    assert evaluation.test.examples == 3
    assert evaluation.test.metrics["pixel_auroc"] == pytest.approx(
        expected_auroc(good, faulty, crop), abs=1e-3
    )
    assert any("pixel AUROC leaves out 1 " in warning for warning in evaluation.warnings)


def test_a_mask_that_is_not_clearly_a_photos_own_gives_no_score():
    for seed, name in enumerate(["good/0", "dent/0", "hole/0", "hole/1", "hole/2", "label/2"]):
        save(textured(seed=seed), f"d/test/{name}.png")
    save(mask(), "d/masks/0.png")
    save(mask().resize((100, 100)), "d/masks/1.png")
    assert evaluate(spotter(), "d").as_fields()["pixel_auroc"] is None


def test_evaluate_leads_with_misses_and_false_alarms(monkeypatch, capsys):
    monkeypatch.setattr(models, "open_deployed", lambda _: spotter())
    shades = {"good": [100, 100, 100, 160, 255], "<dent>": [255, 125, 110], "hole": [255]}
    for name, kind in shades.items():
        for number, shade in enumerate(kind):
            save(textured(SPOT, shade, seed=number + len(name) * 10), f"d/test/{name}/{number}.png")
    card = evaluate(spotter(), "d").test
    assert Scorecard.from_fields(json.loads(json.dumps(card.as_fields()))) == card
    order = [mistake.file.removeprefix("d/test/") for mistake in card.mistakes]
    assert order == ["<dent>/2.png", "<dent>/1.png", "good/4.png", "good/3.png"]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(card.mistakes[2].thumbnail))), int)
    assert pixels[48, 192, 0] - pixels[48, 192, 2] > 80 and pixels[100, 40, 0] < GREY + 10
    assert {(0.4, 0.5), (0.4, 0.0), (0.0, 1.0)} <= {
        (round(alarms, 6), misses) for _, alarms, misses in card.error_rates.trade_off
    }

    cli.main(["evaluate", "run", "--dataset", "d"])
    out = " ".join(capsys.readouterr().out.split())
    assert "<dent> 2 of 3 66.7% 20.8% to 93.9% hole 0 of 1" in out
    assert "Faults missed 50.0% (95% interval 15.0% to 85.0%): 2 of 4 faults" in out
    page = Path("evaluation.html").read_text("utf-8")
    assert "misses 2 of 4 faults (50.0%), and raises a false alarm for 2 of 5 good parts (40.0%)." in page
    misses, alarms = page.split("Worst misses")[1].split("Worst false alarms")
    assert misses.count("<b>&lt;dent&gt;</b>") == alarms.count("<b>good</b>") == 2
    assert "Misses against false alarms" in page and "<dent>" not in page and "Confusion" not in page


def test_train_and_update_tell_the_rates_and_doubt_only_what_looks_faulty(capsys):
    shape = [keras.Input((32, 32, 3)), layers.Rescaling(1 / 40, -2.5)]
    blocks = [layers.Conv2D(8, 3, stride, "same", activation="relu") for stride in (2, 2, 1, 1)]
    keras.Sequential([*shape, *blocks, layers.GlobalAveragePooling2D(), layers.Dense(2)]).save("m.keras")
    for number in range(60):
        save(textured(seed=number), f"d/train/good/{number}.png")
    save(textured(SPOT, seed=60), "d/train/good/stray.png")
    for number in range(4):
        save(textured(seed=70 + number), f"d/test/good/{number}.png")
        save(textured(MARKED, seed=80 + number), f"d/test/dent/{number}.png")
        save(mask(), f"d/ground_truth/dent/{number}_mask.png")

    train("--dataset", "d", "--model", "m.keras", "--out", "run")
    assert capsys.readouterr().out.startswith(
        "Faults missed  0.0% (95% interval 0.0% to 49.0%): 0 of 4 faults"
    )
    result = Run.open("run").result
    assert [Path(doubt.file).name for doubt in result.doubted] == ["stray.png"]
    assert result.estimated_error_rates.false_alarms.errors > 1
    pixel_auroc = json.loads(Path("run/result.json").read_text())["test_pixel_auroc"]
    assert 0.7 < pixel_auroc == pytest.approx(ek.load("run").evaluate("d")["pixel_auroc"], abs=1e-3)

    cli.main(["update", "run", "--false_alarms", "50%", "--out", "eager"])
    out = " ".join(capsys.readouterr().out.split())
    assert "dent 0 -> 0 100.0% -> 100.0%" in out and "set for 50% false alarms" in out
    updated = Run.open("eager").result.test
    alarms = [card.error_rates.false_alarms.errors for card in (result.test, updated)]
    assert "misses went from 0 to 0, and the false alarms went from {} to {}.".format(*alarms) in out
    assert updated.metrics["pixel_auroc"] == pytest.approx(pixel_auroc, abs=1e-3)

    train("--dataset", "d/train/good", "--model", "m.keras", "--out", "blind")
    assert "Faults missed  not measured" in capsys.readouterr().out
    assert "how many it misses is not known" in Path("blind/report.html").read_text("utf-8")

    classifier = Path(__file__).parents[1] / "fixtures" / "release_0.2.0" / "run"
    cli.main(["report", "run", "blind", str(classifier), "--out", "all.html"])
    page = Path("all.html").read_text("utf-8")
    assert "Misses against false alarms" in page and "Confusion matrix" in page
