//! Names with linkage: which function or variable of the program each of them stands for.

use std::rc::Rc;

use super::emit::Rvalue;
use super::scope::{Binding, NameMeaning};
use super::{CType, Lowerer};
use crate::front::lex::Symbol;
use crate::front::linker::UnitName;
use crate::front::syntax::{Understood, fail};
use crate::ir::{Body, ExprKind, Function, FunctionId, Name, Span, Storage, VariableId};

/// Aliases are followed so far, which ends a circle of them.
const ALIAS_STEPS: usize = 16;

/// The cause of an unknown address.
const MAY_BE_NULL: &str = "a weak symbol that a library may define";

/// A function or variable with linkage, as one unit has declared it so far.
pub struct LinkedName {
    pub name: Symbol,
    pub ty: CType,
    pub span: Span,
    pub noreturn: bool,
    pub thread_local: bool,
    pub weak: bool,
    /// Its priority, if it runs before `main`.
    pub constructor: Option<i128>,
    /// Its priority, if it runs after `main`.
    pub destructor: Option<i128>,
}

impl LinkedName {
    pub fn new(name: Symbol, ty: CType, span: Span) -> LinkedName {
        LinkedName {
            name,
            ty,
            span,
            noreturn: false,
            thread_local: false,
            weak: false,
            constructor: None,
            destructor: None,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum LinkageKey {
    External(Name),
    Internal(u32, Symbol),
}

impl Lowerer<'_> {
    /// What a name of the current unit refers to, and where that is defined.
    fn resolve(&mut self, name: Symbol) -> (LinkageKey, Option<UnitName>) {
        let mut site = UnitName { unit: self.frame.unit, name };
        for _ in 0..ALIAS_STEPS {
            let unit = &self.units[site.unit as usize];
            let (key, definition) = if unit.outline.statics.contains(&site.name) {
                (LinkageKey::Internal(site.unit, site.name), Some(site))
            } else {
                let name = unit.link_name(site.name);
                (LinkageKey::External(name.clone()), self.linker.definition(name))
            };
            let aliased = definition.and_then(|UnitName { unit, name }| {
                Some(UnitName { unit, name: *self.units[unit as usize].outline.aliases.get(&name)? })
            });
            match aliased {
                Some(target) => site = target,
                None => return (key, definition),
            }
        }
        (LinkageKey::Internal(site.unit, site.name), None)
    }

    /// Whether this unit's definition of the name is the one that the program uses.
    pub(super) fn is_chosen_definition(&mut self, name: Symbol) -> bool {
        self.resolve(name).1 == Some(UnitName { unit: self.frame.unit, name })
    }

    /// Sees to it that a definition is lowered.
    fn require(&mut self, definition: Option<UnitName>) {
        let Some(UnitName { unit, name }) = definition else { return };
        self.linker.include(unit);
        let outline = &self.units[unit as usize].outline;
        if let Some(&(_, entry)) = outline.definitions.get(&name)
            && outline.entries.get(entry as usize).is_some_and(|entry| entry.system)
        {
            self.wanted.push((unit, entry));
        }
    }

    /// Binds a declaration with linkage in the current scope, merged with any earlier one.
    pub(super) fn declare_linked(&mut self, mut linked: LinkedName) -> Understood<Rc<LinkedName>> {
        let is_file_scope = self.frame.scopes.is_empty();
        match self.lookup_at_file_scope(linked.name) {
            Some(Binding::Linked(earlier)) => {
                if linked.ty.signature().is_some() != earlier.ty.signature().is_some() {
                    return fail(linked.span.first, "the name is declared both as a function and as a variable");
                }
                linked.ty = linked.ty.composite(&earlier.ty);
                linked.noreturn |= earlier.noreturn;
                linked.weak |= earlier.weak;
                linked.constructor = linked.constructor.or(earlier.constructor);
                linked.destructor = linked.destructor.or(earlier.destructor);
            }
            Some(Binding::Typedef(_) | Binding::Enumerator(..)) if is_file_scope => {
                return fail(linked.span.first, "the name is declared twice");
            }
            _ => {}
        }
        let linked = Rc::new(linked);
        self.bind(linked.name, Binding::Linked(linked.clone()), linked.span.last);
        Ok(linked)
    }

    pub(super) fn function_id(&mut self, linked: &LinkedName) -> FunctionId {
        let (key, definition) = self.resolve(linked.name);
        let name = match (definition, &key) {
            (Some(site), _) => self.units[site.unit as usize].tokens.name(site.name).clone(),
            (None, LinkageKey::External(name)) => name.clone(),
            (None, LinkageKey::Internal(..)) => self.name(linked.name).clone(),
        };
        let function = self.function_with_key(key, definition, &name, &linked.ty, linked.span);
        self.program.functions[function].noreturn |= linked.noreturn;
        function
    }

    /// The function that a `__builtin_` name stands for, which the unit need not declare.
    pub(super) fn builtin_function_id(&mut self, link_name: &str, ty: &CType, span: Span) -> FunctionId {
        let link_name = Name::from(link_name);
        let definition = self.linker.definition(&link_name);
        self.function_with_key(LinkageKey::External(link_name.clone()), definition, &link_name, ty, span)
    }

    fn function_with_key(
        &mut self,
        key: LinkageKey,
        definition: Option<UnitName>,
        name: &Name,
        ty: &CType,
        span: Span,
    ) -> FunctionId {
        if let Some(&function) = self.functions.get(&key) {
            return function;
        }
        self.require(definition);
        let function = Function {
            name: name.strip_prefix("__builtin_").map_or_else(|| name.clone(), Name::from),
            ty: self.intern(ty),
            span,
            noreturn: false,
            internal: matches!(key, LinkageKey::Internal(..)),
            body: Body::External,
        };
        *self.functions.entry(key).or_insert(self.program.functions.alloc(function))
    }

    /// A function that this unit's definition stands for.
    pub(super) fn defined_function(&mut self, linked: &LinkedName) -> FunctionId {
        let function = self.function_id(linked);
        self.program.functions[function].ty = self.intern(&linked.ty);
        self.register(function, linked);
        function
    }

    /// Notes whether a function runs before or after `main`.
    pub(super) fn register(&mut self, function: FunctionId, linked: &LinkedName) {
        self.constructors.extend(linked.constructor.map(|priority| (function, priority)));
        self.destructors.extend(linked.destructor.map(|priority| (function, priority)));
    }

    /// A function whose definition failed, perhaps before its type was known.
    pub(super) fn function_of_any_type(&mut self, name: Symbol, span: Span) -> FunctionId {
        match self.lookup_at_file_scope(name) {
            Some(Binding::Linked(linked)) if linked.ty.signature().is_some() => self.defined_function(&linked),
            _ => {
                let ty = CType::function(CType::int(), None, false);
                self.function_id(&LinkedName::new(name, ty, span))
            }
        }
    }

    pub(super) fn variable_id(&mut self, linked: &LinkedName) -> VariableId {
        let (key, definition) = self.resolve(linked.name);
        let variable = self.variables.get(&key).copied().unwrap_or_else(|| {
            self.require(definition);
            let variable = self.new_variable(Some(linked.name), &linked.ty, linked.span, Storage::External);
            self.program.variables[variable].internal = matches!(key, LinkageKey::Internal(..));
            self.program.variables[variable].qualifiers.thread_local = linked.thread_local;
            self.variables.insert(key, variable);
            variable
        });
        if self.may_be_absent(linked) {
            self.weak_variables.insert(variable);
        }
        variable
    }

    /// Whether it is weak and has no definition among the files. Its address is null unless a library has one.
    pub(super) fn may_be_absent(&mut self, linked: &LinkedName) -> bool {
        (linked.weak || self.unit().outline.weak.contains(&linked.name)) && self.resolve(linked.name).1.is_none()
    }

    pub(super) fn perhaps_null(&mut self, address: Rvalue) -> Rvalue {
        let span = self.span_of(&address);
        let is_linked = self.unmodelled(MAY_BE_NULL, &[], CType::int(), span);
        let null = self.integer(0, address.ty.clone(), span);
        self.select(is_linked, address, null, span)
    }

    /// A function that is called is there.
    pub(super) fn surely_linked(&self, callee: Rvalue) -> Rvalue {
        match self.program[callee.expr].kind {
            ExprKind::Select { condition, then, .. }
                if matches!(self.program[condition].kind, ExprKind::Unmodelled { what: MAY_BE_NULL, .. }) =>
            {
                Rvalue { expr: then, ..callee }
            }
            _ => callee,
        }
    }

    pub(super) fn linked_meaning(&mut self, name: Symbol) -> NameMeaning {
        let (key, _) = self.resolve(name);
        let function = self.functions.get(&key).map(|&function| NameMeaning::Function(function));
        function
            .or(self.variables.get(&key).map(|&variable| NameMeaning::Variable(variable)))
            .unwrap_or(NameMeaning::Other)
    }
}
