//! Tries the usual layouts for as many processors, and ranks them by what the slowest processor would spend.

use super::Study;
use super::layout::{AxisFormat, Overrides, ProcessorLayout, ProcessorShape, Redistribution};
use super::tally::{Balance, Catalogue};
use crate::diagnostic::{Diagnostic, Result};

/// Of the grids with one number of dimensions, the squarest are tried.
const MOST_GRIDS: usize = 5;

/// More distributed dimensions than these are not tried.
const MOST_DIMENSIONS: usize = 3;

#[derive(Debug, serde::Serialize)]
pub struct Suggestion {
    /// The options that give this layout.
    pub options: String,
    pub is_current: bool,
    #[serde(flatten)]
    pub balance: Balance,
}

/// The grids of `processors` with that many dimensions, none of them 1.
fn grids(processors: i128, dimensions: usize) -> Vec<Vec<i128>> {
    if dimensions == 1 {
        return vec![vec![processors]];
    }
    let firsts = (2..processors).filter(|first| processors % first == 0);
    let mut all: Vec<Vec<i128>> = firsts
        .flat_map(|first| {
            grids(processors / first, dimensions - 1).into_iter().map(move |rest| [vec![first], rest].concat())
        })
        .collect();
    all.sort_by_key(|grid| grid.iter().sum::<i128>());
    all.truncate(MOST_GRIDS);
    all
}

impl Study<'_> {
    /// Templates with as many dimensions change together, since their arrays usually meet in the same statements.
    fn candidates(&self, base: &Overrides, processors: i128, dimensions: usize) -> Vec<Overrides> {
        let alike =
            self.mapping.templates.iter().filter(|template| !template.is_nodes && template.extents.len() == dimensions);
        let shortest = alike.clone().flat_map(|template| &template.extents).copied().min().unwrap_or(1);
        let name = if let [only] = alike.collect::<Vec<_>>()[..] { only.name.as_str() } else { "" };
        let mut candidates = Vec::new();
        for spread in (1..1usize << dimensions).filter(|spread| spread.count_ones() as usize <= MOST_DIMENSIONS) {
            for grid in grids(processors, spread.count_ones() as usize) {
                // Between block and cyclic lies a block size that gives each processor about four blocks.
                let between = (1i128 << (shortest / grid.iter().max().unwrap_or(&1) / 4).max(1).ilog2()).min(64);
                for kind in [AxisFormat::Block(None), AxisFormat::Cyclic(1), AxisFormat::Cyclic(between)] {
                    let formats = (0..dimensions)
                        .map(|dimension| if spread >> dimension & 1 == 1 { kind } else { AxisFormat::Whole });
                    let wanted = Redistribution { template: name.to_owned(), formats: formats.collect() };
                    let distribute = base
                        .distribute
                        .iter()
                        .filter(|other| other.formats.len() != dimensions)
                        .cloned()
                        .chain([wanted]);
                    candidates.push(Overrides {
                        nodes: Some(ProcessorShape(grid.clone())),
                        distribute: distribute.collect(),
                    });
                }
            }
        }
        candidates
    }

    /// Best first.
    pub fn suggest(&self, base: &Overrides) -> Result<Vec<Suggestion>> {
        let current = ProcessorLayout::new(&self.mapping, base)?;
        let mut dimensions: Vec<usize> =
            self.mapping.arrays.iter().map(|array| self.mapping.templates[array.template].extents.len()).collect();
        dimensions.sort_unstable();
        dimensions.dedup();
        let others =
            dimensions.into_iter().flat_map(|dimensions| self.candidates(base, current.processors.into(), dimensions));
        let mut layouts = vec![(base.clone(), current.clone())];
        for (overrides, layout) in others
            .filter_map(|overrides| Some((overrides.clone(), ProcessorLayout::new(&self.mapping, &overrides).ok()?)))
        {
            if layouts.iter().all(|(_, known)| !known.places_alike(&layout, &self.mapping)) {
                layouts.push((overrides, layout));
            }
        }
        let mut suggestions = Vec::new();
        for (index, (overrides, layout)) in layouts.iter().enumerate() {
            let mut catalogue = Catalogue::new(&self.loaded.program, &self.mapping, layout);
            let balance = Balance::of(&self.tally(layout, &mut catalogue, true)?.0, layout.processors);
            match balance {
                Some(balance) => {
                    suggestions.push(Suggestion { options: overrides.to_string(), is_current: index == 0, balance })
                }
                None if index > 0 => {}
                None => {
                    let error =
                        Diagnostic::error("layouts cannot be ranked while counts are unknown").with_note("add `--run`");
                    return Err(catalogue
                        .findings
                        .iter()
                        .fold(error, |error, finding| error.with_note(finding.to_string())));
                }
            }
        }
        suggestions.sort_by(|one, other| {
            one.balance.cost.total_cmp(&other.balance.cost).then(one.balance.remote.cmp(&other.balance.remote))
        });
        Ok(suggestions)
    }
}
