//! Publishing: authorize, validate, wrap, store.

use std::sync::Arc;

use aws_lc_rs::digest;
use bytes::Bytes;

use super::{
    Caller, Code, Error, Gateway, PublishOptions, Reservation, Result, access::missing_role,
    envelope::Wrapper,
};
use crate::{
    broker::{Outgoing, Publication, Published},
    contracts::{MessageType, Violations},
    model::{
        Message, Name,
        json::{self, Scanned},
        text,
    },
    store::PublishKey,
};

/// A larger body is validated off the runtime's threads, so that it delays nobody else.
const INLINE_BYTES: usize = 128 * 1024;
const MAX_SCHEDULE_SECONDS: u32 = 366 * 86_400;

/// The right to publish one type, established before the body is read.
pub struct Publishing {
    publisher: Name,
    message_type: Arc<MessageType>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Single,
    Batch,
}

impl Gateway {
    pub fn authorize_publish(&self, caller: &Caller, message_type: &str) -> Result<Publishing> {
        let message_type = self.message_type(caller, message_type)?;
        let system = caller.own_system()?;
        if !system.may_publish(&message_type.name) {
            return Err(missing_role("publish", &system.id, &message_type.name));
        }
        Ok(Publishing { publisher: system.id.clone(), message_type })
    }

    /// Stores all of the body's messages or none, and returns their ids, a line each, after the commit.
    pub async fn publish(
        self: &Arc<Self>,
        publishing: Publishing,
        shape: Shape,
        body: Bytes,
        memory: Reservation,
        options: PublishOptions,
    ) -> Result<String> {
        let topic = publishing.message_type.topic.clone();
        let (publication, ids) = if body.len() <= INLINE_BYTES {
            self.prepare(&publishing, shape, body, memory, options)?
        } else {
            let gateway = self.clone();
            let prepared = tokio::task::spawn_blocking(move || {
                gateway.prepare(&publishing, shape, body, memory, options)
            });
            prepared
                .await
                .unwrap_or_else(|_| Err(Error::new(Code::Internal, "Validating the message failed.")))?
        };
        let fingerprint = publication.key.as_ref().map(|key| key.fingerprint.clone());
        match self.broker.publish(&topic, publication).await? {
            Published::Now => Ok(ids),
            Published::Before(earlier) if Some(&earlier.fingerprint) == fingerprint.as_ref() => {
                Ok(earlier.ids)
            }
            Published::Before(_) => Err(Error::new(
                Code::IdempotencyConflict,
                "This Idempotency-Key was used with another body; use a new key.",
            )),
        }
    }

    fn prepare(
        &self,
        publishing: &Publishing,
        shape: Shape,
        body: Bytes,
        memory: Reservation,
        mut options: PublishOptions,
    ) -> Result<(Publication, String)> {
        options.check()?;
        let now = self.broker.now();
        if options.deliver_at.is_some_and(|at| at > now.plus_seconds(MAX_SCHEDULE_SECONDS)) {
            return Err(Error::invalid("X-MessagingApi-DeliverAt must be within a year from now."));
        }
        let body = text::decode(&body)
            .map_err(|error| Error::new(Code::InvalidJson, format!("The body {error}.")))?;
        let limits = &self.config.limits;
        let scanned = match shape {
            Shape::Single => Scanned::whole(&body, limits.json_depth).map(|whole| vec![whole]),
            Shape::Batch => Scanned::elements(&body, limits.json_depth, limits.batch_messages),
        };
        let scanned = scanned.map_err(|error| not_json("The body", &error))?;
        let messages = self.check_and_wrap(publishing, shape, &scanned, &options)?;
        let ids = messages.iter().map(Message::id).collect::<Vec<_>>().join("\n");

        let (publisher, message_type) = (&publishing.publisher, &publishing.message_type);
        let key = options.idempotency_key.as_ref().map(|key| PublishKey {
            key: hash(&["request", publisher, &message_type.name, key]),
            fingerprint: hash(&[if shape == Shape::Batch { "batch" } else { "single" }, &body]),
            ids: ids.clone(),
        });
        let outgoing = messages.into_iter().map(|message| {
            let key = message_type.deduplicate.then(|| {
                let key = hash(&[
                    "message",
                    publisher,
                    &message_type.name,
                    &message.attributes().source,
                    message.id(),
                ]);
                Box::new(PublishKey { key, fingerprint: Vec::new(), ids: String::new() })
            });
            Outgoing { message_type: message_type.name.clone(), message, key }
        });
        let deliver_at = options.deliver_at.filter(|at| *at > now);
        Ok((Publication { messages: outgoing.collect(), deliver_at, key, _memory: memory }, ids))
    }

    fn check_and_wrap(
        &self,
        publishing: &Publishing,
        shape: Shape,
        texts: &[Scanned<'_>],
        options: &PublishOptions,
    ) -> Result<Vec<Message>> {
        let (limits, message_type) = (&self.config.limits, &*publishing.message_type);
        let (contracts, now) = (self.contracts.load(), self.broker.now());
        let mut wrapper = Wrapper {
            contracts: &contracts,
            message_type,
            publisher: &publishing.publisher,
            options,
            now,
            buffer: Vec::with_capacity(256),
        };
        let (mut messages, mut violations) = (Vec::with_capacity(texts.len()), Violations::default());
        for (index, scanned) in texts.iter().enumerate() {
            let text = scanned.text;
            let which = || {
                if shape == Shape::Batch {
                    format!("Message {index} of the batch")
                } else {
                    "The message".to_owned()
                }
            };
            if text.len() > limits.message_bytes {
                return Err(Error::new(
                    Code::TooLarge,
                    format!("{} is over {} bytes (limits.message_bytes).", which(), limits.message_bytes),
                ));
            }
            let document = scanned.parse().map_err(|error| not_json(&which(), &error))?;
            if message_type.accepts(document.root()) {
                let wrapped = wrapper.wrap(text, document.root());
                messages.push(wrapped.map_err(|error| Error {
                    message: format!("{} is refused: {}", which(), error.message),
                    ..error
                })?);
            } else {
                let prefix = if shape == Shape::Batch { format!("/{index}") } else { String::new() };
                message_type.explain(document.root(), &prefix, limits.violations, &mut violations);
            }
        }
        if messages.len() == texts.len() {
            return Ok(messages);
        }
        let message = match shape {
            Shape::Single => format!("The message does not match {}.", message_type.name),
            Shape::Batch => format!(
                "{} of the batch's messages do not match {}; none was stored.",
                texts.len() - messages.len(),
                message_type.name
            ),
        };
        Err(Error { violations, ..Error::new(Code::SchemaViolation, message) })
    }
}

fn not_json(what: &str, error: &json::Error) -> Error {
    let code = if matches!(error, json::Error::TooMany(_)) { Code::TooLarge } else { Code::InvalidJson };
    Error::new(code, format!("{what} {}.", text::excerpt(&error.to_string(), 300)))
}

/// Lengths go in too, so that no two lists of parts hash alike.
fn hash(parts: &[&str]) -> Vec<u8> {
    let mut context = digest::Context::new(&digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    context.finish().as_ref()[..20].to_vec()
}
