//! The configurable macros of a unit: what else each may stand for, and what holds it to this build's definition.
//!
//! A macro is configurable if a flag defines it, if the user's text tests it, or if that text defines it under a
//! condition. `assert` is one too. One that a flag can define is *open*: no list of its definitions is complete.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashSet;

use super::survey::WrittenDefine;
use super::switches::{ConfigurationSwitch, ConfigurationSwitches, History};
use super::truth;
use crate::front::lex::literal::{self, NumberLiteral};
use crate::front::lex::{MacroOrigin, RebuiltWord};
use crate::front::locate::expand::MacroExpander;
use crate::front::preprocess::Unit;
use crate::source::{MacroDefinition, TokenKind, condition, words};

const ASSERTIONS: [&[u8]; 2] = [b"assert(e) ((void)0)", b"assert(e) ((e) ? (void)0 : __builtin_abort())"];
/// The attributes that change what a program does.
const MEANINGFUL: [&str; 9] =
    ["aligned", "cleanup", "packed", "vector_size", "mode", "constructor", "destructor", "alias", "weak"];

/// What all known definitions of a macro are. A flag is taken to give one of the same kind, unless that is `Code`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MacroShape {
    /// Nothing, or only what bears on speed and warnings, such as `inline`.
    Decoration,
    Integer,
    Real,
    /// An integer in one build and a floating-point number in another.
    Number,
    String,
    Type,
    /// A value that is computed from the macro's arguments alone.
    Formula,
    Code,
}

pub struct Configurable {
    pub shape: MacroShape,
    pub is_open: bool,
    /// Numbered as for a [`crate::front::locate::expand::Redefiner`].
    pub definitions: Vec<u32>,
    /// Some build may leave it undefined.
    pub may_be_absent: bool,
    /// A header that is not at hand may give it, where the text does not.
    pub may_be_foreign: bool,
    /// A flag may make it a floating-point number, though it is an integer here.
    pub may_be_real: bool,
    /// Together they hold it to its definition here.
    pub switches: Vec<ConfigurationSwitch>,
    /// Its one switch tests its value, and so covers the macros in its body.
    pub is_held_by_value: bool,
}

#[derive(Default)]
pub struct Macros<'a> {
    pub by_name: IndexMap<&'a [u8], Configurable>,
    /// The definitions that the preprocessor did not meet.
    others: IndexSet<&'a [u8]>,
}

struct MacroShapeBuilder<'a, 'b> {
    unit: &'a Unit,
    history: &'b History<'a>,
    of_groups: &'b [Vec<ConfigurationSwitch>],
    switches: &'b mut ConfigurationSwitches,
    tested: FxHashSet<String>,
    /// The names that `#if` computes with, and all that must be integers.
    computed: FxHashSet<Vec<u8>>,
    integers: FxHashSet<Vec<u8>>,
    macros: Macros<'a>,
}

impl<'a> Macros<'a> {
    pub fn new(
        unit: &'a Unit,
        history: &History<'a>,
        of_groups: &[Vec<ConfigurationSwitch>],
        switches: &mut ConfigurationSwitches,
    ) -> Macros<'a> {
        let (tokens, survey) = (history.tokens, history.survey);
        let conditions = survey.groups.iter().flat_map(|group| group.conditions.iter().flatten());
        let tested = conditions.flat_map(|it| condition::names(it)).collect();
        let (computed, integers) = super::integers::demanded(survey);
        let mut builder = MacroShapeBuilder {
            unit,
            history,
            of_groups,
            switches,
            tested,
            computed,
            integers,
            macros: Macros::default(),
        };
        let of_flags = tokens.macros.iter().filter(|it| it.origin == MacroOrigin::Flag);
        let names =
            of_flags.map(|it| tokens.macro_name(it).as_bytes()).chain(survey.definitions.iter().map(|it| &*it.name));
        for name in names.collect::<IndexSet<&[u8]>>() {
            if let Some(configurable) = builder.configurable(name) {
                builder.macros.by_name.insert(name, configurable);
            }
        }
        builder.add_assert();
        builder.macros
    }

    /// From the macro's name on.
    pub fn text(&self, history: &History<'a>, number: u32) -> &'a [u8] {
        let tokens = history.tokens;
        match tokens.macros.get(number as usize) {
            Some(directive) => &tokens.text[directive.bytes.clone()],
            None => self.others[number as usize - tokens.macros.len()],
        }
    }
}

impl<'a> MacroShapeBuilder<'a, '_> {
    fn number(&mut self, text: &'a [u8]) -> u32 {
        (self.history.tokens.macros.len() + self.macros.others.insert_full(text).0) as u32
    }

    fn expander(&self) -> MacroExpander<'a> {
        let mut expander = MacroExpander::new(self.history.tokens, self.history.index);
        expander.directives = self.history.tokens.macros.len() as u32;
        expander
    }

    fn add_assert(&mut self) {
        let (history, name) = (self.history, &b"assert"[..]);
        let Some(&first) = history.index.directives(name).first().filter(|_| history.written(name).count() == 0) else {
            return;
        };
        let is_off = history.index.definition(history.tokens, b"NDEBUG", first).is_some();
        let moment = super::survey::MacroMoment { directives: first, definitions: usize::MAX };
        let switch = match history.settled(&["NDEBUG".to_owned()], Some(moment)) {
            Some(from) if from <= history.tokens.macros[first as usize].token => {
                self.switches.tested(format!("{}defined(NDEBUG)", if is_off { "" } else { "!" }), from)
            }
            _ => self.switches.never(),
        };
        let definitions = vec![self.number(ASSERTIONS[usize::from(is_off)])];
        let (shape, switches) = (MacroShape::Code, vec![switch]);
        let assert = Configurable {
            shape,
            is_open: false,
            definitions,
            may_be_absent: false,
            may_be_foreign: false,
            may_be_real: false,
            switches,
            is_held_by_value: false,
        };
        self.macros.by_name.insert(name, assert);
    }

    fn configurable(&mut self, name: &'a [u8]) -> Option<Configurable> {
        let (history, tokens) = (self.history, self.history.tokens);
        let compiled = history.index.directives(name).iter().map(|&it| (it, &tokens.macros[it as usize]));
        let is_of_flag = compiled.clone().any(|(_, it)| it.origin == MacroOrigin::Flag);
        let is_of_system =
            compiled.clone().any(|(_, it)| it.defines && tokens.inclusions[it.inclusion as usize].system);
        // A stand-in for what a system header lacks keeps that header's contract.
        let counts = |it: &&WrittenDefine| is_of_flag || !(is_of_system && it.is_default);
        let written: Vec<&WrittenDefine> = history.written(name).map(|(_, it)| it).filter(counts).collect();
        let groups: IndexSet<usize> = written.iter().flat_map(|it| &it.groups).map(|it| it.0).collect();
        let is_open = is_of_flag || written.iter().any(|it| it.is_default && it.text.is_some());
        let is_tested = !written.is_empty() && self.tested.contains(&words::decode(name));
        if !is_open && !is_tested && groups.is_empty() {
            return None;
        }
        let mut definitions: Vec<u32> = compiled.filter(|(_, it)| it.defines).map(|(number, _)| number).collect();
        let unseen = written.iter().filter(|it| it.number.is_none()).filter_map(|it| it.text.as_deref());
        definitions.extend(unseen.map(|text| self.number(text)).collect::<IndexSet<u32>>());
        let shapes: Vec<MacroShape> = definitions.iter().map(|&it| self.shape(self.macros.text(history, it))).collect();
        let shape = match shapes.into_iter().reduce(MacroShape::or)? {
            MacroShape::Formula if !is_open => MacroShape::Code,
            shape => shape,
        };
        let by_groups =
            (!is_open).then(|| groups.iter().flat_map(|&it| self.of_groups[it].clone()).collect::<Vec<_>>());
        let is_testable =
            |all: &Vec<ConfigurationSwitch>| all.iter().all(|&it| self.switches.test(it, u32::MAX).is_some());
        let (is_computed, may_be_real) = (self.computed.contains(name), is_open && !self.integers.contains(name));
        let wants_value =
            shape == MacroShape::Integer && !may_be_real && (is_tested || !by_groups.as_ref().is_some_and(is_testable));
        let by_value = wants_value.then(|| self.value_switch(name, &definitions, is_computed)).flatten();
        let switches = by_value.map(|it| vec![it]).or(by_groups).unwrap_or_else(|| vec![self.switches.never()]);
        let arms: IndexSet<Option<&(usize, usize)>> = written.iter().map(|it| it.groups.last()).collect();
        let has_all = |&(group, _): &(usize, usize)| {
            (0..history.survey.groups[group].arms).all(|arm| arms.contains(&Some(&(group, arm))))
        };
        let may_be_absent = !is_of_system;
        let may_be_foreign =
            may_be_absent && history.survey.lacks_header && !is_open && !arms.iter().any(|it| it.is_none_or(has_all));
        let may_be_real = may_be_real && shape == MacroShape::Integer;
        Some(Configurable {
            shape,
            is_open,
            definitions,
            may_be_absent,
            may_be_foreign,
            may_be_real,
            switches,
            is_held_by_value: by_value.is_some(),
        })
    }

    /// The test `(NAME) == value`, if `#if` can compute each definition.
    fn value_switch(&mut self, name: &[u8], definitions: &[u32], is_computed: bool) -> Option<ConfigurationSwitch> {
        let (history, name) = (self.history, words::decode(name));
        let is_plain = |&number: &u32| {
            let pieces = self.expander().expand_text(MacroDefinition::parse(self.macros.text(history, number)).text);
            pieces.is_some_and(|all| all.iter().all(|it| it.kind != TokenKind::Identifier))
        };
        let from = history.settled(std::slice::from_ref(&name), None).filter(|_| definitions.iter().all(is_plain))?;
        let is_one_macro = history.index.directives(name.as_bytes()).len() == 1
            && history.written(name.as_bytes()).all(|(_, it)| it.text.is_some());
        // In `#if`, the name of a variable or an enumerator is zero too.
        let value = truth::value(&name, &mut self.expander()).filter(|&it| is_one_macro && (it != 0 || is_computed))?;
        let is_used_before =
            history.index.directives(name.as_bytes()).iter().any(|&it| history.tokens.macros[it as usize].token < from);
        (!is_used_before).then(|| self.switches.tested(format!("({name}) == {value}"), from))
    }

    fn shape(&self, text: &[u8]) -> MacroShape {
        let (tokens, parsed) = (self.history.tokens, MacroDefinition::parse(text));
        let mut expander = self.expander();
        let Some(pieces) = expander.expand_text(parsed.text).filter(|_| !expander.has_met_pragma) else {
            return MacroShape::Code;
        };
        let word = |kind: TokenKind, text: Option<&[u8]>| tokens.new_word(kind, text.unwrap_or(b"0"));
        let all: Vec<RebuiltWord> = pieces.iter().map(|it| word(it.kind, it.text.as_deref())).collect();
        let words: Vec<&RebuiltWord> = undecorated(self.unit, &all);
        let outline = &self.unit.outline;
        let symbol = |word: &RebuiltWord| tokens.find(str::from_utf8(tokens.text_of(word)).ok()?);
        let is_type = |at: usize| match words[at].kind {
            TokenKind::Identifier
                if at > 0 && matches!(words[at - 1].kind, TokenKind::Struct | TokenKind::Union | TokenKind::Enum) =>
            {
                true
            }
            TokenKind::Identifier => symbol(words[at]).is_some_and(|it| outline.is_typedef(it)),
            kind => kind.starts_declaration(),
        };
        let is_operand = |at: usize| match words[at].kind {
            TokenKind::Identifier if let Some(parameters) = &parsed.parameters => {
                parameters.contains(&tokens.text_of(words[at]))
            }
            TokenKind::Identifier => symbol(words[at]).is_some_and(|it| outline.is_enumerator(it)),
            kind => matches!(kind, TokenKind::Number | TokenKind::Character | TokenKind::Sizeof),
        };
        let follows = |at: usize, kind: TokenKind| words.get(at + 1).is_some_and(|it| it.kind == kind);
        let is_arithmetic = |at: usize| match words[at].kind {
            // A pointer leads somewhere, which no unknown number does.
            TokenKind::Star => {
                !follows(at, TokenKind::CloseParen) && at > 0 && words[at - 1].kind != TokenKind::OpenParen
            }
            TokenKind::Identifier if follows(at, TokenKind::OpenParen) => false,
            kind => is_type(at) || is_operand(at) || kind.is_pure_operator(),
        };
        let is_value = (0..words.len()).all(is_arithmetic) && (0..words.len()).any(is_operand);
        let is_real = |word: &&RebuiltWord| match word.kind {
            TokenKind::Number => !matches!(literal::number(tokens.text_of(word)), Some(NumberLiteral::Integer { .. })),
            kind => matches!(kind, TokenKind::Float | TokenKind::Double),
        };
        let has = |kinds: &[TokenKind]| words.iter().any(|it| kinds.contains(&it.kind));
        let is_formula = is_value && has(&[TokenKind::Identifier]) && !has(&[TokenKind::Void]);
        match &parsed.parameters {
            // Only on a variable does it bear on meaning.
            None if matches!(words[..], [RebuiltWord { kind: TokenKind::Static, .. }])
                && all.iter().any(|it| it.kind == TokenKind::Inline) =>
            {
                MacroShape::Decoration
            }
            _ if has(&[TokenKind::Static, TokenKind::ThreadLocal]) => MacroShape::Code,
            Some(_) if words.is_empty() && !all.is_empty() => MacroShape::Decoration,
            Some(_) if is_formula && words::outer_tokens(parsed.text, 0..parsed.text.len()).count() == 0 => {
                MacroShape::Formula
            }
            Some(_) => MacroShape::Code,
            None if words.is_empty() => MacroShape::Decoration,
            None if words.iter().all(|it| it.kind == TokenKind::String) => MacroShape::String,
            None if is_value && words.iter().any(is_real) => MacroShape::Real,
            None if is_value => MacroShape::Integer,
            None if is_type(0) && (0..words.len()).all(|at| is_type(at) || words[at].kind == TokenKind::Star) => {
                MacroShape::Type
            }
            None => MacroShape::Code,
        }
    }
}

impl MacroShape {
    fn or(self, other: MacroShape) -> MacroShape {
        use MacroShape::*;
        match (self, other) {
            _ if self == other => self,
            (Integer | Real | Number, Integer | Real | Number) => Number,
            (Decoration | Type, Decoration | Type) => Type,
            _ => Code,
        }
    }
}

/// The words without those that bear only on speed, linkage and warnings.
pub fn undecorated<'w>(unit: &Unit, words: &'w [RebuiltWord]) -> Vec<&'w RebuiltWord> {
    let (mut kept, mut rest) = (Vec::with_capacity(words.len()), words);
    while let Some(word) = rest.split_off_first() {
        let text = |word: &RebuiltWord| words::decode(unit.tokens.text_of(word));
        let is_attribute = word.kind == TokenKind::Attribute
            || word.kind == TokenKind::Identifier && unit.tokens.text_of(word) == b"__declspec";
        let group = is_attribute.then(|| super::declaration::group(rest)).flatten();
        match group.filter(|group| group.iter().all(|it| !MEANINGFUL.contains(&text(it).trim_matches('_')))) {
            Some(group) => rest = &rest[group.len()..],
            None if matches!(
                word.kind,
                TokenKind::Inline | TokenKind::Restrict | TokenKind::Extension | TokenKind::Noreturn
            ) => {}
            None if matches!(word.kind, TokenKind::Const | TokenKind::Extern) => {}
            None => kept.push(word),
        }
    }
    kept
}
