use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    adoption::Adoption,
    catalog::Catalog,
    consume::Consumer,
    entrance::Entrance,
    erase::Eraser,
    error::{Code, Error, Result},
    exit::Exit,
    files::Files,
    grants::Grants,
    inspect::Inspector,
    manage::Manager,
    outbox::{self, Outboxes},
    publish::Publisher,
};
use crate::{
    auth::Authenticator,
    broker::Broker,
    config::Config,
    fair::{Budget, Shares, Workers},
    model::Timestamp,
    store::Store,
    telemetry::{Metrics, Traces},
};

/// The use cases, grouped by what they are for. No part knows of another, apart from the catalog and the exit.
pub struct Gateway {
    pub config: Arc<Config>,
    pub catalog: Arc<Catalog>,
    pub adoption: Arc<Adoption>,
    pub entrance: Entrance,
    pub publisher: Arc<Publisher>,
    pub outboxes: Arc<Outboxes>,
    pub consumer: Consumer,
    pub exit: Arc<Exit>,
    pub manager: Arc<Manager>,
    pub grants: Arc<Grants>,
    pub eraser: Arc<Eraser>,
    pub inspector: Arc<Inspector>,
    /// For bodies on their way in or out.
    pub memory: Arc<Budget>,
    pub workers: Arc<Workers>,
    pub metrics: Arc<Metrics>,
    pub traces: Option<Arc<Traces>>,
    /// The gateway still serves, but is about to stop.
    pub draining: CancellationToken,
    broker: Arc<Broker>,
}

impl Gateway {
    pub fn new(
        config: Arc<Config>,
        files: Files,
        authenticator: Authenticator,
        broker: Arc<Broker>,
        store: Arc<Store>,
        workers: Arc<Workers>,
        draining: CancellationToken,
    ) -> anyhow::Result<Self> {
        let catalog = Arc::new(Catalog::new(
            config.clone(),
            files.folder.contracts.clone(),
            files.rbac,
            broker.clone(),
        ));
        let (metrics, traces) = (Arc::new(Metrics::new()), Traces::from_environment()?.map(Arc::new));
        // A search takes one of the store's few slow connections, and housekeeping needs one too.
        let (memory, searches) = (Budget::new(config.limits.pending_bytes), Arc::new(Shares::new(1, 2)));
        let exit = Arc::new(Exit { catalog: catalog.clone(), workers: workers.clone() });
        let publisher = Arc::new(Publisher::new(
            catalog.clone(),
            broker.clone(),
            workers.clone(),
            metrics.clone(),
            traces.clone(),
        ));
        let relaying = outbox::Parts {
            catalog: catalog.clone(),
            broker: broker.clone(),
            publisher: publisher.clone(),
            workers: workers.clone(),
            metrics: metrics.clone(),
            traces: traces.clone(),
        };
        Ok(Self {
            adoption: Adoption::new(catalog.clone(), broker.clone(), store.clone(), files.folder).into(),
            entrance: Entrance::new(catalog.clone(), authenticator, store.clone()),
            outboxes: Outboxes::new(relaying, store.clone())?.into(),
            publisher,
            consumer: Consumer::new(
                catalog.clone(),
                broker.clone(),
                exit.clone(),
                memory.clone(),
                metrics.clone(),
                traces.clone(),
            ),
            manager: Manager::new(
                catalog.clone(),
                broker.clone(),
                exit.clone(),
                store.clone(),
                searches.clone(),
            )
            .into(),
            grants: Grants { catalog: catalog.clone(), store: store.clone(), following: Default::default() }
                .into(),
            eraser: Eraser::new(catalog.clone(), broker.clone(), exit.clone(), store.clone()).into(),
            inspector: Inspector::new(
                catalog.clone(),
                broker.clone(),
                exit.clone(),
                store,
                metrics.clone(),
                searches,
            )
            .into(),
            config,
            exit,
            catalog,
            memory,
            workers,
            metrics,
            traces,
            draining,
            broker,
        })
    }

    /// The database's time.
    pub fn now(&self) -> Timestamp {
        self.broker.now()
    }

    /// Succeeds only while publishing would work.
    pub async fn check_ready(&self) -> Result<()> {
        if self.draining.is_cancelled() {
            return Err(Error::new(Code::Unavailable, "The gateway is about to stop."));
        }
        if !self.entrance.authenticator.has_keys() {
            return Err(Error::new(
                Code::Unavailable,
                "No issuer's keys have been fetched yet, so no token can be checked.",
            ));
        }
        Ok(self.broker.check_ready().await?)
    }
}
