//! The callers' side: sending orders, and waiting for their outcomes.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;

use super::owner::{BACKLOG, Call, Endpoint, Order, Owner};
use crate::connection::{Closed, Error};
use crate::process::{Exit, Pipe};
use crate::rpc::{JsonBuf, SendError};
use crate::sys;

/// Dropping it shuts the server down.
pub(crate) struct Handle<P: Endpoint> {
    orders: SyncSender<Order<P>>,
    bell: Mutex<Pipe>,
    /// The bell has been rung, and the thread has not yet looked at its orders.
    rung: Arc<AtomicBool>,
    is_shut_down: AtomicBool,
    tickets: AtomicU64,
    thread_id: ThreadId,
    thread: Mutex<(Option<JoinHandle<Exit>>, Exit)>,
}

impl<P: Endpoint> Handle<P> {
    pub fn new(endpoint: P) -> io::Result<Arc<Self>> {
        let (ear, bell) = sys::pipe()?;
        sys::set_nonblocking(ear.as_fd())?;
        let (orders, received) = mpsc::sync_channel(BACKLOG);
        let rung = Arc::new(AtomicBool::new(false));
        let owner = Owner::new(endpoint, received, ear.into(), rung.clone());
        let thread = thread::Builder::new().name("forkline".into()).spawn(move || owner.run())?;
        let (thread_id, thread) = (thread.thread().id(), Mutex::new((Some(thread), Exit::Unknown)));
        Ok(Arc::new(Self {
            orders,
            bell: Mutex::new(bell.into()),
            rung,
            is_shut_down: AtomicBool::new(false),
            tickets: AtomicU64::new(0),
            thread_id,
            thread,
        }))
    }

    pub fn start(
        self: &Arc<Self>,
        method: &str,
        params: impl Serialize,
        timeout: Option<Duration>,
    ) -> Result<Ticket<P::Error>, Error> {
        self.refuse_own_thread()?;
        let params = to_raw(params)?;
        let (answer, outcome) = mpsc::sync_channel(1);
        let ticket = self.tickets.fetch_add(1, Ordering::Relaxed);
        self.order(Order::Call(
            ticket,
            Call { method: method.to_owned(), params, timeout, answer },
        ));
        Ok(Ticket { outcome, canceller: Canceller { handle: self.clone(), ticket } })
    }

    /// Runs `job` on the thread, and returns what it returns.
    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut P) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.refuse_own_thread()?;
        let (done, outcome) = mpsc::sync_channel(1);
        self.order(Order::Run(Box::new(move |endpoint| _ = done.send(job(endpoint)))));
        outcome.recv().map_err(|_| self.why_ended())
    }

    pub fn shutdown(&self) -> Exit {
        self.is_shut_down.store(true, Ordering::Release);
        self.order(Order::Shutdown);
        if self.refuse_own_thread().is_err() {
            return Exit::Unknown;
        }
        let (thread, exit) = &mut *self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        *exit = thread.take().and_then(|thread| thread.join().ok()).unwrap_or(*exit);
        *exit
    }

    /// If the thread has gone, the order is dropped, and so whoever waits on it wakes.
    fn order(&self, order: Order<P>) {
        let is_own_thread = self.refuse_own_thread().is_err();
        let is_sent = if is_own_thread {
            self.orders.try_send(order).is_ok()
        } else {
            self.orders.send(order).is_ok()
        };
        if is_sent && !self.rung.swap(true, Ordering::AcqRel) {
            _ = self.bell.lock().unwrap_or_else(PoisonError::into_inner).write(&[0]);
        }
    }
}

impl<P: Endpoint> Drop for Handle<P> {
    fn drop(&mut self) {
        self.shutdown();
    }
}

/// Serializes on the caller's thread, so that the value itself need not be `Send`.
pub(crate) fn to_raw(value: impl Serialize) -> Result<Box<RawValue>, SendError> {
    serde_json::value::to_raw_value(&value).map_err(SendError::Serialize)
}

/// A call in flight on a shared handle. It keeps the server alive.
pub struct Ticket<E = Error> {
    outcome: Receiver<Result<JsonBuf, E>>,
    canceller: Canceller,
}

impl<E: From<Error>> Ticket<E> {
    /// Waits for the result, or for the call's deadline.
    pub fn wait(self) -> Result<JsonBuf, E> {
        let handle = &self.canceller.handle;
        handle.refuse_own_thread()?;
        self.outcome.recv().unwrap_or_else(|_| Err(handle.why_ended().into()))
    }

    /// Something that another thread can cancel this call with.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}

/// What a ticket needs of a [`Handle`], whatever its endpoint.
trait AnyHandle: Send + Sync {
    fn cancel(&self, ticket: u64);
    fn refuse_own_thread(&self) -> Result<(), Error>;
    /// Why the thread has dropped an order.
    fn why_ended(&self) -> Error;
}

impl<P: Endpoint> AnyHandle for Handle<P> {
    fn cancel(&self, ticket: u64) {
        self.order(Order::Cancel(ticket));
    }

    fn refuse_own_thread(&self) -> Result<(), Error> {
        if thread::current().id() == self.thread_id { Err(Error::Deadlock) } else { Ok(()) }
    }

    fn why_ended(&self) -> Error {
        let cause = if self.is_shut_down.load(Ordering::Acquire) {
            Closed::Shutdown
        } else {
            Closed::ThreadFailed
        };
        Error::Closed { cause, evidence: Box::default() }
    }
}

/// Cancels one call from any thread. It keeps the server alive.
#[derive(Clone)]
pub struct Canceller {
    handle: Arc<dyn AnyHandle>,
    ticket: u64,
}

impl Canceller {
    /// Makes the call fail with [`Error::Cancelled`], unless it has ended already.
    pub fn cancel(&self) {
        self.handle.cancel(self.ticket);
    }
}
