use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Exit, Options, client::printable, input, output::position};
use crate::{
    config::Config,
    contracts::{MessageType, Violation},
    gateway::Sources,
    model::{Limits, json::Scanned, text::nearest},
};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "TYPE")]
    message_type: String,
    /// One JSON message, JSON Lines, or an array of messages [default: standard input]
    file: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options, arguments: &Arguments) -> Result<()> {
    // Only the schemas matter here, and those in this folder are meant even if it has no settings.
    let config = match options.has_config() || !Path::new("schemas").is_dir() {
        true => options.config_or_samples()?,
        false => Config::parse(Path::new("postern.toml"), "schemas = 'schemas'")?,
    };
    let name = &arguments.message_type;
    let contracts = Sources::read(&config).contracts(&config)?;
    let similar = || nearest(name, contracts.types().map(|each| &*each.name)).unwrap_or_default();
    let contract = contracts
        .get(name)
        .with_context(|| format!("there is no message type {name}; the nearest is {}", similar()))
        .context(Exit::NotFound)?;
    let text = input::read(arguments.file.as_deref())?;
    let messages = input::messages(&text, input::splits_arrays(contract.schema()))?;
    let checked = messages.iter().map(|(line, text)| (line, violations(contract, text, &config.limits)));
    let invalid: Vec<_> = checked.filter(|(_, violations)| !violations.is_empty()).collect();
    if arguments.json {
        say!(
            "{}",
            invalid
                .iter()
                .map(|(line, violations)| json!({ "line": line, "violations": violations }))
                .collect::<serde_json::Value>()
        )?;
    } else if invalid.is_empty() {
        say!("{} valid.", messages.len())?;
    } else {
        for (line, violations) in &invalid {
            for each in violations {
                say!("{}: {}", position(**line, &printable(&each.path)), printable(&each.message))?;
            }
        }
    }
    ensure!(invalid.is_empty(), "{} of {} do not match {name}", invalid.len(), messages.len());
    Ok(())
}

pub fn violations(contract: &MessageType, text: &str, limits: &Limits) -> Vec<Violation> {
    let whole = |message| vec![Violation { message, ..Violation::default() }];
    if text.len() > limits.message_bytes {
        return whole(format!("it is over {} bytes (limits.message_bytes)", limits.message_bytes));
    }
    match Scanned::whole(text, limits.json_depth).and_then(Scanned::parse) {
        Ok(document) => contract.checker.violations(document.root(), limits.violations),
        Err(error) => whole(format!("it {error}")),
    }
}
