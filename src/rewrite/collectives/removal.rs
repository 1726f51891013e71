//! Whether code can go: that nothing later uses a status, a counter or a temporary that it leaves behind.

use super::combine::Consumer;
use super::facts::Facts;
use super::site::{MessageArgument, MpiSite};
use super::{Verdict, refuse};
use crate::flow::{Actions, Footprint, Point, has_directive};
use crate::ir::*;
use crate::mpi::Role;
use crate::rewrite::Rule;

/// Statements that are to be removed, or at least to lose their messages.
pub struct Removal<'a> {
    pub facts: &'a Facts<'a>,
    pub statements: &'a [RegionId],
    pub sites: Vec<MpiSite<'a>>,
    /// The statements whose work the collective takes over.
    pub consumers: Vec<Consumer>,
}

impl Facts<'_> {
    fn variable_behind(&self, pointer: ExprId) -> Option<VariableId> {
        self.program.root_variable(self.addressed(pointer)?)
    }

    pub fn check_status_unused(&self, site: MpiSite) -> Verdict<()> {
        let Some(status) = site.argument(Role::Status) else { return Ok(()) };
        match self.read_after(site.point(), &self.flow.points_to(status), self.variable_behind(status), &|_| false) {
            Some(read) => {
                refuse(Rule::StatusUsed, "the status of a receive is read, and a collective gives none", read)
            }
            None => Ok(()),
        }
    }

    /// `MPI_Bcast` may write the root's buffer too, if only with what it holds.
    pub fn check_writable(&self, send: MpiSite) -> Verdict<()> {
        match self.flow.may_be_read_only(send.part(MessageArgument::Buffer)) {
            true => refuse(
                Rule::ReadOnly,
                "the data may be constant, and `MPI_Bcast` takes a buffer that it may write",
                send.span,
            ),
            false => Ok(()),
        }
    }

    /// Whether a region lies in an arm that is never taken, as that of a check on what MPI returned.
    fn is_never_run(&self, region: RegionId) -> bool {
        let parents = self.flow.parents();
        parents.ancestors(region).any(|arm| {
            let Some(parent) = parents.parent(arm) else { return false };
            let RegionKind::If { condition, then, .. } = self.program[parent].kind else { return false };
            let value = self.constant(self.term(condition, CfgNode::Decide(parent)));
            value.is_some_and(|value| (value != 0) != (arm == then)) && self.flow.fails(arm)
        })
    }
}

impl Removal<'_> {
    fn holds(&self, region: RegionId) -> bool {
        self.facts.flow.parents().ancestors(region).any(|it| self.statements.contains(&it))
    }

    fn exit(&self) -> Point {
        CfgNode::Leave(self.statements[self.statements.len() - 1])
    }

    pub fn read_later(
        &self,
        memory: &Footprint,
        variable: Option<VariableId>,
        is_ignored: &dyn Fn(RegionId) -> bool,
    ) -> Option<Span> {
        self.facts.read_after(self.exit(), memory, variable, &|region| self.holds(region) || is_ignored(region))
    }

    fn is_consumed(&self, region: RegionId) -> bool {
        self.facts
            .flow
            .parents()
            .ancestors(region)
            .any(|it| self.consumers.iter().any(|consumer| consumer.statement == it))
    }

    /// The regions that may run, with their own instructions other than the sites.
    fn others(&self) -> impl Iterator<Item = (RegionId, Vec<InstructionId>)> {
        let program = self.facts.program;
        let regions = self.statements.iter().flat_map(|&it| program.regions_in(it));
        let is_other = |id: &InstructionId| self.sites.iter().all(|site| site.id != *id);
        let regions = regions.filter(|&region| !self.facts.is_never_run(region));
        regions.map(move |region| (region, program[region].instructions().iter().copied().filter(is_other).collect()))
    }

    /// Nothing but the sites and their consumers may write `memory`, nor read it if the collective writes it.
    pub fn check_untouched(&self, memory: &Footprint, is_written: bool) -> Verdict<()> {
        let (facts, program) = (self.facts, self.facts.program);
        for (region, instructions) in self.others().filter(|(region, _)| !self.is_consumed(*region)) {
            let is_loaded =
                |expr: ExprId| program.loads(expr).any(|it| is_written && facts.flow.objects(it).overlaps(memory));
            let touches = |&id: &InstructionId| {
                let effects = facts.effects(id);
                effects.writes.overlaps(memory)
                    || (is_written && effects.reads.overlaps(memory))
                    || effects.actions.any(Actions::UNKNOWN | Actions::EXIT | Actions::THREADS | Actions::ERRNO)
            };
            let sites = self.sites.iter().filter(|site| program[region].instructions().contains(&site.id));
            let mut inputs = sites.flat_map(|site| &site.call.arguments).copied().chain(program[region].expr());
            if has_directive(&program[region]) || instructions.iter().any(touches) || inputs.any(is_loaded) {
                return refuse(
                    Rule::BufferInUse,
                    "the data may be used or changed between one message and the next",
                    program[region].span,
                );
            }
        }
        Ok(())
    }

    /// What stands in the way of removing all of the statements.
    pub fn other_work(&self) -> Option<Span> {
        let (facts, program) = (self.facts, self.facts.program);
        let is_needed = |place: PlaceId| match facts.as_variable(place) {
            Some(variable) if !program[place].volatile => {
                facts.is_live(variable, self.exit())
                    && self.read_later(&facts.flow.objects(place), Some(variable), &|_| false).is_some()
            }
            _ => true,
        };
        for (_, instructions) in self.others() {
            let is_work = |&id: &InstructionId| match &program[id].kind {
                InstructionKind::Declare { .. } => false,
                _ if self.consumers.iter().any(|it| it.point == CfgNode::Instruction(id)) => false,
                &InstructionKind::Assign { place, .. } | &InstructionKind::Zero(place) => is_needed(place),
                _ => true,
            };
            if let Some(id) = instructions.into_iter().find(is_work) {
                return Some(program[id].span);
            }
        }
        let mut escapes =
            self.statements.iter().flat_map(|&it| facts.escapes(it)).filter(|&it| !facts.is_never_run(it));
        let has_result = self.sites.iter().find(|site| site.call.result.is_some_and(is_needed));
        escapes.next().map(|jump| program[jump].span).or(has_result.map(|site| site.span))
    }

    /// The last message must not be wanted from the temporary that a consumer emptied.
    pub fn check_temporary_unused(&self, receive: MpiSite) -> Verdict<()> {
        let (facts, data) = (self.facts, receive.data(self.facts));
        let read = self.read_later(&data, facts.variable_behind(receive.part(MessageArgument::Buffer)), &|_| false);
        let is_reader = |(region, _): &(RegionId, _)| {
            let decides = facts.program[*region]
                .expr()
                .is_some_and(|it| facts.program.loads(it).any(|it| facts.flow.objects(it).overlaps(&data)));
            decides && !self.is_consumed(*region)
        };
        match read.or(self.others().find(is_reader).map(|(region, _)| facts.program[region].span)) {
            Some(read) => refuse(Rule::BufferInUse, "a single message is used too, not only the result", read),
            None => Ok(()),
        }
    }
}
