//! `mpiweave patterns`.

use super::Status;
use super::input::Input;
use crate::diagnostic::{Diagnostic, Result};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
}

pub fn run(_: Arguments) -> Result<Status> {
    Err(Diagnostic::error("`patterns` is not built yet"))
}
