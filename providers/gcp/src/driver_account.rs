//! The service account with which Container-Optimized OS downloads its GPU driver.
//!
//! The download needs a token, though the driver is public. The project's default account can read
//! every bucket, so each node group gets an account of its own that has no roles.

use gpuform_api::{Addition, Error, GLOBAL, Observed, Progress, Result};
use gpuform_http::Pager;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::clients::Clients;
use crate::read::Reader;
use crate::rest;
use crate::spec::{Spec, Template};

const ENDPOINT: &str = "https://iam.googleapis.com";
const ACT_AS: &str = "iam.serviceAccounts.actAs";
pub const KIND: &str = "driver_account";
pub const SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_only";

#[derive(Deserialize)]
struct Account {
    email: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Page {
    accounts: Vec<Account>,
    next_page_token: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Held {
    pub permissions: Vec<String>,
}

pub fn addition() -> Addition {
    Addition {
        attribute: None,
        title: "a service account for the GPU driver".to_owned(),
        permissions: "iam.serviceAccounts.list, iam.serviceAccounts.create and iam.serviceAccounts.delete, with the IAM API on".to_owned(),
        consequence: "its nodes will have no driver, unless the pool has an `identity`".to_owned(),
        caution: None,
        comes_after_launch: false,
    }
}

pub fn no_driver_warning(group: &str) -> String {
    format!(
        "some nodes of {group} have no service account, and so no GPU driver; set `identity` on the \
         pool, or allow {ACT_AS} and compute.instances.setServiceAccount and then -replace it"
    )
}

fn collection(clients: &Clients) -> String {
    format!("projects/{}/serviceAccounts", clients.project)
}

pub async fn list(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    let path = collection(reader.clients);
    let mut found = Vec::new();
    let mut pager = Pager::default();
    loop {
        let token = pager.token().unwrap_or_default();
        let query = [("pageSize", "100"), ("pageToken", token)];
        let read =
            || rest::call::<Page>(reader.clients, ENDPOINT, (Method::GET, &path, &query), None);
        let page = reader.reread.run(read).await?.ok_or_else(|| Error::missing("accounts"))?;
        for Account { email } in &page.accounts {
            let name = email.split('@').next().unwrap_or_default();
            if reader.scope.fleet.owns(name) && name.ends_with("-driver") {
                found.push(Observed::new(
                    reader.provider,
                    GLOBAL,
                    name,
                    email,
                    &Spec::DriverAccount {},
                ));
            }
        }
        if !pager.advance(Some(&page.next_page_token))? {
            return Ok(found);
        }
    }
}

pub async fn create(clients: &Clients, name: &str) -> Result<Progress> {
    let body = json!({
        "accountId": name,
        "serviceAccount": { "description": "Managed by gpuform. It needs no roles." },
    });
    let request = (Method::POST, &*collection(clients), &[][..]);
    rest::call::<IgnoredAny>(clients, ENDPOINT, request, Some(body)).await.map(|_| Progress::Done)
}

pub async fn delete(clients: &Clients, email: &str) -> Result<Progress> {
    let path = format!("{}/{email}", collection(clients));
    rest::call::<IgnoredAny>(clients, ENDPOINT, (Method::DELETE, &path, &[]), None)
        .await
        .map(|_| Progress::Done)
}

/// Takes the account out of a template if the caller may not use it. Compute Engine would report
/// that only after it had accepted the launch.
pub async fn if_usable(clients: &Clients, template: &Template) -> Result<Template> {
    let mut template = template.clone();
    let Some(email) = template.driver_email()? else { return Ok(template) };
    let path = format!("{}/{email}:testIamPermissions", collection(clients));
    let body = json!({ "permissions": [ACT_AS] });
    let held = rest::call::<Held>(clients, ENDPOINT, (Method::POST, &path, &[]), Some(body)).await;
    // An account that was just made may not be readable yet, so an error is no refusal.
    if held.is_ok_and(|held| held.is_some_and(|held| held.permissions.is_empty())) {
        template.driver_account = None;
    }
    Ok(template)
}
