use super::*;
use crate::front::load;
use crate::ir::{Body, Program, verify};

fn widened(source: &str) -> Program {
    let input = Input::of_source(source);
    let loaded = load(&input).unwrap();
    let program = Variations::new(&loaded, &input, &Default::default())
        .widen(&HeldSwitches::new(), false)
        .unwrap()
        .loaded
        .program;
    assert_eq!(verify(&program), Vec::<String>::new(), "{source}");
    program
}

/// Whether all of the program is understood, and calls both `seen` and `unseen`.
fn has_both(source: &str) -> Option<bool> {
    let program = widened(&format!("int seen(), unseen();\n{}\n", source.replace(" | ", "\n")));
    let calls = |name: &str| {
        let mut calls = program.definitions().flat_map(|(_, it)| program.calls_in(it.root));
        calls.any(|(_, call)| program.direct_callee(call).is_some_and(|it| *program[it].name == *name))
    };
    let is_understood = program.functions.values().all(|it| !matches!(it.body, Body::Opaque { .. }));
    is_understood.then(|| calls("seen") && calls("unseen"))
}

#[test]
fn every_arm_is_in_the_widened_program_wherever_it_cuts_the_code() {
    let bodies = [
        "#ifdef A | unseen(); | #else | seen(); | #endif",
        "#if A > 1 | unseen(); | #elif B | x++; | #endif | seen();",
        "x = seen( | #ifdef A | unseen(), | #endif | 1);",
        "#ifdef A | if (unseen()) | #endif | seen();",
        "if (x) seen(); | #ifdef A | else unseen(); | #endif | x++;",
        "if (x) | #ifdef A | unseen(); | #else | seen(); | #endif | else x++;",
        "#ifdef A | if (unseen()) { | #else | if (x) { | #endif | seen(); }",
        "#ifdef A | #pragma omp parallel | { unseen(); | #endif | seen(); | #if defined A | } | #endif",
        "#ifdef A | double t = unseen(); | #endif | seen(); | #ifdef A | x = t; | #endif",
        "#ifdef A | const long n[] = {3, 2}; | #else | const int n[] = {1}; | #endif | seen(n); unseen();",
        "#ifdef A | int n = unseen(); | #endif | #ifndef A | int n = seen(); | #endif | x = n;",
        "int a = seen() | #ifdef A | , b = unseen() | #endif | ; x = a;",
        "switch (x) { case 1: seen(); | #ifdef A | case 2: unseen(); | #endif | }",
        "#ifdef A | #define F(v) unseen(v) | #else | #define F(v) | #endif | F(x); seen();",
        "#ifdef A | #define seen(v) unseen(v) | #endif | while (seen(x)) x++;",
        "struct { int a; | #ifdef A | int b; | #endif | } s; seen(&s); | #ifdef A | unseen(s.b, SOME_CONSTANT); | #endif",
    ];
    for body in bodies {
        assert_eq!(has_both(&format!("void f(int x) {{ | {body} | }}")), Some(true), "{body}");
    }
    let files = [
        "#ifdef A | void f(int a) { unseen(a); } | #else | void f(int b) { seen(b); } | #endif",
        "#ifdef A | static int f(void) { return unseen(); } | #endif | #ifndef A | static int f(void) { return seen(); } | #endif",
        "#ifdef A | void f(a) int a; | #else | void f(int a) | #endif | { seen(a); unseen(); }",
        "#ifdef A | typedef float real; static real g = 1; | #else | typedef double real; static real g; | #endif | void f(void) { seen(g); unseen(); }",
        "int (*const table[])() = { | #ifdef A | unseen, | #endif | seen }; void f(void) { seen(); unseen(); }",
        "enum { ONE, | #ifdef A | TWO, | #endif | THREE }; void f(void) { seen(THREE); | #ifdef A | unseen(TWO); | #endif | }",
    ];
    for file in files {
        assert_eq!(has_both(file), Some(true), "{file}");
    }
}

#[test]
fn arms_that_no_build_of_c_compiles_are_left_out() {
    for condition in ["#if 0", "#ifdef __cplusplus", "#if defined(__cplusplus) && A", "#ifdef A | #error no"] {
        assert_eq!(has_both(&format!("void f(void) {{ seen(); | {condition} | unseen(); | #endif | }}")), Some(false));
    }
}

#[test]
fn what_cannot_be_read_is_unknown_code() {
    let bodies = [
        "#ifdef A | foreign_t t; | #endif",
        "#ifdef A | #include \"absent.h\" | #endif",
        "#ifdef A | { | #endif",
        "#ifndef HOOK | #define HOOK(v) | #endif | HOOK(x);",
        "#ifndef HOOK | #define HOOK | #endif | HOOK;",
        "#ifdef A | SWAP(x, x); | #endif",
        "{ | #ifdef A | int x = 0; | #endif | seen(x); }",
        "#ifndef N | #define N 1 | #endif | #define JOIN(a, b) a##b | #define NAME(n) JOIN(x, n) | int x1; seen(NAME(N));",
    ];
    for body in bodies {
        assert_eq!(has_both(&format!("void f(int x) {{ | {body} | }}")), None, "{body}");
    }
}
