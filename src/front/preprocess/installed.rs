//! Reads the `mpi.h` that a compile command finds.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use super::job::PreprocessorJob;
use super::{Tokens, Unit};
use crate::diagnostic::Result;
use crate::front::lex::{Symbol, TextOrigin, TokenKind};
use crate::front::linker::Linker;
use crate::front::{CompileCommand, Input, lower};
use crate::mpi::{Installed, Vendor};

/// MPICH's interface for tools repeats every call, and is larger than the rest of the header.
const TOOL_INTERFACE: &[u8] = b"QMPI";

fn answer_name(index: usize) -> String {
    format!("mpiweave_answer{index}")
}

/// `None` if the command finds no `mpi.h` that it can preprocess.
pub fn installed_mpi(command: &CompileCommand) -> Result<Option<Installed>> {
    let input = Input::new(Vec::new(), Vendor::default());
    let mut text = String::from("#include <mpi.h>\n");
    for (index, question) in Installed::questions().enumerate() {
        _ = writeln!(text, "enum {{ {} = ({question}) }};", answer_name(index));
    }
    let output = PreprocessorJob::new(&input, command)?.probe(&["-E", "-dD", "-w"], &text)?;
    if !output.succeeded {
        return Ok(None);
    }
    let origin = TextOrigin { directory: &command.directory, file: Path::new("<probe>"), system: true };
    let unit = Arc::new(Unit::new(None, Tokens::new(output.text, &origin), Arc::default()));
    let mut linker = Linker::new(std::slice::from_ref(&unit), &input)?;
    Ok(read(&unit, |names| lower::enumerators(&unit, &mut linker, names)))
}

fn read(unit: &Unit, mut values_of: impl FnMut(&[Symbol]) -> Vec<Option<i128>>) -> Option<Installed> {
    let Unit { tokens, outline, .. } = unit;
    let header = tokens.inclusions.iter().position(|read| read.path.ends_with("mpi.h"))?;
    let inside = tokens.within(header);
    // The standard headers that it includes are not its own.
    let is_own = |inclusion: u32| {
        let name = tokens.inclusions[inclusion as usize].path.file_name().unwrap_or_default();
        inside.contains(&(inclusion as usize)) && name.to_string_lossy().contains("mpi")
    };
    let path = std::path::absolute(&tokens.inclusions[header].path).ok()?;
    let mut installed = Installed { path, ..Installed::default() };
    for directive in tokens.macros.iter().filter(|directive| is_own(directive.inclusion)) {
        let name = tokens.macro_name(directive);
        let rest = String::from_utf8_lossy(&tokens.text[directive.bytes.clone()][name.len()..]);
        _ = match directive.defines {
            true => installed.macros.insert(name.to_owned(), rest.into_owned()),
            false => installed.macros.shift_remove(name),
        };
    }
    let asked = Installed::questions().enumerate();
    let (questions, answers): (Vec<_>, Vec<_>) =
        asked.filter_map(|(index, question)| Some((question, tokens.find(&answer_name(index))?))).unzip();
    let answered = questions.into_iter().zip(values_of(&answers));
    installed.values = answered.filter_map(|(question, value)| Some((question.into(), value? as i64))).collect();

    let ends = outline.entries.iter().skip(1).map(|entry| entry.first).chain([tokens.end()]);
    for (entry, end) in outline.entries.iter().zip(ends) {
        let span = entry.first..end;
        if !is_own(tokens.line_inclusions[tokens.line_index(entry.first)])
            || span.clone().any(|token| tokens.spelling(token).starts_with(TOOL_INTERFACE))
        {
            continue;
        }
        let is_new = |name: &Symbol| !Installed::is_modelled(tokens.name(*name));
        let new: Vec<Symbol> = entry.names.iter().copied().filter(is_new).collect();
        let tag =
            span.clone().find(|&token| tokens.kind(token) == TokenKind::Identifier).map(|token| tokens.symbol(token));
        if new.len() == entry.names.len() && (!new.is_empty() || tag.as_ref().is_some_and(is_new)) {
            span.for_each(|token| {
                _ = write!(installed.declarations, "{} ", String::from_utf8_lossy(tokens.spelling(token)));
            });
            installed.declarations.push('\n');
        } else if span.take(2).any(|token| tokens.kind(token) == TokenKind::Enum) {
            for (name, value) in new.iter().map(|&name| tokens.name(name)).zip(values_of(&new)) {
                _ = match value {
                    Some(value) => writeln!(installed.declarations, "enum {{ {name} = {value} }};"),
                    None => writeln!(installed.declarations, "typedef unsigned {name};"),
                };
            }
        }
    }
    Some(installed)
}
