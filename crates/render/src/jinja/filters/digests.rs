//! Salt's filters for digests and encodings.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Digest;

use crate::Data;
use crate::error::{Evaluated, refuse};
use crate::jinja::arguments::{Argument, table};

/// The namespace of the UUIDs that Salt derives from names.
const NAMESPACE: u128 = 0x91633ebf_1c86_5e33_935a_28061f4b480e;

table!(
    fn base64_encode(instr) {
        Ok(BASE64_STANDARD.encode(bytes(&instr)?))
    }

    fn base64_decode(instr) {
        let digits = instr.text()?.replace(char::is_whitespace, "");
        let decoded = BASE64_STANDARD.decode(digits).map_err(refuse)?;
        Ok(String::from_utf8(decoded).map_or_else(|error| Data::from_bytes(error.into_bytes()), Data::from))
    }

    fn md5(instr) {
        digest::<md5::Md5>(&instr)
    }

    fn sha1(instr) {
        digest::<sha1::Sha1>(&instr)
    }

    fn sha256(instr) {
        digest::<sha2::Sha256>(&instr)
    }

    fn sha512(instr) {
        digest::<sha2::Sha512>(&instr)
    }

    fn hmac(string, shared_secret, challenge_hmac) {
        let challenge = BASE64_STANDARD.decode(challenge_hmac.text()?).unwrap_or_default();
        Ok(mac(&string, &shared_secret)?.verify_slice(&challenge).is_ok())
    }

    fn hmac_compute(string, shared_secret) {
        Ok(hex::encode(mac(&string, &shared_secret)?.finalize().into_bytes()))
    }

    fn uuid(val) {
        let digest = sha1::Sha1::new().chain_update(NAMESPACE.to_be_bytes()).chain_update(bytes(&val)?);
        let start = digest.finalize()[..16].try_into().map_err(refuse)?;
        Ok(uuid::Builder::from_sha1_bytes(start).into_uuid().to_string())
    }
);

fn bytes(value: &Data) -> Evaluated<Vec<u8>> {
    match value.as_bytes() {
        Some(bytes) => Ok(bytes.to_vec()),
        None => value.text().map(String::into_bytes),
    }
}

fn digest<D: Digest>(value: &Data) -> Evaluated<String> {
    Ok(hex::encode(D::digest(bytes(value)?)))
}

fn mac(message: &Data, secret: &Data) -> Evaluated<Hmac<sha2::Sha256>> {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(&bytes(secret)?).map_err(refuse)?;
    Ok(mac.chain_update(bytes(message)?))
}
