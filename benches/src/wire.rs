//! A socket read by lines and counted bytes. The clients for Postern, NATS and Redis all sit on it,
//! so that none of the three pays more for its client than another.

use anyhow::{Result, ensure};
use bytes::BytesMut;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

pub struct Wire {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    incoming: BytesMut,
    pub outgoing: Vec<u8>,
}

impl Wire {
    pub async fn connect(port: u16) -> Result<Self> {
        Self::new(TcpStream::connect(("127.0.0.1", port)).await?)
    }

    pub fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self::over(Either::Left(stream)))
    }

    pub async fn connect_securely(port: u16, tls: &TlsConnector) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        Ok(Self::over(Either::Right(tls.connect("localhost".try_into()?, stream).await?.into())))
    }

    fn over(stream: Either<TcpStream, Box<TlsStream<TcpStream>>>) -> Self {
        Self { stream, incoming: BytesMut::new(), outgoing: Vec::new() }
    }

    pub async fn send(&mut self) -> Result<()> {
        self.stream.write_all(&self.outgoing).await?;
        self.stream.flush().await?;
        self.outgoing.clear();
        Ok(())
    }

    /// Without its line ending.
    pub async fn line(&mut self) -> Result<BytesMut> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.incoming) {
                let mut line = self.incoming.split_to(end + 1);
                line.truncate(end - 1);
                return Ok(line);
            }
            self.fill(0).await?;
        }
    }

    pub async fn bytes(&mut self, count: usize) -> Result<BytesMut> {
        while self.incoming.len() < count {
            self.fill(count - self.incoming.len()).await?;
        }
        Ok(self.incoming.split_to(count))
    }

    async fn fill(&mut self, missing: usize) -> Result<()> {
        self.incoming.reserve(missing.max(16 * 1024));
        ensure!(self.stream.read_buf(&mut self.incoming).await? > 0, "the server hung up");
        Ok(())
    }
}

pub fn number(digits: &[u8]) -> Result<usize> {
    Ok(str::from_utf8(digits)?.parse()?)
}
