//! One thing that a set of ranks does at one site.

use std::sync::Arc;

use super::{CommunicatorId, Known, PerRank, Ranks, SiteId, WorldRank};
use crate::mpi::CollectiveOp;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub ranks: Ranks,
    pub site: SiteId,
    pub action: Action,
    /// Set if the traffic comes from a real run.
    pub times: Option<PerRank<CallTimes>>,
}

/// Seconds since the run began.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallTimes {
    pub start: f64,
    pub end: f64,
}

/// Names one of a rank's pending operations, from its start to the wait that lists it. It may then be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub u32);

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Blocks unless it has a request. `MPI_Sendrecv` is a send with a request, a receive and a wait.
    Send(Message),
    /// `bytes` is the room in the buffer, or the size of the message if a run measured it.
    Receive(Message),
    /// Completes these requests. One that a rank does not have pending is ignored.
    Wait(Vec<RequestId>),
    Collective(Collective),
    OneSided {
        access: OneSided,
        target: PerRank<Known<WorldRank>>,
        bytes: PerRank<Known<u64>>,
    },
    /// Work between communications, as an estimate of the instructions executed.
    Compute {
        operations: u64,
    },
    /// Elements that the ranks read and write in the memory of `owner`, under a data decomposition.
    Access {
        owner: PerRank<WorldRank>,
        reads: PerRank<Known<u64>>,
        writes: PerRank<Known<u64>>,
        element_bytes: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// `None` if it is unknown, or differs in a way that the producer does not tell.
    pub communicator: PerRank<Option<CommunicatorId>>,
    /// Unknown for a wildcard receive whose match is not determined. An unknown destination may be `MPI_PROC_NULL`.
    pub peer: PerRank<Known<WorldRank>>,
    /// `None` for `MPI_ANY_TAG` and for an unknown tag.
    pub tag: PerRank<Option<i32>>,
    pub bytes: PerRank<Known<u64>>,
    pub request: Option<RequestId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OneSided {
    Put,
    /// Data flows from the target to the caller.
    Get,
    Accumulate,
}

/// The part that the event's ranks take in a collective. The other members' parts may be other events.
#[derive(Clone, Debug, PartialEq)]
pub struct Collective {
    pub kind: CollectiveKind,
    pub communicator: PerRank<Known<CommunicatorId>>,
    /// For the kinds that have one.
    pub root: Option<PerRank<Known<WorldRank>>>,
    pub volume: Volume,
    pub request: Option<RequestId>,
}

/// The `v`, `w`, nonblocking and persistent forms share their plain form's kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CollectiveKind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    /// `MPI_Exscan` too.
    Scan,
    Gather,
    Allgather,
    Scatter,
    Alltoall,
    ReduceScatter,
    /// Any `MPI_Neighbor_` call. Its volume is always [`Volume::Listed`].
    Neighbourhood,
}

impl From<CollectiveOp> for CollectiveKind {
    fn from(op: CollectiveOp) -> CollectiveKind {
        match op {
            CollectiveOp::Barrier => CollectiveKind::Barrier,
            CollectiveOp::Broadcast => CollectiveKind::Broadcast,
            CollectiveOp::Gather => CollectiveKind::Gather,
            CollectiveOp::Allgather => CollectiveKind::Allgather,
            CollectiveOp::Scatter => CollectiveKind::Scatter,
            CollectiveOp::Alltoall => CollectiveKind::Alltoall,
            CollectiveOp::Reduce => CollectiveKind::Reduce,
            CollectiveOp::Allreduce => CollectiveKind::Allreduce,
            CollectiveOp::ReduceScatter => CollectiveKind::ReduceScatter,
            CollectiveOp::Scan | CollectiveOp::Exscan => CollectiveKind::Scan,
        }
    }
}

/// What each rank supplies to a collective.
#[derive(Clone, Debug, PartialEq)]
pub enum Volume {
    /// The bytes of one block: the whole buffer of a broadcast, reduction or scan, the rank's own share of a gather,
    /// or what goes to each member in a scatter (at every member, not only the root), all-to-all or reduce-scatter.
    Block(PerRank<Known<u64>>),
    /// The bytes meant for each destination, without those that get none. Empty for a rank that supplies nothing.
    Listed(PerRank<Arc<[Share]>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Share {
    pub destination: Known<WorldRank>,
    pub bytes: Known<u64>,
}
