//! MPI for lanes that stand for cohorts.
//!
//! Every communicator has all ranks, in their order, so a peer is its world rank. No message is matched, and what is
//! received is unknown. A root is alone in its cohort. Broadcasts and reductions carry data, and other collectives none.

use super::Mpi;
use super::communicator::{ANYBODY, NOBODY};
use super::signature::Signature;
use crate::evaluate::execution::{Execution, Invocation};
use crate::evaluate::values::{DoubtId, Scalar, Shape};
use crate::ir::BinaryOp;
use crate::mpi::{self, CollectiveOp, Form, Kind, ReductionOp, Role};
use crate::traffic::WorldRank;

pub(super) fn suits_cohorts(signature: &Signature) -> bool {
    use Kind::*;
    let name = signature.name();
    match signature.call.kind {
        Init | Finalize | Abort | Datatype | Detach | File | CommunicatorSetting | FreeCommunicator => true,
        Send(..) | Receive(_) | Sendrecv { .. } | Probe { .. } | MatchedReceive(_) => true,
        Wait(_) | Test(_) | Start | Request => true,
        Collective(_, form, _) => form == Form::Plain,
        NewCommunicator => name.contains("dup") || name == "Cart_create",
        Local => !name.to_lowercase().contains("group"),
        Neighbour(..) | Partitioned | OneSided(..) | Window | WindowSync | Process => false,
    }
}

impl Mpi<'_, '_> {
    /// The call with a lane for its root. `None` if the pass is about to end.
    pub fn call_for_cohorts(&mut self, it: &Invocation, signature: &Signature) -> Option<Invocation> {
        if !suits_cohorts(signature) || self.survives_errors() {
            self.run.abandon_cohorts();
            return None;
        }
        let mut it = it.clone();
        if let Some(roots) = signature.position(Role::Root).and_then(|position| it.arguments.get_mut(position)) {
            let lost = Scalar::unknown(self.run.cohort_doubt()?);
            *roots = roots.map(|root| match root.doubt() {
                Some(why) => Scalar::unknown(why),
                None => self.run.lane_of_rank(root).unwrap_or(lost),
            });
        }
        Some(it)
    }
}

impl Execution<'_> {
    /// What a rank number stands for, as `world_ranks` gives it.
    pub(super) fn cohort_peer(&mut self, number: Scalar) -> Scalar {
        let (constants, size) = (self.constants(), Scalar::int(self.setting.options.ranks.into()));
        match number.number() {
            Ok(number) if number == constants.proc_null => return NOBODY,
            Ok(number) if number == constants.any_source => return ANYBODY,
            Err(why) if self.space.doubts.formula_of(number).is_none() => return Scalar::unknown(why),
            _ => {}
        }
        let is_below =
            [Scalar::ZERO, size].map(|end| self.space.binary(BinaryOp::Less, Shape::LONG, number, end).number());
        match is_below {
            [Ok(0), Ok(1)] => number,
            [Err(why), _] | [_, Err(why)] => Scalar::unknown(why),
            _ => {
                self.abandon_cohorts();
                NOBODY
            }
        }
    }

    /// Why the collective carries no data, if that is because of cohorts.
    pub(super) fn cohorts_hide(&mut self, op: CollectiveOp, it: &Invocation, signature: &Signature) -> Option<DoubtId> {
        let why = self.cohort_doubt()?;
        let is_predefined = || signature.get(it, Role::Op).at(0).number().ok().and_then(mpi::predefined_op).is_some();
        match op {
            CollectiveOp::Broadcast => None,
            CollectiveOp::Reduce | CollectiveOp::Allreduce if is_predefined() => None,
            _ => Some(why),
        }
    }

    /// What all the ranks of a lane give to a reduction together: a value, and its location if it has one.
    pub(super) fn cohort_share(&mut self, lane: usize, op: ReductionOp, shape: Shape, own: [Scalar; 2]) -> [Scalar; 2] {
        use ReductionOp::*;
        let Some(why) = self.cohort_doubt() else { return own };
        let (weight, doubts) = (i128::from(self.weight_of(WorldRank(lane as u32))), &mut self.space.doubts);
        if weight == 1 {
            return own;
        }
        let [value, location] = own;
        let extent = |number: Scalar| doubts.formula_of(number).map(|formula| formula.extent());
        // Libraries differ on narrow sums, and on the sign in comparisons.
        let sums = op == Sum && matches!(shape, Shape::Int { bytes: 4.., .. });
        let is_small = |low: i128, high: i128| shape.bytes() >= 4 && low >= 0 && high <= i32::MAX.into();
        let total = |sum: i128| Some(Scalar::known(shape.wrap(sum as u64)));
        let is_idempotent =
            matches!(op, Min | Max | MinLocation | MaxLocation | BitAnd | BitOr | LogicalAnd | LogicalOr);
        let share = match extent(value) {
            Some(all) if sums => total((all.low + all.high) * weight / 2),
            Some(all) if op == Min && is_small(all.low, all.high) => total(all.low),
            Some(all) if op == Max && is_small(all.low, all.high) => total(all.high),
            Some(_) => None,
            None if sums && value.is_plain() => total(shape.integer_of(value.bits) * weight),
            None if is_idempotent || value == Scalar::ZERO => Some(value),
            None => value.doubt().filter(|&doubt| doubts[doubt].drift.is_none()).map(|_| value),
        };
        let first = match extent(location) {
            Some(all) => value.is_plain().then(|| Scalar::known(all.low as u64)),
            None => Some(location),
        };
        [(share, value), (first, location)]
            .map(|(it, own)| it.unwrap_or_else(|| Scalar::unknown(doubts.blur(own, why))))
    }
}
