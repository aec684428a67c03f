"""Sums a trace of `bench --trace` by kernel, and prints the costliest.

python -m benchmarks.kit.profile TRACE_FOLDER
"""

import argparse
import gzip
import json
import re
from collections import Counter
from pathlib import Path

from benchmarks.speed.racing import print_header, print_row

_LISTED = 40


def summarise(path: Path) -> None:
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    kernels = [one for one in events if one.get("ph") == "X" and "hlo_op" in one.get("args", {})]
    microseconds, launches = Counter[str](), Counter[str]()
    for one in kernels:
        name = re.sub(r"[._]\d+$", "", one["name"])[:80]  # Each layer's copy has its own number.
        microseconds[name] += one["dur"]
        launches[name] += 1
    span = max(one["ts"] + one["dur"] for one in kernels) - min(one["ts"] for one in kernels)
    print(
        f"\n{path.parents[3].name}: kernels fill {microseconds.total() / span:.0%} of the time.\n"
    )
    print_header("Kernel", "Launches", "Share")
    for name, total in microseconds.most_common(_LISTED):
        print_row(name, launches[name], f"{total / microseconds.total():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="TRACE_FOLDER")
    paths = sorted(parser.parse_args().folder.rglob("perfetto_trace.json.gz"))
    if not paths:
        parser.error("that folder has no trace")
    for path in paths:
        summarise(path)


if __name__ == "__main__":
    main()
