//! How Postern's own rates and memory hold up as something grows.

use std::{
    fs::{self, File},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde_json::json;

use crate::{
    load::{Client, Load, System, drain, fill, latency, on_both_workloads, throughput},
    messages::Messages,
    peers::postern::{self, Postern, Usage},
    report::{by_minute, pair, row, table, table_of_ratios},
};

pub async fn fan_out() -> Result<()> {
    table_of_ratios("fan-out");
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

pub async fn topics() -> Result<()> {
    table_of_ratios("topics");
    let settings: String =
        (1..1000).map(|index| format!("[topics.t{index}]\ntypes = [\"t{index}.*\"]\n")).collect();
    let (mut crowded, alone) = (Postern::start(&settings).await?, Postern::start("").await?);
    let sql = crowded.sql().await?;
    for topic in (1..=1000).flat_map(|topic| [topic; 8]) {
        sql.batch_execute(&format!(
            "SELECT postern.prepare_segment({topic}); SELECT postern.switch_segment({topic})"
        ))
        .await?;
    }
    sql.batch_execute("CHECKPOINT").await?;
    let started = Instant::now();
    let ports = vec![crowded.add_gateway().await?];
    let took = started.elapsed();
    let (many, one) = (Usage { ports, ..crowded.plain().await? }, alone.plain().await?);
    let rate = async |usage| fill(usage, Load::single()).await;
    pair(
        "publishing with 1,000 topics of 9 segments, against one",
        async || rate(&many).await,
        async || rate(&one).await,
    )
    .await?;
    println!("\nA gateway starts on them in {} ms", took.as_millis());
    Ok(())
}

pub async fn ordered_backlog() -> Result<()> {
    table_of_ratios("200 keys × 500 × 2 KB, published key by key");
    let drained_with = async |cache_megabytes: usize| {
        let postern = Postern::start(&format!("[limits]\ncache_bytes = {}", cache_megabytes << 20)).await?;
        let usage = postern.usage(&["invoice.0"], json!({ "ordered": true })).await?;
        let usage =
            Usage { headers: |number| format!("x-messagingapi-orderingkey: {}\r\n", number / 500), ..usage };
        fill(&usage, Load { bytes: 2000, publishers: 1, ..Load::batch() }.of(100_000)).await?;
        drain(&usage, Load::batch(), 100_000).await
    };
    pair(
        "ten times the cache, against one that fits",
        async || drained_with(20).await,
        async || drained_with(512).await,
    )
    .await
}

pub async fn gateways() -> Result<()> {
    table_of_ratios("two gateways");
    let mut postern = Postern::start("").await?;
    let (alone, first) = (Postern::start("").await?, postern.plain().await?);
    let one = alone.plain().await?;
    let second = Usage { ports: vec![postern.add_gateway().await?], ..first.clone() };
    let both = Usage { ports: [&first.ports[..], &second.ports].concat(), ..first.clone() };
    // First, while the disk has no earlier load to write out.
    let [p50, p99] = latency(&first, &second, 8).await?;
    on_both_workloads("one subscription, against one gateway", &both, &one).await?;
    println!("\nPublished on one gateway and received on the other: p50 {p50:.1} ms, p99 {p99:.1} ms");
    Ok(())
}

pub async fn memory() -> Result<()> {
    table("the gateway's memory", &["MB"]);
    let postern = Postern::launch("serve", "", 1).await?;
    let usage = postern.plain().await?;
    row("idle", &[postern.server.megabytes("VmRSS")?.round()]);
    let mut parked = Vec::new();
    for index in 0..10_000 {
        parked.push(usage.connect(index).await?);
        parked[index].send("GET", "receive?waitSeconds=120", "").await?;
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    row("10,000 parked polls", &[postern.server.megabytes("VmRSS")?.round()]);
    Ok(())
}

pub async fn backlog() -> Result<()> {
    let mut postern = Postern::start("").await?;
    table("draining through a gateway that has just started", &["messages/s", "peak MB"]);
    let cases = [(100_000, false), (5_000_000, false), (5_000_000, true)];
    for (index, (size, is_cold)) in cases.into_iter().enumerate() {
        let usage = postern.usage(&[format!("invoice.{index}")], json!({})).await?;
        fill(&usage, Load::batch().of(size)).await?;
        postern.sql().await?.batch_execute("CHECKPOINT").await?;
        if is_cold {
            evict(&postern.socket_folder().join("data/base"))?;
        }
        let new = Usage { ports: vec![postern.add_gateway().await?], ..usage };
        let rate = drain(&new, Load::batch(), size).await?;
        let name = format!("a backlog of {size}{}", if is_cold { ", on a cold disk" } else { "" });
        row(&name, &[rate, postern.newest().megabytes("VmHWM")?.round()]);
    }
    Ok(())
}

/// Drops the files below a folder from the operating system's cache.
fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()));
    }
    Ok(posix_fadvise(File::open(path)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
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
    by_minute("single calls under a held snapshot", async || throughput(&usage, Load::single()).await).await
}

/// Far more publishers than the gateway can serve, each with a megabyte in flight and no patience.
pub async fn overload() -> Result<()> {
    table("publishers of 1 MB, for 10 s", &["accepted", "refused", "peak MB"]);
    for publishers in [80, 800, 4000] {
        let postern = Postern::start("").await?;
        if let Ok(cgroup) = std::env::var("BENCH_CGROUP") {
            postern.server.confine(&cgroup)?;
        }
        let usage = postern.plain().await?;
        let messages = Messages::of_size(1_000_000);
        let started = Instant::now();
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
        let [accepted, refused] = [0, 1].map(|kind| counts.iter().map(|each| each[kind]).sum::<u64>() as f64);
        row(&publishers.to_string(), &[accepted, refused, postern.server.megabytes("VmHWM")?.round()]);
    }
    Ok(())
}
