//! Stand-ins for interfaces that have not landed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::diagnostic::Result;
use crate::front::{self, Loaded};

pub trait Pending {
    fn files_of(&self, unit: u32) -> Vec<Arc<Path>>;
    fn other_mains(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

impl Pending for Loaded {
    fn files_of(&self, unit: u32) -> Vec<Arc<Path>> {
        let lines = self.program.sources.units[unit as usize].lines.iter().filter(|line| !line.system);
        lines.map(|line| line.file.clone()).collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }
}

pub fn check_syntax(_: &front::Input, _: &front::CompileCommand) -> Result<()> {
    Ok(())
}

pub mod reconfig {
    pub const HEADER_NAME: &str = "mpiweave.h";

    pub fn is_header(_: &[u8]) -> bool {
        false
    }

    pub fn strip(_: &std::path::Path, text: &[u8]) -> crate::diagnostic::Result<Vec<u8>> {
        Ok(text.to_vec())
    }
}
