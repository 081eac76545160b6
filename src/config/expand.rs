//! Variables in a config file's strings. Each is expanded once, and no shell is involved.

use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::Value;

pub(super) type Ask<'a> = Box<dyn FnMut(&str, &Value) -> Option<String> + 'a>;

pub(super) struct Variables<'a> {
    pub workspace: PathBuf,
    /// The file's `inputs`, by id.
    declarations: HashMap<String, Value>,
    ask: Option<Ask<'a>>,
    answers: HashMap<String, Option<String>>,
}

impl<'a> Variables<'a> {
    pub fn new(
        workspace: PathBuf,
        inputs: impl Iterator<Item = Value>,
        ask: Option<Ask<'a>>,
    ) -> Self {
        let declarations =
            inputs.filter_map(|input| Some((input["id"].as_str()?.to_owned(), input))).collect();
        Self { workspace, declarations, ask, answers: HashMap::new() }
    }

    /// Expands a value of `env`, which may also be wholly `$NAME`.
    pub fn expand_env_value(&mut self, text: &str) -> Result<OsString, String> {
        match text.strip_prefix('$').filter(|name| is_name(name)) {
            // It may be a password after all, unless it is written as variables usually are.
            Some(name) if name.contains(char::is_lowercase) => {
                environment(name, None).map_err(|_| {
                    "it starts with $, so it names an environment variable, and that is not set"
                        .into()
                })
            }
            Some(name) => environment(name, None),
            None => self.expand(text),
        }
    }

    /// Expands an argument. A `${NAME}` that only the entry's `env` defines is left for the server,
    /// as launchers such as mcp-remote expand it themselves to keep a secret off the command line.
    pub fn expand_argument(&mut self, text: &str, env: &HashSet<&str>) -> Result<OsString, String> {
        self.expand_unless(text, |name| env.contains(name) && env::var_os(name).is_none())
    }

    /// Expands a leading `~` and every `${...}`. An error quotes no more than a variable's name.
    pub fn expand(&mut self, text: &str) -> Result<OsString, String> {
        self.expand_unless(text, |_| false)
    }

    fn expand_unless(
        &mut self,
        text: &str,
        is_kept: impl Fn(&str) -> bool,
    ) -> Result<OsString, String> {
        let (mut expanded, mut rest) =
            match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                Some(rest) => (home()?, rest),
                None => (OsString::new(), text),
            };
        while let Some((before, after)) = rest.split_once("${")
            && let Some((variable, after)) = after.split_once('}')
        {
            expanded.push(before);
            expanded.push(if is_kept(variable) {
                format!("${{{variable}}}").into()
            } else {
                self.value(variable)?
            });
            rest = after;
        }
        expanded.push(rest);
        Ok(expanded)
    }

    fn value(&mut self, variable: &str) -> Result<OsString, String> {
        if let Some(id) = variable.strip_prefix("input:") {
            let declaration = self.declarations.get(id).unwrap_or(&Value::Null);
            let answer = self
                .answers
                .entry(id.to_owned())
                .or_insert_with(|| self.ask.as_mut()?(id, declaration));
            return answer
                .clone()
                .map(OsString::from)
                .ok_or_else(|| format!("it needs the input {id:?}, and no answer was given"));
        }
        let (name, default) = variable
            .split_once(":-")
            .map_or((variable, None), |(name, default)| (name, Some(default)));
        match name {
            _ if variable.contains("${") => {
                Err("it has one ${...} inside another, but variables are expanded only once".into())
            }
            "workspaceFolder" | "workspaceRoot" => Ok(self.workspace.clone().into()),
            "workspaceFolderBasename" => Ok(self.workspace.file_name().unwrap_or_default().into()),
            "userHome" => home(),
            "pathSeparator" | "/" => Ok("/".into()),
            _ => match name.strip_prefix("env:").unwrap_or(name) {
                name if is_name(name) => environment(name, default),
                _ => {
                    let kind = name
                        .split_once(':')
                        .filter(|(kind, _)| is_name(kind))
                        .map_or(String::new(), |(kind, _)| format!("{kind}:"));
                    Err(format!("it has a variable ${{{kind}...}} of a form that is not supported"))
                }
            },
        }
    }
}

/// As in a shell, the default also stands in for an empty value.
fn environment(name: &str, default: Option<&str>) -> Result<OsString, String> {
    let value = env::var_os(name).filter(|value| default.is_none() || !value.is_empty());
    value
        .or(default.map(OsString::from))
        .ok_or_else(|| format!("the environment variable {name} is not set"))
}

fn home() -> Result<OsString, String> {
    env::home_dir()
        .map(OsString::from)
        .ok_or_else(|| "the environment variable HOME is not set".into())
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
