//! A RabbitMQ quorum queue with publisher confirms. AMQP does not confirm an acknowledgement, and
//! a consumer may prefetch, so RabbitMQ has fewer round trips than the others.

use std::{ops::Range, process::Command};

use anyhow::{Context, Result, ensure};
use futures_util::{FutureExt, StreamExt};
use lapin::{
    BasicProperties, Channel, ConnectionProperties, Consumer,
    options::{BasicAckOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use tempfile::TempDir;

use crate::{
    load::{Client, System},
    messages::{self, Messages},
    server::{self, Server},
};

pub struct RabbitMq {
    port: u16,
    _server: Server,
    _port_mapper: Server,
    _folder: TempDir,
}

pub struct Connection {
    channel: Channel,
    consumer: Option<Consumer>,
    last_tag: u64,
    _connection: lapin::Connection,
}

impl RabbitMq {
    pub async fn start() -> Result<Self> {
        let [port, mapper, peers] = [server::free_port()?, server::free_port()?, server::free_port()?];
        let folder = server::folder()?;
        // Erlang would otherwise leave a port mapper of its own running.
        let port_mapper = Server::start(
            Command::new("epmd").args(["-d", "-address", "127.0.0.1", "-port", &mapper.to_string()]),
            "running",
        )
        .await?;
        let settings =
            format!("listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n");
        std::fs::write(folder.path().join("rabbitmq.conf"), settings)?;
        let mut command = Command::new("rabbitmq-server");
        for (name, file) in [
            ("CONFIG_FILE", "rabbitmq.conf"),
            ("MNESIA_BASE", "data"),
            ("LOG_BASE", "log"),
            ("ENABLED_PLUGINS_FILE", "plugins"),
        ] {
            command.env(format!("RABBITMQ_{name}"), folder.path().join(file));
        }
        command.env("HOME", folder.path()).env("RABBITMQ_NODENAME", "bench@localhost");
        command.env("ERL_EPMD_PORT", mapper.to_string()).env("RABBITMQ_DIST_PORT", peers.to_string());
        let rabbit = Self {
            port,
            _server: Server::start(&mut command, "completed with").await?,
            _port_mapper: port_mapper,
            _folder: folder,
        };

        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        rabbit.connect(0).await?.channel.queue_declare("q".into(), durable, arguments).await?;
        Ok(rabbit)
    }
}

impl System for RabbitMq {
    type Client = Connection;

    async fn connect(&self, _: usize) -> Result<Connection> {
        let connection = lapin::Connection::connect(
            &format!("amqp://127.0.0.1:{}/%2f", self.port),
            ConnectionProperties::default(),
        )
        .await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Connection { channel, consumer: None, last_tag: 0, _connection: connection })
    }
}

impl Client for Connection {
    async fn publish(&mut self, messages: &Messages, numbers: Range<u64>) -> Result<()> {
        let channel = &self.channel;
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let send = async |number| {
            channel
                .basic_publish(
                    "".into(),
                    "q".into(),
                    Default::default(),
                    &messages.get(number),
                    persistent.clone(),
                )
                .await
        };
        for confirmation in futures_util::future::try_join_all(numbers.map(send)).await? {
            ensure!(confirmation.await?.is_ack(), "RabbitMQ refused a message");
        }
        Ok(())
    }

    async fn receive(&mut self, most: usize, numbers: &mut Vec<u64>) -> Result<()> {
        if self.consumer.is_none() {
            self.channel.basic_qos((2 * most).max(16) as u16, Default::default()).await?;
            self.consumer = Some(
                self.channel
                    .basic_consume("q".into(), "".into(), Default::default(), Default::default())
                    .await?,
            );
        }
        let consumer = self.consumer.as_mut().context("just set")?;
        let mut next = consumer.next().await;
        while let Some(delivery) = next.transpose()? {
            numbers.extend(messages::numbers(&delivery.data).next());
            self.last_tag = delivery.delivery_tag;
            next = (numbers.len() < most).then(|| consumer.next().now_or_never()).flatten().flatten();
        }
        ensure!(!numbers.is_empty(), "RabbitMQ cancelled the consumer");
        Ok(())
    }

    async fn acknowledge(&mut self) -> Result<()> {
        Ok(self.channel.basic_ack(self.last_tag, BasicAckOptions { multiple: true }).await?)
    }
}
