//! A processor with two jobs of its own. It takes all of `trift`'s commands and flags.

use std::process::ExitCode;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trift::{Connector, Context, Job, Process, Timer, Timestamp, ValueState, Windows};

const MINUTE: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    trift::main([word_count(), site()])
}

fn word_count() -> Job {
    let job = Job::new("word_count");
    job.source(Connector::topic("lines"))
        .expand(|line: String, emit| line.split_whitespace().for_each(|word| emit(word.to_owned())))
        .into_keys()
        .named("counts")
        .count()
        .view("counts");
    job
}

#[derive(Serialize, Deserialize)]
struct Click {
    id: u64,
    page: String,
    ts: Timestamp,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Page {
    page: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    clicks: u64,
    last_click: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct PerMinute {
    page: String,
    window_start: Timestamp,
    clicks: u64,
}

/// Names a page once it has had no click for a minute.
struct Deserted;

const LATEST: ValueState<Timestamp> = ValueState::new("latest");

impl Process<Page, Click> for Deserted {
    type Output = String;

    fn on_value(&self, click: Click, context: &mut Context<Page, String>) {
        let latest = LATEST.get(context).map_or(click.ts, |latest| latest.max(click.ts));
        LATEST.set(context, &latest);
        context.set_timer(Timer::Watermark(latest + MINUTE));
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<Page, String>) {
        if LATEST.get(context).is_some_and(|latest| timer == Timer::Watermark(latest + MINUTE)) {
            LATEST.clear(context);
            context.emit(context.key().page.clone());
        }
    }
}

fn site() -> Job {
    let job = Job::new("site");
    // A silent partition then holds the windows open, so that a stall makes no click late.
    job.set("trift.idle-timeout", "0 s");
    job.scalar_function("section", |page: String| page.split('/').find(|part| !part.is_empty()).map(String::from));

    let clicks = job.source::<Click>(Connector::topic("clicks").event_time("ts", Duration::from_secs(5)));
    clicks.clone().sink(Connector::topic("copies"));

    let by_page = clicks.key_by(|click| Page { page: click.page.clone() });
    let add = |totals: &mut Totals, click: Click| {
        totals.clicks += 1;
        totals.last_click = totals.last_click.max(click.ts);
    };
    by_page.clone().named("totals").update(add).view("totals");
    by_page.clone().named("deserted").process(Deserted).sink(Connector::topic("deserted"));
    by_page
        .named("minutes")
        .window(Windows::tumbling(MINUTE))
        .count()
        .map(|window| PerMinute { page: window.key.page, window_start: window.start, clicks: window.value })
        .sink(Connector::topic("per-minute"));
    job
}
