//! Arbitrary bytes as a log's files, and as a transfer of them. Checksums are repaired, or nothing would get past them.

use std::collections::BTreeMap;
use std::path::Path;

use super::frame::HEADER_BYTES;
use super::manifest::Manifest;
use super::*;
use crate::batch::BatchBuilder;
use crate::env::memory::MemoryDisk;
use crate::fuzz;
use crate::stored::{FILE_HEADER_BYTES, checksum};
use crate::types::UNREACHED;

const FOLDER: &str = "log";

fn open(disk: &MemoryDisk) -> io::Result<Arc<Log>> {
    Log::open(Arc::new(disk.clone()), FOLDER.into(), 400, Arc::default())
}

fn compact(log: &Arc<Log>) -> io::Result<()> {
    let rules = Rules { start: Offset(0), aborted: BTreeMap::new(), now_ms: 9, delete_retention_ms: 9, max_keys: 99 };
    log.compaction(log.files.active().extent().start.offset).run(&rules)
}

/// Several segments, with entries of each kind.
fn written(disk: &MemoryDisk, entries: u64, is_compacted: bool) -> Arc<Log> {
    let log = open(disk).unwrap();
    for index in 0..entries {
        let term = Term(1 + index / 5);
        let payload = match index {
            0 => Payload::Membership(Bytes::from_static(b"members")),
            2 => Payload::Trim(Offset(1)),
            5 => Payload::Blank,
            _ => {
                let mut builder = BatchBuilder::new(index as i64, None);
                builder.push(Some(b"key"), Some(b"value"));
                builder.push(Some(&[index as u8]), None);
                let mut batch = builder.finish();
                batch.assign(log.files.active().extent().end.offset, term);
                Payload::Batch(batch)
            }
        };
        log.files.append(&[Entry { index: LogIndex(index), term, payload }]).unwrap();
    }
    if is_compacted {
        log.purge(log.files.last_entry().unwrap());
        compact(&log).unwrap();
    }
    log
}

/// The manifest, and then each segment and its index.
fn files_of(disk: &MemoryDisk, log: &Log) -> Vec<Vec<u8>> {
    let read = |path: &Path| {
        let mut copy = Vec::new();
        disk.tamper(path, |bytes| copy = bytes.clone());
        copy
    };
    let mut files = vec![read(&Manifest::path(FOLDER.as_ref()))];
    for segment in &log.files.manifest.read().segments {
        stored::write_value(disk, &segment.index_path(), &*segment.outline.lock()).unwrap();
        files.extend([read(&segment.path)[..segment.extent().bytes() as usize].to_vec(), read(&segment.index_path())]);
    }
    files
}

fn with_value_checksum(file: &[u8]) -> Vec<u8> {
    match file.get(FILE_HEADER_BYTES + 4..) {
        Some(body) => [&stored::file_header(), &checksum(body).to_be_bytes()[..], body].concat(),
        None => file.to_vec(),
    }
}

/// A frame whose payload's checksum is stated as zero stays damaged. `start` is where `bytes` are in their file.
fn with_frame_checksums(bytes: &[u8], start: usize) -> Vec<u8> {
    let (mut bytes, mut at) = (bytes.to_vec(), FILE_HEADER_BYTES - start);
    while let Some((header, rest)) = bytes.get_mut(at..).and_then(|it| it.split_first_chunk_mut::<HEADER_BYTES>()) {
        let length = u32::from_be_bytes(header[2..6].try_into().unwrap()) as usize;
        if let Some(payload) = rest.get(..length).filter(|_| header[6..10] != [0; 4]) {
            header[6..10].copy_from_slice(&checksum(payload).to_be_bytes());
        }
        let (fields, stated) = header.split_at_mut(HEADER_BYTES - 4);
        stated.copy_from_slice(&(checksum(fields) ^ (start + at) as u32).to_be_bytes());
        at += HEADER_BYTES + length;
    }
    bytes
}

fn disk_with(files: &[&[u8]]) -> MemoryDisk {
    let disk = MemoryDisk::new(0);
    stored::write_file(&disk, &Manifest::path(FOLDER.as_ref()), &[&with_value_checksum(files[0])]).unwrap();
    let segments = Manifest::load(&disk, FOLDER.as_ref()).ok().flatten().map_or(Vec::new(), |it| it.segments);
    for (segment, files) in segments.iter().zip(files[1..].chunks(2)) {
        stored::write_file(&disk, &segment.path, &[&with_frame_checksums(files[0], 0)]).unwrap();
        if let Some(index) = files.get(1) {
            stored::write_file(&disk, &segment.index_path(), &[&with_value_checksum(index)]).unwrap();
        }
    }
    disk
}

/// Reads in each way. A read may report damage, but a reader that follows the answers always advances.
fn read_everything(log: &Arc<Log>) {
    let (files, end) = (&log.files, log.files.active().extent().end);
    for start in log.observe(0).iter().map(|extent| extent.start) {
        let entries = files.entries(start.index..end.index, 1 << 20).unwrap_or_default();
        assert!(entries.iter().all(|entry| (start.index..end.index).contains(&entry.index)));
        let batches = log.batches(start.offset..end.offset, Budget { bytes: 1 << 20, at_least_one: true });
        assert!(batches.unwrap_or_default().iter().all(|batch| batch.end_offset() > start.offset));
        drop(files.find_time(3, start.offset));
        log.bytes_from(start.index);
    }
    log.terms();
}

#[test]
fn fuzz_log_files() {
    let samples = [(3, false), (9, false), (12, true)].map(|(entries, is_compacted)| {
        let disk = MemoryDisk::new(0);
        fuzz::join(files_of(&disk, &written(&disk, entries, is_compacted)))
    });
    assert!(samples.iter().all(|sample| open(&disk_with(&fuzz::split(sample))).is_ok()));
    fuzz::check(&samples, 2_000, |input| {
        let disk = disk_with(&fuzz::split(input));
        let log = match open(&disk) {
            Err(error) => return assert!(stored::is_damage(&error) || stored::is_other_format(&error), "{error}"),
            Ok(log) => log,
        };
        read_everything(&log);
        // A log that opens takes an entry, and has it after a restart.
        let term = log.last_entry().map_or(Term(1), |(term, _)| term);
        let added = [Entry { index: log.next_index(), term, payload: Payload::Blank }];
        if added[0].index.next().0 >= UNREACHED - 1 {
            return;
        }
        log.files.append(&added).unwrap();
        let log = open(&disk).unwrap();
        assert_eq!(log.files.entries(added[0].index..log.next_index(), 1 << 20).unwrap(), added);
        log.purge((term, added[0].index));
        drop(compact(&log));
        read_everything(&log);
    });
}

#[test]
fn files_that_pass_their_checksums_and_make_no_sense_are_damage() {
    let disk = MemoryDisk::new(0);
    let log = written(&disk, 9, false);
    let (files, manifest) = (files_of(&disk, &log), log.files.manifest.read().listed());
    let open_with = |place: usize, file: Vec<u8>| {
        let mut files: Vec<_> = files.iter().map(Vec::as_slice).collect();
        files[place] = &file;
        open(&disk_with(&files))
    };
    let mut wrong = [(); 4].map(|()| manifest.clone());
    wrong[0].floor = Some((Term(2), LogIndex(9)));
    wrong[1].checkpoint_id = u64::MAX;
    wrong[2].segments[0].1.extent.end.position = 0;
    wrong[3].segments[0].1.extent.end.offset = Offset(1);
    for manifest in wrong {
        let file = postcard::to_extend(&manifest, vec![0; FILE_HEADER_BYTES + 4]).unwrap();
        assert!(open_with(0, file).is_err_and(|error| stored::is_damage(&error)));
    }
    // The second frame's index, and its batch's base offset.
    let frame = FILE_HEADER_BYTES + HEADER_BYTES + b"members".len();
    for at in [frame + 10, frame + HEADER_BYTES] {
        let mut segment = files[1].clone();
        segment[at..at + 8].fill(0xff);
        let read = open_with(1, segment).unwrap().files.entries(LogIndex(0)..LogIndex(2), 1 << 20);
        assert!(read.is_err_and(|error| stored::is_damage(&error)));
    }
}

/// Says whether the log was replaced.
async fn receive(disk: &MemoryDisk, pieces: Vec<&[u8]>) -> bool {
    let log = open(disk).unwrap();
    let mut incoming = log.incoming();
    for piece in pieces {
        let Ok(piece) = postcard::from_bytes::<Piece>(piece) else { return false };
        if incoming.add(&piece.with_frames(|frames| with_frame_checksums(frames, FILE_HEADER_BYTES))).is_err() {
            return false;
        }
    }
    let Ok(received) = incoming.finish() else { return false };
    log.install(received).await.unwrap();
    true
}

#[test]
fn fuzz_transfers() {
    let samples = [(3, false), (12, true)].map(|(entries, is_compacted)| {
        let log = written(&MemoryDisk::new(0), entries, is_compacted);
        let mut outgoing = log.outgoing(log.files.last_entry().unwrap(), Bytes::from_static(b"state"));
        fuzz::join(std::iter::from_fn(|| outgoing.next_piece().unwrap()).map(|it| postcard::to_stdvec(&it).unwrap()))
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    assert!(samples.iter().all(|sample| runtime.block_on(receive(&MemoryDisk::new(0), fuzz::split(sample)))));
    fuzz::check(&samples, 1_000, |input| {
        let disk = MemoryDisk::new(0);
        let is_replaced = runtime.block_on(receive(&disk, fuzz::split(input)));
        let log = open(&disk).unwrap();
        assert_eq!(log.last_entry().is_some(), is_replaced);
        read_everything(&log);
    });
}
