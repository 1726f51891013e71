//! Writes run-time tests in C, with the variables that hold their symbols at some statement.

use std::cell::RefCell;
use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::state::{SectionState, scalar};
use super::symbols::{ScalarClass, SymbolMeaning, SymbolOperation};
use super::{EventKind, Fact, Poly, Prover, ROOT, Section, SectionEvent, SectionSymbol, SectionTimeline};
use crate::flow::{Actions, Flow, ObjectPart, Objects};
use crate::ir::*;

/// How deep a name may lead into structs, as in `grid->size.rows`.
const FIELD_DEPTH: u32 = 2;
/// So many events are searched for the pointers that they follow.
const EVENTS_AHEAD: usize = 4096;

/// C text whose value is a symbol plus `excess`.
#[derive(Clone)]
struct SymbolHolder {
    text: String,
    ty: TypeId,
    excess: i128,
}

/// Picks the variables that a statement can name, innermost first.
type Visible<'a> = Box<dyn Fn(Vec<VariableId>) -> Vec<VariableId> + 'a>;

/// A symbol's holder is sought when it is asked for, and only among the variables that can lead to it.
pub struct Names<'a> {
    flow: &'a Flow<'a>,
    timeline: &'a SectionTimeline,
    statement: RegionId,
    visible: Visible<'a>,
    ahead: Range<usize>,
    holders: RefCell<FxHashMap<SectionSymbol, Option<SymbolHolder>>>,
}

struct HolderSearch<'a> {
    names: &'a Names<'a>,
    state: &'a SectionState,
    wanted: SectionSymbol,
    found: Option<SymbolHolder>,
}

impl SectionTimeline {
    /// The names that can be read just before a statement of the root frame. A pointer is followed only if `ahead`
    /// follows it whenever the statement runs.
    pub fn names<'a>(
        &'a self,
        flow: &'a Flow<'a>,
        statement: RegionId,
        visible: Visible<'a>,
        ahead: Range<usize>,
    ) -> Names<'a> {
        Names { flow, timeline: self, statement, visible, ahead, holders: RefCell::default() }
    }

    /// The pointer that an address starts from.
    pub fn base(&self, address: &Poly) -> Option<SectionSymbol> {
        self.symbols.base_of(address)
    }
}

impl HolderSearch<'_> {
    /// The variables that may hold a symbol, themselves or at the end of so many pointers.
    fn candidates(&self, symbol: SectionSymbol, pointers: u32) -> Vec<VariableId> {
        let (timeline, info) = (self.names.timeline, self.names.timeline.symbols.info(symbol));
        let mut candidates: Vec<VariableId> = self.state.variables.holders(symbol).collect();
        let stores = self.state.homes_of(&timeline.symbols, symbol);
        let mut homes: Vec<SectionSymbol> = stores.filter_map(|address| timeline.base(address)).collect();
        match &info.meaning {
            SymbolMeaning::Variable(variable) => candidates.push(*variable),
            SymbolMeaning::Operation(SymbolOperation::Content { address, .. }) => homes.extend(timeline.base(address)),
            _ => {}
        }
        homes.sort_unstable();
        homes.dedup();
        for home in homes {
            if let SymbolMeaning::Variable(variable) = timeline.symbols.info(home).meaning {
                candidates.push(variable);
            }
            candidates.extend(pointers.checked_sub(1).into_iter().flat_map(|fewer| self.candidates(home, fewer)));
        }
        candidates
    }

    fn is_followed(&self, pointer: SectionSymbol) -> bool {
        let (timeline, depth) = (self.names.timeline, self.state.facts.len());
        let may_leave = |event: &SectionEvent| match event.kind {
            EventKind::Jump => event.frame == ROOT && !event.is_failing,
            EventKind::Summary(_) => !event.is_failing && event.actions().any(Actions::EXIT),
            _ => false,
        };
        let ahead = timeline.events[self.names.ahead.clone()].iter().take(EVENTS_AHEAD);
        let certain = ahead.take_while(|event| !may_leave(event)).filter(|event| event.facts.len() == depth);
        let mut addresses = certain.flat_map(|event| event.accesses()).filter_map(|it| it.section.address.as_ref());
        addresses.any(|address| timeline.base(address) == Some(pointer))
    }

    fn variable(&mut self, id: VariableId) {
        let Names { flow, timeline, .. } = *self.names;
        let (program, variable) = (flow.program, &flow.program[id]);
        let Some(name) = variable.name.as_ref().filter(|_| !variable.qualifiers.volatile) else { return };
        if flow.paths().may_be_unset(id, CfgNode::Enter(self.names.statement)) {
            return;
        }
        let value = match (self.state.variables.get(id), timeline.addresses.get(&id)) {
            (Some(value), _) => Some(self.note(value.clone(), name, variable.ty)),
            (None, Some(&address)) if !flow.is_private(id) || scalar(program, variable.ty).is_none() => self.in_memory(
                &address.into(),
                &flow.variable_objects(id),
                ObjectPart::Any,
                name,
                variable.ty,
                FIELD_DEPTH,
            ),
            _ => None,
        };
        if let (Some(pointer), &Type::Pointer(target)) =
            (value.as_ref().and_then(Poly::as_symbol), &program.types[variable.ty])
            && matches!(program.types[target], Type::Record(_))
            && self.is_followed(pointer)
            && let Some((objects, _)) = &timeline.symbols.info(pointer).targets
        {
            self.fields(&pointer.into(), objects, &format!("{name}->"), target, FIELD_DEPTH);
        }
    }

    fn note(&mut self, value: Poly, text: &str, ty: TypeId) -> Poly {
        let excess = value.constant_term();
        let is_pointer = matches!(self.names.flow.program.types[ty], Type::Pointer(_) | Type::Array { .. });
        if value.near_symbol() == Some(self.wanted)
            && (excess == 0 || !is_pointer)
            && self.found.as_ref().is_none_or(|known| known.excess != 0 && excess == 0)
        {
            self.found = Some(SymbolHolder { text: text.to_owned(), ty, excess });
        }
        value
    }

    fn in_memory(
        &mut self,
        address: &Poly,
        objects: &Objects,
        part: ObjectPart,
        text: &str,
        ty: TypeId,
        depth: u32,
    ) -> Option<Poly> {
        let program = self.names.flow.program;
        let Some(kind) = scalar(program, ty) else {
            match program.types[ty] {
                Type::Array { .. } => drop(self.note(address.clone(), text, ty)),
                _ => self.fields(address, objects, &format!("{text}."), ty, depth),
            }
            return None;
        };
        let bytes = program.types.size(ty).map(|bytes| Poly::from(i128::from(bytes)));
        let section = Section { address: Some(address.clone()), bytes, objects: objects.clone(), part };
        Some(self.note(self.state.load(&self.names.timeline.symbols, &section, kind), text, ty))
    }

    fn fields(&mut self, address: &Poly, objects: &Objects, prefix: &str, ty: TypeId, depth: u32) {
        let types = &self.names.flow.program.types;
        let (&Type::Record(record), 1..) = (&types[ty], depth) else { return };
        for field in
            types.records[record].fields.iter().filter(|field| field.bits.is_none() && !types.records[record].is_union)
        {
            let (Some(name), false) = (&field.name, matches!(types[field.ty], Type::Array { .. })) else { continue };
            let (address, part) = (address.plus(field.offset.into()), ObjectPart::Field(field.offset as u32));
            self.in_memory(&address, objects, part, &format!("{prefix}{name}"), field.ty, depth - 1);
        }
    }
}

impl Names<'_> {
    fn holder(&self, symbol: SectionSymbol) -> Option<SymbolHolder> {
        let seek = || {
            let state = self.timeline.states.get(&self.statement)?;
            let mut search = HolderSearch { names: self, state, wanted: symbol, found: None };
            (self.visible)(search.candidates(symbol, 1)).into_iter().for_each(|variable| search.variable(variable));
            search.found
        };
        self.holders.borrow_mut().entry(symbol).or_insert_with(seek).clone()
    }

    pub fn has(&self, symbol: SectionSymbol) -> bool {
        self.holder(symbol).is_some()
    }

    /// The tests, joined by `&&`. `None` also if they cannot all hold.
    pub fn condition(&self, tests: &[Fact]) -> Option<String> {
        let is_refuted =
            |at: usize| Prover::new(&self.timeline.symbols, tests[..at].iter().cloned()).refutes(&tests[at]);
        if (1..tests.len()).any(is_refuted) {
            return None;
        }
        // With its top bit set, an `unsigned` may be meant as a large number or as a negative one.
        let sign_test = |symbol: SectionSymbol| {
            let SymbolHolder { text, ty, .. } = self.holder(symbol)?;
            match self.flow.program.types[ty] {
                Type::Int { bytes: 4, signed: false } => Some(format!("(int){text} >= 0")),
                Type::Int { bytes: 8.., .. } if self.timeline.symbols.info(symbol).is_widened => {
                    Some(format!("(int){text} == (long){text}"))
                }
                _ => None,
            }
        };
        let signs = tests.iter().flat_map(|test| test.poly().symbols()).filter_map(sign_test).map(Some);
        let all: IndexSet<String> = signs.chain(tests.iter().map(|test| self.test(test))).collect::<Option<_>>()?;
        Some(Vec::from_iter(all).join(" && "))
    }

    /// Terms are put on the side where they are added, so that nothing is subtracted.
    fn test(&self, test: &Fact) -> Option<String> {
        let program = self.flow.program;
        let holders: FxHashMap<SectionSymbol, SymbolHolder> =
            test.poly().symbols().map(|symbol| Some((symbol, self.holder(symbol)?))).collect::<Option<_>>()?;
        let poly = test.poly().substitute(|symbol| Some(Poly::from(symbol).plus(-holders[&symbol].excess)))?;
        let types: Vec<TypeId> = poly.symbols().map(|symbol| holders[&symbol].ty).collect();
        let is_strict = matches!(test, Fact::NotNegative(_)) && poly.constant_term() < 0;
        let poly = poly.plus(is_strict.into());
        let terms_of = |sign: i128| poly.terms().rev().filter(move |(_, coefficient)| coefficient * sign > 0);
        // A sum or a product of `int`s could overflow.
        let computes = [1, -1].into_iter().any(|sign| terms_of(sign).count() > 1)
            || poly.terms().any(|(monomial, factor)| monomial.len() > usize::from(factor.abs() == 1));
        let cast = |ty: TypeId| match scalar(program, ty) {
            Some(ScalarClass::Unsigned) if !computes && program.types.size(ty) == Some(4) => "(int)",
            Some(ScalarClass::Unsigned) => "(long)",
            Some(ScalarClass::Signed | ScalarClass::Natural) if computes && program.types.size(ty) < Some(8) => {
                "(long)"
            }
            Some(ScalarClass::Pointer) | None if types.iter().any(|&other| other != ty) => "(const void *)",
            _ => "",
        };
        let side = |sign: i128| {
            let terms = terms_of(sign).map(|(monomial, coefficient)| {
                let factors =
                    monomial.iter().map(|symbol| &holders[symbol]).map(|it| format!("{}{}", cast(it.ty), it.text));
                let scale = (coefficient.abs() != 1 || monomial.is_empty()).then(|| coefficient.abs().to_string());
                scale.into_iter().chain(factors).collect::<Vec<_>>().join(" * ")
            });
            Some(terms.collect::<Vec<_>>().join(" + ")).filter(|sum| !sum.is_empty()).unwrap_or_else(|| "0".into())
        };
        let (greater, less) = (side(1), side(-1));
        let is_number = greater.bytes().all(|byte| byte.is_ascii_digit());
        Some(match test {
            Fact::NotNegative(_) if is_number => format!("{less} {} {greater}", if is_strict { "<" } else { "<=" }),
            Fact::NotNegative(_) => format!("{greater} {} {less}", if is_strict { ">" } else { ">=" }),
            Fact::Zero(_) => format!("{less} == {greater}"),
            Fact::NotZero(_) => format!("{less} != {greater}"),
        })
    }
}
