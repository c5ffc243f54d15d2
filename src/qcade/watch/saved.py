"""`qcade watch`: a saved agent on the page, with newer weights whenever its run saves some."""

import contextlib
import queue
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from qcade.errors import UsageError, notes
from qcade.nets.network import QNetwork
from qcade.runs.curves import History, panels, thinned
from qcade.runs.folder import LOCK, Folder
from qcade.runs.model import Model
from qcade.video.playthrough import Playthrough
from qcade.watch.frames import Message
from qcade.watch.modes import Match, Search
from qcade.watch.playback import Playback, serve

if TYPE_CHECKING:  # `record` uses this module without aiohttp
    from qcade.watch.server import Server

REFRESH_SECONDS = 1.0
CURVE_POINTS = 240


def is_training(run: Path) -> bool:
    """Whether another process holds the run's lock."""
    if not (run / LOCK).is_file():
        return False
    try:
        with filelock.FileLock(run / LOCK, blocking=False):
            return False
    except OSError as error:
        return isinstance(error, filelock.Timeout)


def await_first_weights(run: Path) -> None:
    model = Folder(run).model
    if not model.exists() and is_training(run):
        notes.info("Waiting for the run's first weights, from an evaluation or a checkpoint.")
        while not model.exists() and is_training(run):
            time.sleep(0.25)


def publish_curves(history: History, server: "Server") -> None:
    """If the run has logged anything new."""
    if not history.refresh():
        return
    curves = []
    for panel in panels(history.columns):
        x, y = thinned(history.curve(panel), CURVE_POINTS)
        if len(x) and panel.against == "step":
            curves.append({"title": panel.title, "x": x.tolist(), "y": y.tolist()})
    server.publish("curves", curves=curves)


class NewestWeights:
    """Keeps a network equal to a file that training replaces."""

    def __init__(self, path: Path, network: QNetwork) -> None:
        self.path, self.network = path, network
        self.version: tuple[int, int] | None = None
        self.step = 0

    def refresh(self) -> bool:
        """Whether it loaded any. The file is missing for a while when its run is overwritten."""
        with contextlib.suppress(OSError, UsageError):
            status = self.path.stat()
            if (status.st_ino, status.st_mtime_ns) == self.version:
                return False
            self.version = status.st_ino, status.st_mtime_ns
            model, own = Model.read(self.path), self.network.state_dict()
            shapes = [{name: x.shape for name, x in each.items()} for each in (own, model.weights)]
            if shapes[0] != shapes[1] or model.settings.env != self.network.settings.env:
                notes.warning(f"{self.path} now holds another agent. Start again to watch it.")
                return False
            self.network.load_state_dict(model.weights)
            self.step = model.step
            return True
        return False


def watch(
    play: Playthrough,
    run: Path,
    weights: Path,
    server: "Server",
    search: Search,
    stopped: Callable[[], object],
) -> None:
    """Plays on this thread, since some games can draw only on the main one."""
    commands: queue.SimpleQueue[Message] = queue.SimpleQueue()
    newest, history = NewestWeights(weights, play.network), History(Folder(run).metrics)
    newest.refresh()
    for_two, refreshed_at = play.spec.players == 2, -REFRESH_SECONDS
    playback = Match(play, newest.step, 0, search) if for_two else Playback(play, newest.step)

    def update(received: list[Message]) -> tuple[Message | None, float]:
        nonlocal refreshed_at
        if playback.watched and time.monotonic() > refreshed_at + REFRESH_SECONDS:
            if newest.refresh():
                playback.weights_step = newest.step
            if run.is_dir():
                publish_curves(history, server)
            refreshed_at = time.monotonic()
        return playback.update(received)

    name, algo = play.source.name.text, play.network.settings.algo
    server.start(commands.put, env=name, run=run.absolute().name, algo=algo)
    serve(update, commands, server.publish, stopped)
