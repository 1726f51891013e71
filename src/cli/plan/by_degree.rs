//! `mpiweave plan` without `--ranks`: phases with their destinations as formulas, and no circuits.

use std::io::{self, Write};

use serde_json::json;

use super::{Arguments, Format, JSON_VERSION, counted, describe, heading, position_json, site_json, write_sites};
use crate::cli::output::{self, Progress};
use crate::diagnostic::{Diagnostic, Result};
use crate::flow::Flow;
use crate::ir::{InstructionId, Parents, Program};
use crate::network::Network;
use crate::phase::{self, Strategy, SymbolicPhase};
use crate::symbolic;
use crate::traffic::{Frame, Site};

pub fn run(arguments: &Arguments, program: &Program, network: &Network) -> Result<()> {
    if arguments.output.is_some() || !matches!(arguments.format, Format::Text | Format::Json) {
        return Err(Diagnostic::error("circuits and slots depend on the rank count: give --ranks N"));
    }
    let progress = Progress::start("following the sends");
    let connections = symbolic::connections_to_count(&Flow::new(program));
    let phases = phase::cut_by_degree(program, &connections, network);
    drop(progress);
    let parents = Parents::new(program);
    let sends: Vec<(Site, &str)> = connections
        .iter()
        .map(|connection| (site(program, &parents, &connection.path), &*connection.destination))
        .collect();
    if arguments.format == Format::Text {
        return output::print(|out| write_text(out, &phases, &sends, network, arguments.circuits));
    }
    let entry = |phase: &SymbolicPhase| {
        let sites = phase.sends.iter().map(|&send| {
            let mut site = site_json(&sends[send].0);
            site["destination"] = sends[send].1.into();
            site
        });
        let (start, sites) = (position_json(&phase.position), sites.collect::<Vec<_>>());
        json!({"phase": phase.number, "start": start, "sites": sites, "degree": phase.degree, "circuits": []})
    };
    let (network, phases) = (network.to_string(), phases.iter().map(entry).collect::<Vec<_>>());
    output::print_json(&json!({
        "version": JSON_VERSION, "ranks": null, "network": network, "strategy": Strategy::Greedy, "phases": phases
    }))
}

fn site(program: &Program, parents: &Parents, path: &[InstructionId]) -> Site {
    let frame = |&call: &InstructionId| {
        let function = program[parents.function(parents.block(call)?)].name.clone();
        Some(Frame { function, position: Some(program.sources.position(program[call].span)), instruction: Some(call) })
    };
    let callee = path.last().and_then(|&call| program.direct_callee(program[call].call()?));
    let operation = callee.map_or("a call through a pointer".into(), |callee| program[callee].name.clone());
    Site { path: path.iter().filter_map(frame).collect(), operation, buffer: None }
}

fn write_text(
    out: &mut dyn Write,
    phases: &[SymbolicPhase],
    sends: &[(Site, &str)],
    network: &Network,
    all: bool,
) -> io::Result<()> {
    writeln!(out, "Any number of ranks on {network}")?;
    let count = counted(phases.len(), "phase");
    writeln!(
        out,
        "{count}, cut by the number of different destinations. --ranks N adds costs, circuits and collectives."
    )?;
    for phase in phases {
        writeln!(out, "\n{}", heading(phase.number, &phase.position))?;
        let line = |&send: &usize| format!("{}, to {}", describe(&sends[send].0), sends[send].1);
        write_sites(out, &phase.sends.iter().map(line).collect::<Vec<_>>(), all)?;
        writeln!(
            out,
            "  degree    {}",
            phase.degree.map_or("depends on the run".into(), |degree| format!("at most {degree}"))
        )?;
    }
    Ok(())
}
