//! The task behind an active subscription. In each round it gathers what is waiting, decides on its
//! copy of the state, appends one journal entry, and only then answers.
//!
//! The append fails if another gateway wrote first; the task then catches up and decides again.
//! Under contention it holds the journal's lock while deciding, so gateways cannot starve each other.

mod command;
mod journal;
mod manage;
mod reader;
mod traffic;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep_until},
};

pub use self::command::{Command, Delivery, Handover, Receive, Report, Request};
use self::{command::Reply, journal::Journal, manage::Manager, reader::Reader, traffic::Traffic};
use super::{
    Broker, Error, Result,
    group::Groups,
    log::{Log, Pager},
    registry::{Mailbox, Seen},
};
use crate::{
    model::subscription::Address,
    store::{self, Appended, JournalLock},
};

const IDLE: Duration = Duration::from_secs(20);
const MAX_ATTEMPTS: usize = 10;
const TURNS_AHEAD: usize = 4;

pub struct Subscription {
    broker: Arc<Broker>,
    address: Address,
    log: Arc<Log>,
    mailbox: Mailbox,
    seen: Arc<Mutex<Seen>>,
    journal: Option<Journal>,
    reader: Reader,
    traffic: Traffic,
    requests: VecDeque<(Box<Request>, Reply<Report>)>,
    /// The journal is known to have entries that this task lacks.
    stale: bool,
    contended: bool,
}

/// What a committed round reports.
struct Committed {
    redriven: u64,
    finished: bool,
    was_changed: bool,
}

impl Subscription {
    pub fn new(broker: Arc<Broker>, address: Address, mailbox: Mailbox, seen: Arc<Mutex<Seen>>) -> Self {
        let log = broker.logs[&address.topic].clone();
        Self {
            reader: Reader::new(Pager::new(log.clone(), address.message_type.clone()), broker.store.clone()),
            broker,
            address,
            log,
            mailbox,
            seen,
            journal: None,
            traffic: Traffic::default(),
            requests: VecDeque::new(),
            stale: false,
            contended: false,
        }
    }

    pub async fn run(mut self, commands: UnboundedReceiver<Command>) {
        let mut commands = Groups::new(commands);
        let mut published = self.log.watch(self.address.message_type.as_ref());
        let mut closing = std::pin::pin!(self.broker.closing.clone().cancelled_owned());
        let (mut last_used, mut closed) = (Instant::now(), false);
        loop {
            if self.traffic.unfinished || !self.requests.is_empty() {
                tokio::task::yield_now().await;
            } else if commands.is_empty() {
                let idle_at = if self.journal.is_some() { last_used + IDLE } else { last_used };
                tokio::select! {
                    biased;
                    () = commands.ready() => {}
                    _ = published.changed(), if self.traffic.has_waiters() => {}
                    () = &mut closing, if !closed => closed = true,
                    () = sleep_until(self.next_wake(idle_at)) => {
                        let is_idle = self.traffic.is_empty() && idle_at <= Instant::now();
                        if is_idle && self.broker.subscriptions.retire(&self.address, &commands) {
                            return;
                        }
                    }
                }
            }
            for command in commands.take().await {
                self.accept(command);
            }
            if !self.traffic.is_empty() || !self.requests.is_empty() {
                last_used = Instant::now();
            }
            published.mark_unchanged();
            let callers = self.traffic.callers();
            self.round().await;
            commands.answered(callers - self.traffic.callers());
        }
    }

    fn accept(&mut self, command: Command) {
        match command {
            Command::Receive { receive, deadline, reply } => self.traffic.receive(receive, deadline, reply),
            Command::Settle { tokens, how, reply } => self.traffic.settle(tokens, how, reply),
            Command::TakeBack(tokens) => self.traffic.take_back(tokens),
            Command::Manage { request, reply } => self.requests.push_back((request, reply)),
            Command::JournalMoved => self.stale = true,
        }
    }

    fn next_timer(&self) -> Option<Instant> {
        self.journal.as_ref()?.draft.next_timer().map(|at| self.broker.clock.instant_of(at))
    }

    fn next_wake(&self, idle_at: Instant) -> Instant {
        let own = self.traffic.next_deadline().unwrap_or(idle_at);
        self.next_timer().map_or(own, |timer| timer.min(own))
    }

    async fn round(&mut self) {
        if let Some((request, reply)) = self.requests.pop_front() {
            let committed = self.commit(Some(&request)).await;
            _ = reply.send(committed.and_then(|committed| {
                Ok(manage::report(self.journal.as_ref().ok_or(Error::NoSubscription)?, &request, committed))
            }));
        }
        if !self.traffic.is_empty() || self.next_timer().is_some_and(|timer| timer <= Instant::now()) {
            match self.commit(None).await {
                Ok(_) => self.traffic.answer(&self.mailbox),
                Err(error) => self.traffic.fail(&error),
            }
        }
        self.traffic.unfinished &= self.traffic.has_waiters();
        let (id, last_entry) =
            self.journal.as_ref().map_or((0, 0), |journal| (journal.id, journal.last_entry));
        *self.seen.lock() = Seen { id, last_entry, has_waiters: self.traffic.has_waiters() };
    }

    /// Decides and commits a request, or else the waiting traffic.
    async fn commit(&mut self, request: Option<&Request>) -> Result<Committed> {
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(request).await {
                Ok(Some(committed)) => return Ok(committed),
                Ok(None) | Err(Error::Store(store::Error::Stale)) => self.stale = true,
                Err(error) => {
                    // The draft may be half made, or committed without our knowing.
                    self.journal = None;
                    self.reader.forget();
                    return Err(error);
                }
            }
        }
        self.journal = None;
        Err(store::Error::Stale.into())
    }

    /// `None` if the decision has to be made again.
    async fn attempt(&mut self, request: Option<&Request>) -> Result<Option<Committed>> {
        let broker = self.broker.clone();
        let mut lock = match &self.journal {
            Some(journal) if self.contended => {
                // Outside the lock, and enough for this turn after the others have had theirs.
                self.reader.read_ahead(journal, TURNS_AHEAD * self.traffic.demand()).await?;
                Some(broker.store.journal_lock().await?)
            }
            _ => None,
        };
        let is_fresh = self.catch_up(lock.as_mut()).await?;
        let Some(journal) = &mut self.journal else {
            if !matches!(request, Some(Request::Subscribe { defaults: Some(_), .. })) {
                return Err(Error::NoSubscription);
            }
            broker.store.reserve_address(self.log.topic, &self.address).await?;
            return Ok(None);
        };
        if journal
            .draft
            .settings()
            .is_some_and(|settings| settings.expires_at.is_some_and(|at| at <= broker.now()))
        {
            journal.draft.remove();
            journal.draft.effects.expired = true;
            self.contended = matches!(journal.write(&broker, lock, false).await?, Appended::Conflict);
            return Ok(None);
        }

        let (log, reader) = (&*self.log, &mut self.reader);
        let decided = match request {
            Some(request) => {
                Manager { broker: &broker, address: &self.address, log, journal, reader }
                    .decide(request)
                    .await
            }
            None => self.traffic.decide(&broker, log, journal, reader).await,
        };
        // A refusal writes nothing, so it counts only if it rests on the journal's real end.
        if !is_fresh && matches!(decided, Err(Error::NoSubscription | Error::Settings(_))) {
            return Ok(None);
        }
        let (answers, finished) = if request.is_some() { (true, decided?) } else { (decided?, true) };
        let was_changed = journal.draft.is_worth_writing();
        match journal.write(&broker, lock, answers && !is_fresh).await? {
            Appended::Yes { redriven } => {
                self.reader.end_round(journal);
                Ok(Some(Committed { redriven, finished, was_changed }))
            }
            Appended::Conflict => {
                self.contended = true;
                Ok(None)
            }
        }
    }

    /// Reads the journal if it may have moved, and returns whether it did read.
    async fn catch_up(&mut self, lock: Option<&mut JournalLock<'_>>) -> Result<bool> {
        if self.journal.is_some() && !self.stale && lock.is_none() {
            return Ok(false);
        }
        let before =
            self.journal.as_ref().map(|journal| (journal.server, journal.draft.epoch(), journal.last_entry));
        self.journal = Journal::load(&self.broker, lock, &self.address, self.journal.take()).await?;
        self.stale = false;
        if let Some(journal) = &self.journal {
            if before
                .is_none_or(|(server, epoch, _)| (server, epoch) != (journal.server, journal.draft.epoch()))
            {
                self.reader.forget();
            }
            self.reader.end_round(journal);
            self.contended &= before.is_some_and(|(_, _, last_entry)| last_entry != journal.last_entry);
        }
        Ok(true)
    }
}
