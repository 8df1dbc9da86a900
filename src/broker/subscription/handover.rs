//! A caller's side of a call: waiting for its answer, and giving back the messages that never reach it.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{
    active::Subscription,
    call::{Answer, Call, Fates, Outcomes, Pending},
};
use crate::{
    broker::{
        error::{Error, Result},
        reading::Reading,
        state::Taken,
        token::{Sealer, Token},
    },
    model::{Stored, SubscriptionId, Timestamp, subscription::Settings},
};

pub struct Delivery<Message> {
    pub token: Token,
    pub delivery_count: u32,
    pub locked_until: Timestamp,
    pub message: Message,
}

/// Locked messages on their way to a caller. If it is dropped, they go back without counting a delivery.
pub struct Handover {
    taken: Vec<Taken>,
    sealing: (SubscriptionId, Sealer),
    /// Those that they were chosen under.
    pub settings: Option<Arc<Settings>>,
    pub reading: Reading,
    subscription: Arc<Subscription>,
}

/// Takes back an answer that was sent to a caller who then left.
struct Awaited<'a>(&'a Arc<Subscription>, oneshot::Receiver<Result<Answer>>);

impl Subscription {
    pub async fn call(self: Arc<Self>, mut call: Call) -> Result<(Outcomes, Handover)> {
        let mut fates = None;
        loop {
            let (reply, answer) = oneshot::channel();
            self.enter(|desk| {
                desk.traffic.fresh.push_back(Pending {
                    call,
                    fates,
                    outcomes: Vec::new(),
                    answer: None,
                    reply,
                })
            });
            let mut awaited = Awaited(&self, answer);
            match (&mut awaited.1).await.unwrap_or(Err(Error::Stopped))? {
                Answer::Done { outcomes, taken, sealing, settings, reading } => {
                    return Ok((
                        outcomes,
                        Handover { taken, sealing, settings, reading, subscription: self.clone() },
                    ));
                }
                Answer::LacksFates { call: again, subscription, epoch, stamp, slots } => {
                    let _share = self.shared.loads.take(&self.address.system).await;
                    let found = self.shared.store.fates(subscription, epoch, &slots).await?;
                    let by_slot = slots
                        .iter()
                        .map(|slot| (*slot, None))
                        .chain(found.into_iter().map(|(slot, fate)| (slot, Some(fate))));
                    (call, fates) = (again, Some(Fates { stamp, by_slot: by_slot.collect() }));
                }
            }
        }
    }

    fn take_back(self: &Arc<Self>, taken: &[Taken]) {
        if !taken.is_empty() {
            self.enter(|desk| {
                desk.traffic.taken_back.extend(taken.iter().map(|taken| (taken.first, taken.count)))
            });
        }
    }
}

impl Handover {
    pub fn bytes(&self) -> usize {
        let bytes = |Taken { first, count, run, .. }: &Taken| {
            run.messages.bytes_of(run.index(first.slot.position)..run.index(first.slot.position) + count)
        };
        self.taken.iter().map(bytes).sum()
    }

    pub fn messages(&self) -> Vec<Stored> {
        let mut messages = Vec::with_capacity(self.taken.iter().map(|taken| taken.count).sum());
        for Taken { first, count, run, .. } in &self.taken {
            messages.extend(first.slot.span(*count).slots().map(|slot| run.at(slot.position)));
        }
        messages
    }

    /// Takes what has become of each of its `messages`.
    pub fn accept<Message>(mut self, messages: Vec<Message>) -> Vec<Delivery<Message>> {
        let (subscription, sealer) = self.sealing;
        let tickets =
            self.taken.drain(..).flat_map(|Taken { first, count, delivery_count, locked_until, .. }| {
                (0..count).map(move |offset| (first.plus(offset), delivery_count, locked_until))
            });
        let mut deliveries = Vec::with_capacity(messages.len());
        deliveries.extend(tickets.zip(messages).map(|((ticket, delivery_count, locked_until), message)| {
            Delivery { token: sealer.seal(subscription, ticket), delivery_count, locked_until, message }
        }));
        deliveries
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        self.subscription.take_back(&self.taken);
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.1.close();
        if let Ok(Ok(Answer::Done { taken, .. })) = self.1.try_recv() {
            self.0.take_back(&taken);
        }
    }
}
