"""Several labels and numbers, as people write them in tables."""

from pathlib import Path

import numpy as np
import pytest
from helpers import put
from listings import as_given

from elastic_keras import ElasticError, ElasticWarning
from elastic_keras.data import sources
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.numbers import numbers_in
from elastic_keras.data.readers.tags import as_list, tags_in

SETS = [
    ["leaf miner"],
    ["rust"],
    ["leaf miner", "rust"],
    [],
    ["phoma", "rust"],
    ["phoma"],
    ["leaf miner", "phoma"],
]
NAMES = ["leaf miner", "phoma", "rust"]


def read(titles, cells, **columns):
    rows = [f"{put(f'{number}.png')},{cell}" for number, cell in enumerate(cells)]
    Path("t.csv").write_text("\n".join([f"path,{titles}", *rows]))
    return as_given("t.csv", columns=Columns(**columns))


def sets_of(data):
    return [[data.class_names[c] for c in np.flatnonzero(row)] for row in data.train.labels]


@pytest.mark.parametrize(
    "spell",
    [
        ";".join,
        " | ".join,
        lambda tags: f'"{", ".join(tags)}"',
        lambda tags: f'"{tags}"',
        lambda tags: '"' + as_list(tags).replace('"', '""') + '"',
        lambda tags: f'"[{", ".join(tags)}]"',
        lambda tags: "".join(f"{tag};" for tag in tags[::-1]),
    ],
)
def test_a_list_in_one_cell(spell):
    data = read("labels", map(spell, SETS))
    assert (data.task, sets_of(data)) == ("multilabel", SETS)


@pytest.mark.parametrize("marks", ["10", ("TRUE", "FALSE"), ("1.0", "0.0"), ("x", "")])
def test_a_column_for_each_label(marks):
    data = read(",".join(NAMES), [",".join(marks[name not in tags] for name in NAMES) for tags in SETS])
    assert (data.task, sets_of(data)) == ("multilabel", SETS)


def test_what_could_be_classes_needs_the_flag():
    assert read("label", ['"tabby, tabby cat"', '"pug, pug-dog"', "beagle"]).task == "multiclass"
    assert read("label", ['"1,5"', "1", "5", '"2,5"', "2"]).task == "multiclass"
    cells = ["clear primary", "cloudy", "clear water", "primary", "primary water"]
    with pytest.warns(ElasticWarning, match="add --task multilabel"):
        assert read("tags", cells).task == "multiclass"
    assert sets_of(read("tags", cells, task="multilabel")) == [cell.split() for cell in cells]
    assert sets_of(read("label", ["leaf miner", "rust"], task="multilabel")) == [["leaf miner"], ["rust"]]
    assert sets_of(read("crack", "101", task="multilabel")) == [["crack"], [], ["crack"]]
    assert sets_of(read("a,b,c", ["1,1,1", "0,1,0"], task="multilabel", label="a,c")) == [["a", "c"], []]


def test_an_image_may_have_a_row_for_each_label_and_a_missing_cell_is_no_zero():
    Path("t.csv").write_text(f"path,label\n{put('a.png')},x\na.png,y\n{put('b.png')},y\n")
    assert sets_of(as_given("t.csv", columns=Columns(task="multilabel"))) == [
        ["x", "y"],
        ["y"],
    ]
    with pytest.warns(ElasticWarning, match="Left out 1 image"):
        assert sets_of(read("a,b", ["1,1", "NA,1", "0,0"], task="multilabel")) == [["a", "b"], []]


def test_any_names_survive_the_one_spelling_of_a_list():
    rng = np.random.default_rng(0)
    for _ in range(300):
        tags = sorted(
            {"a" + "".join(rng.choice(list(",;|'\"[]\\ é猫"), 4)) + "z" for _ in range(rng.integers(4))}
        )
        assert tags_in([as_list(tags)]) == {as_list(tags): tags}


@pytest.mark.parametrize(
    "cells",
    [
        ["0.5", "-2", "1234.25"],
        ["0,5", "-2", "1234,25"],
        [".5", "\u22122.0", "1234.25"],
        ["0,5", "-2", "1234.25"],
        ["5e-1", "-2.", "1.23425E+03"],
        ["0.5 kg", "-2kg", "1234.25 KG"],
        ["0.5 m²", "-2 m²", "1234.25 m²"],
    ],
)
def test_numbers_as_people_type_them(cells):
    assert [numbers_in(cells)[cell] for cell in cells] == [0.5, -2, 1234.25]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "7"], "decimals or thousands"),
        (["700 g", "1.870 g"], "decimals or thousands"),
        (["0,5", "1.234,25"], "no mark between thousands"),
        ([".5", "1,234.25"], "no mark between thousands"),
        (["5e-1", "1 234.25"], "no mark between thousands"),
        (["0.5 kg", "1'234.25 kg"], "no mark between thousands"),
        (["$0.50", "-$2"], "no currency"),
        (["0.5 day", "2 days"], "different units"),
        (["50%", "0.4"], "different units"),
        (["1 kg", "500 g"], "different units"),
        (["1", "mild"], "'mild' is not one"),
        (["1", "2-3"], "'2-3' is not one"),
        (["1", "2 3"], "'2 3' is not one"),
        (["1", "1e99"], "'1e99' is not one"),
    ],
)
def test_doubtful_numbers_are_refused(cells, message):
    with pytest.raises(ElasticError, match=message):
        numbers_in(cells)


def test_a_numeric_column_is_found_and_split_in_proportion():
    values = np.random.default_rng(0).normal(size=100).round(3)
    cells = [f"{number},{value},site {number % 3}" for number, value in enumerate(values)]
    data = read("id,weight,place", cells, task="regression")
    assert data.class_names == ["weight"]
    assert data.train.labels[:, 0].tolist() == [values[int(Path(name).stem)] for name in data.train.names]
    assert 10 <= len(sources.load("t.csv", None, 8, columns=Columns(task="regression")).test) <= 20
    with pytest.warns(ElasticWarning, match="add --task regression"):
        sources.load("t.csv", None, 8, columns=Columns(label="weight"))


def test_mixed_separators_columns_of_names_and_a_table_with_no_label():
    assert sets_of(read("labels", ['"a, b"', "b;c", '"a\nc"'], task="multilabel")) == [
        ["a", "b"],
        ["b", "c"],
        ["a", "c"],
    ]
    assert sets_of(read("labels", ['"spot, dark;rust"', "rust"], task="multilabel")) == [
        ["rust", "spot, dark"],
        ["rust"],
    ]
    assert sets_of(read("one,two", ["a,b", "b,", "c,NA"], label="one,two")) == [["a", "b"], ["b"], ["c"]]
    assert sets_of(read("labels", ["", ""], task="multilabel")) == [[], []]
    assert read("mass", ["1.25 kg", "0", "2.125 kg"], task="regression").class_names == ["mass (kg)"]
