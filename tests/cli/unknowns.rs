//! What threads, compilers, libraries and errors may do to a number: it is either right or unknown.
//!
//! A case is the body of `main`, which computes `count`, after any declarations and `@`. A line that starts with `#`
//! is a pragma. Rank 0 then sends `count` bytes.

use crate::support::Project;

const HEADERS: &str = "ctype errno locale math setjmp signal stdio stdlib string unistd sys/resource omp";

fn source(case: &str, start: &str, end: &str) -> String {
    let (outside, body) = case.split_once('@').unwrap_or(("", case));
    let headers: String = HEADERS.split(' ').map(|name| format!("#include <{name}.h>\n")).collect();
    let text = format!("{outside}\nint main(int argc, char **argv) {{\nint count = 0;{start}\n{body}\n{end}\n}}\n");
    headers + &text.replace("\n#", "\n#pragma ")
}

pub fn project(case: &str) -> Project {
    let start = "int rank; static char data[4096]; MPI_Init(&argc, &argv); MPI_Comm_rank(W, &rank);";
    let end = "if (rank == 0) MPI_Send(data, count, MPI_CHAR, 2, 99, W);\nMPI_Finalize();";
    Project::with(&[("main.c", &format!("#include <mpi.h>\n#define W MPI_COMM_WORLD\n{}", source(case, start, end)))])
}

/// Each case with the bytes from rank 0 to rank 2.
#[track_caller]
pub fn check(flags: &str, cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|&(case, expected)| {
        let ran = project(case).mpiweave(&format!("matrix main.c {flags} --ranks 3 --format csv")).ok();
        let row = ran.stdout.lines().find(|row| row.starts_with("0,2,") || row.starts_with("0,*,"));
        let bytes = row.and_then(|row| row.rsplit(',').next());
        (bytes != Some(expected)).then(|| format!("{case}\ngives {bytes:?}, not {expected}\n{}", ran.stderr))
    });
    let wrong: Vec<String> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Likewise for cases without MPI, whose known numbers must also be those of the compiled program.
#[track_caller]
pub fn check_and_run(flags: &str, cases: &[(&str, &str)]) {
    check(flags, cases);
    for (case, expected) in cases.iter().filter(|case| case.1 != "?") {
        let project = Project::with(&[("main.c", &source(case, "", "printf(\"%d\", count);"))]);
        project.run(&format!("cc {flags} main.c -lm")).ok();
        assert_eq!(project.run("env OMP_NUM_THREADS=3 ./a.out").ok().stdout, *expected, "{case}");
    }
}

#[test]
fn an_orderly_team_gives_the_sequential_numbers() {
    check_and_run(
        "-fopenmp",
        &[
            (
                "int i, t, a[40];\n#omp parallel for private(t)\nfor (i = 0; i < 40; i++) { t = 2 * i; a[i] = t; }\ncount = a[39];",
                "78",
            ),
            (
                "int i, j, a[5][6];\n#omp parallel for collapse(2)\nfor (i = 0; i < 5; i++) for (j = 0; j < 6; j++) a[i][j] = i * j;\ncount = a[4][5];",
                "20",
            ),
            (
                "#omp parallel for reduction(+:count)\nfor (int i = 0; i < 40; i++) if (i % 2) count++; else count += 2;",
                "60",
            ),
            (
                "#omp parallel for reduction(max:count)\nfor (int i = 0; i < 40; i++) if (i * i % 17 > count) count = i * i % 17;",
                "16",
            ),
            (
                "count = 99;\n#omp parallel for reduction(min:count)\nfor (int i = 5; i < 40; i++) count = count < i ? count : i;",
                "5",
            ),
            ("#omp parallel for lastprivate(count)\nfor (int i = 0; i < 40; i++) count = i;", "39"),
            ("#omp parallel for\nfor (int i = 0; i < 40; i++) {\n#omp atomic\ncount += 2;\n}", "80"),
            (
                "int n = 3, a[9];\n#omp parallel firstprivate(n)\n{ int m = n + 1;\n#omp for\nfor (int i = 0; i < 9; i++) a[i] = m;\n#omp single\ncount = a[8] + n;\n}",
                "7",
            ),
            (
                "int a[9]; void fill(void) {\n#omp for\nfor (int i = 0; i < 9; i++) a[i] = i;\n}@\n#omp parallel\nfill();\ncount = a[8];",
                "8",
            ),
            (
                "int a = 0, b = 0;\n#omp parallel sections\n{\n#omp section\na = 1;\n#omp section\nb = 2;\n}\ncount = a + b;",
                "3",
            ),
            ("int n = 5, x = 0;\n#omp parallel\n{\n#omp critical\nx += n;\n}\ncount = n;", "5"),
            (
                "int g = 1; void bump(void) { g++; }@\n#omp parallel firstprivate(g)\n#omp single\n{ bump(); count = g; }",
                "1",
            ),
            (
                "int x = 1, *p = &x;\n#omp parallel firstprivate(x)\n#omp single\n{ *p = 5; count = x; }\ncount += x;",
                "6",
            ),
            (
                "int i, a[9];@\n#omp parallel for lastprivate(i)\nfor (i = 0; i < 9; i++) a[i] = i;\ncount = i + a[3];",
                "12",
            ),
            ("int two(int n) { return n + 1; }@count = 1;\n#omp parallel num_threads(two(count))\n{}", "1"),
            ("int n = 5;\n#omp target data map(to: n)\n{ count = n; }", "5"),
        ],
    );
    check_and_run("", &[("count = 3;\n#omp task\ncount += 10;", "13")]);
    let steps = "#omp parallel\nfor (int step = 0; step < 3; step++) {\n#omp master\nif (rank == 0) MPI_Send(data, 5, MPI_CHAR, 2, 0, W);\n#omp barrier\n}";
    check("-fopenmp", &[(steps, "15")]);
}

#[test]
fn what_threads_keep_apart_or_race_for_is_unknown() {
    let cases = [
        "int i = 7, a[9];\n#omp parallel for\nfor (i = 0; i < 9; i++) a[i] = 1;\ncount = i;",
        "int n = 0, a[9];\n#omp parallel for firstprivate(n)\nfor (int i = 0; i < 9; i++) a[i] = n++;\ncount = a[8];",
        "int n = 0, a[9];\n#omp parallel for reduction(+:n)\nfor (int i = 0; i < 9; i++) a[i] = ++n;\ncount = a[8];",
        "#omp parallel for reduction(+:count)\nfor (int i = 0; i < 9; i++) count = 5;",
        "#omp parallel reduction(+:count)\ncount += 1;",
        "int a[2] = {1, 1}, *p = a;\n#omp parallel for reduction(+:p[0:2])\nfor (int i = 0; i < 9; i++) p[0] = 1;\ncount = a[0];",
        "int e[2] = {5, 7};\n#omp parallel for private(e)\nfor (int i = 0; i < 9; i++) e[0] = i;\ncount = e[0];",
        "int x = 1, *p = &x, a[9];\n#omp parallel for firstprivate(x)\nfor (int i = 0; i < 9; i++) { x = 2; a[i] = *p; }\ncount = a[0];",
        "int a = 1, b = 1, *p = &a;\n#omp parallel private(p)\np = &b;\n*p = 2; count = a;",
        "#omp parallel\n{ int n = 0;\n#omp for\nfor (int i = 0; i < 9; i++) n++;\n#omp master\ncount = n;\n}",
        "#omp parallel\n{ int *n = calloc(1, 4);\n#omp for\nfor (int i = 0; i < 9; i++) ++*n;\n#omp master\ncount = *n;\n}",
        "void add(int *n) {\n#omp for\nfor (int i = 0; i < 9; i++) ++*n;\n}@\n#omp parallel\n{ int n = 0; add(&n);\n#omp master\ncount = n;\n}",
        "#omp parallel\n{ int n = 0;\n#omp single\nn = 4;\n#omp master\ncount = n;\n}",
        "int n = 0, a, b;\n#omp parallel sections firstprivate(n)\n{\n#omp section\na = ++n;\n#omp section\nb = ++n;\n}\ncount = b;",
        "int n;\n#omp parallel\n{\n#omp single\nn = 0;\n#omp critical\nn++;\n#omp barrier\n#omp master\ncount = n;\n}",
        "int flag = 0, a[9];\n#omp parallel for\nfor (int i = 0; i < 9; i++) {\n#omp critical\n{ a[i] = flag; if (i == 8) flag = 1; }\n}\ncount = a[0];",
        "int n = 0, a[9];\n#omp parallel for\nfor (int i = 0; i < 9; i++) {\n#omp atomic capture\na[i] = n++;\n}\ncount = a[3];",
        "omp_lock_t l; omp_init_lock(&l); int a[1];\n#omp parallel for\nfor (int i = 0; i < 9; i++) { omp_set_lock(&l); a[0] = i; omp_unset_lock(&l); }\ncount = a[0];",
        "int a[9];\n#omp parallel for\nfor (int i = 0; i < 9; i++) a[i] = rand() % 99;\ncount = a[3];",
        "_Thread_local int n = 1;@int a[9]; n = 2;\n#omp parallel for\nfor (int i = 0; i < 9; i++) a[i] = n;\ncount = a[8];",
        "int next(void) { static int n;\n#omp threadprivate(n)\nreturn ++n; }@int a[9];\n#omp parallel for\nfor (int i = 0; i < 9; i++) a[i] = next();\ncount = a[8];",
        "count = 3;\n#omp task\ncount += 10;\n#omp taskwait",
        "int t = 4; int get(void) { return t; }@int a[9];\n#omp parallel for private(t)\nfor (int i = 0; i < 9; i++) { t = i; a[i] = get(); }\ncount = a[8];",
        "int i = 4; int get(void) { return i; }@int a[9];\n#omp parallel for\nfor (i = 0; i < 9; i++) a[i] = get();\ncount = a[8];",
        "count = 5;\n#omp parallel for reduction(&&:count)\nfor (int i = 0; i < 9; i++) {}",
        "count = 2;\n#omp parallel num_threads(count++)\n{}",
        "int n; int next(void) { return ++n; }@\n#omp parallel num_threads(next())\n{}\ncount = n;",
        "omp_set_num_threads(3);\n#omp parallel\n#omp single\nomp_set_num_threads(2);\ncount = omp_get_max_threads();",
        "#omp parallel\n{ static int n;\n#omp atomic\nn++;\n#omp barrier\n#omp master\ncount = n;\n}",
        "_Atomic int n; int next(void) { return n++; }@int a[9];\n#omp parallel for\nfor (int i = 0; i < 9; i++) a[i] = next();\ncount = a[3];",
        "int n[1] = {0}, a[9];\n#omp parallel for\nfor (int i = 0; i < 9; i++) a[i] = __sync_fetch_and_add(n, 1);\ncount = a[3];",
        "int j = 0, a[9];\n#omp simd linear(j:2)\nfor (int i = 0; i < 9; i++) a[i] = j;\ncount = a[8];",
        "count = 3;\n#omp target\ncount += 10;",
        "int n = 1;\n#omp target enter data map(to: n)\nn = 0;\n#omp target map(tofrom: count)\nif (n) count = 1;",
        "int a[1] = {1}, *p = a;\n#omp target data map(tofrom: p[0:1])\n{ p[0] = 2; }\ncount = a[0];",
        "count = 3;\n#acc parallel num_gangs(2)\ncount += 10;",
        "#omp parallel\nif (rank == 0) MPI_Send(data, 5, MPI_CHAR, 2, 0, W);",
        "int two(void) { return 2; }\n#omp declare variant(two) match(construct={parallel})\nint one(void) { return 1; }@\n#omp parallel\n#omp master\ncount = one();",
    ];
    check("-fopenmp -fopenacc", &cases.map(|case| (case, "?")));
}

#[test]
fn a_number_is_known_only_if_every_rounding_gives_it() {
    let (fused, divided) =
        ("double x = 0.1 * argc; count = 10 + ceil(x * (10 * argc) - 1);", "count = 49.0 * argc / 49;");
    let usual =
        "double n = 27 * argc; count = (int)(pow(n, 1.0 / 3) + 0.5) + (int)sqrt(n + 9) + (int)(n * 0.3 + 1) + n / 2;";
    check_and_run(
        "-O2",
        &[
            (fused, "10"),
            (divided, "1"),
            (usual, "31"),
            ("count = (int)cbrt(27 * argc) + ceil(log2(8 * argc)) + pow(2, 4 + argc) + log10(1000 * argc);", "41"),
            ("count = ceil(cbrt(27));", "?"),
        ],
    );
    check("-O2 -ffp-contract=fast -mfma", &[(fused, "?"), (divided, "1"), (usual, "31")]);
    check_and_run(
        "-O2 -ffast-math",
        &[
            (divided, "?"),
            (usual, "31"),
            (
                "struct { int n; long m; } s; float h = 400 * argc, w = 21.42f; s.n = h / 5; s.m = s.n * 2420L; count = (long)(s.m * w / (2 * w + h / 5)) / 10000;",
                "3",
            ),
            ("struct { int n; long m; } s; s.n = 49.0 * argc / 49; s.m = 0; count = s.n + 1;", "?"),
            ("int n = 49.0 * argc / 49, m = 10 * n + 25; count = m / 20;", "1"),
            ("double x = 1e16 * argc, y = x - 1e16; count = y + argc;", "?"),
            ("double x = 0.1 * argc; float y = x; count = y == x ? 1 : 2;", "?"),
            ("double zero = argc - 1; count = isnan(zero / zero) ? 1 : 2;", "?"),
        ],
    );
}

#[test]
fn the_c_library_is_known_only_where_it_is_defined() {
    check_and_run(
        "",
        &[
            ("count = 10 + strcmp(\"d\", \"a\");", "?"),
            ("int order = -memcmp(\"d\", \"a\", 1); count = 1 + (order < 0) + !order + (order >= 1);", "2"),
            ("const char *a = \"yx\"; count = a + 1 == \"x\" ? 1 : 2;", "?"),
            ("char *p = malloc(8), *q = realloc(p, 9); count = p == q ? 1 : 2;", "?"),
            ("int a[2], b[2];@int *p = a + 2; count = p == b ? 1 : 2;", "?"),
            ("count = argv[0][0] == '.' ? 1 : 2;", "?"),
            ("count = strchr(argv[0], '/') ? 1 : 2;", "?"),
            ("count = strcasecmp(argv[0], \"PingPong\") ? 1 : 2;", "1"),
            ("count = strcmp(argv[0], \"./a.out\") ? 1 : 2;", "?"),
            ("argv[0][1] = 0; count = strcmp(argv[0], \".\") ? 1 : 2;", "?"),
            ("char s[64]; sprintf(s, \"out.%d\", (int)clock()); count = s[3];", "46"),
            ("char s[64] = {0}; sprintf(s, \"%d.out\", (int)clock()); count = s[3];", "?"),
            ("count = 1 + !strcmp(argv[0], \"-n\") + (**argv == '-') + !**argv;", "1"),
            ("extern char **environ;@char *list[] = {\"A=1\", 0}; environ = list; count = getenv(\"A\") ? 1 : 2;", "?"),
            ("count = aligned_alloc(3, 9) ? 1 : 2;", "?"),
            ("double zero = argc - 1; count = snprintf(0, 0, \"%f\", zero / zero);", "?"),
            (
                "jmp_buf b; void back(int s) { longjmp(b, 1); }@signal(SIGABRT, back); if (setjmp(b)) count = 1; else if (clock()) abort();",
                "?",
            ),
            ("count = setenv(\"A=B\", \"1\", 1) ? 1 : 2;", "1"),
            ("FILE *f = fopen(\"/dev/full\", \"w\"); fputs(\"x\", f); count = fclose(f) ? 1 : 2;", "?"),
            (
                "int n = 1, *p = &n, *q; FILE *f = tmpfile(); fwrite(&p, 8, 1, f); rewind(f); fread(&q, 8, 1, f); *q = 2; count = n;",
                "?",
            ),
            ("setlocale(LC_ALL, \"\"); count = isalpha(200 * argc) ? 1 : 2;", "?"),
            ("setlocale(LC_ALL, \"\"); count = (tolower)(200 * argc);", "?"),
            ("setlocale(LC_ALL, \"\"); count = isalpha(65 * argc) ? (tolower)(65 * argc) : 2;", "97"),
            ("count = getenv(\"HOME\") ? 1 : 2;", "?"),
            ("count = getenv(\"SLURM_NTASKS\") ? 1 : 2;", "?"),
            ("count = getenv(\"HALO_WIDTH\") ? 1 : 2;", "2"),
            ("count = errno ? 1 : 2;", "?"),
            ("errno = 0; puts(\"\"); count = errno ? 1 : 2;", "?"),
            ("errno = 0; count = strtol(\"7\", 0, 10); count += errno;", "7"),
            ("setlocale(LC_ALL, \"\"); count = 2 * atof(\"1.5\");", "?"),
            ("setlocale(LC_ALL, \"C\"); count = 2 * atof(\"1.5\");", "3"),
            ("count = malloc((size_t)argc << 60) ? 1 : 2;", "?"),
            ("struct rlimit r = {1 << 20, 1 << 20}; setrlimit(RLIMIT_AS, &r); count = malloc(1 << 30) ? 1 : 2;", "?"),
            ("int seen; void note(int s) { seen = 1; }@signal(SIGUSR1, note); raise(SIGUSR1); count = seen;", "?"),
            (
                "int seen; void note(int s) { seen = 1; }@signal(SIGALRM, note); alarm(1); seen = 0; pause(); count = seen;",
                "?",
            ),
            ("int seen; void note(int s) { seen = 1; }@signal(SIGINT, note); count = 1 + seen;", "1"),
            ("volatile int seen; void note(int s) { seen = 1; }@signal(SIGTERM, note); count = 1 + seen;", "1"),
            ("volatile int seen; void note(int s) { seen = 1; }@signal(SIGPIPE, note); count = 1 + seen;", "?"),
            (
                "volatile int seen; void note(int s) { seen = 1; }@signal(SIGTERM, note); count = 1 + seen; kill(argc, 0);",
                "?",
            ),
            ("void die(int s) { puts(\"late\"); exit(1); }@signal(SIGALRM, die); alarm(60); count = 1;", "1"),
        ],
    );
}

#[test]
fn a_file_is_unknown_under_every_name_once_the_program_changes_it() {
    let case = "fclose(fopen(\"other\", \"w\")); FILE *f = fopen(\"input\", \"r\"); fscanf(f, \"%d\", &count);";
    let project = project(case);
    project.write("input", "7");
    project.mpiweave("matrix main.c --ranks 3 --run-dir . --format csv").ok().prints("0,2,1,7");
    std::fs::hard_link(project.path("input"), project.path("other")).unwrap();
    project.mpiweave("matrix main.c --ranks 3 --run-dir . --format csv").ok().prints("0,2,1,?");
}

#[test]
fn a_file_can_be_created_only_if_the_run_folder_shows_it() {
    let predict = |before: &str, options: &str| {
        let project = project(&format!("{before} count = fopen(\"out\", \"w\") ? 1 : 2;"));
        project.write("taken/out/file", "");
        project.mpiweave(&format!("matrix main.c --ranks 3 {options} --format csv")).ok()
    };
    predict("", "--run-dir .").prints("0,2,1,1");
    predict("", "").prints("0,2,1,?").says("--run-dir");
    predict("", "--run-dir taken").prints("0,2,1,?");
    predict("int mkdir(const char *, unsigned); mkdir(\"out\", 0777);", "--run-dir .").prints("0,2,1,?");
}

#[test]
fn mpi_creates_a_file_only_with_a_valid_mode_and_a_free_name() {
    let open = |name: &str, mode: &str| {
        format!("MPI_File f; count = MPI_File_open(W, \"{name}\", MPI_MODE_CREATE {mode}, MPI_INFO_NULL, &f) ? 1 : 2;")
    };
    let valid = open("out", "| MPI_MODE_RDWR");
    check("--run-dir .", &[(&valid, "2"), (&open("out", ""), "?"), (&open("out", "| MPI_MODE_RDONLY"), "?")]);
    check("", &[(&valid, "?")]);
    let taken = project(&valid);
    taken.write("out/file", "");
    taken.mpiweave("matrix main.c --ranks 3 --run-dir . --format csv").ok().prints("0,2,1,?");
}

#[test]
fn a_collective_may_fail_where_its_members_disagree() {
    let cases = [
        ("MPI_Bcast(x, rank ? 4 : 1, MPI_INT, 1, W)", "?"),
        ("(rank ? MPI_Bcast(x, 4, MPI_INT, 1, W) : MPI_Bcast(x, 1, MPI_INT, 1, W))", "?"),
        ("MPI_Gather(x, 2, MPI_INT, y, 1, MPI_INT, 0, W)", "?"),
        ("MPI_Bcast(x, 4, MPI_INT, 1, W)", "2"),
        ("MPI_Gather(x, 2, MPI_INT, y, rank ? 0 : 2, MPI_INT, 0, W)", "2"),
        ("MPI_Allreduce(MPI_IN_PLACE, x, 2, MPI_INT, MPI_SUM, W)", "2"),
    ];
    for (call, bytes) in cases {
        let start = "int x[4] = {0}, y[8]; MPI_Comm_set_errhandler(W, MPI_ERRORS_RETURN);";
        check("", &[(&format!("{start} count = {call} ? 1 : 2;"), bytes)]);
    }
}

#[test]
fn a_missing_function_may_send_and_write_what_other_files_can_name() {
    check(
        "",
        &[
            ("void tune(); int n = 3;@tune(); count = n;", "?"),
            ("void tune(); int *p;@int n = 3; p = &n; tune(); count = n;", "?"),
            ("void tune(); @int n; tune(&n); n = 3; tune(); count = n;", "?"),
            ("void tune(); static int n = 3; void set(int m) { n = m; }@tune(); count = n;", "?"),
            ("void tune(); static int n = 3; const int m = 4;@tune(); count = n + m;", "7"),
            ("int n = 3;@getlogin(); count = n;", "3"),
        ],
    );
    let missing = project("void exchange(void);@exchange(); count = 3;");
    let predict = || missing.mpiweave("matrix main.c --ranks 3 --format csv").ok();
    missing.write("other.c", "void test(void) { exchange(); MPI_Barrier(MPI_COMM_WORLD); }");
    predict().prints("0,2,1,3").says("`exchange` is defined in none of the files");
    missing.write("halo.c", "void exchange(void) { MPI_Send(0, 0, MPI_INT, 0, 0, MPI_COMM_WORLD); }");
    predict().prints("1,*,?,?");
    project("MPI_Comm c; void exchange(void);@c = W; exchange();")
        .mpiweave("matrix main.c --ranks 3 --format csv")
        .ok()
        .prints("1,*,?,?");
    missing.mpiweave("analyze main.c").ok().prints("1 dynamic");
}

#[test]
fn a_library_sends_once_it_reaches_a_communicator_and_changes_the_files_that_it_is_told() {
    let predict = |body: &str| {
        let read = "FILE *f = fopen(\"input\", \"r\"); fscanf(f, \"%d\", &count);";
        let project = project(&format!("#include <solver.h>\n@{body} {read}"));
        project.write(
            "library/solver.h",
            "struct grid { int n; MPI_Comm comm; }; void solve(struct grid *), save(const char *);",
        );
        project.write("input", "7");
        project.mpiweave("matrix main.c -isystem library --ranks 3 --run-dir . --format csv").ok()
    };
    predict("struct grid g = {1, MPI_COMM_NULL}; solve(&g); save(\"output\");").prints("0,2,1,7");
    predict("save(\"input\");").prints("0,2,1,?");
    predict("struct grid g = {1, W}; solve(&g);").prints("1,*,?,?");
    predict(
        "struct grid g = {1, W}; MPI_Comm_split_type(W, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &g.comm); solve(&g);",
    )
    .prints("1,*,?,?");
}

#[test]
fn an_mpi_call_fails_by_its_arguments_where_errors_are_not_fatal() {
    let cases = [
        ("count = MPI_Send(data, -1, MPI_CHAR, 1, 0, W) ? 1 : 2;", "?"),
        ("if (rank == 0) MPI_Send(data, 5, MPI_CHAR, 2, -7, W);", "?"),
        ("MPI_Datatype t; MPI_Type_contiguous(2, MPI_INT, &t); if (rank == 0) MPI_Send(data, 1, t, 2, 0, W);", "?"),
        ("MPI_Datatype t; MPI_Type_dup(MPI_INT, &t); if (rank == 0) MPI_Send(data, 1, t, 2, 0, W);", "4"),
        ("count = MPI_Bcast(data, 1, MPI_CHAR, 3, W) ? 1 : 2;", "?"),
        ("double x = 1, y; count = MPI_Allreduce(&x, &y, 1, MPI_DOUBLE, MPI_BAND, W) ? 1 : 2;", "?"),
        ("int n; count = MPI_Comm_size(MPI_COMM_NULL, &n) ? 1 : 2;", "?"),
        ("int n; count = MPI_Cartdim_get(W, &n) ? 1 : 2;", "?"),
        ("MPI_Request r; MPI_Irecv(data, 2, MPI_CHAR, (rank + 2) % 3, 0, W, &r); MPI_Send(data + 8, 4, MPI_CHAR, (rank + 1) % 3, 0, W);
          count = MPI_Wait(&r, MPI_STATUS_IGNORE) ? 1 : 2;", "?"),
        ("int n = 4, m; MPI_Datatype t; count = MPI_Type_contiguous(1, MPI_INT, &t); count += MPI_Type_commit(&t);
          count += MPI_Sendrecv(&n, 1, t, (rank + 1) % 3, 0, &m, 1, MPI_INT, (rank + 2) % 3, MPI_ANY_TAG, W, MPI_STATUS_IGNORE);
          count += MPI_Reduce(&m, rank ? 0 : &n, 1, MPI_INT, MPI_SUM, 0, W); count += MPI_Barrier(W) + n;", "12"),
    ];
    let returning = cases.map(|(case, _)| format!("MPI_Comm_set_errhandler(W, MPI_ERRORS_RETURN); {case}"));
    check("", &returning.iter().zip(cases).map(|(text, case)| (&**text, case.1)).collect::<Vec<_>>());
    let handled = |call: &str| {
        format!(
            "int *seen; void note(MPI_Comm *c, int *e, ...) {{ ++*seen; }}@count = 1; seen = &count; MPI_Errhandler h;
                 MPI_Comm_create_errhandler(note, &h); MPI_Comm_set_errhandler(W, h); {call}"
        )
    };
    check("", &[(&handled("MPI_Send(data, 1, MPI_CHAR, 7, 0, W);"), "?"), (&handled("MPI_Barrier(W);"), "1")]);
}

#[test]
fn what_mpi_libraries_disagree_on_is_unknown() {
    let reduced = |ty: &str, name: &str, value: &str, op: &str| {
        format!("{ty} x = {value}, y; MPI_Allreduce(&x, &y, 1, MPI_{name}, MPI_{op}, W); count = 10 + y;")
    };
    check(
        "",
        &[
            (&reduced("unsigned char", "UNSIGNED_CHAR", "100", "SUM"), "?"),
            (&reduced("unsigned char", "UNSIGNED_CHAR", "80", "SUM"), "250"),
            (&reduced("short", "SHORT", "rank == 1 ? -30000 : 20000", "SUM"), "?"),
            (&reduced("MPI_Offset", "OFFSET", "rank - 1", "MIN"), "?"),
            (&reduced("MPI_Offset", "OFFSET", "rank + 1", "MAX"), "13"),
            (&reduced("long", "LONG", "rank - 1", "MIN"), "9"),
            (&reduced("char", "CHAR", "rank - 1", "MIN"), "?"),
            (&reduced("char", "BYTE", "rank", "MAX"), "?"),
            (&reduced("char", "BYTE", "rank", "BOR"), "13"),
            (&reduced("_Bool", "C_BOOL", "rank", "LOR"), "11"),
            (&reduced("_Bool", "C_BOOL", "rank", "SUM"), "?"),
            (&reduced("MPI_Aint", "AINT", "rank", "LOR"), "?"),
            ("MPI_Comm c; MPI_Comm_dup(W, &c); count = (long)c % 7;", "?"),
            (
                "MPI_Request r; MPI_Isend(data, 4, MPI_CHAR, 2, 0, W, &r); MPI_Cancel(&r); MPI_Wait(&r, MPI_STATUS_IGNORE);",
                "?",
            ),
        ],
    );
}

#[test]
fn closed_forms_state_no_number_that_threads_errors_or_flags_may_change() {
    let cases = [
        ("-fopenmp", "count = 3;\n#omp task\ncount += 10;"),
        (
            "-fopenmp",
            "#omp parallel\n{ int n = 0;\n#omp for\nfor (int i = 0; i < 9; i++) n++;\n#omp master\nMPI_Send(data, n, MPI_CHAR, 1, 0, W);\n}",
        ),
        ("-fopenmp", "count = 3;\n#omp target update from(count)"),
        ("-O2 -ffast-math", "double x = 49; count = x / 49;"),
        ("", "MPI_Comm_set_errhandler(W, MPI_ERRORS_RETURN); count = MPI_Barrier(MPI_COMM_NULL) ? 1 : 2;"),
        ("", "int n = 3; void tune(void);@tune(); count = n;"),
    ];
    for (flags, case) in cases {
        let json = project(case).mpiweave(&format!("analyze main.c {flags} --format json")).ok().json();
        let bytes = json["connections"][0]["message_bytes"].as_str();
        assert!(bytes.is_none_or(|bytes| bytes.parse::<u64>().is_err()), "{case}\n{json}");
    }
    let cancelled = project("MPI_Request r; MPI_Isend(data, 4, MPI_CHAR, 2, 0, W, &r); MPI_Cancel(&r);");
    let json = cancelled.mpiweave("analyze main.c --format json").ok().json();
    assert!(json["connections"][0]["messages"].is_null() && !json["connections"][1]["messages"].is_null(), "{json}");
}

#[test]
fn a_decomposition_is_unknown_after_a_possible_exit_a_missing_function_or_threads() {
    let counts = |statement: &str| {
        let text = format!(
            "#include <err.h>\n#include <stdlib.h>\n#pragma xmp nodes p[2]\n#pragma xmp template t[8]\n\
             #pragma xmp distribute t[block] onto p\nstatic double a[8];\n#pragma xmp align a[i] with t[i]\n\
             int n = 8; void tune(void); void quit(int m) {{ if (m) quit(m - 1); else exit(0); }}\nint main(void) {{ {statement} for (int i = 1; i < n; i++) a[i] = a[i - 1]; }}\n"
        );
        Project::with(&[("main.c", &text)]).mpiweave("decompose main.c -fopenmp --format csv").ok().stdout
    };
    assert!(!counts("if (getenv(\"STOP\")) errx(1, \"no\");").contains('?'));
    assert_eq!(counts("\n#pragma omp parallel for\n"), counts(""));
    for statement in [
        "if (getenv(\"STOP\")) errx(0, \"no\");",
        "if (getenv(\"STOP\")) exit(256);",
        "tune();",
        "quit(2);",
        "\n#pragma omp parallel\na[0] = 1;",
        "\n#pragma omp task\nn = 4;",
    ] {
        assert!(counts(statement).contains('?'), "{statement}");
    }
}

#[test]
fn a_long_double_is_known_as_far_as_its_rounding_cannot_matter() {
    let half = "long double half(long double x) { return x / 2; } struct { int n; long double x; } s[2];@";
    check_and_run(
        "",
        &[
            ("long double n = 100; count = ceill(n / 7) + floorl(sqrtl(n + 44));", "27"),
            (&format!("{half} s[0].x = 9; s[1] = s[0]; count = half(s[1].x) > 4.25L ? -half(-s[0].x) * 2 : 1;"), "9"),
            ("long double sum = 0; for (long i = 1; i <= 9; i++) sum += 0.1L * i; count = sum * 10 + 0.5;", "45"),
            ("count = lroundl(powl(27, 1.0L / 3)) + !0.0L + (int)(double)2.5L;", "6"),
            ("long double third = 1.0L / 3; count = third * 3;", "?"),
            ("long big = (1L << 60) + 1; long double x = big; count = x - (1L << 60);", "?"),
            ("long double x = 0.99999999999999999L; count = 5 + (int)x;", "?"),
            ("long double x = 1e-400L; count = x > 0;", "?"),
            ("long double y = 1.0L / 3; double zero = (y - y) * 0; count = 1 + (copysign(1, zero) < 0);", "?"),
            ("count = 1 + ((float)1.00000005960464477550L > 1);", "?"),
            ("union { long double x; __float128 q; } u = {0}; u.x = 3; count = 1 + (u.q == 3);", "?"),
            ("long double x = 3; __float128 q; memcpy(&q, &x, 16); count = 1 + (q == 3);", "?"),
            ("long double x = 3; count = ((unsigned char *)&x)[7];", "?"),
            ("long double x = 3; ((unsigned char *)&x)[9] ^= 128; count = 9 + x;", "?"),
        ],
    );
    check("-ffast-math", &[("long double x = 49; count = x / 49;", "?")]);
}

#[test]
fn a_complex_number_is_known_by_its_parts() {
    let cases = [
        ("double _Complex z = 3 + 4.0i; z *= z; count = 10 * -__real__ z + __imag__ (z / 2);", "82"),
        (
            "float _Complex z = 1.0fi, w = 2 - z; count = __builtin_cimag(w * ~w + 7 * z) + (w == 2.0f - z) + (int)w;",
            "10",
        ),
        (
            "double _Complex z[2] = {1, __builtin_complex(2.0, 5.0)}; count = ((double *)z)[3] + __builtin_creal(z[1]);",
            "7",
        ),
        ("double _Complex z = 3 + 4.0i; count = z / z;", "?"),
        ("double _Complex z = 0.1 + 0.1i; count = __real__ (z * z) == 0;", "?"),
    ];
    check_and_run("", &cases);
}

#[test]
fn a_pointer_that_comes_back_in_a_message_still_leads_to_its_object() {
    let own = "int *own = &count, other, *got = &other, *all[3];";
    let gathered = "for (int n = 0; n <= (getpid() > 0); n++) { if (getpid() > 1) MPI_Barrier(W);
        MPI_Allgather(&own, 8, MPI_BYTE, all, 8, MPI_BYTE, W); got = all[rank]; }";
    let received = "MPI_Send(&own, 8, MPI_BYTE, rank, 1, W);
        if (getpid() > 0) MPI_Recv(&got, 8, MPI_BYTE, rank, 1, W, MPI_STATUS_IGNORE);";
    let cases = [gathered, received].map(|passed| format!("{own} {passed} *got = 3;"));
    check("", &[(&cases[0], "?"), (&cases[1], "?")]);
}
