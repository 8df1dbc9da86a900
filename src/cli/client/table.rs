//! A gateway's answers as text for a terminal.

use std::io::Write;

use anyhow::Result;
use serde_json::Value;

use crate::cli::output;

/// Other people's text must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn cell(value: &Value) -> String {
    value.as_str().map_or_else(|| if value.is_null() { "-".into() } else { value.to_string() }, printable)
}

/// `columns` pairs each heading with its key.
pub fn print_table(rows: &Value, columns: &[(&str, &str)], empty: &str) -> Result<()> {
    let Some(rows) = rows.as_array().filter(|rows| !rows.is_empty()) else {
        return Ok(say!("{empty}")?);
    };
    let mut table = tabwriter::TabWriter::new(Vec::new());
    writeln!(table, "{}", columns.iter().map(|(heading, _)| *heading).collect::<Vec<_>>().join("\t"))?;
    for row in rows {
        writeln!(table, "{}", columns.iter().map(|(_, key)| cell(&row[key])).collect::<Vec<_>>().join("\t"))?;
    }
    Ok(output::print(table.into_inner()?)?)
}
