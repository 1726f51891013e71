//! Splits traffic into layers, one for each site, kind of access and locality, and packs their flows for the page.
//!
//! A flow is four LEB128 numbers: its source less the one before, its destination less its source (zigzagged), and
//! its count and its bytes (each plus one, with 0 for unknown). Ranks that behave alike thus give the same bytes,
//! and deflating leaves little of them.

use std::collections::BTreeMap;

use crate::diagnostic::{Diagnostic, Result};
use crate::traffic::{Action, CauseId, Expander, Expansion, Known, SiteId, Traffic, product, sum};

/// The page holds 24 bytes a flow, and visits all of them to draw the whole matrix.
const MOST_FLOWS: usize = 30_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LayerKind {
    PointToPoint,
    Collective,
    OneSided,
    Read,
    Write,
}

/// Whether an access is to the processor's own memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Locality {
    Remote,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LayerKey {
    pub site: SiteId,
    pub kind: LayerKind,
    /// `None` for messages.
    pub locality: Option<Locality>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayerFlow {
    /// For an access, the processor.
    pub source: u32,
    /// For an access, the memory. The rank count stands for "any rank".
    pub destination: u32,
    pub count: Known<u64>,
    pub bytes: Known<u64>,
}

#[derive(Default)]
pub struct Layer {
    /// One for each pair, sorted.
    pub flows: Vec<LayerFlow>,
    /// Of the unknown counts, bytes and destinations.
    pub causes: Vec<CauseId>,
    /// How many flows there were after the last merge.
    merged: usize,
}

impl Layer {
    fn add(&mut self, flow: LayerFlow, unknown_destination: Option<CauseId>) {
        for cause in [unknown_destination, flow.count.err(), flow.bytes.err()].into_iter().flatten() {
            if !self.causes.contains(&cause) {
                self.causes.push(cause);
            }
        }
        self.flows.push(flow);
        if self.flows.len() > 2 * self.merged + 4096 {
            self.merge();
        }
    }

    fn merge(&mut self) {
        self.flows.sort_by_key(|flow| (flow.source, flow.destination));
        self.flows.dedup_by(|later, kept| {
            let same = (later.source, later.destination) == (kept.source, kept.destination);
            if same {
                (kept.count, kept.bytes) = (sum(kept.count, later.count), sum(kept.bytes, later.bytes));
            }
            same
        });
        self.merged = self.flows.len();
    }
}

pub fn layers(traffic: &Traffic, expansion: Expansion) -> Result<BTreeMap<LayerKey, Layer>> {
    let expander = Expander::new(traffic, expansion);
    let mut layers: BTreeMap<LayerKey, Layer> = BTreeMap::new();
    let mut held = 0;
    traffic.visit(|event, weight| {
        let kinds: &[(LayerKind, Option<Locality>)] = match event.action {
            Action::Send(_) => &[(LayerKind::PointToPoint, None)],
            Action::Collective(_) => &[(LayerKind::Collective, None)],
            Action::OneSided { .. } => &[(LayerKind::OneSided, None)],
            Action::Access { .. } => &[
                (LayerKind::Read, Some(Locality::Remote)),
                (LayerKind::Read, Some(Locality::Local)),
                (LayerKind::Write, Some(Locality::Remote)),
                (LayerKind::Write, Some(Locality::Local)),
            ],
            Action::Receive(_) | Action::Wait(_) | Action::Compute { .. } => &[],
        };
        for &(kind, locality) in kinds {
            let layer = layers.entry(LayerKey { site: event.site, kind, locality }).or_default();
            held -= layer.flows.len();
            for lane in 0..event.ranks.len() {
                if held + layer.flows.len() > MOST_FLOWS {
                    break;
                }
                if let Action::Access { owner, reads, writes, element_bytes } = &event.action {
                    let count = product(weight, *if kind == LayerKind::Read { reads } else { writes }.at(lane));
                    let (source, destination) = (event.ranks[lane].0, owner.at(lane).0);
                    if count != Ok(0) && (source == destination) == (locality == Some(Locality::Local)) {
                        layer.add(
                            LayerFlow { source, destination, count, bytes: product(count, Ok(*element_bytes)) },
                            None,
                        );
                    }
                    continue;
                }
                expander.flows(event, lane..lane + 1, weight, &mut |flow| {
                    let destination = flow.destination.map_or(traffic.size, |rank| rank.0);
                    let (count, bytes) = (flow.destination.and(flow.messages), flow.destination.and(flow.bytes));
                    layer.add(LayerFlow { source: flow.source.0, destination, count, bytes }, flow.destination.err());
                });
            }
            held += layer.flows.len();
            if held > MOST_FLOWS {
                return;
            }
        }
    });
    if held > MOST_FLOWS {
        let message = format!("the report would hold more than {MOST_FLOWS} pairs, counted for each line");
        return Err(Diagnostic::error(message).with_note("use fewer ranks, or `--collectives none`"));
    }
    layers.retain(|_, layer| !layer.flows.is_empty());
    layers.values_mut().for_each(Layer::merge);
    Ok(layers)
}

#[derive(Default)]
pub struct Packer(Vec<u8>);

impl Packer {
    fn number(&mut self, mut number: u64) {
        while number >= 128 {
            self.0.push(number as u8 | 128);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    /// The flows must be sorted by source.
    pub fn add(&mut self, flows: impl IntoIterator<Item = LayerFlow>) {
        let mut previous = 0;
        for flow in flows {
            let distance = i64::from(flow.destination) - i64::from(flow.source);
            self.number((flow.source - previous).into());
            self.number(((distance << 1) ^ (distance >> 63)) as u64);
            self.number(flow.count.map_or(0, |count| count.saturating_add(1)));
            self.number(flow.bytes.map_or(0, |bytes| bytes.saturating_add(1)));
            previous = flow.source;
        }
    }

    /// Deflated, in base 64 without padding.
    pub fn finish(self) -> String {
        const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        let digits = |bytes: &[u8]| {
            let bits = bytes.iter().zip([16, 8, 0]).fold(0, |bits, (&byte, shift)| bits | usize::from(byte) << shift);
            (0..=bytes.len()).map(move |digit| char::from(DIGITS[bits >> (18 - 6 * digit) & 63]))
        };
        miniz_oxide::deflate::compress_to_vec_zlib(&self.0, 6).chunks(3).flat_map(digits).collect()
    }
}
