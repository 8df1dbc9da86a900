//! The use cases. Every entrance comes through here, the one place where roles and contracts are enforced.

mod access;
mod caller;
mod credentials;
mod dead_letters;
mod declared;
mod error;
mod events;
mod intake;
mod keys;
mod observe;
mod publish;
mod push;
mod receive;
mod records;
mod reload;
mod sessions;
mod settings;
mod subscriptions;
mod system_events;
mod trace;

use std::sync::Arc;

use arc_swap::ArcSwap;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
};

pub use self::{
    access::{Stream, Target},
    caller::Caller,
    credentials::Credentials,
    error::{Code, Error, Result},
    events::EventRules,
    intake::PublishOptions,
    publish::Shape,
    receive::{ReceiveOptions, Received},
    reload::Files,
    sessions::{SESSION_SECONDS, SIGN_IN_SECONDS},
    trace::{Found, Trace},
};
use self::{keys::KeyKeeper, observe::Observer};
use crate::{
    auth::{Authenticator, Rbac, Seals},
    broker::{Broker, Budget},
    config::{Config, FileError},
    contracts::Contracts,
    model::{Name, Timestamp},
    store::Store,
    telemetry::{Metrics, Traces},
};
pub use crate::{
    broker::{Delivery, Reservation, Settled, Settlement, Status, Whereabouts},
    store::RefusedPublish,
};

pub struct Gateway {
    pub config: Config,
    pub metrics: Metrics,
    pub traces: Option<Traces>,
    observer: Observer,
    refused: mpsc::Sender<RefusedPublish>,
    seals: Seals,
    broker: Arc<Broker>,
    store: Arc<Store>,
    authenticator: Authenticator,
    contracts: ArcSwap<Contracts>,
    rbac: ArcSwap<Rbac>,
    rbac_changed: watch::Sender<()>,
    /// Tells the pusher that a subscription has changed here.
    pub subscribed: Notify,
    /// The edits that were refused and have not been mended.
    broken_files: Mutex<Vec<FileError>>,
    memory: Arc<Budget>,
    parking: Arc<Budget>,
    rate: Option<DefaultKeyedRateLimiter<Name>>,
}

impl Gateway {
    /// Checks the settings against the database, creates the declared subscriptions, and adds its
    /// background work to `tasks`.
    pub async fn start(
        config: Config,
        files: Files,
        authenticator: Authenticator,
        broker: Arc<Broker>,
        store: &Arc<Store>,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Arc<Self>> {
        let (refused, refusals) = mpsc::channel(records::WAITING_REFUSALS);
        let gateway = Arc::new(Self {
            metrics: Metrics::new(),
            traces: Traces::from_environment()?,
            observer: Observer::default(),
            refused,
            seals: Seals::new(&store.secret("sessions", &rand::random::<[u8; 32]>()).await?),
            broker,
            store: store.clone(),
            subscribed: Notify::new(),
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
        tasks.spawn(system_events::run(gateway.clone(), store.clone()));
        tasks.spawn(records::write_refusals(store.clone(), refusals));
        tasks.spawn(observe::keep_sampling(gateway.clone()));
        Ok(gateway)
    }

    /// The database's time.
    pub fn now(&self) -> Timestamp {
        self.broker.now()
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
