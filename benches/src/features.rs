//! Each delivery feature at a small size and at ten times that, beside the plain rate of the same run.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    load::{Load, System, drain, fill, throughput},
    peers::postern::{Postern, Usage},
    report::{is_picked, row, table},
};

const SINGLE_SIZES: [u64; 2] = [10_000, 100_000];
const BATCH_SIZES: [u64; 2] = [100_000, 1_000_000];

pub async fn run() -> Result<()> {
    let postern = Postern::start("sweep_seconds = 1").await?;
    let filter = |least: i64| {
        json!({
            "filter": {
                "advancedFilters": [{
                    "operatorType": "NumberGreaterThan",
                    "key": "data.data.amount",
                    "value": least,
                }],
            },
        })
    };
    let plain = postern.plain().await?;
    throughput(&plain, Load::batch().of(200_000)).await?;
    let usages = [
        ("plain", plain.clone()),
        ("filtered", postern.usage(&["invoice.1"], filter(0)).await?),
        ("ordered, 9,000 keys", postern.usage(&["invoice.2"], json!({ "ordered": true })).await?),
        (
            "`Idempotency-Key`",
            Usage { headers: |number| format!("idempotency-key: {number}\r\n"), ..plain.clone() },
        ),
        ("`x-deduplicate`", postern.usage(&["deduplicated"], json!({})).await?),
        ("scheduled 50 ms ahead", Usage { headers: |_| deliver_soon(), ..plain }),
    ];
    table("messages/s", &["single, 10,000", "single, 100,000", "batch, 100,000", "batch, 1,000,000"]);
    for (name, usage) in usages.into_iter().filter(|(name, _)| is_picked("BENCH_ONLY", name)) {
        let loads = SINGLE_SIZES
            .map(|size| Load::single().of(size))
            .into_iter()
            .chain(BATCH_SIZES.map(|size| Load::batch().of(size)));
        let mut cells = Vec::new();
        for load in loads {
            cells.push(throughput(&usage, load).await?);
        }
        row(name, &cells);
    }

    let mut columns = Vec::new();
    for (index, size) in [10_000, 100_000].into_iter().enumerate() {
        columns.push(
            backlog_tools(&postern, &format!("invoice.{}", 3 + index), size, &filter(1_000_000)).await?,
        );
    }
    table("messages/s", &["10,000", "100,000"]);
    let names = [
        "replay after a seek",
        "passed over by a filter",
        "expired into dead letters",
        "dead letters searched",
        "redriven",
        "redriven, then received",
    ];
    names
        .iter()
        .enumerate()
        .for_each(|(index, name)| row(name, &columns.iter().map(|rates| rates[index]).collect::<Vec<_>>()));
    Ok(())
}

fn deliver_soon() -> String {
    format!("x-messagingapi-deliverat: {}\r\n", (chrono::Utc::now() + Duration::from_millis(50)).to_rfc3339())
}

async fn backlog_tools(
    postern: &Postern,
    message_type: &str,
    size: u64,
    matches_nothing: &Value,
) -> Result<[f64; 6]> {
    let usage = postern.usage(&[message_type], json!({})).await?;
    let mut owner = usage.connect(0).await?;
    let rate = |started: Instant| size as f64 / started.elapsed().as_secs_f64();
    let earliest = json!({ "to": "earliest" });
    fill(&usage, Load::batch().of(size)).await?;
    owner.post("seek", &earliest).await?;
    let replayed = drain(&usage, Load::batch(), size).await?;

    owner.post("subscribe", matches_nothing).await?;
    owner.post("seek", &earliest).await?;
    let started = Instant::now();
    owner.call("GET", "receive?waitSeconds=0", "").await?;
    let passed_over = rate(started);

    owner.post("subscribe", &json!({ "filter": null, "timeToLiveSeconds": 1 })).await?;
    owner.post("seek", &earliest).await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let started = Instant::now();
    while owner.post("subscribe", &json!({})).await?["deadLetters"] != size {
        owner.call("GET", "receive?waitSeconds=0", "").await?;
    }
    let expired = rate(started);

    let started = Instant::now();
    owner.call("GET", "deadletters?text=not+in+any+message", "").await?;
    let searched = rate(started);
    let started = Instant::now();
    owner.post("deadletters/redrive", &json!({ "all": true })).await?;
    let redriven = rate(started);
    Ok([replayed, passed_over, expired, searched, redriven, drain(&usage, Load::batch(), size).await?])
}
