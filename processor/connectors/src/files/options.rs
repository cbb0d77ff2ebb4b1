//! What a `filesystem` table says about its files, beyond their format.

use arrow::datatypes::Fields;
use encoding_rs::Encoding;

#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    /// All that a record holds, read or not, so that no query changes how a file is understood.
    pub columns: Fields,
    pub encoding: Option<TextEncoding>,
    /// `json.exact-keys`.
    pub exact_keys: bool,
    pub csv: CsvFileOptions,
    /// `source.monitor-interval`: how often a deployed job looks for new files.
    pub watch: Option<std::time::Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct TextEncoding(pub(super) &'static Encoding);

impl TextEncoding {
    /// By a label of the WHATWG Encoding Standard, such as `windows-1252` or `utf-16le`.
    pub fn named(label: &str) -> Option<Self> {
        Encoding::for_label_no_replacement(label.as_bytes()).map(Self)
    }

    pub fn is_utf8(self) -> bool {
        self.0 == encoding_rs::UTF_8
    }
}

/// `None` leaves the matter to each file.
#[derive(Clone, Debug, Default)]
pub struct CsvFileOptions {
    pub header: Option<bool>,
    pub skip_rows: Option<u32>,
    /// `.` or `,`.
    pub decimal_separator: Option<char>,
    pub date_order: Option<DateOrder>,
    pub totals: Option<Totals>,
    /// This and the next say which of Flink's options the table sets, to whatever value. No file overrules those.
    pub sets_delimiter: bool,
    pub sets_nulls: bool,
    pub sets_trimming: bool,
    pub sets_comments: bool,
    pub sets_trailing_delimiter: bool,
}

impl CsvFileOptions {
    /// Whether the table sets any option that Flink lacks.
    pub(crate) fn go_beyond_flink(&self) -> bool {
        self.header.is_some()
            || self.skip_rows.is_some()
            || self.decimal_separator.is_some()
            || self.date_order.is_some()
            || self.totals.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

/// What becomes of a row that looks like the sum of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Totals {
    Skip,
    Keep,
}
