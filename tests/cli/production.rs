//! What large programs have and small ones lack: costly kernels, error paths, libraries, threads and polling.
//! Cases are as in `unknowns`.

use crate::support::Project;
use crate::unknowns::{check, check_and_run, project};

/// The rows of rank 0.
fn rows(case: &str, options: &str) -> String {
    let ran = project(case).mpiweave(&format!("matrix main.c --ranks 8 --format csv {options}")).ok();
    ran.stdout.lines().filter(|row| row.starts_with("0,")).collect::<Vec<_>>().join(" ")
}

/// The first runs of the loop are summarised, so the last is skipped by its sketch. Only that one changes `b`.
#[test]
fn a_sketch_has_every_write_of_its_loop() {
    let case = |helpers: &str, turn: &str, after: &str| {
        format!(
            "typedef struct cell {{ double x[2]; int n; int *p, *q; struct cell *next; }} cell; {helpers}
             cell *kernel(cell *c) {{ for (int i = 0; i < 3500; i++) {{ if (i < 0) break; {turn} }} return c; }}
             int u, v; cell a = {{{{0}}, 0, &u, &u, &a}}, b = {{{{0}}, 0, &v, &u, &b}}, first = {{{{0}}, 0, &u, &u, &b}};
             @kernel(&a); kernel(&a); kernel(&a); kernel(&a); {after}"
        )
    };
    let cases = [
        (case("void set(cell *c) { c->n = 5; }", "set(c);", "kernel(&b); count = b.n;"), "5"),
        (case("", "*c->q = 5; c->q = c->p;", "kernel(&b); count = v;"), "5"),
        (case("", "c->n = 5; c = c->next;", "kernel(&first); count = b.n;"), "5"),
        (case("", "c = c->next;", "kernel(&first)->n = 5; count = b.n;"), "5"),
        (case("void set(int *p) { int *t[2]; t[1] = p; *t[1] = 5; }", "set(c->p);", "kernel(&b); count = v;"), "5"),
        (case("cell copy(cell *c) { return *c; }", "cell t = copy(c); *t.p = 5;", "kernel(&b); count = v;"), "5"),
        (case("", "memcpy(&c->q, &c->p, 8);", "kernel(&b); *b.q = 5; count = v;"), "5"),
        (case("", "*(int *)((unsigned long)c->p + 0 * i) = 5;", "kernel(&b); count = v;"), "5"),
        (case("", "c->x[i % 2] = 2;", "kernel(&b); count = ((unsigned char *)b.x)[15];"), "64"),
    ];
    check_and_run("", &cases.iter().map(|(case, bytes)| (&**case, *bytes)).collect::<Vec<_>>());
}

/// The skipped loops are over many records, whose fields are then set again one by one.
#[test]
fn a_large_array_is_spoilt_and_read_again_where_it_has_changed() {
    let case = |after: &str| {
        format!(
            "struct site {{ int n; int *p; double x[20]; }} *s; int u, v, many;
             void set(void) {{ for (int i = 0; i < many; i++) s[i].n = 5; }}
             void follow(void) {{ for (int i = 0; i < many; i++) *s[i].p = 5; }}
             @s = calloc(1000, sizeof *s); many = clock() % 1000; s[3].p = &u; set(); follow(); {after}"
        )
    };
    check(
        "",
        &[
            (&case("s[700].n = 2; count = s[700].n + v + (int)s[700].x[3];"), "2"),
            (&case("s[700].n = 2; set(); count = s[700].n;"), "?"),
            (&case("s[700].p = &v; follow(); count = v;"), "?"),
            (&case("s[700].n = 2; if (clock()) set(); else { set(); count = s[700].n; }"), "?"),
        ],
    );
}

#[test]
fn a_path_that_can_only_fail_is_not_taken_through_a_wrapper_of_exit() {
    let end = "void end(int status) { MPI_Barrier(W); MPI_Finalize(); exit(status); } void die(void) { end(3); }";
    let handler = "void handle(MPI_Comm *c, int *e, ...) { end(*e); }@MPI_Errhandler h;
                   MPI_Comm_create_errhandler(handle, &h); MPI_Comm_set_errhandler(W, h);";
    check(
        "",
        &[
            (&format!("{end}@if (clock()) end(1); count = 4;"), "4"),
            (&format!("{end}@if (clock()) die(); count = 4;"), "4"),
            (&format!("{end}@if (clock()) end(256); count = 4;"), "?"),
            ("void end(int status) { status--; exit(status); }@if (clock()) end(1); count = 4;", "?"),
            (&format!("{end} {handler} count = 4; MPI_Bcast(&count, 1, MPI_INT, 1, W);"), "4"),
        ],
    );
}

#[test]
fn the_largest_tag_is_known_to_be_large() {
    let case = |comm: &str, least: u32| {
        format!(
            "int *limit, found; MPI_Comm c; {comm}; MPI_Comm_get_attr(c, MPI_TAG_UB, &limit, &found);
             count = found && *limit + 1 - 3 > {least} ? 1 : 2;"
        )
    };
    let (dup, split) = ("MPI_Comm_dup(W, &c)", "MPI_Comm_split(W, 0, 0, &c)");
    check("", &[(&case(dup, 1024), "1"), (&case(dup, 40_000), "?"), (&case(split, 1024), "?")]);
}

#[test]
fn a_peer_that_is_one_of_a_few_is_those_few() {
    let send = |peer: &str| format!("MPI_Send(data, 1, MPI_CHAR, {peer}, 0, W);");
    let list = "typedef struct node { int peer; struct node *next; } node;
                node *push(node *next, int peer) { node *it = malloc(sizeof *it); it->peer = peer; it->next = next; return it; }@";
    let cases = [
        (send("clock() ? 3 : 5"), "0,2,1,0 0,3,?,? 0,5,?,?"),
        (format!("int step = 1; if (clock()) step = -1; {}", send("(rank + step + 8) % 8")), "0,1,?,? 0,2,1,0 0,7,?,?"),
        (format!("int near[2] = {{rank ^ 1, rank ^ 4}}; {}", send("near[clock() % 2]")), "0,1,?,? 0,2,1,0 0,4,?,?"),
        (
            format!(
                "{list} node *it = push(0, 3); while (clock() % 2) it = push(it, 5), MPI_Barrier(W); {}",
                send("it->peer")
            ),
            "0,2,1,0 0,3,?,? 0,5,?,?",
        ),
    ];
    for (case, expected) in cases {
        assert_eq!(rows(&case, ""), expected, "{case}");
    }
    let anywhere = [
        format!("int near[2] = {{3, clock()}}; {}", send("near[clock() % 2]")),
        format!("int peer = 0; while (clock() % 2) peer++; {}", send("peer")),
        format!(
            "{list} node *it = push(0, 1); while (clock() % 2) it = push(it, it->peer + 1), MPI_Barrier(W); {}",
            send("it->peer")
        ),
        format!(
            "{list} node *it = push(0, 1); int a = 1, b = 1, c = 1, d = 1;
             while (clock() % 2) {{ it = push(it, a); a = b; b = c; c = d; d = 6; MPI_Barrier(W); }} {}",
            send("it->peer")
        ),
    ];
    for case in anywhere {
        assert!(rows(&case, "").contains("0,*,"), "{case}");
    }
}

#[test]
fn a_structure_that_a_solver_rebuilds_at_each_restart_stays_known() {
    let case = |peer: &str, restart: &str| {
        format!(
            "typedef struct {{ int *peers; }} tag;
             tag *start(int peer) {{ tag *it = malloc(sizeof *it); it->peers = malloc(4); *it->peers = peer; return it; }}
             void end(tag *it) {{ free(it->peers); free(it); }}
             @tag *tags[3]; int started = 0;
             for (int turn = 0;; turn++) {{
                 if (!turn || clock() % 2) {{ if (started) {{ {restart} started = 0; }} if (clock() % 3) break; }}
                 if (!started) {{ for (int i = 0; i < 3; i++) tags[i] = start({peer}); started = 1; }}
                 if (*tags[1]->peers == 4) MPI_Send(data, 1, MPI_CHAR, 7, 0, W);
                 else MPI_Send(data, 1, MPI_CHAR, 6, 0, W);
             }}"
        )
    };
    let all = "for (int i = 3; i--;) end(tags[i]);";
    assert_eq!(rows(&case("3 + i", all), ""), "0,2,1,0 0,7,?,?");
    assert_eq!(rows(&case("3 + i + (turn > 5)", all), ""), "0,2,1,0 0,6,?,? 0,7,?,?");
    // What is not freed keeps its identity, and its value.
    let kept = "if (kept) count = *kept->peers == 3; kept = tags[0]; *kept->peers = 9; end(tags[1]); end(tags[2]);";
    let kept = case("3 + i", kept).replace("@", "@tag *kept = 0;");
    assert!(rows(&kept, "").starts_with("0,2,1,?"));
}

#[test]
fn a_new_block_may_or_may_not_have_the_address_of_a_freed_one() {
    let case = |rest: &str| {
        format!(
            "int *a, *b; void renew(void) {{ free(a); free(b); a = malloc(40); b = malloc(40); }}
             @long old = 0; for (int t = 0; t < 2; t++) {{ {rest} if (!t) old = (long)a; }} count = 1 + "
        )
    };
    check(
        "",
        &[
            (&(case("renew();") + "((long)a == old);"), "?"),
            (&(case("renew();") + "((long)b == old);"), "?"),
            (&(case("if (!t || clock() % 2) renew();") + "((long)a == old);"), "?"),
            ("int *a = malloc(4); long old = (long)a; if (clock()) free(a); count = (long)malloc(4) == old;", "?"),
            (&(case("renew();") + "(a == b) + 2 * (a == a + argc - 1);"), "3"),
        ],
    );
}

#[test]
fn an_address_that_is_kept_as_a_number_outlives_its_object() {
    let local = "long seen; int probe(int first) { int y; if (first) seen = (long)&y; return seen == (long)&y; }
                 int deeper(void) { return probe(0); }@";
    let (copied, asked) = ("return !memcpy(&seen, &(int *){&y}, 8)", "return MPI_Get_address(&y, &seen)");
    let overlaid = "union { int *p; long n; } seen;
                    int probe(int first) { int y; if (first) return !(seen.p = &y); return seen.n == (long)&y; }
                    int deeper(void) { return probe(0); }@";
    let nested = "union { struct { int *p; } s; long n[2]; } seen;
                  int probe(int first) { int y; if (first) return !(seen.s.p = &y); return (long)&y == seen.n[0]; }
                  int deeper(void) { return probe(0); }@";
    let several = "long seen[2];
                   int probe(int first) { int y, *p[2] = {&y, &y}; if (first) memcpy(seen, p, 16); return !first && (long)&y == seen[1]; }
                   int deeper(void) { return probe(0); }@";
    let blocks =
        "long at[2]; for (int i = 0; i < 2; i++) { char *p = malloc(40); at[i] = (long)p; free(p); malloc(40); }";
    check(
        "",
        &[
            (&format!("{local} probe(1); count = 1 + deeper();"), "?"),
            (&format!("{local} deeper(); count = 1 + probe(1);"), "2"),
            (&format!("{blocks} count = 1 + (at[1] - at[0] != 0);"), "?"),
            (&format!("{} probe(1); count = 1 + deeper();", local.replace("seen = (long)&y", copied)), "?"),
            (&format!("{} probe(1); count = 1 + deeper();", local.replace("seen = (long)&y", asked)), "?"),
            (&format!("{overlaid} probe(1); count = 1 + deeper();"), "?"),
            (&format!("{nested} probe(1); count = 1 + deeper();"), "?"),
            (&format!("{several} probe(1); count = 1 + deeper();"), "?"),
            ("union { int *p; long n; } u; u.n = 5; count = u.n;", "5"),
        ],
    );
}

#[test]
fn a_quiet_loop_may_jump_out_of_the_loop_around_it() {
    let case = "int ready; double x[200];
                int step(void) { if (!ready++) MPI_Barrier(W); for (int k = 1; k < 200; k++) x[k] += x[k - 1]; return 0; }
                @do { for (int i = 0; i < 5000; i++) if (step()) goto done; } while (clock() % 2); done: count = 3;";
    check("", &[(case, "3")]);
}

#[test]
fn a_pointer_into_one_field_of_a_lattice_spoils_no_other() {
    let case = "typedef struct { int x; double link[4][2]; } site; site lattice[3000];
                void update(void) { double *link = lattice[7].link[3];
                    for (int i = 0; i < 3000; i++) for (int d = 0; d < 4; d++) { link = lattice[i].link[d]; *link = clock(); } }
                @lattice[9].x = 5; for (int i = 0; i < 5; i++) { update(); MPI_Barrier(W); } count = lattice[9].x;";
    check("--effort quick", &[(case, "5")]);
}

#[test]
fn what_a_summarised_loop_is_the_first_to_write_counts_as_set() {
    let fields = "struct { unsigned a : 4, b : 4; } *it = malloc(400000);
                  for (int i = 0; i < 100000; i++) it[i].a = 5; it[9].b = 1; count = it[9].a;";
    check_and_run("", &[(fields, "5")]);
    let send = "if (!rank) MPI_Send(data, 1, MPI_CHAR, near[clock() % 3], 0, W);";
    let fills = [
        "int n = 2; while (clock() % 5) { if (n == 3) near[2] = 4; n = clock() % 4; }",
        "for (int s = 0; s < 40; s++) { for (int i = 0; i < 5000; i++) if (s == 39) near[2] = 4; MPI_Barrier(W); }",
    ];
    for fill in fills {
        let rows = rows(&format!("int *near = malloc(16); near[0] = near[1] = 3; {fill} {send}"), "");
        assert!(rows.contains("0,4,") || rows.contains("0,*,"), "{fill}\n{rows}");
    }
}

#[test]
fn a_well_known_library_may_jump_but_is_no_missing_part_of_the_program() {
    let predict = |helper: &str, body: &str| {
        let project = project(&format!(
            "#include <png.h>\nint width = 4, stage; MPI_Comm comm; {helper}
             void save(void *png) {{ if (setjmp(*png_set_longjmp_fn(png, longjmp, 200))) return; {body} stage = 2; }}
             @comm = W; save(png_create()); if (rank == 0) MPI_Send(data, stage, MPI_CHAR, 1, 0, W); count = width;"
        ));
        let header = "jmp_buf *png_set_longjmp_fn(void *, void (*)(jmp_buf, int), long); void *png_create(void);";
        project.write("include/png.h", format!("{header} void png_write(void *);"));
        project.mpiweave("matrix main.c -Iinclude --ranks 3 --format csv").ok()
    };
    predict("", "").prints("0,1,1,2\n0,2,1,4");
    predict("", "for (int i = 0; i < 9; i++) png_write(png);").prints("0,1,1,?\n0,2,1,4");
    predict("", "width = 5; png_write(png); width = 4;").prints("0,2,1,?");
    predict("void row(void *png) { width = 5; png_write(png); width = 4; }", "row(png);").prints("0,*,");
}

#[test]
fn a_thread_that_only_computes_spoils_only_what_it_writes() {
    let case = |work: &str, rest: &str| {
        format!(
            "#include <pthread.h>\nint width = 4, done; pthread_mutex_t lock; void *work(void *to) {{ {work} return 0; }}
             @pthread_t t; int sum = 0; pthread_create(&t, 0, work, &sum); {rest}"
        )
    };
    let locked = "pthread_mutex_lock(&lock); done = 1; pthread_mutex_unlock(&lock);";
    check(
        "",
        &[
            (&case("*(int *)to = width;", "pthread_join(t, 0); count = width;"), "4"),
            (&case("*(int *)to = width;", "pthread_join(t, 0); count = sum;"), "?"),
            (&case("return to;", "void *it; pthread_join(t, &it); sum = 3; *(int *)it = 5; count = sum;"), "?"),
            (&case("return &done;", "void *it; pthread_join(t, &it); done = 3; *(int *)it = 5; count = done;"), "?"),
            (
                &case(
                    locked,
                    "pthread_mutex_lock(&lock); done = 2; pthread_mutex_unlock(&lock); pthread_join(t, 0); count = done;",
                ),
                "?",
            ),
        ],
    );
    assert!(rows(&case("MPI_Barrier(W);", ""), "").contains("0,*,"));
}

#[test]
fn a_poll_that_only_spins_is_a_wait() {
    let probed = |poll: &str| {
        format!(
            "int flag = 0; MPI_Status s; if (rank == 1) MPI_Send(data, 6, MPI_CHAR, 0, 0, W);
             if (!rank) {{ {poll} MPI_Get_count(&s, MPI_CHAR, &count); MPI_Recv(data, count, MPI_CHAR, 1, 0, W, &s); }}"
        )
    };
    let tested = "int flag = 0; MPI_Status s; MPI_Request r; if (rank == 1) MPI_Send(data, 6, MPI_CHAR, 0, 0, W);
                  if (!rank) { MPI_Irecv(data, 9, MPI_CHAR, 1, 0, W, &r); do MPI_Test(&r, &flag, &s); while (!flag);
                  MPI_Get_count(&s, MPI_CHAR, &count); }";
    check(
        "",
        &[
            (&probed("while (!flag) MPI_Iprobe(1, 0, W, &flag, &s);"), "6"),
            (&probed("for (;;) { MPI_Iprobe(1, 0, W, &flag, &s); if (flag) break; usleep(1); }"), "6"),
            (&probed("for (int i = 0; i < 9 && !flag; i++) MPI_Iprobe(1, 0, W, &flag, &s);"), "?"),
            (tested, "6"),
        ],
    );
}

#[test]
fn ranks_share_memory_as_the_options_place_them() {
    let case = "MPI_Comm node; MPI_Comm_split_type(W, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node); MPI_Comm_size(node, &count);";
    assert_eq!(rows(case, "--ranks-per-node 3"), "0,2,1,3");
    assert_eq!(rows(case, "--network cluster,ranks-per-node=4"), "0,2,1,4");
    project(case).mpiweave("matrix main.c --ranks 3 --format csv").ok().prints("0,2,1,?").says("--ranks-per-node");
}

#[test]
fn the_calls_of_newer_standards_do_not_end_the_evaluation() {
    let case = "int MPI_Comm_flush_buffer(MPI_Comm), MPI_Status_get_tag(const MPI_Status *, int *);
                @MPI_Status s; MPI_Comm_flush_buffer(W);
                MPI_Sendrecv(data, 0, MPI_CHAR, rank, 6, data, 0, MPI_CHAR, rank, MPI_ANY_TAG, W, &s); MPI_Status_get_tag(&s, &count);";
    check("", &[(case, "6")]);
}

#[test]
fn the_summary_shows_one_turn_of_only_a_few_loops() {
    let loops = "while (clock() % 2) MPI_Send(0, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);\n".repeat(9);
    let text =
        format!("#include <mpi.h>\n#include <time.h>\nint main(void) {{ MPI_Init(0, 0);\n{loops} MPI_Finalize(); }}");
    let ran = Project::with(&[("main.c", &text)]).mpiweave("matrix main.c --ranks 2").ok().prints("5 more such loops");
    assert_eq!(ran.stdout.matches("one turn of the loop").count(), 4);
}

#[test]
fn a_node_whose_ranks_are_unknown_leaves_other_communicators_alone() {
    let split = "MPI_Comm node; int place; MPI_Comm_split_type(W, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
                 MPI_Comm_rank(node, &place); MPI_Barrier(node);";
    check(
        "",
        &[
            (&format!("{split} if (place < 0) exit(0); count = rank + 4; MPI_Bcast(&count, 1, MPI_INT, 1, W);"), "5"),
            (&format!("{split} count = rank + 4; MPI_Bcast(&count, 1, MPI_INT, 0, node);"), "?"),
            (&format!("{split} count = place;"), "?"),
        ],
    );
}

#[test]
fn a_matched_probe_takes_its_message() {
    let case = |receives: &str| {
        format!(
            "int flag = 0, first = 6, second = 9; MPI_Status s; MPI_Message m; MPI_Request r;
             if (rank == 1) {{ MPI_Send(&first, 1, MPI_INT, 0, 3, W); MPI_Send(&second, 1, MPI_INT, 0, 3, W); }}
             if (!rank) {{ {receives} }}"
        )
    };
    let (probe, other) = ("MPI_Mprobe(MPI_ANY_SOURCE, 3, W, &m, &s);", "MPI_Recv(&first, 1, MPI_INT, 1, 3, W, &s);");
    let take = "MPI_Mrecv(&count, 1, MPI_INT, &m, &s);";
    check(
        "",
        &[
            (&case(&format!("{probe} {other} {take} count += 10 * first;")), "96"),
            (&case(&format!("{probe} MPI_Get_count(&s, MPI_CHAR, &count);")), "4"),
            (
                &case(&format!(
                    "{probe} MPI_Imrecv(&count, 1, MPI_INT, &m, &r); MPI_Wait(&r, &s); count += s.MPI_TAG;"
                )),
                "9",
            ),
            (&case(&format!("while (!flag) MPI_Improbe(1, 3, W, &flag, &m, &s); {take}")), "6"),
            (&case(&format!("MPI_Improbe(1, 3, W, &flag, &m, &s); {other} count = first;")), "?"),
            (&case(&format!("if (clock()) {probe} {other} count = first;")), "?"),
        ],
    );
}

#[test]
fn a_reduction_runs_the_programs_function_where_the_order_cannot_matter() {
    let case = |ty: &str, commutes: u8, combine: &str| {
        let datatype = format!("MPI_{}", ty.to_uppercase());
        format!(
            "int shift; void combine(void *from, void *to, int *n, MPI_Datatype *t) {{ {ty} *a = from, *b = to; {combine} }}
             @MPI_Op op; {ty} x[2] = {{rank + 2, 10}}; shift = rank; MPI_Op_create(combine, {commutes}, &op);
             MPI_Allreduce(MPI_IN_PLACE, x, 2, {datatype}, op, W); count = x[0];"
        )
    };
    let each = |body: &str| format!("for (int i = 0; i < *n; i++) {body}");
    check(
        "",
        &[
            (&case("int", 1, &each("b[i] *= a[i];")), "24"),
            (&case("int", 0, &each("b[i] = a[i];")), "2"),
            (&case("double", 1, &each("if (a[i] > b[i]) b[i] = a[i];")), "4"),
            (&case("int", 1, &each("b[i] = a[i];")), "?"),
            (&case("int", 1, &each("b[i] += a[i] + shift;")), "?"),
            (&case("double", 1, &each("b[i] += a[i];")), "?"),
        ],
    );
}

#[test]
fn a_failure_in_a_shared_check_names_its_caller() {
    let project = project("void require(int holds) { if (!holds) MPI_Abort(W, 1); }@require(1);\nrequire(argc > 1);");
    let line = project.read("main.c").lines().position(|line| line.contains("argc > 1")).unwrap() + 1;
    project.mpiweave("matrix main.c --ranks 3").exits(2).says(&format!("by way of the call at main.c:{line}"));
}

#[test]
fn a_pointer_that_is_aligned_by_hand_is_followed_unless_the_raw_one_is_used_too() {
    let case = |before: &str, after: &str| {
        format!("char *raw = calloc(99, 1); {before} char *p = (char *)(((unsigned long)raw + 31) & ~31ul); {after}")
    };
    let cases = [
        (case("", "p[3] = 7; count = p ? p[3] + p[4] : 1; free(raw);"), "7"),
        (case("", "p[3] = 7; memset(raw, 1, 99); count = p[3];"), "?"),
        (case("", "p[0] = 7; count = raw[16];"), "?"),
        (case("raw[16] = 7;", "count = p[0];"), "?"),
        (case("", "count = p - raw;"), "?"),
        (case("", "count = p == raw;"), "?"),
    ];
    check_and_run("", &cases.iter().map(|(case, bytes)| (&**case, *bytes)).collect::<Vec<_>>());
}

#[test]
fn a_loop_whose_callees_communicate_only_at_first_is_skipped() {
    let case = |guard: &str| {
        format!(
            "static int ready; static double u[100000];
             double *field(int i) {{ if ({guard}) MPI_Send(u, 1, MPI_CHAR, 1, 0, W); ready = 1; return u + i; }}
             @for (int i = 0; i < 100000; i++) for (int j = 0; j < 15; j++) *field(i) += (i * i % 97) * 0.5 + j;"
        )
    };
    assert_eq!(rows(&case("!ready"), "--effort quick"), "0,1,1,1 0,2,1,0");
    let later = case("i == 4444").replace("100000", "5000").replace("15", "2");
    assert_eq!(rows(&later, ""), "0,1,2,2 0,2,1,0");
}
