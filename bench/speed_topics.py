"""The workloads as jobs of `trift dev`, from topics and exactly once."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from cost import Cost
from nodes import wait_until
from report import Chart, Table
from server import CORES, BenchmarkError, progress, trift_dev
from setting import Setting
from speed_files import beside_flink
from topics import Topic
from workload_jobs import LAST_EVENT, catch_up, fault_of_job, job_script
from workloads import catalog
from workloads.answers import Answer

# What a node takes by default in a container of 512 MiB.
MEMORY_MIB = 256


def fill(setting: Setting, home: Path) -> None:
    (ending := home / "ending").write_bytes(LAST_EVENT * CORES)
    with trift_dev(setting.binary, home) as server:
        for table in {table for name in setting.workloads for table in catalog.inputs(name)}:
            topic = Topic(server.kafka, table.name, CORES)
            topic.fill(table.path(setting.data))
            if not table.is_text:
                topic.fill(ending, turn_bytes=1)
        server.process.terminate()
        server.process.wait()


def measure(setting: Setting, name: str, home: Path) -> Cost:
    expected = Answer(name, setting.data)
    with trift_dev(setting.binary, home, "--memory-mib", str(MEMORY_MIB)) as server:
        wait_until("trift dev is ready", server.is_ready)
        if name not in catalog.UPDATING:
            Topic(server.kafka, f"{name}.answer", CORES)
        started, cpu_before = time.perf_counter(), server.cpu_seconds()
        server.request("PUT", f"/v1/jobs/{name}", job_script(name, expected, CORES))
        catch_up(server, name)
        cost = Cost(time.perf_counter() - started, server.cpu_seconds() - cpu_before, server.peak_resident_mib())
        if wrong := fault_of_job(server, name, expected, home / "rows"):
            raise BenchmarkError(f"{name} from topics: {wrong}")
    return cost


def topics(setting: Setting) -> Iterator[Table | Chart]:
    (filled := setting.folder / "filled").mkdir()
    fill(setting, filled)
    costs = {}
    for name in setting.workloads:
        progress(f"Running {name}")
        home = shutil.copytree(filled, setting.folder / "home")
        os.sync()
        costs[name] = measure(setting, name, home)
        shutil.rmtree(home)
    seconds = {name: cost.seconds for name, cost in costs.items()}
    flink = beside_flink(setting, seconds)
    rows = [
        [f"`{name}`", f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{cost.peak_mib:.0f}", *flink[name]]
        for name, cost in costs.items()
    ]
    rows.append(["**Geometric mean**", f"{geometric_mean(seconds.values()):.2f}", "", "", *flink[""]])
    header = ["Workload", "Trift, s", "CPU s", "Peak MiB", "Flink over files, s", "Times Flink's speed"]
    yield Table("topics", header, rows)
    if setting.flink and setting.over_files:
        series = {
            "Trift, over files": [cost.seconds for cost in setting.over_files.values()],
            "Trift, topics, exactly once": list(seconds.values()),
            "Flink, over files": [cost.seconds for cost in setting.flink.values()],
        }
        yield Chart("speed", f"Seconds for each workload on {CORES} cores. Shorter is faster.", list(seconds), series)
