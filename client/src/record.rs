//! A record as JSON, in the one form that dead letters hold, that commands print and that `trift produce` takes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};
use trift_records::Header;

use crate::cluster::Partition;
use crate::reader::Message;

pub(crate) fn copied_header((name, value): (&[u8], Option<&[u8]>)) -> Header {
    (String::from_utf8_lossy(name).into(), value.map(Vec::from))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRecord {
    pub partition: Partition,
    pub offset: i64,
    pub content: Content,
}

/// What a producer gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub timestamp_ms: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
}

impl StoredRecord {
    pub fn to_json(&self) -> Value {
        let Partition { topic, index } = &self.partition;
        let place = [("topic", topic.as_str().into()), ("partition", (*index).into()), ("offset", self.offset.into())];
        place.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(self.content.to_json()).collect()
    }

    pub(crate) fn of(partition: &Partition, message: &Message<'_>) -> Self {
        Self { partition: partition.clone(), offset: message.offset(), content: Content::of(message) }
    }
}

impl Content {
    pub fn of(message: &Message<'_>) -> Self {
        Self {
            timestamp_ms: message.timestamp_ms(),
            key: message.key().map(Vec::from),
            value: message.value().map(Vec::from),
            headers: message.headers().map(copied_header).collect(),
        }
    }

    /// Roughly, in memory.
    pub fn bytes(&self) -> usize {
        let len = |part: &Option<Vec<u8>>| part.as_ref().map_or(0, Vec::len);
        let headers = self.headers.iter().map(|(name, value)| size_of::<Header>() + name.len() + len(value));
        size_of::<StoredRecord>() + len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }

    pub(crate) fn to_json(&self) -> Map<String, Value> {
        let mut object = Map::from_iter(self.timestamp_ms.map(|time| ("timestamp".into(), time.into())));
        object.extend(self.key.as_ref().map(|key| spelled("key", key, usize::MAX)));
        let value = self.value.as_ref().map(|value| spelled("value", value, usize::MAX));
        object.extend([value.unwrap_or(("value".into(), Value::Null))]);
        if !self.headers.is_empty() {
            let headers = self.headers.iter().map(|(name, value)| header_json(name.as_bytes(), value.as_deref()));
            object.insert("headers".into(), headers.collect());
        }
        object
    }

    /// Members that are not its own are left alone.
    pub(crate) fn from_json(object: &Map<String, Value>) -> Result<Self, String> {
        let timestamp_ms = member(object, "timestamp").map(|time| {
            time.as_i64().filter(|&time| time >= 0).ok_or("`timestamp` is a number of milliseconds since 1970")
        });
        let header = |header: &Value| {
            let named = header.as_object().and_then(|header| Some((header.get("name")?.as_str()?, header)));
            let (name, header) = named.ok_or("a header is an object with a `name` and a `value`")?;
            Ok::<_, String>((name.to_owned(), bytes_of(header, "value")?))
        };
        let headers = match member(object, "headers") {
            None => Vec::new(),
            Some(Value::Array(headers)) => headers.iter().map(header).collect::<Result<_, _>>()?,
            Some(_) => return Err("`headers` is an array of objects with a `name` and a `value`".into()),
        };
        let (key, value) = (bytes_of(object, "key")?, bytes_of(object, "value")?);
        Ok(Self { timestamp_ms: timestamp_ms.transpose()?, key, value, headers })
    }
}

/// The first `len` bytes as a member: `name` if they are text, or else `name_base64`.
pub fn spelled(name: &str, bytes: &[u8], len: usize) -> (String, Value) {
    match std::str::from_utf8(bytes) {
        Ok(text) => (name.into(), text[..text.floor_char_boundary(len)].into()),
        Err(_) => (format!("{name}_base64"), STANDARD.encode(&bytes[..len.min(bytes.len())]).into()),
    }
}

pub fn header_json(name: &[u8], value: Option<&[u8]>) -> Value {
    let name = ("name".to_owned(), Value::from(String::from_utf8_lossy(name)));
    std::iter::once(name).chain(value.map(|value| spelled("value", value, usize::MAX))).collect()
}

fn member<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    object.get(name).filter(|value| !value.is_null())
}

fn bytes_of(object: &Map<String, Value>, name: &str) -> Result<Option<Vec<u8>>, String> {
    match (member(object, name), member(object, &format!("{name}_base64"))) {
        (None, None) => Ok(None),
        (Some(Value::String(text)), None) => Ok(Some(text.clone().into_bytes())),
        (Some(other), None) => Ok(Some(other.to_string().into_bytes())),
        (None, Some(encoded)) => {
            let decoded = encoded.as_str().and_then(|text| STANDARD.decode(text).ok());
            decoded.map(Some).ok_or_else(|| format!("`{name}_base64` is not Base64"))
        }
        (Some(_), Some(_)) => Err(format!("it has both `{name}` and `{name}_base64`")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_bytes_come_back_from_json() {
        let parts = [None, Some(Vec::new()), Some(b"a\n\"\0".to_vec()), Some(b"\xff\0".to_vec())];
        for (key, value) in parts.iter().flat_map(|key| parts.iter().map(move |value| (key.clone(), value.clone()))) {
            let headers = vec![("h".into(), key.clone()), ("h".into(), value.clone())];
            let content = Content { timestamp_ms: Some(7), key, value, headers };
            assert_eq!(Content::from_json(&content.to_json()), Ok(content));
        }
    }

    #[test]
    fn a_wrong_member_is_named() {
        for (object, name) in [
            (json!({"timestamp": "today"}), "`timestamp`"),
            (json!({"key_base64": "?"}), "`key_base64`"),
            (json!({"value": "a", "value_base64": "YQ=="}), "both"),
            (json!({"headers": {"a": "b"}}), "`headers`"),
            (json!({"headers": [{"value": "b"}]}), "`name`"),
        ] {
            assert!(Content::from_json(object.as_object().unwrap()).unwrap_err().contains(name), "{object}");
        }
    }
}
