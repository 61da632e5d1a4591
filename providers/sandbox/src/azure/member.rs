//! Calls about one member of a scale set: its user data, and its serial log.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{check_idle, existing, monitor};
use crate::call::{Answer, Call, Identity, Protocol, Reply, Request, refuse, require};
use crate::guest;
use crate::items::Key;
use crate::scenario::{Cloud, Target};
use crate::world::{QUICK, World, text};

const USER_DATA_LIMIT: usize = 64 * 1024;
const SIGNATURE: &str = "sandbox-signature";
const PAGE_BYTES: usize = 512;

pub fn get(call: &Call) -> Answer {
    let member = existing(call, &call.request.path)?;
    let body = json!({ "id": member.id, "location": member.region, "properties": {} });
    Ok(Reply::json(200, &body))
}

pub fn put(call: &mut Call) -> Answer {
    let mut member = existing(call, &call.request.path)?;
    check_idle(&member)?;
    let body = call.request.json();
    require(body["location"].is_string(), "LocationRequired", "The location is required.")?;
    let encoded = text(&body, "/properties/userData");
    let user_data = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    require(
        !user_data.is_empty() && encoded.len() <= USER_DATA_LIMIT,
        "InvalidParameter",
        "the sandbox models only a write of userData, in base64 of at most 64 KB",
    )?;
    member.body["userData"] = json!(encoded);
    let id = member.id.clone();
    call.world.put(member);
    let notice = String::from_utf8_lossy(&user_data).into_owned();
    guest::edit(call.world, &id, |guest| guest.notice = Some(notice));
    let operation = monitor(call, "operations", QUICK, None);
    Ok(Reply::json(200, &body).header("azure-asyncoperation", operation))
}

pub fn boot_diagnostics(call: &Call) -> Answer {
    let member = existing(call, call.request.path.rsplit_once('/').map_or("", |(id, _)| id))?;
    require(
        member.body["model"]["diagnosticsProfile"]["bootDiagnostics"]["enabled"] == true,
        "OperationNotAllowed",
        "Boot diagnostics is not enabled for this virtual machine.",
    )?;
    let blob = format!("{}/bootdiagnostics/{}?sig={SIGNATURE}", call.request.base, member.serial);
    Ok(Reply::json(200, &json!({ "serialConsoleLogBlobUri": blob })))
}

/// Blob Storage, as far as serial logs need it.
pub const SERIAL_LOGS: Protocol = Protocol {
    identify: identify_blob,
    answer: serial_log,
    write_refusal: |_, refusal| Reply::new(refusal.status, "text/plain", refusal.code),
    faults: [(503, "ServerBusy"), (500, "InternalError"), (403, "AuthorizationFailure")],
};

fn identify_blob(_: &Request, _: &World) -> Identity {
    let operation = "serialLog.get".to_owned();
    let target = Target { cloud: Cloud::Azure, operation, ..Target::default() };
    Identity { target, account: String::new(), mutating: false }
}

fn serial_log(call: &mut Call) -> Answer {
    let request = call.request;
    if request.query("sig") != SIGNATURE || !request.header("authorization").is_empty() {
        return Err(refuse(403, "AuthenticationFailed", "only the signature is accepted"));
    }
    let serial = request.segments().last().and_then(|last| last.parse::<u64>().ok());
    let member = serial.and_then(|serial| call.world.with(&Key::NodeSerial(serial)).next());
    let printed = member.map(|member| guest::console(call.world, call.scenario, member));
    let mut log = printed.unwrap_or_default().into_bytes();
    if log.is_empty() {
        return Err(refuse(404, "BlobNotFound", "the blob does not exist"));
    }
    log.resize(log.len().next_multiple_of(PAGE_BYTES), 0);
    let Some(range) = request.header("range").strip_prefix("bytes=") else {
        return Ok(Reply::new(200, "text/plain", log));
    };
    let (first, last) = range.split_once('-').unwrap_or_default();
    let last = last.parse().unwrap_or(usize::MAX).min(log.len() - 1);
    match first.parse::<usize>().ok().and_then(|first| log.get(first..=last)) {
        Some(part) => Ok(Reply::new(206, "text/plain", part)),
        None => Err(refuse(416, "InvalidRange", "the range is not in the blob")),
    }
}
