//! The source files that a report carries, the places in them that sentences name, and their named sections.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::diagnostic::Position;
use crate::files::real_path;
use crate::ir::{Program, Span};
use crate::traffic::Traffic;

/// A larger file is generated, and would swell the report.
const LARGEST_FILE: u64 = 4 << 20;

/// A trace may name any path, and a report is passed around: only what looks like source is copied into it.
const SOURCE_EXTENSIONS: [&str; 13] = ["c", "h", "i", "in", "inc", "def", "cc", "cpp", "cxx", "hpp", "f", "f90", "cu"];

#[derive(Default)]
pub struct Files {
    /// Those that the page links to, by their real paths, since a trace and the source may spell one differently.
    linked: IndexSet<PathBuf>,
    indexes: FxHashMap<PathBuf, usize>,
    /// How a sentence may name a file: by its path, or by its own name if no other file has that.
    spellings: BTreeMap<String, Option<Arc<Path>>>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct SourcePlace {
    file: usize,
    line: u32,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ProsePiece<'a> {
    Text(&'a str),
    Place(SourcePlace),
}

#[derive(Serialize)]
pub struct File {
    name: String,
    text: Option<String>,
}

impl Files {
    pub fn known_to<'a>(program: Option<&'a Program>, runs: impl Iterator<Item = &'a Traffic>) -> Files {
        let lines = program.iter().flat_map(|program| &program.sources.units).flat_map(|unit| &*unit.lines);
        let mut paths: IndexSet<&Arc<Path>> = lines.filter(|line| !line.system).map(|line| &line.file).collect();
        for traffic in runs {
            let frames = traffic.sites.values().flat_map(|site| &site.path).map(|frame| &frame.position);
            let positions = frames.chain(traffic.causes.values().map(|cause| &cause.position));
            paths.extend(positions.flatten().map(|position| &position.file));
        }
        Files::among(paths)
    }

    fn among<'a>(paths: impl IntoIterator<Item = &'a Arc<Path>>) -> Files {
        let (mut by_name, mut by_path) = (BTreeMap::new(), Vec::new());
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let bearer = by_name.entry(name).or_insert(Some(path.clone()));
            bearer.take_if(|other| real_path(other) != real_path(path));
            by_path.push((path.display().to_string(), Some(path.clone())));
        }
        by_name.extend(by_path);
        Files { spellings: by_name, ..Files::default() }
    }

    pub fn index(&mut self, path: &Path) -> usize {
        *self.indexes.entry(path.to_owned()).or_insert_with(|| self.linked.insert_full(real_path(path)).0)
    }

    pub fn place(&mut self, position: &Position) -> SourcePlace {
        SourcePlace { file: self.index(&position.file), line: position.line }
    }

    /// The text, cut at each `FILE:LINE` of a known file. One inside an option, as in `main.c:12:count=N`, stays text.
    pub fn prose<'a>(&mut self, text: &'a str) -> Vec<ProsePiece<'a>> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for (colon, _) in text.match_indices(':') {
            let rest = text[colon + 1..].trim_start_matches(|character: char| character.is_ascii_digit());
            let end = text.len() - rest.len();
            let is_option = rest.strip_prefix(':').is_some_and(|after| after.starts_with(char::is_alphabetic));
            let Some(line) = text[colon + 1..end].parse().ok().filter(|_| !is_option) else { continue };
            if let Some((before, file)) = self.file_at_end(&text[done..colon]) {
                let place = SourcePlace { file: self.index(&file), line };
                pieces.extend([ProsePiece::Text(before), ProsePiece::Place(place)]);
                done = end;
            }
        }
        pieces.push(ProsePiece::Text(&text[done..]));
        pieces
    }

    /// The file with the longest spelling that ends `text`, and the text before it.
    fn file_at_end<'a>(&self, text: &'a str) -> Option<(&'a str, Arc<Path>)> {
        let is_in_path = |character: char| character.is_alphanumeric() || "/._-".contains(character);
        let found = self.spellings.iter().filter_map(|(spelling, file)| {
            let before = text.strip_suffix(spelling.as_str()).filter(|before| !before.ends_with(is_in_path))?;
            Some((before, file.clone()?))
        });
        found.min_by_key(|(before, _)| before.len())
    }

    /// Each file is named by the shortest end of its path that no other has.
    pub fn finish(self, with_text: bool) -> Vec<File> {
        let name = |path: &Path| {
            let ends = (0..path.iter().count()).rev().map(|skipped| path.iter().skip(skipped).collect::<PathBuf>());
            let is_own = |end: &PathBuf| self.linked.iter().all(|other| other == path || !other.ends_with(end));
            ends.into_iter().find(is_own).unwrap_or(path.to_owned()).display().to_string()
        };
        let file = |path: &PathBuf| File { name: name(path), text: with_text.then(|| read(path)).flatten() };
        self.linked.iter().map(file).collect()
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sentences_link_to_known_files_and_leave_options_alone() {
        let paths: [Arc<Path>; 3] =
            ["/p/main.c", "/p/a/my halo.c", "/p/b/my halo.c"].map(|path| Path::new(path).into());
        let mut files = Files::among(&paths);
        let mut cut = |text| json!(files.prose(text));
        let at = |file: usize, line: u32| json!({ "file": file, "line": line });
        assert_eq!(cut("/p/main.c:12: at (main.c:3)"), json!(["", at(0, 12), ": at (", at(0, 3), ")"]));
        assert_eq!(cut("in /p/b/my halo.c:7, /p/a/my halo.c:8"), json!(["in ", at(1, 7), ", ", at(2, 8), ""]));
        for text in ["--assume main.c:12:count=N", "domain.c:4", "my halo.c:7", "/etc/hosts.c:1", "main.c: 3", "é:"] {
            assert_eq!(cut(text), json!([text]));
        }
        let names: Vec<String> = files.finish(false).into_iter().map(|file| file.name).collect();
        assert_eq!(names, ["main.c", "b/my halo.c", "a/my halo.c"]);
    }
}
