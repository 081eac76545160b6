//! What a server offers: its tools, their schemas, and raw methods.

use std::io;
use std::os::fd::OwnedFd;

use jsonschema::Validator;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Call, Output, pool, stdio};
use crate::rpc::{Json, RpcError};

/// Why a tool failed. Any error or string converts into it, and its text goes to the client.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

/// How many schema violations one result lists, and how long each may be.
const MOST_VIOLATIONS: usize = 8;
const VIOLATION_LENGTH: usize = 300;

type Run = Box<dyn Fn(Value, Call<'_>) -> Result<Output, ToolError> + Send + Sync>;
pub(super) type RawHandler =
    Box<dyn Fn(Json<'_>, Call<'_>) -> Result<Value, RpcError> + Send + Sync>;

pub(super) struct Tool {
    pub name: String,
    /// Its entry in `tools/list`.
    pub definition: Value,
    validator: Validator,
    run: Run,
}

impl Tool {
    pub fn call(&self, arguments: Json<'_>, call: Call<'_>) -> Output {
        let run = || {
            let arguments =
                arguments.parse().map_err(|error| format!("invalid arguments: {error}"))?;
            let arguments = if arguments == Value::Null { json!({}) } else { arguments };
            if !self.validator.is_valid(&arguments) {
                return Err(self.violations(&arguments).into());
            }
            (self.run)(arguments, call)
        };
        run().unwrap_or_else(|error: ToolError| Output::from(error.to_string()).failed())
    }

    fn violations(&self, arguments: &Value) -> String {
        let each = self.validator.iter_errors(arguments).take(MOST_VIOLATIONS).map(|error| {
            let text = match error.instance_path().as_str().strip_prefix('/') {
                Some(field) => format!("{field}: {}", error.masked_with("the value")),
                None => error.masked_with("the arguments").to_string(),
            };
            format!("{text:.VIOLATION_LENGTH$}")
        });
        format!("invalid arguments: {}", each.collect::<Vec<String>>().join("; "))
    }
}

/// Refuses every `$ref` that leads outside the schema, even if another crate in the build has
/// turned the validator's fetching on.
struct NoFetching;

impl jsonschema::Retrieve for NoFetching {
    fn retrieve(&self, uri: &jsonschema::Uri<String>) -> Result<Value, ToolError> {
        Err(format!("{uri} lies outside the schema").into())
    }
}

/// An MCP server: register tools, then serve.
///
/// ```
/// use std::io::{Read, Write};
/// use forkline::server::Server;
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Name { name: String }
///
/// let (requests, mut to_server) = std::io::pipe()?;
/// let (mut from_server, replies) = std::io::pipe()?;
/// writeln!(to_server, r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"greet","arguments":{{"name":"Ada"}}}}}}"#)?;
/// drop(to_server);
///
/// Server::new("greeter", "1.0")
///     .tool("greet", "Says hello", |Name { name }, _| Ok(format!("Hello, {name}")))
///     .serve(requests, replies)?;
///
/// let mut reply = String::new();
/// from_server.read_to_string(&mut reply)?;
/// assert!(reply.contains("Hello, Ada"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use]
pub struct Server {
    pub(super) identity: Value,
    pub(super) instructions: Option<String>,
    pub(super) tools: Vec<Tool>,
    pub(super) methods: Vec<(String, RawHandler)>,
    pub(super) threads: usize,
    pub(super) line_limit: usize,
    /// The first mistake in a registration, which serving reports.
    mistake: Option<String>,
}

impl Server {
    /// A server with this name and version, and no tools yet.
    pub fn new(name: &str, version: &str) -> Self {
        let identity = json!({"name": name, "version": version});
        Self {
            identity,
            instructions: None,
            tools: Vec::new(),
            methods: Vec::new(),
            threads: 64,
            line_limit: 16 * 1024 * 1024,
            mistake: None,
        }
    }

    /// Tells the client's model how to use this server.
    pub fn instructions(mut self, instructions: &str) -> Self {
        self.instructions = Some(instructions.to_owned());
        self
    }

    /// How many handlers may run at once; further calls queue. Default: 64, started as needed.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads.max(1);
        self
    }

    /// The longest request accepted. Default: 16 MiB. Parsed arguments take many times their size.
    pub fn line_limit(mut self, bytes: usize) -> Self {
        self.line_limit = bytes;
        self
    }

    /// Adds a tool whose input schema is derived from `A`, a struct with named fields or `()`.
    ///
    /// The handler runs only on arguments that satisfy the schema. Its error or panic fails that
    /// call alone.
    pub fn tool<A: DeserializeOwned + JsonSchema, R: Into<Output>>(
        self,
        name: &str,
        description: &str,
        handler: impl Fn(A, Call<'_>) -> Result<R, ToolError> + Send + Sync + 'static,
    ) -> Self {
        // Some clients and models do not follow `$ref`.
        let generator = SchemaSettings::draft2020_12()
            .with(|settings| settings.inline_subschemas = true)
            .into_generator();
        let schema = generator.into_root_schema_for::<A>().to_value();
        if schema["type"] == "null" {
            let without_arguments =
                move |_: Value, call: Call<'_>| handler(A::deserialize(Value::Null)?, call);
            return self.tool_with_schema(
                name,
                description,
                json!({"type": "object", "properties": {}}),
                without_arguments,
            );
        }
        self.tool_with_schema(name, description, schema, handler)
    }

    /// Adds a tool with a JSON Schema of the author's own. `A` may be `serde_json::Value`.
    pub fn tool_with_schema<A: DeserializeOwned, R: Into<Output>>(
        self,
        name: &str,
        description: &str,
        schema: Value,
        handler: impl Fn(A, Call<'_>) -> Result<R, ToolError> + Send + Sync + 'static,
    ) -> Self {
        let run: Run = Box::new(move |arguments, call| {
            // The schema can be looser than the type: it has no upper bound for a `u32`.
            let arguments = A::deserialize(&arguments)
                .or_else(|_| serde_path_to_error::deserialize(&arguments));
            handler(
                arguments.map_err(|error| {
                    format!("invalid arguments: {:.VIOLATION_LENGTH$}", error.to_string())
                })?,
                call,
            )
            .map(Into::into)
        });
        self.add_tool(name, description, &schema, run)
    }

    /// Sets a further member of the last tool's definition: `title`, `annotations` or the like.
    pub fn with(mut self, member: &str, value: Value) -> Self {
        match self.tools.last_mut().filter(|_| !["name", "inputSchema"].contains(&member)) {
            Some(tool) => tool.definition[member] = value,
            None => _ = self.mistake.get_or_insert(format!("{member:?} cannot be set here")),
        }
        self
    }

    fn add_tool(mut self, name: &str, description: &str, schema: &Value, run: Run) -> Self {
        let problem = match jsonschema::options().with_retriever(NoFetching).build(schema) {
            _ if self.tools.iter().any(|tool| tool.name == name) => {
                "is registered twice".to_owned()
            }
            _ if schema["type"] != "object" => {
                "needs an input schema whose type is \"object\"".to_owned()
            }
            Err(error) => format!("has an unusable input schema: {error}"),
            Ok(validator) => {
                let definition =
                    json!({"name": name, "description": description, "inputSchema": schema});
                self.tools.push(Tool { name: name.to_owned(), definition, validator, run });
                return self;
            }
        };
        self.mistake.get_or_insert(format!("the tool {name:?} {problem}"));
        self
    }

    /// Serves another method, from its raw parameters to its result, which is an object.
    ///
    /// What the modern era requires of a result is added. Serving `resources/list`, `prompts/list`
    /// or `completion/complete` declares that capability.
    pub fn method(
        mut self,
        method: &str,
        handler: impl Fn(Json<'_>, Call<'_>) -> Result<Value, RpcError> + Send + Sync + 'static,
    ) -> Self {
        if super::dispatch::BUILT_IN.contains(&method) || self.find_method(method).is_some() {
            self.mistake.get_or_insert(format!("the method {method:?} is served already"));
        }
        self.methods.push((method.to_owned(), Box::new(handler)));
        self
    }

    pub(super) fn find_method(&self, method: &str) -> Option<usize> {
        self.methods.iter().position(|(known, _)| known == method)
    }

    /// [Claims](super::claim_stdio) stdin and stdout, and [serves](Self::serve) on them.
    pub fn serve_stdio(self) -> io::Result<()> {
        let (input, output) = stdio::take()?;
        self.serve(input, output)
    }

    /// Serves on a pair of descriptors, and changes nothing global.
    ///
    /// At EOF it answers every request that it has read, then returns. If the client stops
    /// listening, it cancels what runs, gives that half a second to clean up, and returns.
    pub fn serve(
        mut self,
        input: impl Into<OwnedFd>,
        output: impl Into<OwnedFd>,
    ) -> io::Result<()> {
        match self.mistake.take() {
            Some(mistake) => Err(io::Error::new(io::ErrorKind::InvalidInput, mistake)),
            None => pool::serve(self, input.into().into(), output.into()),
        }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let tools: Vec<&str> = self.tools.iter().map(|tool| tool.name.as_str()).collect();
        f.debug_struct("Server")
            .field("identity", &self.identity)
            .field("tools", &tools)
            .finish_non_exhaustive()
    }
}
