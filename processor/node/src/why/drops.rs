//! The rows that an operator has left out.

use trift_dataflow::{Counts, JoinKind, JoinTiming, NodeId, Outline};

use super::Level::{Info, Problem, Warning};
use super::words::{capitalized, share};
use super::{Evidence, Finding, PartEvidence};

const SIDES: [&str; 2] = ["left", "right"];

pub(super) fn findings(evidence: &Evidence, part: &PartEvidence, node: NodeId) -> Vec<Finding> {
    let Some(outline) = part.plan.graph.outline(node) else { return Vec::new() };
    let (counts, name) = (part.counts(node), part.name(super::graph::noun(&outline), node));
    let all = if matches!(outline, Outline::Source) { part.intake(node).rows } else { counts.rows_in.iter().sum() };
    let mut found = match outline {
        Outline::Filter if counts.filtered > 0 => vec![filter(&name, part.conditions(node), counts.filtered, all)],
        Outline::Join(kind, timing) => join(&name, (kind, timing), &counts),
        _ => Vec::new(),
    };
    let letters = format!("They are in topic `{}.dead-letters`.", evidence.job);
    let level = |dropped| if dropped >= all { Problem } else { Warning };
    if let Some(sample) = &counts.late_sample {
        let (rows, sample) = (share(counts.late, all, "row"), sample.trim_start_matches("late: "));
        let message = capitalized(format!("{rows} came too late for {name}. For example: {sample}."));
        let advance = part.plan.settings.idle_advance.map_or("", |_| ", or 'trift.idle-advance'");
        let remedy = match outline {
            Outline::Aggregate(_) => ", or SET 'trift.allowed-lateness'",
            _ => "",
        };
        let fix = format!("Lengthen the delay in the table's WATERMARK{advance}{remedy}. {letters}");
        found.push(Finding::new(level(counts.late), "late-rows", message).fix(fix));
    }
    if let Some(sample) = &counts.failed_sample {
        let message = format!("{} failed in {name}. For example: {sample}.", share(counts.failed, all, "row"));
        let fix = format!("Correct the query or the records. {letters}");
        found.push(Finding::new(level(counts.failed), "failed-rows", capitalized(message)).fix(fix));
    }
    found
}

fn filter(name: &str, conditions: Option<String>, dropped: u64, all: u64) -> Finding {
    let conditions = conditions.unwrap_or("a window takes no row whose time is NULL".into());
    let message = capitalized(format!("{name} dropped {}: {conditions}", share(dropped, all, "row")));
    if dropped < all {
        return Finding::new(Info, "filtered", message);
    }
    let fix =
        "Check the condition against the records. Text is compared by case, and a comparison with NULL never holds.";
    Finding::new(Problem, "filter-drops-all", message).fix(fix)
}

fn join(name: &str, (kind, timing): (JoinKind, &JoinTiming), counts: &Counts) -> Vec<Finding> {
    let Counts { rows_in, unmatched, null_keys, pairs, refused_pairs, .. } = *counts;
    // Only the left rows of these look for partners, and only once.
    let is_one_sided = matches!(timing, JoinTiming::Temporal { .. } | JoinTiming::Lookup);
    let mut found = Vec::new();
    for side in (0..2).filter(|&side| null_keys[side] > 0) {
        let rows = share(null_keys[side], rows_in[side], &format!("{} row", SIDES[side]));
        let message = capitalized(format!("{rows} of {name} had a NULL in the key, which matches nothing."));
        let level = if null_keys[side] >= rows_in[side] { Problem } else { Info };
        found.push(Finding::new(level, "join-null-keys", message));
    }
    if unmatched == [0; 2] && refused_pairs == 0 {
        return found;
    }
    let of_side = |side: usize| share(unmatched[side], rows_in[side], &format!("{} row", SIDES[side]));
    let misses = match timing {
        _ if is_one_sided => format!("{} found no row with the same key", of_side(0)),
        JoinTiming::Regular => format!("{} and {} found no row with the same key on arrival", of_side(0), of_side(1)),
        _ => format!("{} and {} found no row with the same key and a time in reach on arrival", of_side(0), of_side(1)),
    };
    let refusals = match refused_pairs {
        0 => String::new(),
        refused => format!(", and {} with equal keys failed the rest of the condition", share(refused, pairs, "pair")),
    };
    if pairs > refused_pairs || kind == JoinKind::Anti {
        let later = if is_one_sided { "" } else { " A partner that comes later still joins such a row." };
        found.push(Finding::new(Info, "join-unmatched", format!("In {name}, {misses}{refusals}.{later}")));
    } else if let Some(side) = (0..2).find(|&side| rows_in[side] == 0) {
        let message = format!("{name} has matched nothing, and no row has reached its {} side.", SIDES[side]);
        let message = format!("{} {}{refusals}.", capitalized(message), capitalized(misses));
        found.push(Finding::new(Warning, "join-matches-nothing", message).fix("See what is said of that input."));
    } else {
        let level = if matches!(kind, JoinKind::Inner | JoinKind::Semi) { Problem } else { Warning };
        let message = capitalized(format!("{name} has matched nothing: {misses}{refusals}."));
        let fix =
            "Compare the two sides' keys, with their case and spaces, and check the condition and any time bounds.";
        found.push(Finding::new(level, "join-matches-nothing", message).fix(fix));
    }
    found
}
