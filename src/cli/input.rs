//! Messages from a file or standard input: one JSON value, or one after another as in JSON Lines.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::value::RawValue;

use super::Exit;
use crate::{config::read_text, model::text};

pub fn read(file: Option<&Path>) -> Result<String> {
    if let Some(file) = file.filter(|file| *file != Path::new("-")) {
        return read_text(file).context(Exit::Usage);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(text::decode(&bytes).context("standard input")?.into_owned())
}

/// Each as written, with the line that it starts on.
pub fn messages(text: &str) -> Result<Vec<(usize, &str)>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut messages, mut line, mut counted) = (Vec::new(), 1, 0);
    while let Some(value) = values.next() {
        let value = value.context("the input is not JSON or JSON Lines")?.get();
        let start = values.byte_offset() - value.len();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
        messages.push((line, value));
    }
    ensure!(!messages.is_empty(), "the input has no message");
    Ok(messages)
}
