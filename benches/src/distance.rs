//! A database two milliseconds away, as a managed one is.

use std::{
    io::{self, Read, Write},
    net::TcpListener,
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    load::{latency, on_both_workloads},
    peers::postern::{Postern, Usage},
    report::table_of_ratios,
};

const ROUND_TRIP: Duration = Duration::from_millis(2);

pub async fn run() -> Result<()> {
    let near = Postern::start("").await?;
    let mut far = Postern::start("").await?;
    let port = start_relay(far.socket_folder().join(".s.PGSQL.5432"))?;
    let url = format!("postgres://postern@127.0.0.1:{port}/postgres?sslmode=disable");
    let usage = Usage {
        ports: vec![far.add_gateway_on(&url).await?],
        ..far.usage(&["invoice.1"], serde_json::json!({})).await?
    };
    // Eight consumers that each wait for two distant commits could not keep up.
    let [p50, p99] = latency(&usage, &usage, 40).await?;
    table_of_ratios("against a local database");
    on_both_workloads("2 ms away", &usage, &near.plain().await?).await?;
    println!("\nFrom publish to receive, 2 ms away: p50 {p50:.1} ms, p99 {p99:.1} ms");
    Ok(())
}

/// On threads, because tokio's timers are only as fine as a millisecond.
fn start_relay(socket: PathBuf) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let gateway = listener.accept()?.0;
            let database = UnixStream::connect(&socket)?;
            gateway.set_nodelay(true)?;
            let mut requests = gateway.try_clone()?;
            let mut to_database = database.try_clone()?;
            thread::spawn(move || io::copy(&mut requests, &mut to_database));
            copy_late(database, gateway);
        }
    });
    Ok(port)
}

/// The replies take the whole delay.
fn copy_late(mut from: UnixStream, mut to: impl Write + Send + 'static) {
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 256 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + ROUND_TRIP, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        in_flight.into_iter().try_for_each(|(due, bytes): (Instant, Vec<u8>)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        })
    });
}
