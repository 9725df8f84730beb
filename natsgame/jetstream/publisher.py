"""The Publisher manager."""

from natsgame.core.frames import subjects
from natsgame.core.headers import HeadersLike, header_block, header_lines
from natsgame.core.operation import Callback, Operation
from natsgame.core.payload import Payload, encode_payload
from natsgame.core.runtime import check_count
from natsgame.core.subjects import check_name, check_subject, quoted
from natsgame.errors import InvalidParameterError
from natsgame.jetstream.manager import Manager
from natsgame.jetstream.writes import PubAck, Publish
from natsgame.units import Duration


class Publisher(Manager):
    """Publishes to streams, and hears back that each message is stored."""

    def publish(
        self,
        subject: str,
        data: Payload = b"",
        callback: Callback[PubAck] | None = None,
        *,
        msg_id: str | None = None,
        headers: HeadersLike | None = None,
        expected_stream: str | None = None,
        expected_last_sequence: int | None = None,
        expected_last_subject_sequence: int | None = None,
        timeout: Duration | None = None,
    ) -> Operation[PubAck]:
        """Store a message in the stream that has its subject. Publishes overlap, and keep their order.

        With a `msg_id` the stream stores it once however often it is sent, so it is sent again after a
        lost connection. Without one, that is `NOT_CONNECTED` with `maybe_applied`. It fails with
        `STREAM_NOT_FOUND` if no stream has the subject, `LIMIT_EXCEEDED` if the stream refuses it, and
        `CONFLICT` if something `expected_` is not so.
        """
        address = subjects[subject] if type(subject) is str else check_subject(subject).encode()
        payload = data if type(data) is bytes else encode_payload(data)
        lines = b"" if headers is None else header_lines(headers)
        if msg_id is not None:
            if not isinstance(msg_id, str) or not msg_id.strip():
                raise InvalidParameterError(f"msg_id must be a str that is not blank, not {quoted(msg_id)}.")
            lines = header_lines({"Nats-Msg-Id": msg_id}) + lines
        if expected_stream is not None:
            lines += b"Nats-Expected-Stream: %b\r\n" % check_name(expected_stream, "stream name").encode()
        if expected_last_sequence is not None:
            last = check_count(expected_last_sequence, "expected_last_sequence", least=0)
            lines += b"Nats-Expected-Last-Sequence: %d\r\n" % last
        if expected_last_subject_sequence is not None:
            last = check_count(expected_last_subject_sequence, "expected_last_subject_sequence", least=0)
            lines += b"Nats-Expected-Last-Subject-Sequence: %d\r\n" % last
        runtime = self._api.runtime
        limit = runtime.default_timeout if timeout is None else runtime.timeout(timeout)
        block = lines and header_block(lines)
        with runtime.lock:
            return Publish(
                self._lines.streams, runtime.game, callback, limit, address, block, payload
            ).submit()
