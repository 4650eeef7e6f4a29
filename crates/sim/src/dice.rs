//! The one source of chance in a run.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

thread_local! {
    static DICE: RefCell<Xoshiro256PlusPlus> = RefCell::new(Xoshiro256PlusPlus::seed_from_u64(0));
}

pub(crate) fn seed(seed: u64) {
    DICE.set(Xoshiro256PlusPlus::seed_from_u64(seed));
}

pub(crate) fn number(range: RangeInclusive<u64>) -> u64 {
    DICE.with_borrow_mut(|dice| dice.random_range(range))
}

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    DICE.with_borrow_mut(|dice| dice.random())
}

/// True in so many of a hundred cases.
pub(crate) fn percent(chance: u64) -> bool {
    chance > 0 && number(1..=100) <= chance
}

/// An index into `length` items, of which there must be at least one.
pub(crate) fn index(length: usize) -> usize {
    number(0..=length as u64 - 1) as usize
}

pub(crate) fn pick<T>(items: &[T]) -> &T {
    &items[index(items.len())]
}

pub(crate) fn micros(range: RangeInclusive<u64>) -> Duration {
    Duration::from_micros(number(range))
}

pub(crate) fn millis(range: RangeInclusive<u64>) -> Duration {
    micros(range.start() * 1000..=range.end() * 1000)
}
