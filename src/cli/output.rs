//! Standard output, diagnostics and progress.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use codespan_reporting::diagnostic::{self as codespan, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term::{self, termcolor};
use indicatif::{ProgressBar, ProgressStyle};

use crate::diagnostic::{Diagnostic, Position, Result, Severity};
use crate::files;

/// A longer source line is generated or binary, and is not worth showing.
const LONGEST_QUOTED_LINE: usize = 400;

/// Progress appears only after this long, so quick commands leave the terminal still.
const QUIET_START: Duration = Duration::from_millis(300);

/// Writes a result to standard output, buffered. A reader that has gone, as `head` does, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::error(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Writes a result to `path`, whole or not at all, or to standard output if there is none or it is `-`.
pub fn write_to(path: Option<&Path>, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    match path {
        Some(path) if path != Path::new("-") => require_no_source(path).and_then(|()| files::write_whole(path, write)),
        _ => print(write),
    }
}

/// No result is C, so a file of that kind is the user's, even where this configuration does not include it.
fn require_no_source(path: &Path) -> Result<()> {
    files::require_replaceable(path)?;
    const SOURCES: &str = "c h inc inl def cc cpp cxx hh hpp hxx cu cuh f for f77 f90 f95 f03 f08";
    let is_source =
        |path: &Path| path.extension().is_some_and(|it| SOURCES.split(' ').any(|end| it.eq_ignore_ascii_case(end)));
    if (is_source(path) || is_source(&files::real_path(path))) && path.is_file() {
        let error = Diagnostic::error(format!("the output would overwrite the source {}", path.display()));
        return Err(error.with_note("give the output another name"));
    }
    Ok(())
}

/// The width of the terminal that results go to, or 80.
pub fn columns() -> usize {
    // SAFETY: `winsize` is plain numbers, and the call only fills it in.
    let size = unsafe {
        let mut size: libc::winsize = std::mem::zeroed();
        libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size);
        size
    };
    if size.ws_col == 0 { 80 } else { size.ws_col.into() }
}

/// Whether results may be coloured, by the conventions of `NO_COLOR` and `CLICOLOR_FORCE`.
pub fn colour() -> bool {
    is_coloured(&io::stdout())
}

pub fn colour_on_error() -> bool {
    is_coloured(&io::stderr())
}

fn is_coloured(stream: &impl IsTerminal) -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    !is_set("NO_COLOR") && (is_set("CLICOLOR_FORCE") || (stream.is_terminal() && !is_dumb))
}

/// Writes one line that is no result to standard error.
pub fn say(line: impl std::fmt::Display) {
    // There is nowhere left to report that standard error is closed.
    _ = writeln!(io::stderr(), "{line}");
}

pub fn report_all<'a>(diagnostics: impl IntoIterator<Item = &'a Diagnostic>) {
    diagnostics.into_iter().for_each(report);
}

/// Writes a diagnostic to standard error, with its source line where that can be read.
pub fn report(diagnostic: &Diagnostic) {
    let severity = match diagnostic.severity {
        Severity::Note => codespan::Severity::Note,
        Severity::Warning => codespan::Severity::Warning,
        Severity::Error => codespan::Severity::Error,
    };
    let mut shown = codespan::Diagnostic::new(severity).with_notes(diagnostic.notes.clone());
    let file = match diagnostic.position.as_ref().and_then(quote) {
        Some((file, range)) => {
            shown = shown.with_message(&diagnostic.message).with_label(Label::primary((), range));
            file
        }
        None => {
            shown = shown.with_message(diagnostic);
            SimpleFile::new(String::new(), String::new())
        }
    };
    let mut buffer = if colour_on_error() { termcolor::Buffer::ansi() } else { termcolor::Buffer::no_color() };
    match term::emit_to_write_style(&mut buffer, &term::Config::default(), &file, &shown) {
        Ok(()) if shown.labels.is_empty() => say(String::from_utf8_lossy(buffer.as_slice()).trim_end()),
        Ok(()) => _ = io::stderr().write_all(buffer.as_slice()),
        Err(_) => say(diagnostic),
    }
}

/// A file that holds only the position's line, at its own number, and the part of that line to underline.
fn quote(position: &Position) -> Option<(SimpleFile<String, String>, std::ops::Range<usize>)> {
    let bytes = position.file.is_file().then(|| std::fs::read(&position.file).ok())??;
    let index = (position.line as usize).checked_sub(1)?;
    let line = bytes.split(|&byte| byte == b'\n').nth(index)?.trim_ascii_end();
    if line.len() > LONGEST_QUOTED_LINE || line.contains(&0) {
        return None;
    }
    let printable = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(|c: char| c.is_control() && c != '\t', " ");
    let (start, end) = match position.column {
        Some(column) => {
            let start = (column as usize).saturating_sub(1).min(line.len());
            let word = line[start..].iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
            (start, start + word)
        }
        None => (line.len() - line.trim_ascii_start().len(), line.len()),
    };
    let mut text = "\n".repeat(index) + &printable(&line[..start]);
    let range = text.len()..text.len() + printable(&line[start..end]).len();
    text += &printable(&line[start..]);
    Some((SimpleFile::new(position.file.display().to_string(), text), range))
}

/// A line on a terminal that shows long work going on, and vanishes when dropped. Elsewhere it writes nothing.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start(what: &str) -> Progress {
        let bar = ProgressBar::new_spinner();
        let style = ProgressStyle::with_template("{spinner} {prefix} {msg} ({elapsed})");
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        if !bar.is_hidden() {
            let (waiting, what) = (bar.downgrade(), what.to_string());
            std::thread::spawn(move || {
                std::thread::sleep(QUIET_START);
                if let Some(bar) = waiting.upgrade().filter(|bar| !bar.is_finished()) {
                    bar.set_prefix(what);
                    bar.enable_steady_tick(Duration::from_millis(120));
                }
            });
        }
        Progress(bar)
    }

    /// A callback for the share of a budget that is spent.
    pub fn share(&self) -> Arc<dyn Fn(f64) + Send + Sync> {
        let bar = self.0.clone();
        Arc::new(move |share| {
            if bar.elapsed() > QUIET_START && !bar.is_finished() {
                bar.set_message(format!("{:.0}% of the budget", 100.0 * share));
            }
        })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Such as `1 phase` or `4 switches`.
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    match count.to_string() {
        count if count == "1" => format!("1 {noun}"),
        count => format!("{count} {}", plural(noun)),
    }
}

pub fn plural(noun: &str) -> String {
    format!("{noun}{}", if noun.ends_with("ch") { "es" } else { "s" })
}

pub fn position_json(position: &Option<Position>) -> serde_json::Value {
    let entry =
        |position: &Position| serde_json::json!({"file": position.file.to_string_lossy(), "line": position.line});
    position.as_ref().map(entry).into()
}
