"""Where the page is served, and which requests may reach it."""

import contextlib
import errno
import ipaddress
import os
import socket
import sys
import threading
import webbrowser
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from qcade.config.values import number, switch
from qcade.errors import UsageError, import_extra

if TYPE_CHECKING:
    from qcade.watch.server import Server

LOOPBACK = "127.0.0.1"
FIRST_PORT = 8470
PORTS_TRIED = 20


@dataclass(frozen=True)
class Address:
    """Without a port it takes the first free one from FIRST_PORT, and with 0 any."""

    host: str = LOOPBACK
    port: int | None = None
    browser: bool = True

    @classmethod
    def read(cls, host: object, port: object, browser: bool) -> "Address":
        if not (host is None or (isinstance(host, str) and host.strip())):
            raise UsageError(f"host must be an address of this machine, not {host!r}.")
        chosen = None if port is None else number("port", port, int, 0, 65_535)
        return cls((host or LOOPBACK).strip().strip("[]").lower(), chosen, browser)

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        ports = [*range(FIRST_PORT, FIRST_PORT + PORTS_TRIED), 0]
        for port in ports if self.port is None else [self.port]:
            try:
                return socket.create_server((self.host, port), family=family)
            except (OSError, TypeError) as error:
                if getattr(error, "errno", None) != errno.EADDRINUSE:
                    reason = str(error).partition(" (while")[0].rpartition("] ")[2]
                    raise UsageError(
                        f"Cannot listen on {self.host}, port {port}: {reason}. Choose another "
                        "--host or --port."
                    ) from None
        raise UsageError(f"Port {port} is in use. Choose another --port, or leave it out.")

    def url(self, port: int) -> str:
        host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"

    @property
    def is_loopback(self) -> bool:
        return _is_loopback(self.host)

    def admits(self, host: str, origin: str | None) -> bool:
        """From a request's headers. Any port will do, since a forward may change it.

        Another site can point its own name at this machine, so names are refused. It cannot
        take over a numeric address.
        """
        if origin is not None and origin.lower() != f"http://{host}".lower():
            return False
        with contextlib.suppress(ValueError):
            parts = urlsplit(f"//{host}")
            name = parts.hostname or ""
            if parts.netloc != host or "@" in host or parts.port == 0:
                return False
            if _is_loopback(name) or name == self.host:
                return True
            if not self.is_loopback:
                return name == socket.gethostname().lower() or bool(ipaddress.ip_address(name))
        return False


def optional_address(watch: object, host: object, port: object, browser: object) -> Address | None:
    """For a command that serves the page only if asked."""
    address = Address.read(host, port, switch("browser", browser))
    if switch("watch", watch):
        return address
    if host is not None or port is not None:
        raise UsageError("--host and --port are for the live page. Add --watch.")
    return None


def open_server(address: Address) -> "Server":
    import_extra("aiohttp", "watch")
    from qcade.watch.server import Server

    return Server(address)


def _is_loopback(name: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name == "localhost"


def open_browser(url: str) -> None:
    """Only on a desktop: elsewhere Python would start a text browser over the terminal."""
    desktop = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    if desktop or sys.platform in ("darwin", "win32"):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
