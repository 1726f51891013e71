//! Refuses a file before the compiler sees it: one that is not C text, or that would crash the compiler.

use std::path::Path;

use crate::diagnostic::{Diagnostic, Position, Result};
use crate::front::lex::{Scanner, TokenKind};
use crate::front::limits::BRACKET_DEPTH;

pub fn too_deep(position: Position) -> Diagnostic {
    Diagnostic::error(format!("brackets are nested more than {BRACKET_DEPTH} deep")).at(position)
}

/// The line and column of a byte.
fn position(path: &Path, text: &[u8], offset: usize) -> Position {
    let line = text[..offset].iter().filter(|&&byte| byte == b'\n').count() + 1;
    let column = text[..offset].iter().rev().take_while(|&&byte| byte != b'\n').count() + 1;
    Position { file: path.into(), line: line as u32, column: Some(column as u32) }
}

pub fn check_encoding(path: &Path, text: &[u8]) -> Result<()> {
    let start = &text[..text.len().min(4096)];
    let zeros = |parity: usize| start.iter().skip(parity).step_by(2).filter(|&&byte| byte == 0).count();
    let (fewer, more) = (zeros(0).min(zeros(1)), zeros(0).max(zeros(1)));
    let encoding = match start {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Some("UTF-32"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("UTF-16"),
        _ => (fewer == 0 && more * 3 > start.len()).then_some("UTF-16"),
    };
    if let Some(encoding) = encoding {
        let message = format!("{} is saved as {encoding}, which C compilers do not read", path.display());
        return Err(Diagnostic::error(message).with_note("save it as UTF-8"));
    }
    let controls = start.iter().filter(|byte| matches!(byte, 0..=8 | 14..=25 | 28..=31)).count();
    if controls > 2 && controls * 50 > start.len() {
        return Err(Diagnostic::error(format!("{} is not C source: it holds binary data", path.display())));
    }
    Ok(())
}

pub fn check(path: &Path, text: &[u8]) -> Result<()> {
    check_encoding(path, text)?;
    let mut depth = 0usize;
    for lexeme in Scanner::new(text) {
        depth = (depth + usize::from(lexeme.kind.closer().is_some())).saturating_sub(lexeme.kind.is_closer().into());
        if depth > BRACKET_DEPTH {
            return Err(too_deep(position(path, text, lexeme.start)));
        }
    }
    Ok(())
}

/// The language that a file which the compiler has refused seems to be in.
pub fn other_language(text: &[u8]) -> Option<&'static str> {
    let lexemes: Vec<_> = Scanner::new(text).take(100_000).collect();
    let word = |index: usize| lexemes.get(index).map_or(&[][..], |lexeme| &text[lexeme.start..lexeme.end]);
    let kind = |index: usize| lexemes.get(index).map(|lexeme| lexeme.kind);
    (0..lexemes.len()).find_map(|index| {
        match (&word(index).to_ascii_lowercase()[..], &word(index + 1).to_ascii_lowercase()[..]) {
            (b"using", b"namespace") | (b"template", b"<") | (b"public", b":") => Some("C++"),
            (b"std" | b"mpi", b":") if kind(index + 2) == Some(TokenKind::Colon) => Some("C++"),
            (b"<", b"iostream" | b"vector" | b"cstdio" | b"cstdlib" | b"cmath") if word(index + 2) == b">" => {
                Some("C++")
            }
            (b"implicit", b"none") | (b"end", b"program" | b"subroutine") | (b"use", b"mpi" | b"mpi_f08") => {
                Some("Fortran")
            }
            (b"call", b"mpi_init") => Some("Fortran"),
            (b"from", b"mpi4py") => Some("Python"),
            _ => None,
        }
    })
}
