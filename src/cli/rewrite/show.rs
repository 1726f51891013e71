//! The ways in which a rewrite is shown: as a diff, a summary, explanations or JSON.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cli::output::counted;
use crate::diagnostic::Position;
use crate::files::{common_folder, relative_to};
use crate::network::units::duration;
use crate::rewrite::{Decision, Draft, DraftFile, Gain, Pass, Rewritten, Ruling, diff};

const JSON_VERSION: u32 = 1;
const WIDEST_BAR: usize = 40;
const LONGEST_QUOTE: usize = 100;

/// The folder in which the diff applies. `git apply` and `patch` refuse a path that climbs out of theirs.
pub fn base(draft: &Draft, here: &Path) -> PathBuf {
    common_folder(here, draft.changed().map(|file| file.path.as_path()))
}

pub fn file_diff(out: &mut dyn Write, file: &DraftFile, base: &Path, colour: bool) -> io::Result<()> {
    diff::write(out, &relative_to(&file.path, base), file.before.as_deref(), file.after.as_deref(), colour)
}

pub fn diff(out: &mut dyn Write, draft: &Draft, base: &Path, colour: bool) -> io::Result<()> {
    // A reviewer wants the edits ahead of our long header.
    let (edited, whole): (Vec<_>, Vec<_>) =
        draft.changed().partition(|file| file.before.is_some() && file.after.is_some());
    edited.into_iter().chain(whole).try_for_each(|file| file_diff(out, file, base, colour))
}

pub fn stat(out: &mut dyn Write, rewritten: &Rewritten, base: &Path) -> io::Result<()> {
    let row = |file: &DraftFile| {
        (relative_to(&file.path, base).display().to_string(), diff::count(file.original(), file.text()))
    };
    let rows: Vec<(String, (usize, usize))> = rewritten.draft.changed().map(row).collect();
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let most = rows.iter().map(|(_, (added, removed))| added + removed).fold(WIDEST_BAR, usize::max);
    for (name, (added, removed)) in &rows {
        let bar = |sign: &str, lines: usize| sign.repeat((lines * WIDEST_BAR).div_ceil(most));
        writeln!(out, " {name:width$} | {:4} {}{}", added + removed, bar("+", *added), bar("-", *removed))?;
    }
    let (added, removed) = rows.iter().fold((0, 0), |sum, (_, lines)| (sum.0 + lines.0, sum.1 + lines.1));
    let (files, added, removed) =
        (counted(rows.len(), "file"), counted(added, "insertion"), counted(removed, "deletion"));
    writeln!(out, " {files} changed, {added}(+), {removed}(-)")?;
    for pass in rewritten.decisions.iter().filter_map(|decision| decision.pass).collect::<BTreeSet<Pass>>() {
        let (mut authors, mut in_place, mut left) = (BTreeSet::new(), 0, 0);
        for decision in rewritten.decisions.iter().filter(|decision| decision.pass == Some(pass)) {
            match decision.verdict {
                Ruling::Done { author, .. } => _ = authors.insert(author),
                Ruling::InPlace { .. } => in_place += 1,
                Ruling::Left { .. } => left += 1,
            }
        }
        let in_place = if in_place > 0 { format!(", {in_place} already in place") } else { String::new() };
        writeln!(
            out,
            " {}: {}{in_place}, {} left alone",
            pass.name(),
            counted(authors.len(), "transformation"),
            counted(left, "site")
        )?;
        let gains: Vec<Gain> = authors.iter().filter_map(|&author| rewritten.gain(author)).collect();
        match gains.iter().map(|gain| gain.seconds()).sum::<Option<f64>>() {
            _ if gains.is_empty() => {}
            Some(seconds) => writeln!(out, "   estimated gain: about {} in the run", duration(seconds))?,
            None => {
                let seconds = gains.iter().map(|gain| gain.seconds_each).sum();
                writeln!(out, "   estimated gain: about {} if each runs once", duration(seconds))?
            }
        }
    }
    Ok(())
}

/// The line at a position as the user wrote it, without its indentation.
fn quote(draft: &Draft, position: &Position) -> String {
    let line = draft.get(&position.file).and_then(|file| file.line(position.line)).unwrap_or_default().trim_ascii();
    let text = String::from_utf8_lossy(line).replace(char::is_control, " ");
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

pub fn explain(out: &mut dyn Write, rewritten: &Rewritten) -> io::Result<()> {
    for decisions in rewritten.decisions.chunk_by(|one, other| one.position == other.position) {
        let Decision { position, function, .. } = &decisions[0];
        let function = function.as_ref().map(|function| format!(" in {function}:")).unwrap_or_default();
        writeln!(out, "{position}:{function} {}", quote(&rewritten.draft, position))?;
        for decision in decisions {
            write!(out, "    {}", decision.pass.map(|pass| format!("{}: ", pass.name())).unwrap_or_default())?;
            match &decision.verdict {
                Ruling::Done { title, author } => {
                    writeln!(out, "done: {title}")?;
                    if let Some(gain) = rewritten.gain(*author) {
                        writeln!(out, "        estimated gain: {gain}")?;
                    }
                }
                Ruling::InPlace { title } => writeln!(out, "already in place: {title}")?,
                Ruling::Left { rule, reason, blocker } => {
                    writeln!(out, "left alone: {reason} [{}]", rule.code())?;
                    if let Some(blocker) = blocker {
                        writeln!(out, "        blocked by {blocker}: {}", quote(&rewritten.draft, blocker))?;
                    }
                }
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

pub fn json(rewritten: &Rewritten, base: &Path) -> Value {
    let file = |file: &DraftFile| {
        let mut text = Vec::new();
        // Writing to memory cannot fail.
        _ = file_diff(&mut text, file, base, false);
        let (added, removed) = diff::count(file.original(), file.text());
        let status = match (&file.before, &file.after) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        };
        let (path, diff) = (relative_to(&file.path, base), String::from_utf8(text).ok());
        json!({ "path": path.to_string_lossy(), "status": status, "added": added, "removed": removed, "diff": diff })
    };
    let place = |at: &Position| json!({ "file": at.file.to_string_lossy(), "line": at.line, "column": at.column });
    let decision = |decision: &Decision| {
        let mut entry = match &decision.verdict {
            Ruling::Done { title, author } => {
                let gain = rewritten
                    .gain(*author)
                    .map(|it| json!({ "seconds_each": it.seconds_each, "times": it.times, "seconds": it.seconds() }));
                json!({ "verdict": "done", "title": title, "transformation": author, "gain": gain })
            }
            Ruling::InPlace { title } => json!({ "verdict": "in-place", "title": title }),
            Ruling::Left { rule, reason, blocker } => {
                json!({ "verdict": "left", "rule": rule.code(), "reason": reason, "blocker": blocker.as_ref().map(place) })
            }
        };
        (entry["position"], entry["pass"]) = (place(&decision.position), json!(decision.pass.map(Pass::name)));
        entry["function"] = json!(decision.function.as_deref());
        entry
    };
    json!({
        "version": JSON_VERSION,
        "base": base.to_string_lossy(),
        "files": rewritten.draft.changed().map(file).collect::<Vec<_>>(),
        "decisions": rewritten.decisions.iter().map(decision).collect::<Vec<_>>(),
    })
}
