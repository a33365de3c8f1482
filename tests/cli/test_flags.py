"""Flags come from the settings' fields."""

import subprocess
import sys
from dataclasses import dataclass, fields
from pathlib import Path

import pytest

from elastic_keras.cli import flags
from elastic_keras.common.declared import count_up_to, setting
from elastic_keras.errors import ElasticError
from elastic_keras.runs.settings import Settings

ROOT = Path(__file__).parents[2]


def parsed(kind, words, original=False):
    parser = flags.Parser()
    flags.add_training(parser, original)
    return kind.from_flags(vars(parser.parse_args(words.split())))


def test_a_new_field_gets_its_flag_its_help_and_its_check(monkeypatch, capsys):
    @dataclass(frozen=True)
    class More(Settings):
        lenses: int = setting(1, group="optics", check=count_up_to(3), help="in front of the sensor")

    monkeypatch.setattr(flags, "Settings", More)
    assert parsed(More, "--dataset d").lenses == 1
    assert parsed(More, "--dataset d --lenses 3").lenses == 3
    with pytest.raises(ElasticError, match="lenses must be at most 3"):
        parsed(More, "--dataset d --lenses 4")
    with pytest.raises(SystemExit):
        parsed(More, "--help")
    assert "in front of the sensor" in capsys.readouterr().out.split("optics:")[1]


def test_flags_left_out_give_the_fields_defaults():
    assert parsed(Settings, "--dataset d --model resnet50") == Settings(dataset="d")
    assert parsed(Settings, "--dataset d --recipe paper") == Settings(dataset="d", recipe="paper")
    left_to_the_run = Settings(dataset="d", model="mobilenetv3_large", auto_model=True, auto_size=True)
    assert parsed(Settings, "--dataset d") == left_to_the_run


def test_text_becomes_the_fields_type_and_unit():
    words = """--dataset-name=d --budget 1h30m --memory_limit 2GiB --energy_budget 900J --max_latency 20ms
        --rho 1 --seed 7 --save_model --save_txt no --resume --input_size auto --label_column 2
        --model resnet50"""
    expected = Settings(
        dataset="d",
        budget=5400.0,
        memory_limit=2.0**31,
        energy_budget=0.25,
        max_latency=0.02,
        rho=1.0,
        seed=7,
        save_model=True,
        resume=True,
        auto_size=True,
        label_column="2",
    )
    found = parsed(Settings, words)
    assert found == expected
    assert all(type(getattr(found, f.name)) is type(getattr(expected, f.name)) for f in fields(Settings))


@pytest.mark.parametrize(("script", "other"), [("train.py", "main.py"), ("main.py", "train.py")])
def test_help_names_the_other_script_and_loads_nothing_heavy(script, other):
    command = [sys.executable, "-X", "importtime", ROOT / script, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert other in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported and not imported & {"numpy", "tensorflow", "matplotlib", "PIL"}
