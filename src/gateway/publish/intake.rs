//! Checking a request's messages against their contracts, and wrapping each in its CloudEvent.

use std::borrow::Cow;

use super::options::{PublishOptions, check_label};
use crate::{
    broker::Outgoing,
    contracts::{Contracts, Deprecation, Effort, MessageType, Violations},
    gateway::error::{Code, Error, Result},
    model::{
        Attributes, Limits, Message, Name, Timestamp,
        event::{Event, rfc_3339},
        json::{self, Document, Node, Pointer, Scanned},
        text::excerpt,
    },
};

/// What all of a request's messages have in common.
pub struct Request<'a> {
    pub contracts: &'a Contracts,
    pub limits: &'a Limits,
    pub publisher: &'a Name,
    pub topic: &'a Name,
    pub options: &'a PublishOptions,
    pub now: Timestamp,
    pub is_batch: bool,
}

pub struct Accepted {
    /// A line each.
    pub ids: String,
    /// Of the first deprecated type among the messages.
    pub deprecation: Option<Deprecation>,
}

pub struct Intake<'a> {
    pub request: Request<'a>,
    effort: &'a Effort,
    accepted: Outgoing,
    /// A line each.
    ids: String,
    deprecation: Option<Deprecation>,
    index: usize,
    refused: Vec<Name>,
    violations: Violations,
    /// Reused from message to message.
    attributes: Attributes,
    last_type: Option<Name>,
}

impl<'a> Intake<'a> {
    pub fn new(request: Request<'a>, effort: &'a Effort, count: usize) -> Self {
        Self {
            request,
            effort,
            accepted: Outgoing::expecting(count),
            ids: String::with_capacity(40 * count),
            deprecation: None,
            index: 0,
            refused: Vec::new(),
            violations: Violations::default(),
            attributes: Attributes::default(),
            last_type: None,
        }
    }

    /// Names the message that is being added.
    pub fn which(&self) -> String {
        which(self.request.is_batch, self.index)
    }

    /// `within` is where it is in its part of the body.
    pub fn add_message(&mut self, contract: &MessageType, message: Scanned<'_>, within: &str) -> Result<()> {
        let Some(document) = self.validate(contract, message, within)? else { return Ok(()) };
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
        attributes.add_path("source", source.as_deref().unwrap_or(self.request.publisher));
        attributes.add("time", &time.unwrap_or_else(|| self.request.now.to_string().into()));
        if let Some(subject) = text_at(&contract.annotations.subject, root) {
            attributes.add("subject", &subject);
        }
        self.request.options.add_tracing(attributes);
        let (id_name, id) = text_at(&contract.annotations.id, root)
            .map_or(("metadata.id", id), |id| ("its id (x-id)", Some(id)));
        let id = id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string().into());
        let ordering_key = text_at(&contract.annotations.ordering_key, root);
        self.accept(
            (&contract.name, contract.annotations.deduplicate),
            (id_name, &id),
            ordering_key,
            message.text,
        )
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
                ordering_key = text_at(&contract.annotations.ordering_key, root)
                    .map(|key| key.into_owned().into())
                    .or(ordering_key);
                if let Some(subject) = text_at(&contract.annotations.subject, root) {
                    event.attributes.add_unless_set("subject", &subject);
                }
            }
        }
        self.request.options.add_tracing(&mut event.attributes);
        let data = event.data.map_or("", |data| data.text);
        let same_type = self.last_type.take().filter(|last| **last == *event.event_type);
        let message_type = same_type.unwrap_or_else(|| Name::trusted(&event.event_type));
        (self.attributes, self.last_type) = (event.attributes, Some(message_type.clone()));
        self.accept(
            (&message_type, contract.is_some_and(|contract| contract.annotations.deduplicate)),
            ("its id", &event.id),
            ordering_key,
            data,
        )
    }

    /// All of the messages and their ids, or what is wrong with some.
    pub fn finish(self) -> Result<(Outgoing, Accepted)> {
        let message = match self.refused.first() {
            None => return Ok((self.accepted, Accepted { ids: self.ids, deprecation: self.deprecation })),
            Some(contract) if self.request.is_batch => {
                format!("{} in the batch did not match {contract}; none was stored.", self.refused.len())
            }
            Some(contract) => format!("The message does not match {contract}."),
        };
        Err(Error { violations: self.violations, ..Error::new(Code::SchemaViolation, message) })
    }

    /// `None` if it breaks its contract. That is noted, so that one answer can list every violation.
    fn validate<'t>(
        &mut self,
        contract: &MessageType,
        message: Scanned<'t>,
        within: &str,
    ) -> Result<Option<Document<'t>>> {
        let most = self.request.limits.message_bytes;
        if message.text.len() > most {
            return Err(Error::new(
                Code::TooLarge,
                format!("{} is over {most} bytes (limits.message_bytes).", self.which()),
            ));
        }
        if contract.annotations.is_deprecated && self.deprecation.is_none() {
            self.deprecation = self.request.contracts.deprecation(&contract.name);
        }
        let document = message.parse().map_err(|error| not_json(&self.which(), &error))?;
        let too_costly = |_| {
            Error::new(
                Code::TooLarge,
                format!("{} takes too long to check against {}.", self.which(), contract.name),
            )
        };
        if contract.checker.accepts(document.root(), self.effort).map_err(too_costly)? {
            return Ok(Some(document));
        }
        if self.effort.is_brief() {
            return Err(Error::new(Code::SchemaViolation, "Explaining this is left to a worker."));
        }
        let prefix = if self.request.is_batch { format!("/{}{within}", self.index) } else { within.into() };
        let known = self.violations.listed.len();
        contract.checker.explain(
            document.root(),
            &prefix,
            self.request.limits.violations,
            self.effort,
            &mut self.violations,
        );
        if let Some(marks) = &contract.marks {
            self.violations.listed[known..].iter_mut().for_each(|violation| marks.mask(violation, &prefix));
        }
        self.index += 1;
        self.refused.push(contract.name.clone());
        Ok(None)
    }

    fn check_type(&self, contract: &MessageType, claimed: json::Value<'_>) -> Result<()> {
        let other = claimed
            .as_string()
            .filter(|claimed| **claimed != *contract.name && self.request.contracts.get(claimed).is_some());
        let mismatch = |other| {
            format!("{} is published as {}, but its metadata.type says {other}.", self.which(), contract.name)
        };
        other.map_or(Ok(()), |other| Err(Error::new(Code::TypeMismatch, mismatch(other))))
    }

    fn check_label(&self, name: &str, text: &str) -> Result<()> {
        check_label(name, text)
            .map_err(|error| Error::invalid(format!("{} is refused: {error}", self.which())))
    }

    /// With the attributes as they have been left.
    fn accept(
        &mut self,
        (message_type, deduplicate): (&Name, bool),
        (id_name, id): (&str, &str),
        ordering_key: Option<Cow<'_, str>>,
        data: &str,
    ) -> Result<()> {
        let Request { publisher, topic, options, now, .. } = self.request;
        let ordering_key = options.ordering_key.as_deref().or(ordering_key.as_deref()).unwrap_or_default();
        self.check_label(id_name, id)?;
        self.check_label("its ordering key", ordering_key)?;
        let message = Message { id, publisher, ordering_key, attributes: self.attributes.json(), data };
        self.accepted.push(
            message_type,
            message,
            deduplicate.then(|| message.repeat_key(topic, message_type)),
            options.deliver_at.filter(|at| *at > now),
        );
        self.ids.extend([if self.index == 0 { "" } else { "\n" }, id]);
        self.index += 1;
        Ok(())
    }
}

pub(super) fn which(is_batch: bool, index: usize) -> String {
    if is_batch { format!("Message {index} of the batch") } else { "The message".into() }
}

fn text_at<'a>(pointer: &Option<Pointer>, root: json::Value<'a>) -> Option<Cow<'a, str>> {
    json::scalar_text(pointer.as_ref()?.find(root)?).filter(|text| !text.is_empty())
}

pub(super) fn not_json(what: &str, error: &json::Error) -> Error {
    let code = if matches!(error, json::Error::TooMany(_)) { Code::TooLarge } else { Code::InvalidJson };
    Error::new(code, format!("{what} {}.", excerpt(&error.to_string(), 300)))
}
