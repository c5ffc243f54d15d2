"""Steps all the environments of a run or an evaluation, and owns their resets and scores."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qcade.envs.group import Group
from qcade.envs.plan import IDLE, Plan, Report
from qcade.envs.pool import Pool, default_workers, timed_workers, why_it_stays
from qcade.envs.vector import RowQueue
from qcade.envs.wrappers import Env
from qcade.envs.writer import HUGE, TOO_LARGE
from qcade.errors import RunError, UsageError, WarnOnce, notes, suggestion
from qcade.state import Array, State, derived_seed

TIMED_TICKS = 5
LOG_INFO_PATIENCE = 50  # episodes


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
    cut: list[int]  # the slots whose episodes broke off, with or without a failure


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
        workers = default_workers(plan, count) if workers is None else workers
        self.pool = Pool(plan, self.rows, workers or 0, first, training)
        movable = workers is None and count > 1 and isinstance(self.pool.local, Group)
        self.timings: list[tuple[float, float]] | None = [] if movable else None
        self.warn_once = WarnOnce()
        self.outlier: str | None = None  # a value so large that it may make learning diverge
        self.training, self.ended = training, 0
        self.unseen_keys = list(plan.log_info) if training else []
        self.info_keys: list[str] = []
        self.queue: RowQueue | None = None
        # The newest step's own rows. They differ from `rows` where a vector has already reset.
        self.stepped_rows = self.rows
        self.start(0)

    def start(self, seed: int, episodes: int | None = None, history: int = 0) -> None:
        """Begin afresh. With `episodes`, each slot plays its fixed share and then rests.

        `history` promises that each action follows from that many rows, and from nothing else.
        """
        self.seed, self.limit, self.history = seed, episodes, history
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
        self.pool.send(commands, seeds, self.history)

    def receive(self) -> Tick:
        started = (time.perf_counter(), time.thread_time()) if self.timings is not None else None
        report, rows, stepping = self.pool.receive(), self.rows, self.stepping
        if self.limit is not None:
            resting = ~stepping
            resting[self.resetting] = False
            rows["last"] |= resting
        if cut := [*report.failures, *report.cut]:
            stepping[cut], self.queue = False, None
            if self.limit is not None:
                self.numbers[report.cut] -= self.count  # an evaluation still owes those episodes
        for slot, reward in report.skipped.items():
            self.returns[slot] += reward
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
        self.stepped_rows = rows
        if report.restarted is not None and self.training:
            self.stepped_rows, rows[ended] = rows.copy(), report.restarted[ended]
            self.numbers[ended] += self.count
            self.returns[ended] = 0
        warning = self._note(report, episodes) if episodes or report.warnings else None
        if started and not report.failures:
            self._move_if_slow(time.perf_counter() - started[0], time.thread_time() - started[1])
        return Tick(int(np.count_nonzero(stepping)), episodes, report.failures, warning, cut)

    def for_replay(self, memory: Any) -> Iterator[tuple[Array, Any]]:
        """This tick's rows, with the tensor of recurrent states that enter them, if there is one.

        That is one batch, unless a vector environment resets in the step that ends an episode.
        """
        final = None if self.stepped_rows is self.rows else self.stepped_rows
        if final is None and self.queue is None:
            yield self.rows, memory
            return
        states = None if memory is None else memory.cpu().numpy()
        queue = self.queue = self.queue or RowQueue(self.plan.spec.blank_rows(self.count), states)
        if final is not None:
            queue.add(final, ended := final["last"].nonzero()[0], states)
            queue.pad(ended)
        queue.add(self.rows, np.arange(self.count), states)
        for rows, states in queue.ready():
            yield rows, None if states is None else memory.new_tensor(states)

    def _note(self, report: Report, episodes: list[Episode]) -> str | None:
        """Says what only the runner can notice, and gives a warning that is left for the caller."""
        self.ended, self.info_keys = self.ended + len(episodes), report.info_keys or self.info_keys
        for episode in episodes:
            self.unseen_keys = [key for key in self.unseen_keys if key not in episode.info]
            if abs(sum(episode.returns)) > HUGE:
                self.outlier = f"an episode's return is {sum(episode.returns):g}, {TOO_LARGE}"
        if self.ended >= LOG_INFO_PATIENCE:
            self._warn_of_unseen_keys()
        warnings = list(report.warnings.values())
        self.outlier = next((text for text in warnings if TOO_LARGE in text), self.outlier)
        if self.outlier and self.training:
            self.warn_once("outlier", f"In the environment, {self.outlier}")
        return next((text for text in warnings if TOO_LARGE not in text), None)

    def _warn_of_unseen_keys(self) -> None:
        for key in self.unseen_keys if self.ended else ():
            hint = suggestion(key, self.info_keys) or f" It has {self.info_keys or 'no keys'}."
            notes.warning(
                f"log_info names {key}, which was not in info at the end of any of the first "
                f"{self.ended:,} episodes.{hint}"
            )
        self.unseen_keys = []

    def _move_if_slow(self, seconds: float, busy_seconds: float) -> None:
        """Times the first real steps, so that no environment is stepped just to be measured."""
        assert self.timings is not None
        self.timings.append((seconds / self.count, busy_seconds / self.count))
        if len(self.timings) < TIMED_TICKS:
            return
        step, busy = (statistics.median(column) for column in zip(*self.timings, strict=True))
        self.timings = None
        workers = timed_workers(self.plan, self.rows, step, busy, self.training)
        if not workers or why_it_stays(self.plan):
            return
        slow = f"A step takes {step * 1e3:.2f} ms"
        notes.info(f"{slow}, so the environments move to workers.")
        states, rows = self.pool.state_dict(), self.rows.copy()
        try:
            lost = self._move(workers, states, rows)
            obstacle = None
            if variable := self.pool.changed_variable():
                obstacle = f"they would not see the value that {variable} has here"
        except (UsageError, RunError) as error:
            lost, obstacle = {}, str(error).strip().rpartition("\n")[2]
        if obstacle or (lost and self.plan.restore_steps):
            lost = self._move(0, states, rows)
            if lost and not obstacle:  # it repeats nowhere, so the workers were not to blame
                lost = self._move(workers, states, rows)
            else:
                reason = obstacle or "the game goes otherwise there"
                notes.warning(f"{slow}, but workers cannot take over ({reason}), so it stays here.")
        self._abandon(lost, rows)

    def _move(self, workers: int, states: list[State | None], rows: Array) -> dict[int, str]:
        self.pool.close()
        self.pool = Pool(self.plan, self.rows, workers)
        self.pool.wait_until_built()
        return self.pool.load_state_dict(states, rows)

    def _abandon(self, lost: dict[int, str], rows: Array) -> None:
        """Take `rows` as the newest, ending the episodes in `lost` as if truncated."""
        self.rows[:] = rows
        self.rows["last"][list(lost)] = True
        if self.limit is not None:
            self.numbers[list(lost)] -= self.count  # an evaluation still owes those episodes

    def state_dict(self) -> State:
        slots = self.pool.state_dict()
        if fault := next((slot["fault"] for slot in slots if slot and slot.get("fault")), None):
            self.warn_once(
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
        self._warn_of_unseen_keys()
        self.pool.close()
