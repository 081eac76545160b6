//! An entry's `envFile`. No variable in it is expanded.

use std::path::Path;

use super::file::read_text;

/// The parser lets a quote in a commented-out assignment swallow the lines after it. So on such
/// lines it sees these noncharacters, which are turned back if the line was part of a value.
const STAND_INS: [char; 3] = ['\u{fdd0}', '\u{fdd1}', '\u{fdd2}'];
const QUOTES: [char; 3] = ['"', '\'', '`'];

fn swap(text: &str, from: [char; 3], to: [char; 3]) -> String {
    text.chars()
        .map(|found| from.iter().position(|&known| known == found).map_or(found, |index| to[index]))
        .collect()
}

/// The file's variables. An error gives a line's number, never its text.
pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    let text = read_text(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    let lines: Vec<String> = text
        .lines()
        .map(|line| {
            if line.trim_start().starts_with('#') {
                swap(line, QUOTES, STAND_INS)
            } else {
                line.into()
            }
        })
        .collect();
    let entries =
        dotenvor::parse_str(&lines.join("\n")).map_err(|error| format!("{path:?}: {error}"))?;

    for entry in &entries {
        // Some programs read `A=x#y` as "x", and others as "x#y".
        let written = lines
            .get(entry.line as usize - 1)
            .and_then(|line| line.split_once('='))
            .map_or("", |(_, value)| value);
        let is_quoted = written.trim_start().starts_with(QUOTES);
        if !is_quoted
            && written.split_once('#').is_some_and(|(before, _)| !before.ends_with([' ', '\t']))
        {
            let (line, name) = (entry.line, &entry.key);
            return Err(format!(
                "{path:?}, line {line}: the # in {name} may or may not start a comment; put the value in quotes"
            ));
        }
    }
    Ok(entries
        .into_iter()
        .map(|entry| (entry.key, swap(&entry.value, STAND_INS, QUOTES)))
        .collect())
}
