//! An entry's `envFile`. Its values are taken literally, `$` included.

use std::path::Path;

use super::file::read_text;

/// The file's variables. An error gives a line's number, never its text.
pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    let text = read_text(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    // The parser would let a quote in a commented-out assignment swallow the lines after it.
    let is_hazard = |line: &str| {
        line.trim_start().starts_with('#') && line.contains('=') && line.contains(['"', '\'', '`'])
    };
    let lines: Vec<&str> =
        text.lines().map(|line| if is_hazard(line) { "#" } else { line }).collect();
    let entries =
        dotenvor::parse_str(&lines.join("\n")).map_err(|error| format!("{path:?}: {error}"))?;

    for entry in &entries {
        // Some programs read `A=x#y` as "x", and others as "x#y".
        let written = lines
            .get(entry.line as usize - 1)
            .and_then(|line| line.split_once('='))
            .map_or("", |(_, value)| value);
        let is_quoted = written.trim_start().starts_with(['"', '\'', '`']);
        if !is_quoted
            && written.split_once('#').is_some_and(|(before, _)| !before.ends_with([' ', '\t']))
        {
            let (line, name) = (entry.line, &entry.key);
            return Err(format!(
                "{path:?}, line {line}: the # in {name} may or may not start a comment; put the value in quotes"
            ));
        }
    }
    Ok(entries.into_iter().map(|entry| (entry.key, entry.value)).collect())
}
