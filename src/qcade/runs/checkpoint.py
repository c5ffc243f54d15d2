"""Checkpoints: immutable files, and a manifest that names them and is replaced last."""

import contextlib
import json
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from qcade.config.files import FORMAT, check_format
from qcade.errors import UsageError
from qcade.replay.ring import Ring
from qcade.runs.files import write_atomically, writing
from qcade.runs.folder import Folder
from qcade.runs.logs import read_rows
from qcade.state import Array, State, pack, unpack

SEGMENT_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Manifest:
    serial: int = 0
    state: dict[str, Any] | None = None  # file, bytes, checksum; None before the first checkpoint
    segments: list[dict[str, Any]] = field(default_factory=list)  # the same, and start and stop
    rows: int = 0
    logs: dict[str, int] = field(default_factory=dict)  # each one's length in bytes
    about: dict[str, Any] = field(default_factory=dict)  # settings, spec, versions, fingerprints
    finished: dict[str, Any] | None = None


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def damaged(path: Path, how: str) -> UsageError:
    return UsageError(
        f"{path} is damaged: {how}. Nothing was changed. Restore it from a copy, or go on from "
        "the run's weights with --init-from."
    )


class Checkpoints:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.path = folder.manifest
        self.manifest = Manifest()

    def begin(self) -> None:
        """Start from nothing. The empty manifest tells an early kill from a deleted checkpoint."""
        with writing(self.path):
            self.folder.checkpoint.mkdir(exist_ok=True)
        self._commit(Manifest())
        self.folder.clear()

    def read(self) -> Manifest:
        if not self.path.exists():
            if self.folder.model.exists():
                raise UsageError(
                    f"{self.folder.path} has no checkpoint, so it cannot resume. Go on from its "
                    "weights in a new run, with --init-from."
                )
            return self.manifest
        try:
            content = json.loads(self.path.read_bytes())
            check_format(content.pop("format"), self.path)
            if content.pop("checksum") != _checksum(content):
                raise ValueError("its checksum differs")
            self.manifest = Manifest(**content)
        except UsageError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise damaged(self.path, str(error)) from None
        for log in (self.folder.metrics, self.folder.episodes):
            if (log.stat().st_size if log.exists() else 0) < self.manifest.logs.get(log.name, 0):
                raise damaged(log, "it is shorter than at the checkpoint")
        read_rows(self.folder.metrics)  # a damaged line must not wait for the end of the run
        return self.manifest

    def _commit(self, manifest: Manifest) -> None:
        content = json.loads(json.dumps(asdict(manifest)))
        text = json.dumps({"format": FORMAT, "checksum": _checksum(content), **content})
        write_atomically(self.path, text.encode())
        self.manifest = manifest

    def _sweep(self) -> None:
        """Removes what the manifest does not name: old files, and those of a failed attempt."""
        entries = [*self.manifest.segments, *filter(None, [self.manifest.state])]
        needed = {self.path.name, *(entry["file"] for entry in entries)}
        for file in self.folder.own_files():
            if file.parent == self.folder.checkpoint and file.name not in needed:
                with contextlib.suppress(PermissionError):  # held open on Windows, until next time
                    file.unlink()

    def _write(self, name: str, arrays: dict[str, Array]) -> dict[str, Any]:
        content = safetensors.numpy.save(arrays)
        write_atomically(self.folder.checkpoint / name, content)
        return {"file": name, "bytes": len(content), "checksum": zlib.crc32(content)}

    def _read(self, entry: dict[str, Any]) -> dict[str, Array]:
        path = self.folder.checkpoint / Path(entry["file"]).name
        if not path.is_file() or path.stat().st_size != entry["bytes"]:
            raise damaged(path, "it is missing or cut off")
        content = path.read_bytes()
        if zlib.crc32(content) != entry["checksum"]:
            raise damaged(path, "its checksum differs")
        return safetensors.numpy.load(content)

    def _new_segments(self, ring: Ring, serial: int) -> list[dict[str, Any]]:
        segments = [entry for entry in self.manifest.segments if entry["stop"] > ring.oldest]
        # The newest saved row may since have been marked as an episode's last, so it goes again.
        start = max(ring.oldest, segments[-1]["stop"] - 1 if segments else 0)
        row_bytes = sum(column.nbytes for column in ring.columns.values()) // ring.capacity
        while start < ring.count:
            wrap = start - start % ring.capacity + ring.capacity
            stop = min(ring.count, wrap, start + max(1, SEGMENT_BYTES // row_bytes))
            entry = self._write(f"rows-{serial}-{start}.safetensors", ring.segment(start, stop))
            segments.append({**entry, "start": start, "stop": stop})
            start = stop
        return segments

    def save(self, state: State, ring: Ring | None, logs: dict[str, int], about: State) -> None:
        serial, arrays = self.manifest.serial + 1, dict[str, Array]()
        tree = json.dumps(pack(state, arrays)).encode()
        arrays["tree"] = np.frombuffer(tree, np.uint8)
        self._sweep()
        try:
            with writing(self.path):
                self.folder.checkpoint.mkdir(exist_ok=True)
            if not self.path.exists():  # deleted while training, so no old segment is there
                self.manifest = Manifest()
            segments = self._new_segments(ring, serial) if ring else []
            entry = self._write(f"state-{serial}.safetensors", arrays)
        except Exception:
            self._sweep()
            raise
        self._commit(Manifest(serial, entry, segments, ring.count if ring else 0, logs, about))
        self._sweep()

    def finish(self, finished: dict[str, Any]) -> None:
        self._commit(replace(self.manifest, finished=finished))

    def load(self, ring: Ring) -> State:
        assert self.manifest.state is not None
        arrays = self._read(self.manifest.state)
        for entry in self.manifest.segments:  # oldest first, so that newer rows win
            ring.load_segment(entry["start"], entry["stop"], self._read(entry))
        ring.count = self.manifest.rows
        state: State = unpack(json.loads(arrays["tree"].tobytes()), arrays)
        return state
