//! A subscription as a pure state machine: two cursors, and the messages held between reading and
//! settling them. It does no I/O and reads no clock.
//!
//! [`State`] only applies outcomes ([`Change`]), so replaying a journal needs no policy. The policy
//! is in [`Draft`], which decides the changes of one entry and can take them back.

mod draft;
mod held;
mod record;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::{
    draft::{Draft, Offer, Refusal, Settled, Settlement, Ticket},
    record::Record,
};
use self::{
    held::{Held, HeldMessages, Status},
    record::{Change, Step},
};
use crate::model::{
    Position, Timestamp,
    filter::Filter,
    subscription::{EntryId, Epoch, Settings, Slot, Source},
};

#[derive(Debug, Default, PartialEq)]
pub struct State {
    core: Core,
    held: HeldMessages,
}

/// Everything but the held messages: small enough to copy before each decision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Core {
    /// `None` while nobody is subscribed.
    #[serde(with = "record::as_json")]
    settings: Option<Arc<Settings>>,
    /// Replaced filters, each with the last position that it still judges.
    #[serde(with = "record::as_json")]
    earlier_filters: Arc<Vec<(Position, Option<Filter>)>>,
    created_at: Timestamp,
    epoch: Epoch,
    /// By source: everything up to here has been held or passed over.
    cursors: [Position; 2],
    last_redriven: Position,
    arrivals: u64,
}

impl State {
    pub fn settings(&self) -> Option<&Arc<Settings>> {
        self.core.settings.as_ref()
    }

    pub fn created_at(&self) -> Timestamp {
        self.core.created_at
    }

    pub fn epoch(&self) -> Epoch {
        self.core.epoch
    }

    pub fn cursor(&self, source: Source) -> Position {
        self.core.cursors[source as usize]
    }

    pub fn last_redriven(&self) -> Position {
        self.core.last_redriven
    }

    pub fn is_filtered(&self) -> bool {
        !self.core.earlier_filters.is_empty()
            || self.settings().is_some_and(|settings| settings.filter.is_some())
    }

    /// The filter that was set when the message at `position` was published.
    pub fn filter_at(&self, position: Position) -> Option<&Filter> {
        match self.core.earlier_filters.iter().find(|(last, _)| position <= *last) {
            Some((_, filter)) => filter.as_ref(),
            None => self.settings()?.filter.as_ref(),
        }
    }

    pub fn holds(&self, slot: Slot) -> bool {
        self.is_locked(slot).is_some()
    }

    /// `None` unless it is held, and no dead letter.
    pub fn is_locked(&self, slot: Slot) -> Option<bool> {
        match self.held.get(slot)?.status {
            Status::Locked(_) => Some(true),
            Status::Waiting | Status::Delayed(_) => Some(false),
            Status::Evicted(_) => None,
        }
    }

    pub fn held_count(&self) -> usize {
        self.held.len()
    }

    pub fn locked_count(&self) -> usize {
        self.held
            .iter()
            .filter(|(_, held)| matches!(held.status, Status::Locked(_) | Status::Evicted(_)))
            .count()
    }

    pub fn oldest_held(&self) -> Option<Timestamp> {
        self.held.iter().filter(|(slot, _)| self.holds(*slot)).map(|(_, held)| held.accepted_at).min()
    }

    pub fn ready_count(&self) -> usize {
        self.held.ready_count()
    }

    /// The message that goes out next.
    pub fn next_ready(&self) -> Option<Slot> {
        self.held.next_ready()
    }

    /// When a lock or a delay next ends, or the subscription expires.
    pub fn next_timer(&self) -> Option<Timestamp> {
        let expiry = self.settings()?.expires_at;
        self.held.next_timer().map(|(at, _)| at).into_iter().chain(expiry).min()
    }

    pub fn replay(&mut self, entry: EntryId, record: Record) {
        match record {
            Record::Snapshot(core, held) => {
                self.held =
                    HeldMessages::new(core.settings.as_ref().is_some_and(|settings| settings.ordered), held);
                self.core = core;
            }
            Record::Changes(changes) => changes.iter().for_each(|change| self.apply(entry, change)),
        }
    }

    pub fn snapshot(&self) -> Record {
        Record::Snapshot(self.core.clone(), self.held.iter().collect())
    }

    fn apply(&mut self, entry: EntryId, change: &Change) {
        match change {
            Change::Step { first, count, step } => {
                for position in first.position..first.position + i64::from(*count) {
                    self.step(entry, Slot { position, ..*first }, *step);
                }
            }
            Change::Advance(slot) => self.advance(*slot),
            Change::Redrive(count) => self.core.last_redriven += i64::from(*count),
            Change::Configure { settings, now, head } => self.configure(settings, *now, *head),
            Change::Restart(cursor) => self.restart([*cursor, 0]),
            Change::Remove => {
                self.core.settings = None;
                self.restart([0, 0]);
            }
        }
    }

    /// Returns what was held there before.
    fn step(&mut self, entry: EntryId, slot: Slot, step: Step) -> Option<Held> {
        let next = match step {
            Step::Hold { accepted_at, key } => {
                self.advance(slot);
                self.core.arrivals += 1;
                Some(Held {
                    arrival: self.core.arrivals,
                    accepted_at,
                    key,
                    deliveries: 0,
                    lock: 0,
                    status: Status::Waiting,
                })
            }
            Step::Lock(until) => self.held.get(slot).map(|held| Held {
                deliveries: held.deliveries + 1,
                lock: entry,
                status: Status::Locked(until),
                ..held
            }),
            Step::Become(status) => self.held.get(slot).map(|held| Held { status, ..held }),
            Step::Return => self.held.get(slot).map(|held| Held {
                deliveries: held.deliveries - 1,
                status: Status::Waiting,
                ..held
            }),
            Step::Settle => None,
        };
        self.held.put(slot, next)
    }

    fn advance(&mut self, slot: Slot) {
        self.core.cursors[slot.source as usize] = slot.position;
        let cursor = self.cursor(Source::Log);
        if self.core.earlier_filters.first().is_some_and(|(last, _)| *last <= cursor) {
            Arc::make_mut(&mut self.core.earlier_filters).retain(|(last, _)| *last > cursor);
        }
    }

    fn configure(&mut self, settings: &Arc<Settings>, now: Timestamp, head: Position) {
        let judged = self.core.earlier_filters.last().map_or(self.cursor(Source::Log), |(last, _)| *last);
        match self.core.settings.replace(settings.clone()) {
            None => self.core.created_at = now,
            Some(old) if old.filter != settings.filter && head > judged => {
                Arc::make_mut(&mut self.core.earlier_filters).push((head, old.filter.clone()));
            }
            Some(_) => {}
        }
        self.held.set_ordered(settings.ordered);
    }

    fn restart(&mut self, cursors: [Position; 2]) {
        self.core.epoch = self.core.epoch.wrapping_add(1);
        self.core.cursors = cursors;
        self.core.earlier_filters = Arc::default();
        self.held = HeldMessages::new(self.settings().is_some_and(|settings| settings.ordered), Vec::new());
    }
}
