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
