//! Durations and sizes, as people write them.

use std::time::Duration;

const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Such as `90s`, `10m`, `1h30m` or `2 days`.
pub fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text)
        .filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION)
        .ok_or_else(|| format!("{text:.40?} is not a duration; write one like 30s, 10m, 2h or 7d"))
}

fn parse_duration(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.trim().to_ascii_lowercase().parse().ok()?;
    let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    signed.ok()?.try_into().ok()
}

/// Such as `65536`, `64KiB` or `2 GB`. A bare `K` is 1,024, where libraries make it 1,000.
pub fn size(text: &str) -> Result<u64, String> {
    parse_size(text)
        .filter(|bytes| *bytes > 0)
        .ok_or_else(|| format!("{text:.40?} is not a size; write one like 65536, 64KiB or 2GiB"))
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number: f64 = number.trim().parse().ok()?;
    let factor: u64 = match unit {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "t" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return None,
    };
    Some((number * factor as f64) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_write_and_refuses_the_rest() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("2 days"), Ok(Duration::from_secs(172_800)));
        assert_eq!(size("64 KiB"), Ok(65_536));
        assert_eq!(size("64K"), Ok(65_536));
        assert_eq!(size("1.5MB"), Ok(1_500_000));
        assert_eq!(size("100"), Ok(100));
        for bad in ["", "10", "-5m", "0s", "soon"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
        for bad in ["", "0", "-1", "1,5MB", "3 apples"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }
}
