//! A group's way to the database and back.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    agenda::{Offered, Proposer, Turn},
    group::Group,
    lanes::Lane,
};
use crate::{
    broker::topics::Topics,
    store::{self, EntryVerdict, Line, Verdicts},
};

pub struct Finished {
    pub lane: Lane,
    pub line: Line,
    pub took: Duration,
    pub group: Group,
    pub verdicts: store::Result<Verdicts>,
}

pub async fn commit(topics: Arc<Topics>, lane: Lane, mut line: Line, group: Group) -> Finished {
    let sent = Instant::now();
    let verdicts = topics.check(group.commit.incarnation, line.commit(&group.commit).await).await;
    Finished { lane, line, took: sent.elapsed(), group, verdicts }
}

/// Locks the journals first, so that their subscriptions decide on all that other gateways have written.
pub async fn take_turns(
    topics: Arc<Topics>,
    mut line: Line,
    mut group: Group,
    wanting: Vec<(Turn, Arc<dyn Proposer>)>,
) -> Finished {
    let (incarnation, journals) = (
        group.opened.incarnation,
        Vec::from_iter(wanting.iter().map(|(turn, _)| (turn.subscription, turn.from))),
    );
    let mut read =
        topics.check(incarnation, line.take_turn(incarnation, &journals).await).await.map(Vec::into_iter);
    for (.., proposer) in wanting {
        let entries =
            read.as_mut().map(|read| read.next().unwrap_or_default()).map_err(|error| error.clone().into());
        let offered = proposer.clone().propose_in_turn(&group.opened, entries).map(|proposal| Offered {
            proposer,
            proposal,
            incarnation,
        });
        match offered {
            Some(offered) if offered.travels_alone() && journals.len() > 1 => {
                offered.proposer.hear(offered.proposal.entry.id, Ok(EntryVerdict::Misplaced))
            }
            offered => offered.into_iter().for_each(|offered| group.add_entry(offered)),
        }
    }
    match read {
        Ok(_) => commit(topics, Lane::Turns, line, group).await,
        Err(error) => Finished { lane: Lane::Turns, line, took: Duration::MAX, group, verdicts: Err(error) },
    }
}
