"""Tables of labels as people type and save them."""

import random
from pathlib import Path

import pytest
from helpers import listed, put
from listings import as_given

from elastic_keras import ElasticError, ElasticWarning
from elastic_keras.data import sources
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.names import as_cell, labels_in

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
PETS = ["cat", "dog"] * 6
CLEAN = {("train", f"{number:03}.png", label) for number, label in enumerate(PETS)}


def write(header, line, encoding="utf-8"):
    """`line` gives the text of a row from its number and its class."""
    for number in range(len(PETS)):
        put(f"{number:03}.png")
    Path("l.csv").write_text("\n".join([header, *map(line, range(len(PETS)), PETS)]) + "\n", encoding)
    return "l.csv"


@pytest.mark.parametrize(
    ("header", "line"),
    [
        (",id,kind", lambda i, c: f"{i},{i:03},{c}"),
        ("id,kind", lambda i, c: f"{i},{c}"),
        ("", lambda i, c: f"{i:03}.png {c}"),
        ("path,label,", lambda i, c: f"{i:03}.png,{c},{'check this' * (i == 3)}"),
        ("path,label", lambda i, c: f"{i:03}.png,{c}{',' * (i % 3)}"),
        ("path,label,note", lambda i, c: f'{i:03}.png,{c},"two,\nlines"'),
        ("path,label", lambda i, c: f"{i:03}.png,{c}" + ["", " ", "\u00a0", "\u200b"][i // 3]),
        ("path,number,kind,camera", lambda i, c: f"{i:03}.png,{i % 2},{c},A"),
        ("path,category,label", lambda i, c: f"{i:03}.png,{i % 3},{c}"),
        ("path,cat,dog,bird", lambda i, c: f"{i:03}.png,{c == 'cat'},{float(c == 'dog')},0"),
        (
            "path,owner,cat,dog",
            lambda i, c: f"{i:03}.png,{'abc'[i % 3]},{'x' * (c == 'cat')},{'x' * (c == 'dog')}",
        ),
        ("path,cat,dog\n-,-,-", lambda i, c: f"{i:03}.png,{c == 'cat':e},{c == 'dog':e}"),
        ("id,kind,is_valid\ngone,cat,False", lambda i, c: f"{i:03},{c},False"),
        ("path,label,usage", lambda i, c: f"{i:03}.png,{c},indoors"),
    ],
)
def test_a_table_gives_what_its_clean_twin_gives(header, line):
    assert listed(write(header, line)) == CLEAN


def test_spaces_inside_a_label_do_not_make_another_class():
    write("path,label", lambda i, c: f"{i:03}.png,big" + [" ", "  ", "\u00a0"][i % 3] + c)
    assert listed("l.csv") == {(split, name, f"big {label}") for split, name, label in CLEAN}


def test_one_column_per_class_may_have_a_class_called_train():
    write(
        "path,bus,car,train", lambda i, _: f"{i:03}.png," + ",".join(str(int(i % 3 == c)) for c in range(3))
    )
    assert listed("l.csv") == {("train", f"{i:03}.png", ["bus", "car", "train"][i % 3]) for i in range(12)}


@pytest.mark.parametrize(
    ("title", "cells", "held"),
    [
        ("is_valid", ["False", "True"], "validation"),
        ("Usage", ["Training", "PublicTest"], "test"),
        ("isTrain", ["1", "0"], "test"),
        ("test", ["", "yes"], "test"),
        ("whatever", ["train", "dev"], "validation"),
    ],
)
def test_a_split_column_is_used_and_named(title, cells, held):
    write(f"name,kind,{title}", lambda i, c: f"{i:03}.png,{c},{cells[i >= 8]}")
    assert listed("l.csv") == {(held if name >= "008" else split, name, c) for split, name, c in CLEAN}
    [note] = as_given("l.csv").train.ledger.notes
    assert note == f"l.csv: paths from 'name'; labels from 'kind'; splits from '{title}'."


def test_one_odd_cell_does_not_hide_a_split_column():
    write("path,label,usage", lambda i, c: f"{i:03}.png,{c},{'tset' if i == 3 else 'train'}")
    with pytest.raises(ElasticError, match=r"Line 5 .* 'tset'"):
        listed("l.csv")


def test_flags_override_the_columns():
    write("mask,photo,label,kind,set,owner", lambda i, c: f"000.png,{i:03}.png,{i % 3},{c},A,{i // 2}")
    data = sources.load("l.csv", None, 8, columns=Columns("2", "KIND", "none", "owner"))
    assert data.class_names == ["cat", "dog"] and data.train.ledger.groups["005.png"] == "2"
    with pytest.raises(ElasticError, match=r"no column 'knd'.*--label_column.*'kind'"):
        sources.load("l.csv", None, 8, columns=Columns(label="knd", split="none"))


@pytest.mark.parametrize(
    "spellings", [["{}", "{}.0", "{}\u00a0"], ["{}.0", "{:.18e}", "{:.0E}"], ['"{},00"', "{}", " {}"]]
)
def test_a_number_is_one_class_however_it_is_spelled_and_gaps_are_counted(spellings):
    gaps = ["#N/A", "", "NaN", "?"]
    write("path,label", lambda i, _: f"{i:03}.png," + (gaps[i] if i < 4 else spellings[i % 3].format(i % 2)))
    with pytest.warns(ElasticWarning, match=r"Left out 4 image\(s\) without a label"):
        assert listed("l.csv") == {("train", f"{i:03}.png", str(i % 2)) for i in range(4, 12)}


@pytest.mark.parametrize("header", ["path,label", "path,label,note", ""])
@pytest.mark.parametrize("row", [0, 4, 10])
@pytest.mark.parametrize(
    ("text", "cause"), [('{}.png,"cat', "quote"), ('"{}.png,cat', "quote"), ("{}.png,cat, big", "comma")]
)
def test_a_broken_line_is_refused_by_its_number(header, row, text, cause):
    spare = "," * ("note" in header)
    write(header, lambda i, c: (text.format(f"{i:03}") if i == row else f"{i:03}.png,{c}") + spare)
    with pytest.raises(ElasticError, match=rf"Line {row + 2} of l.csv.*{cause}"):
        listed("l.csv")


def test_a_quote_that_a_later_line_closes_is_refused_too():
    write("path,label", lambda i, c: f'{i:03}.png,"{c}' + '"' * (i != 4))
    with pytest.raises(ElasticError, match=r"Line 6 of l.csv opens a quote"):
        listed("l.csv")


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", "кошка собака"),
        ("cp932", "猫 犬"),
        ("gbk", "猫 狗"),
        ("cp1250", "żółw pies"),
        ("cp949", "고양이 개"),
    ],
)
def test_another_code_page_is_refused(encoding, names):
    write("path,label", lambda i, _: f"{i:03}.png,{names.split()[i % 2]}", encoding)
    with pytest.raises(ElasticError, match="(?i)save it as UTF-8"):
        listed("l.csv")


def test_an_image_with_several_classes_or_several_files_is_refused():
    write("path,cat,dog", lambda i, c: f"{i:03}.png,{int(c == 'cat' or i == 5)},{int(c == 'dog')}")
    with pytest.raises(ElasticError, match=r"Line 7 .* several classes: cat, dog"):
        listed("l.csv")
    put("003.bmp")
    with pytest.raises(ElasticError, match=r"'003' on line 5 .* could be 003"):
        listed(write("id,label", lambda i, c: f"{i:03},{c}"))


def test_any_label_comes_back_from_its_cell_and_is_no_formula():
    rng = random.Random(0)
    for _ in range(2000):
        labels = {
            "".join(rng.choices(["'", "=", "-", "@", "?", "1", ".0", "NA", "a"], k=rng.randint(1, 4)))
            for _ in range(4)
        }
        cells = {as_cell(label): label for label in labels}
        assert labels_in(cells) == cells
        assert all(cell[0] not in "=-@" or cell[1:].isdigit() for cell in cells)


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "My Photos").mkdir()
    rows = [(f"été {i}, a;b.png", ["café", "dog, big"][i % 2]) for i in range(12)]
    for name, _ in rows:
        put(tmp_path / "My Photos" / name)
    return rows


def test_a_csv_file_reads_the_same_however_a_spreadsheet_saves_it(rows):
    rng = random.Random(0)
    for _ in range(150):
        separator, end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
        folder = rng.choice(
            ["My Photos/", "./My Photos/", "my photos\\", "C:\\Users\\me\\My Photos\\", "/old/My Photos/"]
        )
        table = [[folder + name, label, str(number)] for number, (name, label) in enumerate(rows)]
        table = rng.choice([[], [["File", "Label", "Row"]], [["image", "animal", "id"]]]) + table
        columns = rng.choice([[0, 1], [1, 0], [2, 0, 1]])
        lines = [separator.join(f'"{row[c]}"' for c in columns) for row in table]
        lines.insert(rng.randrange(len(lines)), rng.choice(["", separator]))
        lines = rng.choice([[], [f"sep={separator}"], [f"Our photos{separator}", ""]]) + lines
        Path("labels.csv").write_bytes(
            end.join(lines).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
        )
        assert listed("labels.csv") == {("train", *row) for row in rows}, lines


def test_a_csv_file_with_splits_gaps_and_its_images_elsewhere(rows):
    splits = ["train"] * 8 + ["Test"] * 4
    lines = [f'"{name}",{split},"{label}"' for (name, label), split in zip(rows, splits, strict=True)]
    Path("labels.csv").write_text("\n".join([*lines, "gone.png,train,café", "Total,13,"]), "utf-8")
    assert listed("labels.csv", "My Photos") == {
        (s.lower(), *row) for s, row in zip(splits, rows, strict=True)
    }
    assert listed("labels.csv") == listed("labels.csv", "My Photos")
    Path("My Photos").rename(".elsewhere")
    with pytest.raises(ElasticError, match=r"not there, such as 'été 0.*--data_dir"):
        listed("labels.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a CSV file"),
        ("file,split\n{0},train\n{1},test", "candidates: none"),
        ("name,age\nx,3", "not a CSV file"),
        ("file,kind,colour\n{0},cat,red\n{1},cat,red", "candidates: 'kind', 'colour'"),
        ("file,label,split\n{0},cat,later", "the split 'later'"),
    ],
)
def test_an_unclear_csv_file_is_refused(rows, text, message):
    Path("labels.csv").write_text(text.format(*(f'"My Photos/{name}"' for name, _ in rows)), "utf-8")
    with pytest.raises(ElasticError, match=message):
        listed("labels.csv")
