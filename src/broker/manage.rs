//! Subscribing, seeking and unsubscribing.

use super::{
    error::{Error, Result},
    front::Broker,
    log::Log,
    status::Status,
    subscription::Request,
};
use crate::{
    model::{
        Position, Timestamp,
        subscription::{Address, Patch, Settings, Start},
    },
    store,
    store::Listing,
};

impl Broker {
    pub async fn subscribe(&self, address: &Address, patch: &Patch, defaults: &Settings) -> Result<Status> {
        match self.amend(address, patch, defaults).await {
            Err(Error::NoSubscription) => {}
            outcome => return outcome,
        }
        self.start_at(address, patch.start_from, Some((patch, defaults))).await
    }

    /// Changes a subscription without creating it.
    pub async fn amend(&self, address: &Address, patch: &Patch, defaults: &Settings) -> Result<Status> {
        let report =
            self.ask(&*self.log(&address.topic)?, address, subscribing(patch, defaults, None)).await?;
        self.status_after(address, report).await
    }

    pub async fn seek(&self, address: &Address, to: Start) -> Result<Status> {
        self.start_at(address, to, None).await
    }

    pub async fn backlog_from(&self, address: &Address, start: Start) -> Result<u64> {
        let (log, status) = (self.log(&address.topic)?, self.status(address).await?);
        let wanted = [(
            log.topic.id,
            address.selection(Some(&status.settings)),
            self.prepare_start(&log, address, start, false).await?,
        )];
        // A seek keeps what was redriven.
        let ids = Vec::from_iter(self.listed(Listing::At(address)).await?.iter().map(|listed| listed.id));
        let redriven: u64 =
            self.shared.store.tallies(&ids).await?.iter().map(|tallies| tallies.redriven).sum();
        Ok(self.shared.store.unread(log.topic.incarnation, &wanted).await?[0].messages + redriven)
    }

    pub async fn hasten(&self, address: &Address) -> Result<Status> {
        let report = self.ask(&*self.log(&address.topic)?, address, Request::Hasten).await?;
        self.status_after(address, report).await
    }

    /// Returns whether there was a subscription.
    pub async fn unsubscribe(&self, address: &Address) -> Result<bool> {
        match self.ask(&*self.log(&address.topic)?, address, Request::Unsubscribe).await {
            Err(Error::NoSubscription) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Tries again if retention, a purge or a restore has come in between.
    async fn start_at(
        &self,
        address: &Address,
        start: Start,
        new: Option<(&Patch, &Settings)>,
    ) -> Result<Status> {
        let mut attempts = 0;
        loop {
            let log = self.log(&address.topic)?;
            let prepared = self.prepare_start(&log, address, start, new.is_some()).await;
            let request = |cursor| {
                new.map_or(Request::Seek(cursor), |(patch, defaults)| {
                    subscribing(patch, defaults, Some(cursor))
                })
            };
            let outcome = match self.shared.topics.check(log.topic.incarnation, prepared).await {
                Ok(cursor) => self.ask(&log, address, request(cursor)).await,
                Err(error) => Err(error.into()),
            };
            attempts += 1;
            match outcome {
                Err(Error::Store(store::Error::Stale | store::Error::Replaced)) if attempts < 4 => {}
                Err(Error::NoSubscription) if new.is_some() && attempts < 4 => {}
                outcome => return self.status_after(address, outcome?).await,
            }
        }
    }

    async fn prepare_start(
        &self,
        log: &Log,
        address: &Address,
        start: Start,
        is_new: bool,
    ) -> store::Result<Position> {
        let store = &self.shared.store;
        if is_new {
            store.reserve_address(log.topic, address, self.shared.limits.subscriptions_per_system).await?;
        }
        match start {
            Start::Now => log.refresh().await,
            Start::Earliest => store.position_before(log.topic, Timestamp::default()).await,
            Start::At(time) => store.position_before(log.topic, time).await,
        }
    }
}

fn subscribing(patch: &Patch, defaults: &Settings, start: Option<Position>) -> Request {
    Request::Subscribe { patch: patch.clone(), defaults: defaults.clone().into(), start }
}
