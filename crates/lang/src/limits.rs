//! Bounds on input, set well above real use. `docs/language.md` lists them.

pub const FILE_BYTES: u64 = 8 << 20;
/// A log of how busy GPUs were.
pub const USAGE_BYTES: u64 = 256 << 20;
pub const MODULE_DEPTH: usize = 16;
pub const MODULE_CALLS: usize = 1_000;
/// Of one commit of a repository that has modules.
pub const REPOSITORY_FILES: usize = 50_000;
pub const REPOSITORY_BYTES: u64 = 512 << 20;
/// A state file of Terraform's.
pub const TERRAFORM_STATE_BYTES: u64 = 256 << 20;
/// Resources, modules and dynamic blocks that `count` and `for_each` may make, all together.
pub const INSTANCES: usize = 50_000;
/// One per byte of text, and [`ELEMENT_WEIGHT`] per element.
pub const VALUE_WEIGHT: usize = 16 << 20;
pub const ELEMENT_WEIGHT: usize = 16;
pub const VALUE_DEPTH: usize = 100;
/// Steps in the evaluation of one expression.
pub const STEPS: usize = 500_000;
/// More for a policy, which has to go through the plan.
pub const STEPS_FOR_EACH_RESOURCE: usize = 1_000;
/// Templates that `templatefile` and `templatestring` may render inside one another.
pub const TEMPLATE_DEPTH: usize = 16;
/// A number's magnitude is within two to this power, about 1e1233.
pub const NUMBER_BITS: usize = 4096;
pub const POOL_GPUS: u32 = 100_000;
/// The regions of one `spread` pool.
pub const SPREAD_REGIONS: u32 = 16;
/// In one folder of policies.
pub const POLICY_LOCALS: usize = 1_000;
pub const LINK_ENDS: usize = 16;
/// Each takes a firewall rule, and an AWS security group holds 60.
pub const SITE_RANGES: usize = 20;
pub const TUNNELS: u32 = 32;
/// Branches that the solver may try for one set of pools that affect each other.
pub const SOLVER_BRANCHES: u64 = 5_000;
pub const PLUGIN_MESSAGE_BYTES: u64 = 64 << 20;
/// The memory of one compiled regular expression.
pub const PATTERN_BYTES: usize = 32 << 20;
