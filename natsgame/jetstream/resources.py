"""Looking up, creating and updating, once for streams, buckets and consumers. It runs on the I/O thread."""

import contextlib
import os
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

from natsgame.core.subjects import quoted
from natsgame.errors import ErrorCode, InvalidParameterError, NatsError
from natsgame.jetstream.api import RETRY_PAUSE, Api, Json, Resend
from natsgame.jetstream.config import BucketConfig, Config, ConsumerConfig, StreamConfig
from natsgame.jetstream.refusals import Refusal

AnyConfig = TypeVar("AnyConfig", bound=Config)

_ABSENT = (ErrorCode.STREAM_NOT_FOUND, ErrorCode.BUCKET_NOT_FOUND, ErrorCode.CONSUMER_NOT_FOUND)
_OVERLAP = 10065
# Of a consumer that is being deleted, 2.9 and 2.10 give neither an error nor any information.
_HALF_DELETED = Refusal(404, 10014, "consumer not found")


@dataclass(frozen=True)
class Resource:
    """A stream, a bucket (which is the stream `KV_<name>`), or a consumer on either."""

    api: Api
    stream: str
    consumer: str = ""
    early: bool = False
    """Whether this is for auto-creation, which does not wait for JetStream to be ready."""

    @classmethod
    def named_by(cls, api: Api, config: Config, stream: str = "", *, early: bool = False) -> Self:
        """What `config` describes. A consumer's config needs its `stream`."""
        if isinstance(config, ConsumerConfig):
            # Naming an unnamed one here makes it safe to send the request twice.
            return cls(api, stream, config.name or os.urandom(8).hex(), early)
        assert isinstance(config, StreamConfig | BucketConfig)
        return cls(api, config.name if isinstance(config, StreamConfig) else f"KV_{config.name}", "", early)

    def __str__(self) -> str:
        if self.consumer:
            return f"the consumer {self.consumer!r} of the stream {self.stream!r}"
        if self.stream.startswith("KV_"):
            return f"the bucket {self.stream.removeprefix('KV_')!r}"
        return f"the stream {self.stream!r}"

    @property
    def target(self) -> str:
        """How the API's subjects name it."""
        return f"{self.stream}.{self.consumer}" if self.consumer else self.stream

    async def info(self) -> Json:
        return await self.call("Looking up", "INFO")

    async def find(self) -> Json | None:
        try:
            return await self.info()
        except NatsError as error:
            if error.code in _ABSENT:
                return None
            raise

    async def find_message(self, which: Json) -> Json | None:
        """A stored message, unless it is gone or this login may not ask."""
        try:
            message: Json = (await self.call("Reading", "MSG.GET", which))["message"]
        except NatsError as error:
            if error.code in (ErrorCode.MESSAGE_NOT_FOUND, ErrorCode.PERMISSION_DENIED):
                return None
            raise
        return message

    async def is_listed(self) -> bool:
        """Whether it exists. A cluster can tell this of one that has no leader, and so gives no `info`."""
        names = partial(self.api.names, f"Looking up {self}", early=self.early)
        if self.stream not in await names("STREAM.NAMES", "", "streams"):
            return False
        return not self.consumer or self.consumer in await names("CONSUMER.NAMES", self.stream, "consumers")

    async def delete(self) -> None:
        try:
            await self.call("Deleting", "DELETE", resend=Resend.IF_IGNORED)
        except NatsError as error:
            if error.code is ErrorCode.SERVER_ERROR and await self.find() is None:
                return  # The server tripped over the files of a rival's update, but it is gone.
            if error.code not in _ABSENT or not error.maybe_applied:
                raise

    async def purge(self, body: Json) -> Json:
        # A second purge could take messages that were stored after the first. So it waits for a leader.
        await self.api.ready(f"Purging {self}")
        if self.api.may_drop_requests:
            with contextlib.suppress(NatsError):  # The purge meets the same trouble, if that concerns it.
                await self.info()
        return await self.call("Purging", "PURGE", body, resend=Resend.NEVER)

    async def create(self, config: Config) -> Json:
        """Create it, or agree with what exists."""
        # Looking first matters: the server finds a stream "different" for the order of its subjects, and
        # would update a consumer without a word.
        return await self.create_unless(await self.find(), config)

    async def create_unless(self, existing: Json | None, config: Config) -> Json:
        """The rest of `create`, given what `find` gave."""
        if existing is not None:
            return self._agree(existing, config)
        self._check_supported(config)
        try:
            return await self._create(config)
        except NatsError as error:
            if error.server_code is None:
                raise
        # 2.10 refuses while a rival's stream is half made, or a deleted one's folder is half removed.
        await self.api.runtime.pause(RETRY_PAUSE)
        return await self._create(config)

    async def update(self, config: Config, *, or_create: bool = False) -> Json:
        """Change the fields that are set. It starts over if a rival creates or deletes it meanwhile."""
        is_first_fault = True
        while True:
            try:
                return await self._update(config, or_create=or_create)
            except NatsError as error:
                if error.code is ErrorCode.SERVER_ERROR and is_first_fault:
                    is_first_fault = False  # "Store is closed" and the like, if it is half deleted.
                    await self.api.runtime.pause(RETRY_PAUSE)
                    continue
                met_rival = error.code is self._already_exists and error.server_code is None
                if not (or_create and (met_rival or error.code is ErrorCode.CONSUMER_NOT_FOUND)):
                    raise

    async def call(
        self, doing: str, verb: str, body: Json | None = None, *, resend: Resend = Resend.ALWAYS
    ) -> Json:
        kind, target = "CONSUMER" if self.consumer else "STREAM", self.target
        # Permissions can confine a login to one filter, since every client repeats it in this subject.
        if self.consumer and body and (subject := body["config"].get("filter_subject")):
            target += f".{subject}"
        action = f"{doing} {self}"
        reply = await self.api.call(action, f"{kind}.{verb}", target, body, resend=resend, early=self.early)
        if self.consumer and verb != "DELETE" and "config" not in reply:
            raise _HALF_DELETED.to_error(action)
        return reply

    @property
    def _already_exists(self) -> ErrorCode:
        return ErrorCode.CONSUMER_ALREADY_EXISTS if self.consumer else ErrorCode.STREAM_ALREADY_EXISTS

    def _check_supported(self, config: Config, existing: Json | None = None) -> None:
        config.check_supported(self.api.server_version, existing)
        # A lone 2.9 or 2.10 accepts more replicas in an update, and then claims to have them.
        if self.api.is_lone_server and (getattr(config, "replicas", None) or 1) > 1:
            problem = f"{config.label}: replicas need a cluster, and this server is alone. Use replicas=1."
            raise NatsError(ErrorCode.UNSUPPORTED, problem, server_code=10074)

    def _agree(self, existing: Json, config: Config) -> Json:
        if differences := config.differences(existing["config"]):
            raise NatsError(
                self._already_exists,
                f"{config.label} exists with {', '.join(map(str, differences))}. "
                "Update it (`natsgame apply` does so for the settings), delete it, or ask for what it has.",
                details={
                    "name": self.consumer or self.stream,
                    "fields": [each.field for each in differences],
                },
            )
        return existing

    async def _create(self, config: Config) -> Json:
        try:
            return await self._write("Creating", "CREATE", config.for_creation(), "create")
        except NatsError as error:
            # The loser of a race may hear of a clash with the winner's name, subjects or reserved room.
            if error.server_code is None or (existing := await self.find()) is None:
                raise
        return self._agree(existing, config)

    async def _update(self, config: Config, *, or_create: bool) -> Json:
        """Read, merge and write, since the server resets every field that it is not sent."""
        existing = await (self.find() if or_create else self.info())
        if existing is None:
            return await self.create_unless(None, config)
        if not config.differences(existing["config"]):
            return existing
        self._check_supported(config, existing["config"])
        verb = "CREATE" if self.consumer else "UPDATE"
        return await self._write("Updating", verb, config.merged_into(existing["config"]), "update")

    async def _write(self, doing: str, verb: str, config: Json, action: str) -> Json:
        if self.consumer:
            body = {"stream_name": self.stream, "config": {**config, "name": self.consumer}}
            if self.api.server_version >= (2, 10, 0):
                body["action"] = action
            return await self.call(doing, verb, body)
        try:
            return await self.call(doing, verb, config)
        except NatsError as error:
            if error.server_code == _OVERLAP and (rivals := await self._streams_on(config["subjects"])):
                message = f"{error.message} It is {' and '.join(map(repr, rivals))}."
                raise NatsError(
                    error.code, message, details={"streams": rivals}, server_code=_OVERLAP
                ) from None
            raise

    async def _streams_on(self, subjects: list[str]) -> list[str]:
        """The other streams that store any of `subjects`, as far as this login may know."""
        names = partial(self.api.names, f"Looking up {self}", "STREAM.NAMES", "", "streams", early=self.early)
        found: set[str] = set()
        with contextlib.suppress(NatsError):
            for subject in subjects:
                found.update(await names({"subject": subject}))
        return sorted(found - {self.stream})


def check_config(config: object, kind: type[AnyConfig]) -> AnyConfig:
    """Return `config` if it is a `kind`."""
    if not isinstance(config, kind):
        advice = " Call build() on it." if hasattr(config, "build") else ""
        raise InvalidParameterError(f"This takes a {kind.__name__}, not {quoted(config)}.{advice}")
    return config
