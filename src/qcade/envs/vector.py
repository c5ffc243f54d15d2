"""Vector environments, which step every slot in one call: the built-in ones, and a user's."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from qcade.config.keywords import restored
from qcade.envs.first_of_vector import FirstOfVector
from qcade.envs.plan import Plan, Report, failure
from qcade.envs.seeding import Randomness, callers_globals
from qcade.envs.watchdog import Hung, Watchdog, interrupter
from qcade.envs.wrappers import Env
from qcade.envs.writer import Misbehaved, bounds_for, write_observation
from qcade.games import BUILT_IN
from qcade.state import Array, State

# The attributes that are its whole state, besides its generator. qcade's own games list theirs.
_CARTPOLE_STATE = ("state", "steps", "prev_done")
MOST_LAG = 32  # rows


def can_batch(plan: Plan) -> bool:
    source = plan.source
    known = source.name.text in ("CartPole-v0", "CartPole-v1", *BUILT_IN)
    return (
        known and source.follows_its_seed and not (source.flicker or source.hide or plan.log_info)
    )


class BatchedGroup:
    """A Group over a vector that resets a finished slot on its next step, as rows require."""

    def __init__(self, plan: Plan, rows: Array) -> None:
        source = plan.source
        assert source.registration is not None
        limit: dict[str, Any] = (
            {"max_episode_steps": source.max_episode_steps} if source.max_episode_steps else {}
        )
        self.env: Any = gymnasium.make_vec(
            source.registration,
            len(rows),
            "vector_entry_point",
            **restored("env_args", source.args),
            **limit,
        )
        self.rows, self.spec = rows, plan.spec
        self.attributes = getattr(self.env, "STATE", _CARTPOLE_STATE)
        self.seeded = False

    def step(self, actions: list[int], seeds: dict[int, int], history: int = 0) -> Report:
        rows = self.rows
        if self.seeded:
            taken, continuing = np.maximum(actions, 0), ~rows["last"]
            seen, rows["reward"][:, 0], terminal, truncated, info = self.env.step(taken)
            rows["prev_action"] = np.where(continuing, taken, 0)
            rows["age"] = np.where(continuing, rows["age"] + 1, 0)
            rows["terminal"], rows["last"] = terminal, terminal | truncated
        else:
            (seen, info), rows["last"] = self.env.reset(seed=seeds[0]), False
            self.seeded = True
        for field in self.spec.fields:
            rows[field.key] = field.pick(seen)
        if self.spec.players == 2:
            mask = info["action_mask"].astype(bool)
            rows["player"], rows["mask"] = info["player"], mask | ~mask.any(1, keepdims=True)
        return Report()

    def state_dict(self) -> list[State | None]:
        state = {name: copy.deepcopy(getattr(self.env, name)) for name in self.attributes}
        state["random"] = self.env.np_random.bit_generator.state
        return [state, *[None] * (len(self.rows) - 1)]

    def load_state_dict(self, states: list[Any], rows: Array) -> dict[int, str]:
        self.env.reset(seed=0)
        self.seeded = True
        for name in self.attributes:
            setattr(self.env, name, states[0][name])
        self.env.np_random.bit_generator.state = states[0]["random"]
        return {}

    def close(self) -> None:
        self.env.close()


class VectorGroup:
    """A Group over the user's vector. It cannot reset one copy, so an evaluation plays in rounds,
    with one episode for each slot, and training resets the whole vector only at its start."""

    def __init__(self, plan: Plan, rows: Array, first: Env | None, training: bool) -> None:
        self.plan, self.spec, self.rows, self.training = plan, plan.spec, rows, training
        self.env: Any = first or plan.source.make(plan.first_slot)
        self.bounds = bounds_for(plan.spec, self.env.observation_space)
        self.watchdog = Watchdog(plan.timeout_seconds, interrupter())
        self.randomness = Randomness()
        self.started = False
        self.ended = np.zeros(len(rows), bool)  # and so being reset by the next step

    def step(self, actions: list[int], seeds: dict[int, int], history: int = 0) -> Report:
        report = Report()
        try:
            with self.watchdog, callers_globals(), self.randomness:
                self.env = self.env or self.plan.source.make(self.plan.first_slot)
                if not self.started or (seeds and not self.training):
                    self._reset(seeds[0])
                else:
                    self._step(np.array(actions), report)
            report.check(self.bounds, self.rows)
            if report.restarted is not None:
                report.check(self.bounds, report.restarted)
            cause = next(iter(report.failures.values()), None)
        except (Exception, Hung, SystemExit) as error:
            cause = failure(error)
        if cause is None:
            return report
        self._discard()
        return Report(failures=dict.fromkeys(range(len(self.rows)), cause))

    def _reset(self, seed: int) -> None:
        self.randomness.begin_episode(self.env, seed)
        self.rows[:] = self.spec.blank_rows(len(self.rows))
        self.rows["last"] = self.ended[:] = False
        self._arrive(self.env.reset_all(seed)[0])
        self.started = True

    def _arrive(self, observations: Any) -> None:
        for field in self.spec.fields:
            write_observation(field, observations, self.rows[field.key][None], 0)
        if self.spec.masked:
            self.rows["mask"] = self._allowed(self.env.masks)
            stuck = ~self.rows["mask"].any(1)
            if (stuck & ~self.rows["last"]).any():
                raise Misbehaved("action_mask allows no action. Allow one, or end the episode.")
            self.rows["mask"][stuck] = True

    def _allowed(self, masks: Any) -> Any:
        if masks is None or np.shape(masks) == self.rows["mask"].shape:
            return True if masks is None else masks
        try:
            return [self.spec.actions.allowed(mask) for mask in masks]
        except (TypeError, ValueError) as error:
            raise Misbehaved(f"{error}. Give each copy one flag per action.") from None

    def _step(self, actions: Array, report: Report) -> None:
        env: FirstOfVector = self.env
        rows, space, resetting = self.rows, self.spec.actions, self.ended
        # A slot that rests is stepped all the same, so it needs a legal action.
        actions = np.where(actions < 0, rows["mask"].argmax(1) if self.spec.masked else 0, actions)
        if space.shape is None:
            batch = (actions + space.starts[0]).astype(space.dtype)
        else:
            batch = env.batch([space.value(action) for action in actions.tolist()])
        observations, rewards, terminated, truncated, info = env.step_all(batch)
        rewards, ended = np.asarray(rewards, float), terminated | truncated
        if rewards.shape != (len(rows),) or not np.isfinite(rewards).all():
            raise Misbehaved(f"the rewards are {rewards}. Return one finite number for each copy.")
        if (resetting & (ended | (rewards != 0))).any():
            raise Misbehaved(
                "the step after an episode's end paid a reward or ended again, so it was no reset. "
                'Set metadata["autoreset_mode"] to AutoresetMode.SAME_STEP, and give each last '
                'observation in info["final_obs"].'
            )
        same_step = env.mode is not AutoresetMode.NEXT_STEP
        before = rows.copy() if same_step and "final_obs" not in info else None
        rows["prev_action"] = np.where(resetting, 0, actions)
        rows["age"] = np.where(resetting, 0, rows["age"] + 1)
        rows["reward"][:, 0], rows["terminal"], rows["last"] = rewards, terminated, ended
        self._arrive(observations)
        for slot in ended.nonzero()[0].tolist() if self.plan.log_info else ():
            report.log(slot, env.info_of(info.get("final_info", info), slot), self.plan.log_info)
        if not same_step:
            self.ended = ended
        elif ended.any():
            report.restarted = rows.copy()
            for name in ("prev_action", "reward", "age", "last", "terminal"):
                report.restarted[name] = 0
            for slot in ended.nonzero()[0].tolist():
                self._write_final(slot, info, before, report)

    def _write_final(self, slot: int, info: Any, before: Array | None, report: Report) -> None:
        """Puts an episode's last observation where the next one's first has been written."""
        rows, mask = self.rows, None
        if before is None:
            final = self.env.observation_of(info["final_obs"], slot)
            for field in self.spec.fields:
                write_observation(field, final, rows[field.key], slot)
            if self.spec.masked:
                mask = final.get("action_mask") if isinstance(final, dict) else None
                mask = self.env.info_of(info.get("final_info", {}), slot).get("action_mask", mask)
        else:
            for field in self.spec.fields:
                rows[field.key][slot] = before[field.key][slot]
            if not rows["terminal"][slot]:
                report.warnings[slot] = (
                    'a truncated episode had no info["final_obs"], so the observation before its '
                    "last one is used for it."
                )
        if self.spec.masked:
            known = mask is not None and np.any(mask)
            rows["mask"][slot] = self.spec.actions.allowed(mask) if known else True

    def _discard(self) -> None:
        self.rows[:], self.started = self.spec.blank_rows(len(self.rows)), False
        if self.env is not None and not self.plan.source.is_instance:
            env, self.env = self.env, None
            with contextlib.suppress(Exception, Hung), self.watchdog:
                env.close()

    def state_dict(self) -> list[State | None]:
        return [None] * len(self.rows)

    def load_state_dict(self, states: list[Any], rows: Array) -> dict[int, str]:
        self.started = False
        return dict.fromkeys(range(len(rows)), "a vector environment keeps its state to itself")

    def close(self) -> None:
        self._discard()
        self.watchdog.close()


class RowQueue:
    """Lines rows up for the replay, which takes one from every slot at a time.

    A vector that resets in the same step gives two rows for a slot whose episode ends, and one for
    the others. So each slot's rows wait here, and blank ones keep a slot from falling far behind.
    """

    def __init__(self, blank: Array, memory: Array | None) -> None:
        self.blank = blank
        self.rows = np.zeros((2, len(blank)), blank.dtype)  # [depth, slots], a ring
        self.memories = None if memory is None else np.zeros((2, *memory.shape), memory.dtype)
        self.taken, self.added = 0, np.zeros(len(blank), np.int64)

    def add(self, rows: Array, slots: Array, memory: Array | None) -> None:
        if self.added.max() - self.taken == len(self.rows):
            # A row's place modulo twice the depth is one of its two copies.
            self.rows = np.concatenate([self.rows] * 2, dtype=self.rows.dtype)
            if self.memories is not None:
                self.memories = np.concatenate([self.memories] * 2)
        places = self.added[slots] % len(self.rows)
        self.rows[places, slots] = rows[slots]
        if self.memories is not None and memory is not None:
            self.memories[places, slots] = memory[slots]
        self.added[slots] += 1

    def pad(self, slots: Array) -> None:
        """Call this between two episodes of these slots."""
        while len(slots := slots[self.added[slots] < self.added.max() - MOST_LAG]):
            self.add(self.blank, slots, None)

    def ready(self) -> Iterator[tuple[Array, Array | None]]:
        while self.taken < self.added.min():
            place, self.taken = self.taken % len(self.rows), self.taken + 1
            yield self.rows[place], None if self.memories is None else self.memories[place]
