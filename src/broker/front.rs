//! Starting the broker's parts, and the calls that publish and consume.

use std::sync::Arc;

use tokio::{sync::watch, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    clock::Clock,
    commit::{Agenda, Committer, Publication, Published},
    error::{Error, Result},
    log::{Cache, Log},
    news::Announcer,
    reading::{Reading, TRUSTED_FOR},
    signals,
    subscription::{Call, Handover, Outcomes, Registry, Report, Request, Shared},
    topics::{Opened, Topics},
};
use crate::{
    config::Config,
    fair::{Shares, Workers},
    model::{Incarnation, Name, Timestamp, subscription::Address},
    store::{self, Store, Topic},
};

const LOADS_PER_SYSTEM: usize = 3;
const LOADS: usize = 24;

pub struct Broker {
    pub(super) shared: Arc<Shared>,
    pub(super) announcer: Arc<Announcer>,
    subscriptions: Arc<Registry>,
}

impl Broker {
    /// Opens the configured topics and adds the tasks that keep it going. Once `closing` is cancelled, receives stop waiting.
    pub async fn start(
        store: Arc<Store>,
        config: &Config,
        workers: Arc<Workers>,
        closing: CancellationToken,
        tasks: &mut JoinSet<()>,
    ) -> store::Result<Arc<Self>> {
        let cache = Arc::new(Cache::new(config.limits.cache_bytes));
        let topics = Topics::open(store.clone(), cache.clone(), config).await?;
        let asked = Instant::now();
        let (clock, round_trip) = (Arc::new(Clock::new(store.now().await?)), asked.elapsed());
        let (agenda, announcer) = (Arc::<Agenda>::default(), Arc::<Announcer>::default());
        tasks.spawn(
            Committer::new(
                &store,
                config,
                agenda.clone(),
                topics.clone(),
                announcer.clone(),
                clock.clone(),
                round_trip,
            )
            .run(),
        );
        tasks.spawn(topics.clone().keep_open());
        let loads = Shares::new(LOADS_PER_SYSTEM, LOADS);
        let shared = Arc::new(Shared {
            store,
            topics,
            agenda,
            clock,
            cache,
            loads,
            workers,
            limits: config.limits,
            closing,
        });
        let subscriptions = Arc::new(Registry::new(shared.clone()));
        tasks.spawn(subscriptions.clone().keep_tidy());
        signals::start(shared.clone(), subscriptions.clone(), announcer.clone(), tasks);
        Ok(Arc::new(Self { shared, announcer, subscriptions }))
    }

    /// The database's time.
    pub fn now(&self) -> Timestamp {
        self.shared.clock.now()
    }

    pub async fn check_ready(&self) -> Result<()> {
        if self.shared.closing.is_cancelled() {
            return Err(Error::Stopped);
        }
        self.on_current(|incarnation| self.shared.store.check_writable(incarnation)).await
    }

    /// Opens the database anew if it has been replaced.
    pub async fn check_current(&self) -> Result<()> {
        self.on_current(|incarnation| self.shared.store.check_current(incarnation)).await
    }

    pub fn incarnation(&self) -> Incarnation {
        self.shared.topics.opened().incarnation
    }

    /// For a read that is about to begin.
    pub fn reading(&self) -> Reading {
        Reading { incarnation: self.incarnation(), began_at: Instant::now() }
    }

    /// Fails if what was read may have been erased since, as when this gateway was frozen in between.
    pub async fn confirm(&self, Reading { incarnation, began_at }: Reading) -> Result<()> {
        if began_at.elapsed() > TRUSTED_FOR {
            let checked = Box::pin(self.shared.store.check_current(incarnation)).await;
            Box::pin(self.shared.topics.check(incarnation, checked)).await?;
        }
        Ok(())
    }

    /// Changes when the database has been replaced.
    pub fn reopenings(&self) -> watch::Receiver<Arc<Opened>> {
        self.shared.topics.watch()
    }

    /// Every topic in the database, whether or not the settings still have it.
    pub fn stored_topics(&self) -> Vec<Name> {
        self.shared.topics.opened().logs.keys().cloned().collect()
    }

    /// Its name, and whether it is open.
    pub fn stored_topic(&self, name: &str) -> Option<(Name, bool)> {
        self.shared.topics.opened().logs.get_key_value(name).map(|(name, log)| (name.clone(), log.is_open))
    }

    pub async fn publish(&self, publication: Publication) -> Result<Published> {
        self.shared.agenda.publish(publication).await
    }

    /// Settles, and then waits for messages until the call's deadline.
    pub async fn call(&self, address: &Address, call: Call) -> Result<(Outcomes, Handover)> {
        self.subscriptions.get(address).call(call).await
    }

    /// Runs once more if the database turns out to have been replaced.
    pub(super) async fn on_current<T, Work: Future<Output = store::Result<T>>>(
        &self,
        work: impl Fn(Incarnation) -> Work,
    ) -> Result<T> {
        let incarnation = self.incarnation();
        match self.shared.topics.check(incarnation, work(incarnation).await).await {
            Err(store::Error::Replaced) => Ok(work(self.incarnation()).await?),
            outcome => Ok(outcome?),
        }
    }

    /// The same for a statement on one topic.
    pub(super) async fn on_topic<T, Work: Future<Output = store::Result<T>>>(
        &self,
        name: &Name,
        work: impl Fn(Topic) -> Work,
    ) -> Result<T> {
        let topic = self.log(name)?.topic;
        match self.shared.topics.check(topic.incarnation, work(topic).await).await {
            Err(store::Error::Replaced) => Ok(work(self.log(name)?.topic).await?),
            outcome => Ok(outcome?),
        }
    }

    pub(super) fn log(&self, topic: &Name) -> Result<Arc<Log>> {
        self.shared.topics.log(topic).ok_or(Error::NoSubscription)
    }

    /// What the request names was read in `log`'s incarnation.
    pub(super) async fn ask(&self, log: &Log, address: &Address, request: Request) -> Result<Report> {
        self.subscriptions.get(address).ask(log.topic.incarnation, request).await
    }
}
