//! Sites as people read them: one number for each call path, and the line to show for it.
//!
//! Many programs call MPI only through wrappers such as `my_send`, whose one line says nothing. The line shown for a
//! site is therefore the innermost one outside wrappers.

use std::fmt;
use std::path::{Path, PathBuf};

use la_arena::Arena;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::diagnostic::Position;
use crate::files::real_path;
use crate::ir::Name;
use crate::traffic::{Frame, Site, SiteId};

type CallSpot = (Name, Option<Position>);

fn spot(frame: &Frame) -> CallSpot {
    (frame.function.clone(), frame.position.clone())
}

/// Gives equal call paths one site, however many copies of them the compiler made.
#[derive(Default)]
pub struct SiteTable {
    sites: Arena<Site>,
    known: FxHashMap<(Name, Vec<CallSpot>), SiteId>,
    working_folder: Option<PathBuf>,
}

impl SiteTable {
    /// `frames` are outermost first. Recursion is folded, and files in the working folder are named from there.
    pub fn intern(&mut self, operation: &str, frames: Vec<Frame>) -> SiteId {
        let here = self.working_folder.get_or_insert_with(|| real_path(Path::new(".")));
        let mut path: Vec<Frame> = Vec::new();
        for mut frame in frames {
            if let Some(position) = &mut frame.position {
                position.file = position.file.strip_prefix(&here).unwrap_or(&position.file).into();
            }
            path.truncate(path.iter().position(|outer| outer.function == frame.function).unwrap_or(path.len()));
            path.push(frame);
        }
        let operation = Name::from(operation);
        let key = (operation.clone(), path.iter().map(spot).collect());
        *self.known.entry(key).or_insert_with(|| self.sites.alloc(Site { path, operation, buffer: None }))
    }

    pub fn into_sites(self) -> Arena<Site> {
        self.sites
    }
}

/// A call in a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
pub struct CallLine {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: String,
}

impl From<&Frame> for CallLine {
    fn from(frame: &Frame) -> CallLine {
        let file = frame.position.as_ref().map(|position| position.file.display().to_string());
        let line = frame.position.as_ref().map(|position| position.line);
        CallLine { file, line, function: frame.function.to_string() }
    }
}

/// Names come from files that may hold anything, so control characters are kept from the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

impl fmt::Display for CallLine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((file, line)) = self.file.as_ref().zip(self.line) {
            write!(out, "at {}:{line} ", printable(file))?;
        }
        write!(out, "in {}", printable(&self.function))
    }
}

/// An MPI call as the programmer sees it. It stands for every call path that ends so.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
pub struct CallPlace {
    /// The innermost call outside wrappers. `None` if the trace has no call paths.
    #[serde(flatten)]
    pub at: Option<CallLine>,
    pub operation: String,
    /// The wrappers that lead from there to the MPI call.
    pub through: Vec<CallLine>,
}

impl CallPlace {
    fn new(site: &Site, wrappers: usize) -> CallPlace {
        let shown = site.path.len().saturating_sub(wrappers + 1);
        let through = site.path.iter().skip(shown + 1).map(CallLine::from).collect();
        CallPlace { at: site.path.get(shown).map(CallLine::from), operation: site.operation.to_string(), through }
    }
}

impl fmt::Display for CallPlace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", printable(&self.operation))?;
        self.at.iter().try_for_each(|line| write!(out, " {line}"))?;
        for (index, wrapper) in self.through.iter().enumerate() {
            write!(out, "{} {}", if index == 0 { ", through" } else { " and" }, printable(&wrapper.function))?;
            if let Some((file, line)) = wrapper.file.as_ref().zip(wrapper.line) {
                write!(out, " ({}:{line})", printable(file))?;
            }
        }
        Ok(())
    }
}

/// A site by its own line, as in "MPI_Recv at halo.c:12 in exchange".
pub fn describe(site: &Site) -> String {
    CallPlace::new(site, 0).to_string()
}

/// The place of each site.
pub struct Places {
    places: Vec<CallPlace>,
    of_site: Vec<usize>,
}

impl Places {
    /// A wrapper is a function in `named`, or one with a single line that leads to MPI and more than one line that
    /// calls it or a wrapper around it. A function that only one line calls hides nothing: its line is as telling.
    pub fn new(sites: &Arena<Site>, named: &[String]) -> Places {
        let mut lines: FxHashMap<&str, FxHashSet<CallSpot>> = FxHashMap::default();
        let mut callers: FxHashMap<&str, FxHashSet<CallSpot>> = FxHashMap::default();
        for (_, site) in sites.iter() {
            for (depth, frame) in site.path.iter().enumerate() {
                lines.entry(function_of(frame)).or_default().insert(spot(frame));
                callers.entry(function_of(frame)).or_default().extend(site.path[..depth].last().map(spot));
            }
        }
        let is_named = |frame: &Frame| named.iter().any(|name| name == function_of(frame));
        let mut known = indexmap::IndexSet::new();
        let place = |(_, site): (SiteId, &Site)| {
            let inner = site.path.iter().skip(1).rev();
            let thin = inner.take_while(|frame| is_named(frame) || lines[function_of(frame)].len() == 1);
            let hiding = thin.zip(1..).filter(|(frame, _)| is_named(frame) || callers[function_of(frame)].len() > 1);
            known.insert_full(CallPlace::new(site, hiding.last().map_or(0, |(_, count)| count))).0
        };
        let of_site = sites.iter().map(place).collect();
        Places { places: known.into_iter().collect(), of_site }
    }

    /// Equal for sites that share a place.
    pub fn number(&self, site: SiteId) -> usize {
        self.of_site[site.into_raw().into_u32() as usize]
    }

    pub fn of(&self, site: SiteId) -> &CallPlace {
        &self.places[self.number(site)]
    }
}

/// A frame's function as the source names it: without an offset, or a compiler's suffix such as `._omp_fn.0`.
pub fn function_of(frame: &Frame) -> &str {
    frame.function.split(['+', '.']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::tests::samples::frames;

    fn shown(paths: &[&str], named: &[&str]) -> Vec<String> {
        let mut table = SiteTable::default();
        let ids: Vec<SiteId> = paths.iter().map(|path| table.intern("MPI_Send", frames(path))).collect();
        let named: Vec<String> = named.iter().map(|name| name.to_string()).collect();
        let places = Places::new(&table.into_sites(), &named);
        ids.iter().map(|&site| places.of(site).to_string()).collect()
    }

    #[test]
    fn wrappers_of_wrappers_are_seen_through() {
        assert_eq!(
            shown(&["main:1 halo:10 send:20 checked:30", "main:1 halo:11 send:20 checked:30"], &[])[1],
            "MPI_Send at a.c:11 in halo, through send (a.c:20) and checked (a.c:30)"
        );
    }

    #[test]
    fn a_function_with_one_caller_or_several_calls_is_no_wrapper_unless_named() {
        assert_eq!(shown(&["main:1 step:10"], &[]), ["MPI_Send at a.c:10 in step"]);
        let paths = ["main:1 swap:10", "main:2 swap:11"];
        assert_eq!(shown(&paths, &[])[0], "MPI_Send at a.c:10 in swap");
        assert_eq!(shown(&paths, &["swap", "main"])[0], "MPI_Send at a.c:1 in main, through swap (a.c:10)");
    }

    #[test]
    fn recursion_is_folded() {
        let mut table = SiteTable::default();
        let deep = table.intern("MPI_Send", frames("main:1 cycle:5 coarsen:9 cycle:5 coarsen:9 cycle:7"));
        assert_eq!(deep, table.intern("MPI_Send", frames("main:1 cycle:7")));
    }
}
