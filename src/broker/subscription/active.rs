//! What keeps a desk moving: its callers, the commit path, loads and a timer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Wake, Waker},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::oneshot, task::AbortHandle, time::Instant};

use super::{
    desk::{Asked, Decided, Desk, Loaded},
    loading::{Read, read_entries},
    request::{Report, Request},
    shared::Shared,
    shelf::Need,
};
use crate::{
    broker::{
        commit::{Offer, Preview, Proposer, Turn},
        error::{Error, Result},
        topics::Opened,
    },
    fair::Share,
    model::{
        EntryId, Incarnation, Name, SubscriptionId,
        journal::{Entry, Source},
        subscription::Address,
    },
    store::{EntryProposal, EntryVerdict},
};

const IDLE: Duration = Duration::from_secs(20);
/// A contended subscription reads enough for its turn after the others have had theirs.
const TURNS_AHEAD: usize = 4;
/// While a receive's time is up but it is not answered, it is looked at this often.
const OVERDUE_CHECK: Duration = Duration::from_millis(250);

pub struct Subscription {
    pub(super) address: Address,
    pub(super) shared: Arc<Shared>,
    is_due: AtomicBool,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    desk: Desk,
    /// Kept while the state is not.
    seen: Option<Seen>,
    /// No round is decided until the journal has been read.
    is_reading_journal: bool,
    is_loading: bool,
    /// Held from a load until that has been put to use.
    share: Option<Share>,
    timer: Option<(Instant, AbortHandle)>,
    accounted_bytes: usize,
    /// The state is to be dropped at the first chance.
    is_shed: bool,
    used_at: Option<Instant>,
}

/// What a subscription last saw of its journal, for the poll to compare with the database.
#[derive(Clone, Copy)]
pub struct Seen {
    pub id: SubscriptionId,
    pub last_entry: EntryId,
}

impl Subscription {
    pub fn new(address: Address, shared: Arc<Shared>) -> Self {
        Self { address, shared, is_due: false.into(), inner: Mutex::default() }
    }

    pub async fn ask(self: Arc<Self>, incarnation: Incarnation, request: Request) -> Result<Report> {
        let (reply, answer) = oneshot::channel();
        self.enter(|desk| desk.requests.push_back(Asked { request: request.into(), incarnation, reply }));
        answer.await.unwrap_or(Err(Error::Stopped))
    }

    /// `None` while it would learn of a change by itself, or has no reason to.
    pub fn seen(&self) -> Option<Seen> {
        let inner = self.inner.lock();
        inner.seen.filter(|_| inner.desk.traffic.has_waiters() && !inner.desk.has_links())
    }

    pub fn journal_moved(self: &Arc<Self>, is_it: impl Fn(Seen) -> bool) {
        let mut inner = self.inner.lock();
        if inner.seen.is_some_and(is_it) {
            inner.desk.is_stale = true;
            self.wake_by_ref();
        }
    }

    /// The memory that its state takes, and when it was last called.
    pub fn usage(&self) -> (usize, Option<Instant>) {
        let inner = self.inner.lock();
        (if inner.is_shed { 0 } else { inner.accounted_bytes }, inner.used_at)
    }

    pub fn shed(&self) {
        let mut inner = self.inner.lock();
        inner.is_shed = true;
        self.account(&mut inner);
    }

    /// Lets go of everything if nobody has called for a while, or there is no such subscription.
    pub fn retire(&self) -> bool {
        let mut inner = self.inner.lock();
        let is_busy =
            inner.desk.has_calls() || inner.desk.has_links() || inner.is_loading || inner.is_reading_journal;
        if is_busy
            || inner
                .used_at
                .is_some_and(|at| at.elapsed() < if inner.seen.is_some() { IDLE } else { IDLE / 20 })
        {
            return false;
        }
        if let Some((log, seen)) = self.shared.topics.log(&self.address.topic).zip(inner.seen) {
            log.unwatch(&self.address.message_type, seen.id);
        }
        inner.timer.take().inspect(|(_, timer)| timer.abort());
        true
    }

    /// Keeps it from retiring under a caller who is about to enter.
    pub fn touch(&self) {
        self.inner.lock().used_at = Some(Instant::now());
    }

    pub(super) fn enter(self: &Arc<Self>, put: impl FnOnce(&mut Desk)) {
        put(&mut self.inner.lock().desk);
        self.wake_by_ref();
    }

    /// Drops a state that is to be shed, once nothing rests on it, and tells the cache what is left.
    fn account(&self, inner: &mut Inner) {
        if inner.is_shed
            && !inner.desk.has_links()
            && inner.share.is_none()
            && !inner.is_reading_journal
            && !inner.is_loading
        {
            (inner.desk.loaded, inner.is_shed) = (None, false);
        }
        let bytes = inner
            .desk
            .loaded
            .as_ref()
            .map_or(0, |loaded| loaded.journal.draft.bytes() + loaded.shelves.bytes());
        if bytes != inner.accounted_bytes {
            self.shared.cache.state_resized(std::mem::replace(&mut inner.accounted_bytes, bytes), bytes);
        }
        if let Some(loaded) = &inner.desk.loaded {
            inner.seen = Some(Seen { id: loaded.shelves.sources.id, last_entry: loaded.journal.end().0 });
        }
    }

    fn decide(self: &Arc<Self>, inner: &mut Inner, previews: &[Preview]) -> Option<EntryProposal> {
        let Decided { proposal, need, is_finished, head } = inner.desk.decide(&self.shared, previews)?;
        if proposal.is_some() || need.is_none() {
            inner.share = None;
        }
        match need {
            Some(need) => self.load(inner, need),
            None if !is_finished && proposal.is_none() && !inner.desk.has_links() => self.wake_by_ref(),
            None => {}
        }
        if let Some(loaded) = inner.desk.loaded.as_ref().filter(|_| inner.desk.traffic.has_waiters()) {
            let sources = &loaded.shelves.sources;
            sources.log.watch(&self.address.message_type, sources.id, Waker::from(self.clone()), head);
        }
        self.set_timer(inner);
        self.account(inner);
        proposal
    }

    /// A timer that is too early is left as it is, since the round that it starts sets the next.
    fn set_timer(self: &Arc<Self>, inner: &mut Inner) {
        let (desk, time) = (&inner.desk, Instant::now());
        let deadline = desk.traffic.next_deadline.filter(|_| desk.traffic.has_waiters());
        let deadline = deadline.map(|at| if at <= time { time + OVERDUE_CHECK } else { at });
        let Some(at) = desk
            .loaded
            .as_ref()
            .and_then(|loaded| loaded.next_timer(&self.shared))
            .into_iter()
            .chain(deadline)
            .min()
        else {
            return;
        };
        if inner.timer.as_ref().is_none_or(|(set, _)| *set <= time || at + Duration::from_millis(1) < *set) {
            let this = Arc::downgrade(self);
            let timer = tokio::spawn(async move {
                tokio::time::sleep_until(at).await;
                this.upgrade().inspect(Wake::wake_by_ref);
            });
            inner.timer.replace((at, timer.abort_handle())).inspect(|(_, earlier)| earlier.abort());
        }
    }

    /// One load at a time. A need that has to wait is found again in the next round.
    fn load(self: &Arc<Self>, inner: &mut Inner, need: Need) {
        let Some(loaded) = inner.desk.loaded.as_ref().filter(|_| !inner.is_loading) else { return };
        let (sources, last_redriven) = (loaded.shelves.sources.clone(), loaded.journal.draft.last_redriven());
        let (this, share, opened) = (self.clone(), inner.share.take(), loaded.opened.clone());
        inner.is_loading = true;
        tokio::spawn(async move {
            let (shared, system) = (&this.shared, &this.address.system);
            let share = if share.is_some() || matches!(need, Need::Head) {
                share
            } else {
                Some(shared.loads.take(system).await)
            };
            let supply = shared
                .topics
                .check(opened.incarnation, need.load(shared, system, &sources, last_redriven).await)
                .await;
            let mut inner = this.inner.lock();
            let is_same = |loaded: &&mut Loaded| loaded.shelves.sources.is_same(&sources);
            match (supply, inner.desk.loaded.as_mut().filter(is_same)) {
                (Ok(supply), Some(loaded)) => loaded.shelves.supply(supply),
                (Ok(_), None) => {}
                (Err(error), _) => inner.desk.set_back(error.into()),
            }
            inner.is_loading = false;
            this.loaded(inner, share);
        });
    }

    fn read_journal(self: &Arc<Self>, inner: &mut Inner, opened: &Arc<Opened>) {
        let from = inner.desk.loaded.as_ref().map(|loaded| loaded.journal.end().1);
        let (this, share, opened, asking) =
            (self.clone(), inner.share.take(), opened.clone(), inner.desk.counts());
        (inner.is_reading_journal, inner.desk.is_stale) = (true, false);
        tokio::spawn(async move {
            let share = if let Some(share) = share {
                share
            } else {
                this.shared.loads.take(&this.address.system).await
            };
            let read = read_entries(&this.shared, &this.address, &opened, from).await;
            let mut inner = this.inner.lock();
            match read {
                Ok(Read::All(loaded)) => inner.desk.loaded = Some(*loaded),
                Ok(Read::Rest(id, entries)) => {
                    _ = inner.desk.loaded.take_if(|loaded| {
                        loaded.shelves.sources.id != id || !loaded.journal.catch_up(&entries)
                    })
                }
                Err(Error::NoSubscription) if from.is_some() => inner.desk.loaded = None,
                // A call that came meanwhile may follow a subscribe that the read was too early for.
                Err(Error::NoSubscription) => inner.desk.fail_first(asking, &Error::NoSubscription),
                Err(error) => inner.desk.set_back(error),
            }
            inner.is_reading_journal = false;
            this.loaded(inner, Some(share));
        });
    }

    fn loaded(self: &Arc<Self>, mut inner: MutexGuard<'_, Inner>, share: Option<Share>) {
        inner.share = share;
        self.account(&mut inner);
        self.wake_by_ref();
    }
}

impl Wake for Subscription {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_due.swap(true, Ordering::SeqCst) {
            self.shared.agenda.call_on(self.clone());
        }
    }
}

impl Proposer for Subscription {
    fn system(&self) -> &Name {
        &self.address.system
    }

    /// Whatever keeps it from deciding ends in a wake-up.
    fn propose(self: Arc<Self>, opened: &Arc<Opened>, previews: &[Preview]) -> Offer {
        self.is_due.store(false, Ordering::SeqCst);
        let inner = &mut *self.inner.lock();
        let is_replaced =
            inner.desk.loaded.as_ref().is_some_and(|loaded| loaded.opened.incarnation != opened.incarnation);
        if inner.is_reading_journal
            || !inner.desk.may_decide()
            || (is_replaced || inner.is_shed) && inner.desk.has_links()
        {
            return Offer::Nothing;
        }
        inner.desk.loaded.take_if(|_| is_replaced);
        let timer = inner.desk.loaded.as_ref().and_then(|loaded| loaded.next_timer(&self.shared));
        if !inner.desk.has_calls() && timer.is_none_or(|at| at > Instant::now()) {
            inner.share = None;
            self.set_timer(inner);
            self.account(inner);
            return Offer::Nothing;
        }
        match &mut inner.desk.loaded {
            Some(loaded) if inner.desk.is_contended => {
                let (id, from) = (loaded.shelves.sources.id, loaded.journal.end().1);
                let mut reader = loaded.shelves.reader(&loaded.journal.draft, &[]);
                reader.read_ahead(
                    loaded.journal.draft.cursor(Source::Log),
                    TURNS_AHEAD * inner.desk.traffic.demand(),
                );
                reader.need.into_iter().for_each(|need| self.load(inner, need));
                inner.is_reading_journal = true;
                Offer::Turn(Turn { subscription: id, from, is_alone: !inner.desk.requests.is_empty() })
            }
            Some(_) if !inner.desk.is_stale => {
                self.decide(inner, previews).map_or(Offer::Nothing, Offer::Entry)
            }
            _ => {
                self.read_journal(inner, opened);
                Offer::Nothing
            }
        }
    }

    fn propose_in_turn(
        self: Arc<Self>,
        opened: &Arc<Opened>,
        entries: Result<Vec<Entry>>,
    ) -> Option<EntryProposal> {
        let inner = &mut *self.inner.lock();
        (inner.is_reading_journal, inner.desk.is_stale) = (false, false);
        match entries {
            Ok(entries) => {
                let end = inner.desk.loaded.as_ref().map(|loaded| loaded.journal.end().0);
                inner.desk.is_contended = entries.last().map(|last| last.id) != end;
                inner.desk.loaded.take_if(|loaded| {
                    loaded.opened.incarnation != opened.incarnation || !loaded.journal.catch_up(&entries)
                });
            }
            Err(error) => inner.desk.set_back(error),
        }
        if inner.desk.is_stale || inner.desk.loaded.is_none() {
            self.wake_by_ref();
            return None;
        }
        self.decide(inner, &[])
    }

    fn hear(self: Arc<Self>, entry: EntryId, verdict: Result<EntryVerdict>) {
        let inner = &mut *self.inner.lock();
        inner.desk.hear(entry, verdict);
        self.account(inner);
        self.wake_by_ref();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.shared.cache.state_resized(self.inner.get_mut().accounted_bytes, 0);
    }
}
