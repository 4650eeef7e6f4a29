//! The report as one HTML page.

mod timeline;

use crate::report::{SHOWN, evidence};
use crate::{Recovery, Report, Standing, Time};

const STYLE: &str = include_str!("page/style.css");

pub(crate) fn render(report: &Report) -> String {
    let (drill, verdict) = (escape(&report.history.drill), report.verdict());
    let [keys, jobs, whole] = Recovery::HEADINGS;
    let by_kind = report.recovery_by_kind().into_iter();
    let by_kind = by_kind.map(|(kind, [keys, jobs, whole])| row(&[kind, keys, jobs, whole]));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{verdict}: drill {drill}</title>
<style>{STYLE}</style>
<h1><span class="badge {class}">{verdict}</span> Drill {drill}</h1>
<p class="note">{summary}</p>
<h2>Timeline</h2>
{timeline}
<h2>Promises</h2>
<table><tr><th>Promise<th>Verdict<th>Evidence</tr>
{checks}</table>
<h2>Recovery</h2>
<p>{waits}</p>
<p class="note">The first two times count from the start of a fault, the last from its end.
Two figures are the median and the worst.</p>
<table><tr><th>Faults<th>{keys}<th>{jobs}<th>{whole}</tr>
{by_kind}</table>
<details><summary>Each fault</summary>
<table><tr><th>At<th>Fault<th>Lasted<th>{keys}<th>{jobs}<th>{whole}</tr>
{faults}</table>
</details>
</html>
"#,
        class = if report.passed { "held" } else { "violated" },
        summary = escape(&report.summary()),
        timeline = timeline::render(&report.history, &report.checks),
        waits = report.waits().unwrap_or_default(),
        checks = checks(report),
        by_kind = by_kind.collect::<String>(),
        faults = report.recoveries.iter().map(fault).collect::<String>(),
    )
}

fn checks(report: &Report) -> String {
    let rows = report.checks.iter().map(|check| {
        let class = match check.standing {
            Standing::Held => "held",
            Standing::Violated => "violated",
            Standing::NotExercised => "idle",
        };
        let violations = check.violations.iter().take(SHOWN);
        let violations: String = violations
            .map(|how| format!("<p class=\"violation\">{}</p>", escape(how)))
            .collect();
        format!(
            "<tr><td>{}<td><span class=\"badge {class}\">{}</span><td>{}{violations}</tr>\n",
            check.name,
            check.standing.name(),
            evidence(check)
        )
    });
    rows.collect()
}

fn fault(recovery: &Recovery) -> String {
    let shown = |time: Option<Time>| time.map_or("-".into(), |time| time.to_string());
    let [keys, jobs, whole] = recovery.times().map(shown);
    let (at, lasted) = (recovery.start.to_string(), recovery.lasted.to_string());
    row(&[at, recovery.what.clone(), lasted, keys, jobs, whole])
}

fn row(cells: &[String]) -> String {
    let cells = cells.iter().map(|cell| format!("<td>{}", escape(cell)));
    format!("<tr>{}</tr>\n", cells.collect::<String>())
}

/// For content, and for attributes in double quotes.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
