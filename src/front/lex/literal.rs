//! The values of numbers, characters and strings.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NumberLiteral {
    /// `longs` counts the `l`s of the suffix.
    Integer { value: u64, decimal: bool, unsigned: bool, longs: usize },
    /// Rounded to `float` if `bytes` is 4, and otherwise to `double`.
    Float { value: f64, bytes: u8 },
    /// An imaginary constant, whose parts have so many bytes each. One of an integer type has no value.
    Imaginary { value: f64, bytes: u8 },
    /// A `long double` that a `double` would take for a round number, such as 0.99999999999999999L.
    Precise,
}

pub fn number(spelling: &[u8]) -> Option<NumberLiteral> {
    let text: String =
        spelling.iter().filter(|&&byte| byte != b'\'').map(|byte| byte.to_ascii_lowercase() as char).collect();
    let (radix, digits) = match text.get(..2) {
        Some("0x") => (16, &text[2..]),
        Some("0b") => (2, &text[2..]),
        _ => (10, &text[..]),
    };
    if digits.contains('.') || digits.contains(if radix == 16 { 'p' } else { 'e' }) {
        return float(digits, radix);
    }
    let (digits, suffix) = digits.split_at(digits.find(|digit: char| !digit.is_digit(radix)).unwrap_or(digits.len()));
    let radix = if radix == 10 && digits.starts_with('0') { 8 } else { radix };
    let value = u64::from_str_radix(digits, radix).ok()?;
    match suffix {
        "" | "u" | "l" | "ul" | "lu" | "ll" | "ull" | "llu" => {
            let (unsigned, longs) = (suffix.contains('u'), suffix.matches('l').count());
            Some(NumberLiteral::Integer { value, decimal: radix == 10, unsigned, longs })
        }
        "i" | "j" => Some(NumberLiteral::Imaginary { value: f64::NAN, bytes: 4 }),
        _ => None,
    }
}

fn float(text: &str, radix: u32) -> Option<NumberLiteral> {
    let mut end = text.find(|digit: char| !digit.is_digit(radix) && digit != '.').unwrap_or(text.len());
    let mantissa = &text[..end];
    let mut exponent = "0";
    if let Some(rest) = text[end..].strip_prefix(if radix == 16 { 'p' } else { 'e' }) {
        let sign = usize::from(rest.starts_with(['+', '-']));
        exponent = &rest[..sign + rest[sign..].bytes().take_while(u8::is_ascii_digit).count()];
        end += 1 + exponent.len();
    }
    let suffix = &text[end..];
    let bytes = match suffix.trim_matches(['i', 'j']) {
        "f16" => 2,
        "f" | "f32" => 4,
        "" | "d" | "f64" | "f32x" => 8,
        "l" | "q" | "w" | "f64x" | "f128" => 16,
        _ => return None,
    };
    let value = match (radix, bytes) {
        (16, 4) => f64::from(hexadecimal_float(mantissa, exponent.parse().ok()?)? as f32),
        (16, _) => hexadecimal_float(mantissa, exponent.parse().ok()?)?,
        (10, 4) => f64::from(text[..end].parse::<f32>().ok()?),
        (10, _) => text[..end].parse().ok()?,
        _ => return None,
    };
    if suffix.contains(['i', 'j']) {
        return Some(NumberLiteral::Imaginary { value, bytes });
    }
    let digits = mantissa.replace('.', "").trim_matches('0').len();
    let is_round = value < 1e15 && (value * 256.0).fract() == 0.0;
    if bytes == 16 && is_round && (digits > 13 || value == 0.0 && digits > 0) {
        return Some(NumberLiteral::Precise);
    }
    Some(NumberLiteral::Float { value, bytes })
}

fn hexadecimal_float(mantissa: &str, exponent: i32) -> Option<f64> {
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut exponent = i64::from(exponent) - 4 * fraction.len() as i64;
    let mut bits = 0u128;
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u128::from(digit.to_digit(16)?);
        if bits >> 120 == 0 {
            bits = bits << 4 | digit;
        } else {
            // Digits this far down only break ties in rounding.
            bits |= u128::from(digit != 0);
            exponent += 4;
        }
    }
    // In two steps, since the power alone may be out of range where the product is not.
    let exponent = exponent.clamp(-2_000, 2_000) as i32;
    Some(bits as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2))
}

/// The prefix of a character or string literal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    Plain,
    Utf8,
    Utf16,
    Utf32,
    Wide,
}

impl Encoding {
    pub fn of(spelling: &[u8]) -> Encoding {
        match spelling {
            [b'u', b'8', ..] => Encoding::Utf8,
            [b'u', ..] => Encoding::Utf16,
            [b'U', ..] => Encoding::Utf32,
            [b'L', ..] => Encoding::Wide,
            _ => Encoding::Plain,
        }
    }

    fn push(self, letter: char, units: &mut Vec<u32>) {
        match self {
            Encoding::Plain | Encoding::Utf8 => units.extend(letter.encode_utf8(&mut [0; 4]).bytes().map(u32::from)),
            Encoding::Utf16 => units.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|&unit| u32::from(unit))),
            Encoding::Utf32 | Encoding::Wide => units.push(letter.into()),
        }
    }
}

/// Appends the code units between the quotes of a character or string literal.
pub fn decode(spelling: &[u8], encoding: Encoding, units: &mut Vec<u32>) {
    let open = spelling.iter().position(|byte| matches!(byte, b'"' | b'\'')).map_or(0, |quote| quote + 1);
    let mut rest = spelling.get(open..spelling.len().saturating_sub(1)).unwrap_or_default();
    while let Some((&byte, after)) = rest.split_first() {
        let multibyte = match byte {
            0x80.. if encoding > Encoding::Utf8 => {
                rest[..rest.len().min(4)].utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next())
            }
            _ => None,
        };
        rest = if let Some(letter) = multibyte {
            encoding.push(letter, units);
            &rest[letter.len_utf8()..]
        } else if byte == b'\\' && !after.is_empty() {
            escape(after, encoding, units)
        } else {
            units.push(byte.into());
            after
        };
    }
}

/// Appends the escape at the start of `text`, whose backslash has been taken, and gives the rest.
fn escape<'a>(text: &'a [u8], encoding: Encoding, units: &mut Vec<u32>) -> &'a [u8] {
    let digits = |text: &'a [u8], radix: u32, most: usize| {
        let values = text.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
        let (value, count) =
            values.fold((0u32, 0), |(value, count), digit| (value.wrapping_mul(radix).wrapping_add(digit), count + 1));
        (value, &text[count..])
    };
    let (unit, rest) = match text[0] {
        b'0'..=b'7' => digits(text, 8, 3),
        b'x' => digits(&text[1..], 16, usize::MAX),
        marker @ (b'u' | b'U') => {
            let (code, rest) = digits(&text[1..], 16, if marker == b'u' { 4 } else { 8 });
            encoding.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER), units);
            return rest;
        }
        letter => {
            let known = b"abtnvfr".iter().position(|&known| known == letter).map(|index| index as u8 + 7);
            (u32::from(if matches!(letter, b'e' | b'E') { 27 } else { known.unwrap_or(letter) }), &text[1..])
        }
    };
    units.push(unit);
    rest
}

/// The bytes of a plain string literal.
pub fn plain_string(spelling: &[u8]) -> Vec<u8> {
    let mut units = Vec::new();
    decode(spelling, Encoding::Plain, &mut units);
    units.into_iter().map(|unit| unit as u8).collect()
}
