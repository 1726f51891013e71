//! Who sends how much to whom, as expressions in the rank, the size and the program's own variables.
//!
//! `machine` executes the program on terms, which `arithmetic` and `logic` simplify and `recurrence` solves. What is
//! left is an `outline` of sends and loops. From `main`, that becomes [`connections`] for a reader; from any statement,
//! a [`Preview`] that can be written there as C.
//!
//! [`PointValues`] builds the same terms backwards, from the definitions that reach one point, for a pass to compare.
//!
//! Invariant: a closed form is true of every run that completes. Where there is none, a term names the program's lvalue.

mod arithmetic;
mod calls;
mod connection;
mod definitions;
mod endings;
mod expansion;
mod leaps;
mod library;
mod logic;
mod loops;
mod machine;
mod memory;
mod outline;
mod overlaps;
mod place;
mod point_values;
mod preview;
mod recurrence;
mod scope;
mod term;
#[cfg(test)]
pub mod tests;
mod text;
mod threads;
mod values;

pub use connection::{Class, Connection, NameDefinition};
pub use machine::PathTest;
pub use outline::{Carried, Item, Send, SendLoop, each_send, terms_of};
pub use point_values::PointValues;
pub use preview::{Preview, PreviewObstacle};
pub use scope::NameScope;
pub use term::{Query, Sort, Term, TermNode, Terms};
pub use text::Writer;

use crate::flow::Flow;
use crate::ir::FunctionId;
use machine::SymbolicMachine;

/// A loop of up to this many constant turns is shown as a list, and counted as so many peers.
const MOST_SHOWN: usize = 8;
const MOST_COUNTED: usize = 32;

/// Each send's connections, for each call path, in program order.
pub fn connections(flow: &Flow) -> Vec<Connection> {
    describe(flow, MOST_SHOWN)
}

/// The same, with as many families as possible written out, so that their peers can be counted.
pub fn connections_to_count(flow: &Flow) -> Vec<Connection> {
    describe(flow, MOST_COUNTED)
}

fn describe(flow: &Flow, listed: usize) -> Vec<Connection> {
    let Some(main) = flow.program.main else { return Vec::new() };
    let (mut terms, items) = outline_from(flow, main, listed);
    let mut describer = connection::Describer::new(&mut terms);
    describer.describe(items);
    describer.connections
}

fn outline_from<'a>(flow: &'a Flow<'a>, main: FunctionId, listed: usize) -> (Terms<'a>, Vec<Item>) {
    let mut machine = SymbolicMachine::new(flow, main, None);
    machine.run_program(main);
    let mut items = std::mem::take(&mut machine.items);
    machine.settle_persistent(&mut items);
    let items = endings::leave_out_ended(&mut machine.terms, items);
    let items = outline::gather(&mut machine.terms, items, None, listed);
    (machine.terms, items)
}
