//! A small client of Kafka's protocol, for the few requests that the wrapper of librdkafka does not offer.

mod connection;
mod fields;

pub(crate) use connection::Connection;
pub(crate) use fields::{Fields, Request};

use crate::cluster::{Context, Result};

pub(crate) fn address(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// An error code and its message.
pub(crate) struct Verdict(pub(crate) i16, pub(crate) Option<String>);

impl Verdict {
    pub(crate) fn check(self) -> Result<(), String> {
        use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
        match self {
            Self(0, _) => Ok(()),
            Self(_, Some(message)) if !message.is_empty() => Err(message),
            Self(code, _) => Err(match RDKafkaRespErr::try_from(i32::from(code)) {
                Ok(known) => RDKafkaErrorCode::from(known).to_string(),
                Err(_) => format!("the broker gave error {code}"),
            }),
        }
    }
}

impl Connection {
    /// `read` gives the answer, and gathers every verdict in it.
    pub(crate) fn ask<T>(
        &mut self,
        action: &str,
        request: &Request,
        read: impl FnOnce(&mut Fields<'_>, &mut Vec<Verdict>) -> Option<T>,
    ) -> Result<T> {
        let mut verdicts = Vec::new();
        let answer = self.call(request, |fields| read(fields, &mut verdicts)).to(action)?;
        verdicts.into_iter().try_for_each(Verdict::check).to(action)?;
        Ok(answer)
    }
}
