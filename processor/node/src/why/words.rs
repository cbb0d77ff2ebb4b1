//! Numbers, times and places as they stand in a sentence.

use trift_dataflow::NodeId;
use trift_sql::Position;

use super::PartEvidence;
use crate::job::PartitionFigures;

const MAX_LISTED: usize = 5;
const MAX_QUOTED_CHARS: usize = 120;

/// `noun` makes its plural with an s.
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as "3 of 10 rows", or "all 10 rows".
pub(super) fn share(some: u64, all: u64, noun: &str) -> String {
    match all {
        _ if some > all => count(some, noun),
        _ if some < all => format!("{some} of {}", count(all, noun)),
        1 => format!("the only {noun}"),
        _ => format!("all {}", count(all, noun)),
    }
}

/// In UTC, which is how a TIMESTAMP without a zone is kept.
pub(super) fn instant(ms: i64) -> String {
    arrow::temporal_conversions::timestamp_ms_to_datetime(ms).map_or(format!("{ms} ms"), |time| time.to_string())
}

/// In its two largest units.
pub(super) fn span(ms: i64) -> String {
    const UNITS: [(i64, &str); 4] = [(86_400, "d"), (3_600, "h"), (60, "min"), (1, "s")];
    if ms < 1000 {
        return format!("{} ms", ms.max(0));
    }
    let mut left = ms.saturating_add(500) / 1000;
    let first = UNITS.iter().position(|(size, _)| left >= *size).unwrap_or(0);
    let parts = UNITS[first..].iter().take(2).filter_map(|(size, unit)| {
        let whole = left / size;
        left %= size;
        (whole > 0).then(|| format!("{whole} {unit}"))
    });
    parts.collect::<Vec<_>>().join(" ")
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    if items.len() > MAX_LISTED + 1 {
        let more = items.split_off(MAX_LISTED).len();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, earlier @ [_, ..])) => format!("{} and {last}", earlier.join(", ")),
        _ => items.concat(),
    }
}

/// They must be in order.
pub(super) fn partitions(partitions: &[&PartitionFigures]) -> String {
    list(partitions.chunk_by(|one, next| one.topic == next.topic).map(|same| {
        let (noun, indices) =
            (if same.len() == 1 { "partition" } else { "partitions" }, same.iter().map(|it| it.index));
        format!("{noun} {} of topic `{}`", list(indices.map(|index| index.to_string())), same[0].topic)
    }))
}

/// The one of two forms that agrees with so many.
pub(super) fn verb(number: usize, [one, many]: [&'static str; 2]) -> &'static str {
    if number == 1 { one } else { many }
}

pub(super) fn capitalized(mut text: String) -> String {
    text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    text
}

impl PartEvidence {
    pub(super) fn line(&self, node: NodeId) -> Option<u64> {
        Some(self.plan.places.get(&node)?.first()?.line)
    }

    /// Such as "the join at line 7".
    pub(super) fn name(&self, noun: &str, node: NodeId) -> String {
        match self.line(node) {
            Some(line) => format!("the {noun} at line {line}"),
            None => format!("the {noun} `{}`", self.plan.graph.label(node)),
        }
    }

    /// The lines of the script that have a filter's conditions.
    pub(super) fn conditions(&self, node: NodeId) -> Option<String> {
        let mut places = self.plan.places.get(&node)?.clone();
        places.sort_by_key(|place| (place.line, place.column));
        places.dedup_by_key(|place| place.line);
        Some(places.iter().take(MAX_LISTED).map(|place| quote(&self.sql, *place)).collect::<Vec<_>>().join(" "))
    }
}

/// The line, or as much of it as lies around the place.
fn quote(script: &str, Position { line, column }: Position) -> String {
    let line = script.lines().nth((line as usize).saturating_sub(1)).unwrap_or_default();
    let length = line.chars().count();
    let skipped = (column as usize).saturating_sub(MAX_QUOTED_CHARS / 3).min(length.saturating_sub(MAX_QUOTED_CHARS));
    let shown = line.chars().skip(skipped).take(MAX_QUOTED_CHARS).map(|c| if c.is_control() { ' ' } else { c });
    let cut = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", cut(skipped > 0), shown.collect::<String>().trim(), cut(skipped + MAX_QUOTED_CHARS < length))
}
