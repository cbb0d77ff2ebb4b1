//! Editing a running job.

use serde_json::{Value, json};

use super::{dev_with_site, site_on};
use crate::support::clicks::{
    Click, assert_exactly_once, assert_nothing_taken_back, closing, ids, ids_in, send, sharded, sorted, totals,
    totals_in, traffic, view_totals, windows, written_windows,
};
use crate::support::visitors::Visitors;
use crate::support::{assert_mentions, eventually_equal};

const TOTALS: &str = "CREATE MATERIALIZED VIEW totals AS SELECT page, COUNT(*) AS clicks FROM clicks GROUP BY page;";
const EVENS: &str =
    "CREATE MATERIALIZED VIEW evens AS SELECT page, COUNT(*) AS clicks FROM clicks WHERE MOD(id, 2) = 0 GROUP BY page;";

fn evens(clicks: &[Click]) -> Vec<Click> {
    clicks.iter().filter(|click| click.id % 2 == 0).cloned().collect()
}

fn with_even_totals() -> String {
    sharded(2).replace(TOTALS, &EVENS.replace("evens", "totals"))
}

/// The statements that are not simply kept.
fn changes(answer: &Value) -> Vec<String> {
    let changed = answer["statements"].as_array().unwrap().iter().filter(|statement| statement["fate"] != "kept");
    sorted(changed.map(|it| format!("{}: {}", it["name"].as_str().unwrap(), it["fate"].as_str().unwrap())))
}

#[test]
fn a_dry_run_tells_each_fate_and_a_harmful_edit_needs_replace() {
    let dev = dev_with_site(2);
    let clicks = traffic(4_000, 50);
    send(&dev, &clicks);
    let (job, other_insert) = (sharded(2), sharded(2).replace("SELECT id FROM", "SELECT id + 1 FROM"));
    for (sql, expected, needs_replace) in [
        (format!("-- A comment\n{job}"), &[][..], false),
        (job.replace("'copies'", "'elsewhere'"), &[], false),
        (format!("{job}{EVENS}"), &["view evens: new"], false),
        (with_even_totals(), &["view totals: rebuilt"], false),
        (job.replace("INSERT INTO copies SELECT id FROM clicks;", ""), &["sink copies: dropped"], false),
        (job.replace(TOTALS, ""), &["view totals: dropped"], true),
        (other_insert.clone(), &["sink copies: written_again"], true),
    ] {
        let answer = dev.http.put_job("site?dry_run=true", &sql).expect(200).json();
        assert_eq!(changes(&answer), expected);
        assert_eq!(answer["needs_replace"], needs_replace, "{answer}");
        if needs_replace {
            assert_mentions(&dev.http.put_job("site", &sql).expect(409).body, &["replace=true"]);
        }
    }
    dev.http.put_job("other?dry_run=true", &job).expect(200);
    dev.http.get("/v1/jobs/other").expect(404);
    assert_exactly_once(&dev, &clicks);

    dev.http.put_job("site?replace=true", &other_insert).expect(200);
    let all = [clicks.as_slice(), &closing(&clicks)].concat();
    let twice = sorted(ids(&all).into_iter().flat_map(|id| [id, id + 1]));
    eventually_equal("the changed statement writes again", &twice, || ids_in(&dev, "copies"));
    assert_eq!(view_totals(&dev, "fresh=true"), totals(&all));
    assert_eq!(written_windows(&dev), windows(&clicks));
}

#[test]
fn views_come_and_go_under_traffic_and_no_output_is_repeated() {
    let (broker, [first, second]) = site_on(2);
    let visitors = Visitors::start(&broker.kafka);
    let sent = totals(&evens(visitors.await_a_window()));
    let answer = second.http.put_job("site", &format!("{}{EVENS}", sharded(2))).expect(200).json();
    assert_eq!(changes(&answer), ["view evens: new"]);
    assert_nothing_taken_back(&sent, &totals_in(&first.http.rows("site", "evens", "fresh=true")));

    visitors.await_a_window();
    first.http.put_job("site?replace=true", &sharded(2)).expect(200);
    second.http.get("/v1/jobs/site/views/evens").expect(404);
    visitors.await_a_window();
    first.http.put_job("site", &format!("{}{EVENS}", sharded(2))).expect(200);
    let clicks = visitors.finish();
    assert_eq!(totals_in(&second.http.rows("site", "evens", "fresh=true")), totals(&evens(&clicks)));
    assert_exactly_once(&second, &clicks);
}

#[test]
fn the_old_view_answers_until_the_new_one_is_rebuilt() {
    let mut dev = dev_with_site(2);
    let clicks = traffic(2_000, 50);
    send(&dev, &clicks);
    view_totals(&dev, "fresh=true");
    // While the job is paused, the rebuild cannot end.
    dev.http.order("site", "pause");
    dev.http.put_job("site", &with_even_totals()).expect(200);
    assert_eq!(view_totals(&dev, ""), totals(&clicks));
    dev.process.kill();
    dev.start_again(&[]);
    dev.http.await_job("site", "status", "paused");
    assert_eq!(dev.http.job("site")["pending"], json!(["rebuild"]));

    dev.http.order("site", "resume");
    eventually_equal("the new view answers", &totals(&evens(&clicks)), || {
        let seen = view_totals(&dev, "");
        assert!(seen == totals(&clicks) || seen == totals(&evens(&clicks)), "half a view: {seen:?}");
        seen
    });
    dev.http.await_settled("site");
    assert_eq!(ids_in(&dev, "copies"), ids(&clicks));
}

#[test]
fn kept_statements_need_none_of_their_former_input() {
    let dev = dev_with_site(2);
    let clicks = traffic(4_000, 50);
    let (before, after) = clicks.split_at(1_500);
    send(&dev, before);
    view_totals(&dev, "fresh=true");
    (0..3).for_each(|partition| dev.kafka.delete_records("clicks", partition, 500));

    assert_mentions(&dev.http.put_job("site", &with_even_totals()).expect(409).body, &["totals", "former input"]);
    dev.http.put_job("site", &format!("{}{EVENS}", sharded(2))).expect(200);
    send(&dev, after);
    assert_eq!(totals_in(&dev.http.rows("site", "evens", "fresh=true")), totals(&evens(after)));
    assert_exactly_once(&dev, &clicks);
}
