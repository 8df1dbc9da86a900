use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Exit, Options,
    client::{Client, Connection, cell, printable, subscriptions},
    validate::violations,
};
use crate::{
    config::Config,
    contracts::{self, Contracts, Folder, MessageType, compatibility},
    model::{Limits, Name, Position, covers},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Exit 0 if the change is compatible or raises x-revision, and otherwise 1
    Check(Arguments),
    /// Show the contracts that a type has had, and who uses it
    History {
        #[arg(value_name = "TYPE")]
        message_type: Name,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub struct Arguments {
    old_dir: PathBuf,
    new_dir: PathBuf,
    /// With --url, how many of each changed type's newest messages to try
    #[arg(long, default_value_t = 10_000)]
    messages: usize,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
struct Page {
    messages: Vec<Retained>,
}

#[derive(Deserialize)]
struct Retained {
    id: String,
    position: Position,
    message: Box<RawValue>,
}

pub async fn run(options: &Options, command: &Command) -> Result<()> {
    match command {
        Command::Check(arguments) => check(options, arguments).await,
        Command::History { message_type, connection } => history(options, message_type, connection).await,
    }
}

async fn history(options: &Options, message_type: &Name, connection: &Connection) -> Result<()> {
    let life: Value =
        connection.open(options, None)?.get(&format!("types/{message_type}"), &[]).await?.json().await?;
    if connection.json {
        return Ok(say!("{life}")?);
    }
    for each in life["history"].as_array().into_iter().flatten() {
        let [at, change, revision] = ["adoptedAt", "change", "revision"].map(|key| cell(&each[key]));
        say!(
            "{at}  {change}, revision {revision}{}",
            if each["deprecated"] == true { ", deprecated" } else { "" }
        )?;
    }
    if let Some(sunset) = life["sunset"].as_str() {
        say!("Sunset: {sunset}")?;
    }
    Ok(say!(
        "Published lately by: {}\nSubscribed to by: {}",
        names(&life["publishers"]),
        names(&life["subscribers"])
    )?)
}

async fn check(options: &Options, arguments: &Arguments) -> Result<()> {
    let load = |folder, before: &Contracts| {
        let compiled = contracts::read_folder(folder)
            .and_then(|files| Folder::compile(&files, &Config::default(), before).whole());
        compiled.map(|folder| folder.contracts).context(Exit::Usage)
    };
    let old = load(&arguments.old_dir, &Contracts::default())?;
    let new = load(&arguments.new_dir, &old)?;
    let (findings, mut impacts) =
        (compatibility::compare_all(&old, &new, chrono::Utc::now().into()), Vec::new());
    if arguments.connection.url.is_some() {
        let client = arguments.connection.open(options, None)?;
        let listed = subscriptions::fetch(&client, None).await?;
        let changed = old.types().filter(|old| new.get(&old.name).is_none_or(|new| new.digest != old.digest));
        for before in changed {
            let name = &before.name;
            let takes_it = |each: &&Value| each["messageType"].as_str().is_some_and(|own| covers(own, name));
            let subscribers = listed.as_array().into_iter().flatten().filter(takes_it);
            let subscribers: Vec<_> = subscribers
                .map(|each| format!("{}/{}", cell(&each["system"]), cell(&each["name"])))
                .collect();
            let (tried, failing) = match new.get(name) {
                Some(contract) => try_retained(&client, contract, arguments.messages).await?,
                None => (0, Vec::new()),
            };
            impacts.push(json!({
                "messageType": name,
                "subscribers": subscribers,
                "tried": tried,
                "failed": failing.len(),
                "firstFailed": failing.first(),
 "reviewed": new.get(name).is_some_and(|new| new.annotations.revision > before.annotations.revision),
            }));
        }
    }
    let is_compatible = findings.is_empty() && impacts.iter().all(|impact| impact["failed"] == 0);
    let passes = findings.iter().all(|finding| finding.reviewed)
        && impacts.iter().all(|impact| impact["failed"] == 0 || impact["reviewed"] == true);
    if arguments.connection.json {
        say!("{}", json!({ "compatible": is_compatible, "findings": findings, "gateway": impacts }))?;
    } else {
        for finding in &findings {
            say!("{}", printable(&finding.to_string()))?;
            finding.example.iter().try_for_each(|example| say!("  for example: {example}"))?;
        }
        impacts.iter().try_for_each(print_impact)?;
        if passes {
            say!(
                "{}",
                if is_compatible {
                    "The change is compatible."
                } else {
                    "These breaks were reviewed (x-revision)."
                }
            )?;
        }
    }
    ensure!(
        passes,
        "the change is not compatible; make it a new version of the type, or review it and raise x-revision"
    );
    Ok(())
}

fn names(listed: &Value) -> String {
    let names: Vec<_> = listed.as_array().into_iter().flatten().map(cell).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// How many were tried, and the ids of those that the new schema refuses.
async fn try_retained(client: &Client, contract: &MessageType, most: usize) -> Result<(usize, Vec<String>)> {
    // The gateway may withhold personal properties, which must not count as missing.
    let promised = contract.promised().map(|schema| {
        MessageType::recorded(contract.name.clone(), contract.topic.clone(), &schema.to_json().to_string())
    });
    let promised = promised.transpose().map_err(anyhow::Error::msg)?;
    let contract = promised.as_ref().unwrap_or(contract);
    let mut tried = 0;
    let mut failing = Vec::new();
    let mut before = Position::END;
    while tried < most {
        let query = [("before", before.to_string()), ("limit", (most - tried).min(1000).to_string())];
        let Page { messages } =
            client.get(&format!("message/{}/retained", contract.name), &query).await?.json().await?;
        let Some(last) = messages.last() else { break };
        (tried, before) = (tried + messages.len(), last.position);
        let limits = Limits { message_bytes: usize::MAX, ..Limits::default() };
        failing.extend(
            messages
                .into_iter()
                .filter(|each| !violations(contract, each.message.get(), &limits).is_empty())
                .map(|each| each.id),
        );
    }
    Ok((tried, failing))
}

fn print_impact(impact: &Value) -> Result<()> {
    let [name, failed, tried, first] =
        ["messageType", "failed", "tried", "firstFailed"].map(|key| cell(&impact[key]));
    say!("{name} has these subscribers: {}", names(&impact["subscribers"]))?;
    say!(
        "{name}: {failed} of {tried} retained messages fail the new schema{}",
        if failed == "0" { String::new() } else { format!(", such as {first}") }
    )?;
    Ok(())
}
