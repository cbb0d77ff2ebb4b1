//! Byte streams from clients, and between nodes.

use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite, WriteHalf};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::net::{TcpListener, TcpStream};

#[async_trait]
pub(crate) trait Network: Send + Sync {
    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>>;
    async fn connect(&self, address: &str) -> io::Result<Connection>;
}

#[async_trait]
pub(crate) trait Listener: Send {
    fn address(&self) -> io::Result<SocketAddr>;
    async fn accept(&mut self) -> io::Result<Connection>;
}

pub(crate) struct Connection {
    pub(crate) reader: Box<dyn AsyncRead + Send + Unpin>,
    pub(crate) writer: Box<dyn Outlet>,
    /// This end's address, which is the one that a client reached.
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
}

pub(crate) trait Outlet: AsyncWrite + Send + Unpin {
    /// The socket, if what is written reaches it unchanged and at once.
    fn socket(&self) -> Option<&TcpStream> {
        None
    }
}

impl Outlet for OwnedWriteHalf {
    fn socket(&self) -> Option<&TcpStream> {
        Some(self.as_ref())
    }
}

impl<T: AsyncWrite + Send> Outlet for WriteHalf<T> {}

pub(super) struct Tcp;

#[async_trait]
impl Network for Tcp {
    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(TcpListener::bind(address).await?))
    }

    async fn connect(&self, address: &str) -> io::Result<Connection> {
        TcpStream::connect(address).await?.try_into()
    }
}

#[async_trait]
impl Listener for TcpListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    async fn accept(&mut self) -> io::Result<Connection> {
        TcpListener::accept(self).await?.0.try_into()
    }
}

impl TryFrom<TcpStream> for Connection {
    type Error = io::Error;

    fn try_from(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let (local, peer) = (stream.local_addr()?, stream.peer_addr()?);
        let (reader, writer) = stream.into_split();
        Ok(Self { reader: Box::new(reader), writer: Box::new(writer), local, peer })
    }
}
