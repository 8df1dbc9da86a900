//! Moving scheduled messages into their logs, as publications like any other.

use std::time::Duration;

use super::{
    commit::{Outgoing, Publication},
    error::Result,
    front::Broker,
    log::Log,
};
use crate::model::{Name, OWN_SYSTEM};

const DUE_BYTES: usize = 1024 * 1024;

impl Broker {
    /// Moves some of what is due in each topic, and returns how long it is until more is.
    pub async fn move_due(&self) -> Result<Option<Duration>> {
        let (next_due, opened) = (self.shared.store.next_due().await?, self.shared.topics.opened());
        let (mut wait, mut outcome) = (None::<Duration>, Ok(()));
        for (topic, at) in next_due {
            let Some((name, log)) = opened.logs.iter().find(|(_, log)| log.topic.id == topic) else {
                continue;
            };
            let left = at.since(self.now());
            if left.is_zero() {
                outcome = outcome.and(self.move_from(name, log).await);
            }
            wait = Some(wait.map_or(left, |wait| wait.min(left)));
        }
        outcome.map(|()| wait)
    }

    /// Returns when this gateway has scheduled a message.
    pub async fn scheduled(&self) {
        self.announcer.scheduled.notified().await;
    }

    /// Returns how many of the publisher's messages had this id.
    pub async fn cancel(&self, topic: &Name, message_type: &str, publisher: &str, id: &str) -> Result<u64> {
        self.on_topic(topic, |opened| {
            self.shared.store.cancel_scheduled((opened, topic), message_type, publisher, id)
        })
        .await
    }

    async fn move_from(&self, topic: &Name, log: &Log) -> Result<()> {
        let (mut messages, mut due) = (Outgoing::default(), Vec::new());
        for (row, message_type, run) in self.shared.store.due_runs(log.topic, DUE_BYTES).await? {
            messages.push_run(message_type, run);
            due.push(row);
        }
        let publisher = Name::trusted(OWN_SYSTEM);
        self.publish(Publication { topic: topic.clone(), publisher, messages, key: None, due, _memory: None })
            .await
            .map(drop)
    }
}
