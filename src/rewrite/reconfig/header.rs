//! `mpiweave.h`, and whether a file of that name is still as some version of mpiweave wrote it.

use std::collections::BTreeSet;
use std::path::Path;

use super::authorship::{essence, refusal};
use crate::diagnostic::{Diagnostic, Result};
use crate::files::read_if_present;

pub const HEADER_NAME: &str = "mpiweave.h";
pub const HEADER: &str = include_str!("../../../runtime/mpiweave.h");

/// Users have committed these. A release whose header differs from the last one's adds it here.
const KNOWN: [&str; 2] = [HEADER, include_str!("../../../runtime/released/mpiweave-0.1.0.h")];

fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

/// Whether a file is some version of our header, edited or not.
pub fn is_header(text: &[u8]) -> bool {
    without_mark(text).starts_with(b"/* mpiweave.h, version ")
}

/// Refuses the header at `path` if it holds anything of the user's: it may be replaced or deleted, and the program is
/// analysed without it. A missing one is fine.
pub fn require_unedited_header(path: &Path) -> Result<()> {
    let text = read_if_present(path).map_err(|error| Diagnostic::io("read", path, &error))?;
    text.map_or(Ok(()), |text| require_known(path, &text))
}

/// Refuses to let `text`, the file at `path`, be written over if it holds a block or is a header that has been edited.
pub fn require_no_edits(path: &Path, text: &[u8]) -> Result<()> {
    if path.ends_with(HEADER_NAME) { require_known(path, text) } else { super::strip(path, text).map(drop) }
}

fn require_known(path: &Path, text: &[u8]) -> Result<()> {
    let text = without_mark(text);
    let found = essence(text, 0..text.len());
    if KNOWN.iter().any(|known| essence(known.as_bytes(), 0..known.len()) == found) {
        return Ok(());
    }
    let lines = |text: &[u8]| -> Vec<Vec<u8>> {
        let bare = |line: &[u8]| line.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        text.split(|&byte| byte == b'\n').map(bare).collect()
    };
    fn slices(lines: &[Vec<u8>]) -> Vec<&[u8]> {
        lines.iter().map(Vec::as_slice).collect()
    }
    let theirs = lines(text);
    let added_to = |known: &str| {
        let known = lines(known.as_bytes());
        let changes = crate::rewrite::diff::operations(&slices(&known), &slices(&theirs));
        let changed = changes.into_iter().filter(|change| change.tag() != similar::DiffTag::Equal);
        let added = changed.flat_map(|change| change.new_range()).filter(|&index| !theirs[index].is_empty());
        added.map(|index| index as u32 + 1).collect::<BTreeSet<u32>>()
    };
    let added = KNOWN.into_iter().map(added_to).min_by_key(BTreeSet::len).unwrap_or_default();
    let message =
        format!("{} has been edited, or is of a later mpiweave, and a rewrite would lose that", path.display());
    let remedy =
        format!("move what is yours to a file of your own and delete {HEADER_NAME}; `rewrite` writes it afresh");
    Err(refusal(message, path, text, &added).with_note(remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objection(text: &str) -> Option<Vec<String>> {
        require_known(Path::new("h"), text.as_bytes()).err().map(|error| error.notes)
    }

    #[test]
    fn layout_is_no_edit() {
        for known in KNOWN {
            assert_eq!(objection(&known.replace('\n', "\r\n").replace("    ", "\t")), None);
            assert_eq!(objection(&known.replacen("which peers", "which\n * peers", 1)), None);
            assert_eq!(objection(&known.replacen("its version is", "its \"\n\"version is", 1)), None);
        }
    }

    #[test]
    fn just_the_users_lines_are_named() {
        for known in KNOWN {
            let notes = objection(&format!("// ours\n{known}#define SITE 4\n")).unwrap();
            assert_eq!(
                notes[..2],
                ["h:1: // ours".to_owned(), format!("h:{}: #define SITE 4", known.lines().count() + 2)]
            );
            assert_eq!(notes.len(), 3);
            assert!(objection(&known.replacen("1 << 24", "1 << 30", 1)).unwrap()[0].ends_with("1 << 30;"));
        }
    }
}
