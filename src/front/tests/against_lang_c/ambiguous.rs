//! Random text whose tree depends on precedence, and on which names are types. It need not make sense beyond that.

use super::super::Random;

const NAMES: [&str; 3] = ["T", "U", "x"];
const BINARY: [&str; 18] =
    ["*", "/", "%", "+", "-", "<<", ">>", "<", "<=", ">", ">=", "==", "!=", "&", "^", "|", "&&", "||"];

struct Author<'a> {
    random: &'a mut Random,
    /// Which of [`NAMES`] are types in the current scope.
    is_type: [bool; 3],
}

pub fn program(random: &mut Random) -> String {
    format!("typedef int T, U; void f(int x) {}", Author { random, is_type: [true, true, false] }.block(3))
}

impl Author<'_> {
    fn name(&mut self, is_type: bool) -> &'static str {
        let index = self.random.below(NAMES.len());
        [[NAMES[index], "y"], ["unsigned", NAMES[index]]][usize::from(is_type)][usize::from(self.is_type[index])]
    }

    fn declarator(&mut self, name: &str, depth: usize) -> String {
        let inner = if depth == 0 { return name.into() } else { self.declarator(name, depth - 1) };
        let grouped = if inner.starts_with('*') { format!("({inner})") } else { inner.clone() };
        match self.random.below(6) {
            0 | 1 => format!("*{} {inner}", self.random.pick(&["", "", "const"])),
            2 => format!("{grouped}[{}]", self.expression(1)),
            // The parameter has a name, since lang-c takes the typedef in `int (T)` for one, against C11 6.7.6.3.
            3 => format!("{grouped}({} {})", self.name(true), self.declarator("p", depth - 1)),
            4 => grouped,
            _ => inner,
        }
    }

    fn type_name(&mut self, depth: usize) -> String {
        format!("{} {}", self.name(true), self.declarator("", depth))
    }

    fn operand(&mut self, depth: usize) -> String {
        let Some(less) = depth.checked_sub(1) else { return self.name(false).into() };
        match self.random.below(8) {
            0 | 1 => format!("({}) {}", self.type_name(less), self.operand(less)),
            2 | 3 => format!("{} {}", self.random.pick(&["-", "+", "*", "&", "!", "~"]), self.operand(less)),
            4 => format!("sizeof ({})", self.type_name(less)),
            5 => format!("({}){{{}}}.m", self.type_name(less), self.expression(less)),
            _ => format!("({}){}", self.expression(less), self.random.pick(&["", "", "++", "->m", "(x1)", "[1]"])),
        }
    }

    fn expression(&mut self, depth: usize) -> String {
        let Some(less) = depth.checked_sub(1) else { return self.operand(0) };
        match self.random.below(6) {
            0 => format!("{} ? {} : {}", self.operand(less), self.expression(less), self.expression(less)),
            1 => self.operand(depth),
            _ => format!("{} {} {}", self.operand(less), self.random.pick(&BINARY), self.expression(less)),
        }
    }

    fn statement(&mut self, depth: usize) -> String {
        let Some(less) = depth.checked_sub(1) else { return format!("{};", self.expression(3)) };
        match self.random.below(7) {
            0 | 1 => format!("if ({}) {}", self.expression(1), self.statement(less)),
            2 => format!("if ({}) {} else {}", self.expression(1), self.statement(less), self.statement(less)),
            3 => format!("for (; {};) {}", self.expression(1), self.statement(less)),
            4 => format!("{} = y -= {}, {};", self.name(false), self.expression(2), self.expression(2)),
            _ => self.block(less),
        }
    }

    /// It starts by giving one of the names a new meaning.
    fn block(&mut self, depth: usize) -> String {
        let (outer, index, is_type) = (self.is_type, self.random.below(NAMES.len()), self.random.below(2) == 0);
        let mut text =
            format!("{{ {}long {};", ["", "typedef "][usize::from(is_type)], self.declarator(NAMES[index], 2));
        self.is_type[index] = is_type;
        for _ in 0..3 {
            text += &match self.random.below(4) {
                0 => format!(" {} * z;", self.random.pick(&NAMES)),
                1 => format!(" {} (z);", self.random.pick(&NAMES)),
                _ => format!(" {}", self.statement(depth)),
            };
        }
        self.is_type = outer;
        text + " }"
    }
}
