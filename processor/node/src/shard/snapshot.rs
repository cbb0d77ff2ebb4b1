//! A shard's side of a cut: it takes a snapshot while it is frozen, and copies that out while it runs again.

use std::sync::{Arc, OnceLock};

use anyhow::Result;

use super::{ShardContext, changelog, dead_letters, seed, sources};
use crate::catalog::{Cut, Marks, Stage};
use crate::crash;
use crate::job::{CutProgress, changelog_topic};
use crate::names::Generation;
use crate::store::{Access, Snapshot};
use crate::worker::{Stop, Worker};

#[derive(Default)]
pub(super) struct Snapshots {
    /// With the cut's id.
    held: Option<(u64, Held)>,
}

enum Held {
    Taken(Snapshot, Marks),
    /// The copier says whether it succeeded.
    Copying {
        succeeded: Arc<OnceLock<bool>>,
        _copier: Worker,
    },
}

impl Snapshots {
    /// Does what the job's cut asks for. Call it only between steps.
    pub(super) fn follow(&mut self, context: &ShardContext, cut: Option<&Cut>) -> Result<Option<(u64, CutProgress)>> {
        let held = self.held.take().filter(|(id, _)| cut.is_some_and(|cut| cut.id == *id)).map(|(_, held)| held);
        let Some(cut) = cut else { return Ok(None) };
        let held = match (held, &cut.stage) {
            (None, Stage::Frozen) => take(context)?,
            (Some(Held::Taken(snapshot, _)), Stage::Copying(_)) => copy(context, cut, snapshot)?,
            (Some(held), _) => held,
            (None, _) => return Ok(None),
        };
        let progress = match &held {
            Held::Taken(_, marks) => Some(CutProgress::Frozen(marks.clone())),
            Held::Copying { succeeded, .. } => {
                succeeded.get().map_or(Some(CutProgress::Copying), |succeeded| succeeded.then_some(CutProgress::Copied))
            }
        };
        self.held = Some((cut.id, held));
        Ok(progress.map(|progress| (cut.id, progress)))
    }
}

fn take(context: &ShardContext) -> Result<Held> {
    let store = &**context.store();
    let marks = Marks {
        bookmarks: sources::stored_bookmarks(context)?,
        watermarks: context.plan.graph.stored_watermarks(store)?,
        dead_letters: dead_letters::stored_total(store)?,
    };
    crash::point("frozen");
    Ok(Held::Taken(store.snapshot(Access::Current(context.grant), None)?, marks))
}

fn copy(context: &ShardContext, cut: &Cut, snapshot: Snapshot) -> Result<Held> {
    let (post, keyspaces, succeeded) = (context.post.clone(), seed::live_keyspaces(context), Arc::new(OnceLock::new()));
    let copy = Generation { id: cut.copy_of(post.part.generation.id), ..post.part.generation.clone() };
    let outcome = succeeded.clone();
    let copier = move |stop: &Stop| {
        let control = &post.node.control;
        let records = keyspaces.iter().flat_map(|keyspace| snapshot.records(keyspace.prefix(), &[]));
        let records = records.map(|record| record.map(|(key, value)| (key, Some(value))));
        let copied =
            control.admin.ensure_topics(&[changelog_topic(&copy, post.count())]).map_err(Into::into).and_then(|_| {
                changelog::fill(&control.cluster, (&copy.shard(post.index), &copy.changelog(post.index)), records, stop)
            });
        crash::point("copied");
        if let Err(error) = &copied
            && !stop.is_asked()
        {
            tracing::warn!(job = post.job(), shard = post.index, "the savepoint will be taken again: {error:#}");
        }
        outcome.get_or_init(|| copied.is_ok());
    };
    Ok(Held::Copying { succeeded, _copier: Worker::spawn("savepoint".into(), copier)? })
}
