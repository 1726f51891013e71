//! The interactive report: one HTML file with its styles, scripts, data and sources inside.
//!
//! Invariant: the user's text reaches the page only inside one block of JSON, in which no `<` is left, and the
//! scripts put it into text nodes alone. The page's security policy forbids every request.

mod layers;
mod sources;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::grid::PALETTE;
use crate::diagnostic::{Position, Result};
use crate::ir::Program;
use crate::phase::{Phase, Plan};
use crate::traffic::{Action, CauseId, Expansion, Site, SiteId, Traffic};
use layers::{LayerFlow, Packer};
use sources::{Files, NamedSection};

const SCRIPTS: [&str; 8] = [
    include_str!("text.js"),
    include_str!("data.js"),
    include_str!("paint.js"),
    include_str!("map.js"),
    include_str!("filters.js"),
    include_str!("details.js"),
    include_str!("panels.js"),
    include_str!("main.js"),
];

/// More causes than these at one line say the same thing again.
const MOST_CAUSES: usize = 3;

pub struct ReportContents<'a> {
    pub title: String,
    pub subtitle: String,
    pub traffic: &'a Traffic,
    pub expansion: Expansion,
    /// Where the named sections are found.
    pub program: Option<&'a Program>,
    /// Whether the text of the source files goes into the report.
    pub with_source: bool,
    /// The symbolic connections of the sites, as text.
    pub connections: BTreeMap<SiteId, Vec<String>>,
    /// With the network that it is for.
    pub plan: Option<(&'a Plan, String)>,
    pub delays: Vec<Delay>,
    pub delay_notes: Vec<String>,
    pub diff: Option<String>,
    pub measured: Option<MeasuredRun<'a>>,
    /// Sentences that join the traffic's own findings, such as why a part is missing.
    pub findings: Vec<String>,
}

/// How one policy fared in the simulation.
#[derive(Serialize)]
pub struct Delay {
    pub policy: String,
    /// The mean, for the length of its bar.
    pub seconds: f64,
    pub mean: String,
    pub slowest: String,
    pub finish: String,
}

/// A real run, and how the prediction compares with it.
pub struct MeasuredRun<'a> {
    pub traffic: &'a Traffic,
    /// As a heading.
    pub outcome: &'static str,
    /// Site by site, as preformatted text.
    pub comparison: String,
}

/// What the page's data refers to by number or by order.
struct PageIndex<'a> {
    contents: &'a ReportContents<'a>,
    files: Files,
    packer: Packer,
    sections: Vec<NamedSection>,
    phases: FxHashMap<SiteId, u32>,
}

pub fn html(contents: &ReportContents) -> Result<String> {
    let phases = contents.plan.iter().flat_map(|(plan, _)| &plan.phases);
    let mut builder = PageIndex {
        contents,
        files: Files::default(),
        packer: Packer::default(),
        sections: contents.program.map(sources::sections).unwrap_or_default(),
        phases: phases.flat_map(|phase| phase.sites.iter().map(|&site| (site, phase.number))).collect(),
    };
    // The page unpacks the flows in this order: predicted, measured, phases.
    let layers = builder.layers(contents.traffic, Some)?;
    let measured = match &contents.measured {
        Some(MeasuredRun { traffic, outcome, comparison }) => {
            let layers = builder.layers(traffic, |site| counterpart(contents.traffic, &traffic.sites[site]))?;
            json!({ "layers": layers, "outcome": outcome, "comparison": comparison })
        }
        None => Value::Null,
    };
    let plan = contents.plan.as_ref().map(|(plan, network)| {
        let phases: Vec<Value> = plan.phases.iter().map(|phase| builder.phase(phase)).collect();
        json!({ "network": network, "phases": phases, "reasons": plan.reasons })
    });
    let mut accesses = false;
    contents.traffic.visit(|event, _| accesses |= matches!(event.action, Action::Access { .. }));
    let findings = contents.traffic.findings.iter().map(ToString::to_string).chain(contents.findings.iter().cloned());
    let data = json!({
        "title": contents.title,
        "subtitle": contents.subtitle,
        "size": contents.traffic.size,
        "accesses": accesses,
        "palette": PALETTE,
        "layers": layers,
        "measured": measured,
        "plan": plan,
        "delays": contents.delays,
        "delay_notes": contents.delay_notes,
        "diff": contents.diff,
        "findings": findings.collect::<Vec<_>>(),
        "assumptions": contents.traffic.assumptions,
        "files": builder.files.finish(contents.with_source),
        "packed": builder.packer.finish(),
    });
    // The data goes in last, so that no marker is looked for in it.
    let page = include_str!("page.html").replace("/*STYLE*/", include_str!("style.css"));
    Ok(page.replace("/*SCRIPT*/", &SCRIPTS.join("\n")).replace("/*DATA*/", &data.to_string().replace('<', "\\u003c")))
}

/// The predicted site that a measured one stands for: at its line, and with the most lines of its path.
fn counterpart(predicted: &Traffic, measured: &Site) -> Option<SiteId> {
    let line =
        |position: &Option<Position>| position.as_ref().map(|at| (at.file.file_name().map(ToOwned::to_owned), at.line));
    let likeness = |site: &Site| {
        let frames = site.path.iter().rev().zip(measured.path.iter().rev());
        frames.take_while(|(one, other)| line(&one.position) == line(&other.position)).count()
    };
    let candidates = predicted.sites.iter().filter(|(_, site)| site.operation == measured.operation);
    candidates.map(|(id, site)| (likeness(site), id)).filter(|&(likeness, _)| likeness > 0).max().map(|(_, id)| id)
}

/// From an unknown value back to the line that caused it, and the option that would settle it.
fn explanation(traffic: &Traffic, cause: CauseId) -> String {
    let mut text = String::from("Unknown, because");
    let mut remedy = None;
    for link in traffic.chain(cause) {
        let place =
            link.position.as_ref().and_then(|at| Some(format!(" ({}:{})", at.file.file_name()?.display(), at.line)));
        text += &format!("\n  {}{}", link.what, place.unwrap_or_default());
        remedy = remedy.or(link.remedy.as_ref());
    }
    text + &remedy.map(|remedy| format!("\nTry {remedy}")).unwrap_or_default()
}

impl PageIndex<'_> {
    /// `predicted` gives the predicted site whose phase, buffer and connections a site of `traffic` shares.
    fn layers(&mut self, traffic: &Traffic, predicted: impl Fn(SiteId) -> Option<SiteId>) -> Result<Vec<Value>> {
        let mut described = Vec::new();
        for ((id, kind), layer) in layers::layers(traffic, self.contents.expansion)? {
            let (site, twin) = (&traffic.sites[id], predicted(id));
            let located = twin.map_or(site, |twin| &self.contents.traffic.sites[twin]);
            let positions = || located.path.iter().filter_map(|frame| frame.position.as_ref());
            let sections = self.sections.iter().filter(|section| positions().any(|position| section.holds(position)));
            let path = located.path.iter().map(|frame| {
                json!({ "function": &*frame.function, "place": frame.position.as_ref().map(|at| self.files.place(at)) })
            });
            let mut causes: Vec<String> =
                layer.causes.iter().take(MOST_CAUSES).map(|&cause| explanation(traffic, cause)).collect();
            causes.dedup();
            described.push(json!({
                "kind": kind,
                "operation": &*site.operation,
                "buffer": located.buffer.as_deref(),
                "path": path.collect::<Vec<_>>(),
                "sections": sections.map(|section| &section.name).collect::<Vec<_>>(),
                "phase": twin.and_then(|twin| self.phases.get(&twin)),
                "connections": twin.and_then(|twin| self.contents.connections.get(&twin)).unwrap_or(&Vec::new()),
                "causes": causes,
                "flows": layer.flows.len(),
            }));
            self.packer.add(layer.flows);
        }
        Ok(described)
    }

    /// A phase's connections are packed as flows whose count is the slot plus one, or 0 without a circuit.
    fn phase(&mut self, phase: &Phase) -> Value {
        self.packer.add(phase.connections.iter().map(|connection| LayerFlow {
            source: connection.source.0,
            destination: connection.destination.0,
            count: Ok(connection.slot.map_or(0, |slot| u64::from(slot) + 1)),
            bytes: Ok(0),
        }));
        json!({
            "number": phase.number,
            "place": phase.position.as_ref().map(|position| self.files.place(position)),
            "degree": phase.degree,
            "circuits": phase.circuits.len(),
            "slots": phase.slots_used,
            "mark": crate::traffic::guess_mark(phase.is_guessed),
            "flows": phase.connections.len(),
        })
    }
}
