//! Gives a new generation's shard its share of an image. Until the last transaction marks it as done, a restart begins
//! again.

use std::collections::BTreeSet;
use std::time::SystemTime;

use anyhow::Result;
use trift_client::TransactionalWriter;
use trift_dataflow::{Changes, Keyspace, OperatorId, Retention, Store, shard_of_group};

use super::{ShardContext, changelog, dead_letters, sources};
use crate::crash;
use crate::store::stamped;
use crate::worker::Stop;

/// The state under this label is empty, and says that the shard has its share.
const LABEL: &str = "trift/seeded";

/// The keyspaces that an image carries.
pub(super) fn live_keyspaces(context: &ShardContext) -> Vec<Keyspace> {
    let live = context.plan.graph.keyed_state().filter(|(_, retention)| *retention != Retention::Retired);
    live.map(|(operator, _)| Keyspace::keyed(operator)).collect()
}

pub(super) fn take(context: &ShardContext, writer: &mut TransactionalWriter, stop: &Stop) -> Result<()> {
    let (done, store) = (Keyspace::of_shard(OperatorId::of(LABEL)), context.store());
    let Some(image) = &context.record.seed else { return Ok(()) };
    if store.get(done.prefix())?.is_some() {
        return Ok(());
    }
    let is_own = |key_group: u8| shard_of_group(key_group, context.count()) == context.index;
    let live = live_keyspaces(context);
    let keyspaces: foldhash::HashSet<_> = live.iter().map(Keyspace::prefix).collect();
    let donors: BTreeSet<_> =
        (0..=u8::MAX).filter(|&it| is_own(it)).map(|it| shard_of_group(it, image.shards)).collect();
    let donors = donors.into_iter().map(|shard| image.generation.changelog(shard));
    let donors = donors.map(|donor| Ok((context.end_of(&donor)?, donor))).collect::<Result<Vec<_>>>()?;
    let (total, mut read) = (donors.iter().map(|(end, _)| end).sum(), 0);

    let mut write = |changes: Changes| {
        let last = changelog::commit(writer.begin()?, &context.changelog(), &changes)?;
        crash::point("seeding");
        store.apply(&changes, last, context.node.memory.share().unsaved)
    };
    let mut share = Changes::default();
    // An earlier attempt may have copied a key and not its deletion, which the image can have dropped since.
    let earlier = store.contents()?;
    for record in live.iter().flat_map(|keyspace| earlier.records(keyspace.prefix(), &[])) {
        share.push(&record?.0, None);
        if changelog::is_full(&share) {
            write(std::mem::take(&mut share))?;
        }
    }
    drop(earlier);
    for (end, donor) in donors {
        let mut replay = context.replay(donor, 0)?;
        while let Some(changes) = replay.next_before(end, stop)? {
            for (key, value) in changes.iter() {
                if key.get(1..=Keyspace::LEN).is_some_and(|keyspace| keyspaces.contains(keyspace)) && is_own(key[0]) {
                    share.push(key, value);
                }
            }
            if changelog::is_full(&share) {
                write(std::mem::take(&mut share))?;
            }
            context.publish(|status| status.restored = (read + replay.position(), total));
        }
        read += end;
    }
    write(share)?;

    let mut marks = Changes::default();
    context.plan.graph.seed_watermarks(&image.marks.watermarks, context.count(), &mut marks);
    sources::seed_bookmarks(context, &image.marks, &mut marks)?;
    dead_letters::write_total(if context.index == 0 { image.marks.dead_letters } else { 0 }, &mut marks);
    marks.write(0, done, &[], Some(&[]));
    write(stamped(&marks, SystemTime::now()))
}
