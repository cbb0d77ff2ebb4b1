#!/usr/bin/env python3
"""Installs the benchmark's requirements outside the checkout, then runs word_count.py with the same arguments."""

import os
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVIRONMENT = Path.home() / ".cache/trift/bench-venv"


def main() -> None:
    python, pip = ENVIRONMENT / "bin/python", ENVIRONMENT / "bin/pip"
    if not pip.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
    install = [str(pip), "install", "--quiet", "--disable-pip-version-check", "-r", str(HERE / "requirements.txt")]
    subprocess.run(install, check=True, stdout=sys.stderr)
    os.execv(python, [str(python), str(HERE / "word_count.py"), *sys.argv[1:]])


if __name__ == "__main__":
    main()
