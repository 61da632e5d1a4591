//! The resource providers that a subscription has to be registered with before its first write.
//!
//! Every object is in a resource group, so the registration is an attribute of each group.

use gpuform_api::{Addition, Progress, Result};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::arm::{Arm, RESOURCES};
use crate::read::reply;

const NAMESPACES: [&str; 2] = ["Microsoft.Compute", "Microsoft.Network"];

reply! {
    struct Provider { registration_state: String }
}

pub struct Unregistered {
    pub namespace: &'static str,
    pub is_under_way: bool,
}

pub fn addition() -> Addition {
    Addition {
        attribute: Some("providers_registered".to_owned()),
        title: "its subscription's resource providers registered".to_owned(),
        permissions: "Microsoft.Compute/register/action and Microsoft.Network/register/action"
            .to_owned(),
        consequence: "Azure refuses networks or nodes".to_owned(),
        caution: None,
        comes_after_launch: false,
    }
}

/// Once all are registered, they are not asked about again.
pub async fn unregistered(arm: &Arm) -> Result<Vec<Unregistered>> {
    let mut all = Vec::new();
    let mut is_registered = arm.is_registered.lock().await;
    if *is_registered {
        return Ok(all);
    }
    for namespace in NAMESPACES {
        let path = arm.in_subscription(&format!("providers/{namespace}"));
        let provider = arm.get::<Provider>(&path, RESOURCES).await;
        let provider = provider
            .map_err(|error| error.needing("Microsoft.Resources/subscriptions/providers/read"))?;
        let state = provider.unwrap_or_default().registration_state;
        if state != "Registered" {
            all.push(Unregistered { namespace, is_under_way: state == "Registering" });
        }
    }
    *is_registered = all.is_empty();
    Ok(all)
}

pub async fn register(arm: &Arm) -> Result<Progress> {
    for Unregistered { namespace, is_under_way } in unregistered(arm).await? {
        if !is_under_way {
            let path = arm.in_subscription(&format!("providers/{namespace}/register"));
            arm.post::<IgnoredAny>(&path, RESOURCES, Some(&json!({}))).await?;
        }
    }
    Ok(Progress::Done)
}
