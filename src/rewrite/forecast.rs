//! Evaluates the planned run beside the passes, in case they leave the program as it is.
//!
//! Invariant: it gives what evaluating afterwards would, so no result depends on whether it ran.

use std::sync::Arc;
use std::thread::JoinHandle;

use crate::diagnostic::Result;
use crate::evaluate::{self, Effort, EvaluationOptions};
use crate::front::Loaded;
use crate::traffic::Traffic;

/// An evaluation cannot be stopped, so only a small one is risked.
const MOST_RANKS: u32 = 512;

pub struct Forecast {
    loaded: Arc<Loaded>,
    thread: JoinHandle<Result<Traffic>>,
}

impl Forecast {
    pub fn start(loaded: &Arc<Loaded>, run: EvaluationOptions) -> Option<Forecast> {
        if run.ranks > MOST_RANKS || run.effort != Effort::Quick {
            return None;
        }
        let own = loaded.clone();
        let thread = crate::threads::on_spare_core(move || evaluate::run(&own.program, &run))?;
        Some(Forecast { loaded: loaded.clone(), thread })
    }

    pub fn is_of(&self, loaded: &Loaded) -> bool {
        std::ptr::eq(&*self.loaded, loaded)
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn finish(self) -> Result<Traffic> {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
