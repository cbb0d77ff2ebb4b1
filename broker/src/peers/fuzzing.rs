//! Arbitrary bytes as a frame between nodes, and as each kind of message. The first byte says which.

use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::frame::{self, Unsent};
use super::greeting::{Hello, Welcome};
use super::liveness::Pulse;
use crate::batch::BatchBuilder;
use crate::batch::tests::batch_of;
use crate::raft::Command;
use crate::{calls, fuzz};

pub(crate) type Recode = fn(&[u8]) -> Option<Unsent>;

pub(crate) fn recode<T: Serialize + DeserializeOwned>(body: &[u8]) -> Option<Unsent> {
    frame::decode::<T>(body).ok().map(|message| Unsent::new(&message))
}

/// A follower does not check a batch's records again, but reads its header.
fn recode_command(body: &[u8]) -> Option<Unsent> {
    let command = frame::decode(body).ok()?;
    if let Command::Batch(batch) = &command {
        assert!(batch.end_offset() > batch.base_offset());
        assert!(batch.marker().is_none() || batch.clone().into_bytes().len() == batch.size());
    }
    Some(Unsent::new(&command))
}

fn read(mut bytes: &[u8]) -> Option<(u64, bytes::Bytes)> {
    frame::read(&mut bytes, super::MAX_FRAME_BYTES).now_or_never().expect("a slice never waits").ok()
}

#[test]
fn fuzz_peer_messages() {
    let others: [Recode; 4] = [recode_command, recode::<Hello>, recode::<Welcome>, recode::<Pulse>];
    let codecs = [&others, calls::CODECS].concat();
    let batch = Unsent::new(&(0u8, Command::Batch(batch_of(BatchBuilder::new(0, None), &["value"]))));
    let mut samples = vec![batch.body().to_vec(), batch.numbered(1)];
    // In postcard zeros are each type's least value, and ones give every option and list an element.
    for (kind, recode) in (0..).zip(&codecs) {
        let messages = [0, 1].into_iter().filter_map(|filler| recode(&[filler; 500]));
        samples.extend(messages.map(|message| [&[kind], message.body()].concat()));
        assert_eq!(samples.last().unwrap()[0], kind, "every kind has a sample");
    }
    fuzz::check(&samples, 5_000, |input| {
        assert!(read(input).is_none_or(|(_, body)| body.len() < input.len()));
        let Some((kind, body)) = input.split_first() else { return };
        let recode = codecs[usize::from(*kind) % codecs.len()];
        let Some(message) = recode(body) else { return };
        assert!(message.body().len() <= body.len(), "decoding made something up");
        let (number, sent) = read(&message.numbered(7)).unwrap();
        assert_eq!((number, recode(&sent).unwrap().body()), (7, &sent[..]));
    });
}
