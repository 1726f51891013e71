//! What MPI's calls do to the evaluated ranks, and the traffic that they record.
//!
//! Sends are buffered without limit, so they never wait. Where it is not certain which message a receive takes or
//! which collectives meet, the channel or communicator is *doubted* from then on: calls on it go on at once, with
//! unknown data.
//!
//! The methods of [`MpiState`] are all that the interpreter can use. MPI can reach the execution and the scheduler, but
//! it never runs the program's code: what calls for that is handed back as a [`Sequel`].

mod cohorts;
mod collective;
mod communicator;
mod create;
mod data;
mod datatype;
mod dispatch;
mod failure;
mod file;
mod group;
mod local;
mod operator;
mod point;
mod signature;
mod skim;
mod stall;
mod topology;
mod watch;
mod window;

use std::rc::Rc;

use la_arena::ArenaMap;
use rustc_hash::FxHashMap;

pub use watch::{Choice, Course, Observed, Overflow, SavedWatch, Watch, Watcher};

use super::code::{Code, Survey};
use super::execution::{Execution, Group, Invocation, Lessons};
use super::memory::Space;
use super::schedule::Scheduler;
use super::values::{DoubtId, ObjectId, Scalar, Value};
use crate::ir::FunctionId;
use crate::mpi;
use crate::traffic::{Ranks, WorldRank};
use collective::Gatherings;
use communicator::Registry;
use create::Bridgehead;
use data::Buffers;
pub use data::Data;
use datatype::Datatypes;
use failure::Errors;
use local::Lifecycle;
use operator::Operands;
pub use operator::OwnReduction;
use point::{Channel, Channels, Mailboxes, MessageEnd, Orders, Requests, SavedMail, Service};
use signature::Signature;
pub use skim::SkimmedSend;

/// Where the handles of each kind start. They fit an `int`, and are far from the numbers that programs use.
const COMMUNICATORS: i64 = 0x4400_0000;
const UNKNOWN_NODES: i64 = 0x4600_0000;
const GROUPS: i64 = 0x4800_0000;
const DATATYPES: i64 = 0x4C00_0000;
const REQUESTS: i64 = 0x5000_0000;
const WINDOWS: i64 = 0x5400_0000;
const OPERATORS: i64 = 0x5800_0000;
/// Only the watcher gives these out.
const ALIASES: i64 = 0x5c00_0000;

pub struct MpiState {
    exchange: Rendezvous,
    mailboxes: Mailboxes,
    registry: Registry,
    datatypes: Datatypes,
    errors: Errors,
    services: FxHashMap<WorldRank, Service>,
    signatures: ArenaMap<FunctionId, Rc<Signature>>,
}

/// With the mailboxes, what a trial that fails takes back. The rest only grows.
#[derive(Clone)]
struct Rendezvous {
    channels: Channels,
    requests: Requests,
    gatherings: Gatherings,
    bridgeheads: Vec<Bridgehead>,
    lifecycle: Lifecycle,
}

pub struct SavedMpi(Rendezvous, SavedMail);

/// What is left of a call for the interpreter to do.
pub enum Sequel {
    /// The evaluation of the ranks ends.
    Stop,
    /// Any of these error handlers may have run.
    Handlers(Vec<FunctionId>),
    /// Any of these functions of reductions may have run.
    Operators(Vec<FunctionId>),
    /// MPI may run these from now on, or with `is_op` in reductions.
    Callbacks { functions: Vec<FunctionId>, is_op: bool },
    /// The rest of the loop is to be run in every order.
    Orders(Orders),
    /// The program's own function is to be run for the result.
    Reduction(Box<OwnReduction>),
}

/// The state at work, with all that it can reach.
struct Mpi<'m, 'a> {
    run: &'m mut Execution<'a>,
    scheduler: &'m mut Scheduler,
    channels: &'m mut Channels,
    requests: &'m mut Requests,
    gatherings: &'m mut Gatherings,
    bridgeheads: &'m mut Vec<Bridgehead>,
    lifecycle: &'m mut Lifecycle,
    mailboxes: &'m mut Mailboxes,
    registry: &'m mut Registry,
    datatypes: &'m mut Datatypes,
    errors: &'m mut Errors,
    services: &'m mut FxHashMap<WorldRank, Service>,
    signatures: &'m ArenaMap<FunctionId, Rc<Signature>>,
    sequels: Vec<(Invocation, DoubtId, Sequel)>,
}

impl<'a> Mpi<'_, 'a> {
    fn buffers(&mut self) -> Buffers<'_, 'a> {
        Buffers::new(self.run, self.datatypes)
    }
}

impl MpiState {
    pub fn new(run: &mut Execution) -> MpiState {
        let (unmatched, space) = (run.cohort_doubt(), &mut run.space);
        let (mut channels, requests, lifecycle) =
            (Channels::new(space.world), Requests::new(space), Lifecycle::new(space));
        if let Some(why) = unmatched {
            channels.add_taint(MessageEnd::Receiver, &run.everyone, Channel::ANY, why);
        }
        MpiState {
            exchange: Rendezvous {
                channels,
                requests,
                gatherings: Gatherings::new(),
                bridgeheads: Vec::new(),
                lifecycle,
            },
            mailboxes: Mailboxes::new(space.world),
            datatypes: Datatypes::new(space.doubts.undefined),
            registry: Registry::new(run),
            errors: Errors::default(),
            services: FxHashMap::default(),
            signatures: ArenaMap::default(),
        }
    }

    fn with<'m, 'a>(&'m mut self, run: &'m mut Execution<'a>, scheduler: &'m mut Scheduler) -> Mpi<'m, 'a> {
        let MpiState { exchange, mailboxes, registry, datatypes, errors, services, signatures } = self;
        let Rendezvous { channels, requests, gatherings, bridgeheads, lifecycle } = exchange;
        Mpi {
            run,
            scheduler,
            channels,
            requests,
            gatherings,
            bridgeheads,
            lifecycle,
            mailboxes,
            registry,
            datatypes,
            errors,
            services,
            signatures,
            sequels: Vec::new(),
        }
    }

    /// Gives each sequel with the ranks that it concerns, and with its doubt.
    pub fn call(
        &mut self,
        run: &mut Execution,
        scheduler: &mut Scheduler,
        it: &Invocation,
        call: &'static mpi::MpiFunction,
    ) -> Vec<(Invocation, DoubtId, Sequel)> {
        let signature = self.signatures.entry(it.function).or_insert_with(|| Rc::new(Signature::new(call))).clone();
        let mut mpi = self.with(run, scheduler);
        if !mpi.run.is_in_cohorts() {
            mpi.call(it, &signature);
        } else if let Some(it) = mpi.call_for_cohorts(it, &signature) {
            mpi.call(&it, &signature);
        }
        mpi.sequels
    }

    /// The answer, if the call asks for a rank or a size in a communicator that all these ranks are in. It never changes.
    pub fn rank_or_size(
        &mut self,
        run: &mut Execution,
        ranks: &Ranks,
        call: &mpi::MpiFunction,
        communicator: Scalar,
    ) -> Option<Value> {
        let is_rank = ["MPI_Comm_size", "MPI_Comm_rank"].iter().position(|&name| name == call.name)? == 1;
        let family = self.registry.family_of(run, communicator).ok()?;
        let sizes = family.sizes(run, ranks);
        sizes.is_plain().then(|| if is_rank { family.own_ranks(run, ranks) } else { sizes })
    }

    /// Completes the call in the order that starts with that request.
    pub fn complete_first(
        &mut self,
        run: &mut Execution,
        scheduler: &mut Scheduler,
        it: &Invocation,
        orders: &Orders,
        first: usize,
    ) {
        self.with(run, scheduler).complete_first(it, orders, first);
    }

    pub fn lay_operands(
        &mut self,
        run: &mut Execution,
        scheduler: &mut Scheduler,
        it: &Invocation,
        reduction: &OwnReduction,
        member: usize,
        sum: &Data,
    ) -> Operands {
        self.with(run, scheduler).lay_operands(it, reduction, member, sum)
    }

    pub fn take_result(
        &mut self,
        run: &mut Execution,
        scheduler: &mut Scheduler,
        it: &Invocation,
        reduction: &OwnReduction,
        operands: Operands,
    ) -> Data {
        self.with(run, scheduler).take_result(it, reduction, operands)
    }

    pub fn deliver_reduced(
        &mut self,
        run: &mut Execution,
        scheduler: &mut Scheduler,
        reduction: &OwnReduction,
        results: [Data; 2],
        why: DoubtId,
    ) {
        self.with(run, scheduler).deliver_reduced(reduction, results, why);
    }

    /// Called when no rank can go on. Tells whether some can now.
    pub fn unblock(&mut self, run: &mut Execution, scheduler: &mut Scheduler) -> bool {
        self.with(run, scheduler).unblock()
    }

    /// The ranks may have done anything with MPI.
    pub fn doubt_mail(&mut self, run: &mut Execution, scheduler: &mut Scheduler, ranks: &Ranks, why: DoubtId) {
        self.with(run, scheduler).doubt_mail(ranks, why);
    }

    /// The ranks may have sent or taken any message.
    pub fn doubt_messages(&mut self, run: &mut Execution, scheduler: &mut Scheduler, ranks: &Ranks, why: DoubtId) {
        self.with(run, scheduler).doubt_messages(ranks, why);
    }

    /// The ranks may have completed any receive that they have posted.
    pub fn abandon_receives(&mut self, run: &mut Execution, scheduler: &mut Scheduler, ranks: &Ranks, why: DoubtId) {
        self.with(run, scheduler).abandon_receives(ranks, why);
    }

    /// At the end of an unknown branch, gives up the receives that some of its paths waited for.
    pub fn settle_doubted_receives(&mut self, run: &mut Execution, scheduler: &mut Scheduler) {
        self.with(run, scheduler).settle_doubted_receives();
    }

    /// Records a peer that an inserted block names.
    pub fn rehearse_peer(&mut self, run: &mut Execution, scheduler: &mut Scheduler, it: &Invocation) {
        self.with(run, scheduler).rehearse_peer(it);
    }

    /// Whether a loop is serving any source. Each operation must then be audited before it runs.
    #[inline]
    pub fn is_serving(&self) -> bool {
        !self.services.is_empty()
    }

    pub fn audit(&mut self, run: &mut Execution, scheduler: &mut Scheduler, group: &Group, code: &Code) {
        self.with(run, scheduler).audit(group, code);
    }

    pub fn forget_services(&mut self) {
        self.services.clear();
    }

    /// Voids the pass if a loop is still being served.
    pub fn abandon_services(&mut self, lessons: &mut Lessons) {
        self.services.drain().for_each(|(_, service)| lessons.note_order_matters(service.instruction));
    }

    /// A library is given the call's arguments and those objects. Tells whether it may hold a communicator by now.
    pub fn lend(&mut self, space: &mut Space, it: &Invocation, objects: &[ObjectId], why: DoubtId) -> bool {
        self.registry.has_lent_communicator |= self.registry.reaches_communicator(space, it, objects, why);
        self.registry.has_lent_communicator
    }

    pub fn note_far_reaching_op(&mut self, function: FunctionId) {
        self.registry.far_reaching_ops.insert(function);
    }

    pub fn note_unknown_error_handler(&mut self, survey: &Survey) {
        self.errors.note_unknown_handler(survey);
    }

    pub fn has_send_requests(&self) -> bool {
        self.exchange.requests.has_sends()
    }

    pub fn have_finalised(&self, ranks: &Ranks) -> bool {
        self.exchange.lifecycle.have_finalised(ranks)
    }

    /// Whether a later message could show that a wildcard receive was in a race.
    pub fn may_race(&self) -> bool {
        self.mailboxes.may_race()
    }

    /// The number of messages and receives.
    pub fn mail_under_way(&self) -> usize {
        self.mailboxes.count()
    }

    pub fn save(&self) -> SavedMpi {
        SavedMpi(self.exchange.clone(), self.mailboxes.save())
    }

    /// Whether a trial has left it as it found it.
    pub fn is_as(&self, SavedMpi(before, mail): &SavedMpi) -> bool {
        let outline = |it: &Rendezvous| (it.channels.version(), it.gatherings.len());
        self.mailboxes.is_as(mail) && outline(&self.exchange) == outline(before)
    }

    pub fn roll_back(&mut self, SavedMpi(exchange, mail): &SavedMpi) {
        self.exchange = exchange.clone();
        self.mailboxes.restore(mail);
    }
}
