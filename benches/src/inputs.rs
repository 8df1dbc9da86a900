//! Inputs that make checking costly: a large schema, and many distinct tokens.

use std::{cell::Cell, rc::Rc, time::Instant};

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::{
    load::{Load, System, on_both_workloads, throughput},
    peers::postern::{Postern, Usage},
    report::{pair, ratio, table_of_ratios},
};

const VARIANTS: usize = 40;
const EXTRA_PROPERTIES: usize = 25;
const TOKENS: usize = 10_000;

/// A `oneOf` of 40 kinds of invoice, with 29 patterns each. They differ in their currency, so a validator
/// gets through most of a message before it can rule a kind out, and only the last one matches.
pub fn large_schema() -> Value {
    let pattern = |pattern: &str| json!({ "type": "string", "pattern": pattern });
    let variant = |number: usize| {
        let currency = if number == VARIANTS { "EUR".into() } else { format!("X{number:02}") };
        let extras = (0..EXTRA_PROPERTIES)
            .map(|extra| (format!("field{number}x{extra}"), pattern(&format!("^[a-z]{{1,{}}}$", extra + 1))));
        let mut properties: Map<_, _> = extras.collect();
        properties.extend(
            [
                ("invoiceId", pattern("^INV-[0-9]{7}$")),
                ("customerId", pattern("^C-[0-9]{1,4}$")),
                ("amount", json!({ "type": "number", "minimum": 0, "multipleOf": 0.01 })),
                ("currency", json!({ "const": currency })),
                ("dueDate", pattern("^[0-9]{4}-[0-9]{2}-[0-9]{2}$")),
                ("note", pattern("^[A-Za-z0-9 ]*$")),
            ]
            .map(|(name, schema)| (name.to_owned(), schema)),
        );
        json!({
            "type": "object",
            "required": ["invoiceId", "currency"],
            "additionalProperties": false,
            "properties": properties,
        })
    };
    let variants: Vec<_> = (1..=VARIANTS).map(variant).collect();
    json!({
        "type": "object",
        "properties": { "metadata": { "$ref": "common/header.v1.json" }, "data": { "oneOf": variants } },
    })
}

pub async fn run() -> Result<()> {
    table_of_ratios("against the sample schema and one token");
    let postern = Postern::start("").await?;
    let plain = postern.plain().await?;
    on_both_workloads("a large schema", &postern.usage(&["large"], json!({})).await?, &plain).await?;

    let token = |number: usize| {
        let mut claims = postern.issuer.claims("bench");
        claims["jti"] = number.into();
        crate::issuer::sign(0, "key-0", &claims)
    };
    let many = Usage { tokens: Rc::new(((0..TOKENS).map(token).collect(), Cell::new(0))), ..plain.clone() };
    ratio("10,000 tokens, each for the first time, one client", calls(&many).await?, calls(&plain).await?);
    let single = Load::single();
    pair(
        "10,000 tokens, single",
        async || throughput(&many, single).await,
        async || throughput(&plain, single).await,
    )
    .await
}

/// Calls a second that check a token and need no database.
async fn calls(usage: &Usage) -> Result<f64> {
    let (mut client, started) = (usage.connect(0).await?, Instant::now());
    for _ in 0..TOKENS {
        client.body = b"[]".into();
        client.call("POST", "publish-batch", "").await?;
    }
    Ok(TOKENS as f64 / started.elapsed().as_secs_f64())
}
