"""Runs that were never trained, with the metrics that a test needs."""

import json
from pathlib import Path

from qcade.config.settings import Settings
from qcade.runs.curves import Panel
from qcade.runs.folder import Folder

RETURN = Panel("", "return_mean")


def lines(returns, **more):
    rows = [{"step": 100 * n, "return_mean": x, **more} for n, x in enumerate(returns, 1)]
    return "".join(json.dumps(row) + "\n" for row in rows)


def logged_run(name, text, **settings):
    folder = Folder(Path(name))
    folder.path.mkdir(parents=True)
    folder.write_settings(Settings(**{"env": "Game", **settings}))
    if text is not None:
        folder.metrics.write_text(text)


def scored_run(name, scores, **settings):
    """Evaluated every 100 steps. It has finished, unless `settings` give it more to do."""
    rows = [
        {"step": 100 * n, "return_mean": x - 1, "eval_mean": x} for n, x in enumerate(scores, 1)
    ]
    text = "".join(json.dumps(row) + "\n" for row in rows)
    logged_run(name, text, **{"steps": 100 * len(scores), **settings})


def report_table(cli, out="a.csv"):
    status, output, said = cli("report", "all", "--out", out, "--json")
    assert status == 0, said
    return json.loads(output)["table"]
