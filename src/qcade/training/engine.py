"""One tick of training: act, send, update, receive, append."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np

from qcade.acting import Actor, epsilon_at, ladder_powers
from qcade.config.settings import Settings
from qcade.envs.runner import Runner, Tick
from qcade.learning.learner import Learner
from qcade.machine import usable_cores
from qcade.nets.bodies import BUILT_IN
from qcade.nets.chunks import helped_by
from qcade.nets.network import QNetwork
from qcade.replay.ring import Ring
from qcade.state import State, derived_seed
from qcade.training.tally import Tally


def _helpers(settings: Settings, runner: Runner) -> ThreadPoolExecutor | None:
    """Valuing a block outlasts the workers' step, so it borrows the cores that they leave idle."""
    threads = min(1 + len(runner.pool.workers), usable_cores())
    safe = settings.threads == 1 and settings.torso in BUILT_IN
    return ThreadPoolExecutor(threads) if threads > 1 and safe else None


class Engine:
    """All the state that decides what a run learns next."""

    def __init__(
        self, network: QNetwork, runner: Runner, replay_device: str, loaded: set[str]
    ) -> None:
        settings: Settings = network.settings
        self.settings, self.spec, self.runner = settings, network.spec, runner
        self.ring = Ring(
            self.spec,
            settings.replay_size,
            settings.num_envs,
            replay_device,
            (settings.members, network.state_size),
            settings.state_stride,
        )
        self.learner = Learner(network, self.ring, settings)
        seed = derived_seed(settings.seed, "exploration")
        self.actor = Actor(self.learner.acting, runner.rows, seed, settings.capture, training=True)
        self.powers = ladder_powers(settings.num_envs) if settings.epsilon_ladder else 1
        self.tally = Tally(learning_from=settings.learning_starts, loaded=sorted(loaded))
        self.helpers = _helpers(settings, runner)
        runner.start(derived_seed(settings.seed, "training"))

    @property
    def epsilon(self) -> float:
        return float(np.mean(epsilon_at(self.tally.steps, self.settings) ** self.powers))

    def tick(self) -> Tick:
        tally, learner = self.tally, self.learner
        learner.acting.resample_noise(learner.generator)
        epsilon = epsilon_at(tally.steps, self.settings) ** self.powers
        self.runner.send(self.actor.act(epsilon))
        with helped_by(self.helpers):
            for _ in range(self._updates_due()):  # while the workers step
                learner.update(tally.steps)
        if tally.due("target", self.settings.target_every):
            tally.fired["target"] = tally.steps
            learner.copy_to_target()
        tick = self.runner.receive()
        if tick.failures:
            self.ring.cut(list(tick.failures))
        self._append()
        tally.steps += tick.steps
        if tally.calibrated:
            learned = min(tick.steps, max(0, tally.steps - tally.learning_from))
            tally.owed_updates += learned / self.settings.steps_per_update
        return tick

    def _append(self) -> None:
        self.ring.append(self.runner.rows, self.actor.state.get("memory"))
        self.learner.sampler.admit()

    def _updates_due(self) -> int:
        tally, settings = self.tally, self.settings
        if tally.steps < max(1, tally.learning_from) or not self.learner.sampler.bounds()[1]:
            return 0
        if not tally.calibrated:
            self.learner.calibrate(set(tally.loaded))
            tally.calibrated = True
        if settings.on_policy:
            rollout_done = (self.ring.count - settings.window_rows) % settings.window == 0
            return settings.block_updates * rollout_done
        due = int(tally.owed_updates)
        tally.owed_updates -= due
        return due

    def state_dict(self) -> State:
        """Without the replay, which checkpoints save in segments."""
        return {
            "tally": asdict(self.tally),
            "learner": self.learner.state_dict(),
            "actor": self.actor.state_dict(),
            "runner": self.runner.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        """The replay must be loaded first."""
        self.tally = Tally(**state["tally"])
        self.learner.load_state_dict(state["learner"])
        self.actor.load_state_dict(state["actor"])
        self.runner.load_state_dict(state["runner"])
        if not self.ring.count and self.tally.steps:
            self.learner.forget_replay()
            self.tally.learning_from = self.tally.steps + self.settings.learning_starts
            self._append()
        self.ring.cut(self.runner.rows["last"].nonzero()[0].tolist())
