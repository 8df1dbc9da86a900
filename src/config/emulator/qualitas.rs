//! The Qualitas emulator's file: one unnamed topic, and endpoints that take events by type.

use serde_json::{Map, Value, json};

use super::Node;

const TOPIC: &str = "events";
const AZURITE: &str = "UseDevelopmentStorage=true";

pub fn settings(root: &Node<'_>) -> Result<Value, String> {
    let storage = root.get("storage");
    let connection = storage.get("connectionString").text().unwrap_or_else(|| AZURITE.into());
    let queue = |key: &str, default: &str| {
        storage.get(key).text().unwrap_or_else(|| format!("qs-aeg-emulator-{default}"))
    };
    let received = queue("receivedQueue", "received");
    let dead_letters = queue("deadletterQueue", "deadletter");
    let logs = storage.get("enabled").flag(storage.exists())?;

    let (mut subscriptions, mut routes) = (Map::new(), Vec::new());
    for (number, service) in (1..).zip(root.get("services").items()) {
        let base = service.get("baseAddress").required()?;
        for (inner, endpoint) in (1..).zip(service.get("endpoints").items()) {
            let function = endpoint
                .get("eventGridFunction")
                .text()
                .map(|name| format!("runtime/webhooks/eventgrid?functionName={name}"));
            let path = function.or(endpoint.get("path").text()).unwrap_or_default();
            let url = format!("{}/{}", base.trim_end_matches('/'), path.trim_start_matches('/'));
            let name = format!("service{number}-endpoint{inner}");
            let types = endpoint.get("eventTypes").items().filter_map(|each| each.text());
            let types: Vec<_> =
                types.inspect(|event_type| routes.push([event_type.clone(), name.clone()])).collect();
            let push = json!({
                "url": url,
                "skip_validation": true,
                "first_retry_seconds": 4,
                "retry_only_connection_failures": true,
                "dead_letter_queue": logs.then_some([&connection, &dead_letters]),
            });
            // An endpoint without types gets nothing, where an empty filter would pass everything.
            if !types.is_empty() {
                subscriptions.insert(
                    name,
                    json!({
                        "push": push,
                        "max_delivery_count": 7,
                        "filter": { "included_event_types": types },
                    }),
                );
            }
        }
    }
    for (name, queue, only_unrouted) in
        [("received-log", received, false), ("unrouted-log", dead_letters, true)].into_iter().filter(|_| logs)
    {
        let log = json!({ "routes": routes, "only_unrouted": only_unrouted });
        let push = json!({
            "handler": "storage_queue",
            "connection_string": connection,
            "entity": queue,
            "routing_log": log,
        });
        subscriptions.insert(name.into(), json!({ "push": push, "max_delivery_count": 30 }));
    }
    let (port, https) = listener(root)?;
    let topic = json!({
        "anonymous": true,
        "port": port,
        "https": https,
        "input_schema": "event_grid",
        "subscriptions": subscriptions,
    });
    Ok(json!({ "topics": { TOPIC: topic } }))
}

fn listener(root: &Node<'_>) -> Result<(u16, bool), String> {
    let endpoints = root.get("kestrel").get("endpoints");
    let Some(url) = [endpoints.get("https")]
        .into_iter()
        .filter(Node::exists)
        .chain(endpoints.items())
        .map(|each| each.get("url"))
        .next()
    else {
        return Ok((5318, true));
    };
    // Kestrel's hosts include * and +, which no URL parser takes.
    let text = url.required()?;
    let port = text.trim_end_matches('/').rsplit(':').next().and_then(|port| port.parse().ok());
    Ok((
        port.ok_or_else(|| format!("{}: needs a port, as in https://localhost:5318", url.path))?,
        text.to_lowercase().starts_with("https"),
    ))
}
