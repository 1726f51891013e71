//! Calls: the callee, the arguments in the compiler's order, and the call itself.

use super::ctype::{FunctionType, TypeKind};
use super::emit::{Lvalue, Rvalue};
use super::expression::ValueUse;
use super::link::LinkedName;
use super::signatures::builtin_signature;
use super::{CType, Done, Lowerer};
use crate::front::flags::CompilerFamily;
use crate::front::lex::Symbol;
use crate::front::lex::literal::Encoding;
use crate::front::syntax::ast::{Expr, ExprKind, FloatRank};
use crate::front::syntax::{Understood, fail};
use crate::ir::{self, Call, InstructionKind, Span};
use crate::mpi::{self, LibcResult};

/// A call whose callee and arguments have been evaluated.
pub struct PendingCall {
    /// The callee, and then the arguments.
    values: Vec<Rvalue>,
    pub result: CType,
    /// Whether it may write the program's memory.
    pub clobbers: bool,
    span: Span,
}

pub enum Prepared {
    Call(PendingCall),
    /// No call is left to make.
    Done(Rvalue),
}

impl Prepared {
    pub fn values(&mut self) -> &mut [Rvalue] {
        match self {
            Prepared::Call(call) => &mut call.values,
            Prepared::Done(value) => std::slice::from_mut(value),
        }
    }
}

impl<'a> Lowerer<'a> {
    pub(super) fn call(
        &mut self,
        callee: &Expr,
        arguments: &[Expr],
        usage: ValueUse,
        span: Span,
    ) -> Understood<Rvalue> {
        let prepared = self.prepare_call(callee, arguments, span)?;
        self.finish_call(prepared, usage)
    }

    /// The name of a callee that nothing declares.
    pub(super) fn undeclared(&mut self, callee: &Expr) -> Option<Symbol> {
        match callee.without_parentheses().kind {
            ExprKind::Name(name) if self.lookup(name).is_none() => Some(name),
            _ => None,
        }
    }

    pub(super) fn prepare_call(&mut self, callee: &Expr, arguments: &[Expr], span: Span) -> Understood<Prepared> {
        let callee = match self.undeclared(callee) {
            Some(name) if self.is_foreign_macro(name, callee.span) => {
                return fail(span.first, "this may be a macro of a header that is not at hand");
            }
            Some(name) => match self.builtin(self.name(name), arguments, span)? {
                Some(value) => return Ok(Prepared::Done(value)),
                None => self.implicit_function(name, arguments.len(), callee.span)?,
            },
            None => self.value(callee).map(|callee| self.surely_linked(callee))?,
        };
        let is_known = self.may_be_taken_for_builtin(&callee);
        let mut values = vec![callee];
        self.arguments(&mut values, arguments, span)?;
        let call = self.pending_call(values, span)?;
        if is_known { self.doubtful_call(call).map(Prepared::Done) } else { Ok(Prepared::Call(call)) }
    }

    /// Whether it is the program's own version of a function that the compiler computes by itself where it can.
    fn may_be_taken_for_builtin(&mut self, callee: &Rvalue) -> bool {
        let ir::ExprKind::Function(function) = self.program[callee.expr].kind else { return false };
        let name = self.program[function].name.clone();
        if self.program[function].internal
            || self.unit().options.lacks_builtins
            || !mpi::libc_effects(&name).is_some_and(|effects| effects.is_pure())
        {
            return false;
        }
        let is_own = self.linker.definition(&name).is_some_and(|site| self.units[site.unit as usize].command.is_some());
        let known = is_own.then(|| builtin_signature(&name, self.char_type(Encoding::Plain))).flatten();
        let signatures =
            known.as_ref().and_then(|it| it.ty.signature()).zip(callee.ty.target().and_then(CType::signature));
        signatures.is_some_and(|(known, own)| {
            known.result.is_compatible(&own.result) || known.result.is_pointer() && own.result.is_pointer()
        })
    }

    /// A call that may not be made, and whose result is unknown.
    fn doubtful_call(&mut self, call: PendingCall) -> Understood<Rvalue> {
        const CAUSE: &str = "a function for which the compiler may use its builtin of that name";
        let (arguments, ty, span) = (call.values[1..].to_vec(), call.result.clone(), call.span);
        let (_, effects) = self.capture(|this| this.finish_call(Prepared::Call(call), ValueUse::Discarded))?;
        let (condition, then) = (self.unmodelled(CAUSE, &[], CType::int(), span).expr, self.seal(effects, span));
        self.emit_region(ir::RegionKind::If { condition, then, otherwise: None }, span);
        Ok(self.unmodelled(CAUSE, &arguments, ty, span))
    }

    /// Evaluates them in the compiler's order, and appends them in their own.
    pub(super) fn arguments(&mut self, values: &mut Vec<Rvalue>, arguments: &[Expr], span: Span) -> Done {
        let first = values.len();
        let backwards = self.tokens().dialect.arguments_backwards();
        let start = self.mark();
        for turn in 0..arguments.len() {
            let middle = self.mark();
            let argument = &arguments[if backwards { arguments.len() - 1 - turn } else { turn }];
            let value = self.after(values, |this| this.value(argument))?;
            values.push(value);
            if turn > 0 && self.unit().options.family == CompilerFamily::Other {
                self.unordered(
                    [start, middle, self.mark()],
                    values[first..].iter().map(|value| value.expr).collect(),
                    true,
                    span,
                );
            }
        }
        if backwards {
            values[first..].reverse();
        }
        Ok(())
    }

    /// `values` are the callee and its arguments, which are converted here.
    pub(super) fn pending_call(&mut self, mut values: Vec<Rvalue>, span: Span) -> Understood<PendingCall> {
        let Some(signature) = values[0].ty.target().and_then(CType::signature).cloned() else {
            return fail(span.first, "this is not a function");
        };
        let parameters = signature.parameters.as_deref().unwrap_or_default();
        if !takes(&signature, values.len() - 1) {
            return fail(span.first, "the call has the wrong number of arguments");
        }
        for (index, value) in values[1..].iter_mut().enumerate() {
            let ty = match parameters.get(index) {
                Some(parameter) => self.as_transparent_union(parameter, value),
                None if value.ty.is_void() => return fail(span.first, "a void value is used"),
                None => value.ty.promoted_as_argument(),
            };
            *value = self.convert(value.clone(), &ty)?;
        }
        let is_library = match self.program[values[0].expr].kind {
            ir::ExprKind::Function(function) => self.is_system(self.program[function].span),
            _ => false,
        };
        let is_shortened = |ty: &CType| matches!(ty.kind, TypeKind::Float(FloatRank::ShortLongDouble));
        let passes_one = is_shortened(&signature.result) || values.iter().any(|value| is_shortened(&value.ty));
        if is_library && self.tokens().dialect.x86_64 && passes_one {
            return fail(span.first, "the library was not built with -mlong-double-64");
        }
        let is_read_only =
            |value: &Rvalue| value.ty.is_real() || value.ty.target().is_some_and(|target| target.qualifiers.constant);
        let clobbers = !is_library || !values[1..].iter().all(is_read_only);
        self.order.library_writes += usize::from(is_library && clobbers);
        Ok(PendingCall { values, result: signature.result.clone(), clobbers, span })
    }

    pub(super) fn is_system(&self, span: Span) -> bool {
        self.units[span.unit as usize].tokens.line(span.first).system
    }

    /// The C library declares some parameters as unions of pointers, which take any of them and pass as the first.
    fn as_transparent_union(&self, parameter: &CType, argument: &Rvalue) -> CType {
        match parameter.kind {
            TypeKind::Record(record) if self.program.types.records[record].is_union && argument.ty.is_scalar() => {
                self.member_types.get(record).and_then(|members| members.first()).unwrap_or(parameter).clone()
            }
            _ => parameter.clone(),
        }
    }

    pub(super) fn emit_call(&mut self, call: PendingCall, result: Option<&Lvalue>) {
        let arguments = call.values[1..].iter().map(|value| value.expr).collect();
        let (callee, result) = (call.values[0].expr, result.map(|result| result.place));
        self.emit(InstructionKind::Call(Call { result, callee, arguments }), call.span);
        self.frame.clobbers += usize::from(call.clobbers);
    }

    pub(super) fn finish_call(&mut self, prepared: Prepared, usage: ValueUse) -> Understood<Rvalue> {
        let call = match prepared {
            Prepared::Call(call) => call,
            Prepared::Done(value) => return Ok(value),
        };
        let span = call.span;
        if usage == ValueUse::Discarded || call.result.is_void() {
            self.emit_call(call, None);
            return Ok(self.void(span));
        }
        let result = self.temporary(&call.result, span)?;
        self.emit_call(call, Some(&result));
        self.read(&result, span)
    }

    /// A function that is called without a declaration returns `int`, unless the compiler knows it as a builtin.
    fn implicit_function(&mut self, name: Symbol, arguments: usize, span: Span) -> Understood<Rvalue> {
        let text = self.name(name);
        let plain = text.strip_prefix("__builtin_");
        let known = builtin_signature(plain.unwrap_or(text), self.char_type(Encoding::Plain));
        let known = known.filter(|known| plain.is_some() || known.is_library);
        let noreturn = known.as_ref().is_some_and(|known| known.noreturn);
        let link_name = plain.filter(|_| known.as_ref().is_some_and(|known| known.is_library));
        let ty = known
            .map(|known| known.ty)
            .filter(|ty| ty.signature().is_some_and(|signature| takes(signature, arguments)));
        // Only another configuration includes its header.
        let gives_pointer = self.is_added(span)
            && mpi::libc_effects(text).is_some_and(|it| !matches!(it.result, LibcResult::Value | LibcResult::Never));
        let result = if gives_pointer { CType::void().pointer() } else { CType::int() };
        let ty = ty.unwrap_or_else(|| CType::function(result, None, false));
        if plain.is_none() {
            let linked = LinkedName { noreturn, ..LinkedName::new(name, ty, span) };
            return Ok(self.function_address(&linked, span));
        }
        let function = self.builtin_function_id(link_name.unwrap_or(text), &ty, span);
        self.program.functions[function].noreturn |= noreturn;
        Ok(self.make(ir::ExprKind::Function(function), ty.pointer(), span))
    }
}

fn takes(signature: &FunctionType, arguments: usize) -> bool {
    signature
        .parameters
        .as_ref()
        .is_none_or(|list| arguments == list.len() || signature.variadic && arguments > list.len())
}
