use super::*;

fn driver_of(select: &str) -> TestDriver {
    let job = Job::new("job");
    job.scalar_function("share", |(whole, parts): (i64, i64)| whole / parts);
    job.scalar_function("or_zero", |number: Option<i64>| number.unwrap_or(0));
    job.table_function("squares", |count: i64| (1..=count).map(|it| (it, it * it)));
    job.aggregate_function::<Sum>("total");
    job.source::<(u8, Option<i64>, Timestamp)>(Connector::topic("in").event_time("value2", ms(0))).to_table("t");
    job.sql(&format!("CREATE MATERIALIZED VIEW v AS {select}"));
    TestDriver::new(&job).unwrap()
}

fn send(driver: &mut TestDriver, rows: &[(u8, Option<i64>, i64)]) {
    driver.send("in", rows.iter().map(|&(key, number, time)| (key, number, Timestamp(time)))).unwrap();
}

#[test]
fn a_scalar_function_passes_nulls_on_and_a_panic_costs_one_row() {
    let driver = &mut driver_of("SELECT value0, Share(12, value1) AS a, or_zero(value1) AS b FROM t");
    send(driver, &[(1, Some(4), 0), (2, Some(0), 0), (3, None, 0)]);
    assert_eq!(driver.view("v"), Ok(vec![(1, Some(3), 4), (3, None, 0)]));
    assert!(matches!(&reasons(driver)[..], [one] if one.contains("SHARE") && one.contains("divide by zero")));
}

#[test]
fn a_table_function_gives_rows() {
    let driver = &mut driver_of("SELECT value0, n, square FROM t, LATERAL TABLE(squares(value1)) AS s(n, square)");
    send(driver, &[(1, Some(2), 0), (2, Some(0), 0), (3, None, 0)]);
    assert_eq!(driver.view("v"), Ok(vec![(1, 1, 1), (1, 2, 4)]));
}

#[test]
fn an_aggregate_function_works_in_groups_and_windows() {
    let rows = [(1, Some(2), 0), (1, Some(13), 0), (2, None, 500), (1, Some(5), 1500), (1, Some(1), 9000)];
    let driver = &mut driver_of("SELECT value0, total(value1) AS s FROM t GROUP BY value0");
    rows.chunks(2).for_each(|rows| send(driver, rows));
    assert_eq!((driver.view("v"), reasons(driver).len()), (Ok(vec![(1, Some(8)), (2, None)]), 1));

    let driver = &mut driver_of(
        "SELECT window_end, total(value1) FILTER (WHERE value1 < 10) AS s
         FROM TABLE(HOP(TABLE t, DESCRIPTOR(rowtime), INTERVAL '1' SECOND, INTERVAL '2' SECOND)) GROUP BY window_start, window_end",
    );
    rows.chunks(2).for_each(|rows| send(driver, rows));
    assert_eq!(driver.view("v").map(sorted), Ok(vec![(1000, 2), (2000, 7), (3000, 5)]));
    assert_eq!(driver.dead_letters(), []);
}

#[test]
fn a_merge_that_panics_fails_its_group_alone() {
    let driver = &mut driver_of("SELECT value0, total(value1) AS s FROM t GROUP BY value0");
    send(driver, &[(1, Some(i64::MAX), 0), (1, Some(1), 0), (2, Some(1), 0)]);
    assert_eq!(driver.view("v"), Ok(vec![(2, 1)]));
    assert!(matches!(&reasons(driver)[..], [one] if one.contains("too much")));
}

#[test]
fn wrong_uses_are_refused() {
    for (select, part) in [
        ("SELECT double_it(1, 2) FROM t", "takes (BIGINT)"),
        ("SELECT total(DISTINCT `value`) FROM t", "DISTINCT"),
        ("SELECT total(n) FROM (SELECT COUNT(*) AS n FROM t GROUP BY `value`)", "updat"),
    ] {
        let build = |job: &Job| {
            job.scalar_function("double_it", |number: i64| 2 * number).aggregate_function::<Sum>("total");
            job.source::<i64>(Connector::topic("in")).to_table("t");
            job.sql(&format!("CREATE MATERIALIZED VIEW v AS {select}"));
        };
        assert_refused(build, part);
    }
    assert_refused(|job| _ = job.scalar_function("upper", |text: String| text), "already exists");
}
