//! Seeds for random tests, and seeded damage to files for the tests of the code that reads them.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

/// `usual` seeds, or those of `MPIWEAVE_SEEDS=FIRST..END`.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(given) = std::env::var("MPIWEAVE_SEEDS") else { return 0..usual };
    let (first, end) = given.split_once("..").expect("MPIWEAVE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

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

/// Gives `read` the number of one of the `samples`, and a damaged copy of it. It says whether it could read that, and
/// both answers must be common. `MUTATIONS` in the environment asks for a longer run.
pub fn damage(samples: &[impl AsRef<[u8]>], read: impl Fn(usize, &[u8]) -> bool) {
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
    let outcomes = [Cell::new(0), Cell::new(0)];
    let damage = (0..samples.len(), prop::collection::vec((any::<Index>(), mutation), 1..4));
    let result = TestRunner::new(config).run(&damage, |(sample, mutations)| {
        let mut data = samples[sample].as_ref().to_vec();
        mutations.iter().for_each(|(at, mutation)| mutate(&mut data, *at, mutation));
        outcomes[usize::from(read(sample, &data))].update(|count| count + 1);
        Ok(())
    });
    result.unwrap();
    assert!(outcomes.iter().all(|count| count.get() > cases / 50), "refused and read: {outcomes:?}");
}
