//! `trift generate`: the orders of a made-up café, written as any Kafka client would.

use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::Utc;
use clap::{Args, value_parser};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::runtime::Runtime;
use trift_client::{InputFormat, Produce};

use super::Brokers;
use crate::signals;

/// With prices in cents, the most popular first.
const PRODUCTS: [(&str, u32); 6] =
    [("coffee", 350), ("tea", 300), ("croissant", 280), ("juice", 420), ("sandwich", 750), ("cake", 480)];
const CITIES: [&str; 5] = ["Lisbon", "Nairobi", "Osaka", "Oslo", "Quito"];
const CUSTOMERS: usize = 1000;
/// After a longer stall it goes on at its rate, and makes up for no more than this.
const MAX_ARREARS: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  trift generate orders\n  trift generate orders --rate 10000 --count 50000")]
pub(crate) struct GenerateArgs {
    /// The topic's name
    topic: String,
    /// Orders a second
    #[arg(long, value_name = "N", default_value_t = 100, hide_env = true)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    rate: u32,
    /// Stop after this many [default: at Ctrl-C or SIGTERM]
    #[arg(long, value_name = "N", hide_env = true)]
    count: Option<usize>,
    /// The same seed gives the same orders, apart from their times
    #[arg(long, value_name = "N", default_value_t = 1, hide_env = true)]
    seed: u64,
    #[command(flatten)]
    brokers: Brokers,
}

pub(crate) fn run(args: GenerateArgs) -> Result<()> {
    let runtime = Runtime::new()?;
    let stop = signals::quiet_stop_request(&runtime)?;
    let mut orders =
        Orders { random: StdRng::seed_from_u64(args.seed), interval: Duration::from_secs(1) / args.rate, due: None };
    let format = InputFormat::Lines { key_separator: Some("=".into()) };
    let produce = Produce { topic: args.topic, format, partition: None, headers: Vec::new() };
    let written = produce.run(&args.brokers.connect()?, "the generated orders", |feed| {
        for number in 1..=args.count.unwrap_or(usize::MAX) {
            orders.wait_for_turn();
            if stop.is_cancelled() || !feed.send(number, orders.make().as_bytes()) {
                break;
            }
        }
    })?;
    eprintln!("Records written to `{}`: {written}", produce.topic);
    Ok(())
}

struct Orders {
    random: StdRng,
    interval: Duration,
    due: Option<Instant>,
}

impl Orders {
    /// Below `count`, and the lower the likelier.
    fn skewed(&mut self, count: usize) -> usize {
        self.random.random_range(0..count).min(self.random.random_range(0..count))
    }

    fn wait_for_turn(&mut self) {
        let now = Instant::now();
        let due = self.due.filter(|&due| now < due + MAX_ARREARS).unwrap_or(now);
        std::thread::sleep(due.saturating_duration_since(now));
        self.due = Some(due + self.interval);
    }

    /// A line of `CUSTOMER=ORDER`.
    fn make(&mut self) -> String {
        let (customer, (product, price)) = (self.skewed(CUSTOMERS), PRODUCTS[self.skewed(PRODUCTS.len())]);
        let (city, quantity) = (CITIES[customer % CITIES.len()], self.skewed(4) as u32 + 1);
        let (cents, ts) = (price * quantity, Utc::now().format("%Y-%m-%d %H:%M:%S%.3f"));
        let goods = format!(r#""product":"{product}","quantity":{quantity},"cents":{cents}"#);
        format!(r#"{customer}={{"customer":{customer},"city":"{city}",{goods},"ts":"{ts}"}}"#)
    }
}
