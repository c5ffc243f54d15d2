"""The names in a run's folder, and who may write to it."""

import contextlib
import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from qcade.config.files import read_file_settings, read_toml, to_toml
from qcade.config.settings import Settings
from qcade.config.values import number
from qcade.errors import UsageError
from qcade.runs.files import PARTIAL, write_atomically, writing

RUNS = Path("runs")
LOCK = ".lock"
LEDGER = "sweep.json"  # marks a sweep's folder
_OWN = re.compile(
    r"(config\.toml|(model|best)\.safetensors|(metrics|episodes)\.jsonl|snapshots/\d+\.safetensors"
    r"|checkpoint/(manifest\.json|(state|rows)-[\d-]+\.safetensors)"
    rf"|tensorboard/events\.out\.tfevents\..*)({re.escape(PARTIAL)})?"
)


@dataclass(frozen=True)
class Folder:
    path: Path

    @classmethod
    def new(cls, env: str, algo: str) -> "Folder":
        """Claims a name under runs/ by making it, so that simultaneous runs cannot share one."""
        label = re.sub(r"[^\w+.-]+", "-", env.rpartition(":")[2])
        stem = f"{label}-{algo}-{time.strftime('%Y%m%d-%H%M%S')}"
        for suffix in itertools.chain([""], (f"-{n}" for n in itertools.count(2))):
            path = RUNS / (stem + suffix)
            with writing(path):
                path.parent.mkdir(exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    path.mkdir()
                    break
        return cls(path)

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def best(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def episodes(self) -> Path:
        return self.path / "episodes.jsonl"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint"

    @property
    def manifest(self) -> Path:
        return self.checkpoint / "manifest.json"

    def snapshot(self, step: int) -> Path:
        return self.path / "snapshots" / f"{step}.safetensors"

    def holds_run(self) -> bool:
        """A user's own settings file may be called config.toml too, but has no format."""
        if self.config.is_file():
            return (
                self.model.exists()
                or self.checkpoint.is_dir()
                or "format" in read_toml(self.config)
            )
        return self.model.exists() and self.metrics.exists()

    def holds_sweep(self) -> bool:
        return (self.path / LEDGER).is_file()

    def read_settings(self) -> Settings:
        if not self.config.is_file():
            raise UsageError(f"{self.path} is not a run: it has no config.toml. Check the path.")
        raw = read_toml(self.config)
        if "format" not in raw:
            raise UsageError(f"{self.config} is not a run's: it has no format. Check the path.")
        return Settings(**read_file_settings(raw, self.config))

    def write_settings(self, settings: Settings) -> None:
        write_atomically(self.config, to_toml(settings).encode())

    def own_files(self) -> list[Path]:
        files = [*self.path.glob("*"), *self.path.glob("*/*")]
        own = [file for file in files if _OWN.fullmatch(file.relative_to(self.path).as_posix())]
        # A link must not lead a deletion out of the folder.
        return [file for file in own if file.parent == self.path or not file.parent.is_symlink()]

    def check_place(self) -> None:
        existing = next(
            path for path in (self.path, *self.path.absolute().parents) if path.exists()
        )
        if not existing.is_dir():
            raise UsageError(f"{existing} is a file, not a folder. Choose another --out.")

    def check_free(self, overwrite: bool) -> None:
        self.check_place()
        if self.holds_run():
            if not overwrite:
                raise UsageError(
                    f"{self.path} already holds a run. Add --resume to continue it, --overwrite "
                    "to replace it, or choose another --out."
                )
            return
        leftovers = (LOCK, self.config.name + PARTIAL)
        others = sorted(file for file in self.path.glob("*") if file.name not in leftovers)
        clashes = [file for file in self.own_files() if file.name not in leftovers]
        if clashes or (others and not overwrite):
            raise UsageError(
                f"{self.path} holds other files, such as {(clashes or others)[0].name}. "
                "Choose a new or empty --out."
            )

    def clear(self) -> None:
        """Removes a run's own files, but for the two that mark the folder and are then replaced."""
        with writing(self.path):
            for file in self.own_files():
                if file not in (self.config, self.manifest):
                    file.unlink()

    def wait_until_free(self, seconds: float) -> None:
        """Gives a process that is on its way out the time to save."""
        if (self.path / LOCK).exists():
            with contextlib.suppress(OSError), filelock.FileLock(self.path / LOCK, seconds):
                pass

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its holder dies, so it is never stale."""
        lock = filelock.FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                f"Another process is using {self.path}. Stop it, or wait for it to finish."
            ) from None
        except OSError as error:
            raise UsageError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another folder."
            ) from None
        try:
            yield
        finally:
            lock.release()


def find_weights(run: Path, weights: str | int | None = None) -> Path:
    """The file that a folder and `latest`, `best` or a step name. A file names itself."""
    if not run.exists():
        raise UsageError(f"There is no run at {run}. Give a run's folder or a weights file.")
    choice = str("latest" if weights is None else weights).lower()
    if run.is_file():
        if choice != "latest":
            raise UsageError(
                f"{run} is one file, so --weights has nothing to choose. Give its folder."
            )
        return run
    if Folder(run).holds_sweep():
        raise UsageError(f"{run} is a sweep. Give one of its runs, from {run / 'trials'}.")
    folder = Folder(run)
    named = {"latest": folder.model, "best": folder.best}
    file = named.get(choice) or folder.snapshot(number("weights (latest, best or a step)", choice))
    if not file.is_file():
        steps = [path.stem for path in run.glob("snapshots/*.safetensors") if path.stem.isdigit()]
        present = [name for name, path in named.items() if path.exists()] + sorted(steps, key=int)
        if not present:
            raise UsageError(
                f"{run} holds no weights. Give a run's folder, once it has saved some."
            )
        raise UsageError(f"{run} has no weights {choice}. Choose from: {', '.join(present[:20])}.")
    return file
