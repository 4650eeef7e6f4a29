//! A minion that speaks the protocol itself, to get what is not its own.

use std::path::Path;
use std::time::Duration;

use brine_lab::Daemon;
use brine_os::minion_key;
use brine_protocol::files::{self, Answer, Ask, PillarQuery, Wanted};
use brine_protocol::login::Hello;
use brine_protocol::revision::{Digest, Manifest};
use brine_protocol::roster::Grains;
use brine_protocol::{Map, codec};
use brine_wire::WireError;
use brine_wire::tls::connect_to_log_in;
use serde_json::json;
use tokio::net::TcpStream;

use super::{run, write};
use crate::Result;
use crate::lab::{Lab, PATIENT};

/// The first answer to one who holds the key of `holder`, and calls itself `id`.
fn ask(lab: &Lab, holder: &Daemon, id: &str, ask: Ask) -> Result<Answer> {
    let key = minion_key::borrow(&holder.pki_dir().join(minion_key::PRIVATE_FILE))?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let stream = TcpStream::connect((lab.address(0), 4506)).await?;
        let trust = |_| Ok::<_, WireError>(());
        let (mut channel, binding, _) =
            connect_to_log_in(stream, files::PROTOCOL, Duration::from_secs(60), trust).await?;
        channel
            .send(&Hello::new(id.parse()?, &key, &binding, false, 0)?)
            .await?;
        channel.send(&ask).await?;
        loop {
            match channel.receive().await? {
                Answer::Working => {}
                answer => return Ok(answer),
            }
        }
    })
}

fn holds(folder: &Path, secret: &[u8]) -> bool {
    let mut children = folder.read_dir().into_iter().flatten().flatten();
    children.any(|child| {
        let bytes = child
            .path()
            .is_file()
            .then(|| std::fs::read(child.path()).unwrap_or_default());
        holds(&child.path(), secret)
            || bytes.is_some_and(|bytes| bytes.windows(secret.len()).any(|part| part == secret))
    })
}

#[test]
fn secret() -> Result {
    let lab = Lab::start_with(1, "log_level: debug\n", &["web", "db"])?;
    let (master, web) = (&lab.masters[0], &lab.minions[0]);
    write(
        master,
        &[
            ("salt/use.sls", "'{{ pillar.password | length }}': test.nop"),
            (
                "pillar/top.sls",
                "base: {'db or G@id:db or G@branch:eu': [db], web: [web]}",
            ),
            ("pillar/db.sls", "password: hunter2"),
            ("pillar/web.sls", "password: open-{{ grains.id }}"),
        ],
    )?;
    assert_eq!(
        super::apply(&lab, 0, &["use"])?,
        json!({"web": "8", "db": "7"})
    );
    assert_eq!(
        run(master, &["pillar.show_pillar", "db"])?,
        json!({"password": "hunter2"})
    );
    let masked = lab.job(0, &[PATIENT, "db", "pillar.items"])?;
    assert_eq!(masked.json(), json!({"db": {"password": "**********"}}));

    let Answer::Current(layers) = ask(&lab, web, "web", Ask::Current)? else {
        panic!("no current revision");
    };
    let pillar = |minion: &str| -> Result<Ask> {
        let grains = Map::from_iter([("id".into(), "db".into()), ("branch".into(), "eu".into())]);
        let query = PillarQuery {
            minion: minion.parse()?,
            grains: Grains::new(&grains),
            saltenv: None,
            pillarenv: None,
        };
        Ok(Ask::Pillar(layers.clone(), query))
    };
    let blob = |blob| Ask::Blobs(layers[0], Wanted::all([blob]));
    let Answer::Pillar(Ok(own)) = ask(&lab, web, "web", pillar("web")?)? else {
        panic!("no pillar");
    };
    let own = String::from_utf8_lossy(&own[0].0);
    assert!(own.contains("open-web") && !own.contains("hunter2"));
    let Answer::Pieces(pieces) = ask(&lab, web, "web", blob(layers[0]))? else {
        panic!("no manifest");
    };
    let manifest: Manifest = codec::decode(&pieces[0].bytes)?;
    for (id, forbidden) in [
        ("web", pillar("db")?),
        ("web", pillar("eu/web")?),
        ("db", pillar("db")?),
        ("web", blob(manifest.pillar)),
        ("web", Ask::Blobs(Digest::of(b"unknown"), Wanted::default())),
    ] {
        let answer = ask(&lab, web, id, forbidden.clone())?;
        assert!(
            matches!(answer, Answer::Refused(_)),
            "{forbidden:?}: {answer:?}"
        );
    }

    assert!(holds(&master.dir.join("srv"), b"hunter2"));
    for daemon in [master, web, &lab.minions[1]] {
        assert!(
            !holds(&daemon.dir.join("var"), b"hunter2") && !daemon.console().contains("hunter2")
        );
    }

    lab.key(0, &["-d", "web"])?;
    for revoked in [Ask::Current, pillar("web")?, blob(layers[0])] {
        assert!(matches!(
            ask(&lab, web, "web", revoked)?,
            Answer::Refused(_)
        ));
    }
    Ok(())
}
