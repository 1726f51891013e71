//! The one hint that changes what a correct program receives: that messages may overtake each other.

use super::channels::{Channel, MessageEnd};
use crate::evaluate::execution::Invocation;
use crate::evaluate::mpi::Mpi;
use crate::evaluate::mpi::signature::Signature;
use crate::evaluate::values::Value;
use crate::mpi::{self, OVERTAKING_HINT};

impl Mpi<'_, '_> {
    /// Info objects are not told apart, so the key counts for all of them.
    pub fn note_hint(&mut self, it: &Invocation, key: &Value) {
        let mut may_match = vec![true; it.ranks().len()];
        for (&letter, offset) in OVERTAKING_HINT.iter().zip(0..) {
            let address = self.run.space.shifted(key, offset);
            let bytes = self.run.space.load(it.ranks(), &address, 1);
            for (lane, may_match) in may_match.iter_mut().enumerate() {
                *may_match &= bytes.at(lane).number().ok().is_none_or(|byte| byte as u8 == letter);
            }
            if !may_match.contains(&true) {
                return;
            }
        }
        self.registry.may_hint_overtaking = true;
    }

    pub fn apply_hints(&mut self, it: &Invocation, signature: &Signature) {
        let Some(hints) = signature.call.communicator_hints().filter(|_| self.registry.may_hint_overtaking) else {
            return;
        };
        if mpi::handle("MPI_INFO_NULL").map(Value::int) != Some(it.argument(hints)) {
            let why = self.run.doubt_in(it, "may let messages overtake each other");
            self.taint(MessageEnd::Sender, it.ranks(), Channel::ANY, why);
            self.taint(MessageEnd::Receiver, it.ranks(), Channel::ANY, why);
        }
    }
}
