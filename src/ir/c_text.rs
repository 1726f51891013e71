//! Expressions, places and types as C source that computes the same value.
//!
//! A conversion is written only where C would not make it by itself, and parentheses only where precedence or
//! `-Wparentheses` asks for them.

use super::*;

/// How tightly a piece of text binds. Binary operators lie between `CONDITIONAL` and `PREFIX`.
const CONDITIONAL: u8 = 2;
const ADDITIVE: u8 = 11;
const MULTIPLICATIVE: u8 = 12;
const PREFIX: u8 = 13;
const POSTFIX: u8 = 14;

const INT: Type = Type::Int { bytes: 4, signed: true };

impl Program {
    /// `None` if C cannot say it: it holds a temporary, something unmodelled, or a type without a name.
    pub fn c_text(&self, node: impl Into<DataNode>) -> Option<String> {
        self.c_text_with(node, &|variable| Some(self[variable].name.as_deref()?.to_owned()))
    }

    /// As [`Program::c_text`], with each variable written as `name` says. That text must bind as a name does.
    fn c_text_with(&self, node: impl Into<DataNode>, name: &dyn Fn(VariableId) -> Option<String>) -> Option<String> {
        let writer = CWriter { program: self, name };
        let piece = match node.into() {
            DataNode::Expr(expr) => writer.expr(expr),
            DataNode::Place(place) => writer.place(place),
        };
        Some(piece?.text)
    }

    /// For messages: C where possible, with `…` for what has no name.
    pub fn describe(&self, node: impl Into<DataNode>) -> String {
        let node = match node.into() {
            DataNode::Expr(expr) => self.unconverted(expr).into(),
            place => place,
        };
        self.c_text_with(node, &|variable| Some(self[variable].name.as_deref().unwrap_or("…").to_owned()))
            .unwrap_or_else(|| "…".to_owned())
    }
}

impl Types {
    /// A declaration of `name`, or the type's own name if `name` is empty. Qualifiers are not known.
    pub fn c_declaration(&self, ty: TypeId, name: &str) -> Option<String> {
        let base = match &self[ty] {
            Type::Void => "void".to_owned(),
            Type::Bool => "_Bool".to_owned(),
            Type::Int { bytes, signed } => {
                let word = ["char", "short", "int", "long", "__int128"][bytes.ilog2() as usize];
                format!("{}{word}", if *signed { "" } else { "unsigned " })
            }
            Type::Float { bytes: 4 } => "float".to_owned(),
            Type::Float { bytes: 8 } => "double".to_owned(),
            Type::Float { bytes: 16 } => "long double".to_owned(),
            Type::Record(record) => match &self.records[*record] {
                Record { tag: Some(tag), is_union: true, .. } => format!("union {tag}"),
                Record { tag: Some(tag), .. } => format!("struct {tag}"),
                Record { typedef, .. } => typedef.as_deref()?.to_owned(),
            },
            Type::Pointer(target) if matches!(self[*target], Type::Array { .. }) => {
                return self.c_declaration(*target, &format!("(*{name})"));
            }
            Type::Pointer(target) => return self.c_declaration(*target, &format!("*{name}")),
            Type::Array { element, length: Length::Fixed(length) } => {
                return self.c_declaration(*element, &format!("{name}[{length}]"));
            }
            Type::Float { .. } | Type::Opaque { .. } | Type::Array { .. } | Type::Function { .. } => return None,
        };
        Some(if name.is_empty() { base } else { format!("{base} {name}") })
    }
}

impl UnaryOp {
    pub fn symbol(self) -> &'static str {
        match self {
            UnaryOp::Negate => "-",
            UnaryOp::Complement => "~",
            UnaryOp::Not => "!",
        }
    }
}

impl BinaryOp {
    pub fn symbol(self) -> &'static str {
        self.spelling().0
    }

    /// Higher binds tighter.
    pub fn precedence(self) -> u8 {
        self.spelling().1
    }

    fn spelling(self) -> (&'static str, u8) {
        match self {
            BinaryOp::Multiply => ("*", MULTIPLICATIVE),
            BinaryOp::Divide => ("/", MULTIPLICATIVE),
            BinaryOp::Remainder => ("%", MULTIPLICATIVE),
            BinaryOp::Add => ("+", ADDITIVE),
            BinaryOp::Subtract => ("-", ADDITIVE),
            BinaryOp::ShiftLeft => ("<<", 10),
            BinaryOp::ShiftRight => (">>", 10),
            BinaryOp::Less => ("<", 9),
            BinaryOp::LessEqual => ("<=", 9),
            BinaryOp::Greater => (">", 9),
            BinaryOp::GreaterEqual => (">=", 9),
            BinaryOp::Equal => ("==", 8),
            BinaryOp::NotEqual => ("!=", 8),
            BinaryOp::BitAnd => ("&", 7),
            BinaryOp::BitXor => ("^", 6),
            BinaryOp::BitOr => ("|", 5),
            BinaryOp::And => ("&&", 4),
            BinaryOp::Or => ("||", 3),
        }
    }
}

/// A string literal with these bytes.
pub(super) fn c_string(bytes: &[u8]) -> String {
    let escaped = bytes.iter().map(|&byte| match byte {
        b'"' | b'\\' | b'?' => format!("\\{}", byte as char),
        b'\n' => "\\n".to_owned(),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

struct BoundText {
    text: String,
    binding: u8,
}

impl BoundText {
    fn new(binding: u8, text: String) -> Option<BoundText> {
        Some(BoundText { text, binding })
    }

    /// The text, in parentheses unless it binds at least so tightly.
    fn at(self, binding: u8) -> String {
        if self.binding >= binding { self.text } else { format!("({})", self.text) }
    }
}

/// The type in which C computes with two arithmetic operands.
fn common_type(left: &Type, right: &Type) -> Option<Type> {
    let rank = |ty: &Type| match *ty {
        Type::Bool | Type::Int { bytes: ..4, .. } => Some(((false, 4, false), INT)),
        Type::Int { bytes, signed } => Some(((false, bytes, !signed), ty.clone())),
        Type::Float { bytes } => Some(((true, bytes, false), ty.clone())),
        _ => None,
    };
    Some(std::cmp::max_by_key(rank(left)?, rank(right)?, |(rank, _)| *rank).1)
}

struct CWriter<'a> {
    program: &'a Program,
    name: &'a dyn Fn(VariableId) -> Option<String>,
}

impl CWriter<'_> {
    fn type_of(&self, expr: ExprId) -> &Type {
        &self.program.types[self.program[expr].ty]
    }

    fn cast(&self, ty: TypeId, operand: BoundText) -> Option<BoundText> {
        BoundText::new(PREFIX, format!("({}){}", self.program.types.c_declaration(ty, "")?, operand.at(PREFIX)))
    }

    fn expr(&self, expr: ExprId) -> Option<BoundText> {
        let Expr { kind, ty, .. } = &self.program[expr];
        match *kind {
            ExprKind::Int { name: Some(ref name), .. } => match self.type_of(expr) {
                &INT | Type::Pointer(_) => BoundText::new(POSTFIX, name.to_string()),
                _ => self.cast(*ty, BoundText::new(POSTFIX, name.to_string())?),
            },
            ExprKind::Int { value, .. } => self.integer(value, *ty),
            ExprKind::Float(value) if value.is_finite() => {
                let suffix = match self.type_of(expr) {
                    Type::Float { bytes: 4 } => "f",
                    Type::Float { bytes: 8 } => "",
                    _ => "L",
                };
                BoundText::new(if value.is_sign_negative() { PREFIX } else { POSTFIX }, format!("{value:?}{suffix}"))
            }
            ExprKind::Float(_) | ExprKind::Unmodelled { .. } => None,
            ExprKind::Load(place) => self.place(place),
            ExprKind::Address(place) => self.address(place, *ty),
            ExprKind::Function(function) => BoundText::new(POSTFIX, self.program[function].name.to_string()),
            ExprKind::Unary(op, operand) => {
                let operand = self.promoted(operand)?.at(PREFIX);
                let doubled = operand.starts_with('-') && op == UnaryOp::Negate;
                BoundText::new(
                    PREFIX,
                    if doubled { format!("-({operand})") } else { format!("{}{operand}", op.symbol()) },
                )
            }
            ExprKind::Binary(op, left, right) => self.binary(op, left, right),
            ExprKind::Convert(operand) => self.cast(*ty, self.expr(operand)?),
            ExprKind::Select { condition, then, otherwise } => {
                let (then, otherwise) = self.balanced(then, otherwise)?;
                let condition = self.expr(condition)?.at(CONDITIONAL + 1);
                BoundText::new(CONDITIONAL, format!("{condition} ? {} : {}", then.text, otherwise.at(CONDITIONAL)))
            }
            ExprKind::Offset { pointer, index, .. } => {
                let (sign, index) = match self.program[index].kind {
                    ExprKind::Unary(UnaryOp::Negate, index) => ('-', index),
                    _ => ('+', index),
                };
                let (pointer, index) = (self.expr(pointer)?.at(ADDITIVE), self.index(index)?.at(MULTIPLICATIVE));
                BoundText::new(ADDITIVE, format!("{pointer} {sign} {index}"))
            }
            ExprKind::Distance { left, right, .. } => {
                let (left, right) = (self.expr(left)?.at(ADDITIVE), self.expr(right)?.at(MULTIPLICATIVE));
                BoundText::new(ADDITIVE, format!("{left} - {right}"))
            }
        }
    }

    fn integer(&self, value: i128, ty: TypeId) -> Option<BoundText> {
        let binding = if value < 0 { PREFIX } else { POSTFIX };
        match self.program.types[ty] {
            // The literal that would be negated does not fit the type.
            Type::Int { bytes: bytes @ (4 | 8), signed: true } if value == -1 << (bytes * 8 - 1) => {
                BoundText::new(ADDITIVE, format!("{} - 1", self.integer(value + 1, ty)?.text))
            }
            INT => BoundText::new(binding, value.to_string()),
            Type::Int { bytes: 4, .. } => BoundText::new(binding, format!("{value}U")),
            Type::Int { bytes: 8, signed } => {
                BoundText::new(binding, format!("{value}{}L", if signed { "" } else { "U" }))
            }
            _ => self.cast(ty, BoundText::new(binding, i64::try_from(value).ok()?.to_string())?),
        }
    }

    /// The operand as it was before C converted it, with the type that this text has.
    fn bare(&self, expr: ExprId) -> Option<(BoundText, Type)> {
        match self.program[expr].kind {
            ExprKind::Convert(operand) => Some((self.expr(operand)?, self.type_of(operand).clone())),
            ExprKind::Int { name: Some(ref name), value } if i32::try_from(value).is_ok() => {
                Some((BoundText::new(POSTFIX, name.to_string())?, INT))
            }
            ExprKind::Int { value, .. } if value.unsigned_abs() < 1 << 31 => {
                Some((BoundText::new(if value < 0 { PREFIX } else { POSTFIX }, value.to_string())?, INT))
            }
            _ => Some((self.expr(expr)?, self.type_of(expr).clone())),
        }
    }

    /// An operand that C promotes by itself.
    fn promoted(&self, expr: ExprId) -> Option<BoundText> {
        let (piece, ty) = self.bare(expr)?;
        if common_type(&ty, &INT).as_ref() == Some(self.type_of(expr)) { Some(piece) } else { self.expr(expr) }
    }

    /// Two operands of one type, which C brings to that type by itself where it can.
    fn balanced(&self, left: ExprId, right: ExprId) -> Option<(BoundText, BoundText)> {
        let wanted = Some(self.type_of(left));
        let ((bare_left, left_type), (bare_right, right_type)) = (self.bare(left)?, self.bare(right)?);
        if common_type(&left_type, &right_type).as_ref() == wanted {
            Some((bare_left, bare_right))
        } else if common_type(self.type_of(left), &right_type).as_ref() == wanted
            || matches!(self.program[right].kind, ExprKind::Int { value: 0, .. })
        {
            Some((self.expr(left)?, bare_right))
        } else {
            Some((self.expr(left)?, self.expr(right)?))
        }
    }

    fn index(&self, index: ExprId) -> Option<BoundText> {
        match self.bare(index)? {
            (piece, Type::Bool | Type::Int { bytes: ..=8, .. }) => Some(piece),
            _ => self.expr(index),
        }
    }

    fn binary(&self, op: BinaryOp, left: ExprId, right: ExprId) -> Option<BoundText> {
        let (left, right) = match op {
            BinaryOp::And | BinaryOp::Or | BinaryOp::ShiftLeft | BinaryOp::ShiftRight => {
                (self.promoted(left)?, self.promoted(right)?)
            }
            _ => self.balanced(left, right)?,
        };
        let binding = op.precedence();
        let (least_left, least_right) = match op {
            BinaryOp::Or if left.binding == binding => (binding, BinaryOp::BitOr.precedence()),
            BinaryOp::Or => (BinaryOp::BitOr.precedence(), BinaryOp::BitOr.precedence()),
            _ if op.is_comparison() => (BinaryOp::ShiftLeft.precedence(), BinaryOp::ShiftLeft.precedence()),
            _ if op == BinaryOp::And || binding >= ADDITIVE => (binding, binding + 1),
            _ => (MULTIPLICATIVE, MULTIPLICATIVE),
        };
        BoundText::new(binding, format!("{} {} {}", left.at(least_left), op.symbol(), right.at(least_right)))
    }

    fn address(&self, place: PlaceId, pointer: TypeId) -> Option<BoundText> {
        let types = &self.program.types;
        match (&types[self.program[place].ty], &types[pointer]) {
            (Type::Array { element, .. }, Type::Pointer(target)) if element == target => self.place(place),
            _ => BoundText::new(PREFIX, format!("&{}", self.place(place)?.at(PREFIX))),
        }
    }

    fn place(&self, place: PlaceId) -> Option<BoundText> {
        match self.program[place].kind {
            PlaceKind::Variable(variable) => match &self.program[variable].storage {
                Storage::Literal(bytes) if self.is_narrow(variable) => {
                    BoundText::new(POSTFIX, c_string(bytes.strip_suffix(&[0]).unwrap_or(bytes)))
                }
                _ => BoundText::new(POSTFIX, (self.name)(variable)?),
            },
            PlaceKind::Deref(pointer) => match self.program[pointer].kind {
                ExprKind::Offset { pointer, index, .. } => self.subscript(self.expr(pointer)?, index),
                _ => BoundText::new(PREFIX, format!("*{}", self.expr(pointer)?.at(PREFIX))),
            },
            PlaceKind::Element { base, index, .. } => self.subscript(self.place(base)?, index),
            PlaceKind::Field { base, record, index } => {
                let name = self.program.types.records[record].fields[index].name.as_deref()?;
                BoundText::new(POSTFIX, format!("{}{name}", self.member_prefix(base)?))
            }
        }
    }

    fn is_narrow(&self, literal: VariableId) -> bool {
        let types = &self.program.types;
        matches!(types[self.program[literal].ty], Type::Array { element, .. } if types.size(element) == Some(1))
    }

    fn subscript(&self, base: BoundText, index: ExprId) -> Option<BoundText> {
        BoundText::new(POSTFIX, format!("{}[{}]", base.at(POSTFIX), self.index(index)?.text))
    }

    /// What stands before a member's name: `record.` or `pointer->`. Anonymous members are passed over.
    fn member_prefix(&self, base: PlaceId) -> Option<String> {
        match self.program[base].kind {
            PlaceKind::Field { base, record, index }
                if self.program.types.records[record].fields[index].name.is_none() =>
            {
                self.member_prefix(base)
            }
            PlaceKind::Deref(pointer) if !matches!(self.program[pointer].kind, ExprKind::Offset { .. }) => {
                Some(format!("{}->", self.expr(pointer)?.at(POSTFIX)))
            }
            _ => Some(format!("{}.", self.place(base)?.at(POSTFIX))),
        }
    }
}
