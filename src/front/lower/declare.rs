//! Declarations of typedefs, functions and variables, at file scope and in blocks.

use std::rc::Rc;

use super::ctype::TypeKind;
use super::emit::{Rvalue, instructions};
use super::initializer::InitialValues;
use super::link::LinkedName;
use super::scope::Binding;
use super::types::attributes;
use super::{CType, Done, Lowerer, LoweringMode};
use crate::front::lex::Symbol;
use crate::front::syntax::ast::*;
use crate::front::syntax::{Understood, fail};
use crate::ir::{InstructionKind, PlaceKind, Span, Storage, Type, VariableId};

/// One declarator of a declaration, with its type.
pub struct Declarand<'a> {
    pub name: Symbol,
    pub ty: CType,
    pub specifiers: &'a Specifiers,
    pub declarator: &'a Declarator,
    pub initializer: Option<&'a Initializer>,
}

/// Constructors without a priority run after all that have one.
const DEFAULT_PRIORITY: i128 = 65_536;

impl Lowerer<'_> {
    pub(super) fn declaration(&mut self, declaration: &Declaration) -> Done {
        match declaration {
            Declaration::Names { specifiers, declarators } => self.names(specifiers, declarators),
            Declaration::StaticAssert(condition) if self.constant_integer(condition)? == 0 => {
                fail(condition.span.first, "the static assertion fails")
            }
            Declaration::StaticAssert(_) | Declaration::Empty => Ok(()),
        }
    }

    fn names(&mut self, specifiers: &Specifiers, declarators: &[(Declarator, Option<Initializer>)]) -> Done {
        let base = match (&specifiers.base, declarators) {
            (BaseType::Inferred, [(declarator, Some(Initializer::Expr(value)))])
                if declarator.derivations.is_empty() =>
            {
                self.unevaluated(|this| this.value(value))?.ty.qualified(specifiers.qualifiers)
            }
            _ => self.base_type(specifiers)?,
        };
        self.declare_doubt(specifiers, None)?;
        for (declarator, initializer) in declarators {
            let Some(name) = declarator.name else { continue };
            let ty = self.declared_type(base.clone(), specifiers, declarator)?;
            self.declare_doubt(specifiers, Some(declarator))?;
            initializer.iter().for_each(|it| self.declare_length(declarator, it.span()));
            let is_function = ty.signature().is_some();
            let declarand = Declarand { name, ty, specifiers, declarator, initializer: initializer.as_ref() };
            match specifiers.storage {
                Some(StorageClass::Typedef) => self.typedef(declarand)?,
                _ if is_function => _ = self.linked(&declarand)?,
                _ if declarand.ty.is_void() && initializer.is_some() => {
                    return fail(declarator.span.first, "a variable has the type `void`");
                }
                _ if self.frame.scopes.is_empty() => self.global(declarand)?,
                Some(StorageClass::Extern) => _ = self.linked(&declarand)?,
                Some(StorageClass::Static) => self.static_local(declarand)?,
                None => self.automatic(declarand)?,
            }
        }
        Ok(())
    }

    fn typedef(&mut self, Declarand { name, mut ty, specifiers, declarator, .. }: Declarand) -> Done {
        if let Some(align) = self.requested_alignment(attributes(specifiers, declarator))? {
            ty.align = Some(align as u32);
        }
        if let TypeKind::Record(record) = ty.kind {
            let name = self.name(name);
            self.program.types.records[record].typedef.get_or_insert_with(|| name.clone());
        }
        self.bind(name, Binding::Typedef(ty), declarator.span.last);
        Ok(())
    }

    pub(super) fn linked(&mut self, declarand: &Declarand) -> Understood<Rc<LinkedName>> {
        let Declarand { name, specifiers, declarator, .. } = *declarand;
        let (ty, thread_local) = (declarand.ty.clone(), specifiers.thread_local);
        let mut linked = LinkedName { thread_local, ..LinkedName::new(name, ty, declarator.span) };
        for attribute in attributes(specifiers, declarator) {
            match attribute {
                Attribute::NoReturn => linked.noreturn = true,
                Attribute::Weak => linked.weak = true,
                Attribute::LinkName(_) | Attribute::Alias(_) if self.is_renamed_in_block(name) => {
                    return fail(declarator.span.first, "a declaration in a block renames a symbol");
                }
                Attribute::Constructor(priority) => linked.constructor = Some(self.priority(priority.as_ref())?),
                Attribute::Destructor(priority) => linked.destructor = Some(self.priority(priority.as_ref())?),
                _ => {}
            }
        }
        let linked = self.declare_linked(linked)?;
        // gcc takes the attributes of a declaration that follows the definition.
        let defined = self.unit().outline.definitions.get(&name).is_some_and(|&(_, entry)| entry < self.frame.entry);
        if defined && linked.constructor.or(linked.destructor).is_some() && !self.tokens().dialect.clang {
            let function = self.function_id(&linked);
            self.register(function, &linked);
        }
        Ok(linked)
    }

    /// The outline knows the other names of only what is declared at file scope.
    fn is_renamed_in_block(&self, name: Symbol) -> bool {
        let outline = &self.unit().outline;
        !self.frame.scopes.is_empty() && !outline.link_names.contains_key(&name) && !outline.aliases.contains_key(&name)
    }

    fn priority(&mut self, given: Option<&Expr>) -> Understood<i128> {
        given.map_or(Ok(DEFAULT_PRIORITY), |priority| self.constant_integer(priority))
    }

    fn global(&mut self, mut declarand: Declarand) -> Done {
        let linked = self.linked(&declarand)?;
        let (name, span) = (declarand.name, linked.span);
        if declarand.initializer.is_none() && declarand.specifiers.storage == Some(StorageClass::Extern) {
            return Ok(());
        }
        self.trust_unit(span.first)?;
        let variable = self.is_chosen_definition(name).then(|| self.variable_id(&linked));
        let Some(initializer) = declarand.initializer else {
            // Until its initialiser is understood, a variable that has one stays unknown.
            let is_only_tentative = !self.unit().outline.is_initialized(name);
            if let Some(variable) = variable.filter(|_| is_only_tentative) {
                let ty = linked.ty.clone().completed();
                self.define_static(variable, InitialValues::empty(ty), span)?;
            }
            return Ok(());
        };
        let mode = LoweringMode { constant: true, unevaluated: variable.is_none(), ..LoweringMode::default() };
        let contents = self.in_mode(mode, |this| this.contents(&linked.ty, initializer))?;
        declarand.ty = contents.ty.clone();
        self.linked(&declarand)?;
        variable.map_or(Ok(()), |variable| self.define_static(variable, contents, span))
    }

    /// Binds a variable without linkage, which no other declaration of its block may share a name with.
    pub(super) fn bind_local(&mut self, name: Symbol, variable: VariableId, ty: &CType, span: Span) -> Done {
        match self.innermost_scope().names.get(&name) {
            Some((Binding::Local(earlier, _), _)) if *earlier == variable => {}
            Some(_) => return fail(span.first, format!("`{}` is declared twice", self.name(name))),
            None => {}
        }
        self.bind(name, Binding::Local(variable, ty.clone()), span.last);
        Ok(())
    }

    fn static_local(&mut self, Declarand { name, ty, specifiers, declarator, initializer }: Declarand) -> Done {
        let span = declarator.span;
        let variable = self.new_variable(Some(name), &ty, span, Storage::External);
        self.program.variables[variable].qualifiers.thread_local = specifiers.thread_local;
        self.bind_local(name, variable, &ty, span)?;
        let mode = LoweringMode { constant: true, ..self.frame.mode };
        let contents = match initializer {
            Some(initializer) => self.in_mode(mode, |this| this.contents(&ty, initializer))?,
            None => InitialValues::empty(ty),
        };
        self.bind_local(name, variable, &contents.ty, span)?;
        self.define_static(variable, contents, span)
    }

    pub(super) fn define_static(&mut self, variable: VariableId, contents: InitialValues, span: Span) -> Done {
        if let Some(value) = contents.values().find(|value| !self.is_link_time_constant(value)) {
            return fail(self.span_of(value).first, "the initialiser is not constant");
        }
        let ty = contents.ty.clone();
        // A flexible array member that is initialised makes the object larger than its type.
        let object_type = match self.extent(&contents) {
            Some(bytes) => Type::Opaque { bytes, align: ty.alignment(&mut self.program.types) },
            None => {
                let ty = self.intern(&ty);
                self.program.types[ty].clone()
            }
        };
        let place = self.make_place(PlaceKind::Variable(variable), ty, span);
        let (_, effects) = self.capture(|this| this.fill(&place, contents, span))?;
        let Some(initializer) = instructions(&effects.steps) else {
            return fail(span.first, "the initialiser is not constant");
        };
        let defined = &mut self.program.variables[variable];
        (defined.storage, defined.span) = (Storage::Static { initializer }, span);
        defined.ty = self.program.types.intern(object_type);
        Ok(())
    }

    fn is_link_time_constant(&self, value: &Rvalue) -> bool {
        let storage = |variable: VariableId| &self.program[variable].storage;
        let is_literal =
            |place| self.program.root_variable(place).is_some_and(|root| matches!(storage(root), Storage::Literal(_)));
        self.program.loads(value.expr).all(is_literal)
            && self.program.variables_in(value.expr).all(|variable| !matches!(storage(variable), Storage::Automatic(_)))
    }

    fn automatic(&mut self, Declarand { name, ty, specifiers, declarator, initializer }: Declarand) -> Done {
        let span = declarator.span;
        let variable = self.new_local(Some(name), &ty, span)?;
        self.bind_local(name, variable, &ty, span)?;
        let is_variable_length =
            ty.is_array() && ty.is_variably_modified() && ty.size(&mut self.program.types).is_none();
        let bytes = if is_variable_length { Some(self.size_value(&ty, span)?.expr) } else { None };
        self.emit(InstructionKind::Declare { variable, bytes }, span);
        let mut place = self.make_place(PlaceKind::Variable(variable), ty, span);
        if let Some(initializer) = initializer {
            let whole = Span { last: initializer.span().last, ..span };
            match initializer {
                Initializer::Expr(value) if !place.ty.is_array() => self.store(&place, value, whole)?,
                _ => {
                    let contents = self.contents(&place.ty, initializer)?;
                    self.bind_local(name, variable, &contents.ty, span)?;
                    place = self.initialize(variable, contents, whole)?;
                }
            }
        }
        if !is_variable_length && place.ty.size(&mut self.program.types).is_none() {
            return fail(span.first, format!("`{}` has an incomplete type", self.name(name)));
        }
        attributes(specifiers, declarator).try_for_each(|attribute| match attribute {
            Attribute::Cleanup(function) => self.add_cleanup(function, &place, span),
            _ => Ok(()),
        })
    }
}
