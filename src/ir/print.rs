//! The IR as text, with every conversion and scale written out.
//!
//! A temporary is `%N`, numbered in its function or, for static objects, in the program. A name that two variables
//! share gets a `'` for each earlier one. Integer types are `i32`, `u8` and so on, and a constant that is not an
//! `int` or a `double` carries its type.

use std::fmt::{self, Write};

use rustc_hash::FxHashMap;

use super::c_text::c_string;
use super::*;

/// Gives variables and labels names that are the same wherever they are printed.
pub struct Printer<'a> {
    program: &'a Program,
    variables: FxHashMap<VariableId, String>,
}

impl<'a> Printer<'a> {
    pub fn new(program: &'a Program) -> Printer<'a> {
        let mut uses: FxHashMap<(Option<FunctionId>, Option<&str>), usize> = FxHashMap::default();
        let mut variables = FxHashMap::default();
        for (id, variable) in program.variables.iter() {
            let owner = match variable.storage {
                Storage::Literal(ref bytes) => {
                    variables.insert(id, c_string(bytes.strip_suffix(&[0]).unwrap_or(bytes)));
                    continue;
                }
                Storage::Automatic(function) => Some(function),
                _ => None,
            };
            let count = uses.entry((owner, variable.name.as_deref())).or_default();
            let sigil = if owner.is_none() { "@" } else { "" };
            let name = match &variable.name {
                Some(name) => format!("{sigil}{name}{}", "'".repeat(*count)),
                None => format!("{sigil}%{count}"),
            };
            variables.insert(id, name);
            *count += 1;
        }
        Printer { program, variables }
    }

    pub fn ty(&self, ty: TypeId) -> String {
        match &self.program.types[ty] {
            Type::Void => "void".into(),
            Type::Bool => "bool".into(),
            Type::Int { bytes, signed } => format!("{}{}", if *signed { 'i' } else { 'u' }, 8 * u32::from(*bytes)),
            Type::Float { bytes } => format!("f{}", 8 * u32::from(*bytes)),
            Type::Opaque { bytes, .. } => format!("opaque{bytes}"),
            Type::Pointer(target) => format!("*{}", self.ty(*target)),
            Type::Array { element, length: Length::Fixed(length) } => format!("[{length}]{}", self.ty(*element)),
            Type::Array { element, length: Length::Variable(length) } => {
                format!("[{}]{}", self.variables[length], self.ty(*element))
            }
            Type::Array { element, length: Length::Unspecified } => format!("[]{}", self.ty(*element)),
            Type::Record(record) => {
                let Record { tag, typedef, is_union, .. } = &self.program.types.records[*record];
                let name = tag.as_deref().or(typedef.as_deref()).unwrap_or("_");
                format!("{} {name}", if *is_union { "union" } else { "struct" })
            }
            Type::Function { result, parameters, variadic } => {
                let mut list: Vec<String> = parameters.iter().flatten().map(|&ty| self.ty(ty)).collect();
                list.extend(if parameters.is_none() { Some("?".into()) } else { variadic.then(|| "...".into()) });
                format!("fn({}) -> {}", list.join(", "), self.ty(*result))
            }
        }
    }

    fn list(&self, exprs: &[ExprId]) -> String {
        exprs.iter().map(|&expr| self.expr(expr)).collect::<Vec<_>>().join(", ")
    }

    /// In parentheses if it has an infix operator.
    fn operand(&self, expr: ExprId) -> String {
        match self.program[expr].kind {
            ExprKind::Binary(..) | ExprKind::Select { .. } | ExprKind::Offset { .. } | ExprKind::Distance { .. } => {
                format!("({})", self.expr(expr))
            }
            _ => self.expr(expr),
        }
    }

    fn scaled(&self, index: ExprId, scale: ExprId) -> String {
        let plain = |expr: ExprId| match self.program[expr].kind {
            ExprKind::Int { value, name: None } => value.to_string(),
            _ => self.operand(expr),
        };
        format!("{} x {}", plain(index), plain(scale))
    }

    pub fn expr(&self, expr: ExprId) -> String {
        let Expr { kind, ty, .. } = &self.program[expr];
        let suffix = match self.program.types[*ty] {
            Type::Int { bytes: 4, signed: true } | Type::Float { bytes: 8 } => String::new(),
            _ if matches!(kind, ExprKind::Int { .. } | ExprKind::Float(_)) => format!(":{}", self.ty(*ty)),
            _ => String::new(),
        };
        match *kind {
            ExprKind::Int { name: Some(ref name), .. } => name.to_string(),
            ExprKind::Int { value, .. } => format!("{value}{suffix}"),
            ExprKind::Float(value) => format!("{value:?}{suffix}"),
            ExprKind::Load(place) => self.place(place),
            ExprKind::Address(place) => format!("&{}", self.place(place)),
            ExprKind::Function(function) => self.program[function].name.to_string(),
            ExprKind::Unary(op, operand) => format!("{}{}", op.symbol(), self.operand(operand)),
            ExprKind::Binary(op, left, right) => {
                format!("{} {} {}", self.operand(left), op.symbol(), self.operand(right))
            }
            ExprKind::Convert(operand) => format!("({}){}", self.ty(*ty), self.operand(operand)),
            ExprKind::Select { condition, then, otherwise } => {
                format!("{} ? {} : {}", self.operand(condition), self.operand(then), self.operand(otherwise))
            }
            ExprKind::Offset { pointer, index, scale } => {
                format!("{} + {}", self.operand(pointer), self.scaled(index, scale))
            }
            ExprKind::Distance { left, right, scale } => {
                format!("({} - {}) / {}", self.operand(left), self.operand(right), self.operand(scale))
            }
            ExprKind::Unmodelled { what, ref operands, .. } => format!("<{what}>({})", self.list(operands)),
        }
    }

    pub fn place(&self, place: PlaceId) -> String {
        let base = |base: PlaceId| match self.program[base].kind {
            PlaceKind::Deref(_) => format!("({})", self.place(base)),
            _ => self.place(base),
        };
        match self.program[place].kind {
            PlaceKind::Variable(variable) => self.variables[&variable].clone(),
            PlaceKind::Deref(pointer) => format!("*{}", self.operand(pointer)),
            PlaceKind::Element { base: array, index, scale } => {
                format!("{}[{}]", base(array), self.scaled(index, scale))
            }
            PlaceKind::Field { base: whole, record, index } => {
                match &self.program.types.records[record].fields[index].name {
                    Some(name) => format!("{}.{name}", base(whole)),
                    None => format!("{}.{index}", base(whole)),
                }
            }
        }
    }

    fn declaration(&self, variable: VariableId) -> String {
        format!("{}: {}", self.variables[&variable], self.ty(self.program[variable].ty))
    }

    pub fn instruction(&self, instruction: InstructionId) -> String {
        let instruction = &self.program[instruction];
        let outputs: Vec<String> = instruction.outputs().iter().map(|&place| self.place(place)).collect();
        let source = match instruction.kind {
            InstructionKind::Declare { variable, bytes: None } => format!("declare {}", self.declaration(variable)),
            InstructionKind::Declare { variable, bytes: Some(bytes) } => {
                format!("declare {} of {} bytes", self.declaration(variable), self.operand(bytes))
            }
            InstructionKind::Assign { value, .. } => self.expr(value),
            InstructionKind::Zero(_) => "zero".into(),
            InstructionKind::Call(ref call) => {
                format!("call {}({})", self.operand(call.callee), self.list(&call.arguments))
            }
            InstructionKind::VaStart { list } => format!("va_start({})", self.expr(list)),
            InstructionKind::VaArg { list, .. } => format!("va_arg({})", self.expr(list)),
            InstructionKind::Asm { ref inputs, clobbers_memory, .. } => {
                format!("asm({}){}", self.list(inputs), if clobbers_memory { " clobbers memory" } else { "" })
            }
        };
        if outputs.is_empty() { source } else { format!("{} = {source}", outputs.join(", ")) }
    }

    pub fn label(&self, label: LabelId) -> String {
        format!("{}.{}", self.program[label].name.as_deref().unwrap_or("case"), u32::from(label.into_raw()))
    }

    /// Sequences are not shown: what they hold stands at their own depth.
    fn region(&self, out: &mut impl Write, region: RegionId, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        let Region { kind, pragmas, .. } = &self.program[region];
        pragmas.iter().try_for_each(|pragma| writeln!(out, "{indent}#pragma {}", pragma.text))?;
        match kind {
            RegionKind::Block(block) => {
                block.iter().try_for_each(|&each| writeln!(out, "{indent}{}", self.instruction(each)))
            }
            RegionKind::Sequence(children) => children.iter().try_for_each(|&child| self.region(out, child, depth)),
            RegionKind::If { condition, then, otherwise } => {
                self.part(out, &format!("if {}", self.expr(*condition)), Some(*then), depth)?;
                self.part(out, "else", *otherwise, depth)
            }
            RegionKind::Loop(Loop { head, condition, body, step, body_first }) => {
                writeln!(out, "{indent}loop{}", if *body_first { " from body" } else { "" })?;
                self.part(out, "head", *head, depth + 1)?;
                condition
                    .iter()
                    .try_for_each(|&condition| writeln!(out, "{indent}  while {}", self.expr(condition)))?;
                self.part(out, "body", Some(*body), depth + 1)?;
                self.part(out, "step", *step, depth + 1)
            }
            RegionKind::Switch { value, cases, default, body } => {
                let case = |Case { values, label }: &Case| match values.start() == values.end() {
                    true => format!(", {} -> {}", values.start(), self.label(*label)),
                    false => format!(", {values:?} -> {}", self.label(*label)),
                };
                let default = default.map(|label| format!(", default -> {}", self.label(label)));
                let targets: String = cases.iter().map(case).chain(default).collect();
                self.part(out, &format!("switch {}{targets}", self.expr(*value)), Some(*body), depth)
            }
            RegionKind::Label(label) => writeln!(out, "{indent}{}:", self.label(*label)),
            RegionKind::Goto(label) => writeln!(out, "{indent}goto {}", self.label(*label)),
            RegionKind::Break => writeln!(out, "{indent}break"),
            RegionKind::Continue => writeln!(out, "{indent}continue"),
            RegionKind::Return(None) => writeln!(out, "{indent}return"),
            RegionKind::Return(Some(value)) => writeln!(out, "{indent}return {}", self.expr(*value)),
        }
    }

    fn part(&self, out: &mut impl Write, title: &str, region: Option<RegionId>, depth: usize) -> fmt::Result {
        let Some(region) = region else { return Ok(()) };
        writeln!(out, "{}{title}", "  ".repeat(depth))?;
        self.region(out, region, depth + 1)
    }

    fn function(&self, out: &mut impl Write, function: &Function) -> fmt::Result {
        let flags = format!(
            "{}{}",
            if function.internal { " internal" } else { "" },
            if function.noreturn { " noreturn" } else { "" }
        );
        match &function.body {
            Body::External => writeln!(out, "extern {}: {}{flags}", function.name, self.ty(function.ty)),
            Body::Opaque { reason } => writeln!(out, "opaque {}: {reason}", function.name),
            Body::Defined(Definition { parameters, root, .. }) => {
                let parameters: Vec<String> = parameters.iter().map(|&parameter| self.declaration(parameter)).collect();
                self.part(out, &format!("define {}({}){flags}", function.name, parameters.join(", ")), Some(*root), 0)
            }
        }
    }
}

/// The static variables and the functions. Library functions that a system header declares are left out.
impl fmt::Display for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printer = Printer::new(self);
        for (id, variable) in self.variables.iter() {
            match &variable.storage {
                Storage::Static { initializer } => {
                    writeln!(out, "static {}", printer.declaration(id))?;
                    initializer.iter().try_for_each(|&each| writeln!(out, "  {}", printer.instruction(each)))?;
                }
                Storage::External => writeln!(out, "extern {}", printer.declaration(id))?,
                Storage::Automatic(_) | Storage::Literal(_) => {}
            }
        }
        let is_shown =
            |function: &&Function| !matches!(function.body, Body::External) || !self.sources.is_system(function.span);
        self.functions.values().filter(is_shown).try_for_each(|function| printer.function(out, function))?;
        self.constructors.iter().try_for_each(|&function| writeln!(out, "constructor {}", self[function].name))
    }
}
