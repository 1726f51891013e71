//! `mpiweave matrix`: predictions against the matrices that real runs gave, and what is said of the unknown.

use std::collections::BTreeMap;

use crate::support::{Project, repository};

const GRADES: [&str; 3] = ["sound", "topology", "exact"];

fn rows(csv: &str) -> BTreeMap<(&str, &str), Vec<&str>> {
    let fields = csv.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>());
    fields.map(|fields| ((fields[0], fields[1]), fields[2..].to_vec())).collect()
}

/// The index in `GRADES` that a prediction reaches, or what is wrong with it.
pub fn grade(predicted: &str, observed: &str) -> Result<usize, String> {
    let (guess, truth) = (rows(predicted), rows(observed));
    if let Some(pair) = truth.keys().find(|pair| !guess.contains_key(pair) && !guess.contains_key(&(pair.0, "*"))) {
        return Err(format!("misses {pair:?}"));
    }
    for (pair, numbers) in &guess {
        let real = truth.get(pair).map_or(&["0", "0"][..], Vec::as_slice);
        if numbers.iter().zip(real).any(|(number, real)| *number != "?" && number != real) {
            return Err(format!("says {numbers:?} for {pair:?}, but the run gave {real:?}"));
        }
    }
    Ok(usize::from(guess.keys().eq(truth.keys())) + usize::from(guess == truth))
}

/// Each fixture's first comment gives its runs, and the least grade. `1.csv` is what the first run sent, and so on.
#[test]
fn every_fixture_reaches_its_grade() {
    let folders = std::fs::read_dir(repository("fixtures/matrix")).unwrap();
    let names = folders.map(|folder| format!("matrix/{}", folder.unwrap().file_name().to_str().unwrap()));
    let mut failures = Vec::new();
    for name in names.chain(["syn", "comops", "multigrid", "triangular-globals"].map(String::from)) {
        let project = Project::fixture(&name);
        let source = project.read("main.c");
        let values =
            |key: &str| source.lines().filter_map(|line| line.strip_prefix(&format!(" * {key}: "))).collect::<Vec<_>>();
        let sources: Vec<String> = project.files().into_iter().filter(|file| file.ends_with(".c")).collect();
        let least = GRADES.iter().position(|grade| *grade == values("expect")[0]).unwrap();
        for (run, number) in values("run").into_iter().zip(1..) {
            let (ranks, arguments) = run.split_once(' ').unwrap_or((run, ""));
            let inputs = format!("{} {}", sources.join(" "), values("cflags").join(" "));
            let predicted =
                project.mpiweave(&format!("matrix {inputs} --ranks {ranks} --format csv -- {arguments}")).ok();
            match grade(&predicted.stdout, &project.read(&format!("{number}.csv"))) {
                Ok(2) if values("varies") == ["yes"] => {
                    failures.push(format!("{name} {number}: certain, but it varies"))
                }
                Ok(reached) if reached >= least => {}
                other => failures.push(format!("{name} {number}: {other:?}\n{}", predicted.stderr)),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// A program whose `main` has `rank`, `size` and `data`, and runs `body` from line 10 on.
pub fn program(body: &str) -> Project {
    let source = format!(
        "#include <mpi.h>\n#include <stdio.h>\n#include <stdlib.h>\n\
         #define SEND(count, to) MPI_Send(data, count, MPI_CHAR, to, 0, MPI_COMM_WORLD)\n\
         int main(int argc, char **argv) {{\nint rank, size; static char data[4096];\nMPI_Init(&argc, &argv);\n\
         MPI_Comm_rank(MPI_COMM_WORLD, &rank);\nMPI_Comm_size(MPI_COMM_WORLD, &size);\n{body}\nMPI_Finalize();\n}}\n"
    );
    Project::with(&[("main.c", &source)])
}

#[track_caller]
fn predicts(project: &Project, options: &str, expected: &[&str]) {
    let ran = project.mpiweave(&format!("matrix main.c --format csv {options}")).ok();
    assert_eq!(ran.stdout.lines().skip(1).collect::<Vec<_>>(), expected, "{}", ran.stderr);
}

#[test]
fn a_billion_steps_are_multiplied() {
    let project = Project::fixture("syn");
    let ran = project.mpiweave("matrix main.c --ranks 27 --format csv -- --steps 1000000000 --bytes 8").ok();
    ran.prints("\n0,1,2000000000,16000000000\n");
}

#[test]
fn an_unknown_count_is_traced_to_its_origin_and_settled_by_the_suggested_option() {
    let project = program("int count;\nscanf(\"%d\", &count);\nint twice = 2 * count;\nif (rank == 0) SEND(twice, 1);");
    predicts(&project, "--ranks 2", &["0,1,1,?"]);
    let ran = project.mpiweave("matrix main.c --ranks 2").ok().prints("main.c:12: `twice` is assigned here");
    ran.prints("main.c:11: `scanf`").prints("--stdin FILE, or --assume main.c:12:twice=N");
    predicts(&project, "--ranks 2 --assume main.c:11:count=21", &["0,1,1,42"]);
    project.mpiweave("matrix main.c --ranks 2 --assume main.c:11:amount=1").exits(2).says("`amount`");
}

#[test]
fn a_loop_with_an_unknown_end_has_a_matrix_for_each_turn_and_takes_a_trip_count() {
    let project =
        program("for (int i = 0; i < 900; i++) {\nif (rank == 0) SEND(8, 1);\nif (MPI_Wtime() > 1) break;\n}");
    predicts(&project, "--ranks 2", &["0,1,?,?"]);
    predicts(&project, "--ranks 2 --per-iteration", &["0,1,1,8"]);
    project.mpiweave("matrix main.c --ranks 2").ok().prints("--assume main.c:10:trips=N");
    predicts(&project, "--ranks 2 --assume main.c:10:trips=70", &["0,1,70,560"]);
}

#[test]
fn an_unknown_destination_makes_the_senders_other_totals_unknown() {
    let project = program("if (rank == 0) SEND(1, 1), SEND(1, getchar());\nif (rank == 1) SEND(3, 0);");
    predicts(&project, "--ranks 2", &["0,1,?,?", "0,*,?,?", "1,0,1,3"]);
    let json = project.mpiweave("matrix main.c --ranks 2 --format json").ok().json();
    assert!(json["pairs"][1]["destination"].is_null() && json["pairs"][2]["bytes"] == 3);
    assert_eq!(json["unknowns"][0]["what"], "peers");
}

#[test]
fn a_rejected_rank_count_is_reported_at_its_guard() {
    for ending in ["MPI_Abort(MPI_COMM_WORLD, 1);", "MPI_Finalize(); return 1;", "exit(3);"] {
        let project =
            program(&format!("if (size != 4) {{\nif (rank == 0) puts(\"no\");\n{ending}\n}}\nSEND(1, rank);"));
        project.mpiweave("matrix main.c --ranks 3").exits(2).says("stops early").says("main.c:10");
    }
    let project = program("if (size != 4) { MPI_Finalize(); return 0; }\nSEND(1, rank);");
    project.mpiweave("matrix main.c --ranks 3").ok().says("skips all communication").says("main.c:10");
}

#[test]
fn a_send_to_an_absent_rank_and_a_deadlock_are_reported() {
    program("SEND(1, rank + 1);").mpiweave("matrix main.c --ranks 2").ok().says("rank 1 sends to rank 2");
    let body = "MPI_Recv(data, 1, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);\nSEND(1, 1 - rank);";
    program(body).mpiweave("matrix main.c --ranks 2").ok().says("deadlock").says("main.c:10");
}

#[test]
fn a_runaway_loop_ends_with_a_sound_answer() {
    let project = program("for (unsigned x = 1; x != 0; x = x * 5 + 2) if (rank == 0) SEND(x % 7, 1);");
    predicts(&project, "--ranks 2 --effort quick", &["0,1,?,?"]);
    project.mpiweave("matrix main.c --ranks 2 --effort quick").ok().says("budget ran out");
}

#[test]
fn input_files_are_read_only_under_a_run_folder_and_only_if_no_change_can_come_first() {
    let read = "int count = 0;\nFILE *in = fopen(\"n.txt\", \"r\");\nfscanf(in, \"%d\", &count);\nSEND(count, 0);";
    let (reader, writer) = (program(read), program(&format!("{read}\nfopen(\"n.txt\", \"w\");")));
    [&reader, &writer].iter().for_each(|project| project.write("n.txt", "17\n"));
    predicts(&reader, "--ranks 1", &["0,0,1,?"]);
    predicts(&reader, "--ranks 1 --run-dir .", &["0,0,1,17"]);
    predicts(&writer, "--ranks 1 --run-dir .", &["0,0,1,17"]);
    predicts(&writer, "--ranks 2 --run-dir .", &["0,0,1,?", "1,0,1,?"]);
    assert_eq!(writer.read("n.txt"), "17\n");
}

#[test]
fn collectives_and_windows_become_pairs_only_when_asked() {
    let project = program(
        "MPI_Win window;\nMPI_Bcast(data, 10, MPI_CHAR, 0, MPI_COMM_WORLD);\n\
         MPI_Win_create(data, 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);\n\
         if (rank == 0) MPI_Get(data + 8, 3, MPI_CHAR, 3, 0, 3, MPI_CHAR, window);",
    );
    project.mpiweave("matrix main.c --ranks 4").ok().prints("left out: 5 calls");
    predicts(&project, "--ranks 4 --collectives direct", &["0,1,1,10", "0,2,1,10", "0,3,1,10", "3,0,1,3"]);
    predicts(&project, "--ranks 4 --collectives tree", &["0,1,1,10", "0,2,1,10", "2,3,1,10", "3,0,1,3"]);
}

#[test]
fn listed_and_neighbourhood_collectives_give_each_destination_its_share() {
    let project = program(
        "int counts[2] = {rank, 5}, starts[2] = {0, 8};\nMPI_Comm line;\n\
         MPI_Alltoallv(data, counts, starts, MPI_CHAR, data + 99, counts, starts, MPI_CHAR, MPI_COMM_WORLD);\n\
         MPI_Cart_create(MPI_COMM_WORLD, 1, &size, starts, 0, &line);\n\
         MPI_Neighbor_alltoall(data, 100, MPI_CHAR, data + 999, 100, MPI_CHAR, line);",
    );
    predicts(&project, "--ranks 2 --collectives direct", &["0,1,2,105", "1,0,2,101"]);
}

#[test]
fn filters_pick_by_function_line_and_phase() {
    let project = Project::fixture("syn");
    let pairs = |options: &str| {
        let ran =
            project.mpiweave(&format!("matrix main.c --ranks 27 --format json {options} -- --bytes 8000000")).ok();
        ran.json()["totals"]["pairs"].clone()
    };
    assert_eq!([pairs("--function exchange"), pairs("--line main.c:75"), pairs("--phase 1")], [162, 108, 108]);
    project.mpiweave("matrix main.c --ranks 8 --function relax").exits(2).says("nothing communicates there");
}

#[test]
fn a_cap_on_address_space_leaves_room_to_work() {
    let capped = "sh -c 'ulimit -v 900000 && mpiweave matrix main.c --ranks 27 --format csv -- --steps 1 --bytes 8'";
    Project::fixture("syn").run(capped).ok().prints("\n0,1,2,16\n");
}

#[test]
fn a_collective_whose_data_is_beyond_the_budget_leaves_it_unknown() {
    let project = program(
        "int *all = calloc(size, sizeof *all);
         MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INT, all, 1, MPI_INT, MPI_COMM_WORLD);
         if (rank == 0) SEND(all[0] + 1, 1);",
    );
    predicts(&project, "--ranks 50", &["0,1,1,1"]);
    predicts(&project, "--ranks 20000", &["0,1,1,?"]);
}

#[test]
fn what_acts_behind_the_sources_back_makes_numbers_unknown() {
    for (body, expected) in [
        ("int fesetround(int); fesetround(0x800); SEND(1, 1);", "0,*,?,?"),
        ("int fesetround(int); fesetround(0); SEND(1, 1);", "0,1,1,1"),
        (
            "void *dlsym(void *, const char *); ((void (*)(int))dlsym(0, \"MPI_Send\"))(1); MPI_Barrier(MPI_COMM_SELF);",
            "0,*,?,?",
        ),
        ("extern int named; named = 1; asm(\"movl $2, named(%rip)\"); SEND(named, 1);", "0,1,1,?"),
        ("extern int named; named = 1; asm(\"nop\"); SEND(named, 1);", "0,1,1,1"),
        ("int n = 2, *p; sprintf(data, \"%p\", &n); sscanf(data, \"%p\", &p); *p = 3; SEND(n, 1);", "0,1,1,?"),
        ("void _mm_setcsr(unsigned); _mm_setcsr(0x5f80); SEND(1, 1);", "0,*,?,?"),
        ("SEND(realloc(malloc(8), 0) ? 1 : 2, 1);", "0,1,1,2"),
        ("SEND(SEND(1, size) ? 1 : 2, 1);", "0,1,1,?"),
    ] {
        let project = program(&format!("if (rank == 0) {{ {body} }}"));
        project.write("main.c", project.read("main.c") + "int named;\n");
        predicts(&project, "--ranks 2", &[expected]);
    }
    let least = "unsigned long own = 1 - 2 * rank, least; MPI_Allreduce(&own, &least, 1, MPI_UNSIGNED_LONG, MPI_MIN, MPI_COMM_WORLD);";
    predicts(&program(&format!("{least} if (rank == 0) SEND(least % 9, 1);")), "--ranks 2", &["0,1,1,?"]);
}

#[test]
fn the_distance_between_two_variables_is_not_known() {
    let apart = "MPI_Aint places[2], low, extent; MPI_Datatype both; MPI_Get_address(&rank, places);
        MPI_Get_address(&size, places + 1); places[1] -= places[0]; places[0] = 0;
        MPI_Type_create_hindexed(2, (int[]){1, 1}, places, MPI_INT, &both); MPI_Type_get_extent(both, &low, &extent);";
    for count in ["places[1] & 63", "(int)places[1]", "places[1] > 0", "low == 0", "extent % 64"] {
        predicts(&program(&format!("{apart} if (rank == 0) SEND({count}, 1);")), "--ranks 2", &["0,1,1,?"]);
    }
}
