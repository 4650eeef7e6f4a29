//! `POST /keys`: a new key pair, whose public half is accepted, as a tar file.

use brine_client::{Error, wheel};
use brine_http::{Body, Response, StatusCode};
use brine_protocol::{Call, RequestId};

use super::{Exchange, no_credentials};
use crate::error::ApiError;
use crate::login::Proof;

impl Exchange<'_> {
    /// As in Salt, the form may carry a password in place of a token.
    pub(super) async fn new_key(&self, body: Body) -> Result<Response, ApiError> {
        let body = body.read(self.api.max_body_bytes).await?;
        let proof = self.proofs(&body)?.into_iter().next().flatten();
        let token = match proof
            .or(self.token().map(Proof::Token))
            .ok_or_else(no_credentials)?
        {
            Proof::Password(credentials) => self.authenticate(credentials).await?.0,
            Proof::Token(token) => token,
        };
        self.check_token(&token).await?;
        self.require("wheel")?;
        let mut kwargs = self.decode(&body)?.into_iter().next().unwrap_or_default();
        Proof::take(&mut kwargs);
        let id = kwargs
            .shift_remove("mid")
            .ok_or_else(|| ApiError::bad_request("mid, the minion's id, is missing"))?;
        let pair = wheel::call(
            &self.api.master.acting_for(token),
            &Call {
                function: "key.gen_accept".into(),
                args: vec![id],
                kwargs,
            },
            RequestId::random(),
        )
        .await?;
        let pack = || {
            let mut archive = tar::Builder::new(Vec::new());
            for (name, field, mode) in [("minion.pub", "pub", 0o644), ("minion.pem", "priv", 0o600)]
            {
                let (text, mut header) = (
                    pair[field].as_str().unwrap_or_default(),
                    tar::Header::new_ustar(),
                );
                header.set_size(text.len() as u64);
                header.set_mode(mode);
                header.set_uid(0);
                header.set_gid(0);
                archive.append_data(&mut header, name, text.as_bytes())?;
            }
            archive.into_inner()
        };
        Ok(brine_http::respond(
            StatusCode::OK,
            "application/x-tar",
            pack().map_err(|cause| Error::Invalid(cause.to_string()))?,
        ))
    }
}
