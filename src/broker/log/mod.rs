//! One topic's log: its writer, its cache of recent runs, and the wake-up of those who wait for it.

mod cache;
mod pager;
mod writer;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};

use self::{
    cache::Cache,
    writer::{Waiting, Writer},
};
pub use self::{
    pager::Pager,
    writer::{Outgoing, Publication, Published},
};
use super::{Error, Result, signals::Announcer};
use crate::{
    config::Config,
    model::{Name, Position, Run, Stored},
    store::{self, Head, Page, Server, Store, TopicId},
};

const PAGE_BYTES: usize = 1024 * 1024;
/// This close to the head, one read of all types serves every subscription that is following.
const NEAR_HEAD: Position = 8192;

pub struct Log {
    pub topic: TopicId,
    store: Arc<Store>,
    cache: Mutex<Cache>,
    filling: tokio::sync::Mutex<()>,
    /// Bounded by the budget of pending bytes, which each publication has a share of.
    queue: mpsc::UnboundedSender<Waiting>,
    wakers: Mutex<HashMap<Name, watch::Sender<()>>>,
    any_type: watch::Sender<()>,
}

impl Log {
    pub async fn open(
        store: Arc<Store>,
        name: &Name,
        config: &Config,
        announcer: Arc<Announcer>,
        tasks: &mut JoinSet<()>,
    ) -> store::Result<Arc<Self>> {
        let topic = store.use_topic(name, config.topics[name].is_open()).await?;
        // The system topic needs next to nothing, so it does not count.
        let cache =
            Cache::new(store.head(topic).await?, config.limits.cache_bytes / (config.topics.len() - 1));
        let (queue, waiting) = mpsc::unbounded_channel();
        let log = Arc::new(Self {
            topic,
            store,
            cache: cache.into(),
            filling: ().into(),
            queue,
            wakers: Mutex::default(),
            any_type: watch::Sender::default(),
        });
        tasks.spawn(Writer::new(log.clone(), announcer, config.deduplication_seconds.get()).run(waiting));
        Ok(log)
    }

    pub async fn publish(&self, publication: Publication) -> Result<Published> {
        let (reply, answer) = oneshot::channel();
        self.queue.send(Waiting { publication, reply }).map_err(|_| Error::Stopped)?;
        answer.await.unwrap_or(Err(Error::Stopped))
    }

    /// Changes whenever there may be new messages of this type, or of any.
    pub fn watch(&self, message_type: Option<&Name>) -> watch::Receiver<()> {
        message_type.map_or_else(
            || self.any_type.subscribe(),
            |name| self.wakers.lock().entry(name.clone()).or_default().subscribe(),
        )
    }

    /// Learns of a head that another gateway may have moved.
    pub fn observe(&self, head: Head) {
        self.absorb(head, &[]);
    }

    pub async fn refresh(&self) -> store::Result<Head> {
        let head = self.store.head(self.topic).await?;
        self.observe(head);
        Ok(head)
    }

    /// The next runs of a type above `after`. The page ends at `after` if nothing newer is known.
    async fn read(&self, server: Server, message_type: Option<&str>, after: Position) -> store::Result<Page> {
        let cached = || self.cache.lock().read(server, message_type, after, PAGE_BYTES);
        if let Some(page) = cached() {
            return Ok(page);
        }
        let mut after = after;
        if self.cache.lock().head().position - after <= NEAR_HEAD {
            let _filling = self.filling.lock().await;
            if let Some(page) = cached() {
                return Ok(page);
            }
            let (mut page, head) = self.read_stored(server, None, after).await?;
            self.absorb(head, &page.runs);
            page.runs.retain(|run| run.is_of(message_type));
            if !page.runs.is_empty() || page.end >= head.position {
                return Ok(page);
            }
            after = page.end;
        }
        // A deep backlog is read past the cache, which it would only flush.
        let (page, head) = self.read_stored(server, message_type, after).await?;
        self.observe(head);
        Ok(page)
    }

    /// A message that a subscription holds. If the log lacks it, the subscription's state is stale.
    pub async fn message(
        &self,
        server: Server,
        message_type: Option<&str>,
        position: Position,
    ) -> store::Result<Stored> {
        if let Some(message) = self.cache.lock().message(server, position) {
            return Ok(message);
        }
        let (page, head) = self.read_stored(server, message_type, position - 1).await?;
        self.absorb(head, &page.runs);
        page.runs.first().and_then(|run| run.get(position)).ok_or(store::Error::Stale)
    }

    /// Whether this position exists, but only the database has it.
    fn is_uncached(&self, server: Server, position: Position) -> bool {
        let cache = self.cache.lock();
        position <= cache.head().position && cache.message(server, position).is_none()
    }

    async fn read_stored(
        &self,
        server: Server,
        only_type: Option<&str>,
        after: Position,
    ) -> store::Result<(Page, Head)> {
        let (page, head) = self.store.read_log(self.topic, only_type, after, PAGE_BYTES).await?;
        if head.server != server {
            self.observe(head);
            return Err(store::Error::Stale);
        }
        Ok((page, head))
    }

    /// Caches `runs`, and wakes the types that may have gained messages.
    fn absorb(&self, head: Head, runs: &[Arc<Run>]) {
        let before = self.cache.lock().absorb(head, runs);
        let new_runs = runs.iter().filter(|run| run.first > before.position);
        let explained = new_runs.clone().map(|run| run.messages.len() as Position).sum::<Position>();
        if before.server != head.server || before.position < head.position {
            self.any_type.send_replace(());
        }
        if before.server != head.server || before.position + explained < head.position {
            for waker in self.wakers.lock().values() {
                waker.send_replace(());
            }
        } else if explained > 0 {
            let wakers = self.wakers.lock();
            for waker in new_runs.filter_map(|run| wakers.get(&run.message_type)) {
                waker.send_replace(());
            }
        }
    }
}
