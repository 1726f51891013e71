//! What keeps a wait in place although no statement names its buffer: files, signals, threads, `errno` and the like.

use crate::rewrite::Pass;
use crate::rewrite::tests::{Rewrite, rewritten_with};

const RECEIVE: &str = "MPI_Recv(in, 4, MPI_INT, 0, 0, W, S);";
const SEND: &str = "MPI_Send(out, 4, MPI_INT, 2, 0, W);";

/// Only the refusals on the line of `call` are kept.
fn rewrite(flags: &[&str], globals: &str, [before, call, after]: [&str; 3]) -> Rewrite {
    let headers = "errno math mpi setjmp signal stdio stdlib sys/mman sys/stat unistd".split(' ');
    let headers: String = headers.map(|name| format!("#include <{name}.h>\n")).collect();
    let source = format!(
        "{headers}#define W MPI_COMM_WORLD\n#define S MPI_STATUS_IGNORE\nstatic int in[4], out[4], rank, sum;
static void work(void) {{ for (int i = 0; i < 9; i++) sum += i; }}\n{globals}
int main(int argc, char **argv) {{\nMPI_Init(&argc, &argv); MPI_Comm_rank(W, &rank);\n{before}\n{call}\n{after}
MPI_Finalize();\nreturn in[0];\n}}\n"
    );
    let line = source[..source.rfind(&format!("\n{call}\n{after}")).unwrap()].matches('\n').count() as u32 + 2;
    let mut done = rewritten_with(&source, &[Pass::Overlap], |job| {
        job.input.units[0].flags.extend(flags.iter().map(|flag| flag.to_string()))
    });
    done.refusals.retain(|refusal| refusal.0 == line);
    done
}

/// The rule that keeps the call as it is, or "moved".
fn verdict(globals: &str, body: [&str; 3]) -> &'static str {
    rewrite(&[], globals, body).refusals.first().map_or("moved", |refusal| refusal.1)
}

#[test]
fn a_file_shows_the_order_of_ranks_unless_a_barrier_gives_it_too() {
    let (write, read) = ("if (rank == 0) fclose(fopen(\"a\", \"w\"));", "fclose(fopen(\"b\", \"r\"));");
    let (barrier, opened) = ("MPI_Barrier(W);", "FILE *f = fopen(\"a\", \"r+\"); MPI_Barrier(W);");
    let total = |count| format!("MPI_Allreduce(MPI_IN_PLACE, &sum, {count}, MPI_INT, MPI_SUM, W); {read}");
    let cases = [
        (write.to_owned(), read.to_owned(), "order-revealed"),
        (read.into(), "if (rank == 2) remove(\"c\");".into(), "order-revealed"),
        ("if (rank == 0) symlink(\"a\", \"b\");".into(), "sum = access(\"b\", 0);".into(), "order-revealed"),
        (format!("{opened} fputc(1, f); fflush(f);"), "sum = fgetc(f);".into(), "order-revealed"),
        (format!("{opened} fputc(1, f); {barrier} rewind(f);"), "sum = fgetc(f);".into(), "order-revealed"),
        (format!("close(1); {opened} puts(\"a\");"), read.into(), "order-revealed"),
        (format!("{opened} dup2(fileno(f), 1); {barrier} puts(\"a\");"), "puts(\"b\");".into(), "order-revealed"),
        (format!("{write} if (argc > 1) {barrier}"), read.into(), "order-revealed"),
        (format!("{write} MPI_Barrier(MPI_COMM_SELF);"), read.into(), "order-revealed"),
        (write.into(), total("argc - 1"), "order-revealed"),
        (write.into(), format!("if (argc > 1) {{ {read} MPI_Finalize(); exit(0); }} {barrier}"), "order-revealed"),
        (format!("for (int t = 0; t < argc; t++) {{ {barrier} {write}"), format!("{read} }}"), "order-revealed"),
        (format!("{write} {barrier}"), read.into(), "moved"),
        (format!("{write} meet();"), read.into(), "moved"),
        (format!("{write} MPI_Comm all; MPI_Comm_dup(W, &all); MPI_Barrier(all);"), read.into(), "moved"),
        (write.into(), total("1"), "moved"),
        (format!("{write} for (int t = 0; t < argc; t++) {{"), format!("{barrier} }} {read}"), "moved"),
        (read.into(), read.into(), "moved"),
        (write.into(), write.into(), "moved"),
        (String::new(), format!("{write} {read}"), "moved"),
        ("getopt(argc, argv, \"a\"); puts(\"a\");".into(), format!("{write} fputs(\"b\", stderr);"), "moved"),
    ];
    for (before, after, expected) in cases {
        let (before, after) = (format!("{before} sum += in[1];"), format!("{SEND} work(); sum += in[0]; {after}"));
        let meet = "static void meet(void) { MPI_Barrier(W); }";
        assert_eq!(verdict(meet, [&before, RECEIVE, &after]), expected, "{before} … {after}");
    }
}

#[test]
fn a_receive_without_data_that_is_read_passes_no_send() {
    let rule = |call: &str, later: &str| {
        verdict("", ["int token = 0; MPI_Request r;", call, &format!("{SEND} work(); {later}")])
    };
    let receive = "MPI_Recv(&token, 1, MPI_INT, 0, 0, W, S);";
    assert_eq!(rule(receive, "sum += token;"), "moved");
    for later in ["", "token = 1; sum += token;", "MPI_Send(&token, 1, MPI_INT, 3, 0, W);"] {
        assert_eq!(rule(receive, later), "signal", "{later}");
    }
    assert_eq!(rule(&receive.replace("token, 1", "token, 0"), "sum += token;"), "signal");
    for post in ["MPI_Irecv(&token, 1, MPI_INT, 0, 0, W, &r);", "MPI_Ibarrier(W, &r);"] {
        assert_eq!(rule(&format!("{post} MPI_Wait(&r, S);"), ""), "signal", "{post}");
    }
    assert_eq!(verdict("", ["int token;", receive, &format!("work(); {SEND}")]), "moved");
}

#[test]
fn a_count_that_may_pass_its_field_conflicts() {
    let text = |buffer: &str, count: &str| {
        let receive = format!("MPI_Recv({buffer}, {count}, MPI_INT, 0, 0, W, S);");
        let later = "for (int i = 0; i < 2; i++) sum += s.b[i];\nsum += s.a[0];";
        rewrite(&[], "static struct { int a[2], b[2]; } s;", ["", &receive, later]).text
    };
    assert!(text("s.a", "2").contains("MPI_Irecv") && !text("s.a", "argc").contains("MPI_Irecv"));
    assert!(text("&s.a[1]", "1").contains("MPI_Irecv") && !text("&s.a[1]", "2").contains("MPI_Irecv"));
}

#[test]
fn fields_of_unrelated_structs_may_be_one_address() {
    let rule = |view: &str| {
        let globals = "struct flat { int x, y; }; struct nested { int x; struct { int y; } inner; };";
        let later = format!("for (int i = 0; i < 9; i++) sum += {view};");
        verdict(globals, ["struct flat *f = calloc(1, 8);", "MPI_Recv(&f->y, 1, MPI_INT, 0, 0, W, S);", &later])
    };
    assert_eq!(["f->x", "((struct nested *)f)->inner.y"].map(rule), ["moved", "buffer-in-use"]);
}

#[test]
fn a_stride_made_of_addresses_leads_into_another_object() {
    let before = "MPI_Aint a, b; MPI_Datatype t; MPI_Get_address(in, &a); MPI_Get_address(out, &b);
        MPI_Type_create_hvector(2, 1, b - a, MPI_INT, &t); MPI_Type_commit(&t);";
    let body = [before, "MPI_Recv(in, 1, t, 0, 0, W, S);", "for (int i = 0; i < 4; i++) sum += out[i];"];
    assert_eq!(verdict("", body), "buffer-in-use");
}

#[test]
fn a_post_stays_below_the_commit_of_its_datatype() {
    let before = "MPI_Datatype t; MPI_Type_contiguous(4, MPI_INT, &t);\nwork();\ncommit(t);";
    let commit = "static void commit(MPI_Datatype t) { MPI_Type_commit(&t); }";
    assert!(!rewrite(&[], commit, [before, "MPI_Recv(in, 1, t, 0, 0, W, S);", "sum += in[0];"]).text.contains("Irecv"));
}

#[test]
fn a_wait_passes_only_directives_that_are_modelled() {
    let cases = [
        ("omp parallel for reduction(+:sum) num_threads(rank + 1)", "moved"),
        ("omp parallel shared(in)\n#pragma omp for", "moved"),
        ("omp parallel for num_threads(k)", "buffer-in-use"),
        ("omp parallel firstprivate(k)", "buffer-in-use"),
        ("omp parallel for num_threads(*p)", "threads"),
        ("omp parallel for if(peek())", "threads"),
        ("omp parallel\n#pragma omp critical", "threads"),
        ("omp for", "threads"),
        ("omp task", "threads"),
        ("omp target", "threads"),
        ("acc parallel loop", "threads"),
        ("oss task", "threads"),
        ("GCC unroll 2", "moved"),
    ];
    for (pragma, expected) in cases {
        let pragma = pragma.replace('\n', "\n{\n");
        let closing = if pragma.contains('{') { "}" } else { "" };
        let after = format!("#pragma {pragma}\nfor (int i = 0; i < 9; i++) out[i % 4] = i;\n{closing}");
        let globals = "static int k, *p = &k; int peek(void) { return k; }";
        assert_eq!(verdict(globals, ["", "MPI_Recv(&k, 1, MPI_INT, 0, 0, W, S);", &after]), expected, "{pragma}");
    }
}

#[test]
fn a_barrier_in_a_callee_stops_a_wait_within_its_team() {
    let globals = format!("static void meet(void) {{\n#pragma omp barrier\n}}\nstatic void get(void) {{ {RECEIVE} }}");
    let team = "#pragma omp parallel\n{\nif (rank) {\nget();\nmeet();\nwork();\n}\n}";
    assert!(!rewrite(&["-fopenmp"], &globals, ["", "", team]).text.contains("MPI_Irecv"));
    assert!(rewrite(&["-fopenmp"], &globals, ["", "", &team.replace("meet();", "")]).text.contains("MPI_Irecv"));
}

/// Whether a receive into `in[3]` is proved apart from the loop, with no test.
fn is_proved_apart(globals: &str, before: &str, turn: &str) -> bool {
    let after = format!("for (int i = 0; i < 4; i++) {turn}");
    let text = rewrite(&[], globals, [before, "MPI_Recv(&in[3], 1, MPI_INT, 0, 0, W, S);", &after]).text;
    text.contains("MPI_Irecv") && !text.contains("int overlap")
}

#[test]
fn a_subscript_is_unknown_after_a_private_copy_or_a_second_return() {
    let copied = "int k = 3;\n#pragma omp parallel private(k)\n{ k = 0; }";
    assert!(is_proved_apart("", "int k = 3; { k = 0; }", "sum += in[k];"));
    assert!(!is_proved_apart("", copied, "sum += in[k];"));
    let globals = "static jmp_buf again; static int k; void retry(void) { k = 3; longjmp(again, 1); }";
    let turn = "sum += in[k];\nif (!k) retry();";
    assert!(is_proved_apart(globals, "setjmp(again); k = 0;", turn));
    assert!(!is_proved_apart(globals, "k = 0; setjmp(again);", turn));
}

#[test]
fn unsigned_arithmetic_may_wrap_around() {
    let before = "unsigned a, b; scanf(\"%u %u\", &a, &b);";
    for test in ["a + b < a", "(int)a < 0", "a + 1 == 0"] {
        assert!(!is_proved_apart("", before, &format!("if ({test}) sum += in[3];")), "{test}");
    }
    let turn = "sum += (in + 3)[1u + steps[i % 2]];";
    assert!(!is_proved_apart("static const unsigned steps[] = {-1, 1};", "", turn));
    assert!(is_proved_apart("static const unsigned char steps[] = {255, 1};", "", turn));
    let stored = "static size_t gap; static void set(size_t a, size_t b) { gap = a - b; }";
    let unseen = "void (*volatile call)(size_t, size_t) = set; call(argc, 3);";
    assert!(!is_proved_apart(stored, unseen, "sum += (in + 3)[1 + gap];"));
    assert!(!is_proved_apart("static unsigned steps[2];", "steps[0] = argc - 2;", turn));
    assert!(!is_proved_apart("static unsigned step;", "int k = -argc; step = k;", "sum += (in + 3)[1u + step];"));
}

#[test]
fn no_call_goes_between_errno_and_its_reader() {
    let rule = |after: &str| {
        verdict("", ["", RECEIVE, &after.replace("LOGS", "for (int i = 0; i < argc; i++) sum += log(i);")])
    };
    assert_eq!(rule("errno = 0; LOGS if (errno) sum = 0;"), "errno");
    assert_eq!(rule("void *p = malloc(argc); work(); sum += in[0]; if (!p) perror(\"malloc\");"), "errno");
    assert_eq!(rule("LOGS sum += in[0]; perror(\"log\");"), "errno");
    assert_eq!(rule("LOGS sum += in[0]; MPI_Barrier(W); errno = 0; sum = strtol(argv[1], 0, 0) + errno;"), "moved");
    assert_eq!(rule("LOGS sum += in[0]; if (!malloc(8)) { perror(\"malloc\"); exit(1); }"), "moved");
}

#[test]
fn handlers_and_shared_memory_keep_a_wait_in_place() {
    let rule = |globals, before| verdict(globals, [before, RECEIVE, "work();"]);
    let install = "signal(SIGFPE, on_signal);";
    assert_eq!(rule("static volatile int seen; static void on_signal(int n) { seen = n; }", install), "moved");
    assert_eq!(rule("static jmp_buf to; static void on_signal(int n) { longjmp(to, n); }", install), "control-flow");
    let install = "MPI_Errhandler h; MPI_Comm_create_errhandler(on_error, &h); MPI_Comm_set_errhandler(W, h);";
    assert_eq!(rule("static void on_error(MPI_Comm *c, int *e, ...) { out[0] = sum; }", install), "return-code");
    let mapped = "int *shared = mmap(0, 64, PROT_READ, MAP_SHARED, 3, 0);";
    assert_eq!(verdict("", [mapped, RECEIVE, "for (int i = 0; i < 9; i++) sum += shared[i];"]), "order-revealed");
}

#[test]
fn a_missing_file_may_point_to_any_global_that_it_can_name() {
    let rule = |linkage: &str| {
        let globals = format!("{linkage} int halo[4]; extern int *view;");
        verdict(
            &globals,
            ["", &RECEIVE.replace("(in", "(halo"), "for (int i = 0; i < 4; i++) sum += view[i];\nsum += halo[0];"],
        )
    };
    assert_eq!(["static", ""].map(rule), ["moved", "buffer-in-use"]);
}

#[test]
fn a_test_reads_no_variable_that_may_have_no_value() {
    let is_tested = |start: &str| {
        let before = format!("int n{start}; if (rank) n = atoi(argv[1]);");
        let call = "if (rank) MPI_Recv(in + n, 1, MPI_INT, 0, 0, W, S);";
        rewrite(&[], "", [&before, call, "for (int i = 0; i < 9; i++) sum += in[0];"]).text.contains("int overlap")
    };
    assert_eq!([" = 0", ""].map(is_tested), [true, false]);
}

#[test]
fn a_loop_is_not_copied_where_the_compiler_may_round_the_copies_differently() {
    let is_split = |flags: &[&str], ty: &str, update: &str| {
        let globals = format!("static {ty} u[99], v[99]; static {ty} twice({ty} x) {{ return 2 * x; }}");
        let after = format!("for (int i = 1; i < 99; i++) v[i] = {update};");
        rewrite(flags, &globals, ["", "MPI_Recv(u, 8, MPI_BYTE, 0, 0, W, S);", &after]).text.contains("done above")
    };
    let (sum, product) = ("u[i - 1] + u[i] + 1", "twice(u[i - 1]) + u[i]");
    assert!(is_split(&["-ffp-contract=off"], "double", product) && is_split(&["-ffast-math"], "long", product));
    assert!(!is_split(&["-ffast-math"], "double", sum));
    if cfg!(target_arch = "x86_64") {
        assert!(is_split(&["-O2", "-mfma"], "double", sum) && !is_split(&["-O2", "-mfma"], "double", product));
    }
}

#[test]
fn a_function_is_not_copied_where_the_copy_may_round_differently() {
    let globals = format!("static double x; static void get(void) {{ x = x * x + 1; {RECEIVE} }}");
    let moves =
        |flag| rewrite(&[flag], &globals, ["", "", "get();\nwork();\nsum += in[0];"]).text.contains("MPI_Irecv");
    assert_eq!(["-ffp-contract=off", "-ffast-math"].map(moves), [true, false]);
}

#[test]
fn a_loop_whose_error_names_the_iteration_keeps_its_order() {
    let is_split = |message: &str| {
        let after = format!(
            "for (int i = 1; i < 99; i++) {{ if (u[i] < 0) {{ printf({message}); exit(1); }} v[i] = u[i - 1]; }}"
        );
        let body = ["", "MPI_Recv(u, 1, MPI_INT, 0, 0, W, S);", &after];
        rewrite(&[], "static int u[99], v[99];", body).text.contains("done above")
    };
    assert_eq!(["\"negative on %d\", rank", "\"negative at %d\", i"].map(is_split), [true, false]);
}

#[test]
fn threads_that_communicate_can_tell_the_order() {
    let rule = |level: &str| {
        let team = "#pragma omp parallel\nMPI_Send(out, 1, MPI_INT, 3, 1, W);";
        let before = format!("MPI_Init_thread(0, 0, MPI_THREAD_{level}, &sum);\n{team}");
        verdict("", [&before, RECEIVE, &format!("{SEND} work();")])
    };
    assert_eq!(["FUNNELED", "MULTIPLE"].map(rule), ["moved", "order-revealed"]);
}

#[test]
fn a_helper_that_receives_data_elsewhere_may_receive_a_signal_here() {
    let moves = |arguments: &str| {
        let get = "static int token; static void get(int *into, int n) { MPI_Recv(into, n, MPI_INT, 0, 0, W, S); }";
        let after = format!("get({arguments});\n{SEND}\nwork();\nsum += in[0]; puts(\"\"); get(in, 4);");
        rewrite(&[], get, ["", "", &after]).text.contains("MPI_Irecv")
    };
    assert_eq!(["in, 2", "in, 0", "&token, 1"].map(moves), [true, false, false]);
}
