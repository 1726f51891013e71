//! Holds each form of a value, a part and a word equal to a plain list with one entry for each rank.

use proptest::prelude::*;

use super::*;
use crate::traffic::{Ranks, WorldRank};

const WORLD: usize = 400;

/// Small numbers that are all equal, equal but for a few, or mixed.
fn numbers() -> impl Strategy<Value = Vec<i64>> {
    let place = prop_oneof![0usize..3, 0..WORLD, WORLD - 3..WORLD];
    let exceptions = |most: usize| prop::collection::vec((place.clone(), 0i64..4), 0..most);
    (0i64..4, prop_oneof![3 => exceptions(9), 1 => exceptions(WORLD)]).prop_map(|(usual, others)| {
        let mut all = vec![usual; WORLD];
        others.into_iter().for_each(|(place, number)| all[place] = number);
        all
    })
}

/// The ranks whose number is that of one of them: all, nearly all, some or a few.
fn ranks() -> impl Strategy<Value = Ranks> {
    (numbers(), prop_oneof![0usize..3, 0..WORLD]).prop_map(|(numbers, one)| {
        (0..WORLD).filter(|&rank| numbers[rank] == numbers[one]).map(|rank| WorldRank(rank as u32)).collect()
    })
}

fn held(numbers: &[i64], ranks: &Ranks) -> Vec<i64> {
    ranks.iter().map(|rank| numbers[rank.index()]).collect()
}

fn value(numbers: &[i64]) -> Value {
    Value::from_fn(numbers.len(), |lane| Scalar::int(numbers[lane]))
}

fn assert_holds(found: &Value, numbers: &[i64]) {
    assert_eq!(Vec::from_iter((0..numbers.len()).map(|lane| found.at(lane).bits as i64)), numbers);
    assert_eq!(*found, value(numbers));
    let is_uniform = numbers.iter().all(|&number| number == numbers[0]);
    let stored = Vec::from_iter(found.stored().iter().map(|it| it.bits as i64));
    assert_eq!(stored, if is_uniform { &numbers[..1] } else { numbers });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(16), ..Default::default() })]

    #[test]
    fn operations_give_each_lane_its_own_result(left in numbers(), right in numbers(), patched in ranks()) {
        let (a, b) = (value(&left), value(&right));
        assert_holds(&a.map(|it| Scalar::known(it.bits / 2)), &Vec::from_iter(left.iter().map(|it| it / 2)));
        let sums = Vec::from_iter(left.iter().zip(&right).map(|(a, b)| (a + b) % 3));
        assert_holds(&a.zip(&b, |a, b| Scalar::known((a.bits + b.bits) % 3)), &sums);
        let seen = Vec::from_iter(Variety::of([&a, &b]).lanes());
        prop_assert!(seen.is_sorted_by(|a, b| a < b));
        for lane in 0..WORLD {
            prop_assert!(seen.iter().any(|&it| it <= lane && (left[it], right[it]) == (left[lane], right[lane])));
        }
        let mut expected = left.clone();
        patched.iter().for_each(|rank| expected[rank.index()] = right[rank.index()]);
        assert_holds(&a.patched(WORLD, patched.iter().map(|rank| (rank.0, b.at(rank.index()))).collect()), &expected);
    }

    #[test]
    fn parts_cover_their_group_and_keep_their_values(group in ranks(), keys in [numbers(), numbers()], carried in numbers()) {
        let [first, second] = keys.each_ref().map(|it| value(&held(it, &group)));
        let pairs = Subgroup::by_pair(&group, &first, &second);
        let mut nested = Vec::new();
        for (key, part) in Subgroup::by_value(&group, &first) {
            for (inner_key, inner) in Subgroup::by_value(&part.ranks, &second.of(&part)) {
                nested.push(((key, inner_key), part.narrowed(inner)));
            }
        }
        prop_assert!(pairs.is_sorted_by(|a, b| a.1.ranks[0] < b.1.ranks[0]));
        for parts in [pairs, nested] {
            for ((a, b), part) in &parts {
                let has_key = |rank: &&WorldRank| keys.each_ref().map(|it| it[rank.index()] as u64) == [a.bits, b.bits];
                prop_assert_eq!(&part.ranks, &group.iter().filter(has_key).copied().collect());
                prop_assert!((0..part.ranks.len()).all(|lane| group[part.lane(lane)] == part.ranks[lane]));
                assert_holds(&value(&held(&carried, &group)).of(part), &held(&carried, &part.ranks));
            }
            prop_assert_eq!(&union(&Vec::from_iter(parts.into_iter().map(|it| it.1.ranks))), &group);
        }
    }

    #[test]
    fn a_union_has_each_rank_once(sets in prop::collection::vec(ranks(), 1..4)) {
        let all = std::collections::BTreeSet::from_iter(sets.iter().flat_map(|set| set.iter().copied()));
        prop_assert_eq!(union(&sets), all.into_iter().collect());
    }

    #[test]
    fn a_write_leaves_other_ranks_and_earlier_copies_alone(writes in prop::collection::vec((ranks(), numbers(), ranks()), 1..6)) {
        let (mut word, mut expected) = (Word::Same(Scalar::ZERO), vec![0; WORLD]);
        for (writers, numbers, readers) in writes {
            let earlier = word.clone();
            word.write(&writers, WORLD, &value(&held(&numbers, &writers)));
            assert_holds(&earlier.read(&Ranks::all(WORLD as u32)), &expected);
            writers.iter().for_each(|rank| expected[rank.index()] = numbers[rank.index()]);
            assert_holds(&word.read(&readers), &held(&expected, &readers));
        }
    }
}

#[test]
fn an_exception_costs_the_same_among_any_number_of_ranks() {
    let world = 100_000;
    let (everyone, mut word) = (Ranks::all(world as u32), Word::Same(Scalar::ZERO));
    let is_root = Value::from_fn(world, |lane| Scalar::int((lane == 0).into()));
    let parts = Subgroup::by_value(&everyone, &is_root);
    word.write(&parts[1].1.ranks, world, &Value::int(7));
    assert_eq!(word.read(&parts[1].1.ranks), Value::int(7));
    assert_eq!(word.read(&everyone).zip(&is_root, |a, b| Scalar::known(a.bits + b.bits)).cost(), 2);
}
