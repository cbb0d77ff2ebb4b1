"""What a piece of work took. As a program, it runs a command and prints that for the whole process.

A child's peak memory starts from its parent's, so the benchmark cannot be that parent itself.
"""

import json
import os
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def main() -> None:
    output, *command = sys.argv[1:]
    to_output = (os.POSIX_SPAWN_OPEN, 1, output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ, file_actions=[to_output]), 0)
    print(json.dumps(Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)))
    sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    main()
