//! Both promises, on random programs: a prediction must agree with the real run, and a rewritten program must give the
//! original's results under the strictest MPI.
//!
//! `MPIWEAVE_SEEDS=FIRST..END` runs other seeds than the usual few dozen, and `--nocapture` shows the counts.

mod generate;

use std::ops::Range;

use crate::matrix::grade;
use crate::support::{Mpi, Project, launcher, repository};
use generate::Statement;

/// Scenes share a program, since compiling and launching take longer than all else.
const SCENES_IN_A_PROGRAM: usize = 12;

#[derive(Debug, Default)]
struct Counts {
    /// By grade: sound, topology, exact.
    predicted: [usize; 3],
    rewritten: usize,
}

/// With an argument it runs that scene, and without one all.
fn program(scenes: &[Vec<Statement>]) -> String {
    let mut source = String::from("#include \"stage.h\"\n");
    for (number, scene) in scenes.iter().enumerate() {
        source +=
            &format!("static void scene{number}(void) {{\nOPENING;\n{}CLOSING({number});\n}}\n", generate::text(scene));
    }
    source += "int main(int argc, char **argv) {\nMPI_Init(&argc, &argv);\n";
    source += "MPI_Comm_rank(MPI_COMM_WORLD, &rank);\nMPI_Comm_size(MPI_COMM_WORLD, &size);\n";
    (0..scenes.len()).for_each(|it| source += &format!("if (argc == 1 || atoi(argv[1]) == {it}) scene{it}();\n"));
    source + "MPI_Finalize();\n}\n"
}

/// Gives the first scene that breaks a promise, and how.
fn check(scenes: &[Vec<Statement>], ranks: u32, counts: &mut Counts) -> Result<(), (usize, String)> {
    let (project, original) = (Project::fixture("random"), program(scenes));
    project.write("main.c", &original);
    project.build(Mpi::OpenMpi, "-O0 -w main.c tally.c");
    let results = project.launch(Mpi::OpenMpi, ranks, "./program").stdout;
    for scene in 0..scenes.len() {
        let observed: String = (0..ranks).map(|rank| project.read(&format!("{scene}.{rank}"))).collect();
        let ran = project.mpiweave(&format!("matrix main.c --ranks {ranks} --format csv --effort quick -- {scene}"));
        let is_clean = ran.status == Some(0) && !ran.stderr.contains("warning");
        let reached = if is_clean { grade(&ran.stdout, &format!("header\n{observed}")) } else { Err(ran.stderr) };
        counts.predicted[reached.map_err(|fault| (scene, fault))?] += 1;
    }
    project.mpiweave("rewrite main.c --in-place").ok();
    let bodies = |source: &str| source.split("static void scene").skip(1).map(String::from).collect::<Vec<_>>();
    let made = ["MPI_Wait", "MPI_Bcast", "MPI_Scatter", "MPI_Gather", "MPI_Reduce"];
    let calls = |body: &String| made.map(|call| body.matches(call).count());
    counts.rewritten +=
        bodies(&original).iter().zip(&bodies(&project.read("main.c"))).filter(|it| calls(it.0) != calls(it.1)).count();
    project.write("strict.c", std::fs::read(repository("fixtures/strict.c")).unwrap());
    project.build(Mpi::OpenMpi, "-O0 -w main.c strict.c");
    project.write("driver.c", std::fs::read(repository("runtime/log_driver.c")).unwrap());
    project.run("cc -shared -fPIC driver.c -o driver.so").ok();
    let job = "STRICT_SYNCHRONOUS=1 MPIWEAVE_DRIVER=./driver.so ./program";
    let ran = project.run(&format!("{} {job}", launcher(Mpi::OpenMpi, ranks)));
    let agreeing = results.lines().zip(ran.stdout.lines()).take_while(|(before, after)| before == after).count();
    if ran.stdout == results {
        Ok(())
    } else {
        let last_words: Vec<&str> = ran.stderr.lines().rev().take(20).collect();
        Err((agreeing / ranks as usize, format!("the rewrite changes a result\n{last_words:#?}")))
    }
}

fn shrunk(mut scene: Vec<Statement>, ranks: u32) -> Vec<Statement> {
    loop {
        let smaller = generate::smaller(&scene);
        match check(&smaller, ranks, &mut Counts::default()) {
            Err((index, _)) if index < smaller.len() => scene = smaller[index].clone(),
            _ => return scene,
        }
    }
}

fn seeds() -> Range<u64> {
    let given = std::env::var("MPIWEAVE_SEEDS").unwrap_or("0..24".into());
    let (first, end) = given.split_once("..").expect("MPIWEAVE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_programs_keep_both_promises() {
    let (seeds, mut counts) = (seeds().collect::<Vec<_>>(), Counts::default());
    for batch in seeds.chunks(SCENES_IN_A_PROGRAM) {
        let scenes: Vec<_> = batch.iter().map(|&seed| generate::scene(seed)).collect();
        let ranks = 2 + (batch[0] / SCENES_IN_A_PROGRAM as u64 + 1) as u32 % 4;
        if let Err((index, fault)) = check(&scenes, ranks, &mut counts) {
            eprintln!("seed {} on {ranks} ranks: {fault}\n{counts:?} so far; shrinking", batch[index]);
            panic!("the smallest scene that fails:\n{}", generate::text(&shrunk(scenes[index].clone(), ranks)));
        }
    }
    println!("{counts:?}");
    assert!(2 * counts.predicted[2] > seeds.len() && counts.rewritten > 0, "the test hardly bites: {counts:?}");
}
