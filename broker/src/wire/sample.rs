//! Random messages. Many of their values are extreme, or name something that the fuzzed broker has.

use bytes::Bytes;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::{ErrorCode, Nullable, Pieces};
use crate::batch::BatchBuilder;
use crate::batch::tests::batch_of;
use crate::types::{Offset, Producer, Uuid};

/// Stands for the id of the topic `t`.
pub(crate) const TOPIC_ID: [u8; 16] = [b't'; 16];

const NAMES: &str = "t,t,t,t,t,group,group,writer,writer,consumer,range,retention.ms,cleanup.policy,compact,1,t.*,";

/// Mostly one of `usual`.
fn among<T: Clone>(usual: &[T], other: T, random: &mut StdRng) -> T {
    usual.choose(random).filter(|_| random.random_ratio(7, 8)).cloned().unwrap_or(other)
}

pub(crate) trait Sample {
    fn sample(random: &mut StdRng) -> Self;
}

macro_rules! samples {
    ($random:ident; $($type:ty = $value:expr),* $(,)?) => {$(
        impl Sample for $type {
            fn sample($random: &mut StdRng) -> Self {
                $value
            }
        }
    )*};
}

samples! {
    random;
    bool = random.random(),
    i8 = among(&[0, 1, 2, 2, 3, 4], random.random(), random),
    i16 = among(&[0, 1, 1, -1, -1, i16::MAX], random.random(), random),
    i32 = among(&[0, 0, 0, 1, 1, -1, -1, 30_000, i32::MAX, i32::MIN], random.random(), random),
    i64 = among(&[0, 1, -1, -2, -3, i64::MAX, i64::MIN], random.random(), random),
    ErrorCode = Self(random.random()),
    Offset = Self(Sample::sample(random)),
    Uuid = Self(among(&[0, 1, u128::from_be_bytes(TOPIC_ID)], random.random(), random)),
    Producer = among(&[Self { id: 0, epoch: 0 }, Self::ABSENT], Self { id: random.random(), epoch: random.random() }, random),
    String = among(&Vec::from_iter(NAMES.split(',')), &"aß".repeat(random.random_range(0..60)), random).into(),
    Bytes = match random.random() {
        true => batch_of(BatchBuilder::new(0, None), &["value"]).into_bytes(),
        false => vec![random.random(); [0, 5, 3000][random.random_range(0..3)]].into(),
    },
    Pieces = Self(Vec::<Bytes>::sample(random).into_iter().map(Into::into).collect()),
}

impl<T: Sample> Sample for Vec<T> {
    fn sample(random: &mut StdRng) -> Self {
        (0..random.random_range(0..3)).map(|_| T::sample(random)).collect()
    }
}

impl<T: Sample> Sample for Nullable<T> {
    fn sample(random: &mut StdRng) -> Self {
        Self(random.random::<bool>().then(|| T::sample(random)))
    }
}

/// Never null, which most fields allow only in some versions.
impl<T: Sample> Sample for Option<T> {
    fn sample(random: &mut StdRng) -> Self {
        Some(T::sample(random))
    }
}
