//! The bar charts of `docs/internals/performance.md`, drawn anew when `REDOFERRY_UPDATE_DOCS` is set.

use std::path::Path;

const LABEL_WIDTH: f64 = 190.0;
const BAR_WIDTH_MAX: f64 = 380.0;
const ROW_HEIGHT: usize = 28;

/// Bars whose label starts with the product's name stand out.
pub(crate) fn draw(name: &str, title: &str, decimals: usize, bars: &[(String, f64)]) {
    if std::env::var_os("REDOFERRY_UPDATE_DOCS").is_none() {
        return;
    }
    let longest = bars.iter().map(|(_, figure)| *figure).fold(0.0, f64::max);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='640' height='{}' font-family='sans-serif' font-size='14'>\n\
         <rect width='100%' height='100%' fill='white'/>\n<text x='10' y='24' font-weight='bold'>{title}</text>\n",
        48 + bars.len() * ROW_HEIGHT
    );
    for (row, (label, figure)) in bars.iter().enumerate() {
        let (top, width) = (40 + row * ROW_HEIGHT, (figure / longest * BAR_WIDTH_MAX).round());
        let colour = if label.starts_with("Redoferry") { "#1864ab" } else { "#adb5bd" };
        let (baseline, end) = (top + 15, LABEL_WIDTH + width + 6.0);
        svg += &format!(
            "<text x='10' y='{baseline}'>{label}</text>\
             <rect x='{LABEL_WIDTH}' y='{top}' width='{width}' height='20' fill='{colour}'/>\
             <text x='{end}' y='{baseline}'>{figure:.decimals$}</text>\n"
        );
    }
    std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/images").join(name), svg + "</svg>\n").unwrap();
}
