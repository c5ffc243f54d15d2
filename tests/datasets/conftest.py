import json

import pytest

pytest.importorskip("minari")


@pytest.fixture
def collect(cli):
    """Runs qcade collect, and gives its result."""

    def run(*words, out="data", policy="random"):
        chosen = ("--policy", policy) if policy else ()
        status, output, said = cli("collect", *words, *chosen, "--out", out, "--json")
        assert status == 0, said
        return json.loads(output)

    return run
