"""From a solved problem to a run, for the command `train` and for `adapt`."""

from dataclasses import dataclass

from elastic_keras.data import survey
from elastic_keras.data.examples import Dataset
from elastic_keras.device import memory
from elastic_keras.features.classifier import Classifier
from elastic_keras.recipes.places.method import method_of
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.progress import Progress
from elastic_keras.records.scores import Scorecard
from elastic_keras.runs import scoring
from elastic_keras.runs.head_file import HeadFile
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.results import Run
from elastic_keras.runs.saving import Outcome
from elastic_keras.runs.settings import Settings


@dataclass(frozen=True)
class Trained:
    """A problem that has been solved, with the `data` that it was made from."""

    problem: Problem
    data: Dataset
    classifier: Classifier
    progress: Progress

    def warn_of_data(self) -> None:
        """Some of this shows only once every image has been read."""
        if self.problem.network.outline.takes_images:
            survey.warn_of_near_duplicates(self.data)
        self.data.train.ledger.warn_of_skipped()

    def outcome(self, settings: Settings, test: Scorecard, parent: Run | None) -> Outcome:
        problem = self.problem
        memory.release()
        return Outcome(
            settings=settings,
            data=self.data,
            classifier=self.classifier,
            head=PlacesFile(problem.learnt)
            if problem.learnt
            else HeadFile.of(self.progress.head, problem.task),
            training=self.progress.training,
            conditions=problem.network.conditions(settings.yardstick_batch_size),
            tensor_names=[tensor.name for tensor in problem.network.outline.tensors],
            test=test,
            doubts=self._doubts(),
            parent=parent,
            plan=problem.session.plan,
        )

    def _doubts(self) -> scoring.Doubts:
        held_out = self.progress.most_held_out
        if held_out is None:
            return scoring.Doubts()
        task = self.problem.task
        learnt = self.problem.learnt
        return scoring.doubted(
            self.data.class_names,
            task,
            self.progress.training.thresholds,
            self.data.train.subset(held_out.examples),
            held_out.logits,
            method_of(task).set_aside(learnt.statistics) if learnt else (),
        )
