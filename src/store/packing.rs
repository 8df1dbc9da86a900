//! How a row of the log holds its messages. `postern.unpack` reads the same format in SQL.

use super::NewRun;
use crate::model::{Message, Name};

const RECORD_SEPARATOR: char = '\x1e';

/// Several runs, end to end.
#[derive(Default)]
pub struct Packed {
    pub envelopes: String,
    pub bodies: String,
    pub envelope_lengths: Vec<i32>,
    pub body_lengths: Vec<i32>,
}

impl Packed {
    pub fn new(runs: &[NewRun<'_>]) -> Self {
        let bytes = runs.iter().map(|run| run.bytes).sum();
        let mut packed = Self {
            envelopes: String::with_capacity(bytes),
            bodies: String::with_capacity(bytes),
            ..Self::default()
        };
        for run in runs {
            let (envelopes_before, bodies_before) = (packed.envelopes.len(), packed.bodies.len());
            for message in &run.messages {
                for field in [message.id(), &message.publisher, message.ordering_key()] {
                    packed.envelopes.push_str(field);
                    packed.envelopes.push('\t');
                }
                packed.envelopes.push_str(message.attributes_json());
                packed.envelopes.push('\n');
                packed.bodies.push_str(message.data());
                packed.bodies.push(RECORD_SEPARATOR);
            }
            packed.envelope_lengths.push((packed.envelopes.len() - envelopes_before) as i32);
            packed.body_lengths.push((packed.bodies.len() - bodies_before) as i32);
        }
        packed
    }
}

pub fn unpack(envelopes: &str, bodies: &[u8]) -> Option<Vec<Message>> {
    let mut bodies = str::from_utf8(bodies).ok()?.split(RECORD_SEPARATOR);
    let mut messages: Vec<Message> = Vec::new();
    for envelope in envelopes.split_terminator('\n') {
        let mut fields = envelope.splitn(4, '\t');
        let (id, publisher, ordering_key, attributes) =
            (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
        let same_publisher = messages.last().map(|last| &last.publisher).filter(|last| ***last == *publisher);
        let publisher = same_publisher.cloned().unwrap_or_else(|| Name::trusted(publisher));
        messages.push(Message::new(publisher, id, ordering_key, attributes, bodies.next()?));
    }
    Some(messages)
}
