//! The `__atomic`, `__sync` and `__c11_atomic` builtins, as the plain accesses that they are within one thread.
//! The places are marked volatile, which tells analyses that another thread may take part.

use super::emit::{Lvalue, Rvalue};
use super::expression::ValueUse;
use super::{CType, Lowerer};
use crate::front::syntax::ast::{Expr, Qualifiers};
use crate::front::syntax::{Understood, fail};
use crate::ir::{BinaryOp, InstructionKind, Span, UnaryOp};

impl Lowerer<'_> {
    /// `None` if the name is not one of these builtins.
    pub(super) fn atomic(&mut self, name: &str, arguments: &[Expr], span: Span) -> Understood<Option<Rvalue>> {
        let families = ["__atomic_", "__sync_", "__c11_atomic_"];
        let Some(operation) = families.iter().find_map(|family| name.strip_prefix(family)) else { return Ok(None) };
        let values = self.values(arguments)?.into_iter().map(|value| self.keep(value));
        let mut values: Vec<Rvalue> = values.collect::<Understood<_>>()?;
        if operation.ends_with("fence") || operation == "synchronize" {
            self.emit(InstructionKind::Asm { outputs: Vec::new(), inputs: Vec::new(), clobbers_memory: true }, span);
            return Ok(Some(self.void(span)));
        }
        if operation.ends_with("lock_free") {
            return Ok(Some(self.unmodelled("an atomic operation", &values, CType::bool(), span)));
        }
        let Some(target) = values.first().and_then(|pointer| pointer.ty.target()) else {
            return fail(span.first, "an atomic operation needs a pointer");
        };
        values[0].ty = target.clone().qualified(Qualifiers { volatile: true, ..Qualifiers::default() }).pointer();
        let object = self.deref(&values[0], span)?;
        self.frame.clobbers += 1;
        // These forms of gcc's pass every value through a pointer.
        let is_indirect =
            name.starts_with("__atomic_") && matches!(operation, "load" | "store" | "exchange" | "compare_exchange");
        if is_indirect {
            return self.indirect_atomic(operation, &object, &values[1..], span).map(Some);
        }
        self.atomic_operation(operation, &object, &values[1..], span).map(Some)
    }

    fn indirect_atomic(
        &mut self,
        operation: &str,
        object: &Lvalue,
        operands: &[Rvalue],
        span: Span,
    ) -> Understood<Rvalue> {
        let mut operands = operands.to_vec();
        let (input, output) = match operation {
            "load" => (None, Some(0)),
            "store" => (Some(0), None),
            "exchange" => (Some(0), Some(1)),
            _ => (Some(1), None),
        };
        let output =
            output.and_then(|index| operands.get(index)).map(|pointer| self.deref(pointer, span)).transpose()?;
        if let Some(pointer) = input.and_then(|index| operands.get_mut(index)) {
            *pointer = self.deref(pointer, span).and_then(|place| self.read(&place, span))?;
        }
        let result = self.atomic_operation(operation, object, &operands, span)?;
        output.map_or(Ok(result.clone()), |output| self.assign_value(&output, result, ValueUse::Discarded, span))
    }

    fn atomic_operation(
        &mut self,
        operation: &str,
        object: &Lvalue,
        operands: &[Rvalue],
        span: Span,
    ) -> Understood<Rvalue> {
        let old = self.read(object, span).and_then(|old| self.keep(old))?;
        let (new, result) = match (operation, operands) {
            ("load" | "load_n", _) => return Ok(old),
            ("store" | "store_n" | "init" | "exchange" | "exchange_n" | "lock_test_and_set", [new, ..]) => {
                (new.clone(), old)
            }
            ("clear" | "lock_release", _) => (self.integer(0, CType::int(), span), old),
            ("test_and_set", _) => (self.integer(1, CType::int(), span), old),
            ("bool_compare_and_swap" | "val_compare_and_swap", [expected, new, ..]) => {
                let (matches, new) = self.swapped(&old, expected, new, span)?;
                (new, if operation.starts_with("bool") { matches } else { old })
            }
            (_, [expected, new, ..]) if operation.starts_with("compare_exchange") => {
                let place = self.deref(expected, span)?;
                let expected = self.read(&place, span)?;
                let (matches, new) = self.swapped(&old, &expected, new, span)?;
                self.assign_value(&place, old, ValueUse::Discarded, span)?;
                (new, matches)
            }
            (_, [operand, ..]) => {
                let new = self.fetched(operation, &old, operand, span)?;
                (new.clone(), if operation.starts_with("fetch") { old } else { new })
            }
            _ => return fail(span.first, "this atomic operation is not supported"),
        };
        self.assign_value(object, new, ValueUse::Discarded, span)?;
        Ok(result)
    }

    /// Whether a compare-and-swap succeeds, and what it leaves in the object.
    fn swapped(&mut self, old: &Rvalue, expected: &Rvalue, new: &Rvalue, span: Span) -> Understood<(Rvalue, Rvalue)> {
        let (expected, new) = (self.convert(expected.clone(), &old.ty)?, self.convert(new.clone(), &old.ty)?);
        let matches = self.binary(BinaryOp::Equal, old.clone(), expected, span)?;
        let matches = self.convert(matches, &CType::bool()).and_then(|matches| self.keep(matches))?;
        if !old.ty.is_scalar() {
            return fail(span.first, "this atomic operation is not supported");
        }
        Ok((matches.clone(), self.select(matches, new, old.clone(), span)))
    }

    /// The new value of `fetch_add`, `or_and_fetch` and the like. gcc does not scale what it adds to a pointer.
    fn fetched(&mut self, operation: &str, old: &Rvalue, operand: &Rvalue, span: Span) -> Understood<Rvalue> {
        let words =
            ["fetch_and_", "fetch_"].iter().find_map(|prefix| operation.strip_prefix(prefix)).unwrap_or(operation);
        let word = words.split('_').next().unwrap_or_default();
        let op = match word {
            "add" => BinaryOp::Add,
            "sub" => BinaryOp::Subtract,
            "and" | "nand" => BinaryOp::BitAnd,
            "or" => BinaryOp::BitOr,
            "xor" => BinaryOp::BitXor,
            _ => return fail(span.first, "this atomic operation is not supported"),
        };
        let in_bytes = old.ty.is_pointer() && !self.tokens().dialect.clang;
        let left = if in_bytes { self.convert(old.clone(), &CType::void().pointer())? } else { old.clone() };
        let mut new = self.binary(op, left, operand.clone(), span)?;
        if word == "nand" {
            new = self.unary(UnaryOp::Complement, new, span)?;
        }
        self.convert(new, &old.ty)
    }
}
