//! The addresses that the gateway serves on.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};

use crate::{config::Config, model::Name};

/// The default of 128 drops connections when thousands of consumers reconnect at once.
const BACKLOG: u32 = 4096;

pub struct Port {
    pub url: String,
    /// The topic that has this port to itself.
    pub topic: Option<Name>,
    pub is_https: bool,
    pub socket: TcpListener,
}

impl Port {
    /// The main port comes first. Topics and the dashboard listen on its address, each at a port of their own.
    pub async fn bind_all(config: &Config, listen: &str) -> Result<Vec<Self>> {
        let main = tokio::net::lookup_host(listen).await.ok().and_then(|mut found| found.next());
        let main =
            main.with_context(|| format!("--listen {listen} is not an address; write it as 127.0.0.1:8080"))?;
        let at = |port| SocketAddr::new(main.ip(), port);
        let mut ports = vec![Self::bind(main, config.https, "--listen")?];
        for (name, topic) in config.topics.iter().filter(|(_, topic)| !topic.disabled) {
            if let Some(port) = topic.port {
                let port = Self::bind(
                    at(port),
                    topic.https.unwrap_or(config.https),
                    &format!("topics.{name}.port"),
                )?;
                ports.push(Self { topic: Some(name.clone()), ..port });
            }
        }
        if let Some(port) = config.dashboard.port.filter(|_| config.dashboard.enabled) {
            ports.push(Self::bind(at(port), config.https || !config.has_files, "dashboard.port")?);
        }
        Ok(ports)
    }

    fn bind(address: SocketAddr, is_https: bool, setting: &str) -> Result<Self> {
        let socket = listen_on(address)
            .with_context(|| format!("cannot listen on {address}; choose another with {setting}"))?;
        let mut reachable = socket.local_addr()?;
        if reachable.ip().is_unspecified() {
            reachable.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let scheme = if is_https { "https" } else { "http" };
        Ok(Self { url: format!("{scheme}://{reachable}"), topic: None, is_https, socket })
    }
}

fn listen_on(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
