use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::Deserialize;

/// A password or key: written out, or `{ env = "NAME" }`, or `{ file = "path" }`. It never prints.
#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a string, { env = \"NAME\" } or { file = \"path\" }"
)]
pub enum Secret {
    Text(String),
    Environment { env: String },
    File { file: PathBuf },
}

impl Secret {
    /// Replaces a reference by what it refers to.
    pub(super) fn resolve(&mut self, folder: &Path) -> Result<(), String> {
        let text = match &*self {
            Self::Text(text) => text.clone(),
            Self::Environment { env } => {
                std::env::var(env).map_err(|_| format!("set the environment variable {env}"))?
            }
            Self::File { file } => {
                super::read_text(&folder.join(file)).map_err(|error| error.to_string())?.trim().to_owned()
            }
        };
        if text.is_empty() {
            return Err("is empty; give it a value or leave it out".into());
        }
        *self = Self::Text(text);
        Ok(())
    }

    pub fn expose(&self) -> &str {
        match self {
            Self::Text(text) => text,
            _ => unreachable!("serving starts by resolving every secret"),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret")
    }
}
