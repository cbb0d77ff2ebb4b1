//! When windows close: watermarks of several partitions, and idleness.

use crate::support::clicks::{
    Click, JOB, PARTITIONS, click, dev_with_job, send, traffic, view_totals, windows, written_windows,
};
use crate::support::eventually_equal;
use crate::support::process::Server;

#[test]
fn a_window_waits_for_the_slowest_partition() {
    let dev = dev_with_job();
    let early = [click(0, "home", 1), click(1, "home", 2), click(2, "home", 3)];
    send(&dev, &early);
    send(&dev, &[click(3, "later", 600), click(4, "later", 600)]);
    assert_eq!(view_totals(&dev, "fresh=true")["later"], 2);
    assert_eq!(written_windows(&dev), []);

    let straggler = click(5, "home", 4);
    send(&dev, &[straggler.clone(), click(8, "later", 600)]);
    let expected = windows(&[&early[..], &[straggler]].concat());
    eventually_equal("the window is out, with its straggler", &expected, || written_windows(&dev));
    dev.http.await_job("site", "dead_letters", 0);
}

#[test]
fn silent_partitions_stop_holding_windows_open() {
    let dev = Server::dev(&[]);
    dev.kafka.create_topic("clicks", PARTITIONS);
    dev.http.deploy("site", &JOB.replace("'0 s'", "'1 s'"));
    let clicks = traffic(5_000, 20);
    dev.kafka.send("clicks", clicks.iter().chain([&click(5_000, "later", 600)]).map(Click::json));
    eventually_equal("the windows are out", &windows(&clicks), || written_windows(&dev));
}
