//! Proves that the iterations of a nest, down to some level, give the same bits in any order.

use indexmap::{IndexMap, IndexSet};

use super::nest::NestLevel;
use crate::flow::sections::{EventKind, Fact, FrameId, Poly, Renaming, SectionAccess, SectionEvent, Separation, Tests};
use crate::flow::{Actions, News};
use crate::ir::*;
use crate::rewrite::scene::{MoveDirection, Reduction, Reductions, Scene};
use crate::rewrite::{Obstacle, Rule};

/// More pairs of accesses than this are not compared.
const MOST_PAIRS: usize = 20_000;

pub struct Reordering<'s> {
    scene: &'s Scene<'s>,
    frame: FrameId,
    levels: &'s [NestLevel],
    events: &'s [SectionEvent],
    reductions: Reductions<'s>,
}

impl<'s> Reordering<'s> {
    pub fn new(scene: &'s Scene<'s>, frame: FrameId, levels: &'s [NestLevel]) -> Reordering<'s> {
        let events = levels[0].events(scene, frame);
        let callees: IndexSet<RegionId> =
            events.iter().filter(|it| it.frame != frame).filter_map(|it| scene.root_of(it.frame)).collect();
        let roots: Vec<RegionId> = callees.into_iter().chain([levels[0].statement]).collect();
        Reordering { scene, frame, levels, events, reductions: Reductions::find(&scene.context.flow, &roots) }
    }

    /// How many of the levels have the event in their body, and not in their step.
    fn depth(&self, event: &SectionEvent) -> usize {
        let region = self.scene.region_in(event, self.frame);
        let holds = |level: &NestLevel, region: RegionId| {
            self.scene.parents().ancestors(region).take_while(|&it| it != level.stepping).any(|it| it == level.body)
        };
        self.levels.iter().filter(|level| region.is_some_and(|it| holds(level, it))).count()
    }

    fn reduction(&self, event: &SectionEvent) -> Option<Reduction> {
        let EventKind::Access(_, Some(place)) = event.kind else { return None };
        self.reductions.sites.get(&(event.region, event.instruction, place)).copied()
    }

    /// The variable of the nest's function that an access is to, if it is a scalar that no pointer reaches.
    fn private_variable(&self, access: &SectionAccess) -> Option<VariableId> {
        let (program, function) = (self.scene.program, self.scene.timeline.frames[self.frame].function);
        self.scene.timeline.variable_of(&access.section).filter(|&it| {
            let is_scalar = !matches!(program.types[program[it].ty], Type::Array { .. } | Type::Record(_));
            is_scalar
                && !program[it].address_taken
                && matches!(program[it].storage, Storage::Automatic(owner) if owner == function)
        })
    }

    /// The private variables that the nest writes, with the depths at which it does.
    pub fn written(&self) -> IndexMap<VariableId, IndexSet<usize>> {
        let mut written = IndexMap::<VariableId, IndexSet<usize>>::new();
        for event in self.events {
            for variable in
                event.accesses().filter(|access| access.writes).filter_map(|access| self.private_variable(access))
            {
                written.entry(variable).or_default().insert(self.depth(event));
            }
        }
        written
    }

    /// The private variables whose values from before the nest do not matter to it.
    pub fn scratch(&self) -> Vec<VariableId> {
        let paths = self.scene.context.flow.paths();
        let is_scratch = |(&variable, depths): (&VariableId, &IndexSet<usize>)| {
            let [depth] = depths.iter().copied().collect::<Vec<_>>()[..] else { return None };
            let is_index = self.levels.get(depth).is_some_and(|level| level.index == variable);
            let level = self.levels.get(depth.saturating_sub(1))?;
            let NestLevel { opening, statement: outermost, .. } = self.levels[0];
            let is_exposed = |region, end| paths.is_read_within(Some(outermost), variable, region, end);
            let is_local_to_turn = depth == 0 || !is_exposed(level.body, CfgNode::Enter(level.stepping));
            // A flag that is set now and then is assigned before it is read, too, and is no scratch.
            let outlasts = !is_index && paths.is_live_past_teams(variable, outermost);
            (is_local_to_turn && !outlasts && !is_exposed(opening, CfgNode::Leave(outermost))).then_some(variable)
        };
        self.written().iter().filter_map(is_scratch).collect()
    }

    /// Checks all but the accesses to memory.
    pub fn has_no_effects(&self) -> Result<(), Obstacle> {
        let (scene, program) = (self.scene, self.scene.program);
        super::team::allows_split(&scene.editor(self.frame)?, self.levels)?;
        let written = self.written();
        self.events.iter().for_each(|event| scene.blame(event));
        for event in self.events {
            let mut around = scene.parents().ancestors(event.region);
            if let Some(sum) = around.find(|&it| program.directives(it).iter().any(|it| it.has("reduction"))) {
                let reason = "a reduction clause lets the compiler order the terms otherwise in each copy of the loop";
                return Err(Obstacle::new(Rule::Pragma, reason, program[sum].span));
            }
            let stop = |rule, reason: &str| Err(Obstacle::new(rule, reason, event.span));
            let is_break = matches!(program[event.region].kind, RegionKind::Break);
            let breaks_level =
                || is_break && self.levels.iter().any(|level| scene.jump_target(event.region) == Some(level.repeated));
            match &event.kind {
                EventKind::Jump
                    if event.frame == self.frame
                        && (breaks_level() || scene.leaves(event, self.frame, self.levels[0].statement)) =>
                {
                    return stop(Rule::LoopExit, "the loop can end early, so the order of its iterations shows");
                }
                _ if event.is_failing && self.tells_its_turn(event, &written) => {
                    return stop(Rule::LoopExit, "the error tells which iteration fails first, so their order shows");
                }
                _ if event.actions().any(Actions::ERRNO) => {
                    return stop(
                        Rule::Errno,
                        "the program looks at the `errno` that the last failing iteration leaves",
                    );
                }
                _ if event.actions().without(Actions::LOOP | Actions::FAIL) != Actions::NONE => {
                    return stop(
                        Rule::LoopEffect,
                        "the loop has input, output, communication or library state, so the order of its iterations shows",
                    );
                }
                EventKind::Summary(effects) if !effects.writes.is_empty() && !self.only_stores_result(event) => {
                    return stop(
                        Rule::LoopDependence,
                        "this call writes memory, and is too large or indirect to be followed",
                    );
                }
                _ => scene.lets_pass(event, MoveDirection::Later(News::Nothing))?,
            }
        }
        Ok(())
    }

    /// Whether the event's instruction names a number that may differ from one iteration to another.
    fn tells_its_turn(&self, event: &SectionEvent, written: &IndexMap<VariableId, IndexSet<usize>>) -> bool {
        let (program, function) = (self.scene.program, self.scene.timeline.frames[self.frame].function);
        let varies = |id: VariableId| {
            let is_number = matches!(program.types[program[id].ty], Type::Int { .. } | Type::Float { .. });
            let is_callee_s = matches!(program[id].storage, Storage::Automatic(owner) if owner != function);
            program[id].name.is_some() && (written.contains_key(&id) || (is_callee_s && is_number))
        };
        let inputs = event.instruction.into_iter().flat_map(|it| program[it].inputs());
        inputs.flat_map(|input| program.variables_in(input)).any(varies)
    }

    fn only_stores_result(&self, event: &SectionEvent) -> bool {
        let flow = &self.scene.context.flow;
        let is_harmless =
            |&callee: &FunctionId| flow.is_reachable(callee) && flow.function_effects(callee).writes.is_empty();
        event
            .instruction
            .is_some_and(|it| self.scene.program[it].call().is_some() && flow.callees(it).iter().all(is_harmless))
    }

    /// The tests under which no iteration depends on another.
    pub fn has_no_dependence(&self, scratch: &[VariableId], separation: Separation) -> Result<Tests, Obstacle> {
        let (timeline, deepest) = (&self.scene.timeline, self.levels.len());
        let is_own = |event: &SectionEvent, access: &SectionAccess| {
            // What is declared within a turn is new in each. The outer levels run twice, which only scratch survives.
            let turn = self.levels.get(self.depth(event).wrapping_sub(1)).map(|level| timeline.loops[level.turn].start);
            let is_new = turn.zip(timeline.born_of_object(&access.section)).is_some_and(|(start, born)| born > start);
            is_new || self.private_variable(access).is_some_and(|variable| scratch.contains(&variable))
        };
        let all = self.events.iter().flat_map(|event| event.accesses().map(move |access| (event, access)));
        let mut accesses: Vec<(&SectionEvent, &SectionAccess)> = Vec::new();
        for (event, access) in all.filter(|&(event, access)| !is_own(event, access)) {
            let repeats = |&(other, known): &(&SectionEvent, &SectionAccess)| {
                let (one, another) = (&known.section, &access.section);
                (known.writes, &one.address, &one.bytes, other.turn)
                    == (access.writes, &another.address, &another.bytes, event.turn)
                    && one.address.is_some()
                    && self.reduction(other) == self.reduction(event)
                    && other.facts() == event.facts()
            };
            if !accesses.iter().rev().take(64).any(repeats) {
                accesses.push((event, access));
            }
        }
        let writes: Vec<(&SectionEvent, &SectionAccess)> =
            accesses.iter().copied().filter(|(_, access)| access.writes).collect();
        if writes.len() * accesses.len() > MOST_PAIRS {
            return Err(Obstacle::new(
                Rule::LoopDependence,
                "the loop has too many accesses to compare",
                self.scene.program[self.levels[0].statement].span,
            ));
        }
        let mut tests = Vec::new();
        for &(writer, write) in &writes {
            let is_read_by_call = |event: &SectionEvent| matches!(&event.kind, EventKind::Summary(effects) if effects.reads.touches(&write.section.objects, write.section.part) && self.private_variable(write).is_none());
            let is_argument =
                |event: &SectionEvent| matches!(event.kind, EventKind::Summary(_)) && self.names_in_call(event, write);
            if self.depth(writer) < deepest
                || self.events.iter().any(|event| is_read_by_call(event) || is_argument(event))
            {
                return Err(self.dependence(writer, writer));
            }
            for &(other, access) in accesses.iter().filter(|(_, access)| access.section.may_meet(&write.section)) {
                if self.reduction(writer).is_none() || self.reduction(writer) != self.reduction(other) {
                    tests.extend(
                        self.apart((writer, write), (other, access), separation)
                            .ok_or_else(|| self.dependence(writer, other))?,
                    );
                }
            }
        }
        Ok(tests)
    }

    /// Whether a call that is not followed has a private variable among its arguments.
    fn names_in_call(&self, event: &SectionEvent, write: &SectionAccess) -> bool {
        let program = self.scene.program;
        let inputs = event.instruction.into_iter().flat_map(|it| program[it].inputs());
        self.private_variable(write).is_some_and(|variable| {
            inputs.into_iter().any(|input| program.variables_in(input).any(|it| it == variable))
        })
    }

    /// Two accesses do not meet in turns that differ first at some level, in either order.
    fn apart(
        &self,
        write: (&SectionEvent, &SectionAccess),
        other: (&SectionEvent, &SectionAccess),
        separation: Separation,
    ) -> Option<Tests> {
        let (timeline, shared) = (&self.scene.timeline, self.depth(other.0));
        let mut tests = Vec::new();
        for level in &self.levels[..shared] {
            let start = timeline.loops[level.turn].start;
            for (earlier, later) in [(write, other), (other, write)] {
                let mut renaming = Renaming::new(&timeline.symbols, start);
                let order = (&Poly::from(renaming.symbol(level.symbol)) - &level.symbol.into()).plus(-1);
                let (section, renamed) = (renaming.section(&later.1.section), renaming.facts(&later.0.facts()));
                let facts = || [earlier.0.facts(), renamed.clone(), vec![Fact::NotNegative(order.clone())]].concat();
                tests.extend(Separation { turns_of: Some(start), ..separation }.between(
                    &earlier.1.section,
                    &section,
                    &facts,
                )?);
            }
        }
        // What an outer level reads, it reads again after the interior.
        if shared < self.levels.len() {
            let mut renaming = Renaming::new(&timeline.symbols, timeline.loops[self.levels[shared].turn].start);
            let (section, renamed) = (renaming.section(&other.1.section), renaming.facts(&other.0.facts()));
            let turns_of = Some(timeline.loops[self.levels[shared].turn].start);
            tests.extend(
                Separation { turns_of, ..separation }
                    .between(&write.1.section, &section, &|| [write.0.facts(), renamed.clone()].concat())?,
            );
        }
        Some(tests)
    }

    fn dependence(&self, writer: &SectionEvent, other: &SectionEvent) -> Obstacle {
        let program = self.scene.program;
        let place = |event: &SectionEvent| if let EventKind::Access(_, place) = event.kind { place } else { None };
        let name = |event: &SectionEvent| {
            place(event).map_or_else(|| "memory".to_owned(), |place| format!("`{}`", program.describe(place)))
        };
        let is_float = place(writer).is_some_and(|it| matches!(program.types[program[it].ty], Type::Float { .. }));
        let is_updated = writer.instruction == other.instruction
            && name(writer) == name(other)
            && other.accesses().any(|it| it.reads);
        match is_float && is_updated {
            true => Obstacle::new(
                Rule::FloatingPointSum,
                format!("the bits of {} depend on the order of the iterations", name(writer)),
                writer.span,
            ),
            false if name(writer) == name(other) => Obstacle::new(
                Rule::LoopDependence,
                format!("{} may carry a value from one iteration to another", name(writer)),
                writer.span,
            ),
            false => Obstacle::new(
                Rule::LoopDependence,
                format!("one iteration writes {}, which another may use as {}", name(writer), name(other)),
                writer.span,
            ),
        }
    }
}
