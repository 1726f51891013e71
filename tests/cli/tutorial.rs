//! Follows `docs/tutorial.md` and the README as a reader would.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Project, Ran, repository};

/// Puts `mpicc` and `mpirun -n` in `bin`, as Open MPI on this host alone.
fn provide_mpi(project: &Project) {
    let launch = repository("scripts/launch");
    let launch = shlex::try_quote(launch.to_str().unwrap()).unwrap();
    for (name, command) in [("bin/mpicc", "exec mpicc.openmpi".into()), ("bin/mpirun", format!("shift; exec {launch}"))]
    {
        project.write(name, format!("#!/bin/sh\n{command} \"$@\"\n"));
        std::fs::set_permissions(project.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
}

/// The page may leave lines out, but those that it shows must be printed, and in that order.
fn run_and_compare(project: &Project, command: &str, shown: &str) {
    let script = format!("PATH=$PWD/bin:$PATH; exec 2>&1; {command}");
    let ran = Ran::of(project.command("sh -c").arg(script), b"").exits(shown.starts_with("error").into());
    let mut printed = ran.stdout.lines().map(str::trim);
    for line in shown.lines().map(str::trim).filter(|line| !["", "..."].contains(line)) {
        assert!(printed.any(|it| it == line), "`{command}` did not print {line:?}:\n{}", ran.stdout);
    }
}

fn edit(project: &Project, diff: &str) {
    let side = |sign| Vec::from_iter(diff.lines().filter_map(|line| line.strip_prefix(sign))).join("\n");
    let source = project.read("heat.c");
    assert_eq!(source.matches(&side('-')).count(), 1, "{diff}");
    project.write("heat.c", source.replace(&side('-'), &side('+')));
}

#[test]
fn the_tutorials_commands_print_what_it_shows() {
    let (project, mut commands) = (Project::fixture("tutorial"), 0);
    provide_mpi(&project);
    let page = std::fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("toml", text) => project.write("mpiweave.toml", text),
            ("diff", diff) => edit(&project, diff),
            ("c", code) => assert!(project.read("heat.c").contains(code), "heat.c lacks:\n{code}"),
            ("console", session) => {
                for step in format!("\n{session}").split("\n$ ").skip(1) {
                    let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                    run_and_compare(&project, command, shown);
                    commands += 1;
                }
            }
            (kind, _) => panic!("nothing checks a block of {kind:?}"),
        }
    }
    assert_eq!(commands, page.matches("\n$ ").count());
}

#[test]
fn the_readmes_commands_run() {
    let (project, page) = (Project::fixture("tutorial"), std::fs::read_to_string(repository("README.md")).unwrap());
    let (_, after) = page.split_once("cd fixtures/tutorial\n").unwrap();
    for command in after.lines().take_while(|&line| line != "```") {
        let ran = project.run(command).exits(command.starts_with("mpiweave check").into());
        assert!(!ran.stdout.is_empty() || project.path("report.html").exists(), "`{command}` gives nothing");
    }
}
