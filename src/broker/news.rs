//! What this gateway has committed since it last told the others.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::{
    model::{Incarnation, Position, SubscriptionId, TopicId},
    store::Topic,
};

/// Keeps a payload under PostgreSQL's 8,000 bytes.
const MAX_ANNOUNCED: usize = 100;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct News {
    pub gateway: u32,
    /// It has just begun to listen, and asks the others to make themselves known.
    pub hello: bool,
    pub heads: BTreeMap<TopicId, (Incarnation, Position)>,
    pub journals: BTreeSet<SubscriptionId>,
    /// Too much changed to list.
    pub poll: bool,
}

#[derive(Default)]
pub struct Announcer {
    pub news: Mutex<News>,
    pub heads_moved: Notify,
    pub journals_moved: Notify,
    /// This gateway has scheduled a message.
    pub scheduled: Notify,
}

impl Announcer {
    pub fn head_moved(&self, topic: Topic, head: Position) {
        self.add(|news| _ = news.heads.insert(topic.id, (topic.incarnation, head)));
        self.heads_moved.notify_one();
    }

    pub fn journal_moved(&self, subscription: SubscriptionId) {
        self.add(|news| _ = news.journals.insert(subscription));
        self.journals_moved.notify_one();
    }

    fn add(&self, change: impl FnOnce(&mut News)) {
        let mut news = self.news.lock();
        if news.heads.len() + news.journals.len() < MAX_ANNOUNCED {
            change(&mut news);
        } else {
            news.poll = true;
        }
    }
}
