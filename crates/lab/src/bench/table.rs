//! A report as a Markdown table, which reads in a terminal too.

use super::rows::Unit;
use super::sheet::{Line, Report, Series};

pub(super) fn render(report: &Report) -> String {
    let headings = [
        "Row", "Work", "Brine", "Baseline", "Ratio", "At most", "Met", "Load",
    ]
    .map(String::from);
    let mut rows = vec![headings];
    rows.extend(report.rows.iter().map(cells));
    let widths: [_; 8] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    rows.insert(1, widths.map(|width| "-".repeat(width)));

    let mut text = format!(
        "{}\nMedians, with the least and the most, and the number of samples.\n\n",
        report.machine
    );
    for row in rows {
        text.extend(
            row.iter()
                .zip(widths)
                .map(|(cell, width)| format!("| {cell:width$} ")),
        );
        text += "|\n";
    }
    for line in &report.rows {
        let troubles = line.series().filter_map(|series| series.trouble.as_ref());
        text.extend(troubles.map(|trouble| format!("{}: {trouble}\n", line.name)));
    }
    text
}

fn cells(line: &Line) -> [String; 8] {
    let target = line.target.as_ref();
    [
        Some(line.name.clone()),
        Some(line.work.clone()),
        Some(summary(&line.brine, line.unit)),
        target.map(|target| {
            format!(
                "{} {}",
                target.against,
                summary(&target.baseline, line.unit)
            )
        }),
        target.and_then(|target| target.ratio).map(ratio),
        target.map(|target| ratio(target.at_most)),
        target
            .and_then(|target| target.is_met)
            .map(|is_met| if is_met { "yes" } else { "NO" }.into()),
        line.brine.load_average.map(|load| format!("{load:.1}")),
    ]
    .map(|cell| cell.unwrap_or("-".into()))
}

fn summary(series: &Series, unit: Unit) -> String {
    let (Some(median), Some(min), Some(max)) = (series.median, series.min, series.max) else {
        return "not measured".into();
    };
    let (scale, _) = scale(median, unit);
    match series.samples.len() {
        1 => amount(median, unit),
        count => format!(
            "{} ({}–{}, {count})",
            amount(median, unit),
            digits(min / scale),
            digits(max / scale)
        ),
    }
}

pub(super) fn amount(value: f64, unit: Unit) -> String {
    let (scale, name) = scale(value, unit);
    digits(value / scale) + name
}

pub(super) fn ratio(ratio: f64) -> String {
    match ratio {
        ..0.5 => format!("1/{}", digits(1.0 / ratio)),
        _ => digits(ratio),
    }
}

fn scale(value: f64, unit: Unit) -> (f64, &'static str) {
    match unit {
        Unit::Seconds if value < 1.0 => (1e-3, " ms"),
        Unit::Seconds => (1.0, " s"),
        Unit::Bytes if value < 1_048_576.0 => (1024.0, " KiB"),
        Unit::Bytes => (1_048_576.0, " MiB"),
        Unit::Cores => (0.01, "% of a core"),
        Unit::Count => (1.0, ""),
    }
}

/// Formats a number with about three significant digits.
fn digits(value: f64) -> String {
    match value {
        ..10.0 => (value * 100.0).round() / 100.0,
        ..100.0 => (value * 10.0).round() / 10.0,
        _ => value.round(),
    }
    .to_string()
}
