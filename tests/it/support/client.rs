use std::sync::LazyLock;

use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

/// One system's calls on one message type.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: String,
    token: String,
    message_type: String,
    query: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub id: String,
    pub token: String,
    pub delivery_count: u64,
}

/// Keeps no connections, since each test has a runtime of its own for them to die with.
pub fn http() -> reqwest::Client {
    static SHARED: LazyLock<reqwest::Client> =
        LazyLock::new(|| reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap());
    SHARED.clone()
}

pub trait Call {
    async fn call(self) -> Answer;
}

impl Call for RequestBuilder {
    async fn call(self) -> Answer {
        let response = self.send().await.unwrap();
        Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    }
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name}: {self:?}")).to_str().unwrap()
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    /// Checks the status, the code, and that the error names `cause`.
    #[track_caller]
    pub fn refuses(self, status: u16, code: &str, cause: &str) -> Value {
        let problem = self.is(status).json();
        assert_eq!(problem["code"], code, "{problem}");
        assert!(problem["error"].as_str().unwrap().contains(cause), "{problem} does not name {cause:?}");
        problem
    }

    #[track_caller]
    pub fn received(self) -> Received {
        let answer = self.is(200);
        Received {
            id: answer.header("x-messagingapi-messageid").into(),
            token: answer.header("x-messagingapi-messagetoken").into(),
            delivery_count: answer.header("x-messagingapi-deliverycount").parse().unwrap(),
        }
    }

    pub fn batch(&self) -> Vec<Received> {
        if self.status == 202 {
            return Vec::new();
        }
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let received = |each: &Value| Received {
            id: text(&each["id"]),
            token: text(&each["messageToken"]),
            delivery_count: each["deliveryCount"].as_u64().unwrap(),
        };
        self.json()["messages"]
            .as_array()
            .unwrap_or_else(|| panic!("{self:?}"))
            .iter()
            .map(received)
            .collect()
    }
}

pub fn ids(received: &[Received]) -> Vec<&str> {
    received.iter().map(|each| each.id.as_str()).collect()
}

impl Client {
    pub fn new(base: &str, token: &str, message_type: &str) -> Self {
        Self {
            http: http(),
            base: base.into(),
            token: token.into(),
            message_type: message_type.into(),
            query: String::new(),
        }
    }

    /// Adds `query`, such as `subscription=audit`, to every call.
    pub fn with(&self, query: &str) -> Self {
        Self { query: format!("{}&{query}", self.query), ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let path = if path.starts_with('/') {
            path.into()
        } else {
            format!("/message/{}/{path}", self.message_type)
        };
        let joint = if path.contains('?') { "" } else { "?" };
        self.http
            .request(method, format!("{}{path}{joint}{}", self.base, self.query))
            .bearer_auth(&self.token)
    }

    pub fn posting(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.request(Method::GET, path).call().await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.posting(path).json(&body).call().await
    }

    pub async fn subscribe(&self, settings: Value) -> Value {
        self.post("subscribe", settings).await.is(201).json()
    }

    pub async fn publish(&self, message: Value) {
        self.post("publish", message).await.is(200);
    }

    pub async fn publish_with(&self, header: &str, value: &str, message: Value) -> Answer {
        self.posting("publish").header(header, value).json(&message).call().await
    }

    pub async fn publish_notes(&self, ids: impl IntoIterator<Item = impl ToString>) {
        for batch in ids.into_iter().map(super::note).collect::<Vec<_>>().chunks(1000) {
            self.post("publish-batch", json!(batch)).await.is(200);
        }
    }

    /// Notes whose ordering key is the first letter of their id.
    pub async fn publish_keyed(&self, ids: &[&str]) {
        for id in ids {
            self.publish_with("X-MessagingApi-OrderingKey", &id[..1], super::note(id)).await.is(200);
        }
    }

    /// Waits for a message.
    pub async fn receive(&self) -> Received {
        self.get("receive?waitSeconds=30").await.received()
    }

    /// What is there now.
    pub async fn receive_all(&self) -> Vec<Received> {
        self.get("receive-batch?waitSeconds=0&maxMessages=1000").await.batch()
    }

    pub async fn is_empty(&self) -> bool {
        self.receive_all().await.is_empty()
    }

    /// Receives and acknowledges until nothing is left, and returns the ids.
    pub async fn drain(&self) -> Vec<String> {
        let mut drained = Vec::new();
        loop {
            let batch = self.receive_all().await;
            if batch.is_empty() {
                return drained;
            }
            let tokens: Vec<_> = batch.iter().map(|each| &each.token).collect();
            assert_eq!(
                self.post("acknowledge-batch", json!({ "messageTokens": tokens })).await.json()["acknowledged"],
                batch.len()
            );
            drained.extend(batch.into_iter().map(|each| each.id));
        }
    }

    pub async fn settle(&self, how: &str, message: &Received) -> Answer {
        self.posting(&format!("{how}?messageToken={}", message.token)).call().await
    }

    pub async fn acknowledge(&self, message: &Received) {
        self.settle("acknowledge", message).await.is(200);
    }

    pub async fn dead_letters(&self) -> Vec<Value> {
        self.get("deadletters?limit=1000").await.is(200).json()["deadLetters"].as_array().unwrap().clone()
    }

    pub async fn subscriptions(&self) -> Vec<Value> {
        self.get("/subscriptions").await.is(200).json().as_array().unwrap().clone()
    }

    /// The system's first subscription, as listed.
    pub async fn status(&self) -> Value {
        self.subscriptions().await.remove(0)
    }

    /// Starts a long poll, and returns once a later call on the same subscription has been answered.
    pub async fn park(&self) -> tokio::task::JoinHandle<Answer> {
        let client = self.clone();
        let parked = tokio::spawn(async move { client.get("receive?waitSeconds=60").await });
        self.get("receive?waitSeconds=1").await.is(202);
        parked
    }
}
