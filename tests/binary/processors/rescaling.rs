//! Changing the number of shards.

use super::{dev_with_site, shards, site_on};
use crate::support::clicks::{assert_exactly_once, assert_nothing_taken_back, send, sharded, traffic, view_totals};
use crate::support::eventually_equal;
use crate::support::visitors::Visitors;

#[test]
fn rescaling_up_and_down_under_traffic_keeps_totals_and_open_windows() {
    let (broker, [first, second]) = site_on(2);
    let visitors = Visitors::start(&broker.kafka);
    for (count, node) in [(5, &first), (1, &second)] {
        visitors.await_a_window();
        let seen = view_totals(node, "fresh=true");
        node.http.order("site", &format!("rescale?shards={count}"));
        assert_nothing_taken_back(&seen, &view_totals(node, ""));
        assert_eq!(shards(&node.http.await_settled("site")).len(), count);
    }
    assert_exactly_once(&first, &visitors.finish());
    first.http.await_job("site", "dead_letters", 0);
    eventually_equal("the former shards' changelogs are gone", &1, || {
        broker.kafka.topics().iter().filter(|topic| topic.ends_with(".changelog")).count()
    });
}

#[test]
fn an_edit_of_the_setting_rescales_and_keeps_the_count_of_dead_letters() {
    let dev = dev_with_site(2);
    let clicks = traffic(4_000, 50);
    send(&dev, &clicks[..2_000]);
    dev.kafka.send("clicks", ["not JSON"]);
    dev.http.await_job("site", "dead_letters", 1);

    dev.http.put_job("site", &sharded(3)).expect(200);
    assert_eq!(shards(&dev.http.await_settled("site")).len(), 3);
    send(&dev, &clicks[2_000..]);
    assert_exactly_once(&dev, &clicks);
    dev.http.await_job("site", "dead_letters", 1);
    assert_eq!(dev.kafka.read("site.dead-letters").len(), 1);
}
