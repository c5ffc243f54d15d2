"""`train --watch`: the page for a run in progress. With no page open, it does nothing.

A worker process plays the game, so that it shares no generator, lock or crash with the run.
"""

import contextlib
import queue
import threading
import time
from collections import deque
from typing import Any

from qcade import user_code
from qcade.acting import greedy_actions
from qcade.config.settings import Settings
from qcade.envs.runner import Runner
from qcade.envs.source import Source
from qcade.envs.terms import Terms
from qcade.errors import RunError, UsageError, tell
from qcade.nets.network import QNetwork
from qcade.processes import CannotTravel, Worker, WorkerLost
from qcade.runs.curves import History
from qcade.runs.logs import Row
from qcade.spec import Spec
from qcade.state import Array
from qcade.training.loop import Trainer
from qcade.video.game import TRACE_STEPS, TimeStep
from qcade.video.playthrough import Playthrough, consult
from qcade.watch.frames import Frame, Message
from qcade.watch.modes import Match
from qcade.watch.playback import Playback, serve
from qcade.watch.saved import REFRESH_SECONDS, publish_curves
from qcade.watch.server import Server

PAUSED_SECONDS = 0.05
STOP_SECONDS = 2.0

Weights = tuple[dict[str, Array], int]  # and the step that they are from


class WatchedGame:
    """Lives in the worker. The game starts with the first weights."""

    def __init__(self, spec: Spec, settings: Settings, source: Source, torso: Any) -> None:
        if torso is not None:
            user_code.OBJECTS[settings.torso] = torso
        self.network, self.source = QNetwork(spec, settings).place("cpu"), source
        self.playback: Playback | None = None

    def update(self, commands: list[Message], weights: Weights | None) -> Any:
        if weights:
            arrays, step = weights
            self.network.load_arrays(arrays)
            if self.playback is None:
                slot = 2 * self.network.settings.num_envs
                play = Playthrough(self.network, self.source, Terms(), slot)
                for_two = play.spec.players == 2
                self.playback = Match(play, step, None) if for_two else Playback(play, step)
            self.playback.weights_step = step
        assert self.playback is not None
        return self.playback.update(commands)

    def close(self) -> None:
        if self.playback:
            self.playback.game.close()


def _runner(trainer: Trainer) -> Runner:
    runner = trainer.experience.runner
    assert isinstance(runner, Runner), "an offline run cannot be watched live"
    return runner


def _spare_environment(trainer: Trainer) -> Source | None:
    """None where one more copy of the user's game may not exist, or may not be built."""
    own = _runner(trainer).plan.source
    plentiful = own.is_gymnasiums_own or own.name.family != "other"
    source = trainer.recorder.eval_source or (own if plentiful else None)
    return None if source is None or source.is_instance else source


class LiveView:
    def __init__(self, trainer: Trainer, server: Server) -> None:
        self.trainer, self.server = trainer, server
        self.watched = self.paused = self.closing = False
        self.source = _spare_environment(trainer)
        self.worker: Worker | None = None
        self.commands: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.unsent: deque[Weights] = deque(maxlen=1)
        self.history = History(trainer.folder.metrics)
        self.refreshed_at = -REFRESH_SECONDS
        self.values: list[float] = []
        settings = trainer.settings
        server.publish("frame", kind="notice", notice="Starting the game…")
        self._publish_status()
        server.start(
            self._handle, env=settings.env, run=trainer.folder.path.name, algo=settings.algo
        )

    def _handle(self, command: Message) -> None:
        """On the server's thread."""
        if command.get("do") == "pause_training":
            self.paused = command.get("value") is True
        elif self.source:
            self.commands.put(command)
        if command.get("do") == "watched":
            self.watched = command["value"]

    def show(self, row: Row | None) -> None:
        """Between ticks. While training is paused, this does not return."""
        trainer = self.trainer
        if self.watched:
            self._update()
        if self.paused and not trainer.outcome:
            self.refreshed_at = -REFRESH_SECONDS
            self._update(paused=True)
            tell(f"Training is paused from the page. Resume it at {self.server.url}")
            while self.paused and not (trainer.signals.received or trainer.stop_request):
                time.sleep(PAUSED_SECONDS)
            if not self.paused:
                tell("Training has resumed.")
            self._publish_status()

    def _update(self, paused: bool = False) -> None:
        network, step = self.trainer.experience.learner.acting, self.trainer.progress.steps
        self._publish_status(paused)
        if time.monotonic() > self.refreshed_at + REFRESH_SECONDS or self.trainer.outcome:
            if self.source:
                self.unsent.append((network.arrays(), step))
            publish_curves(self.history, self.server)
            self.refreshed_at = time.monotonic()
        if self.source and not self.worker and not self.trainer.outcome:
            torso = user_code.OBJECTS.get(network.settings.torso)
            try:
                self.worker = Worker(
                    WatchedGame, network.spec, network.settings, self.source, torso
                )
                threading.Thread(target=self._relay, args=(self.worker,), daemon=True).start()
            except CannotTravel:
                self.source = None
        if not self.source:
            self._publish_training_environment()

    def _relay(self, worker: Worker) -> None:
        """On a thread of its own, so that training never waits for the watched game."""

        def update(commands: list[Message]) -> Any:
            return worker.call("update", commands, self.unsent.pop() if self.unsent else None)

        try:
            worker.wait_until_built()
            serve(update, self.commands, self.server.publish, lambda: self.closing)
        except (UsageError, RunError, CannotTravel, WorkerLost) as error:
            if not self.closing:
                notice = f"The watched game has stopped: {error}\nTraining goes on."
                self.server.publish("frame", kind="notice", notice=notice)

    def _publish_status(self, paused: bool = False) -> None:
        trainer = self.trainer
        self.server.publish(
            "training",
            paused=paused,
            stopped_by=trainer.outcome and trainer.outcome.stopped_by,
            folder=str(trainer.folder.path),
            step=trainer.progress.steps,
            steps=trainer.settings.steps,
            epsilon=trainer.experience.epsilon,
            seconds_left=trainer.progress.seconds_left(trainer.settings),
        )

    def _publish_training_environment(self) -> None:
        """The first one's observation, without touching it."""
        experience, progress = self.trainer.experience, self.trainer.progress
        runner, actor = _runner(self.trainer), experience.actor
        now = TimeStep.of(experience.spec, progress.episodes + 1, runner.rows[:1], None)
        now.scores, now.values, now.over = runner.returns[0], self.values, False
        q, _ = consult(actor.policy, now, {name: x[:1] for name, x in actor.state.items()})
        now.decide(q, int(greedy_actions(q[None], now.allowed[None])[0]))
        del self.values[:-TRACE_STEPS]
        frame = Frame(now, {"controls": False, "weights_step": progress.steps}, drawn=True)
        self.server.publish("frame", **frame.message())

    def close(self) -> None:
        """Hidden pages, too, get the last status and curves."""
        self.closing = True
        self._publish_status()
        if self.server.viewers:
            with contextlib.suppress(UsageError):  # it must not hide why the run has stopped
                publish_curves(self.history, self.server)
        if self.worker:
            self.worker.stop(STOP_SECONDS)
