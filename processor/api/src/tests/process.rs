use serde::{Deserialize, Serialize};

use super::*;

const TTL_MS: i64 = 10_000;
const LAST: ValueState<i64> = ValueState::new("it").ttl(Duration::from_millis(TTL_MS as u64));
const ALL: ListState<i64> = ListState::new("it").ttl(Duration::from_millis(TTL_MS as u64));
const SEEN: MapState<i64, u32> = MapState::new("it").ttl(Duration::from_millis(TTL_MS as u64));
const RUNG: SideOutput<i64> = SideOutput::new("rung");

type Report = (Option<i64>, Vec<i64>, Vec<(i64, u32)>);

struct Calling<F>(F);

impl<F: Fn(i64, &mut Context<u8, Report>) + Send + Sync + 'static> Process<u8, i64> for Calling<F> {
    type Output = Report;

    fn on_value(&self, number: i64, context: &mut Context<u8, Report>) {
        self.0(number, context);
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<u8, Report>) {
        let (Timer::Watermark(time) | Timer::Clock(time)) = timer;
        context.emit_to(&RUNG, time.0);
        if time.0 >= 1_000_000 {
            context.set_timer(Timer::Watermark(time + ms(1)));
        }
    }
}

fn job_of(call: impl Fn(i64, &mut Context<u8, Report>) + Send + Sync + 'static) -> Job {
    let job = Job::new("job");
    let reports = events(&job, "in", 0).named("step").process(Calling(call));
    reports.side_output(&RUNG).sink(Connector::topic("rung"));
    reports.sink(Connector::topic("reports"));
    job
}

/// Reports what it had before. It panics on 13 after all its work.
fn remember(number: i64, context: &mut Context<u8, Report>) {
    let report = (LAST.get(context), ALL.get(context), sorted(SEEN.entries(context)));
    context.emit(report);
    LAST.set(context, &number);
    ALL.push(context, &number);
    let times = SEEN.get(context, &number).unwrap_or(0);
    SEEN.insert(context, &number, &(times + 1));
    if number == 13 {
        ALL.clear(context);
        SEEN.remove(context, &1);
        context.set_timer(Timer::Clock(Timestamp(0)));
        panic!("unlucky");
    }
}

fn send(driver: &mut TestDriver, numbers: &[i64]) -> Vec<Report> {
    driver.send("in", numbers.iter().map(|&number| (0_u8, number, Timestamp(0)))).unwrap();
    driver.output("reports").unwrap()
}

#[test]
fn each_entry_expires_by_itself_and_is_then_deleted() {
    let (job, half) = (job_of(remember), ms(TTL_MS / 2));
    let driver = &mut TestDriver::new(&job).unwrap();
    send(driver, &[1, 2]);
    driver.advance_clock(half).unwrap();
    assert_eq!(send(driver, &[2]), [(Some(2), vec![1, 2], vec![(1, 1), (2, 1)])]);
    driver.restart(&job).unwrap();
    driver.advance_clock(half).unwrap();
    assert_eq!(send(driver, &[3]), [(Some(2), vec![2], vec![(2, 2)])]);
    driver.advance_clock(ms(TTL_MS + TTL_MS / 4)).unwrap();
    assert_eq!((driver.stored_entries(), driver.output::<i64>("rung")), (0, Ok(vec![])));
}

#[test]
fn a_call_that_panics_has_done_nothing() {
    let driver = &mut TestDriver::new(&job_of(remember)).unwrap();
    assert_eq!(send(driver, &[1, 13, 2]), [(None, vec![], vec![]), (Some(1), vec![1], vec![(1, 1)])]);
    assert_eq!((driver.dead_letters().len(), driver.output::<i64>("rung")), (1, Ok(vec![])));
}

#[test]
fn timers_outlive_a_crash_and_go_off_once_in_order() {
    let job = job_of(|number, context| {
        let timer = if number % 2 == 0 { Timer::Watermark } else { Timer::Clock }(Timestamp(number.abs()));
        if number > 0 { context.set_timer(timer) } else { context.cancel_timer(timer) }
    });
    let driver = &mut TestDriver::new(&job).unwrap();
    send(driver, &[8, 4, 4, 6, -6, 20, 7, 3, 5, -5, 21, 1_000_000]);
    driver.restart(&job).unwrap();
    driver.advance_watermark(Timestamp(8)).unwrap();
    assert_eq!(driver.output("rung"), Ok(vec![4, 8]));
    driver.advance_clock(ms(7)).unwrap();
    assert_eq!(driver.output("rung"), Ok(vec![3, 7]));
    driver.advance_watermark(Timestamp(i64::MAX)).unwrap();
    assert_eq!((driver.output("rung"), driver.stored_entries()), (Ok(vec![20, 1_000_000, 21]), 0));
}

#[test]
fn a_later_build_may_add_a_field_and_is_stopped_by_state_that_it_cannot_read() {
    #[derive(Serialize, Deserialize)]
    struct First {
        sum: i64,
    }
    #[derive(Serialize, Deserialize)]
    struct Second {
        #[serde(default)]
        all: Vec<i64>,
        sum: i64,
    }
    let driver =
        &mut TestDriver::new(&job_of(|sum, context| ValueState::new("s").set(context, &First { sum }))).unwrap();
    send(driver, &[5]);
    let second = job_of(|_, context| {
        let Second { all, sum } = ValueState::new("s").get(context).unwrap();
        context.emit((Some(sum), all, vec![]));
    });
    driver.restart(&second).unwrap();
    assert_eq!(send(driver, &[0]), [(Some(5), vec![], vec![])]);
    driver.restart(&job_of(|_, context| drop(ValueState::<String>::new("s").get(context)))).unwrap();
    let error = driver.send("in", [(0_u8, 0_i64, Timestamp(0))]).unwrap_err().to_string();
    assert!(error.contains("cannot read stored state"), "{error}");
}
