"""What a server says about itself."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """The server at the other end of the connection."""

    server_id: str
    name: str
    version: str
    url: str
    max_payload: int
    """The most bytes that one message may hold, headers included."""
    jetstream: bool
    cluster: str | None
    client_id: int
    tls: bool

    @classmethod
    def parse(cls, info: Mapping[str, Any], *, url: str, tls: bool) -> Self:
        """Read the fields of an `INFO` line."""
        return cls(
            server_id=info.get("server_id", ""),
            name=info.get("server_name", ""),
            version=info.get("version", ""),
            url=url,
            max_payload=info["max_payload"],
            jetstream=info.get("jetstream", False),
            cluster=info.get("cluster"),
            client_id=info.get("client_id", 0),
            tls=tls,
        )

    @property
    def version_number(self) -> tuple[int, int, int]:
        """`version` in a form that compares: (2, 10, 27)."""
        major, minor, patch = map(int, [*re.findall(r"\d+", self.version), "0", "0", "0"][:3])
        return major, minor, patch

    def at_least(self, major: int, minor: int, patch: int = 0) -> bool:
        """Whether the server is of this version or a later one."""
        return self.version_number >= (major, minor, patch)
