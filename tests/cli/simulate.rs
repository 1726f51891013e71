//! `mpiweave simulate`.

use serde_json::Value;

use crate::support::Project;

const ONE_MESSAGE: &str = "source,destination,messages,bytes\n0,1,1,1000000\n";

fn milliseconds(entry: &Value, policy: &str) -> f64 {
    (entry["policies"][policy]["mean_delay_seconds"].as_f64().unwrap() * 1e9).round() / 1e6
}

#[test]
fn one_message_takes_its_size_over_the_rate_in_every_format() {
    let project = Project::with(&[("m.csv", ONE_MESSAGE)]);
    let result = project.mpiweave("simulate m.csv --format json").ok().json();
    assert_eq!(
        ["planned", "threshold", "packet", "ideal"].map(|policy| milliseconds(&result, policy)),
        [5.0, 5.0, 20.0, 2.0]
    );
    project.mpiweave("simulate m.csv").ok().prints("packet          20 ms").prints("threshold/planned: 1.00");
    project
        .mpiweave("simulate m.csv --format csv --sweep 2-3")
        .ok()
        .prints("slots,policy,mean_delay_seconds,")
        .prints("\n3,ideal,0.002,");
    let alone = project.mpiweave("simulate m.csv --network ocs,packet=none --format json").ok().json();
    assert_eq!(alone["policies"]["packet"], serde_json::json!({"mean_delay_seconds": null}));
    let never = project.mpiweave("simulate m.csv --threshold 1000001 --format json").ok().json();
    assert_eq!(milliseconds(&never, "threshold"), 20.0);
    project.mpiweave("simulate m.csv --sweep 4-2").exits(2).says("`4-2`");
}

#[test]
fn syn_gains_most_once_a_phase_fits_the_switches() {
    let line = "simulate main.c -n 27 --collectives none --sweep 2,4 --format json -- --steps 10";
    let result = Project::fixture("syn").mpiweave(line).ok().json();
    let [two, four] = [0, 1].map(|index| &result["sweep"][index]);
    assert_eq!(four["policies"], result["policies"]);
    assert_eq!(four["policies"]["planned"]["messages"], 27 * 3 * 10 * 4);
    assert_eq!(four["policies"]["planned"]["abandoned_waits"], 0);
    // Four messages of 65,536 bytes queue on one packet link, and take 1, 2, 3 and 4 times 1.31072 ms at best.
    assert!(milliseconds(four, "packet") >= 3.2768);
    assert_eq!(milliseconds(four, "ideal"), 0.131072);
    assert!(milliseconds(two, "planned") > 2.0 * milliseconds(four, "planned"));
    assert!(milliseconds(four, "planned") <= milliseconds(four, "threshold"));
}

#[test]
fn a_run_that_sends_nothing_has_no_delay() {
    let project = Project::with(&[("m.csv", "source,destination,messages,bytes\n3,3,1,8\n")]);
    project.mpiweave("simulate m.csv").ok().prints("Messages between nodes: 0");
    project.mpiweave("plan m.csv").ok().prints("nothing to plan");
}

#[test]
fn figures_that_rest_on_a_guess_are_marked_in_every_format() {
    let project = Project::with(&[("known.csv", ONE_MESSAGE), ("open.csv", &ONE_MESSAGE.replace("1000000", "?"))]);
    let text = project.mpiweave("simulate open.csv --sweep 2").ok().prints("with ~65.5 kB").prints("~131 us");
    text.prints("~ marks figures that rest on a guess: an unknown size counts as 65536 bytes.\n  open.csv:2: ");
    assert!(!project.mpiweave("simulate known.csv --sweep 2").ok().stdout.contains('~'));
    for (file, guessed) in [("open.csv", true), ("known.csv", false)] {
        let table = project.mpiweave(&format!("simulate {file} --format csv")).ok().prints(",guessed\n").stdout;
        assert!(table.lines().skip(1).all(|row| row.ends_with(&format!(",{guessed}"))), "{table}");
        let result = project.mpiweave(&format!("simulate {file} --format json")).ok().json();
        assert_eq!([&result["guessed"], &result["policies"]["ideal"]["guessed"]], [guessed; 2]);
        assert_eq!(result["guesses"][0]["what"] == "size", guessed);
    }
    project.write("open.csv", ONE_MESSAGE.replace("1,1,", "1,?,"));
    project
        .mpiweave("report open.csv -o -")
        .ok()
        .prints("\"mean\":\"~")
        .prints("an unknown trip count counts as 100")
        .prints("\"mark\":\"~\"");
}

#[test]
fn computation_of_unknown_length_marks_the_times_and_not_the_totals() {
    let source = r#"#include <mpi.h>
        #include <stdlib.h>
        #include <time.h>
        int main(int argc, char **argv) {
            int rank;
            static double x[1000];
            MPI_Init(&argc, &argv);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            long turns = argc > 1 ? atol(argv[1]) : time(NULL);
            for (long turn = 0; turn < turns; turn++)
                for (int i = 0; i < 1000; i++) x[i] += i;
            MPI_Sendrecv_replace(x, 1000, MPI_DOUBLE, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            return MPI_Finalize();
        }"#;
    let project = Project::with(&[("main.c", source)]);
    let simulate = |options: &str| project.mpiweave(&format!("simulate main.c -n 2 {options}")).ok();
    simulate("").prints("nodes: 2, with 16 kB").prints(" ~").prints("turns of computation counts as 10");
    assert_eq!(simulate("--format json").json()["guesses"][0]["what"], "work");
    for options in ["--compute 0", "-- 100000000"] {
        assert!(!simulate(options).stdout.contains('~'), "{options}");
    }
}

#[test]
fn computation_counts_once_though_some_ranks_go_round_each_call() {
    let chain = "#include <mpi.h>
        int main(int argc, char **argv) {
            static double cells[500];
            int rank, size;
            MPI_Init(&argc, &argv);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            MPI_Comm_size(MPI_COMM_WORLD, &size);
            for (int step = 0; step < STEPS; step++) {
                if (rank > 0) MPI_Send(cells, 1, MPI_DOUBLE, rank - 1, 0, MPI_COMM_WORLD);
                if (rank < size - 1) MPI_Recv(cells, 1, MPI_DOUBLE, rank + 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                for (int i = 1; i < 500; i++) cells[i] += cells[i - 1];
            }
            return MPI_Finalize();
        }";
    let project = Project::with(&[("main.c", chain)]);
    let [short, long] = [10, 20].map(|steps| {
        let ran =
            project.mpiweave(&format!("simulate main.c -DSTEPS={steps} -n 4 --network cluster --format json")).ok();
        ran.json()["policies"]["packet"]["finish_seconds"].as_f64().unwrap()
    });
    assert!((1.8..2.2).contains(&(long / short)), "{short} and {long}");
}

#[test]
fn with_scarce_ports_the_plan_for_a_multigrid_cycle_ends_first() {
    for switches in [2, 3, 6] {
        let arguments = format!("simulate main.c --ranks 64 --collectives none --network ocs,switches={switches}");
        let result = Project::fixture("multigrid").mpiweave(&format!("{arguments} --format json")).ok().json();
        let finish = |policy: &str| result["policies"][policy]["finish_seconds"].as_f64().unwrap();
        assert!(finish("planned") < finish("threshold"), "{result}");
    }
}
