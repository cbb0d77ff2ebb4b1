//! Byte streams from clients.

use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

#[async_trait]
pub(crate) trait Network: Send + Sync {
    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>>;
}

#[async_trait]
pub(crate) trait Listener: Send {
    fn address(&self) -> io::Result<SocketAddr>;
    async fn accept(&mut self) -> io::Result<Accepted>;
}

pub(crate) struct Accepted {
    pub(crate) reader: Box<dyn AsyncRead + Send + Unpin>,
    pub(crate) writer: Box<dyn AsyncWrite + Send + Unpin>,
    /// The address that the client reached.
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
}

pub(super) struct Tcp;

#[async_trait]
impl Network for Tcp {
    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(TcpListener::bind(address).await?))
    }
}

#[async_trait]
impl Listener for TcpListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    async fn accept(&mut self) -> io::Result<Accepted> {
        let (stream, peer) = TcpListener::accept(self).await?;
        stream.set_nodelay(true)?;
        let local = stream.local_addr()?;
        let (reader, writer) = stream.into_split();
        Ok(Accepted { reader: Box::new(reader), writer: Box::new(writer), local, peer })
    }
}
