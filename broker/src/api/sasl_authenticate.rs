//! SaslAuthenticate. A session does not expire, so there is no re-authentication (KIP-368).

use bytes::Bytes;
use tokio::time::timeout;

use super::{Api, Call, Client, MAX_ELECTION_WAIT, Reply};
use crate::env::Chunk;
use crate::node::Node;
use crate::wire::{ErrorCode, Refusal, message};

pub(crate) const API: Api = Api { key: 36, name: "SaslAuthenticate", versions: 0..=2, flexible_from: 2 };

message! {
    struct Request { token: Bytes }

    struct Response { error: ErrorCode, error_message: Option<String>, token: Bytes, lifetime_ms: i64 [1..] }
}

pub(super) async fn handle(call: &Call<'_>, request: Request) -> Reply<Response> {
    match exchange(call.node, call.client, &request.token).await {
        None => Reply::HangUp,
        Some(Ok(token)) => Reply::Now(Response { token: token.into(), ..Default::default() }),
        Some(Err(Refusal { code, message })) => {
            Reply::Now(Response { error: code, error_message: message, ..Default::default() })
        }
    }
}

/// For a token that came without headers. Its only way to fail is a closed connection.
pub(super) async fn handle_bare(node: &Node, client: &Client, token: &[u8]) -> Reply<Vec<Chunk>> {
    match exchange(node, client, token).await {
        Some(Ok(token)) => Reply::Now(vec![(token.len() as u32).to_be_bytes().to_vec().into(), token.into()]),
        None | Some(Err(_)) => Reply::HangUp,
    }
}

/// `None` while the node does not know the current users. A client gives up for good when it is refused.
async fn exchange(node: &Node, client: &Client, token: &[u8]) -> Option<Result<Vec<u8>, Refusal>> {
    timeout(MAX_ELECTION_WAIT, node.peers.liveness.until(|| node.topics.is_current().then_some(()))).await.ok()?;
    let outcome = client.session.exchange(node, token).await;
    if let Err(Refusal { message: Some(reason), .. }) = &outcome {
        tracing::warn!(client = %client.peer, "refused a login: {reason}");
    }
    Some(outcome)
}
