//! Cuts a group whenever a lane is open, and hands out the verdicts.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{
    agenda::{Agenda, HEAVY_BYTES, Heavy, Offer, Offered, Preview, Proposer, Turn, Waiting},
    flight::{Finished, commit, take_turns},
    group::{self, Group, MAX_ENTRIES},
    lanes::{Lane, Lanes},
    publication::Published,
    tip::Tip,
};
use crate::{
    broker::{clock::Clock, error::Error, log::Log, news::Announcer, topics::Topics},
    config::Config,
    model::{Incarnation, Limits, Name, TopicId},
    store::{self, EntryVerdict, LogProposal, LogVerdict, Store, Verdicts},
};

const HEAVY_GROUP_BYTES: usize = 2 * 1024 * 1024;
const LIGHT_GROUP_BYTES: usize = 256 * 1024;
/// After this long, the subscriptions that have not decided yet wait for the next group.
const DECIDING: Duration = Duration::from_micros(500);
/// A system's subscriptions decide no more while it has this many heavy entries waiting, each of which pins a state.
const MAX_HEAVY_ENTRIES: usize = 4;

pub struct Committer {
    agenda: Arc<Agenda>,
    topics: Arc<Topics>,
    announcer: Arc<Announcer>,
    clock: Arc<Clock>,
    limits: Limits,
    key_seconds: u32,
    lanes: Lanes,
    in_flight: FuturesUnordered<BoxFuture<'static, Finished>>,
    tips: (Incarnation, HashMap<TopicId, Tip>),
    /// They go again as they are, so that a stream of duplicates cannot keep refusing them.
    refused: VecDeque<Vec<Waiting>>,
    wanting_turns: Vec<(Turn, Arc<dyn Proposer>)>,
    heavy_entries: HashMap<Name, usize>,
}

impl Committer {
    pub fn new(
        store: &Store,
        config: &Config,
        agenda: Arc<Agenda>,
        topics: Arc<Topics>,
        announcer: Arc<Announcer>,
        clock: Arc<Clock>,
        round_trip: Duration,
    ) -> Self {
        Self {
            agenda,
            topics,
            announcer,
            clock,
            limits: config.limits,
            key_seconds: config.deduplication_seconds.get(),
            lanes: Lanes::new(store, round_trip),
            in_flight: FuturesUnordered::new(),
            tips: Default::default(),
            refused: VecDeque::new(),
            wanting_turns: Vec::new(),
            heavy_entries: HashMap::default(),
        }
    }

    pub async fn run(mut self) {
        let (mut busy, mut opening) = (Duration::ZERO, None);
        let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            tokio::select! {
                biased;
                Some(finished) = self.in_flight.next() => self.conclude(finished),
                () = self.agenda.changed.notified() => {}
                () = &mut alarm, if opening.is_some() => {}
            }
            while let Some(Some(finished)) = self.in_flight.next().now_or_never() {
                self.conclude(finished);
            }
            if busy >= DECIDING {
                busy = Duration::ZERO;
                tokio::task::yield_now().await;
            }
            let started = Instant::now();
            // Read before launching too, since a lane may open between its launch and the second look.
            let held = self.lanes.next_opening();
            self.launch(Lane::Light);
            self.launch(Lane::Heavy);
            self.launch_turns();
            busy += started.elapsed();
            opening = held.or_else(|| self.lanes.next_opening());
            if let Some(opening) = opening.filter(|opening| *opening != alarm.deadline()) {
                alarm.as_mut().reset(opening);
            }
        }
    }

    fn new_group(&mut self) -> Group {
        let opened = self.topics.opened();
        if self.tips.0 != opened.incarnation {
            self.tips = (opened.incarnation, HashMap::default());
        }
        Group::new(opened, &self.limits, self.key_seconds)
    }

    fn launch(&mut self, lane: Lane) {
        if !self.lanes.is_open(lane) {
            return;
        }
        let mut group = self.new_group();
        match self.refused.pop_front_if(|members| is_heavy(members) == (lane == Lane::Heavy)) {
            Some(members) => members.into_iter().for_each(|waiting| self.join(&mut group, waiting)),
            None if lane == Lane::Light => self.add_light_publications(&mut group),
            None => self.add_heavy(&mut group),
        }
        let previews = self.propose_runs(&mut group, lane);
        if lane == Lane::Light {
            self.add_due(&mut group, &previews);
        }
        let queues = self.agenda.queues.lock();
        let is_left = if lane == Lane::Light {
            !queues.light.is_empty() || !queues.due.is_empty()
        } else {
            !queues.heavy.is_empty()
        };
        if !group.is_empty() && (is_left || !self.refused.is_empty()) {
            self.agenda.changed.notify_one();
        }
        if !group.is_empty()
            && let Some(line) = self.lanes.take(lane)
        {
            self.in_flight.push(commit(self.topics.clone(), lane, line, group).boxed());
        }
    }

    fn join(&self, group: &mut Group, waiting: Waiting) {
        if let Some(waiting) = group.add_publication(waiting) {
            self.agenda.queues.lock().add(waiting);
        }
    }

    /// A publication that is held back goes in a larger group, when the commit before it has finished.
    fn may_go(&self, group: &Group, waiting: &Waiting, lane: Lane) -> bool {
        let tip = self.tips.1.get(&group.opened.logs[&waiting.publication.topic].topic.id);
        !(self.lanes.is_near() && tip.is_some_and(|tip| tip.is_crowded(lane)))
    }

    fn add_light_publications(&self, group: &mut Group) {
        let (mut queues, mut bytes, mut later) = (self.agenda.queues.lock(), 0, Vec::new());
        while let Some(waiting) =
            queues.light.pop_if(|_, next| bytes < LIGHT_GROUP_BYTES && self.may_go(group, next, Lane::Light))
        {
            bytes += waiting.publication.messages.bytes();
            later.extend(group.add_publication(waiting));
        }
        later
            .into_iter()
            .rev()
            .for_each(|waiting| queues.light.put_back(&waiting.publication.publisher.clone(), waiting));
    }

    fn add_heavy(&mut self, group: &mut Group) {
        let mut bytes = 0;
        while bytes + group.entry_weight < HEAVY_GROUP_BYTES && group.proposers.len() < MAX_ENTRIES {
            let is_alone = |next: &Heavy| matches!(next, Heavy::Entry(offered) if offered.travels_alone());
            let may_go = |_: &_, next: &Heavy| match next {
                Heavy::Publication(waiting) => self.may_go(group, waiting, Lane::Heavy),
                Heavy::Entry(_) => true,
            };
            let Some(next) = self.agenda.queues.lock().heavy.pop_if(may_go) else { return };
            let (system, was_alone) = (next.system().clone(), is_alone(&next));
            match next {
                next if was_alone && !group.is_empty() => {
                    return self.agenda.queues.lock().heavy.put_back(&system, next);
                }
                Heavy::Publication(waiting) => {
                    bytes += waiting.publication.messages.bytes();
                    if let Some(later) = group.add_publication(waiting) {
                        return self.agenda.queues.lock().heavy.put_back(&system, Heavy::Publication(later));
                    }
                }
                Heavy::Entry(offered) => {
                    *self.heavy_entries.entry(system).or_default() -= 1;
                    self.agenda.changed.notify_one();
                    group.add_entry(offered);
                }
            }
            if was_alone {
                return;
            }
        }
    }

    fn propose_runs(&mut self, group: &mut Group, lane: Lane) -> Vec<Preview> {
        let mut previews = Vec::new();
        for (log, members) in &mut group.publications {
            let mut proposal = group::propose(log, members);
            if let Some(after) = self
                .tips
                .1
                .entry(proposal.topic)
                .or_default()
                .expect(&mut proposal, lane)
                .filter(|after| *after >= log.head())
            {
                previews.push(Preview {
                    topic: proposal.topic,
                    after,
                    runs: group::placed(&proposal, after, self.clock.now()),
                });
            }
            group.commit.logs.push(proposal);
        }
        previews
    }

    /// Those with parked receivers get to decide on the group's own runs.
    fn add_due(&mut self, group: &mut Group, previews: &[Preview]) {
        for (preview, (log, _)) in previews.iter().filter_map(|preview| {
            Some(preview).zip(group.publications.iter().find(|(log, _)| log.topic.id == preview.topic))
        }) {
            log.wake(&preview.runs);
        }
        let has_room =
            |system: &_| self.heavy_entries.get(system).is_none_or(|waiting| *waiting < MAX_HEAVY_ENTRIES);
        let mut queues = self.agenda.queues.lock();
        let due: Vec<_> = std::iter::from_fn(|| queues.due.pop_if(|system, _| has_room(system)))
            .take(MAX_ENTRIES)
            .collect();
        drop(queues);
        let (started, mut due) = (Instant::now(), due.into_iter());
        for proposer in due.by_ref() {
            match proposer.clone().propose(&group.opened, previews) {
                Offer::Nothing => {}
                Offer::Turn(turn) => self.wanting_turns.push((turn, proposer)),
                Offer::Entry(proposal) => {
                    self.place(group, Offered { proposer, proposal, incarnation: group.opened.incarnation })
                }
            }
            if started.elapsed() >= DECIDING {
                break;
            }
        }
        for proposer in due.rev() {
            self.agenda.queues.lock().due.put_back(&proposer.system().clone(), proposer);
            self.agenda.changed.notify_one();
        }
    }

    fn place(&mut self, group: &mut Group, offered: Offered) {
        let is_too_much = offered.weight() >= HEAVY_BYTES && group.entry_weight >= LIGHT_GROUP_BYTES;
        if offered.proposal.rests_on.is_some() || !offered.is_heavy() && !is_too_much {
            return group.add_entry(offered);
        }
        let system = offered.proposer.system().clone();
        *self.heavy_entries.entry(system.clone()).or_default() += 1;
        self.agenda.queues.lock().heavy.push(&system, Heavy::Entry(offered));
    }

    fn launch_turns(&mut self) {
        if !self.wanting_turns.is_empty()
            && let Some(line) = self.lanes.take(Lane::Turns)
        {
            let together = self.wanting_turns.iter().take_while(|(turn, _)| !turn.is_alone).count();
            let mut wanting: Vec<_> = self.wanting_turns.drain(..together.clamp(1, MAX_ENTRIES)).collect();
            wanting.sort_by_key(|(turn, _)| turn.subscription);
            let group = self.new_group();
            self.in_flight.push(take_turns(self.topics.clone(), line, group, wanting).boxed());
        }
    }

    fn conclude(&mut self, Finished { lane, line, took, group, verdicts }: Finished) {
        self.lanes.give_back(lane, line, took);
        let Group { commit, publications, proposers, .. } = group;
        let (mut logs, mut entries, error) = match verdicts {
            Ok(Verdicts { logs, entries }) => (logs.into_iter(), entries.into_iter(), None),
            Err(error) => (Vec::new().into_iter(), Vec::new().into_iter(), Some(error)),
        };
        let mut stored = Vec::new();
        for (proposal, (log, members)) in commit.logs.iter().zip(publications) {
            let verdict = logs.next();
            if let Some(tip) =
                self.tips.1.get_mut(&proposal.topic).filter(|_| self.tips.0 == commit.incarnation)
            {
                tip.conclude(
                    proposal,
                    if let Some(LogVerdict::Landed(landing)) = &verdict { Some(landing) } else { None },
                );
            }
            match (verdict, &error) {
                (Some(verdict), _) => stored.extend(self.conclude_log(&log, proposal, members, verdict)),
                (_, Some(error)) => self.fail(members, error),
                _ => {}
            }
        }
        for (proposal, proposer) in commit.entries.iter().zip(proposers) {
            let verdict = match &error {
                Some(store::Error::Replaced) => Ok(EntryVerdict::Misplaced),
                Some(error) => Err(error.clone().into()),
                None => entries.next().ok_or(Error::Stopped),
            };
            if matches!(verdict, Ok(EntryVerdict::Accepted { .. })) && proposal.entry.body.is_some() {
                self.announcer.journal_moved(proposal.subscription);
            }
            proposer.hear(proposal.entry.id, verdict);
        }
        stored.into_iter().for_each(|waiting| _ = waiting.reply.send(Ok(Published::Now)));
        if let Some(error @ (store::Error::TimedOut | store::Error::Unavailable(_))) = error {
            self.suspect_all(&error);
        }
    }

    /// Returns those that are stored. They are cached before they are answered, so that a publisher's next receive finds them.
    fn conclude_log(
        &mut self,
        log: &Log,
        proposal: &LogProposal,
        members: Vec<Waiting>,
        verdict: LogVerdict,
    ) -> Vec<Waiting> {
        match verdict {
            LogVerdict::Landed(landing) => {
                let runs = group::placed(proposal, landing.previous_head, landing.accepted_at);
                if let Some(last) = runs.last() {
                    log.absorb(last.last(), &runs);
                    self.announcer.head_moved(log.topic, last.last());
                }
                if !proposal.scheduled.is_empty() {
                    self.announcer.scheduled.notify_one();
                }
                members
            }
            LogVerdict::Refused(hindrances) => {
                let taken = hindrances.taken.iter().map(|key| (key.key, key)).collect();
                let give_way = |mut waiting: Waiting| match waiting.publication.give_way(&hindrances, &taken)
                {
                    Some(answer) => waiting.reply.send(answer).ok().and(None),
                    None => Some(waiting),
                };
                let rest: Vec<_> = members.into_iter().filter_map(give_way).collect();
                self.refused.extend((!rest.is_empty()).then_some(rest));
                Vec::new()
            }
        }
    }

    /// Where the database has been replaced nothing was written, so they go once more.
    fn fail(&self, members: Vec<Waiting>, error: &store::Error) {
        for waiting in members {
            if matches!(error, store::Error::Replaced) && !waiting.was_reopened {
                self.agenda.queues.lock().add(Waiting { was_reopened: true, ..waiting });
            } else {
                _ = waiting.reply.send(Err(error.clone().into()));
            }
        }
    }

    /// The other lines lead to the same server, and after a timeout those who queue would only wait for the same answer.
    fn suspect_all(&mut self, error: &store::Error) {
        self.lanes.reset_free_lines();
        if matches!(error, store::Error::TimedOut) {
            let mut queues = self.agenda.queues.lock();
            let mut waiting: Vec<_> = std::iter::from_fn(|| queues.light.pop()).collect();
            while let Some(Heavy::Publication(heavy)) =
                queues.heavy.pop_if(|_, next| matches!(next, Heavy::Publication(_)))
            {
                waiting.push(heavy);
            }
            drop(queues);
            self.fail(waiting, error);
        }
    }
}

fn is_heavy(members: &[Waiting]) -> bool {
    members.iter().map(|waiting| waiting.publication.messages.bytes()).sum::<usize>() > LIGHT_GROUP_BYTES
}
