"""Everything that decides what a run learns next: its environments, replay, actor and learner."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np

from qcade.acting import Actor, ladder_powers
from qcade.config.settings import Settings
from qcade.envs.runner import Runner, Tick
from qcade.errors import notes
from qcade.learning.learner import Learner
from qcade.learning.schedules import epsilon_at
from qcade.machine import usable_cores
from qcade.nets.bodies import BUILT_IN
from qcade.nets.network import QNetwork
from qcade.replay.ring import Ring
from qcade.state import Array, State, derived_seed
from qcade.training.explorer import Explorer
from qcade.training.progress import Progress
from qcade.training.resets import Resets
from qcade.training.stored_data import NoEnvironments, StoredData


def _spare_threads(
    settings: Settings, runner: Runner | NoEnvironments
) -> ThreadPoolExecutor | None:
    """Valuing a block outlasts the workers' step, so it borrows the cores that they leave idle."""
    threads = usable_cores()
    if isinstance(runner, Runner):
        threads = min(1 + len(runner.pool.remote), threads)
    safe = settings.threads == 1 and settings.torso in BUILT_IN
    return ThreadPoolExecutor(threads) if threads > 1 and safe else None


class Experience:
    def __init__(
        self,
        network: QNetwork,
        runner: Runner | NoEnvironments,
        replay_device: str,
        loaded: set[str],
        data: StoredData | None = None,
    ) -> None:
        """`loaded` names the parts of the network that came from other runs."""
        settings: Settings = network.settings
        self.settings, self.spec, self.runner = settings, network.spec, runner
        self.ring = Ring(
            self.spec,
            settings.replay_size,
            settings.num_envs,
            replay_device,
            (settings.members, network.state_size),
            settings.state_stride,
            data.row_count if data else 0,
        )
        self.data = data
        for episode in data.training_episodes() if data else ():
            self.ring.store(episode)
        self.learner = Learner(network, self.ring, settings, _spare_threads(settings, runner))
        seed = derived_seed(settings.seed, "exploration")
        self.actor = Actor(self.learner.acting, runner.rows, seed, settings.capture, training=True)
        self.explorer = Explorer(network, self.ring, runner.rows)
        self.resets = Resets(settings)
        self.powers = ladder_powers(settings.num_envs) if settings.epsilon_ladder else 1
        self.progress = Progress(learning_from=settings.learning_starts, loaded=sorted(loaded))
        runner.start(derived_seed(settings.seed, "training"))

    @property
    def epsilon(self) -> float:
        return float(np.mean(epsilon_at(self.progress.steps, self.settings) ** self.powers))

    def act(self) -> Array:
        self.learner.acting.resample_noise(self.learner.generator)
        actor, step = self.actor, self.progress.steps
        if self.settings.offline:
            return np.zeros(self.settings.num_envs, np.int64)
        epsilon = epsilon_at(step, self.settings) ** self.powers
        q, epsilon = self.explorer.steer(actor.q_values(), epsilon, step)
        if actor.rule and step >= self.settings.learning_starts:
            return actor.rule(q, actor.mask, step)
        return actor.choose(q, epsilon)

    def updates_due(self) -> int:
        """How many updates this tick takes. The first time, it also calibrates the network."""
        progress, settings = self.progress, self.settings
        if settings.offline:
            self._calibrate_once()
            return (
                int((progress.steps + settings.num_envs) / settings.steps_per_update)
                - self.learner.updates
            )
        if progress.steps < max(1, progress.learning_from) or not self.learner.sampler.bounds()[1]:
            return 0
        self._calibrate_once()
        if settings.on_policy:
            return settings.block_updates if self._rollout_done() else 0
        due = int(progress.owed_updates)
        progress.owed_updates -= due
        return due

    def _calibrate_once(self) -> None:
        if not self.progress.calibrated:
            self.learner.calibrate(set(self.progress.loaded), self.progress.steps)
            self.progress.calibrated = True

    @property
    def pretraining(self) -> bool:
        return bool(self.settings.demos) and self.learner.updates < self.settings.demo_updates

    def pretrain(self) -> None:
        """One update on the demonstrations alone."""
        self._calibrate_once()
        self.learner.update(0)
        period = round(self.settings.target_every / self.settings.steps_per_update)
        if self.settings.target_every and self.learner.updates % max(1, period) == 0:
            self.learner.copy_to_target()

    def _rollout_done(self) -> bool:
        return (self.ring.count - self.settings.window_rows) % self.settings.window == 0

    @property
    def _may_reset(self) -> bool:
        """Curiosity has its turn first."""
        return self.progress.steps < self.settings.reset_steps and not self.explorer.active

    def update(self) -> None:
        learner, step = self.learner, self.progress.steps
        self.explorer.update(step)
        if self._may_reset and self.resets.due():
            learner.reset_weights()
            notes.info(
                f"At step {step:,} some episodes still earn nothing, so the network starts again "
                "from its replay. The score will dip."
            )
        learner.rare_share, learner.rare_rewards = self.explorer.rare_rewards(step)
        learner.update(step)

    def append(self, tick: Tick | None = None) -> None:
        """Adds the runner's newest rows to the replay."""
        if tick and tick.cut:
            self.ring.cut(tick.cut)
        for rows, memory in self.runner.for_replay(self.actor.state.get("memory")):
            self.ring.append(rows, memory)
            self.learner.sampler.admit()
            self.explorer.notice_rewards(rows)
            if self._may_reset:
                self.resets.notice(rows)
            if self.settings.on_policy and self._rollout_done():
                break  # the rest waits, so that this rollout is learned from

    def state_dict(self) -> State:
        """Without the replay, which checkpoints save in segments."""
        return {
            "tally": asdict(self.progress),
            "learner": self.learner.state_dict(),
            "actor": self.actor.state_dict(),
            "explorer": self.explorer.state_dict(),
            "resets": self.resets.state_dict(),
            "runner": self.runner.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        """The replay must be loaded first."""
        self.progress = Progress(**state["tally"])
        self.learner.load_state_dict(state["learner"])
        self.actor.load_state_dict(state["actor"])
        if "explorer" in state:
            self.explorer.load_state_dict(state["explorer"])
        self.resets.load_state_dict(state.get("resets", {}))
        self.runner.load_state_dict(state["runner"])
        if not self.ring.count and self.progress.steps and not self.settings.offline:
            self.learner.forget_replay()
            self.progress.learning_from = self.progress.steps + self.settings.learning_starts
            self.append()
        self.ring.cut(self.runner.rows["last"].nonzero()[0].tolist())
