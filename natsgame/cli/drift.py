"""How the server differs from what the settings declare. `doctor` reports it, and `apply` removes it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from natsgame import ErrorCode, NatsError, Operation, Settings, Subsystem
from natsgame.jetstream.config import Config, Difference

_NOT_FOUND = {ErrorCode.STREAM_NOT_FOUND, ErrorCode.BUCKET_NOT_FOUND, ErrorCode.CONSUMER_NOT_FOUND}


@dataclass
class Drift:
    """One declared stream, bucket or consumer. `fix` creates or updates it, unless there is an `obstacle`."""

    label: str
    fix: Callable[[], Operation[Any]]
    is_missing: bool = False
    differences: list[Difference] = field(default_factory=list)
    obstacle: NatsError | None = None

    @property
    def agrees(self) -> bool:
        """Whether the server has it as declared."""
        return not (self.is_missing or self.differences or self.obstacle)

    @property
    def can_discard(self) -> bool:
        """Whether `fix` can cost messages."""
        return any(difference.can_discard for difference in self.differences)


def declares_anything(settings: Settings) -> bool:
    """Whether `survey` has anything to compare."""
    return bool(settings.streams or settings.buckets or settings.consumers)


def survey(nats: Subsystem, settings: Settings) -> list[Drift]:
    """Compare everything that `settings` declares with the server, which is only read."""
    js = nats.jetstream
    assert nats.server_info is not None
    version = nats.server_info.version_number

    def compare(
        label: str,
        config: Config,
        info: Operation[Any],
        create: Callable[[Any], Operation[Any]],
        update: Callable[[Any], Operation[Any]],
    ) -> Drift:
        drift = Drift(label, partial(update, config))
        try:
            if (existing := _existing(nats, info)) is None:
                drift.is_missing, drift.fix = True, partial(create, config)
            else:
                drift.differences = config.differences(existing)
                config.merged_into(existing)  # Raises for a change that no server allows.
            if not drift.agrees:
                config.check_supported(version, existing)
        except NatsError as error:
            if error.code is ErrorCode.JETSTREAM_UNAVAILABLE:
                raise  # Once, and not for each entry.
            drift.obstacle = error
        return drift

    streams, kv, consumers = js.streams, js.kv, js.consumers
    drifts = [
        compare(stream.label, stream, streams.info(stream.name), streams.create, streams.update)
        for stream in settings.streams
    ]
    drifts += [
        compare(bucket.label, bucket, kv.bucket_info(bucket.name), kv.create_bucket, kv.update_bucket)
        for bucket in settings.buckets
    ]
    for consumer in settings.consumers:
        assert consumer.config.name is not None
        info = consumers.info(consumer.stream, consumer.config.name)
        create = partial(consumers.create, consumer.stream)
        update = partial(consumers.create_or_update, consumer.stream)
        drift = compare(consumer.label, consumer.config, info, create, update)
        # Nothing would create a stream that is neither there nor declared.
        error = info.result.error if info.result is not None else None
        is_declared = any(stream.name == consumer.stream for stream in settings.streams)
        if error and error.code is ErrorCode.STREAM_NOT_FOUND and not is_declared:
            drift.obstacle = error
        drifts.append(drift)
    return drifts


def _existing(nats: Subsystem, info: Operation[Any]) -> Any:
    """The server's JSON for a config, or None if there is no such thing."""
    try:
        return nats.wait(info).raw_config
    except NatsError as error:
        if error.code in _NOT_FOUND:
            return None
        raise
