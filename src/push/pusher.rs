//! Pushes one subscription: receive, send, settle. A failing endpoint gets one message at a time, so
//! the rest of its backlog stays in the log with its attempts unspent.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::Request;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    bearer::Bearer,
    pace::Pace,
    sender::{Answer, Outcome, Sender},
    standing::{Standing, retry_delay},
};
use crate::{
    broker::Broker,
    gateway::{self, Delivery, Gateway, Received, Settlement, Token},
    model::{
        SubscriptionId,
        destination::Destination,
        push::{Format, Push},
        subscription::{Address, Settings},
    },
    store::Store,
};

pub(super) const PAUSE: Duration = Duration::from_secs(1);
const SETTLE_ATTEMPTS: usize = 5;
/// Health is checked twice a second, and a later success alone is saved at every so many checks.
const CHECKS_PER_SUCCESS: u32 = 6;

/// What a failed attempt says.
enum Blame {
    /// No retry would help.
    Message,
    /// Nothing about the message, so it keeps its attempts.
    Endpoint,
    Either,
}

/// Starts and stops the pushers, and holds what they share.
pub struct Pushers {
    pub gateway: Arc<Gateway>,
    pub broker: Arc<Broker>,
    pub store: Arc<Store>,
    pub sender: Sender,
    /// Where an endpoint can reach this gateway.
    pub base_url: String,
}

pub struct Pusher {
    pub shared: Arc<Pushers>,
    pub id: SubscriptionId,
    pub address: Address,
    pub settings: Arc<Settings>,
    pub push: Push,
    pub destination: Destination,
    pub standing: Mutex<Standing>,
    pub bearer: Bearer,
    slots: Arc<Semaphore>,
    /// The endpoint is to be left alone, so a receive that is waiting must not deliver.
    back_off: Notify,
    tasks: TaskTracker,
}

impl Pusher {
    pub fn new(
        shared: Arc<Pushers>,
        id: SubscriptionId,
        address: Address,
        settings: Settings,
        tasks: TaskTracker,
    ) -> Option<Arc<Self>> {
        let push = settings.push.clone()?;
        Some(Arc::new(Self {
            destination: push.destination().ok()?,
            slots: Semaphore::new(push.max_concurrency as usize).into(),
            settings: settings.into(),
            standing: Standing::new(push.secrets()).into(),
            bearer: Bearer::default(),
            back_off: Notify::new(),
            shared,
            id,
            address,
            push,
            tasks,
        }))
    }

    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let deliver = async {
            let allowed = self.obtain_consent().await.allowed_per_minute;
            let pace = Pace::new(self.push.max_rate, allowed.map(NonZeroU32::get)).map(Arc::new);
            loop {
                if self.round(&pace).await.is_err() {
                    sleep(PAUSE).await;
                }
            }
        };
        stop.run_until_cancelled(async {
            tokio::join!(deliver, self.export_dead_letters(), self.keep_health())
        })
        .await;
    }

    pub async fn send(&self, request: Request) -> Outcome {
        self.shared
            .sender
            .send(
                request,
                self.push.operator.is_some(),
                Duration::from_secs(self.push.timeout_seconds.into()),
            )
            .await
    }

    pub fn note_failure(&self, message_id: Option<&str>, outcome: &Outcome) {
        self.standing.lock().note(self.shared.gateway.now(), message_id, outcome, self.bearer.token());
    }

    /// Also holds the endpoint back if it has failed too often or asked for that.
    pub fn count_failure(&self, message_id: Option<&str>, outcome: &Outcome, retry_seconds: u32) {
        self.note_failure(message_id, outcome);
        if self.standing.lock().failed(
            self.shared.gateway.now(),
            outcome,
            retry_seconds,
            self.push.first_retry_seconds,
        ) {
            self.back_off.notify_waiters();
        }
    }

    async fn round(self: &Arc<Self>, pace: &Option<Arc<Pace>>) -> gateway::Result<()> {
        let mut free = vec![self.slot().await];
        let back_off = self.back_off.notified();
        let (not_before, is_probe) = {
            let standing = self.standing.lock();
            (
                pace.iter().map(|pace| pace.next_turn()).fold(standing.not_before, Instant::max),
                standing.is_probed(),
            )
        };
        if not_before > Instant::now() {
            sleep_until(not_before).await;
            return Ok(());
        }
        // Before any message is taken, so that the token endpoint's failures cost no attempts.
        if !self.refresh_bearer().await {
            sleep(PAUSE).await;
            return Ok(());
        }
        let most = if is_probe { 1 } else { pace.as_ref().map_or(usize::MAX, |pace| pace.turns_ahead()) };
        free.extend(
            std::iter::from_fn(|| self.slots.clone().try_acquire_owned().ok()).take(most.saturating_sub(1)),
        );

        let messages = if is_probe { 1 } else { free.len() * self.push.max_batch_messages as usize };
        let receive = self.shared.gateway.consumer.receive_to_push(
            &self.address,
            &self.settings,
            messages,
            free.len() * self.batch_bytes(),
        );
        let Received { deliveries, memory, .. } = tokio::select! {
            biased;
            () = back_off => return Ok(()),
            received = receive => received?,
        };
        // In a task, so that what has been locked goes out even if this pusher is stopped.
        let sending = self.tasks.spawn(self.clone().send_all(
            deliveries,
            free,
            Arc::new(memory),
            pace.clone(),
            is_probe,
        ));
        _ = sending.await;
        Ok(())
    }

    async fn send_all(
        self: Arc<Self>,
        deliveries: Vec<Delivery>,
        mut free: Vec<OwnedSemaphorePermit>,
        memory: Arc<gateway::Reservation>,
        pace: Option<Arc<Pace>>,
        is_probe: bool,
    ) {
        for batch in self.batches(deliveries) {
            let slot = match free.pop() {
                Some(slot) => slot,
                None => self.slot().await,
            };
            if let Some(pace) = &pace {
                pace.take_turn().await;
            }
            let (pusher, memory) = (self.clone(), memory.clone());
            let attempt = self.tasks.spawn(async move {
                let how = pusher.attempt(&batch).await;
                let tokens = batch.into_iter().map(|delivery| delivery.token).collect();
                drop((slot, memory));
                pusher.settle(tokens, how).await;
            });
            if is_probe {
                _ = attempt.await;
            }
        }
    }

    async fn slot(&self) -> OwnedSemaphorePermit {
        self.slots.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    fn batch_bytes(&self) -> usize {
        self.push.max_batch_kilobytes as usize * 1024
    }

    /// A message over the size goes alone. One request has one format, and one type unless the format says each message's.
    fn batches(&self, deliveries: Vec<Delivery>) -> Vec<Vec<Delivery>> {
        let (mut batches, mut bytes): (Vec<Vec<Delivery>>, usize) = (Vec::new(), 0);
        for delivery in deliveries {
            bytes += delivery.message.bytes();
            let has_room = |batch: &&mut Vec<Delivery>| {
                batch.len() < self.push.max_batch_messages as usize
                    && bytes <= self.batch_bytes()
                    && self.format_of(&batch[0].message) == self.format_of(&delivery.message)
                    && (self.address.pattern().is_none()
                        || self.fixed_format() != Some(Format::Message)
                        || batch[0].message.message_type() == delivery.message.message_type())
            };
            match batches.last_mut().filter(has_room) {
                Some(batch) => batch.push(delivery),
                None => {
                    bytes = delivery.message.bytes();
                    batches.push(vec![delivery]);
                }
            }
        }
        batches
    }

    async fn attempt(&self, batch: &[Delivery]) -> Settlement {
        // The token may have run out, or been refused, while the receive was waiting.
        if !self.refresh_bearer().await {
            return Settlement::Postpone { delay_seconds: self.push.first_retry_seconds };
        }
        if self.shared.gateway.exit.confirm(&batch[0].message).await.is_err() {
            return Settlement::Postpone { delay_seconds: 0 };
        }
        let mut outcome = match self.deliver(batch).await {
            Some(outcome) if !outcome.as_ref().is_ok_and(Answer::is_success) => outcome,
            _ => {
                self.standing.lock().succeeded(self.shared.gateway.now());
                return Settlement::Acknowledge;
            }
        };
        // An endpoint may quote what it was sent, and its answer is shown to others.
        if let Some(answer) =
            outcome.as_mut().ok().filter(|_| batch.iter().any(|each| each.message.is_personal))
        {
            answer.body = b"(not kept, as the message has personal data)".into();
        }
        let id = Some(batch[0].message.id());
        let (status, detail) = match &outcome {
            Ok(answer) => (Some(answer.status), Some(format!("HTTP {}", answer.status))),
            Err(none) => (None, Some(none.cause.replace('\0', ""))),
        };
        if status == Some(401) {
            self.bearer.renew_soon();
        }
        let attempts = batch.iter().map(|delivery| delivery.delivery_count).min().unwrap_or(1);
        let mut delay_seconds = retry_delay(attempts, &outcome, self.push.first_retry_seconds);
        let how = match self.blame(&outcome) {
            Blame::Message => {
                self.note_failure(id, &outcome);
                self.standing.lock().refused();
                return Settlement::Reject { detail };
            }
            Blame::Endpoint if self.standing.lock().excuses(batch[0].message.position()) => {
                delay_seconds = self.standing.lock().probes_to_skip() * self.push.first_retry_seconds;
                Settlement::Postpone { delay_seconds }
            }
            Blame::Endpoint | Blame::Either => Settlement::Release { delay_seconds, detail },
        };
        self.count_failure(id, &outcome, delay_seconds);
        how
    }

    fn blame(&self, outcome: &Outcome) -> Blame {
        let only_connections =
            self.push.operator.as_ref().is_some_and(|operator| operator.retry_only_connection_failures);
        match outcome.as_ref().map(|answer| answer.status) {
            Ok(401 | 403 | 404 | 410) => Blame::Endpoint,
            Ok(400 | 413) => Blame::Message,
            Err(none) if !none.is_timeout => Blame::Either,
            _ if only_connections => Blame::Message,
            _ => Blame::Either,
        }
    }

    /// If it never gets through, the lock runs out and the message is sent again.
    async fn settle(&self, tokens: Vec<Token>, how: Settlement) {
        for _ in 0..SETTLE_ATTEMPTS {
            if self.shared.gateway.consumer.settle_pushed(&self.address, &tokens, how.clone()).await.is_ok() {
                return;
            }
            sleep(PAUSE).await;
        }
    }

    async fn keep_health(&self) {
        let (mut was_failing, mut saved_success) = (false, None);
        for check in (1..=CHECKS_PER_SUCCESS).cycle() {
            sleep(PAUSE / 2).await;
            let (is_failing, changed) = {
                let mut standing = self.standing.lock();
                let has_success =
                    check == CHECKS_PER_SUCCESS && standing.health.last_success_at != saved_success;
                (
                    standing.keeps_failing(),
                    (std::mem::take(&mut standing.unsaved) || has_success).then(|| standing.health.clone()),
                )
            };
            if is_failing && !was_failing {
                tracing::warn!(subscription = %self.address, "the endpoint keeps failing");
                _ = self.shared.store.announce_failing(self.id).await;
            }
            was_failing = is_failing;
            if let Some(health) = changed {
                let is_saved = self.shared.store.save_push_health(self.id, &health).await.is_ok();
                self.standing.lock().unsaved |= !is_saved;
                saved_success = health.last_success_at;
            }
        }
    }
}
