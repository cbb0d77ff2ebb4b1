"""Python environments outside the checkout."""

import subprocess
import sys
import venv
from pathlib import Path


def python_with(requirements: Path, name: str) -> Path:
    folder = Path.home() / ".cache/trift" / name
    if not (pip := folder / "bin/pip").exists():
        venv.create(folder, with_pip=True, symlinks=True)
    install = [str(pip), "install", "--quiet", "--disable-pip-version-check", "-r", str(requirements)]
    subprocess.run(install, check=True, stdout=sys.stderr)
    return folder / "bin/python"
