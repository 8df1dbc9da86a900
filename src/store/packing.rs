//! How a row of the log holds its messages. `postern.unpack` reads the same format in SQL.

use sqlx::{
    Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgTypeInfo},
};

use super::NewRun;
use crate::model::{Message, Name};

pub fn envelope(message: &Message) -> [&str; 8] {
    [
        message.id(),
        "\t",
        &message.publisher,
        "\t",
        message.ordering_key(),
        "\t",
        message.attributes_json(),
        "\n",
    ]
}

pub fn body(message: &Message) -> [&str; 2] {
    [message.data(), "\x1e"]
}

/// The running total of `size` at the end of each run.
pub fn ends(runs: &[NewRun<'_>], size: impl Fn(&Message) -> usize) -> Vec<i32> {
    let mut total = 0;
    let end = |run: &NewRun<'_>| {
        total += run.messages.iter().map(|message| size(message)).sum::<usize>();
        total as i32
    };
    runs.iter().map(end).collect()
}

/// One column of several runs, end to end, written straight into the statement.
pub struct Packed<'a, Pieces> {
    runs: &'a [NewRun<'a>],
    pieces: Pieces,
}

impl<'a, const N: usize, Pieces: Fn(&Message) -> [&str; N]> Packed<'a, Pieces> {
    pub fn new(runs: &'a [NewRun<'a>], pieces: Pieces) -> Self {
        Self { runs, pieces }
    }

    pub fn ends(&self) -> Vec<i32> {
        ends(self.runs, |message| (self.pieces)(message).iter().map(|piece| piece.len()).sum())
    }
}

impl<Pieces> Type<Postgres> for Packed<'_, Pieces> {
    fn type_info() -> PgTypeInfo {
        <[u8] as Type<Postgres>>::type_info()
    }
}

impl<const N: usize, Pieces: Fn(&Message) -> [&str; N]> Encode<'_, Postgres> for Packed<'_, Pieces> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.reserve(self.runs.iter().map(|run| run.bytes).sum());
        for message in self.runs.iter().flat_map(|run| &run.messages) {
            for piece in (self.pieces)(message) {
                buffer.extend_from_slice(piece.as_bytes());
            }
        }
        Ok(IsNull::No)
    }
}

pub fn unpack(envelopes: &str, bodies: &[u8]) -> Option<Vec<Message>> {
    let mut bodies = str::from_utf8(bodies).ok()?.split('\x1e');
    let mut messages: Vec<Message> = Vec::new();
    for envelope in envelopes.split_terminator('\n') {
        let mut fields = envelope.splitn(4, '\t');
        let id = fields.next()?;
        let publisher = fields.next()?;
        let ordering_key = fields.next()?;
        let attributes = fields.next()?;
        let same_publisher = messages.last().map(|last| &last.publisher).filter(|last| ***last == *publisher);
        let publisher = same_publisher.cloned().unwrap_or_else(|| Name::trusted(publisher));
        messages.push(Message::new(publisher, id, ordering_key, attributes, bodies.next()?));
    }
    Some(messages)
}
