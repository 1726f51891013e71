//! Times and rates, as users write and read them.

const TIMES: [(&str, f64); 4] = [("s", 1.0), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)];
const PREFIXES: [(&str, f64); 5] = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0)];

/// A number that is finite and not negative, and the unit after it.
fn split(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c)).unwrap_or(text.len());
    let number: f64 = text[..end].parse().ok()?;
    (number.is_finite() && number.is_sign_positive()).then(|| (number, text[end..].trim()))
}

pub fn parse_seconds(text: &str) -> Result<f64, String> {
    let (number, unit) = split(text).ok_or("it must be a time such as `3ms`")?;
    let plain = unit.replace(['µ', 'μ'], "u");
    match TIMES.iter().find(|(name, _)| plain.eq_ignore_ascii_case(name)) {
        Some((_, per_second)) if number / per_second <= 3600.0 => Ok(number / per_second),
        Some(_) => Err("the limit is an hour".into()),
        None if unit.is_empty() && number == 0.0 => Ok(0.0),
        None if unit.is_empty() => Err("it needs a unit: s, ms, us or ns".into()),
        None => Err(format!("`{unit}` is not a unit of time; use s, ms, us or ns")),
    }
}

/// In bytes a second.
pub fn parse_rate(text: &str) -> Result<f64, String> {
    const UNITS: &str = "bit, kbit, Mbit, Gbit or Tbit, or for bytes B, kB, MB, GB or TB";
    let (number, unit) = split(text).ok_or("it must be a rate such as `4Gbit`")?;
    let plain = unit.strip_suffix("/s").or(unit.strip_suffix("ps")).unwrap_or(unit);
    let bytes = PREFIXES.iter().find_map(|(prefix, scale)| {
        let (head, rest) = plain.split_at_checked(prefix.len())?;
        let bytes = match rest {
            "B" => 1.0,
            _ if ["b", "bit", "bits"].contains(&&*rest.to_lowercase()) => 0.125,
            _ => return None,
        };
        head.eq_ignore_ascii_case(prefix).then_some(number * scale * bytes)
    });
    match bytes {
        Some(bytes) if (0.125..=1e18).contains(&bytes) => Ok(bytes),
        Some(_) => Err("it must lie between 1bit and a million TB".into()),
        None if unit.is_empty() => Err(format!("it needs a unit: {UNITS}")),
        None => Err(format!("`{unit}` is not a unit of rate; use {UNITS}")),
    }
}

pub fn parse_bytes(text: &str) -> Result<u64, String> {
    const SIZES: [(&str, f64); 8] = [
        ("", 1.0),
        ("B", 1.0),
        ("kB", 1e3),
        ("KiB", 1024.0),
        ("MB", 1e6),
        ("MiB", 1_048_576.0),
        ("GB", 1e9),
        ("GiB", 1_073_741_824.0),
    ];
    let (number, unit) = split(text).ok_or("it must be a size such as `8KiB`")?;
    let scale = SIZES.iter().find(|(name, _)| unit.eq_ignore_ascii_case(name));
    scale
        .map(|(_, scale)| (number * scale) as u64)
        .ok_or(format!("`{unit}` is not a unit of size; use B, kB, KiB, MB or MiB"))
}

/// With at most that many decimals, and no zeros at the end of them.
fn trimmed(number: f64, decimals: usize) -> String {
    let digits = format!("{number:.decimals$}");
    if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.').into() } else { digits }
}

fn in_time_unit(seconds: f64) -> (f64, &'static str) {
    let (unit, per_second) = TIMES.into_iter().find(|unit| seconds * unit.1 >= 0.9995).unwrap_or(TIMES[3]);
    if seconds == 0.0 { (0.0, "s") } else { (seconds * per_second, unit) }
}

/// To three figures, such as `1.31 ms`.
pub fn duration(seconds: f64) -> String {
    let (number, unit) = in_time_unit(seconds);
    format!("{} {unit}", trimmed(number, usize::from(number < 99.95) + usize::from(number < 9.995)))
}

pub(super) fn seconds_in_spec(seconds: f64) -> String {
    let (number, unit) = in_time_unit(seconds);
    format!("{}{unit}", trimmed(number, 9))
}

pub(super) fn rate_in_spec(bytes: f64) -> String {
    let (prefix, scale) = PREFIXES.into_iter().find(|prefix| bytes * 8.0 >= prefix.1).unwrap_or(PREFIXES[4]);
    format!("{}{prefix}bit", trimmed(bytes * 8.0 / scale, 9))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_the_same_in_each_unit() {
        for text in ["3ms", "3 ms", "3000us", "3000µs", "0.003s", "3e6ns"] {
            assert_eq!(parse_seconds(text), Ok(0.003), "{text}");
        }
        for text in ["4Gbit", "4 Gbit/s", "4gbps", "4Gb", "4000Mbit", "500MB", "0.5GB/s"] {
            assert_eq!(parse_rate(text), Ok(5e8), "{text}");
        }
    }

    #[test]
    fn durations_keep_three_figures() {
        assert_eq!(
            [0.0, 0.00131072, 0.2, 0.99999, 1234.0].map(duration),
            ["0 s", "1.31 ms", "200 ms", "1 s", "1234 s"]
        );
    }
}
