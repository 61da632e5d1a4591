//! Turns a pool's listed places into named groups, each with its image and its objects.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use gpuform_api::{Boot, ErrorKind, GLOBAL, GroupSpec, ImageQuery, Ingress, Intent, Name, Object};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};

use super::PoolDraft;
use super::fallbacks::{ShortlistEntry, cheapest_left_out};
use super::joint::Placed;
use super::request::Request;
use super::score::ScoredCandidate;
use super::search::Candidate;
use crate::digest;
use crate::plan::context::PlanContext;
use crate::plan::launch_plan::{LaunchOption, LaunchPlan, ShardId, ShardPlan};
use crate::plan::observations::Observations;
use crate::plan::tags::check_tags;
use crate::plan::{Inputs, nodes, tags};
use crate::state::{Group, NodeRecord, Role, held_numbers};

/// Hands out what must differ between the groups of one pool.
struct Names {
    key: String,
    /// The highest that is in use, or has been handed out.
    generation: u32,
    /// Generations that an interrupted attempt left, with no nodes, and that state lacks.
    leftovers: BTreeSet<u32>,
    /// The pool's own network in each account and region.
    networks: BTreeMap<(String, String), Name>,
    /// `launched` has the node numbers that are in use or reserved. `numbers` has those, and the
    /// numbers that have been given to first choices.
    launched: BTreeSet<u32>,
    numbers: BTreeSet<u32>,
    /// The places that the pool is queued for, until their names are handed out again.
    queued: Vec<Group>,
}

impl Names {
    fn name(&self, generation: u32) -> Name {
        Name { key: self.key.clone(), generation }
    }
}

pub fn build_launch_plan<'a>(
    context: &mut PlanContext<'a>,
    drafts: &[PoolDraft<'a>],
    placed: &Placed<'a>,
    index: usize,
    lists: &[Vec<ShortlistEntry>],
    diagnostics: &mut Diagnostics,
) -> Result<LaunchPlan> {
    let draft = &drafts[index];
    let mut shards = Vec::new();
    let pool = &draft.request.pool;
    let mut names = names_in_use(context, draft);
    let id = |ranked: usize| ShardId {
        resource: drafts[placed.ranked_shards[ranked].draft].resource,
        shard: placed.ranked_shards[ranked].shard,
    };
    // The firsts go first, so that their names and numbers do not depend on the fallbacks.
    let all = placed.shards_of(index).flat_map(|ranked| {
        lists[ranked].iter().enumerate().map(move |(rank, listed)| (ranked, rank, listed))
    });
    let (firsts, others): (Vec<_>, Vec<_>) =
        all.partition(|(_, _, listed)| listed.expected.is_some());
    let mut options = BTreeMap::new();
    for (ranked, rank, listed) in firsts.into_iter().chain(others) {
        let shard = placed.ranked_shards[ranked].shard;
        let scored = &placed.ranked_shards[ranked].scored_candidates[listed.scored];
        // A pool that shares a new file system can go only where the first pool that mounts it can.
        let mut candidate = scored.candidate.clone();
        let role = draft.shards[shard].role;
        if scored.kept.is_none()
            && let Err(why) = super::usable::narrow(&draft.request, &mut candidate, role)
        {
            if listed.expected.is_some() {
                return Err(Diagnostic::error(format!("{} has no place: {why}", draft.address())));
            }
            continue;
        }
        match build_option(
            &mut context.observations,
            draft,
            shard,
            scored,
            listed,
            &mut names,
            &placed.left,
        ) {
            Ok(option) => {
                options.insert((ranked, rank), option);
            }
            Err(error) if listed.expected.is_some() => return Err(error),
            // A pool's one image is expected to be in one place only.
            Err(_) if pool.image.is_one_value() => {}
            Err(error) => diagnostics.push(Diagnostic {
                span: error.span,
                ..Diagnostic::warning(format!("a fallback is left out: {}", error.summary))
            }),
        }
    }
    for (ranked, shard) in placed.shards_of(index).zip(&draft.shards) {
        let later = options.split_off(&(ranked + 1, 0));
        shards.push(ShardPlan {
            gpus: shard.gpus.into(),
            least: shard.least.into(),
            overflows: shard.overflows,
            affinities: placed.ranked_shards[ranked]
                .affinities
                .iter()
                .map(|&(affinity, other)| (affinity, id(other)))
                .collect(),
            options: std::mem::replace(&mut options, later).into_values().collect(),
            left_out: cheapest_left_out(
                context.inputs,
                draft,
                &placed.ranked_shards[ranked],
                &lists[ranked],
            ),
        });
    }

    let wait =
        if context.inputs.rules().waits_for_capacity { pool.wait_for_capacity } else { None };
    let wait = Duration::from_secs(wait.map_or(0, |period| period.seconds.into()));
    Ok(LaunchPlan {
        shards,
        wait,
        queues: pool.queues(),
        ceiling: pool.max_hourly_cost,
        reserved_numbers: draft.reserved_numbers.clone(),
        may_burst: pool.may_burst(),
    })
}

fn names_in_use(context: &PlanContext, draft: &PoolDraft) -> Names {
    let subject = &draft.request.subject;
    let stems = draft.kept().flat_map(|group| [&group.name, &group.location.network.name]);
    let kept = stems.filter(|stem| stem.key == subject.key).map(|stem| stem.generation);
    let unreachable = context
        .unreachable
        .get(draft.address())
        .into_iter()
        .flat_map(|set_aside| &set_aside.groups);
    let in_use = kept
        .chain(unreachable.map(|(_, group)| group.name.generation))
        .fold(subject.recorded_generation(), u32::max);
    let found = context.observations.listed.with_key(&subject.key);
    let generations = found.iter().filter_map(|found| Some(found.id.stem()?.generation));
    let leftovers: BTreeSet<u32> = generations.filter(|generation| *generation > in_use).collect();
    let is_recorded =
        |queued: &&Group| draft.request.recorded().iter().any(|group| group.name == queued.name);
    let queued: Vec<Group> =
        draft.request.queued_groups().filter(|group| !is_recorded(group)).cloned().collect();
    // A running group's network comes last, and so wins.
    let own_groups = queued
        .iter()
        .chain(draft.kept())
        .filter(|group| group.has_own_network() && group.location.network.existing.is_none());
    let released = draft.shards.iter().flat_map(|shard| &shard.kept).flat_map(|kept| &kept.release);
    let launched = draft.kept().flat_map(|group| &group.nodes).filter(|node| node.id.is_some());
    let mut launched: BTreeSet<u32> = held_numbers(launched.chain(released)).collect();
    launched.extend(&draft.reserved_numbers);
    Names {
        key: subject.key.clone(),
        generation: leftovers.last().copied().unwrap_or(in_use),
        leftovers,
        networks: own_groups
            .map(|group| (account_and_region(group), group.location.network.name.clone()))
            .collect(),
        queued: queued.clone(),
        numbers: launched.clone(),
        launched,
    }
}

fn build_option(
    observations: &mut Observations,
    draft: &PoolDraft,
    shard: usize,
    scored: &ScoredCandidate,
    listed: &ShortlistEntry,
    names: &mut Names,
    left: &[u64],
) -> Result<LaunchOption> {
    let request = &draft.request;
    let shard = &draft.shards[shard];
    let kept = scored.kept.map(|kept| &shard.kept[kept]);
    let mut group = match kept {
        Some(kept) => kept.group.clone(),
        None => new_group(observations, request, shard.role, scored, listed, names),
    };
    if kept.is_none() {
        group.warn_at = super::blocks::warn_at_for(observations, draft, &scored.candidate);
    }
    let fill = |group: &mut Group, count: u32| {
        let taken = if listed.expected.is_some() { &names.numbers } else { &names.launched };
        nodes::set_vacancies(&mut group.nodes, count as usize, &draft.node_prefix, taken);
    };
    // Its objects are made for the most nodes that it may get.
    let mut largest = group.clone();
    fill(&mut largest, listed.most);
    fill(&mut group, listed.expected.unwrap_or(listed.most));
    if listed.expected.is_some() {
        names.numbers.extend(held_numbers(&group.nodes));
    }
    if kept.is_none() && !listed.is_brief {
        observations
            .capacity()
            .ask_for_offerings(&group.location.provider, &group.location.network.region);
    }
    if kept.is_some_and(|kept| listed.most > 0 || !kept.swap.is_empty())
        && renew_image(observations, request, &mut group)?
    {
        largest.image = group.image.clone();
    }
    // An imported node may not say what it booted.
    if kept.is_none() || (group.image.is_none() && (listed.most > 0 || group.owes_revision)) {
        group.image = resolve_image(observations, request, &group)?;
        largest.image = group.image.clone();
    }
    let (objects, brief) = translate_option(observations, request, &largest, listed.is_brief)?;
    Ok(LaunchOption {
        is_first: listed.expected.is_some(),
        brief,
        rank_cost: scored.cost + listed.traffic,
        opens_at: scored.candidate.opens_at(observations.inputs.now),
        most: listed.most as usize,
        running_rank: scored.kept.filter(|&kept| shard.kept[kept].is_running),
        objects,
        release: kept.map(|kept| kept.release.clone()).unwrap_or_default(),
        swap: request.swap(&group, kept.map_or(&[], |kept| &kept.swap), scored.uses.room(left))?,
        account: observations.account(&group.location.provider).cloned(),
        group,
    })
}

type Objects = Vec<Rc<Object>>;

/// An option's objects and, for a brief one, those that describe its nodes. With a fallback in every
/// region, the objects of brief ones would be most of a large plan's time and memory.
fn translate_option(
    observations: &Observations,
    request: &Request,
    group: &Group,
    is_brief: bool,
) -> Result<(Objects, Option<Objects>)> {
    let inputs = observations.inputs;
    let will_plan_again = !observations.questions.is_empty();
    if is_brief && will_plan_again && !inputs.options.is_for_apply {
        return Ok((Vec::new(), Some(Vec::new())));
    }
    let objects = translate_group(inputs, request, group)?;
    if !is_brief {
        return Ok((objects, None));
    }
    let shown = objects.iter().filter(|object| describes_nodes(inputs, object)).cloned().collect();
    Ok((if inputs.options.is_for_apply { objects } else { Vec::new() }, Some(shown)))
}

/// A place that the pool is queued for keeps its name, and an interrupted attempt in the same place
/// is carried on. Anything else is stepped past.
fn new_group(
    observations: &Observations,
    request: &Request,
    role: Role,
    scored: &ScoredCandidate,
    listed: &ShortlistEntry,
    names: &mut Names,
) -> Group {
    let place =
        (scored.candidate.provider.name.clone(), scored.candidate.offer.place.region.clone());
    let named = |generation: u32| {
        let name = names.name(generation);
        let network = names.networks.get(&place).unwrap_or(&name).clone();
        request.group_as(role, &scored.candidate, name, network, listed.zone.cloned())
    };
    let can_carry_on = |group: &Group| {
        let found = observations.listed.with_key(&names.key).iter();
        found.filter(|found| found.id.stem().as_ref() == Some(&group.name)).all(|found| {
            let is_alike = found.tags.get(tags::SHAPE).is_none_or(|shape| {
                tags::has_shape(shape, group)
                    && found
                        .attributes
                        .0
                        .get("instance_type")
                        .is_some_and(|name| *name == group.machine.instance_type)
            });
            found.id.provider == place.0
                && [&place.1, GLOBAL].contains(&found.id.region.as_str())
                && is_alike
                && !nodes::has_live(found)
        })
    };
    let is_same_place = |queued: &Group| {
        let is_there = scored.candidate.is_like(queued) && queued.zone.as_ref() == listed.zone;
        is_there
            && role == queued.role
            && tags::shape(&named(queued.name.generation)) == tags::shape(queued)
    };
    if let Some(index) = names.queued.iter().position(is_same_place) {
        let group = named(names.queued[index].name.generation);
        names.queued.remove(index);
        return group;
    }
    let leftovers = names.leftovers.iter();
    let group = if listed.expected.is_some() {
        leftovers.map(|&generation| named(generation)).find(can_carry_on)
    } else {
        None
    };
    let group = group.unwrap_or_else(|| named(names.generation.saturating_add(1)));
    names.generation = names.generation.max(group.name.generation);
    names.leftovers.remove(&group.name.generation);
    if group.has_own_network() {
        names.networks.insert(place, group.location.network.name.clone());
    }
    group
}

/// Why a provider cannot build so many nodes of a candidate, if it cannot.
pub fn provider_refusal(
    inputs: Inputs,
    draft: &PoolDraft,
    candidate: &Candidate,
    nodes: u32,
) -> Option<Diagnostic> {
    let name = Name { key: draft.request.subject.key.clone(), generation: 1 };
    let zone = candidate.zones().next().flatten().cloned();
    let mut group = draft.request.group(candidate, name.clone(), name, zone);
    group.nodes = (0..nodes).map(|number| NodeRecord::vacant("", number)).collect();
    translate_group(inputs, &draft.request, &group).err()
}

pub fn translate_group(
    inputs: Inputs,
    request: &Request,
    group: &Group,
) -> Result<Vec<Rc<Object>>> {
    let pool = &request.pool;
    let raw = &request.subject.instance.raw;
    check_tags(inputs, &group.location.provider, raw, pool.tags.0.as_ref())?;
    let provider = inputs.providers.get(&group.location.provider);
    let may_have_keys = !request.setup.ssh_keys.is_empty()
        || raw.values.get("ssh_keys").is_some_and(|keys| keys.has_unknown());
    if !may_have_keys && provider.is_ok_and(|provider| provider.description.needs_ssh_keys) {
        return Err(Diagnostic::error(format!(
            "{} launches no node without `ssh_keys`",
            group.location.cloud
        )));
    }
    if group.is_indivisible && pool.strategy() == crate::resource::Strategy::Burst {
        return Err(Diagnostic::error(format!(
            "{} rents a group whole, and the groups of a `burst` pool have to grow and shrink",
            group.location.cloud
        )));
    }
    let linked = request.linked_ranges.iter().filter(|(network, _)| *network == group.location);
    let admitted = Admitted {
        ingress: pool.openings(),
        linked_ranges: linked.map(|(_, range)| *range).collect(),
    };
    group_objects(
        inputs,
        group,
        admitted,
        super::boot::boot_for_plan(inputs, group, &request.setup)?,
    )
}

/// What a group's firewall lets in, besides its own network.
#[derive(Default)]
pub struct Admitted {
    ingress: Vec<Ingress>,
    linked_ranges: std::collections::BTreeSet<ipnet::Ipv4Net>,
}

pub fn group_objects(
    inputs: Inputs,
    group: &Group,
    admitted: Admitted,
    boot: Boot,
) -> Result<Vec<Rc<Object>>> {
    let provider = &group.location.provider;
    let catalog = inputs.catalog;
    let listed = catalog.model(&group.location.cloud, &group.machine.instance_type);
    let spec = GroupSpec {
        name: group.name.clone(),
        network: group.location.network.clone(),
        zone: group.zone.clone(),
        machine: group.machine.clone(),
        family: listed.map(|model| model.family.clone()).unwrap_or_default(),
        purchase: group.purchase,
        reservation: group.reservation.clone(),
        run_seconds: group.run_seconds,
        nodes: held_numbers(&group.nodes).collect(),
        fabric: group.fabric && !group.has_unknown_fabric(),
        image: group.image.clone(),
        disk_gb: group.disk_gb,
        disk_key: group.disk_key.clone(),
        identity: group.identity.clone(),
        has_own_identity: group.storage.has_own_identity,
        grants: group.storage.grants.clone(),
        ingress: admitted.ingress,
        linked_ranges: admitted.linked_ranges.into_iter().collect(),
        security_groups: group.security_groups.clone(),
        placement_group: group.placement_group.clone(),
        neighbours: group.neighbours.clone(),
        cluster: group.location.cluster.clone(),
        public: group.public,
        boot,
    };
    let is_made = (group.has_own_network() || group.storage.borrows_network)
        && spec.network.existing.is_none();
    let refusal = |error| {
        Diagnostic::error(format!(
            "{} cannot build {} x {}: {error}",
            group.location.cloud,
            group.nodes.len(),
            group.machine.instance_type
        ))
    };
    let configured = inputs.providers.get(provider).map_err(refusal)?;
    let network =
        is_made.then(|| configured.network(&spec.network)).transpose().map_err(refusal)?;
    let intent = Intent::Group(Box::new(spec));
    let mut objects = configured.translate(&intent).map_err(refusal)?.objects;
    for object in &mut objects {
        if describes_nodes(inputs, object) {
            object.tags.insert(tags::SHAPE.to_owned(), tags::shape(group));
            object
                .tags
                .insert(tags::NETWORK_TAG.to_owned(), group.location.network.name.to_string());
            if let Some(cluster) = &group.location.cluster {
                object.tags.insert(tags::CLUSTER.to_owned(), cluster.name.clone());
                if !group.is_managed() {
                    let marks = serde_json::json!([group.joining.labels, group.joining.taints]);
                    object
                        .tags
                        .insert(tags::LABELS.to_owned(), digest::short(8, &[&marks.to_string()]));
                }
            }
            if group.imported {
                object.tags.insert(tags::IMPORTED.to_owned(), "true".to_owned());
            }
        }
    }
    Ok(network.into_iter().flatten().chain(objects.into_iter().map(Rc::new)).collect())
}

fn describes_nodes(inputs: Inputs, object: &Object) -> bool {
    let kind = inputs.providers.kind(&object.id);
    kind.is_ok_and(|(_, kind)| kind.holds_nodes || kind.is_blueprint)
}

/// A group with a stored model, such as a scale set, cannot launch once the model's image has been
/// withdrawn. This gives its new nodes the newest image, and leaves its running nodes alone.
/// Returns whether the image was changed.
fn renew_image(
    observations: &mut Observations,
    request: &Request,
    group: &mut Group,
) -> Result<bool> {
    let provider = observations.inputs.providers.get(&group.location.provider);
    let mut kinds = provider
        .iter()
        .flat_map(|configured| &configured.description.listings)
        .flat_map(|listing| &listing.kinds);
    if group.imported || group.location.cluster.is_some() || !kinds.any(|kind| kind.keeps_model) {
        return Ok(false);
    }
    let Some(old) = group.image.clone() else { return Ok(false) };
    let query = ImageQuery { requested: Some(old.clone()), ..image_query(group) };
    let answer = observations.image(&group.location.provider, query);
    let is_withdrawn = answer.is_err_and(|error| error.kind == ErrorKind::NotOffered);
    if !is_withdrawn {
        return Ok(false);
    }
    let Some(new) = resolve_image(observations, request, group)?.filter(|new| *new != old) else {
        return Ok(false);
    };
    let address = &request.subject.instance.address;
    observations
        .warn(format!("{old} can no longer be launched, so the new nodes of {address} get {new}"));
    group.image = Some(new);
    group.owes_revision = true;
    Ok(true)
}

pub fn resolve_image(
    observations: &mut Observations,
    request: &Request,
    group: &Group,
) -> Result<Option<String>> {
    let is_it = |failover_target: &&Group| {
        failover_target.is_beside(group) && failover_target.machine == group.machine
    };
    if let Some(failover_target) = request.reviewed_places().find(is_it)
        && !observations.inputs.rules().chooses_places
    {
        return Ok(failover_target.image.clone());
    }
    let query = image_query(group);
    let place = format!("{} {}", group.location.provider, query.region);
    let image = observations.image(&group.location.provider, query).map_err(|error| {
        request
            .subject
            .instance
            .raw
            .error("image", format!("the nodes cannot boot on {place}: {error}"))
    })?;
    Ok(image.or(group.requested_image.clone()))
}

fn image_query(group: &Group) -> ImageQuery {
    ImageQuery {
        region: group.location.network.region.clone(),
        instance_type: group.machine.instance_type.clone(),
        fabric: group.fabric,
        requested: group.requested_image.clone(),
        disk_gb: group.disk_gb,
        kubernetes_version: group.location.cluster.as_ref().map(|cluster| cluster.version.clone()),
    }
}

fn account_and_region(group: &Group) -> (String, String) {
    (group.location.provider.clone(), group.location.network.region.clone())
}
