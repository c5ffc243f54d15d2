"""Moved to ranking.py."""

from qcade.sweeps.ranking import Sweep

__all__ = ["Sweep"]
