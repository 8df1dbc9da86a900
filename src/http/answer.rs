//! What happens to every request: it gets an id, finds its handler, and is logged under that id.

use std::{convert::Infallible, panic::AssertUnwindSafe, sync::Arc};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version, header},
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use tower::ServiceExt;

use super::{
    body::{self, Counted},
    credentials::bearer_token,
    error::Logged,
    request::Peer,
    unread::Skippable,
};
use crate::{
    gateway::{Code, Error, Gateway},
    model::Name,
};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_REQUEST_ID_BYTES: usize = 128;

/// Answers the requests of one connection.
pub struct Answerer {
    pub gateway: Arc<Gateway>,
    /// `None` for a connection that is over the cap.
    pub router: Option<Router>,
    pub peer: Peer,
}

impl Answerer {
    pub async fn answer(
        self: Arc<Self>,
        request: Request<hyper::body::Incoming>,
    ) -> Result<Response, Infallible> {
        let given = request.headers().get(REQUEST_ID);
        let given = given.filter(|id| id.len() <= MAX_REQUEST_ID_BYTES && id.to_str().is_ok());
        let id = given.cloned().unwrap_or_else(|| HeaderValue::from(rand::random::<u64>()));
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (head, body) = request.into_parts();
        let authorization = head.headers.get(header::AUTHORIZATION).cloned();
        let is_http_1 = head.version < Version::HTTP_2;
        let (body, is_skippable) = match is_http_1 {
            true => Skippable::new(body, &head.headers, &self.gateway.config.limits)
                .map_or_else(|body| (Body::new(body), false), |body| (Body::new(body), true)),
            false => (Body::new(body), false),
        };
        let handled = AssertUnwindSafe(self.handle(Request::from_parts(head, body))).catch_unwind().await;
        let mut response = handled.unwrap_or_else(|_| {
            let advice = "Postern failed on this request; its log has the cause under the x-request-id.";
            Error::new(Code::Internal, advice).into_response()
        });
        // Only what has changed nothing may still be refused.
        if method == Method::GET
            && body::is_large(response.body())
            && response.extensions().get::<Counted>().is_none()
        {
            response = Box::pin(self.hold(response, uri.path(), &authorization)).await.into_response();
        }
        self.log(&id, &method, uri.path(), &response);
        if let Some(refusal) = response.extensions().get() {
            self.count(refusal, uri.path(), &authorization);
        }
        let may_be_unread = response.status() >= StatusCode::BAD_REQUEST && !is_skippable;
        if is_http_1
            && (may_be_unread
                || response.status() == StatusCode::REQUEST_TIMEOUT
                || self.gateway.draining.is_cancelled())
        {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if method == Method::HEAD {
            *response.body_mut() = Body::empty();
        }
        response.headers_mut().insert(REQUEST_ID, id);
        Ok(response)
    }

    async fn handle(&self, mut request: Request) -> Response {
        let Some(router) = &self.router else {
            let advice = "The gateway has too many connections (limits.connections); try again shortly.";
            return ([(header::CONNECTION, "close")], Error::new(Code::Overloaded, advice)).into_response();
        };
        request.extensions_mut().insert(self.peer.clone());
        router.clone().oneshot(request).await.into_response()
    }

    /// Callers that are no system share an account for each kind of route.
    async fn hold(
        &self,
        response: Response,
        path: &str,
        authorization: &Option<HeaderValue>,
    ) -> Result<Response, Error> {
        let shared = || Name::trusted(&format!("{}:", self.steps(path).next().unwrap_or_default()));
        let mut memory =
            self.gateway.memory.reserve_nothing(&self.system(authorization).unwrap_or_else(shared));
        let (head, text) = response.into_parts();
        let text = to_bytes(text, usize::MAX).await.map_err(|_| Error::failed_halfway())?;
        if !memory.grow(text.len()) {
            return Err(Error::out_of_memory());
        }
        Ok(Response::from_parts(head, body::holding(text, memory)))
    }

    fn system(&self, authorization: &Option<HeaderValue>) -> Option<Name> {
        let headers = HeaderMap::from_iter(authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        self.gateway.entrance.system_behind(bearer_token(&headers).ok()?, self.peer.address)
    }

    fn steps<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        path.strip_prefix(&self.gateway.config.base_path).unwrap_or_default().split(['/', ':']).skip(1)
    }

    /// Only names from the operator's files become labels.
    fn count(&self, Logged { code, limit, .. }: &Logged, path: &str, authorization: &Option<HeaderValue>) {
        let Gateway { config, catalog, metrics, .. } = &*self.gateway;
        let (system, mut steps) = (self.system(authorization), self.steps(path));
        let stream = match (steps.next(), steps.next()) {
            (Some("message"), Some(name)) => catalog.contracts().get(name).map(|each| each.name.clone()),
            (Some("topics"), Some(name)) => config.topic(name).map(|(name, _)| name.clone()),
            _ => self.peer.own_topic.clone(),
        };
        metrics.count_refusal(serde_json::json!(code).as_str().unwrap_or_default(), system, stream, *limit);
    }

    /// The query stays out of the log, as it carries tokens and keys.
    fn log(&self, id: &HeaderValue, method: &Method, path: &str, response: &Response) {
        let request_id = id.to_str().unwrap_or_default();
        let status = response.status().as_u16();
        let Some(Logged { code, cause, .. }) = response.extensions().get() else {
            return tracing::debug!(request_id, %method, path, status, "answered");
        };
        match status {
            500.. => {
                tracing::warn!(request_id, %method, path, status, ?code, cause = cause.as_deref(), "failed")
            }
            // A flood of refusals must not become a flood of lines.
            429 => tracing::debug!(request_id, %method, path, status, ?code, "refused"),
            _ => tracing::info!(request_id, %method, path, status, ?code, "refused"),
        }
    }
}
