//! The requests to a transactional id's coordinator. Each has the same effect if it is repeated.

use std::time::Duration;

use super::brokers::{Brokers, Setback};
use crate::wire::{Fields, Request, code};

const INIT_PRODUCER_ID: i16 = 22;
const ADD_PARTITIONS_TO_TXN: i16 = 24;
const END_TXN: i16 = 26;

pub(super) struct Coordinator {
    pub(super) id: String,
    pub(super) producer_id: i64,
    pub(super) producer_epoch: i16,
    address: Option<String>,
}

/// An error code, with the topic that it is about, if any.
type Verdict = (i16, Option<String>);

impl Coordinator {
    pub(super) fn new(id: &str) -> Self {
        Self { id: id.to_owned(), producer_id: -1, producer_epoch: -1, address: None }
    }

    /// Takes a new epoch, which fences the earlier ones and aborts what they left open.
    pub(super) fn init(&mut self, brokers: &mut Brokers, timeout: Duration) -> Result<(), Setback> {
        let request = Request::plain(INIT_PRODUCER_ID, 1).string(self.id.as_str());
        let request = request.i32(timeout.as_millis() as i32);
        let read = |fields: &mut Fields<'_>| Some(((fields.i16()?, None), (fields.i64()?, fields.i16()?)));
        (self.producer_id, self.producer_epoch) = self.ask(brokers, &request, read)?;
        Ok(())
    }

    pub(super) fn add(&mut self, brokers: &mut Brokers, topics: &[(&str, Vec<i32>)]) -> Result<(), Setback> {
        let request = self.request(ADD_PARTITIONS_TO_TXN).list(topics.iter(), |request, (name, partitions)| {
            request.string(*name).list(partitions.iter(), |request, index| request.i32(*index))
        });
        self.ask(brokers, &request, |fields| {
            let topics = fields.list(|topic| Some((topic.string()?, topic.list(|it| it.i32().and(it.i16()))?)))?;
            let errors = topics.iter().flat_map(|(name, errors)| errors.iter().map(move |&error| (error, name)));
            // The others only share the fate of the one at fault.
            let (error, name) =
                errors.min_by_key(|&(error, _)| (error == code::NONE, error == code::OPERATION_NOT_ATTEMPTED))?;
            Some(((error, Some(name.clone())), ()))
        })
    }

    pub(super) fn commit(&mut self, brokers: &mut Brokers) -> Result<(), Setback> {
        const COMMIT: i8 = 1;
        self.ask(brokers, &self.request(END_TXN).i8(COMMIT), |fields| Some(((fields.i16()?, None), ())))
    }

    fn request(&self, key: i16) -> Request {
        Request::plain(key, 1).string(self.id.as_str()).i64(self.producer_id).i16(self.producer_epoch)
    }

    fn ask<T>(
        &mut self,
        brokers: &mut Brokers,
        request: &Request,
        read: impl FnOnce(&mut Fields<'_>) -> Option<(Verdict, T)>,
    ) -> Result<T, Setback> {
        let address = match self.address.take() {
            Some(address) => address,
            None => brokers.directory.coordinator(&self.id)?.map_err(|error| Setback::of(None, error))?,
        };
        let after_throttle = |fields: &mut Fields<'_>| fields.i32().and_then(|_| read(fields));
        let ((error, topic), answer) = brokers.with(&address, |broker| broker.call(request, after_throttle))?;
        self.address = matches!(error, code::NONE | code::CONCURRENT_TRANSACTIONS).then_some(address);
        if error == code::NONE { Ok(answer) } else { Err(Setback::of(topic.as_deref(), error)) }
    }
}
