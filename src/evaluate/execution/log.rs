//! The traffic of one pass, as it is recorded, and what it would take to make it more certain.

use rustc_hash::FxHashMap;

use super::Execution;
use super::cohorts::CohortLegend;
use super::frame::{ActivationId, ContextId, Contexts, Group};
use crate::diagnostic::Diagnostic;
use crate::evaluate::values::{DoubtId, Doubts, ReasonId, Scalar, Shortcut, Value};
use crate::ir::{ExprId, ExprKind, FunctionId, InstructionId, Name, Program};
use crate::mpi::{self, Role};
use crate::traffic::{Action, Cause, CauseId, Event, Frame, Known, PerRank, Ranks, Site, SiteId, Step, Times, Traffic};

/// Less computation than this between two communications is not recorded.
const LEAST_COMPUTATION: u64 = 1000;
const MOST_FINDINGS: usize = 20;

/// What an unknown value leaves open, most important first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gap {
    Peers,
    /// Which of a few peers it is.
    Choices,
    /// Whether a message is sent.
    Messages,
    Bytes,
    Collectives,
    /// What only `check` wants to know, and no traffic depends on.
    Checks,
}

pub struct Log<'a> {
    program: &'a Program,
    /// Its steps are the list that is being written, which may be that of a scope or a trial.
    pub traffic: Traffic,
    /// Set if its ranks are lanes that stand for cohorts.
    pub legend: Option<CohortLegend>,
    /// Names the list that is being written, and counts the lists so far.
    list: u64,
    lists: u64,
    pub(super) gaps: Vec<(Gap, DoubtId)>,
    pub(super) has_sent: bool,
    sends: u64,
    causes: FxHashMap<ReasonId, CauseId>,
    sites: FxHashMap<(ContextId, InstructionId, FunctionId), SiteId>,
}

/// The list that was being written when another was opened.
pub struct OuterList(Vec<Step>, u64);

#[derive(Clone, Copy)]
pub struct Checkpoint {
    steps: usize,
    findings: usize,
    unknowns: usize,
    sends: u64,
}

/// Where the last two turns of a loop start in a list.
#[derive(Clone, Copy, Default)]
pub struct Fold {
    list: u64,
    earlier: usize,
    last: usize,
}

/// Estimates of computation do not tell turns apart.
fn is_same_traffic(left: &[Step], right: &[Step]) -> bool {
    fn traffic(steps: &[Step]) -> impl Iterator<Item = &Step> {
        steps.iter().filter(|step| !matches!(step, Step::Event(Event { action: Action::Compute { .. }, .. })))
    }
    traffic(left).count() == traffic(right).count()
        && traffic(left).zip(traffic(right)).all(|pair| match pair {
            (Step::Repeat { times, body }, Step::Repeat { times: other, body: theirs }) => {
                times == other && is_same_traffic(body, theirs)
            }
            (left, right) => left == right,
        })
}

impl<'a> Log<'a> {
    pub fn new(program: &'a Program, size: u32, legend: Option<CohortLegend>) -> Log<'a> {
        Log {
            program,
            traffic: Traffic { size, ..Traffic::default() },
            legend,
            list: 1,
            lists: 1,
            gaps: Vec::new(),
            has_sent: false,
            sends: 0,
            causes: FxHashMap::default(),
            sites: FxHashMap::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.traffic.steps.len()
    }

    pub fn unknowns(&self) -> usize {
        self.gaps.len()
    }

    /// Counts the sends that have been recorded.
    pub fn sends(&self) -> u64 {
        self.sends
    }

    /// Whether a gap after the first so many leaves it open if a message is sent.
    pub fn has_unknown_counts(&self, since: usize) -> bool {
        self.gaps.iter().skip(since).any(|it| it.0 == Gap::Messages)
    }

    pub fn note_gap(&mut self, gap: Gap, why: DoubtId) {
        self.gaps.push((gap, why));
    }

    pub fn open_list(&mut self) -> OuterList {
        self.lists += 1;
        OuterList(std::mem::take(&mut self.traffic.steps), std::mem::replace(&mut self.list, self.lists))
    }

    /// Adds the list to the outer one, as steps that may not happen if there is a `why`.
    pub fn close_list(&mut self, outer: OuterList, why: Option<DoubtId>, doubts: &Doubts) {
        if let Some(why) = why.filter(|_| self.len() > 0) {
            let cause = self.cause(why, doubts);
            self.wrap(0, Times::Maybe(cause));
        }
        let inner = std::mem::replace(&mut self.traffic.steps, outer.0);
        self.traffic.steps.extend(inner);
        self.list = outer.1;
    }

    /// Makes the steps from `first` on the body of a repeat.
    pub fn wrap(&mut self, first: usize, times: Times) {
        if first < self.len() {
            let body = self.traffic.steps.split_off(first);
            self.traffic.steps.push(Step::Repeat { times, body });
        }
    }

    /// Marks the start of a loop's turn, and merges the turn that has ended with the one before if they are alike.
    pub fn fold(&mut self, fold: &mut Fold) {
        let steps = &mut self.traffic.steps;
        if fold.list != self.list || fold.last > steps.len() {
            *fold = Fold { list: self.list, earlier: steps.len(), last: steps.len() };
            return;
        }
        if fold.last == steps.len() {
            return;
        }
        fn readings(steps: &[Step]) -> impl Iterator<Item = (u64, &[Step], bool)> {
            let repeated = match steps {
                [Step::Repeat { times: Times::Exactly(count), body }] => Some((*count, &body[..], true)),
                _ => None,
            };
            [(1, steps, false)].into_iter().chain(repeated)
        }
        let (earlier, last) = steps[fold.earlier..].split_at(fold.last - fold.earlier);
        let merged = readings(earlier).find_map(|(count, body, _)| {
            let alike = readings(last).find(|(_, other, _)| !body.is_empty() && is_same_traffic(body, other));
            alike.and_then(|(more, _, is_repeat)| Some((count.checked_add(more)?, is_repeat)))
        });
        if let Some((count, is_repeat)) = merged {
            let mut body = steps.split_off(fold.last);
            if let ([Step::Repeat { body: inner, .. }], true) = (&mut body[..], is_repeat) {
                body = std::mem::take(inner);
            }
            steps.truncate(fold.earlier);
            steps.push(Step::Repeat { times: Times::Exactly(count), body });
        } else {
            fold.earlier = fold.last;
        }
        fold.last = steps.len();
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            steps: self.len(),
            findings: self.traffic.findings.len(),
            unknowns: self.gaps.len(),
            sends: self.sends,
        }
    }

    pub(super) fn roll_back(&mut self, checkpoint: Checkpoint) {
        self.traffic.steps.truncate(checkpoint.steps);
        self.traffic.findings.truncate(checkpoint.findings);
        self.gaps.truncate(checkpoint.unknowns);
        self.sends = checkpoint.sends;
    }

    /// Keeps one finding for each line.
    pub fn report(&mut self, finding: Diagnostic) {
        let findings = &mut self.traffic.findings;
        let is_repeat = |it: &Diagnostic| it == &finding || it.position.is_some() && it.position == finding.position;
        if findings.len() < MOST_FINDINGS && !findings.iter().any(is_repeat) {
            findings.push(finding);
        }
    }

    /// A warning of an error in the program's use of MPI.
    pub fn report_misuse(&mut self, warning: Diagnostic) {
        self.report(warning.with_note("`mpiweave check` says more, and looks for other errors"));
    }

    /// A finding that names no rank, and so holds for cohorts as it stands.
    pub fn report_generally(&mut self, finding: Diagnostic) {
        let general = self.legend.as_mut().map(|legend| &mut legend.general_findings);
        general.filter(|general| !general.contains(&finding)).into_iter().for_each(|it| it.push(finding.clone()));
        self.report(finding);
    }

    pub fn assume(&mut self, sentence: String) {
        if !self.traffic.assumptions.contains(&sentence) {
            self.traffic.assumptions.push(sentence);
        }
    }

    fn cause(&mut self, doubt: DoubtId, doubts: &Doubts) -> CauseId {
        let cause = self.cause_of(doubts[doubt].reason, doubts);
        if let Some(legend) = &mut self.legend
            && (doubts.shortcuts(doubt).contains(&Shortcut::Cohorts) || doubts.is_unset(doubt))
        {
            legend.losses.insert(cause);
        }
        cause
    }

    fn cause_of(&mut self, id: ReasonId, doubts: &Doubts) -> CauseId {
        if let Some(&cause) = self.causes.get(&id) {
            return cause;
        }
        let (reason, sources) = (doubts.reason(id), &self.program.sources);
        let cause = Cause {
            what: reason.what.to_string(),
            position: reason.span.filter(|&span| !sources.is_system(span)).map(|span| sources.position(span)),
            because: reason.because.map(|because| self.cause_of(because, doubts)),
            remedy: reason.remedy.as_deref().map(String::from),
        };
        *self.causes.entry(id).or_insert(self.traffic.causes.alloc(cause))
    }

    fn site(
        &mut self,
        contexts: &Contexts,
        [context, route]: [ContextId; 2],
        instruction: InstructionId,
        callee: FunctionId,
    ) -> SiteId {
        let program = self.program;
        *self.sites.entry((route, instruction, callee)).or_insert_with(|| {
            let calls = std::iter::successors(Some((context, instruction)), |&(context, _)| contexts.get(context).call);
            let frame = |(context, instruction): (ContextId, InstructionId)| Frame {
                function: contexts.get(context).function.map_or_else(Name::default, |it| program[it].name.clone()),
                position: Some(program.sources.position(program[instruction].span)),
                instruction: Some(instruction),
            };
            let mut path: Vec<Frame> = calls.map(frame).collect();
            path.reverse();
            let call = mpi::lookup(&program[callee].name);
            let position = call.and_then(|call| call.position(Role::SendBuffer).or(call.position(Role::ReceiveBuffer)));
            let buffer = position.and_then(|position| program[instruction].call()?.arguments.get(position));
            let operation = call.map_or_else(|| program[callee].name.clone(), |call| call.name.as_str().into());
            let buffer = buffer.and_then(|&it| buffer_name(program, it));
            let site = self.traffic.sites.alloc(Site { path, operation, buffer });
            if route != context {
                self.traffic.routes.insert(site, [contexts.calls(route), vec![instruction]].concat());
            }
            site
        })
    }
}

/// The array or pointer that an argument leads into.
fn buffer_name(program: &Program, mut expr: ExprId) -> Option<Name> {
    use crate::ir::PlaceKind;
    loop {
        expr = match program[program.unconverted(expr)].kind {
            ExprKind::Offset { pointer, .. } => pointer,
            ExprKind::Address(mut place) | ExprKind::Load(mut place) => {
                while let PlaceKind::Element { base, .. } = program[place].kind {
                    place = base;
                }
                match program[place].kind {
                    PlaceKind::Deref(pointer) => pointer,
                    _ => return program.c_text(place).map(Name::from),
                }
            }
            _ => return None,
        };
    }
}

impl Execution<'_> {
    pub fn cause(&mut self, why: DoubtId) -> CauseId {
        self.log.cause(why, &self.space.doubts)
    }

    /// The steps from `first` on happen any number of times.
    pub fn repeat_unknown(&mut self, first: usize, why: DoubtId) {
        let cause = self.cause(why);
        self.log.wrap(first, Times::Unknown(cause));
    }

    /// The call of `callee` by that instruction, which stands in the context's function.
    pub fn site_in(&mut self, context: ContextId, instruction: InstructionId, callee: FunctionId) -> SiteId {
        self.log.site(&self.contexts, [context; 2], instruction, callee)
    }

    /// Likewise in the frame's function.
    pub fn site_of(&mut self, frame: ActivationId, instruction: InstructionId, callee: FunctionId) -> SiteId {
        self.log.site(&self.contexts, [self.frames[frame].context, self.frames[frame].route], instruction, callee)
    }

    /// Turns numbers into what traffic holds. With a `gap`, an unknown one asks for another pass.
    pub fn known<T: Clone + PartialEq>(
        &mut self,
        value: &Value,
        gap: Option<Gap>,
        make: impl Fn(i64) -> T,
    ) -> PerRank<Known<T>> {
        let mut last: Option<(DoubtId, CauseId)> = None;
        let mut convert = |scalar: &Scalar| match (scalar.number(), last) {
            (Ok(number), _) => Ok(make(number)),
            _ if let Some(cause) = self.formula_cause(*scalar) => Err(cause),
            (Err(doubt), Some((earlier, cause))) if earlier == doubt => Err(cause),
            (Err(doubt), earlier) => {
                if earlier.is_none() || !self.space.doubts.shortcuts(doubt).is_empty() {
                    self.log.gaps.extend(gap.map(|gap| (gap, doubt)));
                }
                Err(last.insert((doubt, self.cause(doubt))).1)
            }
        };
        match value {
            Value::Same(scalar) => PerRank::Same(convert(scalar)),
            Value::Each(lanes) => PerRank::Each(lanes.iter().map(convert).collect()),
        }
    }

    pub fn record(&mut self, ranks: &Ranks, site: SiteId, action: Action) {
        let gap = match action {
            Action::Send(_) => Some(Gap::Messages),
            Action::Collective(_) | Action::OneSided { .. } => Some(Gap::Collectives),
            _ => None,
        };
        if let Some(gap) = gap {
            self.log.has_sent = true;
            self.log.sends += u64::from(gap == Gap::Messages);
            let whys = self.scopes.iter().filter_map(|scope| scope.why).chain(self.course.may_have_ended);
            self.log.gaps.extend(whys.map(|why| (gap, why)));
        }
        self.space.meter.spend(40);
        self.space.meter.spend_on_lanes(4 * ranks.len());
        self.log.traffic.steps.push(Step::Event(Event { ranks: ranks.clone(), site, action, times: None }));
        if let Some(why) = self.course.may_have_ended {
            let cause = self.cause(why);
            self.log.wrap(self.log.len() - 1, Times::Maybe(cause));
        }
    }

    /// The estimate of operations for sets of ranks that become one group. Ranks that went round the last call still
    /// hold what the others have recorded before it, so they record their excess now. Else it would count again each turn.
    pub fn level_computation(&mut self, sets: &[Ranks], operations: &[u64]) -> u64 {
        let (least, most) = operations.iter().fold((u64::MAX, 0), |(least, most), &it| (least.min(it), most.max(it)));
        if most - least < LEAST_COMPUTATION || self.is_speculating() {
            return most;
        }
        let mut last = self.log.traffic.steps.last();
        while let Some(Step::Repeat { body, .. }) = last {
            last = body.last();
        }
        let site = match last {
            Some(Step::Event(event)) if !matches!(event.action, Action::Compute { .. }) => event.site,
            _ => return most,
        };
        for (ranks, own) in sets.iter().zip(operations).filter(|(_, own)| **own - least >= LEAST_COMPUTATION) {
            self.record(ranks, site, Action::Compute { operations: own - least });
        }
        least
    }

    /// Records what the group has computed since it last communicated.
    pub fn record_computation(&mut self, group: &mut Group, site: SiteId) {
        let operations = std::mem::take(&mut group.operations);
        if operations >= LEAST_COMPUTATION {
            self.record(&group.ranks, site, Action::Compute { operations });
        }
    }
}
