//! The client's own requests for change notifications.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::requests::{send_cancellation, write_params};
use super::{Era, Error, Event, ServerInfo};
use crate::connection::{self, DEFAULT_TIMEOUT};
use crate::rpc::{Json, Outbox, RequestId};

#[derive(Default)]
pub(super) struct Subscriptions {
    /// The requests in flight, each for one resource or, with `None`, for the lists.
    open: Vec<(RequestId, Option<String>)>,
    /// The resources to ask about again after a restart.
    uris: Vec<String>,
}

impl Subscriptions {
    /// For a server that has just become ready. Returns the failures.
    pub fn begin(
        &mut self,
        server: &ServerInfo,
        meta: &str,
        outbox: &mut Outbox,
    ) -> Vec<Event<'static>> {
        let lists = ["tools", "prompts", "resources"]
            .into_iter()
            .filter(|list| server.offers(list, "listChanged"));
        let filter: Value = lists.map(|list| (format!("{list}ListChanged"), true)).collect();
        let mut failures: Vec<Event<'static>> = Vec::new();
        // A legacy server announces changes to its lists unasked.
        if server.era() == Era::Modern && filter != json!({}) {
            match listen(&filter, meta, outbox) {
                Ok(id) => self.open.push((id, None)),
                Err(error) => failures.push(Event::SubscriptionEnded { uri: None, error }),
            }
        }
        for uri in std::mem::take(&mut self.uris) {
            if let Err(error) = self.add(&uri, server, meta, outbox) {
                failures.push(Event::SubscriptionEnded { uri: Some(uri), error });
            }
        }
        failures
    }

    pub fn add(
        &mut self,
        uri: &str,
        server: &ServerInfo,
        meta: &str,
        outbox: &mut Outbox,
    ) -> Result<(), Error> {
        let id = match server.era() {
            _ if self.uris.iter().any(|known| known == uri) => return Ok(()),
            _ if !server.offers("resources", "subscribe") => {
                return Err(Error::Protocol(
                    "the server does not offer subscriptions to resources".into(),
                ));
            }
            Era::Modern => listen(&json!({"resourceSubscriptions": [uri]}), meta, outbox)?,
            Era::Legacy => {
                outbox.request("resources/subscribe", json!({"uri": uri}), DEFAULT_TIMEOUT)?
            }
        };
        self.open.push((id, Some(uri.to_owned())));
        self.uris.push(uri.to_owned());
        Ok(())
    }

    /// In the legacy era a result confirms a subscription. In the modern one it ends it.
    pub fn answered(
        &mut self,
        id: RequestId,
        answer: Result<Json<'_>, connection::Error>,
        era: Era,
    ) -> Option<Event<'static>> {
        let (_, uri) = self.open.remove(self.open.iter().position(|(open, _)| *open == id)?);
        let error = match (answer, era) {
            (Ok(_), Era::Legacy) | (Err(connection::Error::Closed { .. }), _) => return None,
            (Ok(_), Era::Modern) => Error::Protocol("the server has ended the subscription".into()),
            (Err(error), _) => error.into(),
        };
        self.uris.retain(|known| Some(known) != uri.as_ref());
        Some(Event::SubscriptionEnded { uri, error })
    }

    /// A modern server may also end a subscription by cancelling its request.
    pub fn cancelled(&mut self, params: Json<'_>, outbox: &mut Outbox) -> Option<Event<'static>> {
        let id = RequestId::read(params.get("requestId")?)?;
        self.answered(id, Ok(Json::NULL), Era::Modern).inspect(|_| _ = outbox.pending.end(id))
    }

    /// Before stdin closes: a server may wait for its open requests before it exits.
    pub fn end(&mut self, outbox: &mut Outbox) {
        for (id, _) in self.open.drain(..) {
            outbox.pending.end(id);
            send_cancellation(outbox, id, "the client is shutting down");
        }
    }
}

fn listen(filter: &Value, meta: &str, outbox: &mut Outbox) -> Result<RequestId, Error> {
    let params = json!({"notifications": filter}).to_string();
    Ok(outbox.request_with("subscriptions/listen", Instant::now(), Duration::MAX, |draft| {
        write_params(draft, params.as_bytes(), meta, None, b"")
    })?)
}
