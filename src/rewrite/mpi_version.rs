//! Keeps calls that older MPI libraries lack out of the builds that use one.

use std::cell::OnceCell;

use super::decision::Ruling;
use super::{Rule, Transformation};
use crate::front::Loaded;
use crate::source::{MacroDefinition, MacroUses, guarded};

const VERSION: &str = "MPI_VERSION";

pub struct MpiVersions<'a> {
    loaded: &'a Loaded,
    is_for_one_build: bool,
    is_tested: OnceCell<bool>,
}

impl<'a> MpiVersions<'a> {
    pub fn new(loaded: &'a Loaded, is_for_one_build: bool) -> MpiVersions<'a> {
        MpiVersions { loaded, is_for_one_build, is_tested: OnceCell::new() }
    }

    /// A program that tests the version anywhere is built with older ones too, so there the edits test it as well.
    pub fn fit(&self, transformation: &mut Transformation) -> Result<(), Ruling> {
        let (Some(needed), Some(first)) = (transformation.mpi_version, transformation.edits.first()) else {
            return Ok(());
        };
        let refusal = |why: &str| Ruling::left(Rule::MpiVersion, format!("the new code needs MPI {needed}, {why}"));
        let lines = transformation.sites.iter().flat_map(|site| self.loaded.macro_lines(site.unit));
        let versions =
            lines.filter(|line| line.name == VERSION).map(|it| MacroDefinition::parse(it.definition?).integer());
        if versions.min().flatten() < Some(needed.into()) {
            return Err(refusal("and the build's `mpi.h` does not say that it has that"));
        }
        let is_tested = || MacroUses::of(&Vec::from_iter(self.loaded.files()), |_| false).tested.contains_key(VERSION);
        if !self.is_for_one_build && *self.is_tested.get_or_init(is_tested) {
            let (test, edits) = (format!("{VERSION} >= {needed}"), &transformation.edits);
            let file = self.loaded.file(&first.file).filter(|_| edits.iter().all(|it| it.file == first.file));
            let edits = file.and_then(|file| guarded(&file, edits, |_| vec![&*test]));
            transformation.edits = edits.ok_or_else(|| refusal("which no `#if` at the edits can test"))?;
            transformation.title += &format!(", where {test}");
        }
        Ok(())
    }
}
