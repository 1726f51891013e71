//! What changes the meaning of a statement from outside C: the user's assumptions, and OpenMP's directives.

use super::Compiler;
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::evaluate::Assumption;
use crate::evaluate::code::{Expr, Shape};
use crate::ir::{Definition, Program, RegionId, RegionKind, Storage, VariableId};

/// An assumption at its statement.
pub struct Resolved {
    region: RegionId,
    /// `None` for a loop's trip count.
    variable: Option<VariableId>,
    value: i64,
}

pub fn resolve_assumptions(program: &Program, assumptions: &[Assumption]) -> Result<Vec<Resolved>> {
    let mut resolved = Vec::new();
    for assumption in assumptions {
        let real_path = std::fs::canonicalize(&assumption.file).ok();
        let is_there = |region: &RegionId| {
            let Position { file, line, .. } = program.sources.position(program[*region].span);
            line == assumption.line
                && (file.ends_with(&assumption.file) || real_path.is_some() && file.canonicalize().ok() == real_path)
        };
        let before = resolved.len();
        let mut problem = "no statement starts on that line".to_string();
        for (_, definition) in program.definitions() {
            let there: Vec<RegionId> = program.regions_in(definition.root).filter(is_there).collect();
            let first_loop = there.iter().find(|&&region| matches!(program[region].kind, RegionKind::Loop(_)));
            if let Some(&region) = first_loop.filter(|_| assumption.name == "trips") {
                resolved.push(Resolved { region, variable: None, value: assumption.value });
            } else if let Some(region) = last_statement(program, &there, definition) {
                match variable_named(program, definition, region, &assumption.name) {
                    None if assumption.name == "trips" => problem = "no loop starts on that line".into(),
                    None => problem = format!("no number called `{}` is in scope there", assumption.name),
                    variable => resolved.push(Resolved { region, variable, value: assumption.value }),
                }
            }
        }
        if resolved.len() == before {
            let Assumption { file, line, name, value } = assumption;
            return Err(Diagnostic::error(format!("--assume {}:{line}:{name}={value}: {problem}", file.display())));
        }
    }
    Ok(resolved)
}

/// Of the regions that start on a line, the statement after which the line is done.
fn last_statement(program: &Program, there: &[RegionId], definition: &Definition) -> Option<RegionId> {
    let statements = there.iter().copied().filter(|&it| program[it].statement.is_some() && it != definition.root);
    statements.max_by_key(|&it| (program[it].span.last, std::cmp::Reverse(program[it].span.first)))
}

/// The arithmetic variable that the name most likely means in a region: one that it uses, else the last one declared.
fn variable_named(program: &Program, definition: &Definition, region: RegionId, name: &str) -> Option<VariableId> {
    use crate::ir::Type::{Bool, Float, Int};
    let fits = |id: &VariableId| {
        program[*id].name.as_deref() == Some(name)
            && matches!(program.types[program[*id].ty], Bool | Int { .. } | Float { .. })
    };
    let used = program.instructions_in(region).flat_map(|id| {
        let inputs = program[id].inputs().into_iter().flat_map(|input| program.variables_in(input));
        program[id].outputs().iter().flat_map(|&output| program.variables_in(output)).chain(inputs)
    });
    let declared = definition.parameters.iter().chain(&definition.locals).rev().copied();
    let earlier = declared.filter(|&id| program[id].span.first <= program[region].span.last);
    let globals = program.variables.iter().filter(|it| matches!(it.1.storage, Storage::Static { .. })).map(|it| it.0);
    used.chain(earlier).chain(globals).find(fits)
}

/// The words of an OpenMP directive, each with what stands in parentheses after it.
fn clauses(pragma: &str) -> Vec<(&str, &str)> {
    let mut clauses = Vec::new();
    let mut rest = pragma.trim_start().strip_prefix("omp").unwrap_or("");
    while let Some(start) = rest.find(|it: char| it.is_alphabetic()) {
        let length = rest[start..].find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(rest.len() - start);
        let (word, after) = rest[start..].split_at(length);
        let (list, after) =
            after.trim_start().strip_prefix('(').and_then(|it| it.split_once(')')).unwrap_or(("", after));
        clauses.push((word, list));
        rest = after;
    }
    clauses
}

impl Compiler<'_> {
    pub(super) fn assumed_trips(&self, region: RegionId) -> Option<i64> {
        self.assumptions.iter().find(|it| it.region == region && it.variable.is_none()).map(|it| it.value)
    }

    pub(super) fn assume_values(&mut self, region: RegionId) {
        for assumption in self.assumptions.iter().filter(|it| it.region == region) {
            let Some(home) = assumption.variable.map(|variable| self.home(variable)) else { continue };
            if let Some(shape) = home.shape() {
                let value = Expr::Convert(Shape::LONG, shape, Box::new(Expr::int(assumption.value)));
                self.assign(home, value, self.program[region].span);
            }
        }
    }

    /// Compiles a statement under OpenMP directives, if it has any that matter.
    ///
    /// Work that a team shares is done once, as in the sequential program. The rest of a parallel region is run by an
    /// unknown number of further threads too, before and after the first.
    pub(super) fn directed(&mut self, region: RegionId) -> bool {
        let program = self.program;
        let clauses: Vec<_> = program[region].pragmas.iter().flat_map(|pragma| clauses(&pragma.text)).collect();
        let has = |words: &[&str]| clauses.iter().any(|clause| words.contains(&clause.0));
        let is_shared = has(&["for", "loop", "sections", "single", "master", "masked", "distribute"]);
        let is_team = has(&["parallel", "teams"]);
        if clauses.is_empty() || is_shared && !is_team && self.is_extra_thread {
            return !clauses.is_empty();
        }
        let repeats = is_team && !is_shared && !self.is_extra_thread;
        if repeats {
            self.extra_threads(region);
        }
        self.plain_region(region);
        if repeats {
            self.extra_threads(region);
        }
        let Some(definition) = self.function.and_then(|function| program[function].definition()) else { return true };
        for &(clause, list) in clauses.iter().filter(|it| matches!(it.0, "private" | "firstprivate" | "reduction")) {
            for name in list.rsplit(':').next().unwrap_or(list).split(',') {
                let Some(home) = variable_named(program, definition, region, name.trim()).map(|it| self.home(it))
                else {
                    continue;
                };
                // An integer reduction gives the sequential result.
                if clause != "reduction" || home.shape().is_some_and(Shape::is_floating) {
                    let span = program[region].span;
                    self.assign(
                        home,
                        Expr::Unmodelled { what: "a value that OpenMP threads keep apart", span, operands: vec![] },
                        span,
                    );
                }
            }
        }
        true
    }

    fn extra_threads(&mut self, region: RegionId) {
        let (span, end) = (self.program[region].span, self.new_mark());
        let opened = self.open_loop(region, None);
        self.require(Expr::Unmodelled { what: "the size of an OpenMP team", span, operands: Vec::new() }, end, span);
        let labels = std::mem::take(&mut self.labels);
        self.is_extra_thread = true;
        self.plain_region(region);
        self.is_extra_thread = false;
        self.labels = labels;
        self.close_loop(opened, end);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_directive_is_split_into_its_clauses() {
        assert_eq!(
            super::clauses("omp parallel for private (i, j), reduction(+:sum) nowait"),
            [("parallel", ""), ("for", ""), ("private", "i, j"), ("reduction", "+:sum"), ("nowait", "")]
        );
        assert_eq!(super::clauses("GCC unroll 4"), []);
    }
}
