use std::io::{Read, Write};
use std::path::Path;

use gpuform_core::state::write_atomically;
use gpuform_lang::config::{SUFFIX, source_files};
use gpuform_lang::diagnostic::Diagnostic;

use super::sandbox::Target;
use super::{Exit, Outcome, ui, validate};
use crate::built_in::BUILT_INS;

#[derive(clap::Args)]
pub struct Args {
    /// Accepted for scripts written for Terraform; init never asks
    #[arg(long, value_name = "BOOL", hide = true)]
    input: Option<bool>,
    /// Pin each module from git at the commit that its ref has today
    #[arg(long)]
    upgrade: bool,
    /// Accepted for scripts written for Terraform; state needs no setting up
    #[arg(long, value_name = "BOOL", hide = true)]
    backend: Option<bool>,
}

pub fn run(args: Args, target: &Target) -> Outcome {
    let here = Path::new(".");
    if !source_files(here, ".hcl")?.is_empty() || !source_files(here, ".tf")?.is_empty() {
        if args.upgrade {
            for (source, commit) in gpuform_core::modules::upgrade()? {
                ui::print(&format!("Pinned {source} at {commit}.\n"))?;
            }
        }
        return validate::run(validate::Args::default(), target);
    }
    let folder = std::env::current_dir().unwrap_or_default();
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<&str> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    // Two configurations with one project are one fleet, so the name must not be anyone else's.
    let suffix = uuid::Uuid::new_v4().simple().to_string();
    let project = [&words[..], &[&suffix[..6]]].concat().join("-");
    let file = format!("main{SUFFIX}");
    write_atomically(Path::new(&file), starter(&project))?;
    extend_gitignore()?;
    ui::print(&format!(
        "Wrote {file} and .gitignore. To try it with no account, run: gpuform apply --sandbox\n"
    ))?;
    Ok(Exit::Done)
}

/// State is left out of this list, because it belongs in git.
const IGNORED: [&str; 5] =
    ["/.gpuform/", "/gpuform.state/sandbox/", "/gpuform.letters/", "plan.json", "*.plan"];

/// Adds the lines that `.gitignore` lacks, and leaves the user's own bytes as they are.
fn extend_gitignore() -> Result<(), Diagnostic> {
    let path = Path::new(".gitignore");
    let extend = || {
        let mut file =
            std::fs::OpenOptions::new().read(true).append(true).create(true).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let old = String::from_utf8_lossy(&bytes);
        if !old.is_empty() && !old.ends_with('\n') {
            writeln!(file)?;
        }
        for pattern in IGNORED {
            if !old.lines().any(|line| line.trim() == pattern) {
                writeln!(file, "{pattern}")?;
            }
        }
        std::io::Result::Ok(())
    };
    extend().map_err(|error| Diagnostic::io("write", path, &error))
}

/// It has no block for a cloud that this build leaves out.
fn starter(project: &str) -> String {
    let is_left_out = |line: &str| {
        let cloud = line.strip_prefix("provider \"").and_then(|rest| rest.split('"').next());
        cloud.is_some_and(|cloud| BUILT_INS.clouds().all(|other| other != cloud))
    };
    let text = include_str!("starter.gpu.hcl").replace("<project>", project);
    text.split_inclusive('\n').filter(|line| !is_left_out(line)).collect()
}
