//! `flags.txt`: which flags take a value, and what each can do to the meaning of a program.

use std::sync::LazyLock;

/// The sections of `flags.txt`, which describes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagClass {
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

pub struct KnownFlag {
    pub name: &'static str,
    pub class: FlagClass,
    /// More may follow the name in the same word.
    is_prefix: bool,
    /// If nothing does, the next word is its value.
    pub takes_next: bool,
}

/// Longest names first.
static TABLE: LazyLock<Vec<KnownFlag>> = LazyLock::new(|| {
    let lines = include_str!("flags.txt").lines().filter(|line| !line.starts_with('#'));
    let (mut words, mut section, mut table) = (lines.flat_map(str::split_whitespace), "", Vec::new());
    while let Some(word) = words.next() {
        let class = match section {
            _ if word.starts_with('[') => {
                section = word;
                continue;
            }
            "[stage]" => FlagClass::Stage,
            "[silent]" => FlagClass::Silent,
            "[text]" => FlagClass::Text,
            "[target]" => FlagClass::Target,
            "[tuning]" => FlagClass::Tuning,
            "[floating]" => FlagClass::Floating,
            "[types]" => FlagClass::Types,
            "[openmp]" => FlagClass::OpenMp,
            "[openacc]" => FlagClass::OpenAcc,
            "[passing]" => FlagClass::Passing,
            "[wrapper]" => FlagClass::Wrapper,
            "[unknown]" => FlagClass::Unknown,
            "[long]" => FlagClass::Long(words.next().expect("a long flag is followed by its short name")),
            _ => panic!("bad section in flags.txt: {section}"),
        };
        let (is_prefix, takes_next) = (word.ends_with(['*', '@']), word.ends_with(['@', ':']));
        table.push(KnownFlag { name: word.trim_end_matches(['*', '@', ':']), class, is_prefix, takes_next });
    }
    table.sort_by_key(|known| std::cmp::Reverse(known.name.len()));
    table
});

impl KnownFlag {
    fn fits(&self, flag: &str) -> bool {
        let needs_equals = self.takes_next && self.name.starts_with("--");
        let may_follow = |rest: &str| self.is_prefix && (!needs_equals || rest.starts_with('='));
        flag.strip_prefix(self.name).is_some_and(|rest| rest.is_empty() || may_follow(rest))
    }
}

pub fn lookup(flag: &str) -> Option<&'static KnownFlag> {
    let find = |flag: &str| TABLE.iter().find(|known| known.fits(flag));
    match flag.split_at_checked(5) {
        Some((start @ ("-fno-" | "-mno-"), name)) => find(&format!("{}{name}", &start[..2])),
        _ => find(flag),
    }
}

pub fn class_of(flag: &str) -> FlagClass {
    lookup(flag).map_or(FlagClass::Unknown, |known| known.class)
}
