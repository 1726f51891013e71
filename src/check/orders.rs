//! One rank count: tries the orders in which wildcards can match, within a bound, and compares what happens.

use std::collections::VecDeque;

use super::replay::{Verdict, replay};
use super::{cohorts, overflow};
use crate::diagnostic::{Diagnostic, Result, Severity};
use crate::evaluate::{Choice, Course, Effort, EvaluationOptions, FEWEST_IN_COHORTS, Observer};
use crate::history::{Fault, Omission, Place, Rule};
use crate::ir::Program;
use crate::traffic::Ranks;

/// Further orders are tried while there have been fewer than this, and while they cost less work than that.
const MOST_ORDERS: u64 = 100;
const MOST_WORK: u64 = 2_000_000;
/// What a run costs beside its operations, for itself and for each rank.
const WORK_OF_A_RUN: u64 = 5_000;
const WORK_OF_A_RANK: u64 = 20;

/// One run, with the choices that were made for it.
struct Trial {
    course: Course,
    verdict: Verdict,
    failure: Option<Diagnostic>,
    /// Each with a fault at its call, which says nothing yet.
    choices: Vec<(Choice, Fault)>,
    has_polls: bool,
    work: u64,
}

impl Trial {
    fn run(observer: &mut Observer, program: &Program, course: Course) -> Trial {
        let observation = observer.observe(&course);
        let mut trial = Trial {
            course,
            verdict: Verdict::default(),
            failure: observation.failure,
            choices: Vec::new(),
            has_polls: false,
            work: observation.work,
        };
        let Some(observed) = observation.observed else {
            let start = program.main.map(|main| Place::Source(program[main].span));
            trial.verdict.omissions.extend(start.map(|start| Omission::new(start, "the evaluation's budget ran out")));
            return trial;
        };
        let history = &observed.history;
        let blank = |it: &Choice| history.fault(Rule::MessageRace, it.call, Ranks::one(it.rank), String::new());
        trial.choices = observed.choices.iter().map(|choice| (choice.clone(), blank(choice))).collect();
        (trial.verdict, trial.has_polls) = (replay(history), observed.has_polls);
        trial.work += WORK_OF_A_RUN + WORK_OF_A_RANK * u64::from(history.size);
        // A program that gives up after an error of MPI's has not stopped by itself.
        trial.failure.take_if(|_| trial.verdict.faults.iter().any(|fault| fault.ends_run));
        trial
    }

    fn errors(&self) -> impl Iterator<Item = &Fault> {
        self.verdict.faults.iter().filter(|fault| fault.severity == Severity::Error)
    }

    fn ends_early(&self) -> bool {
        self.failure.is_some() || self.errors().any(|fault| fault.ends_run)
    }

    /// The courses that agree with this one up to a choice that it made freely, and differ there.
    fn alternatives(&self) -> impl Iterator<Item = Course> {
        self.choices.iter().enumerate().skip(self.course.picks.len()).flat_map(move |(index, (choice, _))| {
            let others = (0..choice.senders.len() + usize::from(choice.may_wait)).filter(|&pick| pick != choice.taken);
            others.map(move |pick| {
                let picks = self.choices[..index].iter().map(|it| it.0.taken).chain([pick]).collect();
                Course { picks, ..Course::default() }
            })
        })
    }

    /// What goes wrong here, and not in a run that ends well.
    fn race_against(&self, good: &Trial) -> Option<Fault> {
        let harm = self.errors().find(|fault| good.errors().all(|known| !known.is_like(fault)));
        let differs = |(ours, theirs): &(&(Choice, Fault), &(Choice, Fault))| ours.0.taken != theirs.0.taken;
        let ((choice, blank), (usual, _)) = self.choices.iter().zip(&good.choices).find(differs)?;
        let sender =
            |it: &Choice| it.senders.get(it.taken).map_or("a later sender".into(), |rank| format!("rank {rank}"));
        let outcome = if harm.is_some() { "the run goes wrong" } else { "the program aborts" };
        let message = format!(
            "{outcome} if rank {} gets the message of {} here, and not that of {}",
            choice.rank,
            sender(choice),
            sender(usual)
        );
        let fault = Fault { message, ..blank.clone() };
        match (harm, &self.failure) {
            (Some(harm), _) => {
                let fault = fault.with(&harm.place, format!("then: {}", harm.message));
                let fault = harm.related.iter().fold(fault, |fault, (place, label)| fault.with(place, label));
                Some(fault.with_note(format!("in that order the run breaks the rule `{}`", harm.rule.name())))
            }
            (_, Some(failure)) => {
                let guard = failure
                    .position
                    .iter()
                    .fold(fault, |fault, it| fault.with(&Place::Recorded(it.clone()), "it then stops at this guard"));
                Some(failure.notes.iter().fold(guard, |fault, note| fault.with_note(note)))
            }
            _ => None,
        }
    }
}

/// All that is wrong at one rank count.
pub fn explore(program: &Program, options: &EvaluationOptions) -> Result<Verdict> {
    let mut observer = Observer::new(program, options)?;
    let in_cohorts = (options.ranks >= FEWEST_IN_COHORTS).then(|| observer.observe_cohorts()).flatten();
    let settled = in_cohorts.and_then(|(history, cohorts)| cohorts::verdict(history, &cohorts));
    if let Some(verdict) = settled.filter(|it| it.straggler.is_none() || !it.omissions.is_empty()) {
        return Ok(verdict);
    }
    let factor = if options.effort == Effort::Thorough { 100 } else { 1 };
    let mut trials = vec![Trial::run(&mut observer, program, Course::default())];
    let (cost, most_orders) = (trials[0].work, (factor * MOST_ORDERS) as usize);
    let mut work_left = factor * MOST_WORK;
    let mut affords = || work_left.checked_sub(cost).map(|left| work_left = left).is_some();
    let reluctant = (trials[0].has_polls && affords())
        .then(|| Trial::run(&mut observer, program, Course { is_reluctant: true, ..Course::default() }));
    let mut queue: VecDeque<Course> = trials[0].alternatives().take(most_orders).collect();
    // The opposite order is the likeliest to show a difference.
    if queue.len() > 1 {
        queue.push_front(Course { takes_last: true, ..Course::default() });
    }
    while !queue.is_empty() && trials.len() < most_orders && race_among(&trials).is_none() && affords() {
        let trial = Trial::run(&mut observer, program, queue.pop_front().unwrap_or_default());
        let room = if trial.course.takes_last { 0 } else { most_orders.saturating_sub(queue.len()) };
        queue.extend(trial.alternatives().take(room));
        trials.push(trial);
    }
    let (race, tried) = (race_among(&trials), trials.len());
    let mut best = trials.swap_remove(best_of(&trials));
    overflow::trace(program, &mut observer, &best.course, &mut best.verdict.faults);
    let open = best.choices.iter().find(|it| it.0.senders.len() > 1 || it.0.may_wait);
    if let Some((_, blank)) = open.filter(|_| !queue.is_empty() && race.is_none()) {
        let reason = format!("the messages of this call can arrive in more orders than the {tried} that were tried");
        let notes = Vec::from_iter((factor == 1).then(|| "`--effort thorough` tries more".into()));
        best.verdict.omissions.push(Omission { notes, ..Omission::new(blank.place.clone(), reason) });
    }
    if let Some(Diagnostic { position: Some(position), notes, .. }) = best.failure {
        let omission =
            Omission::new(Place::Recorded(position), "with these arguments, the program stops early at this guard");
        best.verdict.omissions.push(Omission { notes, ..omission });
    }
    let mut verdict = best.verdict;
    let others = trials.iter().filter(|_| race.is_none()).chain(&reluctant).filter(|it| !it.verdict.is_impossible);
    for omission in others.flat_map(|it| &it.verdict.omissions) {
        if verdict.omissions.iter().all(|known| !known.is_loss && known.place != omission.place) {
            let reason = format!("with other timing, {}", omission.reason);
            verdict.omissions.push(Omission { reason, ..omission.clone() });
        }
    }
    // Whatever has stopped a rank, its run is not clean.
    if let Some((rank, main)) = verdict.straggler.zip(program.main)
        && verdict.omissions.is_empty()
        && verdict.faults.iter().all(|fault| !fault.ends_run)
    {
        let reason = format!("rank {rank} is not followed to its end");
        verdict.omissions.push(Omission::new(Place::Source(program[main].span), reason));
    }
    let late = reluctant.into_iter().filter(|it| !it.verdict.is_impossible).flat_map(|it| it.verdict.faults);
    for fault in late.filter(|late| verdict.faults.iter().all(|known| !known.is_like(late))).collect::<Vec<_>>() {
        verdict
            .faults
            .push(fault.with_note("this happens if a test fails at first, or requests complete in another order"));
    }
    verdict.faults.extend(race);
    Ok(verdict)
}

/// The index of the trial that comes furthest.
fn best_of(trials: &[Trial]) -> usize {
    let badness = |it: &Trial| (it.verdict.is_impossible, it.ends_early(), it.errors().count());
    (0..trials.len()).min_by_key(|&index| badness(&trials[index])).unwrap_or(0)
}

fn race_among(trials: &[Trial]) -> Option<Fault> {
    let good = Some(&trials[best_of(trials)]).filter(|good| !good.ends_early())?;
    trials.iter().filter(|trial| !trial.verdict.is_impossible).find_map(|trial| trial.race_against(good))
}
