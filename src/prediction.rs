//! The matrix for Rust programs.

use std::path::PathBuf;

use crate::build::vendor;
use crate::diagnostic::Diagnostic;
use crate::traffic::Expansion;
use crate::{evaluate, front, threads};

/// A run of an MPI program in C whose point-to-point traffic is to be predicted.
///
/// ```
/// let run = mpiweave::Prediction::new(27).file("fixtures/syn/main.c").arguments(["--steps", "5", "--bytes", "8"]);
/// let matrix = run.matrix()?;
/// let first = &matrix.pairs[0];
/// assert_eq!((first.source, first.destination), (0, Some(1)));
/// assert_eq!((first.messages, first.bytes), (Some(10), Some(80)));
/// # Ok::<(), mpiweave::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Prediction {
    ranks: u32,
    files: Vec<PathBuf>,
    flags: Vec<String>,
    arguments: Vec<String>,
}

/// What `mpiweave matrix --format csv` prints.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Matrix {
    /// Sorted by source, then destination, with an unknown destination last.
    pub pairs: Vec<Pair>,
    /// Findings about the program, such as a deadlock, for people to read.
    pub warnings: Vec<String>,
}

/// The totals from one rank of `MPI_COMM_WORLD` to another. `None` is unknown, and an unknown total may be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pair {
    pub source: u32,
    pub destination: Option<u32>,
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
}

/// Why there is no matrix. It prints as the file, the line and the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Diagnostic);

impl Prediction {
    pub fn new(ranks: u32) -> Prediction {
        Prediction { ranks, files: Vec::new(), flags: Vec::new(), arguments: Vec::new() }
    }

    /// Adds one of the program's C files.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Prediction {
        self.files.push(path.into());
        self
    }

    /// Adds compiler flags, for all the files.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Prediction {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Adds to the program's command line.
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Prediction {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Reads the files, for the compiler and the MPI of `$CC` or else `mpicc`, and evaluates the run.
    pub fn matrix(&self) -> Result<Matrix, Error> {
        threads::on_large_stack(|| self.evaluate()).map_err(Error)
    }

    fn evaluate(&self) -> Result<Matrix, Diagnostic> {
        let input = vendor::input(vendor::plain_units(self.files.clone(), &self.flags), None, None)?;
        let input = front::Input { library: Some(evaluate::LIBRARY), ..input };
        let loaded = front::load(&input)?;
        let (arguments, vendor) = (self.arguments.clone(), input.vendor);
        let options = evaluate::EvaluationOptions { arguments, vendor, ..evaluate::EvaluationOptions::new(self.ranks) };
        let traffic = evaluate::run(&loaded.program, &options)?;
        let totals = traffic.matrix(Expansion::None, |_| true);
        let named = totals.pairs.iter().map(|it| Pair {
            source: it.source.0,
            destination: Some(it.destination.0),
            messages: it.messages.ok(),
            bytes: it.bytes.ok(),
        });
        let unnamed =
            totals.anywhere.iter().map(|it| Pair { source: it.0.0, destination: None, messages: None, bytes: None });
        let mut pairs: Vec<Pair> = named.chain(unnamed).collect();
        pairs.sort_by_key(|pair| pair.source);
        Ok(Matrix {
            pairs,
            warnings: loaded.warnings.iter().chain(&traffic.findings).map(ToString::to_string).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unknown_is_none_and_an_error_names_its_file() {
        let matrix = Prediction::new(4).file("fixtures/matrix/master-worker/main.c").flags(["-O2"]).matrix().unwrap();
        let of_master: Vec<_> = matrix.pairs.iter().filter(|pair| pair.source == 0).collect();
        assert!(of_master.last().unwrap().destination.is_none() && of_master.iter().all(|pair| pair.bytes.is_none()));
        assert!(Prediction::new(4).file("absent.c").matrix().unwrap_err().to_string().contains("absent.c"));
    }
}
