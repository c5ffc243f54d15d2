"""`train --watch`: the page for a run in progress. With no page open, it does nothing."""

import queue
import time
from collections import deque

import numpy as np

from qcade.envs.source import Source
from qcade.runs.curves import History, curves_message
from qcade.runs.files import strict_json
from qcade.runs.logs import Row
from qcade.training.loop import Trainer
from qcade.video.playthrough import TRACE_STEPS, Moment, rate
from qcade.watch.scene import scene
from qcade.watch.server import Server
from qcade.watch.show import Command
from qcade.watch.stand_in import StandIn, notice, pack_game

REFRESH_SECONDS = 1.0
PAUSED_SECONDS = 0.05


def _spare_environment(trainer: Trainer) -> Source | None:
    """None where one more copy of the user's game may not exist, or may not be built."""
    own = trainer.experience.runner.plan.source
    plentiful = own.is_gymnasiums_own or own.name.family != "other"
    source = trainer.recorder.eval_source or (own if plentiful else None)
    return None if source is None or source.is_instance else source


class LiveView:
    def __init__(self, trainer: Trainer, server: Server) -> None:
        self.trainer, self.server = trainer, server
        self.watched = self.paused = False
        self.commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self.stand_in: StandIn | None = None
        self.history = History(trainer.folder.metrics)
        self.refreshed_at = -REFRESH_SECONDS
        self.values: deque[float] = deque(maxlen=TRACE_STEPS)
        source, settings = _spare_environment(trainer), trainer.settings
        self.game = None if source is None else pack_game(trainer.experience.learner.acting, source)
        about = {"run": trainer.folder.path.name, "env": settings.env, "algo": settings.algo}
        server.publish("about", strict_json({"kind": "about", **about}))
        self._publish_frame(notice("Starting the game…"))
        self._publish_status()
        server.start(self._obey)

    def _obey(self, command: Command) -> None:
        """On the server's thread."""
        do, value = command.get("do"), command.get("value")
        if do == "pause_training":
            self.paused = value is True
            return
        if do == "watched":
            self.watched = bool(value)
        if self.game:
            self.commands.put({"do": do, "value": value})  # no other keys, such as weights

    def show(self, row: Row | None) -> None:
        """Between ticks. While training is paused, this does not return."""
        trainer = self.trainer
        if self.watched:
            self._update()
        if self.paused and not trainer.outcome:
            self.refreshed_at = -REFRESH_SECONDS
            self._update(paused=True)
            while self.paused and not (trainer.signals.received or trainer.stop_request):
                time.sleep(PAUSED_SECONDS)
            self._publish_status()

    def _update(self, paused: bool = False) -> None:
        network, step = self.trainer.experience.learner.acting, self.trainer.progress.steps
        self._publish_status(paused)
        if not self.game:
            self._mirror()
        elif not self.stand_in and not self.trainer.outcome:
            self.stand_in = StandIn(self.game, network, step, self.commands, self._publish_frame)
        if time.monotonic() > self.refreshed_at + REFRESH_SECONDS or self.trainer.outcome:
            if self.stand_in:
                self.stand_in.send_weights(network, step)
            if self.history.refresh():
                self.server.publish("curves", curves_message(self.history))
            self.refreshed_at = time.monotonic()

    def _publish_frame(self, frame: str) -> None:
        self.server.publish("frame", frame)

    def _publish_status(self, paused: bool = False) -> None:
        trainer = self.trainer
        status = {
            "kind": "training",
            "paused": paused,
            "stopped_by": trainer.outcome and trainer.outcome.stopped_by,
            "step": trainer.progress.steps,
            "steps": trainer.settings.steps,
            "epsilon": trainer.experience.epsilon,
            "seconds_left": trainer.progress.seconds_left(trainer.settings),
        }
        self.server.publish("training", strict_json(status))

    def _mirror(self) -> None:
        """Shows the first training environment's observation, without touching it."""
        experience, step = self.trainer.experience, self.trainer.progress.steps
        rows, spec = experience.runner.rows, experience.spec
        q, stacks, _ = rate(experience.actor.policy, rows, experience.actor.state)
        allowed = rows["mask"][0] if spec.masked else np.ones(len(q), bool)
        best = int(np.where(allowed, q, -np.inf).argmax())
        self.values.append(float(q[best]))
        episode, age, scores = (
            experience.progress.episodes + 1,
            rows["age"][0],
            experience.runner.returns[0],
        )
        moment = Moment(
            spec, episode, int(age), stacks, q, allowed, best, scores, list(self.values), False
        )
        controls = {"kind": "frame", "controls": False, "returns": [], "weights_step": step}
        self._publish_frame(strict_json(scene(moment, None) | controls))

    def close(self) -> None:
        if self.stand_in:
            self.stand_in.close()
