"""Moved to sweep.py."""

from qcade.sweeps.sweep import sweep, worker_count

__all__ = ["sweep", "worker_count"]
