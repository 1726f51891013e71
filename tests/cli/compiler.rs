//! The program is read as the build's own compiler reads it: through its flags, wrapper, environment and `mpi.h`.

use crate::support::{Mpi, Project, Ran};

const HEADER: &str = "source,destination,messages,bytes\n";

/// Rank 0 sends rank N as many bytes as value N. Under `-DNATIVE` it prints the matrix of that.
fn sender(declarations: &str, values: &[&str]) -> String {
    let shown: String = values.iter().map(|value| format!("    show({value});\n")).collect();
    format!(
        "#include <stddef.h>
static int shown, rank;
#ifdef NATIVE
#include <stdio.h>
static void show(unsigned long value) {{ printf(\"0,%d,1,%lu\\n\", ++shown, value % 1000003); }}
#else
#include <mpi.h>
static void show(unsigned long value) {{
    static char bytes[1000003];
    shown++;
    if (rank == 0) MPI_Send(bytes, value % 1000003, MPI_BYTE, shown, 0, MPI_COMM_WORLD);
    if (rank == shown) MPI_Recv(bytes, sizeof bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}}
#endif
{declarations}
int main(int argc, char **argv) {{
#ifndef NATIVE
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
{shown}#ifndef NATIVE
    MPI_Finalize();
#endif
    return 0;
}}
"
    )
}

/// The prediction must be what each compiler computes.
#[track_caller]
fn computes(flags: &str, declarations: &str, values: &[&str]) {
    let other = "int defined(void) { return 77; }\nint number = 5;";
    let project = Project::with(&[("main.c", &sender(declarations, values)), ("other.c", other)]);
    for compiler in ["gcc", "clang"] {
        project.run(&format!("{compiler} -w -DNATIVE {flags} main.c other.c -o native")).ok();
        let computed = project.run("./native").ok().stdout;
        assert_eq!(computed.lines().count(), values.len());
        let matrix = format!("mpiweave matrix main.c other.c {flags} --ranks {} --format csv", values.len() + 1);
        let predicted = project.run(&format!("env CC={compiler} {matrix}")).ok();
        assert_eq!(predicted.stdout, format!("{HEADER}{computed}"), "{compiler} {flags}\n{}", predicted.stderr);
    }
}

fn predict(declarations: &str, value: &str, arguments: &str) -> Ran {
    let project = Project::with(&[("main.c", &sender(declarations, &[value]))]);
    project.mpiweave(&format!("matrix main.c --ranks 2 --format csv {arguments}")).ok()
}

#[track_caller]
fn is_unknown(ran: Ran) -> Ran {
    assert!(ran.stdout.contains(['?', '*']), "{}\n{}", ran.stdout, ran.stderr);
    ran
}

#[test]
#[cfg(target_arch = "x86_64")]
fn flags_change_types_as_they_do_in_the_compiler() {
    let declarations = "typedef int plain; typedef signed int explicit; enum sign { MINUS = -1 };
        struct { int a : 3; signed b : 3; plain c : 3; explicit d : 3; enum sign e : 3; } bits = {7, 7, 7, 7, 7};
        struct mixed { char kind : 3; int level : 4; long double weight; }; double cells = 1000;";
    let values = [
        "sizeof(long double) + sizeof 1.0L + sizeof(long double _Complex)",
        "sizeof(struct mixed)",
        "sizeof L\"a\\U0001F600\" + sizeof(wchar_t) + (L'\\xffff' - 65536 > 0)",
        "(int)(cells * 0.7) + sizeof 0x1p3 + sizeof 1e3",
        "9 + bits.a + 16 * (9 + bits.b) + 256 * (9 + bits.c)",
        "9 + bits.d + 16 * (9 + bits.e)",
    ];
    for flags in
        ["", "-mlong-double-64 -fshort-wchar -funsigned-bitfields", "-mms-bitfields -fsingle-precision-constant"]
    {
        computes(flags, declarations, &values);
    }
}

#[test]
fn wide_bit_fields_compute_in_the_compilers_width() {
    let declarations = "struct { unsigned long id : 48; long delta : 40; unsigned long more : 56; } cell = {0, -3, 1};";
    let values = [
        "cell.id - 1",
        "cell.id - 1L",
        "cell.id - cell.more",
        "cell.id + cell.delta",
        "~cell.id >> 20",
        "-cell.more",
        "cell.more << 55 << 1 == 0",
        "(cell.delta * -1u) > 0",
        "cell.id - 1 == -1",
        "argc ? -1 : cell.id",
        "(cell.id -= 2, cell.id / -2)",
    ];
    computes("", declarations, &values);
}

#[test]
fn attributes_and_pragmas_choose_symbols_and_types() {
    let declarations = "static int referred(void) __attribute__((weakref(\"defined\")));
        #pragma redefine_extname renamed defined
        int renamed(void), magnitude(int) __asm__(\"abs\");
        extern int number __attribute__((weak));
        enum __attribute__((mode(HI))) small { ONE };
        struct __attribute__((nobody_knows_this)) loose { char c; int i; };
        #pragma nobody knows this";
    let values = [
        "referred()",
        "renamed()",
        "magnitude(-4)",
        "&number ? number : 0",
        "sizeof(enum small)",
        "sizeof(struct loose)",
    ];
    computes("", declarations, &values);
}

#[test]
fn a_weak_symbol_without_a_definition_may_be_null() {
    is_unknown(predict("void tune(void) __attribute__((weak));", "tune ? 100 : 8", ""));
    is_unknown(predict("extern int tuned;\n#pragma weak tuned", "&tuned ? 100 : 8", ""));
    is_unknown(predict("", "({ extern void tune(void) __attribute__((weak)); tune != 0; })", ""));
}

#[test]
fn what_is_not_understood_is_unknown_unless_it_is_called_harmless() {
    let reversed = "struct __attribute__((scalar_storage_order(\"big-endian\"))) word { short value; };";
    let hook = "static void early(void) {} __attribute__((section(\".init_array\"), used)) void (*hook)(void) = early;";
    for (declarations, flags, word) in [
        ("", "-fsso-struct=big-endian", "-fsso-struct"),
        (reversed, "", "scalar_storage_order"),
        ("#pragma scalar_storage_order big-endian", "", "scalar_storage_order"),
        ("#pragma GCC optimize(\"short-enums\")", "", "-fshort-enums"),
        ("int __wrap_abs(int n) { return n; }", "", "--wrap"),
        (hook, "", "section"),
    ] {
        is_unknown(predict(declarations, "8", flags)).says(&format!("--harmless={word}"));
        predict(declarations, "8", &format!("{flags} --harmless={word}")).prints("\n0,1,1,8\n");
    }
    is_unknown(predict("", "({ int local = 4; __builtin_constant_p(local); })", "-O2"));
    predict("", "__builtin_constant_p(4) + __builtin_constant_p(argc)", "").prints("\n0,1,1,1\n");
    is_unknown(predict("int wide __attribute__((aligned(64)));", "__alignof__(wide)", ""));
}

#[test]
fn entries_of_other_tools_and_compilers_are_understood() {
    let source =
        sender("#ifndef SIZE\n#define SIZE 8\n#endif\n#ifdef _OPENMP\n#undef SIZE\n#define SIZE 2\n#endif", &["SIZE"]);
    let project = Project::with(&[("main.c", &source), ("size.h", "#define SIZE 4"), ("flags", "-DSIZE=4")]);
    let entry = |command: &str| {
        let entry = serde_json::json!([{"directory": project.path(""), "file": "main.c", "command": command}]);
        project.write("compile_commands.json", entry.to_string());
        project.mpiweave("matrix -p . --ranks 2 --format csv").ok()
    };
    for (command, bytes) in [
        ("mpicc --include size.h", 4),
        ("mpicc -Wp,-MMD,main.d,-imacros,size.h", 4),
        ("mpicc -Xpreprocessor -DSIZE=4 -USIZE", 4),
        ("ccache mpicc @flags", 4),
        ("env OMPI_CPPFLAGS=-DSIZE=4 mpicc.openmpi", 4),
        ("/bin/sh ../libtool --tag=CC --mode=compile mpicc -Wc,-DSIZE=4 -prefer-pic", 4),
        ("cd . && nice -n 5 timeout 60 mpicc -DSIZE=4", 4),
        ("/absent/cc -flto=thin -march=znver9", 8),
        ("mpiicx -O3 -xHost -qopenmp", 2),
    ] {
        assert_eq!(entry(&format!("{command} -c main.c")).stdout, format!("{HEADER}0,1,1,{bytes}\n"), "{command}");
    }
    assert_eq!(project.files(), ["compile_commands.json", "flags", "main.c", "size.h"]);
    is_unknown(entry("mpicc $CFLAGS -c main.c")).says("$CFLAGS is not understood");
    project.write("main.c", source.replace("_OPENMP", "_FORTIFY_SOURCE"));
    entry("mpicc -O2 -D_FORTIFY_SOURCE=2 -c main.c").prints("\n0,1,1,2\n");
    project.write("main.c", source.replace("_OPENMP", "__AVX512F__"));
    is_unknown(entry("gcc -march=znver9 -c main.c")).says("whether it defines __AVX512F__");
}

#[test]
fn the_vendor_and_its_macros_are_those_of_the_wrapper() {
    let declarations = "int rows(void) { int dims[2] = {0}; MPI_Dims_create(72, 2, dims); return dims[0]; }
        #ifdef OPEN_MPI
        #include <mpi-ext.h>
        #endif
        #ifndef OMPI_HAVE_MPI_EXT
        #define OMPI_HAVE_MPI_EXT 0
        #endif";
    let project = Project::with(&[("main.c", &sender(declarations, &["rows()", "OMPI_HAVE_MPI_EXT"]))]);
    let matrix =
        |mpi: Mpi| project.run(&format!("env CC={} mpiweave matrix main.c --ranks 3 --format csv", mpi.mpicc()));
    matrix(Mpi::OpenMpi).ok().says("MPI: Open MPI").prints("\n0,1,1,12\n0,2,1,1\n");
    matrix(Mpi::Mpich).ok().says("MPI: MPICH").prints("\n0,1,1,9\n0,2,1,0\n");
}

#[test]
fn versions_and_extra_constants_come_from_the_builds_own_header() {
    let header =
        "#include_next <mpi.h>\n#undef OMPI_MAJOR_VERSION\n#define OMPI_MAJOR_VERSION 7\nenum { MPIX_EXTRA = 30 };";
    let check = "#if OMPI_MAJOR_VERSION != 7\n#error built for another MPI\n#endif";
    let project = Project::with(&[("main.c", &sender(check, &["MPIX_EXTRA"])), ("newer/mpi.h", header)]);
    let matrix = "env CC=mpicc.openmpi mpiweave matrix main.c -Inewer --ranks 2 --format csv";
    project.run(matrix).ok().says("MPI: Open MPI 7.").prints("\n0,1,1,30\n");
}

#[test]
fn an_earlier_mpich_has_grids_of_its_own() {
    let rows = "int rows(void) { int dims[2] = {0}; MPI_Dims_create(72, 2, dims); return dims[0]; }";
    let header = "#include_next <mpi.h>\n#undef MPICH_NUMVERSION\n#define MPICH_NUMVERSION 30201300";
    let project = Project::with(&[("main.c", &sender(rows, &["rows()"])), ("older/mpi.h", header)]);
    let matrix = "env CC=mpicc.mpich mpiweave matrix main.c -Iolder --ranks 2 --format csv";
    project.run(matrix).ok().prints("\n0,1,1,?\n");
}

#[test]
fn what_depends_on_an_order_that_gcc_may_change_is_unknown() {
    let declarations = "int count = 2, cells[8], other = 9;
        int next(void) { return ++count; } int twice(void) { return count *= 2; } int step(int *at) { return ++*at; }
        int *alias = &other, *second = &other; int hidden(void) { return ++*second; } int (*chosen)(void) = next;
        int named(void) { return ++other; } double scale = 3, *factor = &scale;
        struct grid { int rows, calls; } grid = {4, 0}, *mine = &grid; int tick(void) { return ++mine->calls; }";
    computes(
        "",
        declarations,
        &[
            "-other + next() + 20",
            "count + next()",
            "next() * 256 + next() + count",
            "next() - twice() + 20",
            "2 * step(&count) + other",
            "-hidden() + *factor + 20",
            "-tick() + mine->rows",
        ],
    );
    for value in [
        "-count + next()",
        "next() * (2 * next()) + 0",
        "-next() + twice()",
        "-hidden() + *alias",
        "-hidden() + other",
        "-named() + *alias",
        "-chosen() + count",
        "(cells[*alias - 9] = (long)hidden(), cells[0])",
        "-(other - step(&other))",
        "({ int *at = &other; -*at + step(at); })",
        "(cells[count] = (long)next(), cells[2])",
    ] {
        let project = Project::with(&[("main.c", &sender(declarations, &[value]))]);
        is_unknown(project.run("env CC=gcc mpiweave matrix main.c --ranks 2 --format csv").ok())
            .says("order of evaluation");
    }
}

#[test]
fn initialisers_and_struct_targets_follow_the_compilers_order() {
    let declarations = "struct point { int x, y, more[4]; } list[3]; int used, count;
        int next(void) { return ++count; } struct point make(void) { used++; return (struct point){5}; }";
    let values = [
        "({ struct point p = {.y = next(), .x = next()}; 10 * p.x + p.y; })",
        "({ int a[3] = {[2] = next(), [0] = next(), next()}; 100 * a[0] + 10 * a[1] + a[2]; })",
        "({ int a[2] = {0, 5}, b[1] = {1}, *p = a, *q = b; p[--q[0]] = p[1]; p[0]; })",
        "(list[used] = make(), 10 * list[0].x + list[1].x)",
    ];
    computes("", declarations, &values);
    is_unknown(predict(declarations, "({ struct point p = {.x = next(), .x = next()}; p.x; })", ""));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn macros_and_builtins_give_the_compilers_values() {
    computes("", "#include <ctype.h>\nchar digit = '7';", &["isdigit(digit)", "(isdigit)(digit) != 0"]);
    computes("-mavx2", "struct cell { double x; } __attribute__((aligned));", &["sizeof(struct cell)"]);
    let gcc = |declarations: &str, value: &str, flags: &str| {
        let project = Project::with(&[("main.c", &sender(declarations, &[value]))]);
        project.run(&format!("env CC=gcc mpiweave matrix main.c {flags} --ranks 2 --format csv")).ok()
    };
    gcc("#include <tgmath.h>\nint n = 1; int next(void) { return ++n; }", "pow(next(), next())", "").prints(",1,9\n");
    let noise = "({ double noise = 3 + 9 * (sqrt(-2 * log(drand48())) * cos(6 * drand48())); 8; })";
    gcc("#include <math.h>\n#include <stdlib.h>", noise, "").prints("\n0,1,1,8\n");
    let own = "double round(double x) { return (int)x; }";
    is_unknown(gcc(own, "round(2.7)", "")).says("builtin");
    gcc(own, "round(2.7)", "-fno-builtin").prints("\n0,1,1,2\n");
    gcc("", "8", "-fbounds-check -qopt-matmul -no-multibyte-chars").prints("\n0,1,1,8\n");
    is_unknown(gcc("", "8", "-parallel")).says("--harmless=-parallel");
}

#[test]
fn a_definition_that_a_file_beside_would_replace_is_unknown() {
    for (own, flags, other, value) in [
        ("int width __attribute__((weak)) = 2;", "", "int width = 9;", "width"),
        ("int width;", "-fcommon", "int width = 9;", "width + 2"),
        ("__attribute__((weak)) int width(void) { return 2; }", "", "int width(void) { return 9; }", "width()"),
    ] {
        let project = Project::with(&[("main.c", &sender(own, &[value]))]);
        let matrix = || project.mpiweave(&format!("matrix main.c {flags} --ranks 2 --format csv")).ok();
        matrix().prints("\n0,1,1,2\n");
        project.write("other.c", other);
        is_unknown(matrix()).says("other.c would replace");
    }
}

#[test]
fn files_without_a_build_get_the_wrappers_flags_for_linking() {
    let project = Project::with(&[("main.c", &sender("", &["(char)200 < 0 ? 4 : 8"]))]);
    let matrix = "env CC=mpicc.openmpi OMPI_LDFLAGS=-funsigned-char mpiweave matrix main.c --ranks 2 --format csv";
    project.run(matrix).ok().prints("\n0,1,1,8\n");
}

/// The receive can overlap the loop, unless `SLOT` is 0.
const SLOT: &str = "#include <mpi.h>
#include <stdio.h>
#include <slot.h>
int main(int argc, char **argv) {
    int rank;
    long cells[64] = {0}, sum = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        cells[0] = 4;
        MPI_Send(cells, 8, MPI_LONG, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(cells, 8, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < 1000; i++) sum += cells[SLOT] % 1009;
        printf(\"%ld %ld\\n\", sum, cells[0]);
    }
    return MPI_Finalize();
}
";

#[test]
fn cc_proves_the_program_that_the_wrapper_compiles() {
    let files =
        [("main.c", SLOT), ("slot.h", "#ifndef SLOT\n#define SLOT 8\n#endif"), ("zero/slot.h", "#define SLOT 0")];
    let project = Project::with(&files);
    for (environment, flags, printed) in [
        ("", "-I.", "0 4\n"),
        ("", "-I. --include=zero/slot.h", "4000 4\n"),
        ("OMPI_CFLAGS=-DSLOT=0", "-I.", "4000 4\n"),
        ("OMPI_CC='gcc -DSLOT=0'", "-I.", "4000 4\n"),
        ("CPATH=zero", "-idirafter .", "4000 4\n"),
    ] {
        let cc = "mpiweave cc --strict --passes overlap mpicc.openmpi";
        project.run(&format!("env {environment} {cc} {flags} -c main.c")).ok();
        project.run(&format!("{cc} main.o -o program")).ok();
        assert_eq!(project.read("program.mpiweave.diff").contains("MPI_Irecv"), printed == "0 4\n", "{environment}");
        assert_eq!(project.launch(Mpi::OpenMpi, 2, "./program").stdout, printed, "{environment} {flags}");
    }
    // A wrapper adds these only to a command that links.
    let environment = "env OMPI_LIBS='-DSLOT=0 -lmpi'";
    project.run(&format!("{environment} mpiweave cc --strict mpicc.openmpi -I. main.c -o program")).ok();
    assert_eq!(project.launch(Mpi::OpenMpi, 2, "./program").stdout, "4000 4\n");
}

#[test]
fn capture_keeps_what_the_environment_told_the_compiler() {
    let project = Project::with(&[("main.c", &sender("#ifndef SIZE\n#define SIZE 8\n#endif", &["SIZE"]))]);
    let predict = |environment: &str| {
        project.mpiweave(&format!("capture -- env {environment} mpicc.openmpi -c main.c")).ok();
        project.mpiweave("matrix -p . --ranks 2 --format csv").ok()
    };
    predict("OMPI_CFLAGS=-DSIZE=4").prints("\n0,1,1,4\n");
    is_unknown(predict("OMPI_CC=clang CCC_OVERRIDE_OPTIONS=+-DSIZE=4")).says("CCC_OVERRIDE_OPTIONS");
}

#[test]
fn an_edit_that_would_fail_the_files_own_warning_flags_is_left_out() {
    // Only the real header's prototype, and a pragma or flag that makes the warning an error, can refuse this edit.
    let header =
        "#include_next <mpi.h>\nextern __typeof__(MPI_Irecv) MPI_Irecv __attribute__((warning(\"unwanted\")));";
    let source = SLOT.replace("#include <slot.h>\n", "").replace("SLOT", "8");
    let project = Project::with(&[("main.c", &source), ("strict/mpi.h", header)]);
    let rewrite = |flags: &str| project.mpiweave(&format!("rewrite main.c --passes overlap --explain {flags}")).ok();
    rewrite("-O2 -Wall -Wextra -Werror").prints("overlap: done");
    rewrite("-Istrict -Wall").prints("overlap: done");
    project
        .run("env OMPI_CC=clang mpiweave rewrite main.c --explain -Istrict -Werror -Wlogical-op")
        .ok()
        .prints("[adds-warning]");
    let refused = rewrite("-Istrict -Werror").prints("unwanted").prints("[adds-warning]");
    assert!(!refused.stdout.contains("overlap: done") && !refused.stderr.contains("fault"), "{}", refused.stderr);
}
