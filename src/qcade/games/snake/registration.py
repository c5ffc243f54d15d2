"""Puts Snake in Gymnasium's registry, without making `import qcade` wait for Gymnasium."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

SNAKE_ID = "qcade/Snake-v0"


def _register(gymnasium: ModuleType) -> None:
    if SNAKE_ID not in gymnasium.registry:
        gymnasium.register(
            SNAKE_ID,
            entry_point="qcade.games.snake.game:Snake",
            vector_entry_point="qcade.games.snake.vector:SnakeVector",
        )


class _AfterGymnasium:
    """An import hook that leaves Gymnasium to its own loader, then registers and removes itself."""

    def __init__(self) -> None:
        self.searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "gymnasium" or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:  # a loader may serve others too
                sys.meta_path.remove(self)
                _register(module)

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def register_snake() -> None:
    """At once if Gymnasium is imported, or else as soon as it is."""
    if gymnasium := sys.modules.get("gymnasium"):
        _register(gymnasium)
    else:
        sys.meta_path.insert(0, _AfterGymnasium())
