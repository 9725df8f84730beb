"""Runs the cases, every client in turn against the same server and peer, and prints the table."""

import contextlib
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.speed.cases import GOALS, Case
from benchmarks.speed.peer import Peer
from natsgame import BucketConfig, ConsumerConfig, Settings, StreamConfig, Subsystem
from natsgame.devtools import LocalServer
from tests.support.certificates import Certificates

# A flood may run far ahead of the slower clients, and the server must not cut them off for it.
PATIENT_SERVER = 'max_pending: 1GB\nwrite_deadline: "60s"\n'


def print_table(cases: list[Case], repeats: int) -> None:
    print("| Work | natsgame | nats-py | Ratio | Goal | Wall ratio | nats-core | nats.c |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        certificates, nats_c = Certificates(Path(scratch)), _compile_nats_c(Path(scratch))
        for case in cases:
            config = PATIENT_SERVER + (certificates.server_config() if case.tls else "")
            ca = str(certificates.ca) if case.tls else None
            runs = {client: [] for client in _clients(case, nats_c)}
            with LocalServer(config=config) as server:
                for turn in range(repeats):
                    for client, results in runs.items():
                        _prepare(server, case, is_first=not turn and client == "natsgame")
                        results.append(_run(client, case, server, ca, nats_c))
            print(_row(case, runs), flush=True)


def _row(case: Case, runs: dict[str, list[tuple[float, float]]]) -> str:
    cpu, wall = (
        {client: statistics.median(run[column] for run in results) for client, results in runs.items()}
        for column in (0, 1)
    )
    ratio, wall_ratio = cpu["nats_py"] / cpu["natsgame"], wall["nats_py"] / wall["natsgame"]
    shown = {client: f"{value:.2f}" if value < 10 else f"{value:,.0f}" for client, value in cpu.items()}
    cells = [
        case.name,
        shown["natsgame"],
        shown["nats_py"],
        f"{ratio:.1f}x",
        f"{case.goal}x" if case.goal else "",
    ]
    cells += [f"{wall_ratio:.1f}x", shown.get("nats_core", ""), shown.get("nats_c", "")]
    return f"| {' | '.join(cells)} |"


def _clients(case: Case, nats_c: Path | None) -> list[str]:
    clients = ["natsgame", "nats_py"]
    if (
        case in GOALS
        and case.work in ("receive", "publish", "request")
        and importlib.util.find_spec("nats.client")
    ):
        clients.append("nats_core")
    if case in GOALS and case.work in ("receive", "publish") and nats_c is not None:
        clients.append("nats_c")
    return clients


def _compile_nats_c(folder: Path) -> Path | None:
    """Needs a C compiler and Debian's libnats-dev. Without them that column stays empty."""
    source, program = Path(__file__).with_name("with_nats_c.c"), folder / "with_nats_c"
    with contextlib.suppress(OSError):
        subprocess.run(["cc", "-O2", source, "-o", program, "-lnats"], capture_output=True)
    return program if program.exists() else None


def _prepare(server: LocalServer, case: Case, *, is_first: bool) -> None:
    """Fill the stream and the bucket, and give each run its consumers afresh."""
    if case.tls:
        return
    with Subsystem(Settings(servers=server.url, request_timeout=120)) as nats:
        js = nats.jetstream
        nats.wait(nats.connect())
        if is_first:
            nats.wait(js.streams.create(StreamConfig(name="BENCH", subjects=["stored"])))
            nats.wait(js.kv.create_bucket(BucketConfig(name="BENCH")))
            messages = case.count if case.work in ("consume", "replay") else 0
            _in_batches(nats, messages, lambda _: js.publisher.publish("stored", case.payload))
            _in_batches(
                nats, case.stored, lambda index: js.kv.bucket("BENCH").put(f"key.{index}", case.payload)
            )
        for name in nats.wait(js.consumers.list("BENCH")):
            nats.wait(js.consumers.delete("BENCH", name))
        if case.work == "consume":
            nats.wait(js.consumers.create("BENCH", ConsumerConfig(name="pulled")))


def _in_batches(nats: Subsystem, count: int, start) -> None:
    for first in range(0, count, 500):
        nats.wait([start(index) for index in range(first, min(first + 500, count))][-1])


def _run(
    client: str, case: Case, server: LocalServer, ca: str | None, nats_c: Path | None
) -> tuple[float, float]:
    """Microseconds of CPU and of wall time per operation."""
    if client == "nats_c":
        command = [nats_c, server.url, case.work, str(case.count), str(case.size)]
    else:
        command = [
            sys.executable,
            "-m",
            "benchmarks.speed.worker",
            json.dumps([client, asdict(case), server.url, ca]),
        ]
    with contextlib.closing(Peer(server.port, case, ca)) as peer:
        done, cpu, wall = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        if case.work == "publish":
            deadline = time.monotonic() + 30
            while peer.counted < case.count and time.monotonic() < deadline:
                time.sleep(0.01)
            done = peer.counted
    if done != case.count:
        print(f"{case.name}: with {client}, {done:,} of {case.count:,} arrived.", file=sys.stderr)
        if (
            client == "natsgame"
        ):  # nats-py's watch and keys now and then end early, which need not end the run.
            raise SystemExit(1)
    return cpu / done * 1e6, wall / done * 1e6
