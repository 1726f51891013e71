//! Each `grammar-tests/NAME.c` must give the IR in `NAME.ir`. `UPDATE_EXPECT=1` writes those files anew.

use super::*;

fn grammar_input(path: &Path) -> Input {
    let text = fs::read_to_string(path).unwrap();
    let flags =
        text.strip_prefix("/* flags:").and_then(|rest| shlex::split(rest.split_once("*/")?.0)).unwrap_or_default();
    // The order of evaluation in the expected files is gcc's.
    let command = CompileCommand { directory: "".into(), file: path.into(), compiler: Some("gcc".into()), flags };
    Input { needs_main: false, ..Input::new(vec![command], Vendor::OpenMpi) }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn constructs_give_their_ir() {
    for path in grammar_files() {
        let (printed, expected) = (loaded(&grammar_input(&path)).program.to_string(), path.with_extension("ir"));
        if std::env::var_os("UPDATE_EXPECT").is_some() {
            fs::write(&expected, &printed).unwrap();
        }
        assert!(fs::read_to_string(&expected).is_ok_and(|text| text == printed), "{} gives\n{printed}", path.display());
    }
}

#[test]
fn every_standard_header_is_understood() {
    let headers = "assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign \
        stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string threads time uchar wchar wctype \
        dirent dlfcn fcntl getopt pthread regex sched unistd arpa/inet netdb sys/mman sys/resource sys/socket sys/stat \
        sys/time sys/wait mpi";
    let includes: String = headers.split(' ').map(|header| format!("#include <{header}.h>\n")).collect();
    let uses = "atomic_int n; jmp_buf jump;
        int main(void) {
            struct sockaddr_in address = {.sin_port = htons(80)}; cpu_set_t cpus; fd_set files; int old = 0;
            assert(isalpha(tolower('A')) && errno != EINTR && !setjmp(jump));
            CPU_ZERO(&cpus); CPU_SET(1, &cpus); FD_ZERO(&files); FD_SET(0, &files);
            bind(0, (struct sockaddr *)&address, sizeof address);
            atomic_store(&n, atomic_load(&n) + 1); atomic_compare_exchange_strong(&n, &old, 2);
            pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
            #ifndef __clang__
            _Static_assert(sizeof sqrt(1.0f) == 4 && sizeof pow(2, 1.0f) == 8 && sizeof exp(I * 1.0) == 16, \"\");
            #endif
            return WEXITSTATUS(old) + isnan(DBL_MAX) + fpclassify(HUGE_VAL) + signbit(NAN) + isinf(-1.0L);
        }";
    let (_folder, mut input) = project(&[(
        "main.c",
        format!("#define _GNU_SOURCE\n#ifndef __clang__\n#include <tgmath.h>\n#endif\n{includes}{uses}"),
    )]);
    for compiler in ["gcc", "clang"] {
        input.units[0].compiler = Some(compiler.into());
        input.units[0].flags = vec!["-O2".into(), "-D_FORTIFY_SOURCE=2".into()];
        let loaded = loaded(&input);
        assert_eq!(loaded.warnings, []);
        assert_eq!(calls_of(&loaded, "isalpha").len(), 1);
        // As the user's own code, every declaration and inline function of the headers is lowered.
        let lines = str::from_utf8(loaded.preprocessed(0)).unwrap().split_inclusive('\n');
        let text: String = lines.filter(|line| !(line.starts_with("# ") && line.contains('/'))).collect();
        let whole = Unit::of_text(Path::new("whole.c"), text.as_bytes(), false).unwrap();
        assert!(whole.outline.entries.len() > 2_000);
        assert_eq!(link(&input, vec![Arc::new(whole)]).unwrap().warnings, []);
    }
}

#[test]
fn expressions_are_written_back_as_c() {
    let written = [
        "(rank + 1) % size",
        "rank - (size - 1)",
        "(long)rank * size",
        "(long)rank * 2",
        "(unsigned int)rank / 2",
        "-(-rank)",
        "(rank & 1) == 0 || (rank > 2 && !grid)",
        "rank ^ (1 << small)",
        "rank ? grid->north : MPI_PROC_NULL",
        "grid[rank].peers[small - 1]",
        "grid->peers + rank",
        "&grid->inner",
        "*(char *)grid + 1",
        "(struct grid *)&rank != 0",
        "(int)(rank * 0.5)",
        "(unsigned int)MPI_ANY_TAG",
        "\"a\\\"b\\n\"",
    ];
    let calls: String = written.iter().map(|text| format!("use({text});")).collect();
    let source = format!(
        "#include <mpi.h>\nstruct grid {{ int north, peers[4]; struct {{ int inner; }}; }}; int use(), f(void);
        void test(int rank, int size, short small, struct grid *grid) {{ {calls} use(f() + 1); }}"
    );
    let loaded = loaded(&Input::of_source(&source));
    let texts: Vec<_> =
        calls_of(&loaded, "use").iter().map(|(_, call)| loaded.program.c_text(call.arguments[0])).collect();
    let expected = written.map(|text| Some(text.to_owned()));
    assert_eq!(texts, [&expected[..], &[None]].concat());
}

#[test]
fn loops_are_drawn_as_nested_clusters_with_data_flow() {
    let source = "void say(const char *, int);
        void f(int n) { int sum = 0; for (int i = 0; i < n; i++) while (sum < i) sum += 2; say(\"\\\"\", sum); }";
    let program = loaded(&Input::of_source(source)).program;
    let drawn = ir::dot(&program, &[program.function_named("f").unwrap()]);
    let depths = drawn.lines().scan(0, |depth, line| {
        *depth += i32::from(line.ends_with('{')) - i32::from(line.ends_with('}'));
        Some((*depth, line))
    });
    let depth_of = |text: &str| depths.clone().find(|(_, line)| line.contains(text)).unwrap().0;
    assert_eq!(["sum = 0", "i < n", "sum = sum + 2", r#"call say(&amp;\"\\\"\", sum)"#].map(depth_of), [2, 3, 4, 2]);
    // Each of the two assignments of `sum` reaches the inner test, the addition and the call.
    assert_eq!(drawn.lines().filter(|line| line.contains("dashed") && line.contains("sum")).count(), 6);
}

#[test]
fn the_verifier_finds_broken_invariants() {
    let broken = |damage: fn(&mut ir::Program)| {
        let mut program =
            loaded(&Input::of_source("long f(int n, int *p) { p = &n; while (n) break; return n + 1L; }")).program;
        damage(&mut program);
        ir::verify(&program).join("; ")
    };
    let unconverted = broken(|program| {
        let conversions = program.exprs.iter().filter(|(_, expr)| matches!(expr.kind, ir::ExprKind::Convert(_)));
        for (id, operand) in conversions.map(|(id, _)| (id, program.unconverted(id))).collect::<Vec<_>>() {
            program.exprs[id] = program[operand].clone();
        }
    });
    assert_eq!(unconverted, "main.c:1: an expression is ill-typed");
    let unmarked = broken(|program| program.variables.values_mut().for_each(|variable| variable.address_taken = false));
    assert_eq!(unmarked, "main.c:1: an expression is ill-typed");
    let stray = broken(|program| {
        let returns = program.regions.values_mut().filter(|region| matches!(region.kind, ir::RegionKind::Return(_)));
        returns.for_each(|region| region.kind = ir::RegionKind::Continue);
    });
    assert_eq!(stray, "main.c:1: a continue is outside any loop");
}
