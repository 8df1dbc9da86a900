//! Builds the parts, starts their tasks, and shuts them down in order.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    auth::{Authenticator, DevKey},
    broker::{Broker, Mailer},
    config::{Config, FileError},
    gateway::{Files, Gateway},
    http,
    postgres::{self, Binaries, DataDir},
    store::{Database, Store},
};

/// Lets the journals record messages that departing callers left behind.
const LAST_COMMITS: Duration = Duration::from_millis(50);

pub enum Storage {
    Url(String),
    Embedded { data_dir: DataDir, fresh: bool },
}

/// The embedded server, if there is one, runs until this is dropped.
pub struct OpenStorage {
    pub store: Arc<Store>,
    _server: Option<postgres::Server>,
}

impl Storage {
    pub async fn open(self, config: &Config) -> Result<OpenStorage> {
        let (url, server) = match self {
            Self::Url(url) => (url, None),
            Self::Embedded { data_dir, fresh } => {
                let binaries = Binaries::locate(data_dir.major_version().filter(|_| !fresh)).await?;
                let options = postgres::Options { fresh, tcp_port: None };
                let server = tokio::task::spawn_blocking(move || {
                    postgres::Server::start(&data_dir, binaries, &options)
                })
                .await??;
                (server.url("postgres"), Some(server))
            }
        };
        let database = Database::new(&url, config.database).map_err(|problem| anyhow!(problem))?;
        Ok(OpenStorage { store: Arc::new(Store::new(database)), _server: server })
    }
}

pub struct App {
    pub gateway: Arc<Gateway>,
    pub address: SocketAddr,
    listener: TcpListener,
    closing: CancellationToken,
    tasks: JoinSet<()>,
    storage: OpenStorage,
}

impl App {
    /// Everything that can be checked without the database is checked first.
    pub async fn start(
        config: Config,
        listen: &str,
        storage: Storage,
        dev_key: Option<DevKey>,
    ) -> Result<Self> {
        let files = Files::load(&config)?;
        let mailer = config.email.as_ref().map(|email| Mailer::new(email, &config)).transpose();
        let mailer = mailer.map_err(|problem| FileError::new(&config.file, problem))?;
        let authenticator =
            Authenticator::new(&config.issuers, dev_key).context("setting up HTTPS for the issuers")?;
        let closing = CancellationToken::new();
        close_on_signal(closing.clone())?;
        raise_file_limit();
        let listener = bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}; choose another address with --listen"))?;

        let storage =
            closing.run_until_cancelled(storage.open(&config)).await.context("stopped while starting")??;
        let (store, mut tasks) = (&storage.store, JoinSet::new());
        store.migrate().await.context("preparing the database")?;
        let broker = Broker::start(store.clone(), &config, mailer, closing.clone(), &mut tasks)
            .await
            .context("opening the topics")?;
        let gateway = Gateway::start(config, files, authenticator, broker, store, &mut tasks).await?;
        Ok(Self { gateway, address: listener.local_addr()?, listener, closing, tasks, storage })
    }

    /// Serves until Ctrl-C or SIGTERM. Parked polls get 202, requests in progress finish, and the database stops last.
    pub async fn run(mut self) -> Result<()> {
        tracing::info!(address = %self.address, "listening");
        let limits = self.gateway.config.limits;
        let mut serving = tokio::spawn(http::serve(
            self.listener,
            http::router(self.gateway),
            limits,
            self.closing.clone(),
        ));
        let outcome = loop {
            tokio::select! {
                served = &mut serving => break served.context("the server failed"),
                // A gateway without its writers would look healthy and serve nobody.
                Some(ended) = self.tasks.join_next() => if let Err(panic) = ended {
                    self.closing.cancel();
                    break Err(panic).context("a background task failed");
                }
            }
        };
        tokio::time::sleep(LAST_COMMITS).await;
        self.tasks.shutdown().await;
        self.storage.store.close().await;
        drop(self.storage);
        tracing::info!("stopped");
        outcome
    }
}

/// The default backlog of 128 drops connections when thousands of consumers reconnect at once.
async fn bind(listen: &str) -> std::io::Result<TcpListener> {
    let address =
        tokio::net::lookup_host(listen).await?.next().ok_or(std::io::ErrorKind::AddrNotAvailable)?;
    let socket =
        if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)
}

fn close_on_signal(closing: CancellationToken) -> Result<()> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        closing.cancel();
    });
    Ok(())
}

/// Each parked poll is a file descriptor, and the usual soft limit is 1,024.
fn raise_file_limit() {
    #[cfg(unix)]
    {
        use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
        _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard));
    }
}
