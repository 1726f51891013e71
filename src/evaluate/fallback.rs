//! What is assumed of code that is not run: a call that is skipped, or all that is left of a rank's program.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::code::{Fate, Op, Pc};
use super::compile::successors;
use super::doubt::DoubtId;
use super::frame::{Context, Group};
use super::libc::LOCALE;
use super::log::Gap;
use super::machine::Machine;
use super::survey::{REHEARSED_CALL, is_left_out};
use super::target::{ObjectId, Reach, Target};
use super::vague::Overwrite;
use super::value::{Scalar, Value};
use crate::ir::{Body, ExprKind, FunctionId, InstructionId, InstructionKind, Node, Type};
use crate::mpi::{self, Access, Control, Kind, Role};
use crate::traffic::{Action, Collective, CollectiveKind, Message, OneSided, PerRank, Ranks, SiteId, Times, Volume};

/// All that a call of a function may do, callees included.
#[derive(Default)]
pub struct Footprint {
    /// The static variables that it names, and those of them that it assigns by name.
    pub named: Vec<ObjectId>,
    pub assigned: Vec<ObjectId>,
    pub writes_through_pointers: bool,
    /// Whether it returns, or assigns to a static variable, something as wide as a pointer.
    gives_pointers: bool,
    pub calls_through_pointers: bool,
    calls_libraries: bool,
    changes_files: bool,
    may_exit: bool,
    /// It may complete a receive that was posted before.
    handles_requests: bool,
    /// It gives MPI memory or a function to use after the call has returned.
    lends_to_mpi: bool,
    /// Calls that may communicate: the function that each stands in, and its callee.
    sites: Vec<(FunctionId, InstructionId, FunctionId)>,
    pub is_opaque: bool,
    /// A function of the program that it may call, and whose source is missing.
    pub left_out: Option<FunctionId>,
    /// It may cancel a request, or choose an error handler.
    cancels: bool,
    sets_handler: bool,
    controls: Vec<Control>,
}

impl Machine<'_> {
    pub fn footprint(&mut self, function: FunctionId) -> Rc<Footprint> {
        self.joint_footprint(vec![function])
    }

    pub fn joint_footprint(&mut self, functions: Vec<FunctionId>) -> Rc<Footprint> {
        if !self.caches.footprints.contains_key(&functions) {
            let footprint = Rc::new(self.footprint_of(functions.clone()));
            self.caches.footprints.insert(functions.clone(), footprint);
        }
        self.caches.footprints[&functions].clone()
    }

    /// It follows direct calls and the functions that are named, but not those that memory points to.
    fn footprint_of(&mut self, mut pending: Vec<FunctionId>) -> Footprint {
        let (program, survey) = (self.program, &self.setting.survey);
        let mut footprint = Footprint::default();
        let may_point = |ty| {
            !matches!(program.types[ty], Type::Void | Type::Bool | Type::Float { .. } | Type::Int { bytes: ..8, .. })
        };
        footprint.gives_pointers = pending
            .iter()
            .any(|&it| matches!(program.types[program[it].ty], Type::Function { result, .. } if may_point(result)));
        let mut seen = FxHashSet::default();
        while let Some(function) = pending.pop() {
            if !seen.insert(function) {
                continue;
            }
            let definition = match &program[function].body {
                Body::Defined(definition) => definition,
                Body::Opaque { .. } => {
                    footprint.is_opaque = true;
                    continue;
                }
                Body::External => {
                    let effects = mpi::libc_effects(&program[function].name);
                    let only_prints = effects.is_some_and(|it| it.output && it.format.is_some() || it.is_pure());
                    footprint.left_out = footprint.left_out.or(is_left_out(program, function).then_some(function));
                    let control = Control::of(&program[function].name);
                    footprint.controls.extend(control);
                    if control.is_some_and(Control::runs_handlers) {
                        pending.extend(&survey.handlers);
                    }
                    if let Some(known) = mpi::lookup(&program[function].name) {
                        let is_kept = |access| matches!(access, Access::Kept | Access::Callback);
                        footprint.cancels |= known.name == "MPI_Cancel";
                        footprint.sets_handler |= known.named("errhandler").is_some();
                        footprint.handles_requests |= known.position(Role::Request).is_some();
                        footprint.lends_to_mpi |=
                            known.is_persistent() || known.parameters.iter().any(|it| is_kept(it.access));
                    }
                    footprint.calls_libraries = true;
                    footprint.writes_through_pointers |= !only_prints;
                    footprint.changes_files |= !only_prints && effects.is_none_or(|it| it.output && it.sets_errno);
                    footprint.is_opaque |= effects.is_some_and(|it| it.jumps);
                    continue;
                }
            };
            let mut note = |footprint: &mut Footprint, node: Node| {
                footprint.named.extend(program.variables_in(node).filter_map(|variable| survey.object(variable)));
                pending.extend(program.nodes(node).filter_map(|node| match node {
                    Node::Expr(expr) if let ExprKind::Function(named) = program[expr].kind => Some(named),
                    _ => None,
                }));
            };
            let tested = program.regions_in(definition.root).filter_map(|region| program[region].expr());
            tested.for_each(|expr| note(&mut footprint, expr.into()));
            for id in program.instructions_in(definition.root) {
                self.space.meter.spend(20);
                program[id].inputs().into_iter().for_each(|input| note(&mut footprint, input.into()));
                footprint.writes_through_pointers |=
                    matches!(program[id].kind, InstructionKind::Asm { .. } | InstructionKind::VaArg { .. });
                for &place in program[id].outputs() {
                    note(&mut footprint, place.into());
                    footprint.writes_through_pointers |= program.root_variable(place).is_none();
                    let assigned = program.root_variable(place).and_then(|it| survey.object(it));
                    footprint.gives_pointers |= assigned.is_some() && may_point(program[place].ty);
                    footprint.assigned.extend(assigned);
                }
                if let Some(call) = program[id].call() {
                    let direct = program.direct_callee(call);
                    footprint.calls_through_pointers |= direct.is_none();
                    let is_external = |it: &FunctionId| program[*it].definition().is_none();
                    footprint.may_exit |=
                        direct.as_ref().is_some_and(is_external) && survey.fate(program, call) == Fate::Exits;
                    footprint.sites.extend(self.talking_callees(direct).map(|callee| (function, id, callee)));
                }
            }
        }
        if footprint.is_opaque {
            footprint.named = survey.statics.iter().filter_map(|&it| survey.object(it)).collect();
            footprint = Footprint {
                writes_through_pointers: true,
                calls_libraries: true,
                changes_files: true,
                may_exit: true,
                ..footprint
            };
        }
        for objects in [&mut footprint.named, &mut footprint.assigned] {
            objects.sort_unstable();
            objects.dedup();
        }
        footprint
    }

    /// The functions without a definition that a call may reach at once, and that may communicate.
    fn talking_callees(&self, direct: Option<FunctionId>) -> impl Iterator<Item = FunctionId> + use<'_> {
        let survey = &self.setting.survey;
        let callees = direct.into_iter().chain(survey.indirect.iter().copied().filter(move |_| direct.is_none()));
        callees.filter(|&callee| self.program[callee].definition().is_none() && survey.talks(callee))
    }

    /// Makes unknown all that the values lead to. Gives a pointer to any of it.
    pub fn spoil_reachable(&mut self, ranks: &Ranks, roots: &[Value], why: DoubtId) -> DoubtId {
        let reached = self.space.reachable(roots.iter().flat_map(|root| root.stored()).copied(), why);
        self.space.smear(ranks, reached, None, reached);
        reached
    }

    /// Applies the footprint of a call. Gives the doubt of its result.
    pub fn skip_call(&mut self, group: &Group, function: FunctionId, arguments: &[Value], why: DoubtId) -> DoubtId {
        let (mut footprint, mut functions, ranks) = (self.footprint(function), vec![function], &group.ranks);
        let reached = loop {
            if !footprint.writes_through_pointers && !footprint.calls_through_pointers && !footprint.gives_pointers {
                break self.space.doubts.private(why);
            }
            let statics = footprint.named.iter().map(|object| Scalar::address(object.address()));
            let roots: Vec<Scalar> = arguments.iter().flat_map(|it| it.stored()).copied().chain(statics).collect();
            let (reached, count) = (self.space.reachable(roots, why), functions.len());
            let pointed =
                self.functions_at(Scalar::unknown(reached)).into_iter().filter(|_| footprint.calls_through_pointers);
            functions.extend(pointed.filter(|it| !functions.contains(it)).collect::<Vec<_>>());
            if functions.len() == count {
                break reached;
            }
            footprint = self.joint_footprint(functions.clone());
        };
        if footprint.writes_through_pointers {
            // A static variable whose address is never taken changes only by name.
            let is_open = |&(target, _): &(Target, Reach)| match target {
                Target::Object(object) if !footprint.is_opaque => {
                    let variable = self.setting.survey.variable(object).map(|variable| &self.program[variable]);
                    variable.is_none_or(|it| it.address_taken && !it.qualifiers.constant)
                }
                _ => true,
            };
            let open = self.space.doubts.targets(reached).iter().copied().filter(is_open).collect();
            let open = self.space.doubts.pointing(reached, open);
            self.space.smear(ranks, open, None, reached);
            if footprint.lends_to_mpi {
                self.expose(&Value::unknown(open), reached);
            }
        }
        for object in &footprint.assigned {
            self.space.blur(
                ranks,
                &Scalar::address(object.address()).into(),
                &Value::unknown(why),
                reached,
                Overwrite::Perhaps,
            );
            if footprint.lends_to_mpi {
                self.space.memory.expose(*object, Scalar::unknown(reached));
            }
        }
        if let Some(function) = footprint.left_out {
            self.spoil_nameable(ranks, function, why);
        }
        for control in &footprint.controls {
            match control {
                Control::Forks | Control::Replaces | Control::Rounds => self.give_up(group, why),
                Control::Localises => self.spoil_library_state(ranks, Some(LOCALE), why),
                Control::Limits => self.state.library.memory_limit = Some(why),
                Control::Installs => self.state.library.signals = Some(why),
                Control::Delivers | Control::Schedules => {}
            }
        }
        if footprint.sets_handler {
            self.note_unknown_error_handler();
        }
        if footprint.cancels && !self.registry.send_requests.is_empty() {
            self.lessons.note_cancelled_send();
        }
        if footprint.handles_requests {
            self.abandon_receives(ranks, why);
        }
        if footprint.calls_libraries {
            self.spoil_library_state(ranks, None, why);
        }
        if footprint.changes_files {
            self.note_file_change(None);
        }
        if !footprint.sites.is_empty() || footprint.is_opaque {
            let own = self.own_site(group).filter(|_| footprint.is_opaque);
            self.record_anything(ranks, &footprint.sites, own, why);
            self.abandon_receives(ranks, why);
        }
        if footprint.may_exit {
            self.state.may_have_ended.get_or_insert(why);
            self.doubt_all_mail();
        }
        reached
    }

    /// The site of the call that the group stands at, or failing that any site in its function.
    pub fn own_site(&mut self, group: &Group) -> Option<SiteId> {
        let frame = &self.state.frames[group.frame];
        if let (Op::Call(call), Some(function)) = (&frame.code.ops[group.pc as usize], frame.function) {
            return Some(self.log.site(
                &self.contexts,
                frame.context,
                call.instruction,
                call.direct.unwrap_or(function),
            ));
        }
        let operation = frame.function.map(|function| self.program[function].name.clone())?;
        Some(self.log.traffic.sites.alloc(crate::traffic::Site { path: Vec::new(), operation, buffer: None }))
    }

    /// Ends the evaluation of a group: any site that it may still reach may send anything.
    pub fn give_up(&mut self, group: &Group, why: DoubtId) {
        let (mut sites, mut callees) = (Vec::new(), Vec::new());
        for (frame, pc) in self.state.frames.stack(group.frame, group.pc) {
            let (frame, mut seen) = (&self.state.frames[frame], FxHashSet::default());
            let mut pending: Vec<Pc> = if self.state.library.jumps.is_empty() { vec![pc] } else { vec![0, pc] };
            while let Some(pc) = pending.pop() {
                let op = &frame.code.ops[pc as usize];
                if !seen.insert(pc) {
                    continue;
                }
                pending.extend(successors(op, pc));
                if let (Op::Call(call), Some(function)) = (op, frame.function) {
                    callees.extend(call.direct);
                    sites.extend(self.talking_callees(call.direct).map(|callee| (function, call.instruction, callee)));
                }
            }
        }
        // Callbacks, threads and exit handlers may run too.
        callees.extend(&self.setting.survey.indirect);
        callees.sort_unstable();
        callees.dedup();
        let footprint = self.joint_footprint(callees);
        sites.extend(&footprint.sites);
        sites.sort_unstable();
        sites.dedup();
        let own = self.own_site(group).filter(|_| footprint.is_opaque);
        self.record_anything(&group.ranks, &sites, own, why);
        if footprint.changes_files {
            self.note_file_change(None);
        }
        if !self.scopes.is_empty() {
            self.state.may_have_ended.get_or_insert(why);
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
        let (first, cause) = (self.log.len(), self.log.cause(why, &self.space.doubts));
        let message = Message {
            communicator: PerRank::Same(None),
            peer: PerRank::Same(Err(cause)),
            tag: PerRank::Same(None),
            bytes: PerRank::Same(Err(cause)),
            request: None,
        };
        own.into_iter().for_each(|site| self.record(ranks, site, Action::Send(message.clone())));
        for &(function, instruction, callee) in calls {
            let name = &self.program[callee].name;
            let action = match mpi::lookup(name).map(|call| call.kind) {
                None if &**name != REHEARSED_CALL && matches!(self.program[callee].body, Body::External) => {
                    Action::Send(message.clone())
                }
                Some(Kind::Send(..) | Kind::Sendrecv { .. } | Kind::Start | Kind::Partitioned) => {
                    Action::Send(message.clone())
                }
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
            let context = self.contexts.intern(Context { call: None, function: Some(function) });
            let site = self.log.site(&self.contexts, context, instruction, callee);
            self.record(ranks, site, action);
        }
        self.log.wrap(first, Times::Unknown(cause));
        self.log.gaps.push((Gap::Peers, why));
        self.doubt_mail(ranks, why);
    }
}
