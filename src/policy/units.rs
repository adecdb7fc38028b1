//! Durations and sizes, as people write them.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim().replace('_', "");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number: f64 = number.trim().parse().ok().filter(|number| *number > 0.0)?;
    Some((number, unit.to_ascii_lowercase()))
}

/// Such as `90s`, `10m`, `1h30m` or `2 days`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let span = text.trim().to_ascii_lowercase().parse::<jiff::Span>().ok();
    let signed = span.and_then(|span| {
        span.to_duration(jiff::SpanRelativeTo::days_are_24_hours())
            .ok()
    });
    let duration = signed.and_then(|signed| Duration::try_from(signed).ok());
    let invalid = || format!("{text:.40?} is not a duration; write one like 30s, 10m, 2h or 7d");
    duration
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or_else(invalid)
}

/// Such as `65536`, `64KiB` or `2 GB`.
pub fn size(text: &str) -> Result<u64, String> {
    let bytes = split(text).and_then(|(number, unit)| {
        let power = ["k", "m", "g", "t"]
            .iter()
            .position(|prefix| unit.starts_with(prefix));
        let base: f64 = match (power, unit.get(1..).unwrap_or_default()) {
            (None, _) if unit.is_empty() || unit == "b" => 1.0,
            (Some(_), "" | "ib") => 1024.0,
            (Some(_), "b") => 1000.0,
            _ => return None,
        };
        Some((number * base.powi(power.unwrap_or(0) as i32 + 1)) as u64).filter(|bytes| *bytes > 0)
    });
    bytes.ok_or_else(|| format!("{text:.40?} is not a size; write one like 65536, 64KiB or 2GiB"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_write_and_refuses_the_rest() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("2 days"), Ok(Duration::from_secs(172_800)));
        assert_eq!(
            (size("64 KiB"), size("1.5MB"), size("100")),
            (Ok(65_536), Ok(1_500_000), Ok(100))
        );
        for bad in ["", "10", "-5m", "0s", "soon"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
        for bad in ["", "0", "-1", "1,5MB", "3 apples"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }
}
