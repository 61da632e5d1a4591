//! gpuform's core: it plans a configuration against what exists, and applies the plan.
//!
//! Start from [`engine`], which has the order of work. `docs/architecture.md` follows one apply
//! through the modules. No cloud's SDK is beneath this crate: providers arrive as trait objects.
//!
//! It is private to this workspace, and is no interface. `gpuform-api` is the public one.

pub mod apply;
pub mod catalog;
pub mod cloud;
pub mod cost;
pub mod digest;
pub mod doctor;
pub mod engine;
pub mod guard;
pub mod kinds;
pub mod modules;
pub mod node;
pub mod place;
pub mod plan;
pub mod planner;
pub mod policy;
pub mod resource;
pub mod state;
pub mod terraform;
pub mod text;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
