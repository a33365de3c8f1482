import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import anatomy_of, convnet, made_up_profile
from msgspec.structs import replace

from elastic_keras.records.training import Chosen
from elastic_keras.reports import figures as frames
from elastic_keras.runs.results import Run, read_result, write_result
from reproduction import conduct, figures

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCRIPTS = Path(__file__).parents[2] / "run_scripts"
NAMES = {
    "15ad": ["15_a", "15_d"],
    "15": [f"15_{letter}" for letter in "abcdef"],
    "16": [f"16_{letter}" for letter in "abcd"],
    "17ac": ["17_ac"],
    "19": ["19_accuracy", "19_time"],
}


@pytest.fixture
def trained(monkeypatch):
    """Stands in for training with a stored result, and lists the runs that were asked for."""
    runs, stored = [], read_result(FIXTURES / "run_v1")

    def isolated(function, subject, root=None):
        if root is None:
            return [(60.0, made_up_profile(anatomy_of(convnet())))] * len(subject)
        runs.append(subject)
        settings = {**stored["settings"], "train_type": subject.train_type, "model": subject.model}
        write_result(
            root / "logs" / subject.run_name, {**stored, "settings": settings, "rho_requested": subject.rho}
        )

    monkeypatch.setattr(conduct, "_isolated", isolated)
    return runs


@pytest.mark.parametrize("ego", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_each_experiment_draws_the_originals_files(trained, name, ego):
    conduct.main([name, "--out", ".", *["--ego"] * ego])
    expected = {f"Figure_{n}{'_ego' * ego}.{suffix}" for n in NAMES[name] for suffix in ("pdf", "png")}
    assert {path.name for path in Path("figures").iterdir()} == expected
    assert ({run.train_type for run in trained} == {"elastic_training"}) == ego
    assert (
        f'conduct {name}{" --ego" * ego} "$@"' in (SCRIPTS / f"run_figure{name}{'_ego' * ego}.sh").read_text()
    )


def test_finished_runs_are_skipped_and_shared_unless_the_settings_differ(trained, capsys):
    conduct.main(["15ad", "--out", "."])
    assert "Estimate: 4m00s for 4 of 4" in capsys.readouterr().out
    conduct.main(["views", "--out", "."])
    assert len(trained) == 4 + 2 and Path("figures/Tensor_timings.pdf").exists()
    conduct.main(["15ad", "--ego", "--out", ".", "--input_size", "64"])
    assert len(trained) == 7


def test_flags_replace_the_data_and_the_scale_but_not_what_is_varied(trained):
    conduct.main(["19", "--out", ".", "--dataset", "digits", "--num_epochs", "2", "--model", "vit"])
    assert {run.dataset for run in trained} == {"digits"} and len(trained) == 12
    assert [(run.model, run.train_type) for run in trained if run.num_epochs != 2] == [
        ("mobilenetv2", "full_training")
    ]
    assert {run.rho for run in trained} == {0.4, None}


def test_a_scaled_down_figure_says_so_and_a_full_one_does_not():
    run = Run.open(FIXTURES / "run_v1")
    assert "32 px" in figures.departures(run, "caltech_birds2011", False)
    full = {
        "dataset": "stanford_dogs",
        "max_per_class": None,
        "model": "resnet50",
        "weights": "keras",
        "input_size": 224,
    }
    result = replace(run.result, settings=full, chosen=Chosen(num_epochs=12, batch_size=4))
    assert not figures.departures(Run(run.folder, result), "stanford_dogs", False)


@pytest.mark.parametrize(
    ("asked", "achieved", "is_far"),
    [(0.5, 0.9, True), (0.5, 0.2, True), (0.5, 0.44, False), (None, 1.0, False)],
)
def test_only_a_rho_that_is_far_from_the_one_asked_for_is_named(asked, achieved, is_far):
    run = Run.open(FIXTURES / "run_v1")
    result = replace(run.result, rho_requested=asked, rho_achieved=achieved)
    assert (f"{achieved:.2f} for" in figures.missed_rhos([Run(run.folder, result)])) == is_far


def test_a_missed_rho_is_written_on_the_figure(trained, monkeypatch):
    captions = []
    save = frames.save

    def saving(figure, stem, note):
        path = save(figure, stem, note)
        captions.append(" ".join(figure.get_supxlabel().split()))
        return path

    monkeypatch.setattr(frames, "save", saving)
    conduct.main(["19", "--ego", "--out", "."])
    assert len(captions) == 2
    for caption in captions:
        assert "The achieved rho is far from the one asked for: 2.45 for " in caption
        assert "rho 0.4 on vgg16" in caption


def test_a_script_works_from_any_folder_and_stops_on_an_error():
    command = [SCRIPTS / "run_figure16.sh", "--dataset", "./absent", "--out", "."]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "PYTHON": sys.executable}
    )
    assert done.returncode == 1 and "no folder './absent'" in done.stderr and "Traceback" not in done.stderr
    assert not Path("figures").exists()
