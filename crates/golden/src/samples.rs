//! Makes values of any type by playing its deserializer, until every variant has occurred.

use std::collections::BTreeSet;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Expected, IntoDeserializer, Visitor};

/// Far more than it takes to reach the most deeply nested variant.
const TRIES: u64 = 5000;

/// Values in which every variant that `T` can hold occurs, each with the variants that it holds.
/// The first has no `None` and no empty list, and some later one has.
pub(crate) fn samples<T: DeserializeOwned>() -> Vec<(Vec<&'static str>, T)> {
    let mut seen = BTreeSet::new();
    let mut samples = Vec::new();
    for seed in 0..TRIES {
        let choices = Choices {
            state: seed.into(),
            is_sparse: seed % 2 == 1,
            variants: Vec::new().into(),
        };
        let value = T::deserialize(Sampler(&choices)).expect("every sample is valid");
        let variants = choices.variants.into_inner();
        let before = seen.len();
        seen.insert((choices.is_sparse, None));
        seen.extend(
            variants
                .iter()
                .map(|variant| (choices.is_sparse, Some(*variant))),
        );
        if seen.len() > before {
            samples.push((variants.iter().map(|(_, name)| *name).collect(), value));
        }
    }
    samples
}

struct Choices {
    state: std::cell::Cell<u64>,
    /// Whether options are `None`, lists empty and flags false.
    is_sparse: bool,
    /// Each variant that was chosen, after all those of its enum.
    variants: std::cell::RefCell<Vec<(&'static [&'static str], &'static str)>>,
}

#[derive(Clone, Copy)]
struct Sampler<'a>(&'a Choices);

impl Sampler<'_> {
    /// A linear congruential generator, so that the samples never depend on a library's version.
    fn below(self, bound: usize) -> usize {
        let state = self
            .0
            .state
            .get()
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        self.0.state.set(state);
        (state >> 33) as usize % bound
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

    serde::forward_to_deserialize_any! { char str string identifier ignored_any f32 f64 }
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
        let name = variants[self.below(variants.len())];
        self.0.variants.borrow_mut().push((variants, name));
        visitor.visit_enum(Variant(self, name))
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
