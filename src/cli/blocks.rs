//! `gpuform offers --blocks`: the Capacity Blocks that the configuration's accounts can buy.

use std::time::Duration;

use gpuform_core::engine::gather;
use gpuform_core::kinds::block::market::{Wish, on_sale};
use gpuform_core::plan::{Facts, Options};
use gpuform_core::resource::offers::Offers;
use gpuform_core::state::State;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};
use jiff::Timestamp;

use super::flags::{Variables, duration};
use super::sandbox::Target;
use super::{Exit, Outcome, fleet, ui};
use crate::render::blocks::{self, BlockRow};

#[derive(clap::Args)]
#[group(id = "block_flags")]
pub struct Args {
    /// With --blocks: how long a Block is to last, such as 7d. The default is one day
    #[arg(long, requires = "blocks", value_parser = duration)]
    duration: Option<Duration>,
    /// With --blocks: the earliest start, such as 2027-03-01T00:00:00Z
    #[arg(long, requires = "blocks", value_name = "TIME")]
    start_after: Option<Timestamp>,
    /// With --blocks: the latest start
    #[arg(long, requires = "blocks", value_name = "TIME")]
    start_before: Option<Timestamp>,
    #[command(flatten)]
    variables: Variables,
}

pub async fn run(
    args: &Args,
    query: &Offers,
    gpus: Option<u32>,
    json: bool,
    target: &Target,
) -> Outcome {
    let hours = args.duration.map_or(24, |duration| duration.as_secs().div_ceil(3600));
    let wish = Wish {
        accelerators: query.accelerator.0.iter().map(|model| model.0.clone()).collect(),
        instance_types: query.instance_types.0.iter().map(|name| name.0.clone()).collect(),
        clouds: query.clouds.0.iter().map(|cloud| cloud.0.clone()).collect(),
        regions: query.regions.0.iter().map(|region| region.0.clone()).collect(),
        gpus: gpus.unwrap_or(1),
        hours: hours.try_into().unwrap_or(u32::MAX),
        start_after: args.start_after,
        start_before: args.start_before,
    };
    let session =
        fleet::session(target, &args.variables, State::default(), Options::default()).await?;
    let mut warnings = Diagnostics::default();
    let step = |inputs, facts: &Facts| on_sale(inputs, facts, &wish);
    let survey =
        gather(step, session.inputs(), &session.clouds(None), &mut Facts::default(), &mut warnings)
            .await?;
    if survey.places_asked == 0 {
        let error = Diagnostic::error("no provider of this configuration sells such Blocks");
        return Err(error.help(gpuform_core::kinds::block::market::WHAT_IS_SOLD).into());
    }
    for why in &survey.problems {
        warnings.push(Diagnostic::warning(format!("cannot ask {why}")));
    }
    ui::diagnostics(&warnings);
    let rows: Vec<BlockRow> = survey.on_sale.iter().map(BlockRow::of).collect();
    if json {
        ui::json(&rows)?;
    } else if rows.is_empty() {
        ui::note("No such Block is on sale. Try fewer GPUs, another --duration, or more regions.");
    } else {
        ui::print(&blocks::on_sale(&rows))?;
    }
    // An empty list must not pass for an answer where a cloud has given none.
    Ok(if rows.is_empty() && !survey.problems.is_empty() { Exit::Error } else { Exit::Done })
}
