"""Reads a Minari dataset, and checks all of it.

Minari's own loader builds the environment that a dataset names if its spaces are missing, so only
its plain parts are used here. Nothing that a dataset names is ever imported.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium import spaces

from qcade import machine
from qcade.config.files import check_format
from qcade.config.presets import Choices
from qcade.config.values import PathLike, read_settings
from qcade.datasets import origin
from qcade.datasets.rows import BadEpisode, find, step_count, stored_masks, to_rows
from qcade.envs.describe import describe
from qcade.envs.source import Source
from qcade.errors import UsageError, import_extra, notes, printable
from qcade.runs.files import PARTIAL
from qcade.spec import Spec
from qcade.state import Array

METADATA = "metadata.json"
MAIN_FILE = "main_data.hdf5"
LONGEST_ARROW_EPISODE = 32_767
USABLE_SHARE = 0.8

# What h5py, pyarrow, Pillow and json raise on a damaged file.
_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    AssertionError,
    RuntimeError,
)


def data_folder(path: Path) -> Path:
    """Minari keeps a dataset's files in data/, which may also be named directly."""
    return path if (path / METADATA).is_file() and not (path / "data").is_dir() else path / "data"


class _Replay(gymnasium.Env[Any, Any]):
    """Shows a stored episode's observations, so that it is described as a live game would be."""

    def __init__(self, dataset: "Dataset", episode: Any) -> None:
        self.observation_space, self.action_space = dataset.observation_space, dataset.action_space
        self.episode, self.age = episode, 0
        self.masked = stored_masks(episode) is not None

    def _observe(self, space: Any, *path: str | int) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._observe(part, *path, key) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self._observe(part, *path, n) for n, part in enumerate(space))
        stored = find(self.episode, "observations", *path)
        if getattr(stored, "shape", ())[1:] != space.shape or len(stored) <= self.age:
            return space.sample()  # text, a JPEG, or damage that reading the episode will name
        return stored[self.age]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.observation_space.seed(0)
        self.age = -1
        observation, *_, info = self.step(None)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.age += 1
        info = {"action_mask": stored_masks(self.episode)[0]} if self.masked else {}
        ended = self.age >= step_count(self.episode)
        return self._observe(self.observation_space), 0.0, ended, False, info


class Dataset:
    """Opening one reads only its metadata.

    `settings` holds what it knows of env, env_args and the other settings that shape observations.
    They may name code, so whoever builds an environment from them must ask for trust.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.data = data_folder(self.path)
        if not (self.data / METADATA).is_file():
            raise UsageError(
                f"There is no dataset at {self.path}: it has no data/{METADATA}. Give a folder "
                "that qcade collect, qcade play or Minari wrote."
            )
        self._minari = import_extra("minari", "datasets")
        with self._reading(f"its {METADATA}"):
            self.metadata: dict[str, Any] = json.loads((self.data / METADATA).read_bytes())
            self._read_metadata(self.metadata)

    def _read_metadata(self, metadata: dict[str, Any]) -> None:
        if not metadata.keys() >= {"observation_space", "action_space"}:
            raise UsageError(
                f"{self.path} does not store its observation and action spaces, and finding them "
                "would run the code that it names. Write it again with both spaces."
            )
        version = metadata.get("minari_version", self._minari.__version__)
        if version not in self._minari.supported_dataset_versions:
            raise UsageError(
                printable(f"{self.path} was written by Minari {version}, ")
                + f"which Minari {self._minari.__version__} cannot read. Upgrade Minari."
            )
        self.observation_space, self.action_space = self.spaces_in(metadata)
        self.episode_count: int = metadata["total_episodes"]
        self.step_count: int = metadata["total_steps"]
        if not all(type(x) is int and x >= 0 for x in (self.episode_count, self.step_count)):
            raise ValueError("its totals are not counts")
        self.format: str = metadata["data_format"]
        self.settings: Choices = {}
        self._stored_spec: Spec | None = None
        self._foreign_wrappers: list[str] | None = None
        if own := metadata.get("qcade"):
            check_format(own["format"], self.data / METADATA)
            self.settings = read_settings(own["settings"])
            self._stored_spec = Spec.from_json(own["spec"])
        elif env_spec := metadata.get("env_spec"):
            self.settings, self._foreign_wrappers = origin.settings_of_env_spec(env_spec)

    def spaces_in(self, metadata: dict[str, Any]) -> tuple[Any, Any]:
        read = self._minari.serialization.deserialize_space
        return read(metadata["observation_space"]), read(metadata["action_space"])

    @contextlib.contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except (BadEpisode, *_DAMAGE) as error:
            cause = error if isinstance(error, BadEpisode) else f"it is damaged ({error})"
            raise UsageError(
                printable(f"Cannot use the dataset {self.path}, because of {what}: {cause}. ")
                + "Restore it from a copy, or collect it again."
            ) from None

    @property
    def row_count(self) -> int:
        """Each episode has one row more than it has steps."""
        return self.step_count + self.episode_count

    @cached_property
    def is_lossy(self) -> bool:
        """Whether Minari stored an image of it as JPEG."""

        def has_image(space: Any) -> bool:
            if isinstance(space, spaces.Dict | spaces.Tuple):
                return any(map(has_image, space.values() if hasattr(space, "values") else space))
            return bool(self._minari.dataset.minari_storage.is_image_space(space))

        return bool(self.metadata.get("jpeg_encoding", True)) and has_image(self.observation_space)

    @cached_property
    def fingerprint(self) -> str:
        """It changes when an episode is added or altered, and not when the folder moves."""
        digest = hashlib.sha256(str(self.episode_count).encode())
        with self._reading("its files"):
            for path in sorted(self.data.rglob("*")):
                skipped = path.name.startswith(".") or path.name.endswith((METADATA, PARTIAL))
                if path.is_file() and not skipped:
                    with path.open("rb") as file:
                        digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    @cached_property
    def spec(self) -> Spec:
        """That of the environment which it was collected in, without building that."""
        if self._stored_spec:
            return self._stored_spec
        self._check_not_empty()
        with self._open() as stored_episode, self._reading("episode 0"):
            step_count(episode := stored_episode(0))
            return describe(_Replay(self, episode))

    def _check_not_empty(self) -> None:
        if not self.episode_count:
            raise UsageError(f"The dataset {self.path} holds no episodes. Collect or play some.")

    def check_fits(self, spec: Spec, source: Source | None = None) -> None:
        """Refuses another game, other preprocessing, or other spaces."""
        other = source and origin.source_difference(self.settings, self._foreign_wrappers, source)
        if difference := other or origin.spec_difference(self.spec, spec):
            raise UsageError(
                printable(f"The dataset {self.path} does not fit, from episode 0 on: {difference}.")
                + " Use the environment and settings that it was collected with, or another "
                "dataset."
            )

    def check_not_cut_short(self) -> None:
        if (last := self.episode_count - 1) >= 0:
            with self._open() as stored_episode, self._reading(f"episode {last}"):
                stored_episode(last)

    def _check_memory(self, spec: Spec) -> None:
        needed, memory = self.row_count * spec.row_dtype().itemsize, machine.memory_bytes()
        if needed > memory * USABLE_SHARE:
            raise UsageError(
                f"The dataset {self.path} has {self.step_count:,} steps, which need "
                f"{needed / 1e9:,.1f} GB, and {memory * USABLE_SHARE / 1e9:,.1f} GB of memory is "
                "usable. Use a smaller dataset, or a machine with more memory."
            )

    @contextlib.contextmanager
    def _open(self) -> Iterator[Callable[[int], Any]]:
        """Gives a function from an episode's number to its arrays."""
        if self.format != "hdf5":
            yield self._arrow_episode
            return
        with self._reading(f"its {MAIN_FILE}, from episode 0 on"):
            file = import_extra("h5py", "datasets").File(self.data / MAIN_FILE, "r")

        def episode(number: int) -> Any:
            if (group := file.get(f"episode_{number}")) is None:
                raise BadEpisode("it is missing, so the dataset is cut short")
            return group

        with file:
            yield episode

    @cached_property
    def _arrow_storage(self) -> Any:
        try:
            return self._minari.dataset.minari_storage.MinariStorage.read(self.data)
        except ImportError:
            raise UsageError(
                f"{self.path} is stored as {self.format}, which needs another package. Run: pip "
                "install pyarrow"
            ) from None

    def _arrow_episode(self, number: int) -> Any:
        (about,) = self._arrow_storage.get_episode_metadata([number])
        if about["total_steps"] > LONGEST_ARROW_EPISODE:
            raise UsageError(
                f"Episode {number} of {self.path} has {about['total_steps']:,} steps, and Minari "
                f"cuts {self.format} episodes short at {LONGEST_ARROW_EPISODE:,}. Write the "
                "dataset as hdf5."
            )
        return next(iter(self._arrow_storage.get_episodes([number])))

    def episodes(self, spec: Spec, source: Source | None = None) -> Iterator[Array]:
        """Each episode as rows of `spec`, and `row_count` rows in all.

        What the metadata shows to be wrong is refused at once, and an episode when it is read.
        """
        self._check_not_empty()
        self._check_memory(spec)
        self.check_fits(spec, source)
        if self.is_lossy:
            notes.warning(
                f"The images in {self.path} are JPEG, so they differ a little from the game's. "
                "Minari keeps them exact with jpeg_encoding=False."
            )
        if spec.masked and not self.spec.masked:
            notes.warning(
                f"{self.path} has no action masks, so every action in it counts as legal. Minari "
                "keeps them with record_infos=True."
            )
        return self._read_episodes(spec)

    def _read_episodes(self, spec: Spec) -> Iterator[Array]:
        steps, miscounted = 0, f"the dataset should have {self.step_count:,} steps in all"
        with self._open() as stored_episode:
            for number in range(self.episode_count):
                with self._reading(f"episode {number}"):
                    episode = stored_episode(number)
                    steps += step_count(episode)
                    if steps > self.step_count:
                        raise BadEpisode(f"{miscounted}, and this one goes beyond that")
                    rows = to_rows(episode, spec, self.action_space, self.is_lossy)
                    if number == self.episode_count - 1 and steps < self.step_count:
                        raise BadEpisode(f"{miscounted}, and is cut short here, at {steps:,}")
                yield rows
