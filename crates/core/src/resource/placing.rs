//! The arguments of a pool that say how it is spread, and what it talks to.

use gpuform_lang::address::Address;
use gpuform_lang::diagnostic::{Diagnostic, Result};
use gpuform_lang::eval::{Type, Value};

use super::argument::{
    Argument, Arguments, Schema, arguments, block_argument, named, reference_argument,
    text_argument,
};
use super::network::{Cloud, Region};
use super::quantity::Size;
use crate::catalog::Catalog;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    Single,
    Spread,
    Burst,
    Standby,
}

impl Strategy {
    pub fn from_text(text: &str) -> Result<Self> {
        let known = [
            ("single", Self::Single),
            ("spread", Self::Spread),
            ("burst", Self::Burst),
            ("standby", Self::Standby),
        ];
        named("strategy", text.trim(), &known)
    }
}

text_argument!(Strategy, |text, _| Self::from_text(text));

reference_argument!(PoolRef, super::POOL);

arguments! {
    /// Data that a pool reads, described by where it is kept and how much of it the pool reads.
    pub struct Data {
        /// The cloud that the data is kept in: `aws`, `azure`, `gcp` or a plugin's cloud.
        pub cloud: Cloud,
        /// The region of that cloud that the data is kept in.
        pub region: Region,
        /// How much of the data the pool reads in a month, such as `"50TB"`.
        pub monthly_traffic: Size,
    }
}

block_argument!(Data, |data, catalog| match catalog.region(&data.cloud.0, &data.region.0) {
    Some(_) => Ok(()),
    None => Err(Diagnostic::error(format!("{} has no region {:?}", data.cloud.0, data.region.0))),
});

arguments! {
    /// Traffic in one direction between this pool and another. Give exactly one of `to` and `from`.
    pub struct TrafficBlock {
        /// The pool that this pool sends the traffic to. Give either `to` or `from`.
        pub to: Option<PoolRef>,
        /// The pool that sends the traffic to this pool. Give either `to` or `from`.
        pub from: Option<PoolRef>,
        /// How much data is sent in that direction in a month, such as `"50TB"`.
        pub monthly_traffic: Size,
    }
}

pub struct Traffic {
    pub peer: Address,
    pub is_outbound: bool,
    pub monthly_gb: u32,
}

impl Argument for Traffic {
    const BLOCK: Option<&'static Schema> = Some(&TrafficBlock::SCHEMA);

    fn ty() -> Type {
        Type::Any
    }

    fn parse(value: &Value, catalog: &Catalog) -> Result<Self> {
        let TrafficBlock { to, from, monthly_traffic } = TrafficBlock::from_object(value, catalog)?;
        let is_outbound = to.is_some();
        let monthly_gb = monthly_traffic.gb;
        let PoolRef(peer) =
            to.xor(from).ok_or_else(|| Diagnostic::error("give `to` or `from`, and not both"))?;
        Ok(Self { peer, is_outbound, monthly_gb })
    }

    fn canonical(value: &Value) -> Value {
        super::argument::canonical_references(value)
    }
}

/// What apply does with a pool that every place has refused.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenUnavailable {
    Fail,
    Queue,
}

impl WhenUnavailable {
    pub fn from_text(text: &str) -> Result<Self> {
        named("choice", text.trim(), &[("fail", Self::Fail), ("queue", Self::Queue)])
    }
}

text_argument!(WhenUnavailable, |text, _| Self::from_text(text));
