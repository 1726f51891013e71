//! The interactive report: one HTML file with its styles, scripts, data and sources inside.
//!
//! Invariant: the user's text reaches the page only inside one block of JSON, in which no `<` is left, and the
//! scripts put it into text nodes alone. The page's security policy forbids every request.

mod contents;
mod layers;
mod sources;
mod timeline;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::grid::PALETTE;
use crate::check::Checkup;
use crate::diagnostic::{Diagnostic, Position, Result, Severity};
use crate::phase::Phase;
use crate::trace::verify::RunVerdict;
use crate::traffic::{Action, CauseId, Site, SiteId, Traffic, guess_mark};
use layers::{LayerFlow, Packer};
use sources::{Files, NamedSection};

pub use contents::*;
pub use timeline::Timeline;

/// They share one scope, and each may use at once what those before it define.
const SCRIPTS: [&str; 16] = [
    include_str!("page/text.js"),
    include_str!("page/data.js"),
    include_str!("page/state.js"),
    include_str!("page/links.js"),
    include_str!("page/filters.js"),
    include_str!("page/paint.js"),
    include_str!("page/map.js"),
    include_str!("page/steering.js"),
    include_str!("page/lines.js"),
    include_str!("page/source.js"),
    include_str!("page/answers.js"),
    include_str!("page/timeline.js"),
    include_str!("page/circuits.js"),
    include_str!("page/rewrites.js"),
    include_str!("page/panels.js"),
    include_str!("page/main.js"),
];

/// What the page's data refers to by number or by order.
struct PageIndex<'a> {
    contents: &'a ReportContents<'a>,
    files: Files,
    packer: Packer,
    sections: Vec<NamedSection>,
    /// Of the sites that send, and of those that receive or wait.
    phases: FxHashMap<SiteId, u32>,
    /// By their text.
    causes: IndexMap<Vec<String>, Value>,
}

pub fn html(contents: &ReportContents) -> Result<String> {
    let data = PageIndex::new(contents).data()?.to_string().replace('<', "\\u003c");
    let page = include_str!("page/page.html").replace("/*STYLE*/", include_str!("page/style.css"));
    // The data goes in last, so that no marker is looked for in it.
    Ok(page.replace("/*SCRIPT*/", &SCRIPTS.join("\n")).replace("/*DATA*/", &data))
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

impl<'a> PageIndex<'a> {
    fn new(contents: &'a ReportContents<'a>) -> PageIndex<'a> {
        let phases = || contents.plan.iter().flat_map(|planned| &planned.plan.phases);
        let passive = phases().flat_map(|phase| phase.passive_sites.iter().map(|&site| (site, phase.number)));
        let sending = phases().flat_map(|phase| phase.sites.iter().map(|&site| (site, phase.number)));
        let runs = std::iter::once(contents.traffic).chain(contents.measured.as_ref().map(|run| run.traffic));
        PageIndex {
            contents,
            files: Files::known_to(contents.program, runs),
            packer: Packer::default(),
            sections: contents.program.map(sources::sections).unwrap_or_default(),
            phases: passive.chain(sending).collect(),
            causes: IndexMap::new(),
        }
    }

    fn data(mut self) -> Result<Value> {
        let contents = self.contents;
        // The page unpacks the flows in this order: predicted, measured, phases.
        let layers = self.layers(contents.traffic, Some)?;
        let measured = contents.measured.as_ref().map(|run| self.measured(run)).transpose()?;
        let plan = contents.plan.as_ref().map(|planned| self.plan(planned));
        let mut accesses = false;
        contents.traffic.visit(|event, _| accesses |= matches!(event.action, Action::Access { .. }));
        let mut data = json!({
            "title": contents.title,
            "subtitle": contents.subtitle,
            "size": contents.traffic.size,
            "has_program": contents.program.is_some(),
            "accesses": accesses,
            "palette": PALETTE,
            "layers": layers,
            "measured": measured,
            "plan": plan,
            "delays": contents.delays.as_ref().map(|delays| self.delays(delays)),
            "timeline": contents.timeline.as_ref().and_then(|timeline| self.timeline(timeline)),
            "placement": contents.placement.as_ref().map(|placement| self.placement(placement)),
            "lacks_node_size": contents.lacks_node_size,
            "rewrites": contents.rewrites.as_ref().map(|rewrites| self.rewrites(rewrites)),
            "findings": self.findings(),
            "unchecked": contents.checkup.as_ref().map(|checkup| self.unchecked(checkup)),
            "omissions": self.sentences(&contents.omissions),
            "assumptions": self.sentences(&contents.traffic.assumptions),
        });
        data["causes"] = self.causes.into_values().collect();
        data["files"] = json!(self.files.finish(contents.with_source));
        data["packed"] = self.packer.finish().into();
        Ok(data)
    }

    fn sentences(&mut self, sentences: impl IntoIterator<Item = impl AsRef<str>>) -> Value {
        sentences.into_iter().map(|sentence| json!(self.files.prose(sentence.as_ref()))).collect()
    }

    fn place(&mut self, position: Option<&Position>) -> Value {
        json!(position.map(|position| self.files.place(position)))
    }

    fn remark(&mut self, position: Option<&Position>, message: &str) -> Value {
        json!({ "place": self.place(position), "message": self.files.prose(message) })
    }

    fn path(&mut self, site: &Site) -> Value {
        let frames = site.path.iter();
        frames
            .map(|frame| json!({ "function": &*frame.function, "place": self.place(frame.position.as_ref()) }))
            .collect()
    }

    fn finding(&mut self, finding: &Diagnostic) -> Value {
        let mut entry = self.remark(finding.position.as_ref(), &finding.message);
        entry["severity"] = json!(match finding.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        });
        (entry["notes"], entry["related"]) = (self.sentences(&finding.notes), json!([]));
        entry
    }

    /// The gravest first. Where `check` has a finding, it says best what the evaluation has noticed at that line.
    fn findings(&mut self) -> Value {
        let contents = self.contents;
        let checked = contents.checkup.as_ref().map_or(&[][..], |checkup| &checkup.findings);
        let mut entries = Vec::new();
        for finding in checked {
            let (message, position, notes) = (finding.message.clone(), finding.position.clone(), finding.notes.clone());
            let mut entry =
                self.finding(&Diagnostic { severity: finding.severity, message, position: Some(position), notes });
            entry["rule"] = finding.rule.name().into();
            entry["related"] =
                finding.related.iter().map(|(position, part)| self.remark(Some(position), part)).collect();
            entries.push((finding.severity, entry));
        }
        let is_checked =
            |at: &Position| checked.iter().any(|it| (&it.position.file, it.position.line) == (&at.file, at.line));
        for finding in contents.findings.iter().filter(|finding| !finding.position.as_ref().is_some_and(is_checked)) {
            entries.push((finding.severity, self.finding(finding)));
        }
        entries.sort_by_key(|&(severity, _)| std::cmp::Reverse(severity));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    fn unchecked(&mut self, checkup: &Checkup) -> Value {
        let notes = checkup.unchecked.iter().map(|it| Diagnostic {
            notes: it.notes.clone(),
            ..Diagnostic::note(format!("not checked: {}", it.reason)).at(it.position.clone())
        });
        notes.map(|note| self.finding(&note)).collect()
    }

    /// One for each origin, since further ways back to the same line say the same thing again.
    fn causes(&mut self, traffic: &Traffic, causes: &[CauseId]) -> Vec<usize> {
        let mut origins = FxHashSet::default();
        let is_new =
            |&&cause: &&CauseId| origins.insert(traffic.chain(cause).last().map(|it| (&it.what, &it.position)));
        let index = |&cause: &CauseId| {
            let steps: Value =
                traffic.chain(cause).map(|link| self.remark(link.position.as_ref(), &link.what)).collect();
            let described = json!({ "steps": steps, "remedies": traffic.remedies(cause) });
            self.causes.insert_full(traffic.explanation(cause), described).0
        };
        causes.iter().filter(is_new).map(index).collect()
    }

    /// `predicted` gives the predicted site whose phase, buffer and connections a site of `traffic` shares.
    fn layers(&mut self, traffic: &Traffic, predicted: impl Fn(SiteId) -> Option<SiteId>) -> Result<Vec<Value>> {
        let (contents, mut described) = (self.contents, Vec::new());
        for (key, layer) in layers::layers(traffic, contents.expansion)? {
            let (site, twin) = (&traffic.sites[key.site], predicted(key.site));
            let located = twin.map_or(site, |twin| &contents.traffic.sites[twin]);
            let positions = || located.path.iter().filter_map(|frame| frame.position.as_ref());
            let sections = self.sections.iter().filter(|section| positions().any(|position| section.holds(position)));
            let sections: Value = sections.map(|section| section.name.as_str()).collect();
            // What stays in a processor's own memory is in no transfer.
            let sent = twin.filter(|_| key.locality != Some(layers::Locality::Local));
            let connections = sent.and_then(|site| contents.connections.get(&site));
            described.push(json!({
                "kind": key.kind,
                "locality": key.locality,
                "operation": &*site.operation,
                "buffer": located.buffer.as_deref(),
                "reference": twin.and_then(|twin| contents.references.get(&twin)),
                "path": self.path(located),
                "sections": sections,
                "phase": twin.and_then(|twin| self.phases.get(&twin)),
                "connections": self.sentences(connections.into_iter().flatten()),
                "causes": self.causes(traffic, &layer.causes),
                "flows": layer.flows.len(),
            }));
            self.packer.add(layer.flows);
        }
        Ok(described)
    }

    fn measured(&mut self, MeasuredRun { traffic, outcome, comparison }: &MeasuredRun) -> Result<Value> {
        let predicted = self.contents.traffic;
        let tone = match outcome {
            RunVerdict::Agrees => "good",
            RunVerdict::PartlyCompared => "note",
            RunVerdict::NothingCompared | RunVerdict::Hung | RunVerdict::Unfinished => "warning",
            RunVerdict::Contradicts => "error",
        };
        Ok(json!({
            "layers": self.layers(traffic, |site| counterpart(predicted, &traffic.sites[site]))?,
            "outcome": outcome.sentence(),
            "tone": tone,
            "comparison": self.sentences(comparison.lines()),
        }))
    }

    fn plan(&mut self, PlannedCircuits { plan, network, guesses }: &PlannedCircuits) -> Value {
        // The planner's notes are about the guesses, which are listed anyway.
        let warnings = plan.warnings.iter().filter(|warning| warning.severity > Severity::Note);
        json!({
            "network": network,
            "phases": plan.phases.iter().map(|phase| self.phase(phase)).collect::<Value>(),
            "reasons": self.sentences(&plan.reasons),
            "warnings": warnings.map(|warning| self.finding(warning)).collect::<Value>(),
            "guesses": self.sentences(guesses),
        })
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
            "place": self.place(phase.position.as_ref()),
            "degree": phase.degree,
            "circuits": phase.circuits.len(),
            "slots": phase.slots_used,
            "mark": guess_mark(phase.is_guessed),
            "flows": phase.connections.len(),
        })
    }

    fn delays(&mut self, delays: &Delays) -> Value {
        json!({
            "policies": delays.policies,
            "warning": delays.warning.as_ref().map(|warning| self.finding(warning)),
            "guesses": self.sentences(&delays.guesses),
            "notes": self.sentences(&delays.notes),
        })
    }

    fn timeline(&mut self, timeline: &Timeline) -> Option<Value> {
        let (sliced, traffic) = (timeline.sliced(&self.phases)?, self.contents.traffic);
        let sites = sliced.sites.iter().map(|&site| &traffic.sites[site]);
        Some(json!({
            "origin": timeline.origin,
            "mark": guess_mark(timeline.is_guessed),
            "seconds": sliced.seconds,
            "slices": timeline::SLICES,
            "sites": sites.map(|site| json!({ "operation": &*site.operation, "path": self.path(site) })).collect::<Value>(),
            "lanes": sliced.lanes,
        }))
    }

    fn placement(&mut self, placement: &PlacementGain) -> Value {
        json!({
            "headline": placement.headline,
            "per_node": placement.per_node,
            "nodes": placement.nodes,
            "between": placement.between.map(|weight| weight as f64),
            "rows": placement.rows,
            "mark": guess_mark(!placement.guesses.is_empty()),
            "guesses": self.sentences(&placement.guesses),
        })
    }

    fn rewrites(&mut self, Rewrites { files, changes }: &Rewrites) -> Value {
        let file = |changed: &ChangedFile| {
            let original = changed.original.as_deref().map(|path| self.files.index(path));
            json!({ "name": changed.name, "file": original, "diff": changed.diff })
        };
        let files: Value = files.iter().map(file).collect();
        let change = |change: &ProposedChange| {
            let places: Value = change.positions.iter().map(|position| self.place(Some(position))).collect();
            let gain = change.gain.map(|gain| json!({ "text": gain.to_string(), "seconds": gain.seconds() }));
            json!({ "pass": change.pass, "title": self.files.prose(&change.title), "places": places, "gain": gain })
        };
        json!({ "files": files, "changes": changes.iter().map(change).collect::<Value>() })
    }
}
