//! What a commit is asked to store, and its verdict on each part.

use std::sync::Arc;

use crate::model::{
    Incarnation, Name, Packed, Position, SubscriptionId, Timestamp, TopicId, journal::NewEntry,
};

/// Logs and entries are in ascending order of their topics and subscriptions, with one of each at most.
pub struct Commit {
    pub incarnation: Incarnation,
    pub logs: Vec<LogProposal>,
    pub entries: Vec<EntryProposal>,
    pub key_seconds: u32,
    pub subscriptions_per_system: usize,
}

/// Stored all or none.
#[derive(Default)]
pub struct LogProposal {
    pub topic: TopicId,
    /// A head that the log is known to have reached.
    pub known_head: Position,
    pub expected_link: i64,
    /// What the commit mixes into the link.
    pub nonce: i64,
    pub runs: Vec<NewRun>,
    pub scheduled: Vec<ScheduledRun>,
    pub keys: Vec<PublishKey>,
    /// The publishers whose runs have ordering keys, and must not overtake what they have scheduled.
    pub keyed_by: Vec<Name>,
    /// The scheduled rows that these runs were read from.
    pub due: Vec<DueRow>,
}

pub struct NewRun {
    pub message_type: Name,
    pub messages: Arc<Packed>,
    /// How many of its type the segment has before this commit, if the log has the expected link.
    pub count_before: Option<i64>,
}

pub struct ScheduledRun {
    pub message_type: Name,
    pub messages: Arc<Packed>,
    pub deliver_at: Timestamp,
}

/// Marks a publish, or one message, as stored, so that a repeat is not.
#[derive(Clone, Default)]
pub struct PublishKey {
    pub key: [u8; 20],
    pub fingerprint: Vec<u8>,
    /// The ids that were answered, a line each.
    pub ids: String,
    /// Its last eight bytes count upwards. It never expires, and any higher one counts as a repeat of it too.
    pub is_fence: bool,
}

/// One version of a scheduled row.
#[derive(Clone)]
pub struct DueRow {
    pub(super) place: String,
    pub(super) id: i64,
    pub(super) incarnation: Incarnation,
}

pub struct EntryProposal {
    pub subscription: SubscriptionId,
    pub entry: NewEntry,
    /// The entry before it is still on its way.
    pub is_chained: bool,
    /// It holds only if this topic's runs land as expected.
    pub rests_on: Option<TopicId>,
}

/// In the order of the proposals.
pub struct Verdicts {
    pub logs: Vec<LogVerdict>,
    pub entries: Vec<EntryVerdict>,
}

pub enum LogVerdict {
    Landed(Landing),
    Refused(Hindrances),
}

pub struct Landing {
    pub previous_link: i64,
    pub previous_head: Position,
    pub accepted_at: Timestamp,
    /// For each run.
    pub counts_before: Vec<i64>,
}

pub struct Hindrances {
    pub taken: Vec<PublishKey>,
    /// Publishers with messages that have ordering keys and are due `now`, but are not in the log yet.
    pub behind: Vec<Name>,
    pub now: Timestamp,
    /// Another gateway has moved some of the due rows.
    pub was_moved: bool,
    /// Types whose home is another topic.
    pub strangers: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryVerdict {
    Accepted {
        redriven: u64,
        /// That of the runs that it rests on.
        accepted_at: Option<Timestamp>,
    },
    /// The journal does not end at the entry before it, or is locked.
    Conflict,
    /// The runs that it rests on did not land as expected.
    Misplaced,
}

impl Commit {
    pub(super) fn needs_checks(&self) -> bool {
        self.logs.iter().any(|log| log.keys.len() + log.due.len() > 0)
    }
}
