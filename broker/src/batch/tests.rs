//! Batches as clients send them, sound and otherwise.

use std::io::Write;

use kafka_protocol::records::RecordBatchDecoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A batch of keyless records.
pub(crate) fn batch_of(mut builder: BatchBuilder, values: &[impl AsRef<[u8]>]) -> Batch {
    values.iter().for_each(|value| builder.push(None, Some(value.as_ref())));
    builder.finish()
}

pub(crate) fn values_of(batch: &Batch) -> Vec<String> {
    let mut values = Vec::new();
    let walked = batch.for_each_record(|record| {
        values.push(String::from_utf8_lossy(record.value.unwrap_or_default()).into_owned());
        Ok(())
    });
    walked.map(|()| values).unwrap()
}

/// Splits the records field of a fetch.
pub(crate) fn split(mut bytes: Bytes) -> Vec<Batch> {
    let mut batches = Vec::new();
    while let Some(length) = bytes.get(at::LENGTH..at::LEADER_EPOCH) {
        let size = at::LEADER_EPOCH + u32::from_be_bytes(length.try_into().unwrap()) as usize;
        batches.push(Batch::from_log(bytes.split_to(size), NO_TIMESTAMP).unwrap());
    }
    batches
}

/// A sound batch after `change`, with its length and checksum made to match.
fn changed(change: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch_of(BatchBuilder::new(1000, None), &["one", "two", "three"]).into_bytes().to_vec();
    change(&mut bytes);
    sealed(bytes)
}

/// With a matching length and checksum, if there is room for them.
pub(crate) fn sealed(mut bytes: Vec<u8>) -> Bytes {
    if bytes.len() < at::ATTRIBUTES {
        return bytes.into();
    }
    let (length, checksum) = ((bytes.len() - at::LEADER_EPOCH) as u32, checksum(&bytes[at::ATTRIBUTES..]));
    bytes[at::LENGTH..at::LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
    bytes[at::CHECKSUM..at::ATTRIBUTES].copy_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

/// The uncompressed `batch` as a client would send it with one of six settings: none, or those of `compressions`.
pub(crate) fn compressed(batch: Batch, setting: usize) -> Batch {
    let Some((codec, records)) = compressions(&batch.bytes[at::RECORDS..]).into_iter().nth(setting) else {
        return batch;
    };
    let mut bytes = [&batch.bytes[..at::RECORDS], &records].concat();
    bytes[at::ATTRIBUTES + 1] |= codec;
    Batch { bytes: sealed(bytes).into(), ..batch }
}

#[test]
fn a_second_gzip_member_is_refused() {
    let (_, member) = &compressions(b"twice")[0];
    assert!(decompress(1, &member.repeat(2)).is_err());
}

/// `plain` under every codec, with each codec's number.
fn compressions(plain: &[u8]) -> [(u8, Vec<u8>); 5] {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(plain).unwrap();
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(plain).unwrap();
    let snappy = |plain: &[u8]| snap::raw::Encoder::new().compress_vec(plain).unwrap();
    let mut xerial = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in plain.chunks(plain.len().div_ceil(2)).map(snappy) {
        xerial.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
    }
    let zstd = zstd::encode_all(plain, 1).unwrap();
    [(1, gzip.finish().unwrap()), (2, snappy(plain)), (2, xerial), (3, lz4.finish().unwrap()), (4, zstd)]
}

fn compress(bytes: &mut Vec<u8>, variant: usize) {
    let (codec, compressed) = compressions(&bytes.split_off(at::RECORDS))[variant].clone();
    bytes[at::ATTRIBUTES + 1] |= codec;
    bytes.extend(compressed);
}

#[test]
fn every_codec_is_read() {
    for variant in 0..5 {
        let bytes = changed(|bytes| compress(bytes, variant));
        assert!(Batch::is_compressed(&bytes));
        assert_eq!(values_of(&Batch::from_client(bytes, false).unwrap()), ["one", "two", "three"]);
    }
}

#[test]
fn decompression_stops_at_its_limit() {
    for (codec, bomb) in compressions(&[0; 10_000]) {
        let within = |limit| trift_records::decompress(codec.into(), &bomb, limit).map(|plain| plain.len());
        assert_eq!(within(10_000).unwrap(), 10_000);
        assert_eq!(within(9_999).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }
}

#[test]
fn unsound_batches_are_refused_by_name() {
    let code = |bytes: Bytes| Batch::from_client(bytes, false).unwrap_err().refusal.code;
    let set = |at: usize, byte: u8| code(changed(|bytes| bytes[at] = byte));
    assert_eq!(set(at::MAGIC, 1), ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT);
    assert_eq!(set(at::ATTRIBUTES + 1, LOG_APPEND_TIME as u8), ErrorCode::INVALID_TIMESTAMP);
    for attributes in [CONTROL, TRANSACTIONAL, DELETE_HORIZON, 1, 7] {
        assert_eq!(set(at::ATTRIBUTES + 1, attributes as u8), ErrorCode::INVALID_RECORD);
    }
    assert_eq!(set(at::LAST_OFFSET_DELTA + 3, 9), ErrorCode::INVALID_RECORD);
    assert_eq!(set(at::RECORD_COUNT + 3, 2), ErrorCode::INVALID_RECORD);
    assert_eq!(set(at::PRODUCER_ID, 0), ErrorCode::INVALID_RECORD);
    assert_eq!(code(changed(|bytes| bytes.push(0))), ErrorCode::INVALID_RECORD);
    assert_eq!(code(Bytes::new()), ErrorCode::INVALID_RECORD);

    let sound = changed(|_| {});
    assert_eq!(code([&sound[..], &sound[..]].concat().into()), ErrorCode::INVALID_RECORD);
    let mut flipped = sound.to_vec();
    flipped[at::RECORDS + 7] ^= 1;
    assert_eq!(code(flipped.into()), ErrorCode::CORRUPT_MESSAGE);
    assert_eq!(Batch::from_client(sound, true).unwrap_err().refusal.code, ErrorCode::INVALID_RECORD);
}

#[test]
fn a_padded_number_is_refused_where_consumers_would_fail() {
    let with_count_of_headers = |count: &[u8]| {
        let mut bytes = batch_of(BatchBuilder::new(0, None), &[""]).into_bytes().to_vec();
        bytes.splice(bytes.len() - 1.., count.iter().copied());
        bytes[at::RECORDS] += 2 * (count.len() as u8 - 1);
        Batch::from_client(sealed(bytes), false)
    };
    assert!(with_count_of_headers(b"\x80\x80\x80\x80\0").is_ok());
    assert!(with_count_of_headers(b"\x80\x80\x80\x80\x80\0").is_err());
}

#[test]
fn lz4_must_be_one_whole_frame_of_independent_blocks() {
    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
    let frame = |info| {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(b"records").unwrap();
        encoder.finish().unwrap()
    };
    let is_read = |bytes: &[u8]| decompress(3, bytes).is_ok_and(|plain| *plain == *b"records");
    let sound = frame(FrameInfo::new());
    let (blocks, end_mark) = sound.split_at(sound.len() - 4);
    assert!(is_read(&sound));
    assert!(is_read(&frame(FrameInfo::new().content_size(Some(7)).block_checksums(true).content_checksum(true))));
    assert!(!is_read(blocks));
    assert!(!is_read(&[&sound[..], b"more"].concat()));
    assert!(!is_read(&[blocks, b"\x01\0\0\0\0\x04\0\0\x80more", end_mark].concat()));
    assert!(!is_read(&frame(FrameInfo::new().block_mode(BlockMode::Linked))));
}

#[test]
fn a_peer_cannot_send_half_a_batch() {
    let sent = |base_offset: i64, bytes: &[u8]| {
        postcard::from_bytes::<Batch>(&postcard::to_stdvec(&(base_offset, 0i32, 0i64, bytes)).unwrap()).is_ok()
    };
    let sound = changed(|_| {});
    assert!(sent(0, &sound) && !sent(0, &sound[..30]) && !sent(i64::MAX, &sound));
}

#[test]
fn the_stated_maximum_timestamp_is_ignored() {
    let bytes = changed(|bytes| bytes[at::BASE_TIMESTAMP + 8..at::PRODUCER_ID].fill(0xff));
    assert_eq!(Batch::from_client(bytes, false).unwrap().max_timestamp(), 1000);
}

#[test]
fn a_marker_has_kafkas_bytes() {
    let mut marker = BatchBuilder::marker(5, Producer { id: 7, epoch: 2 }, Outcome::Commit, Term(3));
    marker.assign(Offset(40), Term(9));
    assert_eq!((marker.marker(), marker.size()), (Some(Outcome::Commit), 78));
    let record = RecordBatchDecoder::decode(&mut marker.into_bytes()).unwrap().records.remove(0);
    assert!(record.control && record.transactional);
    assert_eq!(
        (record.offset, record.partition_leader_epoch, record.producer_id, record.producer_epoch),
        (40, 9, 7, 2)
    );
    assert_eq!(record.key.unwrap(), [0, 0, 0, 1].as_slice());
    assert_eq!(record.value.unwrap(), [0, 0, 0, 0, 0, 3].as_slice());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_batch_is_refused_or_consistent(variant in 0..6usize, edits: [(prop::sample::Index, u8); 2]) {
        let bytes = changed(|bytes| {
            if variant < 5 {
                compress(bytes, variant);
            }
            for (at, byte) in edits {
                *at.get_mut(&mut bytes[at::ATTRIBUTES..]) = byte;
            }
        });
        if let Ok(batch) = Batch::from_client(bytes, false) {
            prop_assert_eq!(values_of(&batch).len() as i64, batch.offset_count());
        }
    }
}

#[test]
fn a_thinned_batch_keeps_its_codec_and_offsets_and_passes_another_decoder() {
    for setting in 0..6 {
        let values = ["one".repeat(30_000), "two".to_owned(), "three".repeat(30_000), "four".to_owned()];
        let mut batch = compressed(batch_of(BatchBuilder::new(1000, None), &values), setting);
        batch.assign(Offset(10), Term(3));
        assert_eq!(batch.retain(|_| true).unwrap().as_ref(), Some(&batch));
        assert_eq!(batch.retain(|_| false).unwrap(), None);

        let thinned = batch.retain(|record| record.offset_delta % 2 == 0).unwrap().unwrap();
        assert_eq!((thinned.base_offset(), thinned.end_offset()), (Offset(10), Offset(14)));
        assert_eq!((thinned.attributes(), thinned.max_timestamp()), (batch.attributes(), 1000));
        let decompress = |bytes: &mut Bytes, _| {
            Ok(Bytes::from(decompress(batch.attributes() & CODEC_BITS, bytes).unwrap().into_owned()))
        };
        let decoded = RecordBatchDecoder::decode_with_custom_compression(&mut thinned.into_bytes(), Some(decompress));
        let found = decoded.unwrap().records.into_iter().map(|record| (record.offset, record.value.unwrap()));
        assert!(found.eq([0, 2].map(|at| (10 + at as i64, Bytes::from(values[at].clone())))), "setting {setting}");
    }
}

#[test]
fn a_hole_spans_its_offsets_and_has_no_records() {
    let hole = BatchBuilder::hole(Offset(7)..Offset(19)).into_bytes();
    assert!(RecordBatchDecoder::decode(&mut hole.clone()).unwrap().records.is_empty());
    let read = &split(hole)[0];
    assert_eq!((read.base_offset(), read.end_offset(), read.producer()), (Offset(7), Offset(19), None));
    assert_eq!(BatchBuilder::hole(Offset(1)..Offset(1 << 40)).end_offset(), Offset(1 << 31));
}
