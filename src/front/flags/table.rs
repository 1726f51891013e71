//! `flags.txt`: which flags take a value, and what each can do to the meaning of a program.

use std::sync::LazyLock;

/// The sections of `flags.txt`, which describes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Stage,
    Silent,
    Text,
    Target,
    Tuning,
    Floating,
    Types,
    OpenMp,
    OpenAcc,
    Passing,
    Wrapper,
    Unknown,
    /// Another name of this flag.
    Long(&'static str),
}

pub struct Known {
    pub name: &'static str,
    pub class: Class,
    /// More may follow the name in the same word.
    is_prefix: bool,
    /// If nothing does, the next word is its value.
    pub takes_next: bool,
}

/// Longest names first.
static TABLE: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let lines = include_str!("flags.txt").lines().filter(|line| !line.starts_with('#'));
    let (mut words, mut section, mut table) = (lines.flat_map(str::split_whitespace), "", Vec::new());
    while let Some(word) = words.next() {
        let class = match section {
            _ if word.starts_with('[') => {
                section = word;
                continue;
            }
            "[stage]" => Class::Stage,
            "[silent]" => Class::Silent,
            "[text]" => Class::Text,
            "[target]" => Class::Target,
            "[tuning]" => Class::Tuning,
            "[floating]" => Class::Floating,
            "[types]" => Class::Types,
            "[openmp]" => Class::OpenMp,
            "[openacc]" => Class::OpenAcc,
            "[passing]" => Class::Passing,
            "[wrapper]" => Class::Wrapper,
            "[unknown]" => Class::Unknown,
            "[long]" => Class::Long(words.next().expect("a long flag is followed by its short name")),
            _ => panic!("bad section in flags.txt: {section}"),
        };
        let (is_prefix, takes_next) = (word.ends_with(['*', '@']), word.ends_with(['@', ':']));
        table.push(Known { name: word.trim_end_matches(['*', '@', ':']), class, is_prefix, takes_next });
    }
    table.sort_by_key(|known| std::cmp::Reverse(known.name.len()));
    table
});

impl Known {
    fn fits(&self, flag: &str) -> bool {
        let needs_equals = self.takes_next && self.name.starts_with("--");
        let may_follow = |rest: &str| self.is_prefix && (!needs_equals || rest.starts_with('='));
        flag.strip_prefix(self.name).is_some_and(|rest| rest.is_empty() || may_follow(rest))
    }
}

pub fn lookup(flag: &str) -> Option<&'static Known> {
    let find = |flag: &str| TABLE.iter().find(|known| known.fits(flag));
    match flag.split_at_checked(5) {
        Some((start @ ("-fno-" | "-mno-"), name)) => find(&format!("{}{name}", &start[..2])),
        _ => find(flag),
    }
}

pub fn class_of(flag: &str) -> Class {
    lookup(flag).map_or(Class::Unknown, |known| known.class)
}
