use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio_util::sync::CancellationToken;

use super::{Client, Subscription, worker::Worker};
use crate::{
    cli::{Exit, Options, output},
    model::{Timestamp, is_pattern},
    stopping::close_on_signal,
};

const FOLLOW_BATCH: u32 = 500;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subscription: Subscription,
    /// Keep receiving until stopped
    #[arg(long)]
    follow: bool,
    /// How many messages to take at most, up to what one batch holds
    #[arg(long, default_value_t = 1, conflicts_with = "follow")]
    max: u32,
    /// How long to wait for the first
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    wait: u32,
    /// Run this shell command for each message, which is its standard input. Exit 0 acknowledges, and any other releases
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    exec: Option<String>,
    /// How long a message that the command has failed on is held back
    #[arg(long, value_name = "SECONDS", default_value_t = 0, requires = "exec")]
    retry_after: u32,
}

#[derive(Deserialize)]
struct Batch {
    messages: Vec<Received>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Received {
    #[serde(skip_serializing)]
    pub message_token: String,
    #[serde(skip_serializing)]
    pub locked_until: Timestamp,
    pub id: String,
    pub r#type: String,
    pub delivery_count: u32,
    pub message: Box<RawValue>,
}

/// The shell would take an empty one, as from a variable that is not set, for a success.
fn command(line: &str) -> Result<String> {
    ensure!(!line.trim().is_empty(), "it is empty, and would acknowledge every message unread");
    Ok(line.into())
}

pub async fn run(options: &Options, arguments: &Arguments) -> Result<()> {
    let client = &arguments.subscription.open(options)?;
    let worker = arguments.exec.as_ref().map(|command| Worker {
        client,
        command,
        retry_seconds: arguments.retry_after,
    });
    let (stopping, mut count, mut failures) = (CancellationToken::new(), 0, 0);
    if worker.is_some() {
        close_on_signal(stopping.clone())?;
    }
    loop {
        // A worker takes one at a time, so that none waits under a lock.
        let most = if worker.is_some() {
            1
        } else if arguments.follow {
            FOLLOW_BATCH
        } else {
            arguments.max
        };
        let wait = if arguments.follow {
            arguments.wait.max(1)
        } else if count > 0 {
            0
        } else {
            arguments.wait
        };
        let handled = async {
            let messages = stopping
                .run_until_cancelled(receive(client, most, wait))
                .await
                .transpose()?
                .unwrap_or_default();
            match (&worker, messages.first()) {
                (_, None) => {}
                (Some(worker), Some(message)) => failures += usize::from(!worker.work(message).await?),
                (None, _) => print(client, arguments, &messages).await?,
            }
            anyhow::Ok(messages.len() as u32)
        };
        match handled.await {
            Err(error) if arguments.follow && error.downcast_ref() == Some(&Exit::Unavailable) => {
                output::complain(format!("{error:#}; trying again"));
                stopping.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await;
            }
            Ok(_) if arguments.follow && !stopping.is_cancelled() => {}
            Ok(1) if worker.is_some() && count + 1 < arguments.max && !stopping.is_cancelled() => count += 1,
            Ok(_) if stopping.is_cancelled() => return Ok(()),
            Ok(0) if count == 0 => {
                return Err(anyhow!("no message arrived within {} s", arguments.wait).context(Exit::Nothing));
            }
            Ok(_) if failures > 0 => {
                bail!("the command failed on {failures} of the messages, which were released")
            }
            outcome => return outcome.map(drop),
        }
    }
}

async fn receive(client: &Client, most: u32, wait: u32) -> Result<Vec<Received>> {
    let query = [("maxMessages", most.to_string()), ("waitSeconds", wait.to_string())];
    let response = client.get("receive-batch", &query).await?;
    Ok(if response.status() == 202 { Vec::new() } else { response.json::<Batch>().await?.messages })
}

/// Prints a message a line, and acknowledges only what has been written.
async fn print(client: &Client, arguments: &Arguments, messages: &[Received]) -> Result<()> {
    let mut lines = String::new();
    for received in messages {
        let text = if arguments.subscription.connection.json {
            serde_json::to_string(received)?
        } else if is_pattern(&arguments.subscription.message_type) {
            format!(r#"{{"type":{},"message":{}}}"#, json!(received.r#type), received.message)
        } else {
            received.message.get().into()
        };
        // In JSON a raw line break is only ever white space.
        lines.extend([&text.replace(['\r', '\n'], " "), "\n"]);
    }
    output::stream(lines)?;
    let tokens: Vec<_> = messages.iter().map(|received| &received.message_token).collect();
    let outcome: Value =
        client.post("acknowledge-batch", &json!({ "messageTokens": tokens })).await?.json().await?;
    ensure!(
        outcome["acknowledged"] == messages.len(),
        "writing took longer than the lock, so some messages have gone to another receiver too"
    );
    Ok(())
}
