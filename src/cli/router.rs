//! `gpuform router`: what a site's router needs. This alone shows a link's keys.

use gpuform_api::Input;
use gpuform_core::cloud::Clouds;
use gpuform_core::kinds::link::exports::site_settings;
use gpuform_core::plan::Options;
use gpuform_lang::diagnostic::{Diagnostic, Result};
use gpuform_lang::eval::Value;

use super::flags::Variables;
use super::names::Named;
use super::sandbox::Target;
use super::{Exit, Outcome, store, ui};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// An `interconnect` that has a site
    address: Named,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    variables: Variables,
}

pub async fn run(args: Args, target: &Target) -> Outcome {
    let state = store::read(target).await?;
    let links = state.records.values().filter(|record| record.body.link().is_some());
    let address = &args.address.resolve(links.map(|link| &link.address))?;
    let link = state.records.get(address).and_then(|record| record.body.link());
    let link = link.filter(|link| !link.layout.sites.is_empty()).cloned().ok_or_else(|| {
        Diagnostic::error(format!("state has no link to a site at {address}"))
            .suggest(&address.to_string(), state.records.keys().map(ToString::to_string))
    })?;
    let settings = site_settings(&link);
    if settings.has_unknown() {
        let error =
            Diagnostic::error(format!("{address} is not built far enough to have settings"));
        return Err(error.help("apply, and do what that says is waiting").into());
    }
    let session = super::fleet::session(target, &args.variables, state, Options::default()).await?;
    let clouds = session.clouds(None);
    let mut entries = Vec::new();
    for (entry, site_settings) in settings.members().zip(&link.site_settings) {
        let key = match &site_settings.key {
            Some(key) => Some(reveal(&clouds, key).await?),
            None => None,
        };
        let fields = entry.entries().cloned().unwrap_or_default().into_iter();
        entries.push(Value::object(fields.chain([("key".to_owned(), key.as_deref().into())])));
    }
    if args.json {
        ui::json(&Value::tuple(entries).to_json())?
    } else {
        ui::print(&render::link::sessions(&entries))?
    }
    if link.layout.has_given_key {
        ui::note("Each tunnel's key is the link's `shared_key`.");
    }
    Ok(Exit::Done)
}

async fn reveal(clouds: &Clouds<'_>, key: &Input) -> Result<String> {
    let read = async {
        let Input::From(home) = key else { return Ok(None) };
        let Some(found) = clouds.look(&home.object, None).await? else { return Ok(None) };
        let provider = &clouds.providers.get(&found.id.provider)?.provider;
        clouds.read(async || provider.reveal(&found).await).await.map(Some)
    };
    match read.await {
        Ok(Some(key)) => Ok(key.expose().to_owned()),
        Ok(None) => {
            Err(Diagnostic::error("what holds a session's key is not there").help("apply first"))
        }
        Err(error) => Err(Diagnostic::error(format!("cannot read a session's key: {error}"))),
    }
}
