//! A trace beside the source: `verify`, `rewrite --trace`, and a trace as the input of other commands.

use serde_json::{Value, json};

use crate::support::{Mpi, Project};
use crate::traces::{built, record};

const SYN_ARGUMENTS: &str = "--steps 3 --bytes 1000000";

fn traced_syn() -> Project {
    let project = Project::fixture("syn");
    project.build(Mpi::OpenMpi, "-g -O2 main.c");
    record(&project, Mpi::OpenMpi, 8, SYN_ARGUMENTS).ok();
    project
}

#[test]
fn verify_agrees_with_the_same_run_and_exits_1_for_another() {
    let project = traced_syn();
    let verify = "verify main.c --trace run.trace --network ocs,switches=2";
    let found = project.mpiweave(&format!("{verify} --format json -- {SYN_ARGUMENTS}")).ok().json();
    let verdicts: Vec<&Value> = found["sites"].as_array().unwrap().iter().map(|site| &site["verdict"]).collect();
    assert_eq!(verdicts, ["exact"; 4]);
    assert_eq!(found["phases"][0]["connections"], json!({"actual": 16.0, "predicted": 16.0, "percent": 100.0}));
    assert_eq!(found["phases"][0]["degree"]["actual"], 2.0);

    let other = project.mpiweave(&format!("{verify} -- --steps 4 --bytes 1000000")).exits(1);
    other.prints("0 to 1: 8 messages of 8000000 bytes predicted, 6 messages of 6000000 bytes sent");
    project.mpiweave(&format!("{verify} --ranks 9")).exits(2).says("run.trace is of 8 ranks, not 9");
}

#[test]
fn plan_simulate_and_report_take_a_trace() {
    let project = traced_syn();
    let plan = project.mpiweave("plan run.trace --network ocs,switches=2 --collectives none --format json").ok().json();
    let circuits = plan["phases"].as_array().unwrap().iter().map(|phase| phase["circuits"].as_array().unwrap().len());
    assert_eq!(circuits.collect::<Vec<_>>(), [16; 3]);
    let policies = project.mpiweave("simulate run.trace --format json").ok().json()["policies"].clone();
    let delay = |policy: &str| policies[policy]["mean_delay_seconds"].as_f64().unwrap();
    assert!(delay("planned") < delay("packet"), "{policies:#}");
    project.mpiweave("report run.trace -o report.html").ok();
    assert!(project.read("report.html").contains("MPI_Isend"));
}

fn traced_dynamic() -> Project {
    let project = built(Mpi::OpenMpi, "dynamic.c");
    project.write("shift", "2");
    record(&project, Mpi::OpenMpi, 5, "").ok();
    project
}

#[test]
fn a_prediction_without_peers_gets_no_verdict_and_a_low_precision() {
    let project = traced_dynamic();
    let found = project.mpiweave("verify dynamic.c --trace run.trace --format json").ok().json();
    assert_eq!((&found["outcome"], &found["matches"]), (&json!("nothing-compared"), &Value::Null));
    assert_eq!((&found["run"]["verdict"], &found["mean_connections"]["percent"]), (&json!("unknown"), &json!(25.0)));
    let text = project.mpiweave("verify dynamic.c --trace run.trace").ok().prints("destinations  0 messages (0.0%)");
    assert!(!text.prints("Nothing could be compared").stdout.contains("agrees"));
    project.mpiweave("verify dynamic.c --trace run.trace --run-dir .").ok().prints("The run agrees");
}

#[test]
fn a_hung_run_is_named_with_its_lines() {
    let project = built(Mpi::OpenMpi, "hung.c");
    record(&project, Mpi::OpenMpi, 2, "hang");
    let ran = project.mpiweave("verify hung.c --trace run.trace").exits(1).prints("The run hung");
    assert!(!ran.prints("ranks 0-1 stopped inside MPI_Recv at hung.c:13").stdout.contains("MISMATCH"));
}

#[test]
fn a_trace_supplies_the_peers_of_a_dynamic_connection() {
    let project = traced_dynamic();
    project.mpiweave("rewrite dynamic.c --passes reconfig --trace run.trace --in-place").ok();
    project.write(
        "driver.c",
        "#include <stdio.h>\n\
         struct request { int version, source, phase, count; const int *destination; };\n\
         void mpiweave_driver_reconfigure(const struct request *it) {\n\
             if (it->count) printf(\"%d>%d\\n\", it->source, *it->destination), fflush(stdout);\n\
         }\n",
    );
    project.run("cc -shared -fPIC driver.c -o driver.so").ok();
    project.build(Mpi::OpenMpi, "dynamic.c");
    let announced = project.launch(Mpi::OpenMpi, 5, "MPIWEAVE_DRIVER=./driver.so ./program").stdout;
    let mut circuits: Vec<&str> = announced.lines().collect();
    circuits.sort_unstable();
    assert_eq!(circuits, ["0>2", "1>3", "2>4", "3>0", "4>1"]);
}

#[test]
fn a_trace_chooses_the_receive_that_waits_and_keeps_the_result() {
    let project = built(Mpi::OpenMpi, "two-receives.c");
    let before = record(&project, Mpi::OpenMpi, 2, "").ok().stdout;
    let worst =
        |project: &Project| project.mpiweave("patterns run.trace --format json").ok().json()["findings"][0].clone();
    let wait = worst(&project);
    assert_eq!((&wait["kind"], &wait["place"]["line"]), (&json!("late-sender"), &json!(31)));

    let posts = |arguments: &str| {
        let diff = project.mpiweave(&format!("rewrite two-receives.c --passes overlap {arguments}")).ok().stdout;
        diff.lines().filter(|line| line.starts_with('+') && line.contains("MPI_Irecv")).count()
    };
    assert_eq!((posts(""), posts("--trace run.trace")), (2, 1));
    let guided =
        project.mpiweave("rewrite two-receives.c --passes overlap --trace run.trace --explain --in-place").ok();
    guided.says("two-receives.c:31").says("this can save at most").prints("no rank of the traced run waits long here");
    project.build(Mpi::OpenMpi, "-g two-receives.c");
    assert_eq!(record(&project, Mpi::OpenMpi, 2, "").ok().stdout, before);
    let calls = project.mpiweave("patterns run.trace --format perfetto").ok().stdout;
    assert_eq!(["MPI_Irecv at", "MPI_Recv at"].map(|call| calls.matches(call).count()), [1, 1]);
}
