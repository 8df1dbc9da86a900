//! Publishes the outbox of system events, through the same checks as any other message.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{Gateway, PublishOptions, Result, Shape, publish::Publishing};
use crate::{
    model::{Name, OWN_SYSTEM},
    store::{Store, SystemEvent},
};

const CHECK_EVERY: Duration = Duration::from_millis(500);

pub async fn run(gateway: Arc<Gateway>, store: Arc<Store>) {
    loop {
        let events = store.outbox().await.unwrap_or_default();
        let outcomes =
            futures_util::future::join_all(events.iter().map(|event| publish(&gateway, event))).await;
        let published: Vec<_> = events
            .iter()
            .zip(outcomes)
            .filter(|(_, outcome)| outcome.is_ok())
            .map(|(event, _)| event.row)
            .collect();
        // What is not cleared is published again, and dropped then as a duplicate.
        if published.is_empty() || store.clear_outbox(&published).await.is_err() {
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}

async fn publish(gateway: &Arc<Gateway>, event: &SystemEvent) -> Result<String> {
    let publisher = Name::trusted(OWN_SYSTEM);
    let message_type = gateway
        .contracts()
        .get(&event.message_type)
        .cloned()
        .ok_or_else(|| super::Error::invalid("a newer gateway's event"))?;
    let metadata =
        json!({ "id": event.id, "type": event.message_type, "time": event.at, "source": publisher });
    let body = json!({ "metadata": metadata, "data": event.data }).to_string();
    let memory = gateway.memory.reserve_nothing(&publisher);
    gateway
        .publish(
            Publishing::typed(publisher, message_type, Shape::Single),
            body.into(),
            memory,
            PublishOptions::default(),
        )
        .await
}
