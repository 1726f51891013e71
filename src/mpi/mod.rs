//! What MPI, the C library, BLAS and LAPACK mean, as tables: every call with the roles and effects of its arguments, the constants
//! of each vendor, datatypes, and the model `mpi.h` that is generated from them.
//!
//! Nothing here knows the IR. The tables are text files beside the code, and are parsed at first use.

mod call;
mod constants;
mod construct;
mod control;
mod datatype;
mod dims;
mod handles;
mod header;
mod installed;
mod kind;
mod libc;
mod numerics;
mod reductions;
#[cfg(test)]
mod tests;

pub use call::{MpiFunction, OVERTAKING_HINT, Parameter, ParameterAccess, ParameterLength, Role, is_unlisted, lookup};
pub use constants::{Constants, Vendor};
pub use construct::Operands;
pub use control::Control;
pub use datatype::{Datatype, Element, ElementKind, Run, is_defined_reduction};
pub use dims::dims_create;
pub use handles::{ReductionOp, handle, handle_name, handle_type, handles, predefined_datatype, predefined_op};
pub use header::header;
pub use installed::Installed;
pub use kind::{Answer, CollectiveOp, Completion, Constructor, Form, Kind, Quantity, RemoteAccess, SendMode, Trait};
pub use libc::{
    ByteReach, Computation, FileRole, LibcArgument, LibcEffects, LibcResult, Tie, is_library_call, libc_effects,
    libc_name, libc_tie, stores_count,
};
pub use numerics::{is_called_by_numerics, numeric_effects};
pub use reductions::{c_type, exact_reduction};

/// The lines of a table that are neither blank nor comments.
fn rows(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}
