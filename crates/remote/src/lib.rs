//! The program that `brine-ssh` copies to a host. It serves one request, and ends.
//!
//! It starts in a folder that only its user can enter, and keeps each id's config there.

mod install;
pub mod message;
mod relay;

use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context as _, ensure};
use brine_config::MinionConfig;
use brine_modules::Context;
use brine_os::files::{self, About, Readers};
use brine_protocol::{Call, Map, MinionId, Return, Value, codec};
use brine_yaml::{Emitter, Quoting};
use sha2::{Digest, Sha256};

use self::message::{
    MARK, MAX_REQUEST_BYTES, MAX_RESULT_BYTES, Request, Response, SERVED, TAKES_SERVED, Task,
};

const OWN_FILE: &str = "/proc/self/exe";

pub fn main() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "brine-remote: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> anyhow::Result<()> {
    ensure!(
        env::args_os().len() == 1 && !io::stdin().is_terminal(),
        "this program is for brine-ssh to run on a host"
    );
    let mut output = io::stdout().lock();
    let sum = hex::encode(own_sum().context("cannot read this program's own file")?);
    writeln!(output, "\n{MARK}ready {sum}")?;
    output.flush()?;

    drop(output);

    let mut request = vec![0];
    io::stdin()
        .read_exact(&mut request)
        .context("cannot read the request")?;
    let is_served = request == [SERVED];
    if is_served {
        request = relay::read_frame().context(TAKES_SERVED)?;
    } else {
        io::stdin()
            .take(MAX_REQUEST_BYTES as u64)
            .read_to_end(&mut request)?;
    }
    let request = codec::decode(&request).context("cannot read the request")?;
    let response =
        answer(request, is_served).unwrap_or_else(|error| Response::Failed(format!("{error:#}")));
    let response = codec::encode(&response);
    let mut output = io::stdout().lock();
    output.write_all(&u32::try_from(response.len())?.to_be_bytes())?;
    output.write_all(&response)?;
    Ok(output.flush()?)
}

/// The SHA-256 of this program, by which `brine-ssh` finds a cached copy that is damaged.
fn own_sum() -> io::Result<impl AsRef<[u8]>> {
    let (mut file, mut digest, mut buffer) =
        (fs::File::open(OWN_FILE)?, Sha256::new(), vec![0; 64 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(digest.finalize()),
            count => digest.update(&buffer[..count]),
        }
    }
}

fn answer(
    Request {
        id,
        mut options,
        wipe,
        task,
    }: Request,
    is_served: bool,
) -> anyhow::Result<Response> {
    let name = hex::encode(&Sha256::digest(id.as_str())[..16]);
    let config_dir = env::current_dir()?.join(format!("config-{name}"));
    env::set_current_dir("/")?;
    let response = match task {
        Task::Call(call) => {
            // The usual folder is for root alone.
            if !nix::unistd::Uid::effective().is_root() && !options.contains_key("root_dir") {
                options
                    .entry("cachedir")
                    .or_insert(config_dir.join("cache").to_string_lossy().into());
            }
            run(&config_dir, &config_text(&id, options), &call, is_served).map(Response::Returned)
        }
        Task::Install { root, minion } => {
            install::run(&root, &id, options, minion.as_deref().map(Vec::as_slice))
        }
    };
    // Ignore a failure to wipe: the job has run, and its result must still be sent.
    if wipe {
        drop(fs::remove_dir_all(&config_dir));
        drop(env::current_exe().and_then(fs::remove_file));
    }
    response
}

fn run(config_dir: &Path, config: &str, call: &Call, is_served: bool) -> anyhow::Result<Return> {
    files::private_folder(config_dir)?;
    update(&config_dir.join("minion"), config, Readers::Owner)?;
    let config = MinionConfig::load_local(config_dir)
        .context("cannot use the roster's `minion_opts`")?
        .config;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let context = match is_served {
        true => Context::new(&config).with_relay(std::sync::Arc::new(relay::Stdio)),
        false => Context::new(&config),
    };
    let reply = runtime.block_on(brine_modules::run(&context, call));
    runtime.shutdown_background();
    let limit = config.max_return_bytes.min(MAX_RESULT_BYTES);
    Ok(Return::new(&reply.value, reply.retcode, limit))
}

/// One option a line.
fn config_text(id: &MinionId, mut options: Map<String, Value>) -> String {
    options.insert("id".into(), id.as_str().into());
    let emitter = Emitter::one_line(Quoting::Double);
    let line = |(name, value): (String, Value)| {
        format!(
            "{}: {}\n",
            emitter.display(&name.into()),
            emitter.display(&value)
        )
    };
    options.into_iter().map(line).collect()
}

/// Writes the file unless it reads so already, and says whether it did.
fn update(path: &Path, text: &str, readers: Readers) -> anyhow::Result<bool> {
    let differs = files::read(path)?.is_none_or(|old| old != text.as_bytes());
    if differs {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder).about("create the folder", folder)?;
        files::replace(path, text.as_bytes(), readers)?;
    }
    Ok(differs)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rosters_values_reach_the_config_unchanged() {
        let grains = json!({"small": 1e-7, "large": [1e21, 2.0, 3], "a\u{7f}": {"b": "\u{85}\"\n", "c": "no"}});
        let folder = tempfile::tempdir().unwrap();
        let id = "web1".parse().unwrap();
        let text = config_text(&id, Map::from_iter([("grains".into(), grains.clone())]));
        fs::write(folder.path().join("minion"), text).unwrap();
        let config = MinionConfig::load_local(folder.path()).unwrap().config;
        assert_eq!(Value::from(config.grains), grains);
    }
}
