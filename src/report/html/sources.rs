//! The source files that a report carries, and the named sections of their code.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use serde::Serialize;

use crate::diagnostic::Position;
use crate::ir::{Program, Span};

/// A larger file is generated, and would swell the report.
const LARGEST_FILE: u64 = 4 << 20;

/// A trace may name any path, and a report is passed around: only what looks like source is copied into it.
const SOURCE_EXTENSIONS: [&str; 13] = ["c", "h", "i", "in", "inc", "def", "cc", "cpp", "cxx", "hpp", "f", "f90", "cu"];

#[derive(Default)]
pub struct Files(IndexSet<Arc<Path>>);

#[derive(Serialize)]
pub struct SourcePlace {
    file: usize,
    line: u32,
}

#[derive(Serialize)]
pub struct File {
    name: String,
    text: Option<String>,
}

impl Files {
    pub fn place(&mut self, position: &Position) -> SourcePlace {
        SourcePlace { file: self.0.insert_full(position.file.clone()).0, line: position.line }
    }

    /// Names are given from the folder that all the files share.
    pub fn finish(self, with_text: bool) -> Vec<File> {
        let folders = self.0.first().into_iter().flat_map(|first| first.ancestors().skip(1));
        let shared = folders.into_iter().find(|folder| self.0.iter().all(|path| path.starts_with(folder)));
        let name = |path: &Path| {
            shared.and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path).display().to_string()
        };
        self.0.iter().map(|path| File { name: name(path), text: with_text.then(|| read(path)).flatten() }).collect()
    }
}

fn read(path: &Path) -> Option<String> {
    let extension = path.extension()?.to_str()?.to_ascii_lowercase();
    let found = path.metadata().ok()?;
    (SOURCE_EXTENSIONS.contains(&extension.as_str()) && found.is_file() && found.len() <= LARGEST_FILE).then_some(())?;
    let text = String::from_utf8_lossy(&crate::files::read(path).ok()?).into_owned();
    Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The statement after `#pragma mpiweave section NAME`.
pub struct NamedSection {
    pub name: String,
    file: Arc<Path>,
    lines: RangeInclusive<u32>,
}

impl NamedSection {
    pub fn holds(&self, position: &Position) -> bool {
        self.lines.contains(&position.line) && position.file.ends_with(&self.file)
    }
}

pub fn sections(program: &Program) -> Vec<NamedSection> {
    let mut sections = Vec::new();
    for (_, region) in program.regions.iter() {
        for pragma in &region.pragmas {
            if let ["mpiweave", "section", name @ ..] = &pragma.text.split_whitespace().collect::<Vec<_>>()[..] {
                let first = program.sources.position(region.span);
                let last = program.sources.position(Span { first: region.span.last, ..region.span });
                let name = name.join(" ").trim_matches('"').to_owned();
                sections.push(NamedSection { name, file: first.file, lines: first.line..=last.line });
            }
        }
    }
    sections
}
