//! Push delivery: one more consumer of the subscription state machine.
//!
//! Each subscription is pushed by one of the live gateways, chosen by rendezvous hashing, so its
//! limits hold for the whole deployment. Two may overlap for a moment; the journal's locks make that harmless.

mod azure;
mod bearer;
mod export;
mod handshake;
mod pusher;
mod request;
mod sender;
mod standing;

use std::{collections::HashMap, sync::Arc, time::Duration};

use siphasher::sip::SipHasher13;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use self::pusher::Pusher;
pub use self::sender::Sender;
use crate::{
    gateway::Gateway,
    model::subscription::Settings,
    store::{self, Pushed, Store, SubscriptionId},
};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A send that takes longer at shutdown is repeated once its lock ends.
const DRAIN: Duration = Duration::from_secs(5);

/// Starts and stops the pushers, and holds what they share.
pub struct Pushers {
    pub gateway: Arc<Gateway>,
    pub store: Arc<Store>,
    pub sender: Sender,
    /// Where an endpoint can reach this gateway.
    pub base_url: String,
}

type Running = HashMap<SubscriptionId, (Arc<Settings>, DropGuard)>;

impl Pushers {
    pub async fn run(self, closing: CancellationToken) {
        let pushers = Arc::new(self);
        let id = rand::random();
        let tasks = TaskTracker::new();
        let mut running = Running::new();
        let supervise = async {
            loop {
                // While the database is away, the pushers carry on as they are.
                if let Ok(own) = pushers.own_subscriptions(id).await {
                    pushers.reconcile(own, &mut running, &tasks);
                }
                _ = tokio::time::timeout(CHECK_EVERY, pushers.gateway.subscribed.notified()).await;
            }
        };
        closing.run_until_cancelled(supervise).await;
        drop(running);
        tasks.close();
        _ = tokio::time::timeout(DRAIN, async {
            tokio::join!(pushers.store.retire_gateway(id), tasks.wait())
        })
        .await;
    }

    async fn own_subscriptions(&self, id: i64) -> store::Result<Vec<Pushed>> {
        let mut pushed = self.store.push_subscriptions().await?;
        pushed.retain(|each| self.gateway.config.topics.contains_key(&each.address.topic));
        if !pushed.is_empty() {
            let others = self.store.other_gateways(id).await?;
            let claim = |gateway: i64, each: &Pushed| {
                SipHasher13::new_with_keys(gateway as u64, 0).hash(&each.id.to_be_bytes())
            };
            pushed.retain(|each| others.iter().all(|other| claim(*other, each) <= claim(id, each)));
        }
        Ok(pushed)
    }

    fn reconcile(self: &Arc<Self>, own: Vec<Pushed>, running: &mut Running, tasks: &TaskTracker) {
        let mut before = std::mem::take(running);
        for pushed in own.into_iter().filter(|pushed| self.gateway.may_push(&pushed.address)) {
            let id = pushed.id;
            if let Some(unchanged) = before.remove(&id).filter(|(settings, _)| **settings == pushed.settings)
            {
                running.insert(id, unchanged);
            } else if let Some(pusher) = Pusher::new(self.clone(), pushed, tasks.clone()) {
                let stop = CancellationToken::new();
                running.insert(id, (pusher.settings.clone(), stop.clone().drop_guard()));
                tasks.spawn(pusher.run(stop));
            }
        }
    }
}
