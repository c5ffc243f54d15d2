"""Decides where environments live, and calls them wherever that is."""

import contextlib
import itertools
from typing import Any

import numpy as np

from qcade.envs.batched import BatchedGroup, can_batch
from qcade.envs.group import Group, Plan, Report
from qcade.envs.source import Env
from qcade.envs.watchdog import Watchdog
from qcade.errors import RunError, notes
from qcade.machine import usable_cores
from qcade.processes import CannotTravel, Worker, WorkerLost, pack
from qcade.state import Array, State

MOST_WAITING_WORKERS = 16


def can_travel(plan: Plan) -> bool:
    if plan.source.is_instance:
        return False
    try:
        pack(plan)
    except CannotTravel:
        return False
    return True


def default_workers(plan: Plan) -> int | None:
    """None where only timing the environment can tell."""
    if plan.spec.family != "other":
        return usable_cores()
    return None


class _HostedGroup:
    """A Group inside a worker, which answers every call with its rows too."""

    def __init__(self, plan: Plan, slots: range) -> None:
        self.rows = plan.spec.blank_rows(len(slots))
        self.group = Group(plan, slots, self.rows)
        self.close = self.group.close

    def call(self, method: str, *args: Any) -> tuple[Any, bytes]:
        return getattr(self.group, method)(*args), self.rows.tobytes()


class _RemoteGroup:
    """This process's end of a Group in a worker."""

    def __init__(self, plan: Plan, slots: range, rows: Array) -> None:
        self.slots, self.bytes = slots, rows[slots.start : slots.stop].view(np.uint8)
        self.worker, self.hung = Worker(_HostedGroup, plan, slots), False
        # The worker times each step itself. This catches a hang that Python cannot interrupt.
        patience = plan.timeout_seconds and plan.timeout_seconds * (len(slots) + 1) + 2
        self.watchdog = Watchdog(patience, self._kill)

    def _kill(self) -> None:
        self.hung = True
        self.worker.kill()

    def send(self, method: str, *args: Any) -> None:
        self.worker.send("call", method, *args)

    def receive(self, timed: bool = True) -> Any:
        self.worker.wait_until_built()
        with self.watchdog if timed else contextlib.nullcontext():
            answer, rows = self.worker.receive()
        self.bytes[:] = np.frombuffer(rows, np.uint8)
        return answer

    def cause(self, error: WorkerLost) -> str:
        return "its process hung past env_timeout_seconds." if self.hung else str(error)

    def close(self) -> None:
        self.watchdog.close()
        self.worker.stop()


class Pool:
    """The same calls on one group in this process, or on several in workers."""

    def __init__(
        self, plan: Plan, rows: Array, workers: int, first: Env | None = None, batch: bool = False
    ) -> None:
        self.plan, self.rows = plan, rows
        self.local: Group | BatchedGroup | None = None
        self.remote: list[_RemoteGroup] = []
        self.pending: tuple[list[int], dict[int, int]] = ([], {})
        count = len(rows)
        batch = batch and can_batch(plan)
        if not batch and not (workers and can_travel(plan)):
            if workers and not plan.source.is_instance:
                notes.warning("The environment cannot be sent to a worker, so it stays here.")
            self.local = Group(plan, range(count), rows, first)
            return
        if first is not None:
            first.close()
        if batch:
            self.local = BatchedGroup(plan, rows)
            return
        workers = min(workers, count)
        edges = [count * number // workers for number in range(workers + 1)]
        self.remote = [_RemoteGroup(plan, range(*pair), rows) for pair in itertools.pairwise(edges)]

    def send(self, actions: list[int], seeds: dict[int, int]) -> None:
        self.pending = actions, seeds
        for number, group in enumerate(self.remote):
            if not group.worker.alive:
                group = self.remote[number] = _RemoteGroup(self.plan, group.slots, self.rows)
            group.send("step", actions, seeds)

    def receive(self) -> Report:
        if self.local:
            return self.local.step(*self.pending)
        report = Report()
        for group in self.remote:
            try:
                part = group.receive()
            except WorkerLost as error:
                group.close()
                slots = group.slots
                self.rows[slots.start : slots.stop] = self.plan.spec.blank_rows(len(slots))
                part = Report(failures=dict.fromkeys(slots, group.cause(error)))
            report.infos |= part.infos
            report.failures |= part.failures
            report.warnings |= part.warnings
        return report

    def _ask_all(self, method: str, *args: Any) -> dict[_RemoteGroup, Any]:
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
