"""Importing this lets a module import the benchmarks' helpers."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
