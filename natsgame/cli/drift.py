"""How the server differs from what the settings declare. `doctor` reports it, and `apply` removes it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

from natsgame import ErrorCode, NatsError, Operation, Settings, StreamConfig, Subsystem
from natsgame.jetstream.config import Config, Difference
from natsgame.lobby.subjects import overlap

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
    _find_overlaps(nats, list(zip(settings.streams, drifts, strict=True)))
    possible = {
        config.name for config, drift in zip(settings.streams, drifts, strict=True) if not drift.obstacle
    }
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
        # Nothing would create a stream that is not there, unless it is declared and possible.
        error = info.result.error if info.result is not None else None
        if error and error.code is ErrorCode.STREAM_NOT_FOUND and consumer.stream not in possible:
            drift.obstacle = error
        drifts.append(drift)
    return drifts


def _find_overlaps(nats: Subsystem, declared: list[tuple[StreamConfig, Drift]]) -> None:
    """Give an obstacle to each stream that wants a subject which another has, or is about to get."""
    changing = [(config, drift) for config, drift in declared if not (drift.agrees or drift.obstacle)]
    taken = _subjects_by_stream(nats) if changing else {}
    # One that exists gives up its old subjects before any other is created.
    taken |= {config.name: config.subjects or () for config, drift in changing if not drift.is_missing}
    for config, drift in changing:
        clashes = (
            f'{config.label} wants {wanted}, which overlaps {subject} of the stream "{name}".'
            for name, subjects in taken.items()
            for subject, wanted in product(subjects, config.subjects or ())
            if name != config.name and overlap(subject, wanted)
        )
        if clash := next(clashes, None):
            advice = "Only one stream can store a subject: change the subjects of either, or delete one."
            drift.obstacle = NatsError(ErrorCode.SERVER_ERROR, f"{clash} {advice}")
        else:
            taken[config.name] = config.subjects or ()


def _subjects_by_stream(nats: Subsystem) -> dict[str, tuple[str, ...]]:
    """Of the streams that this login may see."""
    streams, found = nats.jetstream.streams, {}
    with suppress(NatsError):
        for info in [streams.info(name) for name in nats.wait(streams.list())]:
            with suppress(NatsError):
                stream = nats.wait(info)
                found[stream.name] = stream.config.subjects or ()
    return found


def _existing(nats: Subsystem, info: Operation[Any]) -> Any:
    """The server's JSON for a config, or None if there is no such thing."""
    try:
        return nats.wait(info).raw_config
    except NatsError as error:
        if error.code in _NOT_FOUND:
            return None
        raise
