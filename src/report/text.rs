//! Numbers and the user's own text, as they appear in pictures.

/// `amount` to three figures, in the largest of `units` that fits. Each unit is a thousand of the one before.
pub fn abbreviated(amount: u64, units: &[&str]) -> String {
    let (mut scaled, mut unit) = (amount as f64, 0);
    while scaled >= 999.5 && unit + 1 < units.len() {
        (scaled, unit) = (scaled / 1000.0, unit + 1);
    }
    let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
    let digits = format!("{scaled:.decimals$}");
    let digits = if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{}", units[unit])
}

/// Makes `text` safe as the content of an XML or HTML element. XML has no way to write most control characters.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => safe.push_str("&amp;"),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => safe.push(char::REPLACEMENT_CHARACTER),
            other => safe.push(other),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use crate::report::Measure;

    #[test]
    fn amounts_keep_three_figures() {
        let shown = [0, 100, 999, 1000, 65_536, 999_600, u64::MAX].map(|amount| Measure::Bytes.short(amount));
        assert_eq!(shown, ["0 B", "100 B", "999 B", "1 kB", "65.5 kB", "1 MB", "18.4 EB"]);
    }
}
