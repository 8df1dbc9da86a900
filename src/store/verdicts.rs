//! Reading what a commit's statement returns.

use sqlx::{Postgres, Row, Type, postgres::PgRow};

use super::{
    base::column,
    proposal::{
        Commit, EntryProposal, EntryVerdict, Hindrances, Landing, LogProposal, LogVerdict, PublishKey,
        Verdicts,
    },
};
use crate::model::{Name, Position, Timestamp, journal::Order};

impl Commit {
    pub(super) fn verdicts(&self, row: &PgRow) -> Verdicts {
        let (links, appended) = (array::<i64>(row, "previous_links"), array::<i32>(row, "appended"));
        let (heads, times) =
            (array::<Option<i64>>(row, "previous_heads"), array::<chrono::DateTime<_>>(row, "accepted_at"));
        let mut counts = array::<Option<i64>>(row, "counts").into_iter();
        let log = |(index, log): (usize, &LogProposal)| {
            let (counts, accepted_at) = (counts.by_ref().take(log.runs.len()), Timestamp::from(times[index]));
            let Some(head) = heads[index] else {
                let strangers = log.runs.iter().zip(counts).filter(|(_, count)| count.is_none());
                return LogVerdict::Refused(self.hindrances(
                    row,
                    log,
                    column(strangers, |(run, _)| run.message_type.clone()),
                    accepted_at,
                ));
            };
            let counts_before = counts.flatten().collect();
            LogVerdict::Landed(Landing {
                previous_link: links[index],
                previous_head: Position(head),
                accepted_at,
                counts_before,
            })
        };
        let entry = |proposal: &EntryProposal| {
            let log = self.logs.iter().position(|log| Some(log.topic) == proposal.rests_on);
            if appended.contains(&proposal.subscription.0) {
                let is_redrive = matches!(proposal.entry.effects.orders[..], [Order::Redrive { .. }]);
                let redriven = if is_redrive { row.get::<i64, _>("redrive") as u64 } else { 0 };
                EntryVerdict::Accepted { redriven, accepted_at: log.map(|log| times[log].into()) }
            } else if log
                .is_some_and(|log| heads[log].is_none() || links[log] != self.logs[log].expected_link)
            {
                EntryVerdict::Misplaced
            } else {
                EntryVerdict::Conflict
            }
        };
        Verdicts {
            logs: self.logs.iter().enumerate().map(log).collect(),
            entries: self.entries.iter().map(entry).collect(),
        }
    }

    fn hindrances(&self, row: &PgRow, log: &LogProposal, strangers: Vec<Name>, now: Timestamp) -> Hindrances {
        let mut taken = Vec::new();
        if self.needs_checks() {
            let details = array(row, "taken_fingerprints").into_iter().zip(array(row, "taken_ids"));
            let keys = array(row, "taken_keys").into_iter().zip(details);
            taken.extend(keys.map(|(key, (fingerprint, ids))| PublishKey {
                key,
                fingerprint,
                ids,
                is_fence: false,
            }));
        }
        let behind = column(array::<String>(row, "behind"), |publisher| Name::trusted(&publisher));
        let was_moved = self.needs_checks() && array::<i32>(row, "moved").contains(&log.topic.0);
        Hindrances { taken, behind, now, was_moved, strangers }
    }
}

/// Empty for null.
fn array<Item>(row: &PgRow, column: &str) -> Vec<Item>
where
    Vec<Item>: for<'r> sqlx::Decode<'r, Postgres> + Type<Postgres>,
{
    row.get::<Option<Vec<Item>>, _>(column).unwrap_or_default()
}
