//! Asks the certificate authority.

use brine_protocol::ca::{CaRefusal, CaRequest, CaResponse};
use brine_protocol::operator::{Request, Response};

use crate::{Connection, Error};

/// The master's answers, or its refusal, which changed nothing. After an error, the change may have taken effect.
pub async fn ask(
    master: &Connection,
    request: CaRequest,
) -> Result<Result<Vec<CaResponse>, CaRefusal>, Error> {
    let mut responses = master.ask(&Request::Ca(request)).await?;
    let mut answers = Vec::new();
    while let Some(response) = responses.next().await? {
        match response {
            Response::Ca(CaResponse::Refused(refusal)) => return Ok(Err(refusal)),
            Response::Ca(answer) => answers.push(answer),
            _ => return Err(Error::Unexpected),
        }
    }
    Ok(Ok(answers))
}
