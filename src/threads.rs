//! Threads with stacks for analyses that recurse as deeply as the user's program nests.
//!
//! Pages that are never touched cost nothing, except under `ulimit -v`, which login nodes often set. There the stacks
//! are smaller and fewer.

use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

/// Holds the deepest program that the front end accepts, in a build without optimisation too.
const STACK_BYTES: usize = 512 << 20;
/// Under a cap on memory, each stack takes at most this share of it, and a pool has at most this many.
const CAPPED_SHARE: usize = 24;
const CAPPED_THREADS: usize = 2;

fn memory_cap() -> Option<usize> {
    crate::memory::cap().map(|cap| cap as usize)
}

fn stack_bytes() -> usize {
    memory_cap().map_or(STACK_BYTES, |cap| STACK_BYTES.min(cap / CAPPED_SHARE))
}

fn builder() -> Builder {
    Builder::new().name("mpiweave".into()).stack_size(stack_bytes())
}

/// How many threads may share one job.
pub fn count() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    memory_cap().map_or(cores, |cap| cores.min(CAPPED_THREADS.max(cap / STACK_BYTES / CAPPED_SHARE)))
}

pub fn start_pool() -> Result<(), rayon::ThreadPoolBuildError> {
    // With a count of 0, rayon goes by `RAYON_NUM_THREADS` or the cores.
    let threads = memory_cap().map_or(0, |_| count());
    rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(stack_bytes()).build_global()
}

/// Work on a thread of its own, or on the caller's if no thread can be had.
pub enum Task<'scope, T> {
    Started(ScopedJoinHandle<'scope, T>),
    Deferred(&'scope dyn Fn() -> T),
}

impl<'scope, T: Send> Task<'scope, T> {
    pub fn start(scope: &'scope Scope<'scope, '_>, work: &'scope (impl Fn() -> T + Sync)) -> Self {
        builder().spawn_scoped(scope, work).map_or(Task::Deferred(work), Task::Started)
    }

    pub fn finish(self) -> T {
        match self {
            Task::Started(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Task::Deferred(work) => work(),
        }
    }
}

/// Does `there` on another thread, while this one does `here`.
pub fn beside<T: Send, U>(there: impl Fn() -> T + Sync, here: impl FnOnce() -> U) -> (T, U) {
    std::thread::scope(|scope| {
        let (task, done_here) = (Task::start(scope, &there), here());
        (task.finish(), done_here)
    })
}

/// Whether there is a core, and memory, for work that may turn out to be of no use.
pub fn has_spare_core() -> bool {
    memory_cap().is_none() && count() > 1
}

/// Starts such work if so. Nothing has to wait for it.
pub fn on_spare_core<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<JoinHandle<T>> {
    has_spare_core().then(|| builder().spawn(work).ok())?
}

/// Frees a large value while the caller goes on, or ends.
pub fn discard(value: impl Send + 'static) {
    rayon::spawn(move || drop(value));
}

pub fn on_large_stack<T: Send>(work: impl Fn() -> T + Sync) -> T {
    beside(work, || ()).0
}
