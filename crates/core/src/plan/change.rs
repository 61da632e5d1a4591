//! What a plan does to a resource, and to an object.

use std::collections::BTreeSet;
use std::rc::Rc;

use gpuform_api::{Object, ObjectId, Observed};
use serde::{Deserialize, Serialize};

use crate::plan::ResourceIndex;
use crate::state::ObjectRecord;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Keep,
    Create,
    /// It exists, whole or in part, and state does not have it.
    Adopt,
    Update,
    CreateThenDelete,
    DeleteThenCreate,
    Delete,
    /// It leaves state, and stays in the cloud.
    Forget,
    /// `-target` leaves it out.
    Skip,
}

impl Action {
    pub fn is_replace(self) -> bool {
        matches!(self, Self::CreateThenDelete | Self::DeleteThenCreate)
    }

    /// Whether what it has in the cloud stays as it is.
    pub fn leaves_alone(self) -> bool {
        matches!(self, Self::Skip | Self::Forget)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ObjectAction {
    Keep,
    /// It is as it should be, and only has to be recorded.
    Adopt,
    Create,
    /// Change it in place, or wait for the cloud to finish it.
    Update,
    /// Delete it, and then create it under the same name.
    Replace,
    Delete,
}

impl ObjectAction {
    /// Whether the object that exists now is deleted.
    pub fn deletes(self) -> bool {
        matches!(self, Self::Delete | Self::Replace)
    }

    /// Whether it will have a new id, and new outputs.
    pub fn is_new(self) -> bool {
        matches!(self, Self::Create | Self::Replace)
    }
}

#[derive(Clone)]
pub struct Change {
    pub id: ObjectId,
    pub action: ObjectAction,
    /// Unless it is to go. It lacks its owner's tags, and [`super::tags::marked`] has its marks.
    pub desired: Option<Rc<Object>>,
    pub current: Option<Box<Observed>>,
    pub recorded: Option<Box<ObjectRecord>>,
    /// The attributes that differ, and `tags.KEY` for each tag that does.
    pub differences: BTreeSet<String>,
    /// Another object has its name, is used by nothing, and is to be deleted.
    pub has_duplicate: bool,
    /// The change only retries an addition that the cloud has refused before. Apply makes the call,
    /// but the plan does not count it as a change.
    pub is_retry: bool,
    /// The resources that want it or, if it is to go, that had it. The first one answers for it.
    pub users: Vec<ResourceIndex>,
    /// The resource whose key it carries, and whose tags it gets.
    pub owner: Option<ResourceIndex>,
}

impl Change {
    /// For an object that does not exist, with nothing said of who wants it.
    pub fn create(object: &Rc<Object>) -> Self {
        Self {
            id: object.id.clone(),
            action: ObjectAction::Create,
            desired: Some(Rc::clone(object)),
            current: None,
            recorded: None,
            differences: BTreeSet::new(),
            has_duplicate: false,
            is_retry: false,
            users: Vec::new(),
            owner: None,
        }
    }
}
