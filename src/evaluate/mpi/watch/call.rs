//! One call of MPI: checks it, enters it in the history, has the evaluator make it, and looks at what it gave.

use std::rc::Rc;

use super::buffers::Block;
use super::requests::Request;
use super::{Checked, Refused, Watch, lanes_where};
use crate::evaluate::execution::{Invocation, Stage};
use crate::evaluate::mpi::Sequel;
use crate::evaluate::mpi::communicator::Family;
use crate::evaluate::mpi::signature::Signature;
use crate::evaluate::values::{DoubtId, Subgroup, Value};
use crate::history::{CallId, Deed, Rule};
use crate::mpi::{self, Completion, Kind, Quantity, Role};
use crate::traffic::Ranks;

pub type Sequels = Vec<(Invocation, DoubtId, Sequel)>;

/// A call by ranks that pass the same handles.
#[derive(Clone)]
pub struct Call {
    pub it: Invocation,
    pub signature: Rc<Signature>,
    pub id: CallId,
    /// That of its communicator, window or file, if it is known.
    pub family: Option<Rc<Family>>,
}

impl Call {
    pub fn ranks(&self) -> &Ranks {
        self.it.ranks()
    }

    pub fn kind(&self) -> Kind {
        self.signature.call.kind
    }

    /// With `MPI_`.
    pub fn name(&self) -> &'static str {
        &self.signature.call.name
    }

    pub fn role(&self, role: Role) -> Value {
        self.signature.get(&self.it, role)
    }

    pub fn named(&self, name: &str) -> Value {
        self.signature.named(&self.it, name)
    }

    pub fn parameter(&self, position: usize) -> &'static str {
        self.signature.call.parameters[position].name
    }

    pub fn of(&self, part: &Subgroup) -> Call {
        Call { it: self.it.of(part), signature: self.signature.clone(), id: self.id, family: self.family.clone() }
    }

    /// Whether the call goes on whether or not a request is complete, or chooses among several.
    pub fn is_poll(&self) -> bool {
        matches!(
            self.kind(),
            Kind::Test(_)
                | Kind::Wait(Quantity::Any | Quantity::Some)
                | Kind::Probe { matched: false, completion: Completion::Immediate }
        )
    }
}

impl Watch<'_, '_> {
    /// Stands in for [`super::MpiState::call`].
    pub fn call(&mut self, it: &Invocation, function: &'static mpi::MpiFunction) -> Sequels {
        let signature = self.mpi.signatures.entry(it.function).or_insert_with(|| Rc::new(Signature::new(function)));
        let signature = signature.clone();
        let id = self.call_id(it.group.frame, it.call.span, Some(it.function));
        let whole = Call { it: it.clone(), signature, id, family: None };
        if !self.suits_lanes(&whole) {
            return self.hand_on(&whole);
        }
        let is_fresh = !matches!(it.group.stage, Stage::Resumed(_));
        let begun = if is_fresh { self.freely(|watch| watch.begin(&whole)) } else { Vec::new() };
        let sequels = if whole.is_poll() { self.poll(&whole, is_fresh) } else { self.hand_on(&whole) };
        self.freely(|watch| {
            begun.into_iter().for_each(|(call, request)| watch.conclude(&call, request));
            if whole.kind() == Kind::NewCommunicator {
                watch.note_new_communicators();
            }
        });
        sequels
    }

    /// Has the evaluator make the call, with the handles that it knows.
    pub(super) fn hand_on(&mut self, call: &Call) -> Sequels {
        let it = self.without_aliases(call);
        self.mpi.call(self.run, self.scheduler, it.as_ref().unwrap_or(&call.it), call.signature.call)
    }

    /// Gives the parts of the call whose results are to be looked at, each with the operation that it starts.
    fn begin(&mut self, whole: &Call) -> Vec<(Call, Option<Request>)> {
        if whole.signature.reads_clock() {
            return Vec::new();
        }
        self.note_unseen_code(&whole.it);
        let Some(part) = self.own.state.processes.survivors(whole.ranks()) else { return Vec::new() };
        let mut begun = Vec::new();
        for call in self.uniform_parts(whole.of(&part)) {
            let outcome = match self.uncertainty() {
                Some(why) => self.begin_perhaps(&call, why).map(|()| None),
                None => self.begin_surely(&call),
            };
            match outcome {
                Ok(request) => begun.push((call, request)),
                Err(Refused) => self.forget(&call),
            }
        }
        begun
    }

    /// Splits a call by the handles that it passes, and finds their communicator.
    fn uniform_parts(&mut self, whole: Call) -> Vec<Call> {
        let parameters = whole.signature.call.parameters.iter().enumerate();
        let handles = parameters.filter(|it| super::handles::HandleKind::of(it.1).is_some() && !it.1.is_pointer());
        let mut parts = vec![whole.clone()];
        for (position, _) in handles.filter(|it| whole.it.arguments.get(it.0).is_some_and(|it| it.stored().len() > 1)) {
            let split = |call: &Call| {
                let parts = Subgroup::by_value(call.ranks(), &call.it.argument(position));
                parts.iter().map(|part| call.of(&part.1)).collect::<Vec<_>>()
            };
            parts = parts.iter().flat_map(split).collect();
        }
        for call in &mut parts {
            call.family = match call.signature.position(Role::Communicator) {
                Some(position) => self.mpi.registry.family_of(self.run, call.it.argument(position).at(0)).ok(),
                None => self.alias_in(call).and_then(|alias| alias.family.clone()),
            };
        }
        parts
    }

    fn begin_surely(&mut self, call: &Call) -> Checked<Option<Request>> {
        if !call.kind().is_local() {
            self.report_orphaned_windows(call);
        }
        self.check_phase(call)?;
        self.check_handles(call)?;
        self.check_arguments(call)?;
        if self.own.state.processes.is_threaded() && !call.kind().is_local() {
            return Err(self.lose(call.ranks(), call.id, "calls that threads make at one time are not followed", None));
        }
        self.free_handle(call)?;
        if call.signature.call.is_persistent() {
            return self.prepare(call).map(|()| None);
        }
        match call.kind() {
            Kind::Init => self.start_process(call),
            Kind::Finalize => self.finalise(call),
            Kind::Send(..) | Kind::Receive(_) | Kind::Sendrecv { .. } => return self.transfer(call).map(Some),
            Kind::Probe { matched, completion } => self.probe(call, matched, completion)?,
            Kind::MatchedReceive(_) => return self.collect(call).map(Some),
            Kind::File => self.use_file_buffer(call)?,
            Kind::Wait(quantity) | Kind::Test(quantity) => self.check_awaited(call, quantity, !call.is_poll())?,
            Kind::Start => self.start_prepared(call)?,
            Kind::Request => self.manage_request(call)?,
            Kind::Collective(..) | Kind::Neighbour(..) | Kind::NewCommunicator => {
                return self.collective(call).map(Some);
            }
            Kind::OneSided(..) => return self.access_window(call).map(Some),
            Kind::WindowSync => self.synchronise_window(call)?,
            Kind::Window => self.manage_window(call)?,
            Kind::Partitioned | Kind::Process => return Err(self.leave_unfollowed(call)),
            Kind::Local | Kind::Detach => self.use_locally(call)?,
            Kind::Abort | Kind::Datatype | Kind::FreeCommunicator | Kind::CommunicatorSetting => {}
        }
        if call.kind() == Kind::File {
            self.meet_on_file(call)?;
        }
        Ok(None)
    }

    fn use_locally(&mut self, call: &Call) -> Checked {
        match call.signature.name() {
            "Pack" | "Unpack" => return self.check_packing(call),
            "Reduce_local" => {
                for (pointer, writes) in [(0, false), (1, true)] {
                    let areas = self.check_block(call, &Block::at(call, [pointer, 2, 3], true, writes))?;
                    self.use_areas(call.id, &areas);
                }
            }
            "Attr_get" | "Comm_get_attr" => {
                let limit = self.run.vendor().constant("MPI_TAG_UB").map(Value::int);
                self.own.state.processes.knows_tag_limit |= limit == Some(call.it.argument(1));
            }
            "Free_mem" => self.release_memory(&call.it, 0),
            name if name.contains("attach") || name.contains("detach") => self.attach_buffer(call),
            _ => {}
        }
        Ok(())
    }

    fn begin_perhaps(&mut self, call: &Call, why: DoubtId) -> Checked {
        match call.kind() {
            Kind::Local | Kind::Datatype | Kind::FreeCommunicator | Kind::Detach | Kind::CommunicatorSetting => {
                if call.name().contains("attach") || call.name().contains("detach") {
                    self.attach_buffer(call);
                }
                self.doubt_handle(call);
                return Ok(());
            }
            Kind::Abort => return Ok(()),
            Kind::File if !self.is_collective_on_file(call) => return Ok(()),
            Kind::Init => self.doubt_phases(),
            Kind::Finalize => {
                self.note_ending(call.ranks(), Some(why));
                self.doubt_phases();
            }
            Kind::Collective(_, _, Completion::Blocking) if self.do_all_meet(call) => {
                // Cohorts do not show whether a message is under way.
                if !self.own.state.processes.are_lost(call.ranks()) {
                    self.ask_for_single_ranks();
                }
                self.check_handles(call)?;
                self.check_arguments(call)?;
                return self.collective(call).map(drop);
            }
            Kind::Collective(..) | Kind::Neighbour(..) | Kind::NewCommunicator => self.count_collective(call),
            _ => {}
        }
        Err(self.lose(call.ranks(), call.id, "it is not known whether, or how often, this call is made", Some(why)))
    }

    /// A call that is not followed may have changed whatever it is about.
    fn forget(&mut self, call: &Call) {
        self.doubt_handle(call);
        if call.signature.call.makes_request() {
            self.own.state.requests.admit_strangers();
        } else if call.signature.position(Role::Request).is_some() {
            self.doubt_requests(call.ranks());
        }
        if matches!(call.kind(), Kind::OneSided(..) | Kind::WindowSync | Kind::Window) {
            self.doubt_windows(call.ranks());
        }
    }

    fn conclude(&mut self, call: &Call, request: Option<Request>) {
        self.note_handles(call);
        if call.signature.name() == "Alloc_mem" {
            self.note_allocation_into(&call.it, &call.named("baseptr"), call.named("size"));
        }
        if call.signature.call.makes_request() {
            self.note_request(call, request);
        }
    }

    pub(super) fn leave_unfollowed(&mut self, call: &Call) -> Refused {
        self.lose(call.ranks(), call.id, &format!("`{}` is not followed", call.name()), None)
    }

    /// Ends the run of the ranks for which `complaint` completes "rank N ...". It looks only at `values`, which come
    /// from the arguments at the positions `culprits`.
    pub(super) fn require(
        &mut self,
        call: &Call,
        culprits: &[usize],
        values: &[&Value],
        complaint: impl Fn(usize) -> Option<String>,
    ) -> Checked {
        self.require_by(Rule::InvalidArgument, call, culprits, values, complaint)
    }

    pub(super) fn require_by(
        &mut self,
        rule: Rule,
        call: &Call,
        culprits: &[usize],
        values: &[&Value],
        complaint: impl Fn(usize) -> Option<String>,
    ) -> Checked {
        self.note_blind_spots(values);
        let Some(part) = lanes_where(call.ranks(), values, |lane| complaint(lane).is_some()) else { return Ok(()) };
        let message = format!("rank {} {}", self.named(part.ranks[0]), complaint(part.lane(0)).unwrap_or_default());
        let mut fault = self.own.history.fault(rule, call.id, part.ranks, message);
        fault.culprits = Some((call.it.call.instruction, culprits.to_vec()));
        Err(self.refuse(call, fault))
    }

    /// Whether the program has asked for MPI's errors, and looks at this call's.
    pub(super) fn expects_error(&self, call: &Call) -> bool {
        self.mpi.errors.are_expected(call.it.call.result.is_some())
    }

    /// Reports a fault at which MPI ends the run.
    pub(super) fn refuse(&mut self, call: &Call, fault: crate::history::Fault) -> Refused {
        self.ask_for_single_ranks();
        if self.uncertainty().is_some() {
            self.report(call.id, fault);
            return self.lose(call.ranks(), call.id, "this call may fail", self.uncertainty());
        }
        if self.expects_error(call) {
            self.report(
                call.id,
                fault.warning().with_note("the program handles MPI's errors, and may expect this one"),
            );
            self.lose(call.ranks(), call.id, "what follows a call that fails is not followed", None);
        } else {
            self.report(call.id, fault.fatal());
            self.record(call.ranks(), call.id, Deed::Lost);
            self.own.state.processes.lose(call.ranks());
        }
        self.own.state.processes.fail(call.ranks());
        Refused
    }

    /// Loses the ranks unless they know the argument at that position.
    pub(super) fn require_known(&mut self, call: &Call, position: usize) -> Checked<Value> {
        let value = call.it.argument(position);
        match value.doubt() {
            None => Ok(value),
            why => Err(self.lose(call.ranks(), call.id, &format!("`{}` is unknown", call.parameter(position)), why)),
        }
    }

    /// Loses the ranks unless all who use the communicator know it by one name.
    pub(super) fn require_family(&mut self, call: &Call) -> Checked<Rc<Family>> {
        let signature = &call.signature;
        let position = signature.position(Role::Communicator).or(signature.call.named("win"));
        if let Some(position) = position.or(signature.call.named("fh")) {
            self.require_known(call, position)?;
        }
        let is_shared = |family: &Rc<Family>| !self.mpi.registry.made_alone.contains(&family.id);
        match call.family.clone().filter(is_shared) {
            Some(_) if self.mpi.registry.may_hint_overtaking => {
                Err(self.lose(call.ranks(), call.id, "a hint may let messages overtake each other", None))
            }
            Some(family) => Ok(family),
            None => Err(self.lose(call.ranks(), call.id, "the ranks that this call involves are not known", None)),
        }
    }
}
