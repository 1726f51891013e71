//! The text of a loop's first value or of its bound, to which a margin is added.

use std::ops::Range;

use crate::ir::*;
use crate::rewrite::scene::FunctionEditor;
use crate::source::words;

pub struct Bound {
    pub bytes: Range<usize>,
    pub text: String,
    /// It binds as tightly as a sum.
    is_sum: bool,
}

impl Bound {
    pub fn new(editor: &FunctionEditor, bytes: Range<usize>, expr: ExprId) -> Bound {
        let (program, text) = (editor.context.program, &editor.file.text);
        let span = program[expr].span;
        let mut marks = words::outer_tokens(text, bytes.clone()).map(|token| &text[token]);
        let is_loose = marks.any(|mark| mark != b"->" && mark.iter().any(|byte| b"<>&|^?=,".contains(byte)));
        let has_macro = words::names(text, bytes.clone()).any(|name| editor.context.loaded.is_macro(name, span));
        let may_expand = || {
            (span.last - span.first + 1) as usize != words::tokens(text, bytes.clone()).count()
                || text[bytes.clone()].contains(&b'(')
                // A flag may define it as `1<<10`.
                || program.variables_in(expr).any(|it| program[it].is_setting())
        };
        let is_sum = !(is_loose || has_macro && may_expand()) && words::comments(&text[bytes.clone()]).next().is_none();
        let written = Bound { text: editor.text(bytes.clone()), is_sum, bytes };
        match (&program.types[program[program.unconverted(expr)].ty], &program.types[program[expr].ty]) {
            // `n - 1` would wrap around before it is widened.
            (Type::Int { bytes: 4, signed: false }, &Type::Int { bytes: 8.., signed }) => {
                let cast = if signed { "long" } else { "unsigned long" };
                Bound { text: format!("({cast}){}", written.operand()), is_sum: true, ..written }
            }
            _ => written,
        }
    }

    /// The text, fit to be subtracted.
    pub fn operand(&self) -> String {
        let is_name = self.is_sum && self.text.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter));
        if is_name { self.text.clone() } else { format!("({})", self.text) }
    }

    pub fn plus(&self, amount: i128) -> String {
        let head = self.text.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let digits = Some(&self.text[head.len()..])
            .filter(|digits| self.is_sum && (!digits.starts_with('0') || digits.len() == 1));
        let is_operand = |text: &&str| {
            text.ends_with(|letter: char| letter.is_alphanumeric() || "_]".contains(letter))
                && !text.starts_with(|it: char| it.is_ascii_digit())
        };
        let before = |sign: char| head.trim_end().strip_suffix(sign).map(str::trim_end).filter(is_operand);
        let (stem, total) = match (digits.and_then(|it| it.parse::<i128>().ok()), before('+'), before('-')) {
            (Some(number), ..) if head.is_empty() => return (number + amount).to_string(),
            (Some(number), Some(stem), _) => (stem.to_owned(), amount + number),
            (Some(number), _, Some(stem)) => (stem.to_owned(), amount - number),
            _ if self.is_sum => (self.text.clone(), amount),
            _ => (format!("({})", self.text), amount),
        };
        match total {
            0 => stem,
            _ => format!("{stem} {} {}", if total > 0 { '+' } else { '-' }, total.abs()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_takes_a_margin_without_changing_its_meaning() {
        let plus = |text: &str, is_sum, amount| Bound { bytes: 0..0, text: text.into(), is_sum }.plus(amount);
        assert_eq!(plus("1", true, 1), "2");
        assert_eq!(plus("010", true, 1), "010 + 1");
        assert_eq!(plus("n - 1", true, -1), "n - 2");
        assert_eq!(plus("n+1", true, -1), "n");
        assert_eq!(plus("n1", true, -1), "n1 - 1");
        assert_eq!(plus("n * -1", true, 1), "n * -1 + 1");
        assert_eq!(plus("n / 2", true, 1), "n / 2 + 1");
        assert_eq!(plus("n << 1", false, -1), "(n << 1) - 1");
    }
}
