"""Inspection from Python. The independent answer is stock Keras."""

from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import convnet
from plates import backbone, plates, write
from results import read_result

import elastic_keras as ek

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
GOOD = plates(40, 0)
BURNT = plates(8, 1, "burn")
NEW = np.concatenate([plates(40, 2), plates(10, 3, "chip")])
IS_FAULT = np.arange(50) >= 40


def scores(model, images):
    return np.array([row["fault_score"] for row in model.predict(images)])


def test_a_bare_array_of_good_parts_makes_a_whole_run():
    """The arrays are in 0..1, so the saved model has a layer ahead of the user's."""
    x = (GOOD / 255).astype("float32")
    result = ek.adapt(backbone(scale=2), x, (NEW / 255, IS_FAULT), task="anomaly", verbose=False)
    assert (result.class_names, result.normal) == (["good", "fault"], "good")
    assert result.validation_scores["auroc"] == 1
    expected = result.model(NEW / 255)
    assert expected["map"].shape == (50, 4, 6)

    model = ek.load(result.save("run"))
    assert model.input_shape == (64, 96)
    assert scores(model, NEW) == pytest.approx(np.ravel(expected["score"]), rel=0.01, abs=0.02)
    fresh = np.concatenate([plates(20, 5), plates(5, 6, "burn")])
    rates = model.evaluate((fresh, np.arange(25) >= 20))
    assert rates["false_alarm_rate"] == np.mean(scores(model, fresh[:20]) > result.thresholds[0]) < 0.25
    assert rates["miss_rate"] == 0

    stamped = plates(2, 4, "stamp")
    assert all(row["fault"] for row in model.predict(stamped))
    mended = model.update(list(stamped), "mended", verbose=False)
    assert (scores(mended, stamped) < scores(model, stamped) / 3).all()
    assert all(row["fault"] for row in mended.predict(BURNT))
    assert mended.export("m.tflite").check.agreement == 1


@pytest.mark.parametrize(
    ("labels", "options", "normal"),
    [
        (["lid"] * 40, {}, "lid"),
        ([0] * 40, {"task": "anomaly"}, "0"),
        ([1] * 40 + [0] * 8, {"normal": 1, "false_alarms": "40%"}, "1"),
        (["ok"] * 40 + ["burn"] * 8, {"miss_rate": 0.2}, "ok"),
    ],
)
def test_labels_and_wishes_set_the_good_class_and_the_threshold(labels, options, normal):
    x = np.concatenate([GOOD, BURNT])[: len(labels)]
    result = ek.adapt(backbone(), (x, labels), verbose=False, **options)
    assert (result.task, result.normal) == ("anomaly", normal)
    outputs = result.model(NEW.astype("float32"))
    assert ("logits" in outputs) == (len(labels) > 40)
    is_alarm = np.ravel(outputs["score"]) > result.thresholds[0]
    assert is_alarm[IS_FAULT].all()
    if "miss_rate" in options:  # the known faults lie far out, which allows fewer false alarms than usual
        usual = ek.adapt(backbone(), (x, labels), task="anomaly", verbose=False)
        assert is_alarm[~IS_FAULT].mean() < 0.05 and result.thresholds[0] > usual.thresholds[0]
    else:
        assert is_alarm[~IS_FAULT].mean() == pytest.approx(
            0.4 if "false_alarms" in options else 0.05, abs=0.2
        )


@pytest.mark.parametrize(
    ("shape", "as_file"), [((64, 96, 3), False), ((None, None, 3), False), ((None, None, 3), True)]
)
def test_a_folder_of_good_parts_keeps_its_shape(shape, as_file):
    own = backbone(shape)
    if as_file:
        own.save("own.keras")
    size = None if shape[0] else 80
    result = ek.adapt("own.keras" if as_file else own, write("lids", GOOD), input_size=size, verbose=False)
    result.save("run")
    assert keras.models.load_model("run/model.keras").input_shape == (None, 64, 96, 3)
    assert (read_result("run")["task"], read_result("run")["settings"]["input_shape"]) == (
        "anomaly",
        [64, 96],
    )


def test_what_is_unclear_or_cannot_be_done_is_named():
    for train, options, message in [
        (GOOD, {}, "state task='anomaly'"),
        ((GOOD, [0, 1] * 20), {"task": "anomaly"}, "which training class"),
        (GOOD, {"miss_rate": "5%"}, "needs known faults"),
        (GOOD, {"false_alarms": 5}, "such as 5%"),
        (GOOD[:2], {"task": "anomaly"}, "at least 3"),
    ]:
        with pytest.raises(ek.ElasticError, match=message):
            ek.adapt(backbone(), train, verbose=False, **options)
    for train, task in [(Path(write("lids", GOOD[:4])), None), ((GOOD[:4, :8, :8], [0] * 4), "anomaly")]:
        with pytest.raises(ek.ElasticError, match="Use train with the fast recipe, or adapt"):
            ek.finetune(convnet(), train, task=task, verbose=False)
