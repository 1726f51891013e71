//! Who writes a piece of memory, and so where a value comes from, whatever the path.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Flow;
use super::effects::{MemoryUse, way_to};
use super::footprint::{Footprint, MemoryObjectId, ObjectPart, Objects};
use super::library::{self, Callee, mpi_callee};
use crate::ir::*;
use crate::mpi::Answer;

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
pub(super) struct AccessIndex {
    /// The instructions, by what they touch and whether they write it. A read by a condition has no instruction.
    groups: IndexMap<(Objects, ObjectPart, bool), Vec<InstructionId>, FxBuildHasher>,
    by_object: FxHashMap<MemoryObjectId, Vec<usize>>,
}

impl Flow<'_> {
    fn accesses(&self) -> &AccessIndex {
        self.known.accesses.get_or_init(|| {
            let (program, mut accesses) = (self.program, AccessIndex::default());
            let mut note = |instruction: Option<InstructionId>, used: MemoryUse| {
                accesses
                    .groups
                    .entry((self.reached(used.way), used.part, used.writes))
                    .or_default()
                    .extend(instruction);
            };
            for region in self.reachable_definitions().flat_map(|(_, definition)| program.regions_in(definition.root)) {
                for &instruction in program[region].instructions() {
                    self.direct_effects(instruction, &mut |used| note(Some(instruction), used));
                }
                self.clause_uses(region).for_each(|used| note(None, used));
                for place in program[region].expr().into_iter().flat_map(|expr| program.loads(expr)) {
                    note(
                        None,
                        MemoryUse { way: way_to(program, place), part: ObjectPart::of(program, place), writes: false },
                    );
                }
            }
            for (_, variable) in program.variables.iter() {
                let Storage::Static { initializer } = &variable.storage else { continue };
                for &instruction in initializer {
                    self.direct_effects(instruction, &mut |used| note(Some(instruction), used));
                }
            }
            for (group, (objects, ..)) in accesses.groups.keys().enumerate() {
                objects.0.iter().for_each(|&object| accesses.by_object.entry(object).or_default().push(group));
            }
            accesses
        })
    }

    /// The groups that read this memory, or that write it, with repeats.
    fn users<'s>(&'s self, memory: &'s Footprint, writes: bool) -> impl Iterator<Item = usize> + 's {
        let accesses = self.accesses();
        memory.entries().iter().flat_map(move |&(object, mask)| {
            let matches = move |group: &usize| {
                accesses.groups.get_index(*group).is_some_and(|(key, _)| key.2 == writes && key.1.mask() & mask != 0)
            };
            accesses.by_object.get(&object).into_iter().flatten().copied().filter(matches)
        })
    }

    /// The instructions that may write this memory themselves, and not through a callee with source.
    pub fn writers(&self, memory: &Footprint) -> Vec<InstructionId> {
        let groups: FxHashSet<usize> = self.users(memory, true).collect();
        let mut writers: Vec<InstructionId> =
            groups.into_iter().flat_map(|it| &self.accesses().groups[it]).copied().collect();
        writers.sort_unstable();
        writers.dedup();
        writers
    }

    /// The same, if the memory starts as zero or without a value, and so holds only what those instructions put there.
    pub fn all_writers(&self, memory: &Footprint) -> Option<Vec<InstructionId>> {
        let starts_blank = |&(object, _): &(MemoryObjectId, u64)| match self.variable_of(object) {
            Some(variable) => matches!(self.program[variable].storage, Storage::Automatic(_) | Storage::Static { .. }),
            None => self.is_blank_heap(object),
        };
        let is_own = !memory.is_empty() && memory.entries().iter().all(starts_blank);
        (is_own && !self.has_parameter(&memory.objects())).then(|| self.writers(memory))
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
            if seen.len() + pending.len() > SEARCH_LIMIT {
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
                None if self.is_blank_heap(object) => origins.push(Origin::Zero),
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
                    Callee::Libc(known) if known.frees() => {}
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
        if let Some(&known) = self.known.constants.borrow().get(&(expr, depth)) {
            return known;
        }
        let value = self.find_constant(expr, depth);
        self.known.constants.borrow_mut().insert((expr, depth), value);
        value
    }

    /// The value of a load from a static variable that nothing but its initialiser writes.
    pub(super) fn unchanging(&self, load: ExprId, place: PlaceId) -> Option<i128> {
        let is_initial = |&writer: &InstructionId| self.parents().block(writer).is_none();
        self.writers(&self.objects(place)).iter().all(is_initial).then(|| self.constant(load))?
    }

    fn find_constant(&self, expr: ExprId, depth: u32) -> Option<i128> {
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

    /// Whether the value is always what a query gave for `MPI_COMM_WORLD`. A zero that precedes the query
    /// is overlooked: no program uses its rank before asking for it.
    pub(super) fn is_world_query(&self, expr: ExprId, answer: Answer) -> bool {
        let program = self.program;
        let is_query = |origin: &Origin| {
            let Origin::Call(id) = *origin else { return false };
            program[id].call().is_some_and(|call| {
                mpi_callee(program, call).is_some_and(|known| known.answer() == Some(answer))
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
