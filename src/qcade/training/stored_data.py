"""A dataset in a run: as demonstrations beside the environment, or offline in place of it."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from qcade import user_code
from qcade.config.files import code_names
from qcade.config.presets import Choices
from qcade.config.settings import Settings
from qcade.config.values import merged
from qcade.envs.runner import Tick
from qcade.envs.source import Source
from qcade.errors import notes
from qcade.learning.returns import discounts_between
from qcade.nets.network import QNetwork
from qcade.policy import Policy
from qcade.rewards import shaped_rewards
from qcade.runs.logs import Row
from qcade.spec import Spec
from qcade.state import Array, State, derived_seed

if TYPE_CHECKING:
    from qcade.datasets.dataset import Dataset

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 32  # episodes


def open_dataset(settings: Mapping[str, Any]) -> "Dataset | None":
    if not (path := settings.get("demos") or settings.get("offline")):
        return None
    from qcade.datasets.dataset import Dataset

    return Dataset(path)


def with_its_keywords(given: Choices, dataset: "Dataset", source: Source, trust: bool) -> Choices:
    """`auto` builds the environment as the dataset's was built, unless the user says otherwise."""
    from qcade.datasets.origin import is_same_game

    stored = {name: value for name, value in dataset.settings.items() if name != "env"}
    same = is_same_game(dataset.settings.get("env", ""), source.name.text)
    if given.get("algo", "auto") != "auto" or "env_reading" in given or not same:
        return given
    if source.is_instance:
        stored.pop("env_args", None)
    if source.name.family != "other" and dataset.spec.images:
        screen = list(dataset.spec.images[0].picture[:2])
        stored = merged({"env_args": {"screen": screen}}, stored)
    adopted = merged(stored, given)
    for label, name in code_names(adopted).items():
        if label not in code_names(given):
            user_code.require_trust(name, trust)
    return adopted


class NoEnvironments:
    """Stands where the Runner does in an offline run, and only keeps time."""

    starting, outlier = False, None

    def __init__(self, spec: Spec, count: int) -> None:
        self.count = count
        self.rows = self.stepped_rows = spec.blank_rows(count)

    def start(self, seed: int) -> None:
        pass

    def send(self, actions: Array) -> None:
        pass

    def receive(self) -> Tick:
        return Tick(self.count, [], {}, None, [])

    def for_replay(self, memory: Any) -> Iterator[tuple[Array, Any]]:
        return iter(())

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass


class HeldOut:
    """Episodes that an offline run never trains on, to measure it where nothing can score it."""

    def __init__(self, settings: Settings, episode_count: int) -> None:
        count = min(
            MOST_HELD_OUT, max(int(HELD_OUT_SHARE * episode_count), min(1, episode_count - 1))
        )
        generator = np.random.default_rng(derived_seed(settings.seed, "held out"))
        self.numbers = set(generator.choice(episode_count, count, replace=False).tolist())
        self.episodes: list[Array] = []
        measured = (
            f"only measures on {count} held-out episodes, in its metrics" if count else "nothing"
        )
        notes.warning(f"With no environment to play, this run has no score. It reports {measured}.")

    def _q_values(self, network: QNetwork) -> list[Array]:
        """Of each episode's rows, in order, so that frame stacks and memory are as in play."""
        network.resample_noise(None)
        policy = Policy(network)
        rows, state, found = (
            network.spec.blank_rows(len(self.episodes)),
            policy.initial_state(len(self.episodes)),
            [],
        )
        for step in range(max(map(len, self.episodes))):
            for index, episode in enumerate(self.episodes):
                rows[index] = episode[min(step, len(episode) - 1)]
            q, state = policy.q_values(rows, state)
            found.append(np.where(rows["mask"], q, -np.inf) if network.spec.masked else q)
        return [np.stack(found)[: len(x), index] for index, x in enumerate(self.episodes)]

    def measures(self, network: QNetwork) -> Row:
        """In reward units. A small error does not prove a good policy."""
        if not self.episodes:
            return {}
        rows, q = np.concatenate(self.episodes), np.concatenate(self._q_values(network))
        rewards, terminal = shaped_rewards(rows, network.settings, np)
        players = torch.tensor(rows["player"].copy()) if network.spec.players == 2 else None
        gamma = network.settings.gamma
        discounts = discounts_between(gamma, torch.tensor(terminal.copy()), players).numpy()
        real, actions = ~rows["last"][:-1], rows["prev_action"][1:]
        taken = np.take_along_axis(q[:-1], actions[:, None], 1)[real, 0]
        targets = (rewards[1:] + discounts * q[1:].max(1))[real]
        return {
            "held_out_td_error": float(np.sqrt(np.mean((targets - taken) ** 2))),
            "held_out_q_mean": float(taken.mean()),
            "held_out_agreement": float(np.mean((q[:-1].argmax(1) == actions)[real])),
        }


class StoredData:
    def __init__(
        self, dataset: "Dataset", settings: Settings, spec: Spec, source: Source | None
    ) -> None:
        """`source` is the run's environment, if it has one. Data that does not fit is refused."""
        self.row_count, self.fingerprint = dataset.row_count, dataset.fingerprint
        self._episodes = dataset.episodes(spec, source)
        unscored = settings.offline and not settings.eval_episodes
        self.held_out = HeldOut(settings, dataset.episode_count) if unscored else None

    def training_episodes(self) -> Iterator[Array]:
        """Reads the dataset, once."""
        for number, episode in enumerate(self._episodes):
            if self.held_out and number in self.held_out.numbers:
                self.held_out.episodes.append(episode)
            else:
                yield episode
