//! Listing, redriving and discarding a subscription's dead letters. They outlast an unsubscribe.

use std::sync::Arc;

use super::{Broker, Error, Result, subscription::Request};
use crate::{
    model::{
        dead_letter::{DeadLetter, DeadLetterId, Search, Selection},
        subscription::Address,
    },
    store::SubscriptionId,
};

/// Dead letters per commit. Live traffic runs between the commits.
const PAGE: usize = 1000;

#[derive(Clone, Copy)]
enum Action {
    Redrive,
    Discard,
}

impl Broker {
    /// One page, and whether more follow.
    pub async fn dead_letters(
        self: &Arc<Self>,
        address: &Address,
        search: &Search,
    ) -> Result<(Vec<DeadLetter>, bool)> {
        let subscription = self.manage(address, Request::Inspect).await?.id;
        Ok(self.store.dead_letters(subscription, search).await?)
    }

    pub async fn redrive(self: &Arc<Self>, address: &Address, selection: Selection) -> Result<u64> {
        self.act_detached(address, selection, Action::Redrive).await
    }

    pub async fn discard(self: &Arc<Self>, address: &Address, selection: Selection) -> Result<u64> {
        self.act_detached(address, selection, Action::Discard).await
    }

    /// Finishes even if the caller gives up waiting.
    async fn act_detached(
        self: &Arc<Self>,
        address: &Address,
        selection: Selection,
        action: Action,
    ) -> Result<u64> {
        let (broker, address) = (self.clone(), address.clone());
        tokio::spawn(async move { broker.act(&address, selection, action).await })
            .await
            .unwrap_or(Err(Error::Stopped))
    }

    async fn act(self: &Arc<Self>, address: &Address, selection: Selection, action: Action) -> Result<u64> {
        let report = self.manage(address, Request::Inspect).await?;
        if report.settings.is_none() && matches!(action, Action::Redrive) {
            return Err(Error::NoSubscription);
        }
        let mut count = 0;
        match selection {
            Selection::Ids(mut ids) => {
                ids.sort_unstable();
                for page in ids.chunks(PAGE) {
                    count += self.act_on_page(address, report.id, page.to_vec(), action).await?;
                }
            }
            Selection::All => {
                // Those that die from here on are not part of "all".
                let (moment, mut after) = (self.store.pulse(&[], &[]).await?.now, 0);
                loop {
                    let page = self.store.dead_letter_ids(report.id, moment, after, PAGE).await?;
                    let Some(&last) = page.last() else { break };
                    count += self.act_on_page(address, report.id, page, action).await?;
                    after = last;
                }
            }
        }
        Ok(count)
    }

    async fn act_on_page(
        self: &Arc<Self>,
        address: &Address,
        subscription: SubscriptionId,
        ids: Vec<DeadLetterId>,
        action: Action,
    ) -> Result<u64> {
        Ok(match action {
            Action::Redrive => self.manage(address, Request::Redrive(ids)).await?.redriven,
            Action::Discard => self.store.discard_dead_letters(subscription, &ids).await?,
        })
    }
}
