//! What every command shares: options, the configuration file, bad input, help and exit statuses.

use std::process::Stdio;

use crate::support::{Project, Ran};

/// Rank 0 sends `BYTES` times the first argument to rank 1, so the matrix shows which options arrived.
const PROBE: &str = r#"#include <mpi.h>
#include <stdlib.h>
#include "bytes.h"
int main(int argc, char **argv) {
    static char data[4096];
    int rank, count = BYTES * (argc > 1 ? atoi(argv[1]) : 1);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) MPI_Send(data, count, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(data, count, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
"#;

fn probe() -> Project {
    Project::with(&[("src/main.c", PROBE), ("my include/bytes.h", "#ifndef BYTES\n#define BYTES 3\n#endif\n")])
}

#[track_caller]
fn sends(ran: Ran, bytes: u32) {
    ran.ok().prints(&format!("0,1,1,{bytes}\n"));
}

#[test]
fn compiler_flags_stand_anywhere() {
    let project = probe();
    let line = "matrix -I 'my include' --ranks 2 -O2 src/main.c -D BYTES=5 -pthread -std=c99 -lm --format csv -w";
    sends(project.mpiweave(line), 5);
    sends(project.mpiweave(&format!("{line} -- 7 -DBYTES=1")), 35);
    sends(project.mpiweave(&format!("{line} --args '2 --ranks'")), 10);
}

#[test]
fn the_command_line_overrules_the_environment_and_that_the_file() {
    let project = probe();
    let options = "version = 1\nfiles = ['src/*.c']\ncflags = ['-Imy include']\nranks = 2\nargs = [2]\n\
        passes = ['overlap']\n[matrix]\nformat = 'csv'\n[plan]\nargs = '9'\n";
    project.write("mpiweave.toml", format!("\u{feff}{}", options.replace('\n', "\r\n")));
    sends(project.mpiweave("matrix"), 6);
    sends(Ran::of(project.command("mpiweave matrix").current_dir(project.path("src")), b""), 6);
    let with_flags =
        |line: &str| project.run(&format!("env MPIWEAVE_FLAGS='--strict --args 4 --passes overlap' {line}"));
    sends(with_flags("mpiweave matrix"), 12);
    sends(with_flags("mpiweave matrix src/main.c -DBYTES=2 -- 5"), 10);
}

#[test]
fn a_wrong_option_is_reported_where_it_stands() {
    let project = probe();
    for (options, place, cause) in [
        ("ranks = 2\nrnaks = 4", "mpiweave.toml:2:1", "no command has an option `rnaks`"),
        ("ranks = 'many'", "mpiweave.toml:1:9", "invalid value 'many'"),
        ("\nversion = 2", "mpiweave.toml:2:11", "version = 1"),
        ("ranks = ", "mpiweave.toml:1", "error"),
        ("[rewrite]\nin-place = 1", "mpiweave.toml:2:12", "true or false"),
        ("files = ['*.f90']", "mpiweave.toml:1", "no file matches"),
    ] {
        project.write("mpiweave.toml", options);
        project.mpiweave("matrix src/main.c").exits(2).says(place).says(cause);
    }
    project.run("env MPIWEAVE_FLAGS=--rnaks mpiweave matrix").exits(2).says("MPIWEAVE_FLAGS: `--rnaks`");
}

#[test]
fn nonsense_options_are_errors() {
    let project = Project::fixture("syn");
    for (line, cause) in [
        ("matrix main.c", "--ranks"),
        ("matrix main.c --ranks 0", "--ranks"),
        ("matrix main.c --rank 4", "--ranks"),
        ("matrix main.c --ranks 4 --env HOME", "NAME=VALUE"),
        ("matrix main.c --ranks 4 --args 1 -- 2", "cannot be used with"),
        ("matrix main.c --ranks 4 --run-dir absent", "absent is not a folder"),
        ("rewrite", "no input"),
        ("rewrite main.c --in-place --check", "cannot be used with"),
        ("rewrite main.c --passes overlap,polish", "polish"),
        ("rewrite main.c --skip exchnage", "`exchnage` names no file or function"),
        ("rewrite 1.csv", "not a C file"),
        ("rewrite -p absent", "mpiweave capture"),
    ] {
        project.mpiweave(line).exits(2).says(cause);
    }
}

#[test]
fn bad_input_is_named_and_no_file_changes() {
    let syn = Project::fixture("syn").read("main.c");
    for (name, text, cause) in [
        ("main.c", syn.replacen("relax();", "relax(;", 1), "relax(;"),
        ("main.c", format!("#include \"absent.h\"\n{syn}"), "absent.h"),
        ("main.c", syn.replace("int main(", "int other("), "`main`"),
        ("main.c", "int main(void) { return 0; }\n".into(), "no MPI call"),
        ("main.cpp", syn.clone(), "C++"),
        ("main.f90", "program main\nend\n".into(), "Fortran"),
    ] {
        let project = Project::with(&[(name, &text)]);
        project.mpiweave(&format!("rewrite {name} --ranks 27 --in-place")).exits(2).says(cause);
        assert_eq!((project.read(name), project.files()), (text, vec![name.to_string()]));
    }
    let project = Project::fixture("syn");
    project.mpiweave("rewrite absent.c").exits(2).says("cannot read absent.c");
    project.run(&format!("env PATH= '{}' rewrite main.c", crate::support::MPIWEAVE)).exits(2).says("compiler");
}

#[test]
fn compile_databases_of_any_maker_are_read() {
    let project = probe();
    project.write("other.cpp", "");
    let (root, build) = (project.path(""), project.path("build"));
    let databases = [
        serde_json::json!([
            { "directory": build, "file": "../src/main.c", "command": "ccache mpicc '-I../my include' -DBYTES=8 -MD -MQ a.o -MF a.o.d -o a.o -c ../src/main.c" },
            { "directory": root, "file": "other.cpp", "command": "c++ -c other.cpp" },
        ]),
        serde_json::json!([
            { "directory": root, "file": root.join("src/main.c"), "arguments": ["cc", "@flags", "-c", "src/main.c"] },
            { "directory": root, "file": "src/main.c", "arguments": ["cc", "@flags", "-fPIC", "-c", "src/main.c"] },
        ]),
    ];
    project.write("flags", "-I 'my include'\n-DBYTES=8\n");
    for database in databases {
        project.write("build/compile_commands.json", database.to_string());
        sends(project.mpiweave("matrix -p build --ranks 2 --format csv"), 8);
    }
    project.write("build/compile_commands.json", "[\n{\"file\": 1}]");
    project.mpiweave("matrix -p build --ranks 2").exits(2).says("compile_commands.json:2");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let project = Project::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let done = project.command("mpiweave man").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((done.status.code(), done.stderr), (Some(0), Vec::new()));
    project.run("sh -c 'mpiweave man > /dev/full'").exits(2).says("cannot write to standard output");
}

#[test]
fn every_command_has_an_example_a_manual_and_completions() {
    let project = Project::new();
    let overview = project.mpiweave("--help").ok().stdout;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<&str> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(commands.len() >= 12, "{overview}");
    project.write("mpiweave.1", project.mpiweave("man").ok().bytes);
    let manual = project.run("groff -man -Tascii -P-cbou -wmac mpiweave.1").ok();
    assert_eq!(manual.stderr, "");
    project.write("completions", project.mpiweave("completions bash").ok().bytes);
    for command in commands {
        let help = project.mpiweave(&format!("{command} --help")).ok().stdout;
        assert!(
            help.split_once("\nExample").is_some_and(|(_, example)| example.contains(&format!("mpiweave {command}"))),
            "{help}"
        );
        assert!(manual.stdout.contains(&format!("MPIWEAVE {}", command.to_uppercase())));
    }
    let complete = "source completions; COMP_WORDS=(mpiweave rewrite --in-); COMP_CWORD=2; _mpiweave mpiweave --in- rewrite; echo $COMPREPLY";
    project.run(&format!("bash -c '{complete}'")).ok().prints("--in-place");
}
