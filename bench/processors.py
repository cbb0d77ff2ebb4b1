"""Measures the processors' failover, what more nodes gain, and state that is larger than memory."""

import os
import sys

from cgroups import cpu_limit, memory_limit
from figures import Figure, markdown_table
from options import read_options
from processors_failover import failover
from processors_memory import LIMIT_MIB, memory
from processors_scaling import scaling
from server import progress, run_or_explain
from sizes import FULL, TINY


def main() -> None:
    parts = {part.__name__: part for part in [failover, scaling, memory]}
    options = read_options(__doc__, parts)
    names, size = options.parts, TINY if options.is_tiny else FULL

    # A lack of rights should show now, and not after minutes of other parts.
    for name, limit in [("scaling", cpu_limit(1)), ("memory", memory_limit(LIMIT_MIB))]:
        if size.is_real and name in names:
            with limit:
                pass

    binary = options.binary()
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
