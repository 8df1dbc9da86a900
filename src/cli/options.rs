use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::init;
use crate::{
    app::{App, Launch},
    auth::DevKey,
    config::Config,
    postgres::DataDir,
};

const CONFIG_FILE: &str = "config/postern.toml";

#[derive(clap::Args)]
pub struct Options {
    /// The settings file [default: config/postern.toml]
    #[arg(long, global = true, env = "POSTERN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve
    #[arg(
        long,
        global = true,
        env = "POSTERN_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:8080"
    )]
    pub listen: String,
    /// The PostgreSQL database [default: embedded]
    #[arg(long, global = true, env = "POSTERN_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    pub database_url: Option<String>,
    /// Where the embedded database and local keys live [default: ./.postern]
    #[arg(long, global = true, env = "POSTERN_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

impl Options {
    pub fn has_config(&self) -> bool {
        self.config.is_some() || Path::new("config").is_dir()
    }

    pub fn config(&self) -> Result<Config> {
        let default = Path::new(CONFIG_FILE);
        Ok(match &self.config {
            Some(file) => Config::load(file)?,
            None if default.exists() => Config::load(default)?,
            None if self.has_config() => Config::parse(default, "")?,
            None => bail!("there is no config/ here; run `postern init`, or pass --config"),
        })
    }

    /// The settings, or else the built-in samples.
    pub fn config_or_samples(&self) -> Result<Config> {
        if self.has_config() {
            return self.config();
        }
        let samples = self.open_data_dir()?.path().join("samples");
        init::write_samples(&samples)?;
        Ok(Config::load(&samples.join(CONFIG_FILE))?)
    }

    pub fn open_data_dir(&self) -> Result<DataDir> {
        Ok(DataDir::open(&self.data_dir.clone().map_or_else(DataDir::default_path, Ok)?)?)
    }

    pub fn dev_key(&self) -> Result<DevKey> {
        Ok(DevKey::new(self.open_data_dir()?.secret("dev.key")?))
    }

    pub async fn start(&self, config: Config, dev_key: Option<DevKey>, fresh: bool) -> Result<App> {
        if fresh && self.database_url.is_some() {
            bail!("--fresh empties only the embedded database; leave out --database-url, or --fresh");
        }
        let launch = Launch {
            listen: &self.listen,
            database_url: self.database_url.clone(),
            fresh,
            dev_key,
            data_dir: &|| self.open_data_dir(),
        };
        App::start(config.with_secrets()?, launch).await
    }
}
