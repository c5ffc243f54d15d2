"""Plays whole episodes with any policy, on environments and random numbers of its own."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qcade import devices
from qcade.acting import Actor, random_actions
from qcade.config.settings import ENV_READING, Settings
from qcade.config.values import number
from qcade.envs import checks
from qcade.envs.describe import build_and_describe, first_copy
from qcade.envs.plan import Plan
from qcade.envs.runner import Episode, Runner
from qcade.envs.source import Source
from qcade.envs.terms import Terms, check_fits, step_cap
from qcade.errors import RunError, UsageError, notes, suggestion
from qcade.nets.network import QNetwork
from qcade.scores import Evaluation, summarize
from qcade.spec import Actions, Spec
from qcade.state import Array, derived_seed

MOST_SLOTS = 32
MOST_EMULATORS = 16

# Gives an action number for each of the evaluator's rows.
Player = Callable[[], Array]


class Interrupted(Exception):
    """The evaluation was asked to stop, and has no result."""


@dataclass(frozen=True)
class _GreedyPlayer:
    """Its action follows from the last `history` rows alone, so its cycles can be proved."""

    actor: Actor
    history: int

    def __call__(self) -> Array:
        return self.actor.act(0.0)


def _any_reaches(episodes: list[Episode], score: float) -> bool:
    return any(sum(episode.returns) >= score for episode in episodes)


def _slots(source: Source, spec: Spec, settings: Settings, episodes: int) -> int:
    if spec.vector_size:
        return spec.vector_size
    if source.is_instance:
        return 1
    # A user's game may be scarce, so it gets no more copies than training had.
    usual = MOST_SLOTS if source.is_gymnasiums_own else settings.num_envs
    usual = usual if spec.family == "other" else MOST_EMULATORS
    return min(settings.eval_num_envs or usual, episodes)


def constant_action(policy: str, actions: Actions) -> int | None:
    """The action of `constant:ACTION`, or None for `random`."""
    kind, _, word = policy.strip().lower().partition(":")
    if kind == "random" and not word:
        return None
    if kind != "constant" or not word:
        raise UsageError(f"policy must be random or constant:ACTION, not {policy!r}.")
    names = [name.lower() for name in actions.names]
    if word in names:
        return names.index(word)
    if word[0].isalpha():
        known = f", or one of {', '.join(actions.names)}" if names else ""
        hint = suggestion(word, actions.names) or f" Use a number{known}."
        raise UsageError(f"There is no action {word}.{hint}")
    entries = [number("the action", entry, int, -(2**31), 2**31) for entry in word.split(",")]
    return actions.index(entries[0] if len(entries) == 1 else entries)


class Evaluator:
    def __init__(
        self,
        source: Source,
        settings: Settings,
        episodes: int,
        trained: Spec | None,
        first_slot: int = 0,
    ) -> None:
        env, spec = first_copy(source, first_slot)
        with contextlib.ExitStack() as on_error:
            if env is not None:
                on_error.callback(env.close)
            if trained:
                check_fits(trained, spec, source.name.text)
            on_error.pop_all()
        self.spec, self.episodes = spec, episodes
        self.capture = settings.capture
        # Called after each step. It sees every row, so no cycle is skipped.
        self.observer: Callable[[], object] | None = None
        reported = ("distance", "flag", "stuck") if spec.family == "mario" else ()
        log_info = tuple(dict.fromkeys((*settings.log_info, *reported)))
        plan = Plan(
            source,
            spec,
            log_info,
            settings.env_timeout_seconds,
            settings.restore_steps,
            first_slot,
            step_cap(spec, settings),
        )
        slots = _slots(source, spec, settings, episodes)
        try:
            self.runner = Runner(plan, slots, settings.workers, env)
        except UsageError:
            if slots == 1 or spec.vector_size:
                raise
            notes.warning(f"{slots} copies cannot be built for evaluation, so it plays on one.")
            self.runner = Runner(plan, 1, settings.workers)

    def agent(self, network: QNetwork, epsilon: float, seed: int) -> Player:
        network.resample_noise(None)
        actor = Actor(
            network, self.runner.rows, derived_seed(seed, "actions"), capture=self.capture
        )
        if epsilon or network.settings.recurrent or self.spec.players == 2:
            return lambda: actor.act(epsilon)
        return _GreedyPlayer(actor, network.settings.frame_stack)

    def baseline(self, policy: str, seed: int) -> Player:
        """`random`, or `constant:ACTION`, which moves at random where a mask forbids it."""
        rows, actions = self.runner.rows, self.spec.actions
        generator = np.random.default_rng(derived_seed(seed, "actions"))
        mask = rows["mask"] if self.spec.masked else None

        def random() -> Array:
            return random_actions(generator.random(len(rows)), actions.count, mask)

        if (index := constant_action(policy, actions)) is None:
            return random
        if mask is None:
            return lambda: np.full(len(rows), index)
        return lambda: np.where(mask[:, index], index, random())

    def run(
        self,
        player: Player,
        seed: int,
        stopped: Callable[[], object] = bool,
        enough: float = math.inf,
    ) -> Evaluation:
        """Once an episode returns `enough`, those that have ended are the result."""
        # A vector environment cannot reset one copy, so each round gives every copy one episode.
        size, finished = self.spec.vector_size or self.episodes, list[Episode]()
        for round_, played in enumerate(range(0, self.episodes, size)):
            count = min(size, self.episodes - played)
            own_seed = derived_seed(seed, "evaluation", round_)
            finished += self._play(player, own_seed, count, stopped, enough)
            if _any_reaches(finished, enough):
                break
        if any(episode.info.get("stuck") for episode in finished) and self.spec.family == "mario":
            self.runner.warn_once(
                "stuck",
                "Mario got no further for a long time, so some evaluation episodes were cut, with "
                "the score that they had. The environment's keyword patience=0 plays them out.",
            )
        return summarize(finished, self.spec.parts)

    def _play(
        self, player: Player, seed: int, episodes: int, stopped: Callable[[], object], enough: float
    ) -> list[Episode]:
        runner, finished = self.runner, list[Episode]()
        history = player.history if isinstance(player, _GreedyPlayer) and not self.observer else 0
        runner.start(seed, episodes, history)
        actions, steps = np.zeros(runner.count, np.int64), 0
        while True:
            runner.send(actions)
            tick = runner.receive()
            steps += tick.steps
            for slot, failure in tick.failures.items():
                raise RunError(
                    f"Environment {slot} failed at evaluation step {steps + 1:,}: {failure}"
                )
            if self.observer:
                self.observer()
            finished += tick.episodes
            if len(finished) == episodes or _any_reaches(tick.episodes, enough):
                return sorted(finished, key=lambda episode: episode.number)
            if stopped():
                raise Interrupted
            actions = player()

    def close(self) -> None:
        self.runner.close()


def baseline_evaluator(source: Source, terms: Terms, episodes: int) -> Evaluator:
    """For a policy that no run goes with, so that nothing has yet checked the environment."""
    settings = Settings(
        num_envs=8, env_args=terms.env_args, eval_max_steps=terms.max_steps, env_reading=ENV_READING
    )
    source = source.configured(settings, evaluation=True)
    if not (source.follows_its_seed or source.is_instance):
        env, spec = build_and_describe(source)
        with contextlib.closing(env):
            checks.warn_of_reading(env, spec)
            plan = Plan(source, spec, (), settings.env_timeout_seconds, settings.restore_steps)
            found = None if spec.vector_size else checks.examine(plan, env)
        if found and (found.one_object or found.interferes or found.carries_state):
            settings = replace(settings, eval_num_envs=1)
    return Evaluator(source, settings, episodes, None)


def score_network(
    network: QNetwork,
    source: Source,
    episodes: int,
    terms: Terms,
    threads: int,
    stopped: Callable[[], object] = bool,
) -> Evaluation:
    settings = network.settings
    settings = replace(settings, eval_max_steps=terms.max_steps or settings.eval_max_steps)
    epsilon = settings.eval_epsilon if terms.epsilon is None else terms.epsilon
    evaluator = Evaluator(source, settings, episodes, network.spec)
    configured = devices.configured(str(network.device), threads, settings.deterministic)
    with contextlib.closing(evaluator), configured:
        return evaluator.run(evaluator.agent(network, epsilon, terms.seed), terms.seed, stopped)
