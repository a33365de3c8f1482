"""Result 7, .about.json 3 and places.npz 1, as version 0.3.0 wrote them with write_fixtures.py."""

import json
from pathlib import Path

import plates
import pytest
from helpers import run_json

import elastic_keras as ek

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
STORED = Path(__file__).parents[1] / "fixtures" / "release_0.3.0"
MODELS = "run", "export/model.tflite"


def stored(path):
    return json.loads((STORED / path).read_text())


def test_an_inspection_answers_as_it_did_and_takes_more_good_parts(capsys):
    assert stored("inspection/run/result.json")["format_version"] == 7
    assert stored("inspection/export/model.about.json")["format_version"] == 3
    plates.write("data/test/good", plates.plates(2, 1))
    plates.write("data/test/burn", plates.plates(2, 2, "burn"))
    then = stored("inspection/predictions.json")["predictions"]
    for model in MODELS:
        now = run_json(capsys, "predict", STORED / "inspection" / model, "data/test")["predictions"]
        assert [each["fault_score"] for each in now] == pytest.approx(
            [each["fault_score"] for each in then], 0.01, 0.05
        )
        assert [each["fault"] for each in now] == [each["fault"] for each in then]

    updated = ek.load(STORED / "inspection/run").update(
        plates.write("more/good", plates.plates(4, 3)), "updated"
    )
    assert json.loads(Path("updated/result.json").read_text())["train_examples"] == 24
    assert all(each["fault"] for each in updated.predict("data/test/burn"))
