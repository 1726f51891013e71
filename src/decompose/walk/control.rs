//! Follows branches and forward jumps, with the condition of each path, and joins the paths again.
//!
//! A path that aborts the program just ends. Where no jump is pending, the rest is reached as often as the start.

use std::mem::{replace, take};

use super::{AffineValue, AffineWalker, Executor, JumpDestination, PendingJump, WalkState};
use crate::decompose::constraints::Condition;
use crate::decompose::mapping::{MappingAction, WorkPlacement};
use crate::ir::{Case, ExprId, LabelId, RegionId, RegionKind, Span};

impl AffineWalker<'_> {
    pub(super) fn region(&mut self, id: RegionId) {
        if self.regions_left == 0 {
            return self.give_up(self.program[id].span, "the loops and calls here are nested too deeply to follow");
        }
        self.regions_left -= 1;
        if !self.is_reached && !self.jumps.iter().any(|jump| matches!(jump.target, JumpDestination::Label(_))) {
            return;
        }
        let mut outer = None;
        for action in self.mapping.actions(id) {
            match action {
                MappingAction::Place(placement) => {
                    let placed = self.placed(placement);
                    outer.get_or_insert(replace(&mut self.executor, placed));
                }
                &MappingAction::Bind(array) => {
                    let variable = self.mapping.arrays[array].variable;
                    self.state.values.get(&variable).cloned().into_iter().for_each(|value| self.store(variable, value));
                }
                MappingAction::Invalidate(_) => {}
            }
        }
        if self.is_reached && !self.program[id].pragmas.is_empty() {
            self.directed(id)
        } else {
            self.follow(id)
        }
        if let Some(outer) = outer {
            self.executor = outer;
        }
    }

    fn placed(&mut self, placement: &WorkPlacement) -> Executor {
        let inherited = match &self.executor {
            Executor::Owner { template, positions } if *template == placement.template => positions.clone(),
            _ => vec![None; placement.positions.len()],
        };
        let positions = placement
            .positions
            .iter()
            .zip(inherited)
            .map(|(own, inherited)| own.as_ref().map(|own| self.position(own, placement)).or(inherited));
        Executor::Owner { positions: positions.collect(), template: placement.template }
    }

    pub(super) fn follow(&mut self, id: RegionId) {
        let span = self.program[id].span;
        match &self.program[id].kind {
            RegionKind::Sequence(children) => children.iter().for_each(|&child| self.region(child)),
            RegionKind::If { condition, then, otherwise } => self.branch(*condition, [Some(*then), *otherwise], span),
            RegionKind::Switch { value, cases, default, body } => self.switch(*value, cases, *default, *body),
            RegionKind::Label(label) => _ = self.arrive(JumpDestination::Label(*label), 0, span),
            _ if !self.is_reached => {}
            RegionKind::Block(instructions) => {
                for &instruction in instructions {
                    if self.is_reached {
                        self.instruction(instruction);
                    }
                }
            }
            RegionKind::Loop(parts) => self.repeat(id, parts),
            RegionKind::Goto(label) => self.jump(JumpDestination::Label(*label), None),
            RegionKind::Break => self.jump(JumpDestination::Break, None),
            RegionKind::Continue => self.jump(JumpDestination::Continue, None),
            RegionKind::Return(result) => {
                let result = result.map(|result| self.value(result));
                match self.path.is_empty() && is_failure(result.as_ref()) {
                    true => self.is_reached = false,
                    false => self.jump(JumpDestination::Return, result),
                }
            }
        }
    }

    pub(super) fn jump(&mut self, target: JumpDestination, result: Option<AffineValue>) {
        self.jumps.push(PendingJump { target, state: take(&mut self.state), result });
        self.is_reached = false;
    }

    /// Joins the jumps to `target`, from number `first` on, with the normal flow. Returns what they return.
    pub(super) fn arrive(&mut self, target: JumpDestination, first: usize, span: Span) -> Option<AffineValue> {
        let arriving: Vec<PendingJump> =
            self.jumps.extract_if(first.min(self.jumps.len()).., |jump| jump.target == target).collect();
        let mut result = None;
        for jump in arriving.into_iter().rev() {
            let taken = self.join(jump.state, span);
            result = match (jump.result, result) {
                (Some(then), Some(otherwise)) => Some(self.either(&taken, then, otherwise, span)),
                (then, otherwise) => then.or(otherwise),
            };
        }
        result
    }

    /// Adds another path to the present one, and returns the condition that tells it from the present one.
    fn join(&mut self, other: WalkState, span: Span) -> Condition {
        if !replace(&mut self.is_reached, true) {
            self.state = other;
            return Condition::Constant(true);
        }
        let shared = self.state.guard.iter().zip(&other.guard).take_while(|(ours, theirs)| ours == theirs).count();
        let (ours, theirs) =
            (Condition::all(&self.state.guard.split_off(shared)), Condition::all(&other.guard[shared..]));
        self.state.guard.extend(Some(theirs.clone().or(ours)).filter(|either| *either != Condition::Constant(true)));
        for (variable, then) in other.values {
            let value = match self.state.values.remove(&variable) {
                Some(otherwise) => self.either(&theirs, then, otherwise, span),
                None => then,
            };
            self.state.values.insert(variable, value);
        }
        theirs
    }

    /// Runs `inside`, after which the guard is as before unless a jump has left.
    pub(super) fn enclosed<T>(&mut self, inside: impl FnOnce(&mut Self, usize) -> T) -> T {
        let is_closed =
            self.is_reached && !self.jumps.iter().any(|jump| matches!(jump.target, JumpDestination::Label(_)));
        let (guard, pending) = (self.state.guard.clone(), self.jumps.len());
        let result = inside(self, pending);
        if is_closed && self.jumps.len() == pending {
            self.state.guard = guard;
        }
        result
    }

    fn branch(&mut self, condition: ExprId, arms: [Option<RegionId>; 2], span: Span) {
        let condition = if self.is_reached { self.condition(condition) } else { Condition::Constant(false) };
        self.enclosed(|walker, _| {
            let (start, was_reached) = (take(&mut walker.state), walker.is_reached);
            let mut ends = Vec::new();
            for (arm, condition) in arms.into_iter().zip([condition.clone(), condition.negated()]) {
                let (accesses, jumps) = (walker.accesses.len(), walker.jumps.len());
                walker.state = start.clone();
                walker.is_reached = was_reached && condition != Condition::Constant(false);
                let is_certain = condition == Condition::Constant(true);
                walker.state.guard.extend((!is_certain).then_some(condition));
                arm.into_iter().for_each(|arm| walker.region(arm));
                if walker.is_reached {
                    ends.push(take(&mut walker.state));
                } else if walker.jumps.len() == jumps && !is_certain {
                    walker.accesses.truncate(accesses);
                    walker.frames.iter_mut().for_each(|frame| frame.first_access = frame.first_access.min(accesses));
                }
            }
            walker.is_reached = false;
            ends.into_iter().rev().for_each(|end| _ = walker.join(end, span));
        });
    }

    fn switch(&mut self, value: ExprId, cases: &[Case], default: Option<LabelId>, body: RegionId) {
        let value = self.is_reached.then(|| self.integer(value));
        self.enclosed(|walker, pending| {
            if let Some(value) = value {
                let (start, mut unmatched) = (take(&mut walker.state), Condition::Constant(true));
                let leave = |walker: &mut Self, target, condition: Condition| {
                    if condition != Condition::Constant(false) {
                        walker.state = start.clone();
                        walker.state.guard.push(condition);
                        walker.jump(target, None);
                    }
                };
                for Case { values, label } in cases {
                    let from_first = walker.symbols.not_negative(value.clone() + -values.start());
                    let matches = from_first.and(walker.symbols.not_negative(-value.clone() + *values.end()));
                    unmatched = unmatched.and(matches.negated());
                    leave(walker, JumpDestination::Label(*label), matches);
                }
                leave(walker, default.map_or(JumpDestination::Break, JumpDestination::Label), unmatched);
            }
            walker.region(body);
            walker.arrive(JumpDestination::Break, pending, walker.program[body].span);
        });
    }
}

/// Whether an exit status certainly reports a failure.
fn is_failure(status: Option<&AffineValue>) -> bool {
    matches!(status, Some(AffineValue::Int(status)) if status.as_constant().is_some_and(|status| status as u8 != 0))
}
