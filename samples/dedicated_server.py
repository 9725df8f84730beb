"""A server with no window that takes jobs from a work queue. Here a job is building a maze.

    natsgame server
    python samples/dedicated_server.py serve       # as many as you like
    python samples/dedicated_server.py order 3

Each job goes to one server, and waits in the queue while there is none. A server acknowledges a job only
after storing the result, so the job of one that is killed goes to another.
"""

import argparse
import contextlib
import random
import uuid
from dataclasses import dataclass

import natsgame

WIDTH, HEIGHT = 16, 5


@dataclass
class Job:
    """An order for a maze, to be stored under `key`."""

    key: str
    seed: int


def build_maze(seed: int) -> str:
    """The same maze for the same seed, so a job that is done twice does no harm."""
    chance = random.Random(seed)
    grid = [["#"] * (2 * WIDTH + 1) for _ in range(2 * HEIGHT + 1)]
    for y in range(1, 2 * HEIGHT, 2):
        for x in range(1, 2 * WIDTH, 2):
            grid[y][x] = " "
            # Opening every cell either upward or leftward joins them all, without loops.
            if walls := [(row, column) for row, column in [(y - 1, x), (y, x - 1)] if row and column]:
                row, column = chance.choice(walls)
                grid[row][column] = " "
    return "\n".join("".join(row) for row in grid)


def serve(nats: natsgame.Subsystem) -> None:
    """Do jobs until interrupted."""
    mazes = nats.jetstream.kv.bucket("SAMPLE_MAZES")

    async def work(message: natsgame.StreamMessage) -> None:
        try:
            job = message.unpack(Job)
            stored = mazes.put(job.key, build_maze(job.seed))
        except natsgame.NatsError as error:
            message.term()  # a malformed job would fail on every server, for ever
            print(f"Dropped a job. {error.message}", flush=True)
            return
        await stored
        message.ack()
        print(f"Built the maze with seed {job.seed}.", flush=True)

    nats.jetstream.consumers.consume("SAMPLE_JOBS", "builders", work, max_in_flight=4)
    print("Waiting for jobs. Ctrl+C stops.", flush=True)
    nats.run()  # in place of a game loop: sleeps until there is work


def order(nats: natsgame.Subsystem, count: int) -> None:
    """Queue `count` jobs, and print the mazes when they are all built."""
    batch = uuid.uuid4().hex
    built = nats.jetstream.kv.bucket("SAMPLE_MAZES").view(f"{batch}.*")
    for number in range(count):
        job = Job(f"{batch}.{number}", random.randrange(1_000_000))
        nats.wait(nats.jetstream.publisher.publish("sample.jobs.maze", job, msg_id=job.key))
    print(f"Queued {count}. Waiting for a server to build them.", flush=True)
    nats.run(until=lambda: len(built) == count)
    for entry in built.values():
        print(f"\n{entry.text}")


def main() -> None:
    """Serve or order, as the command line says."""
    parser = argparse.ArgumentParser(description="Build mazes from a work queue.")
    parser.add_argument("role", choices=["serve", "order"])
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many mazes to order")
    args = parser.parse_args()
    with natsgame.get_subsystem() as nats, contextlib.suppress(KeyboardInterrupt):
        nats.connect()
        if args.role == "serve":
            serve(nats)
        else:
            order(nats, args.count)


if __name__ == "__main__":
    main()
