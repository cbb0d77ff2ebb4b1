//! What steps in Rust have stored opens in this build. A fixture has a line for each entry, and is never changed.

use std::fmt::Debug;
use std::fs;
use std::path::Path;

use super::*;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// `go_on` must see the same after the fixture as after `begin`. With `ADD_FIXTURE` set, a missing one is written.
pub(super) fn assert_goes_on<T: PartialEq + Debug>(
    fixture: &str,
    job: &Job,
    begin: impl FnOnce(&mut TestDriver),
    go_on: impl Fn(&mut TestDriver) -> T,
) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(fixture);
    let [mut unbroken, mut restored, mut empty] = [(); 3].map(|()| TestDriver::new(job).unwrap());
    begin(&mut unbroken);
    if std::env::var_os("ADD_FIXTURE").is_some() && !path.exists() {
        let lines: String =
            unbroken.entries().iter().map(|(key, value)| format!("{} {}\n", hex(key), hex(value))).collect();
        fs::write(&path, lines).unwrap();
    }
    let text = fs::read_to_string(path).unwrap();
    let entries = text.lines().map(|line| line.split_once(' ').unwrap());
    *restored.entries() = entries.map(|(key, value)| (bytes(key), bytes(value))).collect();
    restored.restart(job).unwrap();
    let expected = go_on(&mut unbroken);
    assert_eq!(go_on(&mut restored), expected);
    assert_ne!(go_on(&mut empty), expected);
}

const LAST: ValueState<i64> = ValueState::new("last").ttl(Duration::from_secs(60));
const ALL: ListState<i64> = ListState::new("all");
const SEEN: MapState<i64, bool> = MapState::new("seen");

struct Remembering;

impl Process<u8, i64> for Remembering {
    type Output = String;

    fn on_value(&self, number: i64, context: &mut Context<u8, String>) {
        let report = format!("{:?}", (LAST.get(context), ALL.get(context), SEEN.entries(context)));
        context.emit(report);
        LAST.set(context, &number);
        ALL.push(context, &number);
        SEEN.insert(context, &number, &true);
        context.set_timer(Timer::Watermark(Timestamp(100 + number)));
        context.set_timer(Timer::Clock(Timestamp(200 + number)));
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<u8, String>) {
        context.emit(format!("{timer:?}"));
    }
}

#[test]
fn every_kind_of_step_goes_on_from_its_stored_state() {
    let job = Job::new("job");
    let step = |name| events(&job, "in", 0).named(name);
    step("count").count().view("count");
    step("sum").aggregate::<Sum>().view("sum");
    step("slate").update(|slate: &mut Vec<i64>, number| slate.push(number)).view("slate");
    step("process").process(Remembering).view("process");
    step("join").join_within(events(&job, "in", 0), ms(50), ms(50)).view("join");
    let sliding = Windows::sliding(ms(40), ms(20));
    for (name, windows) in [("sliding", sliding), ("session", Windows::session(ms(30))), ("counted", Windows::count(3))]
    {
        step(name).window(windows).apply(|numbers| numbers).map(|result| format!("{result:?}")).view(name);
    }
    let send = |driver: &mut TestDriver, numbers: [i64; 4]| {
        driver.send("in", numbers.map(|number| (number as u8 % 2, number, Timestamp(number)))).unwrap();
    };
    let go_on = |driver: &mut TestDriver| {
        send(driver, [21, 22, 23, 24]);
        driver.advance_clock(ms(1000)).unwrap();
        driver.advance_watermark(Timestamp(1000)).unwrap();
        (
            ["count", "sum"].map(|view| driver.view::<(u8, i64)>(view).unwrap()),
            driver.view::<(u8, Vec<i64>)>("slate").unwrap(),
            driver.view::<(i64, i64)>("join").unwrap(),
            ["process", "sliding", "session", "counted"].map(|view| driver.view::<String>(view).unwrap()),
        )
    };
    assert_goes_on("steps-1.txt", &job, |driver| send(driver, [1, 2, 3, 4]), go_on);
}
