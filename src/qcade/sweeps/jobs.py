"""Moved to trial.py."""

from qcade.sweeps.trial import Test

__all__ = ["Test"]
