//! Patterns as people read them.

use std::io::{self, Write};

use super::{Finding, PatternKind, Patterns, RepeatedSteps, TreeShape};
use crate::network::units::duration;
use crate::trace::ranks_text;

impl PatternKind {
    pub fn title(self) -> &'static str {
        match self {
            PatternKind::LateSender => "late sender",
            PatternKind::LateReceiver => "late receiver",
            PatternKind::LateMember => "late member of a collective",
            PatternKind::Broadcast => "hand-written broadcast",
            PatternKind::Scatter => "hand-written scatter",
            PatternKind::Gather => "hand-written gather",
            PatternKind::Reduction => "hand-written reduction",
        }
    }
}

fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}

impl Patterns {
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let Patterns { ranks, events, .. } = self;
        let (length, lost) = (duration(self.seconds), duration(self.seconds_lost));
        writeln!(out, "{ranks} ranks ran for {length}, with {events} events.")?;
        writeln!(
            out,
            "Together they lost {lost} waiting for each other, {} of their time.",
            self.share(self.seconds_lost)
        )?;
        for (finding, number) in self.findings.iter().zip(1..) {
            self.write_finding(out, number, finding)?;
        }
        left_out(out, self.findings_left_out)?;
        if self.repeats.is_empty() {
            return writeln!(out, "\nNo repeat holds a seed event. `--min-wait 0` makes every event one.");
        }
        for (repeat, number) in self.repeats.iter().zip(1..) {
            write_repeat(out, number, repeat)?;
        }
        left_out(out, self.repeats_left_out)
    }

    fn share(&self, seconds_lost: f64) -> String {
        format!("{:.1}%", 100.0 * seconds_lost / (self.seconds * f64::from(self.ranks)).max(f64::MIN_POSITIVE))
    }

    fn write_finding(&self, out: &mut dyn Write, number: u32, finding: &Finding) -> io::Result<()> {
        let (title, lost) = (finding.kind.title(), duration(finding.seconds_lost));
        writeln!(out, "\n{number}. {title}: {lost} lost ({})", self.share(finding.seconds_lost))?;
        writeln!(out, "   {}", finding.place)?;
        let (often, ranks) = (times(finding.times), ranks_text(&finding.ranks));
        let joined_by = if finding.tree.is_some() { "with" } else { "waits for" };
        finding.partners.iter().try_for_each(|partner| writeln!(out, "   {joined_by} {partner}"))?;
        match finding.tree {
            Some(TreeShape { members, depth, bytes }) => {
                let shape = match depth {
                    1 => "a star".into(),
                    _ if depth + 1 == members => "a chain".into(),
                    _ => format!("a tree of depth {depth}"),
                };
                writeln!(
                    out,
                    "   {often}, rooted at {ranks}: {shape} over {members} ranks, up to {bytes} bytes a message"
                )?;
            }
            None => writeln!(out, "   {often}, on {ranks}")?,
        }
        writeln!(out, "   the run could end at most {} sooner", duration(finding.most_seconds_saved))
    }
}

fn write_repeat(out: &mut dyn Write, number: u32, repeat: &RepeatedSteps) -> io::Result<()> {
    let RepeatedSteps { messages, bytes, rank, .. } = repeat;
    let (lost, often, ranks) = (duration(repeat.seconds_lost), times(repeat.times), ranks_text(&repeat.ranks));
    writeln!(
        out,
        "\nRepeat {number}: {lost} lost, {often} across {ranks}, with {messages} messages of {bytes} bytes in all"
    )?;
    writeln!(out, "   each time, on rank {rank}:")?;
    repeat.steps.iter().try_for_each(|step| writeln!(out, "   {:>5} x {}", step.calls, step.place))?;
    if repeat.steps_left_out > 0 {
        writeln!(out, "           and {} more steps", repeat.steps_left_out)?;
    }
    Ok(())
}

fn left_out(out: &mut dyn Write, count: usize) -> io::Result<()> {
    if count > 0 { writeln!(out, "\n{count} more lose less time; `--top N` shows them.") } else { Ok(()) }
}
