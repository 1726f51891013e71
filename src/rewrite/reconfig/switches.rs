//! The macros by which another build can make another program of the same text, and how that text depends on each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::front::Loaded;
use crate::source::{DirectiveKind, Kind, Scanner, Section, SourceFile, words};

/// What `#if` asks of a macro, beyond whether it is defined.
#[derive(Default)]
pub struct Switch {
    /// As in `VERSION >= 3`.
    pub comparisons: BTreeSet<(String, i128)>,
    /// Its value counts in some other way.
    pub is_computed_with: bool,
    /// It decides whether the program has MPI, or what MPI's names mean.
    pub selects_mpi: bool,
}

/// An `#if` with all its arms.
pub struct Group {
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
    pub names: FxHashSet<String>,
}

#[derive(Default)]
pub struct Switches {
    /// The macros that conditions test, or that the value of one depends on.
    pub tested: BTreeMap<String, Switch>,
    /// The names in code and in the bodies of macros, in all arms.
    pub used: FxHashSet<String>,
    /// Those that a build can change. An include guard and `#if 0` are not among them.
    pub groups: Vec<Group>,
    /// The macros that some definition makes a pragma.
    pub pragmas: FxHashSet<String>,
    /// Some `assert` calls or assigns, so `NDEBUG` takes more away than a check.
    pub asserts_act: bool,
    /// A file whose groups could not be told.
    pub unreadable: Option<Arc<SourceFile>>,
    definitions: FxHashMap<String, Vec<Definition>>,
}

#[derive(Clone)]
pub struct Definition {
    pub name: String,
    pub parameters: Option<Vec<Word>>,
    pub body: Vec<Word>,
    /// The body as written.
    pub text: String,
}

pub type Word = (Kind, String);

fn words_of(text: &[u8]) -> Vec<Word> {
    Scanner::new(text).map(|it| (it.kind, String::from_utf8_lossy(&text[it.start..it.end]).into_owned())).collect()
}

/// A decimal constant, of any integer type.
pub fn integer(word: &str) -> Option<i128> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))
}

impl Definition {
    /// `text` runs from the macro's name on.
    pub fn parse(text: &[u8]) -> Option<Definition> {
        let name = Scanner::new(text).next()?;
        let list = text[name.end..].starts_with(b"(").then(|| words::list(text, 0..text.len(), b',')).flatten();
        let body = &text[list.as_ref().map_or(name.end, |list| list.close + 1)..];
        Some(Definition {
            name: String::from_utf8_lossy(&text[name.start..name.end]).into_owned(),
            parameters: list.map(|list| words_of(&text[name.end + 1..list.close])),
            body: words_of(body),
            text: String::from_utf8_lossy(body.trim_ascii()).into_owned(),
        })
    }

    /// The body without the parameters.
    fn free_words(&self) -> Vec<Word> {
        let is_parameter =
            |word: &Word| word.0 == Kind::Identifier && self.parameters.iter().flatten().any(|it| it == word);
        self.body
            .iter()
            .map(|word| if is_parameter(word) { (Kind::Stray, String::new()) } else { word.clone() })
            .collect()
    }

    pub fn names(&self) -> impl Iterator<Item = String> + use<> {
        self.free_words().into_iter().filter(|word| word.0 == Kind::Identifier).map(|word| word.1)
    }
}

/// Whether no flag of a C build sets a name, or the preprocessor keeps its definition to itself.
fn is_fixed(name: &str) -> bool {
    ["__has_", "__is_", "MPIWEAVE_"].iter().any(|it| name.starts_with(it)) || ["defined", "__cplusplus"].contains(&name)
}

impl Switches {
    pub fn of(loaded: &Loaded) -> Switches {
        let (mut switches, mut conditions) = (Switches::default(), Vec::new());
        let paths: IndexSet<_> = loaded.commands().flat_map(|(unit, _)| loaded.files_of(unit)).collect();
        for file in paths.iter().filter_map(|path| loaded.file(path)).filter(|file| !super::is_header(&file.text)) {
            match file.sections() {
                Some(sections) => switches.read(&file, &sections, sections.len() == 1, &mut conditions),
                None => switches.unreadable = Some(file.clone()),
            }
        }
        let mut expanded = FxHashSet::default();
        while let Some((condition, selects_mpi)) = conditions.pop() {
            for name in switches.test(&condition, selects_mpi) {
                let definitions = switches.definitions.get(&name).into_iter().flatten();
                if expanded.insert((name, selects_mpi)) {
                    conditions.extend(definitions.map(|it| (it.free_words(), selects_mpi)));
                }
            }
        }
        switches
    }

    fn read(
        &mut self,
        file: &Arc<SourceFile>,
        sections: &[Section],
        is_whole: bool,
        found: &mut Vec<(Vec<Word>, bool)>,
    ) {
        for section in sections {
            match section {
                Section::Text(tokens) => self.read_code(file, tokens.clone()),
                Section::Directive(directive) => {
                    let (keyword, rest) = file.parts(directive);
                    match Definition::parse(rest).filter(|_| keyword == b"define") {
                        Some(definition) => self.define(definition),
                        None if directive.kind == DirectiveKind::Define => {}
                        None => self.used.extend(words::names(rest, 0..rest.len()).map(str::to_owned)),
                    }
                }
                Section::Group(arms) => {
                    arms.iter().for_each(|arm| self.read(file, &arm.sections, false, found));
                    let conditions = arms.iter().filter_map(|arm| arm.condition.as_ref());
                    let conditions: Vec<Vec<Word>> = conditions.map(|it| words_of(&words::encode(it))).collect();
                    let varies = |word: &Word| word.0 == Kind::Identifier && !is_fixed(&word.1);
                    if file.is_guard(arms, is_whole) || !conditions.iter().flatten().any(varies) {
                        continue;
                    }
                    let bytes = arms[0].bytes.start..arms[arms.len() - 1].bytes.end;
                    let names = words::names(&file.text, bytes.clone()).map(str::to_owned).collect();
                    let group = Group { file: file.clone(), bytes, names };
                    let selects_mpi = group.selects_mpi();
                    found.extend(conditions.into_iter().map(|condition| (condition, selects_mpi)));
                    self.groups.push(group);
                }
            }
        }
    }

    fn read_code(&mut self, file: &SourceFile, tokens: Range<usize>) {
        for (index, token) in tokens.clone().zip(&file.tokens[tokens]).filter(|it| it.1.kind == Kind::Identifier) {
            let name = String::from_utf8_lossy(file.spelling(token));
            if name == "assert" {
                let argument = file.tokens[index + 1..].iter().take_while(|it| it.kind != Kind::Semicolon);
                let argument: Vec<Word> = argument.map(|it| (it.kind, words::decode(file.spelling(it)))).collect();
                self.asserts_act |= acts(&argument);
            }
            if !self.used.contains(&*name) {
                self.used.insert(name.into_owned());
            }
        }
    }

    fn define(&mut self, definition: Definition) {
        self.used.extend(definition.names());
        self.asserts_act |= definition.names().any(|it| it == "assert");
        if definition.names().any(|it| it == "_Pragma") {
            self.pragmas.insert(definition.name.clone());
        }
        self.definitions.entry(definition.name.clone()).or_default().push(definition);
    }

    /// Notes what a condition asks, and gives the macros that it expands.
    fn test(&mut self, condition: &[Word], selects_mpi: bool) -> Vec<String> {
        let (mut expanded, mut is_in_query) = (Vec::new(), false);
        let word = |index: Option<usize>| index.and_then(|it| condition.get(it)).map_or("", |it| it.1.as_str());
        for (index, (kind, name)) in condition.iter().enumerate() {
            let (before, after) = (|by| word(index.checked_sub(by)), |by| word(Some(index + by)));
            is_in_query = name.starts_with("__has_") || (is_in_query && *kind != Kind::CloseParen);
            if *kind != Kind::Identifier || is_in_query || is_fixed(name) {
                continue;
            }
            let switch = self.tested.entry(name.clone()).or_default();
            switch.selects_mpi |= selects_mpi;
            if before(1) == "defined" || (before(1), before(2)) == ("(", "defined") {
                continue;
            }
            let stands_alone =
                matches!(before(1), "" | "(" | "&&" | "||") && matches!(after(3), "" | ")" | "&&" | "||");
            match integer(after(2)).filter(|_| stands_alone && ["<", "<=", ">", ">=", "==", "!="].contains(&after(1))) {
                Some(bound) => _ = switch.comparisons.insert((after(1).to_owned(), bound)),
                None => switch.is_computed_with = true,
            }
            expanded.push(name.clone());
        }
        expanded
    }
}

/// Whether an expression may call or assign.
fn acts(words: &[Word]) -> bool {
    let assigns = |word: &Word| {
        matches!(word.0, Kind::Increment | Kind::Decrement)
            || (word.1.ends_with('=') && !["==", "!=", "<=", ">="].contains(&word.1.as_str()))
    };
    let calls = |pair: &[Word]| pair[0].0 == Kind::Identifier && pair[0].1 != "sizeof" && pair[1].0 == Kind::OpenParen;
    words.iter().any(assigns) || words.windows(2).any(calls)
}

impl Group {
    fn selects_mpi(&self) -> bool {
        let file = &self.file;
        let supplies = file.directives(self.bytes.clone()).iter().any(|directive| {
            let rest = file.parts(directive).1;
            match directive.kind {
                DirectiveKind::Include => memchr::memmem::find(rest, b"mpi.h").is_some(),
                DirectiveKind::Define => {
                    super::configuration::mpi_names().any(|name| rest.starts_with(name.as_bytes()))
                }
                _ => false,
            }
        });
        supplies
            || self
                .names
                .iter()
                .any(|name| name.starts_with("PMPI_") || name == "MPI_Init" || name == "MPI_Init_thread")
    }
}
