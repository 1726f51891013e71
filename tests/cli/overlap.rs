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
        let mut decisions = log["decisions"].as_array().unwrap().iter().filter(is_here);
        let decision = decisions.next_back().unwrap();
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
fn while_loops_are_split_like_for_loops() {
    check("while-loops.c", "", &[0, 1, 2, 3, 9], false);
}

#[test]
fn no_margin_overflows_or_binds_to_a_part_of_a_bound() {
    check("bounds.c", "", &[0, 1, 9], false);
}

#[test]
fn loops_that_threads_share_are_split_with_their_directive() {
    check("teams.c", "-fopenmp", &[0, 1, 9], false);
    check("teams.c", "-Wno-unknown-pragmas", &[1, 9], false);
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

/// A program whose comments say which calls must travel "together" with others, and which must stay "apart". It runs
/// with each pair of a rank count and a size: on one rank all messages go to the sender, and on two both neighbours are one.
fn check_exchanges(file: &str, runs: &[(u32, u32)]) {
    // Alone, since the other programs that include `frame.h` might take part in a collective.
    let project = Project::fixture(&format!("overlap/{file}"));
    for shared in ["overlap/frame.h", "strict.c"] {
        let name = shared.rsplit('/').next().unwrap();
        project.write(name, std::fs::read(repository(&format!("fixtures/{shared}"))).unwrap());
    }
    project.run("mpicc.openmpi -shared -fPIC strict.c -o strict.so").ok();
    let results = || {
        project.build(Mpi::OpenMpi, file);
        let job = |size| format!("LD_PRELOAD=./strict.so STRICT_SYNCHRONOUS=1 ./program {size}");
        runs.iter().map(|&(ranks, size)| project.launch(Mpi::OpenMpi, ranks, &job(size)).stdout).collect::<Vec<_>>()
    };
    let (source, before, rewrite) =
        (project.read(file), results(), format!("rewrite {file} --passes overlap,collectives"));
    let log = project.mpiweave(&format!("{rewrite} --format json --in-place")).ok().json();
    for (line, text) in (1..).zip(source.lines()) {
        let Some(expected) = ["/* apart */", "/* together */"].iter().position(|it| text.ends_with(it)) else {
            continue;
        };
        let is_here = |it: &&serde_json::Value| it["position"]["file"] == file && it["position"]["line"] == line;
        let decisions: Vec<_> = log["decisions"].as_array().unwrap().iter().filter(is_here).collect();
        let joins = |title: &str| ["together", "shift", "fuse", "make one"].iter().any(|it| title.contains(it));
        let joined = decisions.iter().find(|it| it["title"].as_str().is_some_and(joins));
        assert_eq!(joined.is_some(), expected == 1, "{file}:{line}: {decisions:?}");
        assert!(
            joined.is_none_or(|it| it["gain"]["seconds_each"].as_f64() > Some(0.0)),
            "{file}:{line}: {decisions:?}"
        );
    }
    project.mpiweave(&format!("{rewrite} --check")).ok();
    project.run(&format!("mpicc.openmpi -O2 -Wall -Wextra -Werror -S -o /dev/null {file}")).ok();
    assert_eq!(results(), before, "{}", project.read(file));
}

const EXCHANGE_RUNS: [(u32, u32); 4] = [(1, 2), (2, 1), (3, 9), (2, 1100)];

#[test]
fn exchanges_that_follow_one_another_travel_together() {
    check_exchanges("together.c", &EXCHANGE_RUNS);
}

#[test]
fn the_turns_of_a_loop_travel_together() {
    check_exchanges("turns.c", &EXCHANGE_RUNS);
}

#[test]
fn shifts_are_posted_before_the_work() {
    check_exchanges("shifts.c", &EXCHANGE_RUNS);
}

#[test]
fn neighbouring_collectives_become_one() {
    check_exchanges("fusion.c", &[(1, 2), (4, 9)]);
}
