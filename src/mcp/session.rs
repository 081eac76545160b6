//! The protocol's rules: what each request must carry, and what each event means. No I/O.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;

use super::builder::Settings;
use super::negotiate::{Negotiation, Next, Opening};
use super::requests::{send, send_cancellation, write_params};
use super::subscriptions::Subscriptions;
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
        /// Whether a death may come of having been sent the other era's opening.
        may_retry: bool,
    },
    Ready(ServerInfo),
    /// The process is to be ended and another started. After a death while connecting, `retry` is
    /// the era whose opening alone is sent.
    Restarting {
        retry: Option<Era>,
    },
    Failed(String),
}

/// One of the host's requests, which `input_required` rounds may send several times.
struct Flight {
    /// The id of its latest round.
    wire: RequestId,
    timeout: Duration,
    /// When neither progress nor further rounds keep it alive, by the handler's clock.
    ceiling: Instant,
    rounds: u32,
    /// Its method and parameters, in the era that has rounds.
    request: Option<(String, Vec<u8>)>,
}

impl Flight {
    /// How long to wait for the next sign of life.
    fn patience(&self, clock: Instant) -> Duration {
        self.timeout.min(self.ceiling.saturating_duration_since(clock))
    }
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
    pub subscriptions: Subscriptions,
}

impl Session {
    pub fn new(settings: Settings) -> Self {
        let meta = json!({
            modern::VERSION_KEY: MODERN_VERSION,
            modern::CAPABILITIES_KEY: settings.handler.capabilities(),
            modern::CLIENT_INFO_KEY: settings.identity,
        })
        .to_string();
        let (flights, origins, subscriptions) = Default::default();
        let (phase, meta) = (Phase::Restarting { retry: None }, meta[1..meta.len() - 1].to_owned());
        Self { phase, settings, meta, flights, origins, subscriptions }
    }

    /// Begins to negotiate with a process that has just started.
    pub fn connect(
        &mut self,
        retry: Option<Era>,
        outbox: &mut Outbox,
        now: Instant,
        sink: Sink<'_>,
    ) {
        let (negotiation, first) = Negotiation::begin(self.settings.era, retry, now);
        let (until, may_retry) = (
            after(now, self.settings.startup_timeout),
            retry.is_none() && self.settings.era.is_none(),
        );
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
        let Phase::Connecting { negotiation, open, until, may_retry } = &mut self.phase else {
            return;
        };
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
        open.iter().for_each(|&(id, _)| _ = outbox.pending.end(id));
        match outcome {
            Err(Error::Transport(connection::Error::Closed { .. })) if *may_retry => {
                self.phase = Phase::Restarting { retry: Some(negotiation.likely_era()) }
            }
            Err(error) => self.fail(error, sink),
            Ok(server) => self.greet(server, outbox, sink),
        }
    }

    /// Finishes the handshake, and asks for the change notifications that the server offers.
    fn greet(&mut self, server: ServerInfo, outbox: &mut Outbox, sink: Sink<'_>) {
        if server.era() == Era::Legacy
            && let Err(error) = outbox.notify("notifications/initialized", ())
        {
            return self.fail(error.into(), sink);
        }
        let failures = self.subscriptions.begin(&server, &self.meta, outbox);
        sink(Event::Ready(&server));
        failures.into_iter().for_each(sink);
        self.phase = Phase::Ready(server);
    }

    pub fn subscribe(&mut self, uri: &str, outbox: &mut Outbox) -> Result<(), Error> {
        let Phase::Ready(server) = &self.phase else { return self.server().map(drop) };
        self.subscriptions.add(uri, server, &self.meta, outbox)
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
        let ceiling = after(self.settings.handler.clock(), self.settings.ceiling.max(timeout));
        self.flights.insert(
            id,
            Flight {
                wire: id,
                timeout,
                ceiling,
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
        outbox.pending.end(wire);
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
            Wire::Notification { method, params } => {
                let may_end_subscription = method == "notifications/cancelled"
                    && self.server().is_ok_and(|server| server.era() == Era::Modern);
                let ended = may_end_subscription
                    .then(|| self.subscriptions.cancelled(params, outbox))
                    .flatten();
                sink(ended.unwrap_or(Event::notification(method, params)));
            }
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
        let patience = flight.patience(self.settings.handler.clock());
        if !patience.is_zero() {
            outbox.pending.extend(wire, after(Instant::now(), patience));
        }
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
        let patience = flight.patience(self.settings.handler.clock());
        flight.wire = send(outbox, method, params, &self.meta, &answers, patience)?;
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
        let era = self.server().map_or(Era::Legacy, ServerInfo::era);
        self.subscriptions.answered(id, result, era).into_iter().for_each(sink);
    }
}
