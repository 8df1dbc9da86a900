//! How Postern's own rates and memory hold up as something grows.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    load::{Client, Load, System, Until, drain, fill, latency, throughput},
    median,
    messages::Messages,
    peers::postern::{self, Postern, Usage},
    row, setting, table,
};

pub const COLUMNS: [&str; 3] = ["messages/s", "compared with", "ratio"];

fn ratio(name: &str, rate: f64, base: f64) {
    row(name, &[format!("{rate:.0}"), format!("{base:.0}"), format!("{:.2}", rate / base)]);
}

/// Alternates between the two, and reports their medians.
pub async fn pair(
    name: &str,
    mut changed: impl AsyncFnMut() -> Result<f64>,
    mut base: impl AsyncFnMut() -> Result<f64>,
) -> Result<()> {
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..setting("BENCH_ROUNDS", 3) {
        rates[0].push(changed().await?);
        rates[1].push(base().await?);
    }
    let [changed, base] = rates.map(median);
    ratio(name, changed, base);
    Ok(())
}

pub async fn fan_out() -> Result<()> {
    table("fan-out", &COLUMNS);
    let postern = Postern::launch("serve", "[limits]\nsubscriptions_per_system = 2000", 500).await?;
    let plain = postern.plain().await?;
    for count in [postern::TYPES, 500] {
        let own_types = postern
            .usage(&(0..count).map(|index| format!("invoice.{index}")).collect::<Vec<_>>(), json!({}))
            .await?;
        let load = Load { publishers: count, consumers: count, ..Load::single() };
        let name = format!("{count} consumers, each on its own type, against one type");
        pair(&name, async || throughput(&own_types, load).await, async || throughput(&plain, load).await)
            .await?;
    }

    let crowded = postern.usage(&["invoice.1"], json!({})).await?;
    let mut owner = crowded.connect(0).await?;
    for name in 1..1000 {
        owner.post(&format!("subscribe?subscription=idle{name}"), &json!({})).await?;
    }
    pair(
        "publishing to 1,000 idle subscriptions, against one",
        async || fill(&crowded, Load::single()).await,
        async || fill(&plain, Load::single()).await,
    )
    .await
}

pub async fn gateways() -> Result<()> {
    table("two gateways", &COLUMNS);
    let mut postern = Postern::start("").await?;
    let (alone, first) = (Postern::start("").await?, postern.plain().await?);
    let (one, second) =
        (alone.plain().await?, Usage { ports: vec![postern.add_gateway().await?], ..first.clone() });
    let both = Usage { ports: [&first.ports[..], &second.ports].concat(), ..first.clone() };
    for (name, load) in [("single", Load::single()), ("batch", Load::batch())] {
        pair(
            &format!("{name}, one subscription, against one gateway"),
            async || throughput(&both, load).await,
            async || throughput(&one, load).await,
        )
        .await?;
    }
    let [p50, p99] = latency(&first, &second).await?;
    println!("\nPublished on one gateway and received on the other: p50 {p50:.1} ms, p99 {p99:.1} ms");
    Ok(())
}

pub async fn memory() -> Result<()> {
    table("the gateway's memory", &["MB"]);
    let postern = Postern::launch("serve", "", 1).await?;
    let usage = postern.plain().await?;
    row("idle", &[format!("{:.0}", postern.server.megabytes("VmRSS")?)]);
    let mut parked = Vec::new();
    for index in 0..10_000 {
        parked.push(usage.connect(index).await?);
        parked[index].send("GET", "receive?waitSeconds=120", "").await?;
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    row("10,000 parked polls", &[format!("{:.0}", postern.server.megabytes("VmRSS")?)]);
    Ok(())
}

pub async fn backlog() -> Result<()> {
    let mut postern = Postern::start("").await?;
    table("draining from disk", &["messages/s", "peak MB"]);
    for (index, size) in [100_000, 100_000, 100_000, 10_000_000].into_iter().enumerate() {
        let usage = postern.usage(&[format!("invoice.{index}")], json!({})).await?;
        fill(&usage, Load::batch().of(size)).await?;
        // A gateway that has just started has nothing in its cache.
        let cold = Usage { ports: vec![postern.add_gateway().await?], ..usage };
        let rate = drain(&cold, Load::batch(), size).await?;
        row(
            &format!("a backlog of {size}"),
            &[format!("{rate:.0}"), format!("{:.0}", postern.newest().megabytes("VmHWM")?)],
        );
    }
    Ok(())
}

pub async fn restart() -> Result<()> {
    let mut postern = Postern::start("").await?;
    let usage = postern.usage(&["invoice.0"], json!({ "lockSeconds": 600 })).await?;
    fill(&usage, Load::batch().of(100_000)).await?;
    let mut holder = usage.connect(0).await?;
    while holder.call("GET", "receive-batch?waitSeconds=0", "").await?.status == 200 {}
    let started = Instant::now();
    let new = Usage { ports: vec![postern.add_gateway().await?], ..usage };
    new.connect(0).await?.call("GET", "receive?waitSeconds=0", "").await?;
    println!(
        "\nFrom starting a gateway to its first answer, with 100,000 messages locked: {} ms",
        started.elapsed().as_millis()
    );
    Ok(())
}

pub async fn held_snapshot() -> Result<()> {
    let postern = Postern::start("").await?;
    let (usage, backup) = (postern.plain().await?, postern.sql().await?);
    backup
        .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM postern.journal")
        .await?;
    let mut rates = Vec::new();
    for _ in 0..setting("BENCH_MINUTES", 10) {
        rates.push(throughput(&usage, Load { until: Until::Seconds(60), ..Load::single() }).await?);
    }
    table("a snapshot held open", &COLUMNS);
    ratio(&format!("single, minute {} against the first", rates.len()), rates[rates.len() - 1], rates[0]);
    Ok(())
}

/// Far more publishers than the gateway can serve, each with a megabyte in flight and no patience.
pub async fn overload() -> Result<()> {
    table("publishers of 1 MB, for 10 s", &["accepted", "refused", "peak MB"]);
    for publishers in [80, 800, 4000] {
        let postern = Postern::start("").await?;
        let (usage, messages, started) =
            (postern.plain().await?, Messages::of_size(1_000_000), Instant::now());
        let counts = futures_util::future::try_join_all((0..publishers).map(async |index| {
            let (mut counts, mut publisher) = ([0, 0], usage.connect(index).await?);
            while started.elapsed().as_secs() < 10 {
                match publisher.publish(&messages, 0..1).await {
                    Ok(()) => counts[0] += 1,
                    Err(error) => {
                        ensure!(error.to_string().contains("answered 429"), error);
                        (counts[1], publisher) = (counts[1] + 1, usage.connect(index).await?);
                    }
                }
            }
            Ok(counts)
        }))
        .await?;
        let [accepted, refused] =
            [0, 1].map(|kind| counts.iter().map(|each| each[kind]).sum::<u64>().to_string());
        row(
            &publishers.to_string(),
            &[accepted, refused, format!("{:.0}", postern.server.megabytes("VmHWM")?)],
        );
    }
    Ok(())
}
