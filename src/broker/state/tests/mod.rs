//! Two gateways run seeded chains of operations on one journal, with links that are refused and outcomes
//! that stay unknown. What was committed must be what a plain list that spells out the rules comes to.

mod database;
mod model;
mod world;

use proptest::prelude::*;

use self::{database::Database, model::Model, world::*};
use super::{draft::Draft, held::Phase, queues::Queues, *};
use crate::model::{
    DeadLetterId, Limits, Position,
    dead_letter::Fate,
    journal::{Entry, Source},
    subscription::Settings,
};

/// What becomes of the first link that is not plainly accepted.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Refused,
    CommittedUnheard,
}

#[derive(Clone, Debug)]
struct Step {
    change: Change,
    gateway: usize,
    /// It has heard of what the other gateway wrote.
    is_informed: bool,
    chain: Vec<Operation>,
    mishap: Option<(usize, Mishap)>,
}

fn step() -> impl Strategy<Value = Step> {
    let mishap = proptest::option::weighted(
        0.2,
        (0..3_usize, prop_oneof![Just(Mishap::Refused), Just(Mishap::CommittedUnheard)]),
    );
    let parts = (
        change(),
        0..2_usize,
        proptest::bool::weighted(0.8),
        proptest::collection::vec(operation(), 1..4),
        mishap,
    );
    parts.prop_map(|(change, gateway, is_informed, chain, mishap)| Step {
        change,
        gateway,
        is_informed,
        chain,
        mishap,
    })
}

/// Drives a draft as a subscription's desk does.
fn decide(draft: &mut Draft, letters: &Letters, operation: &Operation, world: &World) -> Observed {
    let (now, limits, shelf) = (
        world.now,
        Limits::default(),
        &mut Everything { world, letters, last_redriven: draft.last_redriven() },
    );
    match operation {
        Operation::Receive { most, lock_seconds } => {
            let mut round = Round::new(draft, shelf, &limits, now);
            round.admit(100_000);
            let taken = round.take(
                Want { max_messages: *most, max_bytes: usize::MAX, lock_seconds: Some(*lock_seconds) },
                *most,
            );
            if !round.is_finished {
                return Observed::Stuck;
            }
            let each = taken.iter().flat_map(|taken| {
                (0..taken.count).map(|offset| (taken.first.plus(offset), taken.delivery_count))
            });
            return Observed::Delivered(each.collect());
        }
        Operation::Settle(back, count, how) => {
            let (tickets, mut outcomes) = (world.tickets(*back, *count), Vec::new());
            while let Some(ticket) = tickets.get(outcomes.len()) {
                let following = tickets[outcomes.len()..]
                    .iter()
                    .zip(0..)
                    .take_while(|(next, offset)| **next == ticket.plus(*offset))
                    .count();
                let found = letter_of(letters, ticket.slot, Some(draft.epoch()))
                    .and_then(|id| Some((id, letters[id].as_ref()?)));
                let fate = found.map(|(id, letter)| Fate {
                    id: DeadLetterId(id as i64),
                    reason: letter.reason,
                    lock: letter.lock,
                });
                let (count, outcome) = draft.settle(*ticket, following, how, now, fate);
                outcomes.extend(std::iter::repeat_n(outcome, count));
            }
            return Observed::Settled(outcomes);
        }
        Operation::TakeBack(back) => {
            world.tickets(*back, 1).into_iter().for_each(|ticket| draft.take_back(ticket, 1))
        }
        Operation::Configure { .. } => draft.configure(settings_for(operation), now),
        Operation::Seek(back) => draft.restart(world.seek_target(*back), now),
        Operation::Redrive(most) => draft.redrive(
            redrivable(letters, *most)
                .into_iter()
                .map(|id| DeadLetterId(id as i64))
                .map(|id| id..=id)
                .collect(),
        ),
        Operation::Sweep => {
            let old = world.seconds_ago(draft.settings().map_or(0, |settings| settings.time_to_live_seconds));
            let mut round = Round::new(draft, shelf, &limits, now);
            round.sweep(Expiry { floor: world.floor, old });
            if !round.is_finished {
                return Observed::Stuck;
            }
        }
        Operation::Resubscribe => {
            draft.remove(false);
            draft.restart(world.head(), now);
            draft.configure(Settings::default(), now);
        }
    }
    Observed::Nothing
}

/// However its stretches happen to be cut.
fn spelled_out(state: &State) -> impl PartialEq + std::fmt::Debug {
    let held: Vec<_> =
        state.held.iter().flat_map(|(span, held)| span.slots().map(move |slot| (slot, held))).collect();
    let ready =
        state.held.ready().flat_map(|first| state.held.from(first)).flat_map(|(span, _)| span.slots());
    (
        &state.core,
        held,
        ready.collect::<Vec<_>>(),
        state.held.counts(),
        state.held.next_timer(),
        &state.queues,
    )
}

proptest! {
    #![proptest_config(crate::model::seeded(300))]

    #[test]
    fn what_is_committed_follows_the_model_on_every_gateway(steps in proptest::collection::vec(step(), 1..100)) {
        let (mut world, mut model, mut database) = (World::default(), Model::default(), Database::default());
        let mut journals = [Journal::new(&[]), Journal::new(&[])];
        let first = Step { change: Change::Wait(0), gateway: 0, is_informed: true, chain: vec![Operation::Resubscribe], mishap: None };
        for Step { change, gateway, is_informed, chain, mishap } in std::iter::once(first).chain(steps) {
            model.unread.extend(world.apply(&change));
            let journal = &mut journals[gateway];
            if is_informed || journal.draft.settings().is_none() {
                prop_assert!(journal.catch_up(database.entries_from(journal.end().1)));
            }

            let mut links = Vec::new();
            for operation in chain {
                world.entry = journal.draft.open.entry;
                let observed = decide(&mut journal.draft, &database.letters, &operation, &world);
                if journal.draft.has_filtered() {
                    journal.draft.insist_on_writing();
                }
                let entry = journal.propose();
                let is_last = entry.body.is_none() || !entry.effects.is_empty();
                links.push((operation, world.clone(), observed, entry));
                if is_last {
                    break;
                }
            }

            let mut is_heard = true;
            for (index, (operation, then, observed, entry)) in links.into_iter().enumerate() {
                let mishap = mishap.filter(|(at, _)| *at == index).map(|(_, mishap)| mishap);
                let holds = mishap != Some(Mishap::Refused) && database.append(entry);
                is_heard &= holds && mishap.is_none();
                if holds {
                    prop_assert_eq!(&observed, &model.run(&operation, &then));
                    prop_assert_eq!(&database.letters, &model.letters);
                }
                if is_heard {
                    journal.accept();
                    if let Observed::Delivered(delivered) = observed {
                        world.issued.extend(delivered.into_iter().map(|(ticket, _)| ticket));
                    }
                }
            }
            // Also forgets a cursor's move that was not worth writing.
            journal.roll_back();
            if !is_heard {
                prop_assert!(journal.catch_up(database.entries_from(journal.end().1)));
            }

            let loaded = Journal::new(database.entries_from(0));
            prop_assert_eq!(spelled_out(&journal.draft), spelled_out(&loaded.draft));
            let summary = Summary::decode(&database.entries_from(0).last().unwrap().body).unwrap();
            let is_out = |item: &&model::Item| matches!(item.phase, Phase::Locked(_) | Phase::Evicted(_));
            prop_assert_eq!(summary.held[0] + summary.held[1] + summary.queued, model.items.len());
            prop_assert_eq!(summary.locked, model.items.iter().filter(is_out).count());
            let is_open = |item: &&model::Item| item.slot.source == Source::Log && !matches!(item.phase, Phase::Evicted(_));
            let unsettled = model.items.iter().filter(is_open).map(|item| item.slot.position).chain(model.unread.iter().copied());
            prop_assert_eq!(summary.settled_through, unsettled.min().map_or(world.head(), |oldest| oldest - 1));
        }
    }

    #[test]
    fn an_entry_that_is_cut_short_is_unreadable_and_a_mangled_one_is_survived(
        chain in proptest::collection::vec((change(), operation()), 0..12), at: proptest::sample::Index, noise in proptest::collection::vec(any::<u8>(), 1..12),
    ) {
        let (mut world, mut journal) = (World::default(), Journal::new(&[]));
        decide(&mut journal.draft, &Default::default(), &Operation::Resubscribe, &world);
        for (change, operation) in chain {
            world.apply(&change);
            decide(&mut journal.draft, &Default::default(), &operation, &world);
        }
        let proposed = journal.propose();
        let body = proposed.body.unwrap();
        let (start, rest) = body.split_at(at.index(body.len()));
        let cause = |body: &[u8]| unreadable_cause(&[Entry { number: 1, id: proposed.id, body: body.into() }]);
        prop_assert!(cause(&body).is_none() && cause(start).is_some());
        // It may be another valid record, so only a panic fails here.
        cause(&[start, &noise, rest].concat());
    }

    #[test]
    fn a_queue_keeps_its_positions_however_far_apart(gaps in proptest::collection::vec(prop_oneof![1..4_usize, (1_usize << 32) - 3..(1 << 32) + 2, 1_usize << 33..1 << 35], 3..9)) {
        let positions: Vec<_> = gaps.iter().scan(Position(0), |at, gap| { *at = *at + *gap; Some(*at) }).collect();
        let mut queues = Queues::default();
        positions[1..].iter().chain(&positions[..1]).for_each(|position| queues.push(7, *position));
        queues.drop_last(7);
        queues.push(7, positions[positions.len() - 1]);
        let mut queues = Queues::new(queues.iter().map(|(key, queue)| (key, queue.clone())).collect());
        prop_assert_eq!(queues.len(), positions.len());
        prop_assert!(positions.iter().all(|position| queues.contains(7, *position)));
        prop_assert_eq!(Vec::from_iter(std::iter::from_fn(|| queues.pop_first(7))), positions);
    }
}
