//! What a file defines for others to link to, as far as its text tells. The file need be no part of the program.

use std::path::Path;

use super::{SourceFile, grammar};

/// The files that can name a function of C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// One that is compiled on its own, in C or a language that is written like it.
    Unit,
    Header,
    Fortran,
}

impl FileKind {
    pub fn of(path: &Path) -> Option<FileKind> {
        Some(match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "c" | "cc" | "cpp" | "cxx" | "c++" | "cu" | "hip" | "m" | "upc" => FileKind::Unit,
            "h" | "hh" | "hpp" | "hxx" | "cuh" | "inc" | "inl" => FileKind::Header,
            "f" | "for" | "f77" | "f90" | "f03" | "f08" => FileKind::Fortran,
            _ => return None,
        })
    }
}

impl SourceFile {
    /// Whether the grammar finds a definition of this function, in any arm.
    pub fn defines(&self, name: &str) -> bool {
        let defined = self.defined_functions.get_or_init(|| grammar::defined_functions(&self.text));
        defined.iter().any(|bytes| &self.text[bytes.clone()] == name.as_bytes())
    }

    /// The same, also where the grammar is lost: the name is followed by a list in parentheses, and that by a body.
    pub fn may_define(&self, name: &str) -> bool {
        let words: Vec<&[u8]> = self.tokens.iter().map(|token| self.spelling(token)).collect();
        let token_after_list = |at: usize| {
            let mut depth = 0;
            let rest = words[at + 1..].iter().skip_while(move |&&word| {
                depth += i32::from(word == b"(") - i32::from(word == b")");
                depth > 0
            });
            rest.copied().nth(1)
        };
        let lists = (0..words.len()).filter(|&at| words[at..].starts_with(&[name.as_bytes(), b"("]));
        lists.filter_map(token_after_list).any(|next| next == b"{" || (next != b";" && self.defines(name)))
    }

    /// Whether the name is declared outside all braces, with an initialiser.
    pub fn initialises(&self, name: &str) -> bool {
        let (mut depth, mut is_named) = (0, false);
        self.tokens.iter().map(|token| self.spelling(token)).any(|word| {
            depth += i32::from(word == b"{") - i32::from(word == b"}");
            is_named = depth == 0 && word != b";" && (is_named || word == name.as_bytes());
            is_named && word == b"="
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_are_found_in_every_arm_and_in_the_old_style() {
        let text = "int g(void);\n#ifdef A\nchar *f(int a) { return g(); }\n#else\nint h(a) int a; { }\n#endif\n";
        let file = SourceFile::new(Path::new("a.c").into(), text.as_bytes().into());
        assert_eq!(["f", "g", "h"].map(|name| file.defines(name)), [true, false, true]);
        assert_eq!(["f", "g", "h"].map(|name| file.may_define(name)), [true, false, true]);
    }
}
