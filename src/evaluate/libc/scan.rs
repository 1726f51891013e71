//! The `scanf` family. Each number is read by the host's `fscanf`, which alone knows how much a bad one consumes.

use std::ffi::CString;

use super::Model;
use super::access::Variadic;
use super::ctype::is_space;
use super::files::InputFile;
use super::host::Host;
use super::print::{FormatText, integer_bytes, take_modifier, take_number, unsupported};
use crate::evaluate::execution::{Halt, Modelled};

const END_OF_FILE: i64 = -1;

pub fn model(name: &str) -> Option<Model> {
    Some(match name {
        "sscanf" => |host| scan_string(host, false),
        "vsscanf" => |host| scan_string(host, true),
        "fscanf" => |host| scan_file(host, false),
        "vfscanf" => |host| scan_file(host, true),
        "scanf" => |host| scan_input(host, false),
        "vscanf" => |host| scan_input(host, true),
        _ => return None,
    })
}

/// A position in some input, which remembers an attempt to read past the end.
pub struct Cursor<'a> {
    pub content: &'a [u8],
    pub position: usize,
    pub saw_end: bool,
}

impl<'a> Cursor<'a> {
    /// Takes at most `limit` bytes, while they are `wanted`.
    pub fn take(&mut self, limit: u64, mut wanted: impl FnMut(u8) -> bool) -> &'a [u8] {
        let rest = self.rest();
        let length = rest.iter().take(limit as usize).take_while(|&&byte| wanted(byte)).count();
        self.saw_end |= length == rest.len() && (length as u64) < limit;
        self.position += length;
        &rest[..length]
    }

    pub fn rest(&self) -> &'a [u8] {
        self.content.get(self.position..).unwrap_or_default()
    }

    /// The bytes of the number that `conversion` reads next.
    fn number(&mut self, conversion: &str) -> Modelled<Option<[u8; 8]>> {
        let (rest, conversion) = (self.rest(), CString::new(conversion).expect("a conversion holds no NUL"));
        let mut value = 0u64;
        // SAFETY: the stream only reads `rest`, and is closed here. The one conversion stores at most 8 bytes.
        unsafe {
            let stream = libc::fmemopen(rest.as_ptr().cast_mut().cast(), rest.len(), c"r".as_ptr());
            if stream.is_null() {
                return Err(Halt::unmodelled("could not be tried on this machine"));
            }
            let matched = libc::fscanf(stream, conversion.as_ptr(), &raw mut value) == 1;
            self.saw_end |= libc::feof(stream) != 0;
            self.position += libc::ftell(stream) as usize;
            libc::fclose(stream);
            Ok(matched.then_some(value.to_le_bytes()))
        }
    }
}

fn scan_string(host: &mut dyn Host, listed: bool) -> Modelled<()> {
    let content = host.string(0)?;
    scan(host, &mut Cursor { content: &content, position: 0, saw_end: false }, 1, listed)
}

fn scan_file(host: &mut dyn Host, listed: bool) -> Modelled<()> {
    InputFile::at_argument(host, 0)?.read(host, |host, input| scan(host, input, 1, listed))
}

fn scan_input(host: &mut dyn Host, listed: bool) -> Modelled<()> {
    InputFile::standard(host)?.read(host, |host, input| scan(host, input, 0, listed))
}

/// `position` is that of the format.
fn scan(host: &mut dyn Host, input: &mut Cursor, position: usize, listed: bool) -> Modelled<()> {
    let mut format = host.string(position)?.into_iter().peekable();
    let mut targets = Variadic::new(host, position + 1, listed)?;
    let (start, mut assigned) = (input.position, 0);
    while let Some(byte) = format.next() {
        if is_space(byte) {
            input.take(u64::MAX, is_space);
            continue;
        }
        let directive = if byte == b'%' { ScanDirective::parse(&mut format)? } else { ScanDirective::literal(byte) };
        if !b"c[n=".contains(&directive.letter) {
            input.take(u64::MAX, is_space);
        }
        if directive.letter != b'n' && input.rest().is_empty() {
            input.saw_end = true;
            return host.return_integer(if assigned == 0 { END_OF_FILE } else { assigned });
        }
        if b"efgEFG".contains(&directive.letter) {
            host.require_plain_locale()?;
        }
        let Some(bytes) = directive.read(input, start)? else { break };
        if directive.assigns {
            let target = targets.take(host)?.pointer()?;
            host.write_bytes(target, &bytes);
            assigned += i64::from(directive.letter != b'n');
        }
    }
    host.return_integer(assigned)
}

struct ScanDirective {
    /// `=` for a byte that must match itself.
    letter: u8,
    assigns: bool,
    width: Option<u64>,
    modifier: Vec<u8>,
    /// The bytes that a set or a literal accepts.
    accepted: Vec<u8>,
}

impl ScanDirective {
    fn literal(byte: u8) -> ScanDirective {
        ScanDirective { letter: b'=', assigns: false, width: None, modifier: Vec::new(), accepted: vec![byte] }
    }

    fn parse(format: &mut FormatText) -> Modelled<ScanDirective> {
        let assigns = format.next_if_eq(&b'*').is_none();
        let width = take_number(format).filter(|&width| width > 0);
        let (modifier, letter) = (take_modifier(format), format.next().unwrap_or(0));
        let accepted = match letter {
            b'%' => return Ok(ScanDirective { letter, ..ScanDirective::literal(b'%') }),
            b'[' => parse_set(format).ok_or_else(|| unsupported(letter))?,
            b'=' => return Err(unsupported(letter)),
            _ => Vec::new(),
        };
        Ok(ScanDirective { letter, assigns, width, modifier, accepted })
    }

    /// What the directive stores, or `None` if the input does not match.
    fn read(&self, input: &mut Cursor, start: usize) -> Modelled<Option<Vec<u8>>> {
        let accepts = |byte| self.accepted.contains(&byte);
        let text = |taken: &[u8], end: &[u8]| (!taken.is_empty()).then(|| [taken, end].concat());
        let number = |input: &mut Cursor, modifier: &str, bytes: usize| {
            let width = self.width.map(|width| width.min(1 << 30).to_string()).unwrap_or_default();
            let value = input.number(&format!("%{width}{modifier}{}", char::from(self.letter)))?;
            Ok(value.map(|value| value[..bytes].to_vec()))
        };
        let (limit, size) = (self.width.unwrap_or(u64::MAX), integer_bytes(&self.modifier));
        match (self.letter, &self.modifier[..]) {
            (b'=' | b'%', _) => Ok(text(input.take(1, accepts), b"")),
            (b'c', b"") => Ok(text(input.take(self.width.unwrap_or(1), |_| true), b"")),
            (b's', b"") => Ok(text(input.take(limit, |byte| !is_space(byte)), b"\0")),
            (b'[', b"") => Ok(text(input.take(limit, accepts), b"\0")),
            (b'n', _) => Ok(Some((input.position - start).to_le_bytes()[..size].to_vec())),
            (b'd' | b'i' | b'u' | b'o' | b'x' | b'X', _) => number(input, "ll", size),
            (b'e'..=b'g' | b'E'..=b'G', b"") => number(input, "", 4),
            (b'e'..=b'g' | b'E'..=b'G', b"l") => number(input, "l", 8),
            (letter, _) => Err(unsupported(letter)),
        }
    }
}

/// The bytes that the set after `%[` accepts. `None` if it is not closed.
fn parse_set(format: &mut FormatText) -> Option<Vec<u8>> {
    let is_negated = format.next_if_eq(&b'^').is_some();
    let mut listed = vec![format.next()?];
    loop {
        match (format.next()?, listed.last().copied(), format.peek().copied()) {
            (b']', ..) => break,
            (b'-', Some(low), Some(high)) if high != b']' && low <= high => listed.extend(low..high),
            (byte, ..) => listed.push(byte),
        }
    }
    Some((0..=u8::MAX).filter(|byte| listed.contains(byte) != is_negated).collect())
}
