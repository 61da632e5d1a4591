//! The AWS end of a link: which objects it takes, and the services that make them.

pub mod added_routes;
pub mod direct_connect;
pub mod interconnect;
pub mod peering;
pub mod survey;
pub mod transit;
mod translate;
pub mod vpn;
pub mod vpn_gateway;
