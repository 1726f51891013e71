//! What is assumed of code that is not run: a call that is skipped, or all that is left of a rank's program.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::Machine;
use crate::evaluate::code::{CallFootprint, CodeOp, Pc, REHEARSED_CALL};
use crate::evaluate::execution::{CallPath, Execution, Gap, Group, Invocation};
use crate::evaluate::libc::LOCALE;

use crate::evaluate::values::{DoubtId, Offsets, Scalar, Target, Value};
use crate::ir::{Body, FunctionId, InstructionId};
use crate::mpi::{self, Control, Kind};
use crate::traffic::{Action, Collective, CollectiveKind, Message, OneSided, PerRank, Ranks, SiteId, Times, Volume};

impl Machine<'_> {
    pub fn footprint(&mut self, function: FunctionId) -> Rc<CallFootprint> {
        self.joint_footprint(vec![function])
    }

    pub fn joint_footprint(&mut self, functions: Vec<FunctionId>) -> Rc<CallFootprint> {
        let Execution { program, setting, space, .. } = &mut self.run;
        let make =
            |it: &Vec<FunctionId>| Rc::new(CallFootprint::of(program, &setting.survey, it.clone(), &mut space.meter));
        self.caches.footprints.entry(functions).or_insert_with_key(make).clone()
    }

    /// Stands in for a call that is not run. Gives the doubt of its result.
    pub fn skip_call(&mut self, group: &Group, function: FunctionId, arguments: &[Value], why: DoubtId) -> DoubtId {
        let footprint = self.footprint(function);
        let may_meet = footprint.synchronises || footprint.calls_through_pointers || footprint.is_opaque;
        let result = self.apply_footprint(group, function, arguments, why);
        if may_meet {
            self.meet_threads(group);
        }
        result
    }

    pub fn apply_footprint(
        &mut self,
        group: &Group,
        function: FunctionId,
        arguments: &[Value],
        why: DoubtId,
    ) -> DoubtId {
        let (mut footprint, mut functions, ranks) = (self.footprint(function), vec![function], &group.ranks);
        let reached = loop {
            if !footprint.writes_through_pointers && !footprint.calls_through_pointers && !footprint.gives_pointers {
                break self.run.space.doubts.private(why);
            }
            let statics = footprint.named.iter().map(|object| Scalar::address(object.address()));
            let roots: Vec<Scalar> = arguments.iter().flat_map(|it| it.stored()).copied().chain(statics).collect();
            let (reached, count) = (self.run.space.reachable(roots, why), functions.len());
            let mut pointed = self.run.space.functions_at(Scalar::unknown(reached));
            pointed.retain(|it| footprint.calls_through_pointers && !functions.contains(it));
            functions.extend(pointed);
            if functions.len() == count {
                break reached;
            }
            footprint = self.joint_footprint(functions.clone());
        };
        functions.iter().for_each(|&function| self.watch(|watch| watch.skip(group, function, why)));
        self.watch(|watch| {
            let statics = footprint.named.iter().map(|object| Scalar::address(object.address()));
            let roots = arguments.iter().flat_map(|it| it.stored()).copied().chain(statics);
            watch.use_unseen(group, roots, footprint.writes_through_pointers || !footprint.assigned.is_empty(), why)
        });
        if footprint.writes_through_pointers {
            let open = if footprint.is_opaque { reached } else { self.writable_part(reached) };
            self.run.space.smear(ranks, open, None, reached);
            if footprint.lends_to_mpi {
                self.run.space.expose(&Value::unknown(open), reached);
            }
        }
        for object in &footprint.assigned {
            self.run.space.blur_object(ranks, *object, reached);
            if footprint.lends_to_mpi {
                self.run.space.memory.expose(*object, Scalar::unknown(reached));
            }
        }
        if let Some(function) = footprint.left_out {
            self.spoil_nameable(ranks, function, why);
        }
        for control in &footprint.controls {
            match control {
                Control::Forks | Control::Replaces | Control::Rounds => self.give_up(group, why),
                Control::Localises => self.libc.spoil(&mut self.run, ranks, Some(LOCALE), why),
                Control::Limits => self.run.limit_memory(why),
                Control::Installs => self.run.install_signal_handler(why),
                Control::Delivers | Control::Schedules => {}
            }
        }
        if footprint.sets_handler {
            self.mpi.note_unknown_error_handler(&self.run.setting.survey);
        }
        if footprint.cancels && self.mpi.has_send_requests() {
            self.run.lessons.note_cancelled_send();
        }
        if footprint.handles_requests {
            self.mpi.abandon_receives(&mut self.run, &mut self.scheduler, ranks, why);
        }
        if footprint.calls_libraries {
            self.libc.spoil(&mut self.run, ranks, None, why);
        }
        if footprint.changes_files {
            self.run.note_any_file_change(ranks);
        }
        if !footprint.sites.is_empty() || footprint.is_opaque {
            let own = self.own_site(group).filter(|_| footprint.is_opaque);
            self.record_anything(ranks, &footprint.sites, own, why);
            self.mpi.abandon_receives(&mut self.run, &mut self.scheduler, ranks, why);
        }
        if footprint.may_exit {
            self.may_end(why);
        }
        reached
    }

    /// Points to those of the targets that can be written through a pointer. A static variable whose address is never
    /// taken changes only by name.
    pub fn writable_part(&mut self, pointer: DoubtId) -> DoubtId {
        let is_open = |&(target, _): &(Target, Offsets)| match target {
            Target::Object(object) => {
                let variable = self.run.setting.survey.variable(object).map(|variable| &self.run.program[variable]);
                variable.is_none_or(|it| it.address_taken && !it.qualifiers.constant)
            }
            _ => true,
        };
        let open = self.run.space.doubts.targets(pointer).iter().copied().filter(is_open).collect();
        self.run.space.doubts.pointing(pointer, open)
    }

    /// A rank may have ended, so no later call is certain.
    pub fn may_end(&mut self, why: DoubtId) {
        let (why, everyone) = (self.run.doubt_rest(why), self.run.everyone.clone());
        if self.scheduler.parked().count() == 0 && self.watcher.is_none() {
            self.mpi.doubt_messages(&mut self.run, &mut self.scheduler, &everyone, why);
        } else {
            self.mpi.doubt_mail(&mut self.run, &mut self.scheduler, &everyone, why);
        }
    }

    /// Ends the evaluation of the calling ranks.
    pub fn stop(&mut self, it: &Invocation, why: DoubtId) {
        self.give_up(&it.group, why);
        self.scheduler.hold(it.ranks().clone());
    }

    /// The site of the call that the group stands at, or failing that any site in its function.
    pub fn own_site(&mut self, group: &Group) -> Option<SiteId> {
        let frame = &self.run.frames[group.frame];
        if let (CodeOp::Call(call), Some(function)) = (&frame.code.ops[group.pc as usize], frame.function) {
            return Some(self.run.site_of(group.frame, call.instruction, call.direct.unwrap_or(function)));
        }
        let operation = frame.function.map(|function| self.run.program[function].name.clone())?;
        Some(self.run.log.traffic.sites.alloc(crate::traffic::Site { path: Vec::new(), operation, buffer: None }))
    }

    /// Ends the evaluation of a group: any site that it may still reach may send anything.
    pub fn give_up(&mut self, group: &Group, why: DoubtId) {
        self.watch(|watch| watch.give_up(group, why));
        let (mut sites, mut callees) = (Vec::new(), Vec::new());
        for (frame, pc) in self.run.frames.stack(group.frame, group.pc) {
            let (frame, mut seen) = (&self.run.frames[frame], FxHashSet::default());
            let mut pending: Vec<Pc> = if self.run.frames.landings().is_empty() { vec![pc] } else { vec![0, pc] };
            while let Some(pc) = pending.pop() {
                let op = &frame.code.ops[pc as usize];
                if !seen.insert(pc) {
                    continue;
                }
                pending.extend(op.successors(pc));
                if let (CodeOp::Call(call), Some(function)) = (op, frame.function) {
                    callees.extend(call.direct);
                    let talking = self.run.setting.survey.talking_callees(self.run.program, call.direct);
                    sites.extend(talking.map(|callee| (function, call.instruction, callee)));
                }
            }
        }
        // Callbacks, threads and exit handlers may run too.
        callees.extend(&self.run.setting.survey.indirect);
        callees.sort_unstable();
        callees.dedup();
        let footprint = self.joint_footprint(callees);
        sites.extend(&footprint.sites);
        sites.sort_unstable();
        sites.dedup();
        let own = self.own_site(group).filter(|_| footprint.is_opaque);
        self.record_anything(&group.ranks, &sites, own, why);
        if footprint.changes_files {
            self.run.note_any_file_change(&group.ranks);
        }
        if self.run.is_speculating() {
            self.run.doubt_rest(why);
        }
    }

    /// Records that those calls, and `own` as a send, may happen any number of times with any arguments.
    pub fn record_anything(
        &mut self,
        ranks: &Ranks,
        calls: &[(FunctionId, InstructionId, FunctionId)],
        own: Option<SiteId>,
        why: DoubtId,
    ) {
        let (first, cause) = (self.run.log.len(), self.run.cause(why));
        let message = Message {
            communicator: PerRank::Same(None),
            peer: PerRank::Same(Err(cause)),
            tag: PerRank::Same(None),
            bytes: PerRank::Same(Err(cause)),
            request: None,
        };
        own.into_iter().for_each(|site| self.run.record(ranks, site, Action::Send(message.clone())));
        for &(function, instruction, callee) in calls {
            let name = &self.run.program[callee].name;
            let action = match mpi::lookup(name).map(|call| call.kind) {
                None if &**name != REHEARSED_CALL && matches!(self.run.program[callee].body, Body::External) => {
                    Action::Send(message.clone())
                }
                Some(kind) if kind.sends() || kind == Kind::Partitioned => Action::Send(message.clone()),
                Some(Kind::Collective(..) | Kind::Neighbour(..)) => Action::Collective(Collective {
                    kind: CollectiveKind::Alltoall,
                    communicator: PerRank::Same(Err(cause)),
                    root: None,
                    volume: Volume::Block(message.bytes.clone()),
                    request: None,
                }),
                Some(Kind::OneSided(..)) => Action::OneSided {
                    access: OneSided::Get,
                    target: message.peer.clone(),
                    bytes: message.bytes.clone(),
                },
                _ => continue,
            };
            let context = self.run.contexts.intern(CallPath { call: None, function: Some(function) });
            let site = self.run.site_in(context, instruction, callee);
            self.run.record(ranks, site, action);
        }
        self.run.log.wrap(first, Times::Unknown(cause));
        self.run.log.note_gap(Gap::Peers, why);
        self.mpi.doubt_mail(&mut self.run, &mut self.scheduler, ranks, why);
    }
}
