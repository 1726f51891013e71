//! The communicators, groups and datatypes that exist, by their handles.
//!
//! One call that makes communicators makes a *family*: disjoint communicators with one handle, so that the handle is
//! the same on all ranks and a group of ranks need not split on it. A message's context is its family.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::COMMUNICATORS;
use super::datatype::Datatypes;
use super::failure::Errors;
use super::topology::Topology;
use crate::evaluate::code::Pc;
use crate::evaluate::doubt::{DoubtId, ReasonId};
use crate::evaluate::frame::ContextId;
use crate::evaluate::machine::Machine;
use crate::evaluate::target::ObjectId;
use crate::evaluate::value::{Part, Scalar, Value};
use crate::evaluate::word::Word;
use crate::ir::FunctionId;
use crate::mpi::handles;
use crate::traffic::{Communicator, CommunicatorId, PerRank, Ranks, Traffic, WorldRank};

pub type Members = Rc<[WorldRank]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FamilyId(pub u32);

/// What a communicator is made from.
#[derive(Clone)]
pub struct Draft {
    pub members: Members,
    /// The other side of an intercommunicator.
    pub remote: Option<Members>,
    pub topology: Topology,
}

impl Draft {
    pub fn plain(members: Members) -> Draft {
        Draft { members, remote: None, topology: Topology::None }
    }

    /// The ranks that a rank number in a send or receive stands for.
    pub fn peers(&self) -> &Members {
        self.remote.as_ref().unwrap_or(&self.members)
    }
}

pub struct Family {
    pub id: FamilyId,
    pub communicators: Vec<(Draft, CommunicatorId)>,
    /// For each rank, which of them it is in (or -1), and its rank there.
    index: Word,
    pub rank: Word,
}

impl Family {
    pub fn handle(&self) -> i64 {
        COMMUNICATORS + i64::from(self.id.0)
    }

    pub fn is_inter(&self) -> bool {
        self.communicators.first().is_some_and(|first| first.0.remote.is_some())
    }

    #[inline]
    pub fn of(&self, rank: WorldRank) -> Option<&Draft> {
        self.communicators.get(self.index.at(rank).bits as usize).map(|it| &it.0)
    }

    /// Splits ranks by their communicator. Those that are in none are left out.
    pub fn split(&self, ranks: &Ranks) -> Vec<(&Draft, Part)> {
        let parts = Part::by_value(ranks, &self.index.read(ranks)).into_iter();
        parts.filter_map(|(index, part)| Some((&self.communicators.get(index.bits as usize)?.0, part))).collect()
    }

    /// A value for each rank, given its communicator and its rank there.
    pub fn each(
        &self,
        ranks: &Ranks,
        otherwise: Scalar,
        mut value: impl FnMut(usize, &Draft, usize) -> Scalar,
    ) -> Value {
        Value::from_fn(ranks.len(), |lane| match self.of(ranks[lane]) {
            Some(communicator) => value(lane, communicator, self.rank.at(ranks[lane]).bits as usize),
            None => otherwise,
        })
    }

    /// A value that depends on the communicator alone.
    pub fn property(&self, ranks: &Ranks, otherwise: Scalar, value: impl Fn(&Draft) -> Scalar) -> Value {
        self.index
            .read(ranks)
            .map(|index| self.communicators.get(index.bits as usize).map_or(otherwise, |it| value(&it.0)))
    }

    pub fn ids<T: Clone + PartialEq>(&self, ranks: &Ranks, wrap: impl Fn(Option<CommunicatorId>) -> T) -> PerRank<T> {
        let id = |index: &Scalar| wrap(self.communicators.get(index.bits as usize).map(|it| it.1));
        match self.index.read(ranks) {
            Value::Same(index) => PerRank::Same(id(&index)),
            Value::Each(indices) => PerRank::Each(indices.iter().map(id).collect()),
        }
    }
}

/// It only grows, so a trial that is taken back leaves it alone.
pub struct Registry {
    families: Vec<Rc<Family>>,
    /// `MPI_COMM_SELF`, once it is used.
    own: Option<FamilyId>,
    pub groups: IndexSet<Members, FxBuildHasher>,
    pub datatypes: Datatypes,
    /// The call paths that allocate.
    pub classes: IndexSet<(ContextId, Pc), FxBuildHasher>,
    /// The functions of reductions that may change more than their buffers and the variables that they name.
    pub far_reaching_ops: IndexSet<FunctionId, FxBuildHasher>,
    pub may_hint_overtaking: bool,
    pub errors: Errors,
    /// A library may hold a communicator, and send through it in any of its calls.
    pub has_lent_communicator: bool,
    /// Why the communicators that are not followed are unknown.
    pub unknown_communicators: FxHashSet<ReasonId>,
    /// The objects in which a send has stored its request.
    pub send_requests: FxHashSet<ObjectId>,
}

impl Registry {
    pub fn new(everyone: &Ranks, traffic: &mut Traffic) -> Registry {
        let mut registry = Registry {
            families: Vec::new(),
            own: None,
            groups: IndexSet::default(),
            datatypes: Datatypes::default(),
            classes: IndexSet::default(),
            far_reaching_ops: IndexSet::default(),
            may_hint_overtaking: false,
            errors: Errors::default(),
            has_lent_communicator: false,
            unknown_communicators: FxHashSet::default(),
            send_requests: FxHashSet::default(),
        };
        registry.add_family(vec![Draft::plain(everyone.iter().copied().collect())], traffic);
        registry
    }

    pub fn add_family(&mut self, drafts: Vec<Draft>, traffic: &mut Traffic) -> Rc<Family> {
        let world = traffic.size as usize;
        let (mut index, mut rank) = (Word::Same(Scalar::int(-1)), Word::Same(Scalar::int(-1)));
        for (number, draft) in drafts.iter().enumerate() {
            if draft.members.len() == world {
                index = Word::Same(Scalar::ZERO);
            }
            for (place, &member) in draft.members.iter().enumerate() {
                index.write_one(member, world, Scalar::int(number as i64));
                rank.write_one(member, world, Scalar::int(place as i64));
            }
        }
        let register = |draft: Draft| {
            let remote = draft.remote.as_deref().map(<[_]>::to_vec);
            let id = traffic.communicators.alloc(Communicator { members: Ok(draft.members.to_vec()), remote });
            (draft, id)
        };
        let communicators = drafts.into_iter().map(register).collect();
        let family = Rc::new(Family { id: FamilyId(self.families.len() as u32), communicators, index, rank });
        self.families.push(family.clone());
        family
    }

    pub fn family(&self, id: FamilyId) -> Rc<Family> {
        self.families[id.0 as usize].clone()
    }

    pub fn is_communicator(&self, value: Scalar) -> bool {
        let created = COMMUNICATORS..COMMUNICATORS + self.families.len() as i64;
        let predefined = [handles().comm_world, handles().comm_self];
        value.is_plain() && value.number().is_ok_and(|handle| predefined.contains(&handle) || created.contains(&handle))
    }
}

impl Machine<'_> {
    pub(super) fn family(&mut self, handle: Scalar) -> Result<Rc<Family>, DoubtId> {
        let (registry, handle) =
            (&mut self.registry, handle.number().map_err(|doubt| self.space.doubts.private(doubt))?);
        let index = if handle == handles().comm_world {
            0
        } else if handle == handles().comm_self {
            let alone = || self.everyone.iter().map(|&rank| Draft::plain(Rc::new([rank]))).collect();
            let own = registry.own.unwrap_or_else(|| registry.add_family(alone(), &mut self.log.traffic).id);
            registry.own.insert(own).0 as usize
        } else {
            handle.wrapping_sub(COMMUNICATORS) as usize
        };
        registry.families.get(index).cloned().ok_or(self.space.doubts.undefined)
    }

    /// Splits ranks by the family that their handle names.
    pub(super) fn families(&mut self, ranks: &Ranks, handle: &Value) -> Vec<(Result<Rc<Family>, DoubtId>, Part)> {
        Part::by_value(ranks, handle).into_iter().map(|(handle, part)| (self.family(handle), part)).collect()
    }
}
