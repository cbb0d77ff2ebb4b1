//! An idempotent producer, with up to five batches in flight. It never gives a batch up.

use std::collections::VecDeque;

use rand::random_range;
use trift_config::broker::limits::REMEMBERED_BATCHES;

use super::Shift;
use super::records::{Stream, code_of};
use crate::api::{init_producer_id, produce};
use crate::simulation::client::{Client, Target, pause};
use crate::simulation::history::Place;
use crate::wire::ErrorCode;

pub(super) async fn run(mut client: Client, shift: Shift, place: Place) {
    shift.has_topics.cancelled().await;
    let request = init_producer_id::Request::default();
    let code = |response: &init_producer_id::Response| response.error;
    let producer = client.demand(&Target::Any, &init_producer_id::API, &request, code).await.producer;
    client.history.lock().got_producer_id(shift.number, producer.id);

    let (mut stream, target) = (Stream::new(place, shift.number), Target::Leader(place));
    // A producer that a partition does not know may start at any sequence, so its first batch goes alone.
    let mut count = 1;
    loop {
        let is_last = shift.is_over.is_cancelled();
        let mut writes: VecDeque<_> = (0..count).map(|_| stream.next(producer, None)).collect();
        while !writes.is_empty() {
            let requests: Vec<_> = writes.iter().map(|write| write.request.clone()).collect();
            let responses: Vec<produce::Response> = client.send(&target, &produce::API, &requests).await;
            let mut done = 0;
            for (position, (write, response)) in writes.iter().zip(&responses).enumerate() {
                match code_of(response) {
                    ErrorCode::NONE => {
                        write.acknowledge(&mut client.history.lock(), response);
                        done += usize::from(position == done);
                    }
                    ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER => {
                        assert!(
                            position > done,
                            "{place:?} lost a batch that it had acknowledged, and refuses the next"
                        );
                    }
                    code => assert!(target.retries(code), "Produce to {place:?} is refused with error {}", code.0),
                }
            }
            writes.drain(..done);
            if !writes.is_empty() {
                client.back_off(&target).await;
            }
        }
        if is_last {
            return;
        }
        count = random_range(1..=REMEMBERED_BATCHES);
        pause(shift.rest_ms).await;
    }
}
