//! The contracts as documents. Unless they are public, each needs a token and is cut to its roles.

use std::sync::Arc;

use axum::{Router, extract::State, http::header, response::IntoResponse, routing::get};
use serde_json::json;
use url::Url;

use super::{credentials::bearer_token, request::Incoming, typed};
use crate::{
    contracts::documents::{Showing, Shown, asyncapi, connector, openapi},
    gateway::{Code, Error, Gateway, Result},
    model::{Name, TypePattern},
    policy::{self, Action, Caller, Target},
};

type Writer = fn(&Gateway, Option<&Caller>, &Showing, &Url) -> Result<String>;

pub fn routes(base: &str) -> Router<Arc<Gateway>> {
    let documents: [(&str, Writer); 4] = [
        ("openapi.json", |gateway, caller, showing, _| Ok(open_api(gateway, caller, showing))),
        ("asyncapi.json", |_, _, showing, base_url| Ok(asyncapi::document(showing, base_url).to_string())),
        ("connector.json", |_, _, showing, base_url| {
            connector::document(showing, base_url).map_err(Error::invalid)
        }),
        ("types", |_, _, showing, _| Ok(list(showing))),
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
) -> Result<impl IntoResponse> {
    let caller = match bearer_token(&request.headers) {
        Err(_) if gateway.config.public_contracts => None,
        token => Some(gateway.entrance.authenticate(token?, request.address).await?),
    };
    let base_url = request
        .base_url(&gateway.config)
        .parse()
        .map_err(|_| Error::invalid("The Host header is not a host."))?;
    let wanted = request.query().text("types")?.map(patterns).transpose()?.unwrap_or_default();
    let (account, workers) =
        (caller.as_ref().map_or_else(|| Name::trusted("public:"), Caller::account), gateway.workers.clone());

    let write = move |_| {
        let showing = gateway.catalog.shown(caller.as_ref(), &wanted);
        if let Some(idle) = wanted
            .iter()
            .find(|pattern| !showing.types.iter().any(|shown| pattern.matches(&shown.contract.name)))
        {
            return Err(Error::new(
                Code::UnknownType,
                format!("types: {idle} matches no type that your roles reach."),
            ));
        }
        writer(&gateway, caller.as_ref(), &showing, &base_url)
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], workers.run(&account, write).await?))
}

fn patterns(listed: &str) -> Result<Vec<TypePattern>> {
    let parsed = listed.split(',').map(|pattern| pattern.trim().parse());
    parsed.collect::<Result<_, String>>().map_err(|problem| Error::invalid(format!("types: {problem}.")))
}

fn open_api(gateway: &Gateway, caller: Option<&Caller>, showing: &Showing) -> String {
    let (mut document, base_url) = (typed::description(), gateway.config.base_url());
    document["servers"] = json!([{ "url": if base_url.is_empty() { "/" } else { &base_url } }]);
    let is_shown = |path: &str, caller| match path.split('/').nth(1) {
        Some("erasures") => policy::check(caller, Action::Administer, Target::Deployment).is_ok(),
        Some("outboxes") => !gateway.outboxes.visible(caller).is_empty(),
        _ => true,
    };
    if let Some((paths, caller)) = document["paths"].as_object_mut().zip(caller) {
        paths.retain(|path, _| is_shown(path, caller));
    }
    openapi::specialize(document, showing)
}

fn list(showing: &Showing) -> String {
    let listed = showing.types.iter().map(|Shown { contract, publishing, consuming }| {
        json!({
            "name": contract.name,
            "topic": contract.topic,
            "publish": publishing,
            "subscribe": consuming,
            "revision": contract.annotations.revision,
            "deprecated": contract.annotations.is_deprecated,
            "sunset": contract.annotations.sunset,
            "schema": contract.schema().to_json(),
        })
        .to_string()
    });
    format!("[{}]", listed.collect::<Vec<_>>().join(","))
}
