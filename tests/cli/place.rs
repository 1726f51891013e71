//! `place`, and what else serves an ordinary cluster: its simulation, the table of rank counts, and `compare`.

use crate::support::{Mpi, Project, launcher};

/// Rank r and r + half exchange, so block placement cuts every pair.
fn halves(ranks: u32) -> String {
    let row = |rank: u32| format!("{rank},{},1,1000\n", (rank + ranks / 2) % ranks);
    "source,destination,messages,bytes\n".to_owned() + &(0..ranks).map(row).collect::<String>()
}

/// Each rank sends `COUNT` bytes to the next, `TURNS` times.
const RING: &str = "#include <mpi.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    static char out[1 << 20], in[1 << 20];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int turn = 0; TURNS; turn++)
        MPI_Sendrecv(out, COUNT, MPI_CHAR, PEER, 0, in, sizeof in, MPI_CHAR, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
";

fn ring(turns: &str, count: &str) -> String {
    RING.replace("TURNS", turns).replace("COUNT", count).replace("PEER", "(rank + 1) % size")
}

#[test]
fn a_placement_feeds_the_map_of_a_network() {
    let project = Project::fixture("syn");
    let run = "main.c --ranks 512 --collectives none";
    let report = project.mpiweave(&format!("place {run} --ranks-per-node 64 --format json")).ok().json();
    let [block, placed] = ["block", "placed"].map(|side| report[side]["nodes"]["between"].as_u64().unwrap());
    assert_eq!([3 * block, 4 * placed], [report["total"].as_u64().unwrap(); 2]);
    project.mpiweave(&format!("place {run} --ranks-per-node 64 --format csv -o map.csv")).ok().says("8x8x8");
    let simulated =
        project.mpiweave(&format!("simulate {run} --network cluster,map=map.csv --format json")).ok().json();
    assert_eq!(simulated["policies"]["packet"]["bytes"], placed);
    project.mpiweave(&format!("report {run} --network cluster,map=map.csv -o -")).ok().prints("On cluster,latency=1us");
    project.mpiweave(&format!("plan {run} --network cluster")).exits(2).says("no circuits");
}

#[test]
fn on_a_torus_a_placement_shortens_the_frame() {
    let project = Project::with(&[("m.csv", &halves(16))]);
    let report = project.mpiweave("place m.csv --network tdm-torus,shape=16,setup=0 --format json").ok().json();
    assert_eq!(["block", "placed"].map(|side| report[side]["circuits"]["slots"].as_u64()), [Some(4), Some(1)]);
}

#[test]
fn unknown_volumes_are_weighed_and_unknown_peers_refused() {
    let place = |source: String| Project::with(&[("main.c", &source)]).mpiweave("place main.c -n 8 --ranks-per-node 2");
    place(ring("MPI_Wtime() < 9", "100")).ok().prints("one turn").prints("~400 B (~50.0%)").prints("main.c:9");
    place(ring("turn < 3", "(int)MPI_Wtime()")).ok().prints("weighed equally").prints("~50.0%");
    place(ring("turn < 3", "1").replace("(rank + 1)", "(int)MPI_Wtime()")).exits(2).says("main.c:10").says("clock");
}

#[test]
fn faults_in_hosts_and_topologies_are_named() {
    let topology = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3\n";
    let project =
        Project::with(&[("m.csv", &halves(6)), ("few", "n1\nn2\nn1\n"), ("odd", "n1\nn9\nn2\n"), ("t.conf", topology)]);
    let place = |options: &str| project.mpiweave(&format!("place m.csv --ranks-per-node 2 --format slurm {options}"));
    place("").exits(2).says("--hosts");
    place("--hosts few").exits(2).says("need 3 hosts").says("few:2");
    place("--hosts odd --topology t.conf").exits(2).says("`n9`").says("odd:2");
    place("--hosts odd -o odd").exits(2).says("overwrite");
    let ran = place("--topology t.conf -o 'my $(file)' -- 'a b'").ok();
    ran.says("SLURM_HOSTFILE='my $(file)' srun -n 6 --distribution=arbitrary ./program 'a b'");
    let hosts: Vec<String> = project.read("my $(file)").lines().map(String::from).collect();
    assert_eq!(hosts[..3], hosts[3..]);
}

#[test]
fn open_mpi_and_hydra_launch_as_their_files_say() {
    let project = Project::with(&[("m.csv", &halves(4)), ("one", "localhost\n"), ("two", "localhost\n127.0.0.1\n")]);
    let cores = project.run("lscpu -p=CORE,SOCKET").ok().stdout;
    let cores: std::collections::BTreeSet<&str> = cores.lines().filter(|line| !line.starts_with('#')).collect();
    let ranks = cores.len().min(2) as u32;
    project.write("idle.csv", "0,0,1,1\n");
    project
        .mpiweave(&format!("place idle.csv -n {ranks} --ranks-per-node 2 --hosts one --format openmpi -o ranks"))
        .ok();
    let bound = project.run(&format!(
        "env OMPI_MCA_orte_rankfile=ranks OMPI_MCA_hwloc_base_report_bindings=1 {} true",
        launcher(Mpi::OpenMpi, ranks)
    ));
    (0..ranks).fold(bound.ok(), |bound, rank| bound.says(&format!("MCW rank {rank} bound to socket 0[core {rank}")));
    project.mpiweave("place m.csv --ranks-per-node 2 --hosts two --format hydra -o hydra").ok();
    // Hydra dies of SIGPIPE if rank 0 has gone before it is told that its input has ended.
    let job = "mpirun.mpich -launcher fork -localhost 127.0.0.1 -iface lo -f hydra -n 4 -prepend-pattern '%r %h' \
               sh -c '[ $PMI_RANK != 0 ] || cat; echo'";
    let mut lines: Vec<String> = project.run(job).ok().stdout.lines().map(String::from).collect();
    lines.sort();
    assert_eq!(lines, ["0 localhost", "1 127.0.0.1", "2 localhost", "3 127.0.0.1"]);
}

#[test]
fn simgrid_replays_the_trace_in_about_the_simulated_time() {
    let topology = "SwitchName=a Nodes=n[0-1]\nSwitchName=b Nodes=n[2-3]\n";
    let project = Project::fixture("syn");
    for (name, text) in [("ring.c", &*ring("turn < 9", "100")), ("m.csv", &halves(8)), ("t.conf", topology)] {
        project.write(name, text);
    }
    for (input, keys) in [("main.c", "ranks-per-node=2,topology=t.conf"), ("ring.c", ""), ("m.csv", "rate=1MB")] {
        let ran = project
            .mpiweave(&format!("simulate {input} -n 8 --network cluster,{keys} --replay out --format json"))
            .ok();
        let ours = ran.json()["policies"]["packet"]["finish_seconds"].as_f64().unwrap();
        let command = ran.stderr.lines().find(|line| line.contains("smpirun")).unwrap();
        let said = project.run(&format!("env -C out {command}")).ok().stderr;
        let theirs: f64 = said.split_once("Simulation time ").and_then(|it| it.1.trim().parse().ok()).expect(&said);
        assert!((0.85..1.15).contains(&(ours / theirs)), "{input}: {ours} and {theirs}");
    }
}

#[test]
fn a_list_of_rank_counts_gives_a_row_each() {
    let project = Project::with(&[("main.c", &ring("turn < 3", "size")), ("timed.c", &ring("MPI_Wtime() < 9", "8"))]);
    let table = project.mpiweave("matrix main.c --ranks 16,4..5 --ranks-per-node 4 --format csv").ok().stdout;
    assert_eq!(
        table,
        "ranks,degree,bytes,messages,between_nodes\n4,1,12,3,0.000000\n5,1,15,3,0.400000\n16,1,48,3,0.250000\n"
    );
    project.mpiweave("matrix timed.c --ranks 2,3 --format csv").ok().prints("\n3,1,?,?,?\n").says("clock");
    project.mpiweave("matrix timed.c --ranks 2,3 --per-iteration --format csv").ok().prints("\n3,1,8,1,1.000000\n");
    project.mpiweave("plan main.c --ranks 2,3").exits(2).says("one count");
    project.mpiweave("matrix main.c --ranks 2-3").exits(2).says("2,3,8..16");
}

#[test]
fn compare_names_the_pairs_and_lines_that_changed() {
    let [old, new] = ["8", "rank == 2 ? 9 : 8"].map(|count| ring("turn < 3", count));
    let project = Project::with(&[("old.c", &old), ("moved.c", &format!("\n\n{old}")), ("new/main.c", &new)]);
    project.run("env -C new mpiweave capture -- mpicc.openmpi -c main.c").ok();
    project.mpiweave("compare old.c moved.c -n 4").ok().prints("Nothing changed.");
    let ran = project.mpiweave("compare old.c new -n 4").exits(1).prints("1 pair and 1 source line changed");
    ran.prints("- old.c:10: MPI_Sendrecv in main: 12 messages, 96 bytes")
        .prints("2 to 3: 3 messages, 24 bytes -> 3 messages, 27 bytes");
    project.mpiweave("matrix old.c -n 4 --format csv -o old.csv").ok();
    project.mpiweave("compare old.csv moved.c").ok();
    project.mpiweave("compare old.csv new --format csv").exits(1).prints("\n2,3,3,24,3,27\n");
    project.mpiweave("compare old.csv").exits(2).says("two versions");
}

#[test]
fn compare_sees_into_a_loop_of_unknown_length_and_says_what_it_cannot_tell() {
    let [old, new] = ["8", "9"].map(|count| ring("MPI_Wtime() < 9", count));
    let project = Project::with(&[("old.c", &old), ("new.c", &new)]);
    project.mpiweave("compare old.c old.c -n 4").ok().prints("Nothing changed that is known").prints("In 4 pairs");
    project.mpiweave("compare old.c new.c -n 4").exits(1).prints("in one turn 4 messages, 36 bytes");
}
