//! Where the edits of a transformation lie: in which functions, and under which `#if` arms.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Outsiders;
use crate::front::{ConfigurationSwitch, HeldSwitches, Location, Variations};
use crate::ir::{FunctionId, Span, Storage};
use crate::rewrite::Transformation;
use crate::rewrite::round::Round;
use crate::rewrite::sharing::readers;
use crate::source::{Edit, SourceFile};

pub struct EditScope {
    pub functions: BTreeSet<FunctionId>,
    /// Of those functions.
    pub spans: Vec<Span>,
    /// What must hold for all edits to be compiled, and with MPI's own names.
    pub needed: HeldSwitches,
    /// What holds wherever any of them is compiled.
    pub implied: HeldSwitches,
    /// If they all lie in one file of one unit, that file and a token before the first.
    pub start: Option<(Arc<SourceFile>, Span)>,
    /// Files outside the program may run the edited code.
    pub is_library: bool,
    /// One that includes it.
    pub includer: Option<PathBuf>,
}

pub struct Functions<'a> {
    round: Round<'a>,
    variations: &'a Variations<'a>,
    outsiders: &'a Outsiders,
    /// Those that outsiders can link to, and name or reach from text that they include. `None` if they use nothing of the program.
    entries: Option<Vec<FunctionId>>,
    /// Those that they may run. `None` for all.
    reached: OnceCell<Option<FxHashSet<FunctionId>>>,
    /// By unit.
    places: Vec<OnceCell<Vec<(FunctionId, Location)>>>,
}

impl<'a> Functions<'a> {
    pub fn new(round: Round<'a>, variations: &'a Variations<'a>, outsiders: &'a Outsiders) -> Functions<'a> {
        let (loaded, program) = (round.loaded, &round.loaded.program);
        // No other program can link to the file of `main`, unless it can do without that function.
        let is_fixed = |&span: &Span| {
            loaded
                .locate_enclosing(span)
                .is_some_and(|it| variations.around(span.unit, &it.file.path, it.bytes.start).is_empty())
        };
        let main_unit = program.main.map(|main| program[main].span).filter(is_fixed).map(|span| span.unit);
        // A file that includes a function has a copy of its own, which reaches this program by external names alone.
        let is_included = |&id: &FunctionId| {
            outsiders.include_any() && outsiders.includer(&program.sources.position(program[id].span).file).is_some()
        };
        let included: Vec<FunctionId> = program.definitions().map(|(id, _)| id).filter(is_included).collect();
        let (has_copies, copied) = (!included.is_empty(), program.reachable_from(included));
        let is_linkable = |internal: bool, span: Span| !internal && Some(span.unit) != main_unit;
        let is_entry = |&id: &FunctionId| {
            let function = &program[id];
            is_linkable(function.internal, function.span)
                && (outsiders.name(&function.name) || has_copies && copied.as_ref().is_none_or(|all| all.contains(&id)))
        };
        let entries: Vec<FunctionId> = program.definitions().map(|(id, _)| id).filter(is_entry).collect();
        // A variable may hold the address of a function.
        let variables = program.variables.values().filter(|it| matches!(it.storage, Storage::Static { .. }));
        let mut names = variables.filter(|it| is_linkable(it.internal, it.span)).filter_map(|it| it.name.as_ref());
        let is_used = !entries.is_empty() || names.any(|name| has_copies || outsiders.name(name));
        let places = program.sources.units.iter().map(|_| OnceCell::new()).collect();
        Functions {
            round,
            variations,
            outsiders,
            entries: is_used.then_some(entries),
            reached: OnceCell::new(),
            places,
        }
    }

    pub fn has_outside_callers(&self) -> bool {
        self.entries.is_some()
    }

    /// The function that an edit lies in or next to, in the unit of the site if that has it.
    fn host(&self, edit: &Edit, site: Span) -> Option<&(FunctionId, Location)> {
        let (loaded, program) = (self.round.loaded, &self.round.loaded.program);
        let mut units = readers(self.round.draft, loaded, &edit.file);
        units.sort_by_key(|&unit| unit != site.unit);
        let mut places = units.into_iter().flat_map(|unit| {
            self.places[unit as usize].get_or_init(|| {
                let own = program.definitions().filter(|&(id, _)| program[id].span.unit == unit);
                own.filter_map(|(id, _)| Some((id, loaded.locate_enclosing(program[id].span)?))).collect()
            })
        });
        places.find(|(_, it)| it.file.path == edit.file && (it.bytes.start..=it.bytes.end).contains(&edit.bytes.start))
    }

    pub fn stretch(&self, transformation: &Transformation) -> EditScope {
        let (loaded, variations) = (self.round.loaded, self.variations);
        let (program, site) = (&loaded.program, transformation.sites.first().copied().unwrap_or_default());
        let hosted = transformation.edits.iter().filter_map(|edit| Some((edit, self.host(edit, site)?)));
        let hosted: Vec<(&Edit, &(FunctionId, Location))> = hosted.collect();
        let ends = hosted.iter().flat_map(|&(edit, &(function, _))| {
            let unit = program[function].span.unit;
            [edit.bytes.start, edit.bytes.end].map(|offset| (unit, variations.around(unit, &edit.file, offset)))
        });
        let (ends, mut needed, mut implied): (Vec<(u32, BTreeSet<ConfigurationSwitch>)>, HeldSwitches, HeldSwitches) =
            (ends.collect(), HeldSwitches::new(), HeldSwitches::new());
        let test = |unit: u32, switch: ConfigurationSwitch| {
            variations.test(switch, Span { unit, first: u32::MAX, last: u32::MAX })
        };
        for (unit, around) in &ends {
            let is_everywhere = |&&switch: &&ConfigurationSwitch| {
                let is_alike = |other_unit: u32, other: ConfigurationSwitch| match other_unit == *unit {
                    true => other == switch,
                    false => test(*unit, switch).is_some_and(|own| test(other_unit, other) == Some(own)),
                };
                ends.iter().all(|(other_unit, others)| others.iter().any(|&other| is_alike(*other_unit, other)))
            };
            needed.entry(*unit).or_default().extend(around.iter().chain(variations.for_mpi(*unit)));
            implied.entry(*unit).or_default().extend(around.iter().filter(is_everywhere));
        }
        needed.retain(|_, own| !own.is_empty());
        let functions: BTreeSet<FunctionId> = hosted.iter().map(|(_, host)| host.0).collect();
        let first = transformation.edits.iter().min_by_key(|edit| edit.bytes.start);
        let first = first.filter(|first| transformation.edits.iter().all(|edit| edit.file == first.file));
        let start = first.zip(ends.first()).and_then(|(first, &(unit, _))| {
            let file = loaded.file(&first.file)?;
            let token = loaded.token_by(unit, &file, first.bytes.start);
            Some((file, Span { unit, first: token, last: token }))
        });
        let reached = || self.reached.get_or_init(|| program.reachable_from(self.entries.clone().unwrap_or_default()));
        let is_run = |(edit, (function, place)): &(&Edit, &(FunctionId, Location))| {
            let is_within = place.bytes.start < edit.bytes.start && edit.bytes.start < place.bytes.end;
            is_within && Some(*function) != program.main && reached().as_ref().is_none_or(|all| all.contains(function))
        };
        let is_library = self.has_outside_callers() && hosted.iter().any(is_run);
        let spans = functions.iter().map(|&it| program[it].span).collect();
        let includer = hosted.iter().find_map(|(edit, _)| self.outsiders.includer(&edit.file)).map(PathBuf::from);
        EditScope { functions, spans, needed, implied, start, is_library, includer }
    }
}
