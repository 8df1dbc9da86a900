use std::path::PathBuf;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Client, Connection, cell, send_placing_violations};
use crate::{
    cli::{Options, input, output::position},
    contracts::Schema,
    model::{Limits, TypePattern, is_pattern},
    policy::Action,
};

/// Well inside the gateway's default limits, and small enough for the bar to move.
const BATCH_BYTES: usize = 1024 * 1024;

#[derive(clap::Args)]
pub struct Arguments {
    /// A message type, or a pattern such as 'order.*' for input that has {"type", "message"}
    #[arg(value_name = "TYPE")]
    message_type: TypePattern,
    /// One JSON message, JSON Lines, or an array of messages [default: standard input]
    file: Option<PathBuf>,
    /// Makes running the same command again store nothing twice
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
    /// Hold the messages back until this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    deliver_at: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(options: &Options, arguments: &Arguments) -> Result<()> {
    let client = arguments.connection.open(options, Some((Action::Publish, &arguments.message_type)))?;
    let text = input::read(arguments.file.as_deref())?;
    let splits = is_pattern(&arguments.message_type)
        || text.trim_start().starts_with('[')
            && fetch_schema(&client, &arguments.message_type)
                .await
                .as_ref()
                .is_some_and(input::splits_arrays);
    let messages = input::messages(&text, splits)?;
    let progress = ProgressBar::new(messages.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:40} {human_pos} of {human_len}, {eta} left")?);
    let (mut ids, mut rest) = (Vec::new(), messages.as_slice());
    while let Some((first_line, _)) = rest.first() {
        let totals = rest.iter().scan(0, |total, (_, text)| {
            *total += text.len();
            Some(*total)
        });
        let fitting = totals.take(Limits::default().batch_messages).take_while(|total| *total <= BATCH_BYTES);
        let batch;
        (batch, rest) = rest.split_at(fitting.count().max(1));
        let stopped = || {
            format!(
                "{} of {} were published; the batch that starts at line {first_line} failed",
                ids.len(),
                messages.len()
            )
        };
        // An array may have many batches on one line.
        let shares_line = ids.len().checked_sub(1).is_some_and(|before| messages[before].0 == *first_line);
        let start = if shares_line { format!("{first_line}:{}", ids.len()) } else { first_line.to_string() };
        let published = publish(&client, arguments, batch, &start).await;
        ids.extend(if messages.len() > 1 { published.with_context(stopped) } else { published }?);
        progress.inc(batch.len() as u64);
    }
    progress.finish_and_clear();
    match ids.as_slice() {
        _ if arguments.connection.json => say!("{}", json!({ "ids": ids }))?,
        [id] => say!("Published {}.", cell(id))?,
        _ => say!("Published {} messages.", ids.len())?,
    }
    Ok(())
}

/// If that fails, so does the publish, which then says why.
async fn fetch_schema(client: &Client, message_type: &str) -> Option<Schema> {
    let mut types: Value =
        client.get("types", &[("types", message_type.to_string())]).await.ok()?.json().await.ok()?;
    Schema::from_json(types.pointer_mut("/0/schema")?.take())
}

/// `start` tells the batch from the others of its input.
async fn publish(
    client: &Client,
    arguments: &Arguments,
    batch: &[(usize, &str)],
    start: &str,
) -> Result<Vec<Value>> {
    let texts: Vec<_> = batch.iter().map(|(_, text)| *text).collect();
    let (call, body) = if let [only] = texts[..] {
        ("publish", only.into())
    } else {
        ("publish-batch", format!("[{}]", texts.join(",")))
    };
    let key = arguments.idempotency_key.as_ref().map(|key| format!("{key}:{start}"));
    let headers = [
        ("idempotency-key", &key),
        ("x-messagingapi-orderingkey", &arguments.ordering_key),
        ("x-messagingapi-deliverat", &arguments.deliver_at),
    ];
    let mut request =
        client.request(Method::POST, &format!("message/{}/{call}", arguments.message_type), &[]).body(body);
    for (name, value) in headers {
        if let Some(value) = value {
            request = request.header(name, value);
        }
    }
    let response = send_placing_violations(request, |path| place(batch, path)).await?;
    match response.headers().get("x-messagingapi-messageid") {
        Some(id) => Ok(vec![id.to_str()?.into()]),
        None => Ok(serde_json::from_value(response.json::<Value>().await?["ids"].take())?),
    }
}

/// In a batch, a violation's path starts with its message's index.
fn place(batch: &[(usize, &str)], path: &str) -> String {
    let (index, within) = match path.strip_prefix('/').filter(|_| batch.len() > 1) {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("0", path),
    };
    let line = index.parse().ok().and_then(|index: usize| batch.get(index));
    line.map_or(path.into(), |(line, _)| position(*line, within))
}
