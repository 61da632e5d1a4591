//! The order of work, and the reading that planning cannot do for itself.
//!
//! A [`Project`] is a configuration that has been read. A [`Session`] adds providers and state.
//! [`make_plan`] plans a session, and [`gather`] answers the planner's questions on the way.

mod gather;
mod planning;
mod project;
mod replanning;
mod session;

pub use gather::gather;
pub use planning::{make_plan, make_plan_to_apply, validate};
pub use project::{Project, Values, plugins_here};
pub use replanning::{Replanned, replan};
pub use session::{SandboxLink, Session};
