//! One outbox's way into the logs, a batch at a time.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use tokio_util::sync::CancellationToken;

use super::batch::{Accepted, Batch, Judged, judge};
use crate::{
    broker::{Broker, Publication, Published},
    contracts::Effort,
    fair::Workers,
    gateway::{
        catalog::Catalog,
        error::{Code, Error, Result},
        publish::Publisher,
    },
    model::{Name, text::hash},
    policy::Caller,
    store::{Claim, Outbox, OutboxRow, Place, Plan, PublishKey, Relayed},
    telemetry::{Flow, Metrics, Traces},
};

/// A gateway leaves an outbox to the one that last relayed from it for this long, so that they do not undo each other's work.
const LEASE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(25);
/// With fewer rows than this, it waits for more to gather, which spares the application's database commits.
const WORTH_A_BATCH: usize = 200;
const GATHER: Duration = Duration::from_millis(10);
/// All rows are looked at this often, in case someone has changed them by hand.
const REREAD_EVERY: Duration = Duration::from_secs(60);
/// What a fence says when it came with its batch's messages.
const WITH_MESSAGES: &str = "published";

pub struct Relay {
    pub name: Name,
    pub(super) system: Name,
    pub(super) outbox: Outbox,
    pub(super) parts: Parts,
    pub(super) progress: Progress,
}

/// What every relay uses.
#[derive(Clone)]
pub struct Parts {
    pub catalog: Arc<Catalog>,
    pub broker: Arc<Broker>,
    pub publisher: Arc<Publisher>,
    pub workers: Arc<Workers>,
    pub metrics: Arc<Metrics>,
    pub traces: Option<Arc<Traces>>,
}

pub(super) struct Progress {
    gateway: i64,
    /// `None` while another gateway is at it, and no rows are read.
    place: Option<Place>,
    reread_at: Instant,
    last_step: i64,
    /// The highest fence that Postern is known to have.
    highest_fence: i64,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            gateway: rand::random_range(1..i64::MAX),
            place: None,
            reread_at: Instant::now(),
            last_step: 0,
            highest_fence: 0,
        }
    }
}

impl Relay {
    /// Relays a batch, if there is one, and returns how long to wait before the next.
    pub async fn step(&mut self) -> Result<Duration> {
        // Whatever fails below, the next step starts from the first row.
        let mut from = self.progress.place.replace(Place::default());
        if self.progress.reread_at.elapsed() >= REREAD_EVERY {
            (from, self.progress.reread_at) = (from.map(|_| Place::default()), Instant::now());
        }
        let max_message_bytes = self.parts.catalog.config.limits.batch_bytes;
        let (relayed, rows) = self
            .outbox
            .read(self.progress.gateway, from.as_ref(), max_message_bytes)
            .await
            .map_err(of_outbox)?;
        let was_restored = relayed.step < std::mem::replace(&mut self.progress.last_step, relayed.step);
        if let Some(left_for) = relayed.left_for.filter(|left_for| *left_for < LEASE) {
            self.progress.place = None;
            return Ok((LEASE - left_for).max(POLL));
        }
        if was_restored || from.is_none() {
            return Ok(Duration::ZERO);
        }
        if let Some(plan) = &relayed.unfinished {
            let empty = plan.keys().map(|topic| (topic.clone(), None));
            return self
                .publish(&relayed, relayed.batch, plan, empty.collect())
                .await
                .map(|_| Duration::ZERO);
        }
        let Some(last) = rows.last().map(|row| row.id) else {
            self.progress.place = Some(relayed.end);
            return Ok(POLL);
        };
        let pause = if rows.len() < WORTH_A_BATCH { GATHER } else { Duration::ZERO };
        let Batch { plan, by_topic, stuck } = self.sort(rows, relayed.has_stuck).await?;
        let claim = Claim {
            gateway: self.progress.gateway,
            above: self.progress.highest_fence,
            plan: &plan,
            stuck: &stuck,
        };
        let Some(batch) = self.outbox.claim(relayed.step, claim).await.map_err(of_outbox)? else {
            return Ok(POLL);
        };
        if stuck.iter().any(|row| row.error.is_some()) {
            tracing::warn!(outbox = %self.name, "rows were refused; `postern outbox list` says why");
        }
        let messages = by_topic.into_iter().map(|(topic, accepted)| (topic, Some(accepted)));
        if self.publish(&relayed, batch, &plan, messages.collect()).await? {
            self.progress.place = Some(relayed.end.at(last));
        }
        Ok(pause)
    }

    async fn sort(&self, rows: Vec<OutboxRow>, has_stuck: bool) -> Result<Batch> {
        let Parts { catalog, publisher, workers, .. } = &self.parts;
        let (system, contracts, publisher) =
            (Caller::owning(&catalog.rbac(), &self.system), catalog.contracts(), publisher.clone());
        if system.is_unknown() {
            return Err(Error::invalid(format!(
                "rbac.json has no system {}, so the outbox waits.",
                self.system
            )));
        }
        let judge_all = move |left: CancellationToken| -> Vec<Judged> {
            rows.into_iter()
                .map(|row| judge(&publisher, &contracts, &system, row, &Effort::until(left.clone())))
                .collect()
        };
        let judged = workers.run(&self.system, judge_all).await;
        let stuck_keys = match has_stuck {
            true => self
                .outbox
                .stuck_keys(&BTreeSet::from_iter(judged.iter().map(|row| &row.key)))
                .await
                .map_err(of_outbox)?,
            false => Vec::new(),
        };
        Ok(Batch::new(judged, stuck_keys.into_iter().collect()))
    }

    /// Offers each topic's fence, with its messages or with none, and deletes the rows that are in a log. Says whether all are.
    async fn publish(
        &mut self,
        relayed: &Relayed,
        batch: i64,
        plan: &Plan,
        topics: Vec<(Name, Option<Accepted>)>,
    ) -> Result<bool> {
        let (Parts { broker, metrics, traces, .. }, mut published) = (&self.parts, Vec::new());
        for (topic, accepted) in topics {
            let (has_messages, started) = (accepted.is_some(), SystemTime::now());
            let Accepted { messages, traced } = accepted.unwrap_or_default();
            let (counts, key) = (messages.counts(), fence(&relayed.identity, &topic, batch, has_messages));
            let publication = Publication {
                topic: topic.clone(),
                publisher: self.system.clone(),
                messages,
                key: Some(key),
                due: Vec::new(),
                _memory: None,
            };
            let is_in_log = match broker.publish(publication).await? {
                Published::Now => {
                    counts
                        .iter()
                        .for_each(|(name, count)| metrics.count(Flow::Published, &self.system, name, *count));
                    for (traces, (name, parent)) in
                        traces.iter().flat_map(|traces| traced.iter().map(move |each| (traces, each)))
                    {
                        traces.published(parent, started, name, &self.system, 1);
                    }
                    has_messages
                }
                Published::Before(found) => {
                    let number = found.fingerprint.try_into().map_or(0, i64::from_be_bytes);
                    self.progress.highest_fence = self.progress.highest_fence.max(number);
                    number == batch && found.ids == WITH_MESSAGES
                }
            };
            published.extend(plan.get(&topic).filter(|_| is_in_log).into_iter().flatten());
        }
        self.outbox.finish(relayed.step, batch, &published).await.map_err(of_outbox)?;
        Ok(published.len() == plan.values().map(Vec::len).sum::<usize>())
    }
}

fn fence(identity: &str, topic: &str, batch: i64, has_messages: bool) -> PublishKey {
    let mut key = hash(&["outbox", identity, topic]);
    key[12..].copy_from_slice(&batch.to_be_bytes());
    PublishKey {
        key,
        fingerprint: batch.to_be_bytes().into(),
        ids: if has_messages { WITH_MESSAGES } else { "" }.into(),
        is_fence: true,
    }
}

/// For a failure of the application's database, whose cause its owners need to see.
pub(super) fn of_outbox(error: crate::store::Error) -> Error {
    Error::new(Code::Unavailable, format!("The outbox cannot be used: {error}."))
}
