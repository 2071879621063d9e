//! The medians as a bar chart.

use std::fmt::Write;

use crate::measure::Timing;

pub const FILE: &str = "launch.svg";
const ROW: usize = 26;

pub fn draw(title: &str, timings: &[Timing]) {
    let mut timings: Vec<_> =
        timings.iter().map(|timing| (timing.percentile(50), &timing.name)).collect();
    timings.sort_by(|one, other| one.0.total_cmp(&other.0));
    let longest = timings.last().unwrap().0;
    let height = ROW * (timings.len() + 2);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='760' height='{height}' fill='white'/>\n<text x='10' y='20' font-weight='bold'>{title}</text>\n"
    );
    for (row, (median, name)) in timings.into_iter().enumerate() {
        let (y, width) = (ROW * (row + 1) + 10, median / longest * 440.0);
        let colour = if name.starts_with("pdfx") { "#1f6feb" } else { "#999" };
        let (text_y, label_x) = (y + 14, 246.0 + width);
        writeln!(svg, "<text x='232' y='{text_y}' text-anchor='end'>{name}</text>").unwrap();
        writeln!(svg, "<rect x='240' y='{y}' width='{width:.1}' height='18' fill='{colour}'/>")
            .unwrap();
        writeln!(svg, "<text x='{label_x:.1}' y='{text_y}'>{median:.2} ms</text>").unwrap();
    }
    std::fs::write(FILE, svg + "</svg>\n").unwrap();
}
