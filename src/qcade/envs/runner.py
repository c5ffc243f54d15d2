"""Steps all the environments of a run or an evaluation, and owns their resets and scores."""

import statistics
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qcade.envs.group import IDLE, Group, Plan
from qcade.envs.pool import MOST_WAITING_WORKERS, Pool, can_travel, default_workers
from qcade.envs.source import Env
from qcade.errors import notes
from qcade.machine import usable_cores
from qcade.state import Array, State, derived_seed

SLOW_STEP_SECONDS = 1e-3
TIMED_TICKS = 5


@dataclass(frozen=True)
class Episode:
    number: int  # slot + slots * how many came before it there; it decides the seed
    length: int
    returns: tuple[float, ...]  # raw, one for each game
    clipped: tuple[float, ...] = ()
    capped: bool = False
    info: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tick:
    steps: int
    episodes: list[Episode]
    failures: dict[int, str]
    warning: str | None


class Runner:
    """`rows` always holds each slot's newest row, at a fixed address."""

    def __init__(
        self,
        plan: Plan,
        count: int,
        workers: int | None = None,
        first: Env | None = None,
        training: bool = False,
    ) -> None:
        """`first` is an environment already built for slot 0."""
        self.plan, self.count = plan, count
        self.rows = plan.spec.blank_rows(count)
        workers = default_workers(plan) if workers is None else workers
        self.pool = Pool(plan, self.rows, workers or 0, first, batch=training)
        movable = workers is None and count > 1 and isinstance(self.pool.local, Group)
        self.timings: list[tuple[float, float]] | None = [] if movable else None
        self.said: set[str] = set()
        self.start(0)

    def start(self, seed: int, episodes: int | None = None) -> None:
        """Begin afresh. With `episodes`, each slot plays its fixed share and then rests."""
        self.seed, self.limit = seed, episodes
        self.rows["last"] = True
        self.numbers = np.arange(self.count) - self.count
        self.returns = np.zeros((self.count, len(self.plan.spec.parts)))
        self.clipped = np.zeros_like(self.returns)

    @property
    def starting(self) -> bool:
        """Whether the next step also waits for workers to build their environments."""
        return any(group.worker.starting for group in self.pool.remote)

    def send(self, actions: Array) -> None:
        """Workers start stepping now. A slot whose row is `last` resets and ignores its action."""
        self.stepping = ~self.rows["last"]
        if self.plan.spec.players == 2:
            self.movers = self.rows["player"].copy()
        commands, seeds = actions.tolist(), {}
        for slot in self.rows["last"].nonzero()[0].tolist():
            commands[slot] = IDLE
            number = int(self.numbers[slot]) + self.count
            if self.limit is None or number < self.limit:
                self.numbers[slot] = number
                self.returns[slot] = self.clipped[slot] = 0
                seeds[slot] = derived_seed(self.seed, "episode", number)
        self.resetting = list(seeds)
        self.pool.send(commands, seeds)

    def receive(self) -> Tick:
        started = (time.perf_counter(), time.thread_time()) if self.timings is not None else None
        report, rows, stepping = self.pool.receive(), self.rows, self.stepping
        if self.limit is not None:
            resting = ~stepping
            resting[self.resetting] = False
            rows["last"] |= resting
        if report.failures:
            stepping[list(report.failures)] = False
        if self.plan.spec.players == 2:  # a game's return is that of player 0
            self.returns += np.where(self.movers[:, None] == 1, -rows["reward"], rows["reward"])
        else:
            self.returns += rows["reward"]
        arcade = self.plan.spec.family != "other"
        if arcade:
            self.clipped += rows["reward"].clip(-1, 1)
        ended = rows["last"] & stepping
        capped = None
        if self.plan.step_cap:
            capped = stepping & ~rows["terminal"] & (rows["age"] >= self.plan.step_cap)
            rows["last"] |= capped
            ended |= capped
        episodes = [
            Episode(
                int(self.numbers[slot]),
                int(rows["age"][slot]),
                tuple(self.returns[slot].tolist()),
                tuple(self.clipped[slot].tolist()) if arcade else (),
                capped is not None and bool(capped[slot]),
                report.infos.get(slot, {}),
            )
            for slot in ended.nonzero()[0].tolist()
        ]
        if started and not report.failures:
            self._move_if_slow(time.perf_counter() - started[0], time.thread_time() - started[1])
        warning = next(iter(report.warnings.values()), None)
        return Tick(int(np.count_nonzero(stepping)), episodes, report.failures, warning)

    def _move_if_slow(self, seconds: float, busy_seconds: float) -> None:
        """Times the first real steps, so that no environment is stepped just to be measured."""
        assert self.timings is not None
        self.timings.append((seconds / self.count, busy_seconds / self.count))
        if len(self.timings) < TIMED_TICKS:
            return
        step, busy = (statistics.median(column) for column in zip(*self.timings, strict=True))
        self.timings = None
        if step < SLOW_STEP_SECONDS or not can_travel(self.plan):
            return
        # Environments that mostly wait, on a socket or a clock, need no core of their own.
        workers = MOST_WAITING_WORKERS if busy < step / 4 else usable_cores()
        notes.info(f"A step takes {step * 1e3:.1f} ms, so the environments move to workers.")
        states, rows = self.pool.state_dict(), self.rows.copy()
        self.pool.close()
        self.pool = Pool(self.plan, self.rows, workers)
        self._abandon(self.pool.load_state_dict(states, rows), rows)

    def _abandon(self, lost: dict[int, str], rows: Array) -> None:
        """Take `rows` as the newest, ending the episodes in `lost` as if truncated."""
        self.rows[:] = rows
        self.rows["last"][list(lost)] = True
        if self.limit is not None:
            self.numbers[list(lost)] -= self.count  # an evaluation still owes those episodes

    def say_once(self, topic: str, message: str) -> None:
        if topic not in self.said:
            self.said.add(topic)
            notes.warning(message)

    def state_dict(self) -> State:
        slots = self.pool.state_dict()
        if fault := next((slot["fault"] for slot in slots if slot and slot.get("fault")), None):
            self.say_once(
                "state",
                f"The environment's state_dict is not used ({fault}). Return only arrays, "
                "numbers, text, lists and dicts from it.",
            )
        return {
            "rows": self.rows.view(np.uint8).copy(),
            "numbers": self.numbers.copy(),
            "returns": self.returns.copy(),
            "clipped": self.clipped.copy(),
            "slots": slots,
        }

    def load_state_dict(self, state: State) -> None:
        if (state["numbers"] < 0).all():
            return  # saved before its first reset
        rows = state["rows"].view(self.rows.dtype)
        self.numbers[:], self.returns[:] = state["numbers"], state["returns"]
        self.clipped[:] = state["clipped"]
        lost = self.pool.load_state_dict(state["slots"], rows)
        self._abandon(lost, rows)
        if lost:
            notes.warning(
                f"{len(lost)} of {self.count} environments cannot be restored exactly "
                f"({next(iter(lost.values()))}), so they start fresh episodes. All else is kept."
            )

    def close(self) -> None:
        self.pool.close()
