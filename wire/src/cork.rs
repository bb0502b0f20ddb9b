//! A socket that collects a task's writes and keeps h2's wake-ups inside the task.
//!
//! Left alone, h2 flushes after every large DATA frame, so a reply costs two system calls, and it wakes
//! its connection whenever a stream has output, so each reply costs a second trip through the scheduler.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::Socket;

/// Past this much unsent output a write waits for the socket, which holds h2 back.
const HIGH_WATER_BYTES: usize = 64 * 1024;

/// The task's end of the socket. It must stay on the task that made it, with all of h2's handles.
#[derive(Debug)]
pub struct Cork {
    shared: Arc<Shared>,
    flag: Arc<Flag>,
    h2_waker: Waker,
}

/// h2's end of the socket.
#[derive(Debug)]
pub struct CorkedIo(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    socket: Mutex<Buffered>,
    /// The socket wakes the task itself, whatever waker h2 passes.
    task: Waker,
}

#[derive(Debug)]
struct Buffered {
    stream: Socket,
    /// Unallocated between turns, so an idle connection holds no buffer.
    unsent: Vec<u8>,
}

#[derive(Debug, Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Cork {
    pub async fn new(stream: Socket) -> (Self, CorkedIo) {
        let task = std::future::poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let shared = Arc::new(Shared { socket: Mutex::new(Buffered { stream, unsent: Vec::new() }), task });
        let flag = Arc::<Flag>::default();
        (Self { shared: shared.clone(), h2_waker: flag.clone().into(), flag }, CorkedIo(shared))
    }

    /// Wakes the task that owns this socket.
    pub fn task(&self) -> &Waker {
        &self.shared.task
    }

    /// The context to poll h2 with. Its wake-ups only set the flag that [`Self::take_woken`] reads.
    pub fn h2_context(&self) -> Context<'_> {
        Context::from_waker(&self.h2_waker)
    }

    /// Whether h2 has asked for another poll since the last call.
    pub fn take_woken(&self) -> bool {
        let woken = self.flag.0.load(Ordering::Relaxed);
        self.flag.0.store(false, Ordering::Relaxed);
        woken
    }

    /// Writes what the turn collected. If the socket is full, the task is woken when it has room.
    pub fn flush(&self) -> Poll<io::Result<()>> {
        self.shared.socket.lock().poll_send(&self.shared.task)
    }
}

impl Buffered {
    fn poll_send(&mut self, task: &Waker) -> Poll<io::Result<()>> {
        let cx = &mut Context::from_waker(task);
        while !self.unsent.is_empty() {
            let sent = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))?;
            self.unsent.drain(..sent);
        }
        self.unsent = Vec::new();
        // TLS keeps what the socket did not take.
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}

impl AsyncRead for CorkedIo {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.socket.lock().stream).poll_read(&mut Context::from_waker(&self.0.task), buf)
    }
}

impl AsyncWrite for CorkedIo {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut socket = self.0.socket.lock();
        if socket.unsent.len() >= HIGH_WATER_BYTES {
            // Once the socket is full the task is due a wake-up, whatever a later flush achieves.
            ready!(socket.poll_send(&self.0.task))?;
        }
        let length = bufs.iter().map(|buf| buf.len()).sum();
        // The extra is room for the trailers that follow a reply.
        socket.unsent.reserve(length + 64);
        bufs.iter().for_each(|buf| socket.unsent.extend_from_slice(buf));
        Poll::Ready(Ok(length))
    }

    // h2 then leaves large payloads out of its own buffer, whose pages stay untouched.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut socket = self.0.socket.lock();
        ready!(socket.poll_send(&self.0.task))?;
        Pin::new(&mut socket.stream).poll_shutdown(&mut Context::from_waker(&self.0.task))
    }
}
