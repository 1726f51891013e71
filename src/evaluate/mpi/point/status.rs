//! `MPI_Status`, as it lies in the program's memory. Both vendors keep the source, the tag and the error in a row.

use crate::evaluate::execution::Execution;
use crate::evaluate::values::{Shape, Value};
use crate::traffic::Ranks;

const INT_BYTES: u8 = 4;

/// What a receive tells.
pub struct MessageStatus {
    pub source: Value,
    pub tag: Value,
    pub bytes: Value,
}

impl MessageStatus {
    pub fn store(self, run: &mut Execution, ranks: &Ranks, status: &Value) {
        let (layout, space) = (run.vendor().status(), &mut run.space);
        let envelope = self.source.zip(&self.tag, |source, tag| space.doubts.insert(source, INT_BYTES, INT_BYTES, tag));
        for (offset, value) in [(layout.source, envelope), (layout.count, self.bytes)] {
            let place = space.shifted(status, offset as i64);
            space.store(ranks, &place, 8, value);
        }
    }

    pub fn load(run: &mut Execution, ranks: &Ranks, status: &Value) -> MessageStatus {
        let [source, tag] = [0, i64::from(INT_BYTES)].map(|offset| {
            let field = run.space.shifted(status, run.vendor().status().source as i64 + offset);
            run.space.load_shaped(ranks, &field, Shape::INT)
        });
        MessageStatus { source, tag, bytes: MessageStatus::load_bytes(run, ranks, status) }
    }

    pub fn load_bytes(run: &mut Execution, ranks: &Ranks, status: &Value) -> Value {
        let place = run.space.shifted(status, run.vendor().status().count as i64);
        run.space.load(ranks, &place, 8)
    }

    pub fn error_address(run: &mut Execution, status: &Value) -> Value {
        run.space.shifted(status, run.vendor().status().source as i64 + 2 * i64::from(INT_BYTES))
    }
}
