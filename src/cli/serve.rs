use anyhow::{Result, ensure};

use super::Options;

pub async fn run(options: &Options) -> Result<()> {
    let config = options.config()?;
    ensure!(
        !config.issuers.is_empty() || config.topics.values().any(|topic| topic.is_open()),
        "{}: issuers: nobody could authenticate; add an [[issuers]] table with discovery_url and audience, or try `postern dev`",
        config.file.display()
    );
    ensure!(
        options.database_url.is_some() || options.data_dir.is_some(),
        "say where messages are kept: --database-url URL, or --data-dir DIR for the embedded PostgreSQL"
    );
    options.start(config, None, false).await?.run().await
}
