//! Formatting into memory. Each number is formatted by the host's `snprintf`, from a conversion that we rebuild.

use std::ffi::CString;
use std::iter::Peekable;

use super::Model;
use super::access::{Variadic, within_limit};
use super::host::Host;
use crate::evaluate::execution::{Datum, Halt, Modelled};

pub fn model(name: &str) -> Option<Model> {
    Some(match name {
        "sprintf" => |host| print_into(host, false, false),
        "vsprintf" => |host| print_into(host, false, true),
        "snprintf" => |host| print_into(host, true, false),
        "vsnprintf" => |host| print_into(host, true, true),
        "asprintf" => |host| print_allocated(host, false),
        "vasprintf" => |host| print_allocated(host, true),
        _ => return None,
    })
}

/// No integer takes more, with its sign, its prefix and its separators.
const LONGEST_INTEGER: usize = 40;

/// What a format gives. Its start is known even if one of its integers is not, which tells the names of files apart.
#[derive(Default)]
struct Printed {
    known: Vec<u8>,
    /// The most bytes that follow, and why they are unknown.
    rest: Option<(usize, Halt)>,
}

impl Printed {
    fn push(&mut self, text: &[u8]) {
        match &mut self.rest {
            Some((bytes, _)) => *bytes += text.len(),
            None => self.known.extend(text),
        }
    }
}

fn print_into(host: &mut dyn Host, is_bounded: bool, listed: bool) -> Modelled<()> {
    let (target, room) = (host.pointer(0)?, if is_bounded { host.size(1)? } else { u64::MAX });
    let Printed { known, rest } = format(host, 1 + usize::from(is_bounded), listed)?;
    match rest {
        Some((bytes, why)) if room > known.len() as u64 => {
            host.write_bytes(target, &known);
            let bytes = (bytes as u64 + 1).min(room - known.len() as u64);
            host.write_unknown(target.offset(known.len() as i64), bytes, &why);
            Ok(())
        }
        Some((_, why)) => Err(why),
        None => {
            if room > 0 {
                host.write_string(target, &known[..(room - 1).min(known.len() as u64) as usize]);
            }
            host.return_integer(known.len() as i64)
        }
    }
}

fn print_allocated(host: &mut dyn Host, listed: bool) -> Modelled<()> {
    let (target, Printed { known, rest }) = (host.pointer(0)?, format(host, 1, listed)?);
    rest.map_or(Ok(()), |(_, why)| Err(why))?;
    let copy = host.allocate_string(&known);
    host.write_pointer(target, copy);
    host.return_integer(known.len() as i64)
}

pub type FormatText = Peekable<std::vec::IntoIter<u8>>;

pub fn take_number(format: &mut FormatText) -> Option<u64> {
    let digits = std::iter::from_fn(|| format.next_if(u8::is_ascii_digit)).map(|digit| u64::from(digit - b'0'));
    digits.reduce(|number, digit| number.saturating_mul(10).saturating_add(digit))
}

/// The letters that give the size of a conversion's argument.
pub fn take_modifier(format: &mut FormatText) -> Vec<u8> {
    std::iter::from_fn(|| format.next_if(|letter| b"hlLqjzt".contains(letter))).collect()
}

pub fn integer_bytes(modifier: &[u8]) -> usize {
    match modifier {
        b"hh" => 1,
        b"h" => 2,
        b"" => 4,
        _ => 8,
    }
}

pub fn unsupported(letter: u8) -> Halt {
    Halt::unmodelled(format!("has a `%{}` conversion whose outcome is not known", letter.escape_ascii()))
}

struct Conversion {
    flags: String,
    width: usize,
    precision: Option<usize>,
    modifier: Vec<u8>,
    letter: u8,
}

fn format(host: &mut dyn Host, position: usize, listed: bool) -> Modelled<Printed> {
    let mut format = host.string(position)?.into_iter().peekable();
    let mut arguments = Variadic::new(host, position + 1, listed)?;
    let mut text = Printed::default();
    while let Some(byte) = format.next() {
        if byte != b'%' || format.next_if_eq(&b'%').is_some() {
            text.push(&[byte]);
            continue;
        }
        let conversion = Conversion::parse(&mut format, &mut || arguments.take(host)?.integer())?;
        match (conversion.letter, arguments.take(host)) {
            (b'd' | b'i' | b'u', Err(why @ Halt::Unknown(_))) => {
                let most = conversion.width + conversion.precision.unwrap_or(0) + LONGEST_INTEGER;
                text.rest.get_or_insert((0, why)).0 += most;
            }
            (b'n', target) if text.rest.is_none() => {
                host.write_integer(target?.pointer()?, text.known.len() as i64, integer_bytes(&conversion.modifier))
            }
            (_, argument) => text.push(&conversion.apply(host, argument?)?),
        }
        within_limit(text.known.len() as u64)?;
    }
    Ok(text)
}

impl Conversion {
    fn parse(format: &mut FormatText, starred: &mut dyn FnMut() -> Modelled<i64>) -> Modelled<Conversion> {
        let flags = std::iter::from_fn(|| format.next_if(|flag| b"-+ #0'".contains(flag)));
        let mut flags: String = flags.map(char::from).collect();
        let mut number = |format: &mut FormatText| match format.next_if_eq(&b'*') {
            Some(_) => Ok(i64::from(starred()? as i32)),
            None => within_limit(take_number(format).unwrap_or(0)).map(|number| number as i64),
        };
        let width = number(format)?;
        if width < 0 {
            flags.push('-');
        }
        let precision = format.next_if_eq(&b'.').map(|_| number(format)).transpose()?;
        Ok(Conversion {
            flags,
            width: within_limit(width.unsigned_abs())?,
            precision: precision.and_then(|digits| u64::try_from(digits).ok()).map(within_limit).transpose()?,
            modifier: take_modifier(format),
            letter: format.next().unwrap_or(b'%'),
        })
    }

    fn apply(&self, host: &mut dyn Host, argument: Datum) -> Modelled<Vec<u8>> {
        if self.flags.contains('\'') || matches!(argument, Datum::Float(_)) {
            host.require_plain_locale()?;
        }
        if matches!(argument, Datum::Float(number) if number.is_nan()) {
            return Err(Halt::unmodelled("prints a NaN, whose sign depends on the compiler"));
        }
        let unused_bits = 64 - 8 * integer_bytes(&self.modifier);
        Ok(match (self.letter, &self.modifier[..]) {
            (b'd' | b'i', _) => self.number(Datum::Int(argument.integer()? << unused_bits >> unused_bits)),
            (b'u' | b'o' | b'x' | b'X', _) => {
                self.number(Datum::Int(((argument.integer()? as u64) << unused_bits >> unused_bits) as i64))
            }
            (b'a' | b'A' | b'e'..=b'g' | b'E'..=b'G', b"" | b"l") => self.number(Datum::Float(argument.float()?)),
            (b'c', b"") => self.padded(vec![argument.integer()? as u8]),
            (b's', b"") => {
                self.padded(host.string_at(argument.pointer()?, self.precision.map_or(u64::MAX, |it| it as u64))?)
            }
            (letter, _) => return Err(unsupported(letter)),
        })
    }

    fn padded(&self, text: Vec<u8>) -> Vec<u8> {
        let padding = vec![b' '; self.width.saturating_sub(text.len())];
        if self.flags.contains('-') { [text, padding].concat() } else { [padding, text].concat() }
    }

    fn number(&self, value: Datum) -> Vec<u8> {
        const LONGEST_NUMBER: usize = 400;
        let modifier = if matches!(value, Datum::Int(_)) { "ll" } else { "" };
        let format = CString::new(format!("%{}*.*{modifier}{}", self.flags, char::from(self.letter)));
        let format = format.expect("flags and letters hold no NUL");
        let mut text = vec![0u8; self.width + self.precision.unwrap_or(0) + LONGEST_NUMBER];
        let (width, precision) = (self.width as i32, self.precision.map_or(-1, |digits| digits as i32));
        let (buffer, room) = (text.as_mut_ptr().cast(), text.len());
        // SAFETY: the format has one conversion, which takes two `int`s and then a value of this type.
        let length = unsafe {
            match value {
                Datum::Int(value) => libc::snprintf(buffer, room, format.as_ptr(), width, precision, value),
                Datum::Float(value) => libc::snprintf(buffer, room, format.as_ptr(), width, precision, value),
                Datum::Pointer(_) | Datum::Sign(_) => 0,
            }
        };
        text.truncate(length as usize);
        text
    }
}
