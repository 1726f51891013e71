//! Watching lanes that stand for cohorts.

use super::Watch;
use super::call::Call;
use crate::evaluate::mpi::cohorts::suits_cohorts;
use crate::evaluate::values::{DoubtId, Scalar, Shortcut, Value};
use crate::ir::Span;
use crate::mpi::{Kind, Role};
use crate::traffic::{Ranks, WorldRank};

/// What single ranks might show better than the cohorts of a pass.
#[derive(Clone, Copy, Default)]
pub struct Coarseness {
    /// The first call at or after which something is known only rank by rank.
    pub blind_spot: Option<Span>,
    /// Whether that is ever more than the way that a branch takes.
    pub concerns_calls: bool,
    /// Whether single ranks might be followed further.
    pub is_lost: bool,
}

impl Watch<'_, '_> {
    pub(super) fn ask_for_single_ranks(&mut self) {
        if self.run.is_in_cohorts() {
            self.own.state.coarseness.blind_spot.get_or_insert(self.run.current_call);
            self.own.state.coarseness.concerns_calls = true;
        }
    }

    /// The rank that a message about the lane names: its own, or the first of its cohort.
    pub(super) fn named(&self, lane: WorldRank) -> WorldRank {
        self.run.log.legend.as_ref().map_or(lane, |legend| WorldRank(legend.ranks[lane.index()].constant as u32))
    }

    pub(super) fn is_due_to_cohorts(&self, why: DoubtId) -> bool {
        self.run.space.doubts.shortcuts(why).contains(&Shortcut::Cohorts)
    }

    /// Something is left unchecked for that reason.
    pub(super) fn note_blind_spot(&mut self, why: Option<DoubtId>) {
        if why.is_some_and(|why| self.is_due_to_cohorts(why)) {
            self.ask_for_single_ranks();
        }
    }

    /// A check passes over the lanes in which these are unknown.
    pub(super) fn note_blind_spots(&mut self, values: &[&Value]) {
        if self.run.is_in_cohorts() {
            values.iter().flat_map(|value| value.stored()).for_each(|it| self.note_blind_spot(it.doubt()));
        }
    }

    /// A choice depends on the doubt. With other shortcuts behind it, single ranks would not know it either.
    pub(super) fn note_blind_choice(&mut self, why: DoubtId) {
        if self.run.space.doubts.shortcuts(why) == [Shortcut::Cohorts] {
            self.own.state.coarseness.blind_spot.get_or_insert(self.run.current_call);
        }
    }

    /// Whether the call can be watched. One whose outcome depends on timing cannot be in cohorts.
    pub(super) fn suits_lanes(&mut self, call: &Call) -> bool {
        if !self.run.is_in_cohorts() {
            return true;
        }
        let probes = matches!(call.kind(), Kind::Probe { .. } | Kind::MatchedReceive(_));
        if probes || call.is_poll() || !suits_cohorts(&call.signature) {
            self.run.abandon_cohorts();
            return false;
        }
        let peers = [Role::Source, Role::Destination].map(|role| call.signature.position(role));
        for (position, argument) in call.it.arguments.iter().enumerate() {
            let is_rank = call.signature.name() == "Cart_coords" && position == 1;
            if !is_rank && !peers.contains(&Some(position)) {
                self.note_blind_spots(&[argument]);
            }
        }
        true
    }

    /// The least and the greatest of each lane's ranks, if any lane has a formula.
    pub(super) fn extremes(&self, value: &Value) -> Option<[Value; 2]> {
        let extent = |it: Scalar| self.run.space.doubts.formula_of(it).map(|formula| formula.extent());
        value.stored().iter().find_map(|&it| extent(it))?;
        let end = |is_high: bool| {
            value.map(|it| extent(it).map_or(it, |all| Scalar::int(if is_high { all.high } else { all.low } as i64)))
        };
        Some([end(false), end(true)])
    }

    /// In a cohort whose ranks all have their peer at one distance, the peer of the first.
    pub(super) fn first_peers(&mut self, lanes: &Ranks, peers: Value) -> Value {
        let (Some(lost), Some(legend)) = (self.run.cohort_doubt(), &self.run.log.legend) else { return peers };
        let doubts = &self.run.space.doubts;
        Value::from_fn(lanes.len(), |lane| {
            let (own, peer) = (&legend.ranks[lanes[lane].index()], peers.at(lane));
            match doubts.formula_of(peer) {
                Some(peer) if peer.coefficients == own.coefficients => Scalar::int(peer.constant as i64),
                None if own.points() == 1 || !peer.is_plain() => peer,
                _ => Scalar::unknown(lost),
            }
        })
    }

    /// The lane of the rank with that number in a communicator, where lanes are numbered as ranks are.
    pub(super) fn lane_number(&mut self, number: i64) -> i64 {
        if !self.run.is_in_cohorts() {
            return number;
        }
        let lane = self.run.lane_of_rank(Scalar::int(number)).map(|lane| lane.bits as i64);
        lane.unwrap_or_else(|| {
            self.own.state.coarseness.is_lost = true;
            -1
        })
    }
}
