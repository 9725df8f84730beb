"""`natsgame demo`: the sample game, with a server for it. The rest is in samples/stardust/demo.py."""

import argparse
import signal
import socket
from contextlib import closing
from importlib import import_module
from pathlib import Path
from types import ModuleType
from urllib.parse import urlsplit

import natsgame
from natsgame import NatsError, Settings
from natsgame.addresses import public_url
from natsgame.devtools import LocalServer
from natsgame.lobby.files import data_folder

# By this name a second demo knows that the server goes when the first demo does.
SERVER_NAME = "natsgame-demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("--headless", action="store_true", help="let bots play one match, print it and exit")
    parser.add_argument("--name", default="", help="fill in the player's name")


def run(args: argparse.Namespace) -> int:
    """Play in a window until it is closed, or headless until the match is over."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = Settings.load()
    has_window = not args.headless and _can_open_a_window()
    sample = _import_sample("stardust.demo")
    with closing(DemoServer(settings, is_shared=has_window)) as server, closing(sample.Demo(server)) as demo:
        if has_window:
            demo.play(args.name)
        else:
            demo.play_headless()
    return 0


class DemoServer:
    """The server that `settings` name, or one of our own if they name a free port of this machine.

    A shared one is on that port, where the next demo finds it, and keeps its data for the next run. Any
    other is temporary.
    """

    def __init__(self, settings: Settings, *, is_shared: bool) -> None:
        self.settings = settings
        self._server: LocalServer | None = None
        self._port = _plain_local_port(settings)
        names_a_server = settings.path is not None or settings.servers != Settings().servers
        if is_shared:
            self.start_if_missing()
        elif self._port and not (names_a_server and _is_listening(self._port)):
            self._server = LocalServer().start()
            self.settings = settings.replace(servers=[self._server.url])
        print(
            f"{'Started a' if self.is_ours else 'Using the'} server at {public_url(self.settings.servers[0])}"
        )

    @property
    def is_ours(self) -> bool:
        """Whether this process runs the server."""
        return self._server is not None and self._server.is_running

    def start_if_missing(self) -> None:
        """Start the shared server, unless something listens on its port or another demo is quicker."""
        if self._port is None or _is_listening(self._port):
            return
        self._server = self._server or LocalServer(
            port=self._port,
            data_dir=data_folder() / "demo" / str(self._port),
            config=f"server_name: {SERVER_NAME}",
        )
        try:
            self._server.start()
        except NatsError as error:
            if error.details.get("cause") not in ("port_in_use", "data_in_use"):
                raise

    def close(self) -> None:
        """Stop the server if it is ours."""
        if self._server is not None:
            self._server.close()


def _plain_local_port(settings: Settings) -> int | None:
    """The port in the settings, if a server with no TLS and no login on this machine would satisfy them."""
    url = urlsplit(settings.servers[0])
    is_plain = not (settings.tls or settings.credentials or url.username)
    is_local = url.scheme == "nats" and url.hostname in ("127.0.0.1", "localhost")
    return url.port if is_plain and is_local and len(settings.servers) == 1 else None


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(0.25)  # Windows takes seconds to report a refusal.
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _can_open_a_window() -> bool:
    try:
        import_module("pyglet.window")  # which opens a hidden one
    except Exception as error:  # Each platform has its own errors for no screen and for no OpenGL.
        print(f"There is no display to open a window on ({error}), so the demo runs headless.")
        return False
    return True


def _import_sample(name: str) -> ModuleType:
    # A wheel has the samples inside the package, and a checkout has them beside it.
    package = Path(natsgame.__file__).parent
    return import_module(f"{'natsgame.samples' if (package / 'samples').is_dir() else 'samples'}.{name}")
