//! Whether a value can still be read: a walk forwards, into callees and out to callers, until it is overwritten.

use petgraph::Direction;
use rustc_hash::FxHashSet;

use super::routes::WatchedMemory;
use super::{Footprint, ObjectPart, Paths, Point, has_directive};
use crate::ir::*;

/// What a walk looks for.
#[derive(Clone, Copy)]
struct SoughtRead<'s> {
    memory: &'s Footprint,
    /// The variable that `memory` is, or is a part of.
    variable: Option<VariableId>,
    is_ignored: &'s dyn Fn(RegionId) -> bool,
    /// Where a path is given up.
    end: Option<Point>,
    /// A statement that the paths do not leave. Its directive then hides no assignment, since one thread sees its own copy.
    team: Option<RegionId>,
}

impl Paths<'_> {
    /// A later read of `memory`, which is `variable` or a part of it if that is given.
    pub fn read_after(
        &self,
        start: Point,
        memory: &Footprint,
        variable: Option<VariableId>,
        is_ignored: &dyn Fn(RegionId) -> bool,
    ) -> Option<Span> {
        let sought = SoughtRead { memory, variable, is_ignored, end: None, team: None };
        self.flow.is_ever_read(memory).then(|| self.seek_read(start, sought, &mut |_| true))?
    }

    /// Whether the value that a variable has after `start` may be read.
    pub fn is_live(&self, variable: VariableId, start: Point) -> bool {
        let (memory, dead, mut passed) = (self.flow.variable_footprint(variable), &self.flow.known.dead, Vec::new());
        let sought =
            SoughtRead { memory: &memory, variable: Some(variable), is_ignored: &|_| false, end: None, team: None };
        let read = self.seek_read(start, sought, &mut |point| {
            passed.extend((point != CfgNode::Exit).then_some((variable, point)));
            !dead.borrow().contains(&(variable, point))
        });
        if read.is_none() {
            dead.borrow_mut().extend(passed);
        }
        read.is_some()
    }

    /// Whether the value that a variable has at the start of a region may be read before control comes to `end`.
    pub fn is_read_before(&self, variable: VariableId, region: RegionId, end: Point) -> bool {
        self.is_read_within(None, variable, region, end)
    }

    /// As [`Self::is_live`], but a statement under a directive that assigns the variable before it reads it is no reader.
    pub fn is_live_past_teams(&self, variable: VariableId, statement: RegionId) -> bool {
        let (program, parents) = (self.program, self.flow.parents());
        let assigns_first = |&it: &RegionId| !self.is_read_within(Some(it), variable, it, CfgNode::Leave(it));
        let all = parents.ancestors(statement).last().into_iter().flat_map(|root| program.regions_in(root));
        let teams: Vec<RegionId> = all.filter(|&it| has_directive(&program[it])).filter(assigns_first).collect();
        if teams.is_empty() {
            return self.is_live(variable, CfgNode::Leave(statement));
        }
        let is_ignored = |region: RegionId| parents.ancestors(region).any(|it| teams.contains(&it));
        let memory = self.flow.variable_footprint(variable);
        self.read_after(CfgNode::Leave(statement), &memory, Some(variable), &is_ignored).is_some()
    }

    /// As [`Self::is_read_before`], for a region and an end within the statement `team`, as one of its threads sees it.
    pub fn is_read_within(&self, team: Option<RegionId>, variable: VariableId, region: RegionId, end: Point) -> bool {
        let (memory, start) = (self.flow.variable_footprint(variable), CfgNode::Enter(region));
        let sought =
            SoughtRead { memory: &memory, variable: Some(variable), is_ignored: &|_| false, end: Some(end), team };
        start != end && self.read_at(start, sought).or_else(|| self.seek_read(start, sought, &mut |_| true)).is_some()
    }

    /// A read after `start`, on the paths through the points that it `enters`.
    fn seek_read(&self, start: Point, sought: SoughtRead, enters: &mut dyn FnMut(Point) -> bool) -> Option<Span> {
        let SoughtRead { memory, variable, is_ignored, end, team } = sought;
        let owner = variable.and_then(|variable| match self.program[variable].storage {
            Storage::Automatic(function) => Some(function),
            _ => None,
        });
        // Even in a thread's own code, a declaration leaves nothing of an earlier value.
        let overwrites = |id: InstructionId| match self.program[id].kind {
            InstructionKind::Declare { variable: declared, .. } => Some(declared) == variable,
            _ => variable.is_some_and(|variable| self.sets_within(id, variable, team)),
        };
        let writes = variable.map(|variable| self.flow.variable_objects(variable)).unwrap_or_default();
        let watch = WatchedMemory { reads: memory.objects(), writes, end: end.and_then(|end| self.region_of(end)) };
        let mut read = None;
        self.walk_outwards(start, Direction::Outgoing, Some(&watch), owner, &mut |point| {
            if read.is_some() || Some(point) == end || !enters(point) {
                return false;
            }
            if self.region_of(point).is_none_or(is_ignored) {
                return true;
            }
            read = self.read_at(point, sought);
            read.is_none() && !matches!(point, CfgNode::Instruction(id) if overwrites(id))
        });
        read
    }

    fn read_at(&self, point: Point, SoughtRead { memory, is_ignored, .. }: SoughtRead) -> Option<Span> {
        let reads = |&expr: &ExprId| self.program.loads(expr).any(|it| self.flow.objects(it).overlaps(memory));
        let evaluated = |region: RegionId| self.program[region].expr().filter(reads).map(|it| self.program[it].span);
        match point {
            CfgNode::Instruction(id) => self.read_by(id, memory, is_ignored),
            CfgNode::Decide(region) => evaluated(region),
            CfgNode::Enter(region) => {
                let returns = matches!(self.program[region].kind, RegionKind::Return(_));
                returns.then(|| evaluated(region)).flatten().or_else(|| self.read_by_clause(region, memory))
            }
            CfgNode::Leave(_) | CfgNode::Exit => None,
        }
    }

    fn read_by_clause(&self, region: RegionId, memory: &Footprint) -> Option<Span> {
        let mut variables = self.flow.read_by_clauses(region).into_iter();
        variables
            .any(|it| memory.touches(&self.flow.variable_objects(it), ObjectPart::Any))
            .then(|| self.program[region].span)
    }

    /// Where an instruction, or code that it calls and that is not ignored, may read this memory.
    fn read_by(&self, id: InstructionId, memory: &Footprint, is_ignored: &dyn Fn(RegionId) -> bool) -> Option<Span> {
        let (program, flow) = (self.program, self.flow);
        let loads = |node: DataNode| program.loads(node).any(|place| flow.objects(place).overlaps(memory));
        let (mut pending, mut entered) = (vec![id], FxHashSet::default());
        while let Some(id) = pending.pop() {
            if !self.effects(id).reads.overlaps(memory) {
                continue;
            }
            let callee = program[id].call().and_then(|call| program.direct_callee(call));
            let definition = callee.filter(|&it| flow.is_reachable(it)).and_then(|it| program[it].definition());
            let Some(definition) = definition.filter(|_| !program[id].inputs().into_iter().any(|it| loads(it.into())))
            else {
                return Some(program[id].span);
            };
            if !entered.insert(definition.root) {
                continue;
            }
            for region in program.regions_in(definition.root).filter(|&region| !is_ignored(region)) {
                if let Some(condition) = program[region].expr().filter(|&it| loads(it.into())) {
                    return Some(program[condition].span);
                }
                if let Some(clause) = self.read_by_clause(region, memory) {
                    return Some(clause);
                }
                pending.extend(program[region].instructions());
            }
        }
        None
    }
}
