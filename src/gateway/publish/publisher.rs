//! Checking a request where that holds up nobody, storing it, and noting it if it is refused.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use bytes::Bytes;
use tokio::sync::{Mutex, mpsc};

use super::{intake::Accepted, options::PublishOptions, publishing::Publishing, refusal};
use crate::{
    broker::{Broker, Publication, Published},
    contracts::Effort,
    fair::{Reservation, Workers},
    gateway::{
        catalog::Catalog,
        error::{Code, Error, Result},
    },
    model::{Name, is_pattern, text},
    policy::Caller,
    store::RefusedPublish,
    telemetry::{Flow, Metrics, Traces},
};

/// A larger body is checked by a worker, as is one that turns out to be costly.
const INLINE_BYTES: usize = 128 * 1024;
/// From this size on, finished commits and other calls go first.
const PATIENT_BYTES: usize = 16 * 1024;
/// Refusals are a help in looking, not a ledger: of a flood, the rest are dropped.
const WAITING_REFUSALS: usize = 100;

pub struct Publisher {
    pub(super) catalog: Arc<Catalog>,
    broker: Arc<Broker>,
    workers: Arc<Workers>,
    metrics: Arc<Metrics>,
    traces: Option<Arc<Traces>>,
    refused: mpsc::Sender<RefusedPublish>,
    refusals: Mutex<mpsc::Receiver<RefusedPublish>>,
}

impl Publisher {
    pub(in crate::gateway) fn new(
        catalog: Arc<Catalog>,
        broker: Arc<Broker>,
        workers: Arc<Workers>,
        metrics: Arc<Metrics>,
        traces: Option<Arc<Traces>>,
    ) -> Self {
        let (refused, refusals) = mpsc::channel(WAITING_REFUSALS);
        Self { catalog, broker, workers, metrics, traces, refused, refusals: refusals.into() }
    }

    /// Stores all of the body's messages or none, and returns after the commit.
    pub async fn publish(
        self: &Arc<Self>,
        publishing: Publishing,
        body: Bytes,
        memory: Option<Reservation>,
        options: PublishOptions,
    ) -> Result<Accepted> {
        let started = Instant::now();
        let traced = self.traces.as_ref().zip(options.traceparent.clone());
        let (publisher, stream) = (publishing.publisher.clone(), publishing.stream.clone());
        // For the record of a conflict. A large one is not worth keeping through the commit.
        let keyed = options.idempotency_key.as_ref().map(|_| {
            (
                if body.len() <= INLINE_BYTES { body.clone() } else { Bytes::new() },
                options.tracking_id.clone(),
            )
        });
        let (publication, accepted) = self.check(publishing, body, options).await?;
        let ids = &accepted.ids;
        let count = if ids.is_empty() { 0 } else { memchr::memchr_iter(b'\n', ids.as_bytes()).count() + 1 };
        let fingerprint = publication.key.as_ref().map(|key| key.fingerprint.clone());
        let by_type = is_pattern(&stream).then(|| publication.messages.counts());
        match self.broker.publish(Publication { _memory: memory, ..publication }).await? {
            Published::Now => {
                for (stream, count) in by_type.as_deref().unwrap_or(&[(stream.clone(), count)]) {
                    self.metrics.count(Flow::Published, &publisher, stream, *count);
                }
                self.metrics.publish_seconds.observe(started.elapsed().as_secs_f64());
                if let Some((traces, parent)) = traced {
                    traces.published(
                        &parent,
                        SystemTime::now() - started.elapsed(),
                        &stream,
                        &publisher,
                        count,
                    );
                }
                Ok(accepted)
            }
            Published::Before(earlier) if Some(&earlier.fingerprint) == fingerprint.as_ref() => {
                Ok(Accepted { ids: earlier.ids, ..accepted })
            }
            Published::Before(_) => {
                let conflict = Error::new(
                    Code::IdempotencyConflict,
                    "This Idempotency-Key was used with another body; use a new key.",
                );
                let (body, tracking_id) = keyed.unwrap_or_default();
                let ids = serde_json::Value::from_iter(
                    ids.lines().map(|id| serde_json::json!({ "metadata": { "id": id } })),
                )
                .to_string();
                self.note_refusal(
                    (&publisher, &stream),
                    if body.is_empty() { ids.as_bytes() } else { &body },
                    tracking_id.as_deref(),
                    &conflict,
                );
                Err(conflict)
            }
        }
    }

    /// Whether a type that deduplicates would drop this message.
    pub async fn is_duplicate(self: &Arc<Self>, publishing: Publishing, body: Bytes) -> Result<bool> {
        let (publication, _) = self.check(publishing, body, PublishOptions::default()).await?;
        Ok(self.broker.remembers(&publication).await?)
    }

    /// For a refusal that comes before the body has been read whole. `stream` is as the caller spelled it.
    pub fn note_early_refusal(
        &self,
        caller: &Caller,
        stream: &str,
        start_of_body: &[u8],
        tracking_id: Option<&str>,
        error: &Error,
    ) {
        let stream = Name::trusted(&text::excerpt(stream, 200).replace(char::is_control, ""));
        self.note_refusal((&caller.account(), &stream), start_of_body, tracking_id, error);
    }

    pub async fn next_refusal(&self) -> Option<RefusedPublish> {
        self.refusals.lock().await.recv().await
    }

    /// Takes the body, so that it is freed before the wait for the commit.
    async fn check(
        self: &Arc<Self>,
        publishing: Publishing,
        body: Bytes,
        mut options: PublishOptions,
    ) -> Result<(Publication, Accepted)> {
        if (PATIENT_BYTES..=INLINE_BYTES).contains(&body.len()) {
            self.workers.give_way(&publishing.publisher).await;
        }
        if body.len() <= INLINE_BYTES
            && let Ok(prepared) = publishing.prepare(&self.catalog, &body, &mut options, &Effort::brief())
        {
            return Ok(prepared);
        }
        let (this, publisher) = (self.clone(), publishing.publisher.clone());
        let check = move |left| {
            let prepared = publishing.prepare(&this.catalog, &body, &mut options, &Effort::until(left));
            let whose = (&publishing.publisher, &publishing.stream);
            prepared.inspect_err(|error| {
                _ = this.note_refusal(whose, &body, options.tracking_id.as_deref(), error)
            })
        };
        Box::pin(self.workers.run(&publisher, check)).await
    }

    /// Returns the reason that is kept.
    pub(super) fn note_refusal(
        &self,
        whose: (&Name, &Name),
        body: &[u8],
        tracking_id: Option<&str>,
        error: &Error,
    ) -> String {
        if let Ok(place) = self.refused.try_reserve() {
            let contracts = self.catalog.contracts.load();
            place.send(refusal::describe(self.broker.now(), whose, (body, &contracts), tracking_id, error));
        }
        refusal::reason(error)
    }
}
