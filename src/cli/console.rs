use std::path::Path;

use gpuform_core::engine::{Project, Values};
use gpuform_core::resource::VOCABULARY;
use gpuform_lang::config::{Config, SUFFIX, source_files};
use gpuform_lang::diagnostic::Diagnostics;
use gpuform_lang::eval::{Expr, plain};
use gpuform_lang::{format, limits};

use super::flags::Variables;
use super::project::Outputs;
use super::sandbox::Target;
use super::{Exit, Outcome, ui};
use crate::built_in::BUILT_INS;
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    variables: Variables,
}

pub async fn run(args: Args, target: &Target) -> Outcome {
    let workspace = target.workspaces().current()?;
    let files = gpuform_core::modules::WorkingFolder::files();
    let mut diagnostics = Diagnostics::default();
    let is_empty = source_files(Path::new("."), SUFFIX)?.is_empty();
    let config = if is_empty {
        Config::empty(VOCABULARY)
    } else {
        Config::load(VOCABULARY, &files, &mut diagnostics)?
    };
    let mut project = Project::new(
        BUILT_INS,
        files,
        config,
        &workspace,
        &args.variables.0,
        Values::Optional,
        &mut diagnostics,
    )?;
    Outputs::Today.read_into(&mut project, target).await;
    let walk =
        project.walk_state(&super::store::read(target).await?, &mut |_| {}, &mut diagnostics);
    diagnostics.check()?;
    while let Some(text) = read_expression()? {
        match Expr::parse("console", &text).and_then(|expr| walk.evaluate(&expr)) {
            Ok(value) => ui::print(&render::escape_controls(&format!("{value:#}\n")))?,
            Err(error) if ui::is_interactive() => ui::diagnostics(&error.into()),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Exit::Done)
}

/// Reads on while a bracket or a heredoc is open.
fn read_expression() -> Result<Option<String>, Diagnostics> {
    let mut text = String::new();
    loop {
        let prompt = if !ui::is_interactive() {
            ""
        } else if text.is_empty() {
            "> "
        } else {
            "… "
        };
        let Some(line) = ui::read_line(prompt)? else {
            return Ok((!text.is_empty()).then_some(text));
        };
        match line.trim() {
            "exit" if text.is_empty() => return Ok(None),
            line if text.is_empty()
                && (line.is_empty() || line.starts_with('#') || line.starts_with("//")) =>
            {
                continue;
            }
            _ => text += &plain(&line),
        }
        if text.len() as u64 > limits::FILE_BYTES || !format::is_unfinished(&text) {
            return Ok(Some(text));
        }
    }
}
