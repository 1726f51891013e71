//! Models of the C library, as glibc behaves in the C locale.
//!
//! A function is modelled in one of three ways: as a [`Pure`] function of numbers, as a native [`Model`], or in C, in
//! [`LIBRARY`], if it calls back or has state that is worth keeping for all ranks together. What has none of these
//! gets its effects from [`crate::mpi::libc_effects`].

mod access;
mod ctype;
mod files;
mod host;
mod math;
mod numbers;
mod print;
mod scan;
mod strings;
mod system;
#[cfg(test)]
mod tests;

pub use ctype::is_character_function;
pub use host::{Address, Datum, Halt, Host, Sign, Step};
pub use math::{Pure, may_signal_error, pure, rounds_to_integer};

use crate::mpi::libc_name;

/// The state that is unknown once the program has asked for another locale than "C".
pub const LOCALE: &str = "locale";

pub type Model = fn(&mut dyn Host) -> Step<()>;

/// C without directives, whose definitions are linked in where the program has none of its own.
pub const LIBRARY: &str =
    concat!(include_str!("library/general.c"), include_str!("library/getopt.c"), include_str!("library/random.c"));

pub fn model(name: &str) -> Option<Model> {
    let families =
        [ctype::model, files::model, numbers::model, print::model, scan::model, strings::model, system::model];
    families.iter().find_map(|family| family(libc_name(name)))
}
