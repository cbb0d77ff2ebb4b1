//! Arbitrary bytes as a request of any API and version.

use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::{Api, CODECS, RequestHeader};
use crate::fuzz;
use crate::wire::sample::Sample;
use crate::wire::{Malformed, Reader, Wire, Writer};

/// One API's messages, without their types.
pub(crate) struct Codec {
    pub(crate) api: &'static Api,
    /// A random request.
    pub(crate) sample: fn(&Api, i16, &mut StdRng) -> Vec<u8>,
    /// Decodes a request's body, and encodes the request again.
    recode: fn(&Api, i16, Bytes) -> Result<Vec<u8>, Malformed>,
    pub(crate) read_response: fn(&mut Reader) -> Result<(), Malformed>,
}

impl Codec {
    pub(super) const fn of<Request: Wire + Sample, Response: Wire>(api: &'static Api) -> Self {
        Self {
            api,
            sample: |api, version, random| frame(api, version, &Request::sample(random)),
            recode: |api, version, body| Ok(frame(api, version, &api.decode::<Request>(version, body)?)),
            read_response: |reader| Response::decode(reader).map(drop),
        }
    }
}

/// A request with its header, and without its size.
pub(crate) fn frame(api: &Api, version: i16, request: &impl Wire) -> Vec<u8> {
    let (mut header, mut body) = (Writer::new(0, false), Writer::new(version, version >= api.flexible_from));
    RequestHeader { api_key: api.key, version, ..Default::default() }.encode(&mut header);
    body.no_tagged_fields();
    request.encode(&mut body);
    [header, body].map(|writer| writer.into_frame()[1..].concat()).concat()
}

/// A request's codec, version and body, if the broker speaks them.
pub(crate) fn open(frame: &[u8]) -> Option<(&'static Codec, i16, Bytes)> {
    let mut reader = Reader::new(Bytes::copy_from_slice(frame), 0, false);
    let RequestHeader { api_key, version, .. } = RequestHeader::decode(&mut reader).ok()?;
    let codec = CODECS.iter().find(|it| it.api.key == api_key && it.api.versions.contains(&version))?;
    Some((codec, version, reader.into_rest()))
}

pub(crate) fn decode<T: Wire>(api: &Api, frame: &[u8]) -> Option<(i16, T)> {
    let (_, version, body) = open(frame).filter(|(codec, ..)| codec.api.key == api.key)?;
    Some((version, api.decode(version, body).ok()?))
}

#[test]
fn fuzz_requests() {
    let (random, mut samples) = (&mut StdRng::seed_from_u64(1), Vec::new());
    for Codec { api, sample, .. } in CODECS {
        samples.extend(api.versions.clone().map(|version| sample(api, version, random)));
    }
    let recode = |frame: &[u8]| open(frame).and_then(|(it, version, body)| (it.recode)(it.api, version, body).ok());
    assert!(samples.iter().all(|sample| recode(sample).as_ref() == Some(sample)));
    fuzz::check(&samples, 5_000, |input| {
        let Some(written) = recode(input) else { return };
        assert!(written.len() <= input.len(), "decoding made something up");
        assert_eq!(recode(&written), Some(written));
    });
}
