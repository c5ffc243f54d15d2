"""What a group of environments is asked to be, and what it reports of each step."""

from dataclasses import dataclass, field
from typing import Any

from qcade import user_code
from qcade.envs.source import Source
from qcade.envs.watchdog import Hung
from qcade.envs.writer import Bounds, Misbehaved
from qcade.errors import RunError, UsageError
from qcade.spec import Spec
from qcade.state import Array

IDLE = -1


@dataclass(frozen=True)
class Plan:
    """All that a group needs to build its environments."""

    source: Source
    spec: Spec
    log_info: tuple[str, ...] = ()
    timeout_seconds: float = 0.0
    restore_steps: int = 0
    first_slot: int = 0  # evaluation's slots follow training's, so that ports never clash
    step_cap: int | None = None  # where the runner cuts an episode


@dataclass
class Report:
    """What happened in a step besides the rows, by slot."""

    infos: dict[int, dict[str, Any]] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    warnings: dict[int, str] = field(default_factory=dict)
    cut: list[int] = field(default_factory=list)  # episodes that a lost node took with it
    skipped: dict[int, float] = field(default_factory=dict)  # the reward of laps not played
    info_keys: list[str] = field(default_factory=list)  # all those at some episode's end
    restarted: Array | None = None  # from a vector that resets in the same step: the new rows

    def add(self, other: "Report") -> None:
        self.infos |= other.infos
        self.failures |= other.failures
        self.warnings |= other.warnings
        self.cut += other.cut
        self.skipped |= other.skipped
        self.info_keys = self.info_keys or other.info_keys

    def log(self, slot: int, info: dict[str, Any], keys: tuple[str, ...]) -> None:
        self.infos[slot] = {key: _plain(info[key]) for key in keys if key in info}
        self.info_keys = list(map(str, info)) if keys else []

    def check(self, every: list[Bounds], rows: Array, first_slot: int = 0) -> None:
        for bounds in every:
            for index, message, fatal in bounds.problems(rows[bounds.field.key]):
                (self.failures if fatal else self.warnings).setdefault(first_slot + index, message)


class ReusedEnvironment(UsageError):
    """A factory gave the same object twice."""


def failure(error: BaseException) -> str:
    if isinstance(error, Misbehaved | RunError | UsageError):
        return str(error)
    what = "it hung" if isinstance(error, Hung) else "it raised an error"
    return f"{what}.\n{user_code.user_traceback(error)}"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, bool | int | float) else str(value)
