//! Writing requests, and the typed requests that both kinds of client offer.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::IgnoredAny;
use serde::ser::Error as _;
use serde_json::{Value, json};

use super::{Error, modern};
use crate::rpc::{Draft, Items, Json, JsonBuf, Outbox, RequestId, SendError};

/// Bounds on a list whose server keeps inventing cursors.
const MOST_PAGES: usize = 10_000;
const MOST_LIST_BYTES: usize = 256 * 1024 * 1024;

/// The parameters of `tools/call`, for a call that is sent without waiting.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ToolCall<'a, A> {
    /// The tool.
    pub name: &'a str,
    /// Anything that serializes as an object, or `()` for none.
    pub arguments: A,
}

/// Writes the host's `params` with our `meta` members and progress token merged into its `_meta`,
/// and then the `extra` members, each of which starts with a comma.
pub(super) fn write_params(
    draft: &mut Draft<'_>,
    params: &[u8],
    meta: &str,
    token: Option<RequestId>,
    extra: &[u8],
) -> serde_json::Result<()> {
    let params = if params == b"null" { b"{}" } else { params };
    if !params.starts_with(b"{") {
        return Err(serde_json::Error::custom("an MCP request's parameters must be an object"));
    }
    let member = |draft: &mut Draft<'_>, key: Json<'_>, value: &[u8]| {
        [key.as_bytes(), b":", value, b","].into_iter().try_for_each(|part| draft.raw(part))
    };
    let mut hosts_meta = Json::NULL;
    draft.raw(b"{")?;
    let mut members = Items::of_object(0);
    while let Some((key, value)) = members.next(params).map_err(serde_json::Error::custom)? {
        let (key, value) = (Json::new(&params[key]), Json::new(&params[value]));
        match (key.as_bytes(), value.as_bytes()) {
            (br#""_meta""#, _) => hosts_meta = value,
            // Servers refuse null arguments, and some refuse absent ones.
            (br#""arguments""#, b"null") => member(draft, key, b"{}")?,
            (_, value) => member(draft, key, value)?,
        }
    }
    draft.raw(br#""_meta":{"#)?;
    let ours =
        ["progressToken", modern::VERSION_KEY, modern::CAPABILITIES_KEY, modern::CLIENT_INFO_KEY];
    let is_ours = |key: Json<'_>| ours.iter().any(|name| key.is_string(name));
    for (key, value) in hosts_meta.members().filter(|(key, _)| !is_ours(*key)) {
        member(draft, key, value.as_bytes())?;
    }
    draft.raw(meta.as_bytes())?;
    if let Some(token) = token {
        draft.raw(if meta.is_empty() {
            br#""progressToken":"#
        } else {
            br#","progressToken":"#
        })?;
        draft.value(&u64::from(token))?;
    }
    [b"}", extra, b"}"].into_iter().try_for_each(|part| draft.raw(part))
}

/// Queues one of the host's requests, with its own id as its progress token.
pub(super) fn send(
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

pub(super) fn send_cancellation(outbox: &mut Outbox, id: RequestId, reason: &str) {
    // If the queue is full, the server is not reading, and would not see this either.
    _ = outbox
        .notify("notifications/cancelled", json!({"requestId": u64::from(id), "reason": reason}));
}

/// The elements under `key` in every page of a list.
pub(super) fn all_pages(
    key: &str,
    mut page: impl FnMut(Value) -> Result<JsonBuf, Error>,
) -> Result<Vec<JsonBuf>, Error> {
    let (mut items, mut cursors): (Vec<JsonBuf>, HashSet<String>) = Default::default();
    let (mut params, mut bytes) = (Value::Null, 0);
    while cursors.len() < MOST_PAGES && bytes < MOST_LIST_BYTES {
        let result = validated(page(params)?)?;
        let result = result.as_json();
        let list = result.get(key).filter(|list| list.as_bytes().starts_with(b"["));
        let list =
            list.ok_or_else(|| Error::Protocol(format!("the server's list has no {key:?} array")))?;
        items.extend(list.elements().map(Json::to_buf));
        bytes += result.as_bytes().len();
        // An empty string is a cursor like any other.
        let Some(cursor) =
            result.get("nextCursor").unwrap_or(Json::NULL).parse::<Option<String>>()?
        else {
            return Ok(items);
        };
        params = json!({"cursor": cursor});
        if let Some(cursor) = cursors.replace(cursor) {
            return Err(Error::Protocol(format!(
                "the server repeats the cursor {cursor:.100?}, so its list would never end"
            )));
        }
    }
    Err(Error::Protocol(format!(
        "the server's list has not ended after {} pages and {bytes} bytes",
        cursors.len()
    )))
}

pub(super) fn validated(result: JsonBuf) -> Result<JsonBuf, Error> {
    result.parse::<IgnoredAny>()?;
    Ok(result)
}

/// The typed requests, for a type that has `request`. Pass `mut` if that takes `&mut self`.
macro_rules! typed_requests {
    ($($mutable:tt)?) => {
        /// Lists the server's tools, following every page.
        pub fn list_tools(&$($mutable)? self) -> Result<Vec<super::Tool>, Error> {
            let tools = super::requests::all_pages("tools", |params| self.request("tools/list", params))?;
            tools.into_iter().map(TryFrom::try_from).collect()
        }

        /// Calls a tool. `arguments` serializes as an object, or is `()` for none.
        pub fn call_tool(&$($mutable)? self, name: &str, arguments: impl Serialize) -> Result<super::ToolResult, Error> {
            self.request("tools/call", super::ToolCall { name, arguments })?.try_into()
        }

        /// Lists the server's resources, following every page.
        pub fn list_resources(&$($mutable)? self) -> Result<Vec<JsonBuf>, Error> {
            super::requests::all_pages("resources", |params| self.request("resources/list", params))
        }

        /// Reads a resource. The result has a `contents` array.
        pub fn read_resource(&$($mutable)? self, uri: &str) -> Result<JsonBuf, Error> {
            super::requests::validated(self.request("resources/read", serde_json::json!({"uri": uri}))?)
        }

        /// Lists the server's prompts, following every page.
        pub fn list_prompts(&$($mutable)? self) -> Result<Vec<JsonBuf>, Error> {
            super::requests::all_pages("prompts", |params| self.request("prompts/list", params))
        }

        /// Gets a prompt, given an object of strings or `()`. The result has a `messages` array.
        pub fn get_prompt(&$($mutable)? self, name: &str, arguments: impl Serialize) -> Result<JsonBuf, Error> {
            super::requests::validated(self.request("prompts/get", super::ToolCall { name, arguments })?)
        }
    };
}
pub(super) use typed_requests;
