"""What a page shows of a model's scores on labelled images, and the page of an evaluation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from elastic_keras.records.evaluation import Evaluation
from elastic_keras.records.result import Result
from elastic_keras.records.scores import ClassScore
from elastic_keras.reports import facts, score_plots, tables, verdict
from elastic_keras.reports.inspection import Inspection
from elastic_keras.reports.pages import drawn, write_page
from elastic_keras.reports.verdict import Verdict
from elastic_keras.reports.weakness import worst_first
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

_LARGEST_TABLE = 40  # classes


@dataclass(frozen=True)
class ScoresView:
    """For scores.html. A plot is a data address, or None where there is nothing to draw."""

    matrix: list[list[int]]
    worst_first: list[tuple[int, ClassScore]]
    outputs: tables.Table
    heatmap: str | None
    reliability: str | None
    curves: str | None
    points: str | None
    inspection: Inspection | None
    trade_off: str | None

    @classmethod
    def of(cls, result: Result | Evaluation) -> "ScoresView":
        card = result.test
        counts = np.zeros((len(card.classes), len(card.classes)), int)
        for label, predicted, count in card.confusion:
            counts[label, predicted] = count
        ranked = [*card.labels, *card.objects]
        is_large = len(counts) > _LARGEST_TABLE
        [title, *_] = TASKS[result.task].titles(result.class_names)
        inspection = Inspection.of(result)
        traded = inspection and inspection.with_both
        return cls(
            matrix=[] if is_large else counts.tolist(),
            worst_first=worst_first(card.classes),
            outputs=tables.outputs(card),
            heatmap=drawn(score_plots.confusion, counts) if is_large else None,
            reliability=drawn(score_plots.reliability, card.reliability) if card.reliability else None,
            curves=drawn(score_plots.precision_and_recall, ranked) if ranked else None,
            points=drawn(score_plots.values, card.points, title) if card.points else None,
            inspection=inspection,
            trade_off=drawn(score_plots.trade_off, *traded, result.thresholds) if traded else None,
        )


@dataclass(frozen=True)
class Column:
    """One model's share of a page."""

    name: str
    result: Result | Evaluation
    verdict: Verdict
    facts: facts.Facts
    scores: ScoresView

    @property
    def task(self) -> Task:
        return TASKS[self.result.task]


def write_evaluation_page(model: str, dataset: str, evaluation: Evaluation, path: Path) -> None:
    column = Column(
        name=model,
        result=evaluation,
        verdict=verdict.of_evaluation(evaluation),
        facts=facts.of_evaluation(evaluation),
        scores=ScoresView.of(evaluation),
    )
    write_page(path, "evaluation.html", title=f"{model} on {dataset}", runs=[column])
