//! The work that goes on beside a pool's launches.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::mpsc::UnboundedSender;
use futures::future::{LocalBoxFuture, Shared, join_all};
use gpuform_api::{Name, Object};

use super::PoolRun;
use crate::apply::Stop;
use crate::apply::abandoned::delete_if_abandoned;
use crate::plan::launch_plan::LaunchOption;
use crate::state::RecordBody;

use super::groundwork::Groundwork;

pub type Task<'r> = Shared<LocalBoxFuture<'r, ()>>;

/// Prepares the next places, and deletes the node groups of the places that have refused.
pub struct Background<'r, 'a> {
    pool: PoolRun<'r, 'a>,
    /// Whoever holds the other end runs each task to its end.
    runner: UnboundedSender<Task<'r>>,
    preparations: RefCell<BTreeMap<&'a Name, Task<'r>>>,
    deletions: RefCell<Vec<Task<'r>>>,
    /// Set once a cloud has refused a free object. Idle ones then only take room from others.
    lacks_network_quota: Rc<Cell<bool>>,
}

impl<'r, 'a> Background<'r, 'a> {
    pub fn new(pool: PoolRun<'r, 'a>, runner: UnboundedSender<Task<'r>>) -> Self {
        Self {
            pool,
            runner,
            preparations: RefCell::default(),
            deletions: RefCell::default(),
            lacks_network_quota: Rc::default(),
        }
    }

    fn start(&self, work: impl Future<Output = ()> + 'r) -> Task<'r> {
        let task = work.boxed_local().shared();
        // The runner outlives this sender, so it always takes the task.
        let _ = self.runner.unbounded_send(task.clone());
        task
    }

    pub fn lacks_network_quota(&self) -> bool {
        self.lacks_network_quota.get()
    }

    pub fn note_lack_of_network_quota(&self) {
        self.lacks_network_quota.set(true);
    }

    /// Starts to build an option's free objects. A failure is left for the option's own turn.
    pub fn prepare(&self, option: &'a LaunchOption) {
        let name = &option.group.name;
        if self.lacks_network_quota() || self.preparations.borrow().contains_key(name) {
            return;
        }
        let pool = self.pool;
        let lacks_network_quota = self.lacks_network_quota.clone();
        let task = self.start(async move {
            if let Err(Stop::Refused(_)) = prepare(pool, option).await {
                lacks_network_quota.set(true);
            }
        });
        self.preparations.borrow_mut().insert(name, task);
    }

    /// Starts to delete what a refused launch has left of its node group, which may use up quota.
    pub fn delete_group(&self, option: &'a LaunchOption) {
        let pool = self.pool;
        if let Some(group) = pool.node_group(option)
            && pool.applier.found.borrow().contains_key(&group.change.id)
        {
            let task = self.start(delete_if_abandoned(pool.applier, pool.resource, group.change));
            self.deletions.borrow_mut().push(task);
        }
    }

    /// Waits for the deletions that have been started, and says whether there were any.
    pub async fn finish_deletions(&self) -> bool {
        !join_all(self.deletions.take()).await.is_empty()
    }

    pub async fn finish(&self) {
        join_all(self.preparations.take().into_values()).await;
        self.finish_deletions().await;
    }
}

async fn prepare<'a>(pool: PoolRun<'_, 'a>, option: &'a LaunchOption) -> Result<(), Stop> {
    let PoolRun { applier, resource, .. } = pool;
    let groundwork = Groundwork::least(pool, option).free_part(pool);
    // Until the option has its turn, its objects are recorded and deleted as those of a failed one.
    let ids = groundwork.objects.iter().map(|object| object.id());
    applier.live.borrow_mut()[resource].abandoned_objects.extend(ids);
    let location = &option.group.location;
    let is_made = |object: &&Rc<Object>| applier.found.borrow().contains_key(&object.id);
    if groundwork.objects.iter().all(is_made) {
        return Ok(());
    }
    applier.state_writer.borrow_mut().edit(resource, |record| {
        if let Some(account) = &option.account {
            record.accounts.insert(location.provider.clone(), account.clone());
        }
        if let RecordBody::Pool(pool) = &mut record.body
            && !pool.prepared.contains(location)
        {
            pool.prepared.push(location.clone());
        }
    })?;
    applier.writes.checkpoints.note_decision();
    pool.lay(&groundwork).await.map_err(|(_, stop)| stop)
}
