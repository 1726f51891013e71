//! Keeps blocks harmless in builds with other macros than the one that was read.
//!
//! A block is *common* if it is harmless in any state and every build declares what it names. Any other block rests on
//! facts about the whole program, so it tests that each of the program's switches is as it was.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::HEADER;
use super::block::CircuitBlock;
use super::insertion::BlockSpot;
use crate::front::{MacroLine, MacroSource, NameMeaning};
use crate::ir::{BinaryOp, FunctionId, RegionId, Span, Storage, VariableId};
use crate::rewrite::{Context, Rule};
use crate::source::{
    ConditionalText, DirectiveKind, MacroDefinition, MacroTests, MacroUses, PreprocessorLine, TokenKind, words,
};
use crate::symbolic::{self, Item, Preview, Sort, TermNode};

/// What a build must be like for a block to apply.
#[derive(Clone, Default)]
pub struct BuildTest {
    /// Conditions for `#if`.
    pub compiled: Vec<String>,
    /// Constant conditions in C, for values that `#if` might not be able to read.
    pub active: Vec<String>,
}

pub struct Configuration<'a> {
    context: &'a Context<'a>,
    switches: MacroUses,
    /// By unit and name, in order.
    lines: FxHashMap<u32, FxHashMap<&'a str, Vec<MacroLine<'a>>>>,
    /// By unit, the definitions of its flags that the text mentions.
    flags: FxHashMap<u32, BTreeMap<&'a str, &'a [u8]>>,
}

/// The names of MPI's that the header uses.
fn mpi_names() -> impl Iterator<Item = &'static str> {
    static NAMES: LazyLock<IndexSet<&str>> = LazyLock::new(|| {
        words::names(HEADER.as_bytes(), 0..HEADER.len()).filter(|name| name.starts_with("MPI_")).collect()
    });
    NAMES.iter().copied()
}

/// The variables that code for these items reads, if it cannot fault or loop whatever numbers they hold.
pub fn harmless_reads(context: &Context, preview: &mut Preview, items: &[Item]) -> Option<Vec<VariableId>> {
    let (program, held) = (context.program, preview.holders());
    let terms = preview.terms();
    let is_plain_send = |item: &Item| matches!(item, Item::Send(send) if terms.is_literal(send.communicator));
    let roots = symbolic::terms_of(items, true);
    if !items.iter().all(is_plain_send) || roots.iter().any(|&term| terms.may_fault(term, &[])) {
        return None;
    }
    // That a variable holds the rank or the size, and so lies in some range, is known from all that writes it.
    let is_own = |variable: VariableId| match program[variable].storage {
        Storage::Automatic(function) => {
            program[function].definition().is_some_and(|it| !it.parameters.contains(&variable))
        }
        _ => false,
    };
    let needs_no_range =
        |term| terms.subterms([term], |_| true).iter().filter_map(|it| held.get(it)).all(|&it| is_own(it));
    let mut variables = Vec::new();
    for part in terms.subterms(roots, |_| true) {
        variables.extend(held.get(&part));
        match *terms.node(part) {
            TermNode::Variable(variable) => variables.push(variable),
            TermNode::Binary(BinaryOp::Divide | BinaryOp::Remainder, _, operand) | TermNode::Element(_, operand) => {
                needs_no_range(operand).then_some(())?
            }
            TermNode::Constant(..) => {}
            _ if matches!(terms.sort(part), Sort::Pointer(_)) => return None,
            TermNode::Int(_) | TermNode::Float(_) | TermNode::Query(..) | TermNode::Load(..) | TermNode::Convert(_) => {
            }
            TermNode::Sum(..) | TermNode::Unary(..) | TermNode::Binary(..) | TermNode::Select(..) => {}
            _ => return None,
        }
    }
    Some(variables)
}

impl<'a> Configuration<'a> {
    pub fn new(context: &'a Context<'a>) -> Configuration<'a> {
        let files: Vec<_> = context.loaded.files().filter(|file| !super::is_header(&file.text)).collect();
        let switches = MacroUses::of(&files, selects_mpi);
        let (mut lines, mut flags) = (FxHashMap::<_, FxHashMap<_, Vec<_>>>::default(), FxHashMap::default());
        for (unit, _) in context.loaded.commands() {
            let (lines, flags): (_, &mut BTreeMap<_, _>) =
                (lines.entry(unit).or_default(), flags.entry(unit).or_default());
            for line in context.loaded.macro_lines(unit) {
                let is_mentioned = || switches.used.contains(line.name) || switches.tested.contains_key(line.name);
                if line.source == MacroSource::Flag && is_mentioned() {
                    flags.extend(line.definition.map(|text| (line.name, text)));
                }
                lines.entry(line.name).or_default().push(line);
            }
        }
        Configuration { context, switches, lines, flags }
    }

    /// The rule and the reason, if no block can be shown to be harmless in this program.
    pub fn objection(&self) -> Option<(Rule, String)> {
        let program = self.context.program;
        let is_function = |name: &str| {
            let mut defined = program.definitions().filter(|(function, _)| &*program[*function].name == name);
            defined.any(|(_, definition)| !program.sources.is_system(program[definition.root].span))
        };
        let is_macro = |name: &str| self.all_lines(name).any(|line| line.source != MacroSource::Platform);
        if let Some(name) = mpi_names().find(|name| is_function(name) || is_macro(name)) {
            return Some((Rule::OwnMpi, format!("the program has its own `{name}`, which blocks would use")));
        }
        let file = self.switches.unreadable.as_ref()?;
        Some((Rule::UnreadableIf, format!("the `#if` groups of {} cannot be told", file.path.display())))
    }

    fn all_lines(&self, name: &str) -> impl Iterator<Item = &MacroLine<'a>> {
        self.lines.values().filter_map(move |lines| lines.get(name)).flatten()
    }

    fn line_at(&self, name: &str, span: Span) -> Option<&MacroLine<'a>> {
        let last = self.lines.get(&span.unit)?.get(name)?.iter().rfind(|line| line.token <= span.first);
        last.filter(|line| line.definition.is_some())
    }

    /// A macro that a block before `statements` cannot test, since only the file of a function that they call has a
    /// flag for it.
    pub fn hidden_flag(&self, statements: &[RegionId]) -> Option<&'a str> {
        let (program, loaded) = (self.context.program, self.context.loaded);
        let own = self.flags.get(&program[*statements.first()?].span.unit)?;
        if self.flags.values().all(|flags| flags == own) {
            return None;
        }
        let (mut pending, mut seen) = (statements.to_vec(), FxHashSet::<FunctionId>::default());
        let mut units = IndexSet::new();
        while let Some(region) = pending.pop() {
            units.insert(program[region].span.unit);
            let callees = program.calls_in(region).flat_map(|(call, _)| self.context.flow.callees(call));
            pending
                .extend(callees.filter(|&&it| seen.insert(it)).filter_map(|&it| Some(program[it].definition()?.root)));
        }
        units.into_iter().find_map(|unit| {
            let is_mentioned =
                |name| loaded.files_of(unit).iter().filter_map(|it| loaded.file(it)).any(|it| it.mentions(name));
            let differing = self.flags.get(&unit)?.iter().filter(|(name, text)| own.get(*name) != Some(*text));
            differing.map(|(name, _)| *name).find(|name| is_mentioned(name))
        })
    }

    /// The conditions under which the header is included for these blocks of one file, at this offset.
    pub fn of_include(&self, blocks: &[&CircuitBlock], offset: usize) -> Vec<String> {
        let of_block = |block: &&CircuitBlock| {
            let (span, file) = (self.context.program[block.spot.statement].span, &block.spot.file);
            let comes_later = |line: &MacroLine| *line.file == *file.path && line.line >= file.line(offset);
            let mut guard = BuildTest::default();
            for (name, switch) in self.switches.tested.iter().filter(|it| it.1.selects_mpi) {
                let is_platforms = self.all_lines(name).any(|line| line.source == MacroSource::Platform);
                if !is_platforms && !self.line_at(name, span).is_some_and(comes_later) {
                    self.pin(name, switch, span, &mut guard);
                }
            }
            guard.compiled
        };
        shared(blocks.iter().map(of_block))
    }

    /// `copies` are one block, as each unit that reads its file sees it.
    pub fn guard(&self, copies: &[&CircuitBlock], is_include_guarded: bool) -> BuildTest {
        let guards: Vec<BuildTest> = copies.iter().map(|block| self.guard_of(block)).collect();
        let mut compiled = shared(guards.iter().map(|it| it.compiled.clone()));
        compiled.splice(0..0, is_include_guarded.then(|| "defined(MPIWEAVE_H)".to_owned()));
        BuildTest { compiled, active: shared(guards.into_iter().map(|it| it.active)) }
    }

    fn guard_of(&self, block: &CircuitBlock) -> BuildTest {
        let (span, mut guard) = (self.context.program[block.spot.statement].span, BuildTest::default());
        if self.is_common(block) {
            return guard;
        }
        let MacroUses { tested, used, asserts_act, .. } = &self.switches;
        // A block that was read without the program's checks may fault before one of them ends the program.
        let has_asserts = used.contains("assert") && (*asserts_act || self.line_at("NDEBUG", span).is_some());
        let flagged = self.flags.values().flat_map(|flags| flags.keys().copied());
        let names = tested.keys().map(String::as_str).chain(flagged).chain(has_asserts.then_some("NDEBUG"));
        for name in names.collect::<std::collections::BTreeSet<_>>() {
            self.pin(name, tested.get(name).unwrap_or(&MacroTests::default()), span, &mut guard);
        }
        guard
    }

    /// Adds the conditions that hold while a macro makes of the text what it does now.
    fn pin(&self, name: &str, switch: &MacroTests, span: Span, guard: &mut BuildTest) {
        let Some(line) = self.line_at(name, span) else {
            // The header's own includes may define it, and the preprocessor lists no macro such as `__LINE__`.
            let is_platforms = self.all_lines(name).any(|line| line.source == MacroSource::Platform)
                || (self.context.loaded.is_macro(name, span) && self.all_lines(name).next().is_none());
            guard.compiled.extend((!is_platforms).then(|| format!("!defined({name})")));
            return;
        };
        guard.compiled.push(format!("defined({name})"));
        let Some(definition) = line.definition.map(MacroDefinition::parse) else { return };
        let is_defined = |other: &str| other != name && self.line_at(other, span).is_some();
        match definition.integer() {
            Some(value) if switch.is_computed_with => return guard.compiled.push(format!("{name} == {value}")),
            Some(value) => {
                let outcomes = switch
                    .comparisons
                    .iter()
                    .map(|(op, bound)| format!("{name} {} {bound}", holding(value, op, *bound)));
                guard.compiled.extend(outcomes.collect::<IndexSet<_>>());
            }
            None if line.source == MacroSource::Platform => {}
            None if (switch.is_computed_with || !switch.comparisons.is_empty())
                && definition.is_arithmetic()
                && definition.names().all(is_defined) =>
            {
                return guard.compiled.push(format!("({name}) == ({})", String::from_utf8_lossy(definition.text)));
            }
            None => {}
        }
        let is_read = self.switches.used.contains(name) || (switch.is_computed_with && definition.integer().is_none());
        if is_read && line.source != MacroSource::Platform {
            guard.active.extend(same_text(&definition));
        }
    }

    fn is_common(&self, block: &CircuitBlock) -> bool {
        let (program, spot) = (self.context.program, &block.spot);
        let function = program[self.context.flow.parents().function(spot.statement)].definition();
        let body = function.and_then(|it| self.context.loaded.locate(program[it.root].span));
        let (Some(body), Some(variables)) = (body, &block.code.harmless_reads) else { return false };
        let groups = self.switches.groups.iter();
        let is_here = |path: &std::path::Path| *path == *spot.file.path;
        let others = groups.filter(|it| !is_here(&it.file.path) || !it.bytes.contains(&spot.bytes.start));
        let is_mentioned = |&variable: &VariableId| {
            let is_local = program[variable].internal || matches!(program[variable].storage, Storage::Automatic(_));
            let mut groups = others.clone().filter(|it| is_here(&it.file.path) || !is_local);
            program[variable].name.as_deref().is_none_or(|name| groups.any(|it| it.names.contains(name)))
        };
        let cuts_in =
            |bytes: &std::ops::Range<usize>| [bytes.start, bytes.end].iter().any(|it| body.bytes.contains(it));
        !self.switches.groups.iter().any(|it| is_here(&it.file.path) && cuts_in(&it.bytes))
            && !words::names(&spot.file.text, body.bytes.clone()).any(|name| self.switches.pragmas.contains(name))
            && spot.follows_no_macro()
            && variables.iter().all(|variable| !is_mentioned(variable) && self.is_declared_plainly(*variable, spot))
    }

    /// Whether the spot's file declares it with keywords and numbers, and with no macro or name of a type.
    fn is_declared_plainly(&self, variable: VariableId, spot: &BlockSpot) -> bool {
        let (loaded, span, file) = (self.context.loaded, self.context.program[variable].span, &spot.file);
        let Some(declarator) = loaded.locate(span).filter(|it| it.file.path == file.path) else { return false };
        let tokens = &file.tokens[..file.tokens_in(&declarator.bytes).end];
        let ends = |kind| matches!(kind, TokenKind::Semicolon | TokenKind::OpenBrace | TokenKind::CloseBrace);
        let declaration = tokens.rsplit(|it| ends(it.kind)).next().unwrap_or_default();
        let is_plain = |name: &str| {
            !loaded.is_macro(name, span)
                && matches!(
                    loaded.meaning(name, span),
                    None | Some(NameMeaning::Variable(_) | NameMeaning::Function(_))
                )
        };
        declaration.first().is_some_and(|first| {
            first.kind == TokenKind::Identifier
                && words::names(&file.text, first.bytes.start..declarator.bytes.end).all(is_plain)
        })
    }
}

/// The conditions that all the lists have.
fn shared(lists: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let both = |kept: Vec<String>, other: Vec<String>| kept.into_iter().filter(|it| other.contains(it)).collect();
    lists.reduce(both).unwrap_or_default()
}

/// The comparison or its opposite, whichever is true.
fn holding(value: i128, op: &str, bound: i128) -> &'static str {
    match op {
        "<" | ">=" if value < bound => "<",
        "<" | ">=" => ">=",
        ">" | "<=" if value > bound => ">",
        ">" | "<=" => "<=",
        _ if value == bound => "==",
        _ => "!=",
    }
}

/// A test that the macro still expands as it does. `None` for one whose body means something else outside it.
fn same_text(definition: &MacroDefinition) -> Option<String> {
    let [name, text] = [definition.name, definition.text].map(String::from_utf8_lossy);
    let count = |kind| definition.body.iter().filter(|word| word.0 == kind).count();
    if definition.is_variadic
        || [TokenKind::Hash, TokenKind::HashHash, TokenKind::Ellipsis, TokenKind::Stray]
            .into_iter()
            .any(|kind| count(kind) > 0)
        || count(TokenKind::OpenParen) != count(TokenKind::CloseParen)
        || definition.names().any(|other| other == name || other == "_Pragma" || other == "__COUNTER__")
    {
        return None;
    }
    let list = definition.parameters.as_ref().map(|list| format!("({})", String::from_utf8_lossy(&list.join(&b','))));
    let used = format!("{name}{}", list.unwrap_or_default());
    Some(match definition.body.is_empty() || count(TokenKind::Comma) > 0 {
        true => format!("MPIWEAVE_IS(({used}), ({text}))"),
        false => format!("MPIWEAVE_IS({used}, {text})"),
    })
}

/// Whether an `#if` decides if the program has MPI, or what MPI's names mean.
fn selects_mpi(ConditionalText { file, bytes, names }: &ConditionalText) -> bool {
    let supplies = |directive: &PreprocessorLine| match (directive.kind, file.parts(directive).1) {
        (DirectiveKind::Include, rest) => memchr::memmem::find(rest, b"mpi.h").is_some(),
        (DirectiveKind::Define, rest) => mpi_names().any(|name| rest.starts_with(name.as_bytes())),
        _ => false,
    };
    let starts = |name: &str| crate::mpi::lookup(name).is_some_and(|it| it.kind == crate::mpi::Kind::Init);
    file.directives(bytes.clone()).iter().any(supplies)
        || names.iter().any(|name| name.starts_with("PMPI_") || starts(name))
}
