//! `string.h`. Each function reads no further than the real one must, since the rest may be unknown.

use std::cmp::Ordering;

use super::Model;
use super::access::within_limit;
use super::host::Host;
use crate::evaluate::execution::{Address, Datum, Halt, Modelled};
use crate::evaluate::values::Sign;

pub fn model(name: &str) -> Option<Model> {
    Some(match name {
        "strlen" => |host| length(host, None),
        "strnlen" => |host| length(host, Some(1)),
        "strcmp" => |host| compare(host, None, true, |byte| *byte),
        "strcoll" => |host| host.require_plain_locale().and_then(|()| compare(host, None, true, |byte| *byte)),
        "strncmp" => |host| compare(host, Some(2), true, |byte| *byte),
        "strcasecmp" => |host| compare(host, None, true, u8::to_ascii_lowercase),
        "strncasecmp" => |host| compare(host, Some(2), true, u8::to_ascii_lowercase),
        "memcmp" | "bcmp" => |host| compare(host, Some(2), false, |byte| *byte),
        "strchr" | "index" => find_first,
        "strchrnul" => find_first_or_end,
        "strrchr" | "rindex" => find_last,
        "memchr" => find_in_memory,
        "memrchr" => find_last_in_memory,
        "strstr" => |host| find_text(host, |byte| *byte),
        "strcasestr" => |host| find_text(host, u8::to_ascii_lowercase),
        "strspn" => |host| span(host, true).and_then(|length| host.return_integer(length as i64)),
        "strcspn" => |host| span(host, false).and_then(|length| host.return_integer(length as i64)),
        "strpbrk" => find_any,
        "strcpy" => |host| copy(host, false),
        "stpcpy" => |host| copy(host, true),
        "strncpy" => |host| copy_padded(host, false),
        "stpncpy" => |host| copy_padded(host, true),
        "strcat" => |host| append(host, None),
        "strncat" => |host| append(host, Some(2)),
        "strdup" => |host| duplicate(host, None),
        "strndup" => |host| duplicate(host, Some(1)),
        _ => return None,
    })
}

/// The value of the argument at `position`, if the function has such a bound.
fn bound(host: &mut dyn Host, position: Option<usize>) -> Modelled<u64> {
    position.map_or(Ok(u64::MAX), |position| host.size(position))
}

fn bounded_string(host: &mut dyn Host, position: usize, limit: Option<usize>) -> Modelled<Vec<u8>> {
    let (start, limit) = (host.pointer(position)?, bound(host, limit)?);
    host.string_at(start, limit)
}

fn return_match(host: &mut dyn Host, index: Option<u64>) -> Modelled<()> {
    let start = host.pointer(0)?;
    host.return_pointer(index.map_or(Address::NULL, |index| start.offset(index as i64)))
}

/// The index and value of the first byte of argument 0, within `limit`, that `stops` accepts.
fn search(host: &mut dyn Host, limit: u64, stops: impl Fn(u8) -> bool) -> Modelled<Option<(u64, u8)>> {
    let start = host.pointer(0)?;
    for index in 0..limit {
        let byte = host.byte(start, index)?;
        if stops(byte) {
            return Ok(Some((index, byte)));
        }
    }
    Ok(None)
}

fn length(host: &mut dyn Host, limit: Option<usize>) -> Modelled<()> {
    let text = bounded_string(host, 0, limit)?;
    host.return_integer(text.len() as i64)
}

fn compare(host: &mut dyn Host, limit: Option<usize>, ends_at_nul: bool, fold: fn(&u8) -> u8) -> Modelled<()> {
    let (left, right) = (host.pointer(0)?, host.pointer(1)?);
    for index in 0..bound(host, limit)? {
        let (left, right) = match [(left, host.byte(left, index)), (right, host.byte(right, index))] {
            [(_, Ok(left)), (_, Ok(right))] => (fold(&left), fold(&right)),
            [(vague, Err(Halt::Unknown(_))), (_, Ok(byte))] | [(_, Ok(byte)), (vague, Err(Halt::Unknown(_)))]
                if host.differs(vague.offset(index as i64), byte) =>
            {
                host.set_result(Datum::Sign(Sign::Either));
                return Ok(());
            }
            [(vague, Err(Halt::Unknown(_))), (word, Ok(_))] | [(word, Ok(_)), (vague, Err(Halt::Unknown(_)))]
                if (index, limit) == (0, None)
                    && host.string_at(word, u64::MAX).is_ok_and(|word| host.is_name_other_than(vague, &word)) =>
            {
                host.set_result(Datum::Sign(Sign::Either));
                return Ok(());
            }
            [(_, Err(halt)), _] | [_, (_, Err(halt))] => return Err(halt),
        };
        if left != right || (ends_at_nul && left == 0) {
            host.set_result(match left.cmp(&right) {
                Ordering::Less => Datum::Sign(Sign::Negative),
                Ordering::Equal => Datum::Int(0),
                Ordering::Greater => Datum::Sign(Sign::Positive),
            });
            return Ok(());
        }
    }
    host.return_integer(0)
}

fn find_first(host: &mut dyn Host) -> Modelled<()> {
    let wanted = host.integer(1)? as u8;
    let found = search(host, u64::MAX, |byte| byte == wanted || byte == 0)?;
    return_match(host, found.filter(|&(_, byte)| byte == wanted).map(|(index, _)| index))
}

fn find_first_or_end(host: &mut dyn Host) -> Modelled<()> {
    let wanted = host.integer(1)? as u8;
    let found = search(host, u64::MAX, |byte| byte == wanted || byte == 0)?;
    return_match(host, found.map(|(index, _)| index))
}

fn find_last_in_memory(host: &mut dyn Host) -> Modelled<()> {
    let (start, wanted) = (host.pointer(0)?, host.integer(1)? as u8);
    for index in (0..host.size(2)?).rev() {
        if host.byte(start, index)? == wanted {
            return return_match(host, Some(index));
        }
    }
    return_match(host, None)
}

fn find_last(host: &mut dyn Host) -> Modelled<()> {
    let (mut text, wanted) = (host.string(0)?, host.integer(1)? as u8);
    text.push(0);
    return_match(host, text.iter().rposition(|&byte| byte == wanted).map(|index| index as u64))
}

fn find_in_memory(host: &mut dyn Host) -> Modelled<()> {
    let (wanted, limit) = (host.integer(1)? as u8, host.size(2)?);
    let found = search(host, limit, |byte| byte == wanted)?;
    return_match(host, found.map(|(index, _)| index))
}

fn find_text(host: &mut dyn Host, fold: fn(&u8) -> u8) -> Modelled<()> {
    let mut folded = |position| host.string(position).map(|text| text.iter().map(fold).collect::<Vec<u8>>());
    let (text, wanted) = (folded(0)?, folded(1)?);
    let index = (0..=text.len()).find(|&index| text[index..].starts_with(&wanted));
    return_match(host, index.map(|index| index as u64))
}

fn span(host: &mut dyn Host, of_members: bool) -> Modelled<u64> {
    let set = host.string(1)?;
    let end = search(host, u64::MAX, |byte| byte == 0 || set.contains(&byte) != of_members)?;
    Ok(end.map_or(0, |(index, _)| index))
}

fn find_any(host: &mut dyn Host) -> Modelled<()> {
    let (start, index) = (host.pointer(0)?, span(host, false)?);
    let is_found = host.byte(start, index)? != 0;
    return_match(host, is_found.then_some(index))
}

fn copy(host: &mut dyn Host, returns_end: bool) -> Modelled<()> {
    let (target, text) = (host.pointer(0)?, host.string(1)?);
    host.write_string(target, &text);
    host.return_pointer(if returns_end { target.offset(text.len() as i64) } else { target })
}

fn copy_padded(host: &mut dyn Host, returns_end: bool) -> Modelled<()> {
    let (target, mut text) = (host.pointer(0)?, bounded_string(host, 1, Some(2))?);
    let end = target.offset(text.len() as i64);
    text.resize(within_limit(host.size(2)?)?, 0);
    host.write_bytes(target, &text);
    host.return_pointer(if returns_end { end } else { target })
}

fn append(host: &mut dyn Host, limit: Option<usize>) -> Modelled<()> {
    let (target, end, text) = (host.pointer(0)?, host.string(0)?.len(), bounded_string(host, 1, limit)?);
    host.write_string(target.offset(end as i64), &text);
    host.return_pointer(target)
}

fn duplicate(host: &mut dyn Host, limit: Option<usize>) -> Modelled<()> {
    let text = bounded_string(host, 0, limit)?;
    let copy = host.allocate_string(&text);
    host.return_pointer(copy)
}
