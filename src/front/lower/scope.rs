//! What names and tags mean, and the record of it that later questions about scope are answered from.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::link::LinkedName;
use super::{CType, Lowerer};
use crate::front::lex::Symbol;
use crate::front::syntax::Understood;
use crate::ir::{FunctionId, RecordId, VariableId};

/// What an ordinary identifier names at some point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameMeaning {
    Variable(VariableId),
    Function(FunctionId),
    Enumerator(i128),
    /// A typedef, or a declaration that the program never uses.
    Other,
}

#[derive(Debug)]
pub struct Declared {
    pub name: Symbol,
    /// The tokens before which the name is in scope.
    pub tokens: RangeInclusive<u32>,
    pub meaning: NameMeaning,
}

#[derive(Clone)]
pub enum Binding {
    /// A variable without linkage.
    Local(VariableId, CType),
    Linked(Rc<LinkedName>),
    /// A parameter of a prototype, which later parameters' types may mention.
    Parameter(CType),
    Typedef(CType),
    Enumerator(i128, CType),
    /// Declared in a way that was not understood.
    Broken,
}

#[derive(Clone)]
pub enum TaggedType {
    Record(RecordId),
    Enum(CType),
}

#[derive(Default)]
pub struct BlockScope {
    /// Each with the last token of its first declarator.
    pub names: FxHashMap<Symbol, (Binding, u32)>,
    pub tags: FxHashMap<Symbol, TaggedType>,
    /// Its last token.
    pub end: u32,
}

#[derive(Default)]
pub struct FileScope {
    pub scope: BlockScope,
    /// For each entry of the outline, whether its lowering has begun.
    pub started: Vec<bool>,
    /// Entries of system headers that are needed once lowering has passed them.
    pub postponed: BTreeSet<u32>,
    /// The block scopes that have ended.
    closed: Vec<BlockScope>,
    pub unsettled: super::unsettled::Unsettled,
}

impl FileScope {
    pub fn new(entries: usize) -> FileScope {
        let scope = BlockScope { end: u32::MAX, ..BlockScope::default() };
        FileScope { scope, started: vec![false; entries], ..FileScope::default() }
    }
}

impl Lowerer<'_> {
    pub(super) fn innermost_scope(&mut self) -> &mut BlockScope {
        self.frame.scopes.last_mut().unwrap_or(&mut self.files[self.frame.unit as usize].scope)
    }

    /// Lowers in a new scope that lasts until the token `end`, and then runs the cleanups of its variables.
    pub(super) fn scoped<T>(&mut self, end: u32, lower: impl FnOnce(&mut Self) -> Understood<T>) -> Understood<T> {
        let cleanups = self.cleanup_count();
        self.frame.scopes.push(BlockScope { end, ..BlockScope::default() });
        let lowered = lower(self)?;
        self.end_cleanups(cleanups)?;
        let is_kept = !self.frame.mode.prototype && !self.frame.mode.unevaluated;
        let scope = self.frame.scopes.pop().filter(|scope| is_kept && !scope.names.is_empty());
        self.file().closed.extend(scope);
        Ok(lowered)
    }

    pub(super) fn bind(&mut self, name: Symbol, binding: Binding, token: u32) {
        self.innermost_scope().names.entry(name).or_insert((Binding::Broken, token)).0 = binding;
    }

    pub(super) fn lookup(&mut self, name: Symbol) -> Option<Binding> {
        match self.frame.scopes.iter().rev().find_map(|scope| scope.names.get(&name)) {
            Some((binding, _)) => Some(binding.clone()),
            None => self.lookup_at_file_scope(name),
        }
    }

    pub(super) fn lookup_at_file_scope(&mut self, name: Symbol) -> Option<Binding> {
        for &entry in self.unit().outline.declarations.get(&name).into_iter().flatten() {
            self.demand(entry);
        }
        self.file().scope.names.get(&name).map(|(binding, _)| binding.clone())
    }

    pub(super) fn lookup_tag(&mut self, name: Symbol) -> Option<TaggedType> {
        if let Some(tag) = self.frame.scopes.iter().rev().find_map(|scope| scope.tags.get(&name)) {
            return Some(tag.clone());
        }
        if let Some(&entry) = self.unit().outline.tags.get(&name) {
            self.demand(entry);
        }
        self.file().scope.tags.get(&name).cloned()
    }

    /// In the order of their declarations.
    pub(super) fn declared_in(&mut self, unit: u32) -> Vec<Declared> {
        self.frame.unit = unit;
        let FileScope { scope, closed, .. } = std::mem::take(self.file());
        let mut declared = Vec::new();
        for scope in closed.into_iter().chain([scope]) {
            for (name, (binding, token)) in scope.names {
                let meaning = match binding {
                    Binding::Local(variable, _) => NameMeaning::Variable(variable),
                    Binding::Linked(_) => self.linked_meaning(name),
                    Binding::Enumerator(value, _) => NameMeaning::Enumerator(value),
                    Binding::Parameter(_) | Binding::Typedef(_) | Binding::Broken => NameMeaning::Other,
                };
                declared.push(Declared { name, tokens: token + 1..=scope.end, meaning });
            }
        }
        declared.sort_by_key(|declared| (*declared.tokens.start(), declared.name));
        declared
    }
}
