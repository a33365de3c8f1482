"""One pass fits the model's own last layer, and elastic training behind a cache then tries to beat it.

The stages, in `head` and `rounds`, do the work and add to the state. Whatever depends on the clock or the
profile is asked of `decide`, which records its answers. Some answers take work to find, such as how many
views fit into the time. A resumed or repeated run starts from the top too: it gets the same answers, and
finds in the state and in the cache what has been done.
"""

from elastic_keras.graph.head import install
from elastic_keras.kernels import bfloat16
from elastic_keras.recipes.in_place import head
from elastic_keras.recipes.in_place.decisions import Decisions
from elastic_keras.recipes.in_place.job import Job
from elastic_keras.recipes.in_place.rounds import RoundPlan, Rounds
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.state import State


def train(problem: Problem, state: State, sets_deadline: bool = True) -> float:
    """Returns the time that full training would take. As a rung of the ladder, it is given its deadline."""
    job = Job(problem)
    decide = Decisions(job, state, is_a_rung=not sets_deadline)
    if sets_deadline:
        decide.set_deadline()
    with bfloat16.turned(decide.in_bfloat16()):
        features = decide.as_far_as_time_allows(job.passes.first)
        split = job.split(features.seen)
        state.head = state.head or head.fit(job, state, features, split)
        install(state.head, job.layer)

        reason = decide.reason_to_stop_at_the_head(features, split)
        if not reason:
            rounds = Rounds(job, state, features, split)
            state.put_back(job.anatomy.tensors)
            while not reason:
                reason = _one_round(decide, rounds)

        job.session.clock.enter("head fit")
        if decide.refit():
            install(head.refit(job, state.head, features), job.layer)
        if sets_deadline and not job.session.choices.follow_first_release:
            head.calibrate(job, state, split)
        job.describe(state, split, reason)
    return job.yardstick


def _one_round(decide: Decisions, rounds: Rounds) -> str | None:
    """Returns the reason to stop, if there is one."""
    number = rounds.next_number
    if isinstance(planned := decide.round(number, rounds), str):
        return planned
    plan = RoundPlan(**planned)
    rounds.open(plan)
    if not rounds.fill(decide.views(number, plan, rounds), decide.cache_in_litert, decide.mirrors(rounds)):
        return "there was no time or no room for another round"
    costs, rates = decide.pricing.behind(plan.cut), decide.rates(number, plan, rounds)
    rounds.train(plan, costs, rates, keep=lambda score: decide.kept(number, score))
    return None
