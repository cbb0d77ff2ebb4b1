//! SaslHandshake. After version 0 the tokens follow bare, and after version 1 in SaslAuthenticate.

use super::{Api, Call};
use crate::security::MECHANISMS;
use crate::wire::{ErrorCode, message};

pub(crate) const API: Api = Api { key: 17, name: "SaslHandshake", versions: 0..=1, flexible_from: i16::MAX };

message! {
    struct Request { mechanism: String }

    struct Response { error: ErrorCode, mechanisms: Vec<String> }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Response {
    let error = ErrorCode::of(&call.client.session.choose(&request.mechanism, call.version == 0));
    let offered = MECHANISMS.iter().filter(|_| call.client.listener.security.uses_sasl());
    Response { error, mechanisms: offered.map(|name| name.to_string()).collect() }
}
