"""The topics of a round, and the constants that its jobs and their recomputation share."""

PAYMENTS = "payments"  # Idempotent producers write it.
ORDERS = "orders"  # Transactional producers write it.
COPIES = "copies"  # A group copies each partition of the orders to it.
TOTALS, MATCHES, WINDOWS, LATE = "totals", "matches", "windows", "sums.dead-letters"

PARTITION_COUNTS = {PAYMENTS: 3, ORDERS: 3, COPIES: 3, TOTALS: 1, MATCHES: 1, WINDOWS: 1, LATE: 1}

WINDOW_MS = 1000
WATERMARK_DELAY_MS = 500


def partitions_of(*topics: str) -> list[str]:
    return [f"{topic}/{index}" for topic in topics for index in range(PARTITION_COUNTS[topic])]


def topic_of(partition: str) -> str:
    return partition.rpartition("/")[0]


def index_of(partition: str) -> int:
    return int(partition.rpartition("/")[2])


def keeps_every_record(partition: str) -> bool:
    """The others are compacted or trimmed, which each replica does by itself."""
    return topic_of(partition) in PARTITION_COUNTS.keys() - {TOTALS}
