"""Several environments stepped one after another, in this process or inside a worker."""

import contextlib
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qcade import user_code
from qcade.envs.snapshot import restore_snapshot, take_snapshot
from qcade.envs.source import Env, Source
from qcade.envs.watchdog import Hung, Watchdog, interrupter
from qcade.envs.writer import Bounds, Misbehaved, RowWriter
from qcade.errors import RunError
from qcade.spec import Spec
from qcade.state import Array, State, pack

IDLE = -1


@dataclass(frozen=True)
class Plan:
    """All that a group needs to build its environments."""

    source: Source
    spec: Spec
    log_info: tuple[str, ...] = ()
    timeout_seconds: float = 0.0
    restore_steps: int = 0
    first_slot: int = 0  # evaluation's slots follow training's, so that ports never clash
    step_cap: int | None = None  # where the runner cuts an episode


@dataclass
class Report:
    """What happened in a step besides the rows, by slot."""

    infos: dict[int, dict[str, Any]] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    warnings: dict[int, str] = field(default_factory=dict)


@dataclass
class _Episode:
    """Enough to play an open episode again, and to tell whether it went the same way."""

    seed: int
    actions: list[int] | None  # None once it is too long to replay
    checksum: int = 0


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, bool | int | float) else str(value)


class Group:
    def __init__(self, plan: Plan, slots: range, rows: Array, first: Env | None = None) -> None:
        self.plan, self.slots, self.rows = plan, slots, rows
        self.writer = RowWriter(plan.spec, rows)
        self.bytes = rows.view(np.uint8).reshape(len(rows), -1)
        self.episodes: list[_Episode | None] = [None] * len(slots)
        self.watchdog = Watchdog(plan.timeout_seconds, interrupter())
        self.envs: list[Env | None] = [first, *[None] * (len(slots) - 1)]
        try:
            space = self._env(0).observation_space
            for index in range(len(slots)):
                self._env(index)
        except BaseException:
            self.close()
            raise
        bounds = [Bounds(part, part.pick(space)) for part in plan.spec.fields]
        self.bounds = [check for check in bounds if check.needed]

    def _env(self, index: int) -> Env:
        env = self.envs[index]
        if env is None:
            env = self.envs[index] = self.plan.source.make(self.plan.first_slot + self.slots[index])
        return env

    def _reset(self, index: int, seed: int) -> None:
        self.writer.reset(index, self._env(index).reset(seed=seed))
        checksum = zlib.crc32(self.bytes[index])
        self.episodes[index] = _Episode(seed, [] if self.plan.restore_steps else None, checksum)

    def _step(self, index: int, action: int) -> dict[str, Any] | None:
        """Returns the `info` of a step that ends an episode."""
        result = self._env(index).step(self.plan.spec.actions.value(action))
        info = self.writer.step(index, action, result)
        columns = self.writer.columns
        ended = columns["last"][index] or columns["age"][index] == self.plan.step_cap
        episode = self.episodes[index]
        if episode and episode.actions is not None:
            episode.actions.append(action)
            episode.checksum = zlib.crc32(self.bytes[index], episode.checksum)
            if len(episode.actions) > self.plan.restore_steps:
                episode.actions = None
        return info if ended else None

    def step(self, actions: list[int], seeds: dict[int, int]) -> Report:
        """Reset the slots in `seeds`, and step the others that are not IDLE."""
        report = Report()
        for index, slot in enumerate(self.slots):
            try:
                with self.watchdog:
                    if slot in seeds:
                        self._reset(index, seeds[slot])
                    elif actions[slot] != IDLE and (info := self._step(index, actions[slot])):
                        keys = [key for key in self.plan.log_info if key in info]
                        report.infos[slot] = {key: _plain(info[key]) for key in keys}
            except (Misbehaved, RunError) as error:
                report.failures[slot] = str(error)
            except (Exception, Hung, SystemExit) as error:
                what = "it hung" if isinstance(error, Hung) else "it raised an error"
                report.failures[slot] = f"{what}.\n{user_code.user_traceback(error)}"
        for bounds in self.bounds:
            for index, message, fatal in bounds.problems(self.writer.columns[bounds.field.key]):
                (report.failures if fatal else report.warnings).setdefault(
                    self.slots[index], message
                )
        for slot in report.failures:
            self._discard(slot - self.slots.start)
        return report

    def _discard(self, index: int) -> None:
        env, self.envs[index], self.episodes[index] = self.envs[index], None, None
        self.rows[index] = self.plan.spec.blank_rows(1)[0]
        if env is not None and not self.plan.source.is_instance:
            with contextlib.suppress(Exception, Hung), self.watchdog:
                env.close()

    def state_dict(self) -> list[State | None]:
        return [self._slot_state(index) for index in range(len(self.slots))]

    def _slot_state(self, index: int) -> State | None:
        env, episode = self.envs[index], self.episodes[index]
        if env is None or episode is None:
            return None
        try:
            with self.watchdog:
                snapshot = take_snapshot(env)
            pack(snapshot, {})
            fault = None
        except (Exception, Hung) as error:
            snapshot, fault = None, f"{type(error).__name__}: {error}"
        actions = None if snapshot or episode.actions is None else np.array(episode.actions, "i2")
        return {**vars(episode), "actions": actions, "snapshot": snapshot, "fault": fault}

    def load_state_dict(self, states: list[State | None], rows: Array) -> dict[int, str]:
        """Returns the slots that could not be restored, each with the reason."""
        lost = {}
        for index, slot in enumerate(self.slots):
            try:
                reason = self._restore(index, states[slot], bool(rows["last"][slot]))
            except (Exception, Hung) as error:
                reason = f"restoring it raised {type(error).__name__}: {error}"
                self._discard(index)
            if reason:
                lost[slot] = reason
            self.rows[index] = rows[slot]
        return lost

    def _restore(self, index: int, state: State | None, ended: bool) -> str | None:
        if state is None or (ended and not state["snapshot"]):
            return None if ended else "it had failed"
        actions = state["actions"]
        if not state["snapshot"] and (actions is None or len(actions) > self.plan.restore_steps):
            return "its episode is longer than restore_steps"
        with self.watchdog:
            self._reset(index, state["seed"])
        if state["snapshot"]:
            restore_snapshot(self._env(index), state["snapshot"])
            self.episodes[index] = _Episode(state["seed"], None)
            return None
        for action in actions.tolist():
            if self.rows["last"][index]:
                break
            with self.watchdog:
                self._step(index, action)
        episode = self.episodes[index]
        same = episode is not None and episode.checksum == state["checksum"]
        return None if same else "the same seed and actions gave other observations"

    def close(self) -> None:
        for index in range(len(self.slots)):
            self._discard(index)
        self.watchdog.close()
