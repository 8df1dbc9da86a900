//! A webhook on loopback that records what it gets and answers as scripted.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub uri: String,
    pub headers: HeaderMap,
    pub body: String,
    pub at: std::time::Instant,
}

/// `None` never answers.
type Script = Box<dyn FnMut(&Seen) -> Option<Response> + Send>;

#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    script: Arc<Mutex<Script>>,
}

pub fn status(code: u16) -> Option<Response> {
    Some(StatusCode::from_u16(code).unwrap().into_response())
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("(none)", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn id(&self) -> &str {
        self.header("x-messagingapi-messageid")
    }
}

impl Endpoint {
    pub async fn start() -> Self {
        Self::at(0).await
    }

    pub async fn at(port: u16) -> Self {
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let endpoint =
            Self { url, seen: Arc::default(), script: Arc::new(Mutex::new(Box::new(|_| status(200)))) };
        let served = endpoint.clone();
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let seen = Seen { method, uri: uri.to_string(), headers, body, at: std::time::Instant::now() };
            let answer = served.script.lock().unwrap()(&seen);
            served.seen.lock().unwrap().push(seen);
            match answer {
                Some(answer) => answer,
                None => std::future::pending().await,
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        endpoint
    }

    pub fn answer(&self, script: impl FnMut(&Seen) -> Option<Response> + Send + 'static) -> &Self {
        *self.script.lock().unwrap() = Box::new(script);
        self
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// Waits for at least this many requests.
    pub async fn gets(&self, count: usize) -> Vec<Seen> {
        super::eventually(&format!("the endpoint has {count} requests"), async || {
            Some(self.seen()).filter(|seen| seen.len() >= count)
        })
        .await
    }
}
