//! `mpiweave completions`, `man` and `integration`: files to install beside the command or in a project.

use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;

use super::{CommandStatus, output};
use crate::build::{CMAKE_MODULE, MAKE_FRAGMENT};
use crate::diagnostic::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum BuildTool {
    /// A fragment with the targets weave-diff, weave and weave-check
    Make,
    /// A module with the functions mpiweave_target and mpiweave_rewrite_targets
    Cmake,
}

const ENVIRONMENT: &str = r#".SH ENVIRONMENT
.TP
\fBMPIWEAVE_FLAGS\fR
Options for every command that has them. The command line overrules them.
.TP
\fBMPIWEAVE_CACHE\fR
Where \fBmpiweave cc\fR keeps its records and private objects, and \fBmpiweave trace\fR its recorders, instead of \fI~/.cache/mpiweave\fR.
.TP
\fBMPIWEAVE_MPICC\fR
The compiler that \fBmpiweave\-mpicc\fR runs, instead of \fBmpicc\fR.
.TP
\fBMPIWEAVE_DRIVER\fR, \fBMPIWEAVE_PLAN\fR
For a rewritten program: the library that sets up circuits, and the file of slots that \fBmpiweave plan\fR wrote.
.SH FILES
.TP
\fImpiweave.toml\fR
A project's options, in the working folder or above it. Each key is a long option, or \fBfiles\fR or \fBcflags\fR.
"#;

pub fn completions(shell: clap_complete::Shell, mut definition: Command) -> Result<CommandStatus> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "mpiweave", &mut script);
    output::print(|out| out.write_all(&script)).map(|()| CommandStatus::Done)
}

/// One page for all commands, so that installing it is one redirection.
pub fn man(mut definition: Command) -> Result<CommandStatus> {
    definition = definition.disable_help_subcommand(true);
    definition.build();
    output::print(|out| {
        let page = Man::new(definition.clone());
        page.render_title(out)?;
        page.render_name_section(out)?;
        page.render_synopsis_section(out)?;
        page.render_description_section(out)?;
        verbatim(out, &definition.get_after_help().map(ToString::to_string).unwrap_or_default())?;
        definition.get_subcommands().try_for_each(|command| man_section(out, command))?;
        out.write_all(ENVIRONMENT.as_bytes())
    })?;
    Ok(CommandStatus::Done)
}

fn man_section(out: &mut dyn Write, command: &Command) -> io::Result<()> {
    writeln!(out, ".SH \"MPIWEAVE {}\"", command.get_name().to_uppercase())?;
    let (page, mut text) = (Man::new(command.clone()), Vec::new());
    page.render_description_section(&mut text)?;
    page.render_synopsis_section(&mut text)?;
    page.render_options_section(&mut text)?;
    out.write_all(String::from_utf8_lossy(&text).replace(".SH DESCRIPTION\n", "").replace(".SH ", ".SS ").as_bytes())?;
    verbatim(out, &command.get_after_help().map(ToString::to_string).unwrap_or_default())
}

fn verbatim(out: &mut dyn Write, text: &str) -> io::Result<()> {
    writeln!(out, ".PP\n.nf\n{}\n.fi", text.replace('\\', "\\e").replace('-', "\\-"))
}

pub fn integration(tool: BuildTool) -> Result<CommandStatus> {
    let text = match tool {
        BuildTool::Make => MAKE_FRAGMENT,
        BuildTool::Cmake => CMAKE_MODULE,
    };
    output::print(|out| out.write_all(text.as_bytes())).map(|()| CommandStatus::Done)
}
