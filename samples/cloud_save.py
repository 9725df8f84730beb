"""Cloud saves: each player can store and load their own save, and nobody else's.

    natsgame server                                              # with --public, this works the same
    NATSGAME_SETTINGS=samples/settings.toml natsgame lobby
    python samples/cloud_save.py backend
    python samples/cloud_save.py play                            # each run goes up a level

Players have no rights to JetStream, so a backend keeps the saves. `player_subjects` in settings.toml lets a
player call `save.<id>` and `load.<id>` with their own id only, and so the backend can trust the subject.
"""

import argparse
import contextlib
from dataclasses import dataclass, field

from natsgame import ErrorCode, Message, NatsError, Settings, Subsystem
from natsgame.lobby import LobbyClient, load_settings


@dataclass
class Save:
    """A player's progress. A newer game may store more, so an older one must not overwrite it."""

    level: int = 0
    version: int = 1


@dataclass
class Reply:
    """The backend's answer: the save as it is stored now, or why there is none."""

    save: Save = field(default_factory=Save)
    error: str = ""


def serve(nats: Subsystem) -> None:
    """Answer `save.<player>` and `load.<player>` from a bucket, until interrupted."""
    saves = nats.jetstream.kv.bucket("SAMPLE_SAVES")

    async def answer(request: Message) -> None:
        verb, player_id = request.subject.split(".")
        try:
            if verb == "save":
                save = request.unpack(Save)
                await saves.put(player_id, request.data)
            else:
                save = (await saves.get(player_id)).unpack(Save)
            request.respond(Reply(save))
        except NatsError as error:
            # Only a missing key means a new player. Taking an outage for one would wipe their progress.
            request.respond(Reply() if error.code is ErrorCode.KEY_NOT_FOUND else Reply(error=error.message))

    nats.subscribe("save.*", answer, queue="saves")
    nats.subscribe("load.*", answer, queue="saves")
    nats.wait(nats.connect())
    nats.wait(nats.flush())
    print("Keeping saves. Ctrl+C stops.", flush=True)
    nats.run()


async def play(lobby: LobbyClient) -> None:
    """Load, go up a level, and save."""

    async def call(subject: str, data: Save | bytes = b"") -> Save:
        reply = (await lobby.request(subject, data)).unpack(Reply)
        if reply.error:
            raise NatsError(ErrorCode.SERVER_ERROR, reply.error)
        return reply.save

    await lobby.connect()
    save = await call("load.{player}")
    if save.version > Save.version:
        raise NatsError(ErrorCode.UNSUPPORTED, "This save is from a newer version of the game. Update it.")
    save.level += 1
    await call("save.{player}", save)
    print(f"Saved at level {save.level}.")


def main() -> None:
    """Be the backend or a player, as the command line says."""
    parser = argparse.ArgumentParser(description="Keep each player's save on the server.")
    parser.add_argument("role", choices=["backend", "play"])
    parser.add_argument("--profile", default="default", help="play as another guest of this machine")
    args = parser.parse_args()
    try:
        if args.role == "backend":
            with Subsystem(load_settings("backend")) as nats, contextlib.suppress(KeyboardInterrupt):
                serve(nats)
        else:
            with Subsystem(Settings.load()) as nats:
                nats.wait(nats.spawn(play(LobbyClient(nats, name="Player", profile=args.profile))))
    except NatsError as error:
        raise SystemExit(error.message) from None


if __name__ == "__main__":
    main()
