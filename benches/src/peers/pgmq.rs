//! pgmq as bare, prepared SQL, on a server set up exactly as Postern's is.

use std::{ops::Range, time::Duration};

use anyhow::{Context, Result};
use tokio_postgres::Statement;

use super::postern::Postern;
use crate::{
    load::{Client, System},
    messages::{self, Messages},
};

/// An idle gateway supplies the server.
pub struct Pgmq(Postern);

pub struct Connection {
    client: tokio_postgres::Client,
    send: Statement,
    read: Statement,
    delete: Statement,
    received: Vec<i64>,
}

impl Pgmq {
    pub async fn start() -> Result<Self> {
        let sql =
            std::fs::read_to_string(std::env::var("PGMQ_SQL").context("run this through benches/run")?)?;
        let postern = Postern::start("").await?;
        postern.sql().await?.batch_execute(&format!("{sql};\nSELECT pgmq.create('q')")).await?;
        Ok(Self(postern))
    }
}

impl System for Pgmq {
    type Client = Connection;

    async fn connect(&self, _: usize) -> Result<Connection> {
        let client = self.0.sql().await?;
        Ok(Connection {
            send: client.prepare("SELECT pgmq.send_batch('q', $1::text[]::jsonb[])").await?,
            read: client.prepare("SELECT msg_id, message::text FROM pgmq.read('q', 60, $1)").await?,
            delete: client.prepare("SELECT pgmq.delete('q', $1::bigint[])").await?,
            client,
            received: Vec::new(),
        })
    }
}

impl Client for Connection {
    async fn publish(&mut self, messages: &Messages, numbers: Range<u64>) -> Result<()> {
        let texts =
            numbers.map(|number| String::from_utf8(messages.get(number))).collect::<Result<Vec<_>, _>>()?;
        Ok(self.client.execute(&self.send, &[&texts]).await.map(drop)?)
    }

    /// Polls every millisecond, a hundred times as often as pgmq's own `read_with_poll`.
    async fn receive(&mut self, most: usize, numbers: &mut Vec<u64>) -> Result<()> {
        for row in self.client.query(&self.read, &[&(most as i32)]).await? {
            // jsonb has respelt the message, so its id is looked up by name.
            let (_, id) = row.get::<_, &str>(1).split_once("\"id\": \"").context("no id")?;
            numbers.push(id[..messages::DIGITS].parse()?);
            self.received.push(row.get(0));
        }
        if numbers.is_empty() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    async fn acknowledge(&mut self) -> Result<()> {
        Ok(self.client.execute(&self.delete, &[&std::mem::take(&mut self.received)]).await.map(drop)?)
    }
}
