//! Where a log will end once this gateway's commits have landed. The database only has to check that.

use foldhash::HashMap;

use super::lanes::Lane;
use crate::{
    model::{Name, Position},
    store::{Landing, LogProposal},
};

/// An open topic can see any number of types.
const MAX_TYPES: usize = 10_000;

#[derive(Default)]
pub struct Tip {
    /// As of the highest landing so far.
    link: i64,
    head: Position,
    counts: HashMap<Name, i64>,
    in_flight: Vec<Flight>,
    /// The last commit landed where it was expected to, so no other gateway seems to be writing.
    is_trusted: bool,
}

struct Flight {
    nonce: i64,
    lane: Lane,
    sizes: Vec<(Name, usize)>,
}

impl Tip {
    /// Fills in what the proposal expects. Returns the head that it should land on, if that is likely.
    pub fn expect(&mut self, proposal: &mut LogProposal, lane: Lane) -> Option<Position> {
        let (mut link, mut head, mut ahead) = (self.link, self.head, HashMap::<&Name, i64>::default());
        for flight in &self.in_flight {
            link ^= flight.nonce;
            for (message_type, size) in &flight.sizes {
                *ahead.entry(message_type).or_default() += *size as i64;
                head = head + *size;
            }
        }
        for run in &mut proposal.runs {
            run.count_before = self
                .counts
                .get(&run.message_type)
                .map(|count| count + ahead.get(&run.message_type).unwrap_or(&0));
        }
        (proposal.known_head, proposal.expected_link) = (self.head, link);
        if !proposal.runs.is_empty() {
            proposal.nonce = rand::random();
            let sizes =
                proposal.runs.iter().map(|run| (run.message_type.clone(), run.messages.len())).collect();
            self.in_flight.push(Flight { nonce: proposal.nonce, lane, sizes });
        }
        self.is_trusted.then_some(head)
    }

    /// Whether one more commit on this lane would only queue for the topic's lock, behind other gateways' and its own.
    pub fn is_crowded(&self, lane: Lane) -> bool {
        !self.is_trusted && self.in_flight.iter().any(|flight| flight.lane == lane)
    }

    /// `None` if it did not land, or may not have.
    pub fn conclude(&mut self, proposal: &LogProposal, landing: Option<&Landing>) {
        self.in_flight.retain(|flight| flight.nonce != proposal.nonce);
        let Some(landing) = landing else { return };
        self.is_trusted = landing.previous_link == proposal.expected_link;
        if landing.previous_head < self.head {
            return;
        }
        if landing.previous_link != self.link || self.counts.len() > MAX_TYPES {
            self.counts.clear();
        }
        (self.link, self.head) = (landing.previous_link ^ proposal.nonce, landing.previous_head);
        for (run, count) in proposal.runs.iter().zip(&landing.counts_before) {
            self.counts.insert(run.message_type.clone(), *count);
        }
        for run in &proposal.runs {
            self.counts
                .entry(run.message_type.clone())
                .and_modify(|count| *count += run.messages.len() as i64);
            self.head = self.head + run.messages.len();
        }
    }
}
