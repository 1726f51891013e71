//! Writes run-time tests in C, with the variables that hold their symbols at some statement.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::state::{State, scalar};
use super::symbols::Scalar;
use super::{Event, EventKind, Fact, Poly, ROOT, Section, Symbol, Timeline};
use crate::flow::{Actions, Flow, Objects, Part};
use crate::ir::*;

/// How deep a name may lead into structs, as in `grid->size.rows`.
const FIELD_DEPTH: u32 = 2;
/// So many events are searched for the pointers that they follow.
const EVENTS_AHEAD: usize = 4096;

/// C text whose value is a symbol plus `excess`.
struct Holder {
    text: String,
    ty: TypeId,
    excess: i128,
}

pub struct Names<'a> {
    program: &'a Program,
    holders: FxHashMap<Symbol, Holder>,
}

struct Search<'a> {
    timeline: &'a Timeline,
    state: &'a State,
    names: Names<'a>,
}

impl Timeline {
    /// The names that can be read just before a statement of the root frame. A pointer is followed only if `ahead`
    /// follows it whenever the statement runs.
    pub fn names<'a>(
        &'a self,
        flow: &Flow<'a>,
        statement: RegionId,
        visible: &[VariableId],
        ahead: Range<usize>,
    ) -> Names<'a> {
        let program = flow.program;
        let names = Names { program, holders: FxHashMap::default() };
        let Some(state) = self.states.get(&statement) else { return names };
        let depth = state.facts.iter().count();
        let may_leave = |event: &Event| match event.kind {
            EventKind::Jump => event.frame == ROOT && !event.is_failing,
            EventKind::Summary(_) => !event.is_failing && event.actions().any(Actions::EXIT),
            _ => false,
        };
        let certain = self.events[ahead]
            .iter()
            .take(EVENTS_AHEAD)
            .take_while(|event| !may_leave(event))
            .filter(|event| event.facts.iter().count() == depth)
            .flat_map(|event| event.accesses());
        let followed: Vec<Symbol> = certain
            .filter_map(|access| Some(self.symbols.split_address(access.section.address.as_ref()?)?.0))
            .collect();
        let mut search = Search { timeline: self, state, names };
        for &id in visible.iter().filter(|&&id| !program[id].qualifiers.volatile) {
            let (variable, Some(name)) = (&program[id], &program[id].name) else { continue };
            let value = match (state.variables.get(&id), self.addresses.get(&id)) {
                (Some(value), _) => Some(search.note(value.clone(), name, variable.ty)),
                (None, Some(&address)) if !flow.is_private(id) || scalar(program, variable.ty).is_none() => search
                    .in_memory(&address.into(), &flow.variable_objects(id), Part::Any, name, variable.ty, FIELD_DEPTH),
                _ => None,
            };
            let pointer = value.as_ref().and_then(Poly::as_symbol).filter(|pointer| followed.contains(pointer));
            if let (Some(pointer), Type::Pointer(target)) = (pointer, &program.types[variable.ty])
                && let Some((objects, _)) = &self.symbols.info(pointer).targets
            {
                search.fields(&pointer.into(), objects, &format!("{name}->"), *target, FIELD_DEPTH);
            }
        }
        debug_assert!(self.can_run(ROOT, statement));
        search.names
    }
}

impl Search<'_> {
    fn note(&mut self, value: Poly, text: &str, ty: TypeId) -> Poly {
        let excess = value.constant_term();
        let is_pointer = matches!(self.names.program.types[ty], Type::Pointer(_) | Type::Array { .. });
        if let Some(symbol) = value.plus(-excess).as_symbol().filter(|_| excess == 0 || !is_pointer)
            && self.names.holders.get(&symbol).is_none_or(|known| known.excess != 0 && excess == 0)
        {
            self.names.holders.insert(symbol, Holder { text: text.to_owned(), ty, excess });
        }
        value
    }

    fn in_memory(
        &mut self,
        address: &Poly,
        objects: &Objects,
        part: Part,
        text: &str,
        ty: TypeId,
        depth: u32,
    ) -> Option<Poly> {
        let program = self.names.program;
        let Some(kind) = scalar(program, ty) else {
            match program.types[ty] {
                Type::Array { .. } => drop(self.note(address.clone(), text, ty)),
                _ => self.fields(address, objects, &format!("{text}."), ty, depth),
            }
            return None;
        };
        let bytes = program.types.size(ty).map(|bytes| Poly::from(i128::from(bytes)));
        let section = Section { address: Some(address.clone()), bytes, objects: objects.clone(), part };
        Some(self.note(self.state.load(&self.timeline.symbols, &section, kind), text, ty))
    }

    fn fields(&mut self, address: &Poly, objects: &Objects, prefix: &str, ty: TypeId, depth: u32) {
        let types = &self.names.program.types;
        let (&Type::Record(record), 1..) = (&types[ty], depth) else { return };
        for field in
            types.records[record].fields.iter().filter(|field| field.bits.is_none() && !types.records[record].is_union)
        {
            let (Some(name), false) = (&field.name, matches!(types[field.ty], Type::Array { .. })) else { continue };
            let (address, part) = (address.plus(field.offset.into()), Part::Field(field.offset as u32));
            self.in_memory(&address, objects, part, &format!("{prefix}{name}"), field.ty, depth - 1);
        }
    }
}

impl Names<'_> {
    pub fn has(&self, symbol: Symbol) -> bool {
        self.holders.contains_key(&symbol)
    }

    /// The tests, joined by `&&`.
    pub fn condition(&self, tests: &[Fact]) -> Option<String> {
        Some(tests.iter().map(|test| self.test(test)).collect::<Option<Vec<_>>>()?.join(" && "))
    }

    /// Terms are put on the side where they are added, so that nothing is subtracted.
    fn test(&self, test: &Fact) -> Option<String> {
        let poly =
            test.poly().substitute(|symbol| Some(Poly::from(symbol).plus(-self.holders.get(&symbol)?.excess)))?;
        let types: Vec<TypeId> = poly.symbols().map(|symbol| self.holders[&symbol].ty).collect();
        let cast = |ty: TypeId| match scalar(self.program, ty) {
            Some(Scalar::Unsigned) if types.iter().any(|&other| other != ty) || poly.constant_term() >= 0 => "(long)",
            Some(Scalar::Signed) if poly.degree() > 1 && self.program.types.size(ty) < Some(8) => "(long)",
            Some(Scalar::Pointer) | None if types.iter().any(|&other| other != ty) => "(const void *)",
            _ => "",
        };
        let is_strict = matches!(test, Fact::NotNegative(_)) && poly.constant_term() < 0;
        let poly = poly.plus(is_strict.into());
        let side = |sign: i128| {
            let terms = poly.terms().iter().rev().filter(|(_, coefficient)| coefficient * sign > 0).map(
                |(monomial, coefficient)| {
                    let factors = monomial
                        .iter()
                        .map(|symbol| &self.holders[symbol])
                        .map(|it| format!("{}{}", cast(it.ty), it.text));
                    let scale = (coefficient.abs() != 1 || monomial.is_empty()).then(|| coefficient.abs().to_string());
                    scale.into_iter().chain(factors).collect::<Vec<_>>().join(" * ")
                },
            );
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
