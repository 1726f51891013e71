//! `mpiweave report` in a real browser, and the exports of `matrix` in the tools that read them.

use std::path::Path;

use crate::support::{Mpi, Project, Ran, launcher, repository};

/// The reports that `tests/browser` reads: a name, a fixture and the arguments.
const PAGES: [(&str, &str, &str); 7] = [
    ("syn", "syn", "main.c --ranks 64"),
    ("large", "syn", "main.c --ranks 64000 --collectives none --without diff,simulation -- --steps 2"),
    ("placed", "syn", "main.c --ranks 512 --collectives none --network cluster,ranks-per-node=64 -- --steps 2"),
    ("unknown", "report", "main.c migrate.c --ranks 4"),
    ("heat", "tutorial", "heat.c --ranks 289 --network cluster,ranks-per-node=17 -- 32 10"),
    ("jacobi", "decompose/jacobi-grid", "main.c"),
    ("shift", "decompose/shift-three-ways", "main.c --network ocs,setup=0"),
];

fn write_page(pages: &Project, name: &str, project: &Project, arguments: &str) {
    pages.write(&format!("{name}.html"), project.mpiweave(&format!("report -o - {arguments}")).ok().bytes);
}

fn with_a_section() -> Project {
    let project = Project::fixture("decompose/rows-then-columns");
    let named = "#pragma mpiweave section column pass\n#pragma xmp loop (j)";
    project.write("main.c", project.read("main.c").replace("#pragma xmp loop (j)", named));
    project
}

fn with_markup(name: &str) -> Project {
    let markup = "</script><script>window.broken = 1</script><!-- /*DATA*/ $& \u{2028}";
    let source = format!(
        "#include <mpi.h>\nint main(void) {{ int rank; static char data[99]; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);\n\
         int luck = (int)MPI_Wtime() % 3; MPI_Request request;\n\
         MPI_Isend(data, rank ? 8 : luck, MPI_CHAR, rank == 2 ? luck : 1 - rank, 0, MPI_COMM_WORLD, &request); // {markup}\n\
         MPI_Finalize(); }}\n"
    );
    Project::with(&[(name, &source)])
}

fn with_a_trace() -> Project {
    let project = Project::fixture("syn");
    project.build(Mpi::OpenMpi, "-g main.c");
    let job = launcher(Mpi::OpenMpi, 4);
    project.mpiweave(&format!("trace -o run.trace --mpicc mpicc.openmpi -- {job} ./program --steps 2")).ok();
    project
}

/// Makes the reports, and has `tests/browser` read them in Chromium and Firefox.
#[test]
fn reports_work_in_a_browser() {
    let pages = Project::new();
    for (name, fixture, arguments) in PAGES {
        write_page(&pages, name, &Project::fixture(fixture), arguments);
    }
    assert!(pages.bytes("large.html").len() < 1_000_000);
    write_page(&pages, "transform", &with_a_section(), "main.c --title transform");
    let name = "<img src=x onerror=alert(1)>&amp;.c";
    write_page(&pages, "markup", &with_markup(name), &format!("'{name}' --ranks 3"));
    let traced = with_a_trace();
    write_page(&pages, "traced", &traced, "run.trace");
    write_page(&pages, "agreeing", &traced, "main.c --trace run.trace --without diff -- --steps 2");
    write_page(&pages, "compared", &traced, "main.c --trace run.trace --without diff -- --steps 2 --bytes 65000");
    write_page(&pages, "matrix", &Project::with(&[("m.csv", "source,destination,messages,bytes\n0,1,2,?\n")]), "m.csv");

    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).join("browser-tools/node_modules");
    assert!(tools.exists(), "{} is missing; scripts/test installs it", tools.display());
    let mut node = pages.command("node");
    let read = Ran::of(node.arg(repository("tests/browser/report.cjs")).env("NODE_PATH", tools), b"");
    println!("{}", read.ok().stdout);
}

#[test]
fn source_can_be_kept_out_and_an_input_is_never_overwritten() {
    let project = Project::fixture("syn");
    assert!(!project.mpiweave("report main.c --ranks 8 --without source -o -").ok().stdout.contains("checksum"));
    project.mpiweave("report main.c --ranks 8 --without diff -o -").ok().prints("checksum");
    project.mpiweave("report main.c --ranks 8 -o ./main.c").exits(2).says("would overwrite");
}

#[test]
fn exports_are_accepted_by_metis_and_scotch() {
    let project =
        Project::with(&[("m.csv", "source,destination,messages,bytes\n0,1,1,5000000000\n1,0,1,7\n2,2,1,9\n3,0,1,0\n")]);
    for format in ["metis", "scotch", "mtx"] {
        project.write(format, project.mpiweave(&format!("matrix m.csv --format {format}")).ok().stdout);
    }
    project.run("graphchk metis").prints("The format of the graph is correct");
    project.run("gcv -im mtx converted").ok();
    for graph in ["scotch", "converted"] {
        assert_eq!(project.run(&format!("gtst {graph}")).prints("Vertex\tnbr=4").prints("Edge\tnbr=2").stderr, "");
    }
    project.run("gtst scotch").prints("min=1\tmax=500000001");
}
