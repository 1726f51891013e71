//! What the directives of OpenMP and OpenACC mean for the order of accesses. One that is not modelled may mean anything.

use super::{Actions, Flow};
use crate::ir::*;

/// How the directives before a statement tie it to other threads, in ascending order of what they may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Threading {
    None,
    /// A loop whose turns run side by side, and have all ended when it ends.
    Loop,
    /// Several threads run it, and have all ended when it ends.
    Team,
    /// It divides the work of the enclosing team, or makes that team wait.
    WithinTeam,
    Unknown,
}

impl Threading {
    pub(super) fn of(program: &Program, region: RegionId) -> Threading {
        let of_pragma = |pragma: &Pragma| {
            let Some(directive) = Directive::parse(&pragma.text) else { return Threading::None };
            match directive.construct() {
                _ if !has_plain_clauses(&pragma.text) => Threading::Unknown,
                Construct::Team(Some(Share::Loop)) | Construct::Lanes => Threading::Loop,
                Construct::Team(_) => Threading::Team,
                Construct::Work(_) | Construct::Section => Threading::WithinTeam,
                Construct::Inert if directive.has("barrier") => Threading::WithinTeam,
                _ => Threading::Unknown,
            }
        };
        program[region].pragmas.iter().map(of_pragma).max().unwrap_or(Threading::None)
    }

    /// For a statement that is passed as a whole, with the team around it if it has one.
    pub(super) fn actions(self, is_in_team: bool) -> Actions {
        Actions::THREADS.when(self == Threading::Unknown || (self == Threading::WithinTeam && !is_in_team))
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

/// Whether a directive of OpenMP or OpenACC stands before the statement.
pub fn has_directive(region: &Region) -> bool {
    region.pragmas.iter().any(|pragma| Directive::parse(&pragma.text).is_some())
}

pub fn starts_threads(region: &Region) -> bool {
    region.pragmas.iter().any(|pragma| pragma.text.split_whitespace().take(2).eq(["omp", "parallel"]))
}

impl Flow<'_> {
    /// The variables that the clauses before a statement may read, as `num_threads(n)` does.
    pub fn read_by_clauses(&self, region: RegionId) -> Vec<VariableId> {
        let mut names = Vec::new();
        for pragma in &self.program[region].pragmas {
            let Some(directive) = Directive::parse(&pragma.text) else { continue };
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

    /// Whether some static variable has a value of its own in each thread.
    pub(super) fn has_thread_locals(&self) -> bool {
        *self.known.has_thread_locals.get_or_init(|| !self.program.thread_locals().is_empty())
    }
}
