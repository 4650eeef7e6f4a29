//! PEM.

use brine_protocol::ca::Der;
use pem::{EncodeConfig, LineEnding, Pem};

use crate::{Result, unfit};

pub const CERTIFICATE: &str = "CERTIFICATE";
pub const REQUEST: &str = "CERTIFICATE REQUEST";
pub const CRL: &str = "X509 CRL";

pub fn encode<'a>(label: &str, all: impl IntoIterator<Item = &'a Der>) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let block = |der: &Der| pem::encode_config(&Pem::new(label, der.bytes()), config);
    all.into_iter().map(block).collect()
}

/// Every block with this label, of which there is at least one.
pub(crate) fn decode(label: &str, text: &[u8]) -> Result<Vec<Der>> {
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    let wanted = blocks.filter(|block| block.tag().trim_start_matches("NEW ") == label);
    Some(Vec::from_iter(
        wanted.map(|block| Der::new(block.into_contents())),
    ))
    .filter(|all| !all.is_empty())
    .ok_or_else(|| {
        unfit(format_args!(
            "expected PEM with a whole `BEGIN {label}` block"
        ))
    })
}

pub(crate) fn decode_one(label: &str, text: &[u8]) -> Result<Der> {
    let [one] = decode(label, text)?.try_into().map_err(|_| {
        unfit(format_args!(
            "expected one `BEGIN {label}` block, and not several"
        ))
    })?;
    Ok(one)
}
