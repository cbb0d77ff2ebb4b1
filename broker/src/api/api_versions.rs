//! ApiVersions: the ranges that the modules here declare.

use super::{ALL, Api, Call, cluster_admin};
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 18, name: "ApiVersions", versions: 0..=4, flexible_from: 3 };

message! {
    struct Request { software_name: String [3..], software_version: String [3..] }

    struct Response { error: ErrorCode, apis: Vec<Range>, throttle_ms: i32 [1..] }
    struct Range { key: i16, min: i16, max: i16 }
}

pub(super) async fn handle(_call: &Call<'_>, _request: Request) -> Response {
    Response { error: ErrorCode::NONE, ..unsupported_version() }
}

/// Sent as version 0, so that a newer client can pick a version and ask again.
pub(super) fn unsupported_version() -> Response {
    let apis = ALL.iter().filter(|api| api.key != cluster_admin::API.key).map(|api| Range {
        key: api.key,
        min: *api.versions.start(),
        max: *api.versions.end(),
    });
    Response { error: ErrorCode::UNSUPPORTED_VERSION, apis: apis.collect(), throttle_ms: 0 }
}
