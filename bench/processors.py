"""Measures the processors' latency, their failover, what more nodes gain, and state that is larger than memory."""

import argparse
import os
import sys
from pathlib import Path

from cgroups import cpu_limit, memory_limit
from figures import Figure, markdown_table
from processors_failover import failover
from processors_latency import latency
from processors_memory import LIMIT_MIB, memory
from processors_scaling import scaling
from server import build_release, progress, run_or_explain
from sizes import FULL, TINY


def main() -> None:
    parts = {part.__name__: part for part in [latency, failover, scaling, memory]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trift", type=Path, help="a binary to measure (default: build the release binary)")
    parser.add_argument("--only", choices=parts, action="append", help="a part to run (default: all)")
    parser.add_argument("--tiny", action="store_true", help="only show that the benchmark works, with no limits")
    args = parser.parse_args()
    names, size = args.only or list(parts), TINY if args.tiny else FULL

    # A lack of rights should show now, and not after minutes of other parts.
    for name, limit in [("scaling", cpu_limit(1)), ("memory", memory_limit(LIMIT_MIB))]:
        if size.is_real and name in names:
            with limit:
                pass

    binary = args.trift.resolve() if args.trift else build_release()
    figures: list[Figure] = []
    for name in names:
        progress(f"Measuring {name}")
        for figure in parts[name](binary, size):
            # A later part may fail.
            print("  {}: {}".format(*figure), file=sys.stderr, flush=True)
            figures.append(figure)
    caveat = "" if size.is_real else " No limit was applied, and the figures mean nothing."
    print(f"\n{os.cpu_count()} cores. Every result matched its recount.{caveat}\n\n{markdown_table(figures)}")


if __name__ == "__main__":
    run_or_explain(main)
