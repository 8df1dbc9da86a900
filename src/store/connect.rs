//! Finding the primary among the hosts of a database URL.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use futures_util::future::select_ok;
use sqlx::{
    ConnectOptions, PgConnection, Row,
    postgres::{PgConnectOptions, PgSslMode},
};

use super::{Error, Result};
use crate::config::DatabaseSettings;

/// How long the host that last worked is tried alone, so that a frozen one delays nobody for long.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Database {
    hosts: Vec<PgConnectOptions>,
    last_primary: AtomicUsize,
    pub(super) settings: DatabaseSettings,
}

impl Database {
    /// Takes libpq's URL form, in which `host:port` may be a comma-separated list.
    pub fn new(url: &str, settings: DatabaseSettings) -> std::result::Result<Self, String> {
        let rest = ["postgres://", "postgresql://"].iter().find_map(|scheme| url.strip_prefix(scheme));
        let rest =
            rest.ok_or("the database URL must look like postgres://user:password@host:5432/database")?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let hosts = hosts.split(',').map(|host| {
            let options: PgConnectOptions =
                format!("postgres://{user}{host}{path}").parse().map_err(|error| {
                    format!("the database URL is not valid ({error}); percent-encode its password")
                })?;
            // A Unix socket never leaves the machine, and PostgreSQL offers no TLS on one.
            let options =
                if options.get_socket().is_some() { options.ssl_mode(PgSslMode::Disable) } else { options };
            // PgBouncer refuses start-up parameters that it does not know.
            Ok(options.application_name("postern").extra_float_digits(None).disable_statement_logging())
        });
        let hosts = hosts.collect::<std::result::Result<_, String>>()?;
        Ok(Self { hosts, last_primary: AtomicUsize::new(0), settings })
    }

    pub(super) fn primary(&self) -> &PgConnectOptions {
        &self.hosts[self.last_primary.load(Ordering::Relaxed)]
    }

    pub(super) async fn connect(&self) -> Result<PgConnection> {
        let last_primary = self.last_primary.load(Ordering::Relaxed);
        let attempts = self.hosts.iter().enumerate().map(|(index, host)| {
            Box::pin(async move {
                if index != last_primary {
                    tokio::time::sleep(HEAD_START).await;
                }
                let mut connection = host.connect().await?;
                if sqlx::raw_sql("SELECT pg_is_in_recovery()").fetch_one(&mut connection).await?.get(0) {
                    return Err(Error::Unavailable(format!("{} is a standby", host.get_host()).into()));
                }
                self.last_primary.store(index, Ordering::Relaxed);
                Ok(connection)
            })
        });
        Ok(select_ok(attempts).await?.0)
    }
}
