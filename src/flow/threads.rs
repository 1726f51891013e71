//! What pragmas, above all those of OpenMP, mean for the order of accesses. One that is not modelled may mean anything.

use super::{Actions, Callee, Flow};
use crate::ir::*;

/// The first words of the pragmas that start no thread and move no data: hints, diagnostics, layout and linkage.
const INERT_PRAGMAS: &str = "GCC clang STDC once pack weak redefine_extname push_macro pop_macro message warning region \
    endregion mark ident comment diag_suppress diag_default diag_warning diag_error diag_remark nv_diag_suppress \
    unroll nounroll unroll_and_jam nounroll_and_jam ivdep vector novector simd loop_count distribute_point nofusion \
    inline noinline forceinline prefetch noprefetch optimize optimization_level fp_contract float_control scop endscop";

/// `MPI_THREAD_FUNNELED`, the highest level at which only the main thread calls MPI.
const FUNNELED: i128 = 1;

/// How the directives before a statement tie it to other threads, in ascending order of what they may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DirectiveThreading {
    None,
    /// A loop whose turns run side by side, and have all ended when it ends.
    Loop,
    /// Several threads run it, and have all ended when it ends.
    Team,
    /// It divides the work of the enclosing team, or makes that team wait.
    WithinTeam,
    Unknown,
}

impl DirectiveThreading {
    pub(super) fn of(program: &Program, region: RegionId) -> DirectiveThreading {
        let of_pragma = |pragma: &Pragma| {
            let Some(directive) = PragmaWords::parse(&pragma.text) else {
                return if is_inert(pragma) { DirectiveThreading::None } else { DirectiveThreading::Unknown };
            };
            match directive.construct() {
                _ if !has_plain_clauses(&pragma.text) => DirectiveThreading::Unknown,
                Construct::Team(Some(WorkSharing::Loop)) | Construct::Lanes => DirectiveThreading::Loop,
                Construct::Team(_) => DirectiveThreading::Team,
                Construct::Work(_) | Construct::Section => DirectiveThreading::WithinTeam,
                Construct::Inert if directive.has("barrier") => DirectiveThreading::WithinTeam,
                _ => DirectiveThreading::Unknown,
            }
        };
        program[region].pragmas.iter().map(of_pragma).max().unwrap_or(DirectiveThreading::None)
    }

    /// For a statement that is passed as a whole, with the team around it if it has one.
    pub(super) fn actions(self, is_in_team: bool) -> Actions {
        Actions::THREADS
            .when(self == DirectiveThreading::Unknown || (self == DirectiveThreading::WithinTeam && !is_in_team))
    }
}

/// Whether the clauses read only variables that they name: they hold no call, subscript or indirection.
fn has_plain_clauses(pragma: &str) -> bool {
    let text: String = pragma.split_whitespace().collect::<String>().replace("(*:", "(:");
    let mut depths = text.chars().scan(0, |depth, letter| {
        *depth += i32::from(letter == '(') - i32::from(letter == ')');
        Some(*depth)
    });
    !text.contains(['[', '*']) && !text.contains("->") && depths.all(|depth| depth < 2)
}

fn is_inert(pragma: &Pragma) -> bool {
    let family = pragma.text.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap_or("");
    family.is_empty() || INERT_PRAGMAS.split_whitespace().any(|word| word == family)
}

/// Whether a directive of OpenMP or OpenACC, or a pragma that is not known, stands before the statement.
pub fn has_directive(region: &Region) -> bool {
    !region.pragmas.iter().all(is_inert)
}

pub fn starts_threads(region: &Region) -> bool {
    region.pragmas.iter().any(|pragma| pragma.text.split_whitespace().take(2).eq(["omp", "parallel"]))
}

impl Flow<'_> {
    /// The variables that the clauses before a statement may read, as `num_threads(n)` does.
    pub fn read_by_clauses(&self, region: RegionId) -> Vec<VariableId> {
        let mut names = Vec::new();
        for pragma in &self.program[region].pragmas {
            let Some(directive) = PragmaWords::parse(&pragma.text) else { continue };
            let clauses = pragma.text.split_once('(').map_or("", |(_, clauses)| clauses);
            let mut words: Vec<&str> = clauses.split(|it: char| !it.is_alphanumeric() && !"_$".contains(it)).collect();
            for (unread, _) in directive.listed("private").chain(directive.listed("shared")) {
                words.iter().position(|&word| word == unread).map(|position| words.remove(position));
            }
            names.extend(words);
        }
        if names.is_empty() {
            return Vec::new();
        }
        let find = || self.program.variables_called(self.parents().function(region), &names);
        self.known.clauses.borrow_mut().entry(region).or_insert_with(find).clone()
    }

    /// Code that may communicate on several threads of a rank, which then see in what order their messages come.
    pub fn talking_threads(&self) -> Option<Span> {
        let program = self.program;
        let frees_threads = |&(id, function): &(InstructionId, FunctionId)| {
            let Callee::Mpi(known) = Callee::of(program, function) else { return false };
            let level = known.named("required").and_then(|it| program[id].call()?.arguments.get(it));
            level.is_some_and(|&level| !matches!(self.constant(level), Some(..=FUNNELED)))
        };
        self.library_calls().iter().find(|it| frees_threads(it))?;
        let messages = Actions::SEND | Actions::RECEIVE | Actions::COLLECTIVE | Actions::COMPLETION;
        self.reachable_definitions().find_map(|(function, definition)| {
            let is_started = self.pointers().called_from_outside.contains(&function);
            let is_parallel = |&it: &RegionId| has_directive(&program[it]) || (is_started && it == definition.root);
            let mut regions = program.regions_in(definition.root).filter(is_parallel);
            regions.find(|&it| self.region_effects(it).actions.any(messages)).map(|it| program[it].span)
        })
    }
}
