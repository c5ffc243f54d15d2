"""A process that plays a copy of the network in training.

Being apart, the watched game shares no generator, lock or crash with the run.
"""

import contextlib
import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

import cloudpickle
import torch

from qcade.children import become_child, messages, reap, send, start_child
from qcade.envs.source import Source
from qcade.errors import RunError, UsageError
from qcade.nets import bodies
from qcade.nets.network import QNetwork
from qcade.runs.files import strict_json
from qcade.video.playthrough import Playthrough
from qcade.watch.show import Command, Show

PARTING_SECONDS = 2.0


def notice(text: str) -> str:
    return strict_json({"kind": "notice", "notice": text})


def pack_game(network: QNetwork, source: Source) -> bytes | None:
    """All but the weights. None if the environment or the torso cannot leave this process."""
    torso = bodies.GIVEN.get(network.settings.torso)
    try:
        return bytes(cloudpickle.dumps((network.spec, network.settings, source, torso)))
    except Exception:
        return None


class StandIn:
    """The trainer's end. Threads do the talking, so that nothing here ever waits."""

    def __init__(
        self,
        game: bytes,
        network: QNetwork,
        step: int,
        commands: "queue.SimpleQueue[Command | None]",
        publish: Callable[[str], None],
    ) -> None:
        self.commands, self.publish = commands, publish
        self.closing = False
        self.process = start_child(main)
        opening = (game, network.arrays(), step)
        threading.Thread(target=self._tell, args=(opening,), daemon=True).start()
        threading.Thread(target=self._listen, daemon=True).start()

    def send_weights(self, network: QNetwork, step: int) -> None:
        if self.commands.empty() and self.process.poll() is None:  # or copies would pile up
            self.commands.put({"weights": network.arrays(), "step": step})

    def _tell(self, message: Any) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(OSError), self.process.stdin as pipe:
            while message is not None:
                send(pipe, message)
                message = self.commands.get()

    def _listen(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as pipe:
            for line in pipe:
                if line.endswith(b"\n"):
                    self.publish(line.decode())
        if (status := self.process.wait()) and not self.closing:
            self.publish(notice(f"The watched game ended with status {status}. Training goes on."))

    def close(self) -> None:
        self.closing = True
        self.commands.put(None)
        reap(self.process, PARTING_SECONDS)


def _relay(pipe: IO[bytes], commands: "queue.SimpleQueue[Command]", newest: dict[str, Any]) -> None:
    for message in messages(pipe):
        if "weights" in message:
            newest["weights"] = message
        else:
            commands.put(message)
    newest["closed"] = True
    threading.Timer(PARTING_SECONDS, os._exit, [1]).start()  # in case the game is stuck


def main() -> None:
    requests, frames = become_child()
    torch.set_num_threads(1)

    def publish(message: str) -> None:
        frames.write(message.encode() + b"\n")
        frames.flush()

    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        game, weights, step = pickle.load(requests)
        commands: queue.SimpleQueue[Command] = queue.SimpleQueue()
        newest: dict[str, Any] = {}
        threading.Thread(target=_relay, args=(requests, commands, newest), daemon=True).start()
        spec, settings, source, torso = pickle.loads(game)
        if torso is not None:
            bodies.GIVEN[settings.torso] = torso
        network = QNetwork(spec, settings).place("cpu")
        network.load_arrays(weights)
        try:
            play = Playthrough(network, source, slot=2 * settings.num_envs)
        except (UsageError, RunError) as error:
            publish(notice(f"{error}\nTraining goes on."))
        else:
            with contextlib.closing(play):
                show = Show(play, commands, publish, step)
                while "closed" not in newest:
                    show.turn()
                    if message := newest.pop("weights", None):
                        network.load_arrays(message["weights"])
                        show.weights_step = message["step"]
    sys.stdout.flush()
    os._exit(0)  # the relay thread may be inside a read, which a normal exit would trip over
