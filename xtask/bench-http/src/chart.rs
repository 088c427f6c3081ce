//! A bar chart of CPU a request, in SVG.

use crate::report::Row;

const LABEL_WIDTH: f64 = 270.0;
const LONGEST_BAR: f64 = 380.0;
const ROW_HEIGHT: usize = 28;

/// The first row is ours. The grey reads on light and dark pages alike.
pub(crate) fn draw(title: &str, rows: &[Row]) -> String {
    let most = rows.iter().map(|row| row.median.cpu).fold(0.0, f64::max);
    let height = (rows.len() + 1) * ROW_HEIGHT + 8;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 {height}' width='720' \
         font-family='sans-serif' font-size='13' fill='#777'>\n\
         <text y='16' font-weight='bold'>{title}</text>\n"
    );
    for (index, Row { name, median, .. }) in rows.iter().enumerate() {
        let (top, width) = ((index + 1) * ROW_HEIGHT, median.cpu / most * LONGEST_BAR);
        let colour = if index == 0 { "#2a7de1" } else { "#999" };
        svg += &format!(
            "<g transform='translate({LABEL_WIDTH} {top})'>\
             <text x='-8' y='15' text-anchor='end'>{name}</text>\
             <rect width='{width:.0}' height='20' fill='{colour}'/>\
             <text x='{:.0}' y='15'>{:.0} µs</text></g>\n",
            width + 8.0,
            median.cpu,
        );
    }
    svg + "</svg>\n"
}
