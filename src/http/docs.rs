//! Swagger UI at `/docs` from files inside the binary.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::Path,
    http::header,
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};

use super::body::Counted;
use crate::gateway::{Code, Error, Gateway, Result};

const POLICY: &str = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; connect-src *; frame-ancestors 'none'";

pub fn routes(base: &str) -> Router<Arc<Gateway>> {
    let page = ([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(include_str!("docs.html")));
    let script = ([(header::CONTENT_TYPE, "text/javascript")], include_str!("docs.js"));
    Router::new()
        .route(&format!("{base}/docs"), get(page))
        .route(&format!("{base}/docs/"), get(Redirect::permanent("../docs")))
        .route(&format!("{base}/docs/start.js"), get(script))
        .route(&format!("{base}/docs/{{file}}"), get(asset))
}

async fn asset(
    file: std::result::Result<Path<String>, axum::extract::rejection::PathRejection>,
) -> Result<Response> {
    let file = file.ok().filter(|file| {
        matches!(file.as_str(), "swagger-ui.css" | "swagger-ui-bundle.js" | "favicon-32x32.png")
    });
    let found = file.and_then(|file| utoipa_swagger_ui::serve(&file, Arc::default()).ok()?);
    let found = found.ok_or_else(|| Error::new(Code::NotFound, "There is no such file."))?;
    Ok(([(header::CONTENT_TYPE, found.content_type)], Extension(Counted), found.bytes).into_response())
}
