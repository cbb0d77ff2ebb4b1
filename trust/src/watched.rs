//! A socket and the bodies on it, which tell a [`Caller`] what they wait for and what they hold.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::callers::Caller;

pub(crate) struct WatchedStream<S> {
    pub(crate) stream: S,
    pub(crate) caller: Arc<Caller>,
    /// A relay passes on at once what it reads.
    pub(crate) keeps_requests: bool,
}

impl<S: AsyncRead + Unpin> AsyncRead for WatchedStream<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, into))?;
        let bytes = into.filled().len() - before;
        self.caller.note(|activity| {
            activity.passed_bytes += bytes as u64;
            activity.unanswered_bytes += if self.keeps_requests { bytes } else { 0 };
        });
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WatchedStream<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices)?;
        self.caller.note(|activity| {
            activity.is_blocked = written.is_pending();
            activity.passed_bytes += if let Poll::Ready(bytes) = written { bytes as u64 } else { 0 };
        });
        written.map(Ok)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.caller.note(|activity| activity.unsent_bytes = 0);
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// A connection is served from the drop of its request's body to that of its answer's.
pub(crate) struct WatchedBody<B> {
    body: B,
    caller: Arc<Caller>,
    is_answer: bool,
}

impl<B: Body> WatchedBody<B> {
    pub(crate) fn of_request(body: B, caller: Arc<Caller>) -> Self {
        caller.note(|activity| activity.is_served = body.is_end_stream());
        Self { body, caller, is_answer: false }
    }

    pub(crate) fn of_answer(body: B, caller: Arc<Caller>) -> Self {
        caller.note(|activity| (activity.is_served, activity.unanswered_bytes) = (true, 0));
        Self { body, caller, is_answer: true }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for WatchedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(data) = frame.iter().flatten().find_map(Frame::data_ref).filter(|_| self.is_answer) {
            // hyper asks for a frame only once little is left of the earlier ones.
            self.caller.note(|activity| activity.unsent_bytes = data.len());
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B> Drop for WatchedBody<B> {
    fn drop(&mut self) {
        self.caller.note(|activity| activity.is_served = !self.is_answer);
    }
}
