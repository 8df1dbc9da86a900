//! The dashboard's pages on a large deployment.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    load::{Load, System, fill},
    peers::postern::Postern,
    report::{median, row, table},
};

const DEAD_LETTERS: u64 = 1_000_000;

pub async fn run() -> Result<()> {
    let postern = Postern::launch("dev", "[limits]\nsubscriptions_per_system = 2000", 1).await?;
    let usage = postern.plain().await?;
    let mut owner = usage.connect(0).await?;
    for name in 1..1000 {
        owner.post(&format!("subscribe?subscription=idle{name}"), &json!({})).await?;
    }
    owner.post("subscribe", &json!({ "timeToLiveSeconds": 1 })).await?;
    fill(&usage, Load::batch().of(DEAD_LETTERS)).await?;
    while owner.post("subscribe", &json!({})).await?["deadLetters"] != DEAD_LETTERS {
        owner.call("GET", "receive?waitSeconds=0", "").await?;
    }
    owner.post("subscribe", &json!({ "timeToLiveSeconds": null })).await?;
    fill(&usage, Load::batch().of(10_000_000 - DEAD_LETTERS)).await?;
    let output = postern.server.output()?;
    let link =
        output.split_whitespace().find_map(|word| word.find("/dashboard/sign-in").map(|at| &word[at..]));
    let mut browser = usage.connect(0).await?;
    let cookie = browser.call("GET", link.context("no sign-in link")?, "").await?.cookie;
    let cookie = format!("cookie: {}\r\n", str::from_utf8(&cookie)?);
    table("10 million messages, 1,000 subscriptions", &["first, ms", "median of five, ms"]);
    for (name, path) in [
        ("overview", ""),
        ("subscriptions", "/subscriptions"),
        ("one subscription", "/subscription?system=bench&type=invoice.0&name=idle7"),
        ("a type", "/type?name=invoice.0"),
        ("dead letters", "/dead-letters"),
        ("a million dead letters", "/dead-letters?system=bench&type=invoice.0&name=default"),
        ("a search of them", "/dead-letters?system=bench&type=invoice.0&name=default&text=absent"),
        ("browse", "/browse?type=invoice.0"),
        ("one message", "/message?in=messages&at=5000000"),
        ("search for an id that is absent", "/find?q=absent"),
    ] {
        let mut times = Vec::new();
        for _ in 0..5 {
            let started = Instant::now();
            browser.call("GET", &format!("/dashboard{path}"), &cookie).await?;
            times.push(started.elapsed().as_secs_f64() * 1000.0);
        }
        row(name, &[times[0], median(times)].map(f64::round));
    }
    Ok(())
}
