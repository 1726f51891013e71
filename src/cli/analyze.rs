//! `mpiweave analyze`.

use std::io::{self, Write};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::CommandStatus;
use super::input::InputOptions;
use super::output::{self, Progress, counted, position_json};
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::flow::Flow;
use crate::front::Loaded;
use crate::ir::{self, FunctionId, InstructionId, Program};
use crate::symbolic::{self, Class, Connection, NameDefinition};

const JSON_VERSION: u32 = 1;
/// The text shows so many call paths of one send, and counts the rest.
const MOST_PATHS_SHOWN: usize = 12;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: InputOptions,

    /// Only the sends in or below this function; with dot, only its graph
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,

    /// How the results are printed
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// The control and data flow graph, for Graphviz
    Dot,
    /// The program as mpiweave understands it
    Ir,
}

pub fn run(arguments: Arguments) -> Result<CommandStatus> {
    let (loaded, _) = arguments.input.program()?;
    let program = &loaded.program;
    let functions = chosen_functions(program, &arguments.function)?;
    match arguments.format {
        Format::Dot => output::print(|out| out.write_all(ir::dot(program, &functions).as_bytes()))?,
        Format::Ir => output::print(|out| write!(out, "{program}"))?,
        format => print_connections(&loaded, &functions, format)?,
    }
    Ok(CommandStatus::Done)
}

fn print_connections(loaded: &Loaded, functions: &[FunctionId], format: Format) -> Result<()> {
    let (flow, progress) = (Flow::new(&loaded.program), Progress::start("following the sends"));
    let mut connections = symbolic::connections(&flow);
    drop(progress);
    let view = View { loaded, flow: &flow };
    connections.retain(|connection| connection.path.iter().any(|&call| functions.contains(&view.function(call))));
    match format {
        Format::Json => output::print_json(&view.json(&connections)),
        _ => output::print(|out| view.write(out, &connections)),
    }
}

/// The user's functions of these names, or all of them if there is none.
fn chosen_functions(program: &Program, names: &[String]) -> Result<Vec<FunctionId>> {
    let own = || program.definitions().map(|it| it.0).filter(|&it| !program.sources.is_system(program[it].span));
    if let Some(name) = names.iter().find(|name| own().all(|function| *program[function].name != ***name)) {
        return Err(Diagnostic::error(format!("--function: the program defines no `{name}`")));
    }
    Ok(own().filter(|&it| names.is_empty() || names.iter().any(|name| **name == *program[it].name)).collect())
}

fn class_name(class: Class) -> &'static str {
    match class {
        Class::Static => "static",
        Class::Persistent => "persistent",
        Class::Dynamic => "dynamic",
    }
}

struct View<'a> {
    loaded: &'a Loaded,
    flow: &'a Flow<'a>,
}

impl View<'_> {
    fn function(&self, call: InstructionId) -> FunctionId {
        let parents = self.flow.parents();
        parents.function(parents.block(call).expect("a call stands in a block"))
    }

    fn position(&self, call: InstructionId) -> Position {
        self.loaded.program.sources.position(self.loaded.program[call].span)
    }

    fn operation(&self, call: InstructionId) -> String {
        let program = &self.loaded.program;
        program[call].call().map(|call| program.describe(call.callee)).unwrap_or_default()
    }

    fn json(&self, connections: &[Connection]) -> Value {
        let frame = |&call: &InstructionId| {
            let (function, position) = (&self.loaded.program[self.function(call)].name, self.position(call));
            json!({"function": &**function, "calls": self.operation(call), "file": position.file.to_string_lossy(), "line": position.line})
        };
        let definition = |definition: &NameDefinition| match definition {
            NameDefinition::Value { name, value } => json!({"name": name, "value": value}),
            NameDefinition::Unknown { name, position } => {
                json!({"name": name, "value": null, "file": position.file.to_string_lossy(), "line": position.line})
            }
        };
        let connection = |it: &Connection| {
            json!({
                "path": it.path.iter().map(frame).collect::<Vec<_>>(),
                "class": class_name(it.class),
                "source": it.source,
                "conditional": it.is_conditional,
                "unless_ended_at": position_json(&it.unless_ended_at),
                "destination": it.destination,
                "communicator": it.communicator.as_deref().unwrap_or("MPI_COMM_WORLD"),
                "families": it.families,
                "messages": it.messages,
                "message_bytes": it.message_bytes,
                "volume": it.volume,
                "definitions": it.definitions.iter().map(definition).collect::<Vec<_>>(),
            })
        };
        json!({"version": JSON_VERSION, "connections": connections.iter().map(connection).collect::<Vec<_>>()})
    }

    fn source_line(&self, position: &Position) -> Option<String> {
        let file = self.loaded.file(&position.file)?;
        let line = file.text.split(|&byte| byte == b'\n').nth(position.line.checked_sub(1)? as usize)?;
        Some(
            String::from_utf8_lossy(line.trim_ascii())
                .chars()
                .take(160)
                .map(|it| if it.is_control() { ' ' } else { it })
                .collect(),
        )
    }

    fn write(&self, out: &mut dyn Write, connections: &[Connection]) -> io::Result<()> {
        let mut sends = IndexMap::<InstructionId, IndexMap<&[InstructionId], Vec<&Connection>>>::new();
        for connection in connections {
            let Some((&send, calls)) = connection.path.split_last() else { continue };
            sends.entry(send).or_default().entry(calls).or_default().push(connection);
        }
        for (&send, paths) in &sends {
            let (position, function) = (self.position(send), &self.loaded.program[self.function(send)].name);
            writeln!(out, "{position}: {} in {function}()", self.operation(send))?;
            self.source_line(&position).into_iter().try_for_each(|line| writeln!(out, "  | {line}"))?;
            for (calls, connections) in paths.iter().take(MOST_PATHS_SHOWN) {
                if !calls.is_empty() {
                    let callers: Vec<String> =
                        calls.iter().rev().map(|&call| self.position(call).to_string()).collect();
                    writeln!(out, "  called from {}", callers.join(", from "))?;
                }
                write_connections(out, connections)?;
            }
            if paths.len() > MOST_PATHS_SHOWN {
                writeln!(
                    out,
                    "  and by {} more call paths, which --function narrows and --format json lists",
                    paths.len() - MOST_PATHS_SHOWN
                )?;
            }
            writeln!(out)?;
        }
        if connections.is_empty() {
            return writeln!(
                out,
                "No point-to-point send is reached. `matrix --collectives direct` shows what collectives move."
            );
        }
        let count =
            |class| format!("{} {}", connections.iter().filter(|it| it.class == class).count(), class_name(class));
        let classes = [Class::Static, Class::Persistent, Class::Dynamic].map(count).join(", ");
        writeln!(out, "{} at {}: {classes}", counted(connections.len(), "connection"), counted(sends.len(), "send"))
    }
}

pub fn write_connections(out: &mut dyn Write, connections: &[&Connection]) -> io::Result<()> {
    let definition = |definition: &NameDefinition| match definition {
        NameDefinition::Value { name, value } => format!("where {name} = {value}"),
        NameDefinition::Unknown { name, position } => format!("where {name} is set at {position}"),
    };
    let ending = |it: &Connection| it.unless_ended_at.as_ref().map(|at| format!("unless the rank has ended at {at}"));
    let definitions: Vec<Vec<String>> =
        connections.iter().map(|it| it.definitions.iter().map(definition).chain(ending(it)).collect()).collect();
    for (index, connection) in connections.iter().enumerate() {
        let mut source = connection.source.clone().unwrap_or_else(|| "every rank".into());
        if connection.is_conditional {
            source += ", when the data says so";
        }
        let destination = connection.destination.clone()
            + &connection.communicator.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
        let volume = match (&connection.volume, &connection.messages, &connection.message_bytes) {
            (Some(volume), Some(messages), _) if messages == "1" => format!("{volume} bytes"),
            (Some(volume), Some(messages), Some(bytes)) => format!("{volume} bytes ({messages} messages of {bytes})"),
            (_, None, Some(bytes)) => format!("? messages of {bytes} bytes"),
            (_, Some(messages), _) if messages == "1" => "? bytes".into(),
            (_, messages, _) => format!("? bytes ({} messages)", messages.as_deref().unwrap_or("?")),
        };
        writeln!(out, "    {:<10}  {{{source}, {destination}, {volume}}}", class_name(connection.class))?;
        connection.families.iter().try_for_each(|family| writeln!(out, "{:16}for {family}", ""))?;
        // A definition that the next connection shares is given after that one.
        let is_shared = |line: &&String| definitions.get(index + 1).is_some_and(|next| next.contains(line));
        definitions[index]
            .iter()
            .filter(|line| !is_shared(line))
            .try_for_each(|line| writeln!(out, "{:16}{line}", ""))?;
    }
    Ok(())
}
