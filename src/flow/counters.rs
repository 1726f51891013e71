//! The variables that count the turns of a loop.

use rustc_hash::FxHashSet;

use super::library::constant;
use super::{Flow, Paths};
use crate::ir::*;

/// It moves by one in each turn of its loop, and changes in no other way.
#[derive(Clone, Copy)]
pub struct LoopCounter {
    pub variable: VariableId,
    /// 1 or -1.
    pub step: i128,
    moved_by: InstructionId,
}

/// `for (…; counter < bound; counter++)`, which nothing leaves early. The loop may change what the bound reads.
pub struct CountedLoop {
    pub counter: VariableId,
    pub bound: ExprId,
    /// Whether the test is `<=`.
    pub is_inclusive: bool,
}

fn is_wide(program: &Program, ty: TypeId) -> bool {
    matches!(program.types[ty], Type::Int { bytes: 4.., .. })
}

/// An expression without its conversions between integers of at least 32 bits, in which counters do not wrap.
fn unwidened(program: &Program, mut expr: ExprId) -> ExprId {
    while let ExprKind::Convert(operand) = program[expr].kind
        && is_wide(program, program[expr].ty)
        && is_wide(program, program[operand].ty)
    {
        expr = operand;
    }
    expr
}

fn is_value_of(program: &Program, expr: ExprId, variable: VariableId) -> bool {
    matches!(program[unwidened(program, expr)].kind, ExprKind::Load(place) if !program[place].volatile && matches!(program[place].kind, PlaceKind::Variable(it) if it == variable))
}

impl Flow<'_> {
    /// The constant that an assignment adds to its own variable.
    pub fn step_of(&self, instruction: InstructionId) -> Option<(VariableId, i128)> {
        let program = self.program;
        let InstructionKind::Assign { place, value } = program[instruction].kind else { return None };
        let variable = self.paths().as_variable(place).filter(|&it| is_wide(program, program[it].ty))?;
        let is_itself = |expr| is_value_of(program, expr, variable);
        let number = |expr| constant(program, expr).or_else(|| self.constant(expr));
        let step = match program[unwidened(program, value)].kind {
            ExprKind::Binary(BinaryOp::Add, left, right) if is_itself(left) => number(right)?,
            ExprKind::Binary(BinaryOp::Add, left, right) if is_itself(right) => number(left)?,
            ExprKind::Binary(BinaryOp::Subtract, left, right) if is_itself(left) => -number(right)?,
            _ => return None,
        };
        (step != 0 && step.abs() < 1 << 30).then_some((variable, step))
    }
}

impl Paths<'_> {
    /// Whether a loop lies around a region, or around some call that may lead to it.
    pub fn may_repeat(&self, region: RegionId) -> bool {
        let (parents, mut pending, mut seen) = (self.flow.parents(), vec![region], FxHashSet::default());
        while let Some(region) = pending.pop() {
            let function = parents.function(region);
            let callers = self.flow.all_callers(function).or((Some(function) == self.program.main).then_some(&[][..]));
            let is_in_loop = parents.ancestors(region).any(|it| self.as_loop(it).is_some());
            let (Some(callers), false) = (callers, is_in_loop) else { return true };
            pending.extend(callers.iter().filter_map(|&call| parents.block(call)).filter(|&it| seen.insert(it)));
        }
        false
    }

    /// The one instruction of a region that may change a variable, if it sets the whole of it.
    pub fn only_setter(&self, region: RegionId, variable: VariableId) -> Option<InstructionId> {
        let place = self.place_of(variable)?;
        let mut writers = self.program.instructions_in(region).filter(|&id| self.may_write(id, place));
        writers.next().filter(|&id| writers.next().is_none() && self.sets(id, variable))
    }

    /// The first counter that the condition of a loop names.
    pub fn counter(&self, region: RegionId) -> Option<LoopCounter> {
        let repeated = self.as_loop(region)?;
        let continues = self.escapes(repeated.body).any(|jump| matches!(self.program[jump].kind, RegionKind::Continue));
        self.program.variables_in(repeated.condition?).find_map(|variable| {
            let moved_by = self.only_setter(region, variable)?;
            let mut inner = self.around(moved_by).take_while(|&it| it != region);
            let always_runs = inner.all(|it| self.is_straight(it) && !(continues && it == repeated.body));
            let (_, step) =
                self.flow.step_of(moved_by).filter(|it| it.0 == variable && it.1.abs() == 1 && always_runs)?;
            Some(LoopCounter { variable, step, moved_by })
        })
    }

    /// The counter of a loop, if the third clause of a `for` moves it, so that it stays the same through the body.
    pub fn counter_in_step(&self, region: RegionId) -> Option<LoopCounter> {
        let step = self.as_loop(region)?.step?;
        self.counter(region).filter(|counter| self.around(counter.moved_by).any(|it| it == step))
    }

    pub fn counted_loop(&self, region: RegionId) -> Option<CountedLoop> {
        let (repeated, counter) =
            (self.as_loop(region)?, self.counter_in_step(region).filter(|it| it.step == 1)?.variable);
        let ExprKind::Binary(op @ (BinaryOp::Less | BinaryOp::LessEqual), left, bound) =
            self.program[repeated.condition?].kind
        else {
            return None;
        };
        let is_plain = !repeated.body_first
            && is_value_of(self.program, left, counter)
            && self.escapes(repeated.body).next().is_none();
        is_plain.then_some(CountedLoop { counter, bound, is_inclusive: op == BinaryOp::LessEqual })
    }
}
