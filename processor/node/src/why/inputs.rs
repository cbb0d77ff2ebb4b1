//! What keeps a source's records from being read, or from becoming rows.

use trift_connectors::{SourceSpec, StartAt};
use trift_sql::{PlannedSource, suggestion};

use super::Level::{Info, Problem, Warning};
use super::words::{self, capitalized, count, list, share, span, verb};
use super::{Evidence, Finding, Log, PartEvidence};
use crate::job::{Intake, PartitionFigures};

/// A transactional producer at work nearly always has a younger one open.
const LONG_TRANSACTION_MS: i64 = 3_000;
/// Fewer unread offsets are the ordinary lag of live traffic.
const FAR_BEHIND: i64 = 10_000;

pub(super) fn findings(evidence: &Evidence, part: &PartEvidence, source: &PlannedSource) -> Vec<Finding> {
    let (intake, partitions, mut found) = (part.intake(source.node), part.partitions(source.node), Vec::new());
    if let SourceSpec::Topics { start, .. } = &source.spec
        && part.shards.iter().all(|shard| shard.live().is_some())
    {
        let topics = partitions.chunk_by(|one, next| one.topic == next.topic);
        found.extend(topics.filter_map(|partitions| emptiness(&evidence.log, partitions)));
        found.extend(skipped_start(evidence, (&source.table, start), &partitions).filter(|_| intake.records() == 0));
    }
    found.extend(blockage(evidence, &partitions));
    found.extend(wait(evidence, part, source, &partitions));
    found.extend(losses(evidence, &source.table, &intake));
    found.extend(null_columns(&source.table, &intake));
    found
}

fn emptiness(log: &Log, partitions: &[&PartitionFigures]) -> Option<Finding> {
    let empty: Vec<_> = partitions.iter().copied().filter(|it| log.is_empty(&it.partition())).collect();
    let topic = &empty.first()?.topic;
    if empty.len() < partitions.len() {
        let message = format!("{} {} empty.", words::partitions(&empty), verb(empty.len(), ["is", "are"]));
        return Some(Finding::new(Info, "empty-partitions", capitalized(message)));
    }
    if empty.iter().any(|it| log.ends.get(&it.partition()) > Some(0)) {
        let message = format!("Topic `{topic}` is empty: all its records have expired or been deleted.");
        return Some(Finding::new(Warning, "empty-source", message).fix(format!("Produce records to `{topic}`.")));
    }
    let hint = Some(suggestion(topic, &log.topics)).filter(|hint| !hint.is_empty()).unwrap_or(".".into());
    let message = format!(
        "Topic `{topic}` has never had a record. A job creates a missing topic, so its name may be misspelt{hint}"
    );
    let fix = format!("Produce records to `{topic}`, or correct the table's 'topic'.");
    Some(Finding::new(Problem, "empty-source", message).fix(fix))
}

fn skipped_start(evidence: &Evidence, (table, start): (&str, &StartAt), all: &[&PartitionFigures]) -> Option<Finding> {
    let (kind, place) = match start {
        StartAt::Earliest => return None,
        StartAt::Latest => ("started-at-latest", "the end of its topic".into()),
        StartAt::GroupOffsets(group) => ("started-late", format!("the offsets of group `{group}`")),
        StartAt::TimestampMs(time) => ("started-late", format!("the first record since {} UTC", words::instant(*time))),
        StartAt::Offsets(_) => ("started-late", "the offsets that it names".into()),
    };
    let passed = |it: &&PartitionFigures| Some((it.position - evidence.log.starts.get(&it.partition())?).max(0) as u64);
    let passed = Some(all.iter().filter_map(passed).sum::<u64>()).filter(|&passed| passed > 0)?;
    let message = format!(
        "Table `{table}` started at {place}, and has had no record since counting began. It will not read the {} \
         before its position.",
        count(passed, "offset")
    );
    let fix = "Produce new records, or deploy it anew with 'scan.startup.mode' = 'earliest-offset'.";
    Some(Finding::new(Warning, kind, message).fix(fix))
}

fn blockage(Evidence { log, now_ms, .. }: &Evidence, partitions: &[&PartitionFigures]) -> Option<Finding> {
    let blocked: Vec<_> = partitions.iter().copied().filter(|it| log.blocker(it).is_some()).collect();
    let (first, open) = blocked.iter().find_map(|it| Some((it, log.blocker(it)?)))?;
    let owner = match (&open.transactional_id, open.producer_id) {
        (Some(id), Some(producer)) => format!("The transaction of `{id}` (producer {producer})"),
        (_, Some(producer)) => format!("A transaction of producer {producer}"),
        _ => "A transaction".into(),
    };
    let (age_ms, age) = match open.started_ms {
        Some(started) => (now_ms - started, format!("has been open for {}", span(now_ms - started))),
        None => (first.silent_ms, format!("is open, and no record has come for {}", span(first.silent_ms))),
    };
    let others = match blocked.len() as u64 - 1 {
        0 => String::new(),
        more => format!(", and open transactions block {} too", count(more, "other partition")),
    };
    let (partition, unread) = (first.partition(), count(log.unread(first).unwrap_or(0) as u64, "offset"));
    let message = format!(
        "{owner} {age}. A job reads only what is committed, so {unread} of {partition} must wait, from offset {} \
         on{others}.",
        open.first_offset
    );
    let timeout = open.timeout_ms.map_or(String::new(), |timeout| format!(", in {}", span(timeout - age_ms)));
    let fix = format!(
        "Commit or abort it, or restart its producer. The broker aborts it after its transaction.timeout.ms{timeout}."
    );
    Some(Finding::new(if age_ms >= LONG_TRANSACTION_MS { Problem } else { Info }, "open-transaction", message).fix(fix))
}

fn wait(
    evidence: &Evidence,
    part: &PartEvidence,
    source: &PlannedSource,
    all: &[&PartitionFigures],
) -> Option<Finding> {
    let table = &source.table;
    if !part.source(source.node).any(|figures| figures.is_held) {
        let readable = all.iter().filter(|it| evidence.log.blocker(it).is_none());
        let unread: i64 = readable.filter_map(|it| evidence.log.unread(it)).sum();
        let message = format!("Table `{table}` has {unread} offsets still to read.");
        return (unread >= FAR_BEHIND).then(|| Finding::new(Info, "behind", message));
    }
    let pace = part.plan.graph.pace(source.node);
    let tables = |test: &dyn Fn(&PlannedSource) -> bool| {
        let others = part.plan.sources.iter().filter(|other| other.node != source.node && test(other));
        list(others.map(|other| format!("`{}`", other.table)))
    };
    let loading = tables(&|it| pace.waits_for.contains(&it.node) && part.source(it.node).any(|it| it.is_loading));
    if !loading.is_empty() {
        let message =
            format!("Table `{table}` is not read until {loading}, in which its rows are looked up, has loaded.");
        return Some(Finding::new(Warning, "held-back", message));
    }
    let slower = Some(tables(&|other| pace.in_step_with.contains(&other.node))).filter(|tables| !tables.is_empty());
    let slower = slower.unwrap_or("its partitions on other shards".into());
    let message = format!("Table `{table}` is ahead in event time, and waits for {slower} to catch up.");
    Some(Finding::new(Info, "held-back", message))
}

fn losses(evidence: &Evidence, table: &str, intake: &Intake) -> Vec<Finding> {
    let all = intake.records();
    let sample = intake.undecodable_sample.as_deref().unwrap_or_default();
    let losses = [
        (
            intake.undecodable,
            (Warning, "undecodable"),
            format!("could not be decoded. For example: {sample}."),
            format!(
                "Make the table's format and columns fit the records, which are in `{}.dead-letters`.",
                evidence.job
            ),
        ),
        (
            intake.ignored,
            (Warning, "parse-errors-ignored"),
            "could not be decoded, which 'ignore-parse-errors' hides.".into(),
            "Remove 'ignore-parse-errors': such records then become dead letters, each with its reason.".into(),
        ),
        (
            intake.tombstones,
            (Info, "tombstones"),
            "had no value, and gave no row.".into(),
            "If a record without a value deletes its key, use the connector 'upsert-kafka'.".into(),
        ),
    ];
    let finding = |(lost, (level, kind), fate, fix): (u64, _, String, String)| {
        let message = format!("{} of table `{table}` {fate}", share(lost, all, "record"));
        Finding::new(if lost == all { Problem } else { level }, kind, capitalized(message)).fix(fix)
    };
    losses.into_iter().filter(|(lost, ..)| *lost > 0).map(finding).collect()
}

fn null_columns(table: &str, Intake { rows, null_columns, sample_fields, .. }: &Intake) -> Vec<Finding> {
    const MAX_COLUMNS: usize = 10;
    let is_outermost = |column: &&String| column.rsplit_once('.').is_none_or(|(row, _)| !null_columns.contains(row));
    let finding = |column: &String| {
        let field = column.rsplit('.').next().unwrap_or(column);
        let seen = format!("Column `{column}` of table `{table}` is NULL in {}.", share(*rows, *rows, "row"));
        if sample_fields.contains(field) || sample_fields.contains(column) {
            return Finding::new(Info, "null-column", format!("{seen} The records do have a field of that name."));
        }
        let hint = suggestion(field, sample_fields);
        let (level, cause) = match (hint.is_empty(), sample_fields.is_empty()) {
            (false, _) => (Problem, format!("The first record has no such field{hint}")),
            (_, false) => {
                let fields = list(sample_fields.iter().map(|name| format!("`{name}`")));
                (Warning, format!("The first record has no such field, but {fields}."))
            }
            _ => (Warning, "The records may have no such field.".into()),
        };
        let fix = "Name the column exactly as the records name the field, in the same case.";
        Finding::new(level, "null-column", format!("{seen} {cause}")).fix(fix)
    };
    let mut found: Vec<_> = null_columns.iter().filter(is_outermost).map(finding).collect();
    found.sort_by_key(|finding| finding.level);
    found.truncate(MAX_COLUMNS);
    found
}
