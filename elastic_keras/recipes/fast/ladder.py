"""The fast recipe climbs a ladder, and stops when its time ends or a rung gains nothing.

A rung's head takes the place of the one in the state only if a paired test favours it. Whatever depends on
the clock or the profile is asked of `decide`, which records its answers. A resumed or repeated run starts
from the top too: it gets the same answers, and finds in the result the rungs that are already climbed.
"""

from elastic_keras.recipes.fast import rungs
from elastic_keras.recipes.fast.decisions import NO_MISTAKES, ONE_PASS_ONLY, Decisions
from elastic_keras.recipes.fast.one_pass import OnePass
from elastic_keras.recipes.in_place import recipe as in_place
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.state import State


def train(problem: Problem, state: State) -> float:
    """Returns the time that full training would take."""
    decide = Decisions(problem, state)
    decide.set_deadline()
    first = OnePass(problem, decide, "one pass")
    rungs.one_pass(first, state)

    if not rungs.keeps_own_head(first, state):
        reason = decide.reason_to_stop() or _climb(first, state)
        if reason in (ONE_PASS_ONLY, NO_MISTAKES) and problem.options.augment == "mirror":
            rungs.more_views(first, state, turns=1)
    elif problem.options.has_ceiling:
        first.close()
        return in_place.train(problem, state)
    else:
        reason = "the model's own head is better than one fitted to these images alone"

    rungs.describe(first, state, reason)
    return decide.yardstick()


def _climb(first: OnePass, state: State) -> str:
    """Returns the reason to stop."""
    rungs.more_views(first, state)
    first.close()
    return first.decide.reason_against_rounds() or rungs.rounds(first.problem, first.decide, state)
