//! The sweep, which one gateway runs per interval. For each topic it raises the floor, has every
//! subscription dead-letter what is unsettled below it or past its time to live, and only then drops.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Broker, Error, Result, subscription::Request};
use crate::{
    config::TopicSettings,
    model::{Name, Position, subscription::Address},
};

/// So a message stays at most an eighth longer than its topic's retention.
const SEGMENTS_PER_RETENTION: f64 = 8.0;

pub async fn run(broker: Arc<Broker>, topics: BTreeMap<Name, TopicSettings>, interval_seconds: u32) {
    loop {
        tokio::time::sleep(Duration::from_secs(interval_seconds.into()) / 4).await;
        if !broker.store.claim_duty("sweep", interval_seconds).await.unwrap_or(false) {
            continue;
        }
        for (name, settings) in &topics {
            if let Err(error) = sweep_topic(&broker, name, settings).await {
                tracing::warn!(topic = %name, %error, "the sweep stopped early and will go on next time");
            }
        }
        if let Err(error) = broker.store.collect_garbage(interval_seconds).await {
            tracing::warn!(%error, "clearing unused rows stopped early and will go on next time");
        }
    }
}

async fn sweep_topic(broker: &Arc<Broker>, name: &Name, settings: &TopicSettings) -> Result<()> {
    let (store, topic) = (&broker.store, broker.logs[name].topic);
    let retention = settings.retention_seconds.get();
    store.rotate_segment(topic, f64::from(retention) / SEGMENTS_PER_RETENTION).await?;
    let dead_letters = store.expire_dead_letters(topic, settings.dead_letter_retention_seconds.get()).await?;
    if dead_letters > 0 {
        tracing::warn!(topic = %name, dead_letters, "removed dead letters that were past their retention");
    }

    let floor = store.raise_floor(topic, retention).await?;
    let mut outcome = Ok(());
    for address in broker.addresses(None).await?.iter().filter(|address| address.topic == *name) {
        outcome = outcome.and(sweep_subscription(broker, address, floor).await);
    }
    outcome?;
    let messages = store.drop_segments(topic, floor).await?;
    if messages > 0 {
        tracing::info!(topic = %name, messages, "removed messages that were past their retention");
    }
    Ok(())
}

async fn sweep_subscription(broker: &Arc<Broker>, address: &Address, floor: Position) -> Result<()> {
    // Fixing the time lets a sweep end even while messages keep expiring.
    let as_of = broker.now();
    loop {
        match broker.manage(address, Request::Sweep { floor, as_of }).await {
            Ok(report) if !report.finished => {}
            Ok(_) | Err(Error::NoSubscription) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}
