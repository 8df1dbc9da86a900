//! The contracts as documents. Unless they are public, each needs a token and is cut to its roles.

use std::sync::Arc;

use axum::{Json, Router, extract::State, routing::get};
use serde_json::{Value, json};
use url::Url;

use super::{
    request::{Incoming, bearer_token},
    typed,
};
use crate::{
    contracts::{Audience, Contracts, asyncapi, connector, openapi},
    gateway::{Code, Error, Gateway, Result},
    model::is_system_event,
};

type Writer = fn(&Gateway, &Contracts, &Url, Audience<'_>) -> Value;

pub fn routes(base: &str) -> Router<Arc<Gateway>> {
    let documents: [(&str, Writer); 4] = [
        ("openapi.json", |gateway, contracts, _, audience| open_api(gateway, contracts, audience)),
        ("asyncapi.json", |_, contracts, base_url, audience| {
            asyncapi::document(contracts, base_url, audience)
        }),
        ("connector.json", |_, contracts, base_url, audience| {
            connector::document(contracts, base_url, audience)
        }),
        ("types", |_, contracts, _, audience| types(contracts, audience)),
    ];
    let add = |router: Router<_>, (name, writer)| {
        router.route(&format!("{base}/{name}"), get(move |gateway, request| serve(gateway, request, writer)))
    };
    documents.into_iter().fold(Router::new(), add)
}

async fn serve(
    State(gateway): State<Arc<Gateway>>,
    request: Incoming,
    writer: Writer,
) -> Result<Json<Value>> {
    let caller = match bearer_token(&request.headers) {
        Err(_) if gateway.config.public_contracts => None,
        token => Some(gateway.authenticate(token?, request.address).await?),
    };
    let base_url = request
        .base_url(&gateway.config)
        .parse()
        .map_err(|_| Error::invalid("The Host header is not a host."))?;
    let document = tokio::task::spawn_blocking(move || {
        let audience = |message_type: &str, publishing: bool| {
            !(publishing && is_system_event(message_type))
                && caller.as_ref().is_none_or(|caller| gateway.may_see(caller, message_type, publishing))
        };
        writer(&gateway, &gateway.contracts(), &base_url, &audience)
    });
    document.await.map(Json).map_err(|_| Error::new(Code::Internal, "Describing the contracts failed."))
}

fn open_api(gateway: &Gateway, contracts: &Contracts, audience: Audience<'_>) -> Value {
    let mut document = openapi::specialize(typed::description(), contracts, audience);
    let base_url = gateway.config.base_url();
    document["servers"] = json!([{ "url": if base_url.is_empty() { "/" } else { &base_url } }]);
    document
}

fn types(contracts: &Contracts, audience: Audience<'_>) -> Value {
    let listed = contracts
        .types()
        .map(|each| (each, [true, false].map(|publishing| audience(&each.name, publishing))));
    let listed = listed.filter(|(_, uses)| uses.contains(&true)).map(|(each, [publish, subscribe])| {
        json!({
            "name": each.name,
            "topic": each.topic,
            "publish": publish,
            "subscribe": subscribe,
            "schema": contracts.bundle(&each.name),
        })
    });
    listed.collect()
}
