//! Turns a loop into one symbolic turn, or unrolls it where that leaves less unknown.
//!
//! A first pass, with a fresh symbol in each variable that the loop changes, shows which of them move by a fixed
//! step. In the second pass those are sums in the turn's number, and the others are unknown. If some swap between two
//! values, as the pointers to an old and a new grid do, the second pass is made once for even turns and once for odd.

use std::mem::replace;
use std::rc::Rc;

use super::symbols::{UnknownCause, UnknownReason};
use super::{
    AffineValue, AffineWalker, ArrayAccess, JumpDestination, MOST_REGIONS, PendingJump, SymbolicLoop, Trips, WalkState,
};
use crate::decompose::constraints::{Affine, AffineSymbol, Condition};
use crate::ir::{Loop, RegionId, Span, Storage, Variable, VariableId};

const MOST_UNROLLED_TURNS: i128 = 256;
const MOST_UNROLLED_ACCESSES: usize = 4096;

/// The regions that may be entered to unroll a loop for its accesses, and one that only computes a number.
const MOST_UNROLLED_REGIONS: u64 = 500_000;
const MOST_COMPUTING_REGIONS: u64 = 10_000;

/// How a loop changes a variable that has a value before it.
#[derive(Clone, Copy, PartialEq)]
enum VariableChange {
    Step(i128),
    /// It stays an integer, or a pointer into the same object.
    Irregular,
    /// A pointer that moves between objects.
    Wanders,
}

/// A variable, and its values at the start of even and of odd turns.
type Swap = (VariableId, [AffineValue; 2]);

/// What a walk over a loop added and left, so that another way of walking it can be tried.
struct LoopAttempt {
    state: WalkState,
    is_reached: bool,
    accesses: Vec<ArrayAccess>,
    jumps: Vec<PendingJump>,
}

fn moved(value: &AffineValue, by: Affine) -> AffineValue {
    match value {
        AffineValue::Int(sum) => AffineValue::Int(sum.clone() + by),
        AffineValue::Into(array, offset) => AffineValue::Into(*array, offset.clone() + by),
        other => other.clone(),
    }
}

fn change(old: &AffineValue, new: Option<&AffineValue>) -> VariableChange {
    let by = |old: &Affine, new: &Affine| {
        (new.clone() - old.clone()).as_constant().map_or(VariableChange::Irregular, VariableChange::Step)
    };
    match (old, new) {
        (AffineValue::Int(old), Some(AffineValue::Int(new))) => by(old, new),
        (AffineValue::Into(array, old), Some(AffineValue::Into(same, new))) if array == same => by(old, new),
        (AffineValue::Unknown(_), _) => VariableChange::Wanders,
        (AffineValue::Int(_), _) => VariableChange::Irregular,
        (
            AffineValue::Elsewhere | AffineValue::Allocation(_),
            Some(AffineValue::Elsewhere | AffineValue::Allocation(_)),
        ) => VariableChange::Irregular,
        (old, new) if Some(old) == new => VariableChange::Irregular,
        _ => VariableChange::Wanders,
    }
}

/// Tells only whether a pointer stays with its object.
fn loose_change(old: &AffineValue, new: Option<&AffineValue>) -> VariableChange {
    if change(old, new) == VariableChange::Wanders { VariableChange::Wanders } else { VariableChange::Irregular }
}

/// Constraints that together are the condition, if it is one that stays false once it has become so.
fn limits(condition: &Condition, turn: AffineSymbol) -> Option<Vec<Affine>> {
    match condition {
        Condition::Constant(true) => Some(Vec::new()),
        Condition::NotNegative(limit) => (limit.coefficient(turn) <= 0).then(|| vec![limit.clone()]),
        Condition::Both(parts) => Some([limits(&parts[0], turn)?, limits(&parts[1], turn)?].concat()),
        // A loop that ends does not step over the value that `!=` waits for.
        Condition::Not(inner) => match inner.atoms()[..] {
            [one, other] if *one == -other.clone() && one.coefficient(turn) != 0 && inner.cases(true)?.len() == 1 => {
                Some(vec![one.clone() * -one.coefficient(turn).signum() + -1])
            }
            _ => None,
        },
        Condition::Constant(false) => None,
    }
}

impl AffineWalker<'_> {
    pub(super) fn repeat(&mut self, id: RegionId, parts: &Loop) {
        let span = self.program[id].span;
        // A variable without a value before the loop may still have one from an earlier turn.
        let function = self.parents.function(id);
        for &variable in &self.effects_of_region(id).assigned {
            let Variable { name, storage, .. } = &self.program[variable];
            if name.is_some()
                && matches!(storage, Storage::Automatic(owner) if *owner == function)
                && self.is_tracked(variable)
            {
                self.state
                    .values
                    .entry(variable)
                    .or_insert(AffineValue::Unknown(UnknownCause { span, reason: UnknownReason::Changes(variable) }));
            }
        }
        self.enclosed(|walker, pending| {
            if parts.body_first {
                walker.body_and_step(parts, span);
            }
            if walker.is_reached {
                walker.remaining_turns(id, parts);
            }
            walker.arrive(JumpDestination::Break, pending, span);
        });
    }

    fn head_and_condition(&mut self, parts: &Loop) -> Condition {
        self.start_pass();
        parts.head.into_iter().for_each(|head| self.region(head));
        match parts.condition {
            _ if !self.is_reached => Condition::Constant(false),
            Some(condition) => self.condition(condition),
            None => Condition::Constant(true),
        }
    }

    fn body_and_step(&mut self, parts: &Loop, span: Span) {
        self.enclosed(|walker, pending| {
            walker.region(parts.body);
            walker.arrive(JumpDestination::Continue, pending, span);
        });
        parts.step.into_iter().for_each(|step| self.region(step));
    }

    /// Runs `walk` from a copy of the state, and takes back all that it did.
    fn attempt<T>(&mut self, walk: impl FnOnce(&mut Self) -> T) -> (T, LoopAttempt) {
        let (start, accesses, jumps) = (self.state.clone(), self.accesses.len(), self.jumps.len());
        let result = walk(self);
        let (state, is_reached) = (replace(&mut self.state, start), replace(&mut self.is_reached, true));
        let jumps = self.jumps.split_off(jumps.min(self.jumps.len()));
        (result, LoopAttempt { state, is_reached, accesses: self.accesses.split_off(accesses), jumps })
    }

    fn remaining_turns(&mut self, id: RegionId, parts: &Loop) {
        let first_symbol = AffineSymbol(self.symbols.count());
        let (trips, mut outcome) = self.attempt(|walker| walker.symbolically(id, parts));
        let is_new_doubt = |value: &AffineValue| {
            let AffineValue::Int(sum) = value else { return false };
            sum.symbols().any(|symbol| symbol >= first_symbol && self.symbols.doubt(symbol).is_some())
        };
        let budget = match trips {
            _ if self.is_probing => None,
            Trips::Unknown(_) => Some(MOST_UNROLLED_REGIONS),
            Trips::Exactly(..=MOST_UNROLLED_TURNS) if outcome.accesses.is_empty() => {
                outcome.state.values.values().any(is_new_doubt).then_some(MOST_COMPUTING_REGIONS)
            }
            Trips::Exactly(..=MOST_UNROLLED_TURNS) => {
                self.may_gain_from_numbers(&outcome.accesses, first_symbol).then_some(MOST_UNROLLED_REGIONS)
            }
            Trips::Exactly(_) | Trips::Varying => None,
        };
        // Unrolling is optional, so it leaves half of the walk's regions to what is not.
        if let Some(budget) = budget.filter(|_| self.regions_left > MOST_REGIONS / 2) {
            let must_gain = matches!(trips, Trips::Exactly(_)).then_some(first_symbol);
            if let (true, unrolled) = self.attempt(|walker| walker.unroll(id, parts, must_gain, budget)) {
                outcome = unrolled;
            }
        }
        (self.state, self.is_reached) = (outcome.state, outcome.is_reached);
        self.accesses.extend(outcome.accesses);
        self.jumps.extend(outcome.jumps);
        self.start_pass();
    }

    /// Whether an access rests on a symbol, from `first` on, that would be a number if the turn were one.
    fn may_gain_from_numbers(&self, accesses: &[ArrayAccess], first: AffineSymbol) -> bool {
        accesses.iter().any(|access| {
            let conditions = access.guard.iter().chain(access.loops.iter().map(|turns| &turns.condition));
            let sums =
                conditions.flat_map(Condition::atoms).chain(&access.subscripts).chain(access.executor.positions());
            let mut doubts = self
                .symbols
                .closure(sums)
                .into_iter()
                .filter(|&symbol| symbol >= first)
                .filter_map(|symbol| self.symbols.doubt(symbol));
            doubts.any(|doubt| {
                matches!(
                    doubt.reason,
                    UnknownReason::NotAffine(_)
                        | UnknownReason::Changes(_)
                        | UnknownReason::Table(_)
                        | UnknownReason::LeftEarly
                )
            })
        })
    }

    /// Returns whether the loop ended soon, on conditions that were all constant.
    fn unroll(&mut self, id: RegionId, parts: &Loop, must_gain: Option<AffineSymbol>, budget: u64) -> bool {
        let (accesses, jumps, spared) = (self.accesses.len(), self.jumps.len(), self.regions_left - budget);
        for _ in 0..=MOST_UNROLLED_TURNS {
            let before = self.accesses.len();
            match self.head_and_condition(parts) {
                Condition::Constant(true) => self.body_and_step(parts, self.program[id].span),
                condition => return condition == Condition::Constant(false),
            }
            let is_useless = must_gain.is_some_and(|first| self.may_gain_from_numbers(&self.accesses[before..], first));
            if is_useless || self.accesses.len() - accesses > MOST_UNROLLED_ACCESSES || self.regions_left <= spared {
                return false;
            }
            if !self.is_reached || self.jumps.len() > jumps {
                return !self.is_reached;
            }
        }
        false
    }

    /// Gives each changed variable its value after `turns` turns.
    fn advance(
        &mut self,
        start: &WalkState,
        changes: &[(VariableId, VariableChange)],
        turns: Option<&Affine>,
        span: Span,
    ) {
        for &(variable, change) in changes {
            let (before, doubt) =
                (&start.values[&variable], UnknownCause { span, reason: UnknownReason::Changes(variable) });
            let value = match (change, turns) {
                (VariableChange::Step(0), _) => before.clone(),
                (VariableChange::Step(step), Some(turns)) => moved(before, turns.clone() * step),
                (VariableChange::Wanders, _) => AffineValue::Unknown(doubt),
                _ if matches!(before, AffineValue::Int(_)) => AffineValue::Int(self.symbols.unknown(doubt)),
                _ => moved(before, self.symbols.unknown(doubt)),
            };
            self.state.values.insert(variable, value);
        }
    }

    /// How the variables change in a turn, and whether a turn may be the last although the condition still holds.
    fn probe(&mut self, id: RegionId, parts: &Loop) -> (Vec<(VariableId, VariableChange)>, bool) {
        let (span, effects, start) = (self.program[id].span, self.effects_of_region(id), self.state.clone());
        let changed = start.values.iter().filter(|(variable, _)| effects.assigned.contains(variable));
        let mut changes: Vec<_> =
            changed.map(|(&variable, value)| (variable, loose_change(value, Some(value)))).collect();
        let was_probing = replace(&mut self.is_probing, true);
        loop {
            let (before, after) = self.attempt(|walker| {
                walker.advance(&start, &changes, None, span);
                let before = walker.state.values.clone();
                walker.head_and_condition(parts);
                walker.body_and_step(parts, span);
                before
            });
            let change_of = |variable: &VariableId| match (&before[variable], after.state.values.get(variable)) {
                (old, _) if !after.is_reached => loose_change(old, Some(old)),
                (old, new) => change(old, new),
            };
            // A pointer that turns out to wander may take others with it.
            let found: Vec<_> = changes.iter().map(|(variable, _)| (*variable, change_of(variable))).collect();
            let is_settled = changes
                .iter()
                .zip(&found)
                .all(|(old, new)| old.1 == VariableChange::Wanders || new.1 != VariableChange::Wanders);
            if is_settled {
                self.is_probing = was_probing;
                return (found, !after.jumps.is_empty() || !after.is_reached);
            }
            changes
                .iter_mut()
                .zip(found)
                .filter(|(_, new)| new.1 == VariableChange::Wanders)
                .for_each(|(old, new)| *old = new);
        }
    }

    /// The variables that every second turn gives their first value again.
    fn swaps(&mut self, parts: &Loop, changes: &[(VariableId, VariableChange)], span: Span) -> Vec<Swap> {
        let (start, first_symbol) = (self.state.clone(), AffineSymbol(self.symbols.count()));
        let is_settled = |walker: &Self, value: &AffineValue| match value {
            AffineValue::Int(sum) | AffineValue::Into(_, sum) => {
                sum.symbols().all(|symbol| symbol < first_symbol) && walker.symbols.first_doubt([sum]).is_none()
            }
            _ => false,
        };
        let irregular = changes.iter().filter(|(_, change)| !matches!(change, VariableChange::Step(_)));
        let values = irregular.map(|(variable, _)| (*variable, &start.values[variable]));
        let settled = values.filter(|(_, value)| is_settled(self, value));
        let mut swaps: Vec<Swap> =
            settled.map(|(variable, value)| (variable, [value.clone(), value.clone()])).collect();
        // A swap that fails may have held up others.
        let was_probing = replace(&mut self.is_probing, true);
        let mut assumed = 0;
        while !swaps.is_empty() && swaps.len() != replace(&mut assumed, swaps.len()) {
            let [once, twice] = [1, 2].map(|turns| {
                let walk = |walker: &mut Self| {
                    walker.advance(&start, changes, None, span);
                    walker.set_parity(&swaps, 0);
                    (0..turns).for_each(|_| walker.body_and_step(parts, span));
                };
                self.attempt(walk).1.state.values
            });
            swaps.retain_mut(|(variable, [even, odd])| {
                let between = once.get(variable).filter(|value| is_settled(self, value));
                between.map(|value| *odd = value.clone()).is_some() && twice.get(variable) == Some(even)
            });
        }
        self.is_probing = was_probing;
        swaps
    }

    fn set_parity(&mut self, swaps: &[Swap], parity: usize) {
        self.state.values.extend(swaps.iter().map(|(variable, values)| (*variable, values[parity].clone())));
    }

    fn even_and_odd_turns(&mut self, parts: &Loop, turn: AffineSymbol, swaps: &[Swap], span: Span) {
        let (tested, residue) = (self.state.clone(), self.symbols.residue(&turn.into(), 2));
        let is_odd = self.symbols.not_negative(residue + -1);
        for (parity, condition) in [is_odd.negated(), is_odd].into_iter().enumerate() {
            (self.state, self.is_reached) = (tested.clone(), true);
            if condition != Condition::Constant(false) {
                self.state.guard.push(condition);
                self.set_parity(swaps, parity);
                self.start_pass();
                self.body_and_step(parts, span);
            }
        }
    }

    /// The number of turns in which all `limits` hold. `None` if nothing ends the loop.
    fn count_turns(&mut self, limits: &[Affine], turn: AffineSymbol) -> Option<Affine> {
        let at_start = |limit: &Affine| limit.substituted(turn, &0.into());
        let mut least: Option<Affine> = None;
        for limit in limits.iter().filter(|limit| limit.coefficient(turn) != 0) {
            let turns = self.symbols.floor(&at_start(limit), -limit.coefficient(turn)) + 1;
            least = Some(match least {
                Some(least) => {
                    self.symbols.choice(self.symbols.not_negative(turns.clone() - least.clone()), least, turns)
                }
                None => turns,
            });
        }
        let starts: Vec<Condition> = limits.iter().map(|limit| self.symbols.not_negative(at_start(limit))).collect();
        Some(self.symbols.choice(Condition::all(&starts), least?, 0.into()))
    }

    /// Evaluates the head and the condition in turn `turn`. Their own accesses happen an unknown number of times.
    fn test(&mut self, parts: &Loop, turn: AffineSymbol, doubt: UnknownCause) -> Condition {
        let condition = self.symbols.unknown_condition(doubt);
        self.loops.push(Rc::new(SymbolicLoop { span: doubt.span, turn, condition, trips: Trips::Unknown(doubt) }));
        let outer = self.tested_turn.replace(turn);
        let condition = self.head_and_condition(parts);
        self.tested_turn = outer;
        self.loops.pop();
        condition
    }

    fn symbolically(&mut self, id: RegionId, parts: &Loop) -> Trips {
        let (span, start, pending) = (self.program[id].span, self.state.clone(), self.jumps.len());
        let (changes, may_leave) = self.probe(id, parts);
        let is_plain = !may_leave && !self.is_probing && parts.head.is_none();
        let swaps = if is_plain { self.swaps(parts, &changes, span) } else { Vec::new() };
        let reason = if may_leave {
            UnknownReason::LeftEarly
        } else {
            UnknownReason::Other("the turns of this loop cannot be counted")
        };
        let doubt = UnknownCause { span, reason };
        let turn = self.symbols.turn();
        self.advance(&start, &changes, Some(&turn.into()), span);
        let mut condition = self.test(parts, turn, doubt);
        let tested = self.state.clone();

        let varies = |limit: &Affine| {
            let rest = self.symbols.closure([&limit.substituted(turn, &0.into())]);
            rest.into_iter().any(|symbol| symbol == turn || (symbol > turn && self.symbols.doubt(symbol).is_some()))
        };
        let limits = limits(&condition, turn).filter(|limits| !limits.iter().any(varies));
        let never = (condition == Condition::Constant(false)).then(|| 0.into());
        let most = never.or_else(|| self.count_turns(limits.as_ref()?, turn));
        if let Some((limits, most)) = limits.zip(most.as_ref()) {
            self.symbols
                .limit(turn, self.symbols.interval(most).high - i128::from(self.symbols.interval(most).is_bounded()));
            condition = Condition::all(&limits.into_iter().map(Condition::NotNegative).collect::<Vec<_>>());
        }
        let count = most.filter(|most| !may_leave || *most == 0.into());
        let trips = match (&count, self.symbols.first_doubt(condition.atoms())) {
            (Some(count), None) => count.as_constant().map_or(Trips::Varying, Trips::Exactly),
            (_, unknown) => Trips::Unknown(unknown.filter(|_| !may_leave).unwrap_or(doubt)),
        };
        if let (None, Trips::Unknown(doubt)) = (&count, trips) {
            condition = condition.and(self.symbols.unknown_condition(doubt));
        }
        if trips != Trips::Exactly(0) {
            self.loops.push(Rc::new(SymbolicLoop { span, turn, condition, trips }));
            if swaps.is_empty() {
                self.body_and_step(parts, span);
            } else {
                self.even_and_odd_turns(parts, turn, &swaps, span);
            }
            self.loops.pop();
        }
        self.leave([&start, &tested], changes, count.as_ref(), pending, doubt);
        if let Trips::Exactly(trips) = trips {
            self.set_parity(&swaps, (trips % 2) as usize);
        }
        if count.is_some() {
            let was_probing = replace(&mut self.is_probing, true);
            self.head_and_condition(parts);
            self.is_probing = was_probing;
        }
        trips
    }

    /// Sets the state after the loop, and that of the jumps out of it, none of which may mention its turn. The two
    /// states are those before the loop and after a test.
    fn leave(
        &mut self,
        [start, tested]: [&WalkState; 2],
        mut changes: Vec<(VariableId, VariableChange)>,
        count: Option<&Affine>,
        pending: usize,
        doubt: UnknownCause,
    ) {
        let jumps = self.jumps.split_off(pending.min(self.jumps.len()));
        // A turn that is left halfway may have made changes that the end of a turn does not show.
        for (variable, change) in
            changes.iter_mut().filter(|(_, change)| count.is_none() && *change != VariableChange::Wanders)
        {
            let exits = jumps.iter().map(|jump| &jump.state).chain([tested]);
            let mut halfway = exits.map(|exit| loose_change(&start.values[variable], exit.values.get(variable)));
            *change = halfway.find(|&change| change == VariableChange::Wanders).unwrap_or(VariableChange::Irregular);
        }
        let mut targets: Vec<JumpDestination> =
            jumps.iter().map(|jump| jump.target).filter(|&target| target != JumpDestination::Break).collect();
        targets.dedup();
        (self.state, self.is_reached) = (start.clone(), true);
        self.advance(start, &changes, count, doubt.span);
        for target in targets {
            let taken = self.symbols.unknown_condition(doubt);
            let mut state = self.state.clone();
            self.state.guard.push(taken.negated());
            state.guard.push(taken);
            self.jumps.push(PendingJump { target, state, result: Some(AffineValue::Unknown(doubt)) });
        }
    }
}
