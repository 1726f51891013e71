//! What can be told about each function without running it: whom it calls, whether it communicates, how it ends.

use la_arena::ArenaMap;
use petgraph::graphmap::DiGraphMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Fate;
use crate::evaluate::values::ObjectId;
use crate::flow::Callee;
use crate::ir::{
    Body, Call, Expr, ExprKind, FunctionId, Program, RegionId, RegionKind, Storage, Type, TypeId, Variable, VariableId,
};
use crate::mpi::{self, Control, Kind, LibcResult};

/// The functions through which a rewritten program is rehearsed: one names a peer, the other ends the list.
pub const REHEARSED_PEER: &str = "mpiweave_peer";
pub const REHEARSED_CALL: &str = "reconfigNetwork";

pub struct Survey {
    /// The likely callees of each function.
    callees: ArenaMap<FunctionId, Vec<FunctionId>>,
    /// The functions whose address is taken.
    pub indirect: Vec<FunctionId>,
    talking: FxHashSet<FunctionId>,
    recursive: FxHashSet<FunctionId>,
    /// For the functions that never return.
    fates: FxHashMap<FunctionId, Fate>,
    /// The variables that are not automatic. The one at index `i` is object `i + 1`, and the functions follow.
    pub statics: Vec<VariableId>,
    objects: FxHashMap<VariableId, ObjectId>,
    /// Whether the program has directives of OpenMP or OpenACC, and whether one gives a function a stand-in.
    pub has_directives: bool,
    pub has_variants: bool,
    /// The static variables of which each thread of a team has its own.
    pub thread_locals: FxHashSet<VariableId>,
    /// The variables that other files can name, and the state of the C library.
    pub nameable: Vec<ObjectId>,
    /// The functions that only other files can have a use for.
    pub uncalled: Vec<FunctionId>,
    /// The functions that may handle signals.
    pub handlers: Vec<FunctionId>,
    pub names_errors_return: bool,
    /// The functions that are left out, and whose own files use MPI.
    pub senders: FxHashSet<FunctionId>,
    /// The functions that the program itself declares, and of which neither its files nor the tables say what they do.
    pub left_out: FxHashSet<FunctionId>,
}

pub fn holds_pointer(program: &Program, ty: TypeId) -> bool {
    match program.types[ty] {
        Type::Pointer(_) => true,
        Type::Array { element, .. } => holds_pointer(program, element),
        Type::Record(record) => program.types.records[record].fields.iter().any(|it| holds_pointer(program, it.ty)),
        _ => false,
    }
}

fn communicates(name: &str) -> bool {
    use Kind::*;
    matches!(name, REHEARSED_PEER | REHEARSED_CALL)
        || mpi::is_unlisted(name)
        || mpi::lookup(name).is_some_and(|call| {
            let is_exchange = matches!(call.kind, Send(..) | Receive(_) | MatchedReceive(_) | Sendrecv { .. } | Start);
            let is_collective = matches!(call.kind, Collective(..) | Neighbour(..) | NewCommunicator);
            is_exchange || is_collective || matches!(call.kind, Probe { .. } | Wait(_) | OneSided(..) | Partitioned)
        })
}

/// The functions that a call probably reaches: through a pointer, those of `indirect` whose type is much the same.
fn candidates(program: &Program, indirect: &[FunctionId], call: &Call) -> Vec<FunctionId> {
    let outline = |ty: TypeId| match &program.types[ty] {
        Type::Function { result, parameters, .. } => Some((program.types.size(*result), parameters.as_ref()?.len())),
        _ => None,
    };
    let called = if let Type::Pointer(ty) = program.types[program[call.callee].ty] { outline(ty) } else { None };
    let fits = |function: &FunctionId| called.zip(outline(program[*function].ty)).is_none_or(|(a, b)| a == b);
    match program[program.unconverted(call.callee)].kind {
        ExprKind::Function(function) => vec![function],
        _ => indirect.iter().copied().filter(fits).collect(),
    }
}

/// Those of the functions whose address is taken that may be handlers.
fn handlers(program: &Program, indirect: &[FunctionId]) -> Vec<FunctionId> {
    let installs = program.functions.values().any(|it| Control::of(&it.name) == Some(Control::Installs));
    let fits = |&function: &FunctionId| match &program.types[program[function].ty] {
        Type::Function { parameters: Some(parameters), .. } => {
            matches!(parameters.len(), 0 | 1 | 3)
                && parameters.first().is_none_or(|&it| matches!(program.types[it], Type::Int { .. }))
        }
        _ => true,
    };
    indirect.iter().copied().filter(|it| installs && fits(it)).collect()
}

impl Survey {
    /// `is_provided` tells the names of the functions that the evaluator has models of.
    pub fn new(program: &Program, is_provided: fn(&str) -> bool) -> Survey {
        let calls = || program.instructions.values().filter_map(|instruction| instruction.call());
        let called: FxHashSet<_> = calls().map(|call| call.callee).collect();
        let taken = program.exprs.iter().filter_map(|(id, expr)| match expr.kind {
            ExprKind::Function(function) if !called.contains(&id) => Some(function),
            _ => None,
        });
        let indirect = sorted(taken.collect());
        let mut callees = ArenaMap::default();
        for (function, definition) in program.definitions() {
            let calls = program.calls_in(definition.root);
            callees
                .insert(function, sorted(calls.flat_map(|(_, call)| candidates(program, &indirect, call)).collect()));
        }
        let is_static = |storage: &Storage| !matches!(storage, Storage::Automatic(_));
        let statics: Vec<_> = program.variables.iter().filter(|it| is_static(&it.1.storage)).map(|it| it.0).collect();
        let has_directives = program.all_directives().any(|(_, is_active)| is_active);
        let used: FxHashSet<FunctionId> = callees
            .values()
            .flatten()
            .chain(&indirect)
            .chain(&program.main)
            .chain(&program.constructors)
            .copied()
            .collect();
        let is_uncalled = |&it: &FunctionId| {
            !used.contains(&it) && !program[it].internal && !program.sources.is_system(program[it].span)
        };
        let is_nameable = |it: &Variable| it.name.is_some() && (!it.internal || program.sources.is_system(it.span));
        let errors_return =
            |it: &Expr| matches!(&it.kind, ExprKind::Int { name: Some(name), .. } if &**name == "MPI_ERRORS_RETURN");
        let is_left_out = |&it: &FunctionId| {
            matches!((&program[it].body, Callee::of(program, it)), (Body::External, Callee::Missing))
                && !is_provided(&program[it].name)
        };
        let mut survey = Survey {
            left_out: program.functions.iter().map(|it| it.0).filter(is_left_out).collect(),
            nameable: statics
                .iter()
                .zip(1..)
                .filter(|it| is_nameable(&program[*it.0]))
                .map(|it| ObjectId(it.1))
                .collect(),
            uncalled: program.definitions().map(|it| it.0).filter(is_uncalled).collect(),
            handlers: handlers(program, &indirect),
            names_errors_return: program.exprs.values().any(errors_return),
            senders: crate::front::left_out_senders(program),
            has_directives,
            has_variants: program
                .all_directives()
                .any(|(it, is_active)| is_active && it.has("declare") && it.has("variant")),
            thread_locals: if has_directives { program.thread_locals() } else { FxHashSet::default() },
            callees,
            indirect,
            talking: FxHashSet::default(),
            recursive: FxHashSet::default(),
            fates: FxHashMap::default(),
            objects: statics.iter().zip(1..).map(|(&variable, index)| (variable, ObjectId(index))).collect(),
            statics,
        };
        survey.follow_calls(program);
        survey
    }

    /// Visits callees before their callers.
    fn follow_calls(&mut self, program: &Program) {
        let mut graph: DiGraphMap<FunctionId, ()> = DiGraphMap::new();
        program.functions.iter().for_each(|(function, _)| _ = graph.add_node(function));
        for (caller, callees) in self.callees.iter() {
            callees.iter().for_each(|&callee| _ = graph.add_edge(caller, callee, ()));
        }
        for cycle in petgraph::algo::kosaraju_scc(&graph) {
            let talks = cycle.iter().any(|&function| match program[function].body {
                Body::External => communicates(&program[function].name) || self.senders.contains(&function),
                Body::Opaque { .. } => true,
                Body::Defined(_) => self.callees(function).iter().any(|callee| self.talking.contains(callee)),
            });
            if talks {
                self.talking.extend(&cycle);
            }
            if cycle.len() > 1 || self.callees(cycle[0]).contains(&cycle[0]) {
                self.recursive.extend(&cycle);
            }
            for function in cycle {
                let fate = match program[function].definition() {
                    Some(definition) => self.fate_of_body(program, definition.root),
                    None => external_fate(program, function),
                };
                self.fates.extend((fate != Fate::Returns).then_some((function, fate)));
            }
        }
    }

    /// Recognises wrappers such as `die`, which reach a call that never returns without any jump.
    fn fate_of_body(&self, program: &Program, root: RegionId) -> Fate {
        let mut pending = vec![root];
        while let Some(region) = pending.pop() {
            match &program[region].kind {
                RegionKind::Block(instructions) => {
                    let calls = instructions.iter().filter_map(|&instruction| program[instruction].call());
                    if let Some(fate) = calls.map(|call| self.fate(program, call)).find(|&fate| fate != Fate::Returns) {
                        let leaves = |(_, call): (_, &Call)| self.fate(program, call) == Fate::Exits;
                        return if program.calls_in(root).any(leaves) { Fate::Exits } else { fate };
                    }
                }
                RegionKind::Sequence(children) => pending.extend(children.iter().rev()),
                _ => {
                    let jumps = |it: RegionId| matches!(program[it].kind, RegionKind::Return(_) | RegionKind::Goto(_));
                    if program.regions_in(region).any(jumps) {
                        break;
                    }
                }
            }
        }
        Fate::Returns
    }

    pub fn fate(&self, program: &Program, call: &Call) -> Fate {
        let Some(callee) = program.direct_callee(call) else { return Fate::Returns };
        let status = call.arguments.first().map(|&status| &program[program.unconverted(status)].kind);
        let is_failure = match status {
            Some(ExprKind::Int { value, .. }) => *value as u8 != 0,
            Some(&ExprKind::Unary(_, operand)) => matches!(program[operand].kind, ExprKind::Int { value: 1..255, .. }),
            _ => false,
        };
        match self.fates.get(&callee) {
            Some(Fate::Exits) if is_failure && program[callee].definition().is_none() => Fate::Aborts,
            fate => fate.copied().unwrap_or(Fate::Returns),
        }
    }

    pub fn fate_of(&self, function: FunctionId) -> Fate {
        self.fates.get(&function).copied().unwrap_or(Fate::Returns)
    }

    pub fn variable(&self, object: ObjectId) -> Option<VariableId> {
        self.statics.get((object.0 as usize).checked_sub(1)?).copied()
    }

    fn callees(&self, function: FunctionId) -> &[FunctionId] {
        self.callees.get(function).map_or(&[], Vec::as_slice)
    }

    /// Whether a function is likely to communicate or wait. This steers the work, and no result rests on it.
    pub fn talks(&self, function: FunctionId) -> bool {
        self.talking.contains(&function)
    }

    pub fn candidates(&self, program: &Program, call: &Call) -> Vec<FunctionId> {
        candidates(program, &self.indirect, call)
    }

    pub fn call_talks(&self, program: &Program, call: &Call) -> bool {
        self.candidates(program, call).into_iter().any(|function| self.talks(function))
    }

    /// The functions without a definition that a call may reach at once, and that may communicate.
    pub fn talking_callees(&self, program: &Program, direct: Option<FunctionId>) -> impl Iterator<Item = FunctionId> {
        let callees = direct.into_iter().chain(self.indirect.iter().copied().filter(move |_| direct.is_none()));
        callees.filter(|&callee| program[callee].definition().is_none() && self.talks(callee))
    }

    pub fn is_recursive(&self, function: FunctionId) -> bool {
        self.recursive.contains(&function)
    }

    pub fn object(&self, variable: VariableId) -> Option<ObjectId> {
        self.objects.get(&variable).copied()
    }

    pub fn function_object(&self, function: FunctionId) -> ObjectId {
        ObjectId(1 + self.statics.len() as u32 + function.into_raw().into_u32())
    }
}

fn external_fate(program: &Program, function: FunctionId) -> Fate {
    let name = mpi::libc_name(&program[function].name);
    if mpi::lookup(name).is_some_and(|call| call.kind == Kind::Abort) {
        return Fate::Aborts;
    }
    match mpi::libc_effects(name) {
        Some(effects) if effects.result != LibcResult::Never || effects.jumps => Fate::Returns,
        Some(_) if is_exit(name) => Fate::Exits,
        Some(_) => Fate::Aborts,
        None if program[function].noreturn => Fate::Exits,
        None => Fate::Returns,
    }
}

/// Whether the function ends the process with the status in its first argument.
pub fn is_exit(name: &str) -> bool {
    mpi::libc_effects(name).is_some_and(|it| it.takes_status)
}

fn sorted(mut functions: Vec<FunctionId>) -> Vec<FunctionId> {
    functions.sort_unstable();
    functions.dedup();
    functions
}
