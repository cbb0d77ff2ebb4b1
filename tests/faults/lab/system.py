"""Running the system's tools."""

import os
import subprocess
from pathlib import Path

# When the first process of these namespaces ends, the kernel ends the others and undoes all links, rules and mounts.
ISOLATED = ["setpriv", "--pdeathsig=KILL", "unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]


class LabError(Exception):
    """The run itself is at fault, and not Trift."""


def run(*command: str | Path, stdin: str = "") -> None:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise LabError(f"`{' '.join(map(str, command))}` failed: {done.stderr.strip()}")


def require_isolation() -> None:
    if os.getpid() != 1:
        raise LabError("a round changes networks and mounts, so it runs only in namespaces of its own")


def mount_memory(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    run("mount", "-t", "tmpfs", "tmpfs", folder)
