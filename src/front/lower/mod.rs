//! Syntax to IR: resolves names and types, orders side effects, and links the units into one program.
//!
//! The user's declarations are lowered in order. Those of system headers and of the library are lowered when a name
//! of theirs is first needed, and their function bodies last of all. A declaration that fails leaves its names
//! broken, and a function that fails is opaque; the caller learns of both and decides whether that is an error.

mod access;
mod assign;
mod atomic;
mod builtin;
mod call;
mod constant;
mod ctype;
mod declare;
mod emit;
mod expression;
mod function;
mod initializer;
mod jump;
mod link;
mod operator;
mod order;
mod place;
mod record;
mod scope;
mod signatures;
mod statement;
mod types;
mod unsettled;

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use la_arena::ArenaMap;
use rustc_hash::{FxHashMap, FxHashSet};

pub use scope::{Declared, NameMeaning};

use super::lex::{Symbol, TokenKind, Tokens};
use super::linker::Linker;
use super::preprocess::Unit;
use super::syntax::ast::External;
use super::syntax::{self, Bodies, NotUnderstood, Understood};
use crate::ir::{self, Body, FunctionId, Program, RecordId, Span, TypeId, VariableId};
use ctype::CType;
use scope::{Binding, BlockScope, FileScope};

pub struct Lowered {
    pub program: Program,
    /// For each unit, its ordinary identifiers with their scopes.
    pub declared: Vec<Vec<Declared>>,
    /// Where each struct and union is defined.
    pub record_spans: ArenaMap<RecordId, Span>,
    pub problems: Vec<UnloweredDeclaration>,
    /// The functions of a widened program that mention a type that other configurations may change.
    pub retyped: Vec<Span>,
}

/// A declaration of the user's that was not understood.
pub struct UnloweredDeclaration {
    pub unit: u32,
    pub failure: NotUnderstood,
    /// The function that is opaque because of it.
    pub function: Option<FunctionId>,
}

/// Lowers the units that the linker starts with, and those that they draw in.
pub fn lower(units: &[Arc<Unit>], linker: &mut Linker) -> Lowered {
    let mut lowerer = Lowerer::new(units, linker);
    loop {
        if let Some(unit) = lowerer.linker.next_unit() {
            lowerer.user_declarations(unit);
        } else if let Some((unit, entry)) = lowerer.wanted.pop() {
            lowerer.entry(unit, entry, Bodies::Read);
        } else {
            return lowerer.finish();
        }
    }
}

/// The values of enumerators at the end of a unit, all of which is a system header.
pub fn enumerators(unit: &Arc<Unit>, linker: &mut Linker, names: &[Symbol]) -> Vec<Option<i128>> {
    let mut lowerer = Lowerer::new(std::slice::from_ref(unit), linker);
    lowerer.frame.entry = unit.outline.entries.len() as u32;
    let value = |&name: &Symbol| match lowerer.lookup(name)? {
        Binding::Enumerator(value, _) => Some(value),
        _ => None,
    };
    names.iter().map(value).collect()
}

struct Lowerer<'a> {
    program: Program,
    units: &'a [Arc<Unit>],
    files: Vec<FileScope>,
    linker: &'a mut Linker,
    functions: FxHashMap<link::LinkageKey, FunctionId>,
    variables: FxHashMap<link::LinkageKey, VariableId>,
    /// Those that may have no address.
    weak_variables: FxHashSet<VariableId>,
    /// Definitions in system headers and the library that the program refers to, by unit and entry.
    wanted: Vec<(u32, u32)>,
    /// The types of a complete record's fields.
    member_types: ArenaMap<RecordId, Rc<[CType]>>,
    record_spans: ArenaMap<RecordId, Span>,
    literals: FxHashMap<(TypeId, Vec<u8>), VariableId>,

    /// The functions that run before and after `main`, each with its priority.
    constructors: IndexMap<FunctionId, i128>,
    destructors: IndexMap<FunctionId, i128>,
    order: order::EvaluationOrder,
    problems: Vec<UnloweredDeclaration>,
    retyped: Vec<Span>,
    frame: DeclarationState,
}

/// The state of lowering one external declaration, which another may interrupt.
#[derive(Default)]
struct DeclarationState {
    unit: u32,
    entry: u32,
    /// Block and prototype scopes, innermost last.
    scopes: Vec<BlockScope>,
    function: Option<function::FunctionState>,
    /// What has been emitted since the innermost capture began.
    steps: Vec<emit::PendingStep>,
    /// Counts the emitted calls that may write the program's memory.
    clobbers: usize,
    mode: LoweringMode,
}

#[derive(Clone, Copy, Default)]
struct LoweringMode {
    /// Only the type matters, as under `sizeof`: nothing that is emitted is kept.
    unevaluated: bool,
    /// A constant is expected, so all that can be folded is.
    constant: bool,
    /// An integer constant is expected, for which nothing can stand in.
    integer: bool,
    /// In the parameters of a function type, where array lengths are not computed.
    prototype: bool,
}

impl<'a> Lowerer<'a> {
    fn new(units: &'a [Arc<Unit>], linker: &'a mut Linker) -> Lowerer<'a> {
        Lowerer {
            program: Program::default(),
            units,
            files: units.iter().map(|unit| FileScope::new(unit.outline.entries.len())).collect(),
            linker,
            functions: FxHashMap::default(),
            variables: FxHashMap::default(),
            weak_variables: FxHashSet::default(),
            wanted: Vec::new(),
            member_types: ArenaMap::default(),
            record_spans: ArenaMap::default(),
            literals: FxHashMap::default(),
            constructors: IndexMap::new(),
            destructors: IndexMap::new(),
            order: order::EvaluationOrder::default(),
            problems: Vec::new(),
            retyped: Vec::new(),
            frame: DeclarationState::default(),
        }
    }

    fn unit(&self) -> &'a Unit {
        &self.units[self.frame.unit as usize]
    }

    fn tokens(&self) -> &'a Tokens {
        &self.unit().tokens
    }

    fn name(&self, symbol: Symbol) -> &'a ir::Name {
        self.tokens().name(symbol)
    }

    fn file(&mut self) -> &mut FileScope {
        &mut self.files[self.frame.unit as usize]
    }

    fn in_mode<T>(&mut self, mode: LoweringMode, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.frame.mode, mode);
        let lowered = lower(self);
        self.frame.mode = outer;
        lowered
    }

    fn user_declarations(&mut self, unit: u32) {
        let Unit { tokens, outline, .. } = &*self.units[unit as usize];
        for (index, _) in outline.entries.iter().enumerate().filter(|(_, entry)| !entry.system) {
            self.entry(unit, index as u32, Bodies::Read);
        }
        if let Some((token, reason)) = &self.units[unit as usize].startup {
            self.unknown_constructor(reason, Span { unit, first: *token, last: *token });
        }
        for pragma in tokens.pragmas.iter().filter(|pragma| !pragma.system) {
            let token = pragma.token;
            if token == tokens.end() || outline.entries.binary_search_by_key(&token, |entry| entry.first).is_ok() {
                let span = Span { unit, first: token, last: token };
                self.program.pragmas.push(ir::Pragma {
                    text: pragma.text.clone(),
                    span,
                    position: pragma.position.clone(),
                });
            }
        }
    }

    /// Lowers an entry of a system header, now if it stands before the current one. A later one waits, since it
    /// may need the current one to be complete.
    fn demand(&mut self, entry: u32) {
        let (unit, current) = (self.frame.unit, self.frame.entry);
        if self.file().started[entry as usize] || !self.unit().outline.entries[entry as usize].system {
            return;
        }
        if entry < current {
            self.entry(unit, entry, Bodies::Skip);
            self.catch_up();
        } else {
            self.file().postponed.insert(entry);
        }
    }

    /// Lowers the postponed entries that stand before the current one.
    fn catch_up(&mut self) {
        let (unit, current) = (self.frame.unit, self.frame.entry);
        while let Some(entry) = self.file().postponed.first().copied().filter(|&entry| entry < current) {
            self.file().postponed.pop_first();
            self.entry(unit, entry, Bodies::Skip);
        }
    }

    fn entry(&mut self, unit: u32, index: u32, bodies: Bodies) {
        let entry = &self.units[unit as usize].outline.entries[index as usize];
        let was_started = std::mem::replace(&mut self.files[unit as usize].started[index as usize], true);
        if was_started && (bodies == Bodies::Skip || entry.function.is_none()) {
            return;
        }
        let interrupted =
            std::mem::replace(&mut self.frame, DeclarationState { unit, entry: index, ..DeclarationState::default() });
        self.catch_up();
        if let Err(failure) = self.external(entry, bodies) {
            // A function whose body fails can still be called, if the rest of it is understood.
            let retries = bodies == Bodies::Read && entry.function.is_some();
            self.frame = DeclarationState { unit, entry: index, ..DeclarationState::default() };
            if retries && self.external(entry, Bodies::Skip).is_err() {
                self.frame = DeclarationState { unit, entry: index, ..DeclarationState::default() };
            }
            self.give_up(entry, *failure);
        }
        self.frame = interrupted;
    }

    fn external(&mut self, entry: &syntax::OutlineEntry, bodies: Bodies) -> Done {
        match syntax::parse(self.tokens(), &self.unit().outline, self.frame.unit, entry.first, bodies)? {
            External::Declaration(declaration) => self.declaration(&declaration),
            External::Function(definition) => self.function_definition(&definition, bodies),
        }
    }

    /// Whether a function whose declaration may have failed is a constructor.
    fn may_run_unasked(&self, entry: &syntax::OutlineEntry) -> bool {
        let tokens = self.tokens();
        let ends_head =
            |token: u32| matches!(tokens.kind(token), TokenKind::OpenBrace | TokenKind::Semicolon | TokenKind::End);
        let head = (entry.first..).take_while(|&token| !ends_head(token));
        let mut words = head.filter(|&token| tokens.kind(token) == TokenKind::Identifier);
        words.any(|word| tokens.name(tokens.symbol(word)).trim_matches('_') == "constructor")
    }

    /// Fails where the unit's code may not mean what it says.
    fn trust_unit(&self, token: u32) -> Done {
        let is_users = !self.unit().outline.entries[self.frame.entry as usize].system;
        self.unit().doubt.as_ref().filter(|_| is_users).map_or(Ok(()), |doubt| syntax::fail(token, doubt))
    }

    fn give_up(&mut self, entry: &syntax::OutlineEntry, failure: NotUnderstood) {
        let unit = self.frame.unit;
        let span = Span { unit, first: entry.first, last: entry.first };
        let defined = entry.function.filter(|&name| self.is_chosen_definition(name));
        let function = defined.map(|name| self.function_of_any_type(name, span));
        if let Some(function) = function {
            self.program.functions[function].body = Body::Opaque { reason: failure.message.clone() };
            self.program.functions[function].span = span;
            if self.may_run_unasked(entry) {
                self.constructors.entry(function).or_insert(0);
            }
        }
        for &name in &entry.names {
            self.file().scope.names.entry(name).or_insert((Binding::Broken, entry.first));
        }
        // A doubt of the whole unit has one warning of its own.
        if !entry.system && self.unit().doubt.is_none() {
            self.problems.push(UnloweredDeclaration { unit, failure, function });
        }
    }

    fn finish(mut self) -> Lowered {
        self.judge_order();
        self.constructors.sort_by(|_, first, _, second| first.cmp(second));
        self.program.constructors =
            self.register_destructors().into_iter().chain(self.constructors.keys().copied()).collect();
        self.program.main = self.functions.get(&link::LinkageKey::External("main".into())).copied();
        self.program.main = self.program.main.filter(|&main| !matches!(self.program[main].body, Body::External));
        let source = |unit: &Arc<Unit>| ir::UnitLines::new(unit.tokens.lines.clone(), unit.floating, unit.directives);
        self.program.sources.units = self.units.iter().map(source).collect();
        let declared = (0..self.units.len() as u32).map(|unit| self.declared_in(unit)).collect();
        Lowered {
            program: self.program,
            declared,
            record_spans: self.record_spans,
            problems: self.problems,
            retyped: self.retyped,
        }
    }
}

/// The outcome of a step that yields nothing but what it emits.
type Done = Understood<()>;
