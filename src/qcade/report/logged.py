"""Finds runs and reads what they logged, however far they got."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from qcade.config.settings import Settings
from qcade.errors import UsageError, notes
from qcade.runs.curves import History
from qcade.runs.folder import Folder

DEEPEST_RUN = 3
FINISHED = "finished"


@dataclass(frozen=True)
class LoggedRun:
    name: str
    seed: int
    settings: dict[str, Any]  # all but the seed
    history: History
    status: str  # FINISHED, or why not: unfinished, and in a sweep failed or pruned


def _runs_in(path: Path, depth: int) -> list[Path]:
    folder = Folder(path)
    if folder.holds_sweep():
        notes.warning(f"{path} is a sweep, and is left out. Name it by itself to report on it.")
        return []
    if folder.config.is_file():
        try:
            if folder.metrics.exists() or folder.holds_run():
                return [path]
        except UsageError:
            return [path]  # reading it names the damage
    inner = sorted(child for child in path.iterdir() if child.is_dir()) if depth else []
    return [run for child in inner for run in _runs_in(child, depth - 1)]


def find_runs(paths: list[Path]) -> tuple[list[Path], list[str]]:
    """The runs, and a sentence for each folder that holds none."""
    found: dict[Path, Path] = {}
    problems = []
    for path in paths:
        if not path.is_dir():
            raise UsageError(f"{path} is not a folder. Give a run's folder, or one of runs.")
        try:
            runs = _runs_in(path, DEEPEST_RUN)
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Check it.") from None
        if not runs:
            problems.append(f"{path} holds no runs. Give a run's folder, or one of runs.")
        for run in runs:
            found.setdefault(run.resolve(), run)
    return list(found.values()), problems


def _checkpoint_is_open(folder: Folder) -> bool:
    try:
        return not json.loads(folder.manifest.read_bytes())["finished"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _has_finished(settings: Settings, history: History, folder: Folder) -> bool:
    """Told from the metrics, since a run's checkpoint may be deleted."""
    step, evaluations = history.last("step"), history.curve_of("eval_mean")
    if step is None or (len(evaluations.x) and evaluations.x[-1] < step):
        return False  # a run that evaluates ends with an evaluation
    seconds = settings.minutes and 60 * settings.minutes
    rules = [("step", settings.steps), ("episodes", settings.episodes), ("seconds", seconds)]
    if settings.stop_on == "eval":
        rules.append(("eval_mean", settings.stop_at))
    elif not _checkpoint_is_open(folder):  # the metrics do not show how full the window was
        rules.append(("return_mean", settings.stop_at))
    reached = [(history.last(key), goal) for key, goal in rules if goal is not None]
    return not reached or any(value is not None and value >= goal for value, goal in reached)


def read_run(path: Path, name: str, status: str | None = None) -> LoggedRun:
    folder = Folder(path)
    settings, history = folder.read_settings(), History(folder.metrics)
    history.refresh()
    if history.damaged:
        notes.warning(f"{folder.metrics} has damaged lines ({history.damaged:,}), now left out.")
    status = status or (FINISHED if _has_finished(settings, history, folder) else "unfinished")
    shared = asdict(settings)
    return LoggedRun(name, shared.pop("seed"), shared, history, status)
