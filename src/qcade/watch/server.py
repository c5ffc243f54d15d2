"""The page's web server, on a thread of its own. It knows nothing of games or training."""

import asyncio
import contextlib
import json
import secrets
import threading
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

from aiohttp import WSMsgType, web

from qcade.errors import tell
from qcade.runs.files import strict_json
from qcade.watch.address import Address, open_browser

# These are all that is served: no request ever becomes a path.
_FILES = ("theme.css", "page.css", "page.js", "draw.js", "charts.js", "joystick.js")
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
MOST_UNSEEN = 4
MOST_COMMAND_BYTES = 1024
LAST_MESSAGE_SECONDS = 2.0


class _Viewer:
    """Gets the newest message of each kind, and no faster than it draws: a slow link skips."""

    def __init__(self, socket: web.WebSocketResponse, waiting: dict[str, str], shown: bool) -> None:
        self.socket, self.waiting, self.visible = socket, dict(waiting), shown
        self.unseen = 0
        self.wake = asyncio.Event()

    async def deliver(self) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                while self.waiting and self.unseen < MOST_UNSEEN:
                    await self._send_next()
                await self.wake.wait()
                self.wake.clear()

    async def _send_next(self) -> None:
        self.unseen += 1
        await self.socket.send_str(self.waiting.pop(next(iter(self.waiting))))

    async def disconnect(self) -> None:
        """Once the page has read the last messages, which say how the command ended."""
        with contextlib.suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(LAST_MESSAGE_SECONDS):
                while self.waiting:
                    await self._send_next()
                while self.unseen and not self.socket.closed:
                    await asyncio.sleep(0.01)
                await self.socket.close()


class Server:
    """Holds its port from the start, so that one in use is refused before any other work."""

    def __init__(self, address: Address) -> None:
        self.address, self.listener = address, address.listen()
        self.url = address.url(self.listener.getsockname()[1])
        self.viewers: set[_Viewer] = set()
        self.latest = {"about": ""}  # first, so that a page learns at once whom it has reached
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)

    def start(self, on_command: Callable[[dict[str, Any]], None], **about: str) -> None:
        """Commands arrive on the server's thread, with "watched" as pages come and go."""
        self.on_command = on_command
        self.publish("about", **about, session=secrets.token_hex(8))
        app = web.Application(middlewares=[self._guard])
        app.add_routes([web.get(f"/{name}", self._file) for name in ("", *_FILES)])
        app.add_routes([web.get("/socket", self._socket)])
        self.runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        self.thread.start()
        asyncio.run_coroutine_threadsafe(self._open(), self.loop).result()
        warning = "" if self.address.is_loopback else " (anyone who can reach it can control it)"
        tell(f"Watch at {self.url}{warning}")
        if self.address.browser:
            open_browser(self.url)

    def publish(self, kind: str, /, **content: Any) -> None:
        """From any thread."""
        message = strict_json({"kind": kind, **content})
        with contextlib.suppress(RuntimeError):  # the server has closed
            self.loop.call_soon_threadsafe(self._share, kind, message)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if self.thread.is_alive():
            failure = (str(error) or repr(error)) if isinstance(error, Exception) else None
            self.publish("ended", failure=failure)
            asyncio.run_coroutine_threadsafe(self._shut(), self.loop).result()
            self.loop.call_soon_threadsafe(self.loop.stop)
            self.thread.join()
        self.loop.close()
        self.listener.close()

    async def _open(self) -> None:
        await self.runner.setup()
        await web.SockSite(self.runner, self.listener).start()

    async def _shut(self) -> None:
        await asyncio.gather(*(viewer.disconnect() for viewer in self.viewers))
        await self.runner.cleanup()

    def _share(self, kind: str, message: str) -> None:
        self.latest[kind] = message
        for viewer in self.viewers:
            viewer.waiting[kind] = message
            viewer.wake.set()

    @web.middleware
    async def _guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if not self.address.admits(request.headers.get("Host", ""), request.headers.get("Origin")):
            raise web.HTTPForbidden(text="Refused. Open the address that qcade printed.")
        return await handler(request)

    async def _file(self, request: web.Request) -> web.Response:
        name = request.path[1:] or "index.html"
        text = (resources.files("qcade.watch") / "page" / name).read_text("utf-8")
        return web.Response(
            text=text, content_type=_TYPES[name.partition(".")[2]], headers=_HEADERS
        )

    async def _socket(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(
            heartbeat=20, max_msg_size=MOST_COMMAND_BYTES, compress=False
        )
        await socket.prepare(request)
        viewer = _Viewer(socket, self.latest, "hidden" not in request.query)
        self.viewers.add(viewer)
        self._report_viewers()
        delivery = asyncio.create_task(viewer.deliver())
        try:
            async for message in socket:
                if message.type is WSMsgType.TEXT:
                    self._receive(viewer, message.data)
        finally:
            delivery.cancel()
            self.viewers.remove(viewer)
            self._report_viewers()
        return socket

    def _report_viewers(self) -> None:
        self.on_command({"do": "watched", "value": any(each.visible for each in self.viewers)})

    def _receive(self, viewer: _Viewer, text: str) -> None:
        try:
            command = json.loads(text)
        except (ValueError, RecursionError):
            return
        if command == {"do": "seen"}:
            viewer.unseen = max(0, viewer.unseen - 1)
            viewer.wake.set()
        elif isinstance(command, dict) and command.get("do") == "visible":
            viewer.visible = command.get("value") is True
            self._report_viewers()
        elif isinstance(command, dict) and command.get("do") != "watched":
            self.on_command(command)
