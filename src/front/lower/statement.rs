//! Statements. Each becomes one region, nested as it is written.

use super::emit::{PendingStep, PendingSteps, Rvalue};
use super::expression::ValueUse;
use super::jump::Enclosure;
use super::scope::Binding;
use super::{CType, Done, Lowerer, LoweringMode};
use crate::front::syntax::Understood;
use crate::front::syntax::ast::{Asm, Expr, ExprKind, For, Statement, StatementKind};
use crate::ir::{self, BinaryOp, InstructionKind, Loop, Pragma, RegionId, RegionKind, Span};

fn category(kind: &StatementKind) -> ir::Statement {
    match kind {
        StatementKind::Compound(_) => ir::Statement::Compound,
        StatementKind::Declaration(_) => ir::Statement::Declaration,
        StatementKind::Expression(_) | StatementKind::Asm(_) => ir::Statement::Expression,
        StatementKind::If { .. } => ir::Statement::If,
        StatementKind::Switch { .. } => ir::Statement::Switch,
        StatementKind::While { .. } => ir::Statement::While,
        StatementKind::DoWhile { .. } => ir::Statement::DoWhile,
        StatementKind::For(_) => ir::Statement::For,
        StatementKind::Labelled(..) => ir::Statement::Labelled,
        StatementKind::Goto(_)
        | StatementKind::ComputedGoto(_)
        | StatementKind::Break
        | StatementKind::Continue
        | StatementKind::Return(_) => ir::Statement::Jump,
    }
}

impl Lowerer<'_> {
    pub(super) fn statement(&mut self, statement: &Statement) -> Understood<RegionId> {
        let ((), effects) = self.capture(|this| this.statement_steps(statement))?;
        Ok(self.statement_region(effects, category(&statement.kind), statement.span))
    }

    fn statement_region(&mut self, effects: PendingSteps, category: ir::Statement, span: Span) -> RegionId {
        use ir::Statement::*;
        let region = match (category, &effects.steps[..]) {
            (Declaration | Expression, _) => self.seal(effects, span),
            (If | Switch | While | DoWhile | For | Jump, &[PendingStep::Region(only)]) => only,
            (_, steps) => {
                let children = self.sequence(steps);
                self.new_region(RegionKind::Sequence(children), span)
            }
        };
        self.program.regions[region].statement = Some(category);
        self.program.regions[region].pragmas = self.pragmas_before(span.first);
        region
    }

    fn pragmas_before(&self, token: u32) -> Vec<Pragma> {
        let span = Span { unit: self.frame.unit, first: token, last: token };
        self.tokens()
            .pragmas_before(token)
            .iter()
            .map(|pragma| Pragma { text: pragma.text.clone(), span, position: pragma.position.clone() })
            .collect()
    }

    fn emit_statement(&mut self, statement: &Statement) -> Done {
        self.as_statement(statement, |this| this.statement_steps(statement))
    }

    /// The statements between the braces of `block`. Pragmas that end it stand on an empty region.
    pub(super) fn block_items(&mut self, statements: &[Statement], block: Span) -> Done {
        statements.iter().try_for_each(|statement| self.emit_statement(statement))?;
        let pragmas = self.pragmas_before(block.last);
        if !pragmas.is_empty() {
            let region = self.new_region(RegionKind::Sequence(Vec::new()), Span { first: block.last, ..block });
            self.program.regions[region].pragmas = pragmas;
            self.frame.steps.push(PendingStep::Region(region));
        }
        Ok(())
    }

    fn statement_steps(&mut self, statement: &Statement) -> Done {
        let span = statement.span;
        match &statement.kind {
            StatementKind::Compound(statements) => self.scoped(span.last, |this| this.block_items(statements, span)),
            StatementKind::Declaration(declaration) => self.declaration(declaration),
            StatementKind::Expression(expr) => expr.iter().try_for_each(|expr| self.discard(expr)),
            StatementKind::If { condition, then, otherwise } => {
                self.if_statement(condition, then, otherwise.as_deref(), span)
            }
            StatementKind::Switch { value, body } => self.switch(value, body, span),
            StatementKind::While { condition, body } => self.emit_loop(Some(condition), None, body, false, span),
            StatementKind::DoWhile { body, condition } => self.emit_loop(Some(condition), None, body, true, span),
            StatementKind::For(clauses) => self.scoped(span.last, |this| {
                let For { first, condition, step, body } = &**clauses;
                this.statement_steps(first)?;
                this.emit_loop(condition.as_ref(), step.as_ref(), body, false, span)
            }),
            StatementKind::Labelled(marker, marked) => {
                self.marker(marker, span)?;
                marked.iter().try_for_each(|marked| self.emit_statement(marked))
            }
            StatementKind::Goto(label) => self.goto(*label, span),
            StatementKind::ComputedGoto(address) => self.computed_goto(address, span),
            StatementKind::Break => self.leave(RegionKind::Break, span),
            StatementKind::Continue => self.leave(RegionKind::Continue, span),
            StatementKind::Return(value) => self.return_statement(value.as_ref(), span),
            StatementKind::Asm(asm) => self.asm(asm, span),
        }
    }

    fn if_statement(&mut self, condition: &Expr, then: &Statement, otherwise: Option<&Statement>, span: Span) -> Done {
        let (condition, then) = (self.condition(condition)?.expr, self.statement(then)?);
        let otherwise = otherwise.map(|otherwise| self.statement(otherwise)).transpose()?;
        self.emit_region(RegionKind::If { condition, then, otherwise }, span);
        Ok(())
    }

    fn emit_loop(
        &mut self,
        condition: Option<&Expr>,
        step: Option<&Expr>,
        body: &Statement,
        body_first: bool,
        span: Span,
    ) -> Done {
        let (head, tested) = self.loop_clause(condition, Self::condition)?;
        let (step, _) = self.loop_clause(step, Self::discard)?;
        let (body, _) = self.enclosed(Enclosure::Loop, |this| this.statement(body))?;
        let condition = tested.map(|tested| tested.expr);
        self.emit_region(RegionKind::Loop(Loop { head, condition, body, step, body_first }), span);
        Ok(())
    }

    /// A loop's condition or step, with the region of its effects if it has any.
    fn loop_clause<T>(
        &mut self,
        clause: Option<&Expr>,
        lower: fn(&mut Self, &Expr) -> Understood<T>,
    ) -> Understood<(Option<RegionId>, Option<T>)> {
        let Some(clause) = clause else { return Ok((None, None)) };
        let ((lowered, effects), _) =
            self.enclosed(Enclosure::LoopClause, |this| this.capture(|this| lower(this, clause)))?;
        Ok((self.seal_if_any(effects, clause.span), Some(lowered)))
    }

    /// GNU C's `({ ...; value; })`.
    pub(super) fn statement_expression(&mut self, compound: &Statement, usage: ValueUse) -> Understood<Rvalue> {
        self.in_expression(|this| match (&compound.kind, usage) {
            (StatementKind::Compound(statements), ValueUse::Value) if !statements.is_empty() => {
                let (earlier, last) = statements.split_at(statements.len() - 1);
                this.as_statement(compound, |this| {
                    this.scoped(compound.span.last, |this| {
                        earlier.iter().try_for_each(|statement| this.emit_statement(statement))?;
                        this.last_statement(&last[0])
                    })
                })
            }
            _ => this.emit_statement(compound).map(|()| this.void(compound.span)),
        })
    }

    /// The statement that gives a statement expression its value.
    fn last_statement(&mut self, statement: &Statement) -> Understood<Rvalue> {
        self.as_statement(statement, |this| match &statement.kind {
            StatementKind::Expression(Some(expr)) => {
                let value = this.value(expr)?;
                if value.ty.is_void() { Ok(value) } else { this.keep(value) }
            }
            StatementKind::Labelled(marker, Some(marked)) => {
                this.marker(marker, statement.span)?;
                this.last_statement(marked)
            }
            _ => this.statement_steps(statement).map(|()| this.void(statement.span)),
        })
    }

    /// Emits what `lower` emits as the region of a statement.
    fn as_statement<T>(
        &mut self,
        statement: &Statement,
        lower: impl FnOnce(&mut Self) -> Understood<T>,
    ) -> Understood<T> {
        let (lowered, effects) = self.capture(lower)?;
        let region = self.statement_region(effects, category(&statement.kind), statement.span);
        self.frame.steps.push(PendingStep::Region(region));
        Ok(lowered)
    }

    fn in_expression<T>(&mut self, lower: impl FnOnce(&mut Self) -> Understood<T>) -> Understood<T> {
        let mode = LoweringMode { unevaluated: self.frame.mode.unevaluated, ..LoweringMode::default() };
        self.frame.clobbers += 1;
        Ok(self.in_mode(mode, |this| this.enclosed(Enclosure::Expression, lower))?.0)
    }

    fn asm(&mut self, asm: &Asm, span: Span) -> Done {
        let (mut outputs, mut inputs) = (Vec::new(), Vec::new());
        for (output, is_read) in &asm.outputs {
            let place = self.lvalue(output)?;
            if *is_read {
                inputs.push(self.read(&place, output.span)?);
            }
            outputs.push(place.place);
        }
        inputs.extend(self.values(&asm.inputs)?);
        for &word in asm.words.iter().filter(|_| asm.clobbers_memory) {
            if let Some(Binding::Linked(_)) = self.lookup(word)
                && let Ok(place) = self.lvalue(&Expr { kind: ExprKind::Name(word), span, depth: 1 })
            {
                inputs.push(self.address(&place, span)?);
            }
        }
        let inputs = inputs.iter().filter(|input| !input.ty.is_void()).map(|input| input.expr).collect();
        // `asm goto` goes where an output of its own says.
        let choice = if asm.labels.is_empty() { None } else { Some(self.temporary(&CType::int(), span)?) };
        outputs.extend(choice.iter().map(|choice| choice.place));
        self.emit(InstructionKind::Asm { outputs, inputs, clobbers_memory: asm.clobbers_memory }, span);
        for (choice, &label) in choice.iter().cycle().zip(&asm.labels) {
            let (choice, own) = (self.load(choice, span), self.integer(label as i128, CType::int(), span));
            let is_chosen = self.binary(BinaryOp::Equal, choice, own, span)?;
            self.goto_if(&is_chosen, label, span)?;
        }
        Ok(())
    }
}
