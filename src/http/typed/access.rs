//! The catalogue, and requests for access.

use axum::{
    Json,
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::addressed::step;
use crate::{
    gateway::{Offer, Result},
    http::request::Call,
    model::{
        Timestamp,
        access::{AccessRequest, Decision},
    },
};

#[derive(Serialize, ToSchema)]
struct CatalogEntry {
    name: String,
    description: String,
    owner: Option<String>,
    /// A system owns it, who can be asked for access.
    requestable: bool,
    revision: u32,
    deprecated: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    sunset: Option<Timestamp>,
    access: Access,
    #[schema(value_type = Object)]
    schema: Value,
}

#[derive(Serialize, ToSchema)]
struct Access {
    publish: bool,
    subscribe: bool,
    personal: bool,
    /// The system's newest.
    request: Option<AccessRequest>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewAccessRequest {
    /// What the owner is told.
    #[schema(min_length = 1, max_length = 2000)]
    reason: String,
    /// Also asks for the personal properties.
    personal: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Approval {
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
}

impl From<Offer> for CatalogEntry {
    fn from(
        Offer { contract, may_publish, may_subscribe, sees_personal, is_requestable, request }: Offer,
    ) -> Self {
        Self {
            name: contract.name.to_string(),
            description: contract.description().into(),
            owner: contract.annotations.owner.clone(),
            requestable: is_requestable,
            revision: contract.annotations.revision,
            deprecated: contract.annotations.is_deprecated,
            sunset: contract.annotations.sunset,
            access: Access {
                publish: may_publish,
                subscribe: may_subscribe,
                personal: sees_personal,
                request,
            },
            schema: contract.schema().to_json(),
        }
    }
}

/// List the types that can be asked for, and those that the caller may use
#[utoipa::path(get, path = "/catalog", operation_id = "listCatalog", tag = "access",
    responses((status = 200, description = "Each with the caller's own access.", body = Vec<CatalogEntry>)))]
pub async fn catalog(call: Call) -> Result<impl IntoResponse> {
    let (offers, account) = (
        call.gateway.grants.offers(&call.caller, call.query().text("system")?).await?,
        call.caller.account(),
    );
    let write = move |_| {
        format!(
            "[{}]",
            Vec::from_iter(
                offers.into_iter().map(|offer| serde_json::json!(CatalogEntry::from(offer)).to_string())
            )
            .join(",")
        )
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], call.gateway.workers.run(&account, write).await))
}

/// Ask a type's owner for leave to subscribe
#[utoipa::path(post, path = "/message/{name}/access-requests", operation_id = "requestAccess", tag = "access",
    params(("name" = String, Path, description = "A message type.")), request_body = NewAccessRequest,
    responses((status = 201, description = "It is pending.", body = AccessRequest)))]
pub async fn request(call: Call) -> Result<(StatusCode, Json<AccessRequest>)> {
    let (NewAccessRequest { reason, personal }, query) = (call.json().await?, call.query());
    let request = call
        .gateway
        .grants
        .request(&call.caller, query.text("system")?, &step(&call, 1), &reason, personal == Some(true))
        .await?;
    Ok((StatusCode::CREATED, Json(request)))
}

/// List the caller's requests, and those for its types
#[utoipa::path(get, path = "/access-requests", operation_id = "listAccessRequests", tag = "access",
    responses((status = 200, description = "The newest first.", body = Vec<AccessRequest>)))]
pub async fn list(call: Call) -> Result<Json<Vec<AccessRequest>>> {
    Ok(Json(call.gateway.grants.list(&call.caller).await?))
}

/// Approve a request
#[utoipa::path(post, path = "/access-requests/{id}/approve", operation_id = "approveAccess", tag = "access",
    params(("id" = String, Path)), request_body = Approval,
    responses((status = 200, description = "It acts as the role would.", body = AccessRequest)))]
pub async fn approve(call: Call) -> Result<Json<AccessRequest>> {
    let Approval { expires_at } = call.json().await?;
    decide(&call, Decision::Approve(expires_at)).await
}

/// Deny a request
#[utoipa::path(post, path = "/access-requests/{id}/deny", operation_id = "denyAccess", tag = "access",
    params(("id" = String, Path)),
    responses((status = 200, description = "The system may ask again.", body = AccessRequest)))]
pub async fn deny(call: Call) -> Result<Json<AccessRequest>> {
    decide(&call, Decision::Deny).await
}

/// Take back an approval
#[utoipa::path(post, path = "/access-requests/{id}/revoke", operation_id = "revokeAccess", tag = "access",
    params(("id" = String, Path)),
    responses((status = 200, description = "The system's subscriptions to the type stop.", body = AccessRequest)))]
pub async fn revoke(call: Call) -> Result<Json<AccessRequest>> {
    decide(&call, Decision::Revoke).await
}

/// An `expiresAt` in the query would otherwise be an approval for good.
async fn decide(call: &Call, decision: Decision) -> Result<Json<AccessRequest>> {
    call.query().allow_only(&[])?;
    Ok(Json(call.gateway.grants.decide(&call.caller, &step(call, 1), decision).await?))
}
