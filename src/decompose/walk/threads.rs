//! Statements under the directives of OpenMP or OpenACC. A plain parallel loop makes the accesses of the sequential
//! one. Any other construct may make each of its accesses any number of times.

use super::symbols::UnknownCause;
use super::{AffineValue, AffineWalker};
use crate::decompose::references::library_callee;
use crate::ir::{Construct, PragmaWords, RegionId, Storage, VariableId, WorkSharing};

impl AffineWalker<'_> {
    pub(super) fn directed(&mut self, id: RegionId) {
        let (program, directives) = (self.program, self.program.active_directives(id));
        let doubt = UnknownCause::other(program[id].span, "what happens here depends on the threads or the device");
        let Some(function) = self.frames.last().map(|frame| frame.function) else { return self.follow(id) };
        self.cover(directives.iter().flat_map(|it| program.functions_called(it)).collect(), doubt);
        let mut unknown = Vec::new();
        if directives.iter().all(|it| !it.construct().is_threaded()) {
            self.follow(id);
        } else {
            let effects = self.effects_of_region(id);
            let has_own_state = || program.thread_locals().iter().any(|it| self.is_tracked(*it));
            // A callee would see the original of a private variable.
            let is_static =
                |&it: &VariableId| !matches!(program[it].storage, Storage::Automatic(_)) && self.is_tracked(it);
            let may_misread = effects.assigned.iter().any(is_static)
                && program.calls_in(id).any(|(_, call)| library_callee(program, call).is_none());
            let is_plain = |it: &PragmaWords| {
                matches!(it.construct(), Construct::Team(Some(WorkSharing::Loop)) | Construct::Lanes)
                    && !it.has("firstprivate")
            };
            if directives.iter().all(is_plain) && !has_own_state() && !may_misread {
                // A thread's part of a total is not the sequential one, so the loop starts from nothing known.
                let totals: Vec<&str> =
                    directives.iter().flat_map(|it| it.listed("reduction")).map(|it| it.0).collect();
                for total in program.variables_called(function, &totals) {
                    self.store(total, AffineValue::Unknown(doubt));
                }
                self.follow(id);
                unknown.extend(&effects.assigned);
            } else {
                self.apply_effects(&effects, doubt);
            }
        }
        unknown.extend(directives.iter().flat_map(|it| program.variables_called(function, &it.overwritten())));
        if self.is_reached {
            unknown.into_iter().for_each(|variable| self.store(variable, AffineValue::Unknown(doubt)));
        }
    }
}
