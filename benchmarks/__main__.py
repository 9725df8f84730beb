"""`python -m benchmarks` prints the tables of docs/performance.md."""

import argparse
import platform

from benchmarks import frames, idle
from benchmarks.speed.cases import GOALS, WIDE
from benchmarks.speed.table import print_table
from natsgame.devtools import find_server, server_version

PARTS = ("goals", "wide", "frames", "idle")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--part", action="append", choices=PARTS, help="run only this part (default: all)")
parser.add_argument("--only", default="", metavar="TEXT", help="run only the rows whose name holds TEXT")
parser.add_argument("--repeats", type=int, default=3, help="runs of each client, for the median (default: 3)")
parser.add_argument("--plot", metavar="FILE", help="draw the frame times (needs matplotlib)")
args = parser.parse_args()
parts = args.part or PARTS

print(f"Python {platform.python_version()}, nats-server {'.'.join(map(str, server_version(find_server())))}")
for part, cases in [("goals", GOALS), ("wide", WIDE)]:
    if part in parts and (chosen := [case for case in cases if args.only in case.name]):
        print("\nProcess CPU in µs per operation. A ratio above 1 means that natsgame is faster.\n")
        print_table(chosen, args.repeats)
if "frames" in parts and not args.only:
    frames.report(args.repeats, args.plot)
if "idle" in parts and not args.only:
    idle.report()
