//! Damages real traces at random, and checks that every reader answers with a trace that all analyses can take, or
//! with a diagnostic that names a file.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::trace::{Recording, files_in, open, patterns, perfetto, record};
use crate::traffic::Expansion;

fn all_files(folder: &Path) -> Vec<PathBuf> {
    files_in(folder).unwrap().into_iter().flat_map(|it| if it.is_dir() { all_files(&it) } else { vec![it] }).collect()
}

/// Writing over a file makes some file systems flush it, which is slow.
fn replace(file: &Path, data: &[u8]) {
    std::fs::remove_file(file).unwrap();
    std::fs::write(file, data).unwrap();
}

/// Whether the trace could be read.
fn analyse(folder: &Path) -> bool {
    let recording = match open(folder) {
        Ok(recording) => recording,
        Err(error) => {
            assert!(error.to_string().contains(&*folder.to_string_lossy()), "{error}");
            return false;
        }
    };
    if let Recording::Events(trace) = &recording {
        let options =
            patterns::PatternOptions { least_wait: Some(0.0), calls: Vec::new(), wrappers: Vec::new(), top: 3 };
        patterns::find(trace, &options).write_text(&mut std::io::sink()).unwrap();
        perfetto::write(trace, &[], &mut std::io::sink()).unwrap();
    }
    let traffic = recording.into_traffic();
    let matrix = traffic.matrix(Expansion::Tree, |_| true);
    assert!(matrix.pairs.iter().all(|pair| pair.destination.0 < traffic.size));
    true
}

fn survives_mutations(folder: &Path) {
    assert!(analyse(folder));
    let files = all_files(folder);
    let samples: Vec<Vec<u8>> = files.iter().map(|file| std::fs::read(file).unwrap()).collect();
    crate::tests::mutation::damage(&samples, |index, damaged| {
        replace(&files[index], damaged);
        let is_read = analyse(folder);
        replace(&files[index], &samples[index]);
        is_read
    });
}

fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs each command in a new folder.
fn scratch(commands: &[&[&str]]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for words in commands {
        let done = Command::new(words[0]).args(&words[1..]).current_dir(folder.path()).output().unwrap();
        assert!(done.status.success(), "{words:?}: {}", String::from_utf8_lossy(&done.stderr));
    }
    folder
}

#[test]
fn our_own_format() {
    let folder = scratch(&[&["mpicc.openmpi", "-g", &repository("fixtures/traced/calls.c")]]);
    let recorder = record::Recorder::get("mpicc.openmpi", None).unwrap();
    for calls in ["messages", "collectives"] {
        let (program, trace) = (folder.path().join("a.out"), folder.path().join(calls));
        let quietly: [std::ffi::OsString; 5] =
            ["sh", "-c", "exec \"$0\" \"$@\" >/dev/null", &repository("scripts/launch"), "4"].map(Into::into);
        let command = [&quietly[..], &[program.into(), calls.into()]].concat();
        assert!(record::record(&recorder, &command, &trace).unwrap().status.success());
        survives_mutations(&trace);
    }
}

#[test]
fn otf2_from_its_library() {
    let source = repository("fixtures/traced/otf2-writer.c");
    survives_mutations(
        &scratch(&[&["cc", "-w", &source, "-lopen-trace-format2"], &["./a.out", "archive"]]).path().join("archive"),
    );
}

#[test]
fn otf2_from_eztrace() {
    let build = ["mpicc.openmpi", &repository("fixtures/syn/main.c"), "-o", "syn"];
    let run = [&repository("scripts/launch"), "4", "eztrace", "-t", "openmpi", "./syn", "--steps", "1"];
    survives_mutations(&scratch(&[&build, &run]).path().join("syn_trace"));
}

#[test]
fn open_mpis_monitoring() {
    let folder = scratch(&[]);
    for (rank, peer) in [(0, 1), (1, 0)] {
        let text = format!(
            "# POINT TO POINT\nE\t{rank}\t{peer}\t32 bytes\t3 msgs sent\t1,0,0,3\nI\t{rank}\t{peer}\t140 bytes\t11 msgs sent\n\
             # OSC\n# COLLECTIVES\nC\t{rank}\t{peer}\t160 bytes\t12 msgs sent\nD\tMPI_COMM_WORLD\tprocs: 0,1\n\
             O2A\t{rank}\t120 bytes\t2 msgs sent\n"
        );
        std::fs::write(folder.path().join(format!("run.{rank}.prof")), text).unwrap();
    }
    survives_mutations(folder.path());
}
