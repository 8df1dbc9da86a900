//! The other ways in and out, each beside the typed API of the same run.

use std::{cell::RefCell, io::Write, ops::Range, rc::Rc};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use serde_json::json;
use tokio::{net::TcpListener, sync::Notify, task::JoinSet};

use crate::{
    load::{Client, Load, System, fill, on_both_workloads, throughput},
    messages::{self, Messages},
    peers::postern::{Connection, Postern, Usage},
    report::{pair, table_of_ratios},
    wire::{Wire, number},
};

const SETTINGS: &str = "[push]\nallowed_ips = [\"127.0.0.1\"]";
const NAMESPACE: &str = "/topics/messages/eventsubscriptions/invoice.0";

pub async fn run() -> Result<()> {
    table_of_ratios("against the typed API");
    let postern = Postern::start(SETTINGS).await?;
    let typed = postern.plain().await?;
    on_both_workloads("namespace topic", &EventGrid(typed.clone(), "/topics/messages:publish"), &typed)
        .await?;
    let custom = EventGrid(typed.clone(), "/topics/messages/api/events");
    on_both_workloads("custom topic, namespace receive", &custom, &typed).await?;
    let secure = Postern::start("https = true").await?;
    on_both_workloads("HTTPS", &secure.plain().await?, &typed).await?;

    let single = Load::single();
    let pushed = Pushed::start(&postern).await?;
    pair(
        "push, unbatched",
        async || throughput(&pushed, single).await,
        async || throughput(&typed, single).await,
    )
    .await?;

    // It accepts connections, through its backlog, and never answers.
    let crowded = Postern::start(SETTINGS).await?;
    let hanging = TcpListener::bind("127.0.0.1:0").await?;
    let healthy = Pushed::start(&crowded).await?;
    let stuck = crowded.usage(&["invoice.2"], json!({})).await?;
    let mut owner = stuck.connect(0).await?;
    let push = json!({ "push": { "url": format!("http://{}", hanging.local_addr()?) } });
    for name in 0..100 {
        owner.post(&format!("subscribe?subscription=hanging{name}"), &push).await?;
    }
    fill(&stuck, Load::batch().of(10_000)).await?;
    let name = "push beside 100 hanging endpoints, against push alone";
    pair(name, async || throughput(&healthy, single).await, async || throughput(&pushed, single).await).await
}

/// Publishes CloudEvents at a path, and receives through the namespace routes.
struct EventGrid<T>(T, &'static str);

struct Locks {
    connection: Connection,
    tokens: Vec<u8>,
}

impl System for EventGrid<Usage> {
    type Client = EventGrid<Locks>;

    async fn connect(&self, index: usize) -> Result<Self::Client> {
        Ok(EventGrid(Locks { connection: self.0.connect(index).await?, tokens: Vec::new() }, self.1))
    }
}

impl Client for EventGrid<Locks> {
    async fn publish(&mut self, messages: &Messages, numbers: Range<u64>) -> Result<()> {
        let body = &mut self.0.connection.body;
        for number in numbers {
            body.push(if body.is_empty() { b'[' } else { b',' });
            write!(
                body,
                r#"{{"specversion":"1.0","type":"invoice.0","source":"/billing","id":"{number}","data":"#
            )?;
            messages.write(number, body);
            body.push(b'}');
        }
        body.push(b']');
        self.0
            .connection
            .call("POST", self.1, "content-type: application/cloudevents-batch+json\r\n")
            .await
            .map(drop)
    }

    async fn receive(&mut self, most: usize, numbers: &mut Vec<u64>) -> Result<()> {
        const TOKEN: &[u8] = br#""lockToken":"#;
        let answer =
            self.0.connection.call("POST", &format!("{NAMESPACE}:receive?maxEvents={most}"), "").await?;
        self.0.tokens.clear();
        for at in memmem::find_iter(&answer.body, TOKEN) {
            let quoted = &answer.body[at + TOKEN.len()..];
            self.0.tokens.extend_from_slice(&quoted[..=memchr::memchr(b',', quoted).context("cut off")?]);
        }
        numbers.extend(messages::numbers(&answer.body));
        Ok(())
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let Locks { connection, tokens } = &mut self.0;
        write!(connection.body, r#"{{"lockTokens":[{}]}}"#, str::from_utf8(tokens)?.trim_end_matches(','))?;
        let answer = connection.call("POST", &format!("{NAMESPACE}:acknowledge"), "").await?;
        ensure!(answer.body.starts_with(br#"{"failedLockTokens":[]"#), "a token was refused");
        Ok(())
    }
}

type Inbox = Rc<(RefCell<Vec<u64>>, Notify)>;

/// Publishes on the typed API, and counts what an endpoint of its own has answered.
struct Pushed<T> {
    publisher: T,
    inbox: Inbox,
    _endpoint: Rc<JoinSet<Result<()>>>,
}

impl Pushed<Usage> {
    async fn start(postern: &Postern) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let inbox = Inbox::default();
        let mut endpoint = JoinSet::new();
        let push =
            json!({ "push": { "url": format!("http://{}", listener.local_addr()?), "maxConcurrency": 64 } });
        let arrivals = inbox.clone();
        endpoint.spawn_local(async move {
            loop {
                tokio::task::spawn_local(answer_all(
                    Wire::new(listener.accept().await?.0)?,
                    arrivals.clone(),
                ));
            }
        });
        Ok(Self { publisher: postern.usage(&["invoice.1"], push).await?, inbox, _endpoint: endpoint.into() })
    }
}

async fn answer_all(mut wire: Wire, inbox: Inbox) -> Result<()> {
    let mut length = 0;
    loop {
        let line = wire.line().await?;
        if let Some(digits) = line.strip_prefix(b"content-length: ") {
            length = number(digits)?;
        } else if line.is_empty() {
            let body = wire.bytes(length).await?;
            wire.outgoing.extend(b"HTTP/1.1 204 No Content\r\n\r\n");
            wire.send().await?;
            inbox.0.borrow_mut().extend(messages::numbers(&body));
            inbox.1.notify_one();
        }
    }
}

impl System for Pushed<Usage> {
    type Client = Pushed<Connection>;

    async fn connect(&self, index: usize) -> Result<Self::Client> {
        Ok(Pushed {
            publisher: self.publisher.connect(index).await?,
            inbox: self.inbox.clone(),
            _endpoint: self._endpoint.clone(),
        })
    }
}

impl Client for Pushed<Connection> {
    async fn publish(&mut self, messages: &Messages, numbers: Range<u64>) -> Result<()> {
        self.publisher.publish(messages, numbers).await
    }

    async fn receive(&mut self, _: usize, numbers: &mut Vec<u64>) -> Result<()> {
        self.inbox.1.notified().await;
        numbers.append(&mut self.inbox.0.borrow_mut());
        Ok(())
    }

    /// The endpoint's answer was the acknowledgement.
    async fn acknowledge(&mut self) -> Result<()> {
        Ok(())
    }
}
