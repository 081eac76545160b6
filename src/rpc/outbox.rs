//! The sending half of a conversation.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::queue::Draft;
use super::{DEFAULT_QUEUE_LIMIT, Json, Pending, Queue, RequestId, RpcError, SendError};

/// Which way a line went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the peer.
    Sent,
    /// From the peer.
    Received,
}

pub(crate) type Tap = Box<dyn FnMut(Direction, &[u8]) + Send>;

/// Messages waiting to be written, and calls waiting for an answer.
///
/// A [`Connection`](crate::Connection) lends its outbox along with each event, so that the host can
/// answer while it still holds the question. Values are serialized straight into one buffer, which
/// goes out in one write when the connection next waits, steps or flushes.
///
/// Parameters that serialize as `null`, such as `()`, are left out.
pub struct Outbox {
    pub(crate) queue: Queue,
    pub(crate) pending: Pending,
    pub(crate) tap: Option<Tap>,
}

impl Outbox {
    pub(crate) fn new() -> Self {
        Self { queue: Queue::new(DEFAULT_QUEUE_LIMIT), pending: Pending::new(), tap: None }
    }

    /// Queues a request. It gets exactly one reply event: an answer, or a failure by `timeout`.
    pub fn request(
        &mut self,
        method: &str,
        params: impl Serialize,
        timeout: Duration,
    ) -> Result<RequestId, SendError> {
        self.request_with(method, Instant::now(), timeout, |draft| draft.value(&params))
    }

    /// Queues a notification.
    pub fn notify(&mut self, method: &str, params: impl Serialize) -> Result<(), SendError> {
        self.queue
            .call(None, method, |draft| draft.value(&params))
            .map(|line| show(&mut self.tap, line))
    }

    /// Queues the result of the peer's request `id`.
    pub fn reply(&mut self, id: Json<'_>, result: impl Serialize) -> Result<(), SendError> {
        self.queue.answer(Some(id), Ok(result)).map(|line| show(&mut self.tap, line))
    }

    /// Queues a refusal of the peer's request `id`.
    pub fn refuse(&mut self, id: Json<'_>, error: &RpcError) -> Result<(), SendError> {
        self.queue.answer(Some(id), Err::<(), _>(error)).map(|line| show(&mut self.tap, line))
    }

    /// How many requests await an answer.
    pub fn in_flight(&self) -> usize {
        self.pending.len()
    }

    /// How many bytes are waiting to be written.
    pub fn queued(&self) -> usize {
        self.queue.unsent().len()
    }

    pub(crate) fn request_with(
        &mut self,
        method: &str,
        now: Instant,
        timeout: Duration,
        params: impl FnOnce(&mut Draft<'_>) -> serde_json::Result<()>,
    ) -> Result<RequestId, SendError> {
        show(&mut self.tap, self.queue.call(Some(self.pending.next_id().0), method, params)?);
        Ok(self.pending.begin(method, now, timeout))
    }
}

fn show(tap: &mut Option<Tap>, line: &[u8]) {
    if let Some(tap) = tap {
        tap(Direction::Sent, line);
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox")
            .field("queued", &self.queued())
            .field("in_flight", &self.in_flight())
            .finish()
    }
}
