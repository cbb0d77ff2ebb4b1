//! ApiVersions: the ranges that the modules here declare, and the features that clients may turn on (KIP-584).

use super::{ALL, Api, Call, cluster_admin};
use crate::wire::{ErrorCode, Malformed, Reader, Wire, Writer, message};

pub(crate) const API: Api = Api { key: 18, name: "ApiVersions", versions: 0..=4, flexible_from: 3 };

/// KIP-848's groups and KIP-890's transactions. Each has one level, which cannot be changed.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];

/// Clients ignore the finalized features unless their epoch is above this.
const NO_FEATURES_EPOCH: i64 = -1;

const SUPPORTED_TAG: u32 = 0;
const EPOCH_TAG: u32 = 1;
const FINALIZED_TAG: u32 = 2;

message! {
    struct Request { software_name: String [3..], software_version: String [3..] }

    struct Range { key: i16, min: i16, max: i16 }
    struct Supported { name: String, min: i16, max: i16 }
    struct Finalized { name: String, max: i16, min: i16 }
}

/// The features travel as tagged fields, which `message!` does not send.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Response {
    pub(crate) error: ErrorCode,
    pub(crate) apis: Vec<Range>,
    pub(crate) throttle_ms: i32,
    pub(crate) supported: Vec<Supported>,
    pub(crate) features_epoch: i64,
    pub(crate) finalized: Vec<Finalized>,
}

impl Response {
    fn without_features(error: ErrorCode, apis: Vec<Range>) -> Self {
        let (supported, finalized) = (Vec::new(), Vec::new());
        Self { error, apis, throttle_ms: 0, supported, features_epoch: NO_FEATURES_EPOCH, finalized }
    }
}

impl Wire for Response {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let mut response = Self::without_features(Wire::decode(reader)?, Wire::decode(reader)?);
        if reader.version() >= 1 {
            response.throttle_ms = Wire::decode(reader)?;
        }
        reader.tagged_fields(|tag, value| {
            match tag {
                SUPPORTED_TAG => response.supported = Wire::decode(value)?,
                EPOCH_TAG => response.features_epoch = Wire::decode(value)?,
                FINALIZED_TAG => response.finalized = Wire::decode(value)?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(response)
    }

    fn encode(&self, writer: &mut Writer) {
        self.error.encode(writer);
        self.apis.encode(writer);
        if writer.version() >= 1 {
            self.throttle_ms.encode(writer);
        }
        let fields = [
            (!self.supported.is_empty()).then(|| writer.tagged(SUPPORTED_TAG, &self.supported)),
            (self.features_epoch != NO_FEATURES_EPOCH).then(|| writer.tagged(EPOCH_TAG, &self.features_epoch)),
            (!self.finalized.is_empty()).then(|| writer.tagged(FINALIZED_TAG, &self.finalized)),
        ];
        writer.tagged_fields(&fields.into_iter().flatten().collect::<Vec<_>>());
    }
}

#[cfg(test)]
impl crate::wire::sample::Sample for Response {
    fn sample(random: &mut rand::rngs::StdRng) -> Self {
        use crate::wire::sample::Sample;
        Self {
            error: Sample::sample(random),
            apis: Sample::sample(random),
            throttle_ms: Sample::sample(random),
            supported: Sample::sample(random),
            features_epoch: Sample::sample(random),
            finalized: Sample::sample(random),
        }
    }
}

pub(super) async fn handle(_call: &Call<'_>, _request: Request) -> Response {
    Response {
        error: ErrorCode::NONE,
        supported: FEATURES.map(|(name, level)| Supported { name: name.to_owned(), min: level, max: level }).into(),
        features_epoch: 1,
        finalized: FEATURES.map(|(name, level)| Finalized { name: name.to_owned(), min: level, max: level }).into(),
        ..unsupported_version()
    }
}

/// Sent as version 0, so that a newer client can pick a version and ask again.
pub(super) fn unsupported_version() -> Response {
    let apis = ALL.iter().filter(|api| api.key != cluster_admin::API.key).map(|api| Range {
        key: api.key,
        min: *api.versions.start(),
        max: *api.versions.end(),
    });
    Response::without_features(ErrorCode::UNSUPPORTED_VERSION, apis.collect())
}
