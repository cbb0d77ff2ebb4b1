"""What `trift dev` takes with nothing to do."""

import time
from collections.abc import Iterator

from backlog import JOB, JOB_ROUTE
from nodes import wait_until
from report import Chart, Table
from server import Server, trift_dev
from setting import Setting
from sizes import Size


def rest(server: Server, size: Size) -> list[str]:
    time.sleep(2 * size.quiet_s)
    started, before = time.perf_counter(), server.cpu_seconds()
    time.sleep(size.latency_s)
    share = (server.cpu_seconds() - before) / (time.perf_counter() - started)
    return [f"{server.resident_mib():.0f}", f"{share:.1%}"]


def idle(setting: Setting) -> Iterator[Table | Chart]:
    (folder := setting.folder / "idle").mkdir()
    with trift_dev(setting.binary, folder) as server:
        wait_until("trift dev is ready", server.is_ready)
        rows = [["No job", *rest(server, setting.size)]]
        server.request("PUT", JOB_ROUTE, JOB.read_bytes())
        rows.append(["Word count, with no input", *rest(server, setting.size)])
    yield Table("idle", ["`trift dev` with", "Resident MiB", "Share of a core"], rows)
