"""Plays whole episodes with any policy, on environments and random numbers of its own."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qcade import devices
from qcade.acting import Actor, random_actions
from qcade.config.settings import Settings
from qcade.config.values import number
from qcade.envs.describe import build_and_describe
from qcade.envs.group import Plan
from qcade.envs.runner import Episode, Runner
from qcade.envs.source import Source
from qcade.envs.terms import DEFAULT_EPISODES as DEFAULT_EPISODES
from qcade.envs.terms import Terms as Terms
from qcade.envs.terms import check_fits as check_fits
from qcade.envs.terms import episode_count as episode_count
from qcade.envs.terms import step_cap as step_cap
from qcade.errors import RunError, UsageError, suggestion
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
        env, spec = build_and_describe(source, first_slot)
        with contextlib.ExitStack() as on_error:
            on_error.callback(env.close)
            if trained:
                check_fits(trained, spec, source.name.text)
            on_error.pop_all()
        self.spec, self.episodes = spec, episodes
        self.capture = settings.capture
        # A user's game may be scarce, so it gets no more copies than training had.
        slots = MOST_SLOTS if source.is_gymnasiums_own else settings.num_envs
        slots = 1 if source.is_instance else MOST_EMULATORS if spec.family != "other" else slots
        reported = ("distance", "flag") if spec.family == "mario" else ()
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
        self.runner = Runner(plan, min(slots, episodes), settings.workers, env)

    def agent(self, network: QNetwork, epsilon: float, seed: int) -> Player:
        network.resample_noise(None)
        actor = Actor(
            network, self.runner.rows, derived_seed(seed, "actions"), capture=self.capture
        )
        return lambda: actor.act(epsilon)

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

    def run(self, player: Player, seed: int, stopped: Callable[[], object] = bool) -> Evaluation:
        runner, finished = self.runner, list[Episode]()
        runner.start(derived_seed(seed, "evaluation"), self.episodes)
        actions, steps = np.zeros(runner.count, np.int64), 0
        while True:
            runner.send(actions)
            tick = runner.receive()
            steps += tick.steps
            for slot, failure in tick.failures.items():
                raise RunError(
                    f"Environment {slot} failed at evaluation step {steps + 1:,}: {failure}"
                )
            finished += tick.episodes
            if len(finished) == self.episodes:
                return summarize(
                    sorted(finished, key=lambda episode: episode.number), self.spec.parts
                )
            if stopped():
                raise Interrupted
            actions = player()

    def close(self) -> None:
        self.runner.close()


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
    with contextlib.closing(evaluator), devices.configured(str(network.device), threads):
        return evaluator.run(evaluator.agent(network, epsilon, terms.seed), terms.seed, stopped)
