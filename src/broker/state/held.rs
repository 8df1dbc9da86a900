//! The held messages, indexed by what happens to them next.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::model::{
    Timestamp,
    subscription::{EntryId, Slot},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    /// Messages go out in the order in which they were read.
    pub arrival: u64,
    pub accepted_at: Timestamp,
    /// A hash of the ordering key. Two keys that collide only wait for each other.
    pub key: Option<u64>,
    pub deliveries: u32,
    /// The latest lock, kept after it ends so that a late acknowledgement counts.
    pub lock: EntryId,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    Waiting,
    Locked(Timestamp),
    Delayed(Timestamp),
    /// Retention made it a dead letter while it was locked. The lock still holds its key back.
    Evicted(Timestamp),
}

impl Status {
    fn ends_at(self) -> Option<Timestamp> {
        match self {
            Self::Waiting => None,
            Self::Locked(at) | Self::Delayed(at) | Self::Evicted(at) => Some(at),
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct HeldMessages {
    by_slot: HashMap<Slot, Held>,
    ordered: bool,
    /// By arrival: waiting, and first of their key if the subscription is ordered.
    ready: BTreeMap<u64, Slot>,
    timers: BTreeSet<(Timestamp, Slot)>,
    /// By key and arrival. Empty unless the subscription is ordered.
    queues: BTreeMap<(u64, u64), Slot>,
}

impl HeldMessages {
    pub fn new(ordered: bool, held: Vec<(Slot, Held)>) -> Self {
        let mut messages = Self { ordered, ..Self::default() };
        for (slot, held) in held {
            messages.put(slot, Some(held));
        }
        messages
    }

    pub fn set_ordered(&mut self, ordered: bool) {
        if ordered != self.ordered {
            *self = Self::new(ordered, self.iter().collect());
        }
    }

    pub fn len(&self) -> usize {
        self.by_slot.len()
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<Held> {
        self.by_slot.get(&slot).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, Held)> {
        self.by_slot.iter().map(|(slot, held)| (*slot, *held))
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn next_ready(&self) -> Option<Slot> {
        self.ready.first_key_value().map(|(_, slot)| *slot)
    }

    pub fn next_timer(&self) -> Option<(Timestamp, Slot)> {
        self.timers.first().copied()
    }

    /// The one way to change a message, so putting back what it returns undoes the change.
    pub fn put(&mut self, slot: Slot, new: Option<Held>) -> Option<Held> {
        let old = match new {
            Some(held) => self.by_slot.insert(slot, held),
            None => self.by_slot.remove(&slot),
        };
        if let Some(held) = old {
            match held.status.ends_at() {
                Some(at) => _ = self.timers.remove(&(at, slot)),
                None => _ = self.ready.remove(&held.arrival),
            }
        }
        match (old, new) {
            (None, Some(held)) => self.join_queue(slot, &held),
            (Some(held), None) => self.leave_queue(&held),
            _ => {}
        }
        if let Some(held) = new {
            match held.status.ends_at() {
                Some(at) => _ = self.timers.insert((at, slot)),
                None if self.is_first(&held) => _ = self.ready.insert(held.arrival, slot),
                None => {}
            }
        }
        old
    }

    /// The key that it holds back, if any.
    pub fn queue_key(&self, held: &Held) -> Option<u64> {
        held.key.filter(|_| self.ordered)
    }

    fn first_of(&self, key: u64) -> Option<(u64, Slot)> {
        self.queues.range((key, 0)..=(key, u64::MAX)).next().map(|((_, arrival), slot)| (*arrival, *slot))
    }

    fn is_first(&self, held: &Held) -> bool {
        self.queue_key(held)
            .and_then(|key| self.first_of(key))
            .is_none_or(|(arrival, _)| arrival == held.arrival)
    }

    fn join_queue(&mut self, slot: Slot, held: &Held) {
        let Some(key) = self.queue_key(held) else { return };
        if let Some((overtaken, _)) = self.first_of(key).filter(|(first, _)| *first > held.arrival) {
            self.ready.remove(&overtaken);
        }
        self.queues.insert((key, held.arrival), slot);
    }

    fn leave_queue(&mut self, held: &Held) {
        let Some(key) = self.queue_key(held) else { return };
        self.queues.remove(&(key, held.arrival));
        if let Some((arrival, slot)) =
            self.first_of(key).filter(|(_, slot)| self.by_slot[slot].status == Status::Waiting)
        {
            self.ready.insert(arrival, slot);
        }
    }
}
