//! Decides whether a team of threads computes what its statement would compute on one thread.
//!
//! A program has no data race, so threads that meet only at barriers cannot see in which order their work is done.
//! Such a team is *orderly*: each piece of work is run once, and only what a thread keeps from one piece to the next
//! is unknown. Code that every thread runs may then change only the thread's own variables.

use rustc_hash::FxHashSet;

use super::sharing::{Sharing, addressed_in};
use crate::evaluate::code::{Survey, effects_of};
use crate::ir::*;
use crate::mpi::{self, LibcArgument, LibcResult, Trait};

/// Who runs a statement.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Runner {
    Every,
    /// One thread, at the same time as others run other statements.
    Any,
    /// One thread, and no two statements of this kind run at once.
    Sole(bool),
}

/// The automatic variables of which each thread has its own.
#[derive(Default)]
struct Own {
    /// `None` for all.
    named: Option<FxHashSet<VariableId>>,
    addressed: FxHashSet<VariableId>,
}

struct Inspector<'a> {
    program: &'a Program,
    survey: &'a Survey,
    seen: FxHashSet<(FunctionId, Runner)>,
    /// Who does things whose order matters, such as sending. `master` and `single` may run at once.
    sole: Option<bool>,
}

/// The first of `directives` starts the team.
pub fn is_orderly(program: &Program, survey: &Survey, region: RegionId, directives: &[PragmaWords]) -> bool {
    Inspector { program, survey, seen: FxHashSet::default(), sole: None }.team(region, directives)
}

/// The variables of a team's statement that its threads do not share.
pub fn own_variables(program: &Program, region: RegionId, team: &PragmaWords) -> FxHashSet<VariableId> {
    let is_copied = |&it: &VariableId| program[it].name.as_deref().is_some_and(|name| team.copies(name));
    program.mentioned_in(region).filter(is_copied).chain(program.declared_in(region)).collect()
}

impl Own {
    fn has(&self, program: &Program, variable: VariableId) -> bool {
        let is_automatic = matches!(program[variable].storage, Storage::Automatic(_));
        match &self.named {
            Some(named) if program[variable].name.is_some() => named.contains(&variable),
            _ => is_automatic,
        }
    }
}

impl Inspector<'_> {
    fn team(&mut self, region: RegionId, directives: &[PragmaWords]) -> bool {
        let (program, team) = (self.program, &directives[0]);
        let own = Own {
            named: Some(own_variables(program, region, team)),
            addressed: addressed_in(program, region).collect(),
        };
        let runner = match team.construct() {
            Construct::Team(Some(share)) => runner_of(share, team),
            _ => Runner::Every,
        };
        Sharing::of(program, region, team).is_some() && self.directed(region, &directives[1..], runner, &own)
    }

    fn region(&mut self, region: RegionId, runner: Runner, own: &Own) -> bool {
        self.directed(region, &self.program.active_directives(region), runner, own)
    }

    fn directed(&mut self, region: RegionId, directives: &[PragmaWords], runner: Runner, own: &Own) -> bool {
        let program = self.program;
        let Some((directive, rest)) = directives.split_first() else {
            return program.own_nodes(region).all(|node| self.may_evaluate(node, runner, own))
                && program[region].instructions().iter().all(|&id| self.instruction(id, runner, own))
                && program[region].children().into_iter().all(|child| self.region(child, runner, own));
        };
        let is_modelled = || Sharing::of(program, region, directive).is_some();
        let runner = match directive.construct() {
            Construct::Inert | Construct::Section => runner,
            Construct::Update if runner != Runner::Every => runner,
            Construct::Lanes if is_modelled() => runner,
            Construct::Work(share) if runner == Runner::Every && is_modelled() => runner_of(share, directive),
            // Nothing in a nested team is alone, unless the team is.
            Construct::Team(_) if runner != Runner::Every => {
                let mut inner = Inspector { seen: self.seen.clone(), sole: None, ..*self };
                return inner.team(region, directives) && (inner.sole.is_none() || self.takes_turns(runner));
            }
            _ => return false,
        };
        self.directed(region, rest, runner, own)
    }

    fn may_evaluate(&self, node: DataNode, runner: Runner, own: &Own) -> bool {
        let program = self.program;
        match node {
            DataNode::Place(place) => {
                let is_thread_local = |it| self.survey.thread_locals.contains(&it);
                !program[place].volatile && !program.root_variable(place).is_some_and(is_thread_local)
            }
            // A variable that pointers lead to may have changed in any thread's share of the work.
            DataNode::Expr(expr) => match program[expr].kind {
                ExprKind::Load(place) | ExprKind::Address(place) if runner == Runner::Every => {
                    !program.root_variable(place).is_some_and(|it| own.has(program, it) && own.addressed.contains(&it))
                }
                _ => true,
            },
        }
    }

    fn instruction(&mut self, id: InstructionId, runner: Runner, own: &Own) -> bool {
        let program = self.program;
        let may_write = |&place: &PlaceId| {
            runner != Runner::Every || program.root_variable(place).is_some_and(|it| own.has(program, it))
        };
        // The C library locks its state, such as that of `rand`, so threads may use it in any order.
        let is_library_state = |&place: &PlaceId| {
            let is_static = |it: VariableId| !matches!(program[it].storage, Storage::Automatic(_));
            program.sources.is_system(program[id].span) && program.root_variable(place).is_some_and(is_static)
        };
        let outputs = program[id].outputs();
        outputs.iter().all(may_write)
            && (!outputs.iter().any(is_library_state) || self.takes_turns(runner))
            && match &program[id].kind {
                InstructionKind::Call(call) => {
                    self.survey.candidates(program, call).into_iter().all(|it| self.call(it, runner))
                }
                InstructionKind::Asm { .. } => false,
                _ => true,
            }
    }

    /// Whether what the runner does comes in the order of the source.
    fn takes_turns(&mut self, runner: Runner) -> bool {
        matches!(runner, Runner::Sole(is_master) if *self.sole.get_or_insert(is_master) == is_master)
    }

    fn call(&mut self, function: FunctionId, runner: Runner) -> bool {
        let (program, name) = (self.program, &self.program[function].name);
        if let Some(definition) = program[function].definition() {
            let own = || Own { named: None, addressed: addressed_in(program, definition.root).collect() };
            return !self.seen.insert((function, runner)) || self.region(definition.root, runner, &own());
        }
        let is_independent = match (mpi::lookup(name), effects_of(program, function)) {
            (Some(call), _) => call.is(Trait::Clock) || call.kind == mpi::Kind::Abort,
            (_, Some(effects)) if effects.jumps || effects.locks || effects.state == Some("openmp") => return false,
            (_, Some(effects)) => {
                let is_read = |position| {
                    matches!(
                        effects.argument(position),
                        LibcArgument::Value | LibcArgument::Read(_) | LibcArgument::Stream
                    )
                };
                let only_reads = (0..8).all(is_read) && effects.result != LibcResult::New;
                let has_state = effects.state.is_some() || effects.input || effects.sets_errno && !effects.is_pure();
                !has_state
                    && (only_reads || runner != Runner::Every)
                    && !(effects.reads_errno && effects.result == LibcResult::Static)
            }
            _ => false,
        };
        matches!(program[function].body, Body::External) && (is_independent || self.takes_turns(runner))
    }
}

fn runner_of(share: WorkSharing, directive: &PragmaWords) -> Runner {
    match share {
        WorkSharing::Master => Runner::Sole(true),
        WorkSharing::Single if !directive.has("nowait") => Runner::Sole(false),
        _ => Runner::Any,
    }
}
