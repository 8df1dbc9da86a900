use axum::{Json, response::Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::addressed::{MESSAGE_ID, Message, header_value, step};
use crate::{
    gateway::{Accepted, Result, Shape},
    http::{
        body::Limit,
        deprecation::announce,
        publish_headers::{Headers, admit},
        request::Call,
    },
};

#[derive(Serialize, ToSchema)]
struct PublishedBatch<'a> {
    ids: Vec<&'a str>,
}

#[derive(Serialize, ToSchema)]
pub struct Cancelled {
    cancelled: u64,
}

/// Publish one message
#[utoipa::path(
    post,
    path = "/message/{type}/publish",
    operation_id = "publish",
    params(Headers),
    request_body = Message,
    responses(
        (status = 200, description = "The message is stored.", headers(("X-MessagingApi-MessageId" = String))),
    ),
)]
pub async fn publish(call: Call) -> Result<Response> {
    let Accepted { ids, deprecation } = store(&call, Shape::Single, Limit::Message).await?;
    Ok(announce(deprecation, [(MESSAGE_ID, header_value(&ids))]))
}

/// Publish several messages, all or none
#[utoipa::path(
    post,
    path = "/message/{type}/publish-batch",
    operation_id = "publishBatch",
    params(Headers),
    request_body = Vec<Message>,
    responses((status = 200, description = "All are stored.", body = PublishedBatch)),
)]
pub async fn publish_batch(call: Call) -> Result<Response> {
    let Accepted { ids, deprecation } = store(&call, Shape::Batch, Limit::Batch).await?;
    Ok(announce(deprecation, Json(PublishedBatch { ids: ids.lines().collect() })))
}

/// Cancel a message that is scheduled for later
#[utoipa::path(delete, path = "/message/{type}/scheduled/{id}", operation_id = "cancelScheduled", tag = "subscriptions",
    params(("id" = String, Path, description = "The message's id.")),
    responses((status = 200, description = "How many of the caller's had this id.", body = Cancelled)))]
pub async fn cancel(call: Call) -> Result<Json<Cancelled>> {
    let query = call.query();
    query.allow_only(&["system"])?;
    let cancelled = call
        .gateway
        .manager
        .cancel_scheduled(&call.caller, query.text("system")?, &step(&call, 1), &step(&call, 3))
        .await?;
    Ok(Json(Cancelled { cancelled }))
}

async fn store(call: &Call, shape: Shape, limit: Limit) -> Result<Accepted> {
    let stream = step(call, 1);
    let publishing = call.gateway.publisher.authorize(&call.caller, &stream, shape);
    let (publishing, (body, memory), options) = admit(call, &stream, publishing, limit).await?;
    call.gateway.publisher.publish(publishing, body, Some(memory), options).await
}
