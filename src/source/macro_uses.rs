//! The macros by which another build can make another program of the same text, and how that text depends on each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::macros::integer;
use super::{DirectiveKind, FileSection, MacroDefinition, SourceFile, TokenKind, condition, words};

/// What `#if` asks of a macro, beyond whether it is defined.
#[derive(Default)]
pub struct MacroTests {
    /// As in `VERSION >= 3`.
    pub comparisons: BTreeSet<(String, i128)>,
    /// Its value counts in some other way.
    pub is_computed_with: bool,
    /// It decides whether the program has MPI, or what MPI's names mean.
    pub selects_mpi: bool,
}

/// An `#if` with all its arms.
pub struct ConditionalText {
    pub file: Arc<SourceFile>,
    pub bytes: Range<usize>,
    pub names: FxHashSet<String>,
}

#[derive(Default)]
pub struct MacroUses {
    /// The macros that conditions test, or that the value of one depends on.
    pub tested: BTreeMap<String, MacroTests>,
    /// The names in code and in the bodies of macros, in all arms.
    pub used: FxHashSet<String>,
    /// Those that a build can change. An include guard and `#if 0` are not among them.
    pub groups: Vec<ConditionalText>,
    /// The macros that some definition makes a pragma.
    pub pragmas: FxHashSet<String>,
    /// Some `assert` calls or assigns, so `NDEBUG` takes more away than a check.
    pub asserts_act: bool,
    /// A file whose groups could not be told.
    pub unreadable: Option<Arc<SourceFile>>,
}

/// Whether no flag of a C build sets a name, or the preprocessor keeps its definition to itself.
fn is_fixed(name: &str) -> bool {
    ["__has_", "__is_", "MPIWEAVE_"].iter().any(|it| name.starts_with(it)) || ["defined", "__cplusplus"].contains(&name)
}

impl MacroUses {
    pub fn of(files: &[Arc<SourceFile>], selects_mpi: impl Fn(&ConditionalText) -> bool) -> MacroUses {
        let (mut uses, mut conditions) = (MacroUses::default(), Vec::new());
        let mut definitions = FxHashMap::<&[u8], Vec<MacroDefinition>>::default();
        for file in files {
            match file.sections() {
                Some(sections) => uses.read(file, &sections, sections.len() == 1, &mut conditions),
                None => uses.unreadable = Some(file.clone()),
            }
            for definition in file.macro_definitions() {
                uses.define(&definition);
                definitions.entry(definition.name).or_default().push(definition);
            }
        }
        let selecting: Vec<bool> = uses.groups.iter().map(selects_mpi).collect();
        let mut pending: Vec<_> =
            conditions.iter().map(|(text, group)| (condition::tokens(text), selecting[*group])).collect();
        let mut expanded = FxHashSet::default();
        while let Some((condition, selects_mpi)) = pending.pop() {
            for name in uses.test(&condition, selects_mpi) {
                if expanded.insert((name, selects_mpi)) {
                    let own = definitions.get(name.as_bytes()).into_iter().flatten();
                    pending.extend(own.map(|it| (without_parameters(it), selects_mpi)));
                }
            }
        }
        uses
    }

    /// `conditions` gets those of each group, with its index.
    fn read(
        &mut self,
        file: &Arc<SourceFile>,
        sections: &[FileSection],
        is_whole: bool,
        conditions: &mut Vec<(String, usize)>,
    ) {
        for section in sections {
            match section {
                FileSection::Text(tokens) => self.read_code(file, tokens.clone()),
                FileSection::Directive(directive) if directive.kind == DirectiveKind::Define => {}
                FileSection::Directive(directive) => {
                    let (_, rest) = file.parts(directive);
                    self.used.extend(words::names(rest, 0..rest.len()).map(str::to_owned));
                }
                FileSection::Group(arms) => {
                    arms.iter().for_each(|arm| self.read(file, &arm.sections, false, conditions));
                    let own = arms.iter().filter_map(|arm| arm.condition.as_deref());
                    if file.is_guard(arms, is_whole) || own.clone().flat_map(condition::names).all(|it| is_fixed(&it)) {
                        continue;
                    }
                    let bytes = arms[0].bytes.start..arms[arms.len() - 1].bytes.end;
                    let names = words::names(&file.text, bytes.clone()).map(str::to_owned).collect();
                    conditions.extend(
                        own.map(|text| (String::from_utf8_lossy(&words::encode(text)).into_owned(), self.groups.len())),
                    );
                    self.groups.push(ConditionalText { file: file.clone(), bytes, names });
                }
            }
        }
    }

    fn read_code(&mut self, file: &SourceFile, tokens: Range<usize>) {
        for (index, token) in tokens.clone().zip(&file.tokens[tokens]).filter(|it| it.1.kind == TokenKind::Identifier) {
            let name = String::from_utf8_lossy(file.spelling(token));
            if name == "assert" {
                let rest = &file.tokens[index + 1..];
                let argument = rest.split(|it| it.kind == TokenKind::Semicolon).next().unwrap_or_default();
                let mut before_parentheses = argument.windows(2).filter(|it| it[1].kind == TokenKind::OpenParen);
                self.asserts_act |= argument.iter().any(|it| it.kind.is_assignment())
                    || before_parentheses
                        .any(|it| it[0].kind == TokenKind::Identifier && file.spelling(&it[0]) != b"sizeof");
            }
            if !self.used.contains(&*name) {
                self.used.insert(name.into_owned());
            }
        }
    }

    fn define(&mut self, definition: &MacroDefinition) {
        self.used.extend(definition.names().map(str::to_owned));
        self.asserts_act |= definition.names().any(|it| it == "assert");
        if definition.names().any(|it| it == "_Pragma") {
            self.pragmas.insert(String::from_utf8_lossy(definition.name).into_owned());
        }
    }

    /// Notes what a condition asks, and gives the macros that it expands.
    fn test<'a>(&mut self, condition: &[(TokenKind, &'a str)], selects_mpi: bool) -> Vec<&'a str> {
        let (mut expanded, mut is_in_query) = (Vec::new(), false);
        let word = |index: Option<usize>| index.and_then(|it| condition.get(it)).map_or("", |it| it.1);
        for (index, &(kind, name)) in condition.iter().enumerate() {
            let (before, after) = (|by| word(index.checked_sub(by)), |by| word(Some(index + by)));
            is_in_query = name.starts_with("__has_") || (is_in_query && kind != TokenKind::CloseParen);
            if kind != TokenKind::Identifier || is_in_query || is_fixed(name) {
                continue;
            }
            let tests = self.tested.entry(name.to_owned()).or_default();
            tests.selects_mpi |= selects_mpi;
            if before(1) == "defined" || (before(1), before(2)) == ("(", "defined") {
                continue;
            }
            let is_compared = matches!(before(1), "" | "(" | "&&" | "||")
                && matches!(after(1), "<" | "<=" | ">" | ">=" | "==" | "!=")
                && matches!(after(3), "" | ")" | "&&" | "||");
            match integer(after(2).as_bytes()).filter(|_| is_compared) {
                Some(bound) => _ = tests.comparisons.insert((after(1).to_owned(), bound)),
                None => tests.is_computed_with = true,
            }
            expanded.push(name);
        }
        expanded
    }
}

/// The body, with an empty word for each use of a parameter.
fn without_parameters<'a>(definition: &MacroDefinition<'a>) -> Vec<(TokenKind, &'a str)> {
    let free = |&(kind, word): &(TokenKind, &'a [u8])| match str::from_utf8(word) {
        Ok(text) if definition.parameter(word).is_none() => (kind, text),
        _ => (TokenKind::Stray, ""),
    };
    definition.body.iter().map(free).collect()
}
