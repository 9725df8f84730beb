"""python -m benchmarks.chaos. It exits 1 on a violation. $NATS_SERVER_BIN chooses the server."""

import argparse
import shutil
import statistics
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from benchmarks.chaos.checker import check, overtakings
from benchmarks.chaos.faults import KINDS, LENGTHS, SHORT_LENGTHS
from benchmarks.chaos.history import History
from benchmarks.chaos.run import run
from natsgame.devtools.binary import find_server, server_version

_SHOWN_PER_CHECK = 5


def main() -> int:
    """Run every seed on every size of cluster, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--short", action="store_true", help="one seed, and each kind of fault once, briefly")
    parser.add_argument("--seeds", type=int, nargs="+", metavar="N", help="default: 1 2 3")
    parser.add_argument("--nodes", type=int, choices=(1, 3), help="default: both")
    parser.add_argument("--faults", type=int, metavar="N", help=f"in each run; default: {4 * KINDS}")
    parser.add_argument("--sabotage", metavar="NAME", help="break the library first: see sabotage.py")
    args = parser.parse_args()
    if args.faults is not None and args.faults < 1:
        parser.error("--faults must be 1 or more")
    faults = args.faults or (KINDS if args.short else 4 * KINDS)

    version = server_version(find_server())
    sizes = [args.nodes] if args.nodes else [1, 3]
    if 3 in sizes and version < (2, 10, 0):
        parser.error("a cluster needs nats-server 2.10 or later: add --nodes 1, or set $NATS_SERVER_BIN")
    failed = False
    with _sabotage(parser, args.sabotage):
        for seed in args.seeds or ([1] if args.short else [1, 2, 3]):
            for nodes in sizes:
                print(f"Seed {seed}, {nodes} x nats-server {'.'.join(map(str, version))}", flush=True)
                evidence = Path(tempfile.mkdtemp(prefix="natsgame-chaos-"))
                history = run(seed, nodes, faults, SHORT_LENGTHS if args.short else LENGTHS, evidence)
                _summarise(history)
                failed |= not _judge(history, evidence)
    return int(failed)


def _sabotage(parser: argparse.ArgumentParser, name: str | None) -> AbstractContextManager[object]:
    if name is None:
        return nullcontext()
    # Imported only now, so that an honest run depends on no private name.
    from benchmarks.chaos.sabotage import SABOTAGES

    if name not in SABOTAGES:
        parser.error(f"--sabotage is one of: {', '.join(SABOTAGES)}")
    return SABOTAGES[name]()


def _summarise(history: History) -> None:
    writes, diaries = history.writes(), history.diaries
    acknowledged = sum(write.is_acknowledged for write in writes)
    refused = sum(write.is_refused for write in writes)
    recoveries = [fault.recovery for fault in history.faults]
    print(
        f"  {len(recoveries)} faults; recovery took {statistics.median(recoveries):.1f} s at the median, "
        f"{max(recoveries):.1f} s at worst\n"
        f"  {len(writes):,} writes: {acknowledged:,} acknowledged, {refused:,} failed, "
        f"{len(writes) - acknowledged - refused:,} in doubt; "
        f"{len(list(overtakings(history))):,} publishes overtaken\n"
        f"  {len(history.stored.messages):,} messages stored, "
        f"{sum(len(diary.replayed) for diary in diaries):,} replayed by {len(diaries)} players, "
        f"{sum(len(diary.consumed) for diary in diaries):,} consumed; "
        f"{sum(counter.count for counter in history.stored.counters.values()):,} increments, "
        f"{len(history.stored.slots):,} keys in view"
    )


def _judge(history: History, evidence: Path) -> bool:
    """Print the verdict, and keep the evidence only if it is needed."""
    violations = check(history)
    for name, found in violations.items():
        print(f"  VIOLATION {name}: {len(found):,}", *found[:_SHOWN_PER_CHECK], sep="\n      ")
    if violations:
        print(f"  The history and the logs are in {evidence}", flush=True)
    else:
        print("  No violations.", flush=True)
        shutil.rmtree(evidence)
    return not violations


if __name__ == "__main__":
    sys.exit(main())
