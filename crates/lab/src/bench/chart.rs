//! Each row's ratio to its baseline, on a logarithmic axis, as SVG.

use super::sheet::Report;
use super::table::ratio;

const WIDTH: f64 = 900.0;
const ROW_HEIGHT: f64 = 28.0;
const TOP: f64 = 64.0;

/// The x of the ratio 1, and the width of a factor of ten, in pixels.
const EQUAL: f64 = 720.0;
const DECADE: f64 = 100.0;

fn x(ratio: f64) -> f64 {
    (EQUAL + DECADE * ratio.log10().clamp(-3.3, 1.2)).round()
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x}' y='{y}' text-anchor='{anchor}'>{words}</text>\n")
}

pub(super) fn draw(report: &Report) -> String {
    let compared = report.rows.iter().filter_map(|line| {
        let target = line.target.as_ref()?;
        Some((line, target, target.ratio?))
    });
    let bottom = TOP + ROW_HEIGHT * compared.clone().count() as f64;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {}' font-family='sans-serif' \
         font-size='13' fill='#222'>\n<rect width='100%' height='100%' fill='#fff'/>\n",
        bottom + 12.0
    );
    svg += &text(
        12.0,
        22.0,
        "start",
        "Brine's time or memory over the baseline's. Left is better, and the black mark is the target.",
    );
    for mark in [0.001, 0.01, 0.1, 1.0, 10.0] {
        svg += &format!("<path d='M{} {TOP}V{bottom}' stroke='#ddd'/>\n", x(mark));
        svg += &text(x(mark), TOP - 8.0, "middle", &ratio(mark));
    }
    for (index, (line, target, measured)) in compared.enumerate() {
        let y = TOP + ROW_HEIGHT * (index as f64 + 0.5);
        let (colour, verdict) = match target.is_met {
            Some(true) => ("#2a7ab0", ""),
            _ => ("#d9662b", ", missed"),
        };
        svg += &text(
            12.0,
            y + 4.0,
            "start",
            &format!("{} ({})", line.work, target.against),
        );
        svg += &format!(
            "<path d='M{EQUAL} {y}H{}' stroke='{colour}' stroke-width='14'/>\n",
            x(measured)
        );
        svg += &format!(
            "<path d='M{} {}v22' stroke='#000' stroke-width='2'/>\n",
            x(target.at_most),
            y - 11.0
        );
        let end = x(measured.max(target.at_most).max(1.0));
        svg += &text(end + 8.0, y + 4.0, "start", &(ratio(measured) + verdict));
    }
    svg + "</svg>\n"
}
