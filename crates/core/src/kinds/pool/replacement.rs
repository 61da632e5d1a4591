//! Whether a change to a pool is shown as a replacement or as an update.

use crate::state::{Group, RecordBody, Role};

/// A pool that only gains or only loses a group is updated.
pub fn replaces_a_group(old: &RecordBody, new: &RecordBody) -> bool {
    // A pool that is still queued for its first nodes has nothing to replace.
    if old.queue().is_some() && old.groups().is_empty() {
        return false;
    }
    let is_new = |group: &Group| old.group(&group.name).is_none();
    let active = || new.current_groups().filter(|group| group.role == Role::Active);
    let is_replaced = |group: &Group| {
        // A replacement that was interrupted is still one.
        let is_begun = group.role == Role::Retiring || active().any(is_new);
        is_begun
            && !group.nodes.is_empty()
            && new.current_groups().all(|kept| kept.name != group.name)
    };
    active().all(is_new) || old.groups().iter().any(is_replaced)
}
