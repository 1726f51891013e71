use super::*;
use crate::front::load_source;

/// Whether the two arguments of the one call to `same` may point into one object.
fn may_alias(declarations: &str, body: &str) -> bool {
    let source = format!(
        "#include <stdlib.h>\n#include <string.h>\nstatic void same(void *a, void *b) {{}}\n{declarations}\nint main(int argc, char **argv) {{ {body} }}"
    );
    let loaded = load_source(&source).unwrap();
    let (program, flow) = (&loaded.program, Flow::new(&loaded.program));
    let call = program[flow.callers(program.function_named("same").unwrap())[0]].call().unwrap();
    flow.points_to(call.arguments[0]).overlaps(&flow.points_to(call.arguments[1]))
}

#[test]
fn blocks_from_one_wrapper_are_told_apart() {
    let wrappers = "static void *get(int n) { void *p = malloc(n); if (!p) abort(); return p; }
        static void give(double **to) { *to = get(8); }
        struct Grid { double *old, *new; };
        static struct Grid *grid(void) { struct Grid *g = get(16); g->old = get(8); g->new = get(8); return g; }";
    assert!(!may_alias(wrappers, "same(get(1), get(2));"));
    assert!(!may_alias(wrappers, "struct Grid *g = grid(), *h = grid(); same(g->old, h->old);"));
    assert!(!may_alias(wrappers, "struct Grid g = *grid(); same(g.old, g.new);"));
    assert!(!may_alias(wrappers, "double *p, *q; give(&p); give(&q); same(p, q);"));
    assert!(may_alias(
        "static void *get(void) { static void *p; return p ? p : (p = malloc(8)); }",
        "same(get(), get());"
    ));
}

#[test]
fn a_pointer_is_followed_however_it_travels() {
    let ways = [
        "int *p = &x, *q; memcpy(&q, &p, 8); same(q, &x);",
        "union { long bits; int *p; } u; u.bits = (long)&x; same(u.p, &x);",
        "int **list = malloc(8); *list = &x; list = realloc(list, 16); same(*list, &x);",
        "struct { int *a, *b; } s; s.b = &x; same(((int **)&s)[1], &x);",
        "int *(*f)(int *) = identity; same(f(&x), &x);",
        "same(second(0, &x), &x);",
        "keep(&x); same(kept(), &x);",
        "keep(0); same(kept(), &global);",
    ];
    let declarations =
        "#include <stdarg.h>\nint global; void keep(int *); int *kept(void); static int *identity(int *p) { return p; }
        static int *second(int n, ...) { va_list list; va_start(list, n); return va_arg(list, int *); }";
    for way in ways {
        assert!(may_alias(declarations, &format!("int x; {way}")), "{way}");
    }
    assert!(!may_alias(declarations, "int x; keep(0); same(kept(), &x);"));
}

#[test]
fn a_pointer_is_followed_through_a_window() {
    let body = "int x, *sent = &x, *held = 0; MPI_Win window;
        MPI_Win_create(&held, 8, 1, MPI_INFO_NULL, MPI_COMM_SELF, &window);
        MPI_Put(&sent, 1, MPI_AINT, 0, 0, 1, MPI_AINT, window); same(held, &x);";
    assert!(may_alias("#include <mpi.h>", body));
}

#[test]
fn pointers_with_very_many_targets_keep_them_and_leave_others_apart() {
    let cells: String = (0..500).map(|number| format!("int *c{number};")).collect();
    let table: String = (0..500).map(|number| format!("&c{number},")).collect();
    let declarations = format!("{cells} int **table[] = {{{table}}}, x, y;");
    assert!(may_alias(&declarations, "*table[argc] = &x; same(c499, &x);"));
    assert!(may_alias(&declarations, "c7 = &x; same(*table[argc], &x);"));
    assert!(!may_alias(&declarations, "*table[argc] = &x; same(c499, &y);"));
}

#[test]
fn effects_reach_through_calls_and_leave_out_the_way_to_a_failure() {
    let source = "#include <stdio.h>\n#include <stdlib.h>\nstruct { int read, written; } s;
        static void check(int ok) { if (!ok) { puts(\"no\"); exit(1); } }
        static void down(int n) { check(s.read); if (n) down(n - 1); s.written = n; }
        int main(void) { down(3); }";
    let loaded = load_source(source).unwrap();
    let (program, flow) = (&loaded.program, Flow::new(&loaded.program));
    let effects = flow.function_effects(program.function_named("down").unwrap());
    assert_eq!(effects.actions, Actions::LOOP | Actions::FAIL);
    assert!(!effects.writes.is_empty() && !effects.reads.is_empty() && !effects.writes.overlaps(&effects.reads));
}

#[test]
fn a_namesake_of_a_library_function_is_missing_code() {
    let is_whole = |prototype: &str| {
        let loaded = load_source(&format!("{prototype}; int main(void) {{ write(1, 0, 0); }}")).unwrap();
        Flow::new(&loaded.program).is_whole()
    };
    assert!(is_whole("long write(int, const void *, unsigned long)"));
    assert!(!is_whole("void write(int step, int row, int column)"));
}

/// Asks about the one call to `here` in a program.
fn at_call<T>(declarations: &str, body: &str, ask: impl Fn(&Flow, InstructionId) -> T) -> T {
    let headers =
        "#include <mpi.h>\n#include <stdlib.h>\n#include <stdio.h>\n#define W MPI_COMM_WORLD\nstatic void here() {}";
    let source = format!("{headers}\n{declarations}\nint main(int argc, char **argv) {{\n{body}\n}}");
    let loaded = load_source(&source).unwrap();
    let flow = Flow::new(&loaded.program);
    ask(&flow, flow.callers(loaded.program.function_named("here").unwrap())[0])
}

#[test]
fn blas_and_lapack_touch_only_their_arguments() {
    let writes = |declaration: &str, call: &str| {
        let body = format!("static double x[4], y[4]; static int n, info; here(x, y); {call};");
        at_call(declaration, &body, |flow, id| {
            let writes = &flow.function_effects(flow.program.main.unwrap()).writes;
            let arrays = &flow.program[id].call().unwrap().arguments;
            flow.errors_are_fatal().then(|| [0, 1].map(|it| flow.points_to(arrays[it]).overlaps(writes)))
        })
    };
    let (copy, copied) = ("void dcopy_(int *, double *, int *, double *, int *);", "dcopy_(&n, x, &n, y, &n)");
    assert_eq!(writes(copy, copied), Some([false, true]));
    assert_eq!(writes(&copy.replace('_', ""), &copied.replace('_', "")), Some([false, true]));
    assert_eq!(
        writes("void cblas_zscal(int, const void *, void *, int);", "cblas_zscal(2, y, x, 1)"),
        Some([true, false])
    );
    assert_eq!(
        writes("void dpotrf_(char *, int *, double *, int *, int *, long);", "dpotrf_(\"U\", &n, x, &n, &info, 1)"),
        Some([true, false])
    );
    assert_eq!(
        writes(
            "int LAPACKE_dpotrs(int, char, int, int, double *, int, double *, int);",
            "LAPACKE_dpotrs(101, 'U', 2, 1, x, 2, y, 1)"
        ),
        Some([false, true])
    );
    assert_eq!(writes("void dcopy_();", copied), Some([true, true]));
    let own = "void dcopy_(int *n, double *x, int *i, double *y, int *j) { *x = *y; }";
    assert_eq!(writes(own, copied), Some([true, false]));
    assert_eq!(writes("void dcopy(double *, double *, int);", "dcopy(x, y, 4)"), None);
    assert_eq!(writes(&format!("{copy} void xerbla_(char *name, int *info) {{}}"), copied), None);
}

#[test]
fn code_fails_only_if_it_cannot_end_in_good_order() {
    let ending = |body: &str| {
        let declarations =
            format!("static void leave(int n) {{ if (n) exit(0); }} static void end(int n) {{ {body} }}");
        at_call(&declarations, "here();", |flow, _| {
            flow.ending_of_function(flow.program.function_named("end").unwrap())
        })
    };
    assert_eq!(ending("while (n) { if (--n == 3) break; } exit(1);"), Some(Ending::Failure));
    assert_eq!(ending("if (n) { MPI_Abort(W, n); exit(n); } abort();"), Some(Ending::Failure));
    assert_eq!(ending("if (n) exit(0); exit(1);"), Some(Ending::Exit));
    assert_eq!(ending("leave(n); exit(1);"), Some(Ending::Exit));
    assert_eq!(ending("if (n) exit(1); else exit(256);"), Some(Ending::Exit));
    assert_eq!(ending("if (n) return; exit(1);"), None);
}

#[test]
fn functions_that_call_each_other_share_what_they_reach() {
    let declarations = "static void pong(int n); static void ping(int n) { if (n) pong(n - 1); }
        static void pong(int n) { if (n) ping(n - 1); else MPI_Finalize(); }";
    let profile = at_call(declarations, "here(); ping(argc);", |flow, _| {
        flow.profile(flow.program.function_named("ping").unwrap())
    });
    assert!(profile.ends_mpi && profile.is_recursive && !profile.sends);
}

#[test]
fn a_counter_moves_by_one_and_cannot_wrap_early() {
    let step = |header: &str| {
        at_call("", &format!("int i, one = 1; for ({header}) here();"), |flow, id| {
            let paths = flow.paths();
            paths.around(id).find_map(|region| paths.counter(region)).map(|counter| counter.step)
        })
    };
    assert_eq!(
        ["i = 0; i < argc; i++", "i = 0; i < argc; i = one + i", "i = argc; i; i -= 1L"].map(step),
        [1, 1, -1].map(Some)
    );
    assert_eq!(
        ["i = 0; i < argc; i = (char)(i + 1)", "i = 0; i < argc; i = (char)i + 1", "i = 0; i < 9; i += argc"].map(step),
        [None; 3]
    );
}

#[test]
fn a_value_is_read_only_on_paths_that_have_not_ended_or_overwritten_it() {
    let reads = |body: &str| {
        at_call("", &format!("int x = argc; {body}"), |flow, id| {
            let (program, paths) = (flow.program, flow.paths());
            let main = program[program.main.unwrap()].definition().unwrap();
            let x = *main.locals.iter().find(|&&it| program[it].name.as_deref() == Some("x")).unwrap();
            let second = program[main.root].children()[1];
            let end = CfgNode::Enter(flow.parents().block(id).unwrap());
            [paths.is_read_before(x, second, end), paths.is_live(x, end)]
        })
    };
    assert_eq!(reads("argc++; { argc--; here(); } return x;"), [false, true]);
    assert_eq!(reads("argc++; if (argc) here(); return x;"), [true, true]);
    assert_eq!(reads("argc = x; here(); x = 1; return x;"), [true, false]);
    assert_eq!(reads("x = 1; argc = x; here();"), [false, false]);
}

#[test]
fn ranks_agree_on_what_all_of_them_made_alike() {
    let is_same = |body: &str, sameness| {
        let body = format!("int rank, n; MPI_Comm c = W; MPI_Comm_rank(W, &rank); n = rank; {body}");
        at_call("", &body, |flow, id| {
            let value = flow.program[id].call().unwrap().arguments[0];
            flow.paths().is_same_on_all_ranks(value, CfgNode::Instruction(id), sameness).is_ok()
        })
    };
    let is_decided = |body: &str| is_same(&format!("{body} here(n);"), Sameness::Decision);
    assert!(is_decided("MPI_Bcast(&n, 1, MPI_INT, 0, c); MPI_Comm_split(W, rank, 0, &c);"));
    assert!(is_decided("MPI_Comm_dup(W, &c); MPI_Bcast(&n, 1, MPI_INT, 0, c);"));
    assert!(!is_decided("MPI_Comm_split(W, rank, 0, &c); MPI_Bcast(&n, 1, MPI_INT, 0, c);"));
    assert!(!is_decided("if (rank) n = 1;"));
    assert!(is_same("MPI_Comm_split(W, rank % 2, 0, &c); MPI_Comm_dup(c, &c); here(c);", Sameness::Handle));
    assert!(!is_same("MPI_Comm_dup(rank ? MPI_COMM_SELF : W, &c); here(c);", Sameness::Handle));
}
