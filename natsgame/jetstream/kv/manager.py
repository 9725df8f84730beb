"""The KV manager."""

from functools import partial

from natsgame.core.operation import Callback, Operation
from natsgame.core.subjects import check_bucket_name
from natsgame.jetstream.api import Api
from natsgame.jetstream.calls import Lines
from natsgame.jetstream.config import BucketConfig
from natsgame.jetstream.info import BucketInfo
from natsgame.jetstream.kv.bucket import Bucket
from natsgame.jetstream.manager import Manager
from natsgame.jetstream.resources import Resource, check_config
from natsgame.units import Duration


class KeyValue(Manager):
    """Creates and looks after buckets, which keep the latest values of keys."""

    def __init__(self, api: Api, lines: Lines) -> None:
        super().__init__(api, lines)
        self._buckets: dict[str, Bucket] = {}

    def bucket(self, name: str) -> Bucket:
        """The handle for reading and writing a bucket. It does no I/O, and the bucket need not exist yet."""
        if type(name) is not str or name not in self._buckets:
            stream = self._stream(name)
            self._buckets[name] = Bucket(stream, self._lines)
        return self._buckets[name]

    def create_bucket(
        self,
        config: BucketConfig,
        callback: Callback[BucketInfo] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[BucketInfo]:
        """Create a bucket. It also succeeds if one exists that agrees with every field that is set.

        Otherwise it fails with `STREAM_ALREADY_EXISTS`, naming the fields.
        """
        bucket = Resource.named_by(self._api, check_config(config, BucketConfig))
        return self._change(
            "Creating", bucket, partial(bucket.create, config), BucketInfo._parse, callback, timeout
        )

    def update_bucket(
        self,
        config: BucketConfig,
        callback: Callback[BucketInfo] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[BucketInfo]:
        """Change the fields that are set, and keep all others. A lower limit deletes what is beyond it."""
        bucket = Resource.named_by(self._api, check_config(config, BucketConfig))
        return self._change(
            "Updating", bucket, partial(bucket.update, config), BucketInfo._parse, callback, timeout
        )

    def bucket_info(
        self, name: str, callback: Callback[BucketInfo] | None = None, *, timeout: Duration | None = None
    ) -> Operation[BucketInfo]:
        """A bucket's config and size, or `BUCKET_NOT_FOUND`."""
        return self._look_up(self._stream(name), BucketInfo._parse, callback, timeout)

    def list_buckets(
        self, callback: Callback[list[str]] | None = None, *, timeout: Duration | None = None
    ) -> Operation[list[str]]:
        """The names of all buckets."""
        action = "Listing the buckets"

        async def names() -> list[str]:
            streams = await self._api.names(action, "STREAM.NAMES", "", "streams", {"subject": "$KV.*.>"})
            return [stream.removeprefix("KV_") for stream in streams if stream.startswith("KV_")]

        return self._api.start(action, names(), self._lines.to_list(), callback, timeout)

    def delete_bucket(
        self, name: str, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Delete a bucket, with all its keys."""
        return self._delete(self._stream(name), callback, timeout)

    def _stream(self, name: str) -> Resource:
        return Resource(self._api, f"KV_{check_bucket_name(name)}")
