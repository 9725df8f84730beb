"""Configs that between them set every field."""

from natsgame.jetstream.config import BucketConfig, ConsumerConfig, StreamConfig

FULL = [
    StreamConfig(
        name="full_stream",
        subjects=["full.b.>", "full.a"],
        storage="memory",
        retention="work_queue",
        discard="old",
        max_msgs=10,
        max_bytes="1MB",
        max_age="99y 1ms",
        max_msg_size="1KB",
        replicas=1,
        no_ack=True,
        max_msgs_per_subject=3,
        duplicate_window=0.3,
        description="café <&>",
    ),
    BucketConfig(
        name="full_bucket",
        history=64,
        max_age=1.1,
        max_value_size=100,
        max_bytes="1MB",
        storage="memory",
        replicas=1,
        description="saves",
    ),
    ConsumerConfig(
        name="full_push",
        filter_subject="events.a.*",
        deliver_policy="by_start_sequence",
        start_sequence=7,
        ack_policy="all",
        ack_wait=1 / 3,
        max_deliver=4,
        max_ack_pending=5,
        replay_policy="original",
        deliver_subject="pushed",
        deliver_group="workers",
        inactive_threshold="1h",
    ),
    ConsumerConfig(name="full_pull", start_time="2020-02-03T04:05:06.789+02:00"),
]
