//! What the commands about running nodes share: choosing pools and nodes, and reaching their clouds.

use gpuform_core::engine::{Session, Values};
use gpuform_core::plan::Options;
use gpuform_core::resource::POOL;
use gpuform_core::state::{Group, NodeRecord, Record, State};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};

use super::flags::Variables;
use super::names::{Named, Replaced, resolve_all};
use super::project::{self, Outputs};
use super::sandbox::Target;
use crate::render::English;

pub fn pools(state: &State) -> Vec<&Record> {
    state.records.values().filter(|record| record.address.kind() == POOL).collect()
}

/// The pools that these names cover, or every pool if there are no names.
pub fn chosen_pools<'s>(state: &'s State, names: &[Named]) -> Result<Vec<&'s Record>> {
    let mut pools = pools(state);
    let wanted = resolve_all(names, pools.iter().map(|pool| &pool.address))?;
    for address in &wanted {
        if !pools.iter().any(|pool| address.covers(&pool.address)) {
            let error = Diagnostic::error(format!("state has no pool at {address}"));
            let known = pools.iter().map(|pool| pool.address.to_string());
            return Err(error.suggest(&address.to_string(), known));
        }
    }
    if !wanted.is_empty() {
        pools.retain(|pool| wanted.iter().any(|address| address.covers(&pool.address)));
    }
    Ok(pools)
}

/// Finds a node by its name, as `-replace` takes one, or by its id in its cloud.
pub fn find_node<'s>(state: &'s State, text: &str) -> Result<(&'s Group, &'s NodeRecord)> {
    let text = text.trim();
    let pools = pools(state);
    for pool in &pools {
        if let Some(found) = nodes_of(pool).find(|(_, node)| node.id.as_deref() == Some(text)) {
            return Ok(found);
        }
    }
    let missing = || Diagnostic::error(format!("state has no node `{text}`"));
    let known: Vec<_> = pools.iter().map(|pool| pool.address.clone()).collect();
    let (address, name) =
        text.parse::<Replaced>().map_err(|_| missing())?.resolve(&known, state)?;
    let pool = state.records.get(&address).ok_or_else(missing)?;
    let Some(name) = name else {
        let names = gpuform_core::text::node_names(nodes_of(pool).map(|(_, node)| &node.name));
        let error = Diagnostic::error(format!("{address} is a pool, and one node is required"));
        return Err(error.help(format!("its nodes are {names}")));
    };
    // While a node is being replaced, its name is the successor's once that has been launched.
    let named = nodes_of(pool).filter(|(_, node)| node.name == name);
    named.min_by_key(|(_, node)| node.number.is_ceded()).ok_or_else(missing)
}

/// Those that have been launched.
pub fn nodes_of(pool: &Record) -> impl Iterator<Item = (&Group, &NodeRecord)> {
    let groups = pool.body.groups().iter();
    let nodes = groups.flat_map(|group| group.nodes.iter().map(move |node| (group, node)));
    nodes.filter(|(_, node)| node.id.is_some())
}

/// A session for reading clouds. Only the variables that `provider` blocks use need values.
pub async fn session(
    target: &Target,
    variables: &Variables,
    state: State,
    options: Options,
) -> Result<Session, Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let outputs = Outputs::AsApplied(&state);
    let project =
        project::load(target, variables, Values::Optional, outputs, &mut diagnostics).await?;
    let sandbox = target.connect().await?;
    let session =
        Session::new(project, &English, state, options, sandbox.as_ref(), &mut diagnostics);
    diagnostics.check().map(|()| session)
}
