//! The moments that an interval, a cron line or a time of day names.

use std::time::Duration;

use brine_protocol::Timestamp;
use croner::Cron;
use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

#[derive(Clone, Debug)]
pub(crate) enum Rule {
    Every(Duration),
    Cron(Box<Cron>),
    Once(Timestamp),
}

impl Rule {
    /// Only five fields are taken: programs differ on what a sixth means.
    pub(crate) fn of_cron(line: &str) -> Result<Self, String> {
        if !line.trim().starts_with('@') && line.split_whitespace().count() != 5 {
            return Err("cron has five fields, such as '30 2 * * sun'".into());
        }
        let cron = line
            .trim()
            .parse()
            .map_err(|cause| format!("cron: {cause}"))?;
        Ok(Self::Cron(Box::new(cron)))
    }

    /// A time of day, perhaps after a day of the week or a date.
    pub(crate) fn of_words(words: &str, zone: &TimeZone) -> Option<Self> {
        if let Some(time) = instant(words, zone) {
            return Some(Self::Once(time));
        }
        let times = ["%I:%M%p", "%I:%M %p", "%I%p", "%I %p", "%H:%M", "%H:%M:%S"];
        let mut forms = ["", "%A ", "%a "]
            .into_iter()
            .flat_map(|day| times.map(|time| [day, time].concat()));
        let read = forms.find_map(|form| strtime::parse(form, words.trim()).ok())?;
        let day = read
            .weekday()
            .map_or("*".into(), |day| day.to_sunday_zero_offset().to_string());
        let time = read.to_time().ok()?;
        let line = format!(
            "{} {} {} * * {day}",
            time.second(),
            time.minute(),
            time.hour()
        );
        Some(Self::Cron(Box::new(line.parse().ok()?)))
    }

    /// `phase` shifts the moments of an interval.
    pub(crate) fn after(&self, time: Timestamp, zone: &TimeZone, phase: u64) -> Option<Timestamp> {
        match self {
            Self::Every(interval) => {
                let interval = interval.as_micros() as i64;
                let past = (time.micros() - (phase % interval as u64) as i64).rem_euclid(interval);
                Some(Timestamp::from_micros(time.micros() - past + interval))
            }
            Self::Cron(cron) => {
                let second =
                    Timestamp::from_micros(time.micros() - time.micros().rem_euclid(1_000_000));
                let next = cron
                    .find_next_occurrence(&second.to_jiff().to_zoned_datetime(zone.clone()), false);
                Some(Timestamp::from_micros(
                    next.ok()?.timestamp().as_microsecond(),
                ))
                .filter(|next| *next > time)
            }
            Self::Once(once) => (*once > time).then_some(*once),
        }
    }
}

/// A date and a time, in `zone` unless they have an offset.
pub(crate) fn instant(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let text = text.trim();
    let civil = || zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let time = text.parse::<jiff::Timestamp>().ok().or_else(civil)?;
    Some(Timestamp::from_micros(time.as_microsecond()))
}
