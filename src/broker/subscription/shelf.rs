//! Where a subscription finds messages. It keeps none of its own: only which runs lie ahead, and for
//! one round what has just been loaded, which the cache might otherwise evict before it is used.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::{
    broker::{
        commit::Preview,
        log::{Log, SharedIndex},
        state::{Next, Shelf, State},
    },
    model::{
        Page, Position, Run, Selection, SubscriptionId,
        filter::Filter,
        journal::{Epoch, Slot, Source},
        subscription::{Address, Settings},
    },
};

const FIRST_PAGE_BYTES: usize = 32 * 1024;
/// Until pages have grown, each message that is wanted is taken to be this large.
const USUAL_MESSAGE_BYTES: usize = 1024;
pub const MAX_PAGE_BYTES: usize = 1024 * 1024;
/// Pages grow, and are read ahead, while they are used up within this time.
const DRAINING: Duration = Duration::from_millis(250);
/// About the nanoseconds that a round may spend on its filter. Beyond that a worker judges.
const INLINE_FILTER_COST: usize = 1_000_000;

/// What a round has found missing.
pub enum Need {
    Page {
        after: Slot,
        max_bytes: usize,
    },
    /// Messages that are held.
    Runs(Vec<Position>),
    Redriven(Position),
    Verdicts(Filter, Vec<Arc<Run>>),
    /// "Nothing there" must hold for what other gateways have accepted too.
    Head,
}

pub enum Supply {
    Page { after: Slot, page: Page },
    Runs(Source, Vec<Arc<Run>>),
    Verdicts(Filter, Vec<(Arc<Run>, Vec<bool>)>),
    Head { asked: Instant },
}

/// What loading needs to know of a subscription.
#[derive(Clone)]
pub struct Sources {
    pub id: SubscriptionId,
    pub selection: Selection,
    pub log: Arc<Log>,
    pub redriven: SharedIndex,
}

pub struct Shelves {
    pub sources: Sources,
    address: Address,
    /// What the windows were filled under.
    basis: Option<(Epoch, Option<Arc<Settings>>)>,
    windows: [Window; 2],
    pinned: Vec<(Source, Arc<Run>)>,
    was_supplied: bool,
    /// By the first position of each run.
    verdicts: Option<(Filter, HashMap<Position, Vec<bool>>)>,
    page_bytes: usize,
    last_page_at: Instant,
    pub head_checked_at: Option<Instant>,
}

/// The last position of each of the subscription's runs between two positions.
#[derive(Default)]
struct Window {
    after: Position,
    end: Position,
    lasts: VecDeque<Position>,
    /// Of the last page, where it began.
    page_after: Position,
}

/// The shelves during one round.
pub struct Reader<'a> {
    pub shelves: &'a mut Shelves,
    pub preview: Option<&'a Preview>,
    /// The head at the start of the round.
    pub head: Position,
    pub need: Option<Need>,
    pub has_used_preview: bool,
    filter_cost: usize,
}

impl Sources {
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.redriven, &other.redriven)
    }
}

impl Shelves {
    pub fn new(id: SubscriptionId, address: Address, log: Arc<Log>) -> Self {
        Self {
            sources: Sources {
                id,
                selection: address.selection(None),
                log,
                redriven: SharedIndex::default(),
            },
            address,
            basis: None,
            windows: Default::default(),
            pinned: Vec::new(),
            was_supplied: false,
            verdicts: None,
            page_bytes: FIRST_PAGE_BYTES,
            last_page_at: Instant::now() - DRAINING,
            head_checked_at: None,
        }
    }

    pub fn reader<'a>(&'a mut self, state: &State, previews: &'a [Preview]) -> Reader<'a> {
        self.follow(state.epoch(), state.settings());
        let (topic, head) = (self.sources.log.topic.id, self.sources.log.head());
        let preview = previews.iter().find(|preview| preview.topic == topic);
        Reader { shelves: self, preview, head, need: None, has_used_preview: false, filter_cost: 0 }
    }

    pub fn supply(&mut self, supply: Supply) {
        self.was_supplied = true;
        match supply {
            Supply::Page { after, page } => {
                let window = &mut self.windows[after.source as usize];
                if window.end != after.position {
                    *window = Window { after: after.position, ..Window::default() };
                }
                (window.page_after, window.end) = (after.position, page.end.max(after.position));
                window.lasts.extend(page.runs.iter().map(|run| run.last()));
                self.pinned.extend(page.runs.into_iter().map(|run| (after.source, run)));
                let is_draining =
                    std::mem::replace(&mut self.last_page_at, Instant::now()).elapsed() < DRAINING;
                self.page_bytes =
                    if is_draining { MAX_PAGE_BYTES.min(4 * self.page_bytes) } else { FIRST_PAGE_BYTES };
            }
            Supply::Runs(source, runs) => self.pinned.extend(runs.into_iter().map(|run| (source, run))),
            Supply::Verdicts(filter, judged) => {
                self.pinned.extend(judged.iter().map(|(run, _)| (Source::Log, run.clone())));
                self.verdicts =
                    Some((filter, judged.into_iter().map(|(run, verdicts)| (run.first, verdicts)).collect()));
            }
            Supply::Head { asked } => self.head_checked_at = Some(asked),
        }
    }

    pub fn end_round(&mut self) {
        (self.pinned, self.was_supplied) = (Vec::new(), false);
    }

    pub fn bytes(&self) -> usize {
        self.windows.iter().map(|window| window.lasts.capacity() * size_of::<Position>()).sum()
    }

    /// A seek reads the redriven from the start again, though some have been settled since. A new filter may want other types.
    fn follow(&mut self, epoch: Epoch, settings: Option<&Arc<Settings>>) {
        let known = self.basis.as_ref().map(|(epoch, settings)| (*epoch, settings.as_ref().map(Arc::as_ptr)));
        if known == Some((epoch, settings.map(Arc::as_ptr))) {
            return;
        }
        let selection = self.address.selection(settings.map(|settings| &**settings));
        if known.is_some_and(|(before, _)| before != epoch) || selection != self.sources.selection {
            (self.sources.redriven, self.windows, self.pinned) = Default::default();
        }
        (self.basis, self.sources.selection) = (Some((epoch, settings.cloned())), selection);
    }

    fn find(&self, slot: Slot) -> Option<Arc<Run>> {
        let cached = match slot.source {
            Source::Log => self.sources.log.cached(slot.position),
            Source::Redriven => self.sources.redriven.lock().holding(slot.position).cloned(),
        };
        let is_it = |(source, run): &&(Source, Arc<Run>)| *source == slot.source && run.holds(slot.position);
        cached.or_else(|| self.pinned.iter().find(is_it).map(|(_, run)| run.clone()))
    }

    fn next(&self, after: Slot) -> Option<Next> {
        let window = &self.windows[after.source as usize];
        if (window.after..window.end).contains(&after.position) {
            let next = window.lasts.get(window.lasts.partition_point(|last| *last <= after.position));
            let Some(last) = next else { return Some(Next::Gap(window.end)) };
            return self.find(after.source.at(*last)).map(Next::Run);
        }
        (after.source == Source::Log)
            .then(|| self.sources.log.next(&self.sources.selection, after.position))?
    }

    fn page_after(&self, after: Slot) -> Need {
        Need::Page { after, max_bytes: self.page_bytes }
    }
}

impl Reader<'_> {
    /// Asks for the next page while the last is being handed out, or until `count` messages are at hand.
    pub fn read_ahead(&mut self, cursor: Position, count: usize) {
        let window = &mut self.shelves.windows[Source::Log as usize];
        if (window.after..=window.end).contains(&cursor) {
            window.after = cursor;
            while window.lasts.pop_front_if(|last| *last <= cursor).is_some() {}
        }
        let is_draining = self.shelves.page_bytes == MAX_PAGE_BYTES
            && (window.page_after + 1..window.end).contains(&cursor);
        let (mut after, mut at_hand) = (if is_draining { window.end } else { cursor }, 0);
        while self.need.is_none() && at_hand < count.max(is_draining.into()) {
            match self.shelves.next(Source::Log.at(after)) {
                Some(Next::Run(run)) => {
                    (after, at_hand) = (run.last(), at_hand + run.last().since(after.max(run.first - 1)))
                }
                Some(Next::Gap(end)) => after = end,
                Some(Next::End) => return,
                None => self.need = Some(self.shelves.page_after(Source::Log.at(after))),
            }
        }
    }

    /// Sizes the page that is missing. Returns `true` if it is worth waiting for, rather than handing out a short batch.
    pub fn awaits_page(&mut self, demand: usize) -> bool {
        let Some(Need::Page { max_bytes, .. }) = &mut self.need else { return false };
        *max_bytes = (demand * USUAL_MESSAGE_BYTES).clamp(*max_bytes, MAX_PAGE_BYTES);
        !self.shelves.was_supplied
    }

    fn previewed(&mut self, after: Position) -> Next {
        let runs =
            self.preview.filter(|preview| preview.after <= after).map_or(&[][..], |preview| &preview.runs);
        let next = runs.iter().find(|run| run.last() > after && self.takes(run));
        self.has_used_preview |= next.is_some();
        next.cloned().map_or(Next::End, Next::Run)
    }
}

impl Shelf for Reader<'_> {
    fn next(&mut self, after: Slot) -> Option<Next> {
        match self.shelves.next(after) {
            Some(Next::End) => Some(self.previewed(after.position)),
            None => {
                self.need.get_or_insert_with(|| self.shelves.page_after(after));
                None
            }
            next => next,
        }
    }

    fn run_at(&mut self, slot: Slot) -> Option<Arc<Run>> {
        if slot.source == Source::Log && slot.position > self.shelves.sources.log.head() {
            let previewed =
                self.preview.and_then(|preview| preview.runs.iter().find(|run| run.holds(slot.position)));
            self.has_used_preview |= previewed.is_some();
            // Otherwise it is in a commit that is still on its way, or the head is out of date.
            return previewed.cloned().or_else(|| {
                self.need.get_or_insert(Need::Head);
                None
            });
        }
        let found = self.shelves.find(slot);
        match (&found, &mut self.need, slot.source) {
            (None, None, Source::Redriven) => self.need = Some(Need::Redriven(slot.position)),
            (None, None, Source::Log) => self.need = Some(Need::Runs(vec![slot.position])),
            (None, Some(Need::Runs(positions)), Source::Log) => positions.push(slot.position),
            _ => {}
        }
        found
    }

    fn takes(&self, run: &Run) -> bool {
        self.shelves.sources.selection.takes(&run.message_type)
    }

    fn passes(&mut self, filter: &Filter, run: &Arc<Run>, position: Position) -> Option<bool> {
        let (index, is_previewed) = (run.index(position), run.first > self.head);
        let judged = self
            .shelves
            .verdicts
            .as_ref()
            .and_then(|(by, verdicts)| verdicts.get(&run.first).filter(|_| by.is_same(filter)));
        if let Some(verdicts) = judged {
            return Some(verdicts[index]);
        }
        let message = run.messages.get(index);
        self.filter_cost += filter.cost(message);
        if self.filter_cost <= INLINE_FILTER_COST {
            return Some(filter.matches(&run.message_type, message));
        }
        if self.need.is_none() && !is_previewed {
            let mut bytes = 0;
            let following = std::iter::successors(Some(run.clone()), |run| {
                bytes += run.messages.bytes();
                let Next::Run(next) = self.shelves.next(Source::Log.at(run.last()))? else { return None };
                (bytes < MAX_PAGE_BYTES).then_some(next)
            });
            self.need = Some(Need::Verdicts(filter.clone(), following.collect()));
        }
        None
    }
}
