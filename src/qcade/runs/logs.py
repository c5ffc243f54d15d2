"""metrics.jsonl and episodes.jsonl: files that only grow, by whole lines."""

import json
from pathlib import Path
from typing import Any

from qcade.errors import UsageError
from qcade.runs.files import strict_json, sync_to_disk, writing

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    """Every whole line. A kill can leave part of one at the end, which resume removes."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return [json.loads(line) for line in lines]
    except ValueError:
        raise UsageError(
            f"{path} is damaged: a line is not JSON. Restore it from a copy."
        ) from None


class Log:
    def __init__(self, path: Path, length: int) -> None:
        """Whatever lies beyond `length` was written after the checkpoint, and will be again."""
        self.path, self.length = path, length
        self.waiting: list[str] = []
        with writing(path):
            self.file = path.open("ab", buffering=0)
            self.file.truncate(length)

    def add(self, row: Row) -> None:
        self.waiting.append(strict_json(row) + "\n")

    def flush(self) -> None:
        content = "".join(self.waiting).encode()
        with writing(self.path):
            try:
                written = 0
                while written < len(content):
                    written += self.file.write(content[written:])
            except OSError:
                self.file.truncate(self.length)
                raise
        self.length += len(content)
        self.waiting.clear()

    def sync(self) -> int:
        self.flush()
        with writing(self.path):
            sync_to_disk(self.file.fileno())
        return self.length

    def close(self) -> None:
        self.file.close()
