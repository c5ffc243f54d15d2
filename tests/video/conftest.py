from tests.watch.conftest import train  # noqa: F401
