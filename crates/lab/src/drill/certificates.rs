//! Issues and revokes certificates at every master while the faults strike, and checks that what
//! was reported as done holds.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use brine_checker::Promise;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::operator::Operator;
use super::workload::Workers;
use crate::{wait_for, wait_until};

/// The pause between one client's commands, in milliseconds.
const PAUSE: std::ops::Range<u64> = 400..1200;

const FIRST: &str = "first";

pub(super) struct Certificates {
    operator: Arc<Operator>,
    ssldir: PathBuf,
    /// Each name is used once.
    signed: Mutex<Vec<String>>,
    revoked: Mutex<Vec<String>>,
}

impl Certificates {
    /// Returns once one certificate is signed and revoked.
    pub(super) fn start(
        workers: &mut Workers,
        operator: &Arc<Operator>,
        rng: &mut StdRng,
    ) -> anyhow::Result<Arc<Self>> {
        let this = Arc::new(Self {
            operator: operator.clone(),
            ssldir: operator.desks[0].shell.dir.with_file_name("ssl"),
            signed: Mutex::default(),
            revoked: Mutex::default(),
        });
        wait_until("a first certificate", || this.generate(0, FIRST))?;
        wait_until("a first revocation", || this.end(0, "revoke", FIRST))?;
        for master in 0..operator.desks.len() {
            let (this, mut rng, mut count) = (this.clone(), StdRng::from_rng(rng), 0);
            workers.repeat(move || {
                if let Some(_in_use) = this.operator.desks[master].in_use.try_read() {
                    count += 1;
                    this.step(master, &format!("host-{master}-{count}"), &mut rng);
                }
                Duration::from_millis(rng.random_range(PAUSE))
            });
        }
        Ok(this)
    }

    fn step(&self, master: usize, new_name: &str, rng: &mut StdRng) {
        if rng.random_ratio(3, 5) {
            // One key serves all, as making one would cost more than the rest of the workload.
            let key = |name| self.ssldir.join(format!("private_keys/{name}.pem"));
            drop(fs::copy(key(FIRST), key(new_name)));
            self.generate(master, new_name);
            return;
        }
        let name = {
            let signed = self.signed.lock();
            signed[signed.len().saturating_sub(rng.random_range(1..4))].clone()
        };
        if self.end(master, ["revoke", "clean"][rng.random_range(0..2)], &name) {
            let other = rng.random_range(0..self.operator.desks.len());
            if let Some(lines) = self.inventory(other) {
                let what = format!("the inventory after {name} was revoked");
                let check = || require_all(&[name], &lines, "revoked");
                drop(self.operator.probe(Promise::Linearizable, &what, check));
            }
        }
    }

    fn generate(&self, master: usize, name: &str) -> bool {
        let ssldir = format!("--ssldir={}", self.ssldir.display());
        let args = ["generate", "--certname", name, "--keylength=2048", &ssldir];
        let is_done = self.operator.run(master, "brine-ca", &args).code == Some(0);
        self.signed.lock().extend(is_done.then(|| name.to_owned()));
        is_done
    }

    fn end(&self, master: usize, how: &str, name: &str) -> bool {
        let is_done = self
            .operator
            .run(master, "brine-ca", &[how, "--certname", name])
            .code
            == Some(0);
        self.revoked.lock().extend(is_done.then(|| name.to_owned()));
        is_done
    }

    fn inventory(&self, master: usize) -> Option<Vec<Value>> {
        let ran = self
            .operator
            .run(master, "brine-ca", &["inventory", "--out=json"]);
        ran.json().as_array().cloned()
    }

    /// Looks for every certificate and revocation at every master, once the fleet is whole.
    pub(super) fn check(&self) {
        let (signed, revoked) = (self.signed.lock(), self.revoked.lock());
        for (master, desk) in self.operator.desks.iter().enumerate() {
            let (counts, name) = ((signed.len(), revoked.len()), &desk.shell.name);
            let what = format!(
                "{} certificates and {} revocations at {name}",
                counts.0, counts.1
            );
            drop(self.operator.probe(Promise::Durable, &what, || {
                let lines = wait_for("the inventory", || self.inventory(master))?;
                let names: BTreeSet<_> = lines.iter().map(|line| line["name"].as_str()).collect();
                ensure!(names.len() == lines.len(), "a certificate was issued twice");
                require_all(&signed, &lines, "serial")?;
                require_all(&revoked, &lines, "revoked")
            }));
        }
    }
}

fn require_all(names: &[String], inventory: &[Value], field: &str) -> anyhow::Result<()> {
    names.iter().try_for_each(|name| {
        let found =
            (inventory.iter()).find(|line| line["name"] == *name && line[field].is_string());
        found
            .map(drop)
            .with_context(|| format!("the inventory has no `{field}` for {name}"))
    })
}
