//! Seeded properties: no script makes the planner panic, and no expression that plans makes an operator panic.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use trift_sql::Target;

use crate::connectors::JOB;
use crate::harness::{FILE, run, try_plan};

pub(crate) const QUERIES: &str = "
CREATE TABLE t (k STRING, v DECIMAL(8, 2), xs ARRAY<ROW<a INT>>, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'datagen', 'number-of-rows' = '3', 'fields.v.min' = '1');
WITH w (k, a) AS (SELECT DISTINCT k, u.a FROM t LEFT JOIN UNNEST(xs) AS u (a) ON TRUE)
SELECT k, SUM(a) FILTER (WHERE a BETWEEN 1 AND 2) FROM (SELECT * FROM w) s GROUP BY k HAVING COUNT(*) > 1;
SELECT CASE WHEN k LIKE 'a%' THEN CAST(v AS INT) ELSE xs[1].a END, TRIM(BOTH 'é' FROM k) FROM t /*+ BROADCAST(t) */;
SELECT TUMBLE_END(ts, INTERVAL '1' DAY), MAX(v) FROM t GROUP BY TUMBLE(ts, INTERVAL '1' DAY); VALUES (1, 'a');
SELECT a.k, (SELECT MAX(v) FROM t c WHERE c.k = a.k) FROM t a LEFT JOIN t b USING (k) WHERE a.v NOT IN (SELECT v FROM t);
SELECT k FROM t EXCEPT ALL SELECT k FROM t GROUP BY ROLLUP (k, v) HAVING GROUPING(v) = 1 ORDER BY 1 DESC LIMIT 2 OFFSET 1;
SELECT LAG(v, 1) OVER w, SUM(v) OVER (w ROWS 1 PRECEDING) FROM t WINDOW w AS (PARTITION BY k ORDER BY ts);
EXPLAIN SELECT * FROM HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY, INTERVAL '2' DAY)
QUALIFY ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY v) = 1;
SELECT a.k FROM t a, t b WHERE EXISTS (SELECT * FROM t) AND a.ts BETWEEN b.ts AND b.ts + INTERVAL '1' DAY;";

const STRAY_TOKENS: &str =
    "( ) , ; . * ' ` [ ] < >> => -- /*+ NULL 0 -1 1e999 '' é \0 AS ON ALL TABLE SELECT WITH $1 ?";

pub(crate) const COLUMNS: &str = "b BOOLEAN, tiny TINYINT, i INT, l BIGINT, f FLOAT, d DOUBLE, n DECIMAL(38, 0), \
    m DECIMAL(38, 38), p DECIMAL(5, 2), s STRING, y BYTES, dt DATE, tm TIME, t0 TIMESTAMP(0), t9 TIMESTAMP(9), \
    z TIMESTAMP_LTZ(3), xs ARRAY<INT>, kv MAP<STRING, INT>, r ROW<a INT, s STRING>";

pub(crate) const RECORDS: [&str; 4] = [
    r#"{"b":true,"tiny":127,"i":2147483647,"l":9223372036854775807,"f":3e38,"d":1e308,
        "n":99999999999999999999999999999999999999,"m":0.99999999999999999999999999999999999999,"p":999.99,"s":"é1e9 %",
        "y":"/w==","dt":"9999-12-31","tm":"23:59:59","t0":"9999-12-31 23:59:59","t9":"2262-01-01 00:00:00.999999999",
        "z":"9999-12-31 23:59:59Z","xs":[1,null],"kv":{"":1},"r":{"a":1,"s":"x"}}"#,
    r#"{"b":false,"tiny":-128,"i":-2147483648,"l":-9223372036854775808,"f":-0.0,"d":5e-324,
        "n":-99999999999999999999999999999999999999,"m":-1e-38,"p":-0.01,"s":"","y":"","dt":"0001-01-01",
        "tm":"00:00:00","t0":"0001-01-01 00:00:00","t9":"1678-01-01 00:00:00","xs":[],"kv":{},"r":{}}"#,
    r#"{"tiny":0,"i":0,"l":-1,"d":0,"n":0,"m":0,"p":0,"s":"2024-02-29 1:2:3.4"}"#,
    "{}",
];

pub(crate) const OPERANDS: &str = "b;tiny;i;l;f;d;n;m;p;s;s;y;dt;tm;t0;t9;z;xs;kv;r;NULL;TRUE;0;1;-2;3;0.5;1e0;'';'é';'a%';\
    'yyyy-MM-dd';'UTC';INTERVAL '1' DAY;INTERVAL '999999999' YEAR;INTERVAL '-0.5' SECOND;ARRAY[NULL];ROW(NULL)";

/// Each `#` takes an operand.
pub(crate) const FORMS: &str = "# + #;# - #;# * #;# / #;# % #;-#;# || #;# = #;# < #;# AND #;# OR #;NOT #;# IS NULL;# IS TRUE;\
    # IS DISTINCT FROM #;# BETWEEN # AND #;# IN (#, #);# LIKE #;# SIMILAR TO #;#[#];#.a;ARRAY[#, #];MAP[#, #];ROW(#, #);\
    CASE WHEN b THEN # ELSE # END;CASE # WHEN # THEN # END;COALESCE(#, #);NULLIF(#, #);GREATEST(#, #);IF(#, #, #);\
    CAST(# AS STRING);CAST(# AS TINYINT);TRY_CAST(# AS BIGINT);CAST(# AS FLOAT);CAST(# AS DECIMAL(38, 20));\
    CAST(# AS BOOLEAN);CAST(# AS DATE);CAST(# AS TIME);CAST(# AS TIMESTAMP(7));CAST(# AS BYTES);CAST(# AS ARRAY<STRING>);\
    CAST(# AS ROW<a STRING, b INT>);CAST(# AS MAP<STRING, DOUBLE>);ABS(#);SIGN(#);CEIL(#);ROUND(#, #);TRUNCATE(#, #);\
    LOG(#, #);UPPER(#);REVERSE(#);INITCAP(#);CONCAT(#, #);SUBSTRING(#, #, #);LEFT(#, #);RIGHT(#, #);LTRIM(#, #);\
    LPAD(#, #, #);REPLACE(#, #, #);REPEAT(#, #);OVERLAY(# PLACING # FROM # FOR #);LOCATE(#, #, #);SPLIT(#, #);\
    REGEXP(#, #);CARDINALITY(#);YEAR(#);EXTRACT(EPOCH FROM #);CEIL(# TO WEEK);FLOOR(# TO YEAR);TIMESTAMPADD(MONTH, #, #);\
    TIMESTAMPADD(WEEK, #, #);TIMESTAMPDIFF(MONTH, #, #);TIMESTAMPDIFF(SECOND, #, #);\
    CONCAT_WS(#, #, #);SPLIT_INDEX(#, #, #);REGEXP_REPLACE(#, #, #);REGEXP_EXTRACT(#, #, #);\
    ARRAY_CONTAINS(#, #);MAP_KEYS(#);DATE_FORMAT(#, #);TO_TIMESTAMP(#, #);TO_DATE(#);TO_TIMESTAMP_LTZ(#, #);\
    UNIX_TIMESTAMP(#);FROM_UNIXTIME(#);CONVERT_TZ(#, #, #)";

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |given| given.parse().unwrap());
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn expression() -> impl Strategy<Value = String> {
    let operand = select(OPERANDS.split(';').collect::<Vec<_>>()).prop_map(String::from);
    operand.prop_recursive(2, 6, 3, |inner| {
        (select(FORMS.split(';').collect::<Vec<_>>()), prop::array::uniform4(inner)).prop_map(|(form, operands)| {
            operands.iter().fold(form.to_owned(), |text, operand| text.replacen('#', &format!("({operand})"), 1))
        })
    })
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_mangled_script_is_planned_or_refused_at_a_place_in_it(
        (script, target) in select(vec![(JOB, Target::Cluster), (QUERIES, Target::LocalBatch), (QUERIES, Target::LocalStreaming)]),
        edits in prop::collection::vec((0..4, any::<Index>(), any::<Index>()), 0..3),
    ) {
        let mut pieces: Vec<_> = script.split_inclusive([' ', '(', ')', ',', '\'']).collect();
        let strays: Vec<_> = STRAY_TOKENS.split_inclusive(' ').collect();
        for (kind, at, other) in &edits {
            let (at, copied) = (at.index(pieces.len()), *other.get(&pieces));
            match kind {
                0 => pieces[at] = "",
                1 => pieces[at] = copied,
                2 => pieces[at] = strays[other.index(strays.len())],
                _ => pieces.insert(at, strays[other.index(strays.len())]),
            }
        }
        let mangled = pieces.concat();
        if let Err(error) = try_plan(&mangled, target) {
            prop_assert!(!edits.is_empty(), "{error}");
            prop_assert!((1..=mangled.split('\n').count() as u64).contains(&error.position.line), "{error}");
            prop_assert!(!error.message.contains("DataFusion"), "{error}\n{mangled}");
        }
    }

    #[test]
    fn an_expression_gives_each_row_a_value_or_a_reason(expression in expression()) {
        let script = format!("CREATE TABLE t ({COLUMNS}) {FILE}; SELECT {expression} FROM t");
        if let Ok(plan) = try_plan(&script, Target::LocalStreaming) {
            let outcome = run(&plan, &RECORDS);
            prop_assert_eq!(outcome.rows.len() + outcome.failures.len(), RECORDS.len());
            let is_for_users = |reason: &String| {
                ["by zero", "out of range", "is not a", "MiB", "key is NULL"].iter().any(|known| reason.contains(known))
            };
            prop_assert!(outcome.failures.iter().all(is_for_users), "{:?}", outcome.failures);
        }
    }
}
