//! Initialisers: which part of an object each value goes to, with designators and with braces left out.

use rustc_hash::FxHashMap;

use super::ctype::TypeKind;
use super::emit::{Lvalue, PendingSteps, Rvalue};
use super::{CType, Done, Lowerer, LoweringMode};
use crate::front::flags::CompilerFamily;
use crate::front::limits::DESIGNATED_ELEMENTS;
use crate::front::syntax::ast::{self, Designator, ExprKind, Initializer, InitializerList, TypeName};
use crate::front::syntax::{Understood, fail, refuse};
use crate::ir::{InstructionKind, Length, PlaceKind, Span, Storage, VariableId};

/// Indices of elements and fields, from the whole object down to a part.
type ElementPath = Vec<u64>;

/// The values of an object. What they leave out is zero.
pub struct InitialValues {
    /// With the length that the initialiser gives to an array without one.
    pub ty: CType,
    parts: Vec<InitialValue>,
    /// The greatest path so far. A later part that is greater still overrides nothing.
    furthest: ElementPath,
    /// The member that each union has been given.
    unions: FxHashMap<ElementPath, u64>,
}

struct InitialValue {
    path: ElementPath,
    value: Rvalue,
    effects: PendingSteps,
}

impl InitialValues {
    pub fn empty(ty: CType) -> InitialValues {
        InitialValues { ty, parts: Vec::new(), furthest: ElementPath::new(), unions: FxHashMap::default() }
    }

    pub fn values(&self) -> impl Iterator<Item = &Rvalue> {
        self.parts.iter().map(|part| &part.value)
    }

    fn push(&mut self, part: InitialValue) {
        if part.path > self.furthest {
            self.furthest.clone_from(&part.path);
        }
        self.parts.push(part);
    }

    /// Forgets what has been given to a part.
    fn clear(&mut self, path: &[u64]) {
        if path <= &self.furthest[..] {
            self.parts.retain(|part| !part.path.starts_with(path));
        }
    }
}

/// An aggregate that is being filled, and the element or field whose turn it is.
struct OpenAggregate {
    ty: CType,
    index: u64,
    /// The last index of a `[first ... last]` designator.
    until: Option<u64>,
}

impl OpenAggregate {
    fn new(ty: CType) -> OpenAggregate {
        OpenAggregate { ty, index: 0, until: None }
    }
}

impl CType {
    /// An array that no declaration gave a length has one element.
    pub fn completed(self) -> CType {
        self.with_length(1)
    }

    fn with_length(mut self, count: u64) -> CType {
        if let TypeKind::Array(_, length @ Length::Unspecified) = &mut self.kind {
            *length = Length::Fixed(count);
        }
        self
    }

    fn is_aggregate(&self) -> bool {
        matches!(self.kind, TypeKind::Array(..) | TypeKind::Record(_))
    }

    /// Whether a string literal can initialise it.
    fn takes_string(&self, expr: &ast::Expr) -> bool {
        matches!((&self.kind, &expr.without_parentheses().kind), (TypeKind::Array(element, _), ExprKind::Strings) if element.is_integer())
    }
}

/// The expressions of a list, at any depth.
fn leaves(list: &InitializerList) -> Vec<&ast::Expr> {
    let items = list.items.iter().flat_map(|(_, item)| match item {
        Initializer::Expr(expr) => vec![expr],
        Initializer::List(inner) => leaves(inner),
    });
    items.collect()
}

impl Lowerer<'_> {
    pub(super) fn contents(&mut self, ty: &CType, initializer: &Initializer) -> Understood<InitialValues> {
        let mut contents = InitialValues::empty(ty.clone());
        let count = match initializer {
            Initializer::List(list) => self.braced(ty, list, &[], &mut contents)?,
            Initializer::Expr(expr) if ty.takes_string(expr) => {
                self.string(ty, expr, ElementPath::new(), &mut contents)
            }
            Initializer::Expr(expr) => match self.constant_literal(ty, expr)? {
                Some(list) => self.braced(ty, list, &[], &mut contents)?,
                None => {
                    let (value, effects) = self.capture(|this| this.value(expr))?;
                    contents.push(InitialValue { path: ElementPath::new(), value: self.convert(value, ty)?, effects });
                    1
                }
            },
        };
        contents.ty = contents.ty.with_length(count);
        Ok(contents)
    }

    /// The list of a compound literal that initialises a static object of its own type, as GNU C allows.
    fn constant_literal<'e>(&mut self, ty: &CType, expr: &'e ast::Expr) -> Understood<Option<&'e InitializerList>> {
        Ok(match &expr.without_parentheses().kind {
            ExprKind::CompoundLiteral(name, list) if self.frame.mode.constant => {
                self.type_name(name)?.unqualified().is_compatible(&ty.unqualified()).then_some(list)
            }
            _ => None,
        })
    }

    /// Gives the number of elements.
    fn string(&mut self, ty: &CType, expr: &ast::Expr, path: ElementPath, contents: &mut InitialValues) -> u64 {
        let literal = self.strings(expr.without_parentheses().span, self.part_count(ty));
        let count = self.part_count(&literal.ty).unwrap_or(0);
        let value = self.load(&literal, expr.span);
        contents.clear(&path);
        contents.push(InitialValue { path, value, effects: PendingSteps::default() });
        count
    }

    /// `None` for an array without a fixed length.
    fn part_count(&self, ty: &CType) -> Option<u64> {
        match ty.kind {
            TypeKind::Array(_, Length::Fixed(count)) => Some(count),
            TypeKind::Record(record) => Some(self.program.types.records[record].fields.len() as u64),
            _ => None,
        }
    }

    fn part_type(&self, level: &OpenAggregate) -> CType {
        match &level.ty.kind {
            TypeKind::Record(record) => self.member_types[*record][level.index as usize].clone(),
            TypeKind::Array(element, _) => CType::clone(element),
            _ => level.ty.clone(),
        }
    }

    fn is_union(&self, ty: &CType) -> bool {
        matches!(ty.kind, TypeKind::Record(record) if self.program.types.records[record].is_union)
    }

    /// Fills the part at `path` from a list in braces, and gives the number of elements that it reaches.
    fn braced(
        &mut self,
        ty: &CType,
        list: &InitializerList,
        path: &[u64],
        contents: &mut InitialValues,
    ) -> Understood<u64> {
        contents.clear(path);
        match &list.items[..] {
            _ if !ty.is_aggregate() => return self.braced_scalar(ty, list, path, contents).map(|()| 1),
            [(designators, Initializer::Expr(expr))] if designators.is_empty() && ty.takes_string(expr) => {
                return Ok(self.string(ty, expr, path.to_vec(), contents));
            }
            _ => {}
        }
        let (mut levels, mut count) = (vec![OpenAggregate::new(ty.clone())], 0);
        for (designators, initializer) in &list.items {
            if !designators.is_empty() {
                levels = self.designate(ty, designators, initializer.span())?;
            }
            if !self.settle(&mut levels) {
                continue;
            }
            let placed = match initializer {
                Initializer::List(list) => self.list_item(&levels, list, path, contents)?,
                Initializer::Expr(expr) => self.expr_item(&mut levels, expr, path, contents)?,
            };
            self.repeat(&mut levels, &placed, path.len(), contents)?;
            if let Some(outermost) = levels.first() {
                count = count.max(outermost.index + 1);
            }
            self.advance(&mut levels);
        }
        Ok(count)
    }

    fn braced_scalar(
        &mut self,
        ty: &CType,
        list: &InitializerList,
        path: &[u64],
        contents: &mut InitialValues,
    ) -> Done {
        let (values, effects) = self.capture(|this| this.values(leaves(list)))?;
        let value = match &values[..] {
            [] => return Ok(()),
            [first, ..] if ty.is_scalar() => self.convert(first.clone(), ty)?,
            [only] if !matches!(ty.kind, TypeKind::Vector { .. }) => self.convert(only.clone(), ty)?,
            _ if ty.is_unmodelled() => self.unmodelled("vector arithmetic", &values, ty.unqualified(), list.span),
            _ => return fail(list.span.first, "the initialiser does not fit the type"),
        };
        contents.push(InitialValue { path: path.to_vec(), value, effects });
        Ok(())
    }

    fn designate(&mut self, ty: &CType, designators: &[Designator], span: Span) -> Understood<Vec<OpenAggregate>> {
        let mut levels: Vec<OpenAggregate> = Vec::new();
        let mut elements = 1u64;
        for designator in designators {
            let ty = levels.last().map_or_else(|| ty.clone(), |level| self.part_type(level));
            match (designator, &ty.kind) {
                (Designator::Member(name), TypeKind::Record(record)) => {
                    let Some(path) = self.member_path(*record, *name) else {
                        return fail(span.first, format!("there is no member `{}`", self.name(*name)));
                    };
                    for (depth, index) in path.into_iter().enumerate() {
                        let ty = levels
                            .last()
                            .filter(|_| depth > 0)
                            .map_or_else(|| ty.clone(), |level| self.part_type(level));
                        levels.push(OpenAggregate { ty, index: index as u64, until: None });
                    }
                }
                (Designator::Index { first, last }, TypeKind::Array(..)) => {
                    let index = self.constant_integer(first)?;
                    let until = last.as_ref().map_or(Ok(index), |last| self.constant_integer(last))?;
                    if index < 0 || until < index || until >= self.part_count(&ty).unwrap_or(u32::MAX.into()).into() {
                        return fail(first.span.first, "the designator lies outside the array");
                    }
                    elements = elements.saturating_mul((until - index + 1) as u64);
                    levels.push(OpenAggregate { ty, index: index as u64, until: Some(until as u64) });
                }
                _ => return fail(span.first, "the designator does not fit the type"),
            }
        }
        if elements > DESIGNATED_ELEMENTS {
            return refuse(span.first, format!("a designator's range covers more than {DESIGNATED_ELEMENTS} elements"));
        }
        Ok(levels)
    }

    fn advance(&self, levels: &mut [OpenAggregate]) {
        if let Some(level) = levels.last_mut() {
            level.index = if self.is_union(&level.ty) { u64::MAX } else { level.index + 1 };
        }
    }

    /// Leaves the aggregates that are full. False if nothing is left to fill.
    fn settle(&self, levels: &mut Vec<OpenAggregate>) -> bool {
        while levels.last().is_some_and(|level| self.part_count(&level.ty).is_some_and(|count| level.index >= count)) {
            levels.pop();
            self.advance(levels);
        }
        !levels.is_empty()
    }

    /// The path of the part whose turn it is. Giving a union another member clears it.
    fn enter(&self, levels: &[OpenAggregate], outer: &[u64], contents: &mut InitialValues) -> ElementPath {
        let mut path = outer.to_vec();
        for level in levels {
            if self.is_union(&level.ty)
                && contents.unions.insert(path.clone(), level.index).is_some_and(|old| old != level.index)
            {
                contents.clear(&path);
            }
            path.push(level.index);
        }
        path
    }

    /// Fills the part whose turn it is, and gives its path.
    fn list_item(
        &mut self,
        levels: &[OpenAggregate],
        list: &InitializerList,
        outer: &[u64],
        contents: &mut InitialValues,
    ) -> Understood<ElementPath> {
        let (ty, path) = (self.part_type(&levels[levels.len() - 1]), self.enter(levels, outer, contents));
        self.braced(&ty, list, &path, contents).map(|_| path)
    }

    /// Descends into aggregates until a part takes the expression, and gives that part's path.
    fn expr_item(
        &mut self,
        levels: &mut Vec<OpenAggregate>,
        expr: &ast::Expr,
        outer: &[u64],
        contents: &mut InitialValues,
    ) -> Understood<ElementPath> {
        let mut lowered: Option<(Rvalue, PendingSteps)> = None;
        loop {
            let ty = self.part_type(&levels[levels.len() - 1]);
            if let Some(list) = self.constant_literal(&ty, expr)? {
                return self.list_item(levels, list, outer, contents);
            }
            let path = self.enter(levels, outer, contents);
            if ty.takes_string(expr) {
                self.string(&ty, expr, path.clone(), contents);
                return Ok(path);
            }
            let (value, effects) = lowered.take().map_or_else(|| self.capture(|this| this.value(expr)), Ok)?;
            if !ty.is_aggregate() || value.ty.is_compatible(&ty.unqualified()) {
                contents.push(InitialValue { path: path.clone(), value: self.convert(value, &ty)?, effects });
                return Ok(path);
            }
            // As in gcc, an aggregate without parts uses up the value.
            if self.part_count(&ty) == Some(0) {
                return Ok(path);
            }
            lowered = Some((value, effects));
            levels.push(OpenAggregate::new(ty));
        }
    }

    /// Copies the parts just placed under `path` to the other elements of each `[first ... last]` designator.
    fn repeat(
        &mut self,
        levels: &mut [OpenAggregate],
        path: &[u64],
        outer: usize,
        contents: &mut InitialValues,
    ) -> Done {
        let mut placed = None;
        for (depth, level) in levels.iter_mut().enumerate().rev() {
            let Some(until) = level.until.take().filter(|&until| until > level.index) else { continue };
            let first = *placed.get_or_insert_with(|| {
                contents.parts.iter().rposition(|part| !part.path.starts_with(path)).map_or(0, |other| other + 1)
            });
            let originals = first..contents.parts.len();
            if (originals.len() as u64).saturating_mul(until - level.index) > DESIGNATED_ELEMENTS {
                let token = self.span_of(&contents.parts[first].value).first;
                return refuse(token, format!("a designator's range covers more than {DESIGNATED_ELEMENTS} elements"));
            }
            for index in level.index + 1..=until {
                for original in originals.clone() {
                    let InitialValue { path, value, .. } = &contents.parts[original];
                    let (mut path, value) = (path.clone(), value.clone());
                    path[outer + depth] = index;
                    contents.push(InitialValue { path, value, effects: PendingSteps::default() });
                }
            }
            level.index = until;
        }
        Ok(())
    }

    fn part_place(&mut self, whole: &Lvalue, path: &[u64], span: Span) -> Understood<Lvalue> {
        path.iter().try_fold(whole.clone(), |base, &index| match base.ty.kind {
            TypeKind::Record(record) => Ok(self.field(&base, record, index as usize, span)),
            _ => {
                let index = self.integer(index.into(), CType::long(), span);
                self.element(&base, index, span)
            }
        })
    }

    /// Emits the assignments to an object that is zero already.
    pub(super) fn fill(&mut self, whole: &Lvalue, contents: InitialValues, span: Span) -> Done {
        for InitialValue { path, value, effects } in contents.parts {
            self.append(effects);
            let span = if path.is_empty() { span } else { self.span_of(&value) };
            let place = self.part_place(whole, &path, span)?;
            self.emit_assign(&place, &value, span);
        }
        Ok(())
    }

    /// gcc and clang evaluate the parts in the order of the members, whatever the designators say.
    fn arrange(&self, parts: &mut [InitialValue], span: Span) -> Done {
        let follows = |first: &InitialValue, second: &InitialValue| {
            first.path < second.path && !second.path.starts_with(&first.path)
        };
        if parts.iter().all(|part| part.effects.steps.is_empty()) || parts.is_sorted_by(follows) {
            return Ok(());
        }
        parts.sort_by(|first, second| first.path.cmp(&second.path));
        if !parts.is_sorted_by(follows) || self.unit().options.family == CompilerFamily::Other {
            return fail(span.first, "the compiler decides which of the initialiser's effects happen, and when");
        }
        Ok(())
    }

    /// Gives an automatic variable its contents, and the type that they complete.
    pub(super) fn initialize(
        &mut self,
        variable: VariableId,
        mut contents: InitialValues,
        span: Span,
    ) -> Understood<Lvalue> {
        self.arrange(&mut contents.parts, span)?;
        self.program.variables[variable].ty = self.intern(&contents.ty);
        let place = self.make_place(PlaceKind::Variable(variable), contents.ty.clone(), self.program[variable].span);
        if contents.ty.is_aggregate() || contents.parts.is_empty() {
            self.emit(InstructionKind::Zero(place.place), span);
        }
        self.fill(&place, contents, span)?;
        Ok(place)
    }

    /// The size of a struct with the elements that its flexible array member is given, if it is given any.
    pub(super) fn extent(&mut self, contents: &InitialValues) -> Option<u64> {
        let TypeKind::Record(record) = contents.ty.kind else { return None };
        let members = self.member_types.get(record)?.clone();
        let TypeKind::Array(element, Length::Unspecified) = &members.last()?.kind else { return None };
        let last = contents.parts.iter().filter(|part| part.path.first() == Some(&(members.len() as u64 - 1)));
        let count =
            last.map(|part| part.path.get(1).map(|index| index + 1).or(self.part_count(&part.value.ty))).max()??;
        let types = &mut self.program.types;
        element.size(types)?.checked_mul(count)?.checked_add(contents.ty.size(types)?)
    }

    pub(super) fn compound_literal(
        &mut self,
        name: &TypeName,
        list: &InitializerList,
        span: Span,
    ) -> Understood<Lvalue> {
        let ty = self.type_name(name)?;
        let is_static = self.frame.function.is_none() || name.specifiers.storage.is_some();
        let mut contents = InitialValues::empty(ty.clone());
        let mode = LoweringMode { constant: is_static, ..self.frame.mode };
        let count = self.in_mode(mode, |this| this.braced(&ty, list, &[], &mut contents))?;
        let ty = ty.with_length(count);
        if ty.size(&mut self.program.types).is_none() {
            return fail(span.first, "a compound literal has an incomplete type");
        }
        contents.ty = ty.clone();
        if !is_static || self.frame.mode.unevaluated {
            let variable = self.new_local(None, &ty, span)?;
            return self.initialize(variable, contents, span);
        }
        let variable = self.new_variable(None, &ty, span, Storage::External);
        self.define_static(variable, contents, span)?;
        Ok(self.make_place(PlaceKind::Variable(variable), ty, span))
    }
}
