//! Each reason for which an `MPI_Allreduce` stays. `fixtures/overlap/reductions.c` holds the cases that are run.

use super::{Rewrite, rewritten};
use crate::rewrite::Pass;

const SUM: &str = "MPI_Allreduce(&mine, &all, 1, MPI_INT, MPI_SUM, W);";

/// `call` is on line 9, and the work follows `after`.
fn rewrite(globals: &str, [before, call, after, later]: [&str; 4]) -> Rewrite {
    let source = format!(
        "#include <math.h>\n#include <mpi.h>\n#include <stdio.h>\n#define W MPI_COMM_WORLD
static int rank, mine, all, other, sum, many[2000]; static double x[9], own, best; {globals}
static void work(void) {{ for (int i = 0; i < 9; i++) sum += i; }}
int main(int argc, char **argv) {{ MPI_Init(&argc, &argv); MPI_Comm_rank(W, &rank); scanf(\"%lf\", x);
{before}\n{call}\n{after}\nwork();\nsum += all + (best > 1) + many[0];\n{later}\nreturn MPI_Finalize() + sum;\n}}\n"
    );
    rewritten(&source, &[Pass::Overlap])
}

/// The rule that keeps the call on line 9 as it is, or "posted".
fn verdict(globals: &str, body: [&str; 4]) -> &'static str {
    let Rewrite { text, refusals } = rewrite(globals, body);
    let rule = refusals.iter().find(|it| it.0 == 9).map(|it| it.1);
    assert!(rule.is_some() || text.contains("MPI_Iallreduce"), "{text}");
    rule.unwrap_or("posted")
}

#[test]
fn the_wait_stands_after_the_work() {
    let text = rewrite("", ["", SUM, "", ""]).text;
    let expected = "MPI_Request request;\nMPI_Iallreduce(&mine, &all, 1, MPI_INT, MPI_SUM, W, &request);\n\nwork();\n\
                    MPI_Wait(&request, MPI_STATUS_IGNORE);\nsum += all";
    assert!(text.contains(expected), "{text}");
}

#[test]
fn only_what_is_exact_in_any_order_is_posted() {
    let cases = [
        ("MPI_IN_PLACE, &all, 1, MPI_INT, MPI_BOR", "posted"),
        ("&own, &best, 1, MPI_DOUBLE, MPI_SUM", "inexact-reduction"),
        ("&mine, &all, 1, MPI_UNSIGNED, MPI_MAX", "inexact-reduction"),
        ("&mine, &all, 2, MPI_SHORT, MPI_SUM", "inexact-reduction"),
        ("&mine, &all, 1, MPI_INT, argc > 1 ? MPI_SUM : MPI_MAX", "inexact-reduction"),
    ];
    for (arguments, expected) in cases {
        assert_eq!(verdict("", ["", &format!("MPI_Allreduce({arguments}, W);"), "", ""]), expected, "{arguments}");
    }
}

#[test]
fn a_floating_point_extreme_must_be_of_numbers_from_zero_up() {
    let peak =
        "static double peak(void) { double p = 0; for (int i = 0; i < 9; i++) if (x[i] > p) p = x[i]; return p; }";
    let cases = [
        ("own = x[0] > own ? x[0] : own;", true),
        ("if (own < x[0]) own = x[0];", true),
        ("own = 1e9; if (fabs(x[0]) < own) own = fabs(x[0]);", true),
        ("own = fmax(own, fabs(x[0]));", true),
        ("own = peak();", true),
        ("own = x[0];", false),
        ("own = fabs(x[0]);", false),
        ("own = fmax(own, x[0]);", false),
        ("own = own > x[0] ? own : x[0];", false),
        ("if (x[0] >= own) own = x[0];", false),
        ("own = -1; if (x[0] > own) own = x[0];", false),
        ("own = 1; if (x[0] < own) own = x[0];", false),
        ("*(long *)&own = argc;", false),
        (
            "_Pragma(\"omp parallel for reduction(max:own)\") for (int i = 0; i < 9; i++) if (x[i] > own) own = x[i];",
            false,
        ),
    ];
    for (before, is_exact) in cases {
        let found = verdict(peak, [before, "MPI_Allreduce(&own, &best, 1, MPI_DOUBLE, MPI_MAX, W);", "", ""]);
        assert_eq!(found, if is_exact { "posted" } else { "inexact-reduction" }, "{before}");
    }
    let in_place =
        |before| verdict("", [before, "MPI_Allreduce(MPI_IN_PLACE, &best, 1, MPI_DOUBLE, MPI_MIN, W);", "", ""]);
    assert_eq!(["best = rank ? 2 : 0.5;", "best = x[0];"].map(in_place), ["posted", "inexact-reduction"]);
}

#[test]
fn every_member_must_make_the_same_change() {
    let rival = |arguments: &str| format!("MPI_Allreduce(&mine, &other, {arguments});");
    let on_some_ranks = |arguments: &str| format!("if (rank < 2) {}", rival(arguments));
    let cases = [
        (rival("1, MPI_INT, MPI_SUM, W"), "posted"),
        (format!("for (int t = 0; t < argc; t++) {}", rival("1, MPI_INT, MPI_SUM, W")), "posted"),
        (on_some_ranks("1, MPI_INT, MPI_MAX, W"), "posted"),
        (on_some_ranks("0, MPI_INT, MPI_SUM, W"), "posted"),
        (on_some_ranks("1, MPI_INT, MPI_SUM, W"), "ranks-may-differ"),
        (on_some_ranks("1, MPI_UNSIGNED, MPI_SUM, W"), "ranks-may-differ"),
        (rival("1, MPI_INT, MPI_SUM, rank ? W : MPI_COMM_SELF"), "ranks-may-differ"),
        (
            rival("1, MPI_INT, rank ? MPI_SUM : MPI_MAX, W") + &on_some_ranks("1, MPI_INT, MPI_MAX, W"),
            "ranks-may-differ",
        ),
        (format!("#ifdef A\n{}\n#endif", on_some_ranks("1, MPI_INT, MPI_SUM, W")), "posted"),
    ];
    for (later, expected) in &cases {
        assert_eq!(verdict("", ["", SUM, "", later]), *expected, "{later}");
    }
    assert!(rewrite("", ["", SUM, "", &cases[8].0]).text.contains("#if !defined(A)\nMPI_Request request;"));
    assert_eq!(verdict("", ["if (rank) {", SUM, "", &format!("}} else {SUM}")]), "ranks-may-differ");
    assert_eq!(verdict("", ["if (rank < 2) {", SUM, "", "}"]), "posted");
}

#[test]
fn ranks_may_differ_by_a_copied_struct_errno_an_address_or_a_group() {
    let globals = "typedef struct { int rank, size; } Team; int *__errno_location(void);";
    let otherwise = format!("}} else {SUM}");
    for (before, expected) in [
        ("Team team = {argc, 2}, copy = team; if (copy.rank) {", "posted"),
        ("Team team = {rank, 2}, copy = team; if (copy.rank) {", "ranks-may-differ"),
        ("Team team, copy; team.rank = rank; copy = team; if (copy.rank) {", "ranks-may-differ"),
        ("own = log(rank); if (*__errno_location()) {", "ranks-may-differ"),
        ("if ((long)&rank & 4096) {", "ranks-may-differ"),
    ] {
        assert_eq!(verdict(globals, [before, SUM, "", &otherwise]), expected, "{before}");
    }
    let pairs = "MPI_Comm left, right; MPI_Group g; MPI_Comm_create_group(W, g, 0, &left); MPI_Comm_create_group(W, g, 0, &right);";
    let [on_left, on_right] = ["left", "right"].map(|it| SUM.replace("W)", &format!("{it})")));
    assert_eq!(verdict("", [pairs, &on_left, "", &on_right]), "ranks-may-differ");
}

#[test]
fn a_compound_literal_outlives_the_wait() {
    let call = SUM.replace("&mine", "&(int){1}");
    assert_eq!(verdict("", ["", &call, "", ""]), "posted");
    assert_ne!(verdict("", ["if (argc < 2)", &call, "", ""]), "posted");
    assert_ne!(verdict("", ["{", &call, "}", ""]), "posted");
}

#[test]
fn all_that_may_take_part_must_be_in_view() {
    for later in [
        "elsewhere();",
        "MPI_Comm parent; MPI_Comm_get_parent(&parent);",
        "MPI_Comm_set_errhandler(W, MPI_ERRORS_RETURN);",
    ] {
        assert_eq!(verdict("void elsewhere(void);", ["", SUM, "", later]), "program-not-known", "{later}");
    }
}

#[test]
fn what_stops_any_wait_stops_this_one() {
    let cases = [
        ("sum += all;", "buffer-in-use"),
        ("mine = 0;", "buffer-in-use"),
        ("sum += mine;", "posted"),
        ("puts(\"all are here\");", "input-output"),
        ("best = MPI_Wtime();", "timed"),
        ("MPI_Barrier(W);", "posted"),
    ];
    for (after, expected) in cases {
        assert_eq!(verdict("", ["", SUM, after, ""]), expected, "{after}");
    }
    let wildcard = "MPI_Recv(&other, 1, MPI_INT, MPI_ANY_SOURCE, 0, W, MPI_STATUS_IGNORE);";
    assert_eq!(verdict("", ["", SUM, "MPI_Send(&mine, 1, MPI_INT, 0, 0, W);", wildcard]), "order-revealed");
    assert_eq!(verdict("", ["for (int t = 0; t < 2; t++) {", SUM, "}", ""]), "no-work");
    assert_eq!(verdict("", ["", &format!("P{SUM}"), "", ""]), "other-mode");
}

#[test]
fn a_large_reduction_needs_a_loop_that_can_test_it() {
    let call = "MPI_Allreduce(MPI_IN_PLACE, many, 2000, MPI_INT, MPI_SUM, W);";
    assert_eq!(verdict("", ["", call, "", ""]), "no-progress");
    let text = rewrite("", ["", call, "for (int t = 0; t < 9; t++) work();", ""]).text;
    assert!(text.contains("if (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);"), "{text}");
}

#[test]
fn builds_with_an_older_mpi_keep_the_blocking_call() {
    assert_eq!(verdict("", ["", SUM, "", "#undef MPI_VERSION\n#define MPI_VERSION 2"]), "mpi-version");
    let text = rewrite("", ["", SUM, "", "#if MPI_VERSION < 3\nsum++;\n#endif"]).text;
    assert!(text.contains("#if MPI_VERSION >= 3\nMPI_Request request;\nMPI_Iallreduce("), "{text}");
    assert!(text.contains(&format!("#else\n{SUM}")), "{text}");
}
