//! Runs the passes to a fixed point, in memory.
//!
//! The program is loaded again only after a round that changed it, while the compiler checks the same text. Until
//! then all passes share what `flow` finds.

use std::cell::{LazyCell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::acceptance::{AcceptedText, EditedText, check_syntax};
use super::claims::Claims;
use super::configurations::{self, Outsiders, Rejection};
use super::context::DriverServices;
use super::decision::{Decision, Ruling};
use super::draft::{Author, Draft, DraftFile};
use super::forecast::Forecast;
use super::gain::{Estimator, Gain};
use super::line_numbers::LineNumbers;
use super::loading::{check_patterns, drop_unused_headers, first_load, input_of, load, require_mpi};
use super::mpi_version::MpiVersions;
use super::pass::{PassRewriter, REWRITERS};
use super::round::Round;
use super::scene::waits_for_messages;
use super::select::Selection;
use super::{Context, Pass, PassOptions, PassOutcome, Rule, Transformation, diff, guided, mpi_names, sharing};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::flow::{Flow, KnownFacts};
use crate::front::{self, Loaded, Variations};
use crate::ir::Span;
use crate::mpi;
use crate::source::grammar;
use crate::threads;
use crate::trace::guide::MeasuredSites;

/// Each round takes every transformation that conflicts with no other, so programs need a handful.
const MOST_ROUNDS: usize = 100;

pub struct RewriteJob {
    pub input: front::Input,
    pub passes: Vec<Pass>,
    pub options: PassOptions,
    pub selection: Selection,
    /// Functions that are linked in from code that may do anything, each with the reason.
    pub unknown_functions: BTreeMap<String, String>,
    /// Whether to record what is left alone, which costs locating every blocking call.
    pub explains: bool,
    /// The edits are compiled once, with these flags, and are never written to the sources.
    pub is_for_one_build: bool,
}

/// One transformation, shown to whoever decides on it.
pub struct ReviewItem<'a> {
    pub decision: Decision,
    pub before: &'a Draft,
    pub after: Draft,
}

/// Says whether to take a transformation.
pub type Reviewer<'a> = &'a mut dyn FnMut(&ReviewItem) -> bool;

#[derive(Default)]
pub struct Rewritten {
    pub draft: Draft,
    /// Sorted by position, then pass.
    pub decisions: Vec<Decision>,
    /// For each author, whether it was proved on a program that earlier transformations had changed.
    pub builds_on_earlier: Vec<bool>,
    /// For each author, what it is expected to save. Empty unless the job explains.
    pub gains: Vec<Option<Gain>>,
    pub warnings: Vec<Diagnostic>,
}

impl Rewritten {
    /// What the transformation of a [`Ruling::Done`] is expected to save.
    pub fn gain(&self, author: Author) -> Option<Gain> {
        self.gains.get(author).copied().flatten()
    }
}

struct Driver<'a, 'r> {
    job: &'a RewriteJob,
    reviewer: Option<Reviewer<'r>>,
    result: Rewritten,
    /// The program of `result.draft`.
    loaded: Arc<Loaded>,
    facts: Rc<KnownFacts>,
    /// That of this program.
    forecast: RefCell<Option<Forecast>>,
    /// An edited text that was tried out ahead in this round.
    accepted: RefCell<Option<AcceptedText>>,
    /// Sites whose transformation was turned down for good, so that later rounds plan without them.
    settled: BTreeMap<(Pass, Position), Decision>,
    outsiders: Option<Outsiders>,
    /// Where a trace's calls are in the user's text.
    targets: Option<MeasuredSites<'a>>,
    /// Made from the program as it is before the first edit.
    estimator: OnceCell<Estimator>,
    /// What each of [`REWRITERS`] said in its latest round.
    latest: BTreeMap<usize, (Vec<Decision>, Vec<Diagnostic>)>,
}

pub fn run(job: &RewriteJob, reviewer: Option<Reviewer>) -> Result<Rewritten> {
    let chosen = (0..REWRITERS.len()).filter(|&it| job.passes.contains(&REWRITERS[it].pass));
    let (replanned, repeated): (Vec<usize>, Vec<usize>) = chosen.partition(|&it| REWRITERS[it].pass.is_replanned());
    let (draft, loaded) = first_load(job, !replanned.is_empty())?;
    require_mpi(&loaded)?;
    check_patterns(job, &draft, &loaded)?;
    let original = Round { loaded: &loaded, draft: &draft };
    let targets =
        job.options.guide.as_ref().map(|guide| guide.targets(&loaded.program, |span| original.position(span)));
    let mut warnings: Vec<Diagnostic> = loaded.warnings.iter().map(|warning| draft.restore(warning.clone())).collect();
    warnings.extend(targets.iter().flat_map(|targets| targets.warnings.clone()));
    let result = Rewritten { draft, warnings, ..Rewritten::default() };
    let is_shared = !job.is_for_one_build && job.passes.iter().any(|pass| !pass.is_advisory());
    let outsiders = is_shared.then(|| Outsiders::new(&loaded, job.selection.project.as_deref().unwrap_or_default()));
    let (loaded, (facts, forecast, accepted, settled, estimator, latest)) = (Arc::new(loaded), Default::default());
    let mut driver = Driver {
        job,
        reviewer,
        result,
        loaded,
        facts,
        forecast,
        accepted,
        targets,
        outsiders,
        settled,
        estimator,
        latest,
    };
    let unexplained = driver.blocking_calls();
    let (mut turn, mut idle, mut rounds) = (0, 0, 0);
    while idle < repeated.len() {
        if rounds == MOST_ROUNDS {
            let message = format!("stopped after {MOST_ROUNDS} rounds of changes; another `rewrite` may make more");
            driver.result.warnings.push(Diagnostic::warning(message));
            break;
        }
        driver.start_forecast();
        (turn, idle, rounds) = match driver.round(repeated[turn])? {
            true => (turn, 0, rounds + 1),
            false => ((turn + 1) % repeated.len(), idle + 1, rounds),
        };
    }
    for rewriter in replanned {
        driver.round(rewriter)?;
        drop_unused_headers(&mut driver.result.draft, &job.selection)?;
    }
    Ok(driver.finish(unexplained))
}

impl Driver<'_, '_> {
    fn current(&self) -> Round<'_> {
        Round { loaded: &self.loaded, draft: &self.result.draft }
    }

    fn flow<'l>(&self, loaded: &'l Loaded) -> Flow<'l> {
        let is_current = std::ptr::eq(loaded, &*self.loaded);
        Flow::knowing(&loaded.program, if is_current { self.facts.clone() } else { Rc::default() })
    }

    /// The job's, with the lines that the draft has.
    fn options(&self) -> PassOptions {
        let (mut options, draft) = (self.job.options.clone(), &self.result.draft);
        for assumption in &mut options.run.assumptions {
            let is_named = |file: &&DraftFile| file.names.iter().any(|name| name.ends_with(&assumption.file));
            if let Some(file) = draft.get(&assumption.file).or_else(|| draft.files().find(is_named)) {
                assumption.line = file.current_line(assumption.line);
            }
        }
        options
    }

    fn start_forecast(&self) {
        let mut forecast = self.forecast.borrow_mut();
        if forecast.is_none() && self.job.passes.iter().any(|pass| pass.is_replanned()) {
            *forecast = self.options().planned_run().and_then(|run| Forecast::start(&self.loaded, run));
        }
    }

    /// For each blocking call, the decision that stands if no pass speaks of it.
    fn blocking_calls(&self) -> Vec<Decision> {
        let (round, program) = (self.current(), &self.loaded.program);
        let blocks = |instruction: &&crate::ir::Instruction| {
            let callee = instruction.call().and_then(|call| program.direct_callee(call));
            callee.and_then(|callee| mpi::lookup(&program[callee].name)).is_some_and(waits_for_messages)
        };
        let calls = program.instructions.values().filter(|_| self.job.explains).filter(blocks);
        let untouched = || Ruling::left(Rule::NoPattern, "no pass that ran has a rewrite for it");
        calls
            .map(|call| {
                round.decision(
                    None,
                    call.span,
                    round.exclusion(&self.job.selection, call.span).unwrap_or_else(untouched),
                )
            })
            .collect()
    }

    /// What the pass proposes that holds in all configurations, and what it proposes that does not.
    fn propose(
        &self,
        rewriter: &PassRewriter,
        input: &front::Input,
        loaded: &Loaded,
    ) -> Result<(PassOutcome, Vec<Rejection>)> {
        let (pass, round, none) = (rewriter.pass, Round { loaded, draft: &self.result.draft }, FxHashSet::default());
        let replaced = self.outsiders.as_ref().map_or(&none, |it| &it.replaced);
        let variations = OnceCell::new();
        let read = || (!self.job.is_for_one_build).then(|| Variations::new(loaded, input, replaced));
        let lines = LazyCell::new(|| LineNumbers::new(round, self.flow(loaded), variations.get_or_init(read).as_ref()));
        let check_ahead = |likely: &[Transformation]| {
            let text = self.likely_text(pass, likely.iter().filter(|it| lines.objection(it).is_none()));
            self.accepted.replace(text.and_then(|text| text.try_out(self.job).ok()?.ok()));
        };
        let mut outcome = self.run_pass(rewriter, input, loaded, &check_ahead)?;
        let (proposed, mut rejected) = (std::mem::take(&mut outcome.transformations), Vec::new());
        if proposed.is_empty() {
            return Ok((outcome, rejected));
        }
        let is_due = std::ptr::eq(loaded, &*self.loaded) && self.accepted.borrow().is_none();
        let likely = (is_due && threads::has_spare_core()).then(|| self.likely_text(pass, proposed.iter())).flatten();
        let vet = || {
            let variations = variations.get_or_init(read).as_ref().inspect(|it| it.reveal_macros());
            let proved = match variations.zip(self.outsiders.as_ref()).filter(|_| !pass.is_advisory()) {
                Some((variations, outsiders)) => {
                    let run = |widened: &Loaded| self.run_pass(rewriter, input, widened, &|_| {});
                    configurations::prove(round, variations, outsiders, &run, proposed, &mut rejected)?
                }
                None => proposed,
            };
            let versions = MpiVersions::new(loaded, self.job.is_for_one_build);
            for mut transformation in proved {
                let too_new = versions.fit(&mut transformation).err();
                let named = || (!pass.is_advisory()).then(|| mpi_names::objection(round, &transformation)).flatten();
                match too_new.or_else(named).or_else(|| lines.objection(&transformation)) {
                    Some(verdict) => rejected.push((transformation, verdict)),
                    None => outcome.transformations.push(transformation),
                }
            }
            Ok((outcome, rejected))
        };
        let (Some(likely), job) = (likely, self.job) else { return vet() };
        let (accepted, vetted) = threads::beside(|| likely.try_out(job).ok()?.ok(), vet);
        self.accepted.replace(accepted);
        vetted
    }

    /// The text that this round makes of these transformations, if nothing but the selection stops any.
    fn likely_text<'t>(&self, pass: Pass, proposed: impl Iterator<Item = &'t Transformation>) -> Option<EditedText> {
        let (round, mut claims, mut taken) = (self.current(), Claims::new(&self.result.draft), Vec::new());
        for transformation in proposed.filter(|it| !it.sites.is_empty()) {
            let is_selected = |&site: &Span| round.exclusion(&self.job.selection, site).is_none();
            if transformation.sites.iter().all(is_selected) && claims.rival(transformation).is_none() {
                claims.add(transformation);
                taken.push(transformation);
            }
        }
        let draft = round.apply(&taken, self.result.builds_on_earlier.len()).ok().filter(|_| !taken.is_empty())?;
        Some(self.edited_text(pass, &draft, &[]))
    }

    fn edited_text(&self, pass: Pass, draft: &Draft, others: &[&Loaded]) -> EditedText {
        let changed = draft.changed_since(&self.result.draft).filter(|file| file.is_changed());
        let units = self.readers(&changed.map(|file| &*file.names[0]).collect::<Vec<_>>(), others);
        EditedText::new(input_of(self.job, draft), input_of(self.job, &self.result.draft), units, !pass.is_replanned())
    }

    fn run_pass(
        &self,
        &PassRewriter { pass, run }: &PassRewriter,
        input: &front::Input,
        loaded: &Loaded,
        check_ahead: &dyn Fn(&[Transformation]),
    ) -> Result<PassOutcome> {
        let round = Round { loaded, draft: &self.result.draft };
        let is_selected = |span: Span| {
            pass.is_replanned()
                || (round.exclusion(&self.job.selection, span).is_none()
                    && (self.settled.is_empty() || !self.settled.contains_key(&(pass, round.position(span)))))
        };
        let driver = DriverServices {
            explains: self.job.explains,
            is_selected: &is_selected,
            original_position: &|span| round.position(span),
            check_ahead,
            forecast: &self.forecast,
        };
        let (flow, options) = (self.flow(loaded), self.options());
        let outcome = run(&Context::new(loaded, flow, input, &options, self.outsiders.as_ref(), driver));
        let mut outcome = outcome.map_err(|error| round.draft.restore(error))?;
        outcome.findings = outcome.findings.into_iter().map(|finding| round.draft.restore(finding)).collect();
        Ok(outcome)
    }

    /// Runs one of [`REWRITERS`] once, and says whether it is worth running again.
    fn round(&mut self, index: usize) -> Result<bool> {
        let (rewriter, input) = (&REWRITERS[index], input_of(self.job, &self.result.draft));
        let pass = rewriter.pass;
        self.accepted.take();
        let (outcome, rejected) = self.propose(rewriter, &input, &self.loaded)?;
        self.current().require_current(&outcome.transformations)?;
        let settled_before = self.settled.len();
        rejected.iter().for_each(|(transformation, verdict)| self.settle(pass, transformation, verdict));
        let others = self.other_programs(rewriter, &input, &outcome)?;
        let earlier = self.result.draft.clone();
        let (mut taken, mut claims) = (Vec::new(), Claims::new(&earlier));
        let (mut in_place, mut said) = (FxHashSet::<*const Transformation>::default(), Vec::new());
        for transformation in outcome.transformations.iter().filter(|transformation| !transformation.sites.is_empty()) {
            if let Some(rival) = claims.rival(transformation) {
                if pass.is_replanned() && !sharing::has_same_edits(&earlier, rival, transformation) {
                    let verdict = Ruling::left(Rule::PlaceTaken, "another phase's block is inserted at the same place");
                    said.push(self.current().decision(Some(pass), transformation.sites[0], verdict));
                }
                continue;
            }
            if pass.is_replanned() && self.is_in_place(transformation) {
                in_place.insert(transformation);
            } else if let Some(verdict) = self.objection(pass, transformation, &outcome, &others) {
                self.settle(pass, transformation, &verdict);
                continue;
            }
            taken.push(transformation);
            claims.add(transformation);
        }
        let others: Vec<&Loaded> = others.iter().map(|(loaded, _)| loaded).collect();
        let built = self.build(pass, &mut taken, &others)?;
        let round = self.current();
        for refusal in outcome.refusals.iter().filter(|refusal| self.job.explains && !round.is_written(refusal.site)) {
            said.push(match round.exclusion(&self.job.selection, refusal.site) {
                Some(verdict) => round.decision(Some(pass), refusal.site, verdict),
                None => round.refusal(pass, refusal),
            });
        }
        let first = self.result.builds_on_earlier.len();
        let mut done = Vec::new();
        for (author, transformation) in (first..).zip(&taken) {
            let title = transformation.title.clone();
            let is_old = in_place.contains(&std::ptr::from_ref(*transformation));
            let verdict = if is_old { Ruling::InPlace { title } } else { Ruling::Done { title, author } };
            let sites = transformation.sites.iter().chain(transformation.served.iter().filter(|_| self.job.explains));
            done.extend(sites.map(|&site| round.decision(Some(pass), site, verdict.clone())));
        }
        let gain = |taken: &&Transformation| guided::gain(self.targets.as_ref()?, round, pass, taken);
        let gains: Vec<Diagnostic> = taken.iter().filter_map(gain).collect();
        let estimates: Vec<Option<Gain>> =
            taken.iter().filter(|_| self.job.explains).map(|it| self.estimate(it)).collect();
        self.result.warnings.extend(gains);
        self.result.gains.extend(estimates);
        self.result.decisions.extend(done);
        self.result.builds_on_earlier.extend(taken.iter().map(|_| first > 0 && !pass.is_advisory()));
        self.latest.insert(index, (said, outcome.findings.clone()));
        let Some((draft, loaded)) = built else { return Ok(self.settled.len() > settled_before) };
        self.result.draft = draft;
        if let Some(loaded) = loaded {
            let earlier = (std::mem::replace(&mut self.loaded, Arc::new(loaded)), std::mem::take(&mut self.facts));
            self.start_forecast();
            drop(earlier);
        }
        Ok(true)
    }

    fn estimate(&self, transformation: &Transformation) -> Option<Gain> {
        let (round, options, saving) = (self.current(), &self.job.options, transformation.saving?);
        let calls: Vec<Position> = transformation.sites.iter().map(|&site| round.position(site)).collect();
        Some(self.estimator.get_or_init(|| Estimator::of_planned_run(round, options)).gain(saving, &calls, options))
    }

    /// The other programs of the same build, each with what the pass proposes for it.
    fn other_programs(
        &self,
        rewriter: &PassRewriter,
        input: &front::Input,
        outcome: &PassOutcome,
    ) -> Result<Vec<(Loaded, PassOutcome)>> {
        if rewriter.pass.is_advisory() || outcome.transformations.is_empty() {
            return Ok(Vec::new());
        }
        let judge = |input: front::Input| {
            let note = "this is in another program or variant of the same build, and an edit must be right for all";
            let loaded = load(self.job, &input).map_err(|error| error.with_note(note))?;
            let edits = outcome.transformations.iter().flat_map(|transformation| &transformation.edits);
            let shares =
                edits.into_iter().any(|edit| !sharing::readers(&self.result.draft, &loaded, &edit.file).is_empty());
            let outcome = if shares { self.propose(rewriter, &input, &loaded)?.0 } else { PassOutcome::default() };
            Ok((loaded, outcome))
        };
        sharing::other_inputs(input, &self.loaded).into_iter().map(judge).collect()
    }

    /// Whether it only puts back lines that an earlier run had written there.
    fn is_in_place(&self, transformation: &Transformation) -> bool {
        let adds_nothing = |file: &DraftFile| {
            let mut original = diff::lines(file.original()).into_iter();
            diff::lines(file.text()).into_iter().all(|line| original.any(|old| old == line))
        };
        let (earlier, author) = (&self.result.draft, self.result.builds_on_earlier.len());
        earlier.changed().next().is_some()
            && (self.current().apply(&[transformation], author))
                .is_ok_and(|draft| draft.changed_since(earlier).all(adds_nothing))
    }

    fn objection(
        &mut self,
        pass: Pass,
        transformation: &Transformation,
        outcome: &PassOutcome,
        others: &[(Loaded, PassOutcome)],
    ) -> Option<Ruling> {
        let round = Round { loaded: &self.loaded, draft: &self.result.draft };
        let selection = &self.job.selection;
        let suits = |loaded: &Loaded, outcome: &PassOutcome| {
            sharing::suits_all(round.draft, loaded, &outcome.transformations, transformation)
        };
        let earlier =
            |&site: &Span| self.settled.get(&(pass, round.position(site))).map(|decision| decision.verdict.clone());
        let verdict = (transformation.sites.iter().find_map(|&site| round.exclusion(selection, site)))
            .or_else(|| transformation.sites.iter().find_map(earlier))
            .or_else(|| round.trespass(selection, transformation))
            .or_else(|| guided::objection(self.targets.as_ref()?, round, pass, transformation));
        if verdict.is_some() {
            return verdict;
        }
        if !suits(round.loaded, outcome) {
            return Some(Ruling::left(
                Rule::SharedText,
                "several files include this text, and the edit is not right for all",
            ));
        }
        if !others.iter().all(|(loaded, outcome)| suits(loaded, outcome)) {
            return Some(Ruling::left(
                Rule::SharedText,
                "the build has another use of this text, and the edit is not right for it",
            ));
        }
        let reviewer = self.reviewer.as_mut()?;
        let author = self.result.builds_on_earlier.len();
        let verdict = Ruling::Done { title: transformation.title.clone(), author };
        let decision = round.decision(Some(pass), transformation.sites[0], verdict);
        let after = round.apply(&[transformation], author).ok()?;
        let is_taken = reviewer(&ReviewItem { decision, before: round.draft, after });
        (!is_taken).then(|| Ruling::left(Rule::Declined, "it was skipped in review"))
    }

    fn settle(&mut self, pass: Pass, transformation: &Transformation, verdict: &Ruling) {
        for &site in &transformation.sites {
            let decision = self.current().decision(Some(pass), site, verdict.clone());
            self.settled.entry((pass, decision.position.clone())).or_insert(decision);
        }
    }

    /// Applies the transformations, without any that break the build. `None` if none is left.
    fn build(
        &mut self,
        pass: Pass,
        taken: &mut Vec<&Transformation>,
        others: &[&Loaded],
    ) -> Result<Option<(Draft, Option<Loaded>)>> {
        if taken.is_empty() {
            return Ok(None);
        }
        // The program is all but certain to change, and loading it needs the core.
        self.forecast.take();
        if let Ok(Ok(built)) = self.attempt(pass, taken, others) {
            return Ok(Some(built));
        }
        let edited = taken.iter().flat_map(|transformation| &transformation.edits).map(|edit| &*edit.file);
        self.compile(&input_of(self.job, &self.result.draft), &edited.collect::<Vec<_>>(), others)?;
        let mut built = None;
        for transformation in std::mem::take(taken) {
            taken.push(transformation);
            match self.attempt(pass, taken, others) {
                Ok(Ok(attempt)) => built = Some(attempt),
                Ok(Err(verdict)) => {
                    taken.pop();
                    self.settle(pass, transformation, &verdict);
                }
                Err(error) => {
                    taken.pop();
                    let reason = format!("the edit does not compile, which is a fault in mpiweave: {}", error.message);
                    let warning =
                        Diagnostic::warning(format!("dropped \"{}\"", transformation.title)).with_note(&reason);
                    self.result.warnings.push(warning.at(self.current().position(transformation.sites[0])));
                    self.settle(pass, transformation, &Ruling::left(Rule::DoesNotCompile, reason));
                }
            }
        }
        Ok(built)
    }

    /// The inner error tells why edits that compile here may not be made.
    fn attempt(
        &self,
        pass: Pass,
        taken: &[&Transformation],
        others: &[&Loaded],
    ) -> Result<std::result::Result<(Draft, Option<Loaded>), Ruling>> {
        let draft = self.current().apply(taken, self.result.builds_on_earlier.len())?;
        let breaks_arm = |file: &DraftFile| {
            let earlier = self.loaded.file(&file.names[0]).filter(|it| !it.arms.is_empty());
            earlier.is_some_and(|it| !grammar::is_well_formed(file.text()) && grammar::is_well_formed(&it.text))
        };
        // A block is a whole statement, with arguments of macros that no grammar knows.
        let is_for_all = !self.job.is_for_one_build && !pass.is_advisory();
        if is_for_all && draft.changed_since(&self.result.draft).any(breaks_arm) {
            return Ok(Err(Ruling::left(
                Rule::Configuration,
                "the edit might not compile with other arms of an `#if`",
            )));
        }
        let text = self.edited_text(pass, &draft, others);
        let accepted = match self.accepted.take().filter(|it| it.is_of(&text)) {
            Some(accepted) => Ok(accepted),
            None => text.try_out(self.job)?,
        };
        Ok(accepted.map(|accepted| (draft, accepted.adopt(self.job))))
    }

    fn compile(&self, input: &front::Input, files: &[&Path], others: &[&Loaded]) -> Result<()> {
        check_syntax(input, &self.readers(files, others))
    }

    /// How each unit of any of the programs is compiled that reads one of the files.
    fn readers(&self, files: &[&Path], others: &[&Loaded]) -> Vec<front::CompileCommand> {
        let mut units = indexmap::IndexSet::new();
        for loaded in others.iter().copied().chain([&*self.loaded]) {
            let readers = files.iter().flat_map(|file| sharing::readers(&self.result.draft, loaded, file));
            units.extend(readers.filter_map(|unit| loaded.command(Span { unit, ..Span::default() })));
        }
        units.into_iter().cloned().collect()
    }

    fn finish(self, unexplained: Vec<Decision>) -> Rewritten {
        threads::discard(self.loaded);
        // Facts cannot go to another thread, and the command is about to end.
        std::mem::forget(self.facts);
        let mut result = self.result;
        let mut left: Vec<Decision> = self.settled.into_values().collect();
        for (said, findings) in self.latest.into_values() {
            left.extend(said);
            result.warnings.extend(findings);
        }
        let only_advises = self.job.passes.iter().all(|pass| pass.is_advisory());
        let mut by_position = BTreeMap::<Position, Vec<Decision>>::new();
        for decision in result.decisions {
            by_position.entry(decision.position.clone()).or_default().push(decision);
        }
        // What was done to a call stands ahead of any reason for leaving it, and each pass speaks once.
        for decision in left.into_iter().chain(unexplained) {
            let speaks = |other: &Decision| {
                other.pass == decision.pass || decision.pass.is_none() || !matches!(other.verdict, Ruling::Left { .. })
            };
            let is_beside = |other: &Decision| {
                other.pass.is_some_and(Pass::is_advisory) != decision.pass.is_some_and(Pass::is_advisory)
            };
            let others = by_position.entry(decision.position.clone()).or_default();
            if !others.iter().any(|other| speaks(other) && (only_advises || !is_beside(other))) {
                others.push(decision);
            }
        }
        result.decisions = by_position.into_values().flatten().collect();
        result.decisions.sort_by(|one, other| (&one.position, one.pass).cmp(&(&other.position, other.pass)));
        result.decisions.dedup();
        result
    }
}
