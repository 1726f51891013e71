//! Programs of `fixtures/configurations` are rewritten in one configuration, and then built and run in another too.

use crate::support::{Mpi, Project, repository};

/// `said` is a part of what `--explain` must say of the rewrite.
fn check(name: &str, said: &str) {
    let project = Project::fixture(&format!("configurations/{name}"));
    let files: Vec<String> = project.files().into_iter().filter(|it| it.ends_with(".c")).collect();
    let head = project.read(if name.ends_with(".c") { name } else { "main.c" });
    let value = |key: &str| head.lines().find_map(|it| it.strip_prefix(&format!(" * {key}: "))).unwrap_or_default();
    let without = |file: &str| files.iter().filter(|it| *it != file).cloned().collect::<Vec<_>>().join(" ");
    let own = format!("{} {}", without(value("other-main")), value("cflags"));
    let other = match value("other-main") {
        "" => format!("{own} {}", value("also-cflags")),
        _ => without("main.c"),
    };
    let strict = repository("fixtures/strict.c");
    project.run(&format!("mpicc.openmpi -shared -fPIC '{}' -o strict.so", strict.display())).ok();
    let job = if value("strict") == "no" { "./program" } else { "LD_PRELOAD=./strict.so ./program" };
    let printed = |sources: &String| {
        project.build(Mpi::OpenMpi, sources);
        let output = project.launch(Mpi::OpenMpi, value("ranks").parse().unwrap(), job).stdout;
        let mut lines: Vec<String> = output.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    let (before, rewrite) = ([&own, &other].map(printed), format!("rewrite {own} --passes overlap,collectives"));
    project.mpiweave(&format!("{rewrite} --explain")).ok().prints(said);
    project.mpiweave(&format!("{rewrite} --in-place")).ok();
    project.mpiweave(&format!("{rewrite} --check")).ok();
    assert_eq!([&own, &other].map(printed), before);
}

#[test]
fn an_edit_tests_the_macros_that_its_proof_needs() {
    check("halo-width.c", "under a run-time test");
    check("first-worker.c", "[configuration]");
    check("type-switch.c", "where !defined(REAL)");
}

#[test]
fn macros_that_hold_code_in_other_builds_count() {
    check("debug-macro.c", "where !defined(DEBUG)");
    check("deleted-trace-macro.c", "where !defined(TRACE)");
    check("status-macro-written-back.c", "where !defined(COUNTING)");
    check("ndebug.c", "where defined(NDEBUG)");
}

#[test]
fn arms_that_were_not_compiled_count() {
    check("inactive-caller.c", "under a run-time test");
    check("receive-in-one-preprocessor-arm.c", "where defined(OPEN_MPI)");
}

#[test]
fn other_files_of_the_project_keep_what_they_call() {
    check("second-program-aliases", "for other files that call this code");
    check("second-program-calls", "done: keep the receive");
}

#[test]
fn line_numbers_and_the_names_of_mpi_keep_their_meanings() {
    check("line-tag.c", "[line-number]");
    check("own-bcast.c", "which the program defines itself");
    check("wrapped-wait.c", "which the program defines as a macro");
    check("no-mpi-header", "does not include mpi.h");
}

#[test]
fn other_files_may_reach_include_or_replace_the_code() {
    let library = "#include \"l.h\"\nint shift;\nlong work(long *in, long *grid) {\nlong sum = 0;\n\
        MPI_Recv(in, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);\n\
        for (int i = 0; i < 9; i++) sum += grid[i] + kernel(i);\nreturn sum + *in;\n}\nlong (*chosen)(long *, long *) = work;\n";
    let header = "#include <mpi.h>\nlong work(long *, long *), kernel(int);\nextern long (*chosen)(long *, long *);\n\
        #define WORK(a) work(a, a)\n";
    let main = "#include \"l.h\"\nint main(void) { long in, grid[9] = {0}; MPI_Init(0, 0); return work(&in, grid); }\n";
    let is_rewritten = |other: &str| {
        let kernel = "long kernel(int i) { return i; }\n";
        let project =
            Project::with(&[("l.c", library), ("l.h", header), ("k.c", kernel), ("p.c", main), ("other.c", other)]);
        let diff = project.mpiweave("rewrite p.c l.c k.c --passes overlap").ok().stdout;
        diff.contains("MPI_Irecv") && !diff.contains("int overlap")
    };
    assert!(is_rewritten("long work(void) { return 0; }\nint main(void) { return work(); }\n"));
    let others = [
        "#include \"l.h\"\nint main(void) { long a[9]; return WORK(a); }\n",
        "#include \"l.h\"\nint main(void) { long a[9]; return chosen(a, a); }\n",
        "#include \"l.c\"\n",
        "long kernel(int i) { return 2 * i; }\n",
    ];
    for other in others {
        assert!(!is_rewritten(other), "{other}");
    }
}
