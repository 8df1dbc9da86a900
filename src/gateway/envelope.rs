//! Wrapping a valid message in its CloudEvent.

use std::borrow::Cow;

use super::{Code, Error, Result};
use crate::{
    contracts::{Contracts, MessageType},
    model::{
        Attributes, Message, Name, Timestamp,
        json::{self, Node, Pointer},
    },
};

/// Ids and keys travel in headers, which proxies cap at a few kilobytes.
const MAX_LABEL_BYTES: usize = 1024;

/// What a publisher says beside its messages.
#[derive(Default)]
pub struct PublishOptions {
    pub idempotency_key: Option<String>,
    pub ordering_key: Option<String>,
    pub deliver_at: Option<Timestamp>,
    pub tracking_id: Option<String>,
    pub traceparent: Option<String>,
}

impl PublishOptions {
    pub(super) fn check(&mut self) -> Result<()> {
        let labels = [
            ("Idempotency-Key", &self.idempotency_key),
            ("X-MessagingApi-OrderingKey", &self.ordering_key),
            ("x-ms-client-tracking-id", &self.tracking_id),
        ];
        labels.iter().try_for_each(|(name, label)| {
            label.as_deref().map_or(Ok(()), |label| check_label(name, label))
        })?;
        // W3C Trace Context says to drop a malformed one rather than fail the request.
        self.traceparent.take_if(|text| !is_traceparent(text));
        Ok(())
    }
}

pub(super) struct Wrapper<'a> {
    pub contracts: &'a Contracts,
    pub message_type: &'a MessageType,
    pub publisher: &'a Name,
    pub options: &'a PublishOptions,
    pub now: Timestamp,
    /// Reused from message to message.
    pub buffer: Vec<u8>,
}

impl Wrapper<'_> {
    pub fn wrap(&mut self, text: &str, root: json::Value<'_>) -> Result<Message> {
        let (mut id, mut source, mut time) = (None, None, None);
        for (key, value) in json::member(root, "metadata").and_then(json::members).into_iter().flatten() {
            match &*key {
                "id" => id = json::scalar_text(value).filter(|id| !id.is_empty()),
                "source" => source = value.as_string().filter(|source| !source.is_empty()),
                "time" => time = value.as_string().and_then(event_time),
                "type" => self.check_type(value.as_string().as_deref())?,
                _ => {}
            }
        }
        let id = id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string().into());
        check_label("metadata.id", &id)?;
        let at = |pointer: &Option<Pointer>| {
            json::scalar_text(pointer.as_ref()?.find(root)?).filter(|text| !text.is_empty())
        };
        let ordering_key = self
            .options
            .ordering_key
            .as_deref()
            .map(Cow::Borrowed)
            .or_else(|| at(&self.message_type.ordering_key));
        check_label("The ordering key", ordering_key.as_deref().unwrap_or_default())?;

        let attributes = Attributes {
            source: ["/", source.as_deref().unwrap_or(self.publisher)].concat().into(),
            time: time.unwrap_or_else(|| self.now.to_string().into()),
            subject: at(&self.message_type.subject),
            tracking_id: self.options.tracking_id.as_deref().map(Cow::Borrowed),
            traceparent: self.options.traceparent.as_deref().map(Cow::Borrowed),
        };
        self.buffer.clear();
        serde_json::to_writer(&mut self.buffer, &attributes).expect("strings always serialize");
        let attributes = str::from_utf8(&self.buffer).expect("JSON is UTF-8");
        Ok(Message::new(
            self.publisher.clone(),
            &id,
            ordering_key.as_deref().unwrap_or_default(),
            attributes,
            text,
        ))
    }

    fn check_type(&self, claimed: Option<&str>) -> Result<()> {
        let expected = &self.message_type.name;
        match claimed.filter(|claimed| **claimed != **expected && self.contracts.get(claimed).is_some()) {
            Some(other) => Err(Error::new(
                Code::TypeMismatch,
                format!("metadata.type says {other}, but it was published as {expected}."),
            )),
            None => Ok(()),
        }
    }
}

/// RFC 3339 with the upper-case `T` and `Z` that SDKs insist on.
fn event_time(text: Cow<'_, str>) -> Option<Cow<'_, str>> {
    text.parse::<Timestamp>().ok()?;
    Some(if text.contains([' ', 't', 'z']) {
        text.to_ascii_uppercase().replace(' ', "T").into()
    } else {
        text
    })
}

fn check_label(name: &str, text: &str) -> Result<()> {
    if text.len() > MAX_LABEL_BYTES || text.bytes().any(|byte| byte.is_ascii_control()) {
        return Err(Error::invalid(format!(
            "{name} must be at most {MAX_LABEL_BYTES} bytes, with no line break or other control character."
        )));
    }
    Ok(())
}

fn is_traceparent(text: &str) -> bool {
    text.split('-').map(str::len).eq([2, 32, 16, 2])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}
