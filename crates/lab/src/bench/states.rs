//! States, files and pillar, from a master. Brine and Salt get the same tree.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use serde_json::json;

use super::crowd::Crowd;
use super::small::Contestant;
use super::{Bench, expect_answers, output, time, usage};
use crate::daemon::write_files;
use crate::{Daemon, Fleet};

/// The highstate has ten states in each of these SLS files.
const SLS_FILES: usize = 20;
const STATES: usize = 10 * SLS_FILES;
const PILLAR_FILES: usize = 20;

/// Salt needs minutes for some of these jobs.
const TIMEOUT: &str = "--timeout=600";

const SLS: &str = "\
{% set folder = pillar.folder ~ '/' ~ grains.id ~ '/' ~ sls %}
{{ folder }}:
  file.directory: [makedirs: True, mode: '0750']
{% for number in range(4) %}
{{ folder }}/site{{ number }}.conf:
  file.managed:
    - source: salt://site.conf
    - template: jinja
    - context: {number: {{ number }}}
    - require: [file: {{ folder }}]
{% endfor %}
{{ folder }}/static:
  file.managed: [source: salt://site.conf]
{{ folder }}/notes:
  file.managed: [contents: 'owner: {{ grains.id }}']
{{ folder }}/current:
  file.symlink: [target: site0.conf]
touch {{ folder }}/made:
  cmd.run: [creates: {{ folder }}/made]
echo {{ sls }}:
  cmd.run: [onchanges: [file: {{ folder }}/site0.conf]]
";

const TEMPLATE: &str =
    "server {{ grains.id }}-{{ number }} {\n  listen {{ pillar.app0.port }};\n}\n";

const PILLAR: &str = "\
{{ sls }}:
  port: 8080
  enabled: True
  host: {{ grains.id }}.example.com
  package: {% if grains.os_family == 'Debian' %}apache2{% else %}httpd{% endif %}
  users:
{% for name in ['ann', 'bob', 'cy'] %}
    - {name: {{ name }}, home: /home/{{ name }}}
{% endfor %}
";

fn write_pillar(srv: &Path) -> anyhow::Result<()> {
    let names = Vec::from_iter((0..PILLAR_FILES).map(|number| format!("app{number}")));
    for name in &names {
        write_files(srv, &[(&format!("pillar/{name}.sls"), PILLAR)])?;
    }
    let first = format!(
        "{PILLAR}ready: True\nfolder: {}\n",
        json!(srv.with_file_name("hosts"))
    );
    let top = json!({"base": {"*": names}}).to_string();
    write_files(
        srv,
        &[("pillar/app0.sls", &first), ("pillar/top.sls", &top)],
    )
}

/// Fails unless each minion has so many states that succeed, with changes or without.
fn expect_states(
    command: Command,
    minions: u32,
    states: usize,
    has_changes: bool,
) -> anyhow::Result<()> {
    let (printed, summary) = (output(command)?, format!("Succeeded: {states}"));
    let endings = printed
        .lines()
        .filter_map(|line| line.strip_prefix(&summary));
    let right = endings
        .filter(|ending| ending.is_empty() != has_changes)
        .count();
    ensure!(
        right == minions as usize,
        "{right} of {minions} minions applied the states as expected"
    );
    Ok(())
}

impl Contestant<'_> {
    /// `series` are those of the highstate and of `file.recurse`.
    pub(super) fn apply_states(
        &self,
        bench: &Bench,
        [highstate, recurse]: [&'static str; 2],
    ) -> anyhow::Result<()> {
        let measure = |series, args: &[&str], minions, states| {
            let apply = |has_changes| {
                expect_states(
                    (self.job)(&[&[TIMEOUT], args].concat()),
                    minions,
                    states,
                    has_changes,
                )
            };
            apply(true)?;
            bench
                .sheet
                .repeat(series, self.repeats, || time(|| apply(false)))
        };
        if bench.sheet.wants_any(&[highstate]) {
            write_pillar(&self.srv)?;
            let names = Vec::from_iter((0..SLS_FILES).map(|number| format!("site{number}")));
            for name in &names {
                write_files(&self.srv, &[(&format!("salt/{name}.sls"), SLS)])?;
            }
            let top = json!({"base": {"*": names}}).to_string();
            write_files(
                &self.srv,
                &[("salt/top.sls", &top), ("salt/site.conf", TEMPLATE)],
            )?;
            measure(
                highstate,
                &["*", "state.apply"],
                bench.sizes.real_minions,
                STATES,
            )?;
        }
        if bench.sheet.wants_any(&[recurse]) {
            for number in 0..bench.sizes.files {
                let path = format!("salt/bulk/{}/{number}", number / 100);
                write_files(&self.srv, &[(&path, &format!("{number:09}\n").repeat(100))])?;
            }
            let copy = json!({"copy": {"file.recurse": [{"name": self.srv.with_file_name("copy")}, {"source": "salt://bulk"}]}});
            write_files(&self.srv, &[("salt/copy.sls", &copy.to_string())])?;
            measure(recurse, &["minion1", "state.apply", "copy"], 1, 1)?;
        }
        Ok(())
    }

    /// For a master that keeps what it has rendered, and renders anew for `pillar.items`.
    pub(super) fn render_pillar(&self, bench: &Bench, series: &'static str) -> anyhow::Result<()> {
        let minions = bench.sizes.real_minions;
        write_pillar(&self.srv)?;
        bench.sheet.repeat(series, self.repeats, || {
            cpu_for_each(&[self.master], minions, || {
                let printed = output((self.job)(&[TIMEOUT, "*", "pillar.items"]))?;
                ensure!(
                    printed.matches("ready:").count() == minions as usize,
                    "not all minions got their pillar"
                );
                Ok(())
            })
        })
    }
}

fn cpu_for_each(
    masters: &[u32],
    minions: u32,
    work: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    Ok(usage::time_and_cpu(masters, work)?.1 / f64::from(minions))
}

/// Every minion of a swarm fetches a new revision's listing, and its pillar.
pub(super) fn pillar(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    let minions = bench.sizes.minions;
    let crowd = Crowd::gather(bench, folder, 1, 1..minions + 1)?;
    crowd.key(&["-A"])?;
    crowd.wait_for_connected(minions)?;
    let (master, mut edition) = (crowd.master(), 0);
    write_pillar(&master.dir.join("srv"))?;
    bench
        .sheet
        .repeat("pillar", bench.sizes.slow_repeats(), || {
            edition += 1;
            master.serve(&[(
                "pillar/app1.sls",
                &format!("{PILLAR}edition{edition}: True\n"),
            )])?;
            let args = [
                TIMEOUT,
                "*",
                "pillar.get",
                &format!("edition{edition}"),
                "unmask=True",
            ];
            cpu_for_each(&crowd.master_pids(), minions, || {
                expect_answers(master.command("brine", &args), minions)
            })
        })
}

/// Every minion of the swarm fetches a new revision and its pillar, and applies a highstate that changes nothing.
pub(super) fn at_size(crowd: &Crowd) -> anyhow::Result<f64> {
    let (master, logins, edition) = (crowd.master(), crowd.logins(), rand::random::<u32>());
    write_pillar(&master.dir.join("srv"))?;
    // It fails to render unless the tree and the pillar are both the new ones.
    let sls = format!(
        "{{% for number in range(10) %}}\n\
         {{{{ sls }}}}-{{{{ number }}}}-{{{{ pillar.edition{edition} }}}}: test.succeed_without_changes\n\
         {{% endfor %}}\n"
    );
    let names = Vec::from_iter((0..5).map(|number| format!("part{edition}-{number}")));
    for name in &names {
        master.serve(&[(&format!("salt/{name}.sls"), &sls)])?;
    }
    master.serve(&[
        ("salt/top.sls", &json!({"base": {"*": names}}).to_string()),
        (
            "pillar/app1.sls",
            &format!("{PILLAR}edition{edition}: new\n"),
        ),
    ])?;
    let job = [TIMEOUT, "--state-verbose=False", "*", "state.apply"];
    let seconds = time(|| {
        expect_states(
            master.command("brine", &job),
            crowd.size(),
            10 * names.len(),
            false,
        )
    })?;
    ensure!(crowd.logins() == logins, "minions logged in again");
    Ok(seconds)
}

/// Three clusters of one master, each below the last, and a minion in the lowest.
pub(super) fn edit(bench: &Bench, folder: &Path) -> anyhow::Result<()> {
    bench.sheet.say("An edit through three tiers");
    let (mut tiers, mut syndics) = (Vec::<Fleet>::new(), Vec::new());
    for name in ["top", "region", "rack"] {
        let mut fleet = Fleet::new(bench.programs, &folder.join(name));
        fleet.start_cluster(1, "order_masters: True\nauto_accept: True\n")?;
        if let Some(upper) = tiers.last() {
            syndics.extend(fleet.syndics_below(upper, name, "")?);
            syndics.last_mut().map(Daemon::start).transpose()?;
            upper.accept_branch(name)?;
        }
        tiers.push(fleet);
    }
    tiers[2].add_minion("deep", 0, "")?.start()?;
    tiers[0].wait_for_roster(0, 1)?;

    let (top, copy, mut edition) = (&tiers[0].masters[0], folder.join("copy"), 0);
    let state = json!({"copy": {"file.managed": [{"name": copy}, {"source": "salt://edition"}]}});
    top.serve(&[("salt/copy.sls", &state.to_string())])?;
    let mut edit = || {
        edition += 1;
        top.serve(&[("salt/edition", &edition.to_string())])?;
        expect_states(
            top.command("brine", &[TIMEOUT, "deep", "state.apply", "copy"]),
            1,
            1,
            true,
        )?;
        ensure!(
            fs::read_to_string(&copy)? == edition.to_string(),
            "the minion has an old file"
        );
        Ok(())
    };
    edit()?;
    bench
        .sheet
        .repeat("edit", bench.sizes.repeats, || time(&mut edit))?;
    bench.sheet.repeat("ping deep", bench.sizes.repeats, || {
        time(|| expect_answers(top.command("brine", &[TIMEOUT, "deep", "test.ping"]), 1))
    })
}
