"""A player who exists for one run of `doctor`, and leaves nothing on this machine or in the lobby."""

from natsgame import Credentials, Settings, Subsystem
from natsgame.cli.client import connected
from natsgame.lobby import files, protocol, subjects
from natsgame.lobby.client.identity import has_login
from natsgame.lobby.client.link import ServiceLink


class Guest:
    """A throwaway identity. One of the user's own would disturb a game that is running."""

    def __init__(self) -> None:
        self._seed = files.new_seed()
        self._id = subjects.guest_id(files.public_key(self._seed))

    def settings(self, settings: Settings) -> Settings:
        """`settings` as a `LobbyClient` would connect with them."""
        login = settings.credentials if has_login(settings) else Credentials(nkey_seed=self._seed)
        return settings.replace(credentials=login, inbox_prefix=subjects.inbox(self._id))

    def is_on(self, nats: Subsystem) -> bool:
        """Whether `nats` connects as this guest."""
        return nats.settings.inbox_prefix == subjects.inbox(self._id)

    def visit(self, settings: Settings) -> None:
        """Log in and ask the lobby service for its rooms. Raises why it gave none."""
        question = protocol.ListRooms({}, joinable=False, digest=0)
        with connected(self.settings(settings)) as nats:
            asking = ServiceLink(nats, self._id).look(question, protocol.Listing, settings.request_timeout)
            nats.wait(nats.spawn(asking))
