//! `mpiweave cc`, `capture`, and the files for make and CMake, in real builds.

use crate::support::{Mpi, Project};

const CC: &str = "mpiweave cc --passes overlap mpicc.openmpi";
const SUM: &str = "sum 503.50\n";

const MAKEFILE: &str = "\
program: main.o lib/libstage.a
\t$(CC) main.o -Llib -lstage -o $@
main.o: main.c
\t$(CC) -g -MMD -Ilib -c $<
lib/libstage.a: lib/stage.c lib/stage.h
\t$(MAKE) -C lib
-include main.d
";

/// The relay, with its second file built by a recursive make into an archive.
fn with_library() -> Project {
    let project = Project::fixture("relay");
    project.write("Makefile", MAKEFILE);
    project.write("lib/Makefile", "libstage.a: stage.o\n\t$(AR) rcs $@ $^\nstage.o: stage.h\n");
    project.run("mv stage.c stage.h lib").ok();
    project
}

fn is_woven(project: &Project, program: &str) -> bool {
    project.run(&format!("nm -u {program}")).ok().stdout.contains("MPI_Irecv")
}

/// The files that the diff beside the program changes.
fn woven_files(project: &Project, program: &str) -> Vec<String> {
    project
        .read(&format!("{program}.mpiweave.diff"))
        .lines()
        .filter_map(|line| line.strip_prefix("+++ b/"))
        .map(String::from)
        .collect()
}

#[test]
fn an_unchanged_makefile_builds_the_woven_program() {
    let (project, plain) = (with_library(), with_library());
    let make = "make -j2 CC='mpiweave cc --passes overlap --timings mpicc.openmpi'";
    project.run(make).ok().says("recompile 2 of 2");
    plain.run("make CC=mpicc.openmpi").ok();
    assert_eq!(woven_files(&project, "program"), ["lib/stage.c", "main.c"]);
    assert!(is_woven(&project, "program") && !is_woven(&project, "main.o"));
    for name in plain.files().iter().filter(|name| !["program", "main.o"].contains(&name.as_str())) {
        assert_eq!(project.bytes(name), plain.bytes(name), "{name}");
    }
    assert_eq!(project.files().len(), plain.files().len() + 1);
    assert_eq!(project.launch(Mpi::OpenMpi, 3, "./program").stdout, SUM);

    project.run(&format!("{make} -q")).ok();
    project.write("main.c", project.read("main.c").replace("sum", "total"));
    project.run(&format!("{make} -W main.c")).ok().says("recompile 1 of 2");
}

#[test]
fn a_relink_analyses_again_only_if_something_has_changed() {
    let project = Project::fixture("relay");
    let main = project.read("main.c");
    let reads_deck =
        "static void look(void) { FILE *deck = fopen(\"deck\", \"r\"); if (deck) fclose(deck); }\nint main";
    project.write("main.c", main.replace("int main", reads_deck).replace("MPI_Finalize", "look(), MPI_Finalize"));
    project.write("run/other", "");
    project.run("mpiweave cc mpicc.openmpi -c main.c stage.c").ok();
    let analyses = || {
        let link = "mpiweave cc --timings --ranks 3 --run-dir run mpicc.openmpi main.o stage.o -o program";
        project.run(link).ok().stderr.contains("analyse")
    };
    assert!(analyses());
    let first = ["program", "program.mpiweave.diff"].map(|name| project.bytes(name));
    project.run("rm program program.mpiweave.diff").ok();
    assert!(!analyses() && is_woven(&project, "program"));
    assert!(first == ["program", "program.mpiweave.diff"].map(|name| project.bytes(name)));
    for (file, text) in [("run/deck", "1"), ("run/deck", "2"), ("mpiweave.toml", "passes = [\"collectives\"]")] {
        project.write(file, text);
        assert!(analyses() && !analyses(), "{file}");
    }
    assert!(!is_woven(&project, "program"));
}

#[test]
fn file_line_messages_and_debug_information_name_the_real_source() {
    let project = Project::fixture("relay");
    let shown = "printf(\"%s:%d\\n\", __FILE__, __LINE__); int unused;\n    }";
    let main = project.read("main.c").replace("table[2]);\n    }", &format!("table[2]);\n{shown}"));
    let line = 1 + main.lines().position(|line| line.contains("__LINE__")).unwrap();
    project.write("my src/main.c", main);
    for source in ["my src/main.c".to_string(), project.path("my src/main.c").display().to_string()] {
        let built = project.run(&format!("{CC} -g -Wall -I. '{source}' stage.c -o program")).ok();
        assert_eq!(built.stderr.matches(&format!("{source}:{line}:")).count(), 1, "{}", built.stderr);
        assert_eq!(woven_files(&project, "program").len(), 2);
        project.launch(Mpi::OpenMpi, 2, "./program").prints(&format!("\n{source}:{line}\n"));
        let debug = project.run("readelf --debug-dump=info,line program").ok().prints(&source);
        assert!(!debug.stdout.contains("/links/"), "{}", debug.stdout);
    }
}

#[test]
fn one_command_compiles_and_links_with_its_side_files() {
    let project = Project::fixture("relay");
    project.write("arguments", "-MMD -x c main.c 'stage.c' -o program");
    project.run(&format!("{CC} @arguments")).ok();
    assert!(is_woven(&project, "program"));
    assert!(project.read("program.d").starts_with("program: stage.c "));
    project.write("stage.c", "int broken = ;\n");
    project.run(&format!("{CC} main.c stage.c")).exits(1).says("stage.c:1:");
}

#[test]
fn every_form_of_object_and_archive_is_woven() {
    for (flags, archive, libraries) in [
        ("", "ar rcsT libstage.a stage.o", "libstage.a"),
        ("", "ar rcs libstage.a stage.o", "-Wl,--whole-archive libstage.a -Wl,--no-whole-archive"),
        ("-flto", "gcc-ar rcs libstage.a stage.o", "-L . -l:libstage.a"),
        ("", "mv stage.o renamed.o", "renamed.o"),
    ] {
        let project = Project::fixture("relay");
        project.run(&format!("{CC} {flags} -c main.c stage.c")).ok();
        project.run(archive).ok();
        project.run(&format!("{CC} {flags} main.o {libraries} -o program")).ok();
        assert_eq!(woven_files(&project, "program"), ["main.c", "stage.c"], "{libraries}");
        assert!(!project.run("nm -u program").ok().stdout.contains("MPI_Recv"), "{libraries}");
    }
}

#[test]
fn include_paths_in_the_compiles_environment_are_recorded() {
    let project = with_library();
    project.run(&format!("env CPATH=lib {CC} -c main.c lib/stage.c")).ok();
    project.run(&format!("{CC} main.o stage.o -o program")).ok();
    assert_eq!(woven_files(&project, "program"), ["lib/stage.c", "main.c"]);
}

#[test]
fn a_command_that_cannot_be_taken_apart_runs_as_given() {
    let project = Project::fixture("relay");
    project.write("empty.s", "");
    for compiler in ["nohup mpicc.openmpi", "mpicc.openmpi empty.s"] {
        project.mpiweave(&format!("cc {compiler} main.c stage.c -o program")).ok().says("neither C nor an object");
        assert!(!is_woven(&project, "program"));
    }
}

#[test]
fn objects_from_ccache_are_woven() {
    let project = Project::fixture("relay");
    let cc = format!(
        "env CCACHE_DIR='{}' mpiweave cc --passes overlap ccache mpicc.openmpi",
        project.path("ccache").display()
    );
    for _ in 0..2 {
        project.run(&format!("{cc} -c main.c")).ok();
        project.run(&format!("{cc} -c stage.c")).ok();
        project.run(&format!("{cc} main.o stage.o -o program")).ok();
        assert_eq!(woven_files(&project, "program"), ["main.c", "stage.c"]);
        std::fs::remove_dir_all(project.cache.path().join("mpiweave")).unwrap();
    }
}

/// A receive whose overlap is right only if `work` leaves its buffer alone, and a program whose `work` fills `SECOND`.
const HELPER: &str = "#include <mpi.h>
void work(void);
double fetch(double *inbox) {
    MPI_Recv(inbox, 100, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    work();
    return inbox[0];
}
";
const CALLER: &str = "#include <mpi.h>
double fetch(double *inbox);
double a[100], b[100];
void work(void) {
    for (int i = 0; i < 100; i++) SECOND[i] += i;
}
int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) MPI_Send(b, 100, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    if (rank == 0) b[0] = fetch(a);
    return MPI_Finalize();
}
";

fn two_programs() -> Project {
    let (apart, aliased) = (CALLER.replace("SECOND", "b"), CALLER.replace("SECOND", "a"));
    Project::with(&[("fetch.c", HELPER), ("apart.c", &apart), ("aliased.c", &aliased)])
}

#[test]
fn programs_that_share_an_object_are_woven_each_for_itself() {
    let project = two_programs();
    project.write("Makefile", "all: apart aliased\napart aliased: fetch.o\n");
    project.run(&format!("make -j2 CC='{CC}'")).ok();
    assert_eq!((is_woven(&project, "apart"), is_woven(&project, "aliased")), (true, false));
}

#[test]
fn a_file_that_programs_share_is_edited_only_if_that_suits_all() {
    let project = two_programs();
    project.mpiweave("capture -- mpicc.openmpi -c fetch.c apart.c aliased.c").ok();
    project.mpiweave("rewrite -p . --passes overlap").exits(2).says("--main");
    project.mpiweave("rewrite -p . --main apart.c --passes overlap --check --explain").ok().prints("[shared-text]");
    project.mpiweave("rewrite -p . apart.c fetch.c --passes overlap --check").ok();
    project.run("rm aliased.c").ok();
    project.mpiweave("rewrite -p . apart.c fetch.c --passes overlap --check").exits(1);
}

#[test]
fn a_file_that_is_compiled_twice_is_edited_only_if_that_suits_both() {
    let caller = CALLER.replace("SECOND[i] += i;", "\n#include <step.h>");
    let steps = [("a/step.h", "a[i] += i;\n"), ("b/step.h", "b[i] += i;\n")];
    let project = Project::with(&[("fetch.c", HELPER), ("main.c", &caller), steps[0], steps[1]]);
    let build = "mpicc.openmpi -c fetch.c; mpicc.openmpi -Ib -c main.c -o 1.o";
    project.mpiweave(&format!("capture -- sh -c '{build}'")).ok();
    project.mpiweave("rewrite --passes overlap --check").exits(1);
    project.mpiweave("capture -- mpicc.openmpi -Ia -c main.c -o 2.o").ok();
    project.mpiweave("rewrite --passes overlap --check --explain").ok().prints("[shared-text]");
}

#[test]
fn an_unrecorded_object_is_unknown_code() {
    let project = two_programs();
    project.write(
        "apart.c",
        project.read("apart.c").replace("    return", "    void more(void);\n    more();\n    return"),
    );
    project.write("more.c", "double fetch(double *);\nextern double b[];\nvoid more(void) { fetch(b); }\n");
    project.run("cc -c more.c").ok();
    project
        .run(&format!("{CC} apart.c fetch.c more.o -o program"))
        .ok()
        .says("more.o was not compiled")
        .says("unknown code");
    assert!(!is_woven(&project, "program"));
    project.run(&format!("{CC} aliased.c fetch.c more.o -o program")).ok().says("nothing shows when it runs");
}

#[test]
fn where_weaving_is_impossible_the_original_is_built_unless_strict() {
    let project = Project::fixture("relay");
    project.run(&format!("{CC} -c main.c stage.c")).ok();
    project.run(&format!("{CC} main.o stage.o -o program")).ok();
    project.write("main.c", project.read("main.c").replace("sum", "total"));
    project.run(&format!("{CC} main.o stage.o -o program")).ok().says("warning").says("main.c has changed");
    assert!(!is_woven(&project, "program") && !project.path("program.mpiweave.diff").exists());
    project.mpiweave("cc --strict mpicc.openmpi main.o stage.o -o program").exits(2).says("not woven");
    assert!(!project.path("program").exists());
    project.mpiweave("cc --strict mpicc.openmpi main.o -o program").exits(1).says("undefined reference");
}

#[test]
fn probes_get_the_compilers_own_answers() {
    let project = Project::with(&[
        ("probe.c", "char MPI_Send(void);\nint main(void) { return MPI_Send(); }\n"),
        ("bad.c", "#error no\n"),
    ]);
    for probe in [
        "--version",
        "-E probe.c",
        "-M probe.c",
        "-c probe.c",
        "probe.c -o probe",
        "-c bad.c",
        "-qversion",
        "-shared -fPIC probe.c",
    ] {
        let (ours, theirs) = (
            project.mpiweave(&format!("cc --strict mpicc.mpich {probe}")),
            project.run(&format!("mpicc.mpich {probe}")),
        );
        assert_eq!((ours.status, ours.stdout, ours.stderr), (theirs.status, theirs.stdout, theirs.stderr), "{probe}");
    }
    assert!(!project.files().iter().any(|name| name.contains("mpiweave")));
    project.mpiweave("cc absent-compiler -c probe.c").exits(2).says("cannot run absent-compiler");
}

#[test]
fn the_one_word_wrapper_announces_circuits_under_mpich() {
    let project = with_library();
    project.write("mpiweave.toml", "ranks = 3\nnetwork = 'ocs,packet=none'\n");
    project.run("env MPIWEAVE_MPICC=mpicc.mpich make CC=mpiweave-mpicc").ok();
    assert!(project.read("program.mpiweave.diff").contains("reconfigNetwork") && !project.path("mpiweave.h").exists());
    assert_eq!(project.launch(Mpi::Mpich, 3, "./program").stdout, SUM);
    project.run("env MPIWEAVE_MPICC=mpiweave-mpicc mpiweave-mpicc -c main.c").exits(2).says("MPIWEAVE_MPICC");
}

#[test]
fn a_woven_header_takes_the_originals_place() {
    let project = two_programs();
    project.write("include/fetch.h", HELPER);
    project.write("src/fetch.c", "#include \"../include/fetch.h\"\n");
    project.write("other/fetch.c", "#include <fetch.h>\n");
    for words in ["src/fetch.c".to_string(), format!("other/fetch.c -I'{}'", project.path("include").display())] {
        project.run(&format!("{CC} apart.c {words} -o program")).ok();
        assert!(woven_files(&project, "program") == ["include/fetch.h"] && is_woven(&project, "program"));
    }
}

#[test]
fn capture_records_each_compile_once_and_keeps_earlier_ones() {
    let project = with_library();
    let files = || {
        let database: Vec<serde_json::Value> = serde_json::from_slice(&project.bytes("compile_commands.json")).unwrap();
        database
            .iter()
            .map(|entry| entry["file"].as_str().unwrap().rsplit('/').next().unwrap().to_string())
            .collect::<Vec<_>>()
    };
    project.mpiweave("capture -- make -j2 CC=mpicc.mpich").ok();
    assert_eq!(files(), ["stage.c", "main.c"]);
    project.mpiweave("capture -- make -W main.c CC=mpicc.mpich").ok().says("2 compiles, 1 from this build");
    assert_eq!(files(), ["stage.c", "main.c"]);
    project.mpiweave("rewrite --passes overlap").ok().prints("+++ b/lib/stage.c");
    project.mpiweave("capture -- sh -c 'exit 7'").exits(7);
}

#[test]
fn the_make_fragment_shows_checks_and_rewrites() {
    let project = Project::fixture("relay");
    project.write("mpiweave.mk", project.mpiweave("integration make").ok().bytes);
    project.write(
        "Makefile",
        "include mpiweave.mk\nCFLAGS = -O2 -MMD\nMPIWEAVE_OPTIONS = --passes overlap\nall:\n\t@echo usual\n",
    );
    project.run("make").ok().prints("usual");
    project.run("make weave-diff").ok().prints("+++ b/stage.c");
    project.run("make weave-check").exits(2).says("would change");
    project.run("make weave").ok();
    project.run("make weave-check").ok();
}

#[test]
fn cmake_weaves_through_the_module_and_through_the_wrapper() {
    let project = Project::fixture("relay");
    project.write("mpiweave.cmake", project.mpiweave("integration cmake").ok().bytes);
    let lists = "cmake_minimum_required(VERSION 3.21)\nproject(relay C)\nset(CMAKE_EXPORT_COMPILE_COMMANDS ON)\n\
        add_library(stage STATIC stage.c)\nadd_executable(program main.c)\ntarget_link_libraries(program PRIVATE stage)\n\
        if(MODULE)\ninclude(mpiweave.cmake)\nmpiweave_target(program --passes overlap --strict)\n\
        mpiweave_rewrite_targets(--passes overlap)\nendif()\n";
    project.write("CMakeLists.txt", lists);
    let wrapper = "env MPIWEAVE_MPICC=mpicc.openmpi MPIWEAVE_FLAGS='--strict --passes overlap'";
    for (build, options) in
        [("module", "-DMODULE=ON -DCMAKE_C_COMPILER=mpicc.openmpi"), ("wrapper", "-DCMAKE_C_COMPILER=mpiweave-mpicc")]
    {
        project.run(&format!("{wrapper} cmake -B {build} {options}")).ok();
        project.run(&format!("{wrapper} cmake --build {build}")).ok();
        assert_eq!(woven_files(&project, &format!("{build}/program")), ["main.c", "stage.c"]);
    }
    project.run("cmake --build module --target weave-diff").ok().prints("+++ b/stage.c");
}

#[test]
fn a_build_in_another_language_is_not_taken_to_be_up_to_date() {
    let project = Project::with(&[("main.cpp", "int main() {}\n")]);
    project.mpiweave("capture -- c++ -c main.cpp").ok().says("it compiles C++");
    project.mpiweave("capture -- true").ok().says("clean it first");
    project.mpiweave("capture -- false").says("it failed before its first compile");
}
