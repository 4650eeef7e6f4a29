//! Times as people type them.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

/// ISO 8601, a job's `StartTime`, seconds since 1970, or a span such as `2h ago`. Without an
/// offset a time is UTC, as all that Brine prints are.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let since_1970 = || {
        Timestamp::from_microsecond(
            (text
                .trim_start_matches('@')
                .parse::<f64>()
                .ok()
                .filter(|seconds| *seconds >= 1e8)?
                * 1e6) as i64,
        )
        .ok()
    };
    let civil = || {
        let start_time = ["%Y, %b %d %H:%M:%S%.f", "%Y, %b %d %H:%M"]
            .into_iter()
            .find_map(|form| DateTime::strptime(form, text).ok());
        TimeZone::UTC
            .to_timestamp(start_time.or(text.parse().ok())?)
            .ok()
    };
    let ago = || {
        Some(
            Timestamp::now()
                .to_zoned_datetime(TimeZone::UTC)
                .checked_add(
                    text.parse::<Span>()
                        .ok()
                        .filter(|span| span.is_negative())?,
                )
                .ok()?
                .timestamp(),
        )
    };
    let time = text
        .parse()
        .ok()
        .or_else(since_1970)
        .or_else(civil)
        .or_else(ago);
    time.ok_or_else(|| {
        format!("{text:?} is not a time; write one such as '2026-01-31 12:00' (UTC) or '2h ago'")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_every_usual_form() {
        for form in [
            "2026, Jan 31 12:00",
            "2026, Jan 31 12:00:00.000000",
            "2026-01-31 12:00",
            "2026-01-31T13:00:00+01:00",
            "1769860800",
        ] {
            assert_eq!(
                parse(form).unwrap().to_string(),
                "2026-01-31T12:00:00Z",
                "{form}"
            );
        }
        assert!(parse("2h ago").unwrap() < parse("1 hour ago").unwrap());
        assert!(
            ["noon", "2h", "12", "nan"]
                .into_iter()
                .all(|text| parse(text).is_err())
        );
    }
}
