//! A session joined to a process: waiting, stepping and restarting.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fmt, io};

use serde::Serialize;

use super::builder::Callback;
use super::requests::typed_requests;
use super::session::{Phase, Session, Sink};
use super::{Builder, Error, Event, ServerInfo};
use crate::connection::{self, Connection, Driven, Limits, Watch, earliest};
use crate::process::{Command, Exit};
use crate::rpc::{JsonBuf, RequestId};

/// A connection to one MCP server. Dropping it is a [`shutdown`](Self::shutdown).
///
/// ```
/// use forkline::{Command, mcp::Client};
///
/// // A stand-in server that gives the same answer to every request.
/// let answer = r#"{"supportedVersions":["2026-07-28"],"content":[{"type":"text","text":"hi"}]}"#;
/// let script = r#"while read -r line; do echo "${line%%,\"method\"*},\"result\":$0}"; done"#;
///
/// let mut client = Client::connect(Command::new("sh").args(["-c", script, answer]))?;
/// assert_eq!(client.server()?.protocol_version, "2026-07-28");
/// assert_eq!(client.call_tool("greet", ())?.text(), "hi");
/// # Ok::<(), forkline::mcp::Error>(())
/// ```
pub struct Client {
    connection: Connection,
    pub(super) session: Session,
    command: Command,
    limits: Limits,
    pub(super) on_event: Option<Callback>,
    /// Replies that came while the host waited for something else.
    held: BTreeMap<RequestId, Result<JsonBuf, Error>>,
    /// The host's last move was [`Driven::tend`], so it is not asking for those replies.
    tended: bool,
    /// Why connecting failed, until [`ready`](Self::ready) reports it.
    failure: Option<Error>,
}

impl Client {
    /// Starts a server with the default settings, and waits until it is ready.
    pub fn connect(command: &Command) -> Result<Self, Error> {
        Self::builder().connect(command)
    }

    /// Settings to connect with.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn start(
        Builder { settings, limits, on_event, tap }: Builder,
        command: &Command,
    ) -> Result<Self, Error> {
        let mut connection = Connection::spawn(command)?;
        connection.set_limits(limits).outbox().tap = tap;
        let (mut session, mut failure) = (Session::new(settings), None);
        session.connect(None, connection.outbox(), Instant::now(), &mut |event| {
            if let Event::Closed(error) = event {
                failure = Some(error);
            }
        });
        connection.write();
        let client = Self {
            connection,
            session,
            command: command.clone(),
            limits,
            on_event,
            held: BTreeMap::new(),
            tended: false,
            failure: None,
        };
        failure.map_or(Ok(client), Err)
    }

    /// Waits until connecting has succeeded or failed.
    pub fn ready(&mut self) -> Result<&ServerInfo, Error> {
        while self.session.is_connecting() {
            self.attend(None)?;
        }
        self.failure.take().map_or_else(|| self.session.server(), Err)
    }

    /// What the server said about itself, once the client is ready.
    pub fn server(&self) -> Result<&ServerInfo, Error> {
        self.session.server()
    }

    typed_requests!(mut);

    /// Sends any request, with what the revision requires added, and waits for its result.
    pub fn request(&mut self, method: &str, params: impl Serialize) -> Result<JsonBuf, Error> {
        self.ready()?;
        let id = self.send(method, params, None)?;
        self.wait(id)
    }

    /// Queues a request, with the client's deadline unless `timeout` gives one. Never blocks.
    /// Collect its reply with [`wait`](Self::wait) or [`step`](Self::step).
    pub fn send(
        &mut self,
        method: &str,
        params: impl Serialize,
        timeout: Option<Duration>,
    ) -> Result<RequestId, Error> {
        self.session.server()?;
        let id = self.session.request(method, params, timeout, self.connection.open_outbox()?)?;
        self.connection.write_early();
        Ok(id)
    }

    /// Waits for one request's reply. Replies to the host's other requests are kept for later.
    pub fn wait(&mut self, id: RequestId) -> Result<JsonBuf, Error> {
        self.tended = false;
        loop {
            match self.held.remove(&id) {
                Some(result) => return result,
                None if self.session.is_in_flight(id) => self.attend(None)?,
                None => return Err(connection::Error::NotInFlight.into()),
            }
        }
    }

    /// Tells the server to stop work on a request, which then gets no reply event.
    /// Returns whether it was still in flight.
    pub fn cancel(&mut self, id: RequestId) -> bool {
        self.held.remove(&id);
        let was_in_flight = self.session.cancel(id, self.connection.outbox());
        self.connection.write();
        was_in_flight
    }

    /// Sends any notification.
    pub fn notify(&mut self, method: &str, params: impl Serialize) -> Result<(), Error> {
        self.session.server()?;
        Ok(self.connection.notify(method, params)?)
    }

    /// Asks for [`Change::Resource`](super::Change::Resource) events about one resource, also after
    /// a restart. Changes to the lists are reported without asking.
    pub fn subscribe(&mut self, uri: &str) -> Result<(), Error> {
        self.session.subscribe(uri, self.connection.open_outbox()?)?;
        self.connection.write();
        Ok(())
    }

    /// Does one bounded round of I/O and hands every event to `each`. Never blocks.
    ///
    /// See [`Driven`] for when to call it.
    pub fn step(&mut self, mut each: impl FnMut(Event<'_>)) -> io::Result<()> {
        std::mem::take(&mut self.held)
            .into_iter()
            .for_each(|(id, result)| each(Event::Reply { id, result }));
        self.turn(Some(Instant::now()), &mut each)
    }

    /// Ends the server if it still runs, starts it again and waits until it is ready.
    ///
    /// Requests in flight fail; none is sent again.
    pub fn restart(&mut self) -> Result<&ServerInfo, Error> {
        self.begin_restart();
        self.ready()
    }

    /// Begins a [`restart`](Self::restart), which further steps carry out. Never blocks.
    pub fn begin_restart(&mut self) {
        self.begin_shutdown();
        (self.session.phase, self.failure) = (Phase::Restarting { retry: None }, None);
    }

    /// Sends what is queued, ends the server, and returns how it ended.
    pub fn shutdown(mut self) -> Exit {
        self.finish();
        self.connection.exit().unwrap_or(Exit::Unknown)
    }

    /// The connection underneath, for the process and the tail of its stderr.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    #[inline]
    fn turn(&mut self, until: Option<Instant>, sink: Sink<'_>) -> io::Result<()> {
        let Self { connection, session, .. } = self;
        if !connection.is_over() {
            connection.turn(earliest(until, session.deadline()), |event, outbox| {
                session.handle(event, outbox, sink)
            })?;
        }
        if !matches!(session.phase, Phase::Ready(_)) {
            self.advance_connecting(sink);
        }
        Ok(())
    }

    fn advance_connecting(&mut self, sink: Sink<'_>) {
        self.session.tick(self.connection.outbox(), sink);
        match self.session.phase {
            Phase::Restarting { retry } if self.connection.is_over() => {
                match Connection::spawn(&self.command) {
                    Ok(mut connection) => {
                        connection.set_limits(self.limits).outbox().tap =
                            self.connection.outbox().tap.take();
                        self.connection = connection;
                        self.session.connect(retry, self.connection.outbox(), Instant::now(), sink);
                    }
                    Err(error) => self.session.fail(error.into(), sink),
                }
            }
            Phase::Restarting { .. } | Phase::Failed(_) => self.connection.begin_shutdown(),
            Phase::Connecting { .. } | Phase::Ready(_) => {}
        }
        self.connection.write();
    }

    /// A turn for when the host is not asking for events.
    #[inline]
    fn attend(&mut self, until: Option<Instant>) -> io::Result<()> {
        let (mut held, mut on_event) = (std::mem::take(&mut self.held), self.on_event.take());
        let (mut is_connecting, mut failure) = (self.session.is_connecting(), None);
        let turned = self.turn(until, &mut |event| match event {
            Event::Reply { id, result } => _ = held.insert(id, result),
            Event::Closed(error) if is_connecting => failure = Some(error),
            event => {
                is_connecting &= !matches!(event, Event::Ready(_));
                if let Some(callback) = &mut on_event {
                    callback(event);
                }
            }
        });
        (self.held, self.on_event, self.failure) =
            (held, on_event, failure.or(self.failure.take()));
        turned
    }

    fn finish(&mut self) {
        self.begin_shutdown();
        while !self.is_over() && self.attend(None).is_ok() {}
    }
}

impl Driven for Client {
    fn watches(&self) -> impl Iterator<Item = Watch<'_>> {
        self.connection.watches().filter(|_| !self.connection.is_over())
    }

    fn deadline(&self) -> Option<Instant> {
        let is_restart_due =
            matches!(self.session.phase, Phase::Restarting { .. }) && self.connection.is_over();
        match self.connection.is_over() {
            _ if is_restart_due || (!self.held.is_empty() && !self.tended) => Some(Instant::now()),
            true => None,
            false => earliest(self.connection.deadline(), self.session.deadline()),
        }
    }

    fn tend(&mut self) -> io::Result<()> {
        self.tended = true;
        self.attend(Some(Instant::now()))
    }

    fn begin_shutdown(&mut self) {
        self.session.stop_connecting();
        self.session.subscriptions.end(self.connection.outbox());
        self.connection.begin_shutdown();
    }

    fn is_over(&self) -> bool {
        self.connection.is_over() && !self.session.is_connecting()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.begin_shutdown();
        // During a panic, which may be a callback's own, the connection finishes by itself.
        if !std::thread::panicking() {
            self.finish();
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("server", &self.server())
            .field("connection", &self.connection)
            .finish_non_exhaustive()
    }
}
