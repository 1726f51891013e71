//! `mpiweave report` in a real browser, and the exports of `matrix` in the tools that read them.

use std::path::Path;

use serde_json::json;

use crate::browser::Browser;
use crate::support::{Mpi, Project, launcher};

const MAP: &str = "#maps canvas";

/// Where the middle of a pair's cell is on the screen.
fn point_of(browser: &mut Browser, source: u64, destination: u64) -> [f64; 2] {
    browser.middle(MAP, "");
    let along = |margin, rank, corner| {
        format!("MARGIN.{margin} + ({rank} + 0.5 - state.view.{corner}) * mapPixels() / state.view.span")
    };
    let (x, y) = (along("left", destination, "left"), along("top", source, "top"));
    serde_json::from_value(
        browser.value(&format!("((box) => [box.x + {x}, box.y + {y}])(maps[0].canvas.getBoundingClientRect())")),
    )
    .unwrap()
}

fn click_cell(browser: &mut Browser, source: u64, destination: u64) {
    let point = point_of(browser, source, destination);
    browser.click_at(point);
}

/// The colours of a few neighbouring pixels of a cell, as drawn.
fn colours(browser: &mut Browser, source: u64, destination: u64) -> Vec<[u8; 4]> {
    let [x, y] = point_of(browser, source, destination);
    let corner = format!(
        "2 * ({x} - maps[0].canvas.getBoundingClientRect().x), 2 * ({y} - maps[0].canvas.getBoundingClientRect().y)"
    );
    let bytes: Vec<u8> = serde_json::from_value(
        browser.value(&format!("[...maps[0].canvas.getContext('2d').getImageData({corner}, 12, 1).data]")),
    )
    .unwrap();
    let mut colours: Vec<[u8; 4]> = bytes.chunks(4).map(|pixel| pixel.try_into().unwrap()).collect();
    colours.dedup();
    colours
}

/// Which cells of a small matrix are painted, row by row.
fn pattern(browser: &mut Browser, size: u64) -> Vec<String> {
    let mut mark = |source, destination| {
        if colours(browser, source, destination) == [[0xf4, 0xf5, 0xf8, 255]] { '.' } else { '#' }
    };
    (0..size).map(|source| (0..size).map(|destination| mark(source, destination)).collect()).collect()
}

fn open(browser: &mut Browser, project: &Project, arguments: &str) {
    project.mpiweave(&format!("report -o report.html {arguments}")).ok();
    browser.open(&project.path("report.html"));
}

/// What must work in the report of any MPI program: zoom, pan, overview, a cell's lines, the source, and a filter.
fn walk_through(browser: &mut Browser, name: &str) {
    browser.screenshot(name);
    let view = |browser: &mut Browser| {
        serde_json::from_value::<[f64; 3]>(browser.value("[state.view.top, state.view.left, state.view.span]")).unwrap()
    };
    let size = view(browser)[2];
    let [source, destination] = serde_json::from_value(
        browser.value("((it) => [it.source[it.flows >> 1], it.destination[it.flows >> 1]])(state.opened)"),
    )
    .unwrap();
    while view(browser)[2] > (size / 2.0).clamp(4.0, 32.0) {
        let point = point_of(browser, source, destination);
        browser.scroll(point, -400.0);
    }
    click_cell(browser, source, destination);
    assert_eq!(browser.text("#cell-title"), format!("Rank {source} → {destination}"));
    browser.click("#cell-lines button", "");
    assert!(browser.text("#source .current").contains("MPI_"));
    browser.screenshot(&format!("{name}-zoomed"));

    let [x, y] = browser.middle("#overview", "");
    browser.click_at([x, y]);
    let [top, left, span] = view(browser);
    assert!((top + span / 2.0 - size / 2.0).abs() <= size / 100.0, "the overview centres the view");
    let [x, y] = browser.middle(MAP, "");
    browser.drag([x, y], [x - 60.0, y]);
    assert!(view(browser)[1] > left && view(browser)[0] == top, "dragging pans");
    browser.click("#zoom-all", "");
    assert_eq!(view(browser), [0.0, 0.0, size]);

    browser.click("#filter-line button", "");
    let line = browser.text("#filter-line [aria-pressed=true] :first-child");
    assert_eq!(browser.value("[...new Set(maps[0].shown.map((layer) => placeName(placeOf(layer))))]"), json!([line]));
    browser.click("#clear", "");
    assert_eq!(browser.requests.len(), 1, "the page asks for nothing but itself");
}

fn rows_are_local_and_columns_all_to_all(browser: &mut Browser) {
    let project = Project::fixture("decompose/rows-then-columns");
    let named = "#pragma mpiweave section column pass\n#pragma xmp loop (j)";
    project.write("main.c", project.read("main.c").replace("#pragma xmp loop (j)", named));
    open(browser, &project, "main.c --title transform");
    browser.screenshot("transform");
    browser.click("#filter-function button", "transform_row");
    assert_eq!(
        (pattern(browser, 4).join(" "), browser.text("#total-remote dd")),
        ("#... .#.. ..#. ...#".into(), "0%".into())
    );
    browser.click("#clear", "");
    browser.click("#filter-section button", "column pass");
    assert_eq!(
        (pattern(browser, 4).join(" "), browser.text("#total-remote dd")),
        ("#### #### #### ####".into(), "75%".into())
    );
    browser.click("#filter-kind button", "write");
    click_cell(browser, 1, 2);
    assert_eq!(browser.text("#cell-note").split('.').next(), Some("64 accesses, 256 bytes"));
    browser.click("#cell-lines button", "main.c:34");
    assert!(browser.text("#source .current").contains("image[k][j] = line[k]"));
}

fn phases_and_connections_are_reached_by_keyboard(browser: &mut Browser) {
    open(browser, &Project::fixture("syn"), "main.c --ranks 64 --collectives none");
    assert_eq!(browser.text("#total-phases dd"), "3");
    assert_eq!(browser.texts("#phases tr:nth-child(2) td")[2..], ["4", "256", "256", "4"]);
    assert_eq!(browser.text("#delays td:first-child"), "planned|threshold|packet|ideal");
    assert!(browser.text("#diff .added").contains("reconfigNetwork"));
    // Two measures, two scales, three zoom buttons and Save come before the map.
    browser.press("Tab Tab Enter Tab Tab Tab Tab Tab Tab Tab ArrowDown ArrowRight ArrowRight Enter");
    assert_eq!(browser.text("#readout"), "Rank 1 → 2: 80 messages, 5,242,880 bytes");
    assert_eq!(browser.text("#cell-lines .amount"), "40|40");
    browser.press("+ + Tab Enter");
    assert_eq!(browser.value("state.view.span"), 16);
    assert!(
        browser.text("#source .current").contains("MPI_Isend")
            && browser.text("#connections").contains("{every rank, ")
    );
    browser.click("#phases button", "Phase 2");
    assert!(browser.text("#cell-note").starts_with("nothing. Phase 1: slot "));
    let mut peers = browser.texts("#circuits tr:nth-child(2) td");
    peers.sort();
    assert_eq!(peers, ["", "1", "13", "17", "49", "5"], "rank 1, and its neighbours along the other two axes");
}

fn unknowns_are_striped_and_text_stays_text(browser: &mut Browser) {
    let name = "<img src=x onerror=alert(1)>&amp;.c";
    let markup = "</script><script>window.broken = 1</script><!-- /*DATA*/ $& \u{2028}";
    let source = format!(
        "#include <mpi.h>\nint main(void) {{ int rank; static char data[99]; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);\n\
         int luck = (int)MPI_Wtime() % 3; MPI_Request request;\n\
         MPI_Isend(data, rank ? 8 : luck, MPI_CHAR, rank == 2 ? luck : 1 - rank, 0, MPI_COMM_WORLD, &request); // {markup}\n\
         MPI_Finalize(); }}\n"
    );
    open(browser, &Project::with(&[(name, &source)]), &format!("'{name}' --ranks 3"));
    browser.screenshot("unknown");
    assert_eq!(pattern(browser, 3), [".#.", "#..", "###"]);
    assert!(colours(browser, 0, 1).len() > 1 && colours(browser, 2, 0).len() > 1 && colours(browser, 1, 0).len() == 1);
    assert_eq!((browser.text("#title"), browser.text("#total-bytes dd")), (name.into(), "unknown".into()));
    assert!(
        browser.text("#source .current").ends_with(markup)
            && browser.text("#connections .unknown").contains("MPI_Wtime")
    );
    assert_eq!(
        browser.value("[document.images.length, document.scripts.length, window.broken ?? 0]"),
        json!([0, 2, 0])
    );
}

fn a_run_stands_beside_its_prediction(browser: &mut Browser) {
    let project = Project::fixture("syn");
    project.build(Mpi::OpenMpi, "-g main.c");
    project
        .mpiweave(&format!(
            "trace -o run.trace --mpicc mpicc.openmpi -- {} ./program --steps 2",
            launcher(Mpi::OpenMpi, 4)
        ))
        .ok();
    open(browser, &project, "main.c --trace run.trace --without diff -- --steps 3");
    click_cell(browser, 0, 1);
    assert_eq!(
        browser.text("#readout"),
        "Rank 0 → 1: predicted 12 messages, 786,432 bytes; measured 8 messages, 524,288 bytes"
    );
    assert_eq!(browser.text("#comparison h2"), "The run contradicts the prediction");
    browser.screenshot("compared");
}

/// One browser serves all the pages, since it is slow to start. `$REPORTS` may list further ones, as `$PATH` does.
#[test]
fn reports_work_in_a_browser() {
    let mut browser = Browser::start();
    for page in std::env::var_os("REPORTS").iter().flat_map(std::env::split_paths) {
        browser.open(&page.canonicalize().unwrap());
        walk_through(&mut browser, &page.file_stem().map(Path::new).unwrap().display().to_string());
    }
    rows_are_local_and_columns_all_to_all(&mut browser);
    phases_and_connections_are_reached_by_keyboard(&mut browser);
    unknowns_are_striped_and_text_stays_text(&mut browser);
    a_run_stands_beside_its_prediction(&mut browser);

    let project = Project::fixture("syn");
    open(&mut browser, &project, "main.c --ranks 65536 --without diff");
    assert!(project.bytes("report.html").len() < 10_000_000);
    walk_through(&mut browser, "syn-65536");
    assert_eq!(browser.errors, Vec::<serde_json::Value>::new());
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
