"""Every version of result.json opens, and loses nothing but the inside of its plan."""

import json
from pathlib import Path

import pytest

from elastic_keras.common.files import write_document
from elastic_keras.errors import ElasticError
from elastic_keras.records.result import FORMAT_VERSION
from elastic_keras.runs.results import Run

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stored(version):
    return json.loads((FIXTURES / f"run_v{version}" / "result.json").read_text())


def holds(found, expected):
    """Rows may have gained fields."""
    if isinstance(expected, dict):
        return all(holds(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


@pytest.mark.parametrize("version", range(1, 6))
def test_an_earlier_result_keeps_every_field_but_its_plan(version):
    run = Run.open(FIXTURES / f"run_v{version}")
    fields = run.result.as_fields()
    for name, value in stored(version).items():
        assert name in ("format_version", "plan") or holds(fields[name], value), name
    assert version == 1 or run.result.plan.version == "0.1.0"
    assert run.settings.dataset == run.result.source.dataset == "digits"
    if version > 1:
        right = sum(row.found for row in run.result.test.classes)
        assert right / fields["test_examples"] == pytest.approx(fields["test_accuracy"])


def test_a_result_is_read_back_as_it_was_written_with_a_metric_of_any_name(tmp_path):
    result = Run.open(FIXTURES / "run_v5").result
    result.test.metrics["sharpness"] = 0.25
    result.skipped_reasons["caf\udce9.jpg"] = "it is empty"
    write_document(tmp_path / "result.json", FORMAT_VERSION, result.as_fields())
    assert json.loads((tmp_path / "result.json").read_text())["test_sharpness"] == 0.25
    assert Run.open(tmp_path).result == result


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ({"class_names": 3}, "class_names"),
        ({"history": [{"seconds": "soon"}]}, r"history\[0\].seconds"),
        ({"confusion": [[0, 1]]}, "confusion"),
        ({"settings": stored(5)["settings"] | {"seed": "one"}}, "seed"),
        ({"settings": {"seed": 1}}, "model"),
    ],
)
def test_a_damaged_field_is_named(tmp_path, damage, named):
    (tmp_path / "result.json").write_text(json.dumps(stored(5) | damage))
    with pytest.raises(ElasticError, match=f"is damaged.*{named}"):
        _ = Run.open(tmp_path).settings
