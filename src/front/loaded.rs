//! A loaded program, and the questions that a rewrite asks about its source.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use la_arena::ArenaMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lex::{Inclusion, MacroDirective, MacroOrigin, StandIn, Standard, Symbol, TokenKind, Tokens};
use super::linker::Linker;
use super::locate::{Location, Locator};
use super::lower::{Declared, Lowered, NameMeaning};
use super::preprocess::Unit;
use super::{CompileCommand, Input};
use crate::diagnostic::{Diagnostic, Position};
use crate::ir::{Line, Name, Program, RecordId, Span, VariableId, setting_name};
use crate::source::{DirectiveKind, PreprocessorLine, SourceFile, words};

pub struct Loaded {
    pub program: Program,
    pub warnings: Vec<Diagnostic>,
    /// That of the original, if this is a widened program.
    locator: Arc<Locator>,
    units: Vec<Arc<Unit>>,
    /// The user's units that are part of the program.
    linked: Vec<u32>,
    other_mains: Vec<PathBuf>,
    /// For each unit, the declarations of each name, in order.
    declared: Vec<FxHashMap<Symbol, Vec<Declared>>>,
    record_spans: ArenaMap<RecordId, Span>,
}

/// A `#define` or `#undef` that the preprocessor carried out.
pub struct MacroLine<'a> {
    pub name: &'a str,
    /// From the name on. `None` for `#undef`.
    pub definition: Option<&'a [u8]>,
    pub source: MacroSource,
    pub file: &'a Path,
    pub line: u32,
    /// The token that follows it.
    pub token: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MacroSource {
    Flag,
    /// The compiler, or a system header.
    Platform,
    Project,
}

impl Loaded {
    pub(super) fn new(input: &Input, units: Vec<Arc<Unit>>, lowered: Lowered, linker: Linker) -> Loaded {
        Loaded::with_locator(Arc::new(Locator::new(input, units.clone())), units, lowered, linker)
    }

    /// A program whose units are rebuilt from those of this one, and whose text is this one's.
    pub(super) fn varied(&self, units: Vec<Arc<Unit>>, lowered: Lowered, linker: Linker) -> Loaded {
        Loaded::with_locator(self.locator.clone(), units, lowered, linker)
    }

    fn with_locator(locator: Arc<Locator>, units: Vec<Arc<Unit>>, lowered: Lowered, linker: Linker) -> Loaded {
        let Lowered { program, declared, record_spans, .. } = lowered;
        let by_name = |declared: Vec<Declared>| {
            let mut by_name: FxHashMap<Symbol, Vec<Declared>> = FxHashMap::default();
            declared.into_iter().for_each(|declared| by_name.entry(declared.name).or_default().push(declared));
            by_name
        };
        let is_linked = |&unit: &u32| linker.is_included(unit) && units[unit as usize].command.is_some();
        Loaded {
            program,
            warnings: Vec::new(),
            linked: (0..units.len() as u32).filter(is_linked).collect(),
            locator,
            units,
            other_mains: linker.other_mains,
            declared: declared.into_iter().map(by_name).collect(),
            record_spans,
        }
    }

    fn unit(&self, unit: u32) -> &Unit {
        &self.units[unit as usize]
    }

    pub(super) fn locator(&self) -> &Locator {
        &self.locator
    }

    /// The tokens of the original program in a span of a widened one. If it has none, the next of them.
    pub fn original(&self, span: Span) -> Span {
        let origins = self.units.get(span.unit as usize).map_or(&[][..], |unit| &unit.tokens.origins);
        match (origins.get(span.first as usize), origins.get(span.last as usize)) {
            (Some(&(first, _)), Some(&(last, is_own))) => {
                Span { first, last: first.max(last.saturating_sub(u32::from(!is_own))), ..span }
            }
            _ => span,
        }
    }

    /// Whether the token is one of the original program.
    fn is_original(&self, unit: u32, token: u32) -> bool {
        self.units.get(unit as usize).and_then(|unit| unit.tokens.origins.get(token as usize)).is_none_or(|it| it.1)
    }

    fn tokens_of(&self, span: Span) -> &Tokens {
        &self.unit(span.unit).tokens
    }

    /// `None` if the span starts or ends inside a macro's body, in an argument that its macro uses twice, in a system
    /// header, or in two different files.
    pub fn locate(&self, span: Span) -> Option<Location> {
        let is_written = self.is_original(span.unit, span.first) && self.is_original(span.unit, span.last);
        self.locator
            .locate(self.original(span))
            .filter(|(_, is_exact)| *is_exact && is_written)
            .map(|(location, _)| location)
    }

    /// The least run of bytes whose expansion holds the span: a span in a macro's body gives the whole invocation.
    pub fn locate_enclosing(&self, span: Span) -> Option<Location> {
        let (location, is_exact) = self.locator.locate(self.original(span))?;
        let is_added = !(span.first..=span.last).any(|token| self.is_original(span.unit, token));
        let start = location.invocation.as_ref().unwrap_or(&location.bytes).start;
        Some(match location.invocation {
            _ if is_added => Location { bytes: start..start, invocation: None, ..location },
            Some(bytes) if !is_exact => Location { bytes, invocation: None, ..location },
            _ => location,
        })
    }

    /// Where the span starts in the real file, with its column. Failing that, the line that the preprocessor gave.
    pub fn position(&self, span: Span) -> Position {
        match self.locator.locate(self.original(Span { last: span.first, ..span })) {
            Some((location, _)) => location.file.position(location.bytes.start),
            None => self.program.sources.position(span),
        }
    }

    /// A source file or header of the user's, by the path that positions give.
    pub fn file(&self, path: &Path) -> Option<Arc<SourceFile>> {
        self.locator.file(path)
    }

    /// The runs of `#if` text that overlap `bytes` and hold code that was not compiled.
    pub fn inactive_text(&self, file: &SourceFile, bytes: Range<usize>) -> Vec<Range<usize>> {
        self.locator.inactive(file, bytes, self.linked.iter().copied())
    }

    fn innermost(declarations: &[Declared], before: Span) -> Option<&Declared> {
        declarations.iter().rfind(|declared| declared.tokens.contains(&before.first))
    }

    /// What `name` would mean in code inserted just before the span, macros aside.
    pub fn meaning(&self, name: &str, before: Span) -> Option<NameMeaning> {
        let Unit { tokens, outline, .. } = self.unit(before.unit);
        let name = tokens.find(name)?;
        let declared = self.declared[before.unit as usize].get(&name).and_then(|all| Self::innermost(all, before));
        declared.map(|declared| declared.meaning).or_else(|| {
            let entry = &outline.entries[*outline.declarations.get(&name)?.first()? as usize];
            (entry.system && entry.first < before.first).then_some(NameMeaning::Other)
        })
    }

    /// The last token of the declarator that `name` would refer to just before the span.
    pub fn declarator(&self, name: &str, before: Span) -> Option<u32> {
        let all = self.declared[before.unit as usize].get(&self.tokens_of(before).find(name)?)?;
        Some(Self::innermost(all, before)?.tokens.start() - 1)
    }

    /// Whether `name` means the same just before two spans. Two typedefs differ, whatever their types.
    pub fn means_alike(&self, name: &str, one: Span, other: Span) -> bool {
        let meaning = self.meaning(name, one);
        let is_told_apart = meaning != Some(NameMeaning::Other) || one.unit != other.unit;
        meaning == self.meaning(name, other)
            && (is_told_apart || self.declarator(name, one) == self.declarator(name, other))
    }

    /// The names in a span after preprocessing, but for those of members, and the words of its pragmas. The IR lacks
    /// some of them, such as the operand of a `sizeof`.
    pub fn names_in(&self, span: Span) -> impl Iterator<Item = (Span, &str)> {
        let tokens = self.tokens_of(span);
        (span.first..=span.last).flat_map(move |token| {
            let is_member = token > 0 && matches!(tokens.spelling(token - 1), b"." | b"->");
            let is_name = tokens.kind(token) == TokenKind::Identifier && !is_member;
            let own = is_name.then(|| &**tokens.name(tokens.symbol(token)));
            let pragmas = tokens.pragmas_before(token).iter();
            let words = pragmas.flat_map(|it| words::names(it.text.as_bytes(), 0..it.text.len()));
            words.chain(own).map(move |name| (Span { first: token, last: token, ..span }, name))
        })
    }

    /// Whether a span names the tag of a struct or union that a function defines outside of it.
    pub fn names_local_tag(&self, span: Span) -> bool {
        let (entries, words) = (&self.unit(span.unit).outline.entries, self.tokens(span));
        let is_local = |defined: Span| {
            let earlier = &entries[..entries.partition_point(|entry| entry.first <= defined.first)];
            defined.unit == span.unit
                && !span.holds(defined.first)
                && earlier.last().is_some_and(|it| it.function.is_some())
        };
        words.windows(2).filter(|pair| matches!(pair[0], "struct" | "union")).any(|pair| {
            let has_tag = |record: RecordId| self.program.types.records[record].tag.as_deref() == Some(pair[1]);
            self.record_spans.iter().any(|(record, &defined)| has_tag(record) && is_local(defined))
        })
    }

    /// Whether the user's text declares `name` at file scope anywhere in the unit.
    pub fn is_users_global(&self, name: &str, unit: u32) -> bool {
        let Unit { tokens, outline, .. } = self.unit(unit);
        let entries = tokens.find(name).and_then(|name| outline.declarations.get(&name));
        entries.into_iter().flatten().any(|&entry| !outline.entries[entry as usize].system)
    }

    /// Whether the user's text has `#include <header>` ahead of the span, in every build that compiles the span.
    pub fn always_includes(&self, header: &str, before: Span) -> bool {
        let (inclusions, wanted) = (&self.locator.units[before.unit as usize].tokens.inclusions, format!("<{header}>"));
        let Some(place) = self.locate_enclosing(before) else { return false };
        let has_line = |read: &Inclusion, is_meant: &dyn Fn(&SourceFile, &PreprocessorLine) -> bool| {
            let Some(file) = self.file(&read.path) else { return false };
            let reader = (file.path == place.file.path).then_some(place.bytes.start);
            let mut lines = file.directives(0..reader.unwrap_or(file.text.len())).iter();
            lines.any(|it| {
                it.kind == DirectiveKind::Include && is_meant(&file, it) && file.is_always_read(it.bytes.start, reader)
            })
        };
        let is_always_entered = |read: &Inclusion| {
            let parent = |read: &Inclusion| &inclusions[read.parent as usize];
            let chain = std::iter::successors(Some(read), |it| Some(parent(it)));
            chain
                .take_while(|it| it.depth > 0)
                .all(|it| has_line(parent(it), &|file, line| file.line(line.bytes.end) == it.line))
        };
        let mut earlier = inclusions.iter().filter(|it| !it.system && it.token <= self.original(before).first);
        earlier.any(|read| {
            has_line(read, &|file, line| file.parts(line).1.trim_ascii().starts_with(wanted.as_bytes()))
                && is_always_entered(read)
        })
    }

    /// Whether code inserted just before the span could write the variable's name and mean that variable.
    pub fn is_visible(&self, variable: VariableId, before: Span) -> bool {
        let own = &self.program[variable];
        if own.is_setting() {
            let is_defined = |(name, from): &(Name, u32)| {
                own.name == Some(setting_name(name)) && *from <= self.original(before).first
            };
            return own.span.unit == before.unit && self.tokens_of(before).setting_names.values().any(is_defined);
        }
        self.program[variable].name.as_deref().is_some_and(|name| {
            self.meaning(name, before) == Some(NameMeaning::Variable(variable))
                && !self.locator.is_replaced(name, self.original(before))
        })
    }

    /// The variables for which [`Loaded::is_visible`] holds, innermost first.
    pub fn visible_variables(&self, before: Span) -> Vec<VariableId> {
        let in_scope = self.declared[before.unit as usize].values().filter_map(|all| Self::innermost(all, before));
        let variable = |declared: &Declared| match declared.meaning {
            NameMeaning::Variable(variable) => Some(variable),
            _ => None,
        };
        self.visible_among(in_scope.filter_map(variable).collect(), before)
    }

    /// The same, of these variables only.
    pub fn visible_among(&self, mut variables: Vec<VariableId>, before: Span) -> Vec<VariableId> {
        variables.retain(|&variable| self.is_visible(variable, before));
        variables.sort_by_cached_key(|&variable| {
            let name = self.program[variable].name.as_deref().and_then(|name| self.tokens_of(before).find(name));
            let declared =
                name.and_then(|name| Self::innermost(self.declared[before.unit as usize].get(&name)?, before));
            std::cmp::Reverse(declared.map(|declared| (*declared.tokens.start(), declared.name)))
        });
        variables.dedup();
        variables
    }

    /// Whether code inserted just before the span sees the members of a struct or union, or of this unit's copy of it.
    pub fn is_complete(&self, record: RecordId, before: Span) -> bool {
        let Some(&defined) = self.record_spans.get(record) else { return false };
        let (records, sources) = (&self.program.types.records, &self.program.sources);
        let place = |span: Span| {
            let position = sources.position(span);
            (crate::files::real_path(&position.file), position.line)
        };
        let is_copy = |other: RecordId, span: Span| {
            let [first, second] = [record, other].map(|record| &records[record]);
            (&first.tag, first.bytes, first.fields.len()) == (&second.tag, second.bytes, second.fields.len())
                && place(span) == place(defined)
        };
        let mut earlier =
            self.record_spans.iter().filter(|(_, span)| span.unit == before.unit && span.last < before.first);
        earlier.any(|(other, &span)| other == record || is_copy(other, span))
    }

    /// Whether `name` is a macro anywhere in the span's translation unit.
    pub fn is_macro(&self, name: &str, span: Span) -> bool {
        self.locator.is_macro(span.unit, name) || self.has_unseen_macro(span.unit, name)
    }

    /// Whether the user's text or flags define or remove a macro of this name in the unit.
    pub fn is_users_macro(&self, name: &str, unit: u32) -> bool {
        let tokens = &self.locator.units[unit as usize].tokens;
        let mut directives = self
            .locator
            .macros(unit as usize)
            .directives(name.as_bytes())
            .iter()
            .map(|&it| &tokens.macros[it as usize]);
        let is_users = |it: &MacroDirective| {
            it.origin == MacroOrigin::Flag
                || it.origin == MacroOrigin::File && !tokens.inclusions[it.inclusion as usize].system
        };
        directives.any(is_users) || self.has_unseen_macro(unit, name)
    }

    /// Arms that were not compiled count after [`super::Variations::reveal_macros`].
    fn has_unseen_macro(&self, unit: u32, name: &str) -> bool {
        let unit = &self.locator.units[unit as usize];
        unit.reveals_macros.load(Ordering::Relaxed)
            && unit.tree.get().is_some_and(|tree| tree.macro_names.contains(name.as_bytes()))
    }

    /// The tokens of a unit that hold the number of their line in this file, each with the offset at which its use ends.
    pub fn line_numbers(&self, unit: u32, file: &Path) -> Vec<(u32, usize)> {
        let (tokens, compiled) = (&self.unit(unit).tokens, self.locator.line_numbers(unit as usize, file));
        if tokens.origins.is_empty() {
            return compiled;
        }
        let compiled: FxHashMap<u32, usize> = compiled.into_iter().collect();
        let offset = |(token, &(origin, is_own)): (u32, &(u32, bool))| match tokens.mark(token).value {
            Some(StandIn::Line) => {
                let next =
                    self.locator.locate(Span { unit, first: origin, last: origin }).map(|(location, _)| location);
                Some((token, next.filter(|it| *it.file.path == *file).map_or(usize::MAX, |it| it.bytes.end)))
            }
            _ => Some((token, *compiled.get(&origin).filter(|_| is_own)?)),
        };
        (0..).zip(&tokens.origins).filter_map(offset).collect()
    }

    /// A token of the unit that no directive after the line of this offset precedes. 0 if none is known.
    pub fn token_by(&self, unit: u32, file: &SourceFile, offset: usize) -> u32 {
        let (tokens, line) = (&self.unit(unit).tokens, file.line(offset));
        let is_there = |it: &&Line| it.file == file.path && it.number >= line && file.renumberings.is_empty();
        tokens.lines.iter().find(is_there).map_or(0, |it| it.first_token.saturating_sub(u32::from(it.number > line)))
    }

    /// Those of a unit, in order.
    pub fn macro_lines(&self, unit: u32) -> impl Iterator<Item = MacroLine<'_>> {
        let tokens = &self.unit(unit).tokens;
        tokens.macros.iter().filter_map(|directive| {
            let text = &tokens.text[directive.bytes.clone()];
            let name = str::from_utf8(text.split(|byte| matches!(byte, b' ' | b'(' | b'\r')).next()?).ok()?;
            let source = match directive.file.to_str().unwrap_or_default() {
                "<command-line>" | "<command line>" => MacroSource::Flag,
                file if file.starts_with('<') || tokens.inclusions[directive.inclusion as usize].system => {
                    MacroSource::Platform
                }
                _ => MacroSource::Project,
            };
            let (definition, file) = (directive.defines.then_some(text), &*directive.file);
            Some(MacroLine { name, definition, source, file, line: directive.line, token: directive.token })
        })
    }

    /// Whether `name` occurs nowhere in the span's translation unit: as no identifier, as no macro, and in none of
    /// the directives or inactive text of the span's file.
    pub fn is_fresh(&self, name: &str, span: Span) -> bool {
        let tokens = self.tokens_of(span);
        let read = &tokens.inclusions[tokens.line_inclusions[tokens.line_index(span.first)] as usize];
        tokens.find(name).is_none()
            && !self.is_macro(name, span)
            && !self.file(&read.path).is_some_and(|file| file.mentions(name))
    }

    /// The C standard under which the span's translation unit is compiled.
    pub fn standard(&self, span: Span) -> Standard {
        self.tokens_of(span).dialect.standard
    }

    /// Whether the standard, a flag or a pragma of the span's unit wants a block's declarations ahead of its statements.
    pub fn declares_first(&self, span: Span) -> bool {
        let is_named = |text: &String| {
            !text.starts_with("-Wno-")
                && ["declaration-after-statement", "c90-c99-compat"].iter().any(|it| text.contains(it))
        };
        let flags = self.command(span).into_iter().flat_map(|command| &command.flags);
        let pragmas = self.tokens_of(span).pragmas.iter().filter(|pragma| !pragma.system).map(|pragma| &pragma.text);
        self.standard(span) == Standard::C89 || flags.chain(pragmas).any(is_named)
    }

    /// How the span's translation unit is compiled. `None` for the library.
    pub fn command(&self, span: Span) -> Option<&CompileCommand> {
        self.unit(span.unit).command.as_ref()
    }

    /// The units that the program is linked from, by their [`Span::unit`].
    pub fn commands(&self) -> impl Iterator<Item = (u32, &CompileCommand)> {
        self.linked.iter().filter_map(|&unit| Some((unit, self.unit(unit).command.as_ref()?)))
    }

    /// The files outside system headers that a unit read, itself first.
    pub fn files_of(&self, unit: u32) -> Vec<Arc<Path>> {
        let mut seen = FxHashSet::default();
        let read = self.unit(unit).tokens.inclusions.iter().filter(|read| !read.system && seen.insert(&read.path));
        read.map(|read| read.path.clone()).collect()
    }

    /// The files outside system headers that the program's units read, each once.
    pub fn files(&self) -> impl Iterator<Item = Arc<SourceFile>> {
        let paths: indexmap::IndexSet<_> = self.linked.iter().flat_map(|&unit| self.files_of(unit)).collect();
        paths.into_iter().filter_map(|path| self.file(&path))
    }

    /// The files that define the `main` of another program.
    pub fn other_mains(&self) -> Vec<PathBuf> {
        self.other_mains.clone()
    }

    /// The span's tokens after preprocessing.
    pub fn tokens(&self, span: Span) -> Vec<&str> {
        let tokens = self.tokens_of(span);
        (span.first..=span.last).map(|token| str::from_utf8(tokens.spelling(token)).unwrap_or("\"\"")).collect()
    }

    /// The preprocessor's output, with its line markers and `#define` lines.
    pub fn preprocessed(&self, unit: u32) -> &[u8] {
        &self.unit(unit).tokens.text
    }

    /// Where a span lies in [`Loaded::preprocessed`]. A pragma's span is the token that follows it.
    pub fn preprocessed_bytes(&self, span: Span) -> Range<usize> {
        let tokens = self.tokens_of(span);
        tokens.bytes(span.first).start..tokens.bytes(span.last).end
    }
}
