//! The revisions of files and pillar.

use brine_http::Body;
use brine_protocol::Call;

use super::{Answer, User};

pub(super) async fn list(user: User) -> Answer {
    Ok(user
        .runner(Call::from_list("fileserver.revisions", &[]))
        .await?
        .into())
}

pub(super) async fn diff(user: User) -> Answer {
    Ok(user
        .runner(Call {
            function: "fileserver.diff".into(),
            args: Vec::new(),
            kwargs: user.query()?,
        })
        .await?
        .into())
}

#[derive(serde::Deserialize)]
struct Rollback {
    revision: String,
}

pub(super) async fn roll_back(user: User, body: Body) -> Answer {
    let Rollback { revision } = user.read(body).await?;
    Ok(user
        .runner(Call::from_list("fileserver.rollback", &[revision.into()]))
        .await?
        .into())
}
