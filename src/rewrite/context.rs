//! What a pass is given.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Transformation;
use super::configurations::Outsiders;
use super::forecast::Forecast;
use crate::diagnostic::{Position, Result};
use crate::evaluate;
use crate::flow::Flow;
use crate::front::{self, Loaded};
use crate::ir::{FunctionId, Program, Span};
use crate::network::Network;
use crate::phase::Strategy;
use crate::trace::guide::Guide;
use crate::traffic::{Expansion, Guess, Guessed, Traffic};

/// What the user asked of the passes.
#[derive(Clone)]
pub struct PassOptions {
    /// The rank count of the planned run, if one was given.
    pub ranks: Option<u32>,
    /// The planned run. Its rank count means nothing unless `ranks` is set.
    pub run: evaluate::EvaluationOptions,
    /// The effort of a second evaluation, if the first leaves a peer unknown for want of it.
    pub further_effort: Option<evaluate::Effort>,
    pub expansion: Expansion,
    pub network: Network,
    pub strategy: Strategy,
    /// A real run, which chooses among transformations and supplies the traffic that the source cannot tell.
    pub guide: Option<Arc<Guide>>,
}

impl PassOptions {
    pub fn planned_run(&self) -> Option<evaluate::EvaluationOptions> {
        Some(evaluate::EvaluationOptions { ranks: self.ranks?, ..self.run.clone() })
    }
}

/// What the driver tells a pass, and does for it.
pub struct DriverServices<'a> {
    /// Whether anyone reads the refusals.
    pub explains: bool,
    pub is_selected: &'a dyn Fn(Span) -> bool,
    /// Where a span stood before any edit.
    pub original_position: &'a dyn Fn(Span) -> Position,
    /// Does now the checks that these transformations need, should the pass return them. It decides nothing.
    pub check_ahead: &'a dyn Fn(&[Transformation]),
    pub forecast: &'a RefCell<Option<Forecast>>,
}

/// The program as the earlier passes and rounds left it. It includes the model of the C library, as system code.
pub struct Context<'a> {
    pub loaded: &'a Loaded,
    pub program: &'a Program,
    pub flow: Flow<'a>,
    /// What `loaded` was loaded from, with the edits so far as its overlay.
    pub input: &'a front::Input,
    pub options: &'a PassOptions,
    /// `None` if the edits are for one build alone.
    pub outsiders: Option<&'a Outsiders>,
    pub driver: DriverServices<'a>,
    given_names: RefCell<FxHashSet<(Option<FunctionId>, String)>>,
}

impl<'a> Context<'a> {
    pub fn new(
        loaded: &'a Loaded,
        flow: Flow<'a>,
        input: &'a front::Input,
        options: &'a PassOptions,
        outsiders: Option<&'a Outsiders>,
        driver: DriverServices<'a>,
    ) -> Context<'a> {
        let (program, given_names) = (&loaded.program, RefCell::default());
        Context { loaded, program, flow, input, options, outsiders, driver, given_names }
    }

    /// Whether the user lets this call be changed. The frame drops and explains any transformation with a site that
    /// is not, so a pass need ask only to keep the other calls of a group.
    pub fn is_selected(&self, site: Span) -> bool {
        (self.driver.is_selected)(site)
    }

    /// The planned run, if there is one, and its traffic: as evaluated, or as traced where that leaves something unknown.
    /// This thread is free for `meanwhile` during each evaluation, and tells it whether some peer is unknown so far.
    pub fn planned_traffic(&self, meanwhile: impl Fn(bool)) -> Result<Option<(evaluate::EvaluationOptions, Traffic)>> {
        let (program, Some(mut run)) = (self.program, self.options.planned_run()) else { return Ok(None) };
        let forecast = self.driver.forecast.borrow_mut().take_if(|it| it.is_of(self.loaded));
        let mut predicted = match forecast {
            Some(forecast) => {
                meanwhile(false);
                forecast.finish()?
            }
            None => crate::threads::beside(|| evaluate::run(program, &run), || meanwhile(false)).0?,
        };
        let traced = |predicted: &Traffic| {
            let mut sites = predicted.sites.clone();
            for frame in sites.values_mut().flat_map(|site| &mut site.path) {
                frame.position = frame.instruction.map(|call| (self.driver.original_position)(self.program[call].span));
            }
            sites
        };
        let (guide, expansion) = (self.options.guide.as_ref(), self.options.expansion);
        let wants_effort = |guess: &Guess| {
            let mut remedies = predicted.chain(guess.cause).filter_map(|cause| cause.remedy.as_deref());
            guess.what == Guessed::Peer && remedies.any(|remedy| remedy.starts_with("--effort"))
        };
        if let Some(effort) = self.options.further_effort
            && predicted.guesses(expansion).iter().any(wants_effort)
            && guide.is_none_or(|guide| !guide.sends_beyond(&traced(&predicted), expansion).is_empty())
        {
            run.effort = effort;
            predicted = crate::threads::beside(|| evaluate::run(program, &run), || meanwhile(true)).0?;
        }
        let Some(guide) = guide else { return Ok(Some((run, predicted))) };
        let traced = traced(&predicted);
        Ok(Some((run, guide.supply(predicted, &traced, expansion))))
    }

    /// `stem`, or `stem_2` and so on: a name for a new local near `span` that nothing else has or is given.
    pub fn fresh_name(&self, stem: &str, span: Span) -> String {
        self.fresh(stem, span, enclosing_function(self.program, span))
    }

    /// The same for a name outside functions.
    pub fn fresh_global_name(&self, stem: &str, span: Span) -> String {
        self.fresh(stem, span, None)
    }

    fn fresh(&self, stem: &str, span: Span, scope: Option<FunctionId>) -> String {
        let mut given = self.given_names.borrow_mut();
        let clashes = |name: &str| {
            given.iter().any(|(other, taken)| taken == name && (*other == scope || other.is_none() || scope.is_none()))
        };
        let (mut name, mut number) = (stem.to_string(), 1);
        while clashes(&name) || !self.loaded.is_fresh(&name, span) {
            number += 1;
            name = format!("{stem}_{number}");
        }
        given.insert((scope, name.clone()));
        name
    }
}

pub fn enclosing_function(program: &Program, span: Span) -> Option<FunctionId> {
    let holds = |body: Span| body.unit == span.unit && body.first <= span.first && span.first <= body.last;
    program.definitions().find(|(_, definition)| holds(program[definition.root].span)).map(|(function, _)| function)
}
