//! The compiler's messages as diagnostics.

use std::path::Path;

use crate::diagnostic::{Diagnostic, Position};
use crate::front::{CompileCommand, resolve};

/// A message may quote a whole line of a generated file.
const LONGEST_MESSAGE: usize = 400;

fn shortened(text: &str) -> String {
    let mut short: String = text.chars().filter(|letter| !letter.is_control()).take(LONGEST_MESSAGE).collect();
    if text.chars().nth(LONGEST_MESSAGE).is_some() {
        short.push('…');
    }
    short
}

/// `FILE:LINE` or `FILE:LINE:COLUMN`.
fn position(place: &str, directory: &Path) -> Option<Position> {
    let (rest, last) = place.rsplit_once(':')?;
    let (file, line, column) = match rest.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?))) {
        Some((file, line)) => (file, line, Some(last.parse().ok()?)),
        None => (rest, last.parse().ok()?, None),
    };
    (!file.starts_with('<')).then(|| Position { file: resolve(directory, Path::new(file)).into(), line, column })
}

/// The place and text of a line that reports an error.
pub fn error_in(line: &str) -> Option<(&str, &str)> {
    let line = Some(line).filter(|line| !line.starts_with(' '))?;
    line.split_once(": fatal error: ").or_else(|| line.split_once(": error: "))
}

/// The first error among the messages.
pub fn first_error(messages: &str, command: &CompileCommand) -> Diagnostic {
    let file = command.path();
    if ["Killed signal terminated", "cc1: out of memory", "virtual memory exhausted"]
        .iter()
        .any(|it| messages.contains(it))
    {
        let message = format!("the C compiler reached its limit of time or memory on {}", file.display());
        return Diagnostic::error(message).with_note("macros that multiply one another are the usual cause");
    }
    let mut lines = messages.lines().filter(|line| !line.starts_with(' '));
    let Some((place, text)) = lines.find_map(error_in) else {
        let said = messages.lines().find(|line| !line.trim().is_empty()).unwrap_or("it gave no reason");
        return Diagnostic::error(format!("the C compiler failed on {}", file.display())).with_note(shortened(said));
    };
    // An error in the expansion of one of our macros has its place in a note.
    let mut notes = lines.take_while(|line| error_in(line).is_none()).filter_map(|line| line.split_once(": note: "));
    let position = position(place, &command.directory)
        .or_else(|| notes.find_map(|(place, _)| position(place, &command.directory)));
    let Some(position) = position else {
        return Diagnostic::error(format!("the C compiler refuses {}: {}", file.display(), shortened(text)));
    };
    let missing = text.strip_suffix(": No such file or directory").or_else(|| text.strip_suffix(" file not found"));
    match missing.map(|header| header.trim_matches('\'')) {
        Some(header) => Diagnostic::error(format!("cannot find the header {}", shortened(header)))
            .with_note("name its folder with -I, or give the build's compile database with -p"),
        None => Diagnostic::error(shortened(text)),
    }
    .at(position)
}
