//! Subscribe's body, as the settings spell it: the same keys in snake_case.

use heck::ToLowerCamelCase;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::{
    Name,
    subscription::{self, Patch, Settings, Start, within},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Table")]
pub struct SubscriptionDefaults {
    pub wait_seconds: u32,
    pub settings: Settings,
}

impl Default for SubscriptionDefaults {
    fn default() -> Self {
        Self { wait_seconds: 90, settings: Settings::default() }
    }
}

impl TryFrom<toml::Table> for SubscriptionDefaults {
    type Error = String;

    fn try_from(mut table: toml::Table) -> Result<Self, String> {
        let wait_seconds = take(&mut table, "wait_seconds")?.unwrap_or(Self::default().wait_seconds);
        let patch = patch(table)?;
        if patch.start_from != Start::Now {
            return Err("start_from has no default; set it on a subscription".into());
        }
        Ok(Self {
            wait_seconds: within("wait_seconds", wait_seconds, subscription::WAIT_SECONDS)?,
            settings: patch.apply(&Settings::default(), &Settings::default())?,
        })
    }
}

/// A subscription that exists before its owner ever calls.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Table")]
pub struct DeclaredSubscription {
    pub system: Name,
    pub message_type: Name,
    pub name: Name,
    pub patch: Patch,
}

impl TryFrom<toml::Table> for DeclaredSubscription {
    type Error = String;

    fn try_from(mut table: toml::Table) -> Result<Self, String> {
        Ok(Self {
            system: take(&mut table, "system")?.ok_or("add system, the id of its owner in rbac.json")?,
            message_type: take(&mut table, "type")?.ok_or("add type, the message type to subscribe to")?,
            name: take(&mut table, "name")?.unwrap_or_else(|| Name::trusted(subscription::DEFAULT_NAME)),
            patch: patch(table)?,
        })
    }
}

fn take<T: serde::de::DeserializeOwned>(table: &mut toml::Table, key: &str) -> Result<Option<T>, String> {
    table
        .remove(key)
        .map(toml::Value::try_into)
        .transpose()
        .map_err(|error| format!("{key}: {}", error.message()))
}

fn patch(table: toml::Table) -> Result<Patch, String> {
    let patch = Patch::new(to_json(table)).map_err(|problem| snake_case_keys(&problem))?;
    patch.apply(&Settings::default(), &Settings::default()).map_err(|problem| snake_case_keys(&problem))?;
    Ok(patch)
}

fn to_json(table: toml::Table) -> Map<String, Value> {
    fn convert(value: toml::Value) -> Value {
        match value {
            toml::Value::Table(table) => to_json(table).into(),
            toml::Value::Array(values) => values.into_iter().map(convert).collect(),
            toml::Value::Datetime(time) => time.to_string().into(),
            other => serde_json::json!(other),
        }
    }
    table.into_iter().map(|(key, value)| (key.to_lower_camel_case(), convert(value))).collect()
}

/// Respells the camelCase words of a message, so that it names keys as the file does.
fn snake_case_keys(message: &str) -> String {
    let words = message.split_inclusive(|letter: char| !letter.is_ascii_alphanumeric());
    let respell = |word: &str| -> String {
        if !word.starts_with(|first: char| first.is_ascii_lowercase()) {
            return word.into();
        }
        word.chars()
            .map(|letter| {
                if letter.is_ascii_uppercase() {
                    format!("_{}", letter.to_ascii_lowercase())
                } else {
                    letter.into()
                }
            })
            .collect()
    };
    words.map(respell).collect()
}
