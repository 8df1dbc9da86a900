//! Runs seeded sequences of every operation against the state machine and against a plain list that
//! spells out the rules, and replays the journal after each step.

use proptest::prelude::*;

use super::*;
use crate::model::{
    Message, Name,
    dead_letter::{Fate, Reason},
};

#[derive(Clone, Debug)]
enum Operation {
    Publish {
        key: Option<u64>,
        red: bool,
    },
    Receive {
        most: usize,
        lock_seconds: u32,
    },
    /// Tickets are counted back from the newest.
    Settle(usize, Settlement),
    TakeBack(usize),
    Wait(u32),
    Configure {
        ordered: bool,
        only_red: bool,
        max_delivery_count: u32,
        time_to_live_seconds: u32,
    },
    Seek(usize),
    Redrive(usize),
    Sweep {
        raise_floor_by: i64,
    },
    Resubscribe,
}

fn operation() -> impl Strategy<Value = Operation> {
    let settlement = prop_oneof![
        3 => Just(Settlement::Acknowledge),
        2 => (0..3_u32).prop_map(|delay_seconds| Settlement::Release { delay_seconds, detail: None }),
        1 => (1..6_u32).prop_map(|seconds| Settlement::Renew { lock_seconds: Some(seconds) }),
        1 => Just(Settlement::Reject { detail: None }),
    ];
    let settings = (any::<bool>(), any::<bool>(), 1..4_u32, 5..60_u32);
    prop_oneof![
        16 => (proptest::option::of(0..3_u64), any::<bool>()).prop_map(|(key, red)| Operation::Publish { key, red }),
        12 => (1..4_usize, 1..5_u32).prop_map(|(most, lock_seconds)| Operation::Receive { most, lock_seconds }),
        20 => (0..6_usize, settlement).prop_map(|(ticket, how)| Operation::Settle(ticket, how)),
        2 => (0..3_usize).prop_map(Operation::TakeBack),
        8 => (1..4_u32).prop_map(Operation::Wait),
        3 => settings.prop_map(|(ordered, only_red, max_delivery_count, time_to_live_seconds)| {
            Operation::Configure { ordered, only_red, max_delivery_count, time_to_live_seconds }
        }),
        1 => (0..20_usize).prop_map(Operation::Seek),
        3 => (1..4_usize).prop_map(Operation::Redrive),
        2 => (0..3_i64).prop_map(|raise_floor_by| Operation::Sweep { raise_floor_by }),
        1 => Just(Operation::Resubscribe),
    ]
}

#[derive(Clone, Copy)]
struct Logged {
    key: Option<u64>,
    red: bool,
    accepted_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
struct Letter {
    position: Position,
    reason: Reason,
    deliveries: u32,
    lock: Option<EntryId>,
    epoch: Epoch,
    redrive_number: Option<Position>,
    redriven: bool,
}

/// What both sides can see, apart from the subscription.
#[derive(Clone, Default)]
struct World {
    log: Vec<Logged>,
    now: Timestamp,
    floor: Position,
    tickets: Vec<Ticket>,
    entry: EntryId,
}

impl World {
    fn at(&self, position: Position) -> Logged {
        self.log[position as usize - 1]
    }

    fn head(&self) -> Position {
        self.log.len() as Position
    }

    fn ticket(&self, back: usize) -> Option<Ticket> {
        self.tickets.iter().rev().nth(back).copied()
    }

    fn seek_target(&self, back: usize) -> Position {
        (self.head() - back as Position).max(self.floor)
    }
}

#[derive(Debug, PartialEq)]
enum Observed {
    Nothing,
    Delivered(Vec<(Ticket, u32)>),
    Settled(Result<Settled, Refusal>),
}

/// Dead letters by id; `None` once removed.
type Letters = Vec<Option<Letter>>;

fn letter_of(letters: &Letters, slot: Slot, epoch: Option<Epoch>) -> Option<usize> {
    let is_it = |letter: &Letter| match slot.source {
        Source::Log => letter.position == slot.position,
        Source::Redriven => letter.redrive_number == Some(slot.position),
    };
    letters.iter().position(|letter| {
        letter.as_ref().is_some_and(|letter| is_it(letter) && epoch.is_none_or(|epoch| epoch == letter.epoch))
    })
}

fn bury(
    letters: &mut Letters,
    slot: Slot,
    reason: Reason,
    deliveries: u32,
    lock: Option<EntryId>,
    epoch: Epoch,
) {
    let new = Letter {
        position: slot.position,
        reason,
        deliveries,
        lock,
        epoch,
        redrive_number: None,
        redriven: false,
    };
    if slot.source == Source::Log {
        return letters.push(Some(new));
    }
    let id = letter_of(letters, slot, None).unwrap();
    letters[id] = letters[id].take().map(|old| Letter {
        position: old.position,
        redrive_number: old.redrive_number,
        ..new
    });
}

fn redrivable(letters: &Letters, most: usize) -> Vec<usize> {
    (0..letters.len())
        .filter(|id| letters[*id].as_ref().is_some_and(|letter| !letter.redriven))
        .take(most)
        .collect()
}

fn mark_redriven(letters: &mut Letters, id: usize, number: Position) {
    letters[id] = letters[id].take().map(|letter| Letter {
        redriven: true,
        redrive_number: Some(number),
        lock: None,
        ..letter
    });
}

/// The redriven messages above `after`, each with its log position.
fn redriven(letters: &Letters, after: Position) -> Vec<(Slot, Position)> {
    let waiting =
        letters.iter().flatten().filter(|letter| letter.redriven && letter.redrive_number > Some(after));
    let mut found: Vec<_> = waiting
        .map(|letter| {
            (Slot { source: Source::Redriven, position: letter.redrive_number.unwrap() }, letter.position)
        })
        .collect();
    found.sort();
    found
}

fn settings_for(operation: &Operation) -> Settings {
    let Operation::Configure { ordered, only_red, max_delivery_count, time_to_live_seconds } = *operation
    else {
        unreachable!()
    };
    let filter = only_red.then(|| serde_json::from_str(r#"{"subjectBeginsWith": "red"}"#).unwrap());
    Settings { ordered, filter, max_delivery_count, time_to_live_seconds, ..Settings::default() }
}

struct Item {
    slot: Slot,
    message: Logged,
    deliveries: u32,
    lock: EntryId,
    status: Status,
}

/// The rules, with no cursors, indexes or journal. A filter is applied as a message is published.
#[derive(Default)]
struct Model {
    settings: Settings,
    epoch: Epoch,
    unread: Vec<Position>,
    items: Vec<Item>,
    letters: Letters,
    redrives: Position,
}

impl Model {
    fn run(&mut self, operation: &Operation, world: &World) -> Observed {
        match operation {
            Operation::Publish { .. } => {
                self.unread.extend(Some(world.head()).filter(|position| self.wants(world.at(*position))))
            }
            Operation::Receive { most, lock_seconds } => {
                return Observed::Delivered(self.receive(world, *most, *lock_seconds));
            }
            Operation::Settle(back, how) => {
                return world.ticket(*back).map_or(Observed::Nothing, |ticket| {
                    Observed::Settled(self.settle(ticket, how, world.now))
                });
            }
            Operation::TakeBack(back) => {
                let is_it = |item: &&mut Item| {
                    world
                        .ticket(*back)
                        .is_some_and(|ticket| (ticket.slot, ticket.lock) == (item.slot, item.lock))
                };
                if let Some(item) =
                    self.items.iter_mut().find(is_it).filter(|item| matches!(item.status, Status::Locked(_)))
                {
                    (item.deliveries, item.status) = (item.deliveries - 1, Status::Waiting);
                }
            }
            Operation::Wait(_) => {}
            Operation::Configure { .. } => self.settings = settings_for(operation),
            Operation::Seek(back) => {
                self.restart(1);
                self.unread = (world.seek_target(*back) + 1..=world.head())
                    .filter(|position| self.wants(world.at(*position)))
                    .collect();
            }
            Operation::Redrive(most) => {
                for id in redrivable(&self.letters, *most) {
                    self.redrives += 1;
                    mark_redriven(&mut self.letters, id, self.redrives);
                }
            }
            Operation::Sweep { .. } => self.sweep(world),
            Operation::Resubscribe => {
                self.restart(2);
                self.settings = Settings::default();
                self.letters.iter_mut().flatten().for_each(|letter| letter.redriven = false);
            }
        }
        Observed::Nothing
    }

    fn wants(&self, message: Logged) -> bool {
        self.settings.filter.is_none() || message.red
    }

    fn restart(&mut self, epochs: Epoch) {
        self.epoch += epochs;
        self.items.clear();
        self.unread.clear();
    }

    fn has_outlived(&self, slot: Slot, message: Logged, now: Timestamp) -> bool {
        slot.source == Source::Log
            && message.accepted_at.plus_seconds(self.settings.time_to_live_seconds) <= now
    }

    fn give_up(&mut self, slot: Slot, reason: Reason, lock: Option<EntryId>) {
        let item = self.items.iter().position(|item| item.slot == slot).map(|index| self.items.remove(index));
        bury(&mut self.letters, slot, reason, item.map_or(0, |item| item.deliveries), lock, self.epoch);
    }

    fn unlock(&mut self, slot: Slot, status: Status, ran_out: Option<EntryId>) {
        let item = self.items.iter_mut().find(|item| item.slot == slot).unwrap();
        item.status = status;
        if item.deliveries >= self.settings.max_delivery_count {
            self.give_up(slot, Reason::TooManyDeliveries, ran_out);
        }
    }

    fn run_timers(&mut self, now: Timestamp) {
        let mut ended = Vec::new();
        for item in &mut self.items {
            match item.status {
                Status::Locked(until) if until <= now => ended.push((until, item.slot, item.lock)),
                Status::Delayed(until) if until <= now => item.status = Status::Waiting,
                _ => {}
            }
        }
        ended.sort();
        ended.into_iter().for_each(|(_, slot, lock)| self.unlock(slot, Status::Waiting, Some(lock)));
    }

    fn receive(&mut self, world: &World, most: usize, lock_seconds: u32) -> Vec<(Ticket, u32)> {
        self.run_timers(world.now);
        let from_log = std::mem::take(&mut self.unread)
            .into_iter()
            .map(|position| (Slot { source: Source::Log, position }, position));
        for (slot, position) in redriven(&self.letters, 0).into_iter().chain(from_log) {
            if self.has_outlived(slot, world.at(position), world.now) {
                self.give_up(slot, Reason::Expired, None);
            } else if self.items.iter().all(|item| item.slot != slot) {
                self.items.push(Item {
                    slot,
                    message: world.at(position),
                    deliveries: 0,
                    lock: 0,
                    status: Status::Waiting,
                });
            }
        }
        let mut delivered = Vec::new();
        while delivered.len() < most {
            let is_behind = |index: usize, item: &Item| {
                item.message.key.is_some()
                    && self.items[..index].iter().any(|earlier| earlier.message.key == item.message.key)
            };
            let is_ready = |(index, item): &(usize, &Item)| {
                item.status == Status::Waiting && !(self.settings.ordered && is_behind(*index, item))
            };
            let Some((index, &Item { slot, message, .. })) = self.items.iter().enumerate().find(is_ready)
            else {
                break;
            };
            if self.has_outlived(slot, message, world.now) {
                self.give_up(slot, Reason::Expired, None);
                continue;
            }
            let item = &mut self.items[index];
            (item.deliveries, item.lock, item.status) =
                (item.deliveries + 1, world.entry, Status::Locked(world.now.plus_seconds(lock_seconds)));
            delivered.push((Ticket { slot, lock: world.entry, epoch: self.epoch }, item.deliveries));
        }
        delivered
    }

    fn settle(&mut self, ticket: Ticket, how: &Settlement, now: Timestamp) -> Result<Settled, Refusal> {
        if ticket.epoch != self.epoch {
            return Err(Refusal::Outdated);
        }
        let Some(index) = self.items.iter().position(|item| item.slot == ticket.slot) else {
            return self.settle_late(ticket, how);
        };
        let item = &mut self.items[index];
        let locked_until = if let Status::Locked(until) = item.status { Some(until) } else { None };
        match how {
            _ if item.lock != ticket.lock => return Err(Refusal::Overtaken),
            Settlement::Acknowledge => {
                self.items.remove(index);
                if ticket.slot.source == Source::Redriven {
                    let id = letter_of(&self.letters, ticket.slot, None).unwrap();
                    self.letters[id] = None;
                }
            }
            Settlement::Reject { .. } => self.give_up(ticket.slot, Reason::Rejected, Some(ticket.lock)),
            Settlement::Renew { lock_seconds } => {
                let until = locked_until.filter(|until| *until > now).ok_or(Refusal::Unlocked)?;
                item.status = Status::Locked(until.max(now.plus_seconds(lock_seconds.unwrap())));
            }
            Settlement::Release { .. } if locked_until.is_none() => return Ok(Settled::Before),
            Settlement::Release { delay_seconds: 0, .. } => self.unlock(ticket.slot, Status::Waiting, None),
            Settlement::Release { delay_seconds, .. } => {
                self.unlock(ticket.slot, Status::Delayed(now.plus_seconds(*delay_seconds)), None)
            }
        }
        Ok(Settled::Now)
    }

    fn settle_late(&mut self, ticket: Ticket, how: &Settlement) -> Result<Settled, Refusal> {
        let id = letter_of(&self.letters, ticket.slot, Some(self.epoch));
        let letter = id
            .and_then(|id| self.letters[id].as_ref())
            .map(|letter| (letter.lock == Some(ticket.lock), letter.reason == Reason::Rejected));
        match (how, letter) {
            (Settlement::Acknowledge, None) | (Settlement::Reject { .. }, Some((true, true))) => {
                Ok(Settled::Before)
            }
            (_, None) => Err(Refusal::Acknowledged),
            (Settlement::Acknowledge, Some((true, false))) => {
                self.letters[id.unwrap()] = None;
                Ok(Settled::Now)
            }
            _ => Err(Refusal::DeadLetter),
        }
    }

    fn sweep(&mut self, world: &World) {
        self.run_timers(world.now);
        let is_below_floor = |slot: Slot| slot.source == Source::Log && slot.position <= world.floor;
        let held = self.items.iter().map(|item| {
            (item.slot, item.message, matches!(item.status, Status::Locked(_)).then_some(item.lock))
        });
        let unread = self
            .unread
            .iter()
            .map(|&position| (Slot { source: Source::Log, position }, world.at(position), None));
        let all: Vec<_> = held.chain(unread).collect();
        for (slot, message, lock) in all {
            if is_below_floor(slot) || lock.is_none() && self.has_outlived(slot, message, world.now) {
                self.unread.retain(|position| *position != slot.position);
                self.give_up(slot, Reason::Expired, lock);
            }
        }
    }
}

/// Drives a draft as the subscription's task does.
fn decide(draft: &mut Draft, letters: &Letters, operation: &Operation, world: &World) -> Observed {
    let now = world.now;
    let offer = |slot, position| Offer {
        slot,
        accepted_at: world.at(position).accepted_at,
        key: world.at(position).key,
    };
    let admit_from_log = |draft: &mut Draft, position, floor| {
        let attributes =
            format!(r#"{{"subject":"{}"}}"#, if world.at(position).red { "red" } else { "blue" });
        let (slot, message) = (
            Slot { source: Source::Log, position },
            Message::new(Name::trusted("p"), "id", "", &attributes, "{}"),
        );
        if draft.filter_at(position).is_none_or(|filter| filter.matches("type", &message)) {
            draft.admit(&offer(slot, position), now, floor)
        } else {
            draft.pass(slot)
        }
    };
    match operation {
        Operation::Publish { .. } | Operation::Wait(_) => {}
        Operation::Receive { most, lock_seconds } => {
            draft.run_timers(now, usize::MAX);
            redriven(letters, draft.cursor(Source::Redriven))
                .into_iter()
                .for_each(|(slot, position)| draft.admit(&offer(slot, position), now, 0));
            (draft.cursor(Source::Log) + 1..=world.head())
                .for_each(|position| admit_from_log(draft, position, 0));
            let mut delivered = Vec::new();
            while let Some(slot) = draft.next_ready().filter(|_| delivered.len() < *most) {
                delivered.extend(draft.lock(slot, now, Some(*lock_seconds)));
            }
            return Observed::Delivered(delivered);
        }
        Operation::Settle(back, how) => {
            let Some(ticket) = world.ticket(*back) else { return Observed::Nothing };
            let found = letter_of(letters, ticket.slot, Some(draft.epoch()))
                .and_then(|id| Some((id, letters[id].as_ref()?)));
            let fate =
                found.map(|(id, letter)| Fate { id: id as i64, reason: letter.reason, lock: letter.lock });
            return Observed::Settled(draft.settle(ticket, how, now, fate));
        }
        Operation::TakeBack(back) => {
            world.ticket(*back).into_iter().for_each(|ticket| draft.take_back(ticket))
        }
        Operation::Configure { .. } => draft.configure(settings_for(operation), now, world.head()).unwrap(),
        Operation::Seek(back) => draft.restart(world.seek_target(*back)),
        Operation::Redrive(most) => {
            draft.redrive(redrivable(letters, *most).into_iter().map(|id| id as i64).collect())
        }
        Operation::Sweep { .. } => {
            draft.run_timers(now, usize::MAX);
            draft.expire_held(now, world.floor, usize::MAX);
            for position in draft.cursor(Source::Log) + 1..=world.head() {
                if draft.is_expired(
                    Slot { source: Source::Log, position },
                    world.at(position).accepted_at,
                    now,
                    world.floor,
                ) {
                    admit_from_log(draft, position, world.floor);
                }
            }
        }
        Operation::Resubscribe => {
            draft.remove();
            draft.restart(world.head());
            draft.configure(Settings::default(), now, 0).unwrap();
        }
    }
    Observed::Nothing
}

/// What the database does with an entry's effects.
fn apply_effects(draft: &Draft, letters: &mut Letters) {
    let effects = &draft.effects;
    effects
        .dead_letters
        .iter()
        .for_each(|new| bury(letters, new.slot, new.reason, new.deliveries, new.lock, new.epoch));
    for &position in &effects.settled_redriven {
        let id = letter_of(letters, Slot { source: Source::Redriven, position }, None).unwrap();
        letters[id] = None;
    }
    effects.withdrawn.iter().for_each(|id| letters[*id as usize] = None);
    effects
        .redrive
        .iter()
        .zip(effects.redrive_after + 1..)
        .for_each(|(id, number)| mark_redriven(letters, *id as usize, number));
    letters.iter_mut().flatten().for_each(|letter| letter.redriven &= !effects.removed);
}

fn stored(record: &Record) -> Record {
    Record::decode(&record.encode()).unwrap()
}

proptest! {
    #![proptest_config(crate::model::seeded(300))]

    #[test]
    fn follows_the_model_and_replays_to_the_same_state(steps in proptest::collection::vec((operation(), operation()), 1..120)) {
        let (mut world, mut model, mut letters) = (World::default(), Model::default(), Letters::new());
        let (mut state, mut replayed) = (State::default(), State::default());
        for (operation, conflicting) in std::iter::once((Operation::Resubscribe, Operation::Wait(0))).chain(steps) {
            world.entry += 1;
            match operation {
                Operation::Publish { key, red } => world.log.push(Logged { key, red, accepted_at: world.now }),
                Operation::Wait(seconds) => world.now = world.now.plus_seconds(seconds),
                Operation::Sweep { raise_floor_by } => world.floor = world.head().min(world.floor + raise_floor_by),
                _ => {}
            }

            // A decision that loses a conflict must leave no trace.
            let mut draft = Draft::new(state, -1);
            decide(&mut draft, &letters, &conflicting, &world);
            let mut draft = Draft::new(draft.abandon(), world.entry);
            prop_assert_eq!(&*draft, &replayed);

            let observed = decide(&mut draft, &letters, &operation, &world);
            apply_effects(&draft, &mut letters);
            prop_assert_eq!(&observed, &model.run(&operation, &world));
            prop_assert_eq!(&letters, &model.letters);
            prop_assert_eq!(draft.held_count(), model.items.len());
            if let Observed::Delivered(delivered) = observed {
                world.tickets.extend(delivered.into_iter().map(|(ticket, _)| ticket));
            }

            replayed.replay(world.entry, stored(&draft.record()));
            prop_assert_eq!(&*draft, &replayed);
            let mut restored = State::default();
            restored.replay(world.entry, stored(&draft.snapshot()));
            prop_assert_eq!(&*draft, &restored);
            draft.commit(0);
            state = draft.abandon();
        }
    }
}
