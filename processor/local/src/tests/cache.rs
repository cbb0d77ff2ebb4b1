use rand::prelude::*;

use super::*;

const PIECE_BYTES: usize = 150;
const COLUMNS: &str = "k STRING, n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND";
const BY_KEY: &str = "SELECT k, COUNT(*), SUM(n), MIN(n), MAX(k), AVG(n) FROM t WHERE n <> 3 GROUP BY k";
const QUERIES: [&str; 8] = [
    BY_KEY,
    "SELECT COUNT(*), SUM(100 / n) FROM t",
    "SELECT k, COUNT(DISTINCT n), SUM(DISTINCT n), COUNT(*) FROM t GROUP BY k",
    "SELECT window_start, k, SUM(n) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, k",
    "SELECT window_start, SUM(n) FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '15' SECOND)) GROUP BY window_start, window_end",
    "SELECT window_start, COUNT(DISTINCT k) FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '20' SECOND)) GROUP BY window_start, window_end",
    "SELECT window_start, window_end, k, COUNT(*) FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '2' SECOND)) GROUP BY window_start, window_end, k",
    "SELECT a.k, a.c, b.m FROM (SELECT k, COUNT(*) AS c FROM t GROUP BY k) a JOIN (SELECT k, MAX(n) AS m FROM t GROUP BY k) b ON a.k = b.k ORDER BY 2, 1 LIMIT 4",
];

struct Rig {
    folder: Folder,
    format: &'static str,
    max_bytes: u64,
}

impl Rig {
    fn new(format: &'static str) -> Self {
        Self { folder: Folder::with(&[]), format, max_bytes: 1 << 30 }
    }

    fn script(&self, query: &str) -> String {
        let (table, format) = (self.folder.json("in").replace("'json'", &format!("'{}'", self.format)), self.format);
        format!("CREATE TABLE t ({COLUMNS}) WITH ({table}, '{format}.ignore-parse-errors' = 'true'); {query}")
    }

    fn records(&self, rng: &mut StdRng, count: usize) -> Vec<String> {
        let record = |_| {
            let (key, number) = (["a", "b", "c", "d\ne", ""].choose(rng).unwrap(), rng.random_range(0..40));
            let time = format!("2026-01-01 00:{:02}:{:02}", rng.random_range(0..3), rng.random_range(0..60));
            match self.format {
                "csv" => format!("\"{key}\",{number},{time}\n"),
                _ => format!("{}\n", serde_json::json!({"k": key, "n": number, "ts": time})),
            }
        };
        (0..count).map(record).collect()
    }

    fn write(&self, text: &str) {
        fs::write(self.folder.path("in"), text).unwrap();
    }

    /// Also checks that a run without the cache prints and reports the same.
    #[track_caller]
    fn run(&self, script: &str) -> CacheReport {
        let plain = options(Mode::Batch, OutputFormat::Jsonl, 2);
        let cache = Some(CacheOptions { folder: self.folder.path("cache"), max_bytes: self.max_bytes });
        let [mut cached, plain] =
            [RunOptions { cache, ..plain.clone() }, plain].map(|it| run_cut(script, &it, PIECE_BYTES));
        let report = cached.outcome.as_mut().ok().and_then(|report| report.cache.take());
        let summary = |ran: Ran| (ran.out, ran.outcome.map_err(|error| error.to_string()));
        assert_eq!(summary(cached), summary(plain), "{script}");
        report.unwrap_or_default()
    }

    fn entries(&self) -> Vec<PathBuf> {
        fs::read_dir(self.folder.path("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

#[test]
fn cached_and_plain_runs_agree_after_random_edits() {
    for (seed, (query, format)) in (0..).zip(QUERIES.iter().flat_map(|query| [(query, "json"), (query, "csv")])) {
        let (rig, rng, mut reused) = (Rig::new(format), &mut StdRng::seed_from_u64(seed), 0);
        let mut records = rig.records(rng, 400);
        for _ in 0..5 {
            rig.write(&records.concat());
            let report = rig.run(&rig.script(query));
            assert!(report.reasons.is_empty() && report.chunks.of > 3, "{query}: {report}");
            reused += report.chunks.reused;
            let start = if rng.random_bool(0.3) { records.len() } else { rng.random_range(0..records.len()) };
            let end = records.len().min(start + [0, 0, 1, 30].choose(rng).unwrap());
            let count = *[0, 1, 40].choose(rng).unwrap();
            // Text that is there already gives chunks that occur twice.
            let added = if rng.random_bool(0.2) { records[..150].to_vec() } else { rig.records(rng, count) };
            records.splice(start..end, added);
        }
        assert!(reused > 0, "{query}");
    }
}

#[test]
fn an_edit_an_insertion_or_an_append_redoes_only_what_is_near_it() {
    let (rig, rng) = (Rig::new("json"), &mut StdRng::seed_from_u64(0));
    let (script, mut records) = (rig.script(BY_KEY), rig.records(rng, 6000));
    rig.write(&records.concat());
    assert_eq!(rig.run(&script).chunks.reused, 0);
    let again = rig.run(&script);
    assert_eq!((again.chunks.reused, again.merges.reused), (again.chunks.of, again.merges.of));
    for replaced in [10..11, 3000..3000, 6000..6000] {
        records.splice(replaced, rig.records(rng, 5));
        rig.write(&records.concat());
        let CacheReport { chunks, merges, .. } = rig.run(&script);
        assert!(chunks.of > 200 && (1..15).contains(&(chunks.of - chunks.reused)), "{chunks:?}");
        assert!(merges.reused > 0 && merges.reused < merges.of, "{merges:?}");
    }
    assert_eq!(rig.run(&script.replace("n <> 3", "n <> 4")).chunks.reused, 0);
}

#[test]
fn old_chunks_count_only_where_a_record_starts_and_ends() {
    for (seed, format) in (0..12).zip(["json", "csv"].into_iter().cycle()) {
        let (rig, rng) = (Rig::new(format), &mut StdRng::seed_from_u64(seed));
        let (script, mut text) = (rig.script(BY_KEY), rig.records(rng, 400).concat());
        for _ in 0..6 {
            rig.write(&text);
            let report = rig.run(&script);
            // A cache without an outline cuts the same chunks.
            fs::rename(rig.folder.path("cache"), rig.folder.path("kept")).unwrap();
            assert_eq!(rig.run(&script).chunks.of, report.chunks.of);
            _ = fs::remove_dir_all(rig.folder.path("cache"));
            fs::rename(rig.folder.path("kept"), rig.folder.path("cache")).unwrap();
            let place = if rng.random_bool(0.3) { text.len() - 1 } else { rng.random_range(0..text.len()) };
            text.replace_range(place..=place, ["", "\"", "\n", ",\"", "7"].choose(rng).unwrap());
        }
    }
}

#[test]
fn a_header_that_gives_the_same_text_another_meaning_is_not_overlooked() {
    let rig = Rig::new("csv");
    let script = rig.script("SELECT SUM(n) FROM t").replace("k STRING", "k INT");
    for header in ["k,n,ts", "n,k,ts"] {
        rig.write(&format!("{header}\n{}", lines(0..300, |it| format!("{it},1,2026-01-01 00:00:00"))));
        assert_eq!(rig.run(&script).chunks.reused, 0);
    }
}

#[test]
fn a_damaged_cache_is_mended() {
    let (rig, rng) = (Rig::new("json"), &mut StdRng::seed_from_u64(0));
    let (script, mut records) = (rig.script(BY_KEY), rig.records(rng, 600));
    for round in 0..4 {
        records.extend(rig.records(rng, 3));
        rig.write(&records.concat());
        let report = rig.run(&script);
        assert!(report.reasons.is_empty() && (report.damaged > 0) == (round > 0), "{report}");
        let entries = rig.entries();
        let others = fs::read(&entries[0]).unwrap();
        for entry in &entries[1..] {
            let mut bytes = fs::read(entry).unwrap();
            let place = rng.random_range(0..bytes.len().max(1));
            match round {
                0 => bytes[place] ^= 1,
                1 => bytes.truncate(place),
                _ => bytes.clone_from(&others),
            }
            fs::write(entry, bytes).unwrap();
        }
    }
}

#[test]
fn the_cache_keeps_its_bound_and_what_was_used_last_and_leaves_other_files_alone() {
    let (mut rig, rng) = (Rig::new("json"), &mut StdRng::seed_from_u64(0));
    let script = rig.script(BY_KEY);
    rig.max_bytes = 60 * 4096;
    for _ in 0..5 {
        rig.write(&rig.records(rng, 400).concat());
        assert_eq!(rig.run(&script).reasons, [""; 0]);
        fs::write(rig.folder.path("cache/notes.txt"), "mine").unwrap();
        assert!(rig.entries().len() <= 61);
    }
    let CacheReport { chunks, .. } = rig.run(&script);
    assert_eq!((chunks.reused, rig.entries().len()), (chunks.of, 61));

    rig.write(&rig.records(rng, 4000).concat());
    assert!(rig.run(&script).to_string().contains("outgrow --cache-mib"));
    assert!(rig.entries().len() <= 61 && rig.folder.path("cache/notes.txt").exists());
}

#[test]
fn what_cannot_use_the_cache_says_why_and_still_runs() {
    let (rig, rng) = (Rig::new("json"), &mut StdRng::seed_from_u64(0));
    rig.write(&rig.records(rng, 100).concat());
    for (query, reason) in [
        ("SELECT k FROM t", "not used for `t`"),
        ("SELECT LAST_VALUE(n) FROM t", "same in any order"),
        ("SELECT COUNT(*) FROM t a JOIN t b ON a.n = b.n", "GROUP BY"),
        ("SELECT COUNT(*) FROM t WHERE RAND() < 2", "random"),
        ("SELECT COUNT(*) FROM t WHERE ts > LOCALTIMESTAMP - INTERVAL '90' YEAR", "clock"),
    ] {
        let report = rig.run(&rig.script(query));
        assert!(report.chunks.of == 0 && report.to_string().contains(reason), "{report}");
    }
    let names = format!("CREATE TABLE names (k STRING) WITH ({});", rig.folder.json("in"));
    let joined =
        "SELECT COUNT(*), SUM(c) FROM names JOIN (SELECT k, COUNT(*) AS c FROM t GROUP BY k) s ON names.k = s.k";
    let report = rig.run(&(names + &rig.script(joined)));
    assert!(report.chunks.of > 0 && report.to_string().contains("not used for `names`"), "{report}");

    fs::remove_dir_all(rig.folder.path("cache")).unwrap();
    fs::write(rig.folder.path("cache"), "").unwrap();
    assert!(rig.run(&rig.script(BY_KEY)).to_string().contains("cannot be written"));
}

#[test]
fn a_bad_record_fails_a_cached_run_on_its_line() {
    let (rig, rng) = (Rig::new("json"), &mut StdRng::seed_from_u64(0));
    let (script, text) = (rig.script(BY_KEY).replace("= 'true'", "= 'false'"), rig.records(rng, 300).concat());
    rig.write(&text);
    assert!(rig.run(&script).chunks.of > 0);
    rig.write(&(text + "{\"n\": \"x\"}\n"));
    assert_eq!(rig.run(&script), CacheReport::default());
}

#[test]
fn a_pattern_chooses_files() {
    let folder = Folder::with(&[
        ("logs/2026/a.json", r#"{"n":1}"#),
        ("logs/2026/b.txt", r#"{"n":2}"#),
        ("logs/2026/_c.json", r#"{"n":4}"#),
        ("logs/2027/deep/d.json", r#"{"n":8}"#),
        ("logs/[x].json", r#"{"n":16}"#),
    ]);
    let sum = |pattern| {
        run_as(
            OutputFormat::Csv,
            &format!("CREATE TABLE t (n INT) WITH ({}); SELECT SUM(n) AS s FROM t", folder.json(pattern)),
        )
    };
    for (pattern, expected) in
        [("logs/*/*.json", 1), ("logs/**/*.json", 25), ("logs/202?", 11), ("logs/**/*", 27), ("logs/[x].json", 16)]
    {
        assert_eq!(sum(pattern).printed().lines().last(), Some(expected.to_string().as_str()), "{pattern}");
    }
    assert!(sum("logs/*.csv").error().contains("no file matches"));
}
