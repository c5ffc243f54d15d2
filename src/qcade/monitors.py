"""The live page and TensorBoard, for a run. These are options of a call, and are never stored."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from qcade.config.values import switch
from qcade.errors import import_extra
from qcade.runs.logs import Row
from qcade.training.loop import Trainer
from qcade.training.prepare import Finished
from qcade.watch.address import Address, open_server, optional_address

Monitor = Callable[[Row | None], None]


@dataclass(frozen=True)
class MonitorOptions:
    address: Address | None = None
    tensorboard: bool = False

    @classmethod
    def read(
        cls, watch: object, host: object, port: object, browser: object, tensorboard: object
    ) -> "MonitorOptions":
        return cls(optional_address(watch, host, port, browser), switch("tensorboard", tensorboard))


class Monitors:
    """Made before the run's folder is touched, so a missing extra or a busy port loses nothing."""

    def __init__(self, options: MonitorOptions, stack: contextlib.ExitStack) -> None:
        self.tensorboard, self.server = options.tensorboard, None
        if options.tensorboard:
            import_extra("tensorboard", "tensorboard")
        if options.address:
            self.server = stack.enter_context(open_server(options.address))

    def attach(self, run: Trainer | Finished, stack: contextlib.ExitStack) -> list[Monitor]:
        """Each wants every record of progress. A finished run still gets its event file."""
        attached: list[Monitor] = []
        if self.tensorboard:
            from qcade.runs.tensorboard import EventLog

            attached.append(stack.enter_context(contextlib.closing(EventLog(run.folder))).show)
        if self.server and isinstance(run, Trainer):
            from qcade.watch.live import LiveView

            view = LiveView(run, self.server)
            attached.append(stack.enter_context(contextlib.closing(view)).show)
        return attached
