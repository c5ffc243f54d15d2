"""TensorBoard's event file: always a copy of metrics.jsonl."""

import time

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from qcade.runs.files import writing
from qcade.runs.folder import Folder
from qcade.runs.logs import Row, read_rows


class EventLog:
    """It starts afresh from the rows so far, so steps that a resume repeats never show twice."""

    def __init__(self, folder: Folder) -> None:
        rows, place, now = read_rows(folder.metrics), folder.path / "tensorboard", time.time()
        self.path = place / f"events.out.tfevents.{time.time_ns()}.qcade"
        with writing(self.path):
            place.mkdir(exist_ok=True)
            for earlier in place.glob("events.out.tfevents.*.qcade"):
                earlier.unlink()
            self.writer = RecordWriter(self.path.open("wb"))
            self._write(Event(wall_time=now, file_version="brain.Event:2"))
            # This makes a TensorBoard that is already open drop what it has read.
            self._write(Event(wall_time=now, session_log=SessionLog(status=SessionLog.START)))
            for row in rows:
                self._add(row, now - rows[-1]["seconds"] + row["seconds"])
            self.writer.flush()

    def show(self, row: Row | None) -> None:
        if row:
            with writing(self.path):
                self._add(row, time.time())
                self.writer.flush()

    def _add(self, row: Row, wall_time: float) -> None:
        values = [
            Summary.Value(tag=key, simple_value=value)
            for key, value in row.items()
            if key != "step" and isinstance(value, int | float)
        ]
        self._write(Event(wall_time=wall_time, step=row["step"], summary=Summary(value=values)))

    def _write(self, event: Event) -> None:
        self.writer.write(event.SerializeToString())

    def close(self) -> None:
        with writing(self.path):
            self.writer.close()
