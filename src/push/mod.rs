//! Push delivery: one more consumer of the subscription state machine.
//!
//! Two gateways may push one subscription for a moment; the journal's locks make that harmless.

mod authorization;
mod azure;
mod bearer;
mod export;
mod handshake;
mod pace;
mod pusher;
mod records;
mod request;
mod sender;
mod standing;

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use self::pusher::Pusher;
pub use self::{pusher::Pushers, sender::Sender};
use crate::{
    duties::Placement,
    model::{Incarnation, SubscriptionId, subscription::Settings},
    store::Pushed,
};

/// A send that takes longer at shutdown is repeated once its lock ends.
const DRAIN: Duration = Duration::from_secs(5);

type Running = HashMap<(Incarnation, SubscriptionId), (Arc<Settings>, DropGuard)>;

impl Pushers {
    pub async fn run(self, placement: Placement, closing: CancellationToken) {
        let (pushers, tasks, mut running) = (Arc::new(self), TaskTracker::new(), Running::new());
        closing
            .run_until_cancelled(
                placement.run(|incarnation, own| pushers.reconcile(incarnation, own, &mut running, &tasks)),
            )
            .await;
        drop(running);
        tasks.close();
        _ = tokio::time::timeout(DRAIN, async { tokio::join!(placement.retire(), tasks.wait()) }).await;
    }

    fn reconcile(
        self: &Arc<Self>,
        incarnation: Incarnation,
        own: Vec<Pushed>,
        running: &mut Running,
        tasks: &TaskTracker,
    ) {
        let mut before = std::mem::take(running);
        for Pushed { id, address, settings } in own {
            let Some(settings) = settings else { continue };
            let key = (incarnation, id);
            if let Some(unchanged) = before.remove(&key).filter(|(known, _)| **known == settings) {
                running.insert(key, unchanged);
            } else if let Some(pusher) = Pusher::new(self.clone(), id, address, settings, tasks.clone()) {
                let stop = CancellationToken::new();
                running.insert(key, (pusher.settings.clone(), stop.clone().drop_guard()));
                tasks.spawn(pusher.run(stop));
            }
        }
    }
}
