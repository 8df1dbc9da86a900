//! Looking for messages: `/trace`, and a type's retained messages.

use axum::{
    Json,
    http::header,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::step;
use crate::{
    gateway::{Error, Found, Result, Stream},
    http::request::Call,
    model::{Position, json::with_raw_member, subscription::within},
};

fn describe(found: &Found) -> Value {
    let message = &found.message;
    json!({
        "id": message.id(),
        "messageType": message.message_type(),
        "topic": found.topic,
        "position": message.position(),
        "publisher": message.publisher, "acceptedAt": message.accepted_at(),
        "subject": message.attribute("subject"), "clientTrackingId": message.attribute("clienttrackingid"),
    })
}

pub async fn trace(call: Call) -> Result<Json<Value>> {
    let (query, mut messages) = (call.query(), Vec::new());
    let label = query.required("id")?;
    for found in call.gateway.find(&call.caller, label).await? {
        let trace = call.gateway.trace(&call.caller, &found).await?;
        let mut described = describe(&found);
        let states = trace.states.iter().map(
            |(address, state)| json!({ "system": address.system, "name": address.name, "state": state }),
        );
        (described["subscriptions"], described["moreSubscriptions"]) = (states.collect(), trace.more.into());
        messages.push(described);
    }
    Ok(Json(
        json!({ "messages": messages, "refusals": call.gateway.refusals(&call.caller, Some(label)).await? }),
    ))
}

pub async fn retained(call: Call) -> Result<Response> {
    let query = call.query();
    let limit = within("limit", query.number("limit")?.unwrap_or(100), 1..=1000).map_err(Error::invalid)?;
    let before = query.parsed::<Position>("before")?.unwrap_or(Position::MAX).max(1);
    let found =
        call.gateway.browse(&call.caller, Stream::Type(&step(&call, 1)), before, limit as usize).await?;
    let messages: Vec<_> =
        found.iter().map(|each| with_raw_member("message", each.message.data(), &describe(each))).collect();
    Ok(([(header::CONTENT_TYPE, "application/json")], format!(r#"{{"messages":[{}]}}"#, messages.join(",")))
        .into_response())
}
