"""Faults on real processes, and a checker of what their clients saw. See docs/fault-runs.md."""
