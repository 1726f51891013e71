//! Evaluates the planned run beside the passes, in case they leave the program as it is.
//!
//! Invariant: it gives what evaluating afterwards would, so no result depends on whether it ran.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use crate::diagnostic::Result;
use crate::evaluate::{self, Effort, EvaluationOptions};
use crate::front::Loaded;
use crate::traffic::Traffic;

/// A larger evaluation takes too much memory and too long to stop for it to be risked.
const MOST_RANKS: u32 = 512;

/// Dropping it stops the evaluation.
pub struct Forecast {
    loaded: Arc<Loaded>,
    thread: JoinHandle<Result<Traffic>>,
    stop: StopOnDrop,
}

struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Forecast {
    pub fn start(loaded: &Arc<Loaded>, run: EvaluationOptions) -> Option<Forecast> {
        if run.ranks > MOST_RANKS || run.effort != Effort::Quick {
            return None;
        }
        let (own, run) = (loaded.clone(), EvaluationOptions { stop: Arc::default(), ..run });
        let stop = StopOnDrop(run.stop.clone());
        let thread = crate::threads::on_spare_core(move || evaluate::run(&own.program, &run))?;
        Some(Forecast { loaded: loaded.clone(), thread, stop })
    }

    pub fn is_of(&self, loaded: &Loaded) -> bool {
        std::ptr::eq(&*self.loaded, loaded)
    }

    pub fn finish(self) -> Result<Traffic> {
        let traffic = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        drop(self.stop);
        traffic
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stopped_evaluation_gives_no_traffic() {
        let loaded = crate::front::load_source("int main(void) { return 0; }").unwrap();
        let run = EvaluationOptions::new(2);
        assert!(evaluate::run(&loaded.program, &run).is_ok());
        drop(StopOnDrop(run.stop.clone()));
        assert!(evaluate::run(&loaded.program, &run).is_err());
    }
}
