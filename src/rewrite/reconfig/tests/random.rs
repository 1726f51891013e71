//! Random programs are rewritten and run. No block may fault, change a message or draw a new kind of warning, and each
//! message must have a circuit.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::network::Network;
use crate::rewrite::Pass;
use crate::rewrite::reconfig::{HEADER, HEADER_NAME};
use crate::rewrite::tests::rewritten_with;
use crate::symbolic::tests::generate::{self, Data};

/// `None` if it fails.
fn shell(folder: &Path, line: &str) -> Option<String> {
    let done = Command::new("sh").args(["-c", line]).current_dir(folder).output().unwrap();
    done.status.success().then(|| String::from_utf8(done.stdout).unwrap())
}

/// The options that the compiler names in its warnings about a text, which is left in `main.c`.
fn warnings(folder: &Path, text: &str) -> BTreeSet<String> {
    std::fs::write(folder.join("main.c"), text).unwrap();
    let said = shell(folder, "mpicc.mpich -O2 -Wall -Wextra -Wconversion -Wshadow -c main.c 2>&1").unwrap();
    said.lines().filter_map(|line| Some(line.rsplit_once("[-W")?.1.to_owned())).collect()
}

#[test]
fn blocks_in_random_programs_are_harmless_and_name_every_peer() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, alone) = (scratch.path(), concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/audit/alone.c"));
    std::fs::write(folder.join(HEADER_NAME), HEADER).unwrap();
    std::fs::copy(alone, folder.join("alone.c")).unwrap();
    shell(folder, "mpicc.mpich -c -fPIC alone.c && cc -shared alone.o -o alone.so").unwrap();
    let counts = generate::each_program(Data::Hidden, |source| {
        let rewrite = rewritten_with(source, &[Pass::Reconfig], |job| {
            job.options.network = Network::parse("ocs,switches=64,packet=none").unwrap();
        });
        let text = &rewrite.text;
        let (earlier, now) = (warnings(folder, source), warnings(folder, text));
        assert!(now.is_subset(&earlier), "{:?}:\n{text}", now.difference(&earlier).collect::<Vec<_>>());
        let build = "mpicc.mpich -w main.c ./alone.so -o program";
        let before = shell(folder, &format!("{build} && ./program")).unwrap_or_else(|| panic!("it fails:\n{text}"));
        let after =
            shell(folder, "MPIWEAVE_DRIVER=./alone.so ./program").unwrap_or_else(|| panic!("it faults:\n{text}"));
        assert!(before.replace(" missed", "") == after.replace(" missed", ""), "a message differs:\n{text}");
        let is_refused = rewrite.refusals.iter().any(|refusal| refusal.1 == "peers-unwritable");
        let missed = after.lines().find(|line| line.ends_with("missed"));
        assert!(missed.is_none() || is_refused, "{missed:?}:\n{text}");
        [text.matches("reconfigNetwork(").count(), usize::from(is_refused)]
    });
    println!("{} blocks ran, and {} programs have a send that no block names", counts[0], counts[1]);
    assert!(counts[0] > 20 * counts[1], "the test hardly bites: {counts:?}");
}
