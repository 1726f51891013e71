//! How templates are spread over processors: as the directives say, or as the command line overrides them.

use std::fmt;

use super::directive::{self, Expression, Subscript, SubscriptedName};
use super::mapping::{IndexTemplate, Mapping};
use crate::diagnostic::{Diagnostic, Result};
use crate::mpi::{Vendor, dims_create};

/// The instrumented program keeps the current processor in the 16 bits above an address.
pub const MOST_PROCESSORS: i128 = 1 << 16;

/// What `*` in `nodes` stands for, if the command line does not tell.
const DEFAULT_EXTENT: i128 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AxisFormat {
    Whole,
    /// With the size of a block, if it is given.
    Block(Option<i128>),
    Cyclic(i128),
}

/// A grid of processors, with its dimensions in C's order. `None` is `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nodes {
    pub extents: Vec<Option<i128>>,
    /// The dimensions were written in reverse, and `--nodes` gives them that way too.
    pub parenthesised: bool,
}

/// `--nodes`: a total, or a shape in the order of the `nodes` directive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessorShape(pub Vec<i128>);

/// `--distribute`: the formats of the named template, or of each with that many dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redistribution {
    pub template: String,
    pub formats: Vec<AxisFormat>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    pub nodes: Option<ProcessorShape>,
    pub distribute: Vec<Redistribution>,
}

/// Position `v` of a template's dimension adds `stride * (v / block % processors)` to the processor's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub format: AxisFormat,
    pub block: i128,
    pub processors: i128,
    pub stride: i128,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessorLayout {
    pub processors: u32,
    /// For each template, and each of its dimensions.
    pub axes: Vec<Vec<Axis>>,
}

pub fn formats(
    reference: &SubscriptedName,
    size: impl Fn(&Expression) -> std::result::Result<i128, String>,
) -> std::result::Result<Vec<AxisFormat>, String> {
    let format = |subscript: &Subscript| {
        let (name, block) = match subscript {
            Subscript::Star => return Ok(AxisFormat::Whole),
            Subscript::Value(Expression::Name(name)) => (name.as_str(), None),
            Subscript::Applied(name, block) => (name.as_str(), Some(block)),
            _ => ("", None),
        };
        match name.to_ascii_lowercase().as_str() {
            "block" => Ok(AxisFormat::Block(block.map(&size).transpose()?)),
            "cyclic" => Ok(AxisFormat::Cyclic(block.map_or(Ok(1), &size)?)),
            _ => Err("a dimension is distributed as `block`, `block(N)`, `cyclic`, `cyclic(N)` or `*`".to_owned()),
        }
    };
    reference.subscripts.iter().map(format).collect()
}

/// A size in a directive: positive, and small enough for exact arithmetic.
pub fn checked_size(size: i128) -> std::result::Result<i128, String> {
    if (1..=1 << 40).contains(&size) { Ok(size) } else { Err(format!("{size} is not a size from 1 to 2^40")) }
}

impl std::str::FromStr for ProcessorShape {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<ProcessorShape, String> {
        let numbers = text.trim_start_matches(char::is_alphabetic).split(['x', 'X', ',', '[', ']', '(', ')', ' ']);
        let extent = |digits: &str| digits.parse().ok().filter(|extent| (1..=MOST_PROCESSORS).contains(extent));
        let extents: Option<Vec<i128>> = numbers.filter(|digits| !digits.is_empty()).map(extent).collect();
        let shape = extents.filter(|extents| (1..=7).contains(&extents.len())).map(ProcessorShape);
        shape.ok_or_else(|| format!("expected a count such as 16 or a shape such as 4x4, of at most {MOST_PROCESSORS}"))
    }
}

impl fmt::Display for ProcessorShape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.iter().map(i128::to_string).collect::<Vec<_>>().join("x"))
    }
}

/// `t[block][*]`, `t(*, block)`, either without the name, or `block,*` in C's order.
impl std::str::FromStr for Redistribution {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Redistribution, String> {
        let is_bare =
            ["block", "cyclic", "*"].iter().any(|format| text.trim_start().starts_with(format)) && !text.contains('[');
        let reference =
            directive::parse_reference(&if is_bare { format!("[{}]", text.replace(',', "][")) } else { text.into() })?;
        let size =
            |size: &Expression| checked_size(size.affine(&|name| Err(format!("`{name}` is not a number")))?.constant);
        Ok(Redistribution { formats: formats(&reference, size)?, template: reference.name })
    }
}

impl fmt::Display for Redistribution {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.template)?;
        self.formats.iter().try_for_each(|format| match format {
            AxisFormat::Whole => write!(out, "[*]"),
            AxisFormat::Block(None) => write!(out, "[block]"),
            AxisFormat::Block(Some(size)) => write!(out, "[block({size})]"),
            AxisFormat::Cyclic(1) => write!(out, "[cyclic]"),
            AxisFormat::Cyclic(size) => write!(out, "[cyclic({size})]"),
        })
    }
}

impl Redistribution {
    fn applies_to(&self, template: &IndexTemplate) -> bool {
        let is_meant = self.template.is_empty() || self.template == template.name;
        is_meant && !template.is_nodes && self.formats.len() == template.extents.len()
    }
}

impl ProcessorLayout {
    pub fn new(mapping: &Mapping, overrides: &Overrides) -> Result<ProcessorLayout> {
        let is_lost = |wanted: &&Redistribution| !mapping.templates.iter().any(|template| wanted.applies_to(template));
        if let Some(lost) = overrides.distribute.iter().find(is_lost) {
            let known = mapping.templates.iter().filter(|template| !template.is_nodes).map(IndexTemplate::to_string);
            return Err(Diagnostic::error(format!("--distribute {lost} fits no template"))
                .with_note(format!("the templates are {}", known.collect::<Vec<_>>().join(", "))));
        }
        let spread = |template: &IndexTemplate| {
            axes(template, overrides).map_err(|message| Diagnostic::error(message).at(template.position.clone()))
        };
        let axes: Vec<Vec<Axis>> = mapping.templates.iter().map(spread).collect::<Result<_>>()?;
        let processors = axes.iter().map(|axes| axes.iter().map(|axis| axis.processors).product::<i128>()).max();
        Ok(ProcessorLayout { processors: processors.unwrap_or(1) as u32, axes })
    }

    /// Whether both give every element of every array the same owner.
    pub fn places_alike(&self, other: &ProcessorLayout, mapping: &Mapping) -> bool {
        let effect = |axis: &Axis| (axis.processors > 1).then_some((axis.block, axis.processors, axis.stride));
        let is_alike =
            |template: usize| self.axes[template].iter().map(effect).eq(other.axes[template].iter().map(effect));
        mapping.arrays.iter().all(|array| is_alike(array.template))
    }

    /// For each template that holds arrays: its formats, its grid and those arrays.
    pub fn sentences(&self, mapping: &Mapping, overrides: &Overrides) -> Vec<String> {
        let sentence = |(index, template): (usize, &IndexTemplate)| {
            let arrays: Vec<&str> =
                mapping.arrays.iter().filter(|array| array.template == index).map(|array| &*array.name).collect();
            let formats = Redistribution {
                template: String::new(),
                formats: self.axes[index].iter().map(|axis| axis.format).collect(),
            };
            let spread = self.axes[index].iter().filter(|axis| axis.format != AxisFormat::Whole);
            let grid: String = spread.map(|axis| format!("[{}]", axis.processors)).collect();
            let is_guessed =
                overrides.nodes.is_none() && template.nodes.as_ref().is_some_and(|nodes| nodes.extents.contains(&None));
            let remark = if is_guessed {
                format!(" (`*` is {DEFAULT_EXTENT} unless --nodes says otherwise)")
            } else {
                String::new()
            };
            (!arrays.is_empty())
                .then(|| format!("{} on {template}, distributed {formats} onto nodes{grid}{remark}", arrays.join(", ")))
        };
        mapping.templates.iter().enumerate().filter_map(sentence).collect()
    }
}

/// As options on a command line.
impl fmt::Display for Overrides {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self.nodes.iter().map(|shape| format!("--nodes {shape}"));
        let options: Vec<String> =
            nodes.chain(self.distribute.iter().map(|wanted| format!("--distribute '{wanted}'"))).collect();
        out.write_str(&options.join(" "))
    }
}

/// The extents of a grid with that many dimensions, in the order in which they are written.
fn grid(
    declared: Option<&Nodes>,
    wanted: Option<&ProcessorShape>,
    dimensions: usize,
) -> std::result::Result<Vec<i128>, String> {
    let mut written = declared.map(|nodes| nodes.extents.clone()).unwrap_or_default();
    if declared.is_some_and(|nodes| nodes.parenthesised) {
        written.reverse();
    }
    let product = |extents: &[i128]| extents.iter().fold(1i128, |product, &extent| product.saturating_mul(extent));
    let filled = |star: i128| written.iter().map(|extent| extent.unwrap_or(star)).collect::<Vec<_>>();
    let total = product(&wanted.map_or_else(|| filled(DEFAULT_EXTENT), |shape| shape.0.clone()));
    if total > MOST_PROCESSORS {
        return Err(format!("{total} processors are more than the limit of {MOST_PROCESSORS}"));
    }
    let shapes = wanted.map(|shape| shape.0.clone()).into_iter().chain([filled(total / product(&filled(1)))]);
    let balanced =
        || Some(dims_create(Vendor::Mpich, total as i64, &vec![0; dimensions])?.into_iter().map(i128::from).collect());
    let fitting = shapes.into_iter().find(|shape| shape.len() == dimensions && product(shape) == total);
    Ok(fitting.or_else(balanced).unwrap_or_default())
}

fn axes(template: &IndexTemplate, overrides: &Overrides) -> std::result::Result<Vec<Axis>, String> {
    let wanted = overrides.distribute.iter().rfind(|wanted| wanted.applies_to(template));
    let formats = wanted.map(|wanted| &wanted.formats).or(template.formats.as_ref());
    let formats = formats.filter(|_| template.nodes.is_some() || overrides.nodes.is_some()).ok_or_else(|| {
        format!(
            "template `{}` is not distributed: add a `distribute` directive, or give --distribute and --nodes",
            template.name
        )
    })?;
    let dimensions = formats.iter().filter(|&&format| format != AxisFormat::Whole).count();
    let mut extents = grid(template.nodes.as_ref(), overrides.nodes.as_ref(), dimensions)?;
    if template.nodes.as_ref().is_some_and(|nodes| nodes.parenthesised) {
        extents.reverse();
    }
    let mut grid = (0..extents.len()).map(|index| (extents[index], extents[index + 1..].iter().product::<i128>()));
    let axis = |(&format, &extent): (&AxisFormat, &i128)| {
        let (processors, stride) = if format == AxisFormat::Whole { None } else { grid.next() }.unwrap_or((1, 0));
        let block = match format {
            AxisFormat::Whole | AxisFormat::Block(None) => (extent + processors - 1) / processors,
            AxisFormat::Block(Some(size)) if size * processors < extent => {
                return Err(format!(
                    "{processors} blocks of {size} do not cover the {extent} positions of `{}`",
                    template.name
                ));
            }
            AxisFormat::Block(Some(size)) | AxisFormat::Cyclic(size) => size,
        };
        Ok(Axis { format, block, processors, stride })
    };
    formats.iter().zip(&template.extents).map(axis).collect()
}
