//! Whether an instance joins a cluster. EC2 launches one that never could, so each thing that a real
//! node needs is checked here, and checked again for as long as it has not joined.

use serde_json::{Value, json};

use super::super::instances::is_deep_learning_image;
use super::{SERVICE_RANGE, entry_id, images, network};
use crate::cluster::{Cluster, Member, Taint, is_label};
use crate::items::Key;
use crate::scenario::{Cloud, Scenario};
use crate::world::{Item, World, array, text};

/// The fields of an instance's body that EC2 does not show.
pub const CONFIG: &str = "nodeConfig";
pub const PROBLEM: &str = "joinProblem";

/// For the kubelet, for the network plugin, and for the images of the cluster's own pods.
const POLICIES: [&str; 3] =
    ["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryPullOnly"];

type Checked<T = ()> = Result<T, String>;

fn need(holds: bool, otherwise: &str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

/// The NodeConfig in an instance's user data. The sandbox reads only YAML that is also JSON.
pub fn node_config(user_data: &str) -> Option<Value> {
    let user_data = crate::guest::unpacked(user_data).replace("\r\n", "\n");
    let (headers, body) = user_data.split_once("\n\n")?;
    let start = "Content-Type: multipart/mixed; boundary=";
    let boundary = headers.lines().find_map(|line| line.strip_prefix(start))?.trim_matches('"');
    for part in body.split(&format!("--{boundary}")) {
        let Some((headers, content)) = part.split_once("\n\n") else { continue };
        if headers.lines().any(|line| line.starts_with("Content-Type: application/node.eks.aws")) {
            return Some(serde_json::from_str(content).unwrap_or_else(|_| json!({})));
        }
    }
    None
}

pub fn is_joining(item: &Item) -> bool {
    item.cloud == Cloud::Aws && item.member.is_none() && item.body[CONFIG].is_object()
}

pub fn admit_nodes(world: &mut World, scenario: &Scenario) {
    let mut outcomes = Vec::new();
    for item in world.with(&Key::Joining) {
        outcomes.push((item.id.clone(), join(world, scenario, item)));
    }
    for (id, outcome) in outcomes {
        world.edit(&id, |item| {
            item.body[PROBLEM] = json!(outcome.as_ref().err());
            item.member = outcome.ok();
        });
    }
}

fn join(world: &World, scenario: &Scenario, item: &Item) -> Checked<Member> {
    let config = &item.body[CONFIG];
    need(
        config["apiVersion"] == "node.eks.aws/v1alpha1" && config["kind"] == "NodeConfig",
        "nodeadm cannot read its NodeConfig",
    )?;
    let is_named = |cluster: &&Cluster| {
        cluster.cloud == Cloud::Aws
            && item.region.as_ref() == Some(&cluster.region)
            && cluster.name == text(config, "/spec/cluster/name")
    };
    let cluster = scenario.clusters().iter().find(is_named).ok_or("there is no such cluster")?;
    check_config(&config["spec"]["cluster"], cluster)?;
    check_image(item, cluster)?;
    check_role(world, item, cluster)?;
    check_network(world, item, cluster)?;
    let tag = item.tags.get(&format!("kubernetes.io/cluster/{}", cluster.name));
    need(tag.is_some_and(|tag| tag == "owned" || tag == "shared"), "it lacks the cluster's tag")?;

    let mut member = member(world, item, cluster);
    for flag in array(config, "/spec/kubelet/flags") {
        obey_flag(&mut member, flag.as_str().unwrap_or_default())?;
    }
    Ok(member)
}

fn check_config(config: &Value, cluster: &Cluster) -> Checked {
    let own_range = cluster.overrides.pointer("/kubernetesNetworkConfig/serviceIpv4Cidr");
    let range = own_range.and_then(Value::as_str).unwrap_or(SERVICE_RANGE);
    need(cluster.is_served_at(text(config, "/apiServerEndpoint")), "it has the wrong endpoint")?;
    need(config["cidr"] == range, "it has the wrong range of services")?;
    need(
        config["certificateAuthority"] == cluster.certificate_authority(),
        "it has the wrong certificate authority",
    )
}

/// An image that the sandbox does not know is the user's own, and is taken to be right.
fn check_image(item: &Item, cluster: &Cluster) -> Checked {
    let id = item.text("/imageId");
    need(!is_deep_learning_image(id), "its image has no kubelet")?;
    let Some(image) = images::with_id(id) else { return Ok(()) };
    need(
        image.variant == images::variant_for(item.text("/instanceType")),
        "its image is for other machines",
    )?;
    let minor = cluster.version.strip_prefix("1.").and_then(|minor| minor.parse().ok());
    need(
        minor.is_some_and(|minor: u32| (image.minor..=image.minor + 3).contains(&minor)),
        "its kubelet is newer than the cluster, or more than three versions older",
    )
}

/// The sandbox has not been sent the role of a profile of the user's own, and so trusts it.
fn check_role(world: &World, item: &Item, cluster: &Cluster) -> Checked {
    let arn = item.text("/iamInstanceProfile/arn");
    need(!arn.is_empty(), "it has no instance profile")?;
    let Some(profile) = world.get(arn) else {
        return need(!arn.contains("/gf-"), "its instance profile has been deleted");
    };
    let role = profile.uses.first().and_then(|role| world.get(role));
    let role = role.ok_or("its instance profile has no role")?;
    let statements = array(&role.body, "/AssumeRolePolicyDocument/Statement");
    need(
        statements.iter().any(|own| text(own, "/Principal/Service") == "ec2.amazonaws.com"),
        "its role does not trust EC2",
    )?;
    for policy in POLICIES {
        let arn = json!(format!("arn:aws:iam::aws:policy/{policy}"));
        need(array(&role.body, "/attached").contains(&arn), &format!("its role lacks {policy}"))?;
    }
    let entry = world.get(&entry_id(&item.account, cluster, &role.id));
    let admits = |entry: &Item| {
        entry.body["type"] == "EC2_LINUX" && entry.body["roleId"] == role.body["RoleId"]
    };
    need(entry.is_some_and(admits), "its role has no access entry for nodes")
}

fn check_network(world: &World, item: &Item, cluster: &Cluster) -> Checked {
    let group = network::security_group_id(&item.account, cluster);
    let groups = array(&item.body, "/networkInterfaceSet/0/groupSet");
    need(
        groups.iter().any(|own| own["groupId"] == group),
        "it is not in the cluster's security group",
    )?;
    let links = world.children(item.text("/subnetId"), "route_association");
    let mut routes =
        links.flat_map(|link| &link.uses).flat_map(|table| world.children(table, "route"));
    let is_public = routes.any(|route| route.text("/gatewayId").starts_with("igw-"));
    let has_address = item.body["ipAddress"].is_string()
        || world.of_kind("address").any(|address| address.text("/instanceId") == item.id);
    need(has_address || !is_public, "it has no public address, and its subnet has no NAT gateway")
}

fn member(world: &World, item: &Item, cluster: &Cluster) -> Member {
    let domain = match cluster.region.as_str() {
        "us-east-1" => "ec2.internal".to_owned(),
        region => format!("{region}.compute.internal"),
    };
    let name = format!("ip-{}.{domain}", item.text("/privateIpAddress").replace('.', "-"));
    let provider_id = format!("aws:///{}a/{}", cluster.region, item.id);
    let mut member = Member::new(world, cluster, &name, &provider_id);
    if images::variant_for(item.text("/instanceType")).ends_with("neuron") {
        member.gpu_resource = "aws.amazon.com/neuron".to_owned();
    }
    let interfaces = array(&item.body, "/networkInterfaceSet").iter();
    let efas = interfaces.filter(|own| text(own, "/interfaceType").starts_with("efa")).count();
    if efas > 0 {
        member.fabric_resource = Some(("vpc.amazonaws.com/efa".to_owned(), efas as u32));
    }
    member
}

/// A kubelet that is given a flag which it does not take never starts.
fn obey_flag(member: &mut Member, flag: &str) -> Checked {
    let refusal = || format!("its kubelet refuses {flag}");
    let (name, values) = flag.split_once('=').ok_or_else(refusal)?;
    for each in values.split(',') {
        match (name, each.split_once('=')) {
            ("--node-labels", Some((key, value))) if is_label(key, value) && may_be_own(key) => {
                member.labels.insert(key.to_owned(), value.to_owned());
            }
            ("--register-with-taints", _) => {
                member.taints.push(Taint::parse(each).ok_or_else(refusal)?);
            }
            _ => return Err(refusal()),
        }
    }
    Ok(())
}

/// Whether a kubelet may give its own node this label.
fn may_be_own(key: &str) -> bool {
    let domain = format!(".{}", key.split_once('/').unwrap_or_default().0);
    let is_under = |parents: [&str; 2]| parents.iter().any(|parent| domain.ends_with(parent));
    is_under([".kubelet.kubernetes.io", ".node.kubernetes.io"])
        || !is_under([".kubernetes.io", ".k8s.io"])
}
