use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Position, Stored, Timestamp,
    subscription::{EntryId, Epoch, Settings, Slot},
};

pub type DeadLetterId = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DeadLetterReason)]
pub enum Reason {
    Rejected,
    TooManyDeliveries,
    Expired,
}

/// A message that a subscription gave up on.
#[derive(Debug)]
pub struct DeadLetter {
    pub id: DeadLetterId,
    pub reason: Reason,
    /// What the consumer said when it rejected the message.
    pub detail: Option<String>,
    pub delivery_count: u32,
    pub dead_at: Timestamp,
    pub message: Stored,
}

/// Which dead letters to list. Every part that is given must match.
#[derive(Debug, Default)]
pub struct Search {
    pub after: DeadLetterId,
    pub limit: usize,
    pub id: Option<DeadLetterId>,
    pub message_id: Option<String>,
    pub reason: Option<Reason>,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub text: Option<String>,
}

#[derive(Debug)]
pub enum Selection {
    Ids(Vec<DeadLetterId>),
    All,
}

impl std::fmt::Display for Selection {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::All => formatter.write_str("all"),
            Self::Ids(ids) => write!(formatter, "the ids {}", super::text::excerpt(&format!("{ids:?}"), 500)),
        }
    }
}

/// What a token's message turned into, if it is a dead letter now.
#[derive(Clone, Copy, Debug)]
pub struct Fate {
    pub id: DeadLetterId,
    pub reason: Reason,
    pub lock: Option<EntryId>,
}

/// A dead letter to write.
#[derive(Debug, Serialize)]
pub struct NewDeadLetter {
    #[serde(flatten)]
    pub slot: Slot,
    /// The lock that ended in this dead letter: by running out, or by a reject.
    pub lock: Option<EntryId>,
    pub epoch: Epoch,
    pub deliveries: u32,
    pub reason: Reason,
    pub detail: Option<String>,
}

/// What a journal entry changes outside the journal, in the same transaction.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Effects {
    pub dead_letters: Vec<NewDeadLetter>,
    /// Redriven dead letters that were acknowledged.
    pub settled_redriven: Vec<Position>,
    /// Dead letters undone by a late acknowledgement.
    pub withdrawn: Vec<DeadLetterId>,
    /// Dead letters to redrive, numbered from just above `redrive_after`.
    pub redrive: Vec<DeadLetterId>,
    pub redrive_after: Position,
    /// A new cursor, which must not lie below the topic's floor.
    pub restart_after: Option<Position>,
    pub settings: Option<Settings>,
    pub max_subscriptions: usize,
    pub removed: bool,
    pub expired: bool,
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.dead_letters.is_empty()
            && self.settled_redriven.is_empty()
            && self.withdrawn.is_empty()
            && self.redrive.is_empty()
            && self.restart_after.is_none()
            && self.settings.is_none()
            && !self.removed
    }
}
