"""One network's turn at the examples. A run has one, and another for each upgrade that it tries."""

from functools import cached_property

import numpy as np

from elastic_keras.data.splits import judging_order
from elastic_keras.features.extractor import Extractor
from elastic_keras.heads import streaming
from elastic_keras.heads.head import Head
from elastic_keras.recipes.budget import Budget
from elastic_keras.recipes.one_pass import OnePass
from elastic_keras.recipes.problem import HELD_OUT, Problem
from elastic_keras.recipes.progress import Progress, Timing
from elastic_keras.records.plan import PassPlan


class Stage:
    """`name` is that of its rung."""

    def __init__(self, name: str, problem: Problem, plan: PassPlan, progress: Progress) -> None:
        self.name = name
        self.problem = problem
        self.plan = plan
        self.timing = progress.timings.setdefault(name, Timing())
        self.budget = Budget(problem, progress, plan, self.timing)

    @cached_property
    def extractor(self) -> Extractor:
        """With the depths that a limit on latency allows."""
        extractor = self.problem.extractor()
        if latency := self.budget.latency():
            extractor.keep_first(latency.depths)
        return extractor

    @cached_property
    def one_pass(self) -> OnePass:
        """Examples that have trained the backbone come last, since they cannot be scored."""
        problem = self.problem
        problem.session.clock.enter("one pass")
        order = judging_order(problem.train, problem.options.seed, HELD_OUT, problem.task.is_balanced)
        turn = np.zeros(len(order))
        stored = problem.stored
        if stored:
            is_many = stored.projection or len(order) * (1 + len(stored.views)) > streaming.MOST_ROWS
            turn[list(problem.must_score) if is_many else []] = -1
            turn[np.flatnonzero(stored.trained_backbone)] = 1
        order = order[np.argsort(turn[order], kind="stable")]
        judged = int((turn < 1).sum())
        return OnePass(problem, self.budget, self.extractor, order, judged, self.plan, self.name)

    def head(self) -> Head:
        """From the whole pass. Its features stay, for views and rounds."""
        clock = self.problem.session.clock
        start = clock()
        head = self.one_pass.head()
        self.one_pass.close("features")
        # A trial, or a run that was interrupted, may have read some of the examples already.
        self.timing.seconds = max(clock() - start, len(self.problem.train) * self.timing.pace)
        return head

    def close(self) -> None:
        if "one_pass" in vars(self):
            self.one_pass.close()
            self.extractor.rest()
