use std::io::Write;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{Client, Subscription, cell, print_table};
use crate::cli::Options;

const COLUMNS: [(&str, &str); 6] = [
    ("ID", "id"),
    ("MESSAGE", "messageId"),
    ("REASON", "reason"),
    ("DELIVERIES", "deliveryCount"),
    ("SINCE", "deadLetteredAt"),
    ("DETAIL", "detail"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the first hundred that match
    List(Search),
    /// Write all that match as JSON Lines, messages included
    Export(Search),
    /// Send them to this subscription again
    Redrive(Selection),
    /// Delete them
    Discard(Selection),
}

#[derive(clap::Args)]
pub struct Search {
    #[command(flatten)]
    subscription: Subscription,
    /// rejected, too_many_deliveries or expired
    #[arg(long)]
    reason: Option<String>,
    /// Found in the message or the reject's reason
    #[arg(long)]
    text: Option<String>,
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    subscription: Subscription,
    /// The dead letters' own ids, as listed
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    ids: Vec<String>,
    #[arg(long)]
    all: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    dead_letters: Vec<Box<RawValue>>,
    next: Option<String>,
}

pub async fn run(options: &Options, command: &Command) -> Result<()> {
    match command {
        Command::List(search) => list(options, search).await,
        Command::Export(search) => export(options, search).await,
        Command::Redrive(selection) => act(options, selection, "redrive", "redriven").await,
        Command::Discard(selection) => act(options, selection, "discard", "discarded").await,
    }
}

async fn page(
    client: &Client,
    search: &Search,
    after: &Option<String>,
    limit: u32,
) -> Result<reqwest::Response> {
    let limit = Some(limit.to_string());
    let query = [
        ("reason", &search.reason),
        ("text", &search.text),
        ("messageId", &search.message_id),
        ("from", &search.from),
        ("to", &search.to),
        ("after", after),
        ("limit", &limit),
    ];
    client
        .get(
            "deadletters",
            &query.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))).collect::<Vec<_>>(),
        )
        .await
}

async fn list(options: &Options, search: &Search) -> Result<()> {
    let text = page(&search.subscription.open(options)?, search, &None, 100).await?.text().await?;
    if search.subscription.connection.json {
        return Ok(writeln!(std::io::stdout(), "{text}")?);
    }
    let page: Value = serde_json::from_str(&text)?;
    print_table(&page["deadLetters"], &COLUMNS, "There are no such dead letters.")?;
    if page["next"].is_string() {
        println!("\nThere are more; `postern deadletters export` writes all.");
    }
    Ok(())
}

async fn export(options: &Options, search: &Search) -> Result<()> {
    let (client, mut after) = (search.subscription.open(options)?, None);
    loop {
        let Page { dead_letters, next } = page(&client, search, &after, 1000).await?.json().await?;
        let lines: String =
            dead_letters.iter().map(|letter| letter.get().replace(['\r', '\n'], " ") + "\n").collect();
        std::io::stdout().write_all(lines.as_bytes())?;
        after = next;
        if after.is_none() {
            return Ok(());
        }
    }
}

async fn act(options: &Options, selection: &Selection, call: &str, done: &str) -> Result<()> {
    let body = if selection.all { json!({ "all": true }) } else { json!({ "ids": selection.ids }) };
    let outcome: Value = selection
        .subscription
        .open(options)?
        .post(&format!("deadletters/{call}"), &body)
        .await?
        .json()
        .await?;
    println!(
        "{}",
        if selection.subscription.connection.json {
            outcome.to_string()
        } else {
            format!("{} {done}.", cell(&outcome[done]))
        }
    );
    Ok(())
}
