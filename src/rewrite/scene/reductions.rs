//! Updates that give the same bits in any order: integer sums, products, masks, extremes and flags, and the largest
//! absolute value of floating-point numbers.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::{Flow, Origin, libc_callee};
use crate::ir::*;
use crate::mpi::Computation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// `Subtract` counts as `Add`.
    Operator(BinaryOp, TypeId),
    Largest(TypeId),
    Smallest(TypeId),
    /// Every update stores this constant.
    Flag(i128, TypeId),
}

/// An access: the region and the instruction that make it, and its place.
pub type AccessSite = (RegionId, Option<InstructionId>, PlaceId);

pub struct Reductions<'a> {
    flow: &'a Flow<'a>,
    program: &'a Program,
    /// The pure calls whose results temporaries hold.
    results: FxHashMap<VariableId, &'a Call>,
    pub sites: FxHashMap<AccessSite, Reduction>,
    /// The stores that only ever replace a value by a strictly larger one, whether or not that is exact in any order.
    pub raises: FxHashSet<InstructionId>,
}

impl<'a> Reductions<'a> {
    pub fn find(flow: &'a Flow<'a>, roots: &[RegionId]) -> Reductions<'a> {
        let program = flow.program;
        let calls = roots.iter().flat_map(|&root| program.calls_in(root)).map(|(_, call)| call);
        let is_pure = |call: &&Call| libc_callee(program, call).is_some_and(|known| known.is_pure());
        let temporary = |call: &'a Call| {
            Some((program.root_variable(call.result?).filter(|&it| program[it].name.is_none())?, call))
        };
        let mut found = Reductions {
            flow,
            program,
            results: calls.filter(is_pure).filter_map(temporary).collect(),
            sites: FxHashMap::default(),
            raises: FxHashSet::default(),
        };
        for region in roots.iter().flat_map(|&root| program.regions_in(root)) {
            found.branch(region);
            for &instruction in program[region].instructions() {
                found.update(region, instruction);
            }
        }
        found
    }

    /// Whether two values are computed alike from the same variables, or two places are found alike.
    fn are_same(&self, one: impl Into<DataNode>, other: impl Into<DataNode>) -> bool {
        self.program.are_equal(one.into(), other.into(), &|one, other| {
            one == other
                || self
                    .results
                    .get(&one)
                    .zip(self.results.get(&other))
                    .is_some_and(|(one, other)| self.are_same_calls(one, other))
        })
    }

    fn are_same_calls(&self, one: &Call, other: &Call) -> bool {
        self.are_same(one.callee, other.callee)
            && one.arguments.len() == other.arguments.len()
            && one.arguments.iter().zip(&other.arguments).all(|(&one, &other)| self.are_same(one, other))
    }

    /// The place that an expression loads, if that is the same as `target`.
    fn load_of(&self, expr: ExprId, target: PlaceId) -> Option<PlaceId> {
        let ExprKind::Load(place) = self.program[expr].kind else { return None };
        self.are_same(place, target).then_some(place)
    }

    /// The same under conversions between integers, which cannot change the bits that are stored back.
    fn integer_load_of(&self, expr: ExprId, target: PlaceId) -> Option<PlaceId> {
        self.load_of(self.widened(expr, target)?, target)
    }

    fn widened(&self, expr: ExprId, target: PlaceId) -> Option<ExprId> {
        let types = &self.program.types;
        let keeps_bits = matches!(types[self.program[expr].ty], Type::Int { .. })
            && types.size(self.program[expr].ty) >= types.size(self.program[target].ty);
        match self.program[expr].kind {
            ExprKind::Convert(operand) if keeps_bits => self.widened(operand, target),
            _ => keeps_bits.then_some(expr),
        }
    }

    /// Negative zero and zero are equally large and differ in their bits, so only absolute values have an extreme.
    fn is_ordered(&self, value: ExprId) -> bool {
        let is_absolute = |origin: &Origin| {
            let Origin::Call(id) = *origin else { return false };
            self.program[id]
                .call()
                .and_then(|it| libc_callee(self.program, it))
                .is_some_and(|it| it.computes == Some(Computation::Magnitude))
        };
        match self.program.types[self.program[value].ty] {
            Type::Int { .. } => true,
            Type::Float { .. } => self.flow.origins(value).is_some_and(|origins| origins.iter().all(is_absolute)),
            _ => false,
        }
    }

    /// By `store`, `target` becomes `value` when `condition` has the outcome `holds`: the extreme that this keeps,
    /// and its load.
    fn extreme(
        &mut self,
        store: InstructionId,
        condition: ExprId,
        holds: bool,
        target: PlaceId,
        value: ExprId,
    ) -> Option<(Reduction, PlaceId)> {
        let ExprKind::Binary(op, left, right) = self.program[condition].kind else { return None };
        let left_is_larger = match op {
            BinaryOp::Greater | BinaryOp::GreaterEqual => holds,
            BinaryOp::Less | BinaryOp::LessEqual => !holds,
            _ => return None,
        };
        let (old, value_is_left) = match (self.load_of(left, target), self.load_of(right, target)) {
            (Some(old), None) if self.are_same(right, value) => (old, false),
            (None, Some(old)) if self.are_same(left, value) => (old, true),
            _ => return None,
        };
        let (ty, keeps_larger) = (self.program[target].ty, left_is_larger == value_is_left);
        // A comparison with NaN is false, and must then keep the old value.
        if holds && keeps_larger && matches!(op, BinaryOp::Greater | BinaryOp::Less) {
            self.raises.insert(store);
        }
        let is_exact = self.is_ordered(value) && (holds || matches!(self.program.types[ty], Type::Int { .. }));
        is_exact.then_some((if keeps_larger { Reduction::Largest(ty) } else { Reduction::Smallest(ty) }, old))
    }

    /// `if (value > largest) largest = value;`
    fn branch(&mut self, region: RegionId) -> Option<()> {
        let program = self.program;
        let RegionKind::If { condition, then, otherwise: None } = program[region].kind else { return None };
        let is_result = |id: &InstructionId| {
            program[*id]
                .outputs()
                .iter()
                .any(|&it| program.root_variable(it).is_some_and(|it| self.results.contains_key(&it)))
        };
        let [update] = program.instructions_in(then).filter(|it| !is_result(it)).collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_straight = program
            .regions_in(then)
            .all(|it| matches!(program[it].kind, RegionKind::Block(_) | RegionKind::Sequence(_)));
        let (target, value) = match &program[update].kind {
            InstructionKind::Assign { place, value } => (*place, *value),
            // `largest = fabs(…)` stores the result of its own call, which repeats the condition's.
            InstructionKind::Call(call) => (call.result?, self.repeated_operand(condition, call)?),
            _ => return None,
        };
        let (reduction, old) = self.extreme(Some(update).filter(|_| is_straight)?, condition, true, target, value)?;
        self.sites.extend([
            ((region, None, old), reduction),
            ((self.flow.parents().block(update)?, Some(update), target), reduction),
        ]);
        Some(())
    }

    fn repeated_operand(&self, condition: ExprId, call: &Call) -> Option<ExprId> {
        let ExprKind::Binary(_, left, right) = self.program[condition].kind else { return None };
        [left, right].into_iter().find(|&operand| {
            let ExprKind::Load(place) = self.program[operand].kind else { return false };
            let earlier = self.program.root_variable(place).and_then(|it| self.results.get(&it));
            earlier.is_some_and(|earlier| self.are_same_calls(earlier, call))
        })
    }

    fn update(&mut self, block: RegionId, id: InstructionId) -> Option<()> {
        let program = self.program;
        let (target, reduction, loads) = match &program[id].kind {
            InstructionKind::Assign { place, value } => {
                let (reduction, loads) = self.assignment(id, *place, *value)?;
                (*place, reduction, loads)
            }
            InstructionKind::Call(call) => {
                let (target, &[left, right]) = (call.result?, &call.arguments[..]) else { return None };
                let reduction = match libc_callee(program, call)?.computes? {
                    Computation::Larger => Reduction::Largest(program[target].ty),
                    Computation::Smaller => Reduction::Smallest(program[target].ty),
                    _ => return None,
                };
                let old = |(old, value)| self.load_of(old, target).filter(|_| self.is_ordered(value));
                (target, reduction, vec![[(left, right), (right, left)].into_iter().find_map(old)?])
            }
            _ => return None,
        };
        // The same place may stand in the other operand too, as in `sum += sum`.
        let all_loads = program[id]
            .inputs()
            .into_iter()
            .flat_map(|input| program.loads(input))
            .filter(|place| loads.contains(place) || *place == target);
        let is_bit_field = matches!(program[target].kind, PlaceKind::Field { record, index, .. } if program.types.records[record].fields[index].bits.is_some());
        if all_loads.count() == loads.len() && !is_bit_field {
            for place in loads.into_iter().chain([target]) {
                self.sites.entry((block, Some(id), place)).or_insert(reduction);
            }
        }
        Some(())
    }

    fn assignment(
        &mut self,
        store: InstructionId,
        target: PlaceId,
        value: ExprId,
    ) -> Option<(Reduction, Vec<PlaceId>)> {
        let (program, ty) = (self.program, self.program[target].ty);
        if let ExprKind::Select { condition, then, otherwise } = program[value].kind {
            let kept = |(new, old, holds)| {
                let old = self.load_of(old, target)?;
                Some((self.extreme(store, condition, holds, target, new)?, old))
            };
            let ((reduction, compared), old) =
                [(then, otherwise, true), (otherwise, then, false)].into_iter().find_map(kept)?;
            return Some((reduction, vec![compared, old]));
        }
        match program[value].kind {
            ExprKind::Int { value, .. } => Some((Reduction::Flag(value, ty), Vec::new())),
            _ => {
                use BinaryOp::*;
                let ExprKind::Binary(
                    op @ (Add | Subtract | Multiply | BitAnd | BitOr | BitXor | And | Or),
                    left,
                    right,
                ) = program[self.widened(value, target)?].kind
                else {
                    return None;
                };
                let old = self
                    .integer_load_of(left, target)
                    .or_else(|| self.integer_load_of(right, target).filter(|_| op != Subtract))?;
                Some((Reduction::Operator(if op == Subtract { Add } else { op }, ty), vec![old]))
            }
        }
    }
}
