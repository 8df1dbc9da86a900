//! Fetching what a round has found missing: the journal, messages, or a filter's verdicts.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    desk::Loaded,
    shared::Shared,
    shelf::{MAX_PAGE_BYTES, Need, Shelves, Sources, Supply},
};
use crate::{
    broker::{
        error::{Error, Result},
        state::Journal,
        topics::Opened,
    },
    model::{
        Name, Position, Run, SubscriptionId,
        journal::{Entry, Slot, Source},
        subscription::Address,
    },
    store,
};

/// A longer journal is replayed by a worker.
const INLINE_JOURNAL_BYTES: usize = 64 * 1024;

pub enum Read {
    All(Box<Loaded>),
    Rest(SubscriptionId, Vec<Entry>),
}

/// From a number on, or else all of them.
pub async fn read_entries(
    shared: &Shared,
    address: &Address,
    opened: &Arc<Opened>,
    from: Option<i64>,
) -> Result<Read> {
    let log = opened.logs.get(&address.topic).ok_or(Error::NoSubscription)?;
    let read = shared.store.read_journal(log.topic, address, from.unwrap_or(0)).await;
    let (id, entries) = shared.topics.check(opened.incarnation, read).await?.ok_or(Error::NoSubscription)?;
    if from.is_some() {
        return Ok(Read::Rest(id, entries));
    }
    let journal = match entries.iter().map(|entry| entry.body.len()).sum::<usize>() <= INLINE_JOURNAL_BYTES {
        true => Journal::new(&entries),
        false => shared.workers.run(&address.system, move |_| Journal::new(&entries)).await,
    };
    if journal.unreadable.is_some() {
        shared.store.set_suspect(id, true).await?;
    }
    Ok(Read::All(Loaded::new(opened.clone(), journal, Shelves::new(id, address.clone(), log.clone())).into()))
}

impl Need {
    /// Fails as stale if the log lacks a message that the subscription holds.
    pub async fn load(
        self,
        shared: &Shared,
        system: &Name,
        sources: &Sources,
        last_redriven: Position,
    ) -> store::Result<Supply> {
        let Sources { id, selection, log, redriven } = sources;
        let read_redriven = async |after, max_bytes| {
            let page = shared.store.read_redriven(log.topic, *id, (after, last_redriven), max_bytes).await;
            page.inspect(|page| shared.cache.add(redriven, &page.runs))
        };
        let holding = |slot: Slot, runs: Vec<Arc<Run>>| {
            runs.iter()
                .any(|run| run.holds(slot.position))
                .then_some(Supply::Runs(slot.source, runs))
                .ok_or(store::Error::Stale)
        };
        Ok(match self {
            Self::Page { after, max_bytes } if after.source == Source::Log => {
                Supply::Page { after, page: log.read(selection, after.position, max_bytes).await? }
            }
            Self::Page { after, max_bytes } => {
                Supply::Page { after, page: read_redriven(after.position, max_bytes).await? }
            }
            Self::Runs(positions) => holding(Source::Log.at(positions[0]), log.fetch(&positions).await?)?,
            Self::Redriven(number) => holding(
                Source::Redriven.at(number),
                read_redriven(number - 1, MAX_PAGE_BYTES / 4).await?.runs,
            )?,
            Self::Verdicts(filter, runs) => {
                let judge = move |_| {
                    let verdicts = |run: &Run| {
                        run.messages
                            .iter()
                            .map(|message| filter.matches(&run.message_type, message))
                            .collect()
                    };
                    let judged = runs.iter().map(|run| (run.clone(), verdicts(run))).collect();
                    Supply::Verdicts(filter, judged)
                };
                shared.workers.run(system, judge).await
            }
            Self::Head => {
                let asked = Instant::now();
                log.refresh().await.map(|_| Supply::Head { asked })?
            }
        })
    }
}
