//! Accepts connections, bounds them in number and time, and logs requests under their ids.
//! `axum::serve` has no header timeout and no cap, so this drives hyper itself.

use std::{
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{HeaderName, HeaderValue, Request, header},
    response::{IntoResponse, Response},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use super::{error::Logged, socket::Socket};
use crate::{
    gateway::{Code, Error},
    model::Limits,
};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_REQUEST_ID_BYTES: usize = 128;
/// Bounds a request's head, and what a connection keeps as its buffer.
const BUFFER_BYTES: usize = 128 * 1024;
/// Connections over the cap that are kept just long enough to be told so.
const REFUSING: usize = 1024;
const LINGER: Duration = Duration::from_secs(1);
const DRAIN: Duration = Duration::from_secs(10);

/// Serves until `closing` is cancelled, then lets the requests in progress finish.
pub async fn serve(listener: TcpListener, router: Router, limits: Limits, closing: CancellationToken) {
    let (serving, refusing) =
        (Arc::new(Semaphore::new(limits.connections)), Arc::new(Semaphore::new(REFUSING)));
    let refusal = Router::new().fallback(async || {
        let error = Error::new(
            Code::Overloaded,
            "The gateway has too many connections (limits.connections); try again shortly.",
        );
        ([(header::CONNECTION, "close")], error).into_response()
    });
    let connections = TaskTracker::new();
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "accepting a connection failed"))
        else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (permit, router, limits) =
            match (serving.clone().try_acquire_owned(), refusing.clone().try_acquire_owned()) {
                (Ok(permit), _) => (permit, router.clone(), limits),
                (_, Ok(permit)) => (permit, refusal.clone(), Limits { header_seconds: 1, ..limits }),
                _ => continue,
            };
        let closing = closing.child_token();
        connections.spawn(async move {
            converse(stream, router, &limits, closing).await;
            drop(permit);
        });
    }
    drop(listener);
    connections.close();
    _ = timeout(DRAIN, connections.wait()).await;
}

async fn converse(stream: TcpStream, router: Router, limits: &Limits, closing: CancellationToken) {
    let mut socket = Socket::new(stream, Duration::from_secs(limits.body_seconds));
    {
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(Duration::from_secs(limits.header_seconds))
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(
                    TokioIo::new(&mut socket),
                    service_fn(|request| answer(router.clone(), request))
                )
        );
        if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
            return;
        }
    }
    // Closing with a refused body unread would reset the connection, and the refusal with it.
    _ = timeout(LINGER, Box::pin(tokio::io::copy(&mut socket, &mut tokio::io::sink()))).await;
}

async fn answer(router: Router, request: Request<Incoming>) -> Result<Response, Infallible> {
    let given = request
        .headers()
        .get(REQUEST_ID)
        .filter(|id| id.len() <= MAX_REQUEST_ID_BYTES && id.to_str().is_ok());
    let id = given.cloned().unwrap_or_else(|| HeaderValue::from(rand::random::<u64>()));
    let (method, uri, started) = (request.method().clone(), request.uri().clone(), Instant::now());
    let mut response = router.oneshot(request).await?;

    // The query stays out of the log, as it carries tokens.
    let (request_id, path, status) =
        (id.to_str().unwrap_or_default(), uri.path(), response.status().as_u16());
    match response.extensions().get::<Logged>() {
        Some(Logged { code, cause }) if status >= 500 => {
            tracing::warn!(request_id, %method, path, status, ?code, cause = cause.as_deref(), "failed");
        }
        // A flood of refusals must not become a flood of lines.
        Some(Logged { code, .. }) if status != 429 => {
            tracing::info!(request_id, %method, path, status, ?code, "refused")
        }
        _ => tracing::debug!(request_id, %method, path, status, elapsed = ?started.elapsed(), "answered"),
    }
    response.headers_mut().insert(REQUEST_ID, id);
    Ok(response)
}
