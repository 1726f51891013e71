//! Recording real runs, and reading them back: `trace` and `patterns`.

use serde_json::{Value, json};

use crate::support::{Mpi, Project, Ran, launcher};

/// Runs `mpiweave trace`. All tests share one cache, since building the recorder takes seconds.
pub fn trace(project: &Project, arguments: &str) -> Ran {
    let mut command = project.command(&format!("mpiweave trace {arguments}"));
    Ran::of(command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")), b"")
}

/// Records `./program` in `run.trace`.
pub fn record(project: &Project, mpi: Mpi, ranks: u32, arguments: &str) -> Ran {
    trace(project, &format!("--mpicc {} -- {} ./program {arguments}", mpi.mpicc(), launcher(mpi, ranks)))
}

pub fn built(mpi: Mpi, sources: &str) -> Project {
    let project = Project::fixture("traced");
    // MPICH's MPI_STATUSES_IGNORE makes gcc warn.
    project.build(mpi, &format!("-g -Wno-stringop-overflow {sources}"));
    project
}

/// The rows of a trace's matrix, without the header.
pub fn rows(project: &Project, arguments: &str) -> Vec<String> {
    project.mpiweave(&format!("matrix {arguments} --format csv")).ok().stdout.lines().skip(1).map(Into::into).collect()
}

fn sorted_lines(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = text.lines().map(Into::into).collect();
    lines.sort();
    lines
}

fn every_call_is_counted_as_the_program_counts_it(mpi: Mpi) {
    let project = built(mpi, "calls.c");
    let counted = record(&project, mpi, 4, "messages").ok().stdout;
    assert_eq!(rows(&project, "run.trace"), sorted_lines(&counted));
    // An arrow joins a send to the end of its receive, so every message was matched.
    let timeline = project.mpiweave("patterns run.trace --format perfetto").ok().json();
    let arrows = timeline["traceEvents"].as_array().unwrap().iter().filter(|entry| entry["ph"] == "f").count();
    assert_eq!(
        arrows,
        counted.lines().map(|row| row.split(',').nth(2).unwrap().parse::<usize>().unwrap()).sum::<usize>()
    );

    let counted = record(&project, mpi, 4, "collectives").ok().stdout;
    assert_eq!(rows(&project, "run.trace --collectives direct"), sorted_lines(&counted));
}

#[test]
fn every_call_is_recorded_under_open_mpi() {
    every_call_is_counted_as_the_program_counts_it(Mpi::OpenMpi);
}

#[test]
fn every_call_is_recorded_under_mpich() {
    every_call_is_counted_as_the_program_counts_it(Mpi::Mpich);
}

#[test]
fn calls_by_the_profiling_names_are_recorded_and_the_librarys_own_are_not() {
    for (mpi, settings) in [(Mpi::OpenMpi, ""), (Mpi::OpenMpi, "OMPI_MCA_io=^ompio"), (Mpi::Mpich, "")] {
        let project = built(mpi, "indirect.c");
        trace(&project, &format!("--mpicc {} -- {} {settings} ./program", mpi.mpicc(), launcher(mpi, 2))).ok();
        assert_eq!(rows(&project, "run.trace --collectives direct"), ["0,1,3,28", "1,0,3,28"], "{mpi:?} {settings}");
    }
}

#[test]
fn the_totals_of_a_rank_whose_recording_gave_up_are_unknown() {
    let project = built(Mpi::OpenMpi, "hung.c");
    record(&project, Mpi::OpenMpi, 2, "").ok();
    let mut events = project.bytes("run.trace/rank-1.events");
    events[20..24].fill(0xff);
    project.write("run.trace/rank-1.events", events);
    assert_eq!(rows(&project, "run.trace"), ["0,1,4,16", "1,0,?,?", "1,*,?,?"]);
}

#[test]
fn the_recorder_is_free_of_warnings_under_both_families() {
    let (project, source) = (Project::new(), crate::support::repository("src/trace/recorder/recorder.c"));
    for mpi in [Mpi::OpenMpi, Mpi::Mpich] {
        let mut command = project.command(&format!("{} -std=gnu99 -Wall -Wextra -Werror -fsyntax-only", mpi.mpicc()));
        Ran::of(command.arg(&source), b"").ok();
    }
}

#[test]
fn threads_share_their_ranks_file() {
    let project = built(Mpi::OpenMpi, "threads.c -pthread");
    record(&project, Mpi::OpenMpi, 2, "").ok().says("recorded 48000 events of 2 ranks");
    assert_eq!(rows(&project, "run.trace"), ["0,1,6000,24000", "1,0,6000,24000"]);
    project.mpiweave("patterns run.trace --call isend").ok().prints("MPI_Isend at threads.c:15 in exchange");
}

#[test]
fn the_recorder_reaches_ranks_that_do_not_inherit_the_launchers_environment() {
    let project = built(Mpi::OpenMpi, "dynamic.c");
    project.write("shift", "1");
    // Open MPI takes this second loopback address for another host, and starts its daemon through the stand-in for ssh.
    project.write("agent", "#!/bin/sh\nshift\necho started afresh >&2\nexec env -i PATH=\"$PATH\" sh -c \"$*\"\n");
    project.run("chmod +x agent").ok();
    let agent = format!("OMPI_MCA_plm_rsh_agent={}", project.path("agent").display());
    let remote = format!("env {agent} OMPI_MCA_orte_default_dash_host=127.0.0.2:2 OMPI_MCA_if_base_do_not_resolve=1");
    let ran = trace(&project, &format!("--mpicc mpicc.openmpi -- {remote} {} ./program", launcher(Mpi::OpenMpi, 2)));
    ran.ok().says("started afresh").says("recorded 80 events of 2 ranks");
}

#[test]
fn a_killed_job_leaves_a_trace_that_says_where_it_stood() {
    let project = built(Mpi::OpenMpi, "killed.c");
    let recorded = record(&project, Mpi::OpenMpi, 2, "").says("the trace ends before MPI_Finalize on ranks 0-1");
    assert_ne!(recorded.says("rank 1 stopped inside MPI_Recv at killed.c:12 in main").status, Some(0));
    assert_eq!(rows(&project, "run.trace"), ["0,1,7,28", "1,0,7,28"]);
}

/// The findings of one kind on one line.
fn finding(patterns: &Value, kind: &str, line: u32) -> Value {
    let mut findings = patterns["findings"].as_array().unwrap().iter();
    findings
        .find(|it| it["kind"] == kind && it["place"]["line"] == line)
        .unwrap_or_else(|| panic!("{patterns:#}"))
        .clone()
}

#[test]
fn waits_and_a_tree_broadcast_are_found_at_the_callers_of_wrappers_in_a_shared_library() {
    let project = Project::fixture("traced");
    project.run("mpicc.openmpi -g -O2 -shared -fPIC wrappers.c -o libwrappers.so").ok();
    project.build(Mpi::OpenMpi, "-g -fPIE -pie waits.c -L. -lwrappers -Wl,-rpath,$ORIGIN");
    record(&project, Mpi::OpenMpi, 4, "").ok();
    // The lines were saved with the trace.
    project.run("rm program libwrappers.so").ok();
    let patterns = project.mpiweave("patterns run.trace --format json").ok().json();

    let late_sender = finding(&patterns, "late-sender", 29);
    assert_eq!(late_sender["place"]["through"], json!([{"file": "wrappers.c", "line": 9, "function": "receive_from"}]));
    assert_eq!((&late_sender["ranks"], &late_sender["partners"][0]["line"]), (&json!([1]), &json!(28)));
    assert_eq!(finding(&patterns, "late-receiver", 30)["partners"][0]["line"], 31);
    let broadcast = finding(&patterns, "broadcast", 14);
    assert_eq!((&broadcast["times"], &broadcast["tree"]), (&json!(5), &json!({"members": 4, "depth": 2, "bytes": 8})));

    let repeats = project.mpiweave("patterns run.trace --call MPI_Send --format json").ok().json()["repeats"].clone();
    let shape = |repeat: &Value| format!("{} {} {}", repeat["ranks"], repeat["times"], repeat["messages"]);
    let mut shapes: Vec<String> = repeats.as_array().unwrap().iter().map(shape).collect();
    shapes.sort();
    assert_eq!(shapes, ["[0,1,2,3] 5 15", "[0,1] 5 5", "[2,3] 5 5"]);
    project
        .mpiweave("patterns run.trace")
        .ok()
        .prints("MPI_Recv at waits.c:29 in main, through receive_from (wrappers.c:9)");
}

#[test]
fn lines_come_from_a_separate_debug_file_but_never_from_a_changed_program() {
    let project = built(Mpi::OpenMpi, "dynamic.c");
    project.write("shift", "1");
    project.run("objcopy --only-keep-debug program program.debug").ok();
    project.run("objcopy --strip-all --add-gnu-debuglink=program.debug program").ok();
    record(&project, Mpi::OpenMpi, 2, "").ok();
    project.run("rm run.trace/lines.json").ok();
    project.mpiweave("patterns run.trace --min-wait 0").ok().prints("MPI_Sendrecv at dynamic.c:18 in main");
    project.run("touch -d 2001-01-01 program").ok();
    let ran = project.mpiweave("patterns run.trace --min-wait 0").ok();
    ran.says("it has changed since the run").prints("MPI_Sendrecv in program+0x");
}

#[test]
fn a_damaged_trace_gets_an_error_that_names_the_file_and_the_cause() {
    let project = built(Mpi::OpenMpi, "dynamic.c");
    project.write("shift", "1");
    record(&project, Mpi::OpenMpi, 2, "").ok();
    let (file, whole) = ("run.trace/rank-1.events", project.bytes("run.trace/rank-1.events"));
    let with = |at: usize, byte: u8| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    for (content, error) in [
        (whole[..whole.len() - 1].to_vec(), "rank-1.events is truncated"),
        (Vec::new(), "rank-1.events is truncated: it has 0 of its 128 bytes"),
        (b"source,destination\n".to_vec(), "rank-1.events was not written by mpiweave's recorder"),
        (with(8, 2), "rank-1.events is in version 2 of the trace format"),
        (with(12, 0), "the file of rank 1 holds rank 0"),
        (with(16, 3), "mixes the files of jobs with different rank counts"),
        (with(128, 31), "rank-1.events is damaged near byte 129: a record is of no known kind"),
    ] {
        project.write(file, content);
        project.mpiweave("patterns run.trace").exits(2).says(error);
    }
    project.run(&format!("rm {file}")).ok();
    project.mpiweave("patterns run.trace").exits(2).says("rank-1.events is missing");
    project.mpiweave("patterns program").exits(2).says("program is not a trace");
    project.mpiweave("patterns absent").exits(2).says("cannot read absent");
}

#[test]
fn a_run_that_records_nothing_keeps_the_earlier_trace_and_other_files_are_never_replaced() {
    let project = built(Mpi::OpenMpi, "dynamic.c");
    project.write("shift", "1");
    record(&project, Mpi::OpenMpi, 2, "").ok();
    let before = project.files();
    trace(&project, "--mpicc mpicc.openmpi -- true").exits(2).says("recorded nothing");
    trace(&project, "--mpicc mpicc.openmpi -- ./absent").exits(2).says("cannot run ./absent");
    trace(&project, "--mpicc absent -- true").exits(2).says("cannot find the MPI compiler `absent`");
    trace(&project, "--mpicc false -- true").exits(2).says("`false` cannot build the recorder");
    trace(&project, "--mpicc mpicc.openmpi -o shift -- true").exits(2).says("shift exists, and is not a trace");
    trace(&project, "--mpicc mpicc.openmpi -o . -- true").exits(2).says("is not a trace that could be replaced");
    assert_eq!(project.files(), before);
}

#[test]
fn a_recorder_for_the_wrong_mpi_says_so_instead_of_crashing() {
    let project = built(Mpi::Mpich, "dynamic.c");
    let ran = trace(&project, &format!("--mpicc mpicc.openmpi -- {} ./program", launcher(Mpi::Mpich, 1)));
    ran.exits(2).says("the recorder was built for another MPI than this program's");
}

#[test]
fn fortran_is_traced_with_its_lines_through_each_binding() {
    let numbers = "integer :: request, status(MPI_STATUS_SIZE)";
    let records = "type(MPI_Request) :: request; type(MPI_Status) :: status";
    for (binding, handles) in [("include 'mpif.h'", numbers), ("use mpi", numbers), ("use mpi_f08", records)] {
        let text = format!(
            "program swap\n{binding}\n{handles}\ninteger :: rank, code, a(5), b(5)\ncall MPI_Init(code)
             call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
             call MPI_Irecv(b, 5, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, request, code)
             call MPI_Send(a, 5, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, code)
             call MPI_Wait(request, status, code)\ncall MPI_Finalize(code)\nend program\n"
        );
        let project = Project::with(&[("swap.f90", &text)]);
        project.run("mpif90.openmpi -g swap.f90 -o program").ok();
        record(&project, Mpi::OpenMpi, 2, "").ok();
        assert_eq!(rows(&project, "run.trace --line swap.f90:8"), ["0,1,1,20", "1,0,1,20"], "{binding}");
    }
}
