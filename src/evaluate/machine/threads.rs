//! POSIX threads that make no MPI call. They are never run here: what they may write becomes unknown.
//!
//! A program without data races sees another thread's writes only after it has synchronised with it. So it is enough
//! to apply each thread's footprint when it starts, and at every later call of `pthread.h` or `semaphore.h`.

use super::Machine;
use crate::evaluate::execution::{Execution, Group, Invocation};
use crate::evaluate::memory::{Column, Overwrite};
use crate::evaluate::values::{DoubtId, Scalar, Value};
use crate::ir::FunctionId;

/// What each rank's threads run, and all that they may have reached. Each is zero, or points to those.
#[derive(Clone, Copy)]
pub struct StartedThreads {
    functions: Column,
    reached: Column,
}

impl StartedThreads {
    pub fn new(run: &mut Execution) -> StartedThreads {
        let [functions, reached] = std::array::from_fn(|_| Column::new(&mut run.space, 1, 8));
        StartedThreads { functions, reached }
    }
}

impl Machine<'_> {
    pub fn start_thread(&mut self, it: &Invocation) {
        let starts = it.argument(2);
        let functions: Vec<FunctionId> =
            starts.stored().iter().flat_map(|&it| self.run.space.functions_at(it)).collect();
        let is_known = starts.stored().iter().all(|start| start.is_address()) && !functions.is_empty();
        let footprint = self.joint_footprint(functions);
        if !is_known || footprint.is_entangled || footprint.calls_through_pointers || footprint.is_opaque {
            return self.stop_at(it, "starts a thread that does more than compute, which is not followed");
        }
        let why = self.run.doubt_in(it, "starts a thread, which may write it");
        self.add_targets(&it.group, self.threads.functions, &starts, why);
        self.add_targets(&it.group, self.threads.reached, &it.argument(3), why);
        self.run.space.blur(it.ranks(), &it.argument(0), &Value::int(8), why, Overwrite::Perhaps);
        self.run.set_unknown_result(it, why);
        self.meet_threads(&it.group);
    }

    /// What a thread returns may point to anything that it has reached.
    pub fn join_thread(&mut self, it: &Invocation) {
        self.meet_threads(&it.group);
        self.call_foreign(it);
        if let Some(reached) = self.threads.reached.get(&mut self.run.space, it.ranks(), 0).doubt() {
            let returned = self.writable_part(reached);
            self.run.space.blur(it.ranks(), &it.argument(1), &Value::int(8), returned, Overwrite::Perhaps);
        }
    }

    fn add_targets(&mut self, group: &Group, column: Column, pointers: &Value, why: DoubtId) {
        let earlier = column.get(&mut self.run.space, &group.ranks, 0);
        let all = earlier.stored().iter().chain(pointers.stored());
        let joined = all.fold(why, |doubt, &pointer| self.run.space.doubts.blur(pointer, doubt));
        column.set(&mut self.run.space, &group.ranks, 0, Value::unknown(joined));
    }

    /// The ranks may now see all that their threads have done.
    pub fn meet_threads(&mut self, group: &Group) {
        let started = self.threads.functions.get(&mut self.run.space, &group.ranks, 0);
        let Some(why) = started.doubt().map(|why| self.run.space.doubts.bare(why)) else { return };
        let mut functions: Vec<_> = started.stored().iter().flat_map(|&it| self.run.space.functions_at(it)).collect();
        functions.sort_unstable();
        functions.dedup();
        // One thread may hand another a pointer.
        let footprint = self.joint_footprint(functions.clone());
        let given = self.threads.reached.get(&mut self.run.space, &group.ranks, 0);
        let named = footprint.named.iter().map(|object| Scalar::address(object.address()));
        let reached = self.run.space.reachable(given.stored().iter().copied().chain(named), why);
        for function in functions {
            self.apply_footprint(group, function, &[Value::unknown(reached)], why);
        }
        self.add_targets(group, self.threads.reached, &Value::unknown(reached), why);
        // A thread may leave a pointer with a library.
        let writable = self.writable_part(reached);
        self.run.space.escape(writable);
    }
}
