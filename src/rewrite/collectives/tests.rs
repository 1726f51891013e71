//! What is replaced and how it reads, and a near miss for each rule. `tests/cli/collectives.rs` runs the results.

use crate::rewrite::Pass;
use crate::rewrite::tests::{Rewrite, rewritten};

const BROADCAST: &str = "if (rank == 0) for (int p = 1; p < size; p++) MPI_Send(a, n, MPI_INT, p, 0, W); else MPI_Recv(a, n, MPI_INT, 0, 0, W, S);";
const GATHER: &str = "if (rank == 0) for (int p = 1; p < size; p++) MPI_Recv(a + p * n, n, MPI_INT, p, 0, W, S); else MPI_Send(b, n, MPI_INT, 0, 0, W);";
const SUM: &str = "if (rank == 0) for (int p = 1; p < size; p++) { MPI_Recv(&y, 1, MPI_INT, p, 0, W, S); x += y; }
    else MPI_Send(&x, 1, MPI_INT, 0, 0, W);";
const RING: &str = "if (rank > 0) MPI_Recv(a, n, MPI_INT, rank - 1, 0, W, S); if (rank < size - 1) MPI_Send(a, n, MPI_INT, rank + 1, 0, W);";
const TREE: &str = "for (int m = 1; m < size; m *= 2) {
        if (rank < m && rank + m < size) MPI_Send(a, n, MPI_INT, rank + m, 0, W);
        if (rank >= m && rank < 2 * m) MPI_Recv(a, n, MPI_INT, rank - m, 0, W, S);
    }";

fn rewrite(body: &str) -> Rewrite {
    let source = format!(
        "#include <mpi.h>\n#include <stdio.h>\n#include <stdlib.h>\n#define W MPI_COMM_WORLD\n#define S MPI_STATUS_IGNORE
int main(int argc, char **argv) {{
    int rank, size, n = atoi(argv[1]), a[999], b[999], x, y, z;
    MPI_Status status;
    MPI_Init(&argc, &argv); MPI_Comm_rank(W, &rank); MPI_Comm_size(W, &size);
    x = rank;
    {body}
    printf(\"%d %d\", a[0], x);
    return MPI_Finalize();\n}}\n"
    );
    rewritten(&source, &[Pass::Collectives])
}

/// Checks each body against the text that it must gain, or the rule that must keep it, and reports all that fail.
fn check(cases: &[(String, &str)]) {
    let failures = cases.iter().filter_map(|(body, expected)| {
        let Rewrite { text, refusals, .. } = rewrite(body);
        let is_kept = text.contains(body.as_str()) && refusals.iter().any(|(_, rule)| rule == expected);
        let holds = if expected.contains(['_', '(']) { text.contains(expected) } else { is_kept };
        (!holds).then(|| format!("expected {expected}, got {refusals:?}\n{}", text.split("x = rank;").last().unwrap()))
    });
    let failures: Vec<String> = failures.collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_pattern_that_holds_at_every_size_leaves_only_the_collective() {
    let on_team = format!(
        "MPI_Comm team; MPI_Comm_split(W, rank % 2, 0, &team); MPI_Comm_rank(team, &rank); MPI_Comm_size(team, &size); {BROADCAST}"
    );
    check(&[
        (BROADCAST.into(), "rank;\n    MPI_Bcast(a, n, MPI_INT, 0, W);\n    printf"),
        (RING.into(), "rank;\n    MPI_Bcast(a, n, MPI_INT, 0, W);\n    printf"),
        (on_team.replace(", W", ", team"), "MPI_Bcast(a, n, MPI_INT, 0, team);"),
        (GATHER.into(), "MPI_Gather(MPI_IN_PLACE, 0, MPI_INT, a, n, MPI_INT, 0, W); else MPI_Gather(b, n, MPI_INT, NULL, 0,"),
        (GATHER.replace("p * n", "(p - 1) * n"), "displacements[p] = (p - 1) * n;\n"),
        (SUM.into(), "MPI_Reduce(MPI_IN_PLACE, &x, 1, MPI_INT, MPI_SUM, 0, W);"),
        (format!("const int *c = b; {}", BROADCAST.replace("Send(a", "Send(c")), "MPI_Bcast((void *)c, n,"),
        (format!("const int *c = b;\n#define C c + 4\n{}", BROADCAST.replace("Send(a", "Send(C")), "MPI_Bcast((void *)(C), n,"),
        (SUM.replace("x += y", "x = x && y"), "MPI_LAND"),
        (SUM.replace("x += y", "x = y < x ? y : x"), "MPI_MIN"),
        (SUM.replace("x += y", "x = y ^ x").replace("MPI_INT, p", "MPI_INT, MPI_ANY_SOURCE"), "MPI_BXOR"),
        (format!("if (rank == 0) n = getchar(); MPI_Bcast(&n, 1, MPI_INT, 0, W); {GATHER}"), "MPI_Gather("),
        (format!("for (z = 0; z < rank; z++) b[z] = 0; for (z = 0; z < n; z++) {{ {SUM} }}"), "MPI_Reduce("),
        (format!("if (rank == 1) MPI_Send(b, 1, MPI_INT, n, 5, W); if (rank == n) MPI_Recv(b, 1, MPI_INT, a[1], 5, W, S); {SUM}"), "MPI_Reduce("),
        ("if (rank == 0) for (int p = 1; p < size; p++) { y = a[p]; MPI_Send(&y, 1, MPI_INT, p, 0, W); } else MPI_Recv(&x, 1, MPI_INT, 0, 0, W, S);".into(), "MPI_Scatter(a, 1, MPI_INT, MPI_IN_PLACE"),
    ]);
}

/// A program that calls a function of this body twice.
fn rewrite_function(body: &str) -> String {
    let source = format!(
        "#include <mpi.h>\n#include <stdlib.h>\n#define W MPI_COMM_WORLD\n#define S MPI_STATUS_IGNORE
static void share(int *a, int n) {{
    int rank, size;
    MPI_Comm_rank(W, &rank); MPI_Comm_size(W, &size);
    {body}
}}
int main(void) {{ int a[4] = {{0}}; MPI_Init(0, 0); share(a, 4); share(a, 2); MPI_Finalize(); return a[0]; }}\n"
    );
    rewritten(&source, &[Pass::Collectives]).text
}

#[test]
fn ranks_may_return_early_only_if_they_skip_nothing_else() {
    let body = "if (rank) { MPI_Recv(a, n, MPI_INT, 0, 0, W, S); return; }
    for (int p = 1; p < size; p++) MPI_Send(a, n, MPI_INT, p, 0, W);";
    assert_eq!(rewrite_function(body).matches("MPI_Bcast(").count(), 2);
    assert!(!rewrite_function(&format!("{body} MPI_Send(a, 1, MPI_INT, 1, 0, W);")).contains("MPI_Bcast"));
}

#[test]
fn a_temporary_on_the_heap_is_not_read_by_the_next_call() {
    let body = "int *b = malloc(4 * n);
    if (rank) MPI_Send(a, n, MPI_INT, 0, 0, W);
    else for (int p = 1; p < size; p++) { MPI_Recv(b, n, MPI_INT, p, 0, W, S); for (int k = 0; k < n; k++) a[k] += b[k]; }";
    assert!(rewrite_function(&format!("{body} free(b);")).contains("MPI_Reduce"));
    assert!(!rewrite_function(&format!("{body} a[0] = b[0];")).contains("MPI_Reduce"));
}

#[test]
fn a_tree_keeps_the_original_for_sizes_that_were_not_tried() {
    let Rewrite { text, refusals, .. } = rewrite(TREE);
    assert!(text.contains("if (size <= 256) {") && text.contains("    } else {\n        for (int m = 1;"), "{text}");
    assert_eq!(text.matches("MPI_Bcast(a, n, MPI_INT, 0, W);").count(), 1);
    assert!(refusals.iter().all(|(_, rule)| *rule == "fallback"), "{refusals:?}");
}

#[test]
fn a_pattern_must_reach_every_rank_at_every_size() {
    check(&[
        (BROADCAST.replace("p < size", "p < size - 1").replace("else", "else if (rank < size - 1)"), "incomplete"),
        (GATHER.replace("p < size", "p < size && p < 1000").replace("else", "else if (rank < 1000)"), "not-proved"),
        (TREE.replace("m < size", "m < size && m < 64"), "incomplete"),
        (
            format!("if (rank < 30) {{ {} }}", RING.replace("rank < size - 1", "rank < size - 1 && rank < 29")),
            "incomplete",
        ),
        (
            RING.replace(
                "if (rank > 0)",
                "if (rank < size - 1) MPI_Send(a, n, MPI_INT, rank + 1, 0, W); if (rank > 0)",
            )
            .rsplit_once("if")
            .unwrap()
            .0
            .into(),
            "incomplete",
        ),
        (BROADCAST.replace("p++)", "p++) if (b[p])"), "unknown-condition"),
        (BROADCAST.replace("MPI_INT, p", "MPI_INT, b[p]"), "unknown-peer"),
        (BROADCAST.replace("0, 0, W, S", "0, 1, W, S"), "unmatched"),
    ]);
}

#[test]
fn both_ends_must_describe_the_same_data() {
    check(&[
        (BROADCAST.replace("Recv(a, n", "Recv(a, 999"), "different-layout"),
        (BROADCAST.replace("Recv(a, n, MPI_INT", "Recv(a, n, MPI_UNSIGNED"), "different-layout"),
        (format!("n += rank; {BROADCAST}"), "different-layout"),
        (format!("if (rank) n = 999; {BROADCAST}"), "different-layout"),
        (RING.replace("Send(a", "Send(b"), "different-layout"),
        (format!("static const int c[9] = {{1}}; {}", BROADCAST.replace("Send(a", "Send(c")), "read-only"),
        (GATHER.replace("p * n", "(size - p) * n"), "overlapping-blocks"),
        (GATHER.replace("p * n", "p"), "overlapping-blocks"),
        (
            BROADCAST.replace("MPI_Send(a, n, MPI_INT, p, 0, W);", "{ a[0]++; MPI_Send(a, n, MPI_INT, p, 0, W); }"),
            "buffer-in-use",
        ),
        (RING.replace("S);", "S); a[0]++;"), "buffer-in-use"),
        (GATHER.replace("MPI_Recv", "{ printf(\"%d\", a[1]); MPI_Recv").replace("S);", "S); }"), "buffer-in-use"),
    ]);
}

#[test]
fn a_reduction_must_be_exact_and_all_that_is_wanted() {
    let of_type = |ty: &str, name: &str| format!("{{ {ty} x = rank, y; {} a[0] = x; }}", SUM.replace("MPI_INT", name));
    check(&[
        (of_type("double", "MPI_DOUBLE"), "inexact-reduction"),
        (of_type("unsigned long", "MPI_UNSIGNED_LONG").replace("x += y", "if (y > x) x = y"), "inexact-reduction"),
        (of_type("int", "MPI_INTEGER").replace("x += y", "x = x && y"), "inexact-reduction"),
        (of_type("long", "MPI_OFFSET").replace("x += y", "if (y < x) x = y"), "inexact-reduction"),
        (of_type("int", "MPI_WCHAR"), "inexact-reduction"),
        (of_type("long", "MPI_OFFSET"), "MPI_SUM"),
        (of_type("short", "MPI_SHORT"), "not-a-reduction"),
        (SUM.replace("x += y", "x = 2 * x + y"), "not-a-reduction"),
        (SUM.replace("x += y", "x -= y"), "not-a-reduction"),
        (SUM.replace("x += y", "if (y > 0) x += y"), "not-a-reduction"),
        (SUM.replace("x += y", "if (y > x) { x = y; z = p; }"), "not-a-reduction"),
        (SUM.replace("x += y", "a[p % 2] += y"), "not-a-reduction"),
        (SUM.replace("x += y", "x += y; printf(\"%d\", x)"), "buffer-in-use"),
        (SUM.replace("x += y", "x += y; if (y < 0) abort()"), "buffer-in-use"),
        (format!("{SUM} a[0] = y;"), "buffer-in-use"),
        (SUM.replace("x += y", "x += y; puts(\"\")"), "other-work"),
        (
            format!(
                "if (rank < size - 1) {{ MPI_Recv(&y, 1, MPI_INT, rank + 1, 0, W, S); x += y; }} {}",
                "if (rank > 0) MPI_Send(&x, 1, MPI_INT, rank - 1, 0, W);"
            ),
            "buffer-in-use",
        ),
    ]);
}

#[test]
fn no_other_message_may_cross_or_be_confused() {
    let (send, receive) = ("MPI_Send(b, 1, MPI_INT, 2, 1, W);", "MPI_Recv(b, 1, MPI_INT, 1, 1, W, S);");
    check(&[
        (format!("if (rank == 2) {receive} {BROADCAST} if (rank == 1) {send}"), "crossing-message"),
        (format!("if (rank == b[0]) {send} {BROADCAST} if (rank == b[1]) {receive}"), "crossing-message"),
        (
            format!(
                "for (z = 0; z < 2; z++) {{ {BROADCAST} if (rank == 1 && !z) {send} if (rank == 2 && z) {receive} }}"
            ),
            "incomplete",
        ),
        (format!("if (rank == 1) MPI_Barrier(W); {BROADCAST} if (rank != 1) MPI_Barrier(W);"), "crossing-message"),
        (
            format!("for (z = 0; z < size; z++) {{ if (z == x * x % size) {{ {BROADCAST} }} MPI_Barrier(W); }}"),
            "crossing-message",
        ),
        (format!("if (b[0]) MPI_Recv(b, 1, MPI_INT, MPI_ANY_SOURCE, 0, W, S); {SUM}"), "uncertain-match"),
        (format!("if (b[rank]) MPI_Probe(0, 0, W, S); {SUM}"), "crossing-message"),
        (format!("{RING} MPI_Iprobe(0, 9, W, &z, S); a[0] = z;"), "order-visible"),
        (format!("MPI_Comm_set_errhandler(W, MPI_ERRORS_RETURN); {BROADCAST}"), "program-not-known"),
    ]);
}

#[test]
fn what_the_code_leaves_behind_must_be_unused_and_its_text_editable() {
    check(&[
        (format!("{} a[0] = status.MPI_TAG;", BROADCAST.replace("W, S", "W, &status")), "status-used"),
        (
            format!(
                "{} a[0] = z;",
                SUM.replace("int p = 1", "z = 1").replace("p < size; p++", "z < size; z++").replace(", p,", ", z,")
            ),
            "other-work",
        ),
        (BROADCAST.replace("0, 0, W, S", "0, (z = 0), W, S"), "side-effect"),
        (
            BROADCAST.replace("MPI_Send(a, n, MPI_INT, p, 0, W)", "MPI_Isend(a, n, MPI_INT, p, 0, W, malloc(8))"),
            "not-blocking",
        ),
        (
            format!(
                "\n#define GET MPI_Recv(a, n, MPI_INT, 0, 0, W, S)\n{}GET;",
                BROADCAST.split("MPI_Recv").next().unwrap()
            ),
            "macro",
        ),
        (BROADCAST.replace("p++)", "p++)\n#define SOME\n"), "preprocessor"),
    ]);
}

#[test]
fn statements_that_are_leapt_hide_no_jump_and_no_write() {
    let idle = "b[1]++; b[2]++;";
    let shared = BROADCAST.replace("int p", "z").replace("p <", "z <").replace("p++", "z++").replace(" p,", " z,");
    let rooted = |before: &str| {
        format!("y = 0; {idle} {before} {idle} {}", BROADCAST.replace("n, MPI_INT, 0,", "n, MPI_INT, y,"))
    };
    check(&[
        (rooted(""), "MPI_Bcast("),
        (rooted("if (n > 9) { y = 1; b[3]++; exit(1); }"), "MPI_Bcast("),
        (format!("{shared} {idle} z = 0; {idle} x = z;"), "rank;\n    MPI_Bcast("),
    ]);
    for before in ["if (n > 9) y = 1;", "y = 1; if (n > 9) goto on; y = 0; b[3]++; on: b[4]++;"] {
        assert!(!rewrite(&rooted(before)).text.contains("MPI_Bcast("), "{before}");
    }
    for after in
        ["x = z;", "if (n > 9) goto on; z = 0; on: x = z;", "do { if (n > 9) break; z = 0; } while (0); x = z;"]
    {
        let text = rewrite(&format!("z = 0; {shared} {idle} {after}")).text;
        assert!(text.contains("z++"), "{text}");
    }
}

#[test]
fn replacements_that_share_a_variable_need_no_round_each_and_the_last_removes_it() {
    let text = rewrite(&format!("int p;\n{}", format!("{}\n", BROADCAST.replace("int p", "p")).repeat(120))).text;
    assert_eq!(text.matches("MPI_Bcast(").count(), 120);
    assert!(!text.contains("int p;"), "{text}");
}

#[test]
fn a_root_is_not_named_by_a_variable_whose_assignment_another_replacement_drops() {
    let star = BROADCAST.replace("int p", "p");
    let ring = RING.replace("; if (rank <", "; p = 0; if (rank <");
    let text = rewrite(&format!("static int p = 1;\n{star}\n{star}\n{ring}\n{star}")).text;
    assert_eq!(text.matches("MPI_Bcast(a, n, MPI_INT, 0, W)").count(), 4, "{text}");
}

#[test]
fn a_communicator_that_may_be_null_on_some_ranks_decides_nothing_alike() {
    let split = "MPI_Comm team, none[1] = {MPI_COMM_NULL}; MPI_Comm_split(W, rank < 2 ? 0 : MPI_UNDEFINED, 0, &team);";
    let guarded = |test: &str| {
        rewrite(&format!("{split} y = {test}; if (y) {{ {BROADCAST} }} else MPI_Recv(a, n, MPI_INT, 0, 0, W, S);")).text
    };
    for test in ["team != MPI_COMM_NULL", "team != none[0]", "(long)team - (long)none[0]"] {
        assert!(!guarded(test).contains("MPI_Bcast"), "{test}");
    }
    assert!(rewrite(&format!("{split} if (n > 1) {{ {BROADCAST} }}")).text.contains("MPI_Bcast"));
}

#[test]
fn a_reduction_to_another_root_than_0_has_two_buffers_on_every_rank() {
    let last = SUM.replace("rank == 0", "rank == size - 1").replace("p = 1; p < size", "p = 0; p < size - 1");
    let text = rewrite(&last.replace("MPI_INT, 0, 0", "MPI_INT, size - 1, 0")).text;
    assert!(text.contains("int own = x;") && text.contains("MPI_Reduce(&own, &x, 1,"), "{text}");
    assert!(text.contains("MPI_Reduce(&x, &unused, 1,") && !text.contains("MPI_IN_PLACE"), "{text}");
}

#[test]
fn messages_that_order_the_ranks_stay() {
    let writes = "{ fclose(fopen(\"part\", \"a\")); MPI_Send(a, 1, MPI_INT, p, 0, W); }";
    let one = BROADCAST.replace("a, n", "a, 1");
    check(&[
        (RING.replace("(a, n", "(b, 1"), "signal"),
        (BROADCAST.replace("a, n", "a, 0"), "signal"),
        (one.replace("MPI_Send", "MPI_Ssend"), "signal"),
        (format!("{} remove(\"part\");", one.replace("MPI_Send(a, 1, MPI_INT, p, 0, W);", writes)), "order-visible"),
        (format!("if (rank == 1) remove(\"part\"); {RING} if (rank == 2) remove(\"part\");"), "order-visible"),
        (one.replace("(a, 1", "(b, 1"), "MPI_Bcast(b, 1,"),
    ]);
}

#[test]
fn a_thread_s_copy_of_a_variable_gives_it_no_value() {
    let rooted = BROADCAST.replace("n, MPI_INT, 0,", "n, MPI_INT, y,");
    let text = rewrite(&format!("y = 1;\n#pragma omp parallel private(y)\n{{ y = 0; }}\n{rooted}")).text;
    assert!(!text.contains("MPI_Bcast("), "{text}");
}

#[test]
fn one_rank_skips_a_collective_whose_arguments_may_need_a_peer() {
    let with = |start: &str, exchange: &str| format!("int *c = {start}; {} x = c[0];", exchange.replace("(a", "(c"));
    check(&[
        (with("size > 1 ? a : NULL", BROADCAST), "if (size > 1) MPI_Bcast(c, n,"),
        (with("size > 1 ? a : NULL", RING), "if (size > 1) MPI_Bcast(c, n,"),
        (
            with("size > 1 ? a : NULL", GATHER),
            "if (size > 1) MPI_Gather(MPI_IN_PLACE, 0, MPI_INT, c, n, MPI_INT, 0, W);\n    } else",
        ),
        (BROADCAST.replace("a, n", "a, 60 / (size - 1)"), "if (size > 1) MPI_Bcast(a, 60 / (size - 1),"),
        (with("malloc(4 * n)", BROADCAST), "n); MPI_Bcast(c, n,"),
    ]);
}

#[test]
fn a_count_that_is_multiplied_by_the_rank_must_be_shared_too() {
    let uneven = "y = 0; if (rank == 0) for (int p = 1; p < size; p++) { MPI_Recv(a + y, p * z, MPI_INT, p, 0, W, S); y += p * z; }
        else MPI_Send(b, rank * z, MPI_INT, 0, 0, W);";
    check(&[(format!("z = n; {uneven}"), "MPI_Gatherv("), (format!("z = getchar(); {uneven}"), "different-layout")]);
}

#[test]
fn the_null_rank_has_no_known_sign() {
    let ring = "y = rank ? rank - 1 : MPI_PROC_NULL; if (y != MPI_PROC_NULL) MPI_Recv(a, n, MPI_INT, y, 0, W, S);
        if (rank < size - 1) MPI_Send(a, n, MPI_INT, rank + 1, 0, W);";
    check(&[(ring.into(), "MPI_Bcast("), (ring.replace("y != MPI_PROC_NULL", "y >= 0"), "unknown-condition")]);
}
