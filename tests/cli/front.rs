//! The front end, as the commands show it.

use crate::support::{Project, Ran};

const RING: &str = "#include <mpi.h>
int peer(int rank, int size);
int main(void) {
    int rank, size;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < 2; step++)
        MPI_Sendrecv_replace(&step, 1, MPI_INT, peer(rank, size), 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
";

const UP: &str = "int peer(int rank, int size) { return (rank + 1) % size; }";
const DOWN: &str = "int peer(int rank, int size) { return (rank + size - 1) % size; }";

#[test]
fn values_are_those_that_each_compiler_computes() {
    let project = Project::fixture("semantics.c");
    for compiler in ["gcc", "clang"] {
        project.run(&format!("{compiler} -w -DNATIVE semantics.c -o native -lm")).ok();
        let computed = project.run("./native").ok().stdout;
        assert!(computed.lines().count() > 40);
        let predicted =
            project.run(&format!("env CC={compiler} mpiweave matrix semantics.c --ranks 64 --format csv")).ok();
        assert_eq!(predicted.stdout, format!("source,destination,messages,bytes\n{computed}"), "{compiler}");
    }
}

#[test]
fn main_chooses_among_the_programs_of_a_database() {
    let files = [("up/main.c", RING), ("up/peer.c", UP), ("down/main.c", RING), ("down/peer.c", DOWN)];
    let project = Project::with(&files);
    let entries = files.map(|(file, _)| {
        serde_json::json!({"directory": project.path(""), "file": file, "arguments": ["/absent/mpicc", "-c", file]})
    });
    project.write("compile_commands.json", serde_json::to_string(&entries).unwrap());
    project.mpiweave("matrix -p . --ranks 3").exits(2).says("2 files define `main`").says("--main");
    project.mpiweave("matrix -p . --ranks 3 --format csv --main up/main.c").ok().prints("\n0,1,2,8\n");
    project.mpiweave("matrix -p . --ranks 3 --format csv --main down/main.c").ok().prints("\n0,2,2,8\n");
}

#[test]
fn a_missing_compiler_is_named() {
    let project = Project::with(&[("main.c", RING)]);
    project
        .run("env CC=absent-cc mpiweave matrix main.c --ranks 2")
        .exits(2)
        .says("cannot find the C compiler `absent-cc`");
    let mut command = project.command("mpiweave matrix main.c --ranks 2");
    let only_ours = std::path::Path::new(env!("CARGO_BIN_EXE_mpiweave")).parent().unwrap();
    Ran::of(command.env("PATH", only_ours).env_remove("CC"), b"").exits(2).says("no C compiler was found");
}

#[test]
fn a_syntax_error_is_shown_at_its_line() {
    let project = Project::with(&[("main.c", &RING.replace("MPI_Init(0, 0);", "MPI_Init(0, 0;"))]);
    project.mpiweave("matrix main.c --ranks 2").exits(2).says("main.c:5:18").says("MPI_Init(0, 0;");
}

#[test]
fn graphviz_reads_the_cdfg() {
    let project = Project::with(&[("main.c", RING), ("peer.c", UP)]);
    project.write("cdfg.dot", project.mpiweave("analyze main.c peer.c --format dot").ok().stdout);
    let drawn = project.run("dot -Tsvg cdfg.dot").ok().prints("loop at line 8");
    assert_eq!(drawn.stderr, "");
}

#[test]
fn macros_that_multiply_without_end_are_refused_with_the_cause() {
    let doubling: String = (0..40).map(|level| format!("#define A{} A{level} A{level}\n", level + 1)).collect();
    let source = format!("#define A0 x\n{doubling}#define DROP(x)\n#define EXPAND(x) DROP(x)\nEXPAND(A40)\n");
    let project = Project::with(&[("main.c", &source)]);
    project.mpiweave("analyze main.c").exits(2).says("limit of time or memory on main.c");
}
