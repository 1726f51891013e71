//! Walks over the control flow: which writes reach a point, whether memory is read later, what runs before and after.

use std::cell::RefCell;
use std::rc::Rc;

use petgraph::Direction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::routes::{Routes, WatchedMemory};
use super::{Effects, Flow, Footprint, Objects, has_directive, mpi_callee};
use crate::ir::*;
use crate::mpi::{self, CollectiveOp, Completion, Kind, ParameterAccess, ParameterLength, Role};

/// Just before this node runs.
pub type Point = CfgNode;

#[derive(Clone, Copy)]
pub struct Paths<'a> {
    pub program: &'a Program,
    pub flow: &'a Flow<'a>,
    walked: &'a Walked,
}

/// What earlier walks have found.
#[derive(Default)]
pub(super) struct Walked {
    routes: RefCell<FxHashMap<FunctionId, Rc<Routes>>>,
    effects: RefCell<FxHashMap<InstructionId, Rc<Effects>>>,
    earlier: RefCell<FxHashMap<InstructionId, ReachedCode>>,
}

/// Parts of the functions on the way from `main` to some point, and the whole of those that they call.
#[derive(Default)]
pub struct ReachedCode {
    points: FxHashSet<Point>,
    functions: FxHashSet<FunctionId>,
}

/// The writes that may have given a place its value at some point, within one function.
#[derive(Default)]
pub struct Reaching {
    /// They set the whole variable. Declarations, which give no value, are left out.
    pub definitions: Vec<InstructionId>,
    /// They may write it.
    pub others: Vec<InstructionId>,
    pub from_entry: bool,
    pub may_be_unset: bool,
}

impl Flow<'_> {
    pub fn paths(&self) -> Paths<'_> {
        Paths { program: self.program, flow: self, walked: &self.known.walked }
    }
}

impl<'a> Paths<'a> {
    pub fn region_of(&self, point: Point) -> Option<RegionId> {
        match point {
            CfgNode::Enter(region) | CfgNode::Decide(region) | CfgNode::Leave(region) => Some(region),
            CfgNode::Instruction(id) => self.flow.parents().block(id),
            CfgNode::Exit => None,
        }
    }

    pub fn function_of(&self, point: Point) -> Option<FunctionId> {
        Some(self.flow.parents().function(self.region_of(point)?))
    }

    /// The regions around an instruction, innermost first.
    pub fn around(&self, id: InstructionId) -> impl Iterator<Item = RegionId> + 'a {
        let parents = self.flow.parents();
        parents.block(id).into_iter().flat_map(|block| parents.ancestors(block))
    }

    /// A loop other than `do … while (0)`.
    pub fn as_loop(&self, region: RegionId) -> Option<&'a Loop> {
        match &self.program[region].kind {
            RegionKind::Loop(repeated) if !self.flow.runs_once(repeated) => Some(repeated),
            _ => None,
        }
    }

    /// Whether each of its parts runs once when it does, jumps aside.
    pub fn is_straight(&self, region: RegionId) -> bool {
        !matches!(self.program[region].kind, RegionKind::If { .. } | RegionKind::Switch { .. })
            && self.as_loop(region).is_none()
            && !has_directive(&self.program[region])
    }

    /// The instructions of a region, if it is straight throughout. That of `ok && i++` is not.
    pub fn straight_instructions(&self, region: RegionId) -> Option<Vec<InstructionId>> {
        let is_straight = self.program.regions_in(region).all(|it| self.is_straight(it));
        is_straight.then(|| self.program.instructions_in(region).collect())
    }

    /// The jumps that lead out of a region, and any label that may lead in.
    pub fn escapes(&self, region: RegionId) -> impl Iterator<Item = RegionId> + '_ {
        self.program.regions_in(region).filter(move |&jump| {
            let mut inner = self.flow.parents().ancestors(jump).scan(false, |has_ended, ancestor| {
                (!std::mem::replace(has_ended, ancestor == region)).then_some(&self.program[ancestor].kind)
            });
            match self.program[jump].kind {
                RegionKind::Break => !inner.any(|kind| matches!(kind, RegionKind::Loop(_) | RegionKind::Switch { .. })),
                RegionKind::Continue => !inner.any(|kind| matches!(kind, RegionKind::Loop(_))),
                RegionKind::Label(label) if self.program[label].name.is_none() => {
                    !inner.any(|kind| matches!(kind, RegionKind::Switch { .. }))
                }
                RegionKind::Label(_) | RegionKind::Goto(_) | RegionKind::Return(_) => true,
                _ => false,
            }
        })
    }

    pub fn effects(&self, id: InstructionId) -> Rc<Effects> {
        self.walked.effects.borrow_mut().entry(id).or_insert_with(|| self.flow.instruction_effects(id)).clone()
    }

    pub fn place_of(&self, variable: VariableId) -> Option<PlaceId> {
        self.flow.mentions(variable).last().copied()
    }

    /// The function of a parameter, and its position.
    pub fn as_parameter(&self, variable: VariableId) -> Option<(FunctionId, usize)> {
        let Storage::Automatic(function) = self.program[variable].storage else { return None };
        Some((function, self.program[function].definition()?.parameters.iter().position(|&it| it == variable)?))
    }

    pub fn as_variable(&self, place: PlaceId) -> Option<VariableId> {
        if let PlaceKind::Variable(variable) = self.program[place].kind { Some(variable) } else { None }
    }

    /// The place whose address an expression is.
    pub fn addressed(&self, pointer: ExprId) -> Option<PlaceId> {
        let ExprKind::Address(place) = self.program[self.program.unconverted(pointer)].kind else { return None };
        Some(place)
    }

    /// Whether a region itself, and not only one inside it, uses a variable by name.
    pub fn names(&self, region: RegionId, variable: VariableId) -> bool {
        let program = self.program;
        let instructions = program[region].instructions().iter().map(|&id| &program[id]);
        let nodes = instructions
            .flat_map(|it| it.inputs().into_iter().map(DataNode::from).chain(it.outputs().iter().map(|&it| it.into())));
        nodes
            .chain(program[region].expr().map(DataNode::from))
            .any(|node| program.variables_in(node).any(|it| it == variable))
    }

    pub fn may_write(&self, id: InstructionId, place: PlaceId) -> bool {
        match self.as_variable(place).filter(|&variable| self.flow.is_private(variable)) {
            Some(variable) => {
                let is_part = |&output: &PlaceId| self.program.root_variable(output) == Some(variable);
                self.assigns(id, variable) || self.program[id].outputs().iter().any(is_part)
            }
            None => self.effects(id).writes.overlaps(&self.flow.objects(place)),
        }
    }

    /// Whether an expression, or the address of a place, is the same before a region as anywhere in it.
    pub fn is_invariant(&self, node: impl Into<DataNode>, region: RegionId) -> bool {
        let node = node.into();
        let is_local = |variable: VariableId| {
            let (declared, outer) = (self.program[variable].span, self.program[region].span);
            declared.unit == outer.unit && (outer.first..=outer.last).contains(&declared.first)
        };
        let is_written = |place| self.program.instructions_in(region).any(|id| self.may_write(id, place));
        !self.program.variables_in(node).any(is_local) && !self.program.loads(node).any(is_written)
    }

    /// Whether nothing of the variable's old value is left after the instruction.
    pub fn sets(&self, id: InstructionId, variable: VariableId) -> bool {
        self.sets_within(id, variable, None)
    }

    /// Likewise, for the rest of the statement `team`.
    pub(super) fn sets_within(&self, id: InstructionId, variable: VariableId, team: Option<RegionId>) -> bool {
        // Under a directive, it may be a thread's copy that is assigned.
        self.assigns(id, variable) && !self.around(id).any(|it| Some(it) != team && has_directive(&self.program[it]))
    }

    fn assigns(&self, id: InstructionId, variable: VariableId) -> bool {
        let instruction = &self.program[id];
        matches!(instruction.kind, InstructionKind::Declare { variable: declared, .. } if declared == variable)
            || instruction.outputs().iter().any(|&place| self.as_variable(place) == Some(variable))
            || instruction.call().is_some_and(|call| self.mpi_fills(call, variable).is_some())
    }

    fn mpi_fills(&self, call: &Call, variable: VariableId) -> Option<()> {
        let known = mpi_callee(self.program, call)?;
        let is_target =
            |&argument: &ExprId| self.addressed(argument).and_then(|it| self.as_variable(it)) == Some(variable);
        let position = call.arguments.iter().position(is_target)?;
        let ty = self.program[variable].ty;
        if let Kind::Receive(Completion::Blocking)
        | Kind::Collective(CollectiveOp::Broadcast | CollectiveOp::Allreduce, _, Completion::Blocking) = known.kind
            && known.position(Role::ReceiveBuffer) == Some(position)
        {
            let constant = |role| self.flow.constant(*call.arguments.get(known.position(role)?)?);
            let item = mpi::predefined_datatype(constant(Role::ReceiveType)? as i64)?;
            let bytes = constant(Role::ReceiveCount)? * i128::from(item.size);
            return (bytes == self.program.types.size(ty)?.into()).then_some(());
        }
        let parameter = known.parameters.get(position)?;
        let is_one =
            parameter.length == ParameterLength::Fixed(1) && !matches!(self.program.types[ty], Type::Array { .. });
        let always_writes = !matches!(known.kind, Kind::Test(_) | Kind::Request | Kind::Probe { .. });
        (parameter.access == ParameterAccess::Write && is_one && always_writes).then_some(())
    }

    /// Those of the function that holds a region.
    pub fn routes(&self, region: RegionId) -> Option<Rc<Routes>> {
        let function = self.flow.parents().function(region);
        let definition = self.program[function].definition()?;
        Some(
            self.walked
                .routes
                .borrow_mut()
                .entry(function)
                .or_insert_with(|| Rc::new(Routes::new(self, definition)))
                .clone(),
        )
    }

    fn walk(
        &self,
        start: Point,
        direction: Direction,
        watch: Option<&WatchedMemory>,
        visit: &mut dyn FnMut(Point) -> bool,
    ) {
        if let Some(routes) = self.region_of(start).and_then(|region| self.routes(region)) {
            routes.walk(self, start, direction, watch, visit);
        }
    }

    /// As [`Routes::walk`], and on into the callers unless `stays_in` names the function.
    pub(super) fn walk_outwards(
        &self,
        start: Point,
        direction: Direction,
        watch: Option<&WatchedMemory>,
        stays_in: Option<FunctionId>,
        visit: &mut dyn FnMut(Point) -> bool,
    ) {
        let (mut starts, mut left) = (vec![start], FxHashSet::default());
        while let Some(start) = starts.pop() {
            let mut leaves = direction == Direction::Incoming;
            self.walk(start, direction, watch, &mut |point| {
                leaves |= point == CfgNode::Exit;
                visit(point)
            });
            let function = self.function_of(start).filter(|&it| leaves && Some(it) != stays_in && left.insert(it));
            starts.extend(function.iter().flat_map(|&it| self.flow.callers(it)).map(|&it| CfgNode::Instruction(it)));
        }
    }

    fn writes_of(&self, places: &[PlaceId]) -> WatchedMemory {
        let mut memory = Footprint::default();
        places.iter().for_each(|&place| memory.union_with(&self.flow.objects(place)));
        WatchedMemory { reads: Objects::default(), writes: memory.objects(), end: None }
    }

    /// `place` is a variable or a part of one. `None` if there are more than `most` writes.
    pub fn reaching(&self, place: PlaceId, point: Point, most: usize) -> Option<Reaching> {
        let is_few = |found: &Reaching| found.definitions.len() + found.others.len() <= most;
        let variable = self.program.root_variable(place);
        let is_entry = |region| self.flow.parents().parent(region).is_none();
        let mut found =
            Reaching { from_entry: matches!(point, CfgNode::Enter(it) if is_entry(it)), ..Reaching::default() };
        self.walk(point, Direction::Incoming, Some(&self.writes_of(&[place])), &mut |point| {
            found.from_entry |= matches!(point, CfgNode::Enter(region) if is_entry(region));
            let CfgNode::Instruction(id) = point else { return true };
            let sets = variable.is_some_and(|variable| self.sets(id, variable));
            if sets && !matches!(self.program[id].kind, InstructionKind::Declare { .. }) {
                found.definitions.push(id);
            } else if sets {
                found.may_be_unset = true;
            } else if self.may_write(id, place) {
                found.others.push(id);
            }
            !sets && is_few(&found)
        });
        Some(found).filter(is_few)
    }

    /// Whether reading a scalar at the point could draw a warning that it has no value yet.
    pub fn may_be_unset(&self, variable: VariableId, point: Point) -> bool {
        let is_scalar = !matches!(self.program.types[self.program[variable].ty], Type::Array { .. } | Type::Record(_));
        let is_local = matches!(self.program[variable].storage, Storage::Automatic(_));
        let place = self.place_of(variable).filter(|_| is_scalar && is_local);
        let reaching = place.and_then(|place| self.reaching(place, point, usize::MAX));
        // A call that is given its address counts as setting it.
        reaching.is_some_and(|it| it.may_be_unset && !it.others.iter().any(|&id| self.program[id].call().is_some()))
    }

    /// Whether none of `places` may be written from the writes that set `variable` up to the point, those included.
    pub fn are_kept_since(&self, places: &[PlaceId], variable: PlaceId, point: Point) -> bool {
        let (watch, variable) = (self.writes_of(&[places, &[variable]].concat()), self.program.root_variable(variable));
        let mut are_kept = true;
        self.walk(point, Direction::Incoming, Some(&watch), &mut |point| {
            let CfgNode::Instruction(id) = point else { return true };
            are_kept &= !places.iter().any(|&place| self.may_write(id, place));
            are_kept && !variable.is_some_and(|variable| self.sets(id, variable))
        });
        are_kept
    }

    /// What may run before a point, or after it, callbacks included.
    pub fn reach(&self, start: Point, direction: Direction) -> ReachedCode {
        let is_callback = |&it: &FunctionId| self.flow.all_callers(it).is_none() && Some(it) != self.program.main;
        let mut called: Vec<_> = self.flow.reachable_definitions().map(|(it, _)| it).filter(is_callback).collect();
        let mut reach = ReachedCode::default();
        self.walk_outwards(start, direction, None, None, &mut |point| {
            if let (true, CfgNode::Instruction(id)) = (reach.points.insert(point), point) {
                called.extend(self.flow.callees(id));
            }
            true
        });
        ReachedCode { functions: self.flow.call_graph().reached_from(called), ..reach }
    }

    /// Whether the point may be passed before the instruction runs.
    pub fn may_precede(&self, point: Point, id: InstructionId) -> bool {
        let reach = || self.reach(CfgNode::Instruction(id), Direction::Incoming);
        self.is_within(point, self.walked.earlier.borrow_mut().entry(id).or_insert_with(reach))
    }

    pub fn is_within(&self, point: Point, reach: &ReachedCode) -> bool {
        reach.points.contains(&point) || self.function_of(point).is_some_and(|it| reach.functions.contains(&it))
    }

    /// Whether every run of the program that goes on executes the instruction, exactly once.
    pub fn runs_exactly_once(&self, mut id: InstructionId) -> bool {
        let mut seen = FxHashSet::default();
        loop {
            let routes = self.around(id).next().and_then(|block| self.routes(block));
            let (Some(function), Some(routes)) = (self.function_of(CfgNode::Instruction(id)), routes) else {
                return false;
            };
            let is_main = Some(function) == self.program.main;
            let is_skipped = routes.escapes.iter().any(|&jump| {
                let is_end = is_main && matches!(self.program[jump].kind, RegionKind::Return(_));
                !is_end && self.program[jump].span < self.program[id].span
            });
            if is_skipped || !seen.insert(function) || !self.around(id).all(|region| self.is_straight(region)) {
                return false;
            }
            match self.flow.all_callers(function) {
                Some(&[caller]) => id = caller,
                _ => return is_main,
            }
        }
    }
}
