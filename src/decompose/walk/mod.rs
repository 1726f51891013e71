//! Walks the program once, with a symbol for the turn of each loop, and lists its accesses to distributed arrays
//! with affine subscripts and the conditions under which they happen. The list does not depend on the layout.
//!
//! Invariant: whatever cannot be followed becomes an unknown symbol, so an access's conditions always cover the
//! times that it really happens, and are exact if they rest on no unknown.

mod calls;
mod control;
mod effects;
mod loops;
mod places;
mod symbols;
mod threads;
mod values;

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::constants::ConstantVariables;
use super::constraints::{Affine, AffineSymbol, Condition};
use super::mapping::Mapping;
use super::references::References;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::*;
pub use symbols::{AffineSymbols, UnknownCause};

/// The most regions that the walk enters. Each loop is walked at least twice, so a nest doubles with each level.
const MOST_REGIONS: u64 = 5_000_000;

#[derive(Clone, Debug)]
pub struct ArrayAccess {
    /// The calls that lead from `main` to it.
    pub path: Vec<InstructionId>,
    pub function: FunctionId,
    pub span: Span,
    pub array: usize,
    pub writes: bool,
    pub subscripts: Vec<Affine>,
    pub executor: Executor,
    /// Outermost first.
    pub loops: Vec<Rc<SymbolicLoop>>,
    pub guard: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Executor {
    /// Processor 0, unless an assignment around the access claims it.
    First,
    /// The owner of a template's element. A missing position means coordinate 0.
    Owner {
        template: usize,
        positions: Vec<Option<Affine>>,
    },
    Any(UnknownCause),
}

impl Executor {
    pub fn positions(&self) -> impl Iterator<Item = &Affine> {
        let positions = if let Executor::Owner { positions, .. } = self { &positions[..] } else { &[] };
        positions.iter().flatten()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct SymbolicLoop {
    pub span: Span,
    pub turn: AffineSymbol,
    /// Holds in the turns that happen.
    pub condition: Condition,
    pub trips: Trips,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trips {
    Exactly(i128),
    /// It depends on the turns of the loops around.
    Varying,
    Unknown(UnknownCause),
}

#[derive(Debug)]
pub struct ProgramWalk {
    /// In the order of the source, calls expanded.
    pub accesses: Vec<ArrayAccess>,
    pub symbols: AffineSymbols,
}

#[derive(Clone, Debug, PartialEq)]
enum AffineValue {
    Int(Affine),
    /// That many bytes into a distributed array.
    Into(usize, Affine),
    /// The start of a new block on the heap, which an aligned pointer may yet make an array. It has a number.
    Allocation(usize),
    /// A pointer to memory that is not distributed.
    Elsewhere,
    Function(FunctionId),
    /// As a pointer, it may point into any exposed array.
    Unknown(UnknownCause),
}

#[derive(Clone, Debug, Default)]
struct WalkState {
    /// Of integers and pointers whose address is never taken.
    values: BTreeMap<VariableId, AffineValue>,
    /// What holds here, apart from the conditions of the loops.
    guard: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum JumpDestination {
    Break,
    Continue,
    Return,
    Label(LabelId),
    /// The program's successful end.
    Exit,
}

/// A path that has left the normal flow, until the walk reaches its target.
#[derive(Clone, Debug)]
struct PendingJump {
    target: JumpDestination,
    state: WalkState,
    result: Option<AffineValue>,
}

struct ActiveCall {
    function: FunctionId,
    /// The references that this pass over the function or loop has counted, as span and whether it writes.
    counted: FxHashSet<(Span, bool)>,
    /// The first access of that pass.
    first_access: usize,
}

struct AffineWalker<'a> {
    program: &'a Program,
    mapping: &'a Mapping,
    references: &'a References,
    constants: ConstantVariables<'a>,
    parents: Parents,
    passed_around: Vec<FunctionId>,
    effects: FxHashMap<RegionId, Rc<effects::SyntacticEffects>>,
    symbols: AffineSymbols,
    accesses: Vec<ArrayAccess>,
    /// Meaningless unless `is_reached`.
    state: WalkState,
    is_reached: bool,
    jumps: Vec<PendingJump>,
    frames: Vec<ActiveCall>,
    path: Vec<InstructionId>,
    loops: Vec<Rc<SymbolicLoop>>,
    executor: Executor,
    /// Set while a loop is walked only to learn how its variables change.
    is_probing: bool,
    /// The turn of the loop whose condition is being evaluated.
    tested_turn: Option<AffineSymbol>,
    allocations: usize,
    regions_left: u64,
    /// What makes the whole walk useless.
    obstacle: Option<Diagnostic>,
}

pub fn walk(program: &Program, mapping: &Mapping, references: &References) -> Result<ProgramWalk> {
    let main = program.main.ok_or_else(|| Diagnostic::error("the program has no `main`"))?;
    let mut walker = AffineWalker {
        program,
        mapping,
        references,
        constants: ConstantVariables::of(program),
        parents: Parents::new(program),
        passed_around: crate::flow::functions_passed_around(program)
            .into_iter()
            .filter(|&it| super::references::is_users(program, it))
            .collect(),
        effects: FxHashMap::default(),
        symbols: AffineSymbols::default(),
        accesses: Vec::new(),
        state: WalkState::default(),
        is_reached: true,
        jumps: Vec::new(),
        frames: Vec::new(),
        path: Vec::new(),
        loops: Vec::new(),
        executor: Executor::First,
        is_probing: false,
        tested_turn: None,
        allocations: 0,
        regions_left: MOST_REGIONS,
        obstacle: None,
    };
    walker.initialise_statics();
    for &function in program.constructors.iter().chain([&main]) {
        walker.enter(function, Vec::new(), program[function].span);
    }
    match walker.obstacle {
        Some(obstacle) => Err(obstacle.with_note("`--run` counts the accesses of any program")),
        None => Ok(ProgramWalk { accesses: walker.accesses, symbols: walker.symbols }),
    }
}

impl AffineWalker<'_> {
    fn initialise_statics(&mut self) {
        for (id, variable) in self.program.variables.iter() {
            let Storage::Static { initializer } = &variable.storage else { continue };
            if self.is_tracked(id) {
                self.store(
                    id,
                    if self.is_pointer(variable.ty) { AffineValue::Elsewhere } else { AffineValue::Int(0.into()) },
                );
                initializer.iter().for_each(|&instruction| self.instruction(instruction));
            }
        }
    }

    fn is_pointer(&self, ty: TypeId) -> bool {
        matches!(self.program.types[ty], Type::Pointer(_))
    }

    fn is_tracked(&self, variable: VariableId) -> bool {
        let Variable { ty, address_taken, qualifiers, .. } = &self.program[variable];
        let is_scalar = matches!(self.program.types[*ty], Type::Bool | Type::Int { .. } | Type::Pointer(_));
        is_scalar && !qualifiers.volatile && (!address_taken || qualifiers.constant)
    }

    fn give_up(&mut self, span: Span, why: &str) {
        self.obstacle.get_or_insert_with(|| Diagnostic::error(why).at(self.program.sources.position(span)));
        self.regions_left = 0;
    }

    /// Starts a walk over a function's body or a loop's turn, in which each reference counts once.
    fn start_pass(&mut self) {
        if let Some(frame) = self.frames.last_mut() {
            frame.counted.clear();
            frame.first_access = self.accesses.len();
        }
    }

    fn instruction(&mut self, id: InstructionId) {
        let Instruction { kind, span } = &self.program[id];
        match kind {
            InstructionKind::Assign { place, value } => {
                let value = self.value(*value);
                self.assign(*place, value);
            }
            InstructionKind::Call(call) => self.call(id, call),
            InstructionKind::Declare { variable, bytes } => {
                bytes.iter().for_each(|&bytes| _ = self.value(bytes));
                self.state.values.remove(variable);
            }
            InstructionKind::Zero(_) => {}
            InstructionKind::VaStart { .. } | InstructionKind::VaArg { .. } | InstructionKind::Asm { .. } => {
                self.program[id].inputs().into_iter().for_each(|input| _ = self.value(input));
                let unknown = AffineValue::Unknown(UnknownCause::other(
                    *span,
                    "the value comes from assembly or a variable argument",
                ));
                self.program[id].outputs().iter().for_each(|&place| self.assign(place, unknown.clone()));
            }
        }
    }
}
