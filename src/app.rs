//! Builds the parts, starts their tasks, and shuts them down in order.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    auth::{Authenticator, DevKey},
    broker::{Broker, Mailer},
    config::{Config, FileError},
    gateway::{Files, Gateway},
    http::{self, Listener, Tls},
    model::Name,
    postgres::{self, Binaries, DataDir},
    push::{Push, Sender},
    store::{Database, Store},
    telemetry::Traces,
};

/// Lets the journals record messages that departing callers left behind.
const LAST_COMMITS: Duration = Duration::from_millis(50);

/// What the command line decides.
pub struct Launch<'a> {
    pub listen: &'a str,
    /// `None` for the embedded server.
    pub database_url: Option<String>,
    pub fresh: bool,
    pub dev_key: Option<DevKey>,
    /// Opened only if something needs it.
    pub data_dir: &'a dyn Fn() -> Result<DataDir>,
}

/// One address that the gateway serves on.
pub struct Port {
    pub url: String,
    /// The topic that has this port to itself.
    pub topic: Option<Name>,
    socket: TcpListener,
    is_https: bool,
}

pub struct App {
    pub gateway: Arc<Gateway>,
    /// The first is the main one.
    pub ports: Vec<Port>,
    pub generated_certificate: Option<PathBuf>,
    tls: Option<Arc<Tls>>,
    push: Push,
    closing: CancellationToken,
    tasks: JoinSet<()>,
    server: Option<postgres::Server>,
}

impl App {
    /// Everything that can be checked without the database is checked first.
    pub async fn start(config: Config, launch: Launch<'_>) -> Result<Self> {
        config
            .unhonoured
            .iter()
            .for_each(|key| tracing::warn!(key, "this key of the emulator's file has no effect in Postern"));
        let files = Files::load(&config)?;
        let mailer = config.email.as_ref().map(|email| Mailer::new(email, &config)).transpose();
        let mailer = mailer.map_err(|problem| FileError::new(&config.file, problem))?;
        let authenticator = Authenticator::new(&config.issuers, launch.dev_key.clone())
            .context("setting up HTTPS for the issuers")?;
        let sender = Sender::new(&config.push)
            .map_err(|error| FileError::new(&config.file, format!("push.ca_file: {error}")))?;
        let closing = CancellationToken::new();
        close_on_signal(closing.clone())?;
        raise_file_limit();
        let ports = bind_all(&config, launch.listen).await?;
        let (tls, generated_certificate) =
            if ports.iter().any(|port| port.is_https) { load_tls(&config, &launch)? } else { (None, None) };

        let (store, server) = closing
            .run_until_cancelled(open_store(&config, &launch))
            .await
            .context("stopped while starting")??;
        let mut tasks = JoinSet::new();
        store.migrate().await.context("preparing the database")?;
        let broker = Broker::start(store.clone(), &config, mailer, closing.clone(), &mut tasks)
            .await
            .context("opening the topics")?;
        let base_url = if config.public_url.is_some() {
            config.base_url()
        } else {
            format!("{}{}", ports[0].url, config.base_path)
        };
        let gateway = Gateway::start(config, files, authenticator, broker, &store, &mut tasks).await?;
        let push = Push { gateway: gateway.clone(), store, sender, base_url };
        Ok(Self { gateway, ports, generated_certificate, tls, push, closing, tasks, server })
    }

    /// Serves until Ctrl-C or SIGTERM. Parked polls get 202, requests in progress finish, and the database stops last.
    pub async fn run(mut self) -> Result<()> {
        let (store, address) = (self.push.store.clone(), self.ports[0].socket.local_addr()?);
        self.tasks.extend(self.tls.clone().map(Tls::keep_fresh));
        let listeners = self.ports.into_iter().map(|port| Listener {
            socket: port.socket,
            router: http::router(self.gateway.clone(), port.topic),
            tls: self.tls.clone().filter(|_| port.is_https),
        });
        let serve = http::serve(self.gateway.clone(), listeners.collect(), self.closing.clone());
        let mut serving =
            tokio::spawn(futures_util::future::join(serve, self.push.run(self.closing.clone())));
        tracing::info!(%address, "listening");
        let outcome = loop {
            tokio::select! {
                served = &mut serving => break served.map(drop).context("the server failed"),
                // A gateway without its writers would look healthy and serve nobody.
                Some(ended) = self.tasks.join_next() => if let Err(panic) = ended {
                    self.closing.cancel();
                    break Err(panic).context("a background task failed");
                }
            }
        };
        tokio::time::sleep(LAST_COMMITS).await;
        self.tasks.shutdown().await;
        store.close().await;
        drop(self.server);
        self.gateway.traces.iter().for_each(Traces::flush);
        tracing::info!("stopped");
        outcome
    }
}

/// The embedded server, if there is one, runs until it is dropped.
async fn open_store(config: &Config, launch: &Launch<'_>) -> Result<(Arc<Store>, Option<postgres::Server>)> {
    let (url, server) = match launch.database_url.clone() {
        Some(url) => (url, None),
        None => {
            let (data_dir, options) =
                ((launch.data_dir)()?, postgres::Options { fresh: launch.fresh, tcp_port: None });
            let binaries = Binaries::locate(data_dir.major_version().filter(|_| !launch.fresh)).await?;
            let server =
                tokio::task::spawn_blocking(move || postgres::Server::start(&data_dir, binaries, &options))
                    .await??;
            (server.url("postgres"), Some(server))
        }
    };
    let database = Database::new(&url, config.database).map_err(|problem| anyhow!(problem))?;
    Ok((Arc::new(Store::new(database)), server))
}

fn load_tls(config: &Config, launch: &Launch<'_>) -> Result<(Option<Arc<Tls>>, Option<PathBuf>)> {
    if config.certificate.file.is_some() {
        return Ok((
            Some(Tls::load(config.certificate.clone()).with_context(|| config.file.display().to_string())?),
            None,
        ));
    }
    let (file, settings) =
        Tls::generate(&(launch.data_dir)()?).context("generating a certificate for localhost")?;
    tracing::info!(file = %file.display(), "HTTPS uses a certificate generated for localhost; clients must trust this file");
    Ok((Some(Tls::load(settings)?), Some(file)))
}

/// Topics and the dashboard listen on the main address, each at its own port.
async fn bind_all(config: &Config, listen: &str) -> Result<Vec<Port>> {
    let main = tokio::net::lookup_host(listen).await.ok().and_then(|mut found| found.next());
    let main =
        main.with_context(|| format!("--listen {listen} is not an address; write it as 127.0.0.1:8080"))?;
    let topics = config.topics.iter().filter(|(_, topic)| !topic.disabled);
    let topics = topics.filter_map(|(name, topic)| {
        Some((
            topic.port?,
            topic.https.unwrap_or(config.https),
            Some(name.clone()),
            format!("topics.{name}.port"),
        ))
    });
    let dashboard = config
        .dashboard
        .port
        .filter(|_| config.dashboard.enabled)
        .map(|port| (port, config.https || !config.has_files, None, "dashboard.port".into()));
    let wanted =
        std::iter::once((main.port(), config.https, None, "--listen".into())).chain(topics).chain(dashboard);
    let bound = wanted.map(|(port, is_https, topic, setting): (u16, bool, Option<Name>, String)| {
        let address = SocketAddr::new(main.ip(), port);
        let socket = bind(address)
            .with_context(|| format!("cannot listen on {address}; choose another with {setting}"))?;
        let reachable = SocketAddr::new(
            if main.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { main.ip() },
            socket.local_addr()?.port(),
        );
        Ok(Port {
            url: format!("{}://{reachable}", if is_https { "https" } else { "http" }),
            topic,
            socket,
            is_https,
        })
    });
    bound.collect()
}

/// The default backlog of 128 drops connections when thousands of consumers reconnect at once.
fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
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
