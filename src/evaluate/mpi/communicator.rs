//! The communicators and groups that exist, by their handles.
//!
//! One call that makes communicators makes a *family*: disjoint communicators with one handle, so that the handle is
//! the same on all ranks and a group of ranks need not split on it. A message's context is its family.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::operator::Operator;
use super::topology::Topology;
use super::{COMMUNICATORS, GROUPS, UNKNOWN_NODES};
use crate::evaluate::execution::{Execution, Invocation};
use crate::evaluate::memory::{ObjectKind, Space};
use crate::evaluate::values::{DoubtId, ObjectId, Reason, ReasonId, Scalar, Shape, Subgroup, Value, Word};
use crate::ir::FunctionId;
use crate::mpi::handles;
use crate::traffic::{Communicator, CommunicatorId, PerRank, Ranks, Traffic, WorldRank};

pub type Members = Rc<[WorldRank]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FamilyId(pub u32);

/// What a communicator is made from.
#[derive(Clone)]
pub struct Membership {
    pub members: Members,
    /// The other side of an intercommunicator.
    pub remote: Option<Members>,
    pub topology: Topology,
}

impl Membership {
    pub fn plain(members: Members) -> Membership {
        Membership { members, remote: None, topology: Topology::None }
    }

    /// The ranks that a rank number in a send or receive stands for.
    pub fn peers(&self) -> &Members {
        self.remote.as_ref().unwrap_or(&self.members)
    }
}

pub struct Family {
    pub id: FamilyId,
    pub communicators: Vec<(Membership, CommunicatorId)>,
    /// For each rank, which of them it is in (or -1), and its rank there.
    index: Word,
    pub rank: Word,
}

/// The family that a handle names, or why that is unknown.
pub type KnownFamily = Result<Rc<Family>, DoubtId>;

impl Family {
    pub fn handle(&self) -> i64 {
        COMMUNICATORS + i64::from(self.id.0)
    }

    /// What each of those ranks is told that its rank is.
    pub fn own_ranks(&self, run: &mut Execution, ranks: &Ranks) -> Value {
        run.cohort_ranks(ranks).unwrap_or_else(|| self.rank.read(ranks))
    }

    pub fn sizes(&self, run: &Execution, ranks: &Ranks) -> Value {
        self.property(ranks, Scalar::unknown(run.space.doubts.undefined), |it| {
            Scalar::int(run.ranks_in(it.members.len()))
        })
    }

    pub fn is_inter(&self) -> bool {
        self.communicators.first().is_some_and(|first| first.0.remote.is_some())
    }

    #[inline]
    pub fn of(&self, rank: WorldRank) -> Option<&Membership> {
        self.communicators.get(self.index.at(rank).bits as usize).map(|it| &it.0)
    }

    /// Splits ranks by their communicator. Those that are in none are left out.
    pub fn split(&self, ranks: &Ranks) -> Vec<(&Membership, Subgroup)> {
        let parts = Subgroup::by_value(ranks, &self.index.read(ranks)).into_iter();
        parts.filter_map(|(index, part)| Some((&self.communicators.get(index.bits as usize)?.0, part))).collect()
    }

    /// A value for each rank, given its communicator and its rank there.
    pub fn each(
        &self,
        ranks: &Ranks,
        otherwise: Scalar,
        mut value: impl FnMut(usize, &Membership, usize) -> Scalar,
    ) -> Value {
        Value::from_fn(ranks.len(), |lane| match self.of(ranks[lane]) {
            Some(communicator) => value(lane, communicator, self.rank.at(ranks[lane]).bits as usize),
            None => otherwise,
        })
    }

    /// A value that depends on the communicator alone.
    pub fn property(&self, ranks: &Ranks, otherwise: Scalar, value: impl Fn(&Membership) -> Scalar) -> Value {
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
    groups: IndexSet<Members, FxBuildHasher>,
    /// Of a handle that names nothing.
    invalid: DoubtId,
    /// The functions of reductions that may change more than their buffers and the variables that they name.
    pub far_reaching_ops: IndexSet<FunctionId, FxBuildHasher>,
    pub operators: IndexSet<Operator, FxBuildHasher>,
    pub may_hint_overtaking: bool,
    /// `MPI_COMM_WORLD` and its duplicates, which alone have its attributes in every MPI.
    pub worlds: FxHashSet<FamilyId>,
    /// Those made without their other members, who know them as other families.
    pub made_alone: FxHashSet<FamilyId>,
    /// Points to the value of `MPI_TAG_UB`.
    pub tag_limit: Scalar,
    /// A library may hold a communicator, and send through it in any of its calls.
    pub has_lent_communicator: bool,
    /// Why the communicators that are not followed are unknown.
    unknown_communicators: FxHashSet<ReasonId>,
    /// For each communicator of a node whose ranks are not known, why they are not.
    nodes: Vec<DoubtId>,
}

impl Registry {
    pub fn new(run: &mut Execution) -> Registry {
        let mut registry = Registry {
            families: Vec::new(),
            own: None,
            groups: IndexSet::default(),
            invalid: run.space.doubts.undefined,
            far_reaching_ops: IndexSet::default(),
            operators: IndexSet::default(),
            may_hint_overtaking: false,
            worlds: FxHashSet::from_iter([FamilyId(0)]),
            made_alone: FxHashSet::default(),
            tag_limit: tag_limit(run),
            has_lent_communicator: false,
            unknown_communicators: FxHashSet::default(),
            nodes: Vec::new(),
        };
        registry.add_family(vec![Membership::plain(run.everyone.iter().copied().collect())], &mut run.log.traffic);
        registry
    }

    pub fn add_family(&mut self, drafts: Vec<Membership>, traffic: &mut Traffic) -> Rc<Family> {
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
        let register = |draft: Membership| {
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

    pub fn family_of(&mut self, run: &mut Execution, handle: Scalar) -> KnownFamily {
        let handle = handle.number().map_err(|doubt| run.space.doubts.private(doubt))?;
        let index = if handle == handles().comm_world {
            0
        } else if handle == handles().comm_self {
            run.abandon_cohorts();
            let alone = || run.everyone.iter().map(|&rank| Membership::plain(Rc::new([rank]))).collect();
            let own = self.own.unwrap_or_else(|| self.add_family(alone(), &mut run.log.traffic).id);
            self.own.insert(own).0 as usize
        } else {
            handle.wrapping_sub(COMMUNICATORS) as usize
        };
        self.families.get(index).cloned().ok_or_else(|| self.unknown_node(Scalar::int(handle)).unwrap_or(self.invalid))
    }

    /// The handle of a communicator that is none of the others, and of which each rank is known only to be a member.
    pub fn add_unknown_node(&mut self, why: DoubtId) -> i64 {
        self.nodes.push(why);
        UNKNOWN_NODES + self.nodes.len() as i64 - 1
    }

    pub fn unknown_node(&self, handle: Scalar) -> Option<DoubtId> {
        self.nodes.get(handle.number().ok()?.wrapping_sub(UNKNOWN_NODES) as usize).copied()
    }

    /// Splits ranks by the family that their handle names.
    pub fn families(&mut self, run: &mut Execution, ranks: &Ranks, handle: &Value) -> Vec<(KnownFamily, Subgroup)> {
        Subgroup::by_value(ranks, handle)
            .into_iter()
            .map(|(handle, part)| (self.family_of(run, handle), part))
            .collect()
    }

    pub fn members_of(&self, group: Scalar) -> Result<Members, DoubtId> {
        match group.number()? {
            handle if handle == handles().group_empty => Ok(Members::default()),
            handle => self.groups.get_index(handle.wrapping_sub(GROUPS) as usize).cloned().ok_or(self.invalid),
        }
    }

    pub fn group_handle(&mut self, run: &mut Execution, it: &Invocation, members: Members) -> i64 {
        run.space.meter.spend_on_lanes(members.len());
        if members.is_empty() {
            return handles().group_empty;
        }
        let handle = GROUPS + self.groups.insert_full(members).0 as i64;
        note_shared(run, it, handle);
        handle
    }

    /// A value that is unknown for that reason may be a communicator.
    pub fn note_unknown(&mut self, reason: ReasonId) {
        self.unknown_communicators.insert(reason);
    }

    /// Whether an argument may be a communicator, or one of them or of the objects leads to one.
    pub fn reaches_communicator(&self, space: &mut Space, it: &Invocation, objects: &[ObjectId], why: DoubtId) -> bool {
        let arguments = || it.arguments.iter().flat_map(|argument| argument.stored()).copied();
        let roots = arguments().chain(objects.iter().map(|object| Scalar::address(object.address())));
        let reached = space.reachable(roots, why);
        let doubts = &space.doubts;
        let is_unknown_one = |word: Scalar| {
            word.doubt().is_some_and(|why| doubts.chain(why).any(|it| self.unknown_communicators.contains(&it)))
        };
        let is_one = |word: Scalar| {
            let halves = [word.bits >> 32, word.bits & 0xFFFF_FFFF].map(Scalar::known);
            is_unknown_one(word) || !word.is_address() && halves.into_iter().any(|half| self.is_communicator(half))
        };
        let mut is_found = arguments().any(|argument| self.is_communicator(argument) || is_unknown_one(argument));
        let (memory, targets) = (&space.memory, space.doubts.targets(reached));
        for object in targets.iter().flat_map(|target| memory.members(target.0)).map(|id| &memory[id]) {
            object.content.runs(0..object.bytes.div_ceil(8), |_, word| word.each_stored(|it| is_found |= is_one(it)));
        }
        is_found
    }

    fn is_communicator(&self, value: Scalar) -> bool {
        let created = COMMUNICATORS..COMMUNICATORS + self.families.len() as i64;
        let predefined = [handles().comm_world, handles().comm_self];
        let is_known = |handle| predefined.contains(&handle) || created.contains(&handle);
        value.is_plain() && (value.number().is_ok_and(is_known) || self.unknown_node(value).is_some())
    }
}

fn tag_limit(run: &mut Execution) -> Scalar {
    /// What the standard promises.
    const LEAST: i64 = 32_767;
    let space = &mut run.space;
    let why = space.doubts.because(Reason::new("`MPI_TAG_UB` depends on the MPI library and the network", None));
    let why = space.doubts.with_shared(why, true);
    let limit = space.doubts.at_least(Shape::INT, LEAST, why);
    let address = Scalar::address(space.memory.allocate(ObjectKind::Static, 4, Scalar::ZERO).address());
    space.store(&run.everyone, &address.into(), 4, limit.into());
    address
}

/// Objects that are alike have one handle here, so a program that compares two of them gets no answer.
pub fn note_shared(run: &mut Execution, it: &Invocation, handle: i64) {
    let why = run.doubt_in(it, "gives a handle that may or may not equal that of an object like it");
    run.space.share_handle(handle, why);
}

/// What a peer is, other than a world rank.
pub const NOBODY: Scalar = Scalar::int(-1);
pub const ANYBODY: Scalar = Scalar::int(-2);
pub const ABSENT: Scalar = Scalar::int(-3);

/// The world rank that each rank number stands for, or one of the constants here.
pub fn world_ranks(run: &mut Execution, ranks: &Ranks, family: &KnownFamily, numbers: &Value) -> Value {
    let constants = run.constants();
    let translate = |peers: Result<&[WorldRank], DoubtId>, number: Scalar| match (number.number(), peers) {
        (Ok(number), _) if number == constants.proc_null => NOBODY,
        (Err(doubt), _) | (_, Err(doubt)) => Scalar::unknown(doubt),
        (Ok(number), _) if number == constants.any_source => ANYBODY,
        (Ok(number), Ok(peers)) => peers.get(number as usize).map_or(ABSENT, |peer| Scalar::int(peer.0.into())),
    };
    run.space.meter.spend_on_lanes(numbers.stored().len());
    match family {
        Ok(_) if run.is_in_cohorts() => numbers.map(|number| run.cohort_peer(number)),
        Ok(family) if family.communicators.len() == 1 => {
            numbers.map(|it| translate(Ok(family.communicators[0].0.peers()), it))
        }
        Ok(family) => {
            family.each(ranks, ABSENT, |lane, communicator, _| translate(Ok(communicator.peers()), numbers.at(lane)))
        }
        Err(doubt) => numbers.map(|number| translate(Err(*doubt), number)),
    }
}
