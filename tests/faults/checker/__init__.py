"""Finds the anomalies in a history. It looks at nothing else."""

from ..history import History
from . import nodes, offsets, outputs, records, transactions
from .anomaly import Anomaly, Finding

__all__ = ["Anomaly", "Finding", "check", "check_settled"]


def check(history: History) -> list[Finding]:
    parts = [records.check, transactions.check, offsets.check, outputs.check, nodes.check]
    return [finding for part in parts for finding in part(history)]


def check_settled(final_state: History) -> list[Finding]:
    """What may only need more time once the writers have stopped."""
    return [*transactions.hanging(final_state), *outputs.recomputed(final_state)]
