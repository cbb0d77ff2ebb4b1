//! Files as people save them: each gives the clean file's rows, or a message with its line and the option to set.

use super::*;

const PRICES: &str = "name STRING, price DOUBLE";
const TEAS: &str = r#"["tea",1.5] ["mate",1234.0]"#;
const PLACES: &str = "name STRING, city STRING";
const IGNORING: &str = "'csv.ignore-parse-errors' = 'true'";

pub(super) fn table(folder: &Folder, format: &str, columns: &str, options: &str) -> String {
    let (with, comma) = (folder.json("in").replace("'json'", &format!("'{format}'")), &","[..options.len().min(1)]);
    format!("CREATE TABLE t ({columns}) WITH ({with}{comma} {options});")
}

fn run_file(format: &str, columns: &str, options: &str, bytes: &[u8]) -> Ran {
    let folder = Folder::with(&[]);
    fs::write(folder.path("in"), bytes).unwrap();
    run_every_way(&format!("{} SELECT * FROM t", table(&folder, format, columns, options)), Mode::Batch)
}

/// Each row as an array, with spaces between.
fn values(ran: Ran) -> String {
    let row = |line: &str| {
        let row: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        serde_json::Value::from_iter(row.into_values()).to_string()
    };
    ran.printed().lines().map(row).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_csv(columns: &str, options: &str, text: &str, wanted: &str) {
    assert_eq!(values(run_file("csv", columns, options, text.as_bytes())), wanted, "{text}");
}

#[track_caller]
fn assert_stops(ran: Ran, line: u32, words: &str) {
    let error = ran.error();
    assert!(["/in", &format!("line {line}"), words].iter().all(|part| error.contains(part)), "{error}");
}

#[test]
fn csv_needs_no_option_in_the_common_cases() {
    for text in [
        "tea,1.5\nmate,1234",
        "# exported today\ntea;1,5\n\nmate;1.234\n",
        "Price list\n\nPRICE , Name ,colour\r\n1.5, tea ,green\r\n\"1,234\",mate,\r\n",
        "sep=|\nname|price||\ntea|1.5||\n|||\nmate|1 234||\n",
        "Teas;\n;\n\"Name\";\"Price\"\n\"tea\";\"1,5\"\n\"Name\";\"Price\"\nmate;1.234,00\n",
        ",name,price\r0,tea,1.5\r1,mate,1234\r",
        "name\tprice\ntea\t1,5E0\nmate\t1'234\n",
    ] {
        assert_csv(PRICES, "", text, TEAS);
    }
    assert_csv(PLACES, "", "People,\nCity,Name\nOslo,Ann\n,\n,Bo", r#"["Ann","Oslo"] ["Bo",""]"#);
    assert_csv("name STRING", "", "Name;Age\nAnn;7", r#"["Ann"]"#);
    assert_csv("e INT, E INT", "", "E,e\n1,2", "[2,1]");
    assert_csv("n INT, ok BOOLEAN", "", "12.0,yes\n(5),0\nN/A,Y\n7-,\n", "[12,true] [-5,false] [null,true] [-7,null]");
    assert_csv(
        "d DATE, t TIME, ts TIMESTAMP(3)",
        "",
        "2026/1/31;12:05 AM;31.01.2026\n1 Feb 2026;9:05:07;01.02.2026 12:30 p.m.\n2026-03-01 00:00;;Mon, March 2nd, 2026 1:00 PM",
        r#"["2026-01-31","00:05:00","2026-01-31 00:00:00"] ["2026-02-01","09:05:07","2026-02-01 12:30:00"] ["2026-03-01",null,"2026-03-02 13:00:00"]"#,
    );
}

#[test]
fn what_is_ambiguous_stops_and_its_option_settles_it() {
    let (dates, by_position) = ("n INT, day DATE", "'csv.header' = 'false', 'csv.skip-rows' = '1'");
    for (columns, text, line, option, wanted) in [
        (PRICES, "name;price\n\nmate;1.234", 3, "'csv.decimal-separator' = ','", r#"["mate",1234.0]"#),
        (PRICES, "mate,\"1,234\"", 1, "'csv.decimal-separator' = ','", r#"["mate",1.234]"#),
        (PRICES, "tea;1,5\n", 1, "'csv.field-delimiter' = ';'", r#"["tea",1.5]"#),
        (PRICES, "name,price\ntea,1.5\nmate,1234\nTotal,1235.5", 4, "'csv.totals-rows' = 'skip'", TEAS),
        (PRICES, "name,price\nTotal,7", 2, "'csv.totals-rows' = 'keep'", r#"["Total",7.0]"#),
        (PRICES, "Artikel;Preis\ntea;1,5\nmate;1234", 1, "'csv.skip-rows' = '1'", TEAS),
        (PRICES, "Our teas\ntea,1.5\nmate,1234", 1, "'csv.skip-rows' = '1'", TEAS),
        (PRICES, "name,cost\ntea,1.5\nmate,1234", 1, by_position, TEAS),
        (PRICES, "rows,2\nname,price\ntea,1.5\nmate,1234", 2, "'csv.header' = 'true'", TEAS),
        (PLACES, "name,Oslo", 1, "'csv.header' = 'false'", r#"["name","Oslo"]"#),
        (dates, "1,2026-03-04\n2,01/02/2026", 2, "'csv.date-order' = 'MDY'", r#"[1,"2026-03-04"] [2,"2026-01-02"]"#),
        (dates, "1,31-Jan-26", 1, "'csv.date-order' = 'DMY'", r#"[1,"2026-01-31"]"#),
    ] {
        assert_stops(run_file("csv", columns, "", text.as_bytes()), line, option.split(' ').next().unwrap());
        assert_csv(columns, option, text, wanted);
    }
}

#[test]
fn what_is_wrong_is_named_with_its_line() {
    for (columns, options, text, line, words) in [
        (PRICES, "", "Teas\nname,colour\ntea,green", 2, "lacks `price`"),
        (PRICES, "", "name,Price,PRICE\ntea,1,2", 1, "`price` twice, in fields 2 and 3"),
        (PRICES, "'csv.header' = 'true'", "tea,1", 1, "lacks `name`, `price`"),
        (PRICES, "", "Teas\n\nname,price\n\"a\nb\",1\ntea,cheap", 6, "expected DOUBLE"),
        (PRICES, "", "name,price,\ntea,1,5", 2, "expected 2 fields"),
        (PRICES, "", "name;price\ntea;1,5\nmate;2.5", 3, "'csv.decimal-separator'"),
        (PRICES, "'csv.field-delimiter' = ','", "name;price\ntea;1", 1, "'csv.field-delimiter' = ';'"),
        (PRICES, "'csv.null-literal' = '-'", "tea,-\nmate,n/a", 2, "expected DOUBLE"),
        ("n INT, ok BOOLEAN", "", "1,true\n2,maybe", 2, "expected BOOLEAN"),
        ("n INT, day DATE", "", "1,31/01/2026\n2,01/31/2026", 2, "'csv.date-order'"),
        ("n INT, day DATE", "", "n,day\n1,46053", 2, "a spreadsheet's count of days"),
        (PRICES, IGNORING, "tea;1\nmate;2", 1, "'csv.field-delimiter' = ';'"),
        (PRICES, IGNORING, "price,name\n1,tea", 1, "'csv.header' = 'true'"),
        (PRICES, IGNORING, "name;price\ntea;1", 1, "'csv.header' = 'true'"),
        (PRICES, IGNORING, "tea,1,x\nmate,2,y", 1, "'csv.ignore-trailing-unmappable'"),
    ] {
        assert_stops(run_file("csv", columns, options, text.as_bytes()), line, words);
    }
}

#[test]
fn what_flink_reads_sensibly_is_read_alike() {
    assert_csv(PRICES, "", " tea ,1.234\ntotal,2", r#"[" tea ",1.234] ["total",2.0]"#);
    assert_csv(PRICES, "'csv.field-delimiter' = ';'", "tea;1.234", r#"["tea",1.234]"#);
    assert_csv("a STRING, b STRING", "", "a,b\n,\nx;y,z", r#"["a","b"] ["",""] ["x;y","z"]"#);
    assert_csv("word STRING", "", "a;b\n\nword", r#"["a;b"] [""] ["word"]"#);
    assert_csv("n INT, m INT", "'csv.null-literal' = ''", ",\n1,", "[null,null] [1,null]");
    assert_csv(PLACES, "'csv.trim-spaces' = 'false'", "name,city\nAnn, Oslo", r#"["Ann"," Oslo"]"#);
    let lenient = format!("{IGNORING}, 'csv.header' = 'true'");
    assert_csv(PRICES, &lenient, "price;name\n1,5;tea\nlots;mate", r#"["tea",1.5] ["mate",null]"#);
}

#[test]
fn each_file_of_a_folder_is_judged_by_itself() {
    let csv = [("in/1", "price;name\n1,5;tea"), ("in/2", "mate,1234")];
    let json = [("in/1", r#"{"Name":"tea","PRICE":1.5}"#), ("in/2", r#"[{"name":"mate","price":1234,"Name":"x"}]"#)];
    for (format, files) in [("csv", csv), ("json", json)] {
        let folder = Folder::with(&files);
        let script = format!("{} SELECT * FROM t", table(&folder, format, PRICES, ""));
        assert_eq!(values(run_every_way(&script, Mode::Batch)), TEAS);
    }
}

#[test]
fn another_encoding_takes_its_option_which_cannot_be_written() {
    let (text, option) = (b"name,city\nZo\xEB,K\xF6ln", "'encoding' = 'windows-1252'");
    assert_stops(run_file("csv", PLACES, "", text), 2, "'encoding'");
    assert_eq!(values(run_file("csv", PLACES, option, text)), r#"["Zoë","Köln"]"#);
    assert!(run_file("csv", PLACES, "'encoding' = 'morse'", text).error().contains("`encoding` takes a name"));
    let folder = Folder::with(&[]);
    let script = format!("{} INSERT INTO t VALUES ('a', 'b')", table(&folder, "csv", PLACES, option));
    assert!(run_as(OutputFormat::Jsonl, &script).error().contains("writing with 'encoding' is not supported"));
}

#[test]
fn json_keys_that_match_no_column_are_never_silent() {
    let json = |columns, options, text: &str| run_file("json", columns, options, text.as_bytes());
    let nested = r#"{"orderId":1,"Items":[{"Qty":2}]}"#;
    assert_eq!(values(json("order_id INT, items ARRAY<ROW<qty INT>>", "", nested)), r#"[1,[{"qty":2}]]"#);
    assert_eq!(values(json("e INT, E INT", "", r#"{"E":1}"#)), "[null,1]");
    assert_eq!(values(json("n INT", "'json.exact-keys' = 'true'", r#"{"N":1}"#)), "[null]");
    assert_stops(json(PRICES, "", "\n{\n\"data\": [{\"name\": \"tea\"}]\n}"), 2, "no key (`data`) is a column");
    assert_stops(json("id INT", "", r#"{"Id":1,"ID":2}"#), 1, "each of `ID`, `Id` may be `id`");
}

#[test]
fn a_broken_json_document_costs_only_itself_and_a_cut_array_is_noticed() {
    let text = "[\n{\"n\": 1},\n{\"n\":\n2,\n{\"n\": 3}\n]";
    assert_stops(run_file("json", "n INT", "", text.as_bytes()), 4, "not valid JSON");
    assert_eq!(values(run_file("json", "n INT", "'json.ignore-parse-errors' = 'true'", text.as_bytes())), "[1] [3]");
    assert!(run_file("json", "n INT", "", b"[{\"n\": 1},\n{\"n\": 2}").error().contains("before the `]`"));
}
