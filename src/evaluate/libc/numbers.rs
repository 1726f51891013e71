//! `strtol`, `strtod` and their relatives.

use std::ffi::CString;

use super::Model;
use super::access::{EINVAL, ERANGE};
use super::ctype::is_space;
use super::host::Host;
use crate::evaluate::execution::{Datum, Halt, Modelled};

pub fn model(name: &str) -> Option<Model> {
    Some(match name {
        "atoi" | "atol" | "atoll" => |host| integer(host, 10, true).map(drop),
        "strtol" | "strtoll" | "strtoq" | "strtoimax" => |host| integer_in_base(host, true),
        "strtoul" | "strtoull" | "strtouq" | "strtoumax" => |host| integer_in_base(host, false),
        "atof" => |host| float(host, false).map(drop),
        "strtod" => |host| float(host, false).and_then(|length| store_end(host, length)),
        "strtof" => |host| float(host, true).and_then(|length| store_end(host, length)),
        _ => return None,
    })
}

/// The leading blanks of argument 0 and what might be a number. The text after that may be long, or unknown.
fn leading_word(host: &mut dyn Host) -> Modelled<Vec<u8>> {
    let (start, mut word) = (host.pointer(0)?, Vec::new());
    loop {
        let byte = host.byte(start, word.len() as u64)?;
        let is_leading_blank = is_space(byte) && word.last().is_none_or(|&last| is_space(last));
        if !is_leading_blank && !byte.is_ascii_alphanumeric() && !b"+-._()".contains(&byte) {
            return Ok(word);
        }
        word.push(byte);
    }
}

fn store_end(host: &mut dyn Host, length: usize) -> Modelled<()> {
    let (start, end) = (host.pointer(0)?, host.pointer(1)?);
    if !end.is_null() {
        host.write_pointer(end, start.offset(length as i64));
    }
    Ok(())
}

fn integer_in_base(host: &mut dyn Host, signed: bool) -> Modelled<()> {
    match host.integer(2)? {
        base @ (0 | 2..=36) => integer(host, base as u32, signed).and_then(|length| store_end(host, length)),
        _ => {
            host.set_errno(EINVAL);
            host.return_integer(0)
        }
    }
}

/// Sets the result, and gives the number of bytes taken.
fn integer(host: &mut dyn Host, base: u32, signed: bool) -> Modelled<usize> {
    let word = leading_word(host)?;
    let trimmed = &word[word.iter().take_while(|&&byte| is_space(byte)).count()..];
    let unsigned = trimmed.strip_prefix(b"-").or(trimmed.strip_prefix(b"+")).unwrap_or(trimmed);
    let (base, text) = match (base, unsigned) {
        (0 | 16, [b'0', b'x' | b'X', digit, ..]) if digit.is_ascii_hexdigit() => (16, &unsigned[2..]),
        (0 | 2, [b'0', b'b' | b'B', b'0' | b'1', ..]) => {
            return Err(Halt::unmodelled("reads `0b` as a prefix in some versions of the C library"));
        }
        (0, [b'0', ..]) => (8, unsigned),
        (0, _) => (10, unsigned),
        _ => (base, unsigned),
    };
    let digits: Vec<u32> = text.iter().map_while(|&byte| char::from(byte).to_digit(base)).collect();
    let magnitude = digits.iter().fold(0, |sum, &digit| (sum * i128::from(base) + i128::from(digit)).min(1 << 65));
    let exact = if trimmed.starts_with(b"-") { -magnitude } else { magnitude };
    let value = match signed {
        true => exact.clamp(i64::MIN.into(), i64::MAX.into()),
        false if magnitude > u64::MAX.into() => u64::MAX.into(),
        false => exact,
    };
    if value != exact {
        host.set_errno(ERANGE);
    }
    host.set_result(Datum::Int(value as i64));
    Ok(if digits.is_empty() { 0 } else { word.len() - text.len() + digits.len() })
}

/// Sets the result, and gives the number of bytes taken.
fn float(host: &mut dyn Host, single: bool) -> Modelled<usize> {
    host.require_plain_locale()?;
    let word = CString::new(leading_word(host)?).expect("a word holds no NUL");
    let mut end = std::ptr::null_mut();
    // SAFETY: `word` ends in a NUL, and both functions leave `end` pointing into it.
    let (value, is_normal, length) = unsafe {
        let value =
            if single { libc::strtof(word.as_ptr(), &mut end).into() } else { libc::strtod(word.as_ptr(), &mut end) };
        let is_normal = if single { (value as f32).is_normal() } else { value.is_normal() };
        (value, is_normal, end.offset_from(word.as_ptr()) as usize)
    };
    let mantissa = word.as_bytes()[..length].iter().take_while(|byte| !b"eE".contains(byte));
    if !is_normal && mantissa.into_iter().any(|byte| matches!(byte, b'1'..=b'9' | b'x' | b'X')) {
        let errno = host.errno();
        host.write_unknown(errno, 4, &Halt::unmodelled("may find the number out of range"));
    }
    host.set_result(Datum::Float(value));
    Ok(length)
}
