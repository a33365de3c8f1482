"""Which data is taken for inspection, and which of its classes is the good one."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import put

from elastic_keras import ElasticError, ElasticWarning
from elastic_keras.common.units import parse_share
from elastic_keras.data import sources
from elastic_keras.data.good_class import in_classes_of
from elastic_keras.data.readers.columns import Columns
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.anomaly.names import sounds_faulty, sounds_good

MODEL = SimpleNamespace(task="anomaly", class_names=["rust", "sound"], normal="sound")


def loaded(*folders, columns=None, needs_classes=True):
    for folder in folders:
        for number in range(3):
            put(f"d/{folder}/{number}.png")
    return sources.load("d", None, 8, None, columns, split="as given", needs_classes=needs_classes)


def parts(data):
    texts = TASKS.of(data).texts
    return {split: sorted(set(texts(part.labels, data.class_names))) for split, part in data.splits.items()}


@pytest.mark.parametrize(
    ("folders", "normal", "expected"),
    [
        (["."], "d", {"train": ["d"]}),
        (["widgets"], "widgets", {"train": ["widgets"]}),
        (["train/good", "test/good", "test/cut"], "good", {"train": ["good"], "test": ["cut", "good"]}),
        (["train/good", "test/cut"], "good", {"train": ["good"], "test": ["cut"]}),
        (["train/good", "test/OK", "test/NG"], "good", {"train": ["good"], "test": ["NG", "good"]}),
        (["normal", "abnormal"], "normal", {"train": ["abnormal", "normal"]}),
        (
            ["normal", "abnormal", "normal_test"],
            "normal",
            {"train": ["normal"], "test": ["abnormal", "normal"]},
        ),
    ],
)
def test_layouts_for_inspection(folders, normal, expected):
    data = loaded(*folders)
    assert (data.task, data.normal, parts(data)) == ("anomaly", normal, expected)


@pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
def test_two_classes_stay_a_classifier_unless_one_is_named_the_good_one():
    assert loaded("good", "bad").task == "multiclass"
    assert loaded(columns=Columns(task="anomaly")).normal == "good"
    assert loaded(columns=Columns(task="anomaly", normal="BAD")).normal == "bad"
    with pytest.raises(ElasticError, match="there is no 'goood'.*'good'"):
        loaded(columns=Columns(task="anomaly", normal="goood"))


@pytest.mark.parametrize("folders", [["cats", "dogs"], ["defects"]])
def test_an_unclear_good_class_is_asked_for(folders):
    with pytest.raises(ElasticError, match="--normal"):
        loaded(*folders, columns=Columns(task="anomaly"))


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["OK", "dent"], ["dent", "sound"]),
        (["Rust"], ["rust"]),
        (["more good"], ["sound"]),
        (["cracks"], ["cracks"]),
    ],
)
def test_later_data_may_name_its_good_class_otherwise(folders, expected):
    data = loaded(*folders, columns=Columns(task="anomaly"), needs_classes=False)
    assert parts(in_classes_of(MODEL, data, knows_faults=True)) == {"train": expected}


def test_a_lone_unknown_class_is_good_only_for_a_model_without_faults():
    data = loaded("monday", columns=Columns(task="anomaly"), needs_classes=False)
    with pytest.warns(ElasticWarning, match="count as good"):
        assert parts(in_classes_of(MODEL, data)) == {"train": ["sound"]}
    with pytest.raises(ElasticError, match="not clear whether 'monday'"):
        in_classes_of(MODEL, data, knows_faults=True)
    assert parts(in_classes_of(MODEL, data, "monday", knows_faults=True)) == {"train": ["sound"]}


def test_a_stated_good_class_may_have_another_name_in_the_test_split():
    data = loaded("train/even", "test/OK", "test/cut", columns=Columns(task="anomaly", normal="even"))
    assert parts(data) == {"train": ["even"], "test": ["cut", "even"]}


def test_a_fault_that_sounds_good_is_pointed_out():
    with pytest.warns(ElasticWarning, match="good_night count as faults"):
        loaded("good", "good_night", "not good", columns=Columns(task="anomaly"))


@pytest.mark.parametrize(
    ("inner", "expected"), [(["monday", "tuesday"], ["good"]), (["ok", "dent"], ["dent", "ok"])]
)
def test_the_subfolders_of_good_parts_are_good(inner, expected):
    data = loaded(*(f"good/{name}" for name in inner), columns=Columns(task="anomaly"))
    assert parts(data) == {"train": expected}


def verdicts(*rows):
    lines = []
    for number, row in enumerate(rows):
        put(f"p/{number}.png")
        lines.append(f"p/{number}.png,{row}")
    Path("answers.csv").write_text("\n".join(["file,fault,fault_score,class,label", *lines]))
    columns = Columns(task="anomaly", normal="even")
    data = sources.load("answers.csv", None, 8, None, columns, split="as given", needs_classes=False)
    return TASKS.of(data).texts(data.train.labels, data.class_names)


def test_corrected_verdicts():
    assert verdicts("0,4.2,,", "1,0.3,,", "0,0.1,,dent") == ["good", "fault", "dent"]
    assert verdicts("0,0.1,even,", "1,5,rust,", "1,5,rust,even") == ["even", "rust", "even"]


@pytest.mark.parametrize("row", ["0,5,rust,", "1,0.1,even,", "1,5,OK,", "perhaps,5,,"])
def test_half_a_correction_is_refused(row):
    with pytest.raises(ElasticError, match="Line 3 of answers.csv"):
        verdicts("0,0.1,even,", row)


def test_names():
    assert all(
        map(sounds_good, ["Good", "OK", "good_parts", "defect-free", "non_defective", "NoDefect", "i.O."])
    )
    assert all(map(sounds_faulty, ["NG", "not ok", "broken_large", "abnormal", "Defective", "monday fault"]))
    assert not any(sounds_good(name) or sounds_faulty(name) for name in ["false_alarms", "goods", "cats"])


def test_shares():
    assert {parse_share(given, "rate") for given in ("5%", " 5 % ", "0.05", "0,05", 0.05)} == {0.05}
    for given in ("5", "0%", "100%", "few", "nan"):
        with pytest.raises(ElasticError, match="such as 5%"):
            parse_share(given, "rate")
