"""An embedded Flink cluster in streaming mode, tuned for throughput."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableDescriptor, TableEnvironment

from . import serve

SETTINGS = {
    "execution.runtime-mode": "streaming",
    "pipeline.object-reuse": "true",
    "state.backend.type": "hashmap",
    "execution.checkpointing.mode": "EXACTLY_ONCE",
    "execution.checkpointing.interval": "10s",
    "restart-strategy.type": "none",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    "table.local-time-zone": "UTC",
    "taskmanager.memory.managed.size": "512m",
    # The embedded cluster always opens its REST port: keep it local and read-only.
    "rest.address": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "taskmanager.host": "127.0.0.1",
    "web.submit.enable": "false",
    "web.cancel.enable": "false",
}


def start(job: dict[str, Any]) -> Callable[[], object]:
    cores, scratch = sys.argv[1:]
    own = {
        "parallelism.default": cores,
        "execution.checkpointing.dir": (Path(scratch) / "checkpoints").as_uri(),
        "table.exec.mini-batch.size": str(job["mini_batch"]),
    }
    config = Configuration()
    for key, value in (SETTINGS | own).items():
        config.set_string(key, value)
    tables = TableEnvironment.create(EnvironmentSettings.new_instance().with_configuration(config).build())
    for statement in job["tables"]:
        tables.execute_sql(statement)
    sink = TableDescriptor.for_connector(job["sink"]["connector"])
    for key, value in job["sink"].items():
        sink.option(key, value)
    client = tables.sql_query(job["query"]).execute_insert(sink.build()).get_job_client()
    return lambda: client.get_job_execution_result().result()


if __name__ == "__main__":
    os.environ.setdefault("JVM_ARGS", "-Xmx6g -XX:+UseParallelGC")
    serve(start)
