//! Rewritten programs are run with the example driver, to see which circuits their messages had.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Mpi, Project, repository};

const CIRCUITS_ONLY: &str = "--network ocs,switches=32,packet=none --collectives none";
const DRIVER: &str = "MPIWEAVE_DRIVER=./driver.so MPIWEAVE_LOG=log";

/// What a run's log shows.
#[derive(Debug, Default)]
struct Audit {
    most_requests: usize,
    degree: usize,
    messages: usize,
    missed: usize,
    unused: usize,
    /// Phase, slot, source and destination.
    circuits: Vec<[i64; 4]>,
}

fn numbers(text: &str) -> Vec<i64> {
    text.split([' ', ',', ':', '(']).filter_map(|word| word.parse().ok()).collect()
}

fn audit(project: &Project, mpi: Mpi, ranks: u32, job: &str) -> Audit {
    project.write("log", "");
    project.launch(mpi, ranks, &format!("{DRIVER} {job}"));
    let mut audit = Audit::default();
    let mut states = BTreeMap::<i64, (usize, BTreeSet<i64>, BTreeSet<i64>)>::new();
    for line in project.read("log").lines() {
        let numbers = numbers(line);
        let (requests, open, unused) = states.entry(numbers[0]).or_default();
        if line.starts_with("send") {
            audit.messages += 1;
            audit.missed += usize::from(!open.contains(&numbers[1]));
            unused.remove(&numbers[1]);
            continue;
        }
        *requests += 1;
        *open = numbers[2..].chunks(3).map(|circuit| circuit[0]).collect();
        audit.circuits.extend(numbers[2..].chunks(3).map(|circuit| [numbers[1], circuit[1], numbers[0], circuit[0]]));
        audit.unused += std::mem::replace(unused, open.clone()).len();
        (audit.most_requests, audit.degree) = (audit.most_requests.max(*requests), audit.degree.max(open.len()));
    }
    audit.unused += states.values().map(|state| state.2.len()).sum::<usize>();
    audit
}

fn build(project: &Project, mpi: Mpi, sources: &str) {
    project.write("audit/sends.c", std::fs::read(repository("fixtures/audit/sends.c")).unwrap());
    project.write("audit/driver.c", std::fs::read(repository("runtime/log_driver.c")).unwrap());
    project.run("cc -std=c89 -pedantic -Wall -Wextra -Werror -shared -fPIC audit/driver.c -o driver.so").ok();
    project.build(mpi, &format!("{sources} audit/sends.c"));
}

fn rewritten(fixture: &str, sources: &str, options: &str, mpi: Mpi) -> Project {
    let project = Project::fixture(fixture);
    project.mpiweave(&format!("rewrite {sources} --in-place --passes reconfig {options}")).ok();
    build(&project, mpi, sources);
    project
}

#[test]
fn blocks_stay_right_for_another_rank_count_and_vendor() {
    let fixtures = ["cartesian-halo", "neighbour-table", "recursive-halving", "split-reversed-keys", "butterfly"];
    for (fixture, mpi) in fixtures.into_iter().zip([Mpi::Mpich, Mpi::OpenMpi].into_iter().cycle()) {
        let project = rewritten(&format!("matrix/{fixture}"), "main.c", &format!("{CIRCUITS_ONLY} --ranks 12"), mpi);
        let audit = audit(&project, mpi, 6, "./program");
        assert!(
            audit.messages > 0 && audit.missed + audit.unused == 0 && audit.most_requests <= 3,
            "{fixture}: {audit:?}"
        );
    }
}

#[test]
fn each_phase_gets_the_plans_slots_and_no_port_is_overbooked() {
    let options = "--network ocs,switches=2,setup=1us --collectives none --ranks 8";
    let project = rewritten("syn", "main.c", options, Mpi::OpenMpi);
    project.mpiweave(&format!("plan main.c {options} -o plan.txt")).ok();
    let planned = audit(&project, Mpi::OpenMpi, 8, "MPIWEAVE_PLAN=plan.txt ./program --steps 2");
    assert!(planned.missed == 0 && planned.most_requests == 3 && planned.degree == 2, "{planned:?}");
    for end in [2, 3] {
        let ports: BTreeSet<_> = planned.circuits.iter().map(|it| (it[0], it[1], it[end])).collect();
        assert!(ports.len() == planned.circuits.len() && ports.iter().all(|port| port.1 >= 0), "{planned:?}");
    }
    let other = audit(&project, Mpi::OpenMpi, 4, "MPIWEAVE_PLAN=plan.txt ./program --steps 2");
    assert!(other.missed == 0 && other.circuits.iter().all(|circuit| circuit[1] == -1), "{other:?}");
}

#[test]
fn a_size_that_has_no_formula_outranks_empty_messages() {
    let project = Project::fixture("circuits/empty-barrier");
    project.mpiweave("rewrite main.c --in-place --passes reconfig --network ocs,switches=2 --ranks 8").ok();
    assert!(!project.read("main.c").contains("mpiweave_table"));
    build(&project, Mpi::OpenMpi, "main.c");
    let audit = audit(&project, Mpi::OpenMpi, 8, "./program");
    assert!((0..8).all(|rank| audit.circuits.contains(&[1, -1, rank, (rank + 3) % 8])), "{audit:?}");
}

#[test]
fn blocks_are_harmless_in_builds_with_other_macros() {
    let project = Project::fixture("circuits/switches");
    let builds = ["", "-DSTEPS=1e0", "-DNO_HALO", "-DWAYS=1", "-DTRACE", "-DSERIAL"];
    let printed = |flags: &str| {
        build(&project, Mpi::OpenMpi, &format!("-O2 -Wall -Wextra -Wundef -Werror {flags} main.c halo.c"));
        project.write("log", "");
        let ranks = if flags == "-DSERIAL" { 1 } else { 3 };
        let printed = project.launch(Mpi::OpenMpi, ranks, &format!("{DRIVER} ./program")).stdout;
        (printed, project.read("log").contains("phase 1"))
    };
    let (sources, before) = (["main.c", "halo.c"].map(|it| project.bytes(it)), builds.map(printed));
    project.mpiweave(&format!("rewrite main.c halo.c --in-place --passes reconfig {CIRCUITS_ONLY}")).ok();
    assert!(project.read("main.c").contains("mpiweave_peer"));
    for (flags, (original, _)) in builds.into_iter().zip(before) {
        assert_eq!(printed(flags), (original, flags.is_empty()), "{flags}");
    }
    project.mpiweave("rewrite main.c halo.c --remove --in-place").ok();
    assert_eq!(["main.c", "halo.c"].map(|it| project.bytes(it)), sources);
}

#[test]
fn a_block_stays_in_the_file_whose_own_flag_it_depends_on() {
    let project = Project::fixture("circuits/switches");
    let entry = |file: &str, flags: &str| serde_json::json!({"directory": project.path(""), "file": file, "command": format!("cc {flags} -c {file}")});
    let entries = serde_json::json!([entry("main.c", ""), entry("halo.c", "-DSHIFT=2")]);
    project.write("compile_commands.json", entries.to_string());
    project.mpiweave(&format!("rewrite -p . --in-place --passes reconfig {CIRCUITS_ONLY}")).ok();
    assert!(!project.read("main.c").contains("mpiweave") && project.read("halo.c").contains("MPIWEAVE_IS(SHIFT, 2)"));
}

#[test]
fn a_block_keeps_errno_and_draws_no_warning() {
    let project = Project::fixture("circuits/strict");
    let flags = "-Wall -Wextra -Wconversion -Wdouble-promotion -Wshadow -Wnull-dereference -Werror";
    project.mpiweave(&format!("rewrite main.c --in-place --passes reconfig {CIRCUITS_ONLY}")).ok();
    assert!(project.read("main.c").contains("MPIWEAVE_QUIET"));
    for level in ["-O1", "-O3"] {
        build(&project, Mpi::OpenMpi, &format!("{level} {flags} main.c"));
    }
    for driver in [DRIVER, "MPIWEAVE_DRIVER=./absent.so", "MPIWEAVE_DRIVER=./driver.so MPIWEAVE_PLAN=absent"] {
        assert_eq!(project.launch(Mpi::OpenMpi, 2, &format!("{driver} ./program 1")).stdout, "errno is kept\n");
    }
}

#[test]
fn a_table_serves_the_planned_run_only() {
    let options = "--network ocs,switches=9,setup=1us --collectives none --ranks 7";
    let project = rewritten("multigrid", "main.c", options, Mpi::OpenMpi);
    let planned = audit(&project, Mpi::OpenMpi, 7, "./program --cycles 1 --sweeps 1");
    assert!(planned.messages > 0 && planned.missed == 0 && planned.most_requests == 1, "{planned:?}");
    assert_eq!(audit(&project, Mpi::OpenMpi, 3, "./program --cycles 1 --sweeps 1").most_requests, 0);
}

#[test]
fn a_plan_changes_between_the_levels_of_a_recursion() {
    let (network, job) = ("--network ocs,switches=2,setup=1us --collectives none", "--cycles 2 --sweeps 1 --edge 32");
    let project = rewritten("multigrid", "main.c", &format!("{network} --ranks 5 -- {job}"), Mpi::OpenMpi);
    assert!(project.read("main.c").contains("mpiweave_active_if(level == 0 && "));
    let plan = project.mpiweave(&format!("plan main.c {network} --ranks 5 --format json -- {job}")).ok().json();
    let planned = audit(&project, Mpi::OpenMpi, 5, &format!("./program {job}"));
    let asked = BTreeSet::from_iter(planned.circuits.iter().map(|&[_, _, source, destination]| (source, destination)));
    let circuits = plan["phases"].as_array().unwrap().iter().flat_map(|phase| phase["circuits"].as_array().unwrap());
    let promised = circuits.map(|it| (it["source"].as_i64().unwrap(), it["destination"].as_i64().unwrap()));
    assert_eq!(asked, promised.collect());
    assert!(asked.len() > 10 && planned.degree == 2 && planned.unused == 0, "{planned:?}");
}

#[test]
fn a_level_that_another_variable_hides_is_named() {
    let text = "#include <mpi.h>
static int rank;
static double out[4096], in[4096];
static void cycle(int level) {
  int step = 4 >> level;
  { int level = 3; while (level--)
      MPI_Sendrecv(out, 4096, MPI_DOUBLE, (rank + step) % 8, 0, in, 4096, MPI_DOUBLE, (rank + 8 - step) % 8, 0,
                   MPI_COMM_WORLD, MPI_STATUS_IGNORE); }
  if (level) cycle(level - 1);
}
int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int turn = 0; turn < 5; turn++) cycle(2);
  return MPI_Finalize();
}
";
    let project = Project::with(&[("main.c", text)]);
    let ran = project.mpiweave("rewrite main.c --ranks 8 --network ocs,switches=1,setup=1us").ok();
    assert!(ran.stderr.contains("but another `level` hides the parameter"), "{}", ran.stderr);
}

#[test]
fn a_rank_that_keeps_switching_among_a_few_peers_asks_for_them_all() {
    let main = r#"
        #include <mpi.h>
        #include <stdlib.h>
        #include "mpiweave.h"
        int main(int argc, char **argv) {
            MPI_Init(&argc, &argv);
            for (int turn = 0; turn < 100; turn++) if (mpiweave_active_if(mpiweave_rank(MPI_COMM_WORLD) == 0)) {
                mpiweave_peer(MPI_COMM_WORLD, 1 + turn % 3, 8);
                reconfigNetwork(1, atoi(argv[1]));
            }
            return MPI_Finalize();
        }"#;
    let project = Project::with(&[("main.c", main)]);
    project.write("mpiweave.h", std::fs::read(repository("runtime/mpiweave.h")).unwrap());
    build(&project, Mpi::OpenMpi, "main.c");
    let outcome = |ports: u32| audit(&project, Mpi::OpenMpi, 4, &format!("./program {ports}"));
    assert_eq!([3, 2].map(outcome).map(|it| (it.most_requests, it.degree)), [(19, 3), (100, 1)]);
}

#[test]
fn the_runtime_keeps_the_heaviest_and_one_state_for_all_files() {
    let main = r#"
        #include <mpi.h>
        #define count 1 /* Neither the program's macros nor its names may disturb the header. */
        static int getenv_(void), div = 3;
        #include "mpiweave.h"
        void again(void);
        static int getenv_(void) { return div; }
        int main(int argc, char **argv) {
            if (mpiweave_active()) return 1;
            MPI_Init(&argc, &argv);
            if (mpiweave_active_if(mpiweave_rank(MPI_COMM_WORLD) == 0)) {
                mpiweave_peer(MPI_COMM_WORLD, count, 5);
                mpiweave_peer(MPI_COMM_WORLD, 2, 6);
                mpiweave_peer(MPI_COMM_WORLD, getenv_(), MPIWEAVE_REPEATED(1));
                mpiweave_peer(MPI_COMM_WORLD, count, 5);
                mpiweave_peer(MPI_COMM_WORLD, 0, 99);
                mpiweave_peer(MPI_COMM_WORLD, 4, 99);
                mpiweave_peer(MPI_COMM_WORLD, MPI_PROC_NULL, 99);
                mpiweave_peer(MPI_COMM_NULL, 2, 99);
                reconfigNetwork(1, 2);
                again();
            }
            return MPI_Finalize();
        }"#;
    let other = r#"
        #include "mpiweave.h"
        void again(void) {
            int phase;
            for (phase = 2; phase <= 4; phase++) if (mpiweave_active()) {
                if (phase == 2) mpiweave_peer(MPI_COMM_WORLD, 3, 1), mpiweave_peer(MPI_COMM_WORLD, 1, 1);
                reconfigNetwork(phase, 2);
            }
        }"#;
    let project =
        Project::with(&[("main.c", main), ("other.c", other), ("plan.txt", "mpiweave-plan 1\nranks 4\n1 0 1\n")]);
    project.write("mpiweave.h", std::fs::read(repository("runtime/mpiweave.h")).unwrap());
    project.run("mpicc.openmpi -std=c89 -Wall -Wextra -Wshadow -Wconversion -Werror -fsyntax-only main.c other.c").ok();
    project.run("mpicc.openmpi -std=c89 -Wall -Wextra -Wshadow -Wconversion -Werror -fsyntax-only mpiweave.h").ok();
    project.run("cc -std=c89 -Wall -Wextra -Werror -fsyntax-only other.c").ok();
    build(&project, Mpi::OpenMpi, "main.c other.c");
    project
        .launch(Mpi::OpenMpi, 4, &format!("{DRIVER} MPIWEAVE_PLAN=plan.txt ./program"))
        .says("MPIWEAVE_PLAN is ignored: a line");
    let expected = "mpiweave: rank 0, phase 1: to 3 (slot -1, -1 bytes), to 1 (slot -1, 10 bytes)\n\
                    mpiweave: rank 0, phase 3: no circuits\n";
    assert_eq!(project.read("log"), expected);
    assert_eq!(project.launch(Mpi::OpenMpi, 1, "./program").stderr, "");
    project.launch(Mpi::OpenMpi, 1, "MPIWEAVE_DRIVER=./absent.so ./program").says("MPIWEAVE_DRIVER is ignored");
}

#[test]
fn a_second_rewrite_plans_afresh_and_remove_restores_every_byte() {
    let project = Project::fixture("syn");
    let original = project.bytes("main.c");
    let rewrite = |options: &str| project.mpiweave(&format!("rewrite main.c --passes reconfig --ranks 27 {options}"));
    rewrite("--in-place").ok();
    assert_eq!(project.read("main.c").matches("reconfigNetwork(").count(), 3);
    rewrite("--check").ok();
    rewrite("--in-place --network ocs,switches=6").ok();
    assert_eq!(project.read("main.c").matches("reconfigNetwork(").count(), 1);
    project.mpiweave("rewrite main.c --remove --in-place").ok();
    assert_eq!(project.bytes("main.c"), original);
}

#[test]
fn an_arm_that_the_planned_run_skips_gets_a_block_and_each_send_is_explained() {
    let text = "#include <mpi.h>
static char data[1000000];
static void unused(void) {
  MPI_Send(data, 1, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
}
int main(int argc, char **argv) {
  int rank, size, to;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (argc == 1) {
    to = (rank + 1) % size;
    MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int i = 0; i < 99; i++)
      MPI_Send(data, 1000000, MPI_CHAR, (rank + 1) % size, 0, MPI_COMM_WORLD);
  } else {
    MPI_Scan(&rank, &to, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    for (int i = 0; i < 99; i++)
      MPI_Send(data, 1000000, MPI_CHAR, to ^ 1, 0, MPI_COMM_WORLD);
  }
  return MPI_Finalize();
}
";
    let project = Project::with(&[("main.c", text)]);
    let rewrite = "rewrite main.c --passes reconfig --ranks 4 --collectives none";
    project.mpiweave(rewrite).ok().prints("mpiweave_peer(MPI_COMM_WORLD, to ^ 1,");
    let explained = project.mpiweave(&format!("{rewrite} --explain")).ok().prints("[not-planned]");
    assert!(!explained.stdout.contains("[no-pattern]"), "{}", explained.stdout);
}

#[test]
fn a_block_walks_a_list_that_shares_its_block_with_the_requests() {
    let text = "#include <mpi.h>
#include <stdlib.h>
static char data[1000000], arrived[1000000];
struct halo { int count, *ranks; MPI_Request *requests; };
static void exchange(struct halo *halo) {
  for (int n = 0; n < halo->count; n++)
    MPI_Isend(data, 1000000, MPI_CHAR, halo->ranks[n], 0, MPI_COMM_WORLD, &halo->requests[n]);
  for (int n = 0; n < halo->count; n++)
    MPI_Recv(arrived, 1000000, MPI_CHAR, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Waitall(halo->count, halo->requests, MPI_STATUSES_IGNORE);
}
int main(int argc, char **argv) {
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  struct halo *halo = malloc(sizeof *halo);
  halo->count = size / 2;
  halo->requests = malloc(size * (sizeof(MPI_Request) + sizeof(int)));
  halo->ranks = (int *)(halo->requests + size);
  for (int n = 0; n < halo->count; n++) halo->ranks[n] = (rank + n + 1) % size;
  for (int step = 0; step < 3; step++) exchange(halo);
  return MPI_Finalize();
}
";
    let project = Project::with(&[("main.c", text)]);
    project.mpiweave(&format!("rewrite main.c --passes reconfig --ranks 4 --in-place {CIRCUITS_ONLY}")).ok();
    assert!(project.read("main.c").contains("halo->ranks[mw_"), "{}", project.read("main.c"));
    build(&project, Mpi::OpenMpi, "main.c");
    let audit = audit(&project, Mpi::OpenMpi, 6, "./program");
    assert_eq!((audit.messages, audit.missed, audit.unused), (54, 0, 0));
}

/// Under a cap on memory the planned run is not evaluated ahead, and an explanation needs every send's closed form.
#[test]
fn work_that_is_done_ahead_or_spared_changes_no_block() {
    let source = r#"
#include <mpi.h>
#include <stdio.h>
static double out[100000], in[100000], work[100000];
int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < 50; step++) {
        MPI_Sendrecv(out, 100000, MPI_DOUBLE, (rank + 1) % size, 0, in, 100000, MPI_DOUBLE, (rank + size - 1) % size, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < 100000; i++) work[i] = work[i] * 3 + i;
    }
    printf("%g\n", in[0] + work[1]);
    return MPI_Finalize();
}
"#;
    let project = Project::with(&[("main.c", source)]);
    for (passes, moves_a_call) in [("overlap,reconfig", true), ("collectives,reconfig", false)] {
        let rewrite = format!("mpiweave rewrite main.c --ranks 8 --passes {passes}");
        project.run(&format!("{rewrite} --out-dir ahead")).ok();
        project.run(&format!("sh -c 'ulimit -v 4000000 && {rewrite} --explain --out-dir after'")).ok();
        let text = project.read("ahead/main.c");
        assert!(text.contains("reconfigNetwork(1, 4);") && text.contains("MPI_Irecv") == moves_a_call, "{text}");
        assert_eq!(text, project.read("after/main.c"));
    }
}
