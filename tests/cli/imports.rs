//! Other tools' traces, as those tools write them: EZTrace, the OTF2 library and Open MPI's monitoring.

use crate::support::{Mpi, Project};
use crate::traces::{built, rows};

fn expected_rows(project: &Project, name: &str) -> Vec<String> {
    project.read(name).lines().skip(1).map(Into::into).collect()
}

#[test]
fn an_eztrace_trace_of_syn_gives_its_matrix() {
    let project = Project::fixture("syn");
    project.build(Mpi::OpenMpi, "main.c");
    project.launch(Mpi::OpenMpi, 27, "eztrace -t openmpi ./program --steps 5 --bytes 8192");
    assert_eq!(rows(&project, "program_trace/eztrace_log.otf2"), expected_rows(&project, "2.csv"));
    assert_eq!(rows(&project, "program_trace"), expected_rows(&project, "2.csv"));
}

#[test]
fn what_eztrace_leaves_out_is_unknown_and_not_zero() {
    let project = built(Mpi::OpenMpi, "dynamic.c");
    project.write("shift", "1");
    project.launch(Mpi::OpenMpi, 2, "eztrace -t openmpi ./program");
    assert_eq!(rows(&project, "program_trace"), ["0,*,?,?", "1,*,?,?"]);
    project.mpiweave("patterns program_trace").ok().says("the trace does not say where 40 sends went");
    project.mpiweave("rewrite dynamic.c --trace program_trace").exits(2).says("has no source lines");
}

#[test]
fn a_tree_broadcast_is_found_in_an_eztrace_trace() {
    let project = built(Mpi::OpenMpi, "waits.c wrappers.c");
    project.launch(Mpi::OpenMpi, 4, "eztrace -t openmpi ./program");
    project.mpiweave("patterns program_trace").ok().prints("5 times, rooted at rank 0: a tree of depth 2 over 4 ranks");
}

#[test]
fn an_archive_in_the_manner_of_score_p_is_read_with_its_mappings_and_clock_offsets() {
    let project = Project::fixture("traced");
    project.run("cc -w otf2-writer.c -o writer -lopen-trace-format2").ok();
    project.run("./writer archive long").ok();
    assert_eq!(rows(&project, "archive"), ["0,1,4,3024", "1,0,3,3000"]);
    // The broadcast gives 64 bytes and the reduction, in place, 9 each way. Rank 1 puts 40 and accumulates 42, and gets 41.
    assert_eq!(rows(&project, "archive --collectives direct"), ["0,1,6,3074", "1,0,7,3155"]);
    let first = project.mpiweave("patterns archive --format json").ok().json()["findings"][0].clone();
    assert_eq!((&first["kind"], &first["place"]["function"]), (&"late-sender".into(), &"halo".into()));
    assert_eq!(first["times"], 3);

    project.run("./writer paused long pause").ok();
    assert_eq!(rows(&project, "paused"), ["0,1,4,3024", "1,0,?,?", "1,*,?,?"]);

    let events = project.bytes("archive/traces/0.evt");
    project.write("archive/traces/0.evt", &events[..events.len() / 2]);
    project.mpiweave("patterns archive").exits(2).says("0.evt is damaged near byte");
}

#[test]
fn open_mpis_monitoring_files_give_the_programs_own_messages() {
    let project = built(Mpi::OpenMpi, "waits.c wrappers.c");
    let launch = std::fs::read_to_string(crate::support::repository("scripts/launch")).unwrap();
    project.write("launch", launch.replace("pml ob1", "pml ob1,monitoring"));
    let settings = ["enable=2", "enable_output=3", "filename=run"].map(|it| format!("OMPI_MCA_pml_monitoring_{it}"));
    project.run(&format!("env {} bash launch 4 ./program", settings.join(" "))).ok();
    let expected = ["0,1,10,120", "0,2,5,40", "1,3,5,40", "2,3,5,5242880"];
    for name in ["run.2.prof", "run", "."] {
        assert_eq!(rows(&project, name), expected);
    }
    project.mpiweave("verify waits.c wrappers.c --trace run").ok();
    project.mpiweave("patterns run").exits(2).says("run holds totals, not events");

    let whole = project.read("run.1.prof");
    project.write("run.1.prof", whole.replacen("40 bytes", "4O bytes", 1));
    project.mpiweave("matrix run").exits(2).says("run.1.prof:2").says("not a whole one");
    project.write("run.1.prof", whole.split("# OSC").next().unwrap());
    project.mpiweave("matrix run").exits(2).says("run.1.prof is truncated");
    project.write("run.1.prof", whole);
    project.run("rm run.3.prof").ok();
    project.mpiweave("matrix run").exits(2).says("run.3.prof is missing");
}

#[test]
fn an_eztrace_trace_has_in_place_sizes_and_contradicts_nothing_that_it_cannot_see() {
    let source = "#include <mpi.h>\nint main(void) {\n  int all[10] = {0}, sum;\n  MPI_Init(0, 0);\n  \
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, all, 5, MPI_INT, MPI_COMM_WORLD);\n  \
        MPI_Exscan(all, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);\n  return MPI_Finalize();\n}\n";
    let project = Project::with(&[("main.c", source)]);
    project.build(Mpi::OpenMpi, "main.c");
    project.launch(Mpi::OpenMpi, 2, "eztrace -t openmpi ./program");
    assert_eq!(rows(&project, "program_trace --collectives direct"), ["0,1,1,20", "1,0,1,20"]);
    project.mpiweave("verify main.c --trace program_trace").ok().prints("Only a part could be compared");
}
