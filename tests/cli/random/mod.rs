//! Both promises, on random programs: a prediction must agree with the real run, and a rewritten program must give the
//! original's results under the strictest MPI.
//!
//! `MPIWEAVE_SEEDS=FIRST..END` runs other seeds than the usual few dozen, and `--nocapture` shows the counts.

mod generate;

use std::collections::BTreeSet;
use std::ops::Range;

use crate::matrix::grade;
use crate::support::{Mpi, Project, Ran, launcher, repository};
use generate::{SCENES_IN_A_PROGRAM, Statement, Theme};

/// Warnings need an optimising compiler, which is slow, so only one program in so many is checked for them.
const WARNED_ONE_IN: u64 = 5;
/// The status of a job that the launcher has ended: it hangs, or the machine is too busy for ranks that yield.
const TIMED_OUT: i32 = 124;

#[derive(Debug, Default)]
struct Counts {
    /// By grade: sound, topology, exact.
    predicted: [usize; 3],
    rewritten: usize,
    posted_reductions: usize,
}

/// How the scenes of one program are built and run.
struct Setting {
    theme: Theme,
    ranks: u32,
    header: &'static str,
    /// The flags of the builds and the predictions, and those that the rewrite is told of.
    flags: [&'static str; 2],
    checks_warnings: bool,
}

impl Setting {
    fn of(seed: u64) -> Setting {
        let ((theme, round), number) = (Theme::of(seed), seed / SCENES_IN_A_PROGRAM);
        let (header, flags) = match theme {
            Theme::Races => ("", ["", ""]),
            Theme::Files => ("#include \"files.h\"\n", ["", ""]),
            Theme::Threads => ("#include \"threads.h\"\n", ["-fopenmp", "-fopenmp"]),
            Theme::Macros => {
                let ways = [["-DKNOB=2", "-DNDEBUG"], ["-DKNOB=1", "-DKNOB=2"], ["-DKNOB=2", "-DKNOB=1"]];
                ("#include \"knob.h\"\n", ways[round as usize % ways.len()])
            }
        };
        let ranks = 2 + (number + round + 1) as u32 % 4;
        Setting { theme, ranks, header, flags, checks_warnings: number.is_multiple_of(WARNED_ONE_IN) }
    }

    /// With an argument it runs that scene, and without one all.
    fn program(&self, scenes: &[Vec<Statement>]) -> String {
        let mut source = format!("#include \"stage.h\"\n{}", self.header);
        for (number, scene) in scenes.iter().enumerate() {
            let body = generate::text(scene);
            source += &format!("static void scene{number}(void) {{\nOPENING;\n{body}CLOSING({number});\n}}\n");
        }
        source += "int main(int argc, char **argv) {\n";
        source += match self.theme {
            Theme::Threads => "int level;\nMPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);\n",
            _ => "MPI_Init(&argc, &argv);\n",
        };
        source += "MPI_Comm_rank(MPI_COMM_WORLD, &rank);\nMPI_Comm_size(MPI_COMM_WORLD, &size);\n";
        (0..scenes.len()).for_each(|it| source += &format!("if (argc == 1 || atoi(argv[1]) == {it}) scene{it}();\n"));
        source + "MPI_Finalize();\n}\n"
    }

    /// Runs `./program`, and leaves no shared file behind.
    fn run(&self, project: &Project, variables: &str) -> Ran {
        let threads = "OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive";
        std::fs::create_dir_all(project.path("shared")).unwrap();
        let ran = project.run(&format!("{} {threads} {variables} ./program", launcher(Mpi::OpenMpi, self.ranks)));
        std::fs::remove_dir_all(project.path("shared")).unwrap();
        std::fs::create_dir(project.path("shared")).unwrap();
        ran
    }

    /// Each with its scene, and without its place. The scenes are not indented.
    fn warnings(&self, project: &Project) -> BTreeSet<(usize, String)> {
        let flags = format!("-O2 -Wall -Wextra -Wno-misleading-indentation {}", self.flags[0]);
        let said = project.run(&format!("{} {flags} -S main.c -o /dev/null", Mpi::OpenMpi.mpicc())).ok().stderr;
        let source = project.read("main.c");
        let warning = |line: &str| {
            let (place, text) = line.strip_prefix("main.c:")?.split_once(": warning: ")?;
            let earlier = source.lines().take(place.split(':').next()?.parse().ok()?);
            Some((earlier.filter(|it| it.starts_with("static void scene")).count().checked_sub(1)?, text.to_owned()))
        };
        said.lines().filter_map(warning).collect()
    }

    /// Gives the first scene that breaks a promise, and how.
    fn check(&self, scenes: &[Vec<Statement>], counts: &mut Counts) -> Result<(), (usize, String)> {
        let (project, original, ranks) = (Project::fixture("random"), self.program(scenes), self.ranks);
        let [flags, told] = self.flags;
        project.write("main.c", &original);
        project.build(Mpi::OpenMpi, &format!("-O0 -w {flags} main.c tally.c"));
        let results = self.run(&project, "").ok().stdout;
        for scene in 0..scenes.len() {
            let observed: String = (0..ranks).map(|rank| project.read(&format!("{scene}.{rank}"))).collect();
            let ran = project
                .mpiweave(&format!("matrix main.c {flags} --ranks {ranks} --format csv --effort quick -- {scene}"));
            let is_clean = ran.status == Some(0) && !ran.stderr.contains("warning");
            let reached = if is_clean { grade(&ran.stdout, &format!("header\n{observed}")) } else { Err(ran.stderr) };
            counts.predicted[reached.map_err(|fault| (scene, fault))?] += 1;
        }
        let warnings = || if self.checks_warnings { self.warnings(&project) } else { BTreeSet::new() };
        let warned = warnings();
        let said = project.mpiweave(&format!("rewrite main.c {told} --in-place")).ok().stderr;
        assert!(!said.contains("fault in mpiweave"), "{said}");
        if let Some((scene, warning)) = warnings().difference(&warned).next() {
            return Err((*scene, format!("the rewrite adds a warning: {warning}")));
        }
        let bodies = |source: &str| source.split("static void scene").skip(1).map(String::from).collect::<Vec<_>>();
        let made = ["MPI_Wait", "MPI_Bcast", "MPI_Scatter", "MPI_Gather", "MPI_Reduce"];
        let calls = |body: &String| made.map(|call| body.matches(call).count());
        let pairs = bodies(&original).into_iter().zip(bodies(&project.read("main.c")));
        counts.rewritten += pairs.filter(|(before, after)| calls(before) != calls(after)).count();
        counts.posted_reductions += project.read("main.c").matches("MPI_Iallreduce").count();
        project.write("strict.c", std::fs::read(repository("fixtures/strict.c")).unwrap());
        project.build(Mpi::OpenMpi, &format!("-O0 -w {flags} main.c strict.c"));
        project.write("driver.c", std::fs::read(repository("runtime/log_driver.c")).unwrap());
        project.run("cc -shared -fPIC driver.c -o driver.so").ok();
        let ran = self.run(&project, "STRICT_SYNCHRONOUS=1 MPIWEAVE_DRIVER=./driver.so");
        let agreeing = results.lines().zip(ran.stdout.lines()).take_while(|(before, after)| before == after).count();
        if ran.stdout == results {
            Ok(())
        } else {
            let complaints: Vec<&str> = ran.stderr.lines().filter(|it| !it.starts_with("mpiweave: ")).take(8).collect();
            let what = if ran.status == Some(TIMED_OUT) { "does not end in time" } else { "gives another result" };
            Err((agreeing / ranks as usize, format!("the rewritten program {what}\n{complaints:#?}")))
        }
    }

    fn shrunk(&self, mut scene: Vec<Statement>) -> Vec<Statement> {
        let failing =
            |scenes: &[Vec<Statement>]| scenes.get(self.check(scenes, &mut Counts::default()).err()?.0).cloned();
        while let Some(smaller) = generate::smaller(&scene).chunks(SCENES_IN_A_PROGRAM as usize).find_map(failing) {
            scene = smaller;
        }
        scene
    }
}

fn seeds() -> Range<u64> {
    let given = std::env::var("MPIWEAVE_SEEDS").unwrap_or("0..48".into());
    let (first, end) = given.split_once("..").expect("MPIWEAVE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn keeps_both_promises(theme: Theme) {
    let (seeds, mut counts) = (seeds().filter(|&it| Theme::of(it).0 == theme).collect::<Vec<_>>(), Counts::default());
    let mut failures = Vec::new();
    for batch in seeds.chunk_by(|one, next| one / SCENES_IN_A_PROGRAM == next / SCENES_IN_A_PROGRAM) {
        let (setting, scenes) =
            (Setting::of(batch[0]), batch.iter().map(|&it| generate::scene(it)).collect::<Vec<_>>());
        if let Err((index, fault)) = setting.check(&scenes, &mut counts) {
            let (ranks, [flags, told]) = (setting.ranks, setting.flags);
            eprintln!("seed {} on {ranks} ranks, built with `{flags}`, rewritten with `{told}`: {fault}", batch[index]);
            if std::env::var_os("MPIWEAVE_SHRINK").is_some() {
                panic!("the smallest scene that fails:\n{}", generate::text(&setting.shrunk(scenes[index].clone())));
            }
            failures.push(batch[index]);
        }
    }
    println!("{theme:?}: {counts:?}");
    assert!(failures.is_empty(), "the seeds {failures:?} fail; MPIWEAVE_SHRINK=1 shows the first, cut down");
    let bites = 4 * counts.predicted[2] >= seeds.len() && counts.rewritten > 0;
    assert!(bites || (seeds.len() as u64) < SCENES_IN_A_PROGRAM, "the test hardly bites: {counts:?}");
}

#[test]
fn programs_with_wildcards_and_tests_keep_both_promises() {
    keeps_both_promises(Theme::Races);
}

#[test]
fn programs_with_shared_files_keep_both_promises() {
    keeps_both_promises(Theme::Files);
}

#[test]
fn programs_with_threads_keep_both_promises() {
    keeps_both_promises(Theme::Threads);
}

#[test]
fn programs_with_configurable_macros_keep_both_promises() {
    keeps_both_promises(Theme::Macros);
}
