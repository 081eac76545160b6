//! One server for many threads: a thread owns the connection, and the others send it orders.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;

use super::drive::wait_with;
use super::{Closed, Connection, Driven, Error, Event, dispatch};
use crate::process::{Exit, Pipe};
use crate::rpc::{Json, JsonBuf, RequestId, SendError};
use crate::sys;

/// How many orders may wait for the thread before their senders block.
const BACKLOG: usize = 1024;

/// What the thread can own: a connection or an MCP client.
pub(crate) trait Endpoint: Driven + Send + 'static {
    type Error: From<Error> + Send + 'static;

    /// False while calls must wait, as they do during start-up.
    fn takes_calls(&self) -> bool;
    fn start(
        &mut self,
        method: &str,
        params: &RawValue,
        timeout: Option<Duration>,
    ) -> Result<RequestId, Self::Error>;
    fn abandon(&mut self, id: RequestId);
    /// A step that gives replies to `reply`, and all else to the host's callback.
    fn pump(
        &mut self,
        reply: impl FnMut(RequestId, Result<JsonBuf, Self::Error>),
    ) -> io::Result<()>;
    fn exit(&self) -> Option<Exit>;
}

type Answer<E> = SyncSender<Result<JsonBuf, E>>;

struct Call<E> {
    method: String,
    params: Box<RawValue>,
    timeout: Option<Duration>,
    answer: Answer<E>,
}

enum Order<P: Endpoint> {
    Call(u64, Call<P::Error>),
    Cancel(u64),
    Run(Box<dyn FnOnce(&mut P) + Send>),
    Shutdown,
}

/// The callers' side. Dropping it shuts the server down.
pub(crate) struct Handle<P: Endpoint> {
    orders: SyncSender<Order<P>>,
    bell: Mutex<Pipe>,
    /// The bell has been rung, and the thread has not yet looked at its orders.
    rung: Arc<AtomicBool>,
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
        let (waiting, answers, ids) = Default::default();
        let owner = Owner {
            endpoint,
            orders: received,
            ear: ear.into(),
            rung: rung.clone(),
            waiting,
            answers,
            ids,
        };
        let thread = thread::Builder::new().name("forkline".into()).spawn(move || owner.run())?;
        let (thread_id, thread) = (thread.thread().id(), Mutex::new((Some(thread), Exit::Unknown)));
        Ok(Arc::new(Self {
            orders,
            bell: Mutex::new(bell.into()),
            rung,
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
        outcome.recv().map_err(|_| shut_down())
    }

    pub fn shutdown(&self) -> Exit {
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

    fn refuse_own_thread(&self) -> Result<(), Error> {
        let message =
            "a callback used the shared handle whose thread it runs on, which would wait for ever";
        if thread::current().id() == self.thread_id {
            Err(io::Error::new(io::ErrorKind::Deadlock, message).into())
        } else {
            Ok(())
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

fn shut_down() -> Error {
    Error::Closed { cause: Closed::Shutdown, evidence: Box::default() }
}

/// The thread's side.
struct Owner<P: Endpoint> {
    endpoint: P,
    orders: Receiver<Order<P>>,
    ear: Pipe,
    rung: Arc<AtomicBool>,
    /// Orders that the endpoint does not take yet.
    waiting: VecDeque<Order<P>>,
    answers: HashMap<RequestId, (u64, Answer<P::Error>)>,
    ids: HashMap<u64, RequestId>,
}

impl<P: Endpoint> Owner<P> {
    fn run(mut self) -> Exit {
        let (mut is_ending, mut is_orphaned) = (false, false);
        loop {
            // In this order, a bell rung for an order that this pass misses is heard by the next.
            if self.rung.load(Ordering::Acquire) && self.ear.read(&mut [0]).is_ok() {
                self.rung.swap(false, Ordering::AcqRel);
            }
            let mut is_behind = true;
            for _ in 0..BACKLOG {
                match self.orders.try_recv() {
                    Ok(Order::Cancel(ticket)) => self.cancel(ticket),

                    Ok(Order::Shutdown) => is_ending = true,
                    Ok(order) => self.waiting.push_back(order),
                    Err(reason) => {
                        (is_behind, is_orphaned) = (false, reason == TryRecvError::Disconnected);
                        is_ending |= is_orphaned;
                        break;
                    }
                }
                self.start_waiting();
            }
            if is_ending {
                self.endpoint.begin_shutdown();
            }
            let pumped = self.endpoint.pump(|id, outcome| {
                if let Some((ticket, answer)) = self.answers.remove(&id) {
                    self.ids.remove(&ticket);
                    _ = answer.send(outcome);
                }
            });
            self.start_waiting();
            if pumped.is_err() || (is_ending && self.endpoint.is_over()) {
                break;
            }
            let ear = Some(self.ear.as_fd()).filter(|_| !is_orphaned);
            if !is_behind && wait_with([&self.endpoint], None, ear).is_err() {
                break;
            }
        }
        self.endpoint.exit().unwrap_or(Exit::Unknown)
    }

    fn start_waiting(&mut self) {
        while self.endpoint.takes_calls()
            && let Some(order) = self.waiting.pop_front()
        {
            match order {
                Order::Call(ticket, Call { method, params, timeout, answer }) => {
                    match self.endpoint.start(&method, &params, timeout) {
                        Ok(id) => {
                            self.ids.insert(ticket, id);
                            self.answers.insert(id, (ticket, answer));
                        }
                        Err(error) => _ = answer.send(Err(error)),
                    }
                }
                Order::Run(job) => job(&mut self.endpoint),
                Order::Cancel(_) | Order::Shutdown => {}
            }
        }
    }

    fn cancel(&mut self, ticket: u64) {
        let answer = if let Some(id) = self.ids.remove(&ticket) {
            self.endpoint.abandon(id);
            self.answers.remove(&id).map(|(_, answer)| answer)
        } else {
            let place = self
                .waiting
                .iter()
                .position(|order| matches!(order, Order::Call(own, _) if *own == ticket));
            let Some(Order::Call(_, call)) = place.and_then(|place| self.waiting.remove(place))
            else {
                return;
            };
            Some(call.answer)
        };
        _ = answer.map(|answer| answer.send(Err(Error::Cancelled.into())));
    }
}

/// A call in flight on a shared handle. It keeps the server alive.
pub struct Ticket<E = Error> {
    outcome: Receiver<Result<JsonBuf, E>>,
    canceller: Canceller,
}

impl<E: From<Error>> Ticket<E> {
    /// Waits for the result, or for the call's deadline.
    pub fn wait(self) -> Result<JsonBuf, E> {
        self.outcome.recv().unwrap_or_else(|_| Err(shut_down().into()))
    }

    /// Something that another thread can cancel this call with.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}

trait Cancel: Send + Sync {
    fn cancel(&self, ticket: u64);
}

impl<P: Endpoint> Cancel for Handle<P> {
    fn cancel(&self, ticket: u64) {
        self.order(Order::Cancel(ticket));
    }
}

/// Cancels one call from any thread. It keeps the server alive.
#[derive(Clone)]
pub struct Canceller {
    handle: Arc<dyn Cancel>,
    ticket: u64,
}

impl Canceller {
    /// Makes the call fail with [`Error::Cancelled`], unless it has ended already.
    pub fn cancel(&self) {
        self.handle.cancel(self.ticket);
    }
}

/// A [`Connection`] that many threads can call at once. Dropping the last clone shuts it down.
///
/// A thread of its own runs the `on_event` callback, even while the host is idle. The callback must
/// not call this handle; that fails at once rather than hanging.
///
/// ```
/// use forkline::{Command, Connection, Error};
///
/// let shared = Connection::spawn(&Command::new("cat"))?.share()?;
/// let ticket = shared.start("never/answered", (), None)?;
/// let canceller = ticket.canceller();
/// std::thread::spawn(move || canceller.cancel());
/// assert!(matches!(ticket.wait(), Err(Error::Cancelled)));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct SharedConnection(Arc<Handle<Connection>>);

impl Connection {
    /// Moves the connection to a thread of its own, and returns a `Send + Sync` handle to it.
    pub fn share(self) -> Result<SharedConnection, Error> {
        Ok(SharedConnection(Handle::new(self)?))
    }
}

impl SharedConnection {
    /// Sends a request and waits for its result.
    pub fn call(&self, method: &str, params: impl Serialize) -> Result<JsonBuf, Error> {
        self.start(method, params, None)?.wait()
    }

    /// Sends a request, with the connection's deadline unless `timeout` gives one.
    pub fn start(
        &self,
        method: &str,
        params: impl Serialize,
        timeout: Option<Duration>,
    ) -> Result<Ticket, Error> {
        self.0.start(method, params, timeout)
    }

    /// Sends a notification.
    pub fn notify(&self, method: &str, params: impl Serialize) -> Result<(), Error> {
        let (method, params) = (method.to_owned(), to_raw(params)?);
        self.0.run(move |connection| connection.notify(&method, params))?
    }

    /// Answers a request of the server's that the callback left open.
    pub fn reply(&self, id: Json<'_>, result: impl Serialize) -> Result<(), Error> {
        let (id, result) = (id.to_buf(), to_raw(result)?);
        self.0.run(move |connection| connection.reply(id.as_json(), result))?
    }

    /// Shuts the server down for all clones, and returns how it ended.
    pub fn shutdown(&self) -> Exit {
        self.0.shutdown()
    }
}

impl Endpoint for Connection {
    type Error = Error;

    fn takes_calls(&self) -> bool {
        true
    }

    fn start(
        &mut self,
        method: &str,
        params: &RawValue,
        timeout: Option<Duration>,
    ) -> Result<RequestId, Error> {
        let timeout = timeout.unwrap_or(self.timeout);
        Ok(self.open_outbox()?.request(method, params, timeout)?)
    }

    fn abandon(&mut self, id: RequestId) {
        self.outbox.forget(id);
    }

    fn pump(&mut self, mut reply: impl FnMut(RequestId, Result<JsonBuf, Error>)) -> io::Result<()> {
        let mut callback = self.on_event.take();
        let stepped = self.step(|event, outbox| match event {
            Event::Reply { id, result } => reply(id, result.map(Json::to_buf)),
            event => dispatch(&mut callback, event, outbox),
        });
        self.on_event = callback;
        stepped
    }

    fn exit(&self) -> Option<Exit> {
        self.exit()
    }
}
