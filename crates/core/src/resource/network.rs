use gpuform_api::Tags;
use ipnet::Ipv4Net;

use super::argument::{Choices, Late, arguments, one_of, reference_argument, text_argument};

arguments! {
    /// A private network in one region, in which pools can run and which links join to other
    /// networks and sites. Changing `cloud`, `region` or `cidr` replaces the network, and the pools
    /// inside it.
    ///
    /// Besides its arguments, it exports `id`, which is the cloud's id for the network, and
    /// `address`, which is the resource's address in the configuration.
    pub struct Network {
        /// The cloud that the network is in: `aws`, `azure` or `gcp`. A change replaces the network
        /// and the pools inside it.
        pub cloud: Cloud,
        /// The region of that cloud that the network is in. A change replaces the network and the
        /// pools inside it.
        pub region: Region,
        /// The network's IPv4 range, whose size is from a /16 to a /24. A change replaces the
        /// network and the pools inside it.
        pub cidr: Ipv4Net,
        /// The tags to put on each of the network's cloud objects that can carry tags. They are
        /// merged over the project's `default_tags`.
        pub tags: Late<Tags>,
    }
}

arguments! {
    /// An existing network that something other than this configuration owns. Pools can run in it,
    /// and links can join it. gpuform [takes out again whatever it
    /// adds](adopting.md#using-anothers-network), and never deletes the network.
    ///
    /// Besides its arguments, it exports `cidr`, which is the network's IPv4 range, and `address`,
    /// which is the data source's address in the configuration.
    pub struct NetworkQuery {
        /// The cloud that the network is in: `aws`, `azure` or `gcp`.
        pub cloud: Cloud,
        /// The region that the network is in. A Google Cloud network is global, so there this is
        /// the region for pools and links to use.
        pub region: Region,
        /// The cloud's identifier for the network. Give a VPC's id on AWS, a virtual network's
        /// resource id on Azure, or a network's name on Google Cloud. Set either this or `tags`.
        pub id: Option<String>,
        /// Tags that exactly one network in the region has, on AWS or Azure. The network's id is
        /// then exported as `id`.
        pub tags: Option<Tags>,
        /// On Google Cloud, the host project of a [Shared VPC](adopting.md#a-shared-vpc). By default,
        /// the network is in the provider's own project.
        pub project: Option<String>,
        /// On AWS, the ids of the route tables that get a link's routes. By default, every table
        /// that a subnet uses gets them.
        pub route_tables: Choices<String>,
        /// The [gateway that links use](links.md#another-owners-network), by its id or name, if the
        /// network has several: a transit gateway on AWS, or a Cloud Router on Google Cloud.
        pub gateway: Option<String>,
        /// The subnets that nodes may join, by id or by name, with the most preferred first. By
        /// default, nodes may join any of the network's subnets.
        pub subnets: Choices<String>,
    }
}

pub struct Cloud(pub String);
pub struct Region(pub String);

text_argument!(Cloud, |text, catalog| one_of(
    "cloud",
    text,
    catalog.regions.iter().map(|row| row.cloud.as_str())
)
.map(Self));
text_argument!(Region, |text, catalog| one_of(
    "region",
    text,
    catalog.regions.iter().map(|row| row.region.as_str())
)
.map(Self));

reference_argument!(NetworkRef, super::NETWORK);
