"""Tools for developing and testing a game: a local server, a bad network and a debug overlay."""

from importlib import import_module
from typing import TYPE_CHECKING

# pytest imports this package in every project that has natsgame installed, so names load on first use.
if TYPE_CHECKING:
    from natsgame.devtools.bad_network import BadNetwork
    from natsgame.devtools.binary import find_server, server_version
    from natsgame.devtools.local_server import LocalServer
    from natsgame.devtools.overlay import Overlay
    from natsgame.devtools.pump import Pump
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


_MODULES = {
    "BadNetwork": "bad_network",
    "LocalServer": "local_server",
    "Overlay": "overlay",
    "Pump": "pump",
    "find_server": "binary",
    "server_version": "binary",
}

__all__ = ["BadNetwork", "LocalServer", "Overlay", "Pump", "find_server", "server_version"]
