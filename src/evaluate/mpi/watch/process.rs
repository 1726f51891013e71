//! Each rank as a whole: its start and end, whether it is still followed, and the code that it runs unseen.

use rustc_hash::FxHashSet;

use super::call::Call;
use super::{Checked, Watch, number};
use crate::evaluate::code::CodeOp;
use crate::evaluate::execution::{Group, Invocation};
use crate::evaluate::values::{DoubtId, Scalar, Subgroup, Value, Word};
use crate::flow::CallGraph;
use crate::history::{Deed, Rule};
use crate::ir::{Body, FunctionId, Program, Span};
use crate::mpi::{self, Kind, Trait};
use crate::traffic::{Ranks, WorldRank};

/// What may be called before `MPI_Init` and after `MPI_Finalize`, or starts with that. Both vendors also tell the time.
const ALWAYS_ALLOWED: [&str; 15] = [
    "Initialized",
    "Finalized",
    "Get_version",
    "Get_library_version",
    "Info_",
    "Session_",
    "T_",
    "Abi_",
    "Error_",
    "Errhandler_",
    "Add_error_",
    "Remove_error_",
    "Wti",
    "Abort",
    "Pcontrol",
];

const UNSTARTED: Scalar = Scalar::ZERO;
const STARTED: Scalar = Scalar::int(1);
const FINALISED: Scalar = Scalar::int(2);

#[derive(Clone)]
pub struct Processes {
    phases: Word,
    lost: Vec<bool>,
    lost_count: usize,
    /// Those whose run has ended in an error.
    failed: FxHashSet<WorldRank>,
    /// The size of the buffer for buffered sends, or -1 if it is not known.
    attached: Word,
    /// Set once MPI may have been started or ended where that is not followed.
    are_phases_doubted: bool,
    /// Whether several threads may be inside MPI at one time.
    is_threaded: bool,
    /// Whether the program has asked for `MPI_TAG_UB`.
    pub knows_tag_limit: bool,
}

impl Processes {
    pub fn new(world: usize) -> Processes {
        Processes {
            phases: Word::Same(UNSTARTED),
            lost: vec![false; world],
            lost_count: 0,
            failed: FxHashSet::default(),
            attached: Word::Same(Scalar::ZERO),
            are_phases_doubted: false,
            is_threaded: false,
            knows_tag_limit: false,
        }
    }

    pub fn are_lost(&self, ranks: &Ranks) -> bool {
        self.lost_count == self.lost.len() || ranks.iter().all(|rank| self.lost[rank.index()])
    }

    pub fn is_lost(&self, rank: WorldRank) -> bool {
        self.lost[rank.index()]
    }

    pub fn is_any_lost(&self) -> bool {
        self.lost_count > 0
    }

    pub fn lose(&mut self, ranks: &Ranks) {
        for rank in ranks.iter() {
            self.lost_count += usize::from(!std::mem::replace(&mut self.lost[rank.index()], true));
        }
    }

    pub fn fail(&mut self, ranks: &Ranks) {
        self.failed.extend(ranks.iter());
    }

    pub fn has_failed(&self, rank: WorldRank) -> bool {
        self.failed.contains(&rank)
    }

    /// The ranks that have not failed.
    pub fn survivors(&self, ranks: &Ranks) -> Option<Subgroup> {
        match self.failed.is_empty() {
            true => Some(Subgroup::whole(ranks)),
            false => Subgroup::filter(ranks, |lane| !self.has_failed(ranks[lane])),
        }
    }

    /// Whether the rank has surely come to the end of MPI.
    pub fn has_finalised(&self, rank: WorldRank) -> bool {
        self.phases.at(rank) == FINALISED && !self.has_failed(rank)
    }

    pub fn attached(&self, ranks: &Ranks) -> Value {
        self.attached.read(ranks)
    }

    pub fn is_threaded(&self) -> bool {
        self.is_threaded
    }
}

impl super::Watcher {
    /// The functions that may change what is watched: all that lead to a call of MPI which does more than answer.
    pub fn meddlers(program: &Program) -> FxHashSet<FunctionId> {
        let meddles = |call: &mpi::MpiFunction| {
            let frees = call.is(Trait::Frees) || call.name.ends_with("_free") || call.name.contains("attach");
            frees || !matches!(call.kind, Kind::Local | Kind::Abort) || call.name.contains("roup")
        };
        CallGraph::by_type(program).leading_to(|function| match program[function].body {
            Body::External => mpi::lookup(&program[function].name).is_some_and(meddles),
            Body::Opaque { .. } => true,
            Body::Defined(_) => false,
        })
    }
}

impl Watch<'_, '_> {
    fn set_phase(&mut self, ranks: &Ranks, phase: Scalar) {
        self.own.state.processes.phases.write(ranks, self.run.space.world, &phase.into());
    }

    pub(super) fn check_phase(&mut self, call: &Call) -> Checked {
        let (processes, name) = (&self.own.state.processes, call.signature.name());
        let (phases, is_start) = (processes.phases.read(call.ranks()), call.kind() == Kind::Init);
        let expected = if is_start { UNSTARTED } else { STARTED };
        if phases == expected.into()
            || processes.are_phases_doubted
            || ALWAYS_ALLOWED.iter().any(|allowed| name.starts_with(allowed))
        {
            return Ok(());
        }
        self.require(call, &[], &[&phases], |lane| {
            let when = match phases.at(lane) {
                phase if phase == expected => return None,
                UNSTARTED => "before `MPI_Init`",
                STARTED => "though MPI has been started",
                _ => "after `MPI_Finalize`",
            };
            Some(format!("calls `MPI_{name}` {when}"))
        })
    }

    pub(super) fn start_process(&mut self, call: &Call) {
        if call.signature.name() == "Session_init" {
            self.own.state.processes.are_phases_doubted = true;
        }
        let (required, most) = (call.named("required"), self.run.vendor().constant("MPI_THREAD_MULTIPLE"));
        let may_overlap =
            (0..required.stored().len()).any(|lane| number(&required, lane).is_none_or(|it| Some(it) == most));
        self.own.state.processes.is_threaded |= may_overlap && self.run.setting.survey.has_directives;
        self.set_phase(call.ranks(), STARTED);
    }

    pub(super) fn finalise(&mut self, call: &Call) {
        if call.signature.name() == "Finalize" {
            self.note_ending(call.ranks(), None);
            self.record(call.ranks(), call.id, Deed::Leave);
            self.set_phase(call.ranks(), FINALISED);
        }
    }

    /// MPI may be started or ended unseen, as by a library.
    pub fn doubt_phases(&mut self) {
        self.own.state.processes.are_phases_doubted = true;
    }

    /// The ranks end with success, at that statement.
    pub fn end_process(&mut self, group: &Group, span: Span) {
        let processes = &self.own.state.processes;
        let phases = processes.phases.read(&group.ranks);
        if phases == FINALISED.into() {
            return;
        }
        let (call, is_doubted) = (self.call_id(group.frame, span, None), self.own.state.processes.are_phases_doubted);
        for (phase, part) in Subgroup::by_value(&group.ranks, &phases).into_iter().filter(|it| it.0 != FINALISED) {
            if let Some(why) = self.uncertainty() {
                self.lose(&part.ranks, call, "it is not known whether the process ends here", Some(why));
                continue;
            }
            if phase == STARTED && !is_doubted {
                let message = format!("rank {} ends without calling `MPI_Finalize`", self.named(part.ranks[0]));
                let fault = self.own.history.fault(Rule::NeverCompleted, call, part.ranks.clone(), message);
                self.report(call, fault);
            }
            self.record(&part.ranks, call, Deed::Leave);
        }
    }

    /// Notes the size of the buffer that buffered sends use. Only the process's own is followed.
    pub(super) fn attach_buffer(&mut self, call: &Call) {
        let is_sure = self.uncertainty().is_none() && self.own.state.processes.attached(call.ranks()) != Value::int(-1);
        let sizes = match call.signature.name() {
            "Buffer_attach" if is_sure => {
                let is_own = call.named("buffer").stored().iter().all(|it| it.is_address());
                call.named("size").map(|size| if size.is_plain() && is_own { size } else { Scalar::int(-1) })
            }
            "Buffer_detach" if is_sure => Value::int(0),
            _ => Value::int(-1),
        };
        self.own.state.processes.attached.write(call.ranks(), self.run.space.world, &sizes);
    }

    /// The call or the statement that a group stands at, or else its function.
    pub(super) fn span_at(&self, group: &Group) -> Option<Span> {
        let frame = &self.run.frames[group.frame];
        Some(match &frame.code.ops[group.pc as usize] {
            CodeOp::Call(call) => call.span,
            CodeOp::Assign { span, .. } | CodeOp::Branch { span, .. } | CodeOp::Clobber { span, .. } => *span,
            CodeOp::Header(index) => frame.code.loops[*index].span,
            _ => self.run.program[frame.function?].span,
        })
    }

    /// Code that is not run may make or free any handle, and complete any request.
    fn doubt_objects(&mut self, ranks: &Ranks) {
        self.doubt_phases();
        self.own.state.handles.doubt_all();
        self.own.state.processes.attached.write(ranks, self.run.space.world, &Value::int(-1));
        self.doubt_requests(ranks);
        self.doubt_windows(ranks);
    }

    /// From here on, the group may do anything.
    pub fn give_up(&mut self, group: &Group, why: DoubtId) {
        self.doubt_objects(&group.ranks);
        self.own.branches.give_up();
        if let Some(span) = self.span_at(group) {
            let call = self.call_id(group.frame, span, None);
            self.lose(&group.ranks, call, "what happens from here on is not followed", Some(why));
        }
    }

    /// A call of the function is not run.
    pub fn skip(&mut self, group: &Group, function: FunctionId, why: DoubtId) {
        if self.own.meddlers.contains(&function) {
            self.give_up(group, why);
        }
    }

    /// A library may call the functions that it is handed, and a part of the program that is left out may use MPI.
    pub(super) fn note_unseen_code(&mut self, it: &Invocation) {
        let pointers = it.arguments.iter().filter_map(|argument| argument.stored().first()).filter(|it| !it.is_plain());
        let mut handed = pointers.flat_map(|&pointer| self.run.space.functions_at(pointer));
        let is_left_out = self.run.setting.survey.left_out.contains(&it.function);
        if is_left_out || handed.any(|function| self.own.meddlers.contains(&function)) {
            let call = self.call_id(it.group.frame, it.call.span, Some(it.function));
            let name = &self.run.program[it.function].name;
            let what = match is_left_out {
                true => format!("`{name}` is defined in none of the files, so its use of MPI is not seen"),
                false => format!("`{name}` is handed a function that uses MPI, which is not followed"),
            };
            self.omit(it.ranks(), call, &what, None);
            self.doubt_objects(it.ranks());
        }
    }
}
