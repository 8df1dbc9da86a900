//! The headers that every way of publishing takes.

use axum::http::HeaderName;
use bytes::Bytes;
use utoipa::IntoParams;

use super::{
    body::{Limit, glimpse},
    request::Call,
};
use crate::gateway::{Code, Error, PublishOptions, Publishing, Reservation, Result};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const ORDERING_KEY: HeaderName = HeaderName::from_static("x-messagingapi-orderingkey");
const DELIVER_AT: HeaderName = HeaderName::from_static("x-messagingapi-deliverat");
const TRACKING_ID: HeaderName = HeaderName::from_static("x-ms-client-tracking-id");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Headers<'a> {
    /// A repeat of the request with the same key stores nothing more.
    #[param(rename = "Idempotency-Key", max_length = 1024)]
    idempotency_key: Option<&'a str>,
    /// An ordered subscription gets the messages of one key one at a time.
    #[param(rename = "X-MessagingApi-OrderingKey", max_length = 1024)]
    ordering_key: Option<&'a str>,
    /// Holds the message back until this RFC 3339 time.
    #[param(rename = "X-MessagingApi-DeliverAt")]
    deliver_at: Option<&'a str>,
    /// Passed on to receivers.
    #[param(rename = "x-ms-client-tracking-id", max_length = 1024)]
    tracking_id: Option<&'a str>,
    /// Passed on to receivers.
    traceparent: Option<&'a str>,
}

/// All that a publish needs from its request. A refusal is noted, so that a trace finds it.
pub async fn admit(
    call: &Call,
    stream: &str,
    publishing: Result<Publishing>,
    limit: Limit,
) -> Result<(Publishing, (Bytes, Reservation), PublishOptions)> {
    let mut body = call.take_body();
    let admitted = async {
        let (publishing, options) = (publishing?, Headers::read(call)?.into_options()?);
        Ok::<_, Error>((publishing, call.read(&mut body, limit).await?, options))
    };
    let refusal = match admitted.await {
        Err(refusal) if refusal.code != Code::Overloaded => refusal,
        outcome => return outcome,
    };
    // Reading would tell a client that is waiting for leave to send its body.
    let start =
        if call.headers.contains_key("expect") { Vec::new() } else { Box::pin(glimpse(&mut body)).await };
    call.gateway.publisher.note_early_refusal(
        &call.caller,
        stream,
        &start,
        call.header(TRACKING_ID).unwrap_or_default(),
        &refusal,
    );
    Err(refusal)
}

impl<'a> Headers<'a> {
    fn read(call: &'a Call) -> Result<Self> {
        Ok(Self {
            idempotency_key: call.header(IDEMPOTENCY_KEY)?,
            ordering_key: call.header(ORDERING_KEY)?,
            deliver_at: call.header(DELIVER_AT)?,
            tracking_id: call.header(TRACKING_ID)?,
            traceparent: call.header(TRACEPARENT).unwrap_or_default(),
        })
    }

    fn into_options(self) -> Result<PublishOptions> {
        let deliver_at = self.deliver_at.map(str::parse).transpose();
        Ok(PublishOptions {
            idempotency_key: self.idempotency_key.map(Into::into),
            ordering_key: self.ordering_key.map(Into::into),
            deliver_at: deliver_at
                .map_err(|error| Error::invalid(format!("X-MessagingApi-DeliverAt: {error}.")))?,
            tracking_id: self.tracking_id.map(Into::into),
            traceparent: self.traceparent.map(Into::into),
        })
    }
}
