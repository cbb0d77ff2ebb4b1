//! Creates a topic, writes to it, adds a partition, reads it back, and deletes it under an open transaction. Then it
//! does the same with the same name.

use super::session::Session;
use super::{PLACES, Shift, admin, reader};
use crate::api::{create_partitions, delete_topics, metadata};
use crate::simulation::client::{BROKER_TIMEOUT_MS, Client, Target, pause};
use crate::simulation::history::{Place, Topic};
use crate::types::{Outcome, Uuid};
use crate::wire::ErrorCode;

/// For requests that go by the name.
const ANY: Topic = Topic::Passing(Uuid(0));

pub(super) async fn run(mut client: Client, shift: Shift) {
    shift.has_topics.cancelled().await;
    // Produce names no topic id, so only its ended epoch keeps a late batch out of the next topic.
    client.ends_epochs = true;
    let (mut session, mut deleted) = (Session::open(client, shift.number).await, Vec::new());
    while shift.is_over.run_until_cancelled(pause(2500)).await.is_some() {
        admin::create(&mut session.client, ANY).await;
        let id = find_id(&mut session.client, &deleted).await;
        let (places, first) = ([0, 1].map(|index| Place { topic: Topic::Passing(id), index }), session.transaction + 1);
        let mut written = begin(&mut session, &places[..1]).await;
        grow(&mut session.client).await;
        if written.is_ok() {
            written = session.write(places[1]).await;
        }
        commit(&mut session, written).await;
        for place in places {
            reader::audit(&mut session.client, place).await;
            session.client.history.lock().begins_with(place, first);
        }
        let written = begin(&mut session, &[places[0], PLACES[0]]).await;
        delete(&mut session.client, id).await;
        deleted.push(id);
        commit(&mut session, written).await;
    }
}

async fn begin(session: &mut Session, places: &[Place]) -> Result<(), ErrorCode> {
    session.transaction += 1;
    for place in places {
        session.write(*place).await?;
    }
    Ok(())
}

async fn commit(session: &mut Session, written: Result<(), ErrorCode>) {
    let ended = if written.is_ok() { session.end(Outcome::Commit).await } else { written };
    if let Err(code) = ended {
        session.recover(code).await;
    }
}

/// A node that is behind may still tell of a deleted one.
async fn find_id(client: &mut Client, deleted: &[Uuid]) -> Uuid {
    use metadata::*;
    let topics = Some(vec![TopicQuery { name: Some(ANY.name()), ..Default::default() }]);
    let request = [Request { topics, allow_creation: false, ..Default::default() }];
    loop {
        let topic =
            client.send::<Response>(&Target::Any, &API, &request).await.pop().and_then(|mut it| it.topics.pop());
        match topic {
            Some(topic) if topic.error == ErrorCode::NONE && !deleted.contains(&topic.id) => return topic.id,
            _ => client.back_off(&Target::Any).await,
        }
    }
}

async fn grow(client: &mut Client) {
    use create_partitions::*;
    let topics = vec![Growth { name: ANY.name(), total: 2, assignments: None }];
    let code = |response: &Response| match response.topics[0].error {
        ErrorCode::INVALID_PARTITIONS => ErrorCode::NONE,
        code => code,
    };
    let request = Request { topics, timeout_ms: BROKER_TIMEOUT_MS, validate_only: false };
    client.demand(&Target::Any, &API, &request, code).await;
}

async fn delete(client: &mut Client, id: Uuid) {
    let request =
        delete_topics::Request { topics: vec![delete_topics::Target { name: None, id }], ..Default::default() };
    let code = |response: &delete_topics::Response| match response.topics[0].error {
        ErrorCode::UNKNOWN_TOPIC_ID => ErrorCode::NONE,
        code => code,
    };
    client.demand(&Target::Any, &delete_topics::API, &request, code).await;
}
