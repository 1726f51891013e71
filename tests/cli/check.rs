//! `check`: its rules, what it must leave alone, and its output.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::{Mpi, Project, repository};
use crate::traces::record;

/// A program around statements, with the names that the examples in `docs/check.md` use.
fn program(body: &str) -> Project {
    let window = if body.contains("window") {
        ["MPI_Win_create(shown, sizeof shown, sizeof(int), MPI_INFO_NULL, world, &window);", "MPI_Win_free(&window);"]
    } else {
        ["", ""]
    };
    let source = format!(
        "#include <mpi.h>\n#include <stdio.h>\n#include <stdlib.h>\nint main(int argc, char **argv) {{\n\
         int rank, size, out[8] = {{0}}, in[8] = {{0}}, shown[8] = {{0}}; MPI_Status status; MPI_Request request;\n\
         MPI_Win window; MPI_Comm world = MPI_COMM_WORLD; MPI_Init(&argc, &argv);\n\
         MPI_Comm_rank(world, &rank); MPI_Comm_size(world, &size);\n\
         int left = (rank + size - 1) % size, right = (rank + 1) % size;\n{}\n{body}\n{}\nMPI_Finalize();\n}}\n",
        window[0], window[1]
    );
    Project::with(&[("main.c", &source)])
}

/// Also asserts that the exit status tells of errors.
#[track_caller]
fn check(project: &Project, arguments: &str) -> Value {
    let ran = project.mpiweave(&format!("check --format json {arguments}"));
    let report = ran.json();
    ran.exits(items(&report["findings"]).iter().any(|finding| finding["severity"] == "error").into());
    report
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn rules(report: &Value) -> Vec<&str> {
    items(&report["findings"]).iter().map(|finding| finding["rule"].as_str().unwrap()).collect()
}

/// With three ranks, the statements break just these rules, and are followed to their end.
#[track_caller]
fn breaks(body: &str, expected: &[&str]) {
    let report = check(&program(body), "main.c --ranks 3");
    assert_eq!(rules(&report), expected, "{body}\n{report:#}");
    assert_eq!(report["unchecked"], json!([]), "{body}");
}

fn counts(list: &str) -> BTreeSet<u64> {
    let range = |item: &str| {
        let (first, last) = item.split_once("..").unwrap_or((item, item));
        first.parse::<u64>().unwrap()..=last.parse().unwrap()
    };
    list.split(',').flat_map(range).collect()
}

/// A fixture's head gives the `run`, each `rule` that may name the bug, and the counts at which it `fails`.
#[test]
fn each_bug_is_found_at_its_line_and_rank_counts_and_its_fix_is_clean() {
    for entry in fs::read_dir(repository("fixtures/check")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let project = Project::fixture(&format!("check/{name}"));
        let source = project.read("main.c");
        let field = |key: &str| source.lines().find_map(|line| line.strip_prefix(&format!(" * {key}: ")));
        let run = field("run").unwrap();
        let (ranks, arguments) = run.split_once(' ').unwrap_or((run, ""));
        let report = check(&project, &format!("main.c --ranks {ranks} -- {arguments}"));
        let Some(allowed) = field("rule") else {
            assert!(rules(&report).is_empty() && !items(&report["unchecked"]).is_empty(), "{name}: {report:#}");
            continue;
        };
        let findings = items(&report["findings"]);
        assert!(rules(&report).iter().all(|rule| allowed.contains(rule)), "{name}: {report:#}");
        let failing = findings.iter().flat_map(|finding| items(&finding["ranks"])).filter_map(Value::as_u64);
        assert_eq!(BTreeSet::from_iter(failing), counts(field("fails").unwrap_or(ranks)), "{name}");
        let lines = findings.iter().flat_map(|it| items(&it["related"]).iter().chain([&it["position"]]));
        let mut lines = lines.filter_map(|place| source.lines().nth(place["line"].as_u64()? as usize - 1));
        assert!(lines.any(|line| line.contains("/* here */")), "{name}: {report:#}");
        let fixed = check(&project, &format!("fixed.c --ranks {ranks} -- {arguments}"));
        assert_eq!(fixed, json!({"version": 1, "findings": [], "unchecked": []}), "{name}");
    }
}

#[test]
fn the_manuals_examples_break_their_rules_and_their_fixes_do_not() {
    let manual = fs::read_to_string(repository("docs/check.md")).unwrap();
    for section in manual.split("\n### ").skip(1) {
        let rule = section.lines().next().unwrap();
        let example = section.split("```diff\n").nth(1).unwrap().split("```").next().unwrap();
        let without = |mark: char| {
            example.lines().filter(|line| !line.starts_with(mark)).map(|line| &line[2..]).collect::<Vec<_>>().join("\n")
        };
        breaks(&without('+'), &[rule]);
        breaks(&without('-'), &[]);
    }
}

#[test]
fn a_nonblocking_wildcard_races_only_if_the_order_does_harm() {
    let gather = |second: &str| {
        format!(
            "if (rank > 0) MPI_Send(out, 1, MPI_INT, 0, 0, world);
             else {{
                 MPI_Irecv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, world, &request);
                 MPI_Wait(&request, &status);
                 MPI_Recv(in, 1, MPI_INT, {second}, 0, world, &status);
             }}"
        )
    };
    breaks(&gather("2"), &["message-race"]);
    breaks(&gather("MPI_ANY_SOURCE"), &[]);
    breaks(&gather("3 - status.MPI_SOURCE"), &[]);
}

#[test]
fn a_turn_that_differs_from_the_earlier_ones_is_checked() {
    let steps = |room: &str, root: &str| {
        format!(
            "for (int step = 0; step < 5; step++) {{
                 MPI_Sendrecv(out, 8, MPI_INT, right, 0, in, {room}, MPI_INT, left, 0, world, &status);
                 MPI_Bcast(out, 1, MPI_INT, {root}, world);
             }}"
        )
    };
    breaks(&steps("8", "0"), &[]);
    breaks(&steps("8 - (step == 3 && rank == 1)", "0"), &["truncation"]);
    breaks(&steps("8", "step == 3 ? rank : 0"), &["collective-mismatch"]);
}

#[test]
fn polling_is_followed() {
    let send = "MPI_Isend(out, 8, MPI_INT, right, 0, world, &request); int done = 0, which;";
    let receive = "MPI_Recv(in, 8, MPI_INT, left, 0, world, &status);";
    breaks(&format!("{send} {receive} while (!done) MPI_Test(&request, &done, &status); out[0] = 1;"), &[]);
    breaks(&format!("{send} {receive} MPI_Waitany(1, &request, &which, &status); out[0] = 1;"), &[]);
    breaks(
        &format!(
            "{send} while (!done) MPI_Iprobe(left, 0, world, &done, &status); {receive} MPI_Wait(&request, &status);"
        ),
        &[],
    );
    breaks(&format!("{send} {receive} MPI_Test(&request, &done, &status);"), &["never-completed"]);
}

#[test]
fn locks_and_exposure_epochs_order_accesses() {
    let put = |lock: &str| {
        format!(
            "MPI_Win_lock({lock}, 0, 0, window); MPI_Put(out, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
             MPI_Win_unlock(0, window);"
        )
    };
    breaks(&put("MPI_LOCK_EXCLUSIVE"), &[]);
    breaks(&put("MPI_LOCK_SHARED"), &["one-sided-race"]);
    let exposed = |early: &str, late: &str| {
        format!(
            "MPI_Group all, from, to; MPI_Comm_group(world, &all);
             MPI_Group_incl(all, 1, &left, &from); MPI_Group_incl(all, 1, &right, &to);
             MPI_Win_post(from, 0, window); MPI_Win_start(to, 0, window);
             MPI_Put(out, 1, MPI_INT, right, 0, 1, MPI_INT, window);
             MPI_Win_complete(window); {early} MPI_Win_wait(window); {late}
             MPI_Group_free(&all); MPI_Group_free(&from); MPI_Group_free(&to);"
        )
    };
    breaks(&exposed("", "in[0] = shown[0];"), &[]);
    breaks(&exposed("in[0] = shown[0];", ""), &["one-sided-race"]);
}

#[test]
fn handles_are_followed_through_long_loops_and_operators() {
    let types = |freed: u32| {
        format!(
            "for (int i = 0; i < 1000; i++) {{
                 MPI_Datatype pair; MPI_Type_contiguous(2, MPI_INT, &pair);
                 if (i < {freed}) MPI_Type_free(&pair);
             }}"
        )
    };
    breaks(&types(1000), &[]);
    breaks(&types(999), &["leak"]);
    let project = program(
        "void add(void *, void *, int *, MPI_Datatype *);
         MPI_Op op; MPI_Op_create(add, 1, &op); out[0] = 3;
         MPI_Allreduce(out, in, 1, MPI_INT, op, world); MPI_Op_free(&op);
         MPI_Bcast(out, in[0], MPI_INT, 0, world);",
    );
    let add = "void add(void *a, void *b, int *n, MPI_Datatype *type) { *(int *)b += *(int *)a; }\n";
    project.write("main.c", project.read("main.c") + add);
    assert_eq!(rules(&check(&project, "main.c --ranks 2")), [""; 0]);
    assert_eq!(rules(&check(&project, "main.c --ranks 3")), ["buffer-overrun"]);
}

#[test]
fn what_a_long_loop_fills_counts_as_set() {
    let filling = |from: u32| {
        format!(
            "int *roots = malloc(9000 * sizeof *roots);
             for (int i = {from}; i < 9000; i++) roots[i] = i % size;
             MPI_Bcast(out, 1, MPI_INT, roots[0], world);"
        )
    };
    breaks(&filling(0), &[]);
    breaks(&filling(1), &["invalid-argument"]);
}

/// With three ranks, nothing is found in the statements, and they are not called clean for that reason.
#[track_caller]
fn leaves_open(body: &str, reason: &str) {
    let report = check(&program(body), "main.c --ranks 3");
    assert_eq!(rules(&report), [""; 0], "{body}\n{report:#}");
    assert!(report["unchecked"].to_string().contains(reason), "{body}\n{report:#}");
}

#[test]
fn each_rank_has_its_own_size_and_its_own_end_of_an_object() {
    for allocation in [
        "int cells[2 + rank];",
        "int *cells = __builtin_alloca(8 + 4 * rank);",
        "int *cells; MPI_Alloc_mem(8 + 4 * rank, MPI_INFO_NULL, &cells);",
        "void *cells; posix_memalign(&cells, 64, 8 + 4 * rank);",
    ] {
        breaks(&format!("{allocation} MPI_Bcast(cells, 2, MPI_INT, 0, world);"), &[]);
        breaks(&format!("{allocation} MPI_Bcast(cells, 4, MPI_INT, 0, world);"), &["buffer-overrun"]);
    }
    leaves_open("int *cells = malloc(getchar()); MPI_Bcast(cells, 4, MPI_INT, 0, world);", "the size of `cells`");
    let freeing = "int *cells = calloc(4, 4); if (rank == 1) free(cells);";
    breaks(&format!("{freeing} MPI_Bcast(cells, 4, MPI_INT, 0, world);"), &["invalid-argument"]);
    breaks(&format!("{freeing} MPI_Bcast(rank == 1 ? in : cells, 4, MPI_INT, 0, world);"), &[]);
}

#[test]
fn the_receive_of_a_matched_probe_is_compared_with_its_message() {
    let receiving = |receive: &str| {
        format!(
            "MPI_Message message; MPI_Request second; MPI_Isend(out, 4, MPI_INT, right, 0, world, &request);
             MPI_Mprobe(MPI_ANY_SOURCE, 0, world, &message, &status); {receive} MPI_Wait(&request, &status);"
        )
    };
    breaks(&receiving("MPI_Mrecv(in, 4, MPI_INT, &message, &status);"), &[]);
    breaks(&receiving("MPI_Mrecv(in, 2, MPI_INT, &message, &status);"), &["truncation"]);
    breaks(&receiving("float real[4]; MPI_Mrecv(real, 4, MPI_FLOAT, &message, &status);"), &["type-mismatch"]);
    let start = "MPI_Imrecv(in, 4, MPI_INT, &message, &second);";
    breaks(&receiving(&format!("{start} MPI_Wait(&second, &status); in[0] = 1;")), &[]);
    breaks(&receiving(&format!("{start} in[0] = 1; MPI_Wait(&second, &status);")), &["pending-buffer"]);
}

#[test]
fn a_block_beyond_the_edge_of_a_grid_is_the_programs_own() {
    for exchange in [
        "MPI_Ineighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, line, &request);",
        "MPI_Ineighbor_alltoallv(out, counts, places, MPI_INT, in, counts, places, MPI_INT, line, &request);",
    ] {
        let writing = |rank: u32| {
            format!(
                "MPI_Comm line; int counts[] = {{1, 1}}, places[] = {{0, 1}};
                 MPI_Cart_create(world, 1, &size, out, 0, &line);
                 {exchange} if (rank == {rank}) in[0] = 5; MPI_Wait(&request, &status); MPI_Comm_free(&line);"
            )
        };
        breaks(&writing(0), &[]);
        breaks(&writing(1), &["pending-buffer"]);
    }
}

#[test]
fn reductions_in_place_need_room_for_all_their_input() {
    let block = |count: u32| format!("MPI_Reduce_scatter_block(MPI_IN_PLACE, in, {count}, MPI_INT, MPI_SUM, world);");
    breaks(&block(2), &[]);
    breaks(&block(3), &["buffer-overrun"]);
    breaks("MPI_Reduce_scatter(MPI_IN_PLACE, in, (int[]){3, 3, 2}, MPI_INT, MPI_SUM, world);", &[]);
    breaks("MPI_Reduce_scatter(MPI_IN_PLACE, in, (int[]){3, 3, 3}, MPI_INT, MPI_SUM, world);", &["buffer-overrun"]);
    breaks("MPI_Reduce_local(out, in, 9, MPI_INT, MPI_SUM);", &["buffer-overrun"]);
}

#[test]
fn a_buffer_is_worked_out_only_while_that_is_cheap() {
    let body = |turns: u32| {
        format!(
            "int at = 0; for (int i = 0; i < {turns}; i++) at = (5 * at + i) % 7;
             MPI_Sendrecv(out, 1, MPI_INT, right, 0, in + 8 + at, 1, MPI_INT, left, 0, world, &status);"
        )
    };
    breaks(&body(20_000), &["buffer-overrun"]);
    leaves_open(&body(3_000_000), "`--effort thorough` may settle it");
}

#[test]
fn what_is_not_followed_is_never_clean() {
    let pending = |work: &str| {
        format!(
            "void cblas_dscal(int, double, double *, int); double halo[8] = {{0}}, other[8] = {{0}};
             MPI_Irecv(halo, 8, MPI_DOUBLE, left, 0, world, &request); MPI_Send(other, 8, MPI_DOUBLE, right, 0, world);
             {work} MPI_Wait(&request, &status);"
        )
    };
    breaks(&pending("cblas_dscal(8, 2, other, 1);"), &[]);
    leaves_open(&pending("cblas_dscal(8, 2, halo, 1);"), "`MPI_Irecv` holds");
    leaves_open(
        "if (rank > 0) MPI_Send(out, 1, MPI_INT, 0, 0, world);
         for (int i = 1; rank == 0 && i < size; i++) MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, world, &status);
         if (rank == 0 && status.MPI_SOURCE == 1 && getchar() == 'y') MPI_Recv(in, 1, MPI_INT, 1, 0, world, &status);",
        "with other timing",
    );
}

#[test]
fn a_wildcard_gets_no_message_that_a_lock_holds_back() {
    let (lock, unlock) = ("MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);", "MPI_Win_unlock(0, window);");
    let [send, receive] = ["MPI_Send(out, 1, MPI_INT,", "MPI_Recv(in, 1, MPI_INT,"];
    let body = format!(
        "if (rank == 0) {{
             {lock} {send} 1, 0, world); {send} 2, 0, world);
             {receive} MPI_ANY_SOURCE, 0, world, &status); {unlock} {receive} 1, 0, world, &status);
         }} else {{
             {receive} 0, 0, world, &status);
             if (rank == 1) {{ {lock} MPI_Put(out, 1, MPI_INT, 0, 0, 1, MPI_INT, window); {unlock} }}
             {send} 0, 0, world);
         }}"
    );
    breaks(&body, &[]);
    let put = "MPI_Put(out, 1, MPI_INT, 0, rank, 1, MPI_INT, window);";
    leaves_open(&format!("{lock} {put} MPI_Barrier(world); {unlock}"), "the holder of this lock");
}

#[test]
fn memory_that_is_freed_just_before_its_window_is_a_warning() {
    let freeing = |then: &str| {
        let body = format!(
            "MPI_Win own; int *cells = calloc(8, 4); MPI_Win_create(cells, 32, 4, MPI_INFO_NULL, world, &own);
             MPI_Win_fence(0, own); free(cells); {then} MPI_Win_free(&own);"
        );
        let report = check(&program(&body), "main.c --ranks 3");
        assert_eq!(rules(&report), ["pending-buffer"], "{report:#}");
        report["findings"][0]["severity"].clone()
    };
    assert_eq!([freeing(""), freeing("MPI_Win_fence(0, own);")], ["warning", "error"]);
}

#[test]
fn matrix_points_to_check_from_the_errors_that_it_meets() {
    for (body, warning) in [
        ("MPI_Recv(in, 1, MPI_INT, left, 0, world, &status);", "deadlock"),
        ("MPI_Send(out, 1, MPI_INT, size, 0, world);", "does not have"),
        ("if (rank) MPI_Barrier(world); else MPI_Bcast(in, 1, MPI_INT, 0, world);", "other members call"),
        ("MPI_Bcast(in, 1, MPI_INT, rank, world);", "rank 1 names root 1"),
        ("MPI_Sendrecv(out, 8, MPI_INT, right, 0, in, 4, MPI_INT, left, 0, world, &status);", "room for 16 bytes"),
    ] {
        program(body).mpiweave("matrix main.c --ranks 2").ok().says(warning).says("`mpiweave check`");
    }
}

#[test]
fn an_input_that_only_one_rank_tests_is_a_warning() {
    let leaving = |who: &str| {
        program(&format!(
            "if ({who} && !fopen(\"deck\", \"r\")) {{ MPI_Finalize(); return 0; }}\nMPI_Bcast(out, 1, MPI_INT, 0, world);"
        ))
    };
    let report = check(&leaving("rank == 0"), "main.c --ranks 3");
    assert_eq!((rules(&report), &report["findings"][0]["severity"]), (vec!["collective-mismatch"], &json!("warning")));
    assert_eq!(rules(&check(&leaving("rank >= 0"), "main.c --ranks 3")), [""; 0]);
}

#[test]
fn every_format_names_the_rule_and_the_line() {
    let project = Project::fixture("check/butterfly-without-guard");
    let line = 1 + project.read("main.c").lines().position(|line| line.contains("/* here */")).unwrap();
    let run = |options: &str| project.mpiweave(&format!("check main.c --ranks 2..4 {options}")).exits(1);
    run("").prints("invalid-argument").prints(&format!("main.c:{line}:"));
    run("--format short").prints(&format!("main.c:{line}:")).prints("[invalid-argument]");
    run("--format sarif -o found.sarif");
    let sarif: Value = serde_json::from_str(&project.read("found.sarif")).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert_eq!(result["ruleId"], "invalid-argument");
    assert_eq!(result["locations"][0]["physicalLocation"]["region"]["startLine"], line);
}

#[test]
fn comments_options_and_the_configuration_silence_rules() {
    let leaking = |comment: &str| program(&format!("MPI_Comm copy;\n{comment}\nMPI_Comm_dup(world, &copy);"));
    let is_silent = |project: &Project, options: &str| rules(&check(project, &format!("main.c {options}"))).is_empty();
    assert!(is_silent(&leaking("// mpiweave: ignore leak: it lives as long as the run"), "--ranks 2"));
    let project = leaking("// mpiweave: ignore deadlock");
    assert!(!is_silent(&project, "--ranks 2"));
    assert!(is_silent(&project, "--ranks 2 --ignore leak"));
    assert!(is_silent(&project, "--ranks 2 --rules deadlock,epoch"));
    project.mpiweave("check main.c --ranks 2 --ignore leek").exits(2).says("leak");
    project.write("mpiweave.toml", "[check]\nranks = \"1..3\"\nignore = [\"leak\"]\n");
    assert!(is_silent(&project, ""));
}

#[test]
fn a_trace_shows_that_a_run_needed_buffering() {
    let project =
        program("MPI_Send(out, 1, MPI_INT, right, 0, world);\nMPI_Recv(in, 1, MPI_INT, left, 0, world, &status);");
    project.build(Mpi::OpenMpi, "-g -Wno-unused main.c");
    record(&project, Mpi::OpenMpi, 2, "").ok();
    let report = check(&project, "run.trace");
    assert_eq!(rules(&report), ["needs-buffering"]);
    assert_eq!(report["findings"][0]["position"]["line"], 10);
    assert_ne!(report["unchecked"], json!([]));
}

#[test]
fn matrix_does_not_trust_a_buffer_that_is_refilled_while_it_is_sent() {
    let project = program(
        "out[0] = 2; MPI_Isend(out, 1, MPI_INT, right, 0, world, &request); out[0] = 3;
         MPI_Recv(in, 1, MPI_INT, left, 0, world, &status); MPI_Wait(&request, &status);
         MPI_Sendrecv(out, in[0], MPI_INT, right, 0, in, 8, MPI_INT, left, 0, world, &status);",
    );
    project.mpiweave("matrix main.c --ranks 2 --format csv").ok().prints("0,1,2,?");
}

#[test]
fn a_large_run_names_ranks_and_not_their_cohorts() {
    let ring = "MPI_Sendrecv(out, 4, MPI_INT, right, 0, in, 4, MPI_INT, left, 0, world, &status);";
    let leak = "MPI_Datatype pair; if (rank > 1700) MPI_Type_contiguous(2, MPI_INT, &pair);";
    program(ring).mpiweave("check main.c --ranks 1000000").ok().prints("Every run was followed to its end");
    let report = check(&program(&format!("{ring}\n{leak}")), "main.c --ranks 3000");
    assert_eq!(rules(&report), ["leak"]);
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("rank 1701 never"), "{report:#}");
    let costly = format!("for (int i = 0; i < 400; i++) if (i * i % 7) {ring}\nif (rank * 0.5 > 7.2) out[0] = 1;");
    let report = check(&program(&costly), "main.c --ranks 1000000");
    assert!(report["unchecked"][0]["reason"].as_str().unwrap().contains("only rank by rank"), "{report:#}");
    let longer = ring.replace("out, 4", "out, rank == 2500 ? 5 : 4");
    let report = check(&program(&longer), "main.c --ranks 3000");
    assert_eq!(rules(&report), ["truncation"]);
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("rank 2501 receives"), "{report:#}");
}

#[test]
fn a_wait_that_one_rank_skips_in_one_step_of_many_is_missed_by_nobody() {
    let steps = "for (int step = 0; step < 20000; step++) {
        MPI_Isend(out, 8, MPI_INT, right, 0, world, &request);
        MPI_Recv(in, 8, MPI_INT, left, 0, world, &status);
        if (step != 400 || rank != size - 1) MPI_Wait(&request, &status);
    }";
    for ranks in [8, 4096] {
        assert_eq!(rules(&check(&program(steps), &format!("main.c --ranks {ranks}"))), ["never-completed"]);
    }
}

#[test]
fn an_attached_buffer_and_a_file_offset_are_checked() {
    let open =
        r#"MPI_File file; MPI_File_open(world, "out", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);"#;
    let write = format!("{open} MPI_File_write_at_all(file, 4 - 8 * rank, out, 1, MPI_INT, &status);");
    let cases = [
        ("MPI_Buffer_attach(out, 1000);", "buffer-overrun"),
        ("MPI_Buffer_attach(out, 4 - 8 * rank);", "invalid-argument"),
        (&write, "invalid-argument"),
    ];
    for (case, rule) in cases {
        assert_eq!(rules(&check(&program(case), "main.c --ranks 2")), [rule], "{case}");
    }
}
