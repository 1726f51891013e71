//! Standard output, diagnostics and progress.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use codespan_reporting::diagnostic::{self as codespan, Label};
use codespan_reporting::files::SimpleFiles;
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
    let text = render(&Labelled { diagnostic, code: None, labels: &[] }, colour_on_error());
    _ = io::stderr().write_all(&text);
}

/// A diagnostic with the name of its rule, and the other places that it involves.
pub struct Labelled<'a> {
    pub diagnostic: &'a Diagnostic,
    pub code: Option<&'a str>,
    pub labels: &'a [(Position, String)],
}

/// The diagnostic with its lines of source. A place whose line cannot be read is named instead.
pub fn render(&Labelled { diagnostic, code, labels }: &Labelled, colour: bool) -> Vec<u8> {
    let severity = match diagnostic.severity {
        Severity::Note => codespan::Severity::Note,
        Severity::Warning => codespan::Severity::Warning,
        Severity::Error => codespan::Severity::Error,
    };
    let positions: Vec<&Position> = diagnostic.position.iter().chain(labels.iter().map(|label| &label.0)).collect();
    let (files, mut quotes) = quote(&positions);
    let mut shown = codespan::Diagnostic::new(severity);
    shown.code = code.map(String::from);
    shown = match diagnostic.position.as_ref().and_then(|_| quotes.remove(0)) {
        Some((file, range)) => shown.with_message(&diagnostic.message).with_label(Label::primary(file, range)),
        None => shown.with_message(diagnostic),
    };
    for ((position, label), quoted) in labels.iter().zip(quotes) {
        match quoted {
            Some((file, range)) => shown.labels.push(Label::secondary(file, range).with_message(label)),
            None => shown.notes.push(format!("{position}: {label}")),
        }
    }
    shown.notes.extend(diagnostic.notes.iter().cloned());
    let mut buffer = if colour { termcolor::Buffer::ansi() } else { termcolor::Buffer::no_color() };
    match term::emit_to_write_style(&mut buffer, &term::Config::default(), &files, &shown) {
        Ok(()) if shown.labels.is_empty() => [buffer.as_slice().trim_ascii_end(), b"\n"].concat(),
        Ok(()) => buffer.into_inner(),
        Err(_) => format!("{diagnostic}\n").into_bytes(),
    }
}

/// A file and the part of it to underline.
type Quote = (usize, std::ops::Range<usize>);

/// The files of the positions, each with only the lines that may be shown, and a quote for each position that has one.
fn quote(positions: &[&Position]) -> (SimpleFiles<String, String>, Vec<Option<Quote>>) {
    let (mut files, mut quotes) = (SimpleFiles::new(), vec![None; positions.len()]);
    let printable = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(|c: char| c.is_control() && c != '\t', " ");
    let paths: indexmap::IndexSet<&Path> = positions.iter().map(|position| &*position.file).collect();
    for (file, path) in paths.into_iter().enumerate() {
        let (bytes, mut text) = (path.is_file().then(|| std::fs::read(path).ok()).flatten(), String::new());
        let own = || positions.iter().enumerate().filter(|it| *it.1.file == *path);
        for (line, number) in bytes.iter().flat_map(|bytes| bytes.split(|&byte| byte == b'\n')).zip(1u32..) {
            let line = line.trim_ascii_end();
            // The line between two others that are shown is shown too.
            if line.len() <= LONGEST_QUOTED_LINE
                && !line.contains(&0)
                && own().any(|it| it.1.line.abs_diff(number) <= 1)
            {
                for (index, position) in own().filter(|it| it.1.line == number) {
                    let (start, end) = underlined(line, position.column);
                    let start_in_text = text.len() + printable(&line[..start]).len();
                    quotes[index] = Some((file, start_in_text..start_in_text + printable(&line[start..end]).len()));
                }
                text += &printable(line);
            }
            text.push('\n');
        }
        files.add(path.display().to_string(), text);
    }
    (files, quotes)
}

/// The word at that column, or else the whole line.
fn underlined(line: &[u8], column: Option<u32>) -> (usize, usize) {
    let Some(column) = column else { return (line.len() - line.trim_ascii_start().len(), line.len()) };
    let start = (column as usize).saturating_sub(1).min(line.len());
    (start, start + line[start..].iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count())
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
