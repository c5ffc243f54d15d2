"""Deep Q-learning for any game with discrete actions. Only `__all__` is public."""

import importlib
from typing import TYPE_CHECKING, Any

from qcade.errors import RunError, UsageError
from qcade.games import register_games as _register_games

if TYPE_CHECKING:
    from qcade.agent import Agent
    from qcade.api import Run, evaluate, load, make, resume, train
    from qcade.planning.plan import plan
    from qcade.scores import Evaluation
    from qcade.sweeps.ranking import Sweep
    from qcade.sweeps.sweep import sweep

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Evaluation",
    "Run",
    "RunError",
    "Sweep",
    "UsageError",
    "evaluate",
    "load",
    "make",
    "plan",
    "resume",
    "sweep",
    "train",
]

# Planning without a guide needs no PyTorch, which qcade.api imports.
_HOMES = {
    "plan": "qcade.planning.plan",
    "Evaluation": "qcade.scores",
    "sweep": "qcade.sweeps.sweep",
    "Sweep": "qcade.sweeps.ranking",
}

_register_games()


def __getattr__(name: str) -> Any:
    # On first use, so that --help and worker processes never wait for PyTorch.
    if name in __all__:
        return getattr(importlib.import_module(_HOMES.get(name, "qcade.api")), name)
    raise AttributeError(f"module 'qcade' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
