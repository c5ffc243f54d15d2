"""Results on standard output, and everything else on standard error."""

import contextlib
import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from qcade.errors import notes, tell

if TYPE_CHECKING:
    from qcade.scores import Evaluation


class Result(NamedTuple):
    text: str
    json: dict[str, Any] = {}
    status: int = 0


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextlib.contextmanager
def chatter_to_stderr() -> Iterator[None]:
    """Shows qcade's notes, and keeps an environment's prints out of the result."""
    handler, level = _Notes(), notes.level
    notes.addHandler(handler)
    notes.setLevel(logging.INFO)
    notes.propagate = False
    sys.stdout.flush()
    real_output = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(real_output, 1)
        os.close(real_output)
        notes.removeHandler(handler)
        notes.setLevel(level)
        notes.propagate = True


def command_line(*words: object) -> str:
    """A command that can be pasted, whatever its paths hold."""
    texts = ["qcade", *map(str, words)]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


def evaluation_result(evaluation: "Evaluation") -> Result:
    from qcade.scores import evaluation_json

    returns, (low, high) = evaluation.returns, evaluation.ci95
    lines = [f"Mean return {evaluation.mean:,.2f} over {evaluation.episodes} episodes"]
    if evaluation.episodes > 1:
        lines.append(f"  95% confidence interval {low:,.2f} to {high:,.2f}")
        spread = f"from {min(returns):,.2f} to {max(returns):,.2f}"
        lines.append(f"  standard deviation {evaluation.std:,.2f}, {spread}")
    lines.append(f"  mean length {sum(evaluation.lengths) / evaluation.episodes:,.0f} steps")
    if evaluation.seats:
        outcomes = "{wins} won, {draws} drawn, {losses} lost"
        lines.append("  " + outcomes.format(**vars(evaluation)))
        for seat, own in evaluation.seats.items():
            lines.append(f"    as the {seat} player: " + outcomes.format(**own))
        opening = f"; random opening moves in each: {evaluation.opening_moves}"
        lines.append(
            f"  {evaluation.distinct_games} of the {evaluation.episodes} games were distinct"
            + (opening if evaluation.opening_moves else "")
        )
    if evaluation.clipped_mean is not None:
        lines.append(f"  clipped {evaluation.clipped_mean:,.2f}")
    for game, own in evaluation.games.items():
        lines.append(f"  {game} {own['mean']:,.2f} (clipped {own['clipped_mean']:,.2f})")
    lines += [f"  mean {key} {value:,.2f}" for key, value in evaluation.info.items()]
    if evaluation.capped:
        lines.append(
            f"  {evaluation.capped} episodes were cut at the step cap; --max-steps moves it"
        )
    return Result("\n".join(lines), evaluation_json(evaluation))
