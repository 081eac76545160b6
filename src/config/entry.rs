//! One server's entry, in any dialect.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt;

use jsonc_parser::ast::{Object, ObjectProp, Value};

use super::expand::Variables;
use super::{EntryError, env_file};
use crate::process::{Command, SpawnCause};

const URL_FIELDS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
/// The fields whose being overlooked would start something other than what was meant.
const VITAL_FIELDS: [&str; 11] = [
    "type",
    "url",
    "sandbox",
    "command",
    "args",
    "env",
    "envFile",
    "cwd",
    "disabled",
    "enabled",
    "sandboxEnabled",
];

/// A named server in a config file. `Debug` shows no value of `env`.
#[derive(Clone)]
pub struct Entry {
    /// Its key in the file.
    pub name: String,
    /// Whether it can be started, and how.
    pub state: State,
    fields: serde_json::Value,
}

/// What an [`Entry`] amounts to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum State {
    /// A local server, ready to start.
    Ready(Box<Command>),
    /// A server at a URL, which is not a stdio server.
    Remote,
    /// It is switched off in the file.
    Disabled,
    /// It has a mistake.
    Invalid(EntryError),
}

/// A field's name, and what is wrong with it.
type Problem = (String, String);

impl Entry {
    /// Any field, as written and unexpanded: `url`, `timeout`, or one that forkline does not know.
    ///
    /// `timeout` is seconds in some products and milliseconds in others, so it is left to the host.
    pub fn field(&self, name: &str) -> Option<&serde_json::Value> {
        self.fields.get(name)
    }

    /// The command, or an error that says why there is none.
    pub fn command(&self) -> Result<&Command, EntryError> {
        let problem = match &self.state {
            State::Ready(command) => return Ok(command),
            State::Invalid(error) => return Err(error.clone()),
            State::Remote => "it is a remote server, not one that can be started",
            State::Disabled => "it is disabled",
        };
        Err(EntryError { server: self.name.clone(), field: String::new(), problem: problem.into() })
    }

    /// `flaw` is what is wrong with the entry's place in the file, if anything.
    pub(super) fn read(
        member: &ObjectProp<'_>,
        flaw: Option<&str>,
        variables: &mut Variables<'_>,
    ) -> Self {
        let name = member.name.as_str().to_owned();
        let state = match (flaw, &member.value) {
            (Some(flaw), _) => problem("", flaw),
            (_, Value::Object(object)) => state(object, variables),
            _ => problem("", "it must be an object with a \"command\""),
        };
        let state = state.unwrap_or_else(|(field, problem)| {
            State::Invalid(EntryError { server: name.clone(), field, problem })
        });
        Self { name, state, fields: member.value.clone().into() }
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("name", &self.name)
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}

fn problem<T>(field: &str, text: &str) -> Result<T, Problem> {
    Err((field.to_owned(), text.to_owned()))
}

fn state(entry: &Object<'_>, variables: &mut Variables<'_>) -> Result<State, Problem> {
    check_names(entry)?;
    if flag(entry, "disabled")? == Some(true) || flag(entry, "enabled")? == Some(false) {
        return Ok(State::Disabled);
    }
    let url = URL_FIELDS.into_iter().find(|name| field(entry, name).is_some());
    let kind = string(entry, "type")?.map(|kind| kind.trim().to_ascii_lowercase());
    match (kind.as_deref(), url, field(entry, "command")) {
        (None, Some(url), Some(_)) => {
            return problem(url, "there is a \"command\" too; remove one, or give a \"type\"");
        }
        (None | Some("stdio" | "local"), _, Some(_)) => {}
        (Some("stdio" | "local"), _, None) | (_, None, None) => {
            return problem(
                "command",
                "it is missing (a server that an editor's extension provides has none)",
            );
        }
        (_, Some(_), _) => return Ok(State::Remote),
        (Some(_), None, Some(_)) => {
            return problem("type", "it must be \"stdio\" for a server with a command and no URL");
        }
    }
    let has_rules = field(entry, "sandbox")
        .is_some_and(|rules| rules.as_boolean_lit().is_none_or(|flag| flag.value));
    let asking = match flag(entry, "sandboxEnabled")? {
        Some(true) => "sandboxEnabled",
        None if has_rules => "sandbox",
        _ => return Ok(State::Ready(Box::new(command(entry, variables)?))),
    };
    problem(asking, "it asks for a sandbox, and will not be run without one")
}

fn command(entry: &Object<'_>, variables: &mut Variables<'_>) -> Result<Command, Problem> {
    // Zed may nest the program, its arguments and its environment under `command`.
    let nested = entry.get_object("command");
    nested.map(check_names).transpose()?;
    let either =
        |name: &str| match (nested.and_then(|nested| field(nested, name)), field(entry, name)) {
            (Some(_), Some(_)) => {
                problem(name, "it is given both inside \"command\" and beside it")
            }
            (inner, outer) => Ok(inner.or(outer)),
        };
    let program =
        nested.map_or_else(|| string(entry, "command"), |nested| string(nested, "path"))?;
    let Some(program) = program.map(str::trim).filter(|program| !program.is_empty()) else {
        return problem("command", "it names no program");
    };
    let mut command = Command::new(expanded("command", variables.expand(program))?);

    let env = either("env")?;
    let own_names: HashSet<&str> = env
        .and_then(Value::as_object)
        .into_iter()
        .flat_map(|env| &env.properties)
        .map(|member| member.name.as_str())
        .collect();
    match either("args")? {
        None => {}
        Some(Value::Array(args)) => {
            for (index, arg) in args.elements.iter().enumerate() {
                let name = format!("args[{index}]");
                command.arg(expanded(
                    &name,
                    variables.expand_argument(scalar(&name, arg)?, &own_names),
                )?);
            }
        }
        Some(_) => {
            return problem("args", "it must be an array, with one element for each argument");
        }
    }

    let mut path = |name: &str| {
        let written = string(entry, name)?;
        written
            .map(|path| {
                expanded(name, variables.expand(path)).map(|path| variables.workspace.join(path))
            })
            .transpose()
    };
    let (cwd, env_file) = (path("cwd")?, path("envFile")?);
    command.current_dir(cwd.as_ref().unwrap_or(&variables.workspace));
    if let Some(env_file) = env_file {
        command.envs(env_file::read(&env_file).map_err(|text| ("envFile".to_owned(), text))?);
    }
    if let Some(env) = env {
        add_env(&mut command, env, variables)?;
    }

    // A real path may hold spaces too, so only the disk can tell.
    let is_missing = || {
        command.resolve().is_err_and(|error| {
            matches!(error.cause, SpawnCause::NotFound { .. } | SpawnCause::System { .. })
        })
    };
    if program.contains(char::is_whitespace) && is_missing() {
        return problem(
            "command",
            "no program has this name, which looks like a whole command line; move the arguments to \"args\"",
        );
    }
    Ok(command)
}

fn add_env(
    command: &mut Command,
    env: &Value<'_>,
    variables: &mut Variables<'_>,
) -> Result<(), Problem> {
    let Value::Object(env) = env else {
        return problem("env", "it must be an object of names and values");
    };
    let mut seen: HashSet<&str> = HashSet::new();
    for ObjectProp { name, value, .. } in &env.properties {
        let name = name.as_str();
        if name.is_empty() || name.contains(['=', '\0']) {
            return problem("env", "a variable's name is empty, or holds '=' or a NUL");
        }
        let place = format!("env.{name}");
        match value {
            _ if !seen.insert(name) => return problem(&place, "it is given twice"),
            Value::NullKeyword(_) => command.env_remove(name),
            value => command
                .env(name, expanded(&place, variables.expand_env_value(scalar(&place, value)?))?),
        };
    }
    Ok(())
}

/// Refuses a vital field that is repeated or nearly spelled right, as either would go unnoticed.
fn check_names(entry: &Object<'_>) -> Result<(), Problem> {
    let mut seen: HashSet<&str> = HashSet::new();
    for name in entry.properties.iter().map(|member| member.name.as_str()) {
        let letters = name.replace(['_', '-', ' '], "");
        match VITAL_FIELDS.into_iter().find(|known| known.eq_ignore_ascii_case(&letters)) {
            // A leading underscore is how people comment a field out.
            Some(known) if known != name && !name.starts_with('_') => {
                return problem(name, &format!("it must be spelled {known:?}"));
            }
            Some(known) if known == name && !seen.insert(name) => {
                return problem(name, "it is given twice");
            }
            _ => {}
        }
    }
    Ok(())
}

fn expanded(name: &str, value: Result<OsString, String>) -> Result<OsString, Problem> {
    match value {
        Ok(value) if value.as_encoded_bytes().contains(&0) => problem(name, "it holds a NUL"),
        value => value.map_err(|text| (name.to_owned(), text)),
    }
}

/// A field that is present, and not `null` or an empty string as forms leave them.
fn field<'o, 'a>(object: &'o Object<'a>, name: &str) -> Option<&'o Value<'a>> {
    object.get(name).map(|member| &member.value).filter(|value| {
        value.as_null_keyword().is_none()
            && value.as_string_lit().is_none_or(|text| !text.value.is_empty())
    })
}

fn string<'o>(object: &'o Object<'_>, name: &str) -> Result<Option<&'o str>, Problem> {
    field(object, name)
        .map(|value| {
            value
                .as_string_lit()
                .map_or_else(|| problem(name, "it must be a string"), |text| Ok(&*text.value))
        })
        .transpose()
}

fn flag(object: &Object<'_>, name: &str) -> Result<Option<bool>, Problem> {
    field(object, name)
        .map(|value| {
            value
                .as_boolean_lit()
                .map_or_else(|| problem(name, "it must be true or false"), |flag| Ok(flag.value))
        })
        .transpose()
}

/// A string, or a number or boolean exactly as it is written.
fn scalar<'v>(name: &str, value: &'v Value<'_>) -> Result<&'v str, Problem> {
    match value {
        Value::StringLit(text) => Ok(&text.value),
        Value::NumberLit(number) => Ok(number.value),
        Value::BooleanLit(flag) => Ok(if flag.value { "true" } else { "false" }),
        _ => problem(name, "it must be a string, a number or a boolean"),
    }
}
