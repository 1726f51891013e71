//! `mpiweave plan`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::Project;

/// `to(d)` sends a megabyte d ranks on round a ring. The code under test starts at line 2.
const PRELUDE: &str = "#include <mpi.h>\n";
const SHIFT: &str = "static int rank, size; static char data[1000000]; static void to(int d) { \
    MPI_Sendrecv_replace(data, sizeof data, MPI_CHAR, (rank + d) % size, 0, (rank + size - d) % size, 0, \
    MPI_COMM_WORLD, MPI_STATUS_IGNORE); }";
const MAIN: &str = "int main(int argc, char **argv) { MPI_Init(&argc, &argv); MPI_Comm_rank(MPI_COMM_WORLD, &rank); \
    MPI_Comm_size(MPI_COMM_WORLD, &size); run(); return MPI_Finalize(); }";

fn program(lines: &[&str]) -> Project {
    Project::with(&[("main.c", &format!("{PRELUDE}{SHIFT} {}\n{MAIN}\n", lines.join("\n")))])
}

fn each(plan: &Value, key: &str) -> Vec<u64> {
    let number =
        |phase: &Value| phase.pointer(key).and_then(Value::as_f64).unwrap_or_else(|| panic!("no {key}")) as u64;
    plan["phases"].as_array().unwrap().iter().map(number).collect()
}

/// The line at which each phase starts, and how often it is entered, on one switch.
fn cut(lines: &[&str], options: &str) -> Vec<(u64, u64)> {
    let plan = program(lines)
        .mpiweave(&format!("plan main.c -n 8 --network ocs,switches=1 --format json {options}"))
        .ok()
        .json();
    each(&plan, "/start/line").into_iter().zip(each(&plan, "/crossings")).collect()
}

fn matrix(pairs: impl IntoIterator<Item = (u32, u32)>) -> String {
    let rows = pairs
        .into_iter()
        .filter(|(source, to)| source != to)
        .map(|(source, to)| format!("{source},{to},10,100000000\n"));
    format!("source,destination,messages,bytes\n{}", rows.collect::<String>())
}

#[test]
fn syn_has_a_phase_at_each_loop_until_the_switches_hold_them_all() {
    let project = Project::fixture("syn");
    let plan = |network: &str| {
        project.mpiweave(&format!("plan main.c -n 27 --collectives none --network {network} --format json")).ok().json()
    };
    let loops = project
        .read("main.c")
        .lines()
        .zip(1..)
        .filter(|line| line.0.contains("for (int step"))
        .map(|line| line.1)
        .collect::<Vec<u64>>();
    for network in ["ocs", "tdm-torus,shape=3x3x3,slots=4"] {
        let plan = plan(network);
        assert_eq!((each(&plan, "/start/line"), each(&plan, "/slots")), (loops.clone(), vec![4; 3]));
        assert_eq!(each(&plan, "/kept"), [0, 54, 54]);
    }
    assert_eq!(each(&plan("ocs,switches=6"), "/slots"), [6]);
}

#[test]
fn without_a_rank_count_phases_are_cut_by_their_destinations() {
    let project = Project::fixture("syn");
    assert_eq!(each(&project.mpiweave("plan main.c --format json").ok().json(), "/degree"), [4; 3]);
    project.mpiweave("plan main.c --network ocs,switches=6").ok().prints("1 phase,").prints("at most 6");
    project.mpiweave("plan main.c -o run.plan").exits(2).says("--ranks");
}

#[test]
fn a_slow_switch_is_explained() {
    let project = Project::fixture("syn");
    let plan = |setup: &str| {
        project.mpiweave(&format!("plan main.c -n 27 --collectives none --network ocs,setup={setup}")).ok()
    };
    plan("200ms").prints("One configuration serves the whole run").prints("3 set-ups of 200 ms");
    plan("1s").prints("No circuits: one configuration would save at most");
}

#[test]
fn a_figure_that_rests_on_a_guess_is_marked_in_every_format() {
    let project = program(&["static void run(void) { to(1); to(1);", "while (MPI_Wtime() < 9) to(2); }"]);
    let plan =
        |format: &str| project.mpiweave(&format!("plan main.c -n 8 --network ocs,switches=1 --format {format}")).ok();
    plan("text")
        .prints("an estimated ~")
        .prints("time      7 ms")
        .prints("time      ~205 ms")
        .prints("~ marks figures");
    plan("csv").prints("route,guessed").prints("1,0,1,0,2000000,,false").prints("2,0,2,0,?,,true");
    let json = plan("json").json();
    let flags = [&json["guessed"], &json["phases"][0]["guessed"], &json["phases"][1]["guessed"]];
    assert_eq!(flags, [true, false, true]);
    assert!(json["guesses"].as_array().unwrap().iter().any(|guess| guess["what"] == "trips"));
    assert_eq!(json["share"].as_f64(), Some(1.0));
    let known = program(&["static void run(void) { to(1); }"]).mpiweave("plan main.c -n 8").ok();
    assert!(!known.prints("Circuits carry 100% of the bytes.").stdout.contains('~'));
}

#[test]
fn a_function_is_cut_once_for_each_call_path() {
    let lines = ["static void both(void) {", "to(1);", "to(2); }", "static void run(void) {", "both();", "both(); }"];
    assert_eq!(cut(&lines, ""), [(3, 1), (4, 1), (3, 1), (4, 1)]);
}

#[test]
fn a_rare_branch_is_a_phase_that_the_loop_seldom_leaves() {
    for rare in ["if (i % 50 == 10) {", "if (i % 50 != 10) continue; {"] {
        let lines = ["static void run(void) { for (int i = 0; i < 100; i++) {", "to(1);", rare, "to(2); } } }"];
        assert_eq!(cut(&lines, ""), [(3, 3), (5, 2)]);
    }
}

#[test]
fn arms_that_run_side_by_side_share_a_configuration_and_arms_that_take_turns_do_not() {
    let arms =
        |condition| ["static void run(void) { for (int i = 0; i < 6; i++)", condition, "to(2);", "else", "to(4); }"];
    assert_eq!(cut(&arms("if (i % 2)"), ""), [(4, 3), (6, 3)]);
    let arms = ["static void run(void) {", "if (rank % 2) { to(2); to(4); } else { to(4); to(2); } }"];
    assert_eq!(cut(&arms, "--strategy greedy").len(), 1);
}

#[test]
fn the_cases_of_a_switch_and_a_loop_made_of_goto_are_cut_inside() {
    let cases = [
        "static void run(void) { for (int i = 0; i < 6; i++) switch (i % 2) {",
        "case 0: to(1); break;",
        "default: to(2); } }",
    ];
    assert_eq!(cut(&cases, ""), [(3, 3), (4, 3)]);
    let jumps = ["static void run(void) { int i = 0; again:", "to(1);", "to(2);", "if (++i < 4) goto again; }"];
    assert_eq!(cut(&jumps, ""), [(3, 4), (4, 4)]);
}

#[test]
fn a_recursion_is_cut_only_at_levels_that_its_arguments_tell_apart() {
    let phases = |body: &str, start: &str| {
        let down = format!("static void down(int n) {{ to(1); {body} to(2); }}");
        cut(&[&down, &format!("static void run(void) {{ {start} }}")], "--strategy greedy").len()
    };
    assert_eq!(phases("if (n) down(n - 1);", "down(3);"), 2);
    assert_eq!(phases("if (n--) down(n);", "down(3);"), 1);
    assert_eq!(phases("if (n) down(n - 1);", "for (int i = 2; i < 4; i++) down(i);"), 1);
}

#[test]
fn the_configuration_lists_every_pair_with_its_slot() {
    let project = Project::with(&[("m.csv", "source,destination,messages,bytes\n0,1,1,9000000\n0,2,1,5\n")]);
    project.mpiweave("plan m.csv --ranks 4 --network ocs,switches=1 -o run.plan").ok().prints("1 in 1 switch");
    let written = project.read("run.plan");
    let lines: Vec<&str> = written.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(lines, ["mpiweave-plan 1", "ranks 4", "1 0 1 0", "1 0 2 -1"]);
    project
        .mpiweave("plan m.csv --format csv")
        .ok()
        .prints("phase,source,destination,slot,bytes,route,guessed\n1,0,1,");
}

#[test]
fn all_to_all_on_a_torus_comes_with_routes_and_its_lower_bound() {
    let project = Project::with(&[("m.csv", &matrix((0..36 * 36).map(|pair| (pair / 36, pair % 36))))]);
    project.write("torus.toml", "\u{feff}shape = [6, 6]\r\nslots = 40\r\n");
    let plan = project.mpiweave("plan m.csv --network torus.toml --format json").ok().json();
    assert_eq!((each(&plan, "/slots"), each(&plan, "/lower_bound")), (vec![35], vec![35]));
    assert_eq!(plan["phases"][0]["circuits"][0]["route"], serde_json::json!([0, 1]));
    project.mpiweave("plan m.csv --network tdm-torus,shape=4x4").exits(2).says("36 ranks need 36 nodes");
    project.mpiweave("plan m.csv --network torus.toml --format sonic").exits(2).says("plan for an `ocs` network");
}

const ALTERNATING: [&str; 2] =
    ["static void run(void) { for (int i = 0; i < 3; i++) {", "to(1); to(3); to(2); to(3); } }"];

#[test]
fn sonic_commands_never_add_to_a_port_that_is_taken() {
    let project = program(&["static void run(void) { for (int i = 0; i < 3; i++) {", "to(1); to(2); } }"]);
    project.write("ports.csv", "node;port\n0;10\n1;11\n2;12\n");
    let commands = project.mpiweave("plan main.c -n 3 --network ocs,switches=1 --format sonic --ports ports.csv").ok();
    let commands = commands.prints("# phase 1, after phase 2, switch 0\n").prints("cross-connect add 12A-10B update\n");
    let mut taken = BTreeSet::new();
    for command in commands.stdout.lines().filter_map(|line| line.strip_prefix("config ocs cross-connect ")) {
        let words: Vec<&str> = command.split([' ', '-']).collect();
        assert!(words[1..3].iter().all(|&port| if words[0] == "add" {
            taken.insert(port)
        } else {
            taken.remove(port)
        }));
    }
    assert_eq!(taken.len(), 6);
    project.mpiweave("plan main.c -n 4 --format sonic --ports ports.csv").exits(2).says("no port for node 3");
    project.write("ports.csv", "0,10\n1,10\n");
    project.mpiweave("plan main.c -n 2 --format sonic --ports ports.csv").exits(2).says("port 10 has two nodes");
}

#[test]
fn openoptics_links_are_duplex_and_each_port_has_one() {
    let project = program(&ALTERNATING);
    let script =
        project.mpiweave("plan main.c -n 4 --network ocs,switches=2 --strategy greedy --format openoptics").ok();
    let replay = "
class Net:
    ports = set()
    def disconnect(self, time_slice, one, other, port, other_port):
        self.ports.remove((one, port))
        self.ports.remove((other, other_port))
    def deploy_topo(self, links, start_fresh=False):
        for _, one, other, port, other_port in links:
            assert not self.ports & {(one, port), (other, other_port)} and max(port, other_port) < 2
            self.ports |= {(one, port), (other, other_port)}
        return len(self.ports)
print([change(Net()) for change in (phase_1, phase_2_after_1, phase_1_after_2)])";
    project.write("topologies.py", script.says("phase 2 loses its 2 lightest links").stdout + replay);
    project.run("python3 topologies.py").ok().prints("[8, 8, 8]");
}
