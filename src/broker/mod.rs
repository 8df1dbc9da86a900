//! Stores messages and hands them out. The broker knows nothing of roles, schemas or HTTP.
//!
//! PostgreSQL is the only source of truth. Everything held here is a cache that any gateway can
//! rebuild, and database work runs in tasks that a departing caller cannot cancel.

mod budget;
mod clock;
mod dead_letters;
mod group;
mod journal_writer;
mod log;
mod mail;
mod registry;
mod retention;
mod search;
mod signals;
mod state;
mod subscription;
mod token;

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{sync::oneshot, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

pub use self::{
    budget::{Budget, Reservation},
    log::{Outgoing, Publication, Published},
    mail::Mailer,
    search::Whereabouts,
    state::{Refusal, Settled, Settlement},
    subscription::{Delivery, Handover, Receive},
    token::Token,
};
use self::{
    clock::Clock,
    journal_writer::JournalWriter,
    log::Log,
    registry::Registry,
    signals::Announcer,
    subscription::{Command, Report, Request},
    token::Sealer,
};
use crate::{
    config::Config,
    model::{
        Limits, Name, Timestamp,
        push::Health,
        subscription::{Address, Patch, Settings, Start},
    },
    store::{self, Store},
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("there is no such subscription")]
    NoSubscription,
    #[error(transparent)]
    Token(Refusal),
    #[error("{0}")]
    Settings(String),
    #[error(
        "This subscription is pushed, so it cannot be received from; subscribe with \"push\": null to pull."
    )]
    Pushed,
    #[error("the gateway is stopping")]
    Stopped,
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Broker {
    store: Arc<Store>,
    logs: HashMap<Name, Arc<Log>>,
    subscriptions: Registry,
    journal_writer: JournalWriter,
    announcer: Arc<Announcer>,
    sealer: Sealer,
    clock: Clock,
    limits: Limits,
    closing: CancellationToken,
}

/// A subscription as its owner sees it.
#[derive(Clone)]
pub struct Status {
    pub address: Address,
    pub settings: Arc<Settings>,
    pub created_at: Timestamp,
    /// Messages waiting to be received, which a filter may yet pass over.
    pub backlog: u64,
    pub backlog_is_upper_bound: bool,
    pub locked: u64,
    pub dead_letters: u64,
    pub oldest_age: Option<Duration>,
    pub push_health: Option<Health>,
    /// The call that this answers changed the subscription.
    pub was_changed: bool,
}

impl Broker {
    /// Opens the configured topics and adds the background duties to `tasks`.
    /// Once `closing` is cancelled, receives stop waiting.
    pub async fn start(
        store: Arc<Store>,
        config: &Config,
        mailer: Option<Mailer>,
        closing: CancellationToken,
        tasks: &mut JoinSet<()>,
    ) -> store::Result<Arc<Self>> {
        let announcer = Arc::new(Announcer::default());
        let mut logs = HashMap::new();
        for name in config.topics.keys() {
            let log = Log::open(store.clone(), name, config, announcer.clone(), tasks).await?;
            logs.insert(name.clone(), log);
        }
        let broker = Arc::new(Self {
            sealer: Sealer::new(&store.secret("message_tokens", &rand::random::<[u8; 16]>()).await?)?,
            clock: Clock::new(store.pulse(&[], &[]).await?.now),
            journal_writer: JournalWriter::start(store.clone(), tasks),
            subscriptions: Registry::default(),
            limits: config.limits,
            store,
            logs,
            announcer,
            closing,
        });
        signals::start(&broker, tasks);
        tasks.spawn(retention::run(broker.clone(), config.topics.clone(), config.sweep_seconds.get()));
        if let Some(mailer) = mailer {
            tasks.spawn(mailer.run(broker.store.clone()));
        }
        Ok(broker)
    }

    /// The database's time.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub async fn check_ready(&self) -> Result<()> {
        if self.closing.is_cancelled() {
            return Err(Error::Stopped);
        }
        Ok(self.store.check_writable().await?)
    }

    pub async fn claim_homes(&self, topic: &Name, types: &[&str]) -> Result<()> {
        Ok(self.store.claim_homes(self.logs[topic].topic, types).await?)
    }

    pub async fn publish(&self, topic: &Name, publication: Publication) -> Result<Published> {
        self.logs[topic].publish(publication).await
    }

    /// Waits for messages, and returns none once `receive.wait` has passed.
    pub async fn receive(self: &Arc<Self>, address: &Address, receive: Receive) -> Result<Handover> {
        let deadline = Instant::now() + receive.wait;
        self.ask(address, |reply| Command::Receive { receive, deadline, reply }).await
    }

    /// One outcome for each token, in order. `None` stands for text that is no token.
    pub async fn settle(
        self: &Arc<Self>,
        address: &Address,
        tokens: Vec<Option<Token>>,
        how: Settlement,
    ) -> Result<Vec<std::result::Result<Settled, Refusal>>> {
        self.ask(address, |reply| Command::Settle { tokens, how, reply }).await
    }

    pub async fn subscribe(
        self: &Arc<Self>,
        address: &Address,
        patch: Patch,
        defaults: Settings,
    ) -> Result<Status> {
        let report =
            self.manage(address, Request::Subscribe { patch, defaults: Some(defaults.into()) }).await?;
        self.status(address, report).await
    }

    /// Changes a subscription without creating it.
    pub async fn amend(self: &Arc<Self>, address: &Address, patch: Patch) -> Result<Status> {
        let report = self.manage(address, Request::Subscribe { patch, defaults: None }).await?;
        self.status(address, report).await
    }

    /// Returns whether there was a subscription.
    pub async fn unsubscribe(self: &Arc<Self>, address: &Address) -> Result<bool> {
        match self.manage(address, Request::Unsubscribe).await {
            Err(Error::NoSubscription) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub async fn seek(self: &Arc<Self>, address: &Address, to: Start) -> Result<Status> {
        let report = self.manage(address, Request::Seek(to)).await?;
        self.status(address, report).await
    }

    pub async fn inspect(self: &Arc<Self>, address: &Address) -> Result<Status> {
        let report = self.manage(address, Request::Inspect).await?;
        self.status(address, report).await
    }

    /// The addresses that have a subscriber: one system's, or everyone's.
    pub async fn addresses(&self, system: Option<&str>) -> Result<Vec<Address>> {
        let mut addresses = self.store.subscriptions(system).await?;
        addresses.retain(|address| self.logs.contains_key(&address.topic));
        Ok(addresses)
    }

    async fn status(&self, address: &Address, report: Report) -> Result<Status> {
        let settings = report.settings.ok_or(Error::NoSubscription)?;
        let topic = self.logs[&address.topic].topic;
        let (unread, oldest_unread) =
            self.store.unread(topic, address.message_type.as_deref(), report.cursor).await?;
        let (dead_letters, redriven) =
            self.store.count_dead_letters(report.id, report.redriven_cursor).await?;
        Ok(Status {
            address: address.clone(),
            push_health: if settings.push.is_some() {
                Some(self.store.push_health(report.id).await?)
            } else {
                None
            },
            settings,
            created_at: report.created_at,
            was_changed: report.was_changed,
            backlog: unread + redriven + (report.held - report.locked) as u64,
            backlog_is_upper_bound: report.filtered,
            locked: report.locked as u64,
            dead_letters,
            oldest_age: report
                .oldest_held
                .into_iter()
                .chain(oldest_unread)
                .min()
                .map(|oldest| self.now().since(oldest)),
        })
    }

    async fn manage(self: &Arc<Self>, address: &Address, request: Request) -> Result<Report> {
        self.ask(address, |reply| Command::Manage { request: Box::new(request), reply }).await
    }

    async fn ask<T>(
        self: &Arc<Self>,
        address: &Address,
        command: impl FnOnce(oneshot::Sender<Result<T>>) -> Command,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.subscriptions.send(self, address, command(reply));
        answer.await.unwrap_or(Err(Error::Stopped))
    }
}
