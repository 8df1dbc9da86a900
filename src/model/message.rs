//! A CloudEvent as Postern stores it: its data is never rewritten, so it comes back byte for byte.

use std::borrow::Cow;

use serde::Deserialize;

use super::{json, text::hash};

/// The attributes that are passed on to receivers as headers.
#[derive(Default, Deserialize)]
pub struct Tracing<'a> {
    #[serde(rename = "clienttrackingid")]
    pub tracking_id: Option<Cow<'a, str>>,
    pub traceparent: Option<Cow<'a, str>>,
}

impl<'a> Tracing<'a> {
    pub fn headers(self) -> impl Iterator<Item = (&'static str, Cow<'a, str>)> {
        let headers = [("x-ms-client-tracking-id", self.tracking_id), ("traceparent", self.traceparent)];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

/// One message, borrowed from where it is packed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub id: &'a str,
    /// The system that published it, which no caller can choose.
    pub publisher: &'a str,
    /// Empty for none.
    pub ordering_key: &'a str,
    /// The JSON of [`Attributes`](super::Attributes).
    pub attributes: &'a str,
    /// The published JSON; empty for an event that has none.
    pub data: &'a str,
}

impl<'a> Message<'a> {
    /// What keeps the position of a message that was removed whole.
    pub const ERASED: Self = Self { id: "", publisher: "", ordering_key: "", attributes: "{}", data: "" };

    pub fn is_erased(self) -> bool {
        self.id.is_empty() && self.publisher.is_empty() && self.attributes == Self::ERASED.attributes
    }

    /// What its repeats have in common, where its type drops them.
    pub fn repeat_key(self, topic: &str, message_type: &str) -> [u8; 20] {
        let source = self.attribute("source").unwrap_or_default();
        hash(&["message", self.publisher, topic, message_type, &source, self.id])
    }

    /// Parses nothing for the many messages that have neither.
    pub fn tracing(self) -> Tracing<'a> {
        if self.attributes.contains(r#""clienttrackingid":"#) || self.attributes.contains(r#""traceparent":"#)
        {
            serde_json::from_str(self.attributes).unwrap_or_default()
        } else {
            Tracing::default()
        }
    }

    /// Any attribute but `id` and `type`, as text.
    pub fn attribute(self, name: &str) -> Option<String> {
        let mut cursor = json::Cursor::new(self.attributes.strip_prefix('{')?);
        while cursor.has_member() {
            let (key, value) = (cursor.skip(), cursor.skip());
            if key.trim_matches('"') == name {
                return Some(json::Cursor::new(value).string().unwrap_or(value.into()).into());
            }
        }
        None
    }
}
