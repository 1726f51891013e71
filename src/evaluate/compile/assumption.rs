//! The values and trip counts that the user assumes.

use super::CodeCompiler;
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::evaluate::Assumption;
use crate::evaluate::code::Formula;
use crate::evaluate::values::Shape;
use crate::ir::{Definition, Program, RegionId, RegionKind, Storage, VariableId};

/// An assumption at its statement.
pub struct ResolvedAssumption {
    region: RegionId,
    /// `None` for a loop's trip count.
    variable: Option<VariableId>,
    value: i64,
}

pub fn resolve_assumptions(program: &Program, assumptions: &[Assumption]) -> Result<Vec<ResolvedAssumption>> {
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
                resolved.push(ResolvedAssumption { region, variable: None, value: assumption.value });
            } else if let Some(region) = last_statement(program, &there, definition) {
                match variable_named(program, definition, region, &assumption.name) {
                    None if assumption.name == "trips" => problem = "no loop starts on that line".into(),
                    None => problem = format!("no number called `{}` is in scope there", assumption.name),
                    variable => resolved.push(ResolvedAssumption { region, variable, value: assumption.value }),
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

impl CodeCompiler<'_> {
    pub(super) fn assumed_trips(&self, region: RegionId) -> Option<i64> {
        self.assumptions.iter().find(|it| it.region == region && it.variable.is_none()).map(|it| it.value)
    }

    pub(super) fn assume_values(&mut self, region: RegionId) {
        for assumption in self.assumptions.iter().filter(|it| it.region == region) {
            let Some(home) = assumption.variable.map(|variable| self.home(variable)) else { continue };
            if let Some(shape) = home.shape() {
                let value = Formula::Convert(Shape::LONG, shape, Box::new(Formula::int(assumption.value)));
                self.assign(home, value, self.program[region].span);
            }
        }
    }
}
