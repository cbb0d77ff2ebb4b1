//! Graph algorithms in SQL, through `trift run`.

use serde_json::json;
use tempfile::TempDir;

use crate::support::assert_mentions;
use crate::support::process::{Process, Server, trift, write_file};

const EDGES: &str = "a,b,w\n1,2,5\n1,3,1\n3,2,1\n1,3,2\n9,8,1\n";

fn run(edges: &str, query: &str) -> Process {
    let folder = TempDir::new().unwrap();
    let table =
        format!("'connector' = 'filesystem', 'path' = '{}', 'format' = 'csv'", write_file(&folder, "e.csv", edges));
    let script =
        write_file(&folder, "job.sql", &format!("CREATE TABLE e (a INT, b BIGINT, w DOUBLE) WITH ({table}); {query}"));
    let mut process = Process::spawn(&mut trift(&["run", &script, "--output", "csv", "--threads", "3"]));
    process.exit_status();
    process
}

#[test]
fn any_query_gives_the_edges_and_takes_the_results() {
    for (query, expected) in [
        ("SELECT * FROM SHORTEST_PATHS(TABLE e, DESCRIPTOR(a, b, w), 1) ORDER BY 1", "1,0.0 2,2.0 3,1.0"),
        ("SELECT distance FROM TABLE(SHORTEST_PATHS(TABLE e, DESCRIPTOR(a, b), 1)) WHERE vertex = 2", "1.0"),
        (
            "SELECT * FROM SHORTEST_PATHS((SELECT a, b, SUM(w) AS w FROM e GROUP BY a, b), DESCRIPTOR(a, b, w), 1) ORDER BY 1",
            "1,0.0 2,4.0 3,3.0",
        ),
        (
            "SELECT component, COUNT(*) FROM CONNECTED_COMPONENTS(TABLE e, DESCRIPTOR(a, b)) GROUP BY component ORDER BY 1",
            "1,3 8,2",
        ),
        (
            "SELECT * FROM SHORTEST_PATHS((SELECT 'v' || CAST(a AS STRING) AS a, 'x' AS b FROM e), DESCRIPTOR(a, b), 'v9') ORDER BY 1",
            "v9,0.0 x,1.0",
        ),
        ("SELECT MIN(page_rank), MAX(page_rank) FROM PAGE_RANK(TABLE e, DESCRIPTOR(a, b), 0)", "0.2,0.2"),
        ("SELECT COUNT(*) FROM PAGE_RANK((SELECT * FROM e WHERE w < 0), DESCRIPTOR(a, b))", "0"),
    ] {
        assert_eq!(
            run(EDGES, query).expect_success().lines().skip(1).collect::<Vec<_>>().join(" "),
            expected,
            "{query}"
        );
    }
}

#[test]
fn bad_edges_and_bad_calls_are_refused_by_name() {
    let paths = "SELECT * FROM SHORTEST_PATHS(TABLE e, DESCRIPTOR(a, b, w), 1)";
    run("1,2,1\n2,3,-1\n", paths).expect_failure(&["line 2", "weight must be from 0"]);
    run("1,2,1\n2,,1\n", paths).expect_failure(&["line 2", "an end of an edge is NULL"]);
    run("4,2,1\n", paths).expect_failure(&["no edge has the vertex 1"]);
    for (call, reason) in [
        ("SHORTEST_PATHS(TABLE e, DESCRIPTOR(a, b))", "the vertex to start from"),
        ("SHORTEST_PATHS(TABLE e, DESCRIPTOR(a, b), '1')", "a constant BIGINT"),
        ("PAGE_RANK(TABLE e, DESCRIPTOR(a, b), 1)", "from 0 to 0.99"),
        ("PAGE_RANK(TABLE e, DESCRIPTOR(a, w))", "two integers or two strings"),
        ("CONNECTED_COMPONENTS(TABLE e, DESCRIPTOR(a, b, w))", "takes TABLE edges, DESCRIPTOR(source, target)"),
    ] {
        run(EDGES, &format!("SELECT * FROM {call}")).expect_failure(&[reason]);
    }
}

#[test]
fn edges_come_from_a_topic_and_results_reach_a_view_through_another() {
    let (dev, folder) = (Server::dev(&[]), TempDir::new().unwrap());
    dev.kafka.create_topic("edges", 3);
    dev.kafka.send("edges", [(1, 2), (3, 2), (7, 8)].map(|(a, b)| json!({"a": a, "b": b}).to_string()));
    let tables = "CREATE TABLE edges (a INT, b INT) WITH ('connector' = 'kafka', 'topic' = 'edges', 'format' = 'json',
          'scan.bounded.mode' = 'latest-offset');
        CREATE TABLE parts (vertex BIGINT, component BIGINT, PRIMARY KEY (vertex) NOT ENFORCED)
        WITH ('connector' = 'upsert-kafka', 'topic' = 'parts', 'key.format' = 'json', 'value.format' = 'json');";
    let script =
        format!("{tables} INSERT INTO parts SELECT * FROM CONNECTED_COMPONENTS(TABLE edges, DESCRIPTOR(a, b))");
    assert_mentions(&dev.http.put_job("parts", &script).expect(400).body, &["cycle", "trift run"]);

    dev.http.deploy("parts", &format!("{tables} CREATE MATERIALIZED VIEW of_vertex AS SELECT * FROM parts"));
    let path = write_file(&folder, "job.sql", &script);
    Process::spawn(&mut trift(&["run", &path, "--brokers", &dev.kafka.address])).expect_success();
    let expected =
        [(1, 1), (2, 1), (3, 1), (7, 7), (8, 7)].map(|(id, least)| json!({"vertex": id, "component": least}));
    assert_eq!(dev.http.rows("parts", "of_vertex", "fresh=true"), expected);
}
