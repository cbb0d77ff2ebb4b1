//! State that expires, and state that does not fit in memory.

use std::time::{Duration, Instant};

use super::dev_with_site;
use crate::support::clicks::{PARTITIONS, click, send, sharded, totals, view_totals};
use crate::support::eventually;
use crate::support::process::Server;

#[test]
fn a_quiet_key_expires_for_good_and_starts_from_zero_while_a_busy_one_stays() {
    const TTL: Duration = Duration::from_secs(3);
    let mut dev = dev_with_site(2);
    let with_ttl = format!("SET 'table.exec.state.ttl' = '{} s';\n{}", TTL.as_secs(), sharded(2));
    send(&dev, &[click(0, "quiet", 0), click(1, "quiet", 0)]);
    assert_eq!(view_totals(&dev, "fresh=true")["quiet"], 2);
    dev.http.put_job("site", &with_ttl).expect(200);

    let mut writer = dev.kafka.writer("clicks");
    let (mut count, mut first, mut last) = (0, Instant::now(), Instant::now());
    eventually("the quiet key is gone, and the busy one has outlived its first write", || {
        let former = std::mem::replace(&mut last, Instant::now());
        click(0, "busy", 0).queue_on(&mut writer);
        writer.finish();
        let seen = view_totals(&dev, "fresh=true");
        count += 1;
        // A stall of the machine makes any key quiet.
        if former.elapsed() > TTL {
            (count, first) = (seen.get("busy").copied().unwrap_or(0), Instant::now());
        }
        assert_eq!(seen.get("busy").copied().unwrap_or(0), count);
        if !seen.contains_key("quiet") && first.elapsed() > 2 * TTL { Ok(()) } else { Err(format!("{seen:?}")) }
    });

    // Without a time to live, a key that a restore brought back would stay.
    dev.http.put_job("site", &sharded(2)).expect(200);
    dev.process.kill();
    std::fs::remove_dir_all(dev.data_dir().join("processor")).unwrap();
    dev.start_again(&[]);
    dev.http.get("/v1/jobs/site/views/totals/quiet").expect(404);
    send(&dev, &[click(2, "quiet", 0)]);
    assert_eq!(view_totals(&dev, "fresh=true")["quiet"], 1);
}

#[test]
fn state_larger_than_the_memory_is_exact() {
    const MEMORY: &[&str] = &["--memory-mib", "16"];
    // The keys alone are 17 MiB.
    const PAGES: u64 = 2_200;
    let page = |id: u64| format!("{:04}", id % PAGES).repeat(2_048);
    let mut dev = Server::dev(MEMORY);
    dev.kafka.create_topic("clicks", PARTITIONS);
    let job = sharded(2);
    dev.http.deploy("site", job.split_once("CREATE TABLE copies").unwrap().0);
    let clicks: Vec<_> = (0..PAGES + 600).map(|id| click(id, &page(id), 0)).collect();

    // The second and the third burst return to keys that can only be on disk by then.
    for burst in [&clicks[..PAGES as usize], &clicks[PAGES as usize..][..300]] {
        send(&dev, burst);
        dev.http.get("/v1/jobs/site/views/totals?fresh=true&limit=1").expect(200);
    }
    dev.process.kill();
    dev.start_again(MEMORY);
    send(&dev, &clicks[PAGES as usize + 300..]);
    // A failure of `assert_eq` would print every key.
    assert!(view_totals(&dev, "fresh=true&limit=400") == totals(&clicks));
    dev.http.await_job("site", "dead_letters", 0);
}
