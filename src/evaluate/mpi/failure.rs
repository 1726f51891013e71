//! Calls that fail by their arguments, in a program that lets the run go on after an error.
//!
//! A call succeeds only if each of its arguments is seen to be valid. One that may fail may have no effect, gives an
//! unknown code, and may run the program's handlers. Communicators are not told apart: a handler on one counts for all.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::collective::Meeting;
use super::communicator::Family;
use super::data::Buffer;
use super::point::{Pending, Receipt};
use super::signature::Signature;
use super::{Mpi, Sequel};
use crate::evaluate::code::{Fate, Survey};
use crate::evaluate::execution::Invocation;
use crate::evaluate::values::{DoubtId, Reason, Scalar, Subgroup, union};
use crate::ir::FunctionId;
use crate::mpi::{self, CollectiveOp, Form, Kind, ParameterAccess, Quantity, Role, SendMode, Trait};
use crate::traffic::Ranks;

/// Both vendors take tags up to this.
const LARGEST_TAG: i64 = (1 << 23) - 1;

/// What an error does, at its mildest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum ErrorPolicy {
    #[default]
    Aborts,
    /// A handler exits, which a run that completes avoids unless it plainly cannot.
    Exits,
    Returns,
}

#[derive(Default)]
pub struct Errors {
    policy: ErrorPolicy,
    handlers: IndexSet<FunctionId, FxBuildHasher>,
    committed: FxHashSet<i64>,
    /// The ranks for which the call in progress has turned out to be one that may fail.
    failing: Vec<Ranks>,
}

impl Errors {
    pub fn may_return(&self) -> bool {
        self.policy == ErrorPolicy::Returns
    }

    /// Whether the program goes on after an error and learns of it, through a handler or a code that it keeps.
    pub fn are_expected(&self, keeps_code: bool) -> bool {
        self.policy == ErrorPolicy::Returns && (keeps_code || !self.handlers.is_empty())
    }

    pub fn add_handlers(&mut self, handlers: impl Iterator<Item = FunctionId>) {
        self.handlers.extend(handlers);
    }

    /// It may be any that the program has made or names.
    pub fn note_unknown_handler(&mut self, survey: &Survey) {
        let made = self.handlers.iter().map(|&handler| match survey.fate_of(handler) {
            Fate::Aborts => ErrorPolicy::Aborts,
            Fate::Exits => ErrorPolicy::Exits,
            Fate::Returns => ErrorPolicy::Returns,
        });
        self.policy =
            made.chain(survey.names_errors_return.then_some(ErrorPolicy::Returns)).fold(self.policy, ErrorPolicy::max);
    }

    pub fn commit(&mut self, datatypes: impl Iterator<Item = i64>) {
        self.committed.extend(datatypes);
    }

    /// Types that are alike share a handle, which counts as committed only if the newest of them is.
    pub fn note_new_datatype(&mut self, handle: i64, copied: Option<i64>) {
        if copied.is_some_and(|it| mpi::predefined_datatype(it).is_some() || self.committed.contains(&it)) {
            self.committed.insert(handle);
        } else {
            self.committed.remove(&handle);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Validity {
    Valid,
    /// The call's model gives unknown results if it fails, but does not tell whether it does.
    Unchecked,
    Unknown(DoubtId),
    Suspect,
}

impl Validity {
    fn of(number: Scalar, is_valid: impl FnOnce(i64) -> bool) -> Validity {
        number
            .number()
            .map_or_else(Validity::Unknown, |it| if is_valid(it) { Validity::Valid } else { Validity::Suspect })
    }

    fn gravity(&self) -> u8 {
        match self {
            Validity::Valid => 0,
            Validity::Unchecked => 1,
            Validity::Unknown(_) => 2,
            Validity::Suspect => 3,
        }
    }
}

/// One rank's call.
struct RankCall<'c> {
    it: &'c Invocation,
    signature: &'c Signature,
    lane: usize,
    family: Option<&'c Family>,
}

impl RankCall<'_> {
    fn role(&self, role: Role) -> Option<Scalar> {
        Some(self.it.argument(self.signature.position(role)?).at(self.lane))
    }

    fn peers(&self) -> i64 {
        self.family.and_then(|family| family.of(self.it.ranks()[self.lane])).map_or(0, |it| it.peers().len() as i64)
    }

    /// Whether the standard lets this rank pass anything for that parameter.
    fn ignores(&self, name: &str, in_place: i64) -> bool {
        let Kind::Collective(op, ..) = self.signature.call.kind else { return false };
        let own = self.family.map(|family| family.rank.at(self.it.ranks()[self.lane]));
        let is_elsewhere = self.role(Role::Root).is_some_and(|root| Some(root) != own);
        let is_in_place = |role| self.role(role) == Some(Scalar::int(in_place));
        match op {
            _ if name.starts_with("send") => {
                is_in_place(Role::SendBuffer) || is_elsewhere && op == CollectiveOp::Scatter
            }
            CollectiveOp::Scatter => name.starts_with("recv") && is_in_place(Role::ReceiveBuffer),
            _ => name.starts_with("recv") && is_elsewhere,
        }
    }
}

impl Mpi<'_, '_> {
    pub fn note_error_handler(&mut self, it: &Invocation, position: usize) {
        let fatal = ["MPI_ERRORS_ARE_FATAL", "MPI_ERRORS_ABORT"].map(mpi::handle);
        for handler in it.argument(position).stored() {
            match handler.number() {
                Ok(handler) if fatal.contains(&Some(handler)) => {}
                Ok(_) => self.errors.policy = ErrorPolicy::Returns,
                Err(_) => self.errors.note_unknown_handler(&self.run.setting.survey),
            }
        }
    }

    pub fn survives_errors(&self) -> bool {
        self.errors.policy != ErrorPolicy::Aborts
    }

    /// Notes that the model of the call in progress cannot tell whether it succeeds.
    pub fn may_fail(&mut self, ranks: &Ranks) {
        if self.errors.policy == ErrorPolicy::Returns {
            self.errors.failing.push(ranks.clone());
        }
    }

    /// The call gives an unknown code, and may run the handlers.
    fn fail_perhaps(&mut self, it: &Invocation, why: DoubtId) {
        self.run.set_unknown_result(it, why);
        self.defer(it, why, Sequel::Handlers(self.errors.handlers.iter().copied().collect()));
    }

    /// Makes a call whose errors do not end the run.
    pub fn call_fallibly(&mut self, it: &Invocation, signature: &Signature, is_new: bool) {
        let parts =
            if is_new { self.verdicts(it, signature) } else { vec![(Validity::Valid, Subgroup::whole(it.ranks()))] };
        for (verdict, part) in parts {
            let (it, own) = (&it.of(&part), self.run.doubt_in(it, "may fail, and errors do not end the run"));
            let why = match verdict {
                Validity::Valid | Validity::Unchecked => None,
                Validity::Unknown(why) => Some(self.run.space.doubts.number(why)),
                Validity::Suspect => Some(own),
            };
            let why = why.map(|why| self.run.space.doubts.private(why));
            self.perhaps(why, |mpi| mpi.perform(it, signature));
            if let Some(why) = why.filter(|_| signature.call.kind.is_local()) {
                self.spoil_outputs(it, signature, why);
            }
            let late = std::mem::take(&mut self.errors.failing);
            if late.is_empty() && verdict == Validity::Valid {
                continue;
            }
            let late = (!late.is_empty()).then(|| union(&late));
            let is_failing = |lane| {
                verdict != Validity::Valid || late.as_ref().is_some_and(|late| late.lane_of(it.ranks()[lane]).is_some())
            };
            if let Some(failing) = Subgroup::filter(it.ranks(), is_failing) {
                self.fail_perhaps(&it.of(&failing), why.unwrap_or(own));
            }
        }
    }

    /// A receive fails if its message is too long, and then its buffer and status may hold anything.
    pub fn check_lengths(&mut self, ranks: &Ranks, receives: &mut [Option<Pending>]) {
        let mut fits = vec![None; ranks.len()];
        for (fits, receive) in fits.iter_mut().zip(receives) {
            let Some(receive) = receive else { continue };
            *fits = match (&receive.outcome, &receive.post.buffer) {
                (Receipt::Empty, _) | (_, None) => Some(true),
                (Receipt::Matched(letter), Some(buffer)) => {
                    let [count, datatype] = [&buffer.count, &buffer.datatype].map(|it| it.at(receive.lane as usize));
                    let room = count
                        .number()
                        .and_then(|count| Ok(count.saturating_mul(self.datatypes.describe(datatype).size?)));
                    letter.parcel.bytes.at(letter.lane as usize).number().and_then(|bytes| Ok(bytes <= room?)).ok()
                }
                _ => None,
            };
            if *fits == Some(false) {
                let reason = Reason::new("the message is longer than this receive", Some(receive.post.span));
                receive.outcome = Receipt::Unknown(self.run.space.doubts.because(reason));
            }
        }
        let is_returned = self.errors.policy == ErrorPolicy::Returns;
        let failing = Subgroup::filter(ranks, |lane| fits[lane].map_or(is_returned, |fits| !fits));
        self.errors.failing.extend(failing.map(|part| part.ranks));
    }

    /// A collective may fail, on any member, unless all name one root and one length. Tells whether it may.
    pub fn members_disagree(&mut self, meeting: &Meeting, signature: &Signature) -> bool {
        let is_plain =
            matches!(signature.call.kind, Kind::Collective(op, Form::Plain, _) if op != CollectiveOp::Barrier);
        if self.errors.policy != ErrorPolicy::Returns || !is_plain || meeting.family.is_inter() {
            return false;
        }
        let (mut lengths, mut roots, in_place) = (Vec::new(), Vec::new(), self.run.constants().in_place);
        for party in &meeting.parties {
            roots.extend(signature.get(party, Role::Root).stored().iter().map(|root| root.number().ok()));
            for (role, buffer) in [
                (Role::SendCount, Buffer::sent(party, signature)),
                (Role::ReceiveCount, Buffer::received(party, signature)),
            ] {
                let Some(position) = signature.position(role) else { continue };
                let (name, bytes) = (signature.call.parameters[position].name, self.buffers().size_of(&buffer));
                let counts = |&lane: &usize| {
                    !RankCall { it: party, signature, lane, family: Some(&meeting.family) }.ignores(name, in_place)
                };
                lengths.extend((0..party.ranks().len()).filter(counts).map(|lane| bytes.at(lane).number().ok()));
            }
        }
        if [lengths, roots].iter().all(|all| all.iter().all(|it| it.is_some() && *it == all[0])) {
            return false;
        }
        let why =
            self.run.doubt_in(&meeting.parties[0], "may fail, as its members may differ in their roots or lengths");
        let why = self.run.space.doubts.private(why);
        for party in &meeting.parties {
            self.buffers().spoil_collective(party, signature, Some(&meeting.family), why);
            self.fail_perhaps(party, why);
        }
        true
    }

    fn verdicts(&mut self, it: &Invocation, signature: &Signature) -> Vec<(Validity, Subgroup)> {
        let call = signature.call;
        let common = match call.kind {
            _ if !call.returns_code() => return vec![(Validity::Valid, Subgroup::whole(it.ranks()))],
            // The attached buffer may be full.
            Kind::Send(SendMode::Buffered, _) => Validity::Suspect,
            Kind::Wait(Quantity::Any | Quantity::Some) | Kind::Test(_) | Kind::Request | Kind::Start => {
                Validity::Unchecked
            }
            Kind::OneSided(..) | Kind::Window | Kind::Neighbour(..) | Kind::MatchedReceive(_) => Validity::Unchecked,
            _ if call.name.starts_with("MPI_Comm_remote") => Validity::Unchecked,
            _ => Validity::Valid,
        };
        let is_returned = self.errors.policy == ErrorPolicy::Returns;
        let judge = |mpi: &mut Self, lane: usize, family: Option<&Family>, positions: &[usize], common: Validity| {
            let case = RankCall { it, signature, lane, family };
            let each = positions.iter().map(|&position| mpi.verdict(&case, position));
            let worst = each.chain([common]).max_by_key(Validity::gravity).unwrap_or(common);
            if is_returned || worst == Validity::Suspect { worst } else { Validity::Valid }
        };
        let families = self.registry.families(self.run, it.ranks(), &signature.get(it, Role::Communicator));
        let (mut positions, mut common) = (Vec::from_iter(0..call.parameters.len()), common);
        let (same, varying): (Vec<_>, Vec<_>) = positions.iter().partition(|&&at| it.argument(at).cost() == 1);
        let envelope =
            [Role::Destination, Role::Source, Role::SendTag, Role::ReceiveTag].map(|it| signature.position(it));
        // Only in a collective does a rank's own number bear on what it may pass, and no peer or tag bears on the rest.
        if let [(family, _)] = &families[..]
            && !matches!(call.kind, Kind::Collective(..))
            && varying.iter().all(|&position| envelope.contains(&Some(position)))
            && family.as_ref().ok().is_none_or(|family| family.split(it.ranks()).iter().any(|it| it.1.is_whole()))
        {
            (common, positions) = (judge(self, 0, family.as_deref().ok(), &same, common), varying);
            if positions.is_empty() {
                return vec![(common, Subgroup::whole(it.ranks()))];
            }
        }
        self.run.space.meter.spend_on_lanes(2 * it.ranks().len() * positions.len());
        let mut verdicts = vec![Validity::Valid; it.ranks().len()];
        for (family, part) in families {
            for lane in (0..part.ranks.len()).map(|lane| part.lane(lane)) {
                verdicts[lane] = judge(self, lane, family.as_deref().ok(), &positions, common);
            }
        }
        Subgroup::by_lane(it.ranks(), |lane| verdicts[lane])
    }

    fn verdict(&mut self, case: &RankCall, position: usize) -> Validity {
        let (call, constants) = (case.signature.call, self.run.constants());
        let (parameter, argument) = (&call.parameters[position], case.it.argument(position).at(case.lane));
        let is_rank = |number| (0..case.peers()).contains(&number);
        let is_tag = |number| (0..=LARGEST_TAG).contains(&number);
        let has = |role| case.signature.position(role) == Some(position);
        match parameter.name {
            name if case.ignores(name, constants.in_place) => Validity::Valid,
            _ if has(Role::Communicator) => {
                Validity::of(argument, |_| case.family.is_some_and(|it| it.of(case.it.ranks()[case.lane]).is_some()))
            }
            _ if has(Role::SendBuffer) || has(Role::ReceiveBuffer) => {
                let count = case.role(if has(Role::SendBuffer) { Role::SendCount } else { Role::ReceiveCount });
                let datatype = case.role(if has(Role::SendBuffer) { Role::SendType } else { Role::ReceiveType });
                let is_derived = datatype.and_then(|it| mpi::predefined_datatype(it.number().ok()?)).is_none();
                let is_aliased = case.signature.position(Role::SendBuffer)
                    != case.signature.position(Role::ReceiveBuffer)
                    && case.role(Role::SendBuffer) == case.role(Role::ReceiveBuffer)
                    && !case.ignores("recvbuf", constants.in_place);
                match argument {
                    _ if count == Some(Scalar::ZERO) || argument.doubt().is_some() => Validity::Valid,
                    _ if is_aliased || argument.is_plain() && !is_derived => Validity::Suspect,
                    _ => Validity::Valid,
                }
            }
            "status" | "array_of_statuses" | "argc" | "argv" => Validity::Valid,
            "request" | "array_of_requests" if matches!(call.kind, Kind::Wait(_)) => Validity::Valid,
            _ if parameter.access == ParameterAccess::Write && argument == Scalar::ZERO => Validity::Suspect,
            _ if parameter.access == ParameterAccess::Write => Validity::Valid,
            "datatype" if call.is(Trait::Commits) => Validity::Valid,
            _ if parameter.access != ParameterAccess::Value => Validity::Unchecked,
            "count" | "sendcount" | "recvcount" | "blocklength" | "origin_count" | "target_count" => {
                Validity::of(argument, |it| it >= 0)
            }
            "datatype" | "sendtype" | "recvtype" | "oldtype" => Validity::of(argument, |handle| {
                let is_ready = call.kind.is_local() || self.errors.committed.contains(&handle);
                mpi::predefined_datatype(handle).is_some() || is_ready && self.datatypes.describe(argument).size.is_ok()
            }),
            "dest" => Validity::of(argument, |it| is_rank(it) || it == constants.proc_null),
            "source" => {
                Validity::of(argument, |it| is_rank(it) || it == constants.proc_null || it == constants.any_source)
            }
            "root" if case.family.is_some_and(|family| family.is_inter()) => Validity::Unchecked,
            "root" | "rank" if case.family.is_some() => Validity::of(argument, is_rank),
            _ if has(Role::ReceiveTag) => Validity::of(argument, |it| is_tag(it) || it == constants.any_tag),
            "tag" | "sendtag" => Validity::of(argument, is_tag),
            "color" => Validity::of(argument, |it| it >= 0 || it == constants.undefined),
            "op" if argument.is_plain() => {
                Validity::of(case.role(Role::ReceiveType).unwrap_or(Scalar::ZERO), |datatype| {
                    mpi::predefined_op(argument.bits as i64).is_some_and(|op| mpi::is_defined_reduction(op, datatype))
                })
            }
            "key" | "stride" | "reorder" | "required" | "errhandler" | "errorcode" | "commute" => Validity::Valid,
            _ => Validity::Unchecked,
        }
    }
}
