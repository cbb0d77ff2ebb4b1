//! Arbitrary bytes as a batch. What is accepted, another decoder must read alike, before and after compaction.

use kafka_protocol::records::RecordBatchDecoder;

use super::tests::{compressed, sealed};
use super::*;
use crate::fuzz;

/// Offset, timestamp, key and value.
type Seen = (i64, i64, Option<Bytes>, Option<Bytes>);

fn ours(batch: &Batch) -> Vec<Seen> {
    let (mut seen, copy) = (Vec::new(), |part: Option<&[u8]>| part.map(Bytes::copy_from_slice));
    let walked = batch.for_each_record(|record| {
        seen.push((record.offset_delta, record.timestamp, copy(record.key), copy(record.value)));
        Ok(())
    });
    walked.map(|()| seen).unwrap()
}

/// `None` for what Kafka's own clients read and this decoder does not: a header's name that is not UTF-8.
fn theirs(batch: &Batch) -> Option<Vec<Seen>> {
    // It would panic where a timestamp wraps around.
    let (mut bytes, base) = (batch.clone().into_bytes().to_vec(), i64::from_be_bytes(batch.field(at::BASE_TIMESTAMP)));
    bytes[at::BASE_TIMESTAMP..at::MAX_TIMESTAMP].fill(0);
    let decompress = |bytes: &mut Bytes, _| {
        Ok(Bytes::from(decompress(batch.attributes() & CODEC_BITS, bytes).unwrap().into_owned()))
    };
    match RecordBatchDecoder::decode_with_custom_compression(&mut sealed(bytes), Some(decompress)) {
        Err(error) if error.is::<std::str::Utf8Error>() => None,
        decoded => {
            let records = decoded.unwrap().records.into_iter();
            Some(records.map(|it| (it.offset, base.wrapping_add(it.timestamp), it.key, it.value)).collect())
        }
    }
}

fn check(bytes: Bytes) {
    let Ok(mut batch) = Batch::from_client(bytes, false) else { return };
    batch.assign(Offset(0), Term(1));
    let records = ours(&batch);
    assert_eq!(records.len() as i64, batch.offset_count());
    assert_eq!(records.iter().map(|record| record.1).fold(NO_TIMESTAMP, i64::max), batch.max_timestamp());
    assert!(theirs(&batch).is_none_or(|theirs| theirs == records));

    let thinned = batch.retain(|record| record.offset_delta % 2 == 0).unwrap().unwrap();
    let kept: Vec<_> = records.into_iter().step_by(2).collect();
    assert_eq!(ours(&thinned), kept);
    assert!(theirs(&thinned).is_none_or(|theirs| theirs == kept));
}

#[test]
fn fuzz_batches() {
    let producer = Producer { id: 7, epoch: 1 };
    let mut builder = BatchBuilder::new(1000, Some(producer)).sequenced(producer, 5);
    builder.push(Some(b"key"), Some(&b"value".repeat(20)));
    builder.push(Some(b""), None);
    builder.push(None, Some(b"three"));
    let batch = builder.finish();
    let mut samples: Vec<_> = (0..6).map(|setting| compressed(batch.clone(), setting).into_bytes().to_vec()).collect();
    let mut with_headers = tests::batch_of(BatchBuilder::new(0, None), &[""]).into_bytes()[..at::RECORDS].to_vec();
    with_headers.extend(b"\x1a\0\x7f\0\x01\x01\x04\x02a\x02b\x02c\x01");
    samples.push(sealed(with_headers).to_vec());
    assert!(samples.iter().all(|sample| Batch::from_client(sample.clone().into(), false).is_ok()));
    fuzz::check(&samples, 5_000, |input| {
        check(Bytes::copy_from_slice(input));
        check(sealed(input.to_vec()));
    });
}
