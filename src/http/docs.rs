//! `/openapi.json`, and Swagger UI at `/docs` from files inside the binary.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::header,
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use serde_json::{Value, json};

use super::{
    request::{Incoming, bearer_token},
    typed,
};
use crate::{
    contracts::openapi,
    gateway::{Code, Error, Gateway, Result},
    model::is_system_event,
};

const POLICY: &str = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; connect-src *; frame-ancestors 'none'";

pub fn routes(base: &str) -> Router<Arc<Gateway>> {
    let page = ([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(include_str!("docs.html")));
    let script = ([(header::CONTENT_TYPE, "text/javascript")], include_str!("docs.js"));
    Router::new()
        .route(&format!("{base}/openapi.json"), get(document))
        .route(&format!("{base}/docs"), get(page))
        .route(&format!("{base}/docs/"), get(Redirect::permanent("../docs")))
        .route(&format!("{base}/docs/start.js"), get(script))
        .route(&format!("{base}/docs/{{file}}"), get(asset))
}

/// Unless contracts are public, a caller sees only the operations that its roles allow.
async fn document(State(gateway): State<Arc<Gateway>>, request: Incoming) -> Result<Json<Value>> {
    let caller = if gateway.config.public_contracts {
        None
    } else {
        Some(gateway.authenticate(bearer_token(&request.headers)?, request.address).await?)
    };
    let document = tokio::task::spawn_blocking(move || {
        let offers = |message_type: &str, operation: &str| {
            let publishing = operation.starts_with("publish");
            !(publishing && is_system_event(message_type))
                && caller.as_ref().is_none_or(|caller| gateway.may_see(caller, message_type, publishing))
        };
        let mut document = openapi::specialize(typed::description(), &gateway.contracts(), offers);
        let base_url = gateway.config.base_url();
        document["servers"] = json!([{ "url": if base_url.is_empty() { "/" } else { &base_url } }]);
        document
    });
    document.await.map(Json).map_err(|_| Error::new(Code::Internal, "Describing the API failed."))
}

async fn asset(
    file: std::result::Result<Path<String>, axum::extract::rejection::PathRejection>,
) -> Result<Response> {
    let file = file.ok().filter(|file| {
        matches!(file.as_str(), "swagger-ui.css" | "swagger-ui-bundle.js" | "favicon-32x32.png")
    });
    let found = file.and_then(|file| utoipa_swagger_ui::serve(&file, Arc::default()).ok()?);
    let found = found.ok_or_else(|| Error::new(Code::NotFound, "There is no such file."))?;
    Ok(([(header::CONTENT_TYPE, found.content_type)], found.bytes).into_response())
}
