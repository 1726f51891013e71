//! Character classes in the C locale, as glibc's functions give them and as the tables that its macros index.

use super::Model;
use super::host::Host;
use crate::evaluate::execution::{Halt, Modelled};

const UPPER: u16 = 0x100;
const LOWER: u16 = 0x200;
const ALPHA: u16 = 0x400;
const DIGIT: u16 = 0x800;
const HEX_DIGIT: u16 = 0x1000;
const SPACE: u16 = 0x2000;
const PRINT: u16 = 0x4000;
const GRAPH: u16 = 0x8000;
const BLANK: u16 = 0x1;
const CONTROL: u16 = 0x2;
const PUNCTUATION: u16 = 0x4;
const ALPHANUMERIC: u16 = 0x8;

/// The tables start here, so that a signed `char` can index them.
const FIRST_INDEX: i64 = -128;

pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn classes(character: i64) -> u16 {
    let Ok(byte) = u8::try_from(character) else { return 0 };
    let memberships = [
        (UPPER, byte.is_ascii_uppercase()),
        (LOWER, byte.is_ascii_lowercase()),
        (ALPHA, byte.is_ascii_alphabetic()),
        (DIGIT, byte.is_ascii_digit()),
        (HEX_DIGIT, byte.is_ascii_hexdigit()),
        (SPACE, is_space(byte)),
        (PRINT, byte.is_ascii_graphic() || byte == b' '),
        (GRAPH, byte.is_ascii_graphic()),
        (BLANK, matches!(byte, b' ' | b'\t')),
        (CONTROL, byte.is_ascii_control()),
        (PUNCTUATION, byte.is_ascii_punctuation()),
        (ALPHANUMERIC, byte.is_ascii_alphanumeric()),
    ];
    memberships.iter().filter(|(_, is_member)| *is_member).map(|(class, _)| class).sum()
}

fn change_case(character: i64, change: fn(&u8) -> u8) -> i64 {
    match character {
        FIRST_INDEX..=-2 | 0..=255 => change(&(character as u8)).into(),
        _ => character,
    }
}

fn test<const CLASS: u16>(character: i64) -> Option<i64> {
    Some((classes(character) & CLASS).into())
}

pub fn function(name: &str) -> Option<fn(i64) -> Option<i64>> {
    Some(match name {
        "isupper" => test::<UPPER>,
        "islower" => test::<LOWER>,
        "isalpha" => test::<ALPHA>,
        // Compilers expand this one in line, to 0 or 1.
        "isdigit" => |character| Some((classes(character) & DIGIT != 0).into()),
        "isxdigit" => test::<HEX_DIGIT>,
        "isspace" => test::<SPACE>,
        "isprint" => test::<PRINT>,
        "isgraph" => test::<GRAPH>,
        "isblank" => test::<BLANK>,
        "iscntrl" => test::<CONTROL>,
        "ispunct" => test::<PUNCTUATION>,
        "isalnum" => test::<ALPHANUMERIC>,
        "isascii" => |character| Some((character & !0x7f == 0).into()),
        "toascii" => |character| Some(character & 0x7f),
        "tolower" => |character| Some(change_case(character, u8::to_ascii_lowercase)),
        "toupper" => |character| Some(change_case(character, u8::to_ascii_uppercase)),
        _ => return None,
    })
}

pub fn is_character_function(name: &str) -> bool {
    function(crate::mpi::libc_name(name)).is_some()
}

/// Returns the address of a pointer to the entry for character 0.
fn locate_table(host: &mut dyn Host, names: [&'static str; 2], bytes: usize, entry: fn(i64) -> i64) -> Modelled<()> {
    let content = || (FIRST_INDEX..256).flat_map(|index| entry(index).to_le_bytes().into_iter().take(bytes)).collect();
    let table = host.state(names[0], &content);
    match host.require_plain_locale() {
        Err(differs @ Halt::Differs(_)) => return Err(differs),
        // Locales agree on ASCII and on the end of a file.
        Err(why) => {
            host.write_unknown(table, 127 * bytes as u64, &why);
            host.write_unknown(table.offset(256 * bytes as i64), 128 * bytes as u64, &why);
        }
        Ok(()) => {}
    }
    let pointer = host.state(names[1], &|| vec![0; 8]);
    host.write_pointer(pointer, table.offset(-FIRST_INDEX * bytes as i64));
    host.return_pointer(pointer)
}

pub fn model(name: &str) -> Option<Model> {
    Some(match name {
        "__ctype_b_loc" => |host| locate_table(host, ["ctype classes", "__ctype_b"], 2, |it| classes(it).into()),
        "__ctype_tolower_loc" => |host| {
            locate_table(host, ["ctype lower case", "__ctype_tolower"], 4, |it| change_case(it, u8::to_ascii_lowercase))
        },
        "__ctype_toupper_loc" => |host| {
            locate_table(host, ["ctype upper case", "__ctype_toupper"], 4, |it| change_case(it, u8::to_ascii_uppercase))
        },
        _ => return None,
    })
}
