//! Text for people. Everything here returns a string with colour codes in it, and `cli` prints it.

mod amount;
pub mod blocks;
mod checkup;
pub mod cost;
mod explanation;
pub mod export;
pub mod graph;
pub mod html;
pub mod link;
mod markdown;
pub mod metrics;
mod offers;
pub mod plan;
pub mod policy;
pub mod queue;
mod sarif;
mod state;
pub mod status;
mod topology;
mod value;
mod view;

use anstyle::{AnsiColor, Style};
pub use checkup::checkup;
pub use explanation::English;
pub use gpuform_core::text::{count, dollars, escape_controls, figure, percent, table, visible};
pub use markdown::markdown;
pub use offers::offers;
use plan::cautions;
pub use sarif::sarif;
pub use state::{outputs, record, state};
pub use view::View;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const RED: Style = AnsiColor::Red.on_default();

pub fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}
