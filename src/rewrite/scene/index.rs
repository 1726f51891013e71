//! What an editor looks up in its function, kept so that a question does not cost as much as the function is long.

use std::cell::{OnceCell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::FunctionEditor;
use crate::front::Location;
use crate::ir::{Program, RegionId, Statement};
use crate::source::words;

#[derive(Default)]
pub struct Index {
    pub(super) body: OnceCell<Option<Location>>,
    blocks: RefCell<FxHashMap<RegionId, Items>>,
    /// Of each item of those blocks.
    positions: RefCell<FxHashMap<RegionId, usize>>,
    /// All that the function's text mentions, or its macros declare.
    names: OnceCell<FxHashSet<String>>,
}

/// The statements of a block from one of them to its end, with each label as an item of its own.
#[derive(Clone, Default)]
pub struct Items {
    all: Rc<[RegionId]>,
    start: usize,
    last_declaration: Option<usize>,
}

impl Deref for Items {
    type Target = [RegionId];

    fn deref(&self) -> &[RegionId] {
        &self.all[self.start..]
    }
}

impl Items {
    fn of(program: &Program, block: RegionId) -> Items {
        let (mut all, mut pending) = (Vec::new(), vec![block]);
        while let Some(region) = pending.pop() {
            match region == block || program[region].statement == Some(Statement::Labelled) {
                true => pending.extend(program[region].children().into_iter().rev()),
                false => all.push(region),
            }
        }
        let last_declaration = all.iter().rposition(|&it| program[it].statement == Some(Statement::Declaration));
        Items { all: all.into(), start: 0, last_declaration }
    }

    pub fn skipping(&self, count: usize) -> Items {
        Items { start: self.all.len().min(self.start + count), ..self.clone() }
    }

    /// With the item before the first, if the block has one.
    pub fn with_previous(&self) -> Option<Items> {
        Some(Items { start: self.start.checked_sub(1)?, ..self.clone() })
    }

    pub fn has_declaration(&self) -> bool {
        self.last_declaration >= Some(self.start)
    }
}

/// The names that new variables of one function have been given.
#[derive(Default)]
pub struct GivenNames {
    names: RefCell<FxHashSet<String>>,
    /// For each stem, the number below which all names are in use.
    numbers: RefCell<FxHashMap<&'static str, usize>>,
}

impl GivenNames {
    pub fn add(&self, names: &[String]) {
        self.names.borrow_mut().extend(names.iter().cloned());
    }
}

impl FunctionEditor<'_> {
    pub fn items(&self, block: RegionId) -> Items {
        let list = || {
            let items = Items::of(self.context.program, block);
            self.index.positions.borrow_mut().extend(items.iter().copied().zip(0..));
            items
        };
        self.index.blocks.borrow_mut().entry(block).or_insert_with(list).clone()
    }

    /// A statement and those after it. `None` unless it is an item of a block.
    pub fn items_from(&self, statement: RegionId) -> Option<Items> {
        let items = self.items(self.block_around(statement)?);
        Some(items.skipping(*self.index.positions.borrow().get(&statement)?))
    }

    pub fn items_after(&self, statement: RegionId) -> Items {
        self.items_from(statement).map(|items| items.skipping(1)).unwrap_or_default()
    }

    fn names(&self) -> &FxHashSet<String> {
        self.index.names.get_or_init(|| {
            let (program, function) = (self.context.program, &self.context.program[self.function]);
            let whole = self.context.loaded.locate_enclosing(function.span).map_or(self.body.clone(), |it| it.bytes);
            let locals = function.definition().into_iter().flat_map(|it| it.locals.iter().chain(&it.parameters));
            let declared = locals.filter_map(|&local| program[local].name.as_deref());
            words::names(&self.file.text, whole).chain(declared).map(str::to_owned).collect()
        })
    }

    /// An unused name that nothing else is given.
    pub fn new_name(&self, stem: &'static str, given: &GivenNames) -> String {
        let name = self.unused_name(stem, given);
        given.add(std::slice::from_ref(&name));
        name
    }

    /// `stem`, or `stem_2` and so on: a name that means nothing in this function.
    pub fn unused_name(&self, stem: &'static str, given: &GivenNames) -> String {
        let (program, loaded) = (self.context.program, self.context.loaded);
        let (span, root) = (program[self.function].span, program[self.function].definition().map(|it| it.root));
        let is_unused = |name: &String| {
            !given.names.borrow().contains(name)
                && !self.names().contains(name)
                && !loaded.is_macro(name, span)
                && root.is_none_or(|root| loaded.meaning(name, program[root].span).is_none())
        };
        let mut numbers = given.numbers.borrow_mut();
        let number = numbers.entry(stem).or_insert(1);
        loop {
            let name = if *number == 1 { stem.to_owned() } else { format!("{stem}_{number}") };
            if is_unused(&name) {
                return name;
            }
            *number += 1;
        }
    }
}
