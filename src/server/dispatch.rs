//! From a line to its answer: the protocol's rules on the server's side.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::call::Control;
use super::replies::{Address, Replies};
use super::{Call, Output, Server};
use crate::frame::Frame;
use crate::mcp::{Era, LEGACY_VERSIONS, MODERN_VERSION, modern, versions};
use crate::rpc::{Envelope, Flaw, Json, JsonBuf, Message, RpcError};

pub(super) const BUILT_IN: [&str; 5] =
    ["server/discover", "initialize", "ping", "tools/list", "tools/call"];
/// The results for which the modern era requires caching hints.
const CACHEABLE: [&str; 6] = [
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
];
/// A batch's answers are held until the last is ready, so their number needs a bound.
const LARGEST_BATCH: usize = 1024;

/// What a line asks of the pool. Everything else is answered on the spot.
pub(super) enum Work {
    Run(Job),
    Cancel(JsonBuf),
}

pub(super) struct Job {
    pub running: Arc<Running>,
    pub address: Address,
    params: JsonBuf,
    target: Target,
    era: Era,
}

impl Job {
    pub fn size(&self) -> usize {
        self.params.as_json().as_bytes().len() + self.running.id.as_json().as_bytes().len()
    }
}

/// The part of a job that a cancellation needs.
pub(super) struct Running {
    pub id: JsonBuf,
    pub control: Control,
}

/// What becomes of a valid request.
enum Routed {
    Handler(Target),
    /// A built-in method's result.
    Answered(Value),
}

enum Target {
    Tool(usize),
    Method(usize),
}

/// A tool's result with what the modern era adds to it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ModernOutput<'a> {
    #[serde(flatten)]
    output: Output,
    result_type: &'static str,
    #[serde(rename = "_meta")]
    meta: &'a Value,
}

pub(super) struct Dispatcher {
    server: Server,
    pub replies: Replies,
    /// The `_meta` of every modern result.
    meta: Value,
}

impl Dispatcher {
    pub fn new(server: Server, replies: Replies) -> Self {
        Self { meta: json!({modern::SERVER_INFO_KEY: server.identity}), server, replies }
    }

    pub fn accept(&self, frame: Frame<&[u8]>, work: &mut Vec<Work>) {
        let line = match frame {
            Frame::Line(line) => line,
            Frame::TooLong(head) => {
                return self.refuse_line(
                    head,
                    RpcError::INVALID_REQUEST,
                    Flaw::TooLong(head.len()),
                    &Address::default(),
                );
            }
            Frame::Skipped(_) => return,
        };
        if let Err(error) = Json::new(line).parse::<IgnoredAny>() {
            return self.refuse_line(
                line,
                RpcError::PARSE_ERROR,
                format_args!("it is not valid JSON: {error}"),
                &Address::default(),
            );
        }
        match Json::new(line).elements().take(LARGEST_BATCH + 1).count() {
            0 => self.accept_message(line, &Address::default(), work),
            1..=LARGEST_BATCH => {
                let address = Address::batch();
                Json::new(line)
                    .elements()
                    .for_each(|element| self.accept_message(element.as_bytes(), &address, work));
                address.release(&self.replies);
            }
            _ => self.refuse_line(
                line,
                RpcError::INVALID_REQUEST,
                format_args!("a batch may hold {LARGEST_BATCH} messages"),
                &Address::default(),
            ),
        }
    }

    /// Uses the line's id if it can be read, so that the client's call fails at once.
    fn refuse_line(
        &self,
        line: &[u8],
        code: i64,
        cause: impl std::fmt::Display,
        address: &Address,
    ) {
        let (envelope, _) = Envelope::salvage(line);
        let id = envelope
            .id(line)
            .filter(|id| !envelope.is_response() && id.parse::<IgnoredAny>().is_ok());
        address.answer(
            &self.replies,
            id,
            Err::<(), _>(&RpcError::new(code, format!("the line is no usable request: {cause}"))),
        );
    }

    fn accept_message(&self, text: &[u8], address: &Address, work: &mut Vec<Work>) {
        match Message::parse(text) {
            Ok(Message::Request { id, method, params }) => match self.route(&method, params) {
                Ok((era, Routed::Handler(target))) => {
                    let running =
                        Arc::new(Running { id: id.to_buf(), control: Control::default() });
                    work.push(Work::Run(Job {
                        running,
                        params: params.to_buf(),
                        address: address.clone(),
                        target,
                        era,
                    }));
                }
                Ok((era, Routed::Answered(result))) => {
                    address.answer(&self.replies, Some(id), Ok(self.complete(result, &method, era)))
                }
                Err(error) => address.answer(&self.replies, Some(id), Err::<(), _>(&error)),
            },
            Ok(Message::Notification { method, params }) if method == "notifications/cancelled" => {
                work.extend(params.get("requestId").map(|id| Work::Cancel(id.to_buf())));
            }
            // Answering a response would start an exchange of errors.
            Ok(_) => {}
            Err(flaw) => self.refuse_line(text, RpcError::INVALID_REQUEST, flaw, address),
        }
    }

    fn route(&self, method: &str, params: Json<'_>) -> Result<(Era, Routed), RpcError> {
        let [meta, name] = params.get_each(["_meta", "name"]);
        let era = era_of(meta.unwrap_or(Json::NULL))?;
        let Server { tools, identity, .. } = &self.server;
        let result = match (method, era) {
            ("tools/call", _) => {
                let name =
                    name.and_then(Json::text).ok_or_else(|| invalid("the call names no tool"))?;
                let tool = tools
                    .iter()
                    .position(|tool| tool.name == name)
                    .ok_or_else(|| invalid(format!("unknown tool: {name:.100}")))?;
                return Ok((era, Routed::Handler(Target::Tool(tool))));
            }
            ("tools/list", _) => {
                json!({"tools": tools.iter().map(|tool| &tool.definition).collect::<Vec<&Value>>()})
            }
            ("server/discover", Era::Modern) => {
                self.introduce(json!({"supportedVersions": Value::from_iter(versions())}))
            }
            ("server/discover", Era::Legacy) => {
                return Err(invalid(format!(
                    "_meta must give {} as {MODERN_VERSION}",
                    modern::VERSION_KEY
                )));
            }
            ("initialize", Era::Legacy) => {
                let asked = params.get("protocolVersion").unwrap_or(Json::NULL);
                let version = LEGACY_VERSIONS
                    .into_iter()
                    .find(|known| asked.is_string(known))
                    .unwrap_or(LEGACY_VERSIONS[0]);
                self.introduce(json!({"protocolVersion": version, "serverInfo": identity}))
            }
            ("ping", Era::Legacy) => json!({}),
            _ => {
                let index = self
                    .server
                    .find_method(method)
                    .ok_or_else(|| RpcError::method_not_found(method))?;
                return Ok((era, Routed::Handler(Target::Method(index))));
            }
        };
        Ok((era, Routed::Answered(result)))
    }

    fn introduce(&self, mut result: Value) -> Value {
        let implied = [
            ("resources/list", "resources"),
            ("prompts/list", "prompts"),
            ("completion/complete", "completions"),
        ];
        let served =
            implied.into_iter().filter(|(method, _)| self.server.find_method(method).is_some());
        result["capabilities"] = served
            .map(|(_, capability)| capability)
            .chain(["tools"])
            .map(|name| (name, json!({})))
            .collect();
        if let Some(instructions) = &self.server.instructions {
            result["instructions"] = json!(instructions);
        }
        result
    }

    /// Adds what the era requires of a result, where it is missing.
    fn complete(&self, mut result: Value, method: &str, era: Era) -> Value {
        if let (Era::Modern, Some(members)) = (era, result.as_object_mut()) {
            members.entry("_meta").or_insert_with(|| self.meta.clone());
            if members.entry("resultType").or_insert("complete".into()) == "complete"
                && CACHEABLE.contains(&method)
            {
                members.entry("ttlMs").or_insert(0.into());
                members.entry("cacheScope").or_insert("private".into());
            }
        }
        result
    }

    /// Runs a handler, and queues its answer unless the call has been cancelled.
    pub fn run(&self, Job { running, params, address, target, era }: Job) {
        let (id, params, replies) = (Some(running.id.as_json()), params.as_json(), &self.replies);
        let [arguments, meta] =
            params.get_each(["arguments", "_meta"]).map(|member| member.unwrap_or(Json::NULL));
        let call = Call { control: &running.control, meta, replies };
        let ran = catch_unwind(AssertUnwindSafe(|| match target {
            Target::Tool(index) => {
                let mut output = self.server.tools[index].call(arguments, call);
                match era {
                    _ if call.is_cancelled() => {}
                    Era::Modern => address.answer(
                        replies,
                        id,
                        Ok(ModernOutput { output, result_type: "complete", meta: &self.meta }),
                    ),
                    Era::Legacy => {
                        // These revisions allow only an object; the text block carries the rest.
                        output.structured_content.take_if(|value| !value.is_object());
                        address.answer(replies, id, Ok(output));
                    }
                }
            }
            Target::Method(index) => {
                let (method, handler) = &self.server.methods[index];
                let answer = handler(params, call).and_then(|result| match result {
                    Value::Object(_) => Ok(self.complete(result, method, era)),
                    _ => Err(RpcError::new(
                        RpcError::INTERNAL_ERROR,
                        "the handler's result is not an object",
                    )),
                });
                if !call.is_cancelled() {
                    address.answer(replies, id, answer.as_ref());
                }
            }
        }));
        if let (Err(panic), false) = (ran, call.is_cancelled()) {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            let error = RpcError::new(
                RpcError::INTERNAL_ERROR,
                format!("the handler panicked: {}", text.unwrap_or("no message")),
            );
            address.answer(replies, id, Err::<(), _>(&error));
        }
        address.release(replies);
    }
}

/// A request that states no version is a legacy one, with or without an `initialize` before it.
fn era_of(meta: Json<'_>) -> Result<Era, RpcError> {
    match meta.get_each([modern::VERSION_KEY, modern::CAPABILITIES_KEY]) {
        [None, _] => Ok(Era::Legacy),
        [Some(version), capabilities] if version.is_string(MODERN_VERSION) => {
            let is_object =
                capabilities.is_some_and(|capabilities| capabilities.as_bytes().starts_with(b"{"));
            is_object
                .then_some(Era::Modern)
                .ok_or_else(|| invalid(format!("_meta lacks {}", modern::CAPABILITIES_KEY)))
        }
        [Some(version), _] => match version.text() {
            Some(version) if LEGACY_VERSIONS.contains(&&*version) => Ok(Era::Legacy),
            Some(version) => Err(RpcError {
                data: Some(
                    json!({"supported": Value::from_iter(versions()), "requested": version}),
                ),
                ..RpcError::new(modern::UNSUPPORTED_VERSION, "unsupported protocol version")
            }),
            None => Err(invalid(format!("{} must be a string", modern::VERSION_KEY))),
        },
    }
}

fn invalid(message: impl Into<String>) -> RpcError {
    RpcError::new(RpcError::INVALID_PARAMS, message)
}
