//! The syntax of XcalableMP's directives, after macro expansion.
//!
//! Subscripts in parentheses come in Fortran's order. They are reversed here, so that `t(j, i)` is `t[i][j]`.

use std::fmt;

use super::constraints::Affine;
use crate::ir::BinaryOp::{self, *};

const MOST_TOKENS: usize = 2000;
const MOST_DIMENSIONS: usize = 8;
const DEEPEST_NESTING: usize = 64;

/// Longer symbols come before their prefixes.
const OPERATORS: [BinaryOp; 18] = [
    ShiftLeft,
    ShiftRight,
    LessEqual,
    GreaterEqual,
    Equal,
    NotEqual,
    And,
    Or,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    BitAnd,
    BitOr,
    BitXor,
];

/// They move or synchronise data in a parallel run, and change neither who owns nor who computes.
const PASSIVE: [&str; 8] =
    ["shadow", "barrier", "reduction", "bcast", "gmove", "wait_async", "reflect_init", "reflect_do"];

type DirectiveResult<T> = Result<T, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expression {
    Number(i128),
    Name(String),
    Binary(BinaryOp, Box<[Expression; 2]>),
    /// The condition, then the two arms.
    Select(Box<[Expression; 3]>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subscript {
    Star,
    Value(Expression),
    /// `low:high`, where either may be missing.
    Range(Option<Expression>, Option<Expression>),
    /// A name with an argument, as in `cyclic(2)`.
    Applied(String, Expression),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubscriptedName {
    /// Empty if the directive names its subjects after `::`.
    pub name: String,
    pub subscripts: Vec<Subscript>,
    pub parenthesised: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LayoutDirective {
    Nodes(SubscriptedName),
    Template(SubscriptedName),
    Distribute {
        template: SubscriptedName,
        nodes: String,
    },
    Align {
        array: SubscriptedName,
        with: SubscriptedName,
    },
    Loop {
        indices: Vec<String>,
        on: SubscriptedName,
    },
    Task(SubscriptedName),
    /// Drops the cached lines of these arrays, or of all.
    Invalidate(Vec<String>),
}

/// C's arithmetic on constants. `None` for a division by zero or a result far outside C's integers.
pub fn fold(operator: BinaryOp, left: i128, right: i128) -> Option<i128> {
    operator.apply(left, right).filter(|result| result.unsigned_abs() < 1 << 66)
}

impl Expression {
    pub fn binary(operator: BinaryOp, left: Expression, right: Expression) -> Expression {
        Expression::Binary(operator, Box::new([left, right]))
    }

    pub fn names(&self) -> Vec<&str> {
        match self {
            Expression::Number(_) => Vec::new(),
            Expression::Name(name) => vec![name],
            Expression::Binary(_, operands) => operands.iter().flat_map(Expression::names).collect(),
            Expression::Select(operands) => operands.iter().flat_map(Expression::names).collect(),
        }
    }

    pub fn affine(&self, name: &impl Fn(&str) -> DirectiveResult<Affine>) -> DirectiveResult<Affine> {
        let not_affine = || format!("`{self}` is not a constant, or a multiple of an index plus a constant");
        let value = match self {
            Expression::Number(number) => Affine::from(*number),
            Expression::Name(text) => name(text)?,
            Expression::Select(parts) => {
                let holds = parts[0].affine(name)?.as_constant().ok_or_else(not_affine)? != 0;
                parts[if holds { 1 } else { 2 }].affine(name)?
            }
            Expression::Binary(operator, operands) => {
                let (left, right) = (operands[0].affine(name)?, operands[1].affine(name)?);
                match (operator, left.as_constant(), right.as_constant()) {
                    (_, Some(a), Some(b)) => {
                        fold(*operator, a, b).ok_or_else(|| format!("`{self}` has no value"))?.into()
                    }
                    (Add, ..) => left + right,
                    (Subtract, ..) => left - right,
                    (Multiply, Some(factor), _) => right * factor,
                    (Multiply, _, Some(factor)) => left * factor,
                    _ => return Err(not_affine()),
                }
            }
        };
        if value.is_moderate() { Ok(value) } else { Err(format!("`{self}` is too large")) }
    }
}

/// As C.
impl fmt::Display for Expression {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Expression::Number(number) => write!(out, "{number}"),
            Expression::Name(name) => write!(out, "{name}"),
            Expression::Binary(operator, parts) => write!(out, "({} {} {})", parts[0], operator.symbol(), parts[1]),
            Expression::Select(parts) => write!(out, "({} ? {} : {})", parts[0], parts[1], parts[2]),
        }
    }
}

/// The directives that the text after `#pragma` stands for: none if it is another tool's or has no bearing.
pub fn parse(text: &str) -> DirectiveResult<Vec<LayoutDirective>> {
    let mut parser = DirectiveParser::new(text)?;
    let (family, keyword) = (parser.next(), parser.next());
    let directives = match (family, keyword) {
        ("xmp", "nodes") => parser.declarations(|parser| {
            let nodes = parser.reference()?;
            if parser.accept("=") && !parser.accept("*") {
                return Err("nodes that are a subset of other nodes are not supported".into());
            }
            Ok(LayoutDirective::Nodes(nodes))
        })?,
        ("xmp", "template") => parser.declarations(|parser| Ok(LayoutDirective::Template(parser.reference()?)))?,
        ("xmp", "distribute") => parser.declarations(|parser| {
            let template = parser.reference()?;
            Ok(LayoutDirective::Distribute { template, nodes: parser.expect("onto").and_then(|()| parser.name())? })
        })?,
        ("xmp", "align") => parser.declarations(|parser| {
            let array = parser.reference()?;
            Ok(LayoutDirective::Align { array, with: parser.expect("with").and_then(|()| parser.reference())? })
        })?,
        // The clauses that may follow these three, such as `reduction`, touch no distributed array.
        ("xmp", "loop") => return Ok(vec![LayoutDirective::Loop { indices: parser.names()?, on: parser.on()? }]),
        ("xmp", "task") => return Ok(vec![LayoutDirective::Task(parser.on()?)]),
        ("xmp", "reflect") => return Ok(vec![LayoutDirective::Invalidate(parser.names()?)]),
        ("xmp", "tasks") | ("mpiweave", "section") => return Ok(Vec::new()),
        ("xmp", passive) if PASSIVE.contains(&passive) => return Ok(Vec::new()),
        ("mpiweave", "invalidate") => vec![LayoutDirective::Invalidate(parser.names()?)],
        ("xmp", _) => {
            return Err(format!(
                "`xmp {keyword}` is not supported; known are nodes, template, distribute, align, loop, task and reflect"
            ));
        }
        ("mpiweave", _) => {
            return Err(format!("`mpiweave {keyword}` is not a directive; known are section and invalidate"));
        }
        _ => return Ok(Vec::new()),
    };
    parser.end().map(|()| directives)
}

/// A lone reference such as `t[block][*]`, whose name may be left out.
pub fn parse_reference(text: &str) -> DirectiveResult<SubscriptedName> {
    let mut parser = DirectiveParser::new(text)?;
    let reference = parser.reference()?;
    parser.end().map(|()| reference)
}

struct DirectiveParser<'a> {
    /// Last first.
    tokens: Vec<&'a str>,
    depth: usize,
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| is_in_word(first) && !first.is_ascii_digit())
}

fn number(token: &str) -> Option<i128> {
    let digits = token.trim_end_matches(['u', 'U', 'l', 'L']);
    let parsed = match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    parsed.ok().map(i128::from)
}

impl<'a> DirectiveParser<'a> {
    fn new(text: &'a str) -> DirectiveResult<DirectiveParser<'a>> {
        let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
        while let Some(first) = rest.chars().next() {
            let mut symbols = OPERATORS.iter().map(|operator| operator.symbol()).chain(["::"]);
            let length = match is_in_word(first) {
                true => rest.find(|character| !is_in_word(character)).unwrap_or(rest.len()),
                false => symbols.find(|symbol| rest.starts_with(symbol)).map_or(first.len_utf8(), str::len),
            };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
            if tokens.len() > MOST_TOKENS {
                return Err(format!("the directive has more than {MOST_TOKENS} tokens"));
            }
        }
        tokens.reverse();
        Ok(DirectiveParser { tokens, depth: 0 })
    }

    /// Empty past the end.
    fn ahead(&self, distance: usize) -> &'a str {
        self.tokens.iter().rev().nth(distance).copied().unwrap_or_default()
    }

    fn next(&mut self) -> &'a str {
        self.tokens.pop().unwrap_or_default()
    }

    fn accept(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| *next == token).is_some()
    }

    fn unexpected<T>(&self, wanted: &str) -> DirectiveResult<T> {
        match self.ahead(0) {
            "" => Err(format!("expected {wanted}, but the directive ends")),
            found => Err(format!("expected {wanted}, but found `{found}`")),
        }
    }

    fn expect(&mut self, token: &str) -> DirectiveResult<()> {
        if self.accept(token) { Ok(()) } else { self.unexpected(&format!("`{token}`")) }
    }

    fn end(&mut self) -> DirectiveResult<()> {
        self.accept(";");
        if self.tokens.is_empty() { Ok(()) } else { self.unexpected("the end of the directive") }
    }

    fn name(&mut self) -> DirectiveResult<String> {
        if is_name(self.ahead(0)) { Ok(self.next().to_owned()) } else { self.unexpected("a name") }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> DirectiveResult<T>) -> DirectiveResult<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in parentheses, if one follows.
    fn names(&mut self) -> DirectiveResult<Vec<String>> {
        if !self.accept("(") {
            return Ok(Vec::new());
        }
        let names = self.list(Self::name)?;
        self.expect(")").map(|()| names)
    }

    fn on(&mut self) -> DirectiveResult<SubscriptedName> {
        self.expect("on").and_then(|()| self.reference())
    }

    /// Either declarations with names of their own, or one without a name and then `:: NAME, ...`.
    fn declarations(
        &mut self,
        one: impl FnMut(&mut Self) -> DirectiveResult<LayoutDirective>,
    ) -> DirectiveResult<Vec<LayoutDirective>> {
        let is_nameless = !is_name(self.ahead(0));
        let directives = self.list(one)?;
        if !is_nameless {
            return Ok(directives);
        }
        self.expect("::")?;
        let named = |name: String| {
            let mut directive = directives[0].clone();
            if let LayoutDirective::Nodes(subject)
            | LayoutDirective::Template(subject)
            | LayoutDirective::Distribute { template: subject, .. }
            | LayoutDirective::Align { array: subject, .. } = &mut directive
            {
                subject.name = name;
            }
            directive
        };
        Ok(self.list(Self::name)?.into_iter().map(named).collect())
    }

    fn reference(&mut self) -> DirectiveResult<SubscriptedName> {
        let name = self.name().unwrap_or_default();
        let parenthesised = self.accept("(");
        let mut subscripts = Vec::new();
        if parenthesised {
            subscripts = self.list(Self::subscript)?;
            subscripts.reverse();
            self.expect(")")?;
        }
        while !parenthesised && self.accept("[") {
            subscripts.push(self.subscript()?);
            self.expect("]")?;
        }
        match subscripts.len() {
            0 => self.unexpected("`[` or `(`"),
            1..=MOST_DIMENSIONS => Ok(SubscriptedName { name, subscripts, parenthesised }),
            _ => Err(format!("`{name}` has more than {MOST_DIMENSIONS} dimensions")),
        }
    }

    fn subscript(&mut self) -> DirectiveResult<Subscript> {
        if self.accept("*") {
            return Ok(Subscript::Star);
        }
        if is_name(self.ahead(0)) && self.ahead(1) == "(" {
            return Ok(Subscript::Applied(self.name()?, self.operand()?));
        }
        let bound = |parser: &mut Self| match parser.ahead(0) {
            ":" | "]" | ")" | "," => Ok(None),
            _ => parser.expression().map(Some),
        };
        match (bound(self)?, self.accept(":")) {
            (low, true) => Ok(Subscript::Range(low, bound(self)?)),
            (Some(value), false) => Ok(Subscript::Value(value)),
            (None, false) => self.unexpected("a subscript"),
        }
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> DirectiveResult<Expression>) -> DirectiveResult<Expression> {
        if self.depth == DEEPEST_NESTING {
            return Err(format!("the expression is nested more than {DEEPEST_NESTING} deep"));
        }
        self.depth += 1;
        parse(self).inspect(|_| self.depth -= 1)
    }

    fn expression(&mut self) -> DirectiveResult<Expression> {
        let condition = self.binary(0)?;
        if !self.accept("?") {
            return Ok(condition);
        }
        let then = self.nested(Self::expression)?;
        self.expect(":")?;
        Ok(Expression::Select(Box::new([condition, then, self.nested(Self::expression)?])))
    }

    fn binary(&mut self, loosest: u8) -> DirectiveResult<Expression> {
        let mut left = self.nested(Self::operand)?;
        while let Some(&operator) =
            OPERATORS.iter().find(|one| one.symbol() == self.ahead(0) && one.precedence() >= loosest)
        {
            self.next();
            left = Expression::binary(operator, left, self.binary(operator.precedence() + 1)?);
        }
        Ok(left)
    }

    fn operand(&mut self) -> DirectiveResult<Expression> {
        let is_integer_type = |word| ["int", "long", "unsigned", "signed", "size_t"].contains(&word);
        if self.accept("(") {
            if is_integer_type(self.ahead(0)) {
                while self.tokens.pop_if(|word| is_integer_type(word)).is_some() {}
                return self.expect(")").and_then(|()| self.nested(Self::operand));
            }
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        }
        if let Some(sign) = [Add, Subtract].into_iter().find(|sign| self.accept(sign.symbol())) {
            return Ok(Expression::binary(sign, Expression::Number(0), self.nested(Self::operand)?));
        }
        match number(self.ahead(0)) {
            Some(number) => Ok(Expression::Number(number)).inspect(|_| _ = self.next()),
            None => self.name().map(Expression::Name).or_else(|_| self.unexpected("a whole number or a name")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLES: [&str; 8] = [
        "xmp nodes p[*][4]",
        "xmp template t(0:(8 + 1) * 2 - 1, 1 << 4)",
        "xmp distribute t[block][cyclic(3 > 2 ? 2 : 1)] onto p",
        "xmp align [i][*] with t[2*i+1][0] :: a, b",
        "xmp loop (i,j) on t(j, i - 1) reduction(+:sum)",
        "xmp task on p[0:2][(int)1]",
        "xmp reflect (u, v) width(1)",
        "mpiweave invalidate (a)",
    ];

    #[test]
    fn the_parenthesis_form_lists_dimensions_in_reverse() {
        let subscripts = |text| parse_reference(text).unwrap().subscripts;
        assert_eq!(subscripts("t(*, cyclic(2), i + 1)"), subscripts("t[i + 1][cyclic(2)][*]"));
    }

    #[test]
    fn constants_follow_the_precedence_of_c() {
        let reference = parse_reference("t[1 + 2 * 3 << 1 | 010 / -0x2 == -4 ? 7 - 2 - 1 : 0]").unwrap();
        let [Subscript::Value(value)] = &reference.subscripts[..] else { panic!("{reference:?}") };
        assert_eq!(value.to_string(), "((((1 + (2 * 3)) << 1) | ((8 / (0 - 2)) == (0 - 4))) ? ((7 - 2) - 1) : 0)");
        assert_eq!(value.affine(&|_| Err(String::new())), Ok(4.into()));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, message) in [
            ("xmp align a[i] t[i]", "expected `with`, but found `t`"),
            ("xmp template t[1.5]", "expected `]`, but found `.`"),
            ("xmp nodes p[4", "expected `]`, but the directive ends"),
            ("xmp template_fix t[8]", "`xmp template_fix` is not supported"),
            (&format!("xmp nodes p[{}", "(".repeat(500)), "nested more than 64 deep"),
        ] {
            assert!(parse(text).unwrap_err().contains(message), "{text}");
        }
        assert_eq!(SAMPLES.map(|sample| parse(sample).unwrap().len()), [1, 1, 1, 2, 1, 1, 1, 1]);
    }

    proptest! {
        #![proptest_config(crate::decompose::seeded(2000))]

        /// A damaged directive is refused with a message, or else read so that its constants print and read back.
        #[test]
        fn mutated_directives_are_read_or_refused(
            sample in prop::sample::select(&SAMPLES[..]),
            edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, "[-+*/%<>()\\[\\]:,?=09xié ]{0,3}|9{19}"), 1..4),
        ) {
            let mut text: Vec<char> = sample.chars().collect();
            for (place, removed, inserted) in edits {
                let start = place.index(text.len() + 1);
                text.splice(start..text.len().min(start + removed), inserted.chars());
            }
            let directives = parse(&String::from_iter(text));
            prop_assert_ne!(directives.as_ref().err(), Some(&String::new()));
            for directive in directives.unwrap_or_default() {
                let (LayoutDirective::Template(reference) | LayoutDirective::Loop { on: reference, .. }) = directive else { continue };
                for subscript in reference.subscripts {
                    let (Subscript::Value(value) | Subscript::Range(_, Some(value))) = subscript else { continue };
                    _ = value.affine(&|_| Ok(3.into()));
                    let again = parse_reference(&format!("t[{value}]")).unwrap().subscripts;
                    prop_assert_eq!(again, [Subscript::Value(value)]);
                }
            }
        }
    }
}
