"""Decides where environments live, and calls them wherever that is."""

import itertools
from typing import Any

from qcade.envs.batched import BatchedGroup, can_batch
from qcade.envs.group import Group, Plan, Report
from qcade.envs.source import Env
from qcade.envs.workers import Worker, WorkerLost, packed
from qcade.errors import RunError, notes
from qcade.machine import usable_cores
from qcade.state import Array, State

MOST_WAITING_WORKERS = 16


def can_travel(plan: Plan) -> bool:
    if plan.source.is_instance:
        return False
    try:
        packed(plan)
    except Exception:
        return False
    return True


def default_workers(plan: Plan) -> int | None:
    """None where only timing the environment can tell."""
    if plan.spec.family != "other":
        return usable_cores()
    return None


class Pool:
    """The same calls on one group in this process, or on several in workers."""

    def __init__(
        self, plan: Plan, rows: Array, workers: int, first: Env | None = None, batch: bool = False
    ) -> None:
        self.plan, self.rows = plan, rows
        self.local: Group | BatchedGroup | None = None
        self.workers: list[Worker] = []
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
        self.workers = [self._start(range(*pair)) for pair in itertools.pairwise(edges)]

    def _start(self, slots: range) -> Worker:
        return Worker(self.plan, slots, self.rows[slots.start : slots.stop])

    def send(self, actions: list[int], seeds: dict[int, int]) -> None:
        self.pending = actions, seeds
        for number, worker in enumerate(self.workers):
            if worker.process.returncode is not None:
                worker = self.workers[number] = self._start(worker.slots)
            worker.request("step", actions, seeds)

    def receive(self) -> Report:
        if self.local:
            return self.local.step(*self.pending)
        report = Report()
        for worker in self.workers:
            try:
                part = worker.result()
            except WorkerLost as error:
                worker.close()
                slots = worker.slots
                self.rows[slots.start : slots.stop] = self.plan.spec.blank_rows(len(slots))
                part = Report(failures=dict.fromkeys(slots, str(error)))
            report.infos |= part.infos
            report.failures |= part.failures
            report.warnings |= part.warnings
        return report

    def _ask_all(self, method: str, *args: Any) -> list[Any]:
        """Each worker's answer, or None from one that has died."""
        alive = [worker.process.returncode is None for worker in self.workers]
        for worker in itertools.compress(self.workers, alive):
            worker.request(method, *args)
        try:
            return [
                worker.result(timed=not args) if running else None
                for worker, running in zip(self.workers, alive, strict=True)
            ]
        except WorkerLost as error:
            raise RunError(f"An environment failed between steps: {error}") from None

    def state_dict(self) -> list[State | None]:
        if self.local:
            return self.local.state_dict()
        kept = self.rows.copy()  # a worker's answer brings its own rows, without our marks
        answers = zip(self.workers, self._ask_all("state_dict"), strict=True)
        self.rows[:] = kept
        return [state for worker, part in answers for state in part or [None] * len(worker.slots)]

    def load_state_dict(self, states: list[State | None], rows: Array) -> dict[int, str]:
        if self.local:
            return self.local.load_state_dict(states, rows)
        answers = self._ask_all("load_state_dict", states, rows)
        return {slot: reason for lost in answers for slot, reason in lost.items()}

    def close(self) -> None:
        if self.local:
            self.local.close()
        for worker in self.workers:
            worker.hang_up()
        for worker in self.workers:
            worker.close()
