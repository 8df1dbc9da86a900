use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;

use super::Options;
use crate::{app::App, auth::DevKey, config::Config, gateway::Gateway};

#[derive(clap::Args)]
pub struct Arguments {
    /// Empty the embedded database first
    #[arg(long)]
    fresh: bool,
}

pub async fn run(options: &Options, arguments: &Arguments) -> Result<()> {
    let config = Config { public_contracts: true, ..options.config_or_samples()? };
    let key = options.dev_key()?;
    let app =
        App::start(config, &options.listen, options.storage(arguments.fresh)?, Some(key.clone())).await?;

    let address = if app.address.ip().is_unspecified() {
        SocketAddr::new(Ipv4Addr::LOCALHOST.into(), app.address.port())
    } else {
        app.address
    };
    let base = format!("http://{address}{}", app.gateway.config.base_path);
    let contracts = if options.has_config() {
        app.gateway.config.schemas.display().to_string()
    } else {
        "built-in samples; `postern init` writes them out to edit".into()
    };
    let data = if options.database_url.is_some() {
        "the database at --database-url".into()
    } else {
        options.open_data_dir()?.path().display().to_string()
    };
    let tour =
        tour(&app.gateway, &base, &key)?.unwrap_or_else(|| "Get a token with `postern token SYSTEM`.".into());
    println!(
        "Postern is serving at {base}\n\n  API       {base}/docs\n  Schemas   {contracts}\n  Data      {data}\n\n{tour}\n"
    );
    app.run().await
}

/// Shell lines that take one message through, for a type that some system may publish and some may receive.
fn tour(gateway: &Gateway, base: &str, key: &DevKey) -> Result<Option<String>> {
    let (contracts, rbac) = (gateway.contracts(), gateway.rbac());
    let found = contracts.types().find_map(|message_type| {
        let name = &message_type.name;
        let publisher = rbac.systems().find(|system| system.may_publish(name))?;
        let consumer = rbac.systems().find(|system| system.may_subscribe(name))?;
        Some((name, publisher, consumer, contracts.example(name)?))
    });
    let Some((name, publisher, consumer, example)) = found else { return Ok(None) };
    let (publisher_token, consumer_token) = (key.mint(&publisher.id)?, key.mint(&consumer.id)?);
    let [publisher, consumer] =
        [publisher, consumer].map(|system| system.name.as_deref().unwrap_or(&system.id));
    let example = example.replace('\'', r"'\''");
    Ok(Some(format!(
        r#"Paste this into another terminal: {publisher} publishes a message, and {consumer} receives it.

URL={base}/message/{name}
PUBLISHER='Authorization: Bearer {publisher_token}'
CONSUMER='Authorization: Bearer {consumer_token}'
curl -sS -w '\nsubscribe: %{{http_code}}\n' -H "$CONSUMER" -X POST "$URL/subscribe"
curl -sS -w 'publish: %{{http_code}}\n' -H "$PUBLISHER" "$URL/publish" -d '{example}'
RECEIVED=$(curl -sS -i -H "$CONSUMER" "$URL/receive"); printf '%s\n' "$RECEIVED"
TOKEN=$(printf '%s' "$RECEIVED" | tr -d '\r' | sed -n 's/^x-messagingapi-messagetoken: //p')
curl -sS -w 'acknowledge: %{{http_code}}\n' -H "$CONSUMER" -X POST "$URL/acknowledge?messageToken=$TOKEN""#
    )))
}
