"""`qcade watch`: a saved agent on the page, with newer weights whenever its run saves some."""

import contextlib
import queue
import time
from collections.abc import Callable
from pathlib import Path

from qcade.errors import UsageError, notes
from qcade.nets.network import QNetwork
from qcade.runs.curves import History, curves_message
from qcade.runs.files import strict_json
from qcade.runs.folder import Folder
from qcade.runs.model import Model
from qcade.video.playthrough import Playthrough
from qcade.watch.server import Server
from qcade.watch.show import Command, Show

LOOK_SECONDS = 1.0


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
    play: Playthrough, run: Path, weights: Path, server: Server, stopped: Callable[[], object]
) -> None:
    """Plays on this thread, since some games can draw only on the main one."""
    commands: queue.SimpleQueue[Command] = queue.SimpleQueue()
    newest, history = NewestWeights(weights, play.network), History(Folder(run).metrics)
    newest.refresh()
    show = Show(play, commands, lambda frame: server.publish("frame", frame), newest.step)
    about = {"run": run.absolute().name, "env": play.name, "algo": play.network.settings.algo}
    server.publish("about", strict_json({"kind": "about", **about}))
    server.start(commands.put)
    looked_at = -LOOK_SECONDS
    while not stopped():
        show.turn()
        if show.watched and time.monotonic() > looked_at + LOOK_SECONDS:
            if newest.refresh():
                show.weights_step = newest.step
            if run.is_dir() and history.refresh():
                server.publish("curves", curves_message(history))
            looked_at = time.monotonic()
