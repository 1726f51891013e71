//! A run of statements cut down to what decides who sends to whom.
//!
//! Its terms hold only numbers, the variables that it sets itself, and the placeholders of [`Anchor`]. The root is
//! the one value, the same on all ranks, that decisions or peers use and the source does not tell.

use rustc_hash::FxHashSet;

use super::facts::Facts;
use super::site::MpiSite;
use super::{Verdict, refuse};
use crate::flow::{Actions, Point, has_directive};
use crate::ir::*;
use crate::mpi::{Completion, Kind, Role};
use crate::rewrite::Rule;
use crate::symbolic::{Query, Term, TermNode};

/// The numbers that decisions compare with each other.
#[derive(Clone, Copy)]
pub enum Anchor {
    Size,
    Rank,
    Root,
    Counter,
}

pub enum TagTerm {
    Computed(Term),
    /// All ranks agree on it, so it needs no value, only to be the same term at both ends.
    Shared(Term),
}

pub enum SkeletonStep {
    /// Without a term, the variable becomes unknown.
    Set(VariableId, Option<Term>),
    Message {
        site: InstructionId,
        sends: bool,
        peer: Term,
        tag: TagTerm,
    },
    Collective(InstructionId),
    /// `assigned` lists what the arms set, if that is all that they do.
    If {
        condition: Term,
        arms: [Vec<SkeletonStep>; 2],
        span: Span,
        assigned: Option<Vec<VariableId>>,
    },
    Loop(Box<Repetition>),
    Break,
    Continue,
    /// Only where the statements are the last of their function.
    Return,
    /// Something that cannot be followed, if it is reached.
    Stop(Span),
}

pub struct Repetition {
    pub region: RegionId,
    pub head: Vec<SkeletonStep>,
    pub condition: Option<Term>,
    pub body: Vec<SkeletonStep>,
    pub step: Vec<SkeletonStep>,
    pub body_first: bool,
    /// The variables that it sets, unless it runs only once.
    pub carried: Vec<VariableId>,
    pub counter: Option<VariableId>,
}

pub struct Skeleton {
    pub steps: Vec<SkeletonStep>,
    pub communicator: Term,
    /// What [`Anchor::Root`] stands for, if it is used.
    pub root: Option<Term>,
}

struct SkeletonBuilder<'a> {
    facts: &'a Facts<'a>,
    instructions: Vec<InstructionId>,
    start: Point,
    entry: Point,
    communicator: Term,
    root: Option<Term>,
    needed: FxHashSet<VariableId>,
    may_return: bool,
}

impl Skeleton {
    /// `prelude` is the statements just before `statements` that may prepare peers.
    pub fn new(facts: &Facts, prelude: &[RegionId], statements: &[RegionId], communicator: Term) -> Verdict<Skeleton> {
        let regions = [prelude, statements].concat();
        let instructions = regions.iter().flat_map(|&region| facts.program.instructions_in(region)).collect();
        let (start, entry) = (CfgNode::Enter(regions[0]), CfgNode::Enter(statements[0]));
        let (needed, may_return) = (FxHashSet::default(), ends_function(facts, statements[statements.len() - 1]));
        let mut builder =
            SkeletonBuilder { facts, instructions, start, entry, communicator, root: None, needed, may_return };
        loop {
            let known = builder.needed.len();
            let mut steps = builder.initial_values();
            for &region in &regions {
                builder.region(region, &mut steps)?;
            }
            if builder.needed.len() == known {
                return Ok(Skeleton { steps, communicator: builder.communicator, root: builder.root });
            }
        }
    }
}

impl SkeletonBuilder<'_> {
    fn initial_values(&mut self) -> Vec<SkeletonStep> {
        let mut variables: Vec<VariableId> = self.needed.iter().copied().collect();
        variables.sort();
        let facts = self.facts;
        let values = variables.into_iter().map(|variable| {
            let value = facts.place_of(variable).and_then(|place| facts.content(place, self.start));
            let is_fixed = |&value: &Term| facts.is_unchanged(value, self.instructions.iter().copied());
            let value = value.filter(is_fixed);
            SkeletonStep::Set(variable, value.map(|value| self.anchored(value, true)))
        });
        values.collect()
    }

    fn is_shared(&self, term: Term) -> bool {
        self.facts.is_shared(term, self.communicator, self.entry, &self.instructions)
    }

    fn anchored(&mut self, term: Term, may_be_root: bool) -> Term {
        let facts = self.facts;
        facts.rewritten(term, &mut |part| {
            let anchor = match facts.node(part) {
                TermNode::Query(Query::Rank, of) if of[0] == self.communicator => Anchor::Rank,
                TermNode::Query(Query::Size, of) if of[0] == self.communicator => Anchor::Size,
                TermNode::Query(..) => return Some(part),
                _ if let Some(variable) = facts.variable_read(part)
                    && !facts.is_unchanged(part, self.instructions.iter().copied()) =>
                {
                    self.needed.insert(variable);
                    return None;
                }
                TermNode::Binary(op, ..) if op != BinaryOp::Remainder => return None,
                TermNode::Sum(..) | TermNode::Unary(..) | TermNode::Convert(_) | TermNode::Select(..) => return None,
                _ => {
                    let is_candidate = || may_be_root && self.reads_state(part) && self.is_shared(part);
                    self.root.map_or_else(is_candidate, |root| root == part).then_some(())?;
                    self.root = Some(part);
                    Anchor::Root
                }
            };
            Some(facts.placeholder(anchor as usize, part))
        })
    }

    /// Other than to name the communicator of a rank or a size.
    fn reads_state(&self, term: Term) -> bool {
        let terms = self.facts.terms();
        let parts = terms.subterms([term], |part| !matches!(terms.node(part), TermNode::Query(..)));
        parts.into_iter().any(|part| self.facts.is_state(part))
    }

    fn condition(&mut self, region: RegionId, decides_messages: bool) -> Option<Term> {
        let condition = self.facts.term(self.facts.program[region].expr()?, CfgNode::Decide(region));
        let is_about_rank = self.facts.has_rank(condition) || self.root.is_some();
        Some(self.anchored(condition, decides_messages && is_about_rank))
    }

    fn steps(&mut self, region: Option<RegionId>) -> Verdict<Vec<SkeletonStep>> {
        let mut steps = Vec::new();
        region.map_or(Ok(()), |region| self.region(region, &mut steps))?;
        Ok(steps)
    }

    fn assigned(&self, region: RegionId) -> Vec<VariableId> {
        let facts = self.facts;
        let is_written = |place| facts.program.instructions_in(region).any(|id| facts.may_write(id, place));
        self.needed.iter().copied().filter(|&variable| facts.place_of(variable).is_some_and(is_written)).collect()
    }

    fn region(&mut self, id: RegionId, steps: &mut Vec<SkeletonStep>) -> Verdict<()> {
        let (facts, region) = (self.facts, &self.facts.program[id]);
        let matters = communicates(facts, id) || facts.escapes(id).next().is_some();
        let assigned = self.assigned(id);
        if !matters && assigned.is_empty() {
            return Ok(());
        }
        match &region.kind {
            // Threads may run it several times, and with copies of their own.
            _ if has_directive(region) && matters => steps.push(SkeletonStep::Stop(region.span)),
            _ if has_directive(region) => {
                steps.extend(assigned.into_iter().map(|variable| SkeletonStep::Set(variable, None)))
            }
            RegionKind::Block(instructions) => instructions.iter().try_for_each(|&it| self.instruction(it, steps))?,
            RegionKind::Sequence(children) => children.iter().try_for_each(|&child| self.region(child, steps))?,
            // A rank that fails ends the job, and then no result is left to change.
            &RegionKind::If { then, otherwise, .. } if facts.flow.fails(then) => steps.extend(self.steps(otherwise)?),
            &RegionKind::If { then, otherwise, condition } => {
                let span = facts.program[condition].span;
                let arms = [self.steps(Some(then))?, self.steps(otherwise)?];
                let assigned = (!matters).then_some(assigned);
                steps.extend(self.condition(id, matters).map(|condition| SkeletonStep::If {
                    condition,
                    arms,
                    span,
                    assigned,
                }));
            }
            RegionKind::Loop(repeated) => steps.push(SkeletonStep::Loop(Box::new(Repetition {
                region: id,
                head: self.steps(repeated.head)?,
                body: self.steps(Some(repeated.body))?,
                step: self.steps(repeated.step)?,
                condition: self.condition(id, false),
                body_first: repeated.body_first,
                carried: if facts.as_loop(id).is_some() { assigned } else { Vec::new() },
                counter: facts.counter(id).map(|counter| counter.variable),
            }))),
            RegionKind::Break => steps.push(SkeletonStep::Break),
            RegionKind::Continue => steps.push(SkeletonStep::Continue),
            RegionKind::Return(_) if self.may_return => steps.push(SkeletonStep::Return),
            RegionKind::Label(_) => return refuse(Rule::Jump, "a jump may lead into the exchange", region.span),
            _ if matters => steps.push(SkeletonStep::Stop(region.span)),
            _ => steps.extend(assigned.into_iter().map(|variable| SkeletonStep::Set(variable, None))),
        }
        Ok(())
    }

    fn instruction(&mut self, id: InstructionId, steps: &mut Vec<SkeletonStep>) -> Verdict<()> {
        let (facts, point) = (self.facts, CfgNode::Instruction(id));
        match MpiSite::at(facts.program, id) {
            Some(site) if site.communicates() => self.site(site, steps)?,
            None if facts.effects(id).actions.any(communication()) => {
                steps.push(SkeletonStep::Stop(facts.program[id].span))
            }
            _ => {}
        }
        for variable in self.needed.clone() {
            let value = match facts.program[id].kind {
                InstructionKind::Assign { place, value } if facts.as_variable(place) == Some(variable) => Some(value),
                _ if facts.place_of(variable).is_some_and(|place| facts.may_write(id, place)) => None,
                _ => continue,
            };
            steps.push(SkeletonStep::Set(variable, value.map(|value| self.anchored(facts.term(value, point), true))));
        }
        Ok(())
    }

    fn site(&mut self, site: MpiSite, steps: &mut Vec<SkeletonStep>) -> Verdict<()> {
        use Completion::{Blocking, Immediate};
        if site.term(self.facts, Role::Communicator) != Some(self.communicator) {
            return refuse(
                Rule::OtherCommunication,
                "a call on another communicator lies among the messages",
                site.span,
            );
        }
        match site.known.kind {
            Kind::Collective(_, _, Blocking) => steps.push(SkeletonStep::Collective(site.id)),
            Kind::Send(_, Blocking | Immediate) | Kind::Receive(Blocking | Immediate) | Kind::Sendrecv { .. } => {
                for (sends, peer, tag) in
                    [(true, Role::Destination, Role::SendTag), (false, Role::Source, Role::ReceiveTag)]
                {
                    let (Some(peer), Some(tag)) = (site.term(self.facts, peer), site.term(self.facts, tag)) else {
                        continue;
                    };
                    let tag = match self.reads_state(tag) && self.is_shared(tag) {
                        true => TagTerm::Shared(self.facts.expanded(tag)),
                        false => TagTerm::Computed(self.anchored(tag, false)),
                    };
                    steps.push(SkeletonStep::Message { site: site.id, sends, peer: self.anchored(peer, true), tag });
                }
            }
            _ => steps.push(SkeletonStep::Stop(site.span)),
        }
        Ok(())
    }
}

/// Whether a rank that returns from within a statement skips nothing after it. One that leaves `main` joins nothing more.
fn ends_function(facts: &Facts, statement: RegionId) -> bool {
    let (program, parents) = (facts.program, facts.flow.parents());
    let body = parents.parent(statement).filter(|&it| parents.parent(it).is_none());
    body.filter(|&it| Some(parents.function(it)) != program.main).is_some_and(|body| {
        let mut later = program[body].children().into_iter().skip_while(|&it| it != statement).skip(1);
        later.all(|it| matches!(program[it].kind, RegionKind::Return(_)))
    })
}

fn communication() -> Actions {
    Actions::SEND | Actions::RECEIVE | Actions::COLLECTIVE
}

pub fn communicates(facts: &Facts, region: RegionId) -> bool {
    let is_site = |(id, _)| MpiSite::at(facts.program, id).is_some_and(MpiSite::communicates);
    facts.program.calls_in(region).any(is_site) || facts.flow.region_effects(region).actions.any(communication())
}
