//! Nothing of the user's is lost: not to an output, a full disk, or a lack of memory.

use crate::support::{Mpi, Project, Ran};
use crate::traces::{built, record};

const READS_A_DECK: &str = r#"#include <mpi.h>
#include <stdio.h>
#include "sizes.inc"
int main(int argc, char **argv) {
    static char data[CELLS];
    int count = 1;
    MPI_Init(&argc, &argv);
    FILE *deck = fopen("deck", "r");
    if (deck && fscanf(deck, "%d", &count) != 1) return 1;
    MPI_Sendrecv_replace(data, count, MPI_CHAR, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
"#;
const MATRIX: &str = "source,destination,messages,bytes\n0,1,1,8\n";

fn shell(project: &Project, script: &str) -> Ran {
    project.run(&format!("sh -c {}", shlex::try_quote(script).unwrap()))
}

fn contents(project: &Project) -> Vec<(String, Vec<u8>)> {
    project.files().into_iter().map(|name| (name.clone(), project.bytes(&name))).collect()
}

#[track_caller]
fn refuses_to_overwrite(project: &Project, lines: &[&str]) {
    let before = contents(project);
    for line in lines {
        project.mpiweave(line).exits(2).says("would overwrite");
        assert!(contents(project) == before, "{line}");
    }
}

#[test]
fn no_output_replaces_an_input_under_any_name() {
    let project = Project::with(&[
        ("main.c", READS_A_DECK),
        ("sizes.inc", "#define CELLS 64\n"),
        ("unread.h", "/* for another configuration */\n"),
        ("deck", "7\n"),
        ("m.csv", MATRIX),
        ("net.toml", "kind = 'ocs'\n"),
        ("nodes.csv", "rank,node\n0,0\n1,1\n"),
        ("mpiweave.toml", "ranks = 2\n"),
        ("flags", "-DX\n"),
        ("sub/compile_commands.json", r#"[{"directory": "..", "file": "main.c", "command": "cc @flags -c main.c"}]"#),
    ]);
    shell(&project, "ln -s main.c soft && ln sizes.inc hard").ok();
    refuses_to_overwrite(
        &project,
        &[
            "matrix main.c -o sub/../main.c",
            "matrix main.c -o soft",
            "plan main.c -o hard",
            "report main.c --without diff -o sizes.inc",
            "matrix main.c -o unread.h",
            "matrix main.c --run-dir . -o deck",
            "matrix main.c -o deck -- deck",
            "matrix -p sub -o sub/compile_commands.json",
            "matrix -p sub -o flags",
            "matrix m.csv -o mpiweave.toml",
            "matrix m.csv -o ./m.csv",
            "plan m.csv --network net.toml -o net.toml",
            "matrix m.csv --network net.toml -o net.toml",
            "plan m.csv --network ocs,map=nodes.csv -o nodes.csv",
        ],
    );
    project.write("earlier", "an earlier result");
    project.mpiweave("matrix m.csv --format csv -o earlier").ok();
    assert_eq!(project.read("earlier"), MATRIX);
}

#[test]
fn no_output_replaces_a_part_of_a_trace_and_no_trace_replaces_other_files() {
    let project = built(Mpi::OpenMpi, "hung.c");
    record(&project, Mpi::OpenMpi, 2, "").ok();
    refuses_to_overwrite(
        &project,
        &[
            "patterns run.trace -o run.trace/rank-1.events",
            "matrix run.trace -o run.trace/lines.json",
            "matrix run.trace -o program",
            "report hung.c --without diff --trace run.trace -o run.trace/rank-0.events",
        ],
    );
    project.write("one/lines.json", "{}");
    project.write("other/rank-0.events", "my own notes");
    for folder in ["one", "other"] {
        crate::traces::trace(&project, &format!("--mpicc mpicc.openmpi -o {folder} -- true")).says("is not a trace");
    }
}

#[test]
fn a_replaced_file_keeps_its_mode_and_a_log_its_lines() {
    let project = Project::with(&[("m.csv", MATRIX), ("log", "before\n"), ("shared", ""), ("kept", "kept")]);
    shell(&project, "mpiweave matrix m.csv --format csv -o /dev/stdout >> log").ok();
    assert_eq!(project.read("log"), format!("before\n{MATRIX}"));
    shell(&project, "chmod 664 shared && umask 77 && mpiweave matrix m.csv -o shared && stat -c %a shared")
        .prints("664");
    shell(&project, "chmod 444 kept && mpiweave matrix m.csv -o kept").exits(2).says("kept is read-only");
}

#[test]
fn a_write_that_finds_no_room_leaves_the_old_file_and_no_other() {
    let project = Project::with(&[("m.csv", MATRIX), ("report.html", "old")]);
    let before = contents(&project);
    shell(&project, "ulimit -f 8 && mpiweave report m.csv").exits(2).says("cannot write report.html");
    project.mpiweave("matrix m.csv -o /dev/full").exits(2).says("No space left");
    assert!(contents(&project) == before);
}

#[test]
fn work_past_the_memory_is_refused_with_the_limit() {
    let project = Project::with(&[("far.csv", "source,destination,messages,bytes\n0,16777215,1,8\n")]);
    let capped = |line: &str| shell(&project, &format!("ulimit -v 1000000 && mpiweave {line}")).exits(2);
    capped("simulate far.csv").says("simulating 16777216 ranks takes at least").says("the limit here is 1024 MB");
    capped("plan far.csv --network ocs").says("1024 MB");
    shell(&project, "truncate -s 600M large.csv && ln -s /dev/zero endless.csv").ok();
    capped("matrix large.csv").says("larger than the limit of 512 MB");
    capped("matrix endless.csv").says("larger than the limit of 128 MB");
}
