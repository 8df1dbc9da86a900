//! The same loads on every system, interleaved so that a noisy moment falls on all of them alike.

use anyhow::Result;
use serde_json::json;

use crate::{
    load::{Load, System, latency, throughput},
    peers::{
        nats::Nats,
        pgmq::Pgmq,
        postern::{Postern, Usage},
        rabbitmq::RabbitMq,
        redis::Redis,
    },
    report::{is_picked, median, rounds, row, table},
};

#[derive(Clone, Copy)]
enum Peer {
    Postern,
    PosternInOneCall,
    Nats,
    Redis,
    RabbitMq,
    Pgmq,
}

const PEERS: [(&str, Peer); 6] = [
    ("Postern, typed", Peer::Postern),
    ("NATS JetStream", Peer::Nats),
    ("Redis Streams", Peer::Redis),
    ("Postern, `receive?acknowledge=`", Peer::PosternInOneCall),
    ("RabbitMQ quorum", Peer::RabbitMq),
    ("pgmq", Peer::Pgmq),
];

#[derive(Clone, Copy)]
enum Measure {
    Throughput(&'static str, Load),
    Latency,
}

impl Measure {
    fn columns(self) -> Vec<&'static str> {
        match self {
            Self::Throughput(name, _) => vec![name],
            Self::Latency => vec!["p50, ms", "p99, ms"],
        }
    }

    /// A figure for each column, after a few thousand messages have opened connections and filled caches.
    async fn take(self, system: &impl System) -> Result<Vec<f64>> {
        throughput(system, Load { publishers: 8, consumers: 8, ..Load::single() }.of(2000)).await?;
        Ok(match self {
            Self::Throughput(_, load) => vec![throughput(system, load).await?],
            Self::Latency => latency(system, system, 8).await?.into(),
        })
    }
}

pub async fn main_workloads() -> Result<()> {
    let measures = [
        Measure::Throughput("single", Load::single()),
        Measure::Throughput("batch", Load::batch()),
        Measure::Latency,
    ];
    compare(&PEERS, &measures).await
}

pub async fn sizes() -> Result<()> {
    let loads = [
        ("100 B × 100", Load { bytes: 100, ..Load::batch() }),
        ("10 KB × 10", Load { bytes: 10_000, per_call: 10, ..Load::batch() }),
        ("1 MB", Load { bytes: 1_000_000, per_call: 1, ..Load::batch() }),
        ("1 + 1 clients", Load { publishers: 1, consumers: 1, ..Load::single() }),
        ("1,000 + 1,000 clients", Load { publishers: 1000, consumers: 1000, ..Load::single() }),
    ];
    compare(&PEERS[..3], &loads.map(|(name, load)| Measure::Throughput(name, load))).await
}

async fn compare(peers: &[(&str, Peer)], measures: &[Measure]) -> Result<()> {
    let peers: Vec<_> = peers.iter().filter(|(name, _)| is_picked("BENCH_ONLY", name)).collect();
    let measures: Vec<_> =
        measures.iter().filter(|measure| is_picked("BENCH_COLUMN", measure.columns()[0])).collect();
    let columns: Vec<_> = measures.iter().flat_map(|measure| measure.columns()).collect();
    // For each peer, the columns of one round after another.
    let mut results = vec![Vec::new(); peers.len()];
    for _ in 0..rounds() {
        for measure in &measures {
            for ((_, peer), figures) in peers.iter().zip(&mut results) {
                figures.extend(on_a_fresh_server(*peer, **measure).await?);
            }
        }
    }
    table("messages/s", &columns);
    for ((name, _), figures) in peers.iter().zip(results) {
        let of_column =
            |column| median(figures.iter().copied().skip(column).step_by(columns.len()).collect());
        row(name, &(0..columns.len()).map(of_column).collect::<Vec<_>>());
    }
    Ok(())
}

async fn on_a_fresh_server(peer: Peer, measure: Measure) -> Result<Vec<f64>> {
    match (peer, measure) {
        (Peer::Postern, _) => {
            let is_tiny = matches!(measure, Measure::Throughput(_, load) if load.bytes < 300);
            let postern = Postern::start("").await?;
            measure
                .take(&postern.usage(&[if is_tiny { "note" } else { "invoice.0" }], json!({})).await?)
                .await
        }
        (Peer::PosternInOneCall, Measure::Throughput("single", _)) => {
            let postern = Postern::start("").await?;
            measure.take(&Usage { acknowledge_on_receive: true, ..postern.plain().await? }).await
        }
        (Peer::PosternInOneCall, _) => Ok(vec![f64::NAN; measure.columns().len()]),
        (Peer::Nats, _) => measure.take(&Nats::start().await?).await,
        (Peer::Redis, _) => measure.take(&Redis::start().await?).await,
        (Peer::RabbitMq, _) => measure.take(&RabbitMq::start().await?).await,
        // It is faster with few clients.
        (Peer::Pgmq, Measure::Throughput(name, load)) => {
            let load = Load { publishers: 8, consumers: 8, ..load };
            Measure::Throughput(name, load).take(&Pgmq::start().await?).await
        }
        (Peer::Pgmq, _) => measure.take(&Pgmq::start().await?).await,
    }
}
