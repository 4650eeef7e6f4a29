//! A minion's grains, in little memory.
//!
//! They stay encoded, which takes a fifth of the memory. Most of them are alike on many hosts, so a
//! master also keeps them as their difference from another minion's. That is never sent or stored.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;
use sha2::{Digest, Sha256};

use crate::{Map, Value, codec};

/// How many models are tried, of so many kinds of host.
const MODELS: usize = 8;

/// LZ4 looks back no further, so larger grains are neither packed nor a model.
const MAX_PACKED_BYTES: usize = 32 << 10;

#[derive(Clone, Debug)]
pub struct Grains(Arc<Form>);

#[derive(Debug)]
enum Form {
    Whole(Box<[u8]>),
    /// Compressed with the bytes of whole grains as the dictionary.
    Packed {
        model: Grains,
        packed: Box<[u8]>,
        size: usize,
    },
}

/// Tells a master whether it has a minion's grains, without their being sent.
pub type GrainsDigest = u64;

impl Grains {
    pub const MAX_BYTES: usize = 1 << 20;

    pub fn new(grains: &Map<String, Value>) -> Self {
        Self(Form::Whole(codec::encode(grains).into()).into())
    }

    fn bytes(&self) -> Cow<'_, [u8]> {
        match &*self.0 {
            Form::Whole(bytes) => Cow::Borrowed(bytes),
            Form::Packed {
                model,
                packed,
                size,
            } => lz4_flex::block::decompress_with_dict(packed, *size, &model.bytes())
                .expect("this process has packed them with that model")
                .into(),
        }
    }

    pub fn size(&self) -> usize {
        match &*self.0 {
            Form::Whole(bytes) => bytes.len(),
            Form::Packed { size, .. } => *size,
        }
    }

    pub fn digest(&self) -> GrainsDigest {
        Sha256::digest(self.bytes())
            .first_chunk()
            .map_or(0, |start| u64::from_be_bytes(*start))
    }

    /// Bytes that are no map match no target, and harm only the minion that sent them.
    pub fn decode(&self) -> Map<String, Value> {
        codec::decode(&self.bytes()).unwrap_or_default()
    }

    /// As [`Self::decode`], and several times quicker for a few of them.
    pub fn decode_some(&self, is_wanted: impl Fn(&str) -> bool) -> Map<String, Value> {
        codec::decode_some(&self.bytes(), is_wanted).unwrap_or_default()
    }
}

impl PartialEq for Grains {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.size() == other.size() && self.bytes() == other.bytes())
    }
}

impl Eq for Grains {}

impl Serialize for Grains {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.bytes())
    }
}

impl<'de> Deserialize<'de> for Grains {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = ByteBuf::deserialize(deserializer)?;
        Ok(Self(Form::Whole(bytes.into_vec().into()).into()))
    }
}

/// The grains that others were lately packed with, the latest first.
#[derive(Debug, Default)]
pub struct GrainsModels(VecDeque<Grains>);

impl GrainsModels {
    /// Packs the grains with the first model that saves three fifths. Without one, they become a model.
    pub fn pack(&mut self, grains: &mut Grains) {
        let Form::Whole(bytes) = &*grains.0 else {
            return;
        };
        let size = bytes.len();
        if size > MAX_PACKED_BYTES {
            return;
        }
        let fit = self.0.iter().enumerate().find_map(|(index, model)| {
            let packed = lz4_flex::block::compress_with_dict(bytes, &model.bytes());
            // A copy, as to shrink each in its place would leave a hole that nothing fills.
            (packed.len() * 5 <= size * 2).then(|| (index, Box::from(&packed[..])))
        });
        match fit {
            Some((index, packed)) => {
                self.0.make_contiguous()[..=index].rotate_right(1);
                let model = self.0[0].clone();
                *grains = Grains(
                    Form::Packed {
                        model,
                        packed,
                        size,
                    }
                    .into(),
                );
            }
            None => {
                self.0.truncate(MODELS - 1);
                self.0.push_front(grains.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn host(kind: u8, number: u32) -> Grains {
        let flags = Vec::from_iter((0..40).map(|flag| hex::encode(Sha256::digest([kind, flag]))));
        let grains = json!({"id": format!("web{number}"), "cpu_flags": flags, "pid": number});
        Grains::new(grains.as_object().unwrap())
    }

    #[test]
    fn packed_grains_read_and_travel_as_before_and_each_kind_of_host_needs_one_model() {
        let (mut models, mut held) = (GrainsModels::default(), 0);
        for number in 0..300 {
            let whole = host((number % 3) as u8, number);
            let mut grains = whole.clone();
            models.pack(&mut grains);
            assert_eq!(grains, whole);
            assert_ne!(grains, host((number % 3) as u8, number + 1));
            assert_eq!(
                (grains.digest(), grains.size()),
                (whole.digest(), whole.size())
            );
            assert_eq!(codec::encode(&grains), codec::encode(&whole));
            assert_eq!(grains.decode_some(|name| name == "pid")["pid"], number);
            held += match &*grains.0 {
                Form::Whole(bytes) | Form::Packed { packed: bytes, .. } => bytes.len(),
            };
        }
        assert_eq!(models.0.len(), 3);
        assert!(held < 300 * host(0, 0).size() / 10, "{held}");
    }

    #[test]
    fn any_bytes_can_be_packed_and_the_models_are_bounded() {
        let mut models = GrainsModels::default();
        let odd = [0, 1, 3, 13, MAX_PACKED_BYTES, MAX_PACKED_BYTES + 1]
            .map(|size| Grains(Form::Whole(vec![7; size].into()).into()));
        for whole in odd.into_iter().chain((0..20).map(|kind| host(kind, 0))) {
            let mut grains = whole.clone();
            models.pack(&mut grains);
            assert_eq!(grains.bytes(), whole.bytes());
        }
        assert_eq!(models.0.len(), MODELS);
    }
}
