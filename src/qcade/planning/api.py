"""Where `qcade.plan` is still looked for."""

from qcade.planning.plan import plan

__all__ = ["plan"]
