"""A sweep's own record: its resolved settings, and how each trial ended."""

import contextlib
import functools
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from qcade import user_code
from qcade.config.files import FORMAT, check_format, code_names
from qcade.config.presets import Choices
from qcade.config.settings import DATASETS, Settings
from qcade.config.values import read_settings
from qcade.datasets.dataset import Dataset, data_folder
from qcade.errors import UsageError
from qcade.report.cells import spelled
from qcade.runs.files import write_atomically
from qcade.runs.folder import LEDGER, Folder
from qcade.runs.logs import Log, read_rows
from qcade.sweeps.file import VARIANT

OUTCOMES = "outcomes.jsonl"
TRIALS = "trials"
LONGEST_NAME = 64


def label(chosen: Choices) -> str:
    words = [x if name == VARIANT else f"{name}={spelled(x)}" for name, x in chosen.items()]
    return ", ".join(words) or "as given"


@functools.lru_cache
def _dataset_fingerprint(path: Path, *file_stamps: tuple[int, int]) -> str:
    """Hashing a large dataset is slow, so it is done again only when its files were touched."""
    return Dataset(path).fingerprint


def fingerprints(settings: Choices) -> dict[str, str]:
    """A hash of each of the user's files and datasets that the settings name."""
    found = {}
    for key, name in code_names(settings).items():
        fingerprint, file = user_code.fingerprint(name), user_code.source_file(name)
        # Upgrading the package behind torch.optim:AdamW must not start a sweep over.
        if fingerprint and (key in ("env", "torso") or not user_code.is_installed(str(file))):
            found[key] = fingerprint
    for key in filter(settings.get, DATASETS):
        with contextlib.suppress(UsageError, OSError):  # whoever reads it names the problem
            stats = map(Path.stat, sorted(data_folder(Path(settings[key])).iterdir()))
            stamps = [(stat.st_mtime_ns, stat.st_size) for stat in stats]
            found[key] = _dataset_fingerprint(Path(settings[key]), *stamps)
    return found


def changed_files(settings: Choices, then: dict[str, str]) -> list[Path]:
    now, names = fingerprints(settings), code_names(settings)
    changed = [key for key in then if now.get(key) != then[key]]
    files = [
        user_code.source_file(names[key]) or Path(names[key]) for key in changed if key in names
    ]
    return files + [Path(settings[key]) for key in changed if key in DATASETS]


@dataclass
class Setup:
    """One set of settings, which is trained once for each seed."""

    number: int
    name: str  # its folder
    chosen: Choices  # its value on each axis
    given: Choices  # all that the sweep file says of it
    fingerprints: dict[str, str]
    stored: Choices  # every setting but the seed; empty where the environment could not be built
    memory_bytes: int = 0
    fault: str | None = None

    @staticmethod
    def folder_name(number: int, chosen: Choices) -> str:
        words = re.sub(r"[^\w=.+]+", "-", label(chosen) if chosen else "", flags=re.ASCII)
        return f"{number:03}-{words}"[:LONGEST_NAME].rstrip("-.")

    @functools.cached_property
    def settings(self) -> Settings:
        return Settings(**read_settings(self.stored))

    @property
    def env(self) -> str:
        return str(self.given["env"])


@dataclass(frozen=True)
class Outcome:
    status: Literal["done", "failed", "pruned", "pending"] = "pending"
    cause: str | None = None
    score: float | None = None
    test_episodes: int = 0
    steps: int | None = None
    train_seconds: float | None = None
    stopped_by: str | None = None
    curve: list[tuple[int, float]] = field(default_factory=list)  # what pruning compares


@dataclass(frozen=True)
class Trial:
    setup: Setup
    seed: int
    run: Path
    outcome: Outcome

    @property
    def key(self) -> tuple[int, int]:
        return self.setup.number, self.seed


class Ledger:
    """Setups are never forgotten, so one that leaves the sweep file can come back."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.defaults: dict[str, Choices] = {}
        self.environment_defaults: dict[str, Choices] | None = {}  # None in the oldest ledgers
        self.setups: list[Setup] = []
        self.active: list[Setup] = []  # those that the sweep file asks for now
        self.seeds: list[int] = []
        self.ranges: list[str] = []  # the axes that are sampled from a range
        self.outcomes: dict[tuple[int, int], Outcome] = {}
        if Folder(path).holds_sweep():
            try:
                self._read()
            except UsageError:
                raise
            except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
                raise UsageError(
                    f"The record of the sweep in {path} is damaged ({error!r}). Restore {LEDGER} "
                    f"and {OUTCOMES} from a copy, or choose another --out."
                ) from None

    def _read(self) -> None:
        content = json.loads((self.path / LEDGER).read_bytes())
        check_format(content["format"], self.path / LEDGER)
        self.defaults, self.seeds = content["defaults"], list(map(int, content["seeds"]))
        self.ranges = content["ranges"]
        self.environment_defaults = content.get("environment_defaults")
        self.setups = [Setup(**each) for each in content["setups"]]
        for setup in self.setups:
            if not re.fullmatch(r"\d[\w=.+-]*", setup.name):
                raise ValueError("a folder's name leads elsewhere")
            # Older ledgers hold a null for each setting that names no file.
            setup.fingerprints = {key: x for key, x in setup.fingerprints.items() if x}
        self.active = [self.setups[number] for number in content["active"]]
        for row in read_rows(self.path / OUTCOMES):
            key = row.pop("setup"), row.pop("seed")
            self.outcomes[key] = Outcome(**row)

    def save(self) -> None:
        content: dict[str, Any] = {
            "format": FORMAT,
            "seeds": self.seeds,
            "ranges": self.ranges,
            "active": [setup.number for setup in self.active],
            "defaults": self.defaults,
            "environment_defaults": self.environment_defaults,
            "setups": list(map(asdict, self.setups)),
        }
        write_atomically(self.path / LEDGER, json.dumps(content).encode())

    def open_log(self) -> Log:
        path = self.path / OUTCOMES
        return Log(path, path.read_bytes().rfind(b"\n") + 1 if path.exists() else 0)

    def record(self, log: Log, trial: Trial, outcome: Outcome) -> None:
        self.outcomes[trial.key] = outcome
        log.add({"setup": trial.setup.number, "seed": trial.seed, **asdict(outcome)})
        log.sync()

    def trials_of(self, setup: Setup) -> list[Trial]:
        """Pruning one seed stands for those that have not run."""
        known = [self.outcomes.get((setup.number, seed), Outcome()) for seed in self.seeds]
        pruned = any(outcome.status == "pruned" for outcome in known)
        trials = []
        for seed, outcome in zip(self.seeds, known, strict=True):
            run = self.path / TRIALS / setup.name / f"seed-{seed}"
            if setup.fault:
                outcome = Outcome("failed", setup.fault)
            elif outcome.status == "pending" and pruned:
                outcome = Outcome("pruned")
            trials.append(Trial(setup, seed, run, outcome))
        return trials

    def trials(self) -> list[Trial]:
        return [trial for setup in self.active for trial in self.trials_of(setup)]

    def forget_deleted(self) -> list[Trial]:
        """Deleting a trial's run asks for it to be trained again. Deleting its weights does not."""
        done = [trial for trial in self.trials() if trial.outcome.status == "done"]
        deleted = [trial for trial in done if not Folder(trial.run).config.exists()]
        for trial in deleted:
            del self.outcomes[trial.key]
        return deleted
