//! Models of the C library, as glibc behaves in the C locale.
//!
//! A function is modelled in one of three ways: as a [`Pure`] function of numbers, as a native [`Model`], or in C, in
//! [`LIBRARY`], if it calls back or has state that is worth keeping for all ranks together. What has none of these
//! gets its effects from [`crate::mpi::libc_effects`].

mod ctype;
mod host;
mod math;

pub use host::{Address, Datum, Halt, Host, Step};
pub use math::{Pure, may_signal_error, pure};

use crate::mpi::libc_name;

pub type Model = fn(&mut dyn Host) -> Step<()>;

/// Preprocessed C, whose definitions are linked in where the program has none of its own.
pub const LIBRARY: &str = include_str!("library.c");

pub fn model(name: &str) -> Option<Model> {
    Some(match libc_name(name) {
        "__ctype_b_loc" => ctype::class_table,
        "__ctype_tolower_loc" => ctype::lower_case_table,
        "__ctype_toupper_loc" => ctype::upper_case_table,
        _ => return None,
    })
}
