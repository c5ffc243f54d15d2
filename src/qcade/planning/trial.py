"""Finds a way of copying whose copies behave like the original, or says why there is none."""

import contextlib
import random

import numpy as np
from gymnasium.utils import EzPickle

from qcade.envs.snapshot import take_snapshot
from qcade.envs.source import Env, Source
from qcade.envs.writer import RowWriter
from qcade.errors import UsageError
from qcade.planning.copying import Copier, CopierClass, DeepCopier, SnapshotCopier, Unfaithful
from qcade.planning.luck import global_luck
from qcade.spec import Spec
from qcade.state import Array

ROUNDS = 4
STEPS = 12
_COMPARED = {"reward": "reward", "last": "ending", "terminal": "ending", "mask": "action mask"}


def _in_brief(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0][:120].rstrip(".")
    return type(error).__name__ + (f": {first_line}" if first_line else "")


def _play(env: Env, spec: Spec, start: Array, seed: int) -> list[Array]:
    """The rows of a few random steps, which are the same steps for the same seed."""
    row, picks, rows = start.copy(), random.Random(seed), list[Array]()
    writer = RowWriter(spec, row)
    with global_luck(seed):
        while len(rows) < STEPS and not row["last"][0]:
            allowed = row["mask"][0] if spec.masked else np.ones(spec.actions.count)
            action = picks.choice(allowed.nonzero()[0].tolist())
            writer.step(0, action, env.step(spec.actions.value(action)))
            rows.append(row.copy())
    return rows


def _compare(original: list[Array], copied: list[Array]) -> None:
    for real, imagined in zip(original, copied, strict=False):
        for column in real.dtype.names or ():
            if not np.array_equal(real[column], imagined[column], equal_nan=True):
                what = _COMPARED.get(column, "observation")
                raise Unfaithful(f"the same actions gave a copy another {what} than the original")


def _try_out(copier: Copier, env: Env, spec: Spec) -> None:
    """The copy moves first and the original follows, so state that they share shows too."""
    row = spec.blank_rows(1)
    for seed in range(ROUNDS):
        if row["last"][0]:
            RowWriter(spec, row).reset(0, env.reset(seed=seed))
        try:
            copier.anchor()
            twin = copier.exact()
        except Unfaithful:
            raise
        except Exception as error:
            raise Unfaithful(f"copying it raised {_in_brief(error)}") from None
        try:
            copied = _play(twin, spec, row, seed)
        except Exception as error:
            _play(env, spec, row, seed)  # if this fails too, copying is not at fault
            raise Unfaithful(f"stepping a copy raised {_in_brief(error)}") from None
        original = _play(env, spec, row, seed)
        _compare(original, copied)
        row = original[-1]


def faithful_copier(env: Env, source: Source, spec: Spec) -> CopierClass:
    """Plays `env`, so reset it afterwards."""
    refusal = f"Cannot plan in {source.name.text.removeprefix('python:')}, because"
    if getattr(env.unwrapped, "render_mode", None) == "human":
        raise UsageError(f"{refusal} every playout would be drawn. Leave render_mode unset.")
    offers_snapshots = take_snapshot(env) is not None
    if spec.family != "other" and not offers_snapshots:
        raise UsageError(f"{refusal} its emulator has no exact snapshots. Choose another game.")
    if spec.family != "other" and source.is_instance:
        raise UsageError(f"{refusal} playouts need a second emulator. Pass the game's name.")
    ways: list[CopierClass] = [DeepCopier] if spec.family == "other" else []
    if offers_snapshots and not source.is_instance:
        ways.append(SnapshotCopier)
    for way in ways:
        with contextlib.closing(way(env, source, 0)) as copier:
            try:
                _try_out(copier, env, spec)
            except Unfaithful as error:
                reason = str(error)
            else:
                return way
    if isinstance(env.unwrapped, EzPickle) and not offers_snapshots:
        reason = f"a copy is rebuilt from its arguments and loses its state ({reason})"
    raise UsageError(
        f"{refusal} {reason}.\nPlanning needs copy.deepcopy to work, or state_dict and "
        "load_state_dict; qcade train needs neither."
    )
