//! From a request's body to what is stored: cutting it into messages, and having each checked.

use std::sync::Arc;

use super::{
    events::Events,
    intake::{Accepted, Intake, Request, not_json},
    mixed::Mixed,
    options::{PublishOptions, Shape},
};
use crate::{
    broker::Publication,
    contracts::{Effort, MessageType},
    gateway::{
        catalog::Catalog,
        error::{Code, Error, Result},
    },
    model::{
        Name,
        json::Scanned,
        text::{self, hash},
    },
    store::PublishKey,
};

const MAX_SCHEDULE_SECONDS: u32 = 366 * 86_400;

/// The right to publish, established before the body is read.
pub struct Publishing {
    pub(super) publisher: Name,
    /// The message type or pattern, or the topic that takes events.
    pub(super) stream: Name,
    pub(super) content: Content,
    pub(super) shape: Shape,
}

pub(super) enum Content {
    Messages(Arc<MessageType>),
    Mixed(Box<Mixed>),
    Events(Box<Events>),
}

impl Publishing {
    pub(super) fn typed(publisher: Name, message_type: Arc<MessageType>, shape: Shape) -> Self {
        Self { publisher, stream: message_type.name.clone(), content: Content::Messages(message_type), shape }
    }

    pub(super) fn prepare(
        &self,
        catalog: &Catalog,
        body: &[u8],
        options: &mut PublishOptions,
        effort: &Effort,
    ) -> Result<(Publication, Accepted)> {
        options.check()?;
        let (now, limits, contracts) = (catalog.now(), &catalog.config.limits, catalog.contracts.load());
        if options.deliver_at.is_some_and(|at| at > now.plus_seconds(MAX_SCHEDULE_SECONDS)) {
            return Err(Error::invalid(
                "X-MessagingApi-DeliverAt, or an outbox's deliver_at, must be within a year from now.",
            ));
        }
        let body = text::decode(body)
            .map_err(|error| Error::new(Code::InvalidJson, format!("The body {error}.")))?;
        let Publishing { publisher, stream, content, shape } = self;
        let is_batch =
            *shape == Shape::Batch || *shape == Shape::Either && body.trim_start().starts_with('[');
        let (most, depth) = match content {
            Content::Messages(_) => (limits.batch_messages, limits.json_depth),
            Content::Mixed(_) => (limits.batch_messages, limits.json_depth + 1),
            Content::Events(events) => (events.rules.most, limits.json_depth + 1),
        };
        let parts = if is_batch {
            Scanned::elements(&body, depth, most)
        } else {
            Scanned::whole(&body, depth).map(|whole| vec![whole])
        };
        let parts = parts.map_err(|error| not_json("The body", &error))?;

        let typed =
            if let Content::Mixed(mixed) = content { mixed.read(&parts, is_batch)? } else { Vec::new() };
        let topic = &match content {
            Content::Messages(message_type) => message_type.topic.clone(),
            Content::Mixed(mixed) => mixed.topic(&typed)?,
            Content::Events(_) => stream.clone(),
        };
        let mut intake = Intake::new(
            Request { contracts: &contracts, limits, publisher, topic, options, now, is_batch },
            effort,
            parts.len(),
        );
        match content {
            Content::Messages(message_type) => {
                parts.into_iter().try_for_each(|part| intake.add_message(message_type, part, ""))?
            }
            Content::Mixed(_) => typed
                .into_iter()
                .try_for_each(|(contract, part)| intake.add_message(&contract, part, "/message"))?,
            Content::Events(events) => events.add_all(&mut intake, parts)?,
        }
        let (messages, accepted) = intake.finish()?;
        let key = options.idempotency_key.as_ref().map(|key| PublishKey {
            key: hash(&["request", publisher, topic, stream, key]),
            fingerprint: hash(&[if is_batch { "batch" } else { "single" }, &body]).into(),
            ids: accepted.ids.clone(),
            is_fence: false,
        });
        Ok((
            Publication {
                topic: topic.clone(),
                publisher: publisher.clone(),
                messages,
                key,
                due: Vec::new(),
                _memory: None,
            },
            accepted,
        ))
    }
}
