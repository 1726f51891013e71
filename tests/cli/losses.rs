//! Nothing of the user's is lost: not to an output, a full disk, or a lack of memory.

use crate::support::{Mpi, Project, Ran, repository};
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
const SEQUENTIAL: &str = r#"#include <stdio.h>
#pragma xmp nodes p[2]
#pragma xmp template t[8]
#pragma xmp distribute t[block] onto p
double a[8];
#pragma xmp align a[i] with t[i]
int main(void) { return fscanf(fopen("deck", "r"), "%lf", &a[0]) != 1; }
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
        ("sequential.c", SEQUENTIAL),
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
            "matrix main.c -o deck -- --input=deck",
            "matrix main.c --env DECK=deck -o deck",
            "matrix sequential.c --run -o deck",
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
fn a_recording_that_finds_no_room_leaves_the_earlier_trace() {
    let project = built(Mpi::OpenMpi, "hung.c");
    record(&project, Mpi::OpenMpi, 2, "").ok();
    // What the recorder leaves without room for a header, and with room for nothing else.
    let mut header = project.bytes("run.trace/rank-0.events")[..128].to_vec();
    header[20..24].fill(0xff);
    header[24..32].copy_from_slice(&128u64.to_le_bytes());
    for left in [Vec::new(), header] {
        project.write("left", left);
        let before = contents(&project);
        crate::traces::trace(&project, "--mpicc mpicc.openmpi -- cp left run.trace/rank-0.events")
            .exits(2)
            .says("could not write in run.trace");
        assert!(contents(&project) == before);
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

#[test]
fn no_link_replaces_a_source_or_an_object() {
    let project = Project::with(&[("main.c", READS_A_DECK), ("sizes.inc", "#define CELLS 64\n")]);
    project.mpiweave("cc mpicc.openmpi -c main.c").ok();
    let lines = ["main.c -o main.c", "main.c -o sizes.inc", "main.o -o ./main.o", "main.o -o main.c"];
    lines.iter().for_each(|line| refuses_to_overwrite(&project, &[&format!("cc mpicc.openmpi {line}")]));
}

/// `fixtures/released/woven.c`, as version 0.1.0 made it of `plain.c`, with that version's header.
fn released() -> Project {
    let project = Project::fixture("released");
    project.write("mpiweave.h", std::fs::read(repository("runtime/released/mpiweave-0.1.0.h")).unwrap());
    project
}

fn rewritten() -> Project {
    let project = released();
    project.mpiweave(&format!("{REWRITE} --in-place")).ok();
    project
}

const REWRITE: &str = "rewrite woven.c --passes reconfig --ranks 8";

#[test]
fn what_the_first_release_wrote_is_planned_afresh_and_removed() {
    let project = rewritten();
    assert_eq!(project.bytes("mpiweave.h"), std::fs::read(repository("runtime/mpiweave.h")).unwrap());
    project.build(Mpi::OpenMpi, "woven.c");
    for project in [project, released()] {
        project.mpiweave("rewrite woven.c --remove --in-place").ok();
        assert_eq!(project.read("woven.c"), project.read("plain.c"));
        assert!(!project.path("mpiweave.h").exists());
    }
}

#[test]
fn a_line_of_the_users_in_a_block_or_the_header_is_named_and_kept() {
    let edits = [
        ("woven.c", "reconfigNetwork(", "fputs(\"switching\", stderr);"),
        ("woven.c", "reconfigNetwork(", "mpiweave_peer(MPI_COMM_WORLD, 0, 4096);"),
        ("woven.c", "if (mpiweave_active", "/* slow on the new switch */"),
        ("mpiweave.h", "#ifndef MPIWEAVE_H", "#define SITE_SWITCHES 4"),
    ];
    for project in [released(), rewritten()] {
        for (file, before, line) in edits {
            let original = project.read(file);
            project.write(file, original.replacen(before, &format!("{line}\n{before}"), 1));
            let edited = contents(&project);
            for command in [REWRITE, "rewrite woven.c --remove"] {
                project.mpiweave(&format!("{command} --in-place")).exits(2).says("has been edited").says(line);
                assert!(contents(&project) == edited);
            }
            project.write(file, original);
        }
    }
}

#[test]
fn a_call_that_only_a_checksum_could_tell_from_ours_is_quoted_when_it_goes() {
    let (project, line) = (released(), "mpiweave_peer(MPI_COMM_WORLD, 0, 4096.0);");
    project.write("woven.c", project.read("woven.c").replacen("reconfigN", &format!("{line}\nreconfigN"), 1));
    project.mpiweave(&format!("{REWRITE} --in-place")).ok().says("had no checksum").says(line);
}

#[test]
fn an_edited_header_is_kept_where_no_block_uses_it_and_in_a_copy() {
    let project = released();
    project.mpiweave("rewrite plain.c --ranks 8 --out-dir copy").ok();
    for folder in [".", "copy"] {
        shell(&project, &format!("echo '#define SITE_SWITCHES 4' >> {folder}/mpiweave.h")).ok();
    }
    let before = contents(&project);
    project.mpiweave("rewrite plain.c --passes reconfig --in-place --explain").ok().prints("not as mpiweave wrote it");
    assert!(contents(&project) == before);
    shell(&project, "rm mpiweave.h").ok();
    project.mpiweave("rewrite plain.c --out-dir copy").exits(2).says("#define SITE_SWITCHES 4");
}

#[test]
fn a_copy_replaces_only_what_an_earlier_run_wrote() {
    let project = released();
    let copy = |ranks: u32| project.mpiweave(&format!("rewrite plain.c --ranks {ranks} --out-dir copy"));
    project.write("copy/plain.c", "/* mine */");
    copy(8).exits(2).says("not as mpiweave wrote it");
    assert_eq!(project.read("copy/plain.c"), "/* mine */");
    shell(&project, "rm copy/plain.c").ok();
    copy(8).ok();
    project.write("plain.c", project.read("plain.c") + "int later;\n");
    copy(8).ok();
    assert!(project.read("copy/plain.c").contains("int later;"));
    project.write("copy/plain.c", project.read("copy/plain.c") + "int mine;\n");
    copy(8).exits(2).says("not as mpiweave wrote it");
    project.write("other.cpp", "int mine;");
    project.mpiweave("matrix plain.c --ranks 8 -o other.cpp").exits(2).says("would overwrite the source");
}

#[test]
fn an_edited_block_in_a_header_stops_a_removal() {
    let project = released();
    project.write("woven.h", project.read("woven.c").replacen("reconfigN", "puts(\"mine\");\nreconfigN", 1));
    project.write("main.c", "#include \"woven.h\"\n");
    project.mpiweave("rewrite main.c --remove --in-place").exits(2).says("puts(\"mine\");");
}
