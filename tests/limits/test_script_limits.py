"""The limits on a script's size and shape, on a job's, and on a schema's."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest

import bench_path  # noqa: F401
from capped import KIB, MIB, Capped, new_name, table

T = table("others", "a INT, s STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts")


@dataclass
class Limit:
    make: Callable[[int], str]
    inside: int
    outside: list[int]
    named: str


def view(query: str) -> str:
    return f"{T} CREATE MATERIALIZED VIEW v AS {query};"


def listed(template: str, count: int, between: str = ", ") -> str:
    return between.join(template.replace("#", str(number)) for number in range(count))


def chain(queries: int) -> str:
    links = "".join(f", w{n + 1} AS (SELECT DISTINCT a + 1 AS a FROM w{n} WHERE a > 0)" for n in range(queries))
    return view(f"WITH w0 AS (SELECT a FROM t){links} SELECT a FROM w{queries}")


def hop(slide_s: int, size: str) -> str:
    windows = f"TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '{slide_s}' SECOND(9), INTERVAL {size}))"
    return view(f"SELECT COUNT(*) AS n FROM {windows} GROUP BY window_start, window_end")


def pattern(variables: int, offset: int = 1) -> str:
    clauses = f"PATTERN ({listed('p#', variables, ' ')}) DEFINE p0 AS LAST(p0.a, {offset}) IS NULL"
    return view(f"SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts MEASURES p0.a AS a {clauses})")


def generated(column: str, length: int) -> str:
    source = f"CREATE TABLE g (c {column}) WITH ('connector' = 'datagen', 'fields.c.length' = '{length}');"
    return source + "CREATE MATERIALIZED VIEW v AS SELECT COUNT(c) AS n FROM g"


SCRIPTS = {
    "bytes": Limit(lambda n: view("SELECT a FROM t").ljust(n), 512 * KIB, [512 * KIB + 1, 200 * MIB], "524288"),
    "brackets": Limit(lambda n: view(f"SELECT {'(' * n}a{')' * n} AS a FROM t"), 64, [65, 200_000], "64"),
    "levels": Limit(lambda n: view(f"SELECT a{' + a' * n} AS a FROM t"), 127, [128, 100_000], "128"),
    "nested queries": Limit(chain, 60, [900], "256"),
    "a type's levels": Limit(
        lambda n: table("others", f"c INT{' ARRAY' * n}", "u") + view("SELECT a FROM t"), 31, [33, 80_000], "32"
    ),
    "columns": Limit(lambda n: view(f"SELECT {listed('a AS c#', n)} FROM t"), 1000, [1001, 30_000], "1000"),
    "aggregates": Limit(lambda n: view(f"SELECT {listed('SUM(a + #) c#', n)} FROM t"), 1000, [1001, 20_000], "1000"),
    "SELECTs": Limit(
        lambda n: view("SELECT a FROM t") + listed("CREATE VIEW w# AS SELECT a FROM t;", n - 1, ""),
        1000,
        [1001, 12_000],
        "1000",
    ),
    "outputs": Limit(
        lambda n: T + listed("CREATE MATERIALIZED VIEW v# AS SELECT a FROM t;", n, ""), 256, [257, 999], "256"
    ),
    "EXPLAINs": Limit(lambda n: view("SELECT a FROM t") + "EXPLAIN SELECT a FROM t;" * n, 32, [33, 999], "32"),
    "regular expressions": Limit(
        lambda n: view("SELECT a FROM t WHERE " + listed("REGEXP(s, 'a#')", n, " OR ")), 500, [501, 15_000], "500"
    ),
    "a compiled expression": Limit(
        lambda n: view(f"SELECT a FROM t WHERE REGEXP(s, '((a{{{n}}}){{{n}}}){{{n}}}')"), 20, [1000], "limit"
    ),
    "grouping sets": Limit(
        lambda n: view(f"SELECT COUNT(*) AS n FROM t GROUP BY CUBE ({listed('a + #', n)})"), 8, [9, 900], "256"
    ),
    "a window's slides": Limit(lambda n: hop(1, f"'{n}' SECOND(9)"), 100_000, [100_001, 999_999_999], "100000"),
    "a window's days": Limit(lambda n: hop(86_400, f"'{n}' DAY(6)"), 36_525, [36_526, 99_999], "100 years"),
    "a pattern's variables": Limit(pattern, 100, [101, 50_000], "100"),
    "a pattern's offset": Limit(lambda n: pattern(1, n), 100, [101, 2_000_000_000], "100"),
    "a generated text": Limit(lambda n: generated("STRING", n), 65_536, [65_537, 2_000_000_000], "65536"),
    "a generated array": Limit(lambda n: generated("ARRAY<INT>", n), 1000, [1001, 65_536], "1000"),
    "a generated row": Limit(lambda n: generated("STRING" + " ARRAY" * n, 3), 10, [11, 31], "8 MiB"),
    "shards": Limit(lambda n: f"SET 'trift.shards' = '{n}';" + view("SELECT a FROM t"), 256, [257, 1 << 70], "256"),
    "standbys": Limit(lambda n: f"SET 'trift.standbys' = '{n}';" + view("SELECT a FROM t"), 4, [5, 1 << 70], "4"),
}


def check(server: Capped, limit: Limit, send: Callable[[str], tuple[int, str]]) -> None:
    status, text = send(limit.make(limit.inside))
    assert status < 300, text
    for size in limit.outside:
        with server.quickly():
            status, text = send(limit.make(size))
        assert 400 <= status < 500 and limit.named in text.replace(",", ""), (size, text[:500])


@pytest.mark.parametrize("case", SCRIPTS)
def test_a_script_is_bounded(dev: Capped, case: str) -> None:
    check(dev, SCRIPTS[case], lambda script: dev.call("PUT", "/v1/jobs/j?dry_run=true", script))


def test_a_name_is_bounded(dev: Capped) -> None:
    limit = Limit(lambda n: "j" * n, 200, [201, 60_000], "200")
    check(dev, limit, lambda name: dev.call("PUT", f"/v1/jobs/{name}", view("SELECT a FROM t")))
    limit = Limit(lambda n: "s" * n, 1024, [1025, 60_000], "1024")
    check(dev, limit, lambda name: dev.call("POST", f"/subjects/{name}/versions", json.dumps({"schema": '"int"'})))


def test_a_job_has_12_parts(dev: Capped) -> None:
    def deploy(views: int) -> tuple[int, str]:
        script = T + listed("CREATE MATERIALIZED VIEW v# AS SELECT a + # AS a FROM t;", views, "")
        return dev.call("PUT", "/v1/jobs/j", "SET 'trift.shards' = '1';" + script)

    assert [deploy(views)[0] for views in range(1, 13)] == [201] + [200] * 11
    status, text = deploy(13)
    assert 400 <= status < 500 and "12" in text


def schema(text: str, references: list[object] | None = None) -> str:
    return json.dumps({"schema": text, "references": references or []})


def fixed(name: str, doc: str = "") -> str:
    return json.dumps({"type": "fixed", "name": name, "size": 1, "doc": doc})


SCHEMAS = {
    "bytes": Limit(lambda n: schema(fixed("f", "d" * (n - 100))), MIB, [MIB + 100, 200 * MIB], "1048576"),
    "levels": Limit(lambda n: schema('{"type":"array","items":' * n + '"int"' + "}" * n), 127, [128, 30_000], "127"),
    "a name": Limit(lambda n: schema(fixed("f" * n)), 1024, [1025, 500_000], "1024"),
}


@pytest.mark.parametrize("case", SCHEMAS)
def test_a_schema_is_bounded(broker: Capped, case: str) -> None:
    check(broker, SCHEMAS[case], lambda body: broker.call("POST", f"/subjects/{new_name()}/versions", body))


def test_references_are_bounded(broker: Capped) -> None:
    for number in range(600):
        broker.request("POST", f"/subjects/r{number}/versions", schema(fixed(f"r{number}")).encode())

    def referring(count: int) -> str:
        return schema('"r0"', [{"name": f"r{n}", "subject": f"r{n}", "version": 1} for n in range(count)])

    limit = Limit(referring, 256, [257, 600], "256")
    check(broker, limit, lambda body: broker.call("POST", f"/subjects/{new_name()}/versions", body))


def test_a_subject_has_10000_versions(broker: Capped) -> None:
    broker.request("PUT", "/config", b'{"compatibility": "NONE"}')
    for number in range(10_000):
        broker.request("POST", "/subjects/s/versions", schema(fixed("f", f"{number:1000}")).encode())
    status, text = broker.call("POST", "/subjects/s/versions", schema(fixed("last")))
    assert status == 422 and "10000" in text
    status, text = broker.call("GET", "/schemas")
    assert status == 422 and "limit" in text
    assert len(broker.request("GET", "/schemas?offset=9000&limit=5000")) == 1000
