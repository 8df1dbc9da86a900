//! Checking a request's messages against their contracts, and wrapping each in its CloudEvent.

use std::borrow::Cow;

use aws_lc_rs::digest;

use super::{Code, Error, Result, publish::Publishing};
use crate::{
    broker::Outgoing,
    contracts::{Contracts, MessageType, Violations},
    model::{
        Attributes, Limits, Message, Name, Timestamp,
        event::{Event, rfc_3339},
        json::{self, Document, Node, Pointer, Scanned},
        text::excerpt,
    },
    store::PublishKey,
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

    fn add_tracing(&self, attributes: &mut Attributes) {
        for (name, text) in [("clienttrackingid", &self.tracking_id), ("traceparent", &self.traceparent)] {
            if let Some(text) = text {
                attributes.add_unless_set(name, text);
            }
        }
    }
}

pub(super) struct Intake<'a> {
    pub contracts: &'a Contracts,
    pub publishing: &'a Publishing,
    limits: &'a Limits,
    options: &'a PublishOptions,
    now: Timestamp,
    is_batch: bool,
    accepted: Vec<Outgoing>,
    refused: Vec<Name>,
    violations: Violations,
    /// Reused from message to message.
    attributes: Attributes,
}

impl<'a> Intake<'a> {
    pub fn new(
        contracts: &'a Contracts,
        limits: &'a Limits,
        publishing: &'a Publishing,
        options: &'a PublishOptions,
        now: Timestamp,
        is_batch: bool,
    ) -> Self {
        Self {
            contracts,
            publishing,
            limits,
            options,
            now,
            is_batch,
            accepted: Vec::new(),
            refused: Vec::new(),
            violations: Violations::default(),
            attributes: Attributes::default(),
        }
    }

    /// Names the message that is being added.
    pub fn which(&self) -> String {
        if self.is_batch { format!("Message {} of the batch", self.index()) } else { "The message".into() }
    }

    pub fn add_messages(&mut self, contract: &MessageType, messages: Vec<Scanned<'_>>) -> Result<()> {
        self.accepted.reserve_exact(messages.len());
        messages.into_iter().try_for_each(|message| self.add_message(contract, message))
    }

    fn add_message(&mut self, contract: &MessageType, message: Scanned<'_>) -> Result<()> {
        let Some(document) = self.validate(contract, message, "")? else { return Ok(()) };
        let root = document.root();
        let (mut id, mut source, mut time) = (None, None, None);
        for (key, value) in json::member(root, "metadata").and_then(json::members).into_iter().flatten() {
            match &*key {
                "id" => id = json::scalar_text(value).filter(|id| !id.is_empty()),
                "source" => source = value.as_string().filter(|source| !source.is_empty()),
                "time" => time = value.as_string().and_then(rfc_3339),
                "type" => self.check_type(contract, value)?,
                _ => {}
            }
        }
        let attributes = &mut self.attributes;
        attributes.clear();
        attributes.add("source", &["/", source.as_deref().unwrap_or(&self.publishing.publisher)].concat());
        attributes.add("time", &time.unwrap_or_else(|| self.now.to_string().into()));
        if let Some(subject) = text_at(&contract.subject, root) {
            attributes.add("subject", &subject);
        }
        self.options.add_tracing(attributes);
        let id = id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string().into());
        let ordering_key = text_at(&contract.ordering_key, root);
        let message = self.wrap(("metadata.id", &id), ordering_key, &self.attributes, message.text)?;
        self.accept(contract.name.clone(), contract.deduplicate, message);
        Ok(())
    }

    pub fn add_event(&mut self, contract: Option<&MessageType>, mut event: Event<'_>) -> Result<()> {
        self.check_label("its type", &event.event_type)?;
        let mut ordering_key = event.partition_key.take().map(|key| Cow::Owned(key.into_owned()));
        match (contract, event.data) {
            (None, data) => {
                _ = data.map(Scanned::parse).transpose().map_err(|error| not_json(&self.which(), &error))?
            }
            (Some(contract), None) => {
                return Err(Error::invalid(format!(
                    "{} needs JSON data, as {} has a schema.",
                    self.which(),
                    contract.name
                )));
            }
            (Some(contract), Some(data)) => {
                let Some(document) = self.validate(contract, data, "/data")? else { return Ok(()) };
                let root = document.root();
                json::member(root, "metadata")
                    .and_then(|metadata| json::member(metadata, "type"))
                    .map_or(Ok(()), |claimed| self.check_type(contract, claimed))?;
                ordering_key =
                    text_at(&contract.ordering_key, root).map(|key| key.into_owned().into()).or(ordering_key);
                if let Some(subject) = text_at(&contract.subject, root) {
                    event.attributes.add_unless_set("subject", &subject);
                }
            }
        }
        self.options.add_tracing(&mut event.attributes);
        let data = event.data.map_or("", |data| data.text);
        let message = self.wrap(("its id", &event.id), ordering_key, &event.attributes, data)?;
        let same_type =
            self.accepted.last().map(|last| &last.message_type).filter(|last| ***last == *event.event_type);
        let message_type = same_type.cloned().unwrap_or_else(|| Name::trusted(&event.event_type));
        self.accept(message_type, contract.is_some_and(|contract| contract.deduplicate), message);
        Ok(())
    }

    /// All of the messages, or what is wrong with some.
    pub fn finish(self) -> Result<Vec<Outgoing>> {
        let message = match self.refused.first() {
            None => return Ok(self.accepted),
            Some(contract) if self.is_batch => {
                format!("{} in the batch did not match {contract}; none was stored.", self.refused.len())
            }
            Some(contract) => format!("The message does not match {contract}."),
        };
        Err(Error { violations: self.violations, ..Error::new(Code::SchemaViolation, message) })
    }

    fn index(&self) -> usize {
        self.accepted.len() + self.refused.len()
    }

    /// `None` if it breaks its contract. That is noted, so that one answer can list every violation.
    fn validate<'t>(
        &mut self,
        contract: &MessageType,
        message: Scanned<'t>,
        within: &str,
    ) -> Result<Option<Document<'t>>> {
        let most = self.limits.message_bytes;
        if message.text.len() > most {
            return Err(Error::new(
                Code::TooLarge,
                format!("{} is over {most} bytes (limits.message_bytes).", self.which()),
            ));
        }
        let document = message.parse().map_err(|error| not_json(&self.which(), &error))?;
        if contract.accepts(document.root()) {
            return Ok(Some(document));
        }
        let prefix = if self.is_batch { format!("/{}{within}", self.index()) } else { within.into() };
        contract.explain(document.root(), &prefix, self.limits.violations, &mut self.violations);
        self.refused.push(contract.name.clone());
        Ok(None)
    }

    fn check_type(&self, contract: &MessageType, claimed: json::Value<'_>) -> Result<()> {
        let other = claimed
            .as_string()
            .filter(|claimed| **claimed != *contract.name && self.contracts.get(claimed).is_some());
        let mismatch = |other| {
            format!("{} is published as {}, but its metadata.type says {other}.", self.which(), contract.name)
        };
        other.map_or(Ok(()), |other| Err(Error::new(Code::TypeMismatch, mismatch(other))))
    }

    fn check_label(&self, name: &str, text: &str) -> Result<()> {
        check_label(name, text)
            .map_err(|error| Error::invalid(format!("{} is refused: {error}", self.which())))
    }

    fn wrap(
        &self,
        (id_name, id): (&str, &str),
        ordering_key: Option<Cow<'_, str>>,
        attributes: &Attributes,
        data: &str,
    ) -> Result<Message> {
        let ordering_key =
            self.options.ordering_key.as_deref().or(ordering_key.as_deref()).unwrap_or_default();
        self.check_label(id_name, id)?;
        self.check_label("its ordering key", ordering_key)?;
        Ok(Message::new(self.publishing.publisher.clone(), id, ordering_key, attributes.json(), data))
    }

    fn accept(&mut self, message_type: Name, deduplicate: bool, message: Message) {
        let key = deduplicate.then(|| {
            let source = message.attribute("source").unwrap_or_default();
            let key = hash(&[
                "message",
                &message.publisher,
                &self.publishing.topic,
                &message_type,
                &source,
                message.id(),
            ]);
            Box::new(PublishKey { key, fingerprint: Vec::new(), ids: String::new() })
        });
        self.accepted.push(Outgoing { message_type, message, key });
    }
}

fn text_at<'a>(pointer: &Option<Pointer>, root: json::Value<'a>) -> Option<Cow<'a, str>> {
    json::scalar_text(pointer.as_ref()?.find(root)?).filter(|text| !text.is_empty())
}

pub(super) fn not_json(what: &str, error: &json::Error) -> Error {
    let code = if matches!(error, json::Error::TooMany(_)) { Code::TooLarge } else { Code::InvalidJson };
    Error::new(code, format!("{what} {}.", excerpt(&error.to_string(), 300)))
}

/// Lengths go in too, so that no two lists of parts hash alike.
pub(super) fn hash(parts: &[&str]) -> Vec<u8> {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    context.finish().as_ref()[..20].to_vec()
}

fn check_label(name: &str, text: &str) -> Result<()> {
    if text.len() > MAX_LABEL_BYTES || text.bytes().fold(false, |found, byte| found | byte.is_ascii_control())
    {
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
