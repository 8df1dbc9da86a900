//! The same loads on every system, interleaved so that a noisy moment falls on all of them alike.

use anyhow::Result;
use serde_json::json;

use crate::{
    load::{Load, System, latency, throughput},
    median,
    peers::{
        nats::Nats,
        pgmq::Pgmq,
        postern::{Postern, Usage},
        rabbitmq::RabbitMq,
        redis::Redis,
    },
    row, setting, table,
};

const SYSTEMS: [&str; 6] = [
    "Postern",
    "Postern, `receive?acknowledge=`",
    "NATS JetStream",
    "Redis Streams",
    "RabbitMQ quorum",
    "pgmq",
];

#[derive(Clone, Copy)]
enum Measure {
    Throughput(Load),
    Latency,
}

pub async fn main_workloads() -> Result<()> {
    let measures =
        [Measure::Throughput(Load::single()), Measure::Throughput(Load::batch()), Measure::Latency];
    compare(&SYSTEMS, &["single, messages/s", "batch, messages/s", "p50, ms", "p99, ms"], &measures).await
}

pub async fn sizes() -> Result<()> {
    let loads = [
        Load { bytes: 100, ..Load::batch() },
        Load { bytes: 10_000, per_call: 10, ..Load::batch() },
        Load { bytes: 1_000_000, per_call: 1, ..Load::batch() },
        Load { publishers: 1, consumers: 1, ..Load::single() },
        Load { publishers: 1000, consumers: 1000, ..Load::single() },
    ];
    let columns = ["100 B × 100", "10 KB × 10", "1 MB", "1 + 1 clients", "1,000 + 1,000 clients"];
    compare(&[SYSTEMS[0], SYSTEMS[2], SYSTEMS[3]], &columns, &loads.map(Measure::Throughput)).await
}

async fn compare(systems: &[&str], columns: &[&str], measures: &[Measure]) -> Result<()> {
    let only = std::env::var("BENCH_ONLY").unwrap_or_default();
    let systems: Vec<_> = systems.iter().filter(|name| name.contains(&only)).collect();
    let mut results = vec![vec![Vec::new(); columns.len()]; systems.len()];
    for _ in 0..setting("BENCH_ROUNDS", 3) {
        for (name, results) in systems.iter().zip(&mut results) {
            let figures = measure_system(name, measures).await?;
            results.iter_mut().zip(figures).for_each(|(column, figure)| column.push(figure));
        }
    }
    table("system", columns);
    let cell = |figures: Vec<f64>| match (!figures.is_empty()).then(|| median(figures)) {
        Some(figure) if figure < 100.0 => format!("{figure:.2}"),
        figure => figure.map_or(String::new(), |figure| format!("{figure:.0}")),
    };
    systems
        .iter()
        .zip(results)
        .for_each(|(name, results)| row(name, &results.into_iter().map(cell).collect::<Vec<_>>()));
    Ok(())
}

async fn measure_system(name: &str, measures: &[Measure]) -> Result<Vec<f64>> {
    let mut figures = Vec::new();
    match name {
        "Postern" => {
            let postern = Postern::start("").await?;
            for measure in measures {
                let is_tiny = matches!(measure, Measure::Throughput(load) if load.bytes < 300);
                figures.extend(
                    run(
                        &postern.usage(&[if is_tiny { "note" } else { "invoice.0" }], json!({})).await?,
                        &[*measure],
                    )
                    .await?,
                );
            }
        }
        "NATS JetStream" => figures = run(&Nats::start().await?, measures).await?,
        "Redis Streams" => figures = run(&Redis::start().await?, measures).await?,
        "RabbitMQ quorum" => figures = run(&RabbitMq::start().await?, measures).await?,
        "pgmq" => {
            // It is faster with few clients, and slows as deleted rows pile up, so each load gets a fresh server.
            for measure in measures {
                let fewer = |load: &Load| Measure::Throughput(Load { publishers: 8, consumers: 8, ..*load });
                let measure = if let Measure::Throughput(load) = measure { fewer(load) } else { *measure };
                figures.extend(run(&Pgmq::start().await?, &[measure]).await?);
            }
        }
        _ => {
            let postern = Postern::start("").await?;
            figures = run(&Usage { acknowledge_on_receive: true, ..postern.plain().await? }, &measures[..1])
                .await?;
        }
    }
    Ok(figures)
}

async fn run(system: &impl System, measures: &[Measure]) -> Result<Vec<f64>> {
    let mut figures = Vec::new();
    for measure in measures {
        match measure {
            Measure::Throughput(load) => figures.push(throughput(system, *load).await?),
            Measure::Latency => figures.extend(latency(system, system).await?),
        }
    }
    Ok(figures)
}
