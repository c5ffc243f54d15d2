"""A Group in a worker, as the process that learns sees it."""

import contextlib
import json
import zlib
from typing import Any

import numpy as np

from qcade import user_code
from qcade.cluster import RayWorker
from qcade.envs.group import Group
from qcade.envs.plan import IDLE, Plan, Report
from qcade.envs.watchdog import Watchdog
from qcade.errors import notes
from qcade.processes import Worker, WorkerLost
from qcade.state import Array, State, pack

MOST_MOVES = 2  # of one group in one step; after that, the environment itself is what dies


def module_variables() -> dict[str, int]:
    """A checksum of each plain variable in the user's modules and their classes. A worker imports
    those afresh, so it misses whatever a script has changed in them."""
    variables = {}
    for module in user_code.own_modules().values():
        own = {name: x for name, x in vars(module).items() if not name.startswith("__")}
        for name, kind in list(own.items()):
            if isinstance(kind, type) and kind.__module__ == module.__name__:
                own |= {f"{name}.{key}": x for key, x in vars(kind).items() if key[:2] != "__"}
        for name, value in own.items():
            arrays: dict[str, Array] = {}
            with contextlib.suppress(TypeError, RecursionError):
                value = sorted(value) if isinstance(value, set) else value
                checksum = zlib.crc32(json.dumps(pack(value, arrays)).encode())
                for array in arrays.values():
                    checksum = zlib.crc32(array.tobytes(), checksum)
                variables[f"{name} in {module.__file__}"] = checksum
    return variables


class _HostedGroup:
    """A Group inside a worker, which answers every call with its rows too."""

    def __init__(self, plan: Plan, slots: range) -> None:
        self.rows = plan.spec.blank_rows(len(slots))
        self.group = Group(plan, slots, self.rows)
        self.group.shares_process = False
        self.close, self.module_variables = self.group.close, module_variables

    def call(self, method: str, *args: Any) -> tuple[Any, bytes]:
        answer = getattr(self.group, method)(*args)
        if method == "step" and not any(vars(answer).values()):
            answer = None  # the usual report, which would cost more to send than the rows
        return answer, self.rows.tobytes()


class RemoteGroup:
    worker_class = Worker

    def __init__(self, plan: Plan, slots: range, rows: Array) -> None:
        self.plan, self.slots, self.rows = plan, slots, rows
        self.bytes = rows[slots.start : slots.stop].view(np.uint8).data
        self.worker, self.hung = self.worker_class(_HostedGroup, plan, slots), False
        # The worker times each step itself. This catches a hang that Python cannot interrupt.
        patience = plan.timeout_seconds and plan.timeout_seconds * (len(slots) + 1) + 2
        self.watchdog = Watchdog(patience, self._kill)

    def _kill(self) -> None:
        self.hung = True
        self.worker.kill()

    def send(self, method: str, *args: Any) -> None:
        self.worker.send_values("call", method, *args)

    def receive(self, timed: bool = True) -> Any:
        self.worker.wait_until_built()
        with self.watchdog if timed else contextlib.nullcontext():
            answer, rows = self.worker.receive()
        self.bytes[:] = rows
        return answer

    def cause(self, error: WorkerLost) -> str:
        return "its process hung past env_timeout_seconds." if self.hung else str(error)

    def close(self) -> None:
        self.watchdog.close()
        self.worker.stop()


class ClusterGroup(RemoteGroup):
    """Keeps here what restores each open episode, so that a lost node costs only time."""

    worker_class = RayWorker

    def __init__(self, plan: Plan, slots: range, rows: Array) -> None:
        super().__init__(plan, slots, rows)
        self.states: list[Any] = [None] * len(rows)  # as Group.state_dict gives them, by slot
        self.request: tuple[Any, ...] = ()
        self.cut: set[int] = set()  # slots whose episodes could not be restored

    def send(self, method: str, *args: Any) -> None:
        if method == "step" and self.cut:
            actions = [IDLE if slot in self.cut else x for slot, x in enumerate(args[0])]
            args = (actions, *args[1:])
        self.request = (method, *args)
        super().send(method, *args)

    def receive(self, timed: bool = True) -> Any:
        rows = self.bytes.tobytes()
        for moves in range(MOST_MOVES + 1):
            try:
                if moves:
                    self._move(rows)
                answer = super().receive(timed)
                break
            except WorkerLost:
                if self.hung or moves == MOST_MOVES:
                    raise
        method, *args = self.request
        if method == "step":
            answer = Report() if self.cut and not answer else answer
            self._record_step(args[0], args[1], answer)
        else:
            self._record_states(answer if method == "state_dict" else self._own(args[0]))
        return answer

    def _own(self, by_slot: Any) -> Any:
        return by_slot[self.slots.start : self.slots.stop]

    def _move(self, own_rows: bytes) -> None:
        """Restores the episodes in a new actor, and asks it what the lost one never answered."""
        self.worker.stop(0)
        self.worker = self.worker_class(_HostedGroup, self.plan, self.slots)
        self.bytes[:] = own_rows
        super().send("load_state_dict", self.states, self.rows)
        lost = super().receive(timed=False)
        self.cut |= lost.keys()
        outcome = "were restored on another"
        if lost:
            outcome = f"start fresh episodes on another ({next(iter(lost.values()))})"
        last = self.slots.stop - 1
        notes.warning(
            f"A Ray worker was lost. Environments {self.slots.start} to {last} {outcome}."
        )
        self.send(*self.request)

    def _record_states(self, states: list[State | None]) -> None:
        for slot, state in zip(self.slots, states, strict=True):
            actions = state and state["actions"]
            actions = None if actions is None else list(map(int, actions))
            self.states[slot] = state and {**state, "actions": actions, "since": []}

    def _record_step(
        self, actions: list[int], seeds: dict[int, int], report: Report | None
    ) -> None:
        size = self.rows.itemsize
        for index, slot in enumerate(self.slots):
            state, row = self.states[slot], self.bytes[index * size : (index + 1) * size]
            if slot in seeds:
                self.states[slot] = {
                    "seed": seeds[slot],
                    "actions": [],
                    "checksum": zlib.crc32(row),
                    "snapshot": None,
                }
            elif report and slot in self.cut:
                report.cut.append(slot)
            elif state and actions[slot] != IDLE:
                taken = state["since" if state["snapshot"] else "actions"]
                if taken is None or len(taken) >= self.plan.restore_steps:
                    state.update(snapshot=None, actions=None)
                else:
                    taken.append(actions[slot])
                    state["checksum"] = zlib.crc32(row, state["checksum"])
            if report and slot in report.failures:
                self.states[slot] = None
        self.cut.clear()
