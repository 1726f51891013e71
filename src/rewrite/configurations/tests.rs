use crate::rewrite::Pass;
use crate::rewrite::tests::rewritten;

/// What becomes of a receive before some work: the condition that its edit tests, nothing, or the rule that stops it.
fn outcome(before: &str, receive: &str, between: &str) -> String {
    let source = format!(
        "#include <mpi.h>\n#include <assert.h>\n#include <stdio.h>\nstatic int in[64], sum;\n{before}\n\
         int main(int argc, char **argv) {{\nMPI_Init(&argc, &argv);\n\
         MPI_Recv({receive}, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);\n{between}\n\
         for (int i = 0; i < 9; i++) sum += in[8 + i];\nsum += in[0];\nreturn MPI_Finalize() + sum;\n}}\n"
    );
    let rewrite = rewritten(&source.replace(" | ", "\n"), &[Pass::Overlap]);
    match rewrite.text.split_once("MPI_Request request") {
        Some((above, _)) if above.contains("int overlap") => "run-time test".into(),
        Some((above, _)) => {
            above.lines().rfind(|it| !it.is_empty()).and_then(|it| it.strip_prefix("#if ")).unwrap_or("").into()
        }
        None => rewrite.refusals.iter().find(|it| !matches!(it.1, "small-message" | "never-runs")).unwrap().1.into(),
    }
}

const FOUR: &str = "in, 4, MPI_INT, 0";

#[test]
fn other_arms_stand_in_the_way_only_if_they_reach_the_buffer() {
    let cases = [
        ("#ifdef A | sum++; | #endif", ""),
        ("#if 0 | sum += in[1]; | #endif", ""),
        ("assert(sum == 0);", ""),
        ("#ifdef A | sum += in[1]; | #endif", "!defined(A)"),
        ("#ifdef A | sum++; | #endif | #if B > 2 || C | puts(\"\"); | #endif", "!(B > 2 || C)"),
        ("#if A | sum += in[1]; | #elif !defined(B) | sum++; | #else | sum--; | #endif", "!(A) && !defined(B)"),
        ("#ifdef A | foreign_t t; | #endif", "!defined(A)"),
        ("#if __has_include(<absent.h>) | sum += in[1]; | #endif", "configuration"),
    ];
    for (between, expected) in cases {
        assert_eq!(outcome("", FOUR, between), expected, "{between}");
    }
}

#[test]
fn a_constant_stays_symbolic_or_is_tested() {
    let default = |value: &str| format!("#ifndef N | #define N {value} | #endif | extern char lengths[N + 1];");
    assert_eq!(outcome(&default("4"), "in, 4, MPI_INT, N", ""), "");
    assert_eq!(outcome(&default("4"), "in, N, MPI_INT, 0", ""), "run-time test");
    assert_eq!(outcome(&default("(1 << 2)"), "in, N, MPI_INT, 0", ""), "(N) == 4");
    assert_eq!(outcome(&default("sizeof(int)"), "in, N, MPI_INT, 0", ""), "configuration");
    assert_eq!(outcome("#define N 4", "in, N, MPI_INT, 0", ""), "");
    let derived = ["enum { M = N };", "static char a[N]; | #define M sizeof a"];
    for declaration in derived {
        assert_eq!(
            outcome(&format!("{} | {declaration}", default("4")), "in, M, MPI_INT, 0", ""),
            "(N) == 4",
            "{declaration}"
        );
    }
    assert_eq!(outcome(&(default("4") + " | static const int M = N;"), "in, M, MPI_INT, 0", ""), "run-time test");
    let chosen = "#ifdef BIG | enum { M = 16 }; | #else | enum { M = 4 }; | #endif";
    assert_eq!(outcome(chosen, "in, M, MPI_INT, 0", ""), "!defined(BIG)");
}

#[test]
fn a_value_is_tested_only_if_no_other_value_can_pass_or_break_the_test() {
    let default = |value: u32| format!("#ifndef N | #define N {value} | #endif");
    assert_eq!(outcome(&default(4), "in, N, MPI_INT, 0", ""), "configuration");
    assert_eq!(outcome(&default(0), "&in[N], 4, MPI_INT, 0", ""), "configuration");
    assert_eq!(outcome(&default(0), FOUR, "sum += N > 0 && N < 1 ? in[0] : 0;"), "configuration");
}

#[test]
fn a_macro_that_does_nothing_here_may_do_something_elsewhere() {
    let stub = "#ifdef A | #include <absent.h> | #else | #define flush(p) ((void)0) | #endif";
    assert_eq!(outcome(stub, FOUR, "flush(in);"), "!defined(A)");
    let function =
        "#ifdef A | #include <absent.h> | #endif | #ifndef A | static void flush(int *p) { (void)p; } | #endif";
    assert_eq!(outcome(function, FOUR, "flush(in);"), "!defined(A)");
    assert_eq!(outcome("#ifndef HOOK | #define HOOK(p) ((void)0) | #endif", FOUR, "HOOK(in);"), "configuration");
    let pragma = "#ifdef A | #define SHARED _Pragma(\"omp parallel for\") | #else | #define SHARED | #endif";
    assert_eq!(outcome(pragma, FOUR, "SHARED"), "!defined(A)");
    for wider in ["long", "__attribute__((aligned(16)))"] {
        let record =
            format!("#ifdef A | #define WIDE {wider} | #else | #define WIDE | #endif | struct s {{ WIDE int a; }};");
        assert_eq!(outcome(&record, "in, sizeof(struct s), MPI_INT, 0", ""), "!defined(A)", "{wider}");
    }
}

#[test]
fn other_definitions_of_functions_and_variables_count() {
    let function = "#ifdef A | static void f(void) { sum += in[0]; } | #else | static void f(void) { sum++; } | #endif";
    assert_eq!(outcome(function, FOUR, "f();"), "!defined(A)");
    let pointer =
        "static int other; | #ifdef A | static int *const p = in; | #else | static int *const p = &other; | #endif";
    assert_eq!(outcome(pointer, FOUR, "sum += *p;"), "run-time test");
    assert_eq!(outcome("#ifdef A | #define MPI_Wait(r, s) sum++ | #endif", FOUR, ""), "mpi-name");
}

#[test]
fn a_test_is_written_only_where_it_tells_the_same() {
    let undefined = "#ifdef A | #define PEEK sum += in[0] | #else | #define PEEK | #endif | #undef A";
    assert_eq!(outcome(undefined, FOUR, "PEEK;"), "configuration");
}

#[test]
fn line_numbers_may_reach_messages_only() {
    let check = "static void check(int line) { if (sum) { printf(\"%d\", line); MPI_Abort(MPI_COMM_WORLD, line); } }";
    let then = |before: &str, later: &str| {
        outcome(before, FOUR, &format!("for (int i = 0; i < 9; i++) sum++; sum += in[0]; {later}"))
    };
    assert_eq!(then(check, "check(__LINE__); printf(\"%d\", __LINE__);"), "");
    let sends = "static void tell(int tag) { MPI_Send(in, 1, MPI_INT, 0, tag % 100, MPI_COMM_WORLD); }";
    for later in [
        "tell(__LINE__);",
        "enum { T = __LINE__ }; tell(T);",
        "sum += in[__LINE__ % 4]; if (__LINE__ > argc) sum++;",
        " | #ifdef A | tell(__LINE__); | #endif",
    ] {
        assert_eq!(then(sends, later), "line-number", "{later}");
    }
}
