//! Topics' ids, which tell a topic from a deleted one of the same name. The wrapper crate does not offer them.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::client::{Client, ClientContext};

use crate::cluster::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicFacts {
    /// Zero from a broker that is too old to have ids.
    pub id: u128,
    pub partitions: usize,
}

/// Leaves out the topics that do not exist. `names` must be distinct.
pub(crate) fn describe(
    client: &Client<impl ClientContext>,
    names: &[&str],
    timeout: Duration,
) -> Result<BTreeMap<String, TopicFacts>> {
    let names = names.iter().map(|name| CString::new(*name)).collect::<Result<Vec<_>, _>>().to("name a topic")?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the request copies the names. Each object is destroyed once, the event after it has been read.
    let described = unsafe {
        let queue = native::rd_kafka_queue_new(client.native_ptr());
        let topics = native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        native::rd_kafka_DescribeTopics(client.native_ptr(), topics, std::ptr::null(), queue);
        native::rd_kafka_TopicCollection_destroy(topics);
        let event = native::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        let described = if event.is_null() { Err("the broker does not answer".into()) } else { read(event) };
        native::rd_kafka_event_destroy(event);
        native::rd_kafka_queue_destroy(queue);
        described
    };
    described.to("describe topics")
}

/// # Safety
///
/// `event` is the live answer to a request to describe topics.
unsafe fn read(event: *mut native::rd_kafka_event_t) -> Result<BTreeMap<String, TopicFacts>, String> {
    use native::rd_kafka_resp_err_t::{RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART};
    // SAFETY: every pointer here is owned by the event, and what is kept is copied.
    unsafe {
        let text = |text| CStr::from_ptr(text).to_string_lossy().into_owned();
        if native::rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(text(native::rd_kafka_event_error_string(event)));
        }
        let (mut found, mut count) = (BTreeMap::new(), 0);
        let topics = native::rd_kafka_DescribeTopics_result_topics(
            native::rd_kafka_event_DescribeTopics_result(event),
            &mut count,
        );
        for topic in (0..count).map(|index| *topics.add(index)) {
            let (name, error) =
                (text(native::rd_kafka_TopicDescription_name(topic)), native::rd_kafka_TopicDescription_error(topic));
            match native::rd_kafka_error_code(error) {
                RD_KAFKA_RESP_ERR_NO_ERROR => {}
                RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => continue,
                _ => return Err(format!("topic `{name}`: {}", text(native::rd_kafka_error_string(error)))),
            }
            let (id, mut partitions) = (native::rd_kafka_TopicDescription_topic_id(topic), 0);
            native::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
            let halves =
                [native::rd_kafka_Uuid_most_significant_bits(id), native::rd_kafka_Uuid_least_significant_bits(id)];
            found.insert(
                name,
                TopicFacts { id: u128::from(halves[0] as u64) << 64 | u128::from(halves[1] as u64), partitions },
            );
        }
        Ok(found)
    }
}
