//! Makes a pass's transformations hold in every build configuration, and for every other caller in the project.
//!
//! The pass runs again on the widened program, which can do whatever any configuration can. What it proposes there is
//! right for all. Failing that, switches of the edited unit are held as this build has them, as few as will do, and
//! the edit tests them in an `#if` with the original under `#else`. Failing that, the calls stay.

mod outsiders;
mod stretch;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use outsiders::Outsiders;

use super::decision::Ruling;
use super::round::Round;
use super::scene::header_clash;
use super::{Obstacle, PassOutcome, Refusal, Rule, Saving, Transformation};
use crate::diagnostic::Result;
use crate::flow::mpi_callee;
use crate::front::{ConfigurationSwitch, HeldSwitches, Loaded, Location, Variations, Widened};
use crate::ir::{Body, ExprKind, RegionKind, Span, UnaryOp};
use crate::mpi;
use crate::source::{Edit, guarded, words};
use stretch::{EditScope, Functions};

/// The search for fewer tests widens programs of at most so many instructions in all, in one round.
const EFFORT: usize = 1_500_000;
/// A longer condition makes a diff that nobody wants.
const MOST_TESTS: usize = 6;

type Judged<T> = std::result::Result<T, Ruling>;
pub type Rejection = (Transformation, Ruling);

/// What one run of the pass may rely on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Premises {
    held: HeldSwitches,
    /// Files outside the program may run the code, from a `main` of their own.
    is_library: bool,
}

/// What the pass makes of a widened program, with the spans of the original.
#[derive(Default)]
struct WidenedRun {
    transformations: Vec<Transformation>,
    refusals: Vec<Refusal>,
    released: Vec<Location>,
    retyped: Vec<Span>,
    /// Where the functions start that are not understood.
    opaque: Vec<Span>,
}

struct Proof {
    transformation: Transformation,
    stretch: EditScope,
    trial: Rc<WidenedRun>,
}

struct ConfigurationProver<'a> {
    round: Round<'a>,
    variations: &'a Variations<'a>,
    functions: Functions<'a>,
    run: &'a dyn Fn(&Loaded) -> Result<PassOutcome>,
    trials: FxHashMap<Premises, Rc<WidenedRun>>,
    /// The program with no switch held.
    widest: OnceCell<Option<Widened>>,
}

/// Those that are neither returned nor rejected wait for the next round.
pub fn prove(
    round: Round,
    variations: &Variations,
    outsiders: &Outsiders,
    run: &dyn Fn(&Loaded) -> Result<PassOutcome>,
    proposed: Vec<Transformation>,
    rejected: &mut Vec<Rejection>,
) -> Result<Vec<Transformation>> {
    let functions = Functions::new(round, variations, outsiders);
    if !variations.exist() && !functions.has_outside_callers() && !outsiders.include_any() {
        return Ok(proposed);
    }
    let (trials, widest) = Default::default();
    let mut prover = ConfigurationProver { round, variations, functions, run, trials, widest };
    let mut proofs: Vec<Proof> = Vec::new();
    for transformation in proposed.into_iter().filter(|it| !it.sites.is_empty()) {
        match prover.prove(&transformation)? {
            // The plans of one run are right together. Those of two runs are if they keep to a function each.
            Ok(proof) => {
                let is_apart = |other: &Proof| {
                    let [one, two] = [&proof, other].map(|it| &it.stretch.functions);
                    Rc::ptr_eq(&proof.trial, &other.trial) || one.len() == 1 && two.len() == 1 && one != two
                };
                let is_new = proofs.iter().all(|other| other.transformation.sites != proof.transformation.sites);
                proofs.extend((is_new && proofs.iter().all(is_apart)).then_some(proof));
            }
            Err(verdict) => rejected.push((transformation, verdict)),
        }
    }
    Ok(proofs.into_iter().map(|proof| proof.transformation).collect())
}

fn refusal(reason: impl Into<String>) -> Ruling {
    Ruling::left(Rule::Configuration, reason)
}

impl ConfigurationProver<'_> {
    fn trial(&mut self, premises: &Premises) -> Result<Rc<WidenedRun>> {
        if let Some(known) = self.trials.get(premises) {
            return Ok(known.clone());
        }
        let mut trial = WidenedRun::default();
        if let Some(Widened { loaded, released, retyped }) = self.variations.widen(&premises.held, premises.is_library)
        {
            let PassOutcome { mut transformations, mut refusals, .. } = (self.run)(&loaded)?;
            // A call that only other builds have cannot be edited, but one that a copy repeats can be named twice.
            for transformation in &mut transformations {
                transformation.sites.iter_mut().for_each(|site| *site = loaded.original(*site));
            }
            for refusal in &mut refusals {
                (refusal.site, refusal.obstacle.blocker) =
                    (loaded.original(refusal.site), refusal.obstacle.blocker.map(|it| loaded.original(it)));
            }
            let released = released.into_iter().filter_map(|span| self.round.loaded.locate_enclosing(span)).collect();
            let opaque = loaded.program.functions.values().filter(|it| matches!(it.body, Body::Opaque { .. }));
            let opaque = opaque.map(|it| loaded.original(it.span)).collect();
            trial = WidenedRun { transformations, refusals, released, retyped, opaque };
        }
        Ok(self.trials.entry(premises.clone()).or_insert(Rc::new(trial)).clone())
    }

    fn may_search(&self) -> bool {
        (self.trials.len() + 1) * (self.round.loaded.program.instructions.len() + 5000) < EFFORT
    }

    /// What the pass proposes for the same calls under the premises, if that needs no others.
    fn attempt(&mut self, wanted: &Transformation, premises: &Premises) -> Result<Judged<Proof>> {
        let trial = self.trial(premises)?;
        // Exchanges that travel together under an `#if` gain more than one wait that moves without it.
        let shares = |it: &&Transformation| match wanted.saving {
            Some(Saving::Waits { .. }) => wanted.sites.iter().all(|site| it.sites.contains(site)),
            _ => it.sites.iter().any(|site| wanted.sites.contains(site)),
        };
        let subject =
            if premises.is_library { "for other files that call this code" } else { "in another configuration" };
        let mut verdict = match trial.refusals.iter().find(|it| wanted.sites.contains(&it.site)) {
            Some(Refusal { obstacle: Obstacle { reason, blocker, .. }, .. }) => Ruling::Left {
                rule: Rule::Configuration,
                reason: format!("{subject}, {reason}"),
                blocker: blocker.map(|it| self.round.position(it)),
            },
            None => {
                let (site, spans) = (wanted.sites[0], self.functions.stretch(wanted).spans);
                let own =
                    trial.opaque.iter().find(|it| spans.iter().any(|own| (own.unit, own.first) == (it.unit, it.first)));
                let near = own.or_else(|| trial.opaque.iter().min_by_key(|it| it.unit != site.unit));
                let reason = format!("{subject}, code that is not understood may run the call");
                Ruling::Left { rule: Rule::Configuration, reason, blocker: near.map(|&it| self.round.position(it)) }
            }
        };
        for twin in trial.transformations.iter().filter(shares) {
            let stretch = self.functions.stretch(twin);
            let is_covered = stretch
                .needed
                .iter()
                .all(|(unit, own)| own.iter().all(|it| premises.held.get(unit).is_some_and(|held| held.contains(it))));
            if let Some(includer) = &stretch.includer {
                let reason = format!("{} includes this text, with macros and callers of its own", includer.display());
                verdict = Ruling::left(Rule::SharedText, reason);
            } else if stretch
                .spans
                .iter()
                .any(|own| trial.retyped.iter().any(|it| (it.unit, it.last) == (own.unit, own.last)))
            {
                verdict = refusal("in another configuration, the function has other types");
            } else if !is_covered || twin.edits.iter().any(|edit| trial.released.iter().any(|it| disturbs(edit, it))) {
                verdict = refusal("in another configuration, the edited text is compiled otherwise");
            } else if premises.is_library || !stretch.is_library {
                let title = if twin.edits == wanted.edits { &wanted.title } else { &twin.title };
                let transformation = Transformation { title: title.clone(), saving: wanted.saving, ..twin.clone() };
                match self.tested(transformation, &stretch, &premises.held) {
                    Ok(transformation) => return Ok(Ok(Proof { transformation, stretch, trial: trial.clone() })),
                    Err(reason) => verdict = reason,
                }
            }
        }
        Ok(Err(verdict))
    }

    /// The transformation under an `#if` of the held switches that its place does not imply.
    fn tested(
        &self,
        mut transformation: Transformation,
        stretch: &EditScope,
        held: &HeldSwitches,
    ) -> Judged<Transformation> {
        let all = held.iter().flat_map(|(&unit, own)| own.iter().map(move |&switch| (unit, switch)));
        let open: Vec<(u32, ConfigurationSwitch)> =
            all.filter(|(unit, it)| stretch.implied.get(unit).is_none_or(|own| !own.contains(it))).collect();
        if open.is_empty() {
            return Ok(transformation);
        }
        let untestable = || refusal("it is right only in this configuration, which no `#if` at the edits can test");
        let (file, start) = stretch.start.clone().ok_or_else(untestable)?;
        // A new `#include` stands under no `#if`, so the builds that the edit leaves alone must bear it too.
        for include in &transformation.shared_edits {
            let widest = self.widest.get_or_init(|| self.variations.widen(&HeldSwitches::default(), false));
            if let Some(reason) = header_clash(&widest.as_ref().ok_or_else(untestable)?.loaded, start.unit, include) {
                return Err(refusal(format!("in another configuration, {reason}")));
            }
        }
        let test = |&(unit, switch): &(u32, ConfigurationSwitch)| {
            Some((switch, self.variations.test(switch, start).filter(|_| unit == start.unit)?))
        };
        let tests: Vec<(ConfigurationSwitch, &str)> =
            open.iter().map(test).collect::<Option<_>>().ok_or_else(untestable)?;
        let unknown_at = |offset: usize| {
            let around = self.variations.around(start.unit, &file.path, offset);
            tests.iter().filter(|it| !around.contains(&it.0)).map(|it| it.1).collect()
        };
        transformation.edits = guarded(&file, &transformation.edits, unknown_at).ok_or_else(untestable)?;
        transformation.title += &format!(", where {}", Vec::from_iter(tests.iter().map(|it| it.1)).join(" && "));
        Ok(transformation)
    }

    /// Whether the call is a wait that runs only if a flag is off. It is there for the builds and runs that need it.
    fn is_fallback(&self, site: Span) -> bool {
        let program = &self.round.loaded.program;
        program.regions.values().any(|region| match region.kind {
            RegionKind::If { condition, then, otherwise: None }
                if program[then].span == (Span { last: site.last + 1, ..site }) =>
            {
                let waits =
                    |(_, call)| mpi_callee(program, call).is_some_and(|it| matches!(it.kind, mpi::Kind::Wait(_)));
                matches!(program[condition].kind, ExprKind::Unary(UnaryOp::Not, _)) && program.calls_in(then).any(waits)
            }
            _ => false,
        })
    }

    fn prove(&mut self, wanted: &Transformation) -> Result<Judged<Proof>> {
        let stretch = self.functions.stretch(wanted);
        let least = Premises { held: stretch.needed.clone(), is_library: stretch.is_library };
        let verdict = match self.attempt(wanted, &least)? {
            Ok(proof) => return Ok(Ok(proof)),
            Err(verdict) => verdict,
        };
        let (Some((_, start)), Some(&host)) = (stretch.start, stretch.spans.first()) else { return Ok(Err(verdict)) };
        if stretch.includer.is_some() || wanted.sites.iter().all(|&site| self.is_fallback(site)) {
            return Ok(Err(verdict));
        }
        let (mut all, near) = self.variations.switches(host);
        let is_free = |it: &ConfigurationSwitch| {
            self.variations.test(*it, start).is_some()
                && least.held.get(&start.unit).is_none_or(|held| !held.contains(it))
        };
        let near: Vec<ConfigurationSwitch> = all[..near].iter().copied().filter(is_free).collect();
        all.retain(is_free);
        let attempt = |this: &mut Self, switches: &[ConfigurationSwitch]| {
            let mut premises = least.clone();
            premises.held.entry(start.unit).or_default().extend(switches);
            if switches.is_empty() { Ok(Err(verdict.clone())) } else { this.attempt(wanted, &premises) }
        };
        let (mut best, mut switches) = match attempt(self, &near)? {
            Ok(proof) => (proof, near),
            Err(_) => match attempt(self, &all)? {
                Ok(proof) => (proof, all),
                Err(verdict) => return Ok(Err(verdict)),
            },
        };
        // Halves go first, and single switches last.
        let mut length = switches.len() / 2;
        while length > 0 {
            let mut end = switches.len();
            while end > 0 && self.may_search() {
                let fewer = [&switches[..end.saturating_sub(length)], &switches[end..]].concat();
                end = end.saturating_sub(length);
                if let Ok(proof) = attempt(self, &fewer)? {
                    (best, switches) = (proof, fewer);
                }
            }
            length /= 2;
        }
        Ok(match switches.len() {
            ..=MOST_TESTS => Ok(best),
            count => Err(refusal(format!(
                "it is proved only for this configuration, and an `#if` would test {count} settings"
            ))),
        })
    }
}

/// Whether an edit starts or ends in text that other builds compile otherwise, or drops it.
fn disturbs(edit: &Edit, released: &Location) -> bool {
    let bytes = released.invocation.as_ref().unwrap_or(&released.bytes);
    let is_inside = |offset: usize| bytes.start < offset && offset < bytes.end;
    let drops = || {
        let [old, new] = [&released.file.text[bytes.clone()], &edit.text].map(words::on_one_line);
        edit.bytes.start <= bytes.start && bytes.end <= edit.bytes.end && memchr::memmem::find(&new, &old).is_none()
    };
    edit.file == released.file.path && (is_inside(edit.bytes.start) || is_inside(edit.bytes.end) || drops())
}
