"""One client on one case, in a process of its own. Prints how many it did, its CPU and its wall time."""

import importlib
import json
import sys

from benchmarks.speed.cases import Case, Meter

if __name__ == "__main__":
    client, case, url, ca = json.loads(sys.argv[1])
    meter = Meter()
    done = importlib.import_module(f"benchmarks.speed.with_{client}").run(Case(**case), url, ca, meter)
    print(json.dumps([done, meter.cpu, meter.wall]))
