from enum import StrEnum
from typing import NamedTuple


class Anomaly(StrEnum):
    LOST = "lost record"
    DUPLICATED = "duplicated record"
    REORDERED = "reordered records"
    INVENTED = "record that nobody sent"
    SKIPPED = "reader skipped a record"
    DISAGREEING = "disagreeing offsets"
    ABORTED_READ = "aborted read"
    EARLY_READ = "read before the commit"
    TORN = "torn transaction"
    HANGING = "hanging transaction"
    OFFSET_BACK = "offset went back"
    REPLICAS = "replicas differ"
    COPIES = "copies differ from their input"
    JOB_OUTPUT = "job output differs from a recomputation"
    REST_BACK = "REST read went back"
    REST_STALE = "fresh REST read was stale"
    NO_PROGRESS = "no progress"
    CRASH = "panic, unexplained exit or false alarm"


class Finding(NamedTuple):
    anomaly: Anomaly
    detail: str
