use axum::{Json, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::addressed::step;
use crate::{
    gateway::{Error, Result},
    http::request::Call,
    model::{Timestamp, erasure},
};

/// Either `dataSubject`, or `type` and `ids`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ErasureRequest {
    /// Strips the personal properties from every message that has this at its `x-data-subject`.
    #[schema(value_type = Option<String>)]
    data_subject: Option<Value>,
    r#type: Option<String>,
    /// Removes these messages of the type whole.
    #[schema(value_type = Option<Vec<String>>, max_items = 1000)]
    ids: Option<Vec<Value>>,
    /// Only counts.
    dry_run: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct AcceptedErasure {
    id: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Erasure {
    id: String,
    /// `running` or `done`.
    state: &'static str,
    dry_run: bool,
    #[schema(value_type = String, format = DateTime)]
    requested_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    done_at: Option<Timestamp>,
    /// So far: how many messages in the logs have changed, and how many of each other kind.
    messages: u64,
    scheduled: u64,
    dead_letters: u64,
    refusals: u64,
}

/// Erase a data subject, or some messages
///
/// For an admin. It cannot be undone.
#[utoipa::path(
    post,
    path = "/erasures",
    operation_id = "erase",
    tag = "erasures",
    request_body = ErasureRequest,
    responses((status = 202, description = "It will be carried out, through any crash.", body = AcceptedErasure)),
)]
pub async fn request(call: Call) -> Result<(StatusCode, Json<AcceptedErasure>)> {
    let query = call.query();
    query.allow_only(&["dryRun"])?;
    let ErasureRequest { data_subject, r#type, ids, dry_run } = call.json().await?;
    let subject = data_subject.as_ref().map(label).transpose()?;
    let ids = ids.map(|ids| ids.iter().map(label).collect()).transpose()?;
    let is_dry_run = dry_run.unwrap_or(false) || query.flag("dryRun")?;
    let id = call
        .gateway
        .eraser
        .request(&call.caller, subject.as_deref(), (r#type.as_deref(), ids), is_dry_run)
        .await?;
    Ok((StatusCode::ACCEPTED, Json(AcceptedErasure { id: id.to_string() })))
}

/// See how far an erasure has come
#[utoipa::path(
    get,
    path = "/erasures/{id}",
    operation_id = "showErasure",
    tag = "erasures",
    params(("id" = String, Path)),
    responses((status = 200, description = "Its state and its counts.", body = Erasure)),
)]
pub async fn show(call: Call) -> Result<Json<Erasure>> {
    let erasure::Erasure {
        id,
        is_dry_run,
        requested_at,
        done_at,
        scheduled,
        messages,
        dead_letters,
        refusals,
    } = call.gateway.eraser.find(&call.caller, &step(&call, 1)).await?;
    let (id, state) = (id.to_string(), if done_at.is_some() { "done" } else { "running" });
    Ok(Json(Erasure {
        id,
        state,
        dry_run: is_dry_run,
        requested_at,
        done_at,
        messages,
        scheduled,
        dead_letters,
        refusals,
    }))
}

/// A message may have a number where its subject or its id is.
fn label(value: &Value) -> Result<String> {
    let text = value.as_str().map(Into::into).or(value.as_number().map(ToString::to_string));
    text.ok_or_else(|| Error::invalid("dataSubject and each of ids must be a string or a number."))
}
