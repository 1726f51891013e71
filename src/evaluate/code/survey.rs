//! What can be told about each function without running it: whom it calls, whether it communicates, how it ends.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Fate;
use crate::evaluate::values::ObjectId;
use crate::flow::{self, CallGraph, Callee, Ending, Flow};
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

    /// For the functions that never return.
    endings: FxHashMap<FunctionId, Ending>,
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

/// What the tables say of a function of the C library, or of BLAS or LAPACK. A namesake has none of their effects.
pub fn effects_of(program: &Program, function: FunctionId) -> Option<&'static LibcEffects> {
    if let Callee::Libc(effects) = Callee::of(program, function) { Some(effects) } else { None }
}

fn fate_after(ending: Option<Ending>) -> Fate {
    ending.map_or(Fate::Returns, |ending| if ending == Ending::Exit { Fate::Exits } else { Fate::Aborts })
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
        let is_left_out = |&it: &FunctionId| flow::is_left_out(program, it) && !is_provided(&program[it].name);
        let (flow, objects) = (Flow::new(program), || statics.iter().copied().zip((1..).map(ObjectId)));
        Survey {
            talking: calls.leading_to(talks).into_iter().chain(functions().filter(|&it| talks(it))).collect(),
            endings: functions().filter_map(|it| Some((it, flow.ending_of_function(it)?))).collect(),
            left_out: functions().filter(is_left_out).collect(),
            nameable: objects().filter(|it| is_nameable(&program[it.0])).map(|it| it.1).collect(),
            uncalled: program.definitions().map(|it| it.0).filter(is_uncalled).collect(),
            handlers: handlers(program, &indirect),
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
        match program.direct_callee(call) {
            Some(callee) if program[callee].definition().is_some() => self.fate_of(callee),
            callee => {
                fate_after(callee.and_then(|it| flow::library_ending(program, it, flow::exit_status(program, call))))
            }
        }
    }

    pub fn fate_of(&self, function: FunctionId) -> Fate {
        fate_after(self.endings.get(&function).copied())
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
        self.candidates(program, call).into_iter().any(|function| self.talks(function))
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
