use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::Response,
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    addressed::{Addressed, MESSAGE_ID, Message, header_value},
    settle::{AcknowledgedBatch, LOCKED_UNTIL, RefusedToken},
};
use crate::{
    contracts::Deprecation,
    gateway::{self, Acknowledge, Delivery, Disclosed, Error, ReceiveOptions, Result},
    http::{body, deprecation::announce, request::Call},
};

const MESSAGE_TOKEN: HeaderName = HeaderName::from_static("x-messagingapi-messagetoken");
const MESSAGE_TYPE: HeaderName = HeaderName::from_static("x-messagingapi-messagetype");
const DELIVERY_COUNT: HeaderName = HeaderName::from_static("x-messagingapi-deliverycount");
const JSON: &str = "application/json";
const CLOUD_EVENT: &str = "application/cloudevents+json";
const DEFAULT_BATCH: usize = 100;

#[derive(IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
struct Parameters<'a> {
    /// How long to wait for a message; 90 unless the operator says otherwise.
    #[param(maximum = 120)]
    wait_seconds: Option<u32>,
    /// How long to lock it, instead of the subscription's setting.
    #[param(minimum = 1, maximum = 86400)]
    lock_seconds: Option<u32>,
    /// The token of a message to acknowledge first. If it is refused, nothing is received.
    acknowledge: Option<&'a str>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "describes what `Stored::envelope` writes")]
pub struct CloudEvent {
    specversion: String,
    id: String,
    r#type: String,
    source: String,
    #[schema(format = DateTime)]
    time: String,
    subject: Option<String>,
    datacontenttype: String,
    clienttrackingid: Option<String>,
    traceparent: Option<String>,
    data: Message,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "describes what `write_batch` writes")]
struct Batch {
    messages: Vec<Received>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LastBatch {
    /// The tokens of the messages to acknowledge.
    #[serde(default)]
    acknowledge: Vec<String>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "describes what `acknowledge_and_receive` writes")]
struct NextBatch {
    acknowledged: usize,
    failed: Vec<RefusedToken>,
    messages: Vec<Received>,
}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "describes what `write_batch` writes")]
struct Received {
    message_token: String,
    delivery_count: u32,
    #[schema(format = DateTime)]
    locked_until: String,
    id: String,
    r#type: String,
    client_tracking_id: Option<String>,
    traceparent: Option<String>,
    message: Message,
}

/// Receive one message
///
/// Waits for a message and locks it. Acknowledge it with its token, or it comes back.
/// With `Accept: application/cloudevents+json` it comes inside its CloudEvent.
#[utoipa::path(
    get,
    path = "/message/{type}/receive",
    operation_id = "receive",
    tag = "consume",
    params(Parameters),
    responses(
        (
            status = 200,
            description = "The message, as it was published.",
            body = Message,
            headers(
                ("X-MessagingApi-MessageToken" = String),
                ("X-MessagingApi-DeliveryCount" = u32),
                ("X-MessagingApi-LockedUntil" = String),
                ("X-MessagingApi-MessageId" = String),
                ("X-MessagingApi-MessageType" = String),
            ),
        ),
        (status = 202, description = "Nothing arrived in time."),
    ),
)]
pub async fn receive(call: Call) -> Result<Response> {
    let gateway::Received { mut deliveries, memory, deprecation, .. } = take(&call, false, &[]).await?;
    let Some(Delivery { token, delivery_count, locked_until, message }) = deliveries.pop() else {
        return Ok(nothing(deprecation));
    };
    let (content_type, text) = if wants_envelope(&call.headers) {
        (CLOUD_EVENT, message.envelope())
    } else {
        (JSON, message.data().to_owned())
    };
    let mut response = found(deprecation, content_type, body::holding(text, memory));
    let headers = response.headers_mut();
    headers.insert(MESSAGE_TOKEN, header_value(&token.encode()));
    headers.insert(DELIVERY_COUNT, delivery_count.into());
    headers.insert(LOCKED_UNTIL, header_value(&locked_until.to_string()));
    headers.insert(MESSAGE_ID, header_value(message.id()));
    headers.insert(MESSAGE_TYPE, header_value(message.message_type()));
    for (name, value) in message.parts().tracing().headers() {
        headers.insert(name, header_value(&value));
    }
    Ok(response)
}

/// Receive several messages
///
/// Answers as soon as there is one, without waiting to fill the batch.
#[utoipa::path(
    get,
    path = "/message/{type}/receive-batch",
    operation_id = "receiveBatch",
    tag = "consume",
    params(Parameters, ("maxMessages" = Option<u32>, Query, minimum = 1, description = "100 if left out.")),
    responses(
        (status = 200, description = "At least one message.", body = Batch),
        (status = 202, description = "Nothing arrived in time."),
    ),
)]
pub async fn receive_batch(call: Call) -> Result<Response> {
    let gateway::Received { deliveries, memory, deprecation, .. } = take(&call, true, &[]).await?;
    if deliveries.is_empty() {
        return Ok(nothing(deprecation));
    }
    Ok(found(
        deprecation,
        JSON,
        body::holding(write_batch("{", &deliveries, wants_envelope(&call.headers)), memory),
    ))
}

/// Acknowledge the last batch and receive the next
///
/// One call and one commit where `acknowledge-batch` and `receive-batch` take two. A refused token holds up nothing.
#[utoipa::path(
    post,
    path = "/message/{type}/receive-batch",
    operation_id = "acknowledgeAndReceiveBatch",
    tag = "consume",
    params(Parameters, ("maxMessages" = Option<u32>, Query, minimum = 1, description = "100 if left out.")),
    request_body = LastBatch,
    responses(
        (status = 200, description = "At least one message, or a token that was refused.", body = NextBatch),
        (status = 202, description = "All are acknowledged, and nothing arrived in time."),
    ),
)]
pub async fn acknowledge_and_receive(call: Call) -> Result<Response> {
    let LastBatch { acknowledge } = call.json().await?;
    let gateway::Received { outcomes, deliveries, memory, deprecation } =
        take(&call, true, &acknowledge).await?;
    let acknowledged = AcknowledgedBatch::new(&acknowledge, outcomes);
    if deliveries.is_empty() && acknowledged.failed.is_empty() {
        return Ok(nothing(deprecation));
    }
    let mut opening = serde_json::json!(acknowledged).to_string();
    opening.replace_range(opening.len() - 1.., ",");
    Ok(found(
        deprecation,
        JSON,
        body::holding(write_batch(&opening, &deliveries, wants_envelope(&call.headers)), memory),
    ))
}

async fn take(call: &Call, is_batch: bool, batch: &[String]) -> Result<gateway::Received> {
    let addressed = Addressed::new(call);
    let query = &addressed.query;
    let Parameters { wait_seconds, lock_seconds, acknowledge } = Parameters {
        wait_seconds: query.number("waitSeconds")?,
        lock_seconds: query.number("lockSeconds")?,
        acknowledge: query.text("acknowledge")?,
    };
    if acknowledge.is_some() && !batch.is_empty() {
        return Err(Error::invalid(
            "Send the tokens to acknowledge in the body or in the query, not in both.",
        ));
    }
    let default_batch = DEFAULT_BATCH.min(call.gateway.config.limits.batch_messages) as u32;
    let max_messages = if is_batch { query.number("maxMessages")?.unwrap_or(default_batch) } else { 1 };
    call.gateway
        .consumer
        .receive(
            &call.caller,
            addressed.target()?,
            ReceiveOptions {
                max_messages,
                wait_seconds,
                lock_seconds,
                acknowledge: Acknowledge { first: acknowledge, batch },
            },
        )
        .await
}

/// By hand, because serde would parse each message again before letting it through unchanged.
fn write_batch(opening: &str, deliveries: &[Delivery], as_envelopes: bool) -> String {
    let mut json =
        String::with_capacity(deliveries.iter().map(|delivery| delivery.message.bytes() + 200).sum());
    json.extend([opening, r#""messages":["#]);
    // One receive's locks all end together.
    let locked_until = deliveries.first().map(|first| first.locked_until.to_string()).unwrap_or_default();
    for Delivery { token, delivery_count, message, .. } in deliveries {
        json.push_str(r#"{"messageToken":""#);
        token.write_to(&mut json);
        json.extend([
            r#"","lockedUntil":""#,
            &locked_until,
            r#"","deliveryCount":"#,
            itoa::Buffer::new().format(*delivery_count),
        ]);
        write_message(&mut json, message, as_envelopes);
        json.push_str("},");
    }
    json.truncate(json.trim_end_matches(',').len());
    json + "]}"
}

fn write_message(json: &mut String, message: &Disclosed, as_envelope: bool) {
    json.extend([r#","type":""#, message.message_type(), "\""]);
    let tracing = message.parts().tracing();
    let texts = [
        ("id", Some(message.id())),
        ("clientTrackingId", tracing.tracking_id.as_deref()),
        ("traceparent", tracing.traceparent.as_deref()),
    ];
    for (key, text) in texts {
        if let Some(text) = text {
            json.extend([",\"", key, "\":"]);
            crate::model::json::write_string(json, text);
        }
    }
    json.push_str(r#","message":"#);
    if as_envelope { message.write_envelope(json) } else { json.push_str(message.data()) }
}

fn wants_envelope(headers: &HeaderMap) -> bool {
    let accepted = headers
        .get_all(header::ACCEPT)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','));
    let mut types = accepted.map(|range| range.split(';').next().unwrap_or_default().trim());
    // A generated client lists both, and expects the first.
    types
        .find(|name| name.eq_ignore_ascii_case(JSON) || name.eq_ignore_ascii_case(CLOUD_EVENT))
        .is_some_and(|name| name.len() == CLOUD_EVENT.len())
}

fn found(deprecation: Option<Deprecation>, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    if body::is_large(response.body()) {
        response.extensions_mut().insert(body::Counted);
    }
    *response.headers_mut() = HeaderMap::with_capacity(12);
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        // Makes a Logic App poll again at once.
        (header::RETRY_AFTER, HeaderValue::from_static("0")),
    ]);
    announce(deprecation, response)
}

fn nothing(deprecation: Option<Deprecation>) -> Response {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::ACCEPTED;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    announce(deprecation, response)
}
