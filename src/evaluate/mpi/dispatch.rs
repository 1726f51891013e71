//! Hands each MPI call to the model of its kind. A call without a model gets the effects that the table declares.

use super::signature::Signature;
use super::{Mpi, Sequel};
use crate::evaluate::execution::{Invocation, Stage};
use crate::evaluate::values::{DoubtId, Scalar, Shape, Value};
use crate::mpi::{self, Completion, Kind, ParameterAccess, Role, Trait};
use crate::traffic::Ranks;

impl Mpi<'_, '_> {
    pub fn call(&mut self, it: &Invocation, signature: &Signature) {
        let is_new = !matches!(it.group.stage, Stage::Resumed(_));
        if is_new && !signature.reads_clock() {
            self.run.set_result(it, Value::int(0), Some(Shape::INT));
        }
        match signature.handler {
            Some(position)
                if signature.call.kind == Kind::Local
                    && self.registry.family_of(self.run, signature.get(it, Role::Communicator).at(0)).is_ok() =>
            {
                return self.note_error_handler(it, position);
            }
            Some(position) => self.note_error_handler(it, position),
            None => {}
        }
        if self.survives_errors() { self.call_fallibly(it, signature, is_new) } else { self.perform(it, signature) }
    }

    pub fn perform(&mut self, it: &Invocation, signature: &Signature) {
        // Errors on files are returned by default.
        if signature.call.is(Trait::Fallible) || signature.call.kind == Kind::File && signature.name() != "File_close" {
            let why = self.run.doubt_in(it, "may fail without ending the run");
            self.run.set_unknown_result(it, why);
        }
        if signature.position(Role::Op).is_some() && !self.run_own_ops(it, signature) {
            return;
        }
        match signature.call.kind {
            Kind::Init => self.initialise(it, signature),
            Kind::Finalize => self.finalise(it, signature),
            Kind::Abort => {
                self.run.abort(it, self.lifecycle.have_finalised(it.ranks()));
                self.scheduler.hold(it.ranks().clone());
            }
            Kind::Send(_, Completion::Persistent) | Kind::Receive(Completion::Persistent) => {
                self.prepare(it, signature)
            }
            Kind::Send(_, completion) | Kind::Receive(completion) | Kind::Sendrecv { completion, .. } => {
                self.transfer(it, signature, completion);
            }
            Kind::Probe { matched: false, completion: Completion::Blocking } => self.probe(it, signature),
            Kind::Probe { completion: Completion::Blocking, .. } => self.probe_matched(it, signature),
            Kind::Probe { .. } | Kind::Test(_) if self.spin(it, signature) => {}
            Kind::Probe { matched, .. } => self.poll(it, signature, matched),
            Kind::MatchedReceive(_) => self.receive_probed(it, signature),
            Kind::Wait(quantity) => self.complete(it, signature, quantity, false),
            Kind::Test(quantity) => self.complete(it, signature, quantity, true),
            Kind::Start => self.start(it, signature),
            Kind::Request => self.manage_request(it, signature),
            Kind::Partitioned => self.partitioned(it, signature),
            Kind::Collective(..) | Kind::Neighbour(..) => self.collective(it, signature),
            Kind::NewCommunicator => {
                self.apply_hints(it, signature);
                self.collective(it, signature);
            }
            Kind::CommunicatorSetting => {
                self.apply_hints(it, signature);
                let why = self.run.doubt_in(it, "gives a result that is not modelled");
                self.spoil_outputs(it, signature, why);
            }
            Kind::OneSided(access, _) => self.access_window(it, signature, access),
            Kind::Window => self.manage_window(it, signature),
            Kind::Datatype => self.make_datatype(it, signature),
            Kind::Local | Kind::FreeCommunicator => self.call_locally(it, signature),
            Kind::File => self.access_file(it, signature),
            Kind::Detach | Kind::WindowSync | Kind::Process => self.leave_unmodelled(it, signature),
        }
    }

    /// Leaves something for the interpreter to do after the call.
    pub fn defer(&mut self, it: &Invocation, why: DoubtId, sequel: Sequel) {
        self.sequels.push((it.clone(), why, sequel));
    }

    /// Ends the evaluation of the calling ranks. `what` completes "`name` ...".
    pub fn stop_at(&mut self, it: &Invocation, what: &'static str) {
        let why = self.run.doubt_in(it, what);
        self.defer(it, why, Sequel::Stop);
    }

    /// Does what MPI may or may not do, if there is a reason to doubt it.
    pub fn perhaps<T>(&mut self, why: Option<DoubtId>, act: impl FnOnce(&mut Self) -> T) -> T {
        let before = why.map(|why| self.run.begin_optional(why));
        let result = act(self);
        before.into_iter().for_each(|before| self.run.end_optional(before));
        result
    }

    pub fn store_handle(&mut self, ranks: &Ranks, address: &Value, handle: i64) {
        self.store_handles(ranks, address, Value::int(handle));
    }

    pub fn store_handles(&mut self, ranks: &Ranks, address: &Value, handles: Value) {
        self.run.space.store(ranks, address, self.run.vendor().handle_bytes() as u8, handles);
    }

    pub fn load_handle(&mut self, ranks: &Ranks, address: &Value) -> Value {
        self.run.space.load(ranks, address, self.run.vendor().handle_bytes() as u8)
    }

    /// Makes unknown all that the table says the call writes, and registers its callbacks.
    pub fn spoil_outputs(&mut self, it: &Invocation, signature: &Signature, why: DoubtId) {
        signature.spoil_some(self.run, it, why, &|_| true);
        for (position, _) in
            signature.call.parameters.iter().enumerate().filter(|it| it.1.access == ParameterAccess::Callback)
        {
            self.register_callback(it, signature, &it.argument(position));
        }
    }

    /// An error handler runs only where a call fails, and a reduction's function only in reductions.
    fn register_callback(&mut self, it: &Invocation, signature: &Signature, pointer: &Value) {
        let (program, why) =
            (self.run.program, self.run.doubt_in(it, "registers a function that MPI may call at any time"));
        let (is_op, is_handler) = (signature.call.named("op").is_some(), signature.call.named("errhandler").is_some());
        let functions = pointer.stored().iter().flat_map(|&pointer| self.run.space.functions_at(pointer));
        if is_handler {
            return self.errors.add_handlers(functions);
        }
        let functions = functions.filter(|&function| program[function].definition().is_some()).collect();
        self.defer(it, why, Sequel::Callbacks { functions, is_op });
    }

    /// Applies what a reduction's function may do outside its buffers. Tells whether evaluation goes on.
    fn run_own_ops(&mut self, it: &Invocation, signature: &Signature) -> bool {
        let is_predefined = |op: &Scalar| op.number().ok().and_then(mpi::predefined_op).is_some();
        if self.registry.far_reaching_ops.is_empty() || signature.get(it, Role::Op).stored().iter().all(is_predefined) {
            return true;
        }
        if signature.call.makes_request() {
            self.stop_at(it, "may run, at some later time, a function that changes more than its buffers");
            return false;
        }
        let why = self.run.doubt_in(it, "may run a function that changes more than its buffers");
        self.defer(it, why, Sequel::Operators(self.registry.far_reaching_ops.iter().copied().collect()));
        true
    }

    pub fn leave_unmodelled(&mut self, it: &Invocation, signature: &Signature) {
        let why = self.run.doubt_in(it, "gives a result that is not modelled, or that depends on the MPI library");
        self.spoil_outputs(it, signature, why);
        self.may_fail(it.ranks());
    }
}
