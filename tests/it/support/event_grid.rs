//! Topics, events and calls in Event Grid's dialect.

use reqwest::RequestBuilder;

use super::{
    Answer, Value, World,
    client::{Call, http},
    json,
};

pub const KEY: &str = "TheLocal+DevelopmentKey=";

pub const TOPICS: &str = r#"
    [topics.orders]
    key = "TheLocal+DevelopmentKey="
    second_key = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
    subscriptions.all = {}
    subscriptions.large.filter.advanced_filters = [{ operator_type = "NumberGreaterThan", key = "data.total", value = 10 }]
    [topics.other]
    key = "b3RoZXI="
    [topics.free]
    anonymous = true
    input_schema = "event_grid"
    [topics.off]
    anonymous = true
    disabled = true
"#;

pub fn cloud_event(id: &str, event_type: &str, data: Value) -> Value {
    json!({ "specversion": "1.0", "id": id, "source": "/shop", "type": event_type, "data": data })
}

pub fn grid_event(id: &str) -> Value {
    json!({
        "id": id,
        "subject": "/o/1",
        "eventType": "Order.Created",
        "eventTime": "2030-01-02T15:04:05",
        "dataVersion": "2.0",
        "data": { "total": 5 },
    })
}

pub fn post(world: &World, path: &str) -> RequestBuilder {
    http().post(format!("{}/topics/{path}", world.gateway.url))
}

pub fn keyed(world: &World, path: &str) -> RequestBuilder {
    post(world, path).header("authorization", format!("SharedAccessKey {KEY}"))
}

pub fn bearer(world: &World, system: &str, path: &str) -> RequestBuilder {
    post(world, path).bearer_auth(world.issuer.token(&format!("subject-{system}")))
}

pub async fn receive(request: RequestBuilder) -> Vec<Value> {
    request.call().await.is(200).json()["value"].as_array().unwrap().clone()
}

#[track_caller]
pub fn assert_refused(answer: Answer, status: u16, code: &str, cause: &str) {
    let error = answer.is(status).json()["error"].take();
    assert!(error["code"] == code && error["message"].as_str().unwrap().contains(cause), "{error}");
}
