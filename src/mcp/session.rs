//! The protocol's rules: what each request must carry, and what each event means. No I/O.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use super::builder::Settings;
use super::negotiate::{Negotiation, Next, Opening};
use super::requests::write_params;
use super::{Era, Error, Event, MODERN_VERSION, ServerInfo, modern};
use crate::connection::{self, Closed};
use crate::rpc::{IdMap, Json, Outbox, RequestId, RpcError, SendError};
use crate::sys::after;

/// How often one request may come back as `input_required`.
const MOST_ROUNDS: u32 = 16;

pub(super) type Sink<'s> = &'s mut dyn FnMut(Event<'_>);

pub(super) enum Phase {
    Connecting {
        negotiation: Box<Negotiation>,
        open: Vec<(RequestId, Opening)>,
        until: Instant,
        /// Whether a death may be the probe's doing.
        may_retry: bool,
    },
    Ready(ServerInfo),
    /// The process is to be ended, and another started.
    Restarting {
        may_probe: bool,
    },
    Failed(String),
}

/// One of the host's requests, which `input_required` rounds may send several times.
struct Flight {
    /// The id of its latest round.
    wire: RequestId,
    timeout: Duration,
    rounds: u32,
    /// Its method and parameters, in the era that has rounds.
    request: Option<(String, Vec<u8>)>,
}

pub(super) struct Session {
    pub phase: Phase,
    settings: Settings,
    /// The members of `_meta` that the modern era requires, without braces.
    meta: String,
    /// By the id of the first round, which is the one that the host knows.
    flights: IdMap<Flight>,
    /// From a later round's id to the first's.
    origins: IdMap<RequestId>,
    /// The session's own requests, which ask for change notifications.
    subscriptions: Vec<RequestId>,
    subscribed_uris: Vec<String>,
}

impl Session {
    pub fn new(settings: Settings) -> Self {
        let meta = json!({
            modern::VERSION_KEY: MODERN_VERSION,
            modern::CAPABILITIES_KEY: settings.handler.capabilities(),
            modern::CLIENT_INFO_KEY: settings.identity,
        })
        .to_string();
        let (flights, origins, subscriptions, subscribed_uris) = Default::default();
        let (phase, meta) =
            (Phase::Restarting { may_probe: true }, meta[1..meta.len() - 1].to_owned());
        Self { phase, settings, meta, flights, origins, subscriptions, subscribed_uris }
    }

    /// Begins to negotiate with a process that has just started.
    pub fn connect(&mut self, may_probe: bool, outbox: &mut Outbox, now: Instant, sink: Sink<'_>) {
        let (negotiation, first) = Negotiation::begin(self.settings.era, may_probe, now);
        let (until, may_retry) =
            (after(now, self.settings.startup_timeout), may_probe && self.settings.era.is_none());
        self.phase = Phase::Connecting {
            negotiation: Box::new(negotiation),
            open: Vec::new(),
            until,
            may_retry,
        };
        self.negotiate(first, outbox, sink);
    }

    pub fn server(&self) -> Result<&ServerInfo, Error> {
        match &self.phase {
            Phase::Ready(server) => Ok(server),
            Phase::Failed(reason) => Err(Error::NotConnected(reason.clone())),
            _ => Err(Error::NotConnected("the server is still starting".into())),
        }
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Connecting { .. } | Phase::Restarting { .. })
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Phase::Connecting { negotiation, .. } = &self.phase {
            negotiation.deadline()
        } else {
            None
        }
    }

    pub fn tick(&mut self, outbox: &mut Outbox, sink: Sink<'_>) {
        if let Phase::Connecting { negotiation, .. } = &mut self.phase {
            let next = negotiation.tick(Instant::now());
            self.negotiate(next, outbox, sink);
        }
    }

    pub fn fail(&mut self, error: Error, sink: Sink<'_>) {
        self.phase = Phase::Failed(error.to_string());
        sink(Event::Closed(error));
    }

    fn negotiate(&mut self, next: Next, outbox: &mut Outbox, sink: Sink<'_>) {
        let Phase::Connecting { open, until, may_retry, .. } = &mut self.phase else { return };
        let outcome = match next {
            Next::Wait => return,
            Next::Send(opening) => {
                let (now, Settings { identity, handler, .. }) = (Instant::now(), &self.settings);
                let timeout = until.saturating_duration_since(now);
                let sent = match opening {
                    Opening::Probe => {
                        outbox.request_with("server/discover", now, timeout, |draft| {
                            write_params(draft, b"{}", &self.meta, None, b"")
                        })
                    }
                    Opening::Initialize(version) => {
                        let params = json!({"protocolVersion": version, "capabilities": handler.capabilities(), "clientInfo": identity});
                        outbox.request("initialize", params, timeout)
                    }
                };
                match sent {
                    Ok(id) => return open.push((id, opening)),
                    Err(error) => Err(error.into()),
                }
            }
            Next::Done(outcome) => outcome,
        };
        open.iter().for_each(|&(id, _)| _ = outbox.forget(id));
        match outcome {
            Err(Error::Transport(connection::Error::Closed { .. })) if *may_retry => {
                self.phase = Phase::Restarting { may_probe: false }
            }
            Err(error) => self.fail(error, sink),
            Ok(server) => match self.greet(server, outbox) {
                Ok(server) => sink(Event::Ready(server)),
                Err(error) => self.fail(error, sink),
            },
        }
    }

    /// Finishes the handshake, and asks for the change notifications that the server offers.
    fn greet(&mut self, server: ServerInfo, outbox: &mut Outbox) -> Result<&ServerInfo, Error> {
        let lists = ["tools", "prompts", "resources"]
            .into_iter()
            .filter(|list| server.offers(list, "listChanged"));
        let filter: Value = lists.map(|list| (format!("{list}ListChanged"), true)).collect();
        match server.era() {
            Era::Legacy => outbox.notify("notifications/initialized", ())?,
            Era::Modern if filter != json!({}) => self.listen(&filter, outbox)?,
            Era::Modern => {}
        }
        self.phase = Phase::Ready(server);
        for uri in std::mem::take(&mut self.subscribed_uris) {
            self.subscribe(&uri, outbox)?;
        }
        self.server()
    }

    pub fn subscribe(&mut self, uri: &str, outbox: &mut Outbox) -> Result<(), Error> {
        let server = self.server()?;
        if !server.offers("resources", "subscribe") {
            return Err(Error::Protocol(
                "the server does not offer subscriptions to resources".into(),
            ));
        }
        if self.subscribed_uris.iter().any(|known| known == uri) {
            return Ok(());
        }
        match server.era() {
            Era::Modern => self.listen(&json!({"resourceSubscriptions": [uri]}), outbox)?,
            Era::Legacy => self.subscriptions.push(outbox.request(
                "resources/subscribe",
                json!({"uri": uri}),
                self.settings.timeout,
            )?),
        }
        self.subscribed_uris.push(uri.to_owned());
        Ok(())
    }

    fn listen(&mut self, filter: &Value, outbox: &mut Outbox) -> Result<(), SendError> {
        let params = json!({"notifications": filter}).to_string();
        let id = outbox.request_with(
            "subscriptions/listen",
            Instant::now(),
            Duration::MAX,
            |draft| write_params(draft, params.as_bytes(), &self.meta, None, b""),
        )?;
        self.subscriptions.push(id);
        Ok(())
    }

    /// Before stdin closes: a server may wait for its open requests before it exits.
    pub fn end_subscriptions(&mut self, outbox: &mut Outbox) {
        for id in self.subscriptions.drain(..) {
            outbox.forget(id);
            send_cancellation(outbox, id, "the client is shutting down");
        }
    }

    pub fn request(
        &mut self,
        method: &str,
        params: impl Serialize,
        timeout: Option<Duration>,
        outbox: &mut Outbox,
    ) -> Result<RequestId, Error> {
        let is_modern = self.server()?.era() == Era::Modern;
        let params = serde_json::to_vec(&params).map_err(SendError::Serialize)?;
        let timeout = timeout.unwrap_or(self.settings.timeout);
        let id =
            send(outbox, method, &params, if is_modern { &self.meta } else { "" }, b"", timeout)?;
        self.flights.insert(
            id,
            Flight {
                wire: id,
                timeout,
                rounds: 0,
                request: is_modern.then(|| (method.to_owned(), params)),
            },
        );
        Ok(id)
    }

    pub fn is_in_flight(&self, id: RequestId) -> bool {
        self.flights.contains_key(&id)
    }

    pub fn cancel(&mut self, id: RequestId, outbox: &mut Outbox) -> bool {
        let Some(Flight { wire, .. }) = self.flights.remove(&id) else { return false };
        self.origins.remove(&wire);
        outbox.forget(wire);
        send_cancellation(outbox, wire, "cancelled by the host");
        true
    }

    /// The host is ending the process, so its death is no reason to start another.
    pub fn stop_connecting(&mut self) {
        match &mut self.phase {
            Phase::Connecting { may_retry, .. } => *may_retry = false,
            Phase::Restarting { .. } => self.phase = Phase::Failed(Closed::Shutdown.to_string()),
            Phase::Ready(_) | Phase::Failed(_) => {}
        }
    }

    #[inline]
    pub fn handle(&mut self, event: connection::Event<'_>, outbox: &mut Outbox, sink: Sink<'_>) {
        use connection::Event as Wire;
        match event {
            Wire::Reply { id, result } => self.reply(id, result, outbox, sink),
            Wire::Request { id, method, params } => {
                let answer = if method == "ping" {
                    Some(Ok(json!({})))
                } else {
                    self.settings.handler.ask(&method, params, outbox)
                };
                let unsent =
                    match answer.unwrap_or_else(|| Err(RpcError::method_not_found(&method))) {
                        Ok(result) => outbox.reply(id, result).err().map(|error| {
                            RpcError::new(RpcError::INTERNAL_ERROR, error.to_string())
                        }),
                        Err(error) => Some(error),
                    };
                // If even this does not fit, the server is not reading, and so not waiting for it.
                _ = unsent.map(|error| outbox.refuse(id, &error));
            }
            Wire::Notification { method, params } if method == "notifications/progress" => {
                sink(
                    self.progress(params, outbox).unwrap_or(Event::Notification { method, params }),
                );
            }
            Wire::Notification { method, params } => sink(Event::notification(method, params)),
            Wire::Stderr(line) => sink(Event::Stderr(line)),
            Wire::Noise(text) => sink(Event::Noise(text)),
            Wire::Unmatched(response) => sink(Event::Noise(response.as_bytes())),
            Wire::TooLong { limit } => sink(Event::TooLong { limit }),
            Wire::Closed(error) if matches!(self.phase, Phase::Ready(_)) => {
                sink(Event::Closed(error.into()))
            }
            Wire::Closed(_) => {}
        }
    }

    /// A request's progress token is the id of its latest round.
    fn progress<'a>(&self, params: Json<'a>, outbox: &mut Outbox) -> Option<Event<'a>> {
        let wire = RequestId::read(params.get("progressToken")?)?;
        let id = self.origins.get(&wire).copied().unwrap_or(wire);
        let number = |name: &str| params.get(name)?.parse::<f64>().ok();
        let (flight, progress) = (self.flights.get(&id)?, number("progress")?);
        outbox.pending.extend(wire, after(Instant::now(), flight.timeout), self.settings.ceiling);
        Some(Event::Progress {
            id,
            progress,
            total: number("total"),
            message: params.get("message").and_then(Json::text),
        })
    }

    #[inline]
    fn reply(
        &mut self,
        wire: RequestId,
        result: Result<Json<'_>, connection::Error>,
        outbox: &mut Outbox,
        sink: Sink<'_>,
    ) {
        let id = self.origins.remove(&wire).unwrap_or(wire);
        let Some(mut flight) = self.flights.remove(&id) else {
            return self.own_reply(wire, result, outbox, sink);
        };
        if let Err(connection::Error::Timeout { .. }) = result {
            send_cancellation(outbox, wire, "timed out");
        }
        let result = match result
            .map_err(Error::from)
            .and_then(|result| Ok((result, self.next_round(&mut flight, result, outbox)?)))
        {
            Ok((_, true)) => {
                self.origins.insert(flight.wire, id);
                self.flights.insert(id, flight);
                return;
            }
            Ok((result, false)) => Ok(result.to_buf()),
            Err(error) => Err(error),
        };
        sink(Event::Reply { id, result });
    }

    /// Sends the request again if `result` asks for input, and tells whether it did.
    fn next_round(
        &mut self,
        flight: &mut Flight,
        result: Json<'_>,
        outbox: &mut Outbox,
    ) -> Result<bool, Error> {
        let Some((method, params)) = &flight.request else { return Ok(false) };
        let Some(kind) = result.get("resultType").filter(|kind| !kind.is_string("complete")) else {
            return Ok(false);
        };
        if !kind.is_string("input_required") {
            return Err(Error::Protocol(format!(
                "the server's result has the unknown type {:.100}",
                kind.to_string()
            )));
        }
        if flight.rounds == MOST_ROUNDS {
            return Err(Error::Protocol(format!(
                "the server still asks for input after {MOST_ROUNDS} rounds"
            )));
        }
        let answers = self.settings.handler.fulfil(result, outbox)?;
        flight.wire = send(outbox, method, params, &self.meta, &answers, flight.timeout)?;
        flight.rounds += 1;
        Ok(true)
    }

    /// The reply to a request that the session made on its own account.
    fn own_reply(
        &mut self,
        id: RequestId,
        result: Result<Json<'_>, connection::Error>,
        outbox: &mut Outbox,
        sink: Sink<'_>,
    ) {
        if let Phase::Connecting { negotiation, open, .. } = &mut self.phase
            && let Some(&(_, opening)) = open.iter().find(|(open, _)| *open == id)
        {
            let next = negotiation.answered(opening, result, Instant::now());
            return self.negotiate(next, outbox, sink);
        }
        self.subscriptions.retain(|&open| open != id);
        match result {
            Ok(_) | Err(connection::Error::Closed { .. }) => {}
            Err(error) => sink(Event::SubscriptionFailed(error.into())),
        }
    }
}

fn send(
    outbox: &mut Outbox,
    method: &str,
    params: &[u8],
    meta: &str,
    extra: &[u8],
    timeout: Duration,
) -> Result<RequestId, SendError> {
    let token = outbox.pending.next_id();
    outbox.request_with(method, Instant::now(), timeout, |draft| {
        write_params(draft, params, meta, Some(token), extra)
    })
}

fn send_cancellation(outbox: &mut Outbox, id: RequestId, reason: &str) {
    // If the queue is full, the server is not reading, and would not see this either.
    _ = outbox
        .notify("notifications/cancelled", json!({"requestId": u64::from(id), "reason": reason}));
}
