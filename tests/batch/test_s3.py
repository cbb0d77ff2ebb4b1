"""`trift run` against a real S3 server."""

import pytest


def numbers(count, length=10):
    options = f"'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '{count}'"
    return (
        f"CREATE TABLE g (n INT, s STRING) WITH ('connector' = 'datagen', {options}, 'fields.s.length' = '{length}');"
    )


def table(path, form, partitions=""):
    options = f"'connector' = 'filesystem', 'path' = 's3://data/{path}', 'format' = '{form}'"
    return f"CREATE TABLE t (n INT, s STRING, k STRING) {partitions} WITH ({options});"


SUMMARY = "SELECT COUNT(*) AS c, SUM(n) AS total, COUNT(DISTINCT k) AS kinds FROM t"
FILL = "t SELECT n, s, 'a/b ' || CAST(MOD(n, 3) AS STRING) FROM g"


@pytest.mark.parametrize("form", ["json", "csv", "parquet"])
def test_partitions_are_written_read_matched_and_overwritten(run, s3, form):
    whole = table(form, form, "PARTITIONED BY (k)")
    run(f"{numbers(300)} {whole} INSERT INTO {FILL}", env=s3)
    assert run(whole + SUMMARY, env=s3) == [{"c": 300, "total": 45150, "kinds": 3}]
    matched = table(f"{form}/k=*0", form, "PARTITIONED BY (k)")
    assert run(matched + "SELECT k, COUNT(*) AS c FROM t GROUP BY k", env=s3) == [{"k": "a/b 0", "c": 100}]
    run(f"{numbers(1)} {whole} INSERT OVERWRITE {FILL}", env=s3)
    assert run(whole + SUMMARY, env=s3)[0]["c"] == 201


def test_a_large_object_goes_up_in_parts_and_comes_down_in_blocks(run, s3):
    large = table("large", "json")
    run(f"{numbers(4000, 5000)} {large} INSERT INTO {FILL}", env=s3)
    for flags in [[], ["--cache", "cache"], ["--cache", "cache"]]:
        assert run(large + SUMMARY, *flags, env=s3) == [{"c": 4000, "total": 8002000, "kinds": 3}]


def test_a_failed_run_leaves_no_object(run, s3):
    failed = table("failed", "json")
    run(f"{numbers(9000)} {failed} INSERT INTO {FILL} WHERE 1 / (9000 - n) >= 0", env=s3, fails=True)
    assert "not found" in run(failed + SUMMARY, env=s3, fails=True).lower()


def test_a_refused_login_is_named_and_its_secret_is_not(run, s3):
    script = table("any", "json") + SUMMARY
    error = run(script, env=s3 | {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, fails=True)
    assert "403" in error and "a-wrong-secret" not in error
    anonymous = {"AWS_ENDPOINT": s3["AWS_ENDPOINT"], "AWS_ALLOW_HTTP": "true", "AWS_SKIP_SIGNATURE": "true"}
    assert "403" in run(script, env=anonymous, fails=True)
