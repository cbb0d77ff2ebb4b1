//! Every call that one node makes to another, and who answers it. A key keeps its meaning in all later releases.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::cluster::{
    AddPartitions, Administer, AskReadiness, CatalogEnd, ChangeRegister, ClusterStatus, Configure, CreateRegistry,
    CreateTopic, Created, DeleteTopic, Reassign, ReserveProducerIds,
};
use crate::node::Node;
use crate::partition::{Canvass, CheckIn, ConfirmLead, Opinion, Release, TakeOver};
use crate::peers::{Call, Unsent};
use crate::raft::{Append, Appended, Ballot, To, Transfer, Transferred, Voted};
use crate::registry;
use crate::topics::{Observe, Reach};
use crate::transactions::{IsUnmarked, Marker, Verify};
use crate::types::{LogIndex, Offset, Uuid};
use crate::wire::Refusal;

macro_rules! calls {
    ($node:ident, $call:ident; $($key:literal: $type:ty => $reply:ty = $answer:expr;)*) => {
        $(impl Call for $type {
            const KEY: u8 = $key;
            type Reply = $reply;
        })*

        /// Of each call and each reply.
        #[cfg(test)]
        pub(crate) const CODECS: &[crate::peers::fuzzing::Recode] = {
            use crate::peers::fuzzing::recode;
            &[$(recode::<$type>, recode::<Result<$reply, Refusal>>),*]
        };

        /// `None` for a call that cannot be read.
        pub(crate) fn answer($node: Arc<Node>, key: u8, body: &[u8]) -> Option<BoxFuture<'static, Unsent>> {
            match key {
                $($key => {
                    #[allow(unused_variables)]
                    let $call: $type = postcard::from_bytes(body).ok()?;
                    let reply = async move { Ok::<$reply, Refusal>($answer) };
                    Some(reply.map(|reply| Unsent::new(&reply)).boxed())
                })*
                _ => None,
            }
        }
    };
}

calls! {
    node, call;
    1: To<Append> => Appended = node.replicas.addressee(&call)?.group().on_append(call.message).await?;
    2: To<Ballot> => Voted = node.replicas.addressee(&call)?.group().on_ballot(call.message).await?;
    3: To<Transfer> => Transferred = node.replicas.addressee(&call)?.group().on_transfer(call.message).await?;
    4: To<Canvass> => Opinion = node.replicas.addressee(&call)?.on_canvass(call.message).await;
    5: To<TakeOver> => bool = node.replicas.addressee(&call)?.on_take_over(call.message).await;
    6: CheckIn => LogIndex = node.replicas.get(call.partition)?.on_check_in(call).await?;
    7: Release => bool = node.replicas.get(call.partition)?.on_release(call).await?;
    8: ConfirmLead => () = node.replicas.get(call.0)?.confirm_lead().await?;

    20: CreateTopic => Created = node.controller.on_create(call).await?;
    21: DeleteTopic => () = node.controller.on_delete(call).await?;
    22: ReserveProducerIds => Range<i64> = node.controller.on_reserve_producer_ids().await?;
    23: CatalogEnd => Offset = node.controller.on_catalog_end().await?;
    24: Administer => ClusterStatus = node.controller.on_administer(call).await?;
    25: Observe => () = node.topics.on_observe(call).await?;
    26: AskReadiness => bool = node.unready().is_empty();
    27: Reach => () = node.topics.on_reach(call).await?;
    28: Configure => () = node.controller.on_configure(call).await?;
    29: AddPartitions => Uuid = node.controller.on_add_partitions(call).await?;
    30: Reassign => Vec<Result<(), Refusal>> = node.controller.on_reassign(call).await?;
    31: ChangeRegister => () = node.controller.on_change_register(call).await?;
    32: CreateRegistry => () = node.controller.on_create_registry().await?;

    40: Verify => Offset = node.transactions.on_verify(call).await?;
    41: IsUnmarked => bool = node.transactions.on_is_unmarked(call).await?;
    42: Marker => () = node.transactions.on_marker(call).await?;

    50: registry::Request => registry::Answer = node.registry.on_request(call).await?;
}
