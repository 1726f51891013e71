//! Has the compiler check an edited text while the front end loads it, which may be done before the edits are settled.
//!
//! Invariant: a trial leaves no trace in the job's cache until its result is used.

use rayon::prelude::*;

use super::decision::Ruling;
use super::loading::load;
use super::{RewriteJob, Rule};
use crate::diagnostic::Result;
use crate::front::{self, CompileCommand, Input, Loaded};

/// A text that may become the next draft.
#[derive(Clone)]
pub struct EditedText {
    input: Input,
    /// The text before the edits.
    earlier: Input,
    /// Those that read an edited file.
    units: Vec<CompileCommand>,
    /// Whether further passes need its program.
    is_loaded: bool,
}

pub struct AcceptedText {
    text: EditedText,
    loaded: Option<Loaded>,
}

impl EditedText {
    pub fn new(input: Input, earlier: Input, units: Vec<CompileCommand>, is_loaded: bool) -> EditedText {
        EditedText { input: Input { cache: input.cache.fork(), ..input }, earlier, units, is_loaded }
    }

    /// The inner error tells why edits that compile may not be made.
    pub fn try_out(&self, job: &RewriteJob) -> Result<std::result::Result<AcceptedText, Ruling>> {
        let EditedText { input, earlier, units, is_loaded } = self;
        let (loaded, compiled) =
            rayon::join(|| is_loaded.then(|| load(job, input)).transpose(), || check_syntax(input, units));
        compiled?;
        let accepted = AcceptedText { text: self.clone(), loaded: loaded? };
        let warned: Vec<_> = units.par_iter().map(|unit| front::check_warnings(earlier, input, unit)).collect();
        Ok(warned.into_iter().collect::<Result<()>>().map(|()| accepted).map_err(|warning| {
            let reason = format!("the file's own warning flags would refuse the edit: {}", warning.message);
            Ruling::left(Rule::AddsWarning, reason)
        }))
    }
}

impl AcceptedText {
    pub fn is_of(&self, text: &EditedText) -> bool {
        self.text.input.overlay == text.input.overlay && self.text.units == text.units
    }

    /// Its program, if that was asked for. Later loads then start from it.
    pub fn adopt(self, job: &RewriteJob) -> Option<Loaded> {
        self.loaded.inspect(|_| job.input.cache.take_over(&self.text.input.cache))
    }
}

pub fn check_syntax(input: &Input, units: &[CompileCommand]) -> Result<()> {
    let results: Vec<Result<()>> = units.par_iter().map(|unit| front::check_syntax(input, unit)).collect();
    results.into_iter().collect()
}
