//! The overlap pass on the programs of `fixtures/overlap`, which say in comments what must happen to each call.
//! Each is then run, as written and as rewritten, under an MPI that poisons pending buffers.

use crate::support::{Mpi, Project, repository};

/// `buffers` is for a program that relies on MPI buffering its sends.
fn check(file: &str, flags: &str, sizes: &[u32], buffers: bool) -> u64 {
    check_in(Project::fixture("overlap"), file, flags, sizes, buffers)
}

fn check_in(project: Project, file: &str, flags: &str, sizes: &[u32], buffers: bool) -> u64 {
    let strict = repository("fixtures/strict.c");
    project.write("strict.c", std::fs::read(strict).unwrap());
    project.run("mpicc.openmpi -shared -fPIC strict.c -o strict.so").ok();
    let results = || {
        project.build(Mpi::OpenMpi, &format!("{flags} {file}"));
        let job = format!("LD_PRELOAD=./strict.so STRICT_DIR=. STRICT_SYNCHRONOUS={} ./program", u8::from(!buffers));
        sizes.iter().map(|size| project.launch(Mpi::OpenMpi, 3, &format!("{job} {size}")).stdout).collect::<Vec<_>>()
    };
    let (source, before) = (project.read(file), results());
    let rewrite = format!("rewrite {file} {flags} --passes overlap");
    let log = project.mpiweave(&format!("{rewrite} --format json")).ok().json();
    for (line, text) in (1..).zip(source.lines()) {
        let comment = text.rsplit_once("/* ").filter(|(code, _)| code.contains("MPI_"));
        let Some(expected) = comment.and_then(|(_, comment)| comment.strip_suffix(" */")) else { continue };
        let is_here = |it: &&serde_json::Value| it["position"]["file"] == file && it["position"]["line"] == line;
        let decision = log["decisions"].as_array().unwrap().iter().find(is_here).unwrap();
        let done = decision["title"].as_str().map(|title| if title.contains("interior") { "split" } else { "moved" });
        assert_eq!(done.or(decision["rule"].as_str()), Some(expected), "{file}:{line}: {decision}");
    }
    project.mpiweave(&format!("{rewrite} --in-place")).ok();
    project.mpiweave(&format!("{rewrite} --check")).ok();
    project.run(&format!("mpicc.mpich -Wall -Wextra -Werror -fsyntax-only {flags} {file}")).ok();
    assert_eq!(results(), before, "{}", project.read(file));
    let overlapped = project.read("1.txt").lines().find_map(|line| line.strip_prefix("overlapped ")?.parse().ok());
    overlapped.unwrap()
}

#[test]
fn posts_and_waits_move_around_independent_work() {
    assert_eq!(check("motion.c", "", &[1, 9], false), 10);
}

#[test]
fn each_hazard_stops_a_wait() {
    check("hazards.c", "", &[9], true);
}

#[test]
fn a_returned_error_is_that_of_the_whole_receive() {
    assert_eq!(check("errors.c", "", &[9], true), 2);
}

#[test]
fn stencils_are_split_at_every_size() {
    assert_eq!(check("stencils.c", "", &[0, 1, 2, 9], false), 8416);
}

#[test]
fn row_pointers_wide_halos_and_separate_ghosts_are_split() {
    assert!(check("spellings.c", "", &[1, 2, 4, 9], false) > 300);
}

#[test]
fn loops_that_show_their_order_are_not_split() {
    check("ordered-loops.c", "", &[3, 9], false);
}

#[test]
fn exact_reductions_travel_behind_work() {
    // Alone, since the other programs that include `frame.h` might take part in a reduction.
    let project = Project::fixture("overlap/reductions.c");
    project.write("frame.h", std::fs::read(repository("fixtures/overlap/frame.h")).unwrap());
    check_in(project, "reductions.c", "", &[0, 9], false);
}

#[test]
fn new_code_is_legal_c89() {
    check("c89.c", "-std=c89 -pedantic-errors -Wno-long-long", &[1, 5], false);
}
