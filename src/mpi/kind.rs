//! The families of MPI calls.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Init,
    Finalize,
    Abort,
    Send(SendMode, Completion),
    Receive(Completion),
    /// `MPI_Mrecv` and `MPI_Imrecv`.
    MatchedReceive(Completion),
    /// With `replace`, one buffer is sent and then overwritten.
    Sendrecv {
        replace: bool,
        completion: Completion,
    },
    /// A `matched` probe takes the message out of the queue. An immediate probe has a flag, and no request.
    Probe {
        matched: bool,
        completion: Completion,
    },
    Wait(Quantity),
    Test(Quantity),
    /// `MPI_Start` and `MPI_Startall`.
    Start,
    /// Cancels, frees or inspects a request, or serves a generalised one.
    Request,
    Partitioned,
    /// `MPI_Buffer_detach`, which waits until buffered messages have left.
    Detach,
    Collective(CollectiveOp, Form, Completion),
    Neighbour(CollectiveOp, Form, Completion),
    /// Even without a request, the buffers are in use until the window is synchronised.
    OneSided(RemoteAccess, Completion),
    WindowSync,
    /// Creates, changes or frees a window.
    Window,
    /// Touches only its arguments and the calling rank's MPI objects.
    Local,
    /// Constructs, commits or frees a datatype. It is local.
    Datatype,
    NewCommunicator,
    FreeCommunicator,
    CommunicatorSetting,
    /// Spawning, ports and names.
    Process,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    Buffered,
    Synchronous,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Blocking,
    Immediate,
    /// Makes a request that `MPI_Start` sets going.
    Persistent,
}

/// How many of its requests a wait or test completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    One,
    All,
    Any,
    Some,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectiveOp {
    Barrier,
    Broadcast,
    Gather,
    Allgather,
    Scatter,
    Alltoall,
    Reduce,
    Allreduce,
    /// `MPI_Reduce_scatter_block` is its plain form, and `MPI_Reduce_scatter` its `V` form.
    ReduceScatter,
    Scan,
    Exscan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// Counts and displacements for each member.
    V,
    /// Datatypes for each member too, and displacements in bytes.
    W,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteAccess {
    Put,
    Get,
    Accumulate,
    /// Accumulates or swaps, and brings back the old content.
    Fetch,
}

/// What sets a call apart from others of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trait {
    /// Though local, it may not change places with a message: it uses state that messages use, or runs a callback.
    Ordered,
    /// It returns errors whatever the handler of any communicator, and correct programs use that to ask a question.
    Fallible,
    Clock,
    /// It runs an error handler.
    Raises,
    /// Its displacements may be addresses, and so lead from one object into others.
    Addresses,
    /// It changes a file.
    Alters,
    /// It only reads the calling rank's communicators, so making it once more changes nothing.
    Inspects,
    Answers(Answer),
    /// It stores a pointer to new memory.
    Allocates,
    /// It gives up memory or a handle. What it writes is no value that the program can use.
    Frees,
    /// It makes a datatype usable, and leaves the handle as it is.
    Commits,
    Cancels,
    /// It sets the hint that its `key` names.
    Hints,
    /// Its new communicator has the members of the old one.
    Duplicates,
    /// It makes, finds or merges an intercommunicator.
    Bridges,
    /// Only the members of its group take part, so different calls can make one communicator.
    Partial,
    Builds(Constructor),
}

/// What a query stores, where analyses compute with that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Of a communicator.
    Rank,
    Size,
    TypeSize,
    /// The two neighbours along an axis of a grid.
    Shift,
    CartRank,
    Dimensions,
}

/// How a new datatype lays out the old. Those with `H` count in bytes, and not in extents of the old type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constructor {
    Copy,
    Contiguous,
    Resized,
    Vector,
    HVector,
    Indexed,
    HIndexed,
    Struct,
    Subarray,
    DistributedArray,
}

impl Trait {
    pub(super) fn parse(word: &str) -> Option<Trait> {
        let traits = [
            ("ordered", Trait::Ordered),
            ("fallible", Trait::Fallible),
            ("clock", Trait::Clock),
            ("raises", Trait::Raises),
            ("addresses", Trait::Addresses),
            ("alters", Trait::Alters),
            ("inspects", Trait::Inspects),
            ("allocates", Trait::Allocates),
            ("frees", Trait::Frees),
            ("commits", Trait::Commits),
            ("cancels", Trait::Cancels),
            ("hints", Trait::Hints),
            ("duplicates", Trait::Duplicates),
            ("bridges", Trait::Bridges),
            ("partial", Trait::Partial),
            ("rank", Trait::Answers(Answer::Rank)),
            ("size", Trait::Answers(Answer::Size)),
            ("type-size", Trait::Answers(Answer::TypeSize)),
            ("shift", Trait::Answers(Answer::Shift)),
            ("cart-rank", Trait::Answers(Answer::CartRank)),
            ("dimensions", Trait::Answers(Answer::Dimensions)),
            ("copy", Trait::Builds(Constructor::Copy)),
            ("contiguous", Trait::Builds(Constructor::Contiguous)),
            ("resized", Trait::Builds(Constructor::Resized)),
            ("vector", Trait::Builds(Constructor::Vector)),
            ("hvector", Trait::Builds(Constructor::HVector)),
            ("indexed", Trait::Builds(Constructor::Indexed)),
            ("hindexed", Trait::Builds(Constructor::HIndexed)),
            ("struct", Trait::Builds(Constructor::Struct)),
            ("subarray", Trait::Builds(Constructor::Subarray)),
            ("darray", Trait::Builds(Constructor::DistributedArray)),
        ];
        choose(word, &traits)
    }
}

impl Kind {
    /// The first column of `calls.txt`.
    pub(super) fn parse(text: &str) -> Option<Kind> {
        let words: Vec<&str> = text.split(',').collect();
        let completion = words.last().and_then(|word| {
            use Completion::*;
            choose(word, &[("blocking", Blocking), ("immediate", Immediate), ("persistent", Persistent)])
        });
        Some(match words[..] {
            ["send", mode, _] => Kind::Send(send_mode(mode)?, completion?),
            ["receive", _] => Kind::Receive(completion?),
            ["matched-receive", _] => Kind::MatchedReceive(completion?),
            ["sendrecv", second, ..] => Kind::Sendrecv { replace: second == "replace", completion: completion? },
            ["probe", second, ..] => Kind::Probe { matched: second == "matched", completion: completion? },
            ["wait", how_many] => Kind::Wait(quantity(how_many)?),
            ["test", how_many] => Kind::Test(quantity(how_many)?),
            ["collective", op, shape, _] => Kind::Collective(collective(op)?, form(shape)?, completion?),
            ["neighbour", op, shape, _] => Kind::Neighbour(collective(op)?, form(shape)?, completion?),
            ["one-sided", access, _] => Kind::OneSided(remote_access(access)?, completion?),
            ["init"] => Kind::Init,
            ["finalize"] => Kind::Finalize,
            ["abort"] => Kind::Abort,
            ["start"] => Kind::Start,
            ["request"] => Kind::Request,
            ["partitioned"] => Kind::Partitioned,
            ["detach"] => Kind::Detach,
            ["window-sync"] => Kind::WindowSync,
            ["window"] => Kind::Window,
            ["local"] => Kind::Local,
            ["datatype"] => Kind::Datatype,
            ["new-communicator"] => Kind::NewCommunicator,
            ["free-communicator"] => Kind::FreeCommunicator,
            ["communicator-setting"] => Kind::CommunicatorSetting,
            ["process"] => Kind::Process,
            ["file"] => Kind::File,
            _ => return None,
        })
    }

    /// Whether the call may send a message from one rank to another.
    pub fn sends(self) -> bool {
        matches!(self, Kind::Send(..) | Kind::Sendrecv { .. } | Kind::Start)
    }

    /// Whether the call neither involves another rank nor touches a request.
    pub fn is_local(self) -> bool {
        matches!(self, Kind::Local | Kind::Datatype)
    }
}

fn choose<T: Copy>(word: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| *name == word).map(|&(_, choice)| choice)
}

fn send_mode(word: &str) -> Option<SendMode> {
    use SendMode::*;
    choose(word, &[("standard", Standard), ("buffered", Buffered), ("synchronous", Synchronous), ("ready", Ready)])
}

fn quantity(word: &str) -> Option<Quantity> {
    choose(word, &[("one", Quantity::One), ("all", Quantity::All), ("any", Quantity::Any), ("some", Quantity::Some)])
}

fn form(word: &str) -> Option<Form> {
    choose(word, &[("plain", Form::Plain), ("v", Form::V), ("w", Form::W)])
}

fn remote_access(word: &str) -> Option<RemoteAccess> {
    use RemoteAccess::*;
    choose(word, &[("put", Put), ("get", Get), ("accumulate", Accumulate), ("fetch", Fetch)])
}

fn collective(word: &str) -> Option<CollectiveOp> {
    use CollectiveOp::*;
    let ops = [
        ("barrier", Barrier),
        ("broadcast", Broadcast),
        ("gather", Gather),
        ("allgather", Allgather),
        ("scatter", Scatter),
        ("alltoall", Alltoall),
        ("reduce", Reduce),
        ("allreduce", Allreduce),
        ("reduce-scatter", ReduceScatter),
        ("scan", Scan),
        ("exscan", Exscan),
    ];
    choose(word, &ops)
}
