//! Join tokens and seeded keys, for `brine-key` and the wheel.

use std::time::Duration;

use brine_protocol::ca::parse_ttl;
use brine_protocol::enrol::{self, EnrolRequest, JoinToken, Terms};
use brine_protocol::operator::{KeyRequest, Request, Response};
use brine_protocol::{Call, FleetPath, MinionId, MinionKey, MinionPublicKey, Secret, Value};
use serde_json::json;

use crate::arguments::{bind, flag, text};
use crate::{Connection, Error};

/// The keys of one cluster: the master's own, or a branch's.
#[derive(Clone, Copy)]
pub struct Enroller<'a>(pub &'a Connection, pub Option<&'a FleetPath>);

impl Enroller<'_> {
    async fn send(self, request: EnrolRequest) -> Result<Option<Response>, Error> {
        self.0
            .ask_one(&Request::Keys {
                branch: self.1.cloned(),
                request: KeyRequest::Enrol(request),
            })
            .await
    }

    /// `True` for a request that has no answer.
    pub async fn ask(self, request: EnrolRequest) -> Result<Value, Error> {
        match self.send(request).await? {
            Some(Response::Document(document)) => Ok(document),
            None => Ok(true.into()),
            Some(_) => Err(Error::Unexpected),
        }
    }

    /// The secret is made here, and no master is sent it. Returns the token and its id.
    pub async fn new_token(self, terms: Terms) -> Result<(JoinToken, String), Error> {
        let secret = Secret::random();
        let hash = enrol::hash(&secret);
        match self.send(EnrolRequest::NewToken(hash, terms)).await? {
            Some(Response::ClusterKey(key)) => Ok((
                JoinToken {
                    secret,
                    cluster: key.fingerprint(),
                },
                hash.short(),
            )),
            _ => Err(Error::Unexpected),
        }
    }
}

fn invalid(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{name}: {cause}"))
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
    name: &str,
    value: Option<&Value>,
) -> Result<Option<T>, Error> {
    value
        .map(|value| text(value).parse().map_err(|cause| invalid(name, cause)))
        .transpose()
}

fn span(name: &str, value: Option<&Value>) -> Result<Option<Duration>, Error> {
    value
        .map(|value| parse_ttl(&text(value)).map_err(|cause| invalid(name, cause)))
        .transpose()
}

async fn generate(bits: Option<&Value>) -> Result<(MinionPublicKey, Value), Error> {
    let bits = parsed("keysize", bits)?.unwrap_or(*MinionKey::BITS.start());
    let made = tokio::task::spawn_blocking(move || {
        MinionKey::generate(bits).and_then(|key| Ok((key.to_pem()?, key)))
    });
    let (private, key) = made
        .await
        .map_err(|cause| Error::other(cause.to_string()))?
        .map_err(|cause| invalid("keysize", cause))?;
    Ok((
        key.public().clone(),
        json!({"priv": *private, "pub": key.public().to_pem()}),
    ))
}

/// `None` if the wheel has no such function here.
pub(crate) async fn call(enroller: Enroller<'_>, call: &Call) -> Result<Option<Value>, Error> {
    let is_set = |name, value| flag(name, value).map_err(Error::Invalid);
    let id = |value| {
        parsed::<MinionId>("id_", value)?
            .map(FleetPath::from)
            .ok_or_else(|| invalid("id_", "it is missing"))
    };
    Ok(Some(match call.function.as_str() {
        "key.gen" => {
            let [_, bits] = bind(call, ["id_", "keysize"])?;
            // A key takes seconds to make, so the caller's grant is looked at first.
            enroller.ask(EnrolRequest::Ephemerals).await?;
            generate(bits).await?.1
        }
        "key.gen_accept" => {
            let [named, bits, force] = bind(call, ["id_", "keysize", "force"])?;
            let (id, replaces) = (id(named)?, is_set("force", force)?);
            enroller.ask(EnrolRequest::Tokens).await?;
            let (key, pair) = generate(bits).await?;
            enroller
                .ask(EnrolRequest::Seed { id, key, replaces })
                .await?;
            pair
        }
        "key.add" => {
            let [named, pem, force] = bind(call, ["id_", "pub", "force"])?;
            let key = MinionPublicKey::from_pem(&pem.map(text).unwrap_or_default())
                .map_err(|cause| invalid("pub", cause))?;
            enroller
                .ask(EnrolRequest::Seed {
                    id: id(named)?,
                    key,
                    replaces: is_set("force", force)?,
                })
                .await?
        }
        "key.new_token" => {
            let [globs, uses, valid, replace, as_syndic, ephemeral] = bind(
                call,
                [
                    "match",
                    "uses",
                    "valid",
                    "replace",
                    "as_syndic",
                    "ephemeral",
                ],
            )?;
            let usual = Terms::of(crate::wheel::globs(globs.unwrap_or(&Value::Null))?);
            let terms = Terms {
                uses: parsed("uses", uses)?.unwrap_or(usual.uses),
                valid: span("valid", valid)?.unwrap_or(usual.valid),
                replaces: is_set("replace", replace)?,
                is_for_branch: is_set("as_syndic", as_syndic)?,
                absence: span("ephemeral", ephemeral)?,
                ..usual
            };
            let (token, id) = enroller.new_token(terms).await?;
            json!({"id": id, "token": *token.reveal()})
        }
        "key.list_tokens" => {
            enroller
                .ask(bind(call, []).map(|[]| EnrolRequest::Tokens)?)
                .await?
        }
        "key.revoke_token" => {
            enroller
                .ask(EnrolRequest::RevokeToken(
                    bind(call, ["id_"])?[0].map(text).unwrap_or_default(),
                ))
                .await?
        }
        _ => return Ok(None),
    }))
}
