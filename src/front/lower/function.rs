//! Function definitions.

use super::declare::Declarand;
use super::emit::PendingStep;
use super::expression::ValueUse;
use super::jump::FunctionJumps;
use super::{Bodies, CType, Done, Lowerer};
use crate::front::lex::ConfigurationDoubt;
use crate::front::syntax::ast::{self, FunctionDefinition, StatementKind, TypeName};
use crate::front::syntax::{Understood, fail};
use crate::ir::{
    self, Body, Definition, FunctionId, InstructionKind, PlaceKind, RegionId, RegionKind, Span, Storage, VariableId,
};

pub struct FunctionState {
    pub id: FunctionId,
    pub result: CType,
    pub locals: Vec<VariableId>,
    pub jumps: FunctionJumps,
}

impl Lowerer<'_> {
    pub(super) fn function_definition(&mut self, definition: &FunctionDefinition, bodies: Bodies) -> Done {
        let FunctionDefinition { specifiers, declarator, body, labels } = definition;
        let (Some(name), Some(parameters)) = (declarator.name, declarator.parameters()) else { return Ok(()) };
        let base = self.base_type(specifiers)?;
        let ty = self.declared_type(base, specifiers, declarator)?;
        self.declare_doubt(specifiers, Some(declarator))?;
        let linked = self.linked(&Declarand { name, ty, specifiers, declarator, initializer: None })?;
        let Some(signature) = linked.ty.signature() else { return Ok(()) };
        if bodies == Bodies::Skip || !self.is_chosen_definition(name) {
            return Ok(());
        }
        let (id, span) = (self.defined_function(&linked), Span { last: body.span.last, ..specifiers.span });
        match self.unit().outline.definitions.get(&name) {
            Some(&(_, entry)) if entry == self.frame.entry => {}
            // GNU C lets a definition follow an `extern inline` one.
            _ if specifiers.inline => return Ok(()),
            _ => return fail(declarator.span.first, format!("`{}` is defined twice", self.name(name))),
        }

        self.program.functions[id].span = span;
        self.trust_unit(span.first)?;

        let jumps = self.jumps_for(labels);
        self.frame.function = Some(FunctionState { id, result: signature.result.clone(), locals: Vec::new(), jumps });
        let takes_none = signature.parameters.as_ref().is_some_and(Vec::is_empty) && parameters.prototype;
        let list = if takes_none { &[] } else { &parameters.list[..] };
        let is_promoted = signature.parameters.is_none();
        let start = self.mark();
        let (parameters, root) = self.function_body(id, list, is_promoted, body)?;
        self.order.bodies.insert(id, start..self.mark());
        self.check_labels(body.span)?;
        self.retyped
            .extend((self.doubt(span) == ConfigurationDoubt::Type && !self.is_added(body.span)).then_some(span));
        let locals = self.frame.function.take().map(|function| function.locals).unwrap_or_default();
        self.program.functions[id].body = Body::Defined(Definition { parameters, locals, root });
        Ok(())
    }

    /// Stands for code that runs before `main` though nothing declares it a constructor.
    pub(super) fn unknown_constructor(&mut self, reason: &str, span: Span) {
        let ty = self.intern(&CType::function(CType::void(), Some(Vec::new()), false));
        let (name, body) = ("<start-up>".into(), Body::Opaque { reason: reason.to_owned() });
        let function =
            self.program.functions.alloc(ir::Function { name, ty, span, noreturn: false, internal: true, body });
        self.constructors.insert(function, 0);
    }

    /// A constructor that hands the destructors to `atexit`, so that analyses need not know of them.
    pub(super) fn register_destructors(&mut self) -> Option<FunctionId> {
        self.destructors.sort_by(|_, first, _, second| first.cmp(second));
        let span = self.program[*self.destructors.first()?.0].span;
        let ty = CType::function(CType::void(), Some(Vec::new()), false);
        let at_exit_type = CType::function(CType::int(), Some(vec![ty.clone().pointer()]), false);
        let at_exit = self.builtin_function_id("atexit", &at_exit_type, span);
        for destructor in std::mem::take(&mut self.destructors).into_keys() {
            let callee = self.make(ir::ExprKind::Function(at_exit), at_exit_type.clone().pointer(), span).expr;
            let arguments = vec![self.make(ir::ExprKind::Function(destructor), ty.clone().pointer(), span).expr];
            self.emit(InstructionKind::Call(ir::Call { result: None, callee, arguments }), span);
        }
        let steps = std::mem::take(&mut self.frame.steps);
        let children = self.sequence(&steps);
        let root = self.new_region(RegionKind::Sequence(children), span);
        let body = Body::Defined(Definition { parameters: Vec::new(), locals: Vec::new(), root });
        let (name, ty) = ("<destructors>".into(), self.intern(&ty));
        Some(self.program.functions.alloc(ir::Function { name, ty, span, noreturn: false, internal: true, body }))
    }

    fn function_body(
        &mut self,
        function: FunctionId,
        parameters: &[TypeName],
        is_promoted: bool,
        body: &ast::Statement,
    ) -> Understood<(Vec<VariableId>, RegionId)> {
        let StatementKind::Compound(statements) = &body.kind else { return fail(body.span.first, "a body is needed") };
        let variables = self.scoped(body.span.last, |this| {
            let variables = parameters.iter().map(|parameter| this.parameter(function, parameter, is_promoted));
            let variables = variables.collect::<Understood<_>>()?;
            this.block_items(statements, body.span)?;
            Ok(variables)
        })?;
        let returns_int =
            self.frame.function.as_ref().is_some_and(|function| function.result.is_compatible(&CType::int()));
        if &*self.program[function].name == "main" && returns_int {
            let end = Span { first: body.span.last, ..body.span };
            let zero = self.integer(0, CType::int(), end);
            self.emit_region(RegionKind::Return(Some(zero.expr)), end);
        }
        let steps: Vec<PendingStep> = std::mem::take(&mut self.frame.steps);
        let children = self.sequence(&steps);
        let root = self.new_region(RegionKind::Sequence(children), body.span);
        self.program.regions[root].statement = Some(ir::Statement::Compound);
        Ok((variables, root))
    }

    /// Without a prototype an argument arrives promoted, and is converted to the declared type on entry.
    fn parameter(&mut self, function: FunctionId, parameter: &TypeName, is_promoted: bool) -> Understood<VariableId> {
        let (name, span) = (parameter.declarator.name, parameter.declarator.span);
        let ty = self.parameter_type(parameter)?;
        self.declare_doubt(&parameter.specifiers, Some(&parameter.declarator))?;
        if ty.size(&mut self.program.types).is_none() {
            return fail(span.first, "a parameter has an incomplete type");
        }
        let passed = if is_promoted { ty.promoted_as_argument() } else { ty.clone() };
        let is_converted = self.intern(&passed) != self.intern(&ty);
        let (own_name, own_type) = if is_converted { (None, &passed) } else { (name, &ty) };
        let received = self.new_variable(own_name, own_type, span, Storage::Automatic(function));
        let mut variable = received;
        if is_converted {
            variable = self.new_local(name, &ty, span)?;
            self.emit(InstructionKind::Declare { variable, bytes: None }, span);
            let source = self.make_place(PlaceKind::Variable(received), passed, span);
            let target = self.make_place(PlaceKind::Variable(variable), ty.clone(), span);
            let value = self.load(&source, span);
            self.assign_value(&target, value, ValueUse::Discarded, span)?;
        }
        name.map_or(Ok(()), |name| self.bind_local(name, variable, &ty, span))?;
        Ok(received)
    }
}
