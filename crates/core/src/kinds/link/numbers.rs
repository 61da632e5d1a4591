//! ASNs and BGP addresses. What a link has, it keeps. Each search starts from the link's name, and
//! prefers what its objects already show, so that a plan with no state arrives at the same numbers.

use std::net::Ipv4Addr;

use gpuform_api::link::{ASN, BGP_RANGES};
use gpuform_api::{Name, Observed};
use gpuform_lang::diagnostic::{Diagnostic, Result};
use ipnet::Ipv4Net;

use super::ends::Ends;
use crate::plan::context::PlanContext;
use crate::state::{FIRST_ASN, Layout, NetworkLocation};

/// Private, and none of the clouds' own. Each link has its own router, so one serves them all.
pub const ROUTER_ASN: u32 = 64600;

/// Each link has its own circuits and ports, too.
pub const VLAN: u16 = 100;

/// No cloud reserves any of either.
const CIRCUITS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 64, 0), 18);

pub const TUNNELS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 128, 0), 19);

/// The BGP addresses that are in use.
pub struct Allocator<'n> {
    name: &'n Name,
    taken: Vec<Ipv4Net>,
    /// By the names of the link's own objects.
    allocated: Vec<(String, Ipv4Net)>,
}

fn claims(found: &Observed) -> impl Iterator<Item = Ipv4Net> {
    let texts = found.outputs.get(BGP_RANGES).into_iter().flat_map(|all| all.split_whitespace());
    texts.filter_map(|text| text.parse().or_else(|_| text.parse::<Ipv4Addr>().map(Into::into)).ok())
}

impl Allocator<'_> {
    /// The blocks of a pool, from the /28 that the link's name picks.
    fn blocks(&self, pool: Ipv4Net, length: u8) -> Vec<Ipv4Net> {
        let digest = crate::digest::sha256(self.name.to_string());
        let start = usize::from_str_radix(&digest[..4], 16).unwrap_or(0) << (length - 28);
        let mut blocks: Vec<Ipv4Net> = pool.subnets(length).into_iter().flatten().collect();
        let count = blocks.len().max(1);
        blocks.rotate_left(start % count);
        blocks
    }

    fn take(&mut self, pool: Ipv4Net, length: u8, owner: &str) -> Result<Ipv4Net> {
        let is_free = |block: &Ipv4Net| {
            !self.taken.iter().any(|other| block.contains(other) || other.contains(block))
        };
        let is_own = |block: &Ipv4Net| {
            self.allocated
                .iter()
                .any(|(name, range)| name.starts_with(owner) && block.contains(range))
        };
        let blocks = self.blocks(pool, length);
        let already_used = blocks.iter().copied().filter(is_own).find(is_free);
        let block = already_used.or_else(|| blocks.into_iter().find(is_free)).ok_or_else(|| {
            Diagnostic::error(format!("other links have taken all the BGP addresses in {pool}"))
        })?;
        self.taken.push(block);
        Ok(block)
    }

    /// A /30 for each of an end's two paths.
    pub fn paths(&mut self, label: &str) -> Result<[Ipv4Net; 2]> {
        let block = self.take(CIRCUITS, 29, &self.name.with(format!("{label}-")))?;
        Ok([0, 1].map(|index| quarter(block, index)))
    }

    /// Adds /30s, four from each block, until there are `count`.
    pub fn tunnels(
        &mut self,
        pool: Ipv4Net,
        order: [u32; 4],
        old: &[Ipv4Net],
        count: usize,
    ) -> Result<Vec<Ipv4Net>> {
        let mut ranges = Vec::new();
        for first in (0..count).step_by(4) {
            let block = match old.get(first) {
                Some(range) => Ipv4Net::new_assert(range.addr(), 28).trunc(),
                None => self.take(pool, 28, "")?,
            };
            ranges.extend(order.map(|index| quarter(block, index)));
        }
        ranges.truncate(count);
        Ok(ranges)
    }
}

fn quarter(block: Ipv4Net, index: u32) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_bits(block.addr().to_bits() + 4 * index), 30)
}

/// Clouds keep some of those above for themselves, such as 65515 to 65520.
const END_OF_ASNS: u32 = 65504;

/// Recorded ones first, and then those that have been decided so far.
pub fn all_layouts<'c>(context: &'c PlanContext) -> impl Iterator<Item = (&'c Name, &'c Layout)> {
    let decided = context.resources.iter().flat_map(|resource| &resource.desired);
    let records =
        context.inputs.state.records.values().chain(decided.map(|desired| &desired.record));
    records.filter_map(|record| record.body.link()).map(|link| (&link.name, &link.layout))
}

/// An address need only differ from those of links that share a network, which matters where a
/// cloud allows few. What is observed is avoided in every case.
pub fn new_allocator<'n>(
    context: &PlanContext,
    name: &'n Name,
    ends: &Ends,
    has_few_addresses: bool,
) -> Allocator<'n> {
    let is_near = |layout: &Layout| {
        !has_few_addresses || layout.ends.iter().any(|end| ends.networks.contains(&end.location))
    };
    let (near, far): (Vec<_>, Vec<_>) =
        all_layouts(context).partition(|(_, layout)| is_near(layout));
    let of_owners = ends.surveyed.iter().flat_map(|end| end.survey.bgp_ranges.iter().copied());
    let taken =
        near.into_iter().flat_map(|(_, layout)| layout.bgp_ranges()).chain(of_owners).collect();
    let mut allocator = Allocator { name, taken, allocated: Vec::new() };
    for (found, range) in context
        .observations
        .listed
        .all()
        .flat_map(|found| claims(found).map(move |range| (found, range)))
    {
        match found.id.stem() {
            Some(stem) if stem == *name => allocator.allocated.push((found.id.name.clone(), range)),
            Some(stem) if far.iter().any(|(other, _)| **other == stem) => {}
            _ => allocator.taken.push(range),
        }
    }
    allocator
}

/// The first of the eight that a network's gateways have, or else of eight that no site and no
/// owner of one of the link's networks has.
pub fn choose_first_asn(context: &PlanContext, site: &NetworkLocation, link_ends: &Ends) -> u32 {
    let gateways = context.observations.listed.with_key(&site.network.name.key).iter();
    let gateways = gateways.filter(|found| found.id.stem().as_ref() == Some(&site.network.name));
    let mut seen = gateways.filter_map(|found| found.outputs.get(ASN)?.parse::<u32>().ok());
    let mut ends = all_layouts(context).flat_map(|(_, layout)| &layout.ends);
    let recorded = ends.find(|end| end.location == *site).map(|end| end.first_asn);
    let is_free = |first: &u32| {
        let sites = context.sites.values().map(|site| site.asn);
        sites.chain([ROUTER_ASN]).chain(link_ends.owners_asns()).all(|asn| asn & !7 != *first)
    };
    let free = || (FIRST_ASN..END_OF_ASNS).step_by(8).find(is_free);
    recorded.or_else(|| seen.next().map(|asn| asn & !7)).or_else(free).unwrap_or(FIRST_ASN)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn links_never_share_an_address_and_each_finds_its_own_again(
            counts in prop::collection::vec(1usize..9, 1..9),
        ) {
            let pool: Ipv4Net = "169.254.21.0/24".parse().unwrap();
            let mut taken = Vec::new();
            for (index, count) in counts.into_iter().enumerate() {
                let name = Name { key: format!("fleet-{index}"), generation: 1 };
                let mut allocator = Allocator { name: &name, taken: taken.clone(), allocated: Vec::new() };
                let ranges = allocator.tunnels(pool, [0, 2, 1, 3], &[], count).unwrap();
                prop_assert!(ranges.iter().all(|range| pool.contains(range) && !taken.contains(range)));

                // With the other links gone, and no state.
                let allocated = ranges.iter().map(|range| (name.to_string(), *range)).collect();
                let mut again = Allocator { name: &name, taken: Vec::new(), allocated };
                prop_assert_eq!(&again.tunnels(pool, [0, 2, 1, 3], &[], count).unwrap(), &ranges);
                taken.extend(ranges);
            }
        }
    }
}
