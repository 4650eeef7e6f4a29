//! Makes this host a minion. Each step leaves alone what is right already.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, bail, ensure};
use brine_config::MinionConfig;
use brine_os::files::{self, About, FolderLock, Readers, Staged};
use brine_os::minion_key::{self, PIN_FILE, PRIVATE_FILE};
use brine_protocol::{Fingerprint, Map, MinionId, MinionPublicKey, Value, VerifyingKey};

use crate::message::Response;
use crate::{config_text, update};

const UNIT: &str = include_str!("../../../packaging/brine-minion.service");

/// How long a minion may take to make its key.
const KEY_WAIT: Duration = Duration::from_secs(60);

pub(crate) fn run(
    root: &Path,
    id: &MinionId,
    mut options: Map<String, Value>,
    minion: Option<&[u8]>,
) -> anyhow::Result<Response> {
    let finger = options.get("master_finger").and_then(Value::as_str);
    let cluster: Fingerprint = finger.context("the request names no cluster")?.parse()?;
    let dir = root.join("etc/brine");
    if dir.exists() {
        check_unclaimed(&MinionConfig::load_local(&dir)?.config, id, cluster)?;
    }

    let packaged = root.join("usr/bin/brine-minion");
    let is_packaged = packaged.exists();
    let program = if is_packaged {
        packaged
    } else {
        root.join("usr/local/bin/brine-minion")
    };
    match minion {
        _ if program.exists() => {}
        Some(bytes) => write_program(&program, bytes)?,
        None => return Ok(Response::NeedsMinion),
    }

    if root != Path::new("/") {
        options.insert("root_dir".into(), root.to_string_lossy().into());
    }
    let own_file = dir.join("minion.d/brine-ssh.conf");
    let before = files::read(&own_file)?;
    let is_changed = update(&own_file, &config_text(id, options), Readers::Owner)?;
    let config = match check_config(&program, &dir, id, cluster) {
        Ok(config) => config,
        // Restore the old config, so that a minion that runs here still starts after its next
        // restart.
        Err(error) => {
            match before {
                Some(before) => files::replace(&own_file, &before, Readers::Owner)?,
                None => fs::remove_file(&own_file).about("remove", &own_file)?,
            }
            return Err(error.context("the config is left as it was"));
        }
    };

    let (service, child) = if root.join("run/systemd/system").is_dir() {
        if !is_packaged {
            let start = format!("ExecStart={} -c {}", program.display(), dir.display());
            let unit = UNIT.replace("ExecStart=/usr/bin/brine-minion", &start);
            update(
                &root.join("etc/systemd/system/brine-minion.service"),
                &unit,
                Readers::Everyone,
            )?;
        }
        let start = if is_changed { "restart" } else { "start" };
        succeed(Command::new("systemctl").arg("daemon-reload"))?;
        for verb in ["enable", start] {
            succeed(Command::new("systemctl").args([verb, "brine-minion.service"]))?;
        }
        ("systemd".to_owned(), None)
    } else if config.state_dir.exists() && FolderLock::take(&config.state_dir).is_err() {
        let advice = if is_changed {
            "; restart it for its new config"
        } else {
            ""
        };
        (format!("it was running already{advice}"), None)
    } else {
        let child = detach(&program, &dir)?;
        let service = format!(
            "process {}; without systemd, nothing starts it again",
            child.id()
        );
        (service, Some(child))
    };
    let key = wait_for_key(&config, child)?;
    Ok(Response::Installed { key, service })
}

fn check_config(
    program: &Path,
    dir: &Path,
    id: &MinionId,
    cluster: Fingerprint,
) -> anyhow::Result<MinionConfig> {
    succeed(
        Command::new(program)
            .arg("--check-config")
            .arg("-c")
            .arg(dir),
    )?;
    let config = MinionConfig::load(dir)?.config;
    ensure!(
        config.id == *id && config.master_finger == Some(cluster) && !config.open_mode,
        "another file in {} overrides `id` or `master_finger`, or sets `open_mode`",
        dir.display()
    );
    Ok(config)
}

fn key_path(config: &MinionConfig) -> PathBuf {
    let own = || config.daemon.pki_dir.join(PRIVATE_FILE);
    config.key_file.clone().unwrap_or_else(own)
}

/// Fails if this host is a minion of another cluster or under another id, so that a mistyped target
/// cannot take it over.
fn check_unclaimed(
    config: &MinionConfig,
    id: &MinionId,
    cluster: Fingerprint,
) -> anyhow::Result<()> {
    let pin = files::read(&config.daemon.pki_dir.join(PIN_FILE))?;
    let pin = pin.and_then(|pem| VerifyingKey::from_pem(&String::from_utf8_lossy(&pem)).ok());
    match config.master_finger.or(pin.map(|key| key.fingerprint())) {
        Some(trusted) => ensure!(
            trusted == cluster,
            "this host is a minion of another cluster, {trusted}; nothing was changed"
        ),
        None if key_path(config).exists() => {}
        None => return Ok(()),
    }
    ensure!(
        config.id == *id,
        "this host is a minion already, as {}; nothing was changed",
        config.id
    );
    Ok(())
}

fn write_program(program: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let folder = program.parent().unwrap_or(program);
    fs::create_dir_all(folder).about("create the folder", folder)?;
    let staged = Staged::new(program, Readers::Owner)?;
    let written = staged.file().write_all(bytes);
    written
        .and_then(|()| staged.file().set_permissions(Permissions::from_mode(0o755)))
        .about("write", program)?;
    Ok(staged.commit()?)
}

fn succeed(command: &mut Command) -> anyhow::Result<()> {
    let name = command.get_program().display().to_string();
    let ran = command
        .output()
        .with_context(|| format!("cannot run {name}"))?;
    let said = String::from_utf8_lossy(&ran.stderr);
    ensure!(ran.status.success(), "{name} failed: {}", said.trim());
    Ok(())
}

/// Starts the minion with a bare environment: its jobs must not inherit the operator's SSH agent.
fn detach(program: &Path, dir: &Path) -> anyhow::Result<Child> {
    let kept = ["HOME", "LANG", "LOGNAME", "PATH", "USER"];
    let mut command = Command::new(program);
    command
        .arg("-c")
        .arg(dir)
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| kept.iter().any(|kept| name == kept)))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0);
    Ok(command.spawn().about("run", program)?)
}

/// The minion makes its key itself, so that the file belongs to its `user`.
fn wait_for_key(
    config: &MinionConfig,
    mut child: Option<Child>,
) -> anyhow::Result<MinionPublicKey> {
    let give_up = Instant::now() + KEY_WAIT;
    loop {
        if let Some(key) = minion_key::load(&key_path(config))? {
            return Ok(key.public().clone());
        }
        let has_ended = child
            .as_mut()
            .is_some_and(|child| !matches!(child.try_wait(), Ok(None)));
        if has_ended || Instant::now() > give_up {
            bail!("the minion has made no key; run brine-minion on the host to see why");
        }
        thread::sleep(Duration::from_millis(50));
    }
}
