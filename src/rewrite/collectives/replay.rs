//! Runs a skeleton on every rank of a given size, and pairs its sends with its receives.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::number::{AnchorLine, SMALL_SIZES, SlopedNumber, WIDE};
use super::skeleton::{Anchor, Repetition, Skeleton, SkeletonStep, TagTerm};
use super::{Verdict, refuse};
use crate::ir::{BinaryOp, InstructionId, Name, Program, RegionId, Span, UnaryOp, VariableId};
use crate::rewrite::Rule;
use crate::symbolic::{Term, TermNode, Terms};

/// A rank that takes more turns of loops than this, for each rank of the run, is doing more than a collective.
const TURNS_PER_RANK: usize = 8;

#[derive(Clone, PartialEq)]
pub enum ReplayTag {
    Number(i128),
    Named(Name),
    Shared(Term),
    Any,
}

#[derive(Clone, PartialEq)]
pub enum ReplayEvent {
    Message(ReplayMessage),
    Collective(InstructionId),
    EnterLoop(RegionId),
}

#[derive(Clone, PartialEq)]
pub struct ReplayMessage {
    pub site: InstructionId,
    pub sends: bool,
    /// `None` for a receive from any source, until it is paired.
    pub peer: Option<usize>,
    tag: ReplayTag,
    /// The index of the other end among the peer's events.
    pub partner: Option<usize>,
}

/// What each rank does.
pub struct ReplayedRun {
    /// The value given to the skeleton's root.
    pub root: usize,
    pub events: Vec<Vec<ReplayEvent>>,
}

impl ReplayedRun {
    pub fn size(&self) -> usize {
        self.events.len()
    }

    /// A rank's messages, with their indices among its events.
    pub fn messages(&self, rank: usize) -> impl Iterator<Item = (usize, &ReplayMessage)> {
        self.events[rank].iter().enumerate().filter_map(|(index, event)| match event {
            ReplayEvent::Message(message) => Some((index, message)),
            _ => None,
        })
    }

    pub fn collectives(&self, rank: usize) -> impl Iterator<Item = (usize, InstructionId)> {
        self.events[rank].iter().enumerate().filter_map(|(index, event)| match event {
            ReplayEvent::Collective(site) => Some((index, *site)),
            _ => None,
        })
    }

    pub fn other_end(&self, message: &ReplayMessage) -> Option<&ReplayMessage> {
        match &self.events[message.peer?][message.partner?] {
            ReplayEvent::Message(other) => Some(other),
            _ => None,
        }
    }

    fn link(&mut self, (rank, index): (usize, usize), (peer, partner): (usize, usize)) {
        if let ReplayEvent::Message(message) = &mut self.events[rank][index] {
            (message.peer, message.partner) = (Some(peer), Some(partner));
        }
    }

    /// Pairs messages in the order of each channel. A receive from any source may have only one site to choose from.
    fn pair(&mut self, program: &Program) -> Verdict<()> {
        let size = self.size();
        let mut arriving = vec![Vec::new(); size];
        for rank in 0..size {
            for (index, message) in self.messages(rank).filter(|(_, message)| message.sends) {
                message.peer.iter().for_each(|&peer| arriving[peer].push((rank, index, message.clone())));
            }
        }
        let unmatched = |site: InstructionId, what: &str| {
            refuse(Rule::Unmatched, format!("on {size} ranks, {what} outside these statements"), program[site].span)
        };
        for (rank, mut arriving) in arriving.into_iter().enumerate() {
            let receives: Vec<_> =
                self.messages(rank).filter(|(_, it)| !it.sends).map(|(at, it)| (at, it.clone())).collect();
            for (index, receive) in receives {
                let fits = |(source, _, send): &(usize, usize, ReplayMessage)| {
                    let differs =
                        matches!((&send.tag, &receive.tag), (ReplayTag::Number(a), ReplayTag::Number(b)) if a != b);
                    receive.peer.is_none_or(|peer| peer == *source) && !differs
                };
                let Some(found) = arriving.iter().position(fits) else {
                    return unmatched(receive.site, "a receive waits for a send");
                };
                let (source, at, send) = arriving.remove(found);
                let is_race = receive.peer.is_none() && arriving.iter().any(|it| fits(it) && it.2.site != send.site);
                if is_race || (receive.tag != ReplayTag::Any && receive.tag != send.tag) {
                    return refuse(
                        Rule::UncertainMatch,
                        "a receive may or may not take this message",
                        program[send.site].span,
                    );
                }
                self.link((rank, index), (source, at));
                self.link((source, at), (rank, index));
            }
            if let Some((_, _, send)) = arriving.first() {
                return unmatched(send.site, "a message is left for a receive");
            }
        }
        let callees =
            |rank| self.collectives(rank).map(|(_, it)| program[it].call().and_then(|it| program.direct_callee(it)));
        let lone = (0..size).find(|&rank| !callees(rank).eq(callees(0)));
        match lone.and_then(|rank| self.collectives(rank).chain(self.collectives(0)).next()) {
            Some((_, site)) => unmatched(site, "some ranks join a collective"),
            None => Ok(()),
        }
    }
}

#[derive(Default)]
pub struct SkeletonReplay {
    /// Sizes at which a rank names a peer that does not exist, and so ends the job, are left out.
    pub runs: Vec<ReplayedRun>,
    /// Whether some decision may come out otherwise on more ranks. See [`super::number`].
    pub is_irregular: bool,
    /// The turns of loops that all ranks took in the last run.
    pub last_turns: usize,
}

impl SkeletonReplay {
    pub fn extend(&mut self, terms: &Terms, skeleton: &Skeleton, sizes: RangeInclusive<u32>) -> Verdict<()> {
        for size in sizes.map(|size| size as usize) {
            for root in 0..if skeleton.root.is_some() { size } else { 1 } {
                let run = self.run(terms, skeleton, size, root as i128)?;
                self.runs.extend(run);
            }
        }
        Ok(())
    }

    /// `None` if a rank ends the job.
    fn run(&mut self, terms: &Terms, skeleton: &Skeleton, size: usize, root: i128) -> Verdict<Option<ReplayedRun>> {
        let mut run = ReplayedRun { root: root as usize, events: Vec::new() };
        self.last_turns = 0;
        for rank in 0..size {
            let mut machine = RankReplay::new(terms, size, rank, root, !self.is_irregular);
            let flow = machine.run(&skeleton.steps)?;
            self.is_irregular |= machine.is_irregular;
            self.last_turns += machine.turns;
            match flow {
                ReplayFlow::Next | ReplayFlow::Return => run.events.push(machine.events),
                ReplayFlow::Abort => return Ok(None),
                ReplayFlow::Break | ReplayFlow::Continue => {
                    return refuse(Rule::Jump, "a jump leaves the exchange", Span::default());
                }
            }
        }
        run.pair(terms.program)?;
        Ok(Some(run))
    }
}

/// What happens at worst if the root is no rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StrayRoots {
    Abort,
    Paired,
    Unpaired,
}

impl StrayRoots {
    pub fn of(terms: &Terms, skeleton: &Skeleton) -> StrayRoots {
        let sizes = (1..=SMALL_SIZES as usize).filter(|_| skeleton.root.is_some());
        let cases =
            sizes.flat_map(|size| (1..=WIDE + 1).flat_map(move |gap| [(size, -gap), (size, size as i128 - 1 + gap)]));
        let outcomes = cases.map(|(size, root)| {
            let mut replay = SkeletonReplay::default();
            match replay.run(terms, skeleton, size, root) {
                Ok(None) => StrayRoots::Abort,
                Ok(Some(_)) if !replay.is_irregular => StrayRoots::Paired,
                _ => StrayRoots::Unpaired,
            }
        });
        outcomes.max().unwrap_or(StrayRoots::Abort)
    }
}

#[derive(Clone)]
enum ReplayValue {
    Number(SlopedNumber),
    Named(Name),
}

#[derive(PartialEq)]
enum ReplayFlow {
    Next,
    Break,
    Continue,
    Return,
    Abort,
}

struct RankReplay<'a> {
    terms: &'a Terms<'a>,
    line: AnchorLine,
    variables: FxHashMap<VariableId, ReplayValue>,
    events: Vec<ReplayEvent>,
    turns: usize,
    is_counting: bool,
    is_irregular: bool,
}

impl<'a> RankReplay<'a> {
    fn new(terms: &'a Terms<'a>, size: usize, rank: usize, root: i128, measured: bool) -> RankReplay<'a> {
        let (variables, events, is_counting, is_irregular) = Default::default();
        let line = AnchorLine::new([size as i128, rank as i128, root, 0], measured);
        RankReplay { terms, line, variables, events, turns: 0, is_counting, is_irregular }
    }

    fn number(&mut self, term: Term) -> Option<SlopedNumber> {
        if let ReplayValue::Number(number) = self.value(term)? { Some(number) } else { None }
    }

    fn truth(&mut self, term: Term) -> Option<bool> {
        let number = self.number(term)?;
        self.is_irregular |= !self.line.keeps_sign(number);
        Some(number.value != 0)
    }

    fn value(&mut self, term: Term) -> Option<ReplayValue> {
        let (terms, boolean) = (self.terms, |holds: bool| SlopedNumber::constant(holds.into()));
        let width = terms.sort(term).integer_type();
        Some(ReplayValue::Number(match *terms.node(term) {
            TermNode::Int(value) => SlopedNumber::constant(value),
            TermNode::Constant(ref name, _) => return Some(ReplayValue::Named(name.clone())),
            TermNode::Placeholder(anchor) => self.line.anchor(anchor),
            TermNode::Load(..) => return self.variables.get(&terms.variable_read(term)?).cloned(),
            TermNode::Select(condition, then, otherwise) => {
                return if self.truth(condition)? { self.value(then) } else { self.value(otherwise) };
            }
            TermNode::Sum(constant, ref parts) => {
                let add = |sum: SlopedNumber, &(part, times): &(Term, i128)| sum.add(times, self.number(part)?);
                let sum = parts.iter().try_fold(SlopedNumber::constant(constant), add)?;
                self.line.wrapped(sum, width)
            }
            TermNode::Convert(operand) => self.number(operand).map(|it| self.line.wrapped(it, width))?,
            TermNode::Unary(UnaryOp::Not, operand) => boolean(!self.truth(operand)?),
            TermNode::Unary(UnaryOp::Complement, operand) => {
                let operand = self.number(operand)?;
                self.line.binary(BinaryOp::Subtract, width, SlopedNumber::constant(-1), operand)?
            }
            TermNode::Binary(BinaryOp::And, left, right) => boolean(self.truth(left)? && self.truth(right)?),
            TermNode::Binary(BinaryOp::Or, left, right) => boolean(self.truth(left)? || self.truth(right)?),
            TermNode::Binary(op, left, right) => match (self.value(left)?, self.value(right)?) {
                (ReplayValue::Number(left), ReplayValue::Number(right)) => self.line.binary(op, width, left, right)?,
                (left, right) if matches!(op, BinaryOp::Equal | BinaryOp::NotEqual) => {
                    boolean(self.is_same_peer(&left, &right)? == (op == BinaryOp::Equal))
                }
                _ => return None,
            },
            _ => return None,
        }))
    }

    /// `MPI_PROC_NULL` is itself, and no rank.
    fn is_same_peer(&mut self, left: &ReplayValue, right: &ReplayValue) -> Option<bool> {
        match (left, right) {
            (ReplayValue::Named(left), ReplayValue::Named(right)) => (left == right).then_some(true),
            (ReplayValue::Named(name), ReplayValue::Number(rank))
            | (ReplayValue::Number(rank), ReplayValue::Named(name)) => {
                self.is_irregular |= !self.line.is_anchored(*rank);
                (&**name == "MPI_PROC_NULL" && rank.value >= 0).then_some(false)
            }
            _ => None,
        }
    }

    fn run(&mut self, steps: &[SkeletonStep]) -> Verdict<ReplayFlow> {
        for step in steps {
            let flow = self.step(step)?;
            if flow != ReplayFlow::Next {
                return Ok(flow);
            }
        }
        Ok(ReplayFlow::Next)
    }

    fn step(&mut self, step: &SkeletonStep) -> Verdict<ReplayFlow> {
        match step {
            SkeletonStep::Set(variable, term) => {
                let value = term.and_then(|term| self.value(term));
                self.variables.remove(variable);
                self.variables.extend(value.map(|value| (*variable, value)));
            }
            SkeletonStep::Message { site, sends, peer, tag } => return self.message(*site, *sends, *peer, tag),
            SkeletonStep::Collective(site) => self.events.push(ReplayEvent::Collective(*site)),
            SkeletonStep::If { condition, arms, span, assigned } => match (self.truth(*condition), assigned) {
                (Some(holds), _) => return self.run(&arms[usize::from(!holds)]),
                (None, Some(assigned)) => self.variables.retain(|variable, _| !assigned.contains(variable)),
                (None, None) => return undecided(*span),
            },
            SkeletonStep::Loop(repetition) => return self.repeat(repetition),
            SkeletonStep::Break => return Ok(ReplayFlow::Break),
            SkeletonStep::Continue => return Ok(ReplayFlow::Continue),
            SkeletonStep::Return => return Ok(ReplayFlow::Return),
            SkeletonStep::Stop(span) => {
                return refuse(
                    Rule::OtherCommunication,
                    "a jump or other communication lies among the messages",
                    *span,
                );
            }
        }
        Ok(ReplayFlow::Next)
    }

    fn message(&mut self, site: InstructionId, sends: bool, peer: Term, tag: &TagTerm) -> Verdict<ReplayFlow> {
        let span = self.terms.program[site].span;
        let peer = match self.value(peer) {
            Some(ReplayValue::Named(name)) if &*name == "MPI_PROC_NULL" => return Ok(ReplayFlow::Next),
            Some(ReplayValue::Named(name)) if &*name == "MPI_ANY_SOURCE" && !sends => None,
            Some(ReplayValue::Number(peer)) if peer.value >= 0 => {
                self.is_irregular |= !self.line.is_anchored(peer);
                if peer.value >= self.line.places[Anchor::Size as usize] {
                    return Ok(ReplayFlow::Abort);
                }
                Some(peer.value as usize)
            }
            Some(ReplayValue::Number(_)) if self.line.places[Anchor::Root as usize] < 0 => {
                return Ok(ReplayFlow::Abort);
            }
            _ => return refuse(Rule::UnknownPeer, "a peer does not follow from the rank, the size and a root", span),
        };
        let tag = match *tag {
            TagTerm::Shared(term) => ReplayTag::Shared(term),
            TagTerm::Computed(term) => match self.value(term) {
                Some(ReplayValue::Named(name)) if &*name == "MPI_ANY_TAG" => ReplayTag::Any,
                Some(ReplayValue::Named(name)) => ReplayTag::Named(name),
                Some(ReplayValue::Number(tag)) if tag.value >= 0 => {
                    self.is_irregular |= tag.slopes.is_none();
                    ReplayTag::Number(tag.value)
                }
                _ => return refuse(Rule::UncertainMatch, "a tag may differ between the two ends", span),
            },
        };
        self.events.push(ReplayEvent::Message(ReplayMessage { site, sends, peer, tag, partner: None }));
        Ok(ReplayFlow::Next)
    }

    /// Forgets how the variables that a loop sets depend on the anchors, and makes its counter an anchor.
    fn begin_turn(&mut self, repetition: &Repetition, counter: Option<VariableId>) {
        for variable in &repetition.carried {
            let Some(ReplayValue::Number(number)) = self.variables.get_mut(variable) else { continue };
            *number = SlopedNumber::irregular(number.value);
            if Some(*variable) == counter {
                self.line.move_counter(number.value);
                *number = self.line.anchor(Anchor::Counter as usize);
            }
        }
    }

    fn repeat(&mut self, repetition: &Repetition) -> Verdict<ReplayFlow> {
        let span = self.terms.program[repetition.region].span;
        let starts_anchored = |variable: &VariableId| matches!(self.variables.get(variable), Some(&ReplayValue::Number(first)) if self.line.is_anchored(first));
        let counter = repetition.counter.filter(|_| !self.is_counting).filter(starts_anchored);
        self.is_counting |= counter.is_some();
        self.events.push(ReplayEvent::EnterLoop(repetition.region));
        let mut skips_test = repetition.body_first;
        loop {
            self.turns += 1;
            if self.turns > TURNS_PER_RANK * (self.line.places[Anchor::Size as usize] as usize + 4) {
                return refuse(Rule::NotACollective, "the loop takes more turns than a collective would", span);
            }
            self.begin_turn(repetition, counter);
            if !std::mem::take(&mut skips_test) {
                if let end @ (ReplayFlow::Abort | ReplayFlow::Return) = self.run(&repetition.head)? {
                    return Ok(end);
                }
                match repetition.condition.map_or(Some(true), |condition| self.truth(condition)) {
                    Some(true) => {}
                    Some(false) => break,
                    None => return undecided(span),
                }
            }
            match self.run(&repetition.body)? {
                ReplayFlow::Break => break,
                end @ (ReplayFlow::Abort | ReplayFlow::Return) => return Ok(end),
                ReplayFlow::Next | ReplayFlow::Continue => {}
            }
            if let end @ (ReplayFlow::Abort | ReplayFlow::Return) = self.run(&repetition.step)? {
                return Ok(end);
            }
        }
        self.begin_turn(repetition, None);
        if counter.is_some() {
            self.is_counting = false;
            self.line.move_counter(0);
        }
        Ok(ReplayFlow::Next)
    }
}

fn undecided<T>(span: Span) -> Verdict<T> {
    refuse(Rule::UnknownCondition, "who sends depends on more than the rank, the size and a root", span)
}
