//! `mpiweave decompose`, and the other commands on a decomposition.

use crate::support::Project;

fn case(name: &str) -> Project {
    Project::fixture(&format!("decompose/{name}"))
}

#[test]
fn affine_programs_give_their_counted_accesses_without_running() {
    for name in ["cyclic-elimination", "jacobi-grid", "offset-and-transposed", "rows-then-columns", "shift-three-ways"]
    {
        let project = case(name);
        assert_eq!(project.mpiweave("decompose main.c --format csv").ok().stdout, project.read("1.csv"), "{name}");
    }
}

#[test]
fn a_run_counts_through_pointers_and_leaves_no_file() {
    let project = case("rows-through-pointers");
    assert_eq!(project.mpiweave("decompose main.c --run --format csv").ok().stdout, project.read("1.csv"));
    assert_eq!(std::fs::read_dir(project.path(".")).unwrap().count(), 2);
    project.mpiweave("decompose main.c --format csv").ok().prints("0,1,?,0").says("main.c:23").says("--run");
}

#[test]
fn options_try_another_layout_and_a_suggestion_can_be_passed_back() {
    let project = case("jacobi-grid");
    let balance = |options: &str| {
        project.mpiweave(&format!("decompose main.c --format json {options}")).ok().json()["balance"].clone()
    };
    // In each of 5 steps, the 12 inner points on both sides of the one border read across it; `printf` reads one more.
    assert_eq!(balance("--nodes 2 --distribute 't[block][*]'")["remote"], 5 * 12 * 2 + 1);
    let ranked = project.mpiweave("decompose main.c --distribute cyclic,cyclic --suggest --format json").ok().json();
    let best = &ranked["layouts"][0];
    assert_eq!(balance(best["options"].as_str().unwrap())["cost"], best["cost"]);
    assert!(best["options"].as_str().unwrap().contains("block") && best["is_current"] == false, "{best}");
    project.mpiweave("decompose main.c --distribute 'q[block]'").exits(2).says("the templates are t[11][14]");
}

#[test]
fn a_stale_copy_is_reported_until_a_directive_invalidates_it() {
    let project = case("jacobi-grid");
    let stale = || {
        project.mpiweave("decompose main.c --cache 32k,line=8,ways=4 --format json").ok().json()["caches"]["stale"]
            .clone()
    };
    // The border reads of a step hit copies from the step before, in all steps but the first.
    let remote_reads = 2 * 12 + 4 * 9;
    let expected = serde_json::json!([
        { "array": "u", "at": { "file": "main.c", "line": 26 }, "outdated_by": { "file": "main.c", "line": 34 }, "reads": 4 * remote_reads }
    ]);
    assert_eq!(stale(), expected);
    project.write(
        "main.c",
        project.read("main.c").replace("        change = 0;", "#pragma mpiweave invalidate (u)\n change = 0;"),
    );
    assert_eq!(stale(), serde_json::json!([]));
}

#[test]
fn a_decomposition_is_planned_and_simulated_on_a_torus() {
    let project = case("jacobi-grid");
    let network = "--network tdm-torus,shape=3x2,slots=4";
    let plan = project.mpiweave(&format!("plan main.c {network} --format json")).ok().json();
    let circuits = plan["phases"].as_array().unwrap().iter().flat_map(|phase| phase["circuits"].as_array().unwrap());
    let pairs: std::collections::BTreeSet<_> =
        circuits.map(|one| (one["source"].as_u64(), one["destination"].as_u64())).collect();
    // 7 borders in both directions, and the element that processor 0 prints.
    assert_eq!(pairs.len(), 15);
    let simulation = project.mpiweave(&format!("simulate main.c {network} --format json")).ok().json();
    assert_eq!(simulation["policies"]["planned"]["messages"], 5 * 14 + 1);
}

#[test]
fn a_program_of_several_files_runs_with_its_arguments() {
    let header = "#pragma xmp nodes p(*)\n#pragma xmp template t(0:SIZE-1)\n#pragma xmp distribute t(block) onto p\n\
        extern double a[SIZE];\n#pragma xmp align a[i] with t(i)\nvoid shift(int by);\n";
    let shift = "#include \"a.h\"\ndouble a[SIZE];\nvoid shift(int by) { for (int i = 0; i + by < SIZE; i++) a[i] = a[i + by]; }\n";
    let main =
        "#include <stdlib.h>\n#include \"a.h\"\nint main(int c, char **v) { if (c < 2) abort(); shift(atoi(v[1])); }\n";
    let project = Project::with(&[("a.h", header), ("shift.c", shift), ("main.c", main)]);
    let command = "decompose main.c shift.c -DSIZE=10 --nodes 2 --run --format csv";
    assert_eq!(
        project.mpiweave(&format!("{command} -- 3")).ok().stdout,
        "processor,memory,reads,writes\n0,0,2,5\n0,1,3,0\n1,1,2,2\n"
    );
    project.mpiweave(command).exits(2).says("ended without giving its counts");
}
