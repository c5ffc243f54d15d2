"""Decides where environments live, and calls them wherever that is."""

import itertools
from typing import Any

from qcade.envs.group import Group
from qcade.envs.plan import Plan, Report
from qcade.envs.remote import ClusterGroup, RemoteGroup, module_variables
from qcade.envs.vector import BatchedGroup, VectorGroup, can_batch
from qcade.envs.wrappers import Env
from qcade.errors import RunError, UsageError, notes
from qcade.machine import usable_cores
from qcade.processes import CannotTravel, WorkerLost, pack
from qcade.state import Array, State

SLOW_STEP_SECONDS = 1e-3
SLOW_TICK_SECONDS = 1.5e-3
HANDOVER_SECONDS = 2.5e-4  # a tick that is this long repays a worker's messages
MOST_WAITING_WORKERS = 16


def why_it_stays(plan: Plan) -> str | None:
    """Why the environment cannot be sent to a worker, if it cannot."""
    if plan.source.is_instance:
        return "it is an instance, not a class or a factory"
    if plan.spec.vector_size:
        return "it is a vector environment, which does its own work in parallel"
    try:
        pack(plan)
    except CannotTravel as error:
        return str(error)
    return None


def default_workers(plan: Plan, count: int) -> int | None:
    """None where only timing the environment can tell."""
    if plan.source.ray:
        return count
    return usable_cores() if plan.spec.family != "other" else None


def timed_workers(plan: Plan, rows: Array, step: float, busy: float, training: bool) -> int:
    """From the seconds that one environment's step takes, and those that it keeps a core busy."""
    if step >= SLOW_STEP_SECONDS:
        # Environments that mostly wait, on a socket or a clock, need no core of their own.
        return MOST_WAITING_WORKERS if busy < step / 4 else usable_cores()
    # Quicker ones gain only beside a learner, and not enough to be worth an open episode.
    if not training or rows["age"].max() > plan.restore_steps:
        return 0
    tick, spare = busy * len(rows), usable_cores() - 1
    if tick >= SLOW_TICK_SECONDS and plan.source.is_packaged:
        return spare
    # Another package may take seconds to import.
    return min(1, spare) if tick >= HANDOVER_SECONDS and plan.source.follows_its_seed else 0


class Pool:
    """The same calls on one group in this process, or on several in workers."""

    def __init__(
        self,
        plan: Plan,
        rows: Array,
        workers: int,
        first: Env | None = None,
        training: bool = False,
    ) -> None:
        self.plan, self.rows = plan, rows
        self.local: Group | BatchedGroup | VectorGroup | None = None
        self.remote: list[RemoteGroup] = []
        self.pending: tuple[list[int], dict[int, int], int] = ([], {}, 0)
        source, count = plan.source, len(rows)
        workers = count if source.isolated else min(workers, count)
        if training and can_batch(plan):
            if source.ray:
                notes.warning(f"{source.label} steps all its copies in one call, so it stays here.")
            if first is not None:
                first.close()
            self.local = BatchedGroup(plan, rows)
            return
        if workers and (reason := why_it_stays(plan)):
            problem = f"The environment cannot be sent to a worker ({reason})"
            if source.ray or source.isolated:
                remedy = "leave out --ray" if source.ray else "use --num-envs 1 --eval-episodes 0"
                raise UsageError(f"{problem}. Name its class as file.py:Name, or {remedy}.")
            if not source.is_instance:
                notes.warning(f"{problem}, so it stays here.")
            workers = 0
        if plan.spec.vector_size:
            self.local = VectorGroup(plan, rows, first, training)
        elif not workers:
            self.local = Group(plan, range(count), rows, first)
        else:
            if first is not None:
                first.close()
            kind = ClusterGroup if source.ray else RemoteGroup
            edges = [count * number // workers for number in range(workers + 1)]
            self.remote = [kind(plan, range(*pair), rows) for pair in itertools.pairwise(edges)]

    def wait_until_built(self) -> None:
        try:
            for group in self.remote:
                group.worker.wait_until_built()
        except (WorkerLost, CannotTravel) as error:
            raise RunError(f"A worker could not build the environment: {error}") from None

    def changed_variable(self) -> str | None:
        """A variable of the user's modules that the workers see with another value."""
        try:
            theirs = self.remote[0].worker.call("module_variables") if self.remote else {}
        except WorkerLost:
            return None  # the next step replaces that worker
        ours = module_variables() if theirs else {}
        return next(
            (name for name, value in theirs.items() if ours.get(name, value) != value), None
        )

    def send(self, actions: list[int], seeds: dict[int, int], history: int = 0) -> None:
        self.pending = actions, seeds, history
        for number, group in enumerate(self.remote):
            if not group.worker.alive:
                group = self.remote[number] = type(group)(self.plan, group.slots, self.rows)
            group.send("step", *self.pending)

    def receive(self) -> Report:
        if self.local:
            return self.local.step(*self.pending)
        report = Report()
        for group in self.remote:
            try:
                if news := group.receive():
                    report.add(news)
            except WorkerLost as error:
                group.close()
                report.failures |= dict.fromkeys(group.slots, group.cause(error))
        if gone := [*report.failures, *report.cut]:
            self.rows[gone] = self.plan.spec.blank_rows(len(gone))
        return report

    def _ask_all(self, method: str, *args: Any) -> dict[RemoteGroup, Any]:
        """The answer of each worker that is alive."""
        answers = {group: None for group in self.remote if group.worker.alive}
        for group in answers:
            group.send(method, *args)
        for group in answers:
            try:
                answers[group] = group.receive(timed=not args)
            except WorkerLost as error:
                cause = group.cause(error)
                raise RunError(f"An environment failed between steps: {cause}") from None
        return answers

    def state_dict(self) -> list[State | None]:
        if self.local:
            return self.local.state_dict()
        kept = self.rows.copy()  # a worker's answer brings its own rows, without our marks
        answers = self._ask_all("state_dict")
        self.rows[:] = kept
        return [
            state
            for group in self.remote
            for state in answers.get(group, [None] * len(group.slots))
        ]

    def load_state_dict(self, states: list[State | None], rows: Array) -> dict[int, str]:
        if self.local:
            return self.local.load_state_dict(states, rows)
        answers = self._ask_all("load_state_dict", states, rows).values()
        return {slot: reason for lost in answers for slot, reason in lost.items()}

    def close(self) -> None:
        if self.local:
            self.local.close()
        for group in self.remote:
            group.worker.hang_up()
        for group in self.remote:
            group.close()
