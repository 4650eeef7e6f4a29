//! Requests and certificates, in the layouts of `puppetserver ca list` and its inventory.txt.

use std::collections::BTreeSet;
use std::process::ExitCode;

use brine_client::Connection;
use brine_protocol::ca::{
    CaRequest, CaResponse, CertState, CertStatus, Certname, InventoryLine, puppet_time,
};
use brine_protocol::{Map, Value};
use clap::Args;
use serde_json::json;

use super::ask;
use crate::console;
use crate::output::Style;
use crate::output::text::harmless;

#[derive(Debug, Args)]
pub(super) struct List {
    /// List signed and revoked certificates too
    #[arg(long)]
    all: bool,
    /// List these, in whatever state
    #[arg(
        long,
        conflicts_with = "all",
        value_name = "NAME,...",
        value_delimiter = ','
    )]
    certname: Vec<Certname>,
    /// As --out json, on one line
    #[arg(long = "format", value_name = "FORMAT", value_parser = ["text", "json"])]
    puppet_format: Option<String>,
}

pub(super) async fn fetch(
    master: &Connection,
    only: Option<CertState>,
) -> anyhow::Result<Vec<CertStatus>> {
    let pages = ask(master, CaRequest::List { only }).await??.into_iter();
    let statuses = pages.flat_map(|page| match page {
        CaResponse::Statuses(page) => page,
        _ => Vec::new(),
    });
    Ok(statuses.collect())
}

impl List {
    pub(super) async fn run(
        self,
        master: &Connection,
        mut style: Style,
    ) -> anyhow::Result<ExitCode> {
        let mut missing: BTreeSet<_> = self.certname.iter().collect();
        let only = (!self.all && missing.is_empty()).then_some(CertState::Requested);
        let mut found = fetch(master, only).await?;
        found.retain(|status| self.certname.is_empty() || missing.remove(&status.name));
        let groups = CertState::ALL.map(|state| {
            (
                state,
                Vec::from_iter(found.iter().filter(|one| one.state == state)),
            )
        });
        if self.puppet_format.as_deref() == Some("json") {
            style = style.as_json(false);
        }
        if style.is_chosen() {
            let shown = (groups.iter())
                .filter(|(state, group)| self.all || only == Some(*state) || !group.is_empty());
            let mut document: Map<_, _> = shown
                .map(|(state, group)| {
                    (
                        state.to_string(),
                        group.iter().map(|one| one.to_json()).collect(),
                    )
                })
                .collect();
            document.extend((!missing.is_empty()).then(|| ("missing".into(), json!(missing))));
            style.print(&document.into())?;
        } else {
            console::print(&layout(&groups, &missing))?;
        }
        Ok(u8::from(!missing.is_empty()).into())
    }
}

fn layout(groups: &[(CertState, Vec<&CertStatus>)], missing: &BTreeSet<&Certname>) -> String {
    let mut page = String::new();
    for (state, group) in groups.iter().filter(|(_, group)| !group.is_empty()) {
        page += match state {
            CertState::Requested => "Requested Certificates:\n",
            CertState::Signed => "Signed Certificates:\n",
            CertState::Revoked => "Revoked Certificates:\n",
        };
        let width = group
            .iter()
            .map(|one| one.name.as_str().len())
            .max()
            .unwrap_or(0)
            + 6;
        for one in group {
            page += &format!("    {:width$} (SHA256)  {}", one.name, one.fingerprint);
            if !one.alt_names.is_empty() {
                page += &format!("\talt names: {:?}", one.alt_names);
            }
            let extensions = one.authorization_extensions.iter();
            let extensions: Vec<_> = extensions
                .map(|(name, value)| format!("{name}: {value}"))
                .collect();
            if !extensions.is_empty() {
                page += &format!(
                    "\tauthorization extensions: [{}]",
                    harmless(&extensions.join(", "))
                );
            }
            page.push('\n');
        }
    }
    if !missing.is_empty() {
        page += "Missing Certificates:\n";
        page.extend(missing.iter().map(|name| format!("    {name}\n")));
    }
    if page.is_empty() {
        "No certificates to list\n".into()
    } else {
        page
    }
}

pub(super) async fn fetch_inventory(master: &Connection) -> anyhow::Result<Vec<InventoryLine>> {
    let pages = ask(master, CaRequest::Inventory).await??.into_iter();
    let lines = pages.flat_map(|page| match page {
        CaResponse::Inventory(page) => page,
        _ => Vec::new(),
    });
    Ok(lines.collect())
}

pub(super) async fn inventory(master: &Connection, style: Style) -> anyhow::Result<String> {
    let fields = |InventoryLine {
                      name,
                      issued,
                      revoked,
                  }| {
        let [start, end] = [issued.not_before, issued.not_after].map(puppet_time);
        (
            issued.serial.to_string(),
            start,
            end,
            name,
            revoked.map(puppet_time),
        )
    };
    let lines = fetch_inventory(master).await?.into_iter().map(fields);
    Ok(if style.is_chosen() {
        let object = |(serial, start, end, name, revoked)| json!({ "serial": serial, "not_before": start, "not_after": end, "name": name, "revoked": revoked });
        style.render(&Value::from_iter(lines.map(object)))
    } else {
        lines
            .map(|(serial, start, end, name, _)| format!("{serial} {start} {end} /CN={name}\n"))
            .collect()
    })
}
