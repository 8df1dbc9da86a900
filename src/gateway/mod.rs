//! The use cases. Every entrance comes through here, the one place where roles and contracts are enforced.

mod access;
mod dead_letters;
mod envelope;
mod error;
mod keys;
mod publish;
mod receive;
mod reload;
mod subscriptions;

use std::sync::Arc;

use arc_swap::ArcSwap;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::{sync::watch, task::JoinSet};

use self::keys::KeyKeeper;
pub use self::{
    access::{Caller, Target},
    envelope::PublishOptions,
    error::{Code, Error, Result},
    publish::Shape,
    receive::{ReceiveOptions, Received},
    reload::Files,
};
pub use crate::broker::{Delivery, Reservation, Settled, Settlement, Status};
use crate::{
    auth::{Authenticator, Rbac},
    broker::{Broker, Budget},
    config::{Config, FileError},
    contracts::Contracts,
    model::Name,
    store::Store,
};

pub struct Gateway {
    pub config: Config,
    broker: Arc<Broker>,
    authenticator: Authenticator,
    contracts: ArcSwap<Contracts>,
    rbac: ArcSwap<Rbac>,
    rbac_changed: watch::Sender<()>,
    /// The edits that were refused and have not been mended.
    broken_files: Mutex<Vec<FileError>>,
    memory: Arc<Budget>,
    parking: Arc<Budget>,
    rate: Option<DefaultKeyedRateLimiter<Name>>,
}

impl Gateway {
    /// Checks the settings against the database, creates the declared subscriptions, and adds the
    /// reloading of files and keys to `tasks`.
    pub async fn start(
        config: Config,
        files: Files,
        authenticator: Authenticator,
        broker: Arc<Broker>,
        store: &Arc<Store>,
        tasks: &mut JoinSet<()>,
    ) -> std::result::Result<Arc<Self>, FileError> {
        let gateway = Arc::new(Self {
            broker,
            authenticator,
            contracts: ArcSwap::from_pointee(files.contracts),
            rbac: ArcSwap::from_pointee(files.rbac),
            rbac_changed: watch::Sender::new(()),
            broken_files: Mutex::default(),
            memory: Budget::new(config.limits.pending_bytes),
            parking: Budget::new(config.limits.parked_receives),
            rate: config.limits.requests_per_second.map(|rate| RateLimiter::keyed(Quota::per_second(rate))),
            config,
        });
        let blame = |problem: String| FileError::new(&gateway.config.file, problem);
        gateway.claim_homes(&gateway.contracts()).await.map_err(blame)?;
        gateway.declare_subscriptions().await.map_err(blame)?;
        let keepers = gateway
            .authenticator
            .issuers
            .iter()
            .map(|issuer| KeyKeeper::start(issuer.clone(), store.clone()));
        for keeper in futures_util::future::join_all(keepers).await {
            tasks.spawn(keeper.run());
        }
        tasks.spawn(reload::run(gateway.clone(), files.sources));
        Ok(gateway)
    }

    pub fn contracts(&self) -> Arc<Contracts> {
        self.contracts.load_full()
    }

    pub fn rbac(&self) -> Arc<Rbac> {
        self.rbac.load_full()
    }

    pub fn broken_files(&self) -> Vec<FileError> {
        self.broken_files.lock().clone()
    }

    /// Succeeds only while publishing would work.
    pub async fn check_ready(&self) -> Result<()> {
        Ok(self.broker.check_ready().await?)
    }

    async fn claim_homes(&self, contracts: &Contracts) -> std::result::Result<(), String> {
        for topic in self.config.topics.keys() {
            let types: Vec<&str> =
                contracts.types().filter(|each| each.topic == *topic).map(|each| &*each.name).collect();
            self.broker.claim_homes(topic, &types).await.map_err(|error| format!("topics: {error}"))?;
        }
        Ok(())
    }
}
