//! Who writes a piece of memory, and so where a value comes from, whatever the path.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Flow;
use super::effects::{Use, Way, way_to};
use super::footprint::{Footprint, Part};
use super::library::{self, Callee, mpi_callee};
use crate::ir::*;

/// A search that meets more expressions than this gives up.
const SEARCH_LIMIT: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// An expression that is more than a copy, such as a constant or a sum.
    Computed(ExprId),
    /// A call without source stores it through an argument, or returns it.
    Call(InstructionId),
    /// A static variable before its first assignment, or zeroed memory.
    Zero,
}

/// The direct accesses of all code that can run.
#[derive(Default)]
pub(super) struct Accesses {
    /// Of variables that no pointer reaches.
    private: FxHashMap<VariableId, Vec<(Option<InstructionId>, Use)>>,
    others: Vec<(Option<InstructionId>, Use)>,
}

impl Flow<'_> {
    fn accesses(&self) -> &Accesses {
        self.accesses.get_or_init(|| {
            let (program, mut accesses) = (self.program, Accesses::default());
            let mut note = |instruction, used: Use| match used.way {
                Way::Variable(variable) if self.is_private(variable) => {
                    accesses.private.entry(variable).or_default().push((instruction, used))
                }
                _ => accesses.others.push((instruction, used)),
            };
            for region in self.reachable_definitions().flat_map(|(_, definition)| program.regions_in(definition.root)) {
                for &instruction in program[region].instructions() {
                    self.direct_effects(instruction, &mut |used| note(Some(instruction), used));
                }
                for place in program[region].expr().into_iter().flat_map(|expr| program.loads(expr)) {
                    note(None, Use { way: way_to(program, place), part: Part::of(program, place), writes: false });
                }
            }
            for (_, variable) in program.variables.iter() {
                let Storage::Static { initializer } = &variable.storage else { continue };
                for &instruction in initializer {
                    self.direct_effects(instruction, &mut |used| note(Some(instruction), used));
                }
            }
            accesses
        })
    }

    fn users<'s>(&'s self, memory: &'s Footprint, writes: bool) -> impl Iterator<Item = Option<InstructionId>> + 's {
        let accesses = self.accesses();
        let variables = memory.entries().iter().filter_map(|&(object, _)| self.automatic_variable(object));
        let private = variables.clone().filter_map(|(variable, _)| accesses.private.get(&variable)).flatten();
        let is_all_private =
            variables.filter(|&(variable, _)| self.is_private(variable)).count() == memory.entries().len();
        let others = if is_all_private { &[] } else { &accesses.others[..] };
        let matches =
            move |(_, used): &&(_, Use)| used.writes == writes && memory.touches(&self.reached(used.way), used.part);
        private.chain(others).filter(matches).map(|(instruction, _)| *instruction)
    }

    /// The instructions that may write this memory themselves, and not through a callee with source.
    pub fn writers(&self, memory: &Footprint) -> Vec<InstructionId> {
        let mut writers: Vec<InstructionId> = self.users(memory, true).flatten().collect();
        writers.dedup();
        writers
    }

    pub fn is_ever_read(&self, memory: &Footprint) -> bool {
        self.users(memory, false).next().is_some()
    }

    /// Where the value may have been made, looking through copies, parameters and results. `None` if it cannot be told.
    pub fn origins(&self, expr: ExprId) -> Option<Vec<Origin>> {
        let program = self.program;
        let (mut pending, mut seen, mut origins) = (vec![expr], FxHashSet::default(), Vec::new());
        while let Some(expr) = pending.pop() {
            if !seen.insert(expr) {
                continue;
            }
            if seen.len() > SEARCH_LIMIT {
                return None;
            }
            match program[expr].kind {
                ExprKind::Convert(operand) if keeps_value(program, operand, expr) => pending.push(operand),
                ExprKind::Select { then, otherwise, .. } => pending.extend([then, otherwise]),
                ExprKind::Load(place) => self.sources(place, &mut pending, &mut origins)?,
                _ => origins.push(Origin::Computed(expr)),
            }
        }
        Some(origins)
    }

    fn sources(&self, place: PlaceId, copied: &mut Vec<ExprId>, origins: &mut Vec<Origin>) -> Option<()> {
        let (program, memory) = (self.program, self.objects(place));
        let same_size = |ty| (program.types.size(ty) == program.types.size(program[place].ty)).then_some(());
        if program[place].volatile || memory.is_empty() {
            return None;
        }
        for &(object, _) in memory.entries() {
            match self.variable_of(object).map(|variable| (variable, &program[variable].storage)) {
                Some((variable, &Storage::Automatic(function))) => {
                    let parameters = &program[function].definition()?.parameters;
                    let Some(position) = parameters.iter().position(|&it| it == variable) else { continue };
                    same_size(program[variable].ty)?;
                    copied.extend(self.arguments(function, position)?);
                }
                Some((variable, Storage::Static { initializer })) => {
                    let is_scalar = same_size(program[variable].ty).is_some();
                    origins.extend((initializer.is_empty() || !is_scalar).then_some(Origin::Zero));
                }
                None if self.is_heap(object) => origins.push(Origin::Zero),
                _ => return None,
            }
        }
        for writer in self.writers(&memory) {
            match &program[writer].kind {
                InstructionKind::Declare { .. } => {}
                InstructionKind::Zero(_) => origins.push(Origin::Zero),
                InstructionKind::Assign { place: target, value } => {
                    same_size(program[*target].ty)?;
                    copied.push(*value);
                }
                InstructionKind::Call(call) => match Callee::of(program, program.direct_callee(call)?) {
                    Callee::Defined(definition) => {
                        same_size(program[call.result?].ty)?;
                        let regions = program.regions_in(definition.root).map(|region| &program[region]);
                        copied.extend(
                            regions.filter(|it| matches!(it.kind, RegionKind::Return(_))).filter_map(Region::expr),
                        );
                    }
                    Callee::Libc(known) if known.argument(0) == crate::mpi::LibcArgument::Freed && !known.copies => {}
                    _ => origins.push(Origin::Call(writer)),
                },
                _ => return None,
            }
        }
        Some(())
    }

    /// What every caller passes at a position.
    fn arguments(&self, function: FunctionId, position: usize) -> Option<Vec<ExprId>> {
        let passed = |&caller: &InstructionId| {
            let call = self.program[caller].call()?;
            let is_callback = self.program.direct_callee(call).is_some_and(|named| named != function);
            call.arguments.get(position).copied().filter(|_| !is_callback)
        };
        self.all_callers(function)?.iter().map(passed).collect()
    }

    /// The one value that an integer expression always has.
    pub fn constant(&self, expr: ExprId) -> Option<i128> {
        self.constant_within(expr, 4)
    }

    /// The one value that all callers pass at a position.
    pub(super) fn constant_parameter(&self, function: FunctionId, position: usize) -> Option<i128> {
        let mut values = self.arguments(function, position)?.into_iter().map(|argument| self.constant(argument));
        let first = values.next()??;
        values.all(|other| other == Some(first)).then_some(first)
    }

    fn constant_within(&self, expr: ExprId, depth: u32) -> Option<i128> {
        let value = |origin| match origin {
            Origin::Zero => Some(0),
            Origin::Call(_) => None,
            Origin::Computed(expr) => match self.program[expr].kind {
                ExprKind::Int { value, .. } => Some(value),
                ExprKind::Binary(op, left, right) => {
                    let depth = depth.checked_sub(1)?;
                    let (left, right) = (self.constant_within(left, depth)?, self.constant_within(right, depth)?);
                    let value = match op {
                        BinaryOp::Add => left.checked_add(right),
                        BinaryOp::Subtract => left.checked_sub(right),
                        BinaryOp::Multiply => left.checked_mul(right),
                        BinaryOp::Divide => left.checked_div(right),
                        _ => None,
                    };
                    value.filter(|value| (0..=i128::from(i32::MAX)).contains(value))
                }
                _ => None,
            },
        };
        let mut values = self.origins(expr)?.into_iter().map(value);
        let first = values.next()??;
        values.all(|other| other == Some(first)).then_some(first)
    }

    /// Whether the value is always what the MPI query `name` gave for `MPI_COMM_WORLD`. A zero that precedes the query
    /// is overlooked: no program uses its rank before asking for it.
    pub(super) fn is_world_query(&self, expr: ExprId, name: &str) -> bool {
        let program = self.program;
        let is_query = |origin: &Origin| {
            let Origin::Call(id) = *origin else { return false };
            program[id].call().is_some_and(|call| {
                mpi_callee(program, call).is_some_and(|known| known.name == name)
                    && call.arguments.first().and_then(|&it| self.constant(it))
                        == Some(crate::mpi::handles().comm_world.into())
            })
        };
        let is_initial = |origin: &Origin| match *origin {
            Origin::Zero => true,
            Origin::Computed(expr) => library::constant(program, expr).is_some_and(|value| value <= 0),
            Origin::Call(_) => false,
        };
        self.origins(expr)
            .is_some_and(|all| all.iter().any(is_query) && all.iter().all(|it| is_query(it) || is_initial(it)))
    }
}

fn keeps_value(program: &Program, from: ExprId, to: ExprId) -> bool {
    match (&program.types[program[from].ty], &program.types[program[to].ty]) {
        (Type::Int { bytes: narrow, signed: from }, Type::Int { bytes: wide, signed: to }) => {
            (narrow <= wide && from == to) || (narrow < wide && *to)
        }
        (Type::Pointer(_) | Type::Int { .. }, Type::Pointer(_)) => true,
        _ => false,
    }
}
