//! Labels, switches and jumps, and the `cleanup` functions that run when a jump or a block's end leaves a scope.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use super::call::Prepared;
use super::constant::wrap;
use super::emit::{Lvalue, Rvalue};
use super::expression::ValueUse;
use super::{CType, Done, Lowerer};
use crate::front::lex::ConfigurationDoubt;
use crate::front::syntax::ast::{self, Expr, LabelIndex, Marker, Statement};
use crate::front::syntax::{Understood, fail};
use crate::ir::{BinaryOp, Case, Label, LabelId, RegionKind, Span};

#[derive(Default)]
pub struct FunctionJumps {
    labels: Vec<NamedLabel>,
    /// The labels that emitted code jumps to, and those that it places.
    wanted: FxHashSet<LabelId>,
    placed: FxHashSet<LabelId>,
    /// Of the variables in scope, in the order of their declarations.
    cleanups: Vec<Cleanup>,
    /// How many cleanups lie outside the statement that `break`, or `continue`, leaves.
    outside_break: Option<usize>,
    outside_continue: Option<usize>,
    switch: Option<SwitchCases>,
}

struct NamedLabel {
    id: LabelId,
    token: u32,
    address_taken: bool,
}

#[derive(Clone)]
struct Cleanup {
    function: Rvalue,
    variable: Lvalue,
    /// The variable's scope.
    tokens: RangeInclusive<u32>,
    span: Span,
}

pub struct SwitchCases {
    ty: CType,
    cases: Vec<Case>,
    default: Option<LabelId>,
    /// Another configuration may give a case another value.
    may_move: bool,
}

pub enum Enclosure {
    Loop,
    Switch(CType),
    /// Compilers disagree on which loop a `break` in a loop's condition or step leaves.
    LoopClause,
    /// No switch may jump into a statement expression.
    Expression,
}

impl Lowerer<'_> {
    pub(super) fn jumps_for(&mut self, labels: &[ast::Label]) -> FunctionJumps {
        let named = |label: &ast::Label| {
            let name = Some(self.name(label.name).clone());
            let id = self.program.labels.alloc(Label { name });
            NamedLabel { id, token: label.token.unwrap_or(0), address_taken: label.address_taken }
        };
        FunctionJumps { labels: labels.iter().map(named).collect(), ..FunctionJumps::default() }
    }

    fn jumps(&mut self) -> Understood<&mut FunctionJumps> {
        let first = self.unit().outline.entries[self.frame.entry as usize].first;
        self.frame
            .function
            .as_mut()
            .map_or_else(|| fail(first, "a statement stands outside a function"), |function| Ok(&mut function.jumps))
    }

    /// A label may stand in code that is never emitted, such as the operand of `sizeof`.
    pub(super) fn check_labels(&mut self, body: Span) -> Done {
        let jumps = self.jumps()?;
        if jumps.wanted.is_subset(&jumps.placed) { Ok(()) } else { fail(body.first, "a jump leads into an expression") }
    }

    /// Lowers the inside of a construct that changes where jumps lead. A switch also gives its cases.
    pub(super) fn enclosed<T>(
        &mut self,
        enclosure: Enclosure,
        lower: impl FnOnce(&mut Self) -> Understood<T>,
    ) -> Understood<(T, Option<SwitchCases>)> {
        let jumps = self.jumps()?;
        let (outer, here) = ((jumps.outside_break, jumps.outside_continue), Some(jumps.cleanups.len()));
        let mut outer_switch = None;
        match enclosure {
            Enclosure::Loop => (jumps.outside_break, jumps.outside_continue) = (here, here),
            Enclosure::LoopClause => (jumps.outside_break, jumps.outside_continue) = (None, None),
            Enclosure::Expression => outer_switch = Some(jumps.switch.take()),
            Enclosure::Switch(ty) => {
                jumps.outside_break = here;
                outer_switch =
                    Some(jumps.switch.replace(SwitchCases { ty, cases: Vec::new(), default: None, may_move: false }));
            }
        }
        let lowered = lower(self)?;
        let jumps = self.jumps()?;
        (jumps.outside_break, jumps.outside_continue) = outer;
        Ok((lowered, outer_switch.and_then(|outer| std::mem::replace(&mut jumps.switch, outer))))
    }

    pub(super) fn switch(&mut self, value: &Expr, body: &Statement, span: Span) -> Done {
        let tested = self.value(value).and_then(|tested| self.promote(tested))?;
        let (body, cases) = self.enclosed(Enclosure::Switch(tested.ty.clone()), |this| this.statement(body))?;
        let Some(SwitchCases { cases, default, may_move, .. }) = cases.filter(|_| tested.ty.is_integer()) else {
            return fail(value.span.first, "a switch needs an integer");
        };
        let mut ranges: Vec<_> = cases.iter().map(|case| (case.values.start(), case.values.end())).collect();
        ranges.sort();
        if ranges.windows(2).any(|pair| pair[0].1 >= pair[1].0) {
            return fail(span.first, "two cases of the switch have the same value");
        }
        let tested = self.unknown_if(tested, may_move, span);
        self.emit_region(RegionKind::Switch { value: tested.expr, cases, default, body }, span);
        Ok(())
    }

    pub(super) fn marker(&mut self, marker: &Marker, statement: Span) -> Done {
        let span = Span { last: statement.first, ..statement };
        let label = match marker {
            Marker::Label(label) => self.jumps()?.labels[*label].id,
            Marker::Default => self.case(None, span)?,
            Marker::Case { first, last } => {
                let may_move = self.doubt(Span { last: last.as_ref().unwrap_or(first).span.last, ..first.span })
                    > ConfigurationDoubt::None;
                self.jumps()?.switch.iter_mut().for_each(|cases| cases.may_move |= may_move);
                let low = self.constant_integer(first)?;
                let high = last.as_ref().map_or(Ok(low), |last| self.constant_integer(last))?;
                self.case(Some((low, high)), span)?
            }
        };
        if !self.frame.mode.unevaluated {
            self.jumps()?.placed.insert(label);
        }
        self.emit_region(RegionKind::Label(label), span);
        Ok(())
    }

    /// Adds a case to the innermost switch, or its default.
    fn case(&mut self, values: Option<(i128, i128)>, span: Span) -> Understood<LabelId> {
        let label = self.program.labels.alloc(Label { name: None });
        let Some(switch) = &mut self.jumps()?.switch else { return fail(span.first, "the case is not in a switch") };
        match values.map(|(low, high)| wrap(low, &switch.ty).zip(wrap(high, &switch.ty))) {
            Some(Some((low, high))) => switch.cases.extend((low <= high).then_some(Case { values: low..=high, label })),
            None if switch.default.is_none() => switch.default = Some(label),
            _ => return fail(span.first, "the case does not fit the switch"),
        }
        Ok(label)
    }

    /// `break` or `continue`.
    pub(super) fn leave(&mut self, jump: RegionKind, span: Span) -> Done {
        let jumps = self.jumps()?;
        let outside = if matches!(jump, RegionKind::Break) { jumps.outside_break } else { jumps.outside_continue };
        let Some(outside) = outside else { return fail(span.first, "the jump is not in a loop's body") };
        self.run_cleanups(outside)?;
        self.emit_region(jump, span);
        Ok(())
    }

    pub(super) fn goto(&mut self, label: LabelIndex, span: Span) -> Done {
        let is_emitted = !self.frame.mode.unevaluated;
        let jumps = self.jumps()?;
        let NamedLabel { id, token, .. } = jumps.labels[label];
        jumps.wanted.extend(is_emitted.then_some(id));
        let outside = jumps.cleanups.iter().take_while(|cleanup| cleanup.tokens.contains(&token)).count();
        self.run_cleanups(outside)?;
        self.emit_region(RegionKind::Goto(id), span);
        Ok(())
    }

    pub(super) fn goto_if(&mut self, condition: &Rvalue, label: LabelIndex, span: Span) -> Done {
        let ((), jump) = self.capture(|this| this.goto(label, span))?;
        let then = self.seal(jump, span);
        self.emit_region(RegionKind::If { condition: condition.expr, then, otherwise: None }, span);
        Ok(())
    }

    /// A label's address is its number in the function, from 1.
    pub(super) fn label_address(&mut self, label: LabelIndex, span: Span) -> Rvalue {
        self.integer(label as i128 + 1, CType::void().pointer(), span)
    }

    /// Tests the address against each label whose address the function takes. No other target is defined.
    pub(super) fn computed_goto(&mut self, address: &Expr, span: Span) -> Done {
        let address = self.value(address).and_then(|address| self.shareable(address))?;
        let labels = self.jumps()?.labels.iter().enumerate();
        let targets: Vec<LabelIndex> =
            labels.filter(|(_, label)| label.address_taken).map(|(index, _)| index).collect();
        let Some((&last, others)) = targets.split_last() else {
            return fail(span.first, "no label's address is taken");
        };
        for &label in others {
            let own = self.label_address(label, span);
            let is_chosen = self.binary(BinaryOp::Equal, address.clone(), own, span)?;
            self.goto_if(&is_chosen, label, span)?;
        }
        self.goto(last, span)
    }

    pub(super) fn return_statement(&mut self, value: Option<&Expr>, span: Span) -> Done {
        let result = self.frame.function.as_ref().map_or_else(CType::void, |function| function.result.clone());
        let mut returned = None;
        match value {
            Some(value) if result.is_void() => self.discard(value)?,
            Some(value) => {
                let value = self.value(value).and_then(|value| self.convert(value, &result))?;
                returned = Some(if self.cleanup_count() > 0 { self.keep(value)? } else { value }.expr);
            }
            None => {}
        }
        self.run_cleanups(0)?;
        self.emit_region(RegionKind::Return(returned), span);
        Ok(())
    }

    pub(super) fn cleanup_count(&self) -> usize {
        self.frame.function.as_ref().map_or(0, |function| function.jumps.cleanups.len())
    }

    pub(super) fn add_cleanup(&mut self, function: &Expr, variable: &Lvalue, span: Span) -> Done {
        let (function, tokens) = (self.value(function)?, span.last..=self.innermost_scope().end);
        self.jumps()?.cleanups.push(Cleanup { function, variable: variable.clone(), tokens, span });
        Ok(())
    }

    /// Emits all the cleanups but the first `outside` ones, latest first.
    fn run_cleanups(&mut self, outside: usize) -> Done {
        let due = self.jumps()?.cleanups[outside..].to_vec();
        for Cleanup { function, variable, span, .. } in due.into_iter().rev() {
            let address = self.address(&variable, span)?;
            let call = self.pending_call(vec![function, address], span)?;
            self.finish_call(Prepared::Call(call), ValueUse::Discarded)?;
        }
        Ok(())
    }

    /// At the end of a scope, runs and drops the cleanups that it added.
    pub(super) fn end_cleanups(&mut self, outside: usize) -> Done {
        if self.cleanup_count() > outside {
            self.run_cleanups(outside)?;
            self.jumps()?.cleanups.truncate(outside);
        }
        Ok(())
    }
}
