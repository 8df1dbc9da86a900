//! All of Postern's SQL. A write is one statement, usually a function from `sql/`, so a call
//! that is abandoned halfway leaves no transaction open.

mod access;
mod audit;
mod base;
mod commit;
mod connect;
mod contracts;
mod dead_letters;
mod diagnosis;
mod erasure;
mod error;
mod journal;
mod keys;
mod line;
mod log;
mod mail;
mod migrate;
mod outbox;
mod outcomes;
mod proposal;
mod push;
mod refusals;
mod reset;
mod retention;
mod scheduled;
mod search;
mod secrets;
mod sessions;
mod signals;
mod statements;
mod submissions;
mod subscriptions;
mod system_events;
mod topics;
mod tunnel;
mod verdicts;

pub use self::{
    access::Requests,
    audit::AuditEntry,
    base::{Store, Topic},
    connect::Database,
    contracts::{ContractVersion, HistoryMark, NewContract},
    dead_letters::{Letters, LettersAfter},
    diagnosis::Diagnosis,
    erasure::{Clues, Rewritten},
    error::{Error, Result},
    line::Line,
    log::Unread,
    mail::Digest,
    migrate::Schema,
    outbox::{Claim, OUTBOX_SQL, Outbox, OutboxLevels, OutboxRow, Place, Plan, RefusedRow, Relayed, Stuck},
    outcomes::Remains,
    proposal::{
        Commit, DueRow, EntryProposal, EntryVerdict, Hindrances, Landing, LogProposal, LogVerdict, NewRun,
        PublishKey, ScheduledRun, Verdicts,
    },
    push::{Declined, Endpoint, Pushed},
    refusals::RefusedPublish,
    scheduled::Scheduled,
    search::{Hit, Readable},
    submissions::Receipt,
    subscriptions::{Listed, Listing, Tallies},
    system_events::SystemEvent,
    topics::{Retention, StoredTopic},
};
