use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use super::{addressed::step, dead_letters::Discarded, selection::DeadLetterSelection};
use crate::{
    gateway::{OutboxLevels, OutboxStatus, RefusedRow, Result},
    http::request::Call,
};

const PAGE: usize = 100;

#[derive(Serialize, ToSchema)]
pub struct Outbox {
    name: String,
    system: String,
    #[serde(flatten)]
    levels: OutboxLevels,
    /// Why nothing can be relayed, if that is so.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutboxPage {
    #[serde(flatten)]
    outbox: Outbox,
    refused_rows: Vec<RefusedRow>,
    /// Pass it as `after` for the next page; null on the last.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Retried {
    retried: u64,
}

impl From<OutboxStatus> for Outbox {
    fn from(OutboxStatus { name, system, levels, problem }: OutboxStatus) -> Self {
        Self {
            name: name.to_string(),
            system: system.to_string(),
            levels: levels.unwrap_or_default(),
            problem,
        }
    }
}

/// List the outboxes of the systems that the caller is or oversees
#[utoipa::path(get, path = "/outboxes", operation_id = "listOutboxes", tag = "outboxes",
    responses((status = 200, description = "Each as it was last counted.", body = Vec<Outbox>)))]
pub async fn list(call: Call) -> Json<Vec<Outbox>> {
    Json(call.gateway.outboxes.visible(&call.caller).into_iter().map(Into::into).collect())
}

/// Show an outbox and its refused rows
#[utoipa::path(get, path = "/outboxes/{name}", operation_id = "showOutbox", tag = "outboxes",
    params(("name" = String, Path), ("after" = Option<i64>, Query)),
    responses((status = 200, description = "The oldest first.", body = OutboxPage)))]
pub async fn show(call: Call) -> Result<Json<OutboxPage>> {
    let after = call.query().parsed("after")?.unwrap_or(0);
    let (status, refused_rows) =
        call.gateway.outboxes.inspect(&call.caller, &step(&call, 1), after, PAGE).await?;
    Ok(Json(OutboxPage {
        outbox: status.into(),
        next: refused_rows.get(PAGE - 1).map(|last| last.id.clone()),
        refused_rows,
    }))
}

/// Try refused rows again
#[utoipa::path(post, path = "/outboxes/{name}/retry", operation_id = "retryOutboxRows", tag = "outboxes",
    params(("name" = String, Path)), request_body = DeadLetterSelection,
    responses((status = 200, description = "How many were found.", body = Retried)))]
pub async fn retry(call: Call) -> Result<Json<Retried>> {
    Ok(Json(Retried { retried: mend(&call, false).await? }))
}

/// Delete refused rows
#[utoipa::path(post, path = "/outboxes/{name}/discard", operation_id = "discardOutboxRows", tag = "outboxes",
    params(("name" = String, Path)), request_body = DeadLetterSelection,
    responses((status = 200, description = "How many were found.", body = Discarded)))]
pub async fn discard(call: Call) -> Result<Json<Discarded>> {
    Ok(Json(Discarded { discarded: mend(&call, true).await? }))
}

async fn mend(call: &Call, discards: bool) -> Result<u64> {
    call.query().allow_only(&[])?;
    let ids = call.json::<DeadLetterSelection>().await?.ids()?;
    call.gateway.outboxes.mend(&call.caller, &step(call, 1), ids.as_deref(), discards).await
}
