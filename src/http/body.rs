//! Reading a body within its limits of size, time and memory.

use std::{io::Read, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, header},
};
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http_body_util::BodyExt;

use crate::{
    gateway::{Code, Error, Reservation, Result},
    model::Limits,
};

const CONTROL_BYTES: usize = 256 * 1024;
/// A message token in JSON, with room for indentation.
const BYTES_PER_TOKEN: usize = 64;
const GLIMPSE_BYTES: usize = 32 * 1024;
const GLIMPSE_TIME: Duration = Duration::from_millis(50);
const LARGE_ANSWER_BYTES: u64 = 16 * 1024;
const INFLATE_STEP: u64 = 256 * 1024;

#[derive(Clone, Copy)]
pub enum Limit {
    Message,
    Batch,
    /// Settings, ids and tokens.
    Control,
    /// With what sets it.
    Other(usize, &'static str),
}

struct Allowance<'a> {
    bytes: usize,
    setting: &'static str,
    memory: &'a mut Reservation,
}

pub async fn read(
    body: &mut Body,
    headers: &HeaderMap,
    limit: Limit,
    limits: &Limits,
    memory: &mut Reservation,
) -> Result<Bytes> {
    let (bytes, setting) = match limit {
        Limit::Other(bytes, setting) => (bytes, setting),
        Limit::Message => (limits.message_bytes, "limits.message_bytes"),
        Limit::Batch => (limits.batch_bytes, "limits.batch_bytes"),
        Limit::Control => {
            (CONTROL_BYTES.max(limits.batch_messages * BYTES_PER_TOKEN), "limits.batch_messages")
        }
    };
    let mut allowance = Allowance { bytes, setting, memory };
    let is_gzip = is_gzip(headers)?;
    // All at once, since bodies that had each got part of their room would keep each other from the rest.
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    allowance.admit(announced, 0)?;
    if !allowance.memory.grow(announced) && !Box::pin(allowance.memory.wait_to_grow(announced)).await {
        return Err(Error::out_of_memory());
    }

    let seconds = limits.body_seconds;
    let too_slow = |_| {
        Error::new(
            Code::RequestTimeout,
            format!("The body did not arrive within {seconds} s (limits.body_seconds)."),
        )
    };
    let sent = tokio::time::timeout(Duration::from_secs(seconds), collect(body, announced, &mut allowance))
        .await
        .map_err(too_slow)??;
    if is_gzip { inflate(&sent, &mut allowance).await } else { Ok(sent) }
}

/// The start of a body that is refused, if it is at hand.
pub async fn glimpse(body: &mut Body) -> Vec<u8> {
    let mut start = Vec::new();
    let read = async {
        while start.len() < GLIMPSE_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            start.extend(frame.data_ref().into_iter().flatten().take(GLIMPSE_BYTES));
        }
    };
    _ = tokio::time::timeout(GLIMPSE_TIME, read).await;
    start
}

impl Allowance<'_> {
    /// Allows the body to grow by `more`, to `total`.
    fn admit(&mut self, total: usize, more: usize) -> Result<()> {
        if total > self.bytes {
            return Err(Error::new(
                Code::TooLarge,
                format!("The body is over {} bytes ({}).", self.bytes, self.setting),
            ));
        }
        if !self.memory.grow(more) {
            return Err(Error::out_of_memory());
        }
        Ok(())
    }
}

async fn collect(body: &mut Body, announced: usize, allowance: &mut Allowance<'_>) -> Result<Bytes> {
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|_| Error::invalid("The body was cut off or badly framed; send it again."))?;
        let Ok(chunk) = frame.into_data() else { continue };
        let total = whole.len() + chunk.len();
        allowance.admit(total, total.saturating_sub(announced.max(whole.len())))?;
        if whole.is_empty() && body.is_end_stream() {
            return Ok(chunk);
        }
        whole.reserve(announced.saturating_sub(whole.len()));
        whole.extend_from_slice(&chunk);
    }
    Ok(whole.into())
}

/// In steps, so that a small body that inflates a thousandfold holds neither memory nor the thread.
async fn inflate(compressed: &[u8], allowance: &mut Allowance<'_>) -> Result<Bytes> {
    let mut decoder = MultiGzDecoder::new(compressed);
    let mut whole = Vec::new();
    loop {
        let more = decoder.by_ref().take(INFLATE_STEP).read_to_end(&mut whole);
        let more = more.map_err(|error| {
            Error::invalid(format!("Content-Encoding says gzip, but the body is not: {error}."))
        })?;
        allowance.admit(whole.len(), more)?;
        if (more as u64) < INFLATE_STEP {
            return Ok(whole.into());
        }
        tokio::task::yield_now().await;
    }
}

fn is_gzip(headers: &HeaderMap) -> Result<bool> {
    match headers.get(header::CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase()).as_deref()
    {
        None | Some(b"" | b"identity") => Ok(false),
        Some(b"gzip" | b"x-gzip") => Ok(true),
        Some(_) => Err(Error::new(Code::UnsupportedEncoding, "Content-Encoding must be gzip, or left out.")),
    }
}

/// An answer that keeps its share of memory for as long as the client takes to read it.
pub fn holding(text: impl AsRef<[u8]> + Send + 'static, memory: Reservation) -> Body {
    struct Held<Text> {
        text: Text,
        _memory: Reservation,
    }
    impl<Text: AsRef<[u8]>> AsRef<[u8]> for Held<Text> {
        fn as_ref(&self) -> &[u8] {
            self.text.as_ref()
        }
    }
    Bytes::from_owner(Held { text, _memory: memory }).into()
}

/// Marks a large answer that has its share of memory already, or needs none.
#[derive(Clone)]
pub struct Counted;

/// A socket may not take it at once, so that it stays in memory while its client reads.
pub fn is_large(body: &Body) -> bool {
    body.size_hint().lower() > LARGE_ANSWER_BYTES
}
