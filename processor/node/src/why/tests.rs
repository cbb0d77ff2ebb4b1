use trift_dataflow::Outline;

use super::Level::{Info, Problem, Warning};
use super::*;

const TABLES: &str = "\
CREATE TABLE clicks (page STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');
CREATE TABLE pages (page STRING) WITH ('connector' = 'kafka', 'topic' = 'pages', 'format' = 'json');
";
const WINDOW: &str = "CREATE MATERIALIZED VIEW v AS SELECT window_start, COUNT(*) AS n
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end;";

/// A job on two running shards, which have counted nothing.
fn job(statements: &str) -> Evidence {
    let sql = format!("{TABLES}{statements}");
    let shard = |_| ShardEvidence {
        node: Some("node".into()),
        status: Some(ShardStatus { phase: Phase::Running, ..ShardStatus::default() }),
        figures: Some(ShardFigures::default()),
    };
    let (plan, shards) = (Arc::new(crate::admission::plan(&sql).unwrap()), (0..2).map(shard).collect());
    Evidence { job: "j".into(), now_ms: 90_000, parts: vec![PartEvidence { plan, sql, shards }], ..Evidence::default() }
}

impl Evidence {
    fn operator(&mut self, shard: usize, is_it: fn(&Outline<'_>) -> bool) -> &mut OperatorFigures {
        let PartEvidence { plan, shards, .. } = &mut self.parts[0];
        let node = plan.graph.nodes().find(|&node| is_it(&plan.graph.outline(node).unwrap())).unwrap();
        shards[shard].figures.as_mut().unwrap().operators.entry(plan.graph.operator_id(node).0).or_default()
    }

    fn source(&mut self, shard: usize, table: &str) -> &mut SourceFigures {
        let PartEvidence { plan, shards, .. } = &mut self.parts[0];
        let node = plan.sources.iter().find(|source| source.table == table).unwrap().node;
        shards[shard].figures.as_mut().unwrap().sources.entry(plan.graph.operator_id(node).0).or_default()
    }

    /// Each shard has read one partition of `clicks` to its end, and has a window open that ends after a minute.
    fn with_watermarks(mut self, watermarks: [(i64, bool); 2], silent_ms: i64) -> Self {
        for (index, (ms, is_idle)) in (0..).zip(watermarks) {
            let watermark = Time { ms, is_idle };
            let figures = PartitionFigures { topic: "clicks".into(), index, position: 7, watermark, silent_ms };
            self.source(index as usize, "clicks").partitions.push(figures);
        }
        self.operator(1, |it| matches!(it, Outline::Aggregate(_))).due = Some(59_999);
        self.log.ends = self.positions();
        self
    }

    #[track_caller]
    fn assert_finds(&self, (level, kind): (Level, &str), parts: &[&str]) {
        let findings = diagnose(self);
        assert!(findings.is_sorted_by_key(|finding| finding.level));
        let found = findings.iter().find(|it| (it.level, it.kind) == (level, kind));
        let found = found.unwrap_or_else(|| panic!("no {kind} in {findings:#?}"));
        let text = format!("{} {}", found.message, found.fix.as_deref().unwrap_or_default());
        parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text:?}"));
    }

    fn kinds(&self) -> Vec<&'static str> {
        diagnose(self).iter().map(|finding| finding.kind).collect()
    }
}

#[test]
fn a_healthy_job_says_what_it_has_done_and_since_when() {
    let mut job = job("CREATE MATERIALIZED VIEW v AS SELECT page FROM pages;");
    for shard in 0..2 {
        job.source(shard, "pages").intake.rows = 2;
        job.operator(shard, |it| matches!(it, Outline::View(_))).counts.rows_in[0] = 2;
    }
    assert_eq!(job.kinds(), ["summary"]);
    job.assert_finds((Info, "summary"), &["read 4 records", "4 changes to `view v`", "1 min 30 s ago"]);
}

#[test]
fn the_slowest_active_partition_holds_the_watermark_or_else_the_fastest_idle_one() {
    let times = ["reaches 1970-01-01 00:00:59.999", "event time of 1970-01-01 00:01:04.999"];
    let flowing = job(WINDOW).with_watermarks([(20_000, false), (5_000, false)], 10);
    flowing.assert_finds((Info, "next-window"), &[times[0], times[1], "55 s away", "Partition 1 of topic `clicks`"]);
    let one_idle = job(WINDOW).with_watermarks([(20_000, false), (5_000, true)], 10);
    one_idle.assert_finds((Info, "next-window"), &["40 s away", "Partition 0"]);
    one_idle.assert_finds((Info, "idle-partitions"), &["Partition 1 of topic `clicks` is idle"]);
    let all_idle = job(WINDOW).with_watermarks([(5_000, true), (20_000, true)], 20_000);
    all_idle.assert_finds((Warning, "window-waits-for-input"), &["Partition 1", "SET 'trift.idle-advance'"]);
}

#[test]
fn the_setting_that_is_named_is_one_that_would_help() {
    let watermarks = [(600_000, false), (i64::MIN, false)];
    let for_ever = job(&format!("{WINDOW} SET 'trift.idle-timeout' = '0';")).with_watermarks(watermarks, 4_000);
    for_ever.assert_finds((Problem, "partition-holds-watermark"), &["no watermark yet", "'trift.idle-timeout'"]);
    let for_now = job(WINDOW).with_watermarks(watermarks, 4_000);
    for_now.assert_finds((Info, "soon-idle"), &["Partitions 0 and 1", "in 6 s"]);
    assert!(diagnose(&for_now).iter().all(|it| it.level == Info && !format!("{it:?}").contains("idle-advance")));
    let advancing = job(&format!("{WINDOW} SET 'trift.idle-advance' = '5 s';"));
    advancing.with_watermarks([(20_000, true); 2], 15_000).assert_finds((Info, "next-window"), &["in about 25 s"]);
}

#[test]
fn an_open_transaction_is_no_silence_and_a_young_one_no_problem() {
    let mut job = job(WINDOW).with_watermarks([(5_000, false); 2], 20_000);
    let partition = Partition::new("clicks", 0);
    job.log.ends = [(partition.clone(), 10), (Partition::new("clicks", 1), 7)].into_iter().collect();
    job.log.transactions.insert(partition.clone(), OpenTransaction { first_offset: 7, ..OpenTransaction::default() });
    job.assert_finds((Problem, "open-transaction"), &["no record has come for 20 s", "3 offsets", "offset 7"]);
    assert!(!job.kinds().contains(&"window-waits-for-input"));
    job.log.transactions.get_mut(&partition).unwrap().started_ms = Some(89_900);
    job.assert_finds((Info, "open-transaction"), &["open for 100 ms"]);
    job.log.transactions.get_mut(&partition).unwrap().first_offset = 9;
    assert!(!job.kinds().contains(&"open-transaction"), "the job has yet to reach it");
}

#[test]
fn a_filter_drops_everything_only_if_it_does_on_every_shard() {
    let mut job = job("CREATE MATERIALIZED VIEW v AS SELECT page FROM clicks\n  WHERE page <> 'a'\n  AND page < 'b';");
    let is_filter = |it: &Outline<'_>| matches!(it, Outline::Filter);
    job.operator(0, is_filter).counts = Counts { rows_in: [5, 0], filtered: 5, ..Counts::default() };
    job.assert_finds((Problem, "filter-drops-all"), &["line 5", "all 5 rows", "WHERE page <> 'a' AND page < 'b'"]);
    job.operator(1, is_filter).counts = Counts { rows_in: [1, 0], rows_out: 1, ..Counts::default() };
    job.assert_finds((Info, "filtered"), &["5 of 6 rows"]);
}

#[test]
fn a_column_is_null_only_if_no_shard_has_seen_a_value() {
    let mut job = job(WINDOW);
    let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let (null_columns, sample_fields) = (names(&["ts", "user", "user.id"]), names(&["TS"]));
    job.source(0, "clicks").intake = Intake { rows: 3, null_columns, sample_fields, ..Intake::default() };
    job.assert_finds((Problem, "null-column"), &["`ts`", "all 3 rows", "did you mean `TS`?"]);
    assert_eq!(job.kinds(), ["null-column", "null-column", "summary"]);
    job.source(1, "clicks").intake = Intake { rows: 1, null_columns: names(&["user.id"]), ..Intake::default() };
    job.assert_finds((Warning, "null-column"), &["`user.id`", "all 4 rows"]);
    assert_eq!(job.kinds(), ["null-column", "summary"]);
}

#[test]
fn a_join_says_which_side_is_missing_and_an_anti_join_wants_no_match() {
    let is_join = |it: &Outline<'_>| matches!(it, Outline::Join(..));
    let counts = Counts { rows_in: [4, 0], unmatched: [4, 0], ..Counts::default() };
    let mut inner = job("CREATE MATERIALIZED VIEW v AS SELECT ts FROM clicks JOIN pages USING (page);");
    inner.operator(0, is_join).counts = counts.clone();
    inner.assert_finds((Warning, "join-matches-nothing"), &["its right side", "All 4 left rows"]);
    inner.operator(1, is_join).counts = Counts { rows_in: [1, 1], pairs: 1, refused_pairs: 1, ..Counts::default() };
    inner.assert_finds((Problem, "join-matches-nothing"), &["4 of 5 left rows", "the only pair"]);
    let mut anti = job("CREATE MATERIALIZED VIEW v AS SELECT ts FROM clicks c
        WHERE NOT EXISTS (SELECT 1 FROM pages p WHERE p.page = c.page);");
    anti.operator(0, is_join).counts = counts;
    assert_eq!(anti.kinds(), ["summary", "join-unmatched"]);
}

#[test]
fn shards_that_do_not_run_come_first_and_hide_what_they_would_falsify() {
    let mut job = job(WINDOW).with_watermarks([(5_000, true); 2], 20_000);
    job.parts[0].shards[0].figures.as_mut().unwrap().is_back_pressured = true;
    job.parts[0].shards[1].figures = None;
    assert_eq!(job.kinds(), ["incomplete", "back-pressure", "summary"]);
    job.parts[0].shards[0].status =
        Some(ShardStatus { phase: Phase::Restoring, restored: (1, 4), ..Default::default() });
    job.parts[0].shards[1].status = None;
    job.assert_finds((Warning, "restoring"), &["Shard 0 is", "25%"]);
    job.assert_finds((Warning, "starting"), &["Shard 1 is"]);
    (job.parts[0].shards[1].node, job.is_paused, job.log.error) = (None, true, Some("refused".into()));
    assert_eq!(job.kinds(), ["paused", "brokers-unreachable", "no-node", "restoring", "summary"]);
}

#[test]
fn spans_have_two_units() {
    let spans = [-5, 999, 59_999, 61_000, 3_600_000, 90_061_000].map(words::span);
    assert_eq!(spans, ["0 ms", "999 ms", "1 min", "1 min 1 s", "1 h", "1 d 1 h"]);
}
