//! What a trace adds to a rewrite: a reason to leave a proved transformation out, and a bound on what one can save.

use super::decision::Ruling;
use super::round::Round;
use super::{Pass, Rule, Transformation};
use crate::diagnostic::{Diagnostic, Position};
use crate::network::units::duration;
use crate::trace::guide::{Aim, MeasuredSites};

fn calls(round: Round, transformation: &Transformation) -> Vec<Position> {
    transformation.sites.iter().map(|&site| round.position(site)).collect()
}

pub fn objection(targets: &MeasuredSites, round: Round, pass: Pass, transformation: &Transformation) -> Option<Ruling> {
    let aim = pass.properties().aim.filter(|&aim| !targets.is_addressed(aim, &calls(round, transformation)))?;
    let reason = match aim {
        Aim::Wait => "no rank of the traced run waits long here",
        Aim::HandWrittenCollective => "these messages form no collective in the traced run",
    };
    Some(Ruling::left(Rule::NotMeasured, reason))
}

pub fn gain(targets: &MeasuredSites, round: Round, pass: Pass, transformation: &Transformation) -> Option<Diagnostic> {
    let calls = pass.properties().aim.map(|_| calls(round, transformation))?;
    let (saved, run) = targets.most_saved(&calls);
    let bound = format!("this can save at most {} of the traced run's {}", duration(saved), duration(run));
    Some(Diagnostic::note(&transformation.title).at(calls.first()?.clone()).with_note(bound))
}
