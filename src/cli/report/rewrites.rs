//! The part of a report that says what `rewrite` would change.

use std::path::Path;

use indexmap::IndexMap;

use super::{Arguments, text_of};
use crate::cli::rewrite::show;
use crate::diagnostic::Result;
use crate::files::{real_path, relative_to};
use crate::report::{ChangedFile, ProposedChange, Rewrites};
use crate::rewrite::{self, DraftFile, Ruling};

pub fn proposed(Arguments { input, passes, .. }: &Arguments, ranks: u32) -> Result<Rewrites> {
    let source = input.source.front_input()?;
    let planned = input.options(ranks, source.vendor)?;
    let mut job = passes.job(source, &input.run, planned)?;
    // Gains are estimated only for a job that explains.
    (job.options.ranks, job.explains) = (Some(ranks), true);
    let rewritten = rewrite::run(&job, None)?;
    let base = show::base(&rewritten.draft, &real_path(Path::new(".")));
    let changed = |file: &DraftFile| ChangedFile {
        name: relative_to(&file.path, &base).display().to_string(),
        original: file.before.is_some().then(|| file.path.clone()),
        diff: text_of(|out| show::file_diff(out, file, &base, false)),
    };
    let mut files: Vec<ChangedFile> = rewritten.draft.changed().map(changed).collect();
    files.sort_by_key(|file| file.original.is_none());
    let mut changes = IndexMap::new();
    for decision in &rewritten.decisions {
        if let (Some(pass), Ruling::Done { title, author }) = (decision.pass, &decision.verdict) {
            let begun = || ProposedChange {
                pass: pass.name(),
                title: title.clone(),
                positions: Vec::new(),
                gain: rewritten.gain(*author),
            };
            changes.entry(*author).or_insert_with(begun).positions.push(decision.position.clone());
        }
    }
    Ok(Rewrites { files, changes: changes.into_values().collect() })
}
