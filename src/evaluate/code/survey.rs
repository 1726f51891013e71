//! What can be told about each function without running it: whom it calls, whether it communicates, how it ends.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Fate;
use super::endings::Endings;
use super::peers::{PeerCarrier, peer_carriers};
use crate::evaluate::values::ObjectId;
use crate::flow::{self, CallGraph, Callee};
use crate::ir::{Body, Call, Expr, ExprKind, FunctionId, Program, Storage, Type, TypeId, Variable, VariableId};
use crate::mpi::{self, Control, Kind, LibcEffects};

/// The functions through which a rewritten program is rehearsed: one names a peer, the other ends the list.
pub const REHEARSED_PEER: &str = "mpiweave_peer";
pub const REHEARSED_CALL: &str = "reconfigNetwork";

pub struct Survey {
    calls: CallGraph,
    /// The functions whose address is taken.
    pub indirect: Vec<FunctionId>,
    talking: FxHashSet<FunctionId>,
    endings: Endings,
    pub peer_carriers: FxHashSet<PeerCarrier>,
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
    /// Whether one rank may signal itself or another at a time that is not known.
    pub sends_signals: bool,
    pub names_errors_return: bool,
    /// Whether the program takes the address of `longjmp`.
    pub lends_longjmp: bool,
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

/// What the tables say of a function of the C library, or of BLAS or LAPACK. A namesake has none of their effects.
pub fn effects_of(program: &Program, function: FunctionId) -> Option<&'static LibcEffects> {
    if let Callee::Libc(effects) = Callee::of(program, function) { Some(effects) } else { None }
}

/// The functions that lead to one that `talks`, other than by a call that can only abort.
fn talking(
    program: &Program,
    calls: &CallGraph,
    indirect: &[FunctionId],
    endings: &Endings,
    talks: impl Fn(FunctionId) -> bool,
) -> FxHashSet<FunctionId> {
    let mut callers: FxHashMap<FunctionId, Vec<FunctionId>> = FxHashMap::default();
    for function in calls.leading_to(&talks) {
        for (_, call) in program[function].definition().into_iter().flat_map(|it| program.calls_in(it.root)) {
            if endings.of_call(program, call) != Fate::Aborts {
                let handed = call.arguments.iter().filter_map(|&it| match program[program.unconverted(it)].kind {
                    ExprKind::Function(handed) => Some(handed),
                    _ => None,
                });
                let callees = flow::likely_callees(program, indirect, call).into_iter().chain(handed);
                callees.for_each(|callee| callers.entry(callee).or_default().push(function));
            }
        }
    }
    let mut pending: Vec<FunctionId> = program.functions.iter().map(|it| it.0).filter(|&it| talks(it)).collect();
    let mut talking = FxHashSet::default();
    while let Some(function) = pending.pop() {
        talking.insert(function);
        pending.extend(callers.remove(&function).into_iter().flatten());
    }
    talking
}

/// Whether a header of a well-known library declares the function, wherever that header was found.
fn is_of_known_library(program: &Program, function: FunctionId) -> bool {
    let header = program.sources.position(program[function].span).file;
    header.file_name().and_then(|it| it.to_str()).is_some_and(|it| mpi::is_library_call(it, &program[function].name))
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
        let (calls, indirect) = (CallGraph::by_type(program), flow::functions_passed_around(program));
        let (functions, senders) =
            (|| program.functions.iter().map(|it| it.0), crate::front::left_out_senders(program));
        let talks = |function: FunctionId| match program[function].body {
            Body::External => communicates(&program[function].name) || senders.contains(&function),
            Body::Opaque { .. } => true,
            Body::Defined(_) => false,
        };
        let is_static = |storage: &Storage| !matches!(storage, Storage::Automatic(_));
        let statics: Vec<_> = program.variables.iter().filter(|it| is_static(&it.1.storage)).map(|it| it.0).collect();
        let has_directives = program.all_directives().any(|(_, is_active)| is_active);
        let named =
            program.exprs.values().filter_map(|it| if let ExprKind::Function(it) = it.kind { Some(it) } else { None });
        let used: FxHashSet<FunctionId> =
            named.chain(program.main).chain(program.constructors.iter().copied()).collect();
        let is_uncalled = |&it: &FunctionId| {
            !used.contains(&it) && !program[it].internal && !program.sources.is_system(program[it].span)
        };
        let is_nameable = |it: &Variable| it.name.is_some() && (!it.internal || program.sources.is_system(it.span));
        let errors_return =
            |it: &Expr| matches!(&it.kind, ExprKind::Int { name: Some(name), .. } if &**name == "MPI_ERRORS_RETURN");
        let is_left_out = |&it: &FunctionId| {
            flow::is_left_out(program, it) && !is_provided(&program[it].name) && !is_of_known_library(program, it)
        };
        let left_out: FxHashSet<FunctionId> = functions().filter(is_left_out).collect();
        let may_signal = |it: &FunctionId| {
            let name = &program[*it].name;
            matches!(Control::of(name), Some(Control::Schedules | Control::Limits | Control::Forks))
                || matches!(&**name, "system" | "popen")
                || left_out.contains(it)
        };
        let roots: Vec<FunctionId> =
            program.main.iter().chain(&program.constructors).chain(&indirect).copied().collect();
        let (endings, objects) = (Endings::new(program, &calls), || statics.iter().copied().zip((1..).map(ObjectId)));
        Survey {
            talking: talking(program, &calls, &indirect, &endings, talks),
            endings,
            peer_carriers: peer_carriers(program),
            sends_signals: calls.reached_from(roots).into_iter().any(|it| may_signal(&it)),
            left_out,
            nameable: objects().filter(|it| is_nameable(&program[it.0])).map(|it| it.1).collect(),
            uncalled: program.definitions().map(|it| it.0).filter(is_uncalled).collect(),
            handlers: handlers(program, &indirect),
            lends_longjmp: indirect.iter().any(|&it| effects_of(program, it).is_some_and(|it| it.jumps)),
            names_errors_return: program.exprs.values().any(errors_return),
            senders,
            has_directives,
            has_variants: program
                .all_directives()
                .any(|(it, is_active)| is_active && it.has("declare") && it.has("variant")),
            thread_locals: if has_directives { program.thread_locals() } else { FxHashSet::default() },
            calls,
            indirect,
            objects: objects().collect(),
            statics,
        }
    }

    pub fn fate(&self, program: &Program, call: &Call) -> Fate {
        self.endings.of_call(program, call)
    }

    pub fn fate_of(&self, function: FunctionId) -> Fate {
        self.endings.of_function(function)
    }

    pub fn variable(&self, object: ObjectId) -> Option<VariableId> {
        self.statics.get((object.0 as usize).checked_sub(1)?).copied()
    }

    /// Whether a function is likely to communicate or wait. This steers the work, and no result rests on it.
    pub fn talks(&self, function: FunctionId) -> bool {
        self.talking.contains(&function)
    }

    pub fn candidates(&self, program: &Program, call: &Call) -> Vec<FunctionId> {
        flow::likely_callees(program, &self.indirect, call)
    }

    pub fn call_talks(&self, program: &Program, call: &Call) -> bool {
        self.fate(program, call) != Fate::Aborts && self.candidates(program, call).into_iter().any(|it| self.talks(it))
    }

    /// The functions without a definition that a call may reach at once, and that may communicate.
    pub fn talking_callees(&self, program: &Program, direct: Option<FunctionId>) -> impl Iterator<Item = FunctionId> {
        let callees = direct.into_iter().chain(self.indirect.iter().copied().filter(move |_| direct.is_none()));
        callees.filter(|&callee| program[callee].definition().is_none() && self.talks(callee))
    }

    pub fn is_recursive(&self, function: FunctionId) -> bool {
        self.calls.is_recursive(function)
    }

    pub fn object(&self, variable: VariableId) -> Option<ObjectId> {
        self.objects.get(&variable).copied()
    }

    pub fn function_object(&self, function: FunctionId) -> ObjectId {
        ObjectId(1 + self.statics.len() as u32 + function.into_raw().into_u32())
    }
}
