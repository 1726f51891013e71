//! What a call may do if it is not run.

use rustc_hash::FxHashSet;

use super::Fate;
use super::survey::{Survey, effects_of};
use crate::evaluate::memory::Meter;
use crate::evaluate::values::ObjectId;
use crate::ir::{Body, DataNode, ExprKind, FunctionId, InstructionId, InstructionKind, Program, Type};
use crate::mpi::{self, Control, ParameterAccess, Role, Trait};

/// All that a call of a function may do, callees included.
#[derive(Default)]
pub struct CallFootprint {
    /// The static variables that it names, and those of them that it assigns by name.
    pub named: Vec<ObjectId>,
    pub assigned: Vec<ObjectId>,
    pub writes_through_pointers: bool,
    /// Whether it returns, or assigns to a static variable, something as wide as a pointer.
    pub gives_pointers: bool,
    pub calls_through_pointers: bool,
    pub calls_libraries: bool,
    pub changes_files: bool,
    pub may_exit: bool,
    /// It may complete a receive that was posted before.
    pub handles_requests: bool,
    /// It gives MPI memory or a function to use after the call has returned.
    pub lends_to_mpi: bool,
    /// Calls that may communicate: the function that each stands in, and its callee.
    pub sites: Vec<(FunctionId, InstructionId, FunctionId)>,
    pub is_opaque: bool,
    /// A function of the program that it may call, and whose source is missing.
    pub left_out: Option<FunctionId>,
    /// It may cancel a request, or choose an error handler.
    pub cancels: bool,
    pub sets_handler: bool,
    pub controls: Vec<Control>,
    /// It may synchronise with another thread.
    pub synchronises: bool,
    /// As a thread, it could affect others between their synchronisations: through MPI, a library's state, a file, an
    /// atomic operation or a volatile variable.
    pub is_entangled: bool,
    /// It computes with floating-point numbers, other than by comparing them.
    pub rounds: bool,
}

pub fn synchronises_threads(name: &str) -> bool {
    (name.starts_with("pthread_") || name.starts_with("sem_")) && Control::of(name).is_none()
}

impl CallFootprint {
    /// It follows direct calls and the functions that are named, but not those that memory points to.
    pub fn of(program: &Program, survey: &Survey, mut pending: Vec<FunctionId>, meter: &mut Meter) -> CallFootprint {
        let mut footprint = CallFootprint::default();
        let may_point = |ty| {
            !matches!(program.types[ty], Type::Void | Type::Bool | Type::Float { .. } | Type::Int { bytes: ..8, .. })
        };
        footprint.gives_pointers = pending
            .iter()
            .any(|&it| matches!(program.types[program[it].ty], Type::Function { result, .. } if may_point(result)));
        let is_floating = |ty| matches!(program.types[ty], Type::Float { .. });
        let rounds = |node| matches!(node, DataNode::Expr(it) if is_floating(program[it].ty) && matches!(program[it].kind, ExprKind::Binary(..) | ExprKind::Convert(_)));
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
                    let effects = effects_of(program, function);
                    let only_prints = effects.is_some_and(|it| it.output && it.format.is_some() || it.is_pure());
                    footprint.left_out = footprint.left_out.or(survey.left_out.contains(&function).then_some(function));
                    let control = Control::of(&program[function].name);
                    footprint.controls.extend(control);
                    let synchronises = synchronises_threads(&program[function].name);
                    let is_stateless =
                        effects.is_some_and(|it| it.state.is_none() && !it.input && !(it.output && it.sets_errno));
                    footprint.synchronises |= synchronises || survey.left_out.contains(&function);
                    footprint.is_entangled |= !synchronises && !is_stateless;
                    if control.is_some_and(Control::runs_handlers) {
                        pending.extend(&survey.handlers);
                    }
                    if let Some(known) = mpi::lookup(&program[function].name) {
                        let is_kept = |access| matches!(access, ParameterAccess::Kept | ParameterAccess::Callback);
                        footprint.cancels |= known.is(Trait::Cancels);
                        footprint.sets_handler |= known.named("errhandler").is_some();
                        footprint.handles_requests |= known.position(Role::Request).is_some();
                        footprint.lends_to_mpi |=
                            known.is_persistent() || known.parameters.iter().any(|it| is_kept(it.access));
                    }
                    footprint.calls_libraries = true;
                    footprint.rounds |= matches!(program.types[program[function].ty], Type::Function { result, .. } if is_floating(result));
                    footprint.writes_through_pointers |= !only_prints;
                    footprint.changes_files |= !only_prints && effects.is_none_or(|it| it.output && it.sets_errno);
                    footprint.is_opaque |= effects.is_some_and(|it| it.jumps);
                    continue;
                }
            };
            let mut note = |footprint: &mut CallFootprint, node: DataNode| {
                footprint.rounds |= program.nodes(node).any(rounds);
                footprint.named.extend(program.variables_in(node).filter_map(|variable| survey.object(variable)));
                pending.extend(program.nodes(node).filter_map(|node| match node {
                    DataNode::Expr(expr) if let ExprKind::Function(named) = program[expr].kind => Some(named),
                    _ => None,
                }));
            };
            let tested = program.regions_in(definition.root).filter_map(|region| program[region].expr());
            tested.for_each(|expr| note(&mut footprint, expr.into()));
            for id in program.instructions_in(definition.root) {
                meter.spend(20);
                if program[id].call().is_some_and(|call| survey.fate(program, call) == Fate::Aborts) {
                    continue;
                }
                program[id].inputs().into_iter().for_each(|input| note(&mut footprint, input.into()));
                footprint.writes_through_pointers |=
                    matches!(program[id].kind, InstructionKind::Asm { .. } | InstructionKind::VaArg { .. });
                footprint.is_entangled |= matches!(program[id].kind, InstructionKind::Asm { .. });
                for &place in program[id].outputs() {
                    footprint.is_entangled |= program[place].volatile;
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
                    footprint
                        .sites
                        .extend(survey.talking_callees(program, direct).map(|callee| (function, id, callee)));
                }
            }
        }
        if footprint.is_opaque {
            footprint.named = survey.statics.iter().filter_map(|&it| survey.object(it)).collect();
            (footprint.writes_through_pointers, footprint.calls_libraries) = (true, true);
            (footprint.changes_files, footprint.may_exit) = (true, true);
        }
        for objects in [&mut footprint.named, &mut footprint.assigned] {
            objects.sort_unstable();
            objects.dedup();
        }
        footprint
    }
}
