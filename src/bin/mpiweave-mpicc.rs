//! `mpiweave cc mpicc` in one word, for builds that run `which $CC`. `MPIWEAVE_MPICC` names another compiler, and
//! options come from `MPIWEAVE_FLAGS` or `mpiweave.toml`.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

/// Set for everything below this program, which so notices being its own compiler.
const INSIDE: &str = "MPIWEAVE_INSIDE_MPICC";

fn main() -> ExitCode {
    if env::var_os(INSIDE).is_some() {
        eprintln!("error: the compiler that mpiweave-mpicc runs is mpiweave-mpicc; set MPIWEAVE_MPICC to the real one");
        return ExitCode::from(2);
    }
    let beside = env::current_exe().ok().map(|own| own.with_file_name("mpiweave")).filter(|path| path.is_file());
    let mpiweave = beside.unwrap_or_else(|| "mpiweave".into());
    let compiler = env::var_os("MPIWEAVE_MPICC").filter(|name| !name.is_empty()).unwrap_or_else(|| "mpicc".into());
    let error = Command::new(&mpiweave).arg("cc").arg(compiler).args(env::args_os().skip(1)).env(INSIDE, "1").exec();
    eprintln!("error: cannot run {}: {error}", mpiweave.display());
    ExitCode::from(2)
}
