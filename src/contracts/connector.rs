//! A Logic Apps custom connector: OpenAPI 2.0, with a polling and a webhook trigger for each type.

use serde_json::{Map, Value, json};
use url::Url;

use super::{Audience, Contracts};

pub fn document(contracts: &Contracts, base_url: &Url, audience: Audience<'_>) -> Value {
    let (mut paths, mut definitions) = (Map::new(), Map::new());
    let names = super::openapi::component_names(contracts, &Map::new(), &Map::new());
    for name in contracts.types().map(|each| &*each.name) {
        let (id, mut calls) = (&names[name], Vec::new());
        let schema = json!({ "$ref": format!("#/definitions/{id}") });
        if audience(name, true) {
            let body = json!({ "name": "message", "in": "body", "required": true, "schema": schema });
            calls.push((
                "publish",
                json!({ "post": operation("publish", id, &format!("Publish {name}"), json!([body]), "200") }),
            ));
        }
        if audience(name, false) {
            calls.extend(consumer_calls(name, id, &schema));
        }
        definitions.extend((!calls.is_empty()).then(|| (id.clone(), contracts.shape(name))));
        paths.extend(calls.into_iter().map(|(call, item)| (format!("/message/{name}/{call}"), item)));
    }
    json!({
        "swagger": "2.0",
        "info": {
            "title": "Postern",
            "description": "Publish and receive messages that are checked against their contracts.",
            "version": env!("CARGO_PKG_VERSION"),
        },
        "host": base_url.authority(), "basePath": base_url.path(), "schemes": [base_url.scheme()],
        "consumes": ["application/json"], "produces": ["application/json"],
        // The designer's Security page replaces this with the tenant's OAuth settings.
        "securityDefinitions": { "bearer": { "type": "apiKey", "in": "header", "name": "Authorization" } },
        "security": [{ "bearer": [] }],
        "paths": paths,
        "definitions": definitions,
    })
}

fn consumer_calls(name: &str, id: &str, schema: &Value) -> [(&'static str, Value); 4] {
    let query = |key: &str, summary: &str, required: bool| {
        json!({
            "name": key,
            "in": "query",
            "type": "string",
            "required": required,
            "x-ms-summary": summary,
        })
    };
    let subscription = query("subscription", "Subscription name", true);
    let lock = json!({
        "name": "lockSeconds",
        "in": "query",
        "type": "integer",
        "x-ms-summary": "Lock, in seconds",
        "x-ms-visibility": "advanced",
    });

    let mut poll =
        operation("receive", id, &format!("When {name} is received"), json!([subscription, lock]), "202");
    poll["responses"]["200"] = json!({
        "description": "A message.",
        "schema": schema,
        "headers": { "X-MessagingApi-MessageToken": { "type": "string" } },
    });
    (poll["x-ms-trigger"], poll["x-ms-trigger-hint"]) =
        ("single".into(), format!("Subscribe, then publish {name}.").into());

    let url = json!({ "type": "string", "x-ms-notification-url": true, "x-ms-visibility": "internal" });
    let push = json!({ "type": "object", "required": ["url"], "properties": { "url": url } });
    let body = json!({
        "name": "registration",
        "in": "body",
        "required": true,
        "schema": { "type": "object", "required": ["push"], "properties": { "push": push } },
    });
    let mut register = operation(
        "registerWebhook",
        id,
        &format!("When {name} is pushed"),
        json!([subscription, body]),
        "201",
    );
    register["x-ms-trigger"] = "single".into();
    let mut unregister =
        operation("unregisterWebhook", id, "Pause the webhook", json!([subscription]), "200");
    unregister["x-ms-visibility"] = "internal".into();

    let token = query("messageToken", "Message token", true);
    let subscribe = operation("subscribe", id, &format!("Subscribe to {name}"), json!([subscription]), "201");
    let acknowledge =
        operation("acknowledge", id, &format!("Acknowledge {name}"), json!([subscription, token]), "200");
    [
        ("subscribe", json!({ "post": subscribe })),
        ("receive", json!({ "get": poll })),
        ("acknowledge", json!({ "post": acknowledge })),
        (
            "webhook",
            json!({
                "x-ms-notification-content": { "description": name, "schema": schema },
                "post": register,
                "delete": unregister,
            }),
        ),
    ]
}

fn operation(call: &str, id: &str, summary: &str, parameters: Value, status: &str) -> Value {
    json!({
        "operationId": format!("{call}{id}"),
        "summary": summary,
        "description": summary,
        "parameters": parameters,
        "responses": { status: { "description": "Done." } },
    })
}
