"""Several environments stepped one after another, in this process or inside a worker."""

import contextlib
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from qcade.envs.cycles import Cycle, shows_its_state
from qcade.envs.plan import IDLE, Plan, Report, ReusedEnvironment, failure
from qcade.envs.seeding import Randomness, callers_globals
from qcade.envs.snapshot import restore_snapshot, take_snapshot
from qcade.envs.source import Env
from qcade.envs.spaces import read_actions
from qcade.envs.watchdog import Hung, Watchdog, interrupter
from qcade.envs.wrappers import DuckTyped
from qcade.envs.writer import Bounds, Misbehaved, RowWriter, bounds_for
from qcade.errors import RunError, UsageError
from qcade.games.turns import TurnBased
from qcade.state import Array, State, pack


@dataclass
class _Episode:
    """Enough to play an open episode again, and to tell whether it went the same way."""

    seed: int
    actions: list[int] | None  # None once it is too long to replay
    checksum: int = 0


class Group:
    shares_process = True  # with the user's program, whose random numbers must not move

    def __init__(
        self,
        plan: Plan,
        slots: range,
        rows: Array,
        first: Env | None = None,
        keep_first: bool = False,
    ) -> None:
        """`first` is already built, for the first slot. With `keep_first` it is never closed."""
        self.plan, self.slots, self.rows = plan, slots, rows
        self.kept = first if keep_first else None
        self.writer = RowWriter(plan.spec, rows)
        self.bytes = rows.view(np.uint8).reshape(len(rows), -1)
        self.episodes: list[_Episode | None] = [None] * len(slots)
        self.watchdog = Watchdog(plan.timeout_seconds, interrupter())
        self.envs: list[Env | None] = [first, *[None] * (len(slots) - 1)]
        self.guarded = plan.source.reading > 1 and not plan.source.follows_its_seed
        self.randomness = [Randomness() if self.guarded else None for _ in slots]
        self.action_spaces: list[Any] = [None] * len(slots)
        self.bounds: list[Bounds] | None = None  # a reset may change the space, so they wait
        self.cycles: dict[int, Cycle] = {}
        self.shows_its_state: bool | None = None
        try:
            self._build_all()
        except BaseException:
            self.close()
            raise

    def _build_all(self) -> None:
        games: set[int] = set()
        for index in range(len(self.slots)):
            try:
                game = self.env(index).unwrapped
            except (UsageError, RunError) as error:
                raise UsageError(
                    f"One copy of {self.plan.source.label} was built, but another cannot be. If it "
                    "allows one in each process, add --isolate-envs. If it allows only a few, "
                    f"lower --num-envs, and for only one add --eval-episodes 0.\n{error}"
                ) from error
            game = game.game if isinstance(game, DuckTyped | TurnBased) else game
            if id(game) in games:
                self.envs[index] = None
                raise ReusedEnvironment(
                    "The factory returns the same environment every time, so its copies would "
                    "disturb each other. Build a new one inside it, or pass the environment itself."
                )
            games.add(id(game))

    def env(self, index: int) -> Env:
        env = self.envs[index]
        if env is None:
            env = self.envs[index] = self.plan.source.make(self.plan.first_slot + self.slots[index])
        return env

    def _check_actions(self, index: int, env: Env) -> None:
        if env.action_space is not self.action_spaces[index]:
            self.action_spaces[index] = env.action_space
            if read_actions(env).sizes != self.plan.spec.actions.sizes:
                raise Misbehaved(
                    f"its action space has changed to {env.action_space}. Keep one space with "
                    'every action, and mark the legal ones in info["action_mask"].'
                )

    def _reset(self, index: int, seed: int) -> None:
        env = self.env(index)
        if randomness := self.randomness[index]:
            with randomness:
                randomness.begin_episode(env, seed)
                result = env.reset(seed=seed)
            self._check_actions(index, env)
        else:
            result = env.reset(seed=seed)
        self.writer.reset(index, result)
        if self.bounds is None:
            self.bounds = bounds_for(self.plan.spec, env.observation_space)
        checksum = zlib.crc32(self.bytes[index])
        self.episodes[index] = _Episode(seed, [] if self.plan.restore_steps else None, checksum)

    def _step(self, index: int, action: int) -> dict[str, Any]:
        env, value = self.env(index), self.plan.spec.actions.value(action)
        if randomness := self.randomness[index]:
            self._check_actions(index, env)
            with randomness:
                result = env.step(value)
        else:
            result = env.step(value)
        info = self.writer.step(index, action, result)
        episode = self.episodes[index]
        if episode and episode.actions is not None:
            episode.actions.append(action)
            episode.checksum = zlib.crc32(self.bytes[index], episode.checksum)
            if len(episode.actions) > self.plan.restore_steps:
                episode.actions = None
        return info

    def _advance(self, index: int, action: int, report: Report) -> None:
        info, columns, slot = self._step(index, action), self.writer.columns, self.slots[index]
        if columns["last"][index] or columns["age"][index] == self.plan.step_cap:
            report.log(slot, info, self.plan.log_info)
        elif cycle := self.cycles.get(index):
            reward = cycle.skip_laps(self.rows[index : index + 1], self.plan.step_cap)
            if reward is not None:
                report.skipped[slot] = reward
                del self.cycles[index]

    def _look_for_cycles(self, index: int, history: int) -> None:
        self.cycles.pop(index, None)
        if history and self.shows_its_state is None:
            self.shows_its_state = shows_its_state(self.env(index))
        if history and self.shows_its_state:
            self.cycles[index] = Cycle(self.env(index), self.randomness[index], history)

    def _keeping_globals(self) -> contextlib.AbstractContextManager[None]:
        kept = self.guarded and self.shares_process
        return callers_globals() if kept else contextlib.nullcontext()

    def step(self, actions: list[int], seeds: dict[int, int], history: int = 0) -> Report:
        """Reset the slots in `seeds`, and step the others that are not IDLE.

        `history` promises that each action follows from that many rows, and from nothing else.
        """
        report = Report()
        with self._keeping_globals():
            for index, slot in enumerate(self.slots):
                if actions[slot] == IDLE and slot not in seeds:
                    continue
                try:
                    with self.watchdog:
                        if slot in seeds:
                            self._reset(index, seeds[slot])
                            self._look_for_cycles(index, history)
                        else:
                            self._advance(index, actions[slot], report)
                except (Exception, Hung, SystemExit) as error:
                    report.failures[slot] = failure(error)
        report.check(self.bounds or [], self.rows, self.slots.start)
        for slot in report.failures:
            self._discard(slot - self.slots.start)
        return report

    def _discard(self, index: int) -> None:
        env, self.envs[index], self.episodes[index] = self.envs[index], None, None
        self.randomness[index] = Randomness() if self.guarded else None
        self.rows[index] = self.plan.spec.blank_rows(1)[0]
        if env is not None and env is not self.kept and not self.plan.source.is_instance:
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
            if snapshot and (randomness := self.randomness[index]):
                snapshot["globals"] = randomness.state_dict()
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
                with self._keeping_globals():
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
        if snapshot := state["snapshot"]:
            restore_snapshot(self.env(index), snapshot)
            if randomness := self.randomness[index]:
                randomness.load_state_dict(snapshot["globals"])
            self.episodes[index] = _Episode(state["seed"], None)
            actions = state.get("since", ())
        for action in map(int, actions):
            if self.rows["last"][index]:
                break
            with self.watchdog:
                self._step(index, action)
        if snapshot:
            return None
        episode = self.episodes[index]
        same = episode is not None and episode.checksum == state["checksum"]
        return None if same else "the same seed and actions gave other observations"

    def close(self) -> None:
        for index in range(len(self.slots)):
            self._discard(index)
        self.watchdog.close()
