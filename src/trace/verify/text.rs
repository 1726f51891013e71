//! A verification as people read it.

use std::io::{self, Write};

use super::totals::{Amount, Compared, PairDifference};
use super::{ComparedCall, Comparison, Precision, RunVerdict, SiteVerdict, UnfinishedRanks, Verification, ending};

/// The most call paths that are listed for one row.
const MOST_CALLS: usize = 3;

fn known(number: Option<u64>) -> String {
    number.map_or("?".into(), |number| number.to_string())
}

fn amount(Amount { messages, bytes }: Amount) -> String {
    format!("{} messages of {} bytes", known(messages), known(bytes))
}

fn precision(Precision { actual, predicted, percent }: Precision) -> String {
    let percent = percent.map_or("-".into(), |percent| format!("{percent:.1}%"));
    format!("{actual:>10.1} {predicted:>10.1} {percent:>8}")
}

fn call_text(ComparedCall { operation, path }: &ComparedCall) -> String {
    let frames: Vec<String> = path.iter().rev().map(|frame| format!(" {frame}")).collect();
    format!("{operation}{}", frames.join(", called"))
}

impl Verification {
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "Sites, as predicted / actual:")?;
        for site in &self.sites {
            let mut calls: Vec<String> = site.calls.iter().take(MOST_CALLS).map(call_text).collect();
            calls.extend((site.calls.len() > MOST_CALLS).then(|| format!("{} more", site.calls.len() - MOST_CALLS)));
            write_comparison(out, &calls.join("\n      and "), &site.comparison)?;
        }
        write_comparison(out, &format!("the whole run of {} ranks", self.ranks), &self.run)?;
        if self.sites.iter().any(|site| site.comparison.verdict == SiteVerdict::Merged) {
            writeln!(
                out,
                "\nMerged sites agree when taken together. The compiler joined their calls; -O0 keeps them apart."
            )?;
        }
        if !self.phases.is_empty() {
            let columns = format!("{:>10} {:>10} {:>8}", "actual", "predicted", "percent");
            writeln!(out, "\n{:<10}{:>30}  {:>30}\n{:<10}{columns}  {columns}", "", "connections", "degree", "Phase")?;
            for phase in &self.phases {
                let name = phase.phases.iter().map(usize::to_string).collect::<Vec<_>>().join("+");
                writeln!(out, "{name:<10}{}  {}", precision(phase.connections), precision(phase.degree))?;
            }
            writeln!(out, "{:<10}{}  {}", "mean", precision(self.mean_connections), precision(self.mean_degree))?;
        }
        let Compared { recorded_messages, recorded_bytes, destinations, messages, bytes } = self.compared;
        writeln!(
            out,
            "\nOf the trace's {recorded_messages} messages and {recorded_bytes} bytes, these were compared:"
        )?;
        writeln!(out, "  destinations  {}", share(destinations, recorded_messages, "messages"))?;
        writeln!(out, "  counts        {}", share(messages, recorded_messages, "messages"))?;
        writeln!(out, "  sizes         {}", share(bytes, recorded_bytes, "bytes"))?;
        if let Some(ending) = ending(&self.unfinished) {
            writeln!(out, "\n{}:", ending.sentence())?;
            UnfinishedRanks::sentences(&self.unfinished).try_for_each(|sentence| writeln!(out, "  {sentence}"))?;
            if ending == self.outcome {
                return writeln!(out, "What it sent until then does not contradict the prediction.");
            }
        }
        writeln!(out, "\n{}.", self.outcome.sentence())
    }
}

/// Rounded down, so that a part never reads as the whole.
fn share(part: u64, whole: u64, unit: &str) -> String {
    let per_mille = (1000 * u128::from(part)).checked_div(whole.into());
    format!("{part} {unit}{}", per_mille.map(|it| format!(" ({}.{}%)", it / 10, it % 10)).unwrap_or_default())
}

impl RunVerdict {
    pub fn sentence(self) -> &'static str {
        match self {
            RunVerdict::Agrees => "The run agrees with the prediction",
            RunVerdict::PartlyCompared => "Only a part could be compared, and that part agrees with the prediction",
            RunVerdict::NothingCompared => {
                "Nothing could be compared, so the prediction is neither confirmed nor contradicted"
            }
            RunVerdict::Hung => "The run hung, or was ended while all its unfinished ranks waited in MPI",
            RunVerdict::Unfinished => "The run did not finish, so it hung, crashed or was ended",
            RunVerdict::Contradicts => "The run contradicts the prediction",
        }
    }
}

fn write_comparison(out: &mut dyn Write, title: &str, comparison: &Comparison) -> io::Result<()> {
    let Comparison { verdict, predicted, actual, differences, differences_left_out } = comparison;
    let word = match verdict {
        SiteVerdict::Exact => "exact",
        SiteVerdict::Covered => "covered",
        SiteVerdict::Merged => "merged",
        SiteVerdict::Unknown => "unknown",
        SiteVerdict::Partial => "partial",
        SiteVerdict::Mismatch => "MISMATCH",
    };
    writeln!(out, "{word:<10}{title}")?;
    let both = |predicted, actual| format!("{} / {}", known(predicted), known(actual));
    let (messages, bytes) = (both(predicted.messages, actual.messages), both(predicted.bytes, actual.bytes));
    let connections = both(Some(predicted.connections), Some(actual.connections));
    writeln!(out, "{:<10}connections {connections}, messages {messages}, bytes {bytes}", "")?;
    if *verdict == SiteVerdict::Mismatch {
        for PairDifference { source, destination, predicted, actual } in differences {
            writeln!(
                out,
                "{:<10}{source} to {destination}: {} predicted, {} sent",
                "",
                amount(*predicted),
                amount(*actual)
            )?;
        }
        if *differences_left_out > 0 {
            writeln!(out, "{:<10}and {differences_left_out} more pairs", "")?;
        }
    }
    Ok(())
}
