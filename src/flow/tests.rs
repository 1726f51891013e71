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
