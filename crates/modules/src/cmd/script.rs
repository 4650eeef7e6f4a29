//! Runs scripts, and code that is given as text.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use brine_os::files::{self, About};
use brine_render::Data;
use tempfile::TempDir;

use super::{Identity, Invocation, Line, Settings};
use crate::arguments::parameters;
use crate::data::entries;
use crate::file::read_whole;
use crate::function::{functions, wait};
use crate::job::Job;
use crate::process::{Ended, Keep};
use crate::reply::{Answer, Reply};
use crate::scope::{Engine, Variables};
use crate::source::{Source, Verification};

parameters!(
    /// How a script is fetched and rendered.
    pub(crate) struct Script {
        #[keyword]
        template: Option<Engine>,
        #[keyword]
        defaults: Option<Data>,
        #[keyword]
        context: Option<Data>,
        #[keyword]
        saltenv: Option<String>,
        check: Verification,
    }
);

functions!(
    /// Fetches a script, runs it, and returns as `cmd.run_all` does. `args` is a command line, or a
    /// list of words. With `template=jinja` the script is rendered first, with the entries of
    /// `defaults` and `context` as variables. A download is checked if `source_hash` is given.
    fn script(
        job: Job,
        source: Source,
        args: Option<Data>,
        settings: Settings,
        script: Script,
    ) -> Answer<Reply> {
        let (ended, retcode) = script.run(&job, source, args.as_ref(), settings, Vec::new())?;
        Ok(Reply::new(ended.into_value(), retcode))
    }

    /// As `cmd.script`, but returns only the exit code.
    fn script_retcode(
        job: Job,
        source: Source,
        args: Option<Data>,
        settings: Settings,
        script: Script,
    ) -> Answer<Reply> {
        let (ended, retcode) = script.run(&job, source, args.as_ref(), settings, Vec::new())?;
        Ok(Reply::new(ended.retcode, retcode))
    }

    /// Has the interpreter `lang`, such as `python3`, run `code`. Returns its stdout.
    fn exec_code(
        job: Job,
        lang: String,
        code: String,
        settings: Settings,
        #[keyword] args: Option<Data>,
    ) -> Answer<Reply> {
        let (ended, retcode) =
            execute(&job, Some(&lang), code.as_bytes(), args.as_ref(), settings)?;
        Ok(Reply::new(ended.stdout, retcode))
    }

    /// As `cmd.exec_code`, but returns as `cmd.run_all` does.
    fn exec_code_all(
        job: Job,
        lang: String,
        code: String,
        settings: Settings,
        #[keyword] args: Option<Data>,
    ) -> Answer<Reply> {
        let (ended, retcode) =
            execute(&job, Some(&lang), code.as_bytes(), args.as_ref(), settings)?;
        Ok(Reply::new(ended.into_value(), retcode))
    }
);

impl Script {
    /// Also gives the job's retcode.
    pub(crate) fn run(
        self,
        job: &Job,
        source: Source,
        args: Option<&Data>,
        settings: Settings,
        more: Variables,
    ) -> Answer<(Ended, i32)> {
        let (scoped, source) = (job.scoped()?, source.within(self.saltenv));
        let fetched = source.fetch(&scoped, &self.check.optional_for(&source))?;
        let variables = [
            more,
            entries(self.defaults.as_ref()),
            entries(self.context.as_ref()),
        ]
        .concat();
        let code = match self.template {
            Some(Engine) => source.render(&scoped, &fetched, variables)?,
            None => read_whole(&fetched)?,
        };
        execute(job, None, &code, args, settings)
    }
}

fn execute(
    job: &Job,
    interpreter: Option<&str>,
    code: &[u8],
    args: Option<&Data>,
    settings: Settings,
) -> Answer<(Ended, i32)> {
    if settings.bg {
        return Err(crate::reply::lacking("`bg` for a script"));
    }
    let folder = private_copy(
        job,
        code,
        settings.runas.as_deref().or(job.runas.as_deref()),
    )?;
    let path = folder.path().join(NAME).to_string_lossy().into_owned();
    let listed = args.and_then(brine_render::items).unwrap_or_default();
    let listed: Vec<_> = listed.iter().map(brine_render::python::str).collect();
    let words = interpreter
        .into_iter()
        .chain([&*path])
        .chain(listed.iter().map(String::as_str));
    let mut cmd = shlex::try_join(words)?;
    if let Some(line) = args.filter(|args| brine_render::items(args).is_none()) {
        cmd = format!("{cmd} {}", brine_render::python::str(line));
    }
    let invocation = Invocation {
        cmd: Line(cmd),
        settings,
        template: None,
    };
    let keep = invocation.keep(Keep::Both, Keep::Both);
    wait(invocation.run(job, keep))
}

const NAME: &str = "script";

/// A folder with the script, which only `user` can read. It is in the cache if the minion runs it
/// itself, as /tmp often forbids running programs.
fn private_copy(job: &Job, code: &[u8], user: Option<&str>) -> Answer<TempDir> {
    let owner = Identity::find(user, None, None)?
        .user
        .map(|user| user.uid.as_raw());
    let cache = &job.context.config.daemon.cachedir;
    let folder = match owner.is_none() && files::private_folder(cache).is_ok() {
        true => TempDir::with_prefix_in("script-", cache),
        false => TempDir::with_prefix("brine-script-"),
    };
    let folder = folder.map_err(|error| format!("cannot make a folder for the script: {error}"))?;
    let path = folder.path().join(NAME);
    write_program(&path, code, owner).about("write", &path)?;
    fs::set_permissions(folder.path(), Permissions::from_mode(0o711))
        .about("open", folder.path())?;
    Ok(folder)
}

fn write_program(path: &Path, code: &[u8], owner: Option<u32>) -> std::io::Result<()> {
    use std::os::unix::fs::OpenOptionsExt;
    let mut file = fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o500)
        .open(path)?;
    file.write_all(code)?;
    // A child that another job is starting may have a copy of the descriptor, and a file that is open
    // for writing cannot be run. The second lock waits until every such copy is closed.
    file.lock()?;
    drop(file);
    fs::File::open(path)?.lock_shared()?;
    chown(path, owner, None)
}
