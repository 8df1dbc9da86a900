//! Push subscriptions to an [`Endpoint`].

use super::{Client, Value, endpoint::Endpoint, json, until};

pub const LOOPBACK: &str = "[push]\nallowed_ips = [\"127.0.0.0/8\", \"::1\"]";

pub fn to(endpoint: &Endpoint, more: Value) -> Value {
    let mut push = json!({ "url": format!("{}/hook?sig=hush", endpoint.url), "firstRetrySeconds": 1 });
    push.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    json!({ "push": push })
}

pub async fn is_drained(client: &Client) {
    until("nothing is left", async || {
        client.subscriptions().await.iter().all(|each| each["backlog"] == 0 && each["locked"] == 0)
    })
    .await;
}
