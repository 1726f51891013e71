//! The value of `--ranks`: one rank count, or a list of them.

use crate::evaluate::MOST_RANKS;

const MOST_COUNTS: usize = 4096;

/// In ascending order, and never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankCounts(pub Vec<u32>);

impl std::str::FromStr for RankCounts {
    type Err = String;

    fn from_str(text: &str) -> Result<RankCounts, String> {
        let number = |text: &str| text.trim().parse().ok().filter(|count| (1..=MOST_RANKS).contains(count));
        let mut counts = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once("..").unwrap_or((part, part));
            // In `1,000` the comma groups digits.
            let range = number(first).zip(number(last)).filter(|(low, high)| low <= high && !first.starts_with('0'));
            let (first, last) = range.ok_or(format!(
                "`{part}` is no count or rising range in 1..={MOST_RANKS}; write one such as 64, or a list such as 2,3,8..16"
            ))?;
            counts.extend((first..=last).take(MOST_COUNTS + 1));
            if counts.len() > MOST_COUNTS {
                return Err(format!("the limit is {MOST_COUNTS} rank counts"));
            }
        }
        counts.sort_unstable();
        counts.dedup();
        Ok(RankCounts(counts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_counts_and_ranges_with_both_ends() {
        assert_eq!("8..10, 2,3,9".parse(), Ok(RankCounts(vec![2, 3, 8, 9, 10])));
        for text in ["", "0", "2,", "8-16", "16..8", "1,024", "1..5000", "99999999"] {
            assert!(text.parse::<RankCounts>().is_err(), "{text}");
        }
    }
}
