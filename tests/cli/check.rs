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
