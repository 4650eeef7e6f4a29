//! Makes values of any type by playing its deserializer, until every variant has occurred.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};

use serde::de::value::{Error, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Expected, IntoDeserializer, Visitor};

/// The names of all variants of one enum.
type Variants = &'static [&'static str];

/// Values in which every variant that `T` can hold occurs, each with the variants that it holds.
/// The first half have no `None` and no empty list, and the others have nothing else.
pub(crate) fn samples<T: DeserializeOwned>() -> Vec<(Vec<&'static str>, T)> {
    let mut samples = Vec::new();
    for is_sparse in [false, true] {
        let mut planned = BTreeSet::new();
        let mut plans = VecDeque::from([Vec::new()]);
        while let Some(plan) = plans.pop_front() {
            let choices = Choices {
                plan,
                is_sparse,
                counter: Cell::new(samples.len()),
                made: RefCell::default(),
            };
            let value = T::deserialize(Sampler(&choices)).expect("every sample is valid");
            let made = choices.made.into_inner();
            planned.extend(made.iter().copied());
            for (depth, (variants, _)) in made.iter().enumerate() {
                for other in (0..variants.len()).filter(|&at| planned.insert((variants, at))) {
                    let before = made[..depth].iter().map(|(_, chosen)| *chosen);
                    plans.push_back(before.chain([other]).collect());
                }
            }
            samples.push((made.iter().map(|(names, at)| names[*at]).collect(), value));
        }
    }
    samples
}

struct Choices {
    /// The variant to choose for each of the first enums that are met. Later ones get their first.
    plan: Vec<usize>,
    /// Whether options are `None`, lists empty and flags false.
    is_sparse: bool,
    counter: Cell<usize>,
    /// Each enum that was met, and the variant that it got.
    made: RefCell<Vec<(Variants, usize)>>,
}

#[derive(Clone, Copy)]
struct Sampler<'a>(&'a Choices);

impl Sampler<'_> {
    /// Neighbouring fields get different values, so that swapping two of them changes the bytes.
    fn below(self, bound: usize) -> usize {
        self.0.counter.replace(self.0.counter.get() + 1) % bound
    }

    fn items(self, count: usize) -> SeqDeserializer<impl Iterator<Item = Self>, Error> {
        SeqDeserializer::new(std::iter::repeat_n(self, count))
    }

    fn fields<'de, V: Visitor<'de>>(
        self,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(names.iter().map(|name| (*name, self))))
    }
}

impl<'de> IntoDeserializer<'de, Error> for Sampler<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_u8(2 + self.below(100) as u8)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Sampler<'_> {
    type Error = Error;

    serde::forward_to_deserialize_any! { char str string identifier ignored_any }
    numbers! { deserialize_f32 deserialize_f64 }
    numbers! { deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 }
    numbers! { deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 }

    /// This text is also a valid id, path and certificate name.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(&format!("web{}", self.below(10)))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(!self.0.is_sparse)
    }

    /// A visitor for an array says its length. A one and then zeros are also a valid Ed25519 key.
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let expected = (&visitor as &dyn Expected).to_string();
        let length = expected.split(' ').find_map(|word| word.parse().ok());
        let mut bytes = vec![0; length.unwrap_or(3)];
        bytes[0] = 1;
        visitor.visit_bytes(&bytes)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_sparse {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match name {
            "Level" => visitor.visit_newtype_struct((1 + self.below(2) as u8).into_deserializer()),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self.items((!self.0.is_sparse).into()))
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(self.items(length))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(self.items(length))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let pairs = std::iter::repeat_n((self, self), (!self.0.is_sparse).into());
        visitor.visit_map(MapDeserializer::new(pairs))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.fields(fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let depth = self.0.made.borrow().len();
        let chosen = self.0.plan.get(depth).copied().unwrap_or(0);
        self.0.made.borrow_mut().push((variants, chosen));
        visitor.visit_enum(Variant(self, variants[chosen]))
    }
}

struct Variant<'a>(Sampler<'a>, &'static str);

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(StrDeserializer::new(self.1))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self.0.items(length))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.fields(fields, visitor)
    }
}
