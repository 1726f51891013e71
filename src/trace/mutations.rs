//! Damages real traces at random, and checks that every reader answers with a trace that all analyses can take, or
//! with a diagnostic that names a file.

use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

use super::{Recording, files_in, open, patterns, perfetto, record};
use crate::traffic::Expansion;

#[derive(Clone, Debug)]
enum Mutation {
    Set(u8),
    FlipBit(u8),
    Insert(u8),
    Remove,
    /// Copies a few bytes from elsewhere in the file, which makes damage that looks like records.
    Copy(Index),
    Cut,
}

fn mutate(data: &mut Vec<u8>, at: Index, mutation: &Mutation) {
    let Some(at) = (!data.is_empty()).then(|| at.index(data.len())) else { return };
    match mutation {
        Mutation::Set(byte) => data[at] = *byte,
        Mutation::FlipBit(bit) => data[at] ^= 1 << bit,
        Mutation::Insert(byte) => data.insert(at, *byte),
        Mutation::Remove => _ = data.remove(at),
        Mutation::Copy(from) => {
            let from = from.index(data.len());
            let length = (data.len() - from.max(at)).min(12);
            data.copy_within(from..from + length, at);
        }
        Mutation::Cut => data.truncate(at),
    }
}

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
        let options = patterns::Options { least_wait: Some(0.0), calls: Vec::new(), wrappers: Vec::new(), top: 3 };
        patterns::find(trace, &options).write_text(&mut std::io::sink()).unwrap();
        perfetto::write(trace, &[], &mut std::io::sink()).unwrap();
    }
    let traffic = recording.into_traffic();
    let matrix = traffic.matrix(Expansion::Tree, |_| true);
    assert!(matrix.pairs.iter().all(|pair| pair.destination.0 < traffic.size));
    true
}

/// `MUTATIONS` in the environment asks for a longer run.
fn survives_mutations(folder: &Path) {
    assert!(analyse(folder));
    let files: Vec<(PathBuf, Vec<u8>)> =
        all_files(folder).into_iter().map(|it| (it.clone(), std::fs::read(it).unwrap())).collect();
    let byte = prop_oneof![any::<u8>(), 0..32u8, Just(0xff), b'0'..=b'9'];
    let mutation = prop_oneof![
        4 => byte.clone().prop_map(Mutation::Set),
        4 => (0..8u8).prop_map(Mutation::FlipBit),
        1 => byte.prop_map(Mutation::Insert),
        1 => Just(Mutation::Remove),
        2 => any::<Index>().prop_map(Mutation::Copy),
        1 => Just(Mutation::Cut),
    ];
    let cases = std::env::var("MUTATIONS").map_or(200, |cases| cases.parse().unwrap());
    let config = ProptestConfig { cases, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() };
    let outcomes = std::cell::Cell::new([0; 2]);
    let damage = (any::<Index>(), prop::collection::vec((any::<Index>(), mutation), 1..4));
    let result = TestRunner::new(config).run(&damage, |(file, mutations)| {
        let (file, whole) = file.get(&files);
        let mut data = whole.clone();
        mutations.iter().for_each(|(at, mutation)| mutate(&mut data, *at, mutation));
        replace(file, &data);
        let mut counts = outcomes.get();
        counts[usize::from(analyse(folder))] += 1;
        outcomes.set(counts);
        replace(file, whole);
        Ok(())
    });
    result.unwrap();
    assert!(outcomes.get().iter().all(|&count| count > cases / 20), "refused and read: {:?}", outcomes.get());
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
