//! The filters that need the machine: its clock, its randomness or a function.

use jiff::civil::DateTime;
use jiff::{Timestamp, fmt::strtime};
use minijinja::State;

use crate::error::{Evaluated, refuse};
use crate::jinja::arguments::{Argument, Arguments, Callable, table};
use crate::jinja::salt::host;
use crate::{Data, list};

/// Each passes its arguments to a function.
pub(super) const FORWARDED: &[(&str, Callable)] = &[
    ("file_hashsum", |state, values| {
        forward("file.get_hash", state, values)
    }),
    ("http_query", |state, values| {
        forward("http.query", state, values)
    }),
    ("rand_str", |state, values| {
        forward("random.rand_str", state, values)
    }),
    ("random_hash", |state, values| {
        forward("random.rand_str", state, values)
    }),
    ("random_str", |state, values| {
        forward("random.get_str", state, values)
    }),
    ("which", |state, values| forward("cmd.which", state, values)),
];

table!(
    /// The date is `None` for now, seconds since 1970, or text such as `2026-01-31 12:00`.
    fn strftime([state] date, format) {
        let now = host(state)?.now().ok_or_else(|| refuse("this template has no clock"))?;
        let zone = now.time_zone().clone();
        let moment = match date.given().map(Data::to_string) {
            None => Ok(now),
            Some(text) => match text.parse::<f64>() {
                Ok(seconds) => Timestamp::from_second(seconds as i64).map(|at| at.to_zoned_datetime(zone)),
                Err(_) => text.replace('/', "-").parse::<DateTime>().and_then(|at| at.to_zoned_datetime(zone)),
            },
        };
        strtime::format(format.text_or("%Y-%m-%d"), &moment.map_err(refuse)?).map_err(refuse)
    }

    fn random([state] seq) {
        Ok(shuffled(state, &seq, &Data::UNDEFINED)?.pop().unwrap_or_default())
    }

    fn random_shuffle([state] value, seed) {
        shuffled(state, &value, &seed).map(list)
    }

    fn random_sample([state] value, size, seed) {
        let size = size.whole()?.try_into().map_err(refuse)?;
        Ok(list(shuffled(state, &value, &seed)?.into_iter().take(size)))
    }
);

fn forward(function: &str, state: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
    host(state)?
        .call(function, Arguments::split(values))
        .map_err(refuse)
}

/// With a seed, the order is the same each time.
fn shuffled(state: &State<'_, '_>, value: &Data, seed: &Data) -> Evaluated<Vec<Data>> {
    use sha2::Digest;
    let random = host(state)?.random().map(Data::from);
    let seed = seed
        .given()
        .or(random.as_ref())
        .ok_or_else(|| refuse("this template needs a seed"))?;
    let mut items: Vec<_> = value.each()?.into_iter().enumerate().collect();
    items.sort_by_cached_key(|(place, _)| sha2::Sha256::digest(format!("{seed} {place}")).to_vec());
    Ok(items.into_iter().map(|(_, item)| item).collect())
}
