//! Listing files and cutting them into records.

use std::fs;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// In some encoding, and perhaps compressed in two members.
fn stored(text: &str, random: &mut Random) -> (Vec<u8>, FileOptions) {
    let marked = format!("\u{FEFF}{text}");
    let (bytes, label): (Vec<u8>, _) = match random.random_range(0..6) {
        0 => (text.into(), None),
        1 => (marked.into(), None),
        2 => (marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), None),
        3 => (marked.encode_utf16().flat_map(u16::to_be_bytes).collect(), None),
        4 => (marked.into(), Some("windows-1252")),
        _ => (text.chars().map(|character| character as u8).collect(), Some("windows-1252")),
    };
    let (first, second) = bytes.split_at(random.random_range(0..=bytes.len()));
    let bytes = if random.random() { [gzip(first), gzip(second)].concat() } else { bytes };
    (bytes, FileOptions { encoding: label.and_then(TextEncoding::named), ..FileOptions::default() })
}

fn raw_lines() -> RecordLayout {
    layout(schema(&[("line", DataType::Utf8)]), Format::Raw(RawOptions::default()))
}

fn lines_of(chunk: &Chunk) -> impl Iterator<Item = String> {
    chunk.records().map(|(_, line)| String::from_utf8(line.to_vec()).unwrap())
}

/// The lines up to the end or to an error.
fn all_lines(bytes: &[u8], chunk_bytes: usize) -> (Vec<String>, io::Result<()>) {
    let (file, mut lines) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    fs::write(&file, bytes).unwrap();
    let outcome = LineReader::of_lines(file.path()).and_then(|mut reader| {
        while let Some(chunk) = reader.next_chunk(chunk_bytes)? {
            lines.extend(lines_of(&chunk));
        }
        Ok(())
    });
    (lines, outcome)
}

#[test]
fn any_storage_chunk_size_pause_and_restart_give_the_same_lines() {
    let (file, part) = (tempfile::NamedTempFile::new().unwrap(), raw_lines().value);
    for seed in 0..308 {
        let random = &mut seeded(seed);
        // Some files are longer than the head that every reader takes in.
        let (copies, most_bytes) = if seed < 8 { (700, 200_000) } else { (1, 20) };
        let words = "word ".repeat(copies.min(40));
        let parts = ["a", &words, "é", "\n", "\r\n"];
        let text: String = (0..random.random_range(0..30)).map(|_| *parts.choose(random).unwrap()).collect();
        let text = text.repeat(copies);
        let (bytes, options) = stored(&text, random);
        fs::write(&file, bytes).unwrap();

        let open = |offset| LineReader::open(file.path(), offset, &part, &options).unwrap();
        let (mut reader, mut lines) = (open(0), Vec::new());
        while let Some(chunk) = reader.next_chunk(random.random_range(0..most_bytes)).unwrap() {
            lines.extend(lines_of(&chunk));
            if random.random() { reader = open(chunk.end_offset()) } else { reader.pause() }
        }
        assert!(lines == text.lines().collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn a_file_that_is_no_text_says_what_it_is() {
    let zipped = gzip(b"PK\x03\x04");
    for (start, kind) in [(&b"\xFF\xFE\0\0"[..], "UTF-32"), (b"\0{\0\"", "'utf-16be'"), (&zipped, "zip archive")] {
        assert!(all_lines(start, 9).1.unwrap_err().to_string().contains(kind));
    }
}

#[test]
fn gzip_that_is_cut_short_or_damaged_fails_after_the_same_whole_lines() {
    let text: String = (0..60_000).map(|number| format!("line {number}\n")).collect();
    let mut packed = gzip(text.as_bytes());
    for len in [5, 100, packed.len() * 3 / 4, packed.len() - 1] {
        let (lines, outcome) = all_lines(&packed[..len], 1 << 20);
        assert!(outcome.unwrap_err().to_string().contains("cut short"));
        assert!(lines.iter().zip(text.lines()).all(|(read, written)| read == written));
        assert_eq!(all_lines(&packed[..len], 50_000).0.len(), lines.len());
    }
    let checksum = packed.len() - 6;
    packed[checksum] ^= 1;
    assert!(all_lines(&packed, 1 << 20).1.unwrap_err().to_string().contains("damaged"));
}

#[test]
fn lines_may_end_with_cr_alone_but_a_stray_cr_is_text() {
    for size in [1, 100] {
        assert_eq!(all_lines(b"one\rtwo\r", size).0, ["one", "two"]);
        assert_eq!(all_lines(b"one\rtwo\rthree\n", size).0, ["one\rtwo\rthree"]);
    }
}

#[test]
fn a_record_has_a_limit_even_in_a_small_file() {
    let error = all_lines(&gzip(&[b'x'; 1 << 20]).repeat(1_000), 8 << 20).1.unwrap_err();
    assert_eq!(error.to_string(), "the record at byte 0 is longer than 64 MiB");
}

#[test]
fn json_in_any_layout_gives_its_rows_and_the_line_of_each_bad_value() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let layout = layout(schema(&[("s", DataType::Utf8), ("n", DataType::Int32)]), json());
    for seed in 0..200 {
        let random = &mut seeded(seed);
        let (gap, in_array) = (*["", " ", "\n", "\n  ", "\r\n\t"].choose(random).unwrap(), random.random::<bool>());
        let (mut text, mut rows, mut bad_lines) = (String::from(if in_array { "[" } else { "" }), vec![], vec![]);
        for n in 0..random.random_range(0..6) {
            let s = *[r"é", r#"}\",{"#, r"]\\"].choose(random).unwrap();
            text += &format!(
                r#"{}{gap}{{{gap}"s":"{s}","x":[{{}},{gap}{{}}],{gap}"n":"#,
                [",", ""][usize::from(n == 0 || !in_array)]
            );
            if random.random_bool(0.2) {
                bad_lines.push(text.matches('\n').count() as u64 + 1);
                text += &format!("true{gap}}}");
            } else {
                rows.push(format!(r#"{{"s":"{s}","n":{n}}}"#));
                text += &format!("{n}{gap}}}");
            }
        }
        let (bytes, options) = stored(&(text + gap + if in_array { "]" } else { "" }), random);
        fs::write(&file, bytes).unwrap();
        let (read, failures) = read_with_restarts(file.path(), &layout, &options, random.random_range(0..99));
        assert_eq!((read, failures.iter().map(|(line, _)| *line).collect()), (rows, bad_lines), "seed {seed}");
    }
}

#[test]
fn an_array_on_one_line_is_read_in_parts() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("[{}{{}}]", r#"{"n":1234567},"#.repeat(50_000))).unwrap();
    let part = layout(schema(&[("n", DataType::Int32)]), json()).value;
    let mut reader = LineReader::open(file.path(), 0, &part, &FileOptions::default()).unwrap();
    let counts: Vec<_> =
        std::iter::from_fn(|| reader.next_chunk(140_000).unwrap()).map(|it| it.records().count()).collect();
    assert!(counts.iter().sum::<usize>() == 50_001 && counts.iter().all(|&count| count <= 10_001), "{counts:?}");
}

#[cfg(unix)]
#[test]
fn a_listing_is_sorted_and_leaves_out_hidden_names_and_links() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for name in ["b", "a/z", "a/.hidden", "_temporary/c", "_SUCCESS"] {
        fs::create_dir_all(at(name).parent().unwrap()).unwrap();
        fs::write(at(name), "").unwrap();
    }
    std::os::unix::fs::symlink(folder.path(), at("loop")).unwrap();
    std::os::unix::fs::symlink(at("b"), at("link")).unwrap();
    assert_eq!(list_files(folder.path()).unwrap(), [at("a/z"), at("b")]);
    assert_eq!(list_files(&at("_SUCCESS")).unwrap(), [at("_SUCCESS")]);
}
