//! Random messages, for tests of the codec.

use bytes::Bytes;
use rand::RngExt;
use rand::rngs::StdRng;

use super::{ErrorCode, Nullable, Pieces};
use crate::types::{Offset, Producer, Uuid};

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
    i8 = random.random(),
    i16 = random.random(),
    i32 = random.random(),
    i64 = random.random(),
    ErrorCode = Self(random.random()),
    Offset = Self(random.random()),
    Uuid = Self(random.random()),
    Producer = Self { id: random.random(), epoch: random.random() },
    String = "aß".repeat(random.random_range(0..60)),
    Bytes = vec![random.random(); [0, 5, 3000][random.random_range(0..3)]].into(),
    Pieces = Self(Sample::sample(random)),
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
