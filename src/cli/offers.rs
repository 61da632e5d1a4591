use gpuform_core::catalog::{Catalog, Offer};
use gpuform_core::engine::plugins_here;
use gpuform_core::resource::Arguments;
use gpuform_core::resource::offers::{Offers, describe};
use gpuform_lang::diagnostic::Diagnostic;
use gpuform_lang::eval::Value;

use super::{Exit, Outcome, ui};
use crate::built_in::BUILT_INS;
use crate::render;

/// A flag that takes a list may be repeated, or have commas between its values.
#[derive(clap::Args)]
pub struct Args {
    /// Only this model, such as H100. Trainium, Inferentia, TPUs and AMD's are listed only when named
    #[arg(long, value_name = "MODEL", value_delimiter = ',')]
    accelerator: Vec<String>,
    /// Price this many GPUs in whole nodes, and rank by the total
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=gpuform_lang::limits::POOL_GPUS as i64))]
    gpus: Option<u32>,
    /// Only this cloud
    #[arg(long, value_delimiter = ',')]
    cloud: Vec<String>,
    /// Only this region
    #[arg(long, value_delimiter = ',')]
    region: Vec<String>,
    /// Only this country, as a two-letter ISO code
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    country: Vec<String>,
    /// on_demand (the default), spot, reservation, capacity_block or flex_start
    #[arg(long, value_name = "WAY", value_delimiter = ',')]
    purchase: Vec<String>,
    /// Only this type. One that has no price is listed only when named
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    instance_type: Vec<String>,
    /// Only GPUs with at least this much memory each, such as 24GB
    #[arg(long, value_name = "SIZE")]
    min_gpu_memory: Option<String>,
    /// Only types that have a fabric
    #[arg(long)]
    fabric: bool,
    /// List the Capacity Blocks that are on sale, with their dates and fees. This reads the clouds
    /// that the configuration has providers for
    #[arg(long, conflicts_with_all = ["country", "purchase", "min_gpu_memory", "fabric"])]
    blocks: bool,
    #[command(flatten)]
    block_flags: super::blocks::Args,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, target: &super::sandbox::Target) -> Outcome {
    let catalog = Catalog::in_folder(&Default::default(), &plugins_here(BUILT_INS, &args.cloud)?)?;
    let list =
        |values: &[String]| if values.is_empty() { Value::null() } else { Value::strings(values) };
    let query = Value::object([
        ("accelerator", list(&args.accelerator)),
        ("clouds", list(&args.cloud)),
        ("regions", list(&args.region)),
        ("countries", list(&args.country)),
        ("purchase", list(&args.purchase)),
        ("instance_types", list(&args.instance_type)),
        ("min_gpu_memory", args.min_gpu_memory.as_deref().into()),
        ("fabric", args.fabric.into()),
    ]);
    // The error starts with the name of an argument, which is not that of its flag.
    let query = Offers::from_object(&query, &catalog).map_err(|error| Diagnostic {
        summary: error
            .summary
            .split_once(": ")
            .map_or(error.summary.clone(), |(_, why)| why.to_owned()),
        ..error
    })?;
    if args.blocks {
        return super::blocks::run(&args.block_flags, &query, args.gpus, args.json, target).await;
    }
    let mut offers = query.find(&catalog);
    if let Some(gpus) = args.gpus {
        offers.retain(|offer| {
            !offer.is_slice() || offer.nodes_for(gpus) == 1 || !args.instance_type.is_empty()
        });
        offers.sort_by_key(|offer| {
            (offer.price.is_none(), offer.cost_of(gpus), offer.nodes_for(gpus))
        });
    }
    if args.json {
        let describe = |offer: &&Offer| {
            let mut described = describe(offer).to_json();
            if let Some(gpus) = args.gpus {
                described["nodes"] = offer.nodes_for(gpus).into();
                described["total_hourly_cost"] = Value::from(offer.cost_of(gpus)).to_json();
            }
            described
        };
        ui::json(&offers.iter().map(describe).collect::<Vec<_>>())?;
    } else if offers.is_empty() {
        ui::note(
            "No offer fits. Try another --purchase; a type with no \
             price is listed only by --instance-type.",
        );
    } else {
        ui::print(&render::offers(&offers, args.gpus))?;
    }
    Ok(Exit::Done)
}
