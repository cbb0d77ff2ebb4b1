"""Graph algorithms from a file of edges to their results, beside NetworkX, whose answers they must give."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import networkx as nx
import numpy as np

from report import Chart, Table
from server import BenchmarkError
from setting import SEED, Setting
from speed_files import timed

Graph: TypeAlias = "nx.Graph[int]"
EDGES_OF_A_VERTEX = 5
# Of each rank itself, as all of them are small.
RANK_TOLERANCE = 1e-6


def write_edges(path: Path, count: int) -> int:
    """A few vertices are hubs, some have no way out, and some lie on small islands. Gives one with many ways out."""
    rng, vertices = np.random.default_rng(SEED), count // EDGES_OF_A_VERTEX
    sources, targets = (vertices * rng.random((2, 2 * count)) ** [[1.5], [3]]).astype(int)
    on_island = np.arange(2 * count) % 100 == 0
    sources[on_island] = vertices + rng.integers(vertices // 10, size=on_island.sum())
    targets[on_island] = vertices + rng.integers(vertices // 10, size=on_island.sum())
    # NetworkX's plain graphs would keep only one of two like edges.
    edges = rng.permutation(np.unique(np.column_stack([sources, targets]), axis=0))[:count]
    names = rng.permutation(2 * vertices) * 1009
    np.savetxt(path, np.column_stack([names[edges], rng.integers(1, 100, count)]), fmt="%d", delimiter=",")
    return int(names[0])


def components(graph: Graph) -> Mapping[int, float]:
    return {vertex: least for part in nx.connected_components(graph) for least in [min(part)] for vertex in part}


def ranks(graph: Graph) -> Mapping[int, float]:
    # It stops once all changes add up to this much for each vertex.
    return nx.pagerank(graph, tol=1e-9 / len(graph), max_iter=1000, weight=None)


def graphs(setting: Setting) -> Iterator[Table | Chart]:
    path, script, rows = setting.folder / "edges.csv", setting.folder / "graph.sql", []
    start = write_edges(path, setting.size.edges)
    table = f"CREATE TABLE e (a BIGINT, b BIGINT, w DOUBLE) WITH ('connector' = 'filesystem', 'path' = '{path}', "
    cases: list[tuple[str, str, Callable[[Graph], Mapping[int, float]]]] = [
        ("CONNECTED_COMPONENTS", "DESCRIPTOR(a, b)", components),
        ("PAGE_RANK", "DESCRIPTOR(a, b)", ranks),
        (
            "SHORTEST_PATHS",
            f"DESCRIPTOR(a, b, w), {start}",
            lambda it: nx.single_source_dijkstra_path_length(it, start),
        ),
    ]
    for name, arguments, solve in cases:
        script.write_text(f"{table} 'format' = 'csv'); SELECT * FROM {name}(TABLE e, {arguments})")
        runs = sorted(timed(setting, [setting.binary, "run", script])[0] for _ in range(setting.size.repeats))
        found = dict(json.loads(row).values() for row in (setting.folder / "rows").read_text().splitlines())

        graph: Graph = nx.Graph() if solve is components else nx.DiGraph()
        started = time.perf_counter()
        data = [("weight", float)] if name == "SHORTEST_PATHS" else False
        # The stubs allow only a bool as `data`.
        nx.read_edgelist(path, delimiter=",", create_using=graph, nodetype=int, data=data)  # type: ignore[arg-type]
        loaded, expected = time.perf_counter(), solve(graph)
        ended, cost = time.perf_counter(), runs[len(runs) // 2]

        if found.keys() != expected.keys():
            raise BenchmarkError(f"{name} gives {len(found)} vertices, which are not NetworkX's {len(expected)}")
        worst = max(abs(found[vertex] - value) / (value or 1) for vertex, value in expected.items())
        if worst > (RANK_TOLERANCE if solve is ranks else 0):
            raise BenchmarkError(f"{name} differs from NetworkX by a share of {worst}")
        times = [f"{cost.seconds:.2f}", f"{cost.peak_mib:.0f}", f"{loaded - started:.2f}", f"{ended - loaded:.2f}"]
        rows.append(
            [
                f"`{name}`",
                f"{len(found):,}",
                *times,
                f"{(ended - started) / cost.seconds:.1f}",
                f"{worst:.0e}" if worst else "none",
            ]
        )
    header = ["Algorithm", "Vertices", "Trift, s", "Peak MiB", "NetworkX loads, s", "and computes, s"]
    yield Table("graphs", [*header, "Times as fast", "Greatest relative difference"], rows)
