//! What must hold before a collective may become another call.
//!
//! - The library may then combine the values in another order, so the result must have the same bits in any.
//! - All members must make the same change, so the call must meet only itself on the other ranks.

use indexmap::IndexSet;

use super::{Reduction, Reductions};
use crate::flow::{Callee, Flow, Footprint, Sameness, mpi_callee};
use crate::ir::*;
use crate::mpi::{self, ElementKind, ReductionOp, Role};
use crate::rewrite::{Obstacle, Rule};

#[derive(Clone, Copy)]
pub struct CollectiveCall<'a> {
    pub flow: &'a Flow<'a>,
    pub id: InstructionId,
}

impl CollectiveCall<'_> {
    fn known(self) -> Option<&'static mpi::MpiFunction> {
        mpi_callee(self.flow.program, self.flow.program[self.id].call()?)
    }

    fn position(self, role: Role) -> Option<usize> {
        self.known()?.position(role)
    }

    pub fn argument(self, role: Role) -> Option<ExprId> {
        self.flow.program[self.id].call()?.arguments.get(self.position(role)?).copied()
    }

    pub fn constant(self, role: Role) -> Option<i64> {
        self.flow.constant(self.argument(role)?)?.try_into().ok()
    }

    fn op(self) -> Option<ReductionOp> {
        mpi::predefined_op(self.constant(Role::Op)?)
    }

    /// Of a predefined datatype that has just one.
    pub fn element(self) -> Option<mpi::Element> {
        Some(mpi::predefined_datatype(self.constant(Role::ReceiveType)?)?.dense.filter(|run| run.count == 1)?.element)
    }

    pub fn is_exact(self) -> Result<(), Obstacle> {
        let inexact = |reason: String, blocker: Option<Span>| Obstacle::new(Rule::InexactReduction, reason, blocker);
        let Some((op, datatype)) = self.op().zip(self.constant(Role::ReceiveType).and_then(mpi::handle_name)) else {
            return Err(inexact("the operation and the datatype are not known to be predefined ones".into(), None));
        };
        match self.element() {
            _ if mpi::exact_reduction(datatype, op).is_some() => Ok(()),
            Some(element)
                if element.kind == ElementKind::Float && matches!(op, ReductionOp::Max | ReductionOp::Min) =>
            {
                let reason = "a value may be NaN or a negative zero, and the extreme then depends on the order";
                self.gives_ordered_numbers(element.bytes.into()).map_err(|span| inexact(reason.into(), span))
            }
            _ => Err(inexact(format!("{} of {datatype} may give other bits in another order", op.name()), None)),
        }
    }

    /// Checks that no value which the call sends is NaN or has its sign bit set. The error is where one may come from.
    fn gives_ordered_numbers(self, bytes: u64) -> Result<(), Option<Span>> {
        let (flow, program) = (self.flow, self.flow.program);
        // Any pointer but a plain address may be `MPI_IN_PLACE`.
        let roles: &[Role] = match self.argument(Role::SendBuffer).map(|it| &program[program.unconverted(it)].kind) {
            Some(ExprKind::Address(_)) => &[Role::SendBuffer],
            Some(ExprKind::Int { .. }) => &[Role::ReceiveBuffer],
            _ => &[Role::SendBuffer, Role::ReceiveBuffer],
        };
        let mut proof = OrderedNumbers { flow, stores: IndexSet::new() };
        for &role in roles {
            proof.hold(&flow.buffer(self.id, self.position(role).ok_or(None)?), Some(bytes)).ok_or(None)?;
        }
        let mut next = 0;
        while let Some(&(store, bytes)) = proof.stores.get_index(next) {
            // The call's own result is one of the values that it was given.
            if store != self.id {
                proof.store(store, bytes).ok_or(Some(program[store].span))?;
            }
            next += 1;
        }
        Ok(())
    }

    /// Members of one collective make the same call, with the same operation and the same data.
    fn may_meet(self, other: CollectiveCall) -> bool {
        fn may_equal<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
            one.zip(other).is_none_or(|(one, other)| one == other)
        }
        let [bytes, others_bytes] = [self, other].map(|it| Some(it.element()?.bytes));
        let [count, others_count] = [self, other].map(|it| it.element().and(it.constant(Role::ReceiveCount)));
        let [total, others_total] = [(bytes, count), (others_bytes, others_count)].map(|it| Some(it.0? as i64 * it.1?));
        let has_same_data = match self.position(Role::Op) {
            Some(_) => may_equal(bytes, others_bytes) && may_equal(count, others_count),
            // Packed data matches any datatype.
            None => may_equal(total, others_total) || bytes == Some(1) || others_bytes == Some(1),
        };
        let [kind, others_kind] = [self, other].map(|it| Some(it.known()?.kind));
        may_equal(kind, others_kind) && may_equal(self.op(), other.op()) && has_same_data
    }

    /// Holds if no other call can meet this one. Otherwise the calls that can meet it, or each other, must run in the
    /// same order on all ranks and with the same communicators: then each meets only itself.
    pub fn meets_only_itself(self, all: &[CollectiveCall]) -> Result<(), Obstacle> {
        let (mut alike, mut next) = (vec![self], 0);
        while let Some(&known) = alike.get(next) {
            let is_new = |other: &&CollectiveCall| known.may_meet(**other) && alike.iter().all(|it| it.id != other.id);
            let new: Vec<_> = all.iter().filter(is_new).copied().collect();
            alike.extend(new);
            next += 1;
        }
        let Some(stray) = alike.iter().find(|call| alike.len() > 1 && call.is_in_step().is_none()) else {
            return Ok(());
        };
        let other = if stray.id == self.id { alike[1] } else { *stray };
        let name = self.known().map_or("collective", |known| &known.name);
        let reason = format!("on another rank it may meet a different {name}, and both would have to change");
        Err(Obstacle::new(Rule::RanksMayDiffer, reason, self.flow.program[other.id].span))
    }

    fn is_in_step(self) -> Option<()> {
        let (paths, point) = (self.flow.paths(), CfgNode::Instruction(self.id));
        paths.is_reached_by_all_ranks(self.flow.parents().block(self.id)?).ok()?;
        paths.is_same_on_all_ranks(self.argument(Role::Communicator)?, point, Sameness::Handle).ok()
    }
}

/// A proof that some memory only ever holds floating-point numbers from +0 up, which are in one order by their bits.
struct OrderedNumbers<'a> {
    flow: &'a Flow<'a>,
    /// All that may write that memory, each with the size that its numbers must have.
    stores: IndexSet<(InstructionId, Option<u64>)>,
}

impl OrderedNumbers<'_> {
    fn hold(&mut self, memory: &Footprint, bytes: Option<u64>) -> Option<()> {
        self.stores.extend(self.flow.all_writers(memory)?.into_iter().map(|store| (store, bytes)));
        Some(())
    }

    fn store(&mut self, id: InstructionId, bytes: Option<u64>) -> Option<()> {
        let program = self.flow.program;
        let fits = |place: &PlaceId| {
            matches!(program.types[program[*place].ty], Type::Float { .. })
                && program.types.size(program[*place].ty) == bytes
        };
        match &program[id].kind {
            InstructionKind::Declare { .. } | InstructionKind::Zero(_) => Some(()),
            InstructionKind::Assign { place, value } if fits(place) => {
                self.keeps_extreme(id, *place).or_else(|| self.value(*value))
            }
            InstructionKind::Call(call) => {
                let result = call.result.filter(fits)?;
                let Callee::Defined(callee) = Callee::of(program, program.direct_callee(call)?) else {
                    return self.keeps_extreme(id, result);
                };
                let regions = program.regions_in(callee.root).map(|region| &program[region]);
                let mut returns = regions.filter(|it| matches!(it.kind, RegionKind::Return(_)));
                returns.try_for_each(|region| self.value(region.expr()?))
            }
            _ => None,
        }
    }

    /// Whether a store replaces an ordered number by a larger one, or by an absolute value that is not NaN.
    fn keeps_extreme(&self, id: InstructionId, place: PlaceId) -> Option<()> {
        let (flow, program) = (self.flow, self.flow.program);
        let block = flow.parents().block(id)?;
        let updates = Reductions::find(flow, &[program[flow.parents().function(block)].definition()?.root]);
        let is_absolute = matches!(
            updates.sites.get(&(block, Some(id), place)),
            Some(Reduction::Largest(_) | Reduction::Smallest(_))
        );
        // A thread's copy for a reduction clause starts below zero.
        let has_clause =
            || program.regions.iter().any(|it| program.directives(it.0).iter().any(|it| it.has("reduction")));
        (is_absolute || (updates.raises.contains(&id) && !has_clause())).then_some(())
    }

    fn value(&mut self, value: ExprId) -> Option<()> {
        let program = self.flow.program;
        match program[value].kind {
            ExprKind::Float(number) => (number.is_sign_positive() && !number.is_nan()).then_some(()),
            ExprKind::Convert(operand) => match program[operand].kind {
                ExprKind::Int { value, .. } => (value >= 0).then_some(()),
                _ if matches!(program.types[program[operand].ty], Type::Float { .. }) => self.value(operand),
                _ => None,
            },
            ExprKind::Select { then, otherwise, .. } => self.value(then).and_then(|()| self.value(otherwise)),
            ExprKind::Load(place)
                if matches!(program.types[program[place].ty], Type::Float { .. }) && !program[place].volatile =>
            {
                self.hold(&self.flow.objects(place), program.types.size(program[place].ty))
            }
            _ => None,
        }
    }
}
