//! The one route table. Every port serves all of it.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Redirect},
    routing::{get, post},
};

use super::{
    credentials::bearer_token,
    dashboard, docs, documents, error, event_grid,
    request::{Call, Incoming},
    typed,
};
use crate::gateway::{Gateway, Result};

pub fn routes(gateway: &Arc<Gateway>) -> Router {
    let base = gateway.config.base_path.clone();
    let mut router = typed::routes(&base, event_grid::dispatch)
        .merge(docs::routes(&base))
        .merge(documents::routes(&base))
        .route(&format!("{base}/validate"), get(validate).post(validate))
        .route(&format!("{base}/api/rotate-keys"), post(rotate_keys))
        .route(
            &format!("{base}/api/reset"),
            post(async |call: Call| call.gateway.manager.reset(&call.caller).await),
        );
    if gateway.config.dashboard.enabled {
        router = router.merge(dashboard::routes(&base));
    }
    let start = format!("{base}/{}", if gateway.config.dashboard.enabled { "dashboard" } else { "docs" });
    for root in std::collections::BTreeSet::from([
        "/".into(),
        format!("{base}/"),
        format!("/{}", base.trim_start_matches('/')),
    ]) {
        router = router.route(&root, get(Redirect::to(&start)).fallback(event_grid::dispatch));
    }
    // Probes rarely know of a base path, and clients behind a proxy know nothing else.
    for prefix in std::collections::BTreeSet::from(["", &base]) {
        router = router
            .route(&format!("{prefix}/api/health"), get("OK"))
            .route(&format!("{prefix}/api/ready"), get(ready))
            .route(&format!("{prefix}/metrics"), get(metrics));
    }
    router
        .fallback(event_grid::dispatch)
        .method_not_allowed_fallback(async || error::wrong_method())
        .with_state(gateway.clone())
}

async fn validate(State(gateway): State<Arc<Gateway>>, request: Incoming) -> Result<&'static str> {
    let rate = request.headers.get("webhook-allowed-rate").and_then(|rate| rate.to_str().ok());
    gateway
        .manager
        .validate_endpoint(request.query().required("id")?, rate)
        .await
        .map(|()| "The endpoint is validated.")
}

async fn rotate_keys(call: Call) -> Result<()> {
    call.query().allow_only(&["revoke"])?;
    call.gateway.manager.rotate_keys(&call.caller, call.query().flag("revoke")?).await
}

async fn metrics(State(gateway): State<Arc<Gateway>>, request: Incoming) -> Result<impl IntoResponse> {
    gateway.entrance.authorize_metrics(bearer_token(&request.headers), request.address).await?;
    Ok((
        [("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        gateway.inspector.render_metrics(&gateway.outboxes).await,
    ))
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> Result<&'static str> {
    gateway.check_ready().await.map(|()| "OK")
}
