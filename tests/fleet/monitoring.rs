//! The alert rules and the dashboard, against promtool and a master's real metrics.

use std::fs;
use std::path::Path;

use brine_lab::wait_for;
use serde_json::{Value, json};

use crate::Result;
use crate::lab::Lab;
use crate::web::{curl, output, tool};

fn promtool(args: &[&str], file: &Path) -> Result {
    let ran = output(tool("promtool").args(args).arg(file))?;
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    Ok(())
}

#[test]
fn the_rules_fire_as_tested_and_every_query_names_series_that_a_master_has() -> Result {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("monitoring");
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let (rules, dashboard, mut tests) = (read("alerts.yml"), read("dashboard.json"), String::new());
    for name in ["alerts_test.yml", "slow_alerts_test.yml"] {
        promtool(&["test", "rules"], &folder.join(name))?;
        tests += &read(name);
    }
    for alert in rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            tests.contains(&format!("\"{alert}\"")),
            "no test makes {alert} fire"
        );
    }

    let lab = Lab::start_with(1, "metrics_port: 9100\nca_port: 8140\n", &[])?;
    let panels = serde_json::from_str::<Value>(&dashboard)?["panels"].take();
    let targets = panels
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let as_rule = |target: &Value| json!({"record": "panel", "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")});
    fs::write(
        lab.file("panels.yml"),
        json!({"groups": [{"name": "panels", "rules": Value::from_iter(targets.map(as_rule))}]})
            .to_string(),
    )?;
    promtool(&["check", "rules", "--lint=none"], &lab.file("panels.yml"))?;

    let url = format!("http://{}:9100/metrics", lab.address(0));
    let metrics = wait_for("the CA's series", || {
        curl(tool("curl").arg(&url))
            .ok()
            .filter(|reply| reply.body.contains("brine_ca_"))
    })?
    .body;
    let words = [&rules, &dashboard]
        .into_iter()
        .flat_map(|text| text.split(|c: char| c != '_' && !c.is_ascii_alphanumeric()));
    for series in words.filter(|word| word.starts_with("brine_")) {
        assert!(
            metrics.contains(&format!("# TYPE {series} ")),
            "a master has no {series}"
        );
    }
    Ok(())
}
