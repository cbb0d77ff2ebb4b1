//! A savepoint as a folder, which can be kept anywhere and imported into any cluster.
//!
//! `savepoint.json` is written last, and holds the savepoint's record, the XXH3-64 of that as compact JSON, and the
//! same of each other file. Those are one for each shard of each part: `MAGIC`, and then changelog records. A record is
//! its key's length and its value's, 4 big-endian bytes each and all ones for a deletion, and then the key and the value.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trift_client::{Cluster, Mark, bytes_bar, count_bar};
use trift_config::job::MAX_INTERNAL_RECORD_BYTES;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::catalog::{Change, FORMAT, Image, Savepoint, Versioned};
use crate::commands::job_taking;
use crate::control::Control;
use crate::job::changelog_topic;
use crate::names::{Generation, check_name};
use crate::shard::changelog::{self, Replay};
use crate::worker::{Stop, Worker};

const MANIFEST: &str = "savepoint.json";
const MAGIC: &[u8] = b"trift savepoint state 1\n";
const DELETED: u32 = u32::MAX;
const READER_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    /// Not a [`Savepoint`], whose JSON a later release may spell otherwise.
    savepoint: Value,
    savepoint_checksum: u64,
    /// In the order of `files`.
    checksums: Vec<u64>,
}

/// Each file's name, image and shard.
fn files(savepoint: &Savepoint) -> impl Iterator<Item = (String, &Image, usize)> {
    let parts = savepoint.images().enumerate();
    parts
        .flat_map(|(part, image)| (0..image.shards).map(move |it| (format!("part-{part}-shard-{it}.state"), image, it)))
}

fn connect(cluster: Cluster) -> Result<(Arc<Control>, Worker)> {
    if let Some(obstacle) = cluster.obstacle() {
        bail!(obstacle);
    }
    let control = Arc::new(Control::new(cluster, Default::default())?);
    Ok((control.clone(), control.start()?))
}

/// Copies a savepoint from the brokers into a folder that is new or empty.
pub fn export_savepoint(cluster: Cluster, name: &str, folder: &Path) -> Result<()> {
    let (control, _follower) = connect(cluster)?;
    let catalog = control.current()?;
    let savepoint = catalog.savepoints.get(name).filter(|savepoint| savepoint.is_whole);
    let savepoint = savepoint.with_context(|| format!("there is no savepoint `{name}`"))?;
    let unwritable = || format!("cannot write to {}", folder.display());
    fs::create_dir_all(folder).with_context(unwritable)?;
    ensure!(fs::read_dir(folder).with_context(unwritable)?.next().is_none(), "{} is not empty", folder.display());
    let mut checksums = Vec::new();
    let changelogs = Vec::from_iter(files(savepoint).map(|(_, image, shard)| image.generation.changelog(shard)));
    let ends = control.admin.offsets(&changelogs, Mark::HighWatermark)?;
    let bar = count_bar("Exporting", ends.iter().sum::<i64>() as u64, "records");
    for (((file, ..), changelog), end) in files(savepoint).zip(changelogs).zip(ends) {
        let before = bar.position();
        let mut replay = Replay::new(&control.cluster, changelog, 0, READER_BYTES)?;
        let mut out = BufWriter::new(File::create(folder.join(&file)).with_context(unwritable)?);
        out.write_all(MAGIC)?;
        while let Some(changes) = replay.next_before(end, &Stop::default())? {
            bar.set_position(before + replay.position() as u64);
            for (key, value) in changes.iter() {
                let lengths =
                    [key.len() as u32, value.map_or(DELETED, |value| value.len() as u32)].map(u32::to_be_bytes);
                let parts = [lengths.as_flattened(), key, value.unwrap_or_default()];
                parts.iter().try_for_each(|part| out.write_all(part)).with_context(unwritable)?;
            }
        }
        out.flush().and_then(|()| out.get_ref().sync_all()).with_context(unwritable)?;
        checksums.push(checksum(&folder.join(file))?);
    }
    let savepoint = serde_json::to_value(savepoint)?;
    let savepoint_checksum = xxh3_64(savepoint.to_string().as_bytes());
    let manifest = Versioned { format: FORMAT, value: Manifest { savepoint, savepoint_checksum, checksums } };
    let mut out = File::create(folder.join(MANIFEST)).with_context(unwritable)?;
    out.write_all(&serde_json::to_vec_pretty(&manifest)?).and_then(|()| out.sync_all()).with_context(unwritable)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(unwritable)
}

/// Stores an exported folder on the brokers, under a name that is free.
pub fn import_savepoint(cluster: Cluster, name: &str, folder: &Path) -> Result<()> {
    check_name("savepoint", name).map_err(anyhow::Error::msg)?;
    let mut savepoint = Savepoint { is_whole: false, ..read_manifest(folder)? };
    for image in savepoint.parts.iter_mut().flat_map(|part| &mut part.seed) {
        image.generation = Generation { job: savepoint.job.clone(), id: rand::random() };
    }
    let (control, _follower) = connect(cluster)?;
    // Its record comes first, or the leader would delete the topics as unused.
    let catalog = control.current()?;
    let is_free = !catalog.savepoints.contains_key(name) && job_taking(&catalog, name).is_none();
    ensure!(
        is_free && control.swap(&catalog, &Change::Savepoint(name, Some(&savepoint)))?,
        "savepoint `{name}` exists"
    );
    let sizes = files(&savepoint).filter_map(|(file, ..)| folder.join(file).metadata().ok());
    let bar = bytes_bar("Importing", sizes.map(|file| file.len()).sum());
    let copied = files(&savepoint).try_for_each(|(file, image, shard)| {
        control.admin.ensure_topics(&[changelog_topic(&image.generation, image.shards)])?;
        let mut input = BufReader::new(bar.wrap_read(File::open(folder.join(&file))?));
        input.read_exact(&mut [0; MAGIC.len()])?;
        let records =
            std::iter::from_fn(|| read_record(&mut input).with_context(|| format!("cannot read {file}")).transpose());
        let to = (&*image.generation.shard(shard), &image.generation.changelog(shard));
        changelog::fill(&control.cluster, to, records, &Stop::default())
    });
    let catalog = control.current()?;
    let whole = copied.is_ok().then(|| Savepoint { is_whole: true, ..savepoint.clone() });
    let is_ours = catalog.savepoints.get(name).is_some_and(|stored| **stored == savepoint);
    ensure!(
        is_ours && control.swap(&catalog, &Change::Savepoint(name, whole.as_ref()))?,
        "savepoint `{name}` was deleted"
    );
    copied
}

/// Also checks every file against it.
fn read_manifest(folder: &Path) -> Result<Savepoint> {
    let path = folder.join(MANIFEST);
    let text = fs::read(&path)
        .with_context(|| format!("{} is no exported savepoint: cannot read {MANIFEST}", folder.display()))?;
    let damaged = || format!("{} is damaged", path.display());
    let Versioned { format, .. } =
        serde_json::from_slice::<Versioned<serde::de::IgnoredAny>>(&text).with_context(damaged)?;
    ensure!(format <= FORMAT, "a later release of Trift wrote {}: run that release", path.display());
    let Manifest { savepoint, savepoint_checksum, checksums } =
        serde_json::from_slice::<Versioned<_>>(&text).with_context(damaged)?.value;
    ensure!(xxh3_64(savepoint.to_string().as_bytes()) == savepoint_checksum, "{}: its checksum is wrong", damaged());
    let savepoint: Savepoint = serde_json::from_value(savepoint).with_context(damaged)?;
    ensure!(savepoint.is_sound() && files(&savepoint).count() == checksums.len(), damaged());
    for ((file, ..), expected) in files(&savepoint).zip(checksums) {
        let file = folder.join(file);
        ensure!(checksum(&file)? == expected, "{} is damaged: its checksum is wrong", file.display());
        let mut magic = [0; MAGIC.len()];
        let is_known = File::open(&file)?.read_exact(&mut magic).is_ok() && magic == MAGIC;
        ensure!(is_known, "a later release of Trift wrote {}: run that release", file.display());
    }
    Ok(savepoint)
}

fn checksum(path: &Path) -> Result<u64> {
    let read = || {
        let (mut input, mut digest) = (BufReader::with_capacity(1 << 20, File::open(path)?), Xxh3::new());
        while let chunk @ [_, ..] = input.fill_buf()? {
            digest.update(chunk);
            let length = chunk.len();
            input.consume(length);
        }
        std::io::Result::Ok(digest.digest())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

type Record = (Vec<u8>, Option<Vec<u8>>);

fn read_record(input: &mut impl BufRead) -> Result<Option<Record>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut lengths = [[0; 4]; 2];
    input.read_exact(lengths.as_flattened_mut())?;
    let [key, value] = lengths.map(u32::from_be_bytes);
    let mut take = |length: u32| {
        ensure!(length as usize <= MAX_INTERNAL_RECORD_BYTES, "a record is too long");
        let mut bytes = vec![0; length as usize];
        input.read_exact(&mut bytes)?;
        Ok(bytes)
    };
    Ok(Some((take(key)?, (value != DELETED).then(|| take(value)).transpose()?)))
}
