//! Wire formats, and nothing else: each handler translates a request into one call of the gateway.

mod body;
mod docs;
mod error;
mod request;
mod server;
mod socket;
mod typed;

use std::sync::Arc;

use axum::{Router, extract::State, routing::get};
use tower_http::catch_panic::CatchPanicLayer;

pub use self::server::serve;
use crate::gateway::{Code, Error, Gateway, Result};

pub fn router(gateway: Arc<Gateway>) -> Router {
    let base = gateway.config.base_path.clone();
    let mut router = typed::routes(&base).merge(docs::routes(&base));
    // Probes rarely know of a base path, and clients behind a proxy know nothing else.
    for prefix in std::collections::BTreeSet::from(["", &base]) {
        router = router
            .route(&format!("{prefix}/api/health"), get("OK"))
            .route(&format!("{prefix}/api/ready"), get(ready));
    }
    router
        .fallback(async move || {
            Error::new(Code::NotFound, format!("There is no such route; {base}/docs lists them."))
        })
        .method_not_allowed_fallback(async || error::wrong_method())
        .layer(CatchPanicLayer::custom(error::after_panic))
        .with_state(gateway)
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> Result<&'static str> {
    gateway.check_ready().await.map(|()| "OK")
}
