//! The thread's side: it owns the endpoint, and carries out orders.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError};
use std::time::Duration;

use serde_json::value::RawValue;

use crate::connection::drive::wait_with;
use crate::connection::{Driven, Error};
use crate::process::{Exit, Pipe};
use crate::rpc::{JsonBuf, RequestId};

/// How many orders may wait for the thread before their senders block.
pub(super) const BACKLOG: usize = 1024;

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
    /// A step that sends each reply to its `caller`, and gives all else to the host's callback.
    fn pump(
        &mut self,
        caller: impl FnMut(RequestId) -> Option<Answer<Self::Error>>,
    ) -> io::Result<()>;
    fn exit(&self) -> Option<Exit>;
}

pub(crate) type Answer<E> = SyncSender<Result<JsonBuf, E>>;

pub(super) struct Call<E> {
    pub method: String,
    pub params: Box<RawValue>,
    pub timeout: Option<Duration>,
    pub answer: Answer<E>,
}

pub(super) enum Order<P: Endpoint> {
    Call(u64, Call<P::Error>),
    Cancel(u64),
    Run(Box<dyn FnOnce(&mut P) + Send>),
    Shutdown,
}

pub(super) struct Owner<P: Endpoint> {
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
    pub fn new(endpoint: P, orders: Receiver<Order<P>>, ear: Pipe, rung: Arc<AtomicBool>) -> Self {
        let (waiting, answers, ids) = Default::default();
        Self { endpoint, orders, ear, rung, waiting, answers, ids }
    }

    pub fn run(mut self) -> Exit {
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
            let pumped = self.endpoint.pump(|id| {
                let (ticket, answer) = self.answers.remove(&id)?;
                self.ids.remove(&ticket);
                Some(answer)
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
