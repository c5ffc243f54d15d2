"""Values as the cells of a table: for people to read, and for spreadsheets."""

import csv
import io
import json
import math
from typing import Any

Record = dict[str, Any]
Table = list[list[str]]  # the headings, then the rows


def spelled(value: Any) -> str:
    """A setting as a file would have it."""
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def interval_text(low: float, high: float, digits: int = 2) -> str:
    return "" if math.isnan(low) else f"{low:,.{digits}f} to {high:,.{digits}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _csv_cell(value: Any) -> Any:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = spelled(value)
    # A spreadsheet would run it as a formula.
    formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if formula else text


def _csv_row(record: Record) -> Record:
    row = {}
    for key, value in record.items():
        if key.endswith("ci95"):
            row[f"{key}_low"], row[f"{key}_high"] = value or (None, None)
        else:
            row[key] = value
    return {key: _csv_cell(value) for key, value in row.items()}


def to_csv(records: list[Record]) -> bytes:
    """An interval takes two columns."""
    rows, text = list(map(_csv_row, records)), io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(errors="replace")
