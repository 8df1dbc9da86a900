//! `postern publish` and `postern receive`, from the start of the process.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use crate::{
    messages::Messages,
    peers::postern::Postern,
    report::{row, table},
};

pub async fn run() -> Result<()> {
    let postern = Postern::start("").await?;
    postern.plain().await?;
    table("JSON Lines", &["publish, ms", "receive --follow, ms"]);
    let messages = Messages::of_size(320);
    for count in [1, 10_000, 100_000, 1_000_000] {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&(0..count).map(|number| messages.get(number)).collect::<Vec<_>>().join(&b'\n'))?;
        let started = Instant::now();
        let output = postern.command()?.args(["publish", "invoice.0"]).arg(file.path()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let published = started.elapsed();

        let started = Instant::now();
        let mut receiver =
            postern.command()?.args(["receive", "invoice.0", "--follow"]).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(receiver.stdout.as_mut().context("no output")?)
            .split(b'\n')
            .take(count as usize)
            .count();
        let received = started.elapsed();
        receiver.kill()?;
        receiver.wait()?;
        ensure!(lines as u64 == count, "only {lines} of {count} messages were printed");
        row(&count.to_string(), &[published, received].map(|time| time.as_millis() as f64));
    }
    Ok(())
}
