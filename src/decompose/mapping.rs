//! What the directives mean for one program: its templates, its aligned arrays, and where its statements run.
//!
//! Invariant: template positions count from 0, whatever bounds the directive gave.

use std::fmt;

use rustc_hash::FxHashMap;

use super::constants::ConstantVariables;
use super::constraints::{Affine, AffineSymbol};
use super::directive::{self, Expression, LayoutDirective, Subscript, SubscriptedName};
use super::layout::{self, AxisFormat, MOST_PROCESSORS, Nodes, checked_size};
use super::macros::{ExpandedDirectives, is_directive};
use crate::algebra::Interval;
use crate::diagnostic::{Diagnostic, Position, Result};
use crate::front::{Loaded, NameMeaning};
use crate::ir::{BinaryOp, Loop, Name, Pragma, Program, RegionId, RegionKind, Span, Statement, Type, VariableId};

type MappingResult<T> = std::result::Result<T, String>;

#[derive(Debug)]
pub struct IndexTemplate {
    pub name: String,
    pub position: Position,
    lower_bounds: Vec<i128>,
    pub extents: Vec<i128>,
    pub formats: Option<Vec<AxisFormat>>,
    pub nodes: Option<Nodes>,
    /// A `nodes` directive counts as a template with one position a processor, since `on` may name either.
    pub is_nodes: bool,
}

/// Where an array's element lies in one dimension of its template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AxisAlignment {
    /// A sum in which symbol `d` is the element's subscript `d`. It has at most one symbol.
    At(Affine),
    /// Every processor along that dimension has a copy.
    Replicated,
}

#[derive(Debug)]
pub struct Array {
    pub variable: VariableId,
    pub name: Name,
    pub template: usize,
    pub alignment: Vec<AxisAlignment>,
    pub extents: Vec<i128>,
    pub element_bytes: i128,
    /// The array is whatever memory the variable is made to point to.
    pub is_pointer: bool,
    /// Of the directive, if it stands outside functions.
    pub at_file_scope: Option<Span>,
}

/// Makes a region run on the owner of a template's element.
#[derive(Debug)]
pub struct WorkPlacement {
    pub template: usize,
    /// `None` keeps the coordinate of the placement around this one, if that is on the same template, and else is 0.
    pub positions: Vec<Option<Expression>>,
    pub names: FxHashMap<String, NameMeaning>,
    pub span: Span,
}

/// What a directive makes happen on entering a region.
#[derive(Debug)]
pub enum MappingAction {
    Place(WorkPlacement),
    /// A local array becomes distributed.
    Bind(usize),
    Invalidate(Vec<usize>),
}

#[derive(Debug, Default)]
pub struct Mapping {
    pub templates: Vec<IndexTemplate>,
    pub arrays: Vec<Array>,
    pub actions: FxHashMap<RegionId, Vec<MappingAction>>,
}

impl fmt::Display for IndexTemplate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.name)?;
        self.extents.iter().try_for_each(|extent| write!(out, "[{extent}]"))
    }
}

impl AxisAlignment {
    /// `None` if the element is replicated.
    pub fn position(&self, subscripts: &[Affine]) -> Option<Affine> {
        let AxisAlignment::At(position) = self else { return None };
        let scaled = position.coefficients.iter().map(|&(dimension, scale)| subscripts[dimension.0].clone() * scale);
        Some(scaled.fold(position.constant.into(), |total, part| total + part))
    }
}

impl Array {
    /// The bytes between neighbours in a dimension.
    pub fn stride(&self, dimension: usize) -> i128 {
        self.extents[dimension + 1..].iter().product::<i128>() * self.element_bytes
    }
}

/// The pragmas that may be ours, in source order, each with the statement that follows it.
fn directives(program: &Program) -> Vec<(&Pragma, Option<RegionId>)> {
    let inside =
        program.regions.iter().flat_map(|(id, region)| region.pragmas.iter().map(move |pragma| (pragma, Some(id))));
    let mut found: Vec<_> = program.pragmas.iter().map(|pragma| (pragma, None)).chain(inside).collect();
    found.retain(|(pragma, _)| is_directive(&pragma.text));
    found.sort_by_key(|(pragma, _)| (pragma.span.unit, pragma.span.first));
    found
}

/// Whether the program has any of XcalableMP's directives.
pub fn has_directives(program: &Program) -> bool {
    directives(program).iter().any(|(pragma, _)| pragma.text.trim_start().starts_with("xmp"))
}

impl Mapping {
    pub fn of(loaded: &Loaded) -> Result<Mapping> {
        let constants = ConstantVariables::of(&loaded.program);
        let mut mapping = Mapping::default();
        for unit in directives(&loaded.program).chunk_by(|one, other| one.0.span.unit == other.0.span.unit) {
            let expansions = ExpandedDirectives::of(loaded, unit[0].0.span)?;
            for &(pragma, region) in unit {
                let mut reader = MappingReader { loaded, constants: &constants, mapping: &mut mapping, pragma, region };
                let directives = directive::parse(expansions.text(loaded, pragma));
                let outcome =
                    directives.and_then(|all| all.into_iter().try_for_each(|directive| reader.read(directive)));
                outcome.map_err(|message| Diagnostic::error(message).at(pragma.position.clone()))?;
            }
        }
        if mapping.arrays.is_empty() {
            return Err(Diagnostic::error("no array is distributed").with_note(
                "declare `#pragma xmp nodes`, `template` and `distribute`, and `align` each array with a template",
            ));
        }
        Ok(mapping)
    }

    pub fn array_of(&self, variable: VariableId) -> Option<usize> {
        self.arrays.iter().position(|array| array.variable == variable)
    }

    pub fn actions(&self, region: RegionId) -> &[MappingAction] {
        self.actions.get(&region).map_or(&[], Vec::as_slice)
    }
}

/// Adds one directive to the mapping.
struct MappingReader<'a> {
    loaded: &'a Loaded,
    constants: &'a ConstantVariables<'a>,
    mapping: &'a mut Mapping,
    pragma: &'a Pragma,
    region: Option<RegionId>,
}

impl MappingReader<'_> {
    fn read(&mut self, directive: LayoutDirective) -> MappingResult<()> {
        match directive {
            LayoutDirective::Nodes(nodes) => self.nodes(nodes),
            LayoutDirective::Template(template) => self.template(template),
            LayoutDirective::Distribute { template, nodes } => self.distribute(&template, &nodes),
            LayoutDirective::Align { array, with } => self.align(&array, &with),
            LayoutDirective::Loop { indices, on } => self.nest(indices, &on),
            LayoutDirective::Task(on) => self.place(self.statement()?, &on, &[]),
            LayoutDirective::Invalidate(names) => {
                let array = |name: &String| {
                    self.mapping.array_of(self.variable(name)?).ok_or(format!("`{name}` is not aligned"))
                };
                let action = MappingAction::Invalidate(names.iter().map(array).collect::<MappingResult<_>>()?);
                self.statement().map(|region| self.mapping.actions.entry(region).or_default().push(action))
            }
        }
    }

    fn statement(&self) -> MappingResult<RegionId> {
        self.region.ok_or_else(|| "this directive belongs inside a function, before a statement".into())
    }

    fn variable(&self, name: &str) -> MappingResult<VariableId> {
        match self.loaded.meaning(name, self.pragma.span) {
            Some(NameMeaning::Variable(variable)) => Ok(variable),
            _ => Err(format!("no variable `{name}` is declared before this directive")),
        }
    }

    fn named_constant(&self, name: &str) -> MappingResult<Affine> {
        let value = match self.loaded.meaning(name, self.pragma.span) {
            Some(NameMeaning::Enumerator(value)) => Some(value),
            Some(NameMeaning::Variable(variable)) => self.constants.variable(variable),
            _ => None,
        };
        value
            .map(Affine::from)
            .ok_or_else(|| format!("`{name}` is not a constant here; a macro can be set with -D{name}=N"))
    }

    fn constant(&self, expression: &Expression) -> MappingResult<i128> {
        Ok(expression.affine(&|name| self.named_constant(name))?.constant)
    }

    /// The latest template or nodes of that name, which the reference must fit.
    fn find(&self, reference: &SubscriptedName) -> MappingResult<usize> {
        let (name, templates) = (&reference.name, &self.mapping.templates);
        let index = templates.iter().rposition(|template| template.name == *name);
        let index = index.ok_or_else(|| format!("no template `{name}` is declared before this directive"))?;
        match (templates[index].extents.len(), reference.subscripts.len()) {
            (declared, given) if declared == given => Ok(index),
            (declared, given) => Err(format!("`{name}` has {declared} dimensions, but {given} are given")),
        }
    }

    /// A header that several files include declares each template once.
    fn declare(&mut self, reference: SubscriptedName, bounds: Vec<(i128, i128)>, nodes: Option<Nodes>) {
        let (name, position) = (reference.name, self.pragma.position.clone());
        let (lower_bounds, extents): (Vec<_>, Vec<_>) = bounds.into_iter().unzip();
        let is_same = |old: &IndexTemplate| {
            old.lower_bounds == lower_bounds && old.extents == extents && (nodes.is_none() || old.nodes == nodes)
        };
        if !self.mapping.templates.iter().rfind(|old| old.name == name).is_some_and(is_same) {
            let (is_nodes, formats) =
                (nodes.is_some(), nodes.as_ref().map(|_| vec![AxisFormat::Cyclic(1); extents.len()]));
            self.mapping.templates.push(IndexTemplate {
                name,
                position,
                lower_bounds,
                extents,
                formats,
                nodes,
                is_nodes,
            });
        }
    }

    fn nodes(&mut self, reference: SubscriptedName) -> MappingResult<()> {
        let extent = |subscript: &Subscript| match subscript {
            Subscript::Star => Ok(None),
            Subscript::Value(extent) => checked_size(self.constant(extent)?).map(Some),
            _ => Err("a dimension of `nodes` is a number or `*`".to_owned()),
        };
        let extents: Vec<Option<i128>> = reference.subscripts.iter().map(extent).collect::<MappingResult<_>>()?;
        let bounds = vec![(reference.parenthesised.into(), MOST_PROCESSORS); extents.len()];
        let nodes = Nodes { extents, parenthesised: reference.parenthesised };
        self.declare(reference, bounds, Some(nodes));
        Ok(())
    }

    fn template(&mut self, reference: SubscriptedName) -> MappingResult<()> {
        let bounds = |subscript: &Subscript| match subscript {
            Subscript::Value(extent) => Ok((reference.parenthesised.into(), checked_size(self.constant(extent)?)?)),
            Subscript::Range(Some(low), Some(high)) => {
                let low = self.constant(low)?;
                Ok((low, checked_size(self.constant(high)? - low + 1)?))
            }
            _ => Err("a template's size must be a constant, as in `t[N]` or `t(0:N-1)`".to_owned()),
        };
        let bounds = reference.subscripts.iter().map(bounds).collect::<MappingResult<_>>()?;
        self.declare(reference, bounds, None);
        Ok(())
    }

    fn distribute(&mut self, template: &SubscriptedName, onto: &str) -> MappingResult<()> {
        let index = self.find(template)?;
        let formats = layout::formats(template, |size| checked_size(self.constant(size)?))?;
        let nodes = self
            .mapping
            .templates
            .iter()
            .rfind(|nodes| nodes.is_nodes && nodes.name == onto)
            .and_then(|nodes| nodes.nodes.clone());
        let nodes = nodes.ok_or_else(|| format!("no nodes `{onto}` are declared before this directive"))?;
        let spread = formats.iter().filter(|&&format| format != AxisFormat::Whole).count();
        let template = &mut self.mapping.templates[index];
        if spread != nodes.extents.len() {
            return Err(format!("{spread} dimensions are distributed, but `{onto}` has {}", nodes.extents.len()));
        }
        if template.formats.as_ref().is_some_and(|old| *old != formats || template.nodes.as_ref() != Some(&nodes)) {
            return Err(format!("`{}` is already distributed in another way", template.name));
        }
        (template.formats, template.nodes) = (Some(formats), Some(nodes));
        Ok(())
    }

    /// The alignment of each of the template's dimensions.
    fn alignment(
        &self,
        array: &SubscriptedName,
        with: &SubscriptedName,
        template: &IndexTemplate,
    ) -> MappingResult<Vec<AxisAlignment>> {
        let dummy = |name: &str| {
            array
                .subscripts
                .iter()
                .position(|one| matches!(one, Subscript::Value(Expression::Name(dummy)) if dummy == name))
        };
        let mut colons =
            (0..array.subscripts.len()).filter(|&index| array.subscripts[index] == Subscript::Range(None, None));
        let mut alignment = Vec::new();
        for (subscript, lower) in with.subscripts.iter().zip(&template.lower_bounds) {
            let position = match subscript {
                Subscript::Star => None,
                Subscript::Value(value) => {
                    let name = |name: &str| {
                        dummy(name).map_or_else(|| self.named_constant(name), |index| Ok(AffineSymbol(index).into()))
                    };
                    Some(value.affine(&name)? + -lower)
                }
                Subscript::Range(None, None) => {
                    Some(AffineSymbol(colons.next().ok_or("the array has fewer `:` than the template")?).into())
                }
                _ => return Err("a template's subscript in `align` is `*`, `:` or a sum such as `2*i+1`".into()),
            };
            if position.as_ref().is_some_and(|position| position.coefficients.len() > 1) {
                return Err("a template's subscript in `align` may use only one of the array's".into());
            }
            alignment.push(position.map_or(AxisAlignment::Replicated, AxisAlignment::At));
        }
        Ok(alignment)
    }

    fn align(&mut self, array: &SubscriptedName, with: &SubscriptedName) -> MappingResult<()> {
        let (variable, index, name) = (self.variable(&array.name)?, self.find(with)?, &array.name);
        let (program, template) = (&self.loaded.program, &self.mapping.templates[index]);
        let alignment = self.alignment(array, with, template)?;
        let is_pointer = matches!(program.types[program[variable].ty], Type::Pointer(_));
        if is_pointer && program[variable].address_taken {
            return Err(format!(
                "`{name}` is a pointer whose own address is taken; assign the allocation to it instead"
            ));
        }
        let (extents, element_bytes) = self.constants.shape(program[variable].ty);
        if extents.len() < array.subscripts.len() {
            return Err(format!("`{name}` has {} dimensions, but {} are given", extents.len(), array.subscripts.len()));
        }
        let positions =
            || {
                let both = alignment.iter().zip(&template.extents);
                both.filter_map(|(alignment, &extent)| {
                    if let AxisAlignment::At(position) = alignment { Some((position, extent)) } else { None }
                })
            };
        // A pointer's array is as long as its template allows.
        let room = positions().filter_map(|(position, extent)| match position.coefficient(AffineSymbol(0)) {
            0 => None,
            scale if scale > 0 => Some((extent - 1 - position.constant) / scale + 1),
            scale => Some(position.constant / -scale + 1),
        });
        let first = extents[0].or(room.min());
        let extents: Option<Vec<i128>> = [first]
            .into_iter()
            .chain(extents[1..].iter().copied())
            .map(|extent| extent.filter(|&extent| extent > 0))
            .collect();
        let (extents, element_bytes) =
            extents.zip(element_bytes).ok_or_else(|| format!("the size of `{name}` is not a constant"))?;
        if extents
            .iter()
            .try_fold(element_bytes, |bytes, &extent| bytes.checked_mul(extent))
            .is_none_or(|bytes| bytes >= 1 << 62)
        {
            return Err(format!("`{name}` is larger than any memory"));
        }
        for (position, extent) in positions() {
            let reach = position.interval(|symbol| Interval { low: 0, high: extents[symbol.0] - 1 });
            if reach.low < 0 || reach.high >= extent {
                return Err(format!(
                    "`{name}` does not fit in {template}: it reaches positions {} to {} of {extent}",
                    reach.low, reach.high
                ));
            }
        }
        match self.mapping.array_of(variable).map(|old| &self.mapping.arrays[old]) {
            Some(old) if old.template == index && old.alignment == alignment => return Ok(()),
            Some(_) => return Err(format!("`{name}` is already aligned in another way")),
            None => {}
        }
        if let Some(region) = self.region {
            self.mapping.actions.entry(region).or_default().push(MappingAction::Bind(self.mapping.arrays.len()));
        }
        let (name, at_file_scope) = (name.as_str().into(), self.region.is_none().then_some(self.pragma.span));
        self.mapping.arrays.push(Array {
            variable,
            name,
            template: index,
            alignment,
            extents,
            element_bytes,
            is_pointer,
            at_file_scope,
        });
        Ok(())
    }

    /// Places the body of each loop of the nest, as far as the indices that are bound there tell.
    fn nest(&mut self, listed: Vec<String>, on: &SubscriptedName) -> MappingResult<()> {
        let (program, statement) = (&self.loaded.program, self.statement()?);
        if program[statement].statement != Some(Statement::For) {
            return Err("`loop` must stand just before a `for` statement".into());
        }
        let used: Vec<&str> = on
            .subscripts
            .iter()
            .flat_map(|one| if let Subscript::Value(value) = one { value.names() } else { Vec::new() })
            .collect();
        let mut loops: Vec<(RegionId, String)> = Vec::new();
        for region in program.regions_in(statement) {
            let RegionKind::Loop(Loop { step: Some(step), body, .. }) = program[region].kind else { continue };
            let stepped = program.instructions_in(step).flat_map(|instruction| program[instruction].outputs());
            let names = stepped.filter_map(|&place| program[program.root_variable(place)?].name.as_deref());
            let is_index = |name: &&str| {
                if listed.is_empty() { used.contains(name) } else { listed.iter().any(|one| one == name) }
            };
            loops.extend(names.filter(is_index).map(|name| (body, name.to_owned())));
        }
        if let Some(missing) = listed.iter().find(|name| loops.iter().all(|(_, index)| index != *name)) {
            return Err(format!("no loop of this nest steps `{missing}`"));
        }
        if loops.is_empty() {
            return self.place(statement, on, &[]);
        }
        for &(body, _) in &loops {
            let span = program[body].span;
            let encloses =
                |outer: RegionId| program[outer].span.first <= span.first && span.last <= program[outer].span.last;
            let is_unbound = |name: &&str| !loops.iter().any(|(outer, index)| index == name && encloses(*outer));
            let unbound: Vec<&str> = loops.iter().map(|(_, name)| name.as_str()).filter(is_unbound).collect();
            self.place(body, on, &unbound)?;
        }
        Ok(())
    }

    fn place(&mut self, region: RegionId, on: &SubscriptedName, unbound: &[&str]) -> MappingResult<()> {
        let (template, span) = (self.find(on)?, self.loaded.program[region].span);
        let mut placement =
            WorkPlacement { template, positions: Vec::new(), names: FxHashMap::default(), span: self.pragma.span };
        for (subscript, &lower) in on.subscripts.iter().zip(&self.mapping.templates[template].lower_bounds) {
            let value = match subscript {
                Subscript::Value(value) | Subscript::Range(Some(value), _) => Some(value),
                Subscript::Star | Subscript::Range(None, _) => None,
                Subscript::Applied(name, _) => return Err(format!("`{name}` cannot be called in a directive")),
            };
            let value = value.filter(|value| !value.names().iter().any(|name| unbound.contains(name)));
            for name in value.iter().flat_map(|value| value.names()) {
                let meaning = self
                    .loaded
                    .meaning(name, span)
                    .filter(|meaning| matches!(meaning, NameMeaning::Variable(_) | NameMeaning::Enumerator(_)));
                placement
                    .names
                    .insert(name.to_owned(), meaning.ok_or_else(|| format!("`{name}` is not declared here"))?);
            }
            placement.positions.push(
                value.map(|value| Expression::binary(BinaryOp::Subtract, value.clone(), Expression::Number(lower))),
            );
        }
        self.mapping.actions.entry(region).or_default().push(MappingAction::Place(placement));
        Ok(())
    }
}
