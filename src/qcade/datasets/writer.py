"""Adds whole episodes to a Minari dataset, so that a kill at any moment leaves a sound one.

A kill can ruin an HDF5 file that is open for writing. So episodes go into a copy, which then takes
the file's place. The metadata, whose count says which episodes exist, is replaced last.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from qcade.config.files import FORMAT
from qcade.config.values import PathLike
from qcade.datasets import origin
from qcade.datasets.dataset import MAIN_FILE, METADATA, Dataset, data_folder
from qcade.datasets.rows import Tree, from_rows, kept_space
from qcade.envs.source import Env, Source
from qcade.errors import UsageError, import_extra
from qcade.runs.files import PARTIAL, sync_folder, write_atomically, writing
from qcade.runs.folder import LOCK, Folder
from qcade.spec import Spec
from qcade.state import Array

COMPRESSED_BYTES = 2**14  # smaller arrays would only grow


class Recorded(NamedTuple):
    rows: Array  # T + 1 of them, from the reset's to the last step's
    seed: int | None = None  # the reset's


def _write_tree(group: Any, tree: Tree) -> None:
    for name, value in tree.items():
        if isinstance(value, dict):
            _write_tree(group.create_group(name), value)
        elif value.nbytes < COMPRESSED_BYTES:
            group.create_dataset(name, data=value)
        else:
            chunks = (min(len(value), max(1, 2**18 // value[0].nbytes)), *value.shape[1:])
            group.create_dataset(name, data=value, chunks=chunks, compression="gzip")


class DatasetWriter:
    """Refuses at once a folder that cannot take this environment's episodes.

    Nothing is written before the first episode. Several processes may add to one dataset.
    """

    def __init__(self, path: PathLike, source: Source, spec: Spec, env: Env, player: str) -> None:
        """`env` is only asked for its spaces. `player` is stored with each episode."""
        self.path, self.source, self.spec = Path(path).expanduser(), source, spec
        self.data, self.player = data_folder(self.path), player
        self.h5py = import_extra("h5py", "datasets")
        self.spaces = kept_space(env.observation_space, spec), env.action_space
        self.empty = self._empty_metadata(env)
        Folder(self.data).check_place()
        existing = next(x for x in (self.data, *self.data.absolute().parents) if x.exists())
        if not os.access(existing, os.W_OK):
            raise UsageError(f"{existing} is not a writable folder. Choose another --out.")
        self.episode_count: int = self._current_metadata()["total_episodes"]

    def _empty_metadata(self, env: Env) -> dict[str, Any]:
        minari = import_extra("minari", "datasets")
        name = re.sub(r"[^\w-]+", "-", self.path.resolve().name) or "dataset"
        metadata = {
            "dataset_id": name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0",
            "minari_version": minari.__version__,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "observation_space": minari.serialization.serialize_space(self.spaces[0]),
            "action_space": minari.serialization.serialize_space(self.spaces[1]),
            "total_episodes": 0,
            "total_steps": 0,
            "qcade": {
                "format": FORMAT,
                "settings": origin.settings_of(self.source),
                "spec": self.spec.to_json(),
            },
        }
        # With this, Minari can build the environment again. Not every one can be described.
        with contextlib.suppress(TypeError, ValueError):
            if self.source.registration and env.spec:
                metadata["env_spec"] = env.spec.to_json()
        return metadata

    def _current_metadata(self) -> dict[str, Any]:
        if not (self.data / METADATA).exists():
            ours = (self.data, self.data / LOCK, self.data / (METADATA + PARTIAL))
            found = [*self.path.glob("*"), *self.data.glob("*")]
            if other := next((file for file in found if file not in ours), None):
                raise UsageError(
                    f"{self.path} holds other files, such as {other.name}. Choose a new or empty "
                    "--out, or a dataset to add to."
                )
            return self.empty
        dataset = Dataset(self.path)
        if dataset.episode_count or "qcade" in dataset.metadata:
            dataset.check_fits(self.spec, self.source)
            dataset.check_not_cut_short()
        same = dataset.spaces_in(self.empty) == (dataset.observation_space, dataset.action_space)
        if dataset.format != "hdf5" or dataset.is_lossy or not same:
            raise UsageError(
                f"{self.path} has other spaces, or is not stored as exact hdf5, so qcade cannot "
                "add to it. Choose another --out."
            )
        return dataset.metadata

    def add(self, rows: Array, seed: int | None = None) -> None:
        """One finished episode. It is on the disk when this returns."""
        self.add_all([Recorded(rows, seed)])

    def add_all(self, episodes: Sequence[Recorded]) -> None:
        with writing(self.path):
            self.data.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.data / LOCK):
                metadata = self._current_metadata()  # another process may have added some
                if metadata is self.empty:
                    write_atomically(self.data / METADATA, json.dumps(metadata).encode())
                count = metadata["total_episodes"]
                self._extend_main_file(count, episodes)
                totals = {
                    "total_episodes": count + len(episodes),
                    "total_steps": metadata["total_steps"] + sum(len(x.rows) - 1 for x in episodes),
                    "dataset_size": round((self.data / MAIN_FILE).stat().st_size / 1e6, 1),
                }
                write_atomically(self.data / METADATA, json.dumps(metadata | totals).encode())
        self.episode_count = count + len(episodes)

    def _extend_main_file(self, count: int, episodes: Sequence[Recorded]) -> None:
        main, partial = self.data / MAIN_FILE, self.data / (MAIN_FILE + PARTIAL)
        try:
            if count:
                shutil.copyfile(main, partial)
            # Through a Python file, a full disk is an OSError, and HDF5 takes no lock of its own.
            with partial.open("r+b" if count else "w+b") as raw:
                with self.h5py.File(raw, "r+" if count else "w", track_order=True) as file:
                    for number in range(count, len(file)):  # a kill came before they were counted
                        del file[f"episode_{number}"]
                    for number, episode in enumerate(episodes, count):
                        self._write_episode(file.create_group(f"episode_{number}"), number, episode)
                raw.flush()
                os.fsync(raw.fileno())
            partial.replace(main)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(self.data)

    def _write_episode(self, group: Any, number: int, episode: Recorded) -> None:
        group.attrs.update(id=number, total_steps=len(episode.rows) - 1, player=self.player)
        if episode.seed is not None:
            group.attrs["seed"] = episode.seed
        _write_tree(group, from_rows(episode.rows, self.spec, *self.spaces))
