//! The servers in a config file.

use clap::ArgMatches;
use forkline::Command;

use crate::Failure;

pub struct Listed {
    pub name: String,
    /// "ready", "remote", "disabled" or "invalid".
    pub state: &'static str,
    /// The command, or why there is none.
    pub command: Result<Command, String>,
}

#[cfg(feature = "config")]
pub fn load(path: &std::path::Path, matches: &ArgMatches) -> Result<Vec<Listed>, Failure> {
    use forkline::config::{Loader, State};

    let mut loader = Loader::default().on_input(|id, declaration| {
        let given = matches
            .get_many::<(String, String)>("input")
            .into_iter()
            .flatten()
            .rfind(|(given, _)| given == id);
        given.map(|(_, value)| value.as_str()).or(declaration["default"].as_str()).map(String::from)
    });
    if let Some(workspace) = matches.get_one::<std::path::PathBuf>("workspace") {
        loader = loader.workspace(workspace);
    }
    let listed = loader.load(path)?.entries.into_iter().map(|entry| Listed {
        state: match entry.state {
            State::Ready(_) => "ready",
            State::Remote => "remote",
            State::Disabled => "disabled",
            _ => "invalid",
        },
        command: entry.command().cloned().map_err(|error| error.to_string()),
        name: entry.name,
    });
    Ok(listed.collect())
}

#[cfg(not(feature = "config"))]
pub fn load(_: &std::path::Path, _: &ArgMatches) -> Result<Vec<Listed>, Failure> {
    Err("this build cannot read config files; run it with `--features config`".into())
}

pub fn pick(mut all: Vec<Listed>, name: &str) -> Result<Command, Failure> {
    match all.iter().position(|server| server.name == name) {
        Some(index) => Ok(all.swap_remove(index).command?),
        None => {
            let names: Vec<&str> = all.iter().map(|server| server.name.as_str()).collect();
            Err(format!("the file has no server {name:?}; it has {names:?}").into())
        }
    }
}

/// One line for each server. A ready one shows only its program, as arguments may hold secrets.
pub fn table(all: &[Listed], as_json: bool) -> String {
    let rows = all.iter().map(|server| match (&server.command, server.state) {
        (Ok(command), _) => (server, command.get_program().to_string_lossy().into_owned()),
        (Err(problem), "invalid") => (server, problem.clone()),
        (Err(_), _) => (server, String::new()),
    });
    if as_json {
        let rows = rows.map(|(server, detail)| serde_json::json!({"name": server.name, "state": server.state, "detail": detail}));
        return format!("{}\n", rows.collect::<serde_json::Value>());
    }
    let width = all.iter().map(|server| server.name.chars().count()).max().unwrap_or(0).min(40);
    let line = |(server, detail): (&Listed, String)| {
        format!(
            "{:width$}  {:8}  {}",
            crate::one_line(&server.name),
            server.state,
            crate::one_line(&detail)
        )
    };
    rows.map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
