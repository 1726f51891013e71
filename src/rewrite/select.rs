//! What the user lets a rewrite touch: `--only`, `--skip`, comments in the source, and the project's bounds.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use super::Rule;
use super::draft::DraftFile;
use crate::files::real_path;

/// `FUNCTION`, `FILE`, `FILE:LINE` or `FILE:FIRST-LAST`. A folder stands for the files in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    name: PathBuf,
    lines: Option<RangeInclusive<u32>>,
}

impl std::str::FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Pattern, &'static str> {
        let (name, lines) = match text.rsplit_once(':') {
            None => (text, None),
            Some((name, lines)) => {
                let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
                let lines =
                    first.parse().ok().zip(last.parse().ok()).filter(|&(first, last)| 0 < first && first <= last);
                (name, Some(lines.map(|(first, last)| first..=last).ok_or("expected FILE:LINE or FILE:FIRST-LAST")?))
            }
        };
        if name.is_empty() {
            return Err("expected a function, a file, FILE:LINE or FILE:FIRST-LAST");
        }
        Ok(Pattern { text: text.into(), name: name.into(), lines })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl Pattern {
    pub fn names_file(&self, file: &DraftFile) -> bool {
        file.names.iter().any(|name| name.ends_with(&self.name))
            || file.path.ends_with(&self.name)
            || file.path.starts_with(real_path(&self.name))
    }

    pub fn names_function(&self, function: &str) -> bool {
        self.text == function
    }

    fn matches(&self, site: &WrittenSite) -> bool {
        let has_line = |lines: &RangeInclusive<u32>| {
            *lines.start() <= site.file.position(site.bytes.end).line && site.line() <= *lines.end()
        };
        site.function.is_some_and(|function| self.names_function(function))
            || (self.names_file(site.file) && self.lines.as_ref().is_none_or(has_line))
    }
}

/// A call or statement in the text that the user wrote.
pub struct WrittenSite<'a> {
    pub file: &'a DraftFile,
    pub bytes: Range<usize>,
    pub function: Option<&'a str>,
}

impl WrittenSite<'_> {
    fn line(&self) -> u32 {
        self.file.position(self.bytes.start).line
    }
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub only: Vec<Pattern>,
    pub skip: Vec<Pattern>,
    /// Absolute folders and files, without links. Nothing outside them is edited. `None` sets no bounds.
    pub project: Option<Vec<PathBuf>>,
}

impl Selection {
    /// The rule and the reason, if the site is to be left alone.
    pub fn exclusion(&self, site: &WrittenSite) -> Option<(Rule, String)> {
        if site.file.is_opted_out(site.bytes.clone()) {
            Some((Rule::OptedOut, "a comment in the source opts it out".into()))
        } else if let Some(pattern) = self.skip.iter().find(|pattern| pattern.matches(site)) {
            Some((Rule::NotSelected, format!("--skip {pattern} leaves it out")))
        } else if !self.only.is_empty() && !self.only.iter().any(|pattern| pattern.matches(site)) {
            Some((Rule::NotSelected, "--only does not name it".into()))
        } else {
            None
        }
    }

    pub fn is_in_project(&self, file: &Path) -> bool {
        self.project.as_ref().is_none_or(|parts| parts.iter().any(|part| file.starts_with(part)))
    }

    /// Whether no byte of the file may change, even for a site in another file.
    pub fn protects(&self, file: &DraftFile) -> bool {
        self.skip.iter().any(|pattern| pattern.lines.is_none() && pattern.names_file(file))
    }

    /// Whether any site in the file can be selected, as far as names and text can tell.
    pub fn may_select_in(&self, file: &DraftFile) -> bool {
        let is_named =
            |pattern: &Pattern| pattern.names_file(file) || contains(file.original(), pattern.text.as_bytes());
        self.is_in_project(&file.path)
            && !self.protects(file)
            && (self.only.is_empty() || self.only.iter().any(is_named))
    }
}

pub fn contains(text: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(text, part).is_some()
}

#[cfg(test)]
mod tests {
    use super::super::draft::tests::file_of;
    use super::*;

    fn opted_out(text: &str) -> bool {
        file_of(text.as_bytes()).is_opted_out(text.find("CALL").unwrap()..text.rfind(')').unwrap())
    }

    #[test]
    fn comments_opt_out_the_call_that_they_stand_by() {
        assert!(opted_out("CALL(a,\n  b); // mpiweave: skip\n"));
        assert!(opted_out("/* mpiweave: skip, since\n * it is timed. */\nif (a) CALL();"));
        assert!(opted_out("// mpiweave: on\n// mpiweave: off\na;\n\nCALL();\n// mpiweave: on"));
        assert!(opted_out("// mpiweave: skip\n/* It is\n\n   timed. */\nCALL();"));
        assert!(!opted_out("// mpiweave: skip\n\nCALL();"));
        assert!(!opted_out("CALL(\"// mpiweave: skip\");"));
        assert!(!opted_out("a; /* mpiweave: skip */\nCALL();"));
        assert!(!opted_out("/* mpiweave: skip */ a;\nCALL();"));
        assert!(!opted_out("// mpiweave: off\na;\n// mpiweave: on\nCALL();\n// mpiweave: skip"));
        assert!(!opted_out("CALL(\"mpiweave: skip\");"));
    }

    #[test]
    fn patterns_pick_by_file_line_or_function() {
        let file = file_of(b"a;\nCALL(\n);\nb;\n");
        let site = WrittenSite { file: &file, bytes: 3..10, function: Some("exchange") };
        let picks = |text: &str| text.parse::<Pattern>().unwrap().matches(&site);
        assert!(["main.c", "main.c:2", "main.c:3", "main.c:1-2", "exchange"].map(picks).iter().all(|&picked| picked));
        assert!(["ain.c", "main.c:1", "main.c:4-9", "main", "other.c:2"].map(picks).iter().all(|&picked| !picked));
        assert!(["main.c:", "main.c:0", "main.c:5-2", ":3"].iter().all(|text| text.parse::<Pattern>().is_err()));
    }
}
