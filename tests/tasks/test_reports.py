"""What a report says first, and which files a page may replace."""

import os
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
import pytest

from elastic_keras import cli
from elastic_keras.cli.summary import summarise
from elastic_keras.errors import ElasticError
from elastic_keras.records.evaluation import Evaluation
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Chosen
from elastic_keras.records.update import Update
from elastic_keras.reports import places, verdict
from elastic_keras.reports.run_page import write_report
from elastic_keras.reports.scores_page import write_evaluation_page
from elastic_keras.runs.results import Run
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.intervals import wilson
from elastic_keras.tasks.multiclass.confusion import from_confusion

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUN = FIXTURES / "run_v5"
FAULTS = from_confusion([(0, 0, 130), (0, 1, 20), (1, 0, 24), (1, 1, 26)], ["ok", "fault"])


def result_with(**fields):
    blank = {"chosen": Chosen(), "doubted": [], "validation_examples": 0, "class_names": ["ok", "fault"]}
    return msgspec.structs.replace(Run.open(RUN).result, **{**blank, **fields})


def estimating(share, count, test):
    interval = wilson(share, count)
    return result_with(test=test, estimated_accuracy=share, estimated_accuracy_interval=interval)


def test_the_report_opens_with_the_score_the_worst_class_and_what_to_do():
    page = write_report(Path(), estimating(0.79, 1000, FAULTS)).read_text("utf-8").replace("&#39;", "'")
    top = page[: page.index("<table")]
    assert "right class for 78.0% of new images" in top and "from 71.8% to 83.2%" in top
    assert "'fault': the model misses 48% of it (24 of 50), most often by taking it for 'ok'" in top
    assert "Add photos of 'fault'" in top and "chance" not in top


@pytest.mark.parametrize(("estimate", "expected"), [(0.89, "78.0%"), (0.66, "66.0%")])
def test_scores_that_disagree_are_headed_by_the_lower(estimate, expected, capsys):
    result = estimating(estimate, 1000, FAULTS)
    found = verdict.of_run(result)
    assert expected in found.answer and "more than chance explains" in found.findings[0]
    summarise(Run(RUN, result))
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert expected in first and "more than chance explains" in second


def test_the_greater_error_is_the_worse_and_a_balanced_estimate_meets_its_like():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(200, 1))
    card = TASKS["regression"].scorecard(truth + 0.1 * rng.normal(size=truth.shape), truth, ["mass"])
    scores = {"mean_absolute_error": 0.3}
    number = result_with(task="regression", class_names=["mass"], test=card, estimated_scores=scores)
    assert "mass is off by 0.3 on average" in verdict.of_run(number).answer

    balanced = msgspec.structs.replace(estimating(0.69, 1000, FAULTS), chosen=Chosen(balanced=True))
    assert verdict.disagreement(balanced) is None and verdict.disagreement(estimating(0.69, 1000, FAULTS))


def test_chance_is_seldom_called_a_disagreement():
    rng = np.random.default_rng(0)
    result = result_with()
    alarms = Counter()
    for _ in range(1000):
        right = int(rng.binomial(100, 0.85))
        result.test = from_confusion([(0, 0, right), (0, 1, 100 - right)], ["ok", "fault"])
        result.estimated_accuracy = rng.binomial(500, 0.85) / 500
        result.estimated_accuracy_interval = wilson(result.estimated_accuracy, 500)
        alarms[verdict.disagreement(result) is not None] += 1
    assert 20 < alarms[True] < 80


def test_a_validation_score_is_printed_and_stands_in_for_a_missing_test(capsys):
    result = result_with(
        test=Scorecard(), validation_examples=40, validation_accuracy=0.9, validation_accuracy_interval=None
    )
    summarise(Run(RUN, result))
    assert "Validation     accuracy 90.0%, on 40 validation images" in capsys.readouterr().out
    assert "90.0%" in verdict.of_run(result).answer


def test_an_update_says_what_its_parent_got_on_the_same_images(capsys):
    update = Update(
        parent="p", new_examples=9, classes=[], compared_examples=200, test_before=0.862, test_after=0.78
    )
    result = result_with(test=FAULTS, update=update)
    summarise(Run(RUN, result))
    words = "same 200 test images, the model had accuracy 86.2% before the update, and has 78.0% now"
    assert words in capsys.readouterr().out and words in write_report(Path(), result).read_text("utf-8")


def test_an_evaluation_of_nothing_new_says_so():
    evaluation = Evaluation(task="multiclass", class_names=["a", "b"], split="all", seen_examples=7)
    write_evaluation_page("run", "photos", evaluation, Path("page.html"))
    page = Path("page.html").read_text("utf-8")
    assert "has not been measured" in page and "has met 7 of the images" in page


def test_only_our_own_unchanged_pages_are_replaced():
    result = result_with(test=FAULTS)
    ours = write_report(Path(), result).read_text("utf-8")
    earlier = (FIXTURES / "page_v1.html").read_text("utf-8")
    for page in (ours, ours.replace("\n", "\r\n"), earlier):
        Path("page.html").write_bytes(page.encode())
        assert places.chosen_place("page.html", places.REPORT) == Path("page.html")
    annotated = ours.replace("<h1>", "<p>Notes for Monday</p><h1>")
    for content in (b"", b"mine", b"<!doctype html>\n<html>\xff", annotated.encode(), ours[:-30].encode()):
        Path("page.html").write_bytes(content)
        with pytest.raises(ElasticError, match="Choose another --out"):
            places.chosen_place("page.html", places.REPORT)


def test_a_report_goes_beside_whatever_has_its_name(capsys):
    Path("report.html").write_text("mine")
    Path("report-2.html").mkdir()
    os.symlink("absent", "report-3.html")
    for _ in range(2):
        cli.main(["report", str(RUN), "--out", "."])
    out, error = capsys.readouterr()
    assert out.count("Saved report-4.html") == 2 and "report.html is not a page of ours" in error
    assert Path("report.html").read_text() == "mine" and not Path("report-5.html").exists()
