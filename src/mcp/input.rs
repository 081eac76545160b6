//! What a server may ask of the host, in either era.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::Error;
use crate::rpc::{Json, Outbox, RpcError};

/// A kind of input that a server may ask the host for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// `elicitation/create`: have the user fill in a form.
    Elicitation,
    /// `sampling/createMessage`: have a language model answer.
    Sampling,
    /// `roots/list`: name the directories to work in. For some servers the answer replaces the
    /// directories that they were started with.
    Roots,
}

impl Input {
    /// Its capability and its method.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Input::Elicitation => ("elicitation", "elicitation/create"),
            Input::Sampling => ("sampling", "sampling/createMessage"),
            Input::Roots => ("roots", "roots/list"),
        }
    }
}

type Answer = Box<dyn FnMut(Input, Json<'_>) -> Result<Value, RpcError> + Send>;

/// The host's handler, and the kinds of input that it has declared.
#[derive(Default)]
pub(super) struct Handler {
    pub kinds: Vec<Input>,
    pub answer: Option<Answer>,
    /// Capabilities that the host declares besides, or in more detail.
    pub declared: Map<String, Value>,
    /// The time that the handler has taken so far.
    spent: Duration,
}

impl Handler {
    pub fn capabilities(&self) -> Value {
        // An empty `elicitation` object means forms, in every revision that has it.
        self.kinds
            .iter()
            .map(|kind| (kind.names().0.to_owned(), json!({})))
            .chain(self.declared.clone())
            .collect()
    }

    /// A clock that stands still while the handler runs.
    pub fn clock(&self) -> Instant {
        Instant::now() - self.spent
    }

    /// `None` for a method that the host did not declare. The clock stops for all calls meanwhile.
    pub fn ask(
        &mut self,
        method: &str,
        params: Json<'_>,
        outbox: &mut Outbox,
    ) -> Option<Result<Value, RpcError>> {
        let kind = *self.kinds.iter().find(|kind| kind.names().1 == method)?;
        let started = Instant::now();
        let answer = self.answer.as_mut()?(kind, params);
        let taken = started.elapsed();
        self.spent += taken;
        outbox.pending.postpone(taken);
        Some(answer)
    }

    /// The members that an `input_required` result wants added to its request.
    pub fn fulfil(&mut self, result: Json<'_>, outbox: &mut Outbox) -> Result<Vec<u8>, Error> {
        let mut responses: Map<String, Value> = Map::new();
        for (key, request) in result.get("inputRequests").into_iter().flat_map(Json::members) {
            let method = request.get("method").and_then(Json::text).unwrap_or_default();
            let answer = self.ask(&method, request.get("params").unwrap_or(Json::NULL), outbox);
            let undeclared = || {
                Error::Protocol(format!(
                    "the server needs {method:?}, for which the host has no handler"
                ))
            };
            let answer = answer
                .ok_or_else(undeclared)?
                .map_err(|error| Error::InputRefused(Box::new(error)))?;
            responses.insert(key.parse()?, answer);
        }
        let mut members: Vec<u8> = Vec::new();
        if !responses.is_empty() {
            members.extend(format!(r#","inputResponses":{}"#, Value::Object(responses)).bytes());
        }
        if let Some(state) = result.get("requestState").filter(|state| state.text().is_some()) {
            members.extend([br#","requestState":"#, state.as_bytes()].concat());
        }
        if members.is_empty() {
            return Err(Error::Protocol(
                "the server says that it needs input, but not which".into(),
            ));
        }
        Ok(members)
    }
}
