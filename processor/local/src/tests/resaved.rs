//! A random table, saved in random forms, gives its own rows or names the option that settles it.

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::saved::table;
use super::*;

const COLUMNS: &str = "order_id INT, note STRING, unit_price DECIMAL(12, 3), sold_at TIMESTAMP(3), paid BOOLEAN";
const HEADERS: [[&str; 6]; 3] = [
    ["order_id", "note", "unit_price", "sold_at", "paid", "other"],
    ["Order ID", "Note", "Unit price", "Sold at", "Paid?", "Other"],
    ["ORDERID", "NOTE", "UNIT-PRICE", "SoldAt", "PAID", "2026"],
];

struct Form {
    decimal: &'static str,
    thousands: &'static str,
    /// With `D`, `M` or `N` for the day, the month or its name.
    date: &'static str,
    has_12_hours: bool,
    booleans: [&'static str; 2],
    null: &'static str,
}

fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

impl Form {
    fn random(random: &mut Random) -> Self {
        let (decimal, other) = pick(random, &[(".", ","), (",", ".")]);
        Self {
            decimal,
            thousands: pick(random, &["", other, other, "\u{A0}", "'"]),
            date: pick(random, &["2026-M-D", "2026/M/D", "D.M.2026", "D/M/2026", "M/D/2026", "D N 2026", "N D, 2026"]),
            has_12_hours: random.random(),
            booleans: pick(random, &[["false", "true"], ["No", "Yes"], ["0", "1"], ["F", "T"]]),
            null: pick(random, &["", "NULL", "n/a", "\\N"]),
        }
    }

    fn whole(&self, number: u32) -> String {
        match number {
            ..1_000 => number.to_string(),
            _ => format!("{}{}{:03}", self.whole(number / 1_000), self.thousands, number % 1_000),
        }
    }

    /// A random row's cells, and the line that a run prints for it.
    fn row(&self, random: &mut Random) -> ([String; 6], String) {
        let [id, units] = [(); 2].map(|()| random.random_range(0..9_999_999) >> random.random_range(0..20));
        let note = pick(random, &["tea", "a, b; c|d", "say \"hi\"", "two\nlines", "Zoë\t1"]);
        let (mills, hour) = (random.random_range(0..1_000), random.random_range(0..24));
        let (month, day) = (random.random_range(1..=3), random.random_range(1..=20));
        let date = self.date.replace('D', &day.to_string()).replace('M', &month.to_string());
        let date = date.replace('N', ["Jan", "February", "MAR"][month - 1]);
        let time = match self.has_12_hours {
            true => format!("{}:30 {}", (hour + 11) % 12 + 1, ["AM", "PM"][hour / 12]),
            false => format!("{hour}:30:00"),
        };
        let mut nullable = |cell: String, json: String| match random.random_bool(0.2) {
            true => (self.null.into(), "null".into()),
            false => (cell, json),
        };
        let price = nullable(format!("{}{}{mills:03}", self.whole(units), self.decimal), format!("{units}.{mills:03}"));
        let sold = nullable(format!("{date} {time}"), format!("\"2026-{month:02}-{day:02} {hour:02}:30:00\""));
        let paid = nullable(self.booleans[day % 2].into(), (day % 2 == 1).to_string());
        let printed = format!(
            "{{\"order_id\":{id},\"note\":{note:?},\"unit_price\":{},\"sold_at\":{},\"paid\":{}}}\n",
            price.1, sold.1, paid.1
        );
        ([self.whole(id), note.into(), price.0, sold.0, paid.0, "x".into()], printed)
    }
}

fn save(rows: &[[String; 6]], random: &mut Random) -> Vec<u8> {
    let (delimiter, line_end) = (pick(random, &[",", ";", "\t", "|"]), pick(random, &["\n", "\r\n", "\r"]));
    let (mut order, quotes_all, has_header) = (vec![0, 1, 2, 3, 4], random.random_bool(0.3), random.random_bool(0.8));
    let (mut lines, mut between, end) =
        (Vec::new(), delimiter.to_string(), delimiter.repeat(random.random_range(0..3)));
    let header = pick(random, &HEADERS).map(String::from);
    if has_header {
        order.extend(random.random::<bool>().then_some(5));
        order.shuffle(random);
        between += pick(random, &["", " "]);
        lines.extend(random.random_bool(0.2).then(|| format!("sep={delimiter}")));
        lines.extend((0..random.random_range(0..3)).map(|_| pick(random, &["Sales, 2026", "# by hand", ""]).into()));
    }
    for row in has_header.then_some(&header).into_iter().chain(rows) {
        let quoted = |cell: &String| match quotes_all || cell.contains(delimiter) || cell.contains(['"', '\n']) {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell.clone(),
        };
        lines.push(order.iter().map(|&column| quoted(&row[column])).collect::<Vec<_>>().join(&between) + &end);
        lines.extend(random.random_bool(0.2).then(|| delimiter.repeat(random.random_range(0..7))));
    }
    let text = lines.join(line_end) + pick(random, &["", line_end]);
    match random.random_range(0..3) {
        0 => text.into(),
        1 => format!("\u{FEFF}{text}").into(),
        _ => format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    }
}

#[test]
fn a_random_table_in_a_random_form_is_never_misread() {
    let (folder, mut ambiguous) = (Folder::with(&[]), 0);
    for seed in 0..400 {
        let random = &mut Random::seed_from_u64(seed);
        let form = Form::random(random);
        let (rows, wanted): (Vec<_>, String) = (0..random.random_range(2..7)).map(|_| form.row(random)).unzip();
        let saved = save(&rows, random);
        fs::write(folder.path("in"), &saved).unwrap();
        let mut run = |with: &str| {
            let script = format!("{} SELECT * FROM t", table(&folder, "csv", COLUMNS, with));
            run_cut(&script, &options(Mode::Batch, OutputFormat::Jsonl, 2), random.random_range(1..200))
        };
        let (mut ran, context) = (run(""), format!("seed {seed}: {}", String::from_utf8_lossy(&saved)));
        if let Err(error) = &ran.outcome {
            assert!(error.to_string().contains(" may be "), "{error}, {context}");
            let order = if form.date.starts_with('M') { "MDY" } else { "DMY" };
            ran = run(&format!("'csv.decimal-separator' = '{}', 'csv.date-order' = '{order}'", form.decimal));
            ambiguous += 1;
        }
        assert_eq!(ran.printed(), wanted, "{context}");
    }
    assert!((1..100).contains(&ambiguous), "{ambiguous}");
}
